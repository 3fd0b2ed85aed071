"""The series from which `predict` forecasts: align new input with the run's, and find the nodes in service."""

import logging
import math
from dataclasses import replace
from datetime import time
from typing import Any

import numpy as np

from stcli.data.arrays import coalesce, get_fill_limit, is_all_missing
from stcli.data.loading import read_series
from stcli.data.series import Nodes, TimeSeries, get_indices
from stcli.data.settings import COVARIATE_FILE_KEYS, SeriesReaderConfig
from stcli.data.time_index import DAY_MINUTES, TimeIndex
from stcli.errors import InputError, format_truncated_list
from stcli.runs.continuation import extend_history
from stcli.settings import OVERRIDE, RawConfig
from stcli.tasks.selection import aggregate_cells, check_conflicts, resample_series, select_channel, select_weekdays
from stcli.tasks.settings import TaskSettings

_SERVICE_WEEKS = 4
_MIN_ABSENT_WEEKS = 3
"""A node has no service on a weekday if it lacks that day this many times, and has it never, in so many weeks."""
_LATEST_MINUTES = 60
_TYPICAL_COUNT_QUANTILE = 0.9

log = logging.getLogger(__name__)


def read_new_input(
    data: Any, name: str, raw: RawConfig, trained: TimeSeries, settings: TaskSettings, min_length: int
) -> TimeSeries:
    """Read `data` as in training, on the nodes of `trained`. The nodes that it lacks are all NaN.

    It is appended to `trained` if it continues that series, or if it overlaps it and is shorter than `min_length`.
    """
    config = SeriesReaderConfig.from_raw(raw)
    series = _read_values(data, name, trained, config, settings.MergeIndex)
    series = select_channel(resample_series(_join_auxiliary_tables(series, raw), settings), settings)
    check_conflicts(series)
    if series.grid and trained.grid and series.grid.shape != trained.grid.shape:
        raise InputError(f"The run was trained on {trained.grid.shape} cells, but {name} has {series.grid.shape}.")
    if _format_shape(series) != _format_shape(trained):
        raise InputError(f"The run was trained on {_format_shape(trained)}, but {name} has {_format_shape(series)}.")
    series = _select_service_days(series, trained.clock.weekmask)

    if trained.grid and trained.grid.members:
        series = _align_nodes(series, np.concatenate(trained.grid.members))
        series = replace(series, values=aggregate_cells(series, trained.grid, settings))
    else:
        series = _align_nodes(series, trained.nodes.ids)
    series = extend_history(series, trained, config, min_length)
    series = series.replace_weather(_align_weather(series, trained), trained.weather_names)
    series = replace(series, workday_overrides=trained.workday_overrides | series.workday_overrides)
    return replace(series, nodes=trained.nodes, grid=trained.grid, graphs={}, od_matrices={})


def _read_values(data: Any, name: str, trained: TimeSeries, config: SeriesReaderConfig, merge_index: int) -> TimeSeries:
    """Read the values without auxiliary tables."""
    clock = trained.clock
    slots_per_day = clock.slots_per_day * merge_index
    timezone = config.timezone or clock.timezone
    changes: dict[str, Any] = {"covariates_file": (), "holidays": config.region, "timezone": timezone}
    changes |= dict.fromkeys((*COVARIATE_FILE_KEYS, "static_columns"), ())  # `update_covariates` adds these
    if config.start and not config.slots_per_day and clock.slots_per_day * clock.slot_minutes < DAY_MINUTES:
        # Rows without timestamps cover only the service hours, as the run's do.
        changes |= {"slots_per_day": slots_per_day, "day_start": time(*divmod(clock.day_start, 60))}
    series = read_series(data, config.model_copy(update=changes), name, trained)
    _check_interpretation(series, trained, config)
    if series.from_table and series.clock.slot_minutes * merge_index == clock.slot_minutes:
        return _select_service_hours(series, clock.day_start, slots_per_day)
    return series


def _join_auxiliary_tables(series: TimeSeries, raw: RawConfig) -> TimeSeries:
    """Read the covariate and holiday tables again. Skip one of the run's own that is deleted or outdated."""
    config = SeriesReaderConfig.from_raw(raw)
    for path, is_calendar in config.tables_by_time.items():
        from stcli.data.joins import NoOverlapError, join_covariates  # on use: it needs pandas

        is_required = raw["holidays" if is_calendar else "covariates_file"].source == OVERRIDE
        try:
            series = join_covariates(series, path, config, is_calendar)
        except InputError as error:
            if is_required or (path.exists() and not isinstance(error, NoOverlapError)):
                raise
            log.warning(f"Skipped: {error}")
    return series


def _check_interpretation(series: TimeSeries, trained: TimeSeries, config: SeriesReaderConfig) -> None:
    """Reject an input whose rows or timestamps have another meaning than the run's, unless a key states it."""
    if series.is_count_data != trained.is_count_data and not config.shape:
        actual, expected = ("records", "values") if series.is_count_data else ("values", "records")
        raise InputError(
            f"The rows of {series.name} look like {actual}, but the run was trained on {expected}.\n"
            "State their layout by -p shape:records, -p shape:long or -p shape:wide."
        )
    offset = series.clock.utc_offset
    trained_offset = trained.clock.utc_offset
    if offset is not None and trained_offset is not None and offset != trained_offset:
        raise InputError(
            f"The timestamps of {series.name} are at UTC{offset / 60:+g}, but the run's are at "
            f"UTC{trained_offset / 60:+g}.\nSet the zone of the run's local time, such as -p timezone:Europe/Berlin."
        )


def _select_service_days(series: TimeSeries, weekmask: str) -> TimeSeries:
    selected = select_weekdays(series, weekmask)
    if selected is series:
        return series
    dropped_count = np.count_nonzero(np.nan_to_num(series.values)) - np.count_nonzero(np.nan_to_num(selected.values))
    if dropped_count:
        log.warning(f"Dropped {dropped_count:,} observation(s) on weekdays for which the run has no slot.")
    return selected


def _select_service_hours(series: TimeSeries, day_start: int, slots_per_day: int) -> TimeSeries:
    """Reindex to the run's service hours, which a short table is too short to show."""
    clock = replace(series.clock, day_start=day_start, slots_per_day=slots_per_day)
    times = series.clock.get_times(np.arange(len(series)))
    slots, is_open = clock.locate_times(times)
    slots = slots[is_open]
    if not (len(slots) and np.array_equal(clock.get_times(slots), times[is_open])):
        raise InputError(f"The slots of {series.name} begin at other times of day than those of the run.")
    if dropped_count := np.count_nonzero(np.nan_to_num(series.values[~is_open])):
        log.warning(f"Dropped {dropped_count:,} observation(s) at hours for which the run has no slot.")

    def reindex(array: np.ndarray) -> np.ndarray:
        result = np.full((slots[-1] + 1 - slots[0], *array.shape[1:]), np.nan, np.float32)
        result[slots - slots[0]] = array[is_open]
        return result

    covariates = series.transform_covariates("time", reindex)
    return replace(series, values=reindex(series.values), covariates=covariates, clock=clock.shift(int(slots[0])))


def _align_weather(series: TimeSeries, trained: TimeSeries) -> np.ndarray:
    """Return the run's features: from the input by name, or else as the run stored them, or else NaN."""
    given = np.full((len(series), trained.weather.shape[1]), np.nan, np.float32)
    if trained.weather_names:
        columns = get_indices(trained.weather_names, series.weather_names)
        given[:, columns >= 0] = series.weather[:, columns[columns >= 0]]
    elif series.weather.shape == given.shape and not series.weather_names:
        given = series.weather
    slots = trained.clock.locate_times(series.clock.get_times(np.arange(len(series))))[0]
    is_stored = (slots >= 0) & (slots < len(trained))
    weather = coalesce(given, np.where(is_stored[:, None], trained.weather.take(slots, 0, mode="clip"), np.nan))
    if np.isnan(weather[-1]).any():
        log.warning(
            f"The covariates at {series.clock.format_timestamp(len(series) - 1)} are unknown. A model that reads them "
            "takes the latest values for up to a day, and then their means. -p covariates_file:FILE supplies them."
        )
    return weather


def _align_nodes(series: TimeSeries, ids: np.ndarray) -> TimeSeries:
    indices = get_indices(ids, series.nodes.ids)
    if (indices < 0).all():
        raise InputError(f"{series.name} has none of the run's nodes, which are {format_truncated_list(ids)}.")
    if len(new_ids := np.delete(series.nodes.ids, indices[indices >= 0])):
        log.warning(f"Not forecast, as the run was not trained on them: {format_truncated_list(new_ids)}")
    values = np.where((indices >= 0)[:, None], series.values[:, indices], np.nan)
    if is_all_missing(values):
        raise InputError(f"{series.name} has no observation of the run's nodes.")
    return replace(series, values=values, nodes=Nodes.from_ids(ids))


def _format_shape(series: TimeSeries) -> str:
    clock = series.clock
    return f"{clock.slots_per_day} slots of {clock.slot_minutes} minutes a day in {series.values.shape[2]} channel(s)"


def get_service_history_length(clock: TimeIndex, closed_after: float | None) -> int:
    """Return the number of latest slots that `get_service_mask` reads."""
    return math.ceil(max(_SERVICE_WEEKS * clock.days_per_week, closed_after or 0) * clock.slots_per_day)


def check_latest_slots(series: TimeSeries) -> None:
    """Raise InputError if the last hour lacks most of the nodes that usually report at that time."""
    clock = series.clock
    length = min(len(series), max(1, _LATEST_MINUTES // clock.slot_minutes))
    seasons = (clock.days_per_week * clock.slots_per_day, clock.slots_per_day, length)
    stride = next((season for season in seasons if season + length <= len(series)), len(series))
    latest_count, *earlier_counts = (
        int((~np.isnan(series.values[stop - length : stop])).any((0, 2)).sum())
        for stop in range(len(series), length - 1, -stride)
    )
    typical_count = int(np.quantile(earlier_counts or [0], _TYPICAL_COUNT_QUANTILE, method="higher"))
    if 2 * latest_count >= typical_count:
        return
    counts = (~np.isnan(series.values)).any(2).sum(1)
    last_complete = int(np.flatnonzero(2 * counts >= min(typical_count, int(counts.max())))[-1])
    raise InputError(
        f"{series.name} is stale: at {clock.format_timestamp(len(series) - 1)}, its last slot, {latest_count:,} "
        f"node(s) have an observation where {typical_count:,} usually do. "
        f"Most last reported at {clock.format_timestamp(last_complete)}.\n"
        "Forecast from an --input that has the latest values, or that ends at that time."
    )


def get_service_mask(series: TimeSeries, trained: TimeSeries, horizon: int, closed_after: float | None) -> np.ndarray:
    """Return (step, node, channel): whether each target that follows `series` is to be forecast. Logs the others.

    `trained` is the end of the run's own data, which shows the weekdays with service if `series` is too short to.
    """
    clock = series.clock
    ids = series.nodes.ids
    is_present = _is_observed_since(series, len(series))
    _warn_of_nodes("they have no observation", ids, ~is_present)
    is_open = is_present
    if closed_after:
        is_open = _is_observed_since(series, math.ceil(closed_after * clock.slots_per_day))
        _warn_of_nodes(f"they have been inactive for closed_after:{closed_after:g} days", ids, is_present & ~is_open)
    is_stale = is_open & ~_is_observed_since(series, get_fill_limit(clock.slots_per_day))
    if is_stale.any():
        stale_ids = format_truncated_list(ids[is_stale.any(1)])
        log.info(f"Forecast as open, though their latest slots are missing: {stale_ids}")

    history = series if len(series) >= get_service_history_length(clock, None) else trained
    has_service = _get_weekday_service(history)[clock.get_weekdays(len(series) + np.arange(horizon))]
    _warn_of_nodes("they never report on a target's weekday", ids, is_open & ~has_service.all(0))
    mask = is_open & has_service
    if not mask.any():
        raise InputError(f"No node of {series.name} is in service from {clock.format_timestamp(len(series))} on.")
    return mask


def _is_observed_since(series: TimeSeries, slot_count: int) -> np.ndarray:
    return ~np.isnan(np.fmax.reduce(series.values[-slot_count:]))


def _get_weekday_service(series: TimeSeries) -> np.ndarray:
    """Return (weekday, node, channel). Days before a node's first observation do not count against it."""
    clock = series.clock
    slots = np.arange(max(0, len(series) - get_service_history_length(clock, None)), len(series))
    day_starts = slots[np.unique(clock.get_day_numbers(slots), return_index=True)[1]]
    is_observed = ~np.isnan(np.fmax.reduceat(series.values, day_starts))
    is_absent = np.logical_or.accumulate(is_observed) & ~is_observed
    weekdays = clock.get_weekdays(day_starts)
    is_weekday = weekdays == np.arange(7)[:, None]
    return np.array([is_observed[days].any(0) | (is_absent[days].sum(0) < _MIN_ABSENT_WEEKS) for days in is_weekday])


def _warn_of_nodes(reason: str, ids: np.ndarray, is_excluded: np.ndarray) -> None:
    is_whole_node = is_excluded.all(1)
    channels = np.argwhere(is_excluded & ~is_whole_node[:, None])
    names = [*ids[is_whole_node], *(f"{ids[node]} (channel {channel})" for node, channel in channels)]
    if names:
        log.warning(f"Not forecast, as {reason}: {format_truncated_list(names)}")
