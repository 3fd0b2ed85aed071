"""What a run on events adds: the goodness-of-fit test, hazard curves, the next event and simulated counts."""

import logging
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, override
from zoneinfo import ZoneInfo

import numpy as np

from stcli.data.events import EventSequences
from stcli.data.loading import read_events
from stcli.data.settings import EventReaderConfig
from stcli.errors import InputError
from stcli.evaluation.breakdown import Breakdown
from stcli.evaluation.count_back_test import score_counts, select_windows
from stcli.evaluation.counts import CountSimulation
from stcli.metrics.significance import compute_goodness_of_fit
from stcli.models.base import PointProcess
from stcli.models.registry import make_point_process
from stcli.runs import record as layout
from stcli.runs.count_forecast import (
    CountForecast,
    CountOptions,
    get_label_columns,
    parse_count_options,
    summarize_samples,
)
from stcli.runs.next_event import convert_to_timestamps, label_origins, parse_start, tabulate_next_events
from stcli.runs.run import NewInput, Run, check_start
from stcli.settings import OVERRIDE
from stcli.tasks.base import Split
from stcli.tasks.distributions import InterEventDistribution
from stcli.tasks.events import EventForecast, EventTask, resolve_ties
from stcli.tasks.histories import EventHistory
from stcli.tasks.settings import DEFAULT_LEVEL, EventTaskSettings

if TYPE_CHECKING:
    import pandas as pd

_PREDICT_SAMPLE_COUNT = 1000
_BACK_TEST_SAMPLE_COUNT = 200

log = logging.getLogger(__name__)


class EventRun(Run):
    """A finished run on events."""

    kind = "events"
    _task_type = EventTask
    _count_fields = ("scored", "no_median", "ties")

    @property
    def timezone(self) -> str | None:
        """The zone in which the run shows dates."""
        return self.config.reading.get("timezone")

    @property
    def _shares_clock(self) -> bool:
        """Whether all sequences were observed over the same time, up to the latest event of any."""
        return self.config.task["split_by"] == "time"

    def predict_distributions(self, origins: np.ndarray, split: Split | None) -> Iterator[InterEventDistribution]:
        """Call `predict` on the stored events, with the last model of `split` or the one for beyond the data."""
        return self._load_split_model(split).predict(self._load_events(None)[1], origins)

    def compute_hazards(self, origins: np.ndarray, elapsed_times: np.ndarray, split: Split) -> np.ndarray:
        """Return the hazard of the last model of `split` at the (origin, point) `elapsed_times` after each origin."""
        (distribution,) = self.predict_distributions(origins, split)
        rows = np.arange(len(origins))
        log_densities = [distribution.log_density(rows, times) for times in elapsed_times.T]
        cumulative_hazards = [distribution.cumulative_hazard(rows, times) for times in elapsed_times.T]
        return np.exp(np.add(log_densities, cumulative_hazards)).T

    @override
    def _make_model(self) -> PointProcess[Any]:
        return make_point_process(self._load_settings(self.config))

    @override
    def _describe_task(self, threshold: float | None) -> tuple[tuple[Any, ...], dict[str, Any]]:
        config = self.config
        return (), config.task | {"time_unit": config.reading["time_unit"], "data_seed": config.source["data_seed"]}

    @override
    def _check_options(self, threshold: float | None, by: Any, level: float | None) -> None:
        options = {f"--by {by}": by not in (None, "fold", "day"), "--level without --horizon": level}
        for option, is_set in (options | {"metric_threshold": threshold is not None}).items():
            if is_set:
                raise InputError(f"{option} is for a series, but run {self.id} is on events.")

    @override
    def _evaluate_split(
        self, split: Split, threshold: float | None, by: str | None, level: float | None
    ) -> dict[str, Any]:
        forecast = self.load_forecast(split)
        result = self._score_batches([forecast], split, threshold) | {"ties": self.record.ties}
        result["fit_check"] = None if self.is_external else compute_goodness_of_fit(forecast.cumulative_hazard)
        if by:
            breakdown = Breakdown(by, threshold)
            breakdown.add(forecast, forecast.fold_indices + 1 if by == "fold" else self._get_target_days(forecast))
            result["by"] = breakdown.to_rows()
        return result

    def _get_target_days(self, forecast: EventForecast) -> np.ndarray:
        events = self._load_events(None)[0]
        if not events.reference_time:
            raise InputError(f"--by day needs dates, but the times of {events.name} are numbers.")
        return events.get_local_times(forecast.origins + 1, self.timezone).astype("datetime64[D]")

    @override
    def _predict(
        self,
        input: NewInput | None,
        split: Split | None,
        start: Any,
        columns: dict[str, float],
        future_tables: list[Any],
    ) -> pd.DataFrame:
        import pandas as pd

        if self.is_external and columns:
            raise InputError(f"Run {self.id} holds another tool's forecast and no model, so it has no quantiles.")
        events, history = self._load_events(input)
        if split:
            table = pd.DataFrame(self._tabulate_back_test(events, history, split, start, columns))
        else:
            table = pd.DataFrame(
                tabulate_next_events(self._load_model(), events, history, start, columns, self.timezone)
            )
        if incomplete_count := int(table[["forecast", *columns]].isna().any(axis=1).sum()):
            log.warning(f"{incomplete_count:,} row(s) lack a quantile, as the density does not integrate to 1.")
        return table

    def _tabulate_back_test(
        self, events: EventSequences, history: EventHistory, split: Split, start: Any, columns: dict[str, float]
    ) -> dict[str, Any]:
        stored = self.load_forecast(split)
        table = label_origins(events, stored.origins, self.timezone)
        if start is not None:
            check_start(table["time"].min(), start, ZoneInfo(self.timezone) if self.timezone else None)
        if stored.fold_indices.any():
            table["fold"] = stored.fold_indices + 1
        table["forecast"] = stored.values
        if columns:  # the origins are in order of fold
            quantiles = []
            for index in np.unique(stored.fold_indices):
                origins = stored.origins[stored.fold_indices == index]
                for batch in self._load_split_model(split, index).predict(history, origins):
                    quantiles.append(list(map(batch.compute_quantile, columns.values())))
            table |= dict(zip(columns, np.concatenate(quantiles, axis=1), strict=True))
        table["actual"] = stored.actual
        if events.mark_names is not None and stored.marks is not None:
            table |= {"mark": events.mark_names[stored.marks], "actual_mark": events.mark_names[stored.actual_marks]}
        return table

    @override
    def _simulate(
        self, input: NewInput | None, horizon: Any, samples: Any, start: Any, group_by: Any, columns: dict[str, float]
    ) -> CountForecast:
        options = self._parse_count_options(horizon, samples, _PREDICT_SAMPLE_COUNT)
        events, history = self._load_events(input)
        labels = get_label_columns(group_by, events)
        origins = events.last_event_indices
        starts = events.times[origins]
        if start is not None or self._shares_clock:
            starts = np.full(len(origins), starts.max() if start is None else parse_start(start, events, self.timezone))
        references = [events] if input is None else [self._load_events(None)[0], events]
        simulation = CountSimulation(*options, len(origins), references, self.record.seed or 0, self.progress)
        if np.ptp(starts):
            log.info(f"Counting events within {horizon} after each sequence's last")
        else:
            first, last = convert_to_timestamps(events, np.add(starts[0], [0, options.horizon]), self.timezone).tolist()
            log.info(f"Counting events from {first} to {last}")
        batches = simulation.iter_samples(self._load_model(), history, origins, starts - events.times[origins])
        forecast = CountForecast(*summarize_samples(batches, labels, columns), options.horizon, starts, events)
        simulation.log_truncation()
        return forecast

    @override
    def _evaluate_counts(self, split: Split, horizon: Any, samples: Any, level: float | None) -> dict[str, Any]:
        options = self._parse_count_options(horizon, samples, _BACK_TEST_SAMPLE_COUNT)
        if level == 0:
            raise InputError("--horizon scores intervals, so --level cannot be 0.")
        level = level or DEFAULT_LEVEL
        events, history = self._load_events(None)
        # The windows depend on the task alone, so that all its runs are tested alike.
        windows = select_windows(
            events, self.load_forecast(split), options.horizon, self._shares_clock, self.config.source["data_seed"]
        )
        simulation = CountSimulation(*options, len(windows.origins), [events], self.record.seed or 0, self.progress)
        scores = score_counts(simulation, partial(self._load_split_model, split), history, windows, level)
        return {
            "horizon": options.horizon,
            "samples": options.sample_count,
            "level": level,
            "windows": len(windows.origins),
            **scores,
        }

    def _parse_count_options(self, horizon: Any, samples: Any, default_samples: int) -> CountOptions:
        if self.is_external:
            raise InputError(f"Run {self.id} holds another tool's forecast and no model, so it cannot be simulated.")
        return parse_count_options(horizon, samples, default_samples, self.config.reading["time_unit"])

    def _load_split_model(self, split: Split | None, fold_index: int | None = None) -> PointProcess[Any]:
        """Load the model that forecast a fold of `split`, by default the last; or the one for beyond the data."""
        fold_directory = f"{layout.FOLD_MODELS_DIRECTORY}/{fold_index}"
        if split == "test" and (self.path / fold_directory).is_dir():
            return self._load_model(fold_directory)
        if split == "validation" and (self.path / layout.VALIDATION_MODEL_DIRECTORY).is_dir():
            return self._load_model(layout.VALIDATION_MODEL_DIRECTORY)
        return self._load_model(layout.MODEL_DIRECTORY if split else None)

    def _load_events(self, input: NewInput | None) -> tuple[EventSequences, EventHistory]:
        """Return the stored events or those of `input`, and their history as in training."""
        events = EventSequences.load(self.path / layout.EVENTS_STEM)
        if input is not None:
            events = self._read_input(input, events).align_with(events)
        events, times = resolve_ties(events, EventTaskSettings(**self.config.task), self.config.source["data_seed"])
        return events, EventHistory.from_events(events, times, self.timezone)

    def _read_input(self, input: NewInput, trained: EventSequences) -> EventSequences:
        config = EventReaderConfig.from_raw(input.raw)
        time_unit = self.config.reading["time_unit"]
        if config.time_unit != time_unit:
            raise InputError(f"time_unit cannot change after training, where it was {time_unit or 'null'}.")
        if not (trained.reference_time or config.date_format):
            config = config.model_copy(update={"date_format": "number"})
        events = read_events(input.data, config, input.name)
        if events.reference_time and not time_unit:
            raise InputError(
                f"{input.name} holds dates, but the run was trained on numbers of no stated unit. "
                "Give numbers in that unit, or train with time_unit."
            )
        if trained.reference_time and not events.reference_time and input.raw["time_unit"].source != OVERRIDE:
            raise InputError(
                f"{input.name} holds numbers of no stated unit, but the run was trained on dates, with times in "
                f"{trained.unit}. If the numbers are {trained.unit}, add -p time_unit:{trained.unit}; "
                "if they are Unix times, add -p date_format:unix."
            )
        return events
