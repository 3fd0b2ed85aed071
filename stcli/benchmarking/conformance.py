"""`stcli check`, and the conformance checks that every series model must pass, whether built in or a plug-in."""

import logging
import pickle
import shutil
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, override

import numpy as np

from stcli.benchmarking.check_fixture import BaseCheckFixture, CheckFailure, find_settings_type, require
from stcli.benchmarking.event_conformance import EVENT_CHECKS, EventCheckFixture
from stcli.errors import LeakError, StcliError
from stcli.files import read_arrays
from stcli.process import ProgressCallback, ignore_progress
from stcli.runs import record as layout
from stcli.runs.run import Run
from stcli.runs.store import load_run

_GRID_SHAPE = (2, 3)
_NODE_COUNT = _GRID_SHAPE[0] * _GRID_SHAPE[1]
_CHANNEL_COUNT = 2
_HORIZON = 2
_SLOT_COUNT = 120
_TEST_START = 102
_VALUES_PER_FORECAST = _HORIZON * _NODE_COUNT * _CHANNEL_COUNT
_FAST_SETTINGS = {
    "closeness_len": 2, "period_len": 1, "trend_len": 0, "graph": "Correlation", "max_epoch": 2, "batch_size": 4,
    "n_estimators": 10, "n_iter": 10, "order": [2, 0, 1],
}  # fmt: skip
"""Each model receives the keys that it declares."""


def make_check_counts() -> np.ndarray:
    """Return Poisson counts (slot, node, channel) with a daily period of four slots."""
    profile = 1.5 + np.sin(np.pi / 2 * np.arange(_SLOT_COUNT))
    counts = np.random.default_rng(0).poisson(np.outer(profile, 30 + 5 * np.arange(_NODE_COUNT * _CHANNEL_COUNT)))
    return counts.reshape(_SLOT_COUNT, -1, _CHANNEL_COUNT).astype(np.float32)


class CheckFixture(BaseCheckFixture):
    """Trains a series model on counts in a small grid."""

    @override
    def make_data(self) -> np.ndarray:
        return make_check_counts()

    def write_dataset(self, values: np.ndarray) -> Path:
        """Write a UCTB file with a node per grid cell. The covariate derives from `values`, to expose leaks too."""
        cells = enumerate(np.ndindex(_GRID_SHAPE))
        stations = [[f"s{node}", None, -0.005 * row, 0.005 * column] for node, (row, column) in cells]
        content = {
            "TimeRange": ["2024-01-01"],
            "TimeFitness": 360,
            "Node": {"TrafficNode": values, "StationInfo": stations},
            "ExternalFeature": {"Weather": np.nan_to_num(values).mean(1)},
        }
        path = self.directory / "city.pkl"
        path.write_bytes(pickle.dumps(content))
        return path

    @override
    def _get_default_overrides(self) -> dict[str, Any]:
        overrides = self._select_declared_keys(_FAST_SETTINGS) | {"target_length": _HORIZON, "test_ratio": 0.15}
        return overrides | ({"grid": "{}x{}".format(*_GRID_SHAPE)} if self.settings_type.needs_grid else {})


def check(
    model: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    progress: ProgressCallback = ignore_progress,
    **settings: Any,
) -> dict[str, str | None]:
    """Run the conformance checks on a model. If the model cannot be trained at all, its error is raised.

    Args:
        model: A model name, a YAML path or FILE.py:CLASS.
        overrides: Config keys, as `-p` takes them.
        progress: Called with a label, the number of finished checks and the total.
        **settings: More `overrides`.

    Returns:
        By check name, the failure message, or None if the model passed.
    """
    failures: dict[str, str | None] = {}
    overrides = {**(overrides or {}), **settings}
    is_series = find_settings_type(model, overrides).kind == "series"
    checks: Mapping[str, Callable[[Any], None]] = CHECKS if is_series else EVENT_CHECKS
    logging.disable(logging.WARNING)  # suppress the log lines of the training runs
    try:
        with tempfile.TemporaryDirectory() as directory:
            fixture = (CheckFixture if is_series else EventCheckFixture)(model, overrides, Path(directory))
            with suppress(LeakError):  # each check reports it as its failure
                fixture.run  # noqa: B018
            for name, run_check in checks.items():
                progress("Checking", len(failures), len(checks))
                try:
                    run_check(fixture)
                    failures[name] = None
                except (CheckFailure, LeakError) as error:
                    failures[name] = str(error)
                except Exception as error:
                    failures[name] = f"{type(error).__name__}: {error}"
    finally:
        logging.disable(logging.NOTSET)
    return failures


def _check_target_coverage(fixture: CheckFixture) -> None:
    table = fixture.run.predict(split="test")
    origin_count = _SLOT_COUNT - _TEST_START - _HORIZON + 1  # not a multiple of the batch size
    scored_count = fixture.run.record.scored
    require(scored_count == len(table) == origin_count * _VALUES_PER_FORECAST, "Targets are omitted or repeated.")
    expected = make_check_counts()[_TEST_START : _TEST_START + _HORIZON].ravel()
    require(np.array_equal(table["actual"][:_VALUES_PER_FORECAST], expected), "The targets differ from the data.")
    rmse = np.sqrt(np.mean((table["forecast"].astype(float) - table["actual"]) ** 2))
    require(np.isclose(fixture.run.metrics["rmse"] or 0, rmse), "The RMSE is not that of the stored forecasts.")


def _check_fit_ignores_test_split(fixture: CheckFixture) -> None:
    values = make_check_counts()
    values[_TEST_START:] *= 1000
    if not _are_fits_equal(fixture.run, fixture.train_model(values)):
        is_deterministic = _are_fits_equal(fixture.run, fixture.train_model(make_check_counts()))
        require(is_deterministic, "The same seed gave two different fits.")
        raise CheckFailure("The model reads the test split: its values changed the fit or the first forecast.")


def _are_fits_equal(run: Run, other: Run) -> bool:
    def predict_first_origin(run: Run) -> Any:
        return run.predict(split="test", level=90)[:_VALUES_PER_FORECAST].drop(columns="actual")

    def read_model_arrays(run: Run) -> list[bytes]:
        paths = sorted((run.path / layout.MODEL_DIRECTORY).rglob("*.npz"))
        return [array.tobytes() for path in paths for array in read_arrays(path).values()]

    return (
        predict_first_origin(run).equals(predict_first_origin(other))
        and read_model_arrays(run) == read_model_arrays(other)
        and run.predict(split="validation").equals(other.predict(split="validation"))
    )


def _check_reloaded_forecasts(fixture: CheckFixture) -> None:
    copied_run = load_run(shutil.copytree(fixture.run.path, fixture.directory / "moved"))
    back_test = fixture.run.predict(split="test")
    for origin in (_TEST_START + 2, _SLOT_COUNT - _HORIZON):
        expected = back_test[(origin - _TEST_START) * _VALUES_PER_FORECAST :][:_VALUES_PER_FORECAST]
        actual = copied_run.predict(fixture.write_dataset(make_check_counts()[:origin]))
        require(actual["time"].tolist() == expected["time"].tolist(), "The forecast has the wrong timestamps.")
        message = "The forecasts differ: the model reads later slots or other samples, or `save` omits fitted state."
        require(np.allclose(actual["forecast"], expected["forecast"], rtol=1e-5, atol=1e-3), message)


def _check_intervals(fixture: CheckFixture) -> None:
    narrow = fixture.run.predict(level=50)
    wide = fixture.run.predict(level=90)
    is_repeatable = np.allclose(wide["forecast"], fixture.run.predict()["forecast"], rtol=1e-5, atol=1e-3)
    require(is_repeatable, "The forecast changes from one call to the next.")
    bounds = [wide["lower"], narrow["lower"], wide["forecast"], narrow["upper"], wide["upper"]]
    is_nested = (np.diff(bounds, axis=0) >= 0).all() and (wide["upper"] > narrow["upper"]).all()
    require(is_nested, "The forecast, the 50% interval and the 90% interval are not nested.")


def _check_missing_values(fixture: CheckFixture) -> None:
    values = make_check_counts()[..., :1]
    values[:, 0] = 7
    values[20:70] = values[:30, 1] = values[-9:, 2] = np.nan
    values[-4:, 3, 0] = [0, 10, np.nan, 20]
    run = fixture.train_model(values, target_length=1, missing_value=0)
    observed_count = (_SLOT_COUNT - _TEST_START) * _NODE_COUNT - 9 - 2
    require(run.record.scored == run.record.mape_scored == observed_count, "Missing targets are scored.")
    require((run.metrics["mae"] or 0) < np.nanmean(values), "The MAE is no lower than that of an all-zero forecast.")
    is_context_sufficient = run.predict().equals(run.predict(fixture.write_dataset(values)))
    require(is_context_sufficient, "The model reads further back than its `memory`.")


def _check_divergence(fixture: CheckFixture) -> None:
    if "lr" not in fixture.settings_type.model_fields:  # only a model with a learning rate can be made to diverge
        return
    try:
        fixture.train_model(make_check_counts(), lr=1e9)
    except StcliError as error:
        require("diverged" in str(error), f"Training at lr:1e9 failed for a cause other than divergence: {error}")
        records = map(layout.RunRecord.read, (fixture.directory / "runs").iterdir())
        latest = max(records, key=lambda record: record.created)
        require(latest.status == "failed" and not latest.metrics, "The failed run has a score.")
    else:
        raise CheckFailure("Training finished at lr:1e9, so the output barely depends on the weights.")


CHECKS: dict[str, Callable[[CheckFixture], None]] = {
    "each target is scored once": _check_target_coverage,
    "the fit depends on the seed and the training part alone": _check_fit_ignores_test_split,
    "a moved run repeats its forecasts from past slots alone": _check_reloaded_forecasts,
    "intervals hold the forecast and widen with the level": _check_intervals,
    "gaps zeros and a constant sensor train normally": _check_missing_values,
    "a diverging network fails and stores no score": _check_divergence,
}
"""The names are public: `check` returns them, and `stcli check --json` prints them."""
