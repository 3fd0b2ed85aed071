"""Conformance checks that every model of events must pass, whether built in or a plug-in."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast, override

import numpy as np

from stcli.benchmarking.check_fixture import BaseCheckFixture, CheckFailure, require
from stcli.runs.events import EventRun
from stcli.runs.run import Run
from stcli.runs.store import load_run
from stcli.tasks.distributions import InterEventDistribution, split_into_chunks

if TYPE_CHECKING:
    import pandas as pd

_SEQUENCE_COUNT = 40
_SEQUENCE_LENGTH = 8
_FIRST_TEST_SEQUENCE = 32
_MARK_COUNT = 3
_LOG_TIMES = np.linspace(-25, 25, 10_001)
_LONG_ORIGIN_COUNT = 5000
"""More than one chunk."""
_SAMPLE_COUNT = 1000
_FAST_SETTINGS = {"time_step": 3, "size_rnn": 8, "max_epoch": 2}
"""Each model receives the keys that it declares."""


class EventCheckFixture(BaseCheckFixture):
    """Trains on short sequences with magnitudes, and with marks if the model supports them."""

    @override
    def make_data(self) -> pd.DataFrame:
        import pandas as pd

        generator = np.random.default_rng(0)
        shape = (_SEQUENCE_COUNT, _SEQUENCE_LENGTH)
        columns = {
            "sequence": np.arange(_SEQUENCE_COUNT).repeat(_SEQUENCE_LENGTH),
            "time": generator.lognormal(size=shape).cumsum(1),
            "mark": generator.integers(_MARK_COUNT, size=shape),
            "magnitude": generator.exponential(size=shape),
        }
        return pd.DataFrame({name: values.ravel() for name, values in columns.items()})

    @override
    def write_dataset(self, events: pd.DataFrame) -> Path:
        path = self.directory / "events.csv"
        events.to_csv(path, index=False)
        return path

    def predict_distributions(self, origins: np.ndarray) -> list[InterEventDistribution]:
        """Return the prediction of the run on the unmodified data."""
        return list(cast(EventRun, self.run).predict_distributions(origins, None))

    @override
    def _get_default_overrides(self) -> dict[str, Any]:
        columns = ["time", "sequence", "magnitude", *["mark"] * self.settings_type.supports_marks]
        return self._select_declared_keys(_FAST_SETTINGS) | {f"{name}_column": name for name in columns}


def _check_target_coverage(fixture: EventCheckFixture) -> None:
    table = fixture.run.predict(split="test")
    expected = np.diff(fixture.make_data()["time"].to_numpy().reshape(_SEQUENCE_COUNT, -1)[_FIRST_TEST_SEQUENCE:])
    require(fixture.run.record.scored == len(table) == expected.size, "Targets are omitted or repeated.")
    require(np.allclose(table["actual"], expected.ravel()), "The targets differ from the data.")
    origins = np.arange(_LONG_ORIGIN_COUNT) % (_SEQUENCE_COUNT * _SEQUENCE_LENGTH)
    sizes = [distribution.size for distribution in fixture.predict_distributions(origins)]
    message = "predict must yield one distribution for each chunk of split_into_chunks(origins), of that chunk's size."
    require(sizes == list(map(len, split_into_chunks(origins))), message)


def _check_fit_ignores_test_split(fixture: EventCheckFixture) -> None:
    def is_equal_to_first_fit(run: Run) -> bool:
        tables = [item.predict(split="validation", level=90) for item in (run, fixture.run)]
        first_medians = [item.predict(split="test")["forecast"][0] for item in (run, fixture.run)]
        return tables[0].equals(tables[1]) and np.allclose(first_medians, first_medians[0], rtol=1e-5)

    events = fixture.make_data()
    is_later = events.index > _FIRST_TEST_SEQUENCE * _SEQUENCE_LENGTH
    events.loc[is_later, ["time", "magnitude"]] *= 3
    if not is_equal_to_first_fit(fixture.train_model(events)):
        require(
            is_equal_to_first_fit(fixture.train_model(fixture.make_data())), "The same seed gave two different fits."
        )
        raise CheckFailure("The model reads the test split: its events changed the fit or the first forecast.")


def _check_reloaded_forecasts(fixture: EventCheckFixture) -> None:
    copied_run = load_run(shutil.copytree(fixture.run.path, fixture.directory / "moved"))
    events = fixture.make_data()
    test_events = events[events["sequence"] >= _FIRST_TEST_SEQUENCE]
    back_test = fixture.run.predict(split="test")
    for length in (1, _SEQUENCE_LENGTH - 1):
        actual = copied_run.predict(fixture.write_dataset(test_events.groupby("sequence").head(length)))
        expected = back_test[length - 1 :: _SEQUENCE_LENGTH - 1]
        message = "The forecasts differ: the model reads later events or other sequences, or `save` omits fitted state."
        require(np.allclose(actual["forecast"], expected["forecast"], rtol=1e-3), message)


def _check_density(fixture: EventCheckFixture) -> None:
    """Check the normalization, as an integral above 1 would lower the MNLL."""
    origins = np.array([0, _SEQUENCE_LENGTH - 1])
    (distribution,) = fixture.predict_distributions(origins)
    times = np.exp(_LOG_TIMES)
    for row in range(len(origins)):
        rows = np.full(len(times), row)
        with np.errstate(divide="ignore", over="ignore"):
            masses = np.exp(distribution.log_density(rows, times)) * times * np.diff(_LOG_TIMES).mean()
            probabilities = -np.expm1(-distribution.cumulative_hazard(rows, times))
        require(np.isclose(masses.sum(), 1, atol=0.01), f"The density integrates to {masses.sum():.4g}, not to 1.")
        is_consistent = np.allclose(masses.cumsum() - masses / 2, probabilities, atol=0.01)
        require(is_consistent, "The integral of exp(log_density) differs from 1 - exp(-cumulative_hazard).")
    if distribution.mark_log_probabilities:
        probabilities = np.exp(distribution.mark_log_probabilities(np.arange(len(origins)), np.ones(len(origins))))
        require(np.allclose(probabilities.sum(1), 1, atol=1e-4), "The probabilities of the marks do not sum to 1.")


def _check_simulation(fixture: EventCheckFixture) -> None:
    path = fixture.write_dataset(fixture.make_data()[:_SEQUENCE_LENGTH])
    next_event = fixture.run.predict(path).iloc[0]
    first, second = (
        fixture.run.simulate(path, horizon=next_event["forecast"], samples=_SAMPLE_COUNT).mark_counts for _ in range(2)
    )
    require(np.array_equal(first, second), "The simulation changes from one call to the next.")
    fraction = first.any(1).mean()
    message = f"{fraction:.0%} of the simulated paths have an event before the forecast median, not 50%."
    require(abs(fraction - 0.5) < 2 / np.sqrt(_SAMPLE_COUNT), message)


def _check_unseen_mark(fixture: EventCheckFixture) -> None:
    if fixture.settings_type.supports_marks:  # training fails if a log probability is not finite
        events = fixture.make_data()
        events.loc[len(events) - 1, "mark"] = _MARK_COUNT
        fixture.train_model(events)


EVENT_CHECKS: dict[str, Callable[[EventCheckFixture], None]] = {
    "each target is scored once": _check_target_coverage,
    "the fit depends on the seed and the training part alone": _check_fit_ignores_test_split,
    "a moved run repeats its forecasts from past events alone": _check_reloaded_forecasts,
    "the density integrates to 1 and matches the cumulative hazard": _check_density,
    "a simulation repeats and matches the next event's forecast": _check_simulation,
    "a mark that training lacks has a positive probability": _check_unseen_mark,
}
"""The names are public: `check` returns them, and `stcli check --json` prints them."""
