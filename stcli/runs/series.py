"""What a run on a series adds: quantiles, totals, a postponed validation fit, and forecasts beyond the data."""

import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast, override

import numpy as np

from stcli.config.frames import store_frames
from stcli.data.series import TimeSeries
from stcli.data.settings import SeriesReaderConfig
from stcli.errors import InputError, StcliError, format_truncated_list
from stcli.evaluation.breakdown import Breakdown, IntervalSummary
from stcli.evaluation.covariate_checks import check_known_covariates
from stcli.evaluation.loop import Evaluator
from stcli.evaluation.quantiles import (
    add_quantiles,
    add_scored_quantiles,
    check_levels_are_covered,
    get_interval_levels,
)
from stcli.evaluation.totals import Aggregation, TotalForecast
from stcli.files import read_arrays, write_arrays, write_atomically
from stcli.models.base import Forecaster
from stcli.models.conformal import ConformalCalibrator
from stcli.models.registry import make_forecaster
from stcli.runs import record as layout
from stcli.runs.continuation import fill_absent_counts
from stcli.runs.forecast_table import select_targets, tabulate_forecast
from stcli.runs.migrations import migrate_series
from stcli.runs.new_covariates import update_covariates
from stcli.runs.new_input import check_latest_slots, get_service_history_length, get_service_mask, read_new_input
from stcli.runs.recent_forecasts import MAX_NEW_ORIGINS, compute_forecast, iter_recent_forecasts, locate_last_fold
from stcli.runs.run import NewInput, Run, check_start
from stcli.settings import OVERRIDE, tag_with_source
from stcli.tasks.base import Split
from stcli.tasks.forecasts import SeriesForecast
from stcli.tasks.series import SeriesTask, TrainingData
from stcli.tasks.settings import DEFAULT_LEVEL, TaskSettings
from stcli.tasks.splitters import Fold

if TYPE_CHECKING:
    import pandas as pd

_GROUP_KEYS = ("nodes_file", "nodes_id_column")

log = logging.getLogger(__name__)


class SeriesRun(Run):
    """A finished run on a series."""

    kind = "series"
    _task_type = SeriesTask
    _count_fields = ("scored", "mape_scored", "without_failed")
    _postponed_path: Path | None = None
    """The forecasts of a postponed validation fit that this object ran."""
    aggregation: Aggregation | None = None
    """Set in the result of `select_totals`."""

    @cached_property
    def context(self) -> TimeSeries:
        """The end of the run's series."""
        return self._load_series(self.path / layout.CONTEXT_STEM)

    @override
    def select_totals(
        self, group_by: str | None, resample: str | None, overrides: Mapping[str, Any]
    ) -> tuple[Self, Mapping[str, Any]]:
        if group_by is None and resample is None:
            return self, overrides
        if self.is_external:
            raise InputError(f"Run {self.id} holds another tool's forecast without a time index, so it has no totals.")
        view = copy(self)
        first_times = read_arrays(self._get_forecasts_path("test"), ["times"])["times"][:, 0]
        view.aggregation = self.make_aggregation(group_by, resample, overrides).align_with(first_times)
        return view, overrides if group_by is None else _drop_group_keys(overrides)

    def make_aggregation(self, group_by: str | None, resample: str | None, overrides: Mapping[str, Any]) -> Aggregation:
        """Resolve `--group-by` and `--resample`. `overrides` may name another `nodes_file`."""
        labels = self.context.nodes.ids
        if group_by is not None:
            from stcli.runs.node_groups import find_node_labels  # on use: it needs pandas

            keys = store_frames({key: overrides[key] for key in _GROUP_KEYS if key in overrides})
            stored = self.config.reading | ({"nodes_id_column": None} if keys else {})
            config = SeriesReaderConfig.from_raw(tag_with_source("the run", stored) | tag_with_source(OVERRIDE, keys))
            data_file = self.config.source["file"]
            labels = find_node_labels(group_by, self.context, config, data_file and Path(data_file))
        return Aggregation(labels, self.context.clock, group_by, resample)

    def read_observations(self, input: Any, overrides: Mapping[str, Any]) -> TimeSeries:
        """Return the values of `input` on the run's nodes, without covariates; if it is None, the run's latest."""
        new_input = self.make_input(input, _drop_group_keys(overrides))
        if new_input is None:
            return self.context
        data, name, raw = new_input
        raw = {key: value for key, value in raw.items() if key not in ("covariates_file", "holidays")}
        context = replace(self.context, covariates={})
        series = read_new_input(data, name, raw, context, TaskSettings(**self.config.task), min_length=0)
        return fill_absent_counts(series, context, SeriesReaderConfig.from_raw(raw))

    @override
    def load_forecast(self, split: Split) -> SeriesForecast:
        if not self.aggregation:
            return super().load_forecast(split)
        # An origin within a period would know an error that its interval must not: that of the unfinished period.
        if self.aggregation.lead_length or not (totals := list(self._iter_batches(split))):
            raise InputError(
                f"No forecast of the {split} split begins a period of --resample {self.aggregation.resample}. "
                f"Increase {'test_ratio' if split == 'test' else 'validate_ratio'}."
            )
        return TotalForecast.concatenate(totals)

    @override
    def _iter_batches(self, split: Split) -> Iterator[Any]:
        batches = super()._iter_batches(split)
        return self.aggregation.sum_back_test(batches) if self.aggregation else batches

    def _load_series(self, stem: Path) -> TimeSeries:
        if self.record.format_version == 1:
            migrated_stem = Path(self._temporary_directory.name, stem.name)
            migrate_series(stem, migrated_stem)
            stem = migrated_stem
        return TimeSeries.load(stem)

    @override
    def _make_model(self) -> Forecaster[Any]:
        members = {name: self._load_settings(member) for name, member in self.config.members.items()}
        horizon = self.config.task["target_length"]
        return make_forecaster(self._load_settings(self.config), horizon, self.context.clock, members)

    @override
    def _describe_task(self, threshold: float | None) -> tuple[tuple[Any, ...], dict[str, Any]]:
        identity = {"missing_value": self.config.reading["missing_value"], "metric_threshold": threshold}
        return tuple(identity.values()), self.config.task | identity | {"metric": self.record.task_metric}

    @override
    def _has_validation_forecasts(self) -> bool:
        return self._postponed_path is not None or super()._has_validation_forecasts()

    def _locate_forecasts(self, split: Split) -> Path:
        """Run a postponed validation fit first. Its forecasts go to the run directory if that is writable."""
        directory = self.path / layout.TRAINING_DATA_DIRECTORY
        if split == "validation" and not self._has_validation_forecasts() and directory.is_dir():
            series = self._load_series(directory / "series")
            validation_start = int(read_arrays(directory / "split.npz")["validation_start"])
            fold = Fold.from_boundaries("stored", validation_start, len(series), len(series))
            task = SeriesTask(series, [fold], TaskSettings(**self.config.task))
            evaluator = Evaluator(task, self.record.seed or 0, self.progress)
            path = Path(self._temporary_directory.name, "validation.npz")
            # Only a loaded model knows the revision of its pretrained weights.
            model = self._load_model(layout.MODEL_DIRECTORY) if self.is_pretrained else self._make_model()
            evaluator.score_validation(evaluator.fit_validation(model, fold), path)
            self._postponed_path = path
            with suppress(OSError), write_atomically(self._get_forecasts_path(split)) as temporary_path:
                shutil.copyfile(path, temporary_path)
        if split == "validation" and self._postponed_path:
            return self._postponed_path
        return super()._locate_forecasts(split)

    @property
    def _quantile_levels(self) -> list[float]:
        """The levels that the model or the external forecast provides itself. Those of nodes do not add up."""
        arrays = read_arrays(self._get_forecasts_path("test"), ["quantile_levels"])
        return [] if self.aggregation else list(arrays.get("quantile_levels", ()))

    def _calibrate(self) -> ConformalCalibrator | None:
        """Return None if the forecasts have quantiles of their own."""
        if self._quantile_levels:
            return None
        try:
            if self.aggregation:
                return self.aggregation.calibrate(self._iter_batches("validation"))
            return ConformalCalibrator.calibrate(self.load_forecast("validation"))
        except StcliError as error:
            raise type(error)(f"Intervals are calibrated on the errors of the validation split. {error}") from error

    @override
    def _iter_scored_batches(self) -> Iterator[SeriesForecast]:
        return self._add_scored_quantiles("test", None)[0]

    def _add_scored_quantiles(
        self, split: Split, level: float | None
    ) -> tuple[Iterator[SeriesForecast], ConformalCalibrator | None]:
        """Return the batches of `split` and their calibrator. Only an explicit `level` must be attainable."""
        batches = iter([self.load_forecast(split)]) if self.aggregation else self._iter_batches(split)
        if level == 0:
            return (replace(batch, quantiles=None) for batch in batches), None
        if split == "validation" and not self._quantile_levels:
            if level:
                raise InputError(
                    "Intervals are calibrated on the validation split, so only the test split scores them."
                )
            return batches, None
        if level and self._quantile_levels:
            check_levels_are_covered(get_interval_levels(level), self._quantile_levels)
        try:
            calibrator = self._calibrate()
        except StcliError as error:
            if level:
                raise
            if not self.is_external:
                log.info(f"No intervals. {error}")
            return batches, None
        return add_scored_quantiles(batches, level, calibrator), calibrator

    @override
    def _evaluate_split(
        self, split: Split, threshold: float | None, by: str | None, level: float | None
    ) -> dict[str, Any]:
        batches, calibrator = self._add_scored_quantiles(split, level)
        intervals = IntervalSummary(level or DEFAULT_LEVEL, threshold, calibrator)
        breakdown = Breakdown(by, threshold) if by else None
        totals = self.aggregation and self.aggregation.to_dict()

        def summarize_batch(batch: SeriesForecast) -> SeriesForecast:
            if totals and isinstance(batch, TotalForecast):
                totals["incomplete"] = batch.incomplete_count
            if batch.lower is not None:
                intervals.add(batch)
            if breakdown:
                breakdown.add_series(batch)
            return batch

        result = self._score_batches(map(summarize_batch, batches), split, threshold)
        result |= {"interval": intervals.to_dict(), "totals": totals}
        if totals:  # the ids of the failed nodes select no groups
            result["without_failed"] = None
        return result | {"by": breakdown.to_rows()} if breakdown else result

    @override
    def _predict(
        self,
        input: NewInput | None,
        split: Split | None,
        start: Any,
        columns: dict[str, float],
        future_tables: list[Any],
    ) -> pd.DataFrame:
        if split:
            table = self._tabulate_back_test(split, start, columns)
        else:
            table = self._forecast_ahead(input, start, columns, future_tables)
        fit = self.record.refit if self.record.refit and not split else self.record
        ids = table.iloc[:, 1]
        node_ids = self.context.nodes.ids if self.aggregation else ids.unique()
        if failed_nodes := sorted({*(fit.failed_nodes or ())} & {*node_ids}):
            names = format_truncated_list(failed_nodes)
            log.warning(f"The fit failed at {len(failed_nodes):,} node(s), which use the last observed value: {names}")
        if columns and len(nodes := ids[table[list(columns)].isna().any(axis=1)].unique()):
            names = format_truncated_list(nodes)
            log.warning(f"Some rows have no interval, as too few errors of their node are known: {names}")
        return table

    def _tabulate_back_test(self, split: Split, start: Any, columns: dict[str, float]) -> pd.DataFrame:
        forecast = self.load_forecast(split)
        if columns:
            forecast = _add_quantiles(forecast, columns, self._calibrate())
        if isinstance(forecast, TotalForecast):
            if start is not None:
                check_start(forecast.times[0, 0], start, self.context.clock.tzinfo)
            if count := forecast.incomplete_count:
                log.warning(f"{count:,} total(s) omit targets without an actual value, from the forecast too.")
            return tabulate_forecast(forecast, forecast.target_counts > 0, columns, self.aggregation)
        mask = ~np.isnan(np.fmax.reduce(forecast.actual, axis=(0, 1)))
        if len(nodes := forecast.node_ids[~mask.any(1)]):
            log.warning(f"Omitted, as they have no observation in the {split} split: {format_truncated_list(nodes)}")
        mask = select_targets(forecast, mask, None if self.is_external else self.context.clock, start)
        return tabulate_forecast(forecast, mask, columns, None)

    def _forecast_ahead(
        self, input: NewInput | None, start: Any, columns: dict[str, float], future_tables: list[Any]
    ) -> pd.DataFrame:
        """Forecast the slots that follow the run's data or `input`, for the nodes that are in service."""
        series = context = self.context
        model = self._load_model()
        closed_after = self.config.reading["closed_after"]
        if input is not None:
            settings = TaskSettings(**self.config.task)
            series = read_new_input(input.data, input.name, input.raw, context, settings, model.history)
            closed_after = SeriesReaderConfig.from_raw(input.raw).closed_after
        check_latest_slots(series)
        if start is None and series.clock.get_times(len(series)) < context.clock.get_times(len(context)):
            log.warning(
                f"This forecast lies in the run's past: it begins at {series.clock.format_timestamp(len(series))}, "
                f"and the run's data ends at {context.clock.format_timestamp(len(context) - 1)}. "
                "--start rejects a stale input."
            )
        mask = get_service_mask(series, context, model.horizon, closed_after)
        series = self._add_covariates(series, input, future_tables, mask)
        forecast = compute_forecast(model, series, np.array([len(series)]))
        mask = select_targets(forecast, mask, series.clock, start)
        if self.aggregation:
            view = copy(self)
            view.aggregation = self.aggregation.align_with(forecast.times[:, 0])
            return view._tabulate_totals(series, forecast, mask, columns, is_run_data=input is None)
        if columns:
            if forecast.quantiles is None:
                history = self._iter_history(series, is_run_data=input is None)
                forecast = SeriesForecast.concatenate([*history, forecast])
            forecast = _add_quantiles(forecast, columns, self._calibrate()).slice_origins(np.s_[-1:])
        return tabulate_forecast(forecast, mask, columns, None).drop(columns="actual")

    def _tabulate_totals(
        self,
        series: TimeSeries,
        forecast: SeriesForecast,
        mask: np.ndarray,
        columns: dict[str, float],
        is_run_data: bool,
    ) -> pd.DataFrame:
        """Sum the `forecast` that follows `series`, over the targets in `mask`."""
        aggregation = self.aggregation
        assert aggregation
        totals = aggregation.sum_forecast(forecast, mask)
        if omitted_count := forecast.times.size - totals.times.size * aggregation.period:
            log.info(f"Omitted {omitted_count} step(s) outside the whole periods of --resample {aggregation.resample}.")
        if columns:
            history = aggregation.sum_history(self._iter_history(series, is_run_data))
            try:
                calibrator = self._calibrate()
            except InputError:  # the validation split is too short; the test split precedes this forecast too
                calibrator = aggregation.calibrate(history)
                history = []
            totals = _add_quantiles(TotalForecast.concatenate([*history, totals]), columns, calibrator)
            totals = totals.slice_origins(np.s_[-1:])
        return tabulate_forecast(totals, totals.target_counts > 0, columns, aggregation).drop(columns="actual")

    def _add_covariates(
        self, series: TimeSeries, input: NewInput | None, future_tables: list[Any], mask: np.ndarray
    ) -> TimeSeries:
        """Return `series` with the covariates that the model needs for the (step, node, channel) targets in `mask`."""
        if not any(self._load_settings(item).uses_covariates for item in (self.config, *self.config.members.values())):
            if future_tables:
                log.warning(f"{self.record.model} does not use covariates, so --future-covariates is ignored.")
            return series
        raw = input.raw if input else tag_with_source("the run", self.config.reading)
        series = update_covariates(series, self.context, raw, self.config.task["MergeIndex"], future_tables)
        is_target = mask.any(2) & ~series.clock.is_skipped(len(series) + np.arange(len(mask)))[:, None]
        check_known_covariates(series, len(series), is_target, "Supply it with --future-covariates FILE.")
        return series

    def _iter_history(self, series: TimeSeries, is_run_data: bool) -> Iterator[SeriesForecast]:
        """Yield the nodes' recent forecasts by the back-test's model. A refitted model has seen their targets."""
        path = self._get_forecasts_path("test")
        min_origin = self._load_model().history
        stride = 1
        if self.aggregation:
            min_origin = max(min_origin, locate_last_fold(path, series))
            stride = self.aggregation.period
        load_model = partial(self._load_model, layout.MODEL_DIRECTORY)
        return iter_recent_forecasts(path, load_model, series, min_origin, is_run_data, stride)


def save_series_context(directory: Path, task: SeriesTask, models: Sequence[Any], closed_after: float | None) -> None:
    """Store the end of the series for `models` to forecast from."""
    series = task.series
    context_length = max(model.max_context_length for model in models)
    length = max(context_length + MAX_NEW_ORIGINS, get_service_history_length(series.clock, closed_after))
    series.slice_time(max(0, len(series) - length), len(series)).save(directory / layout.CONTEXT_STEM)


def save_training_data(directory: Path, training: TrainingData) -> None:
    """Store what a postponed validation fit needs."""
    directory /= layout.TRAINING_DATA_DIRECTORY
    training.series.save(directory / "series")
    write_arrays(directory / "split.npz", {"validation_start": training.validation_start})


def _add_quantiles[F: SeriesForecast](
    forecast: F, columns: dict[str, float], calibrator: ConformalCalibrator | None
) -> F:
    return cast(F, next(add_quantiles([forecast], sorted(set(columns.values())), calibrator)))


def _drop_group_keys(overrides: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in overrides.items() if key not in _GROUP_KEYS}
