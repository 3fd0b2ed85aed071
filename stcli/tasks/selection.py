"""Resample a series, and select the range, weekdays, nodes, channel and grid of a task."""

import calendar
import logging
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from stcli.data.arrays import compute_nanmean
from stcli.data.series import Grid, Nodes, TimeSeries
from stcli.errors import InputError, format_truncated_list, suggest_closest_match
from stcli.limits import BYTES_PER_VALUE, check_memory, check_series_size
from stcli.settings import format_value
from stcli.tasks.settings import TaskSettings
from stcli.tasks.splitters import Fold, make_folds
from stcli.tasks.timelines import SlotTimeline

MIN_ABSENT_WEEKS = 2
"""A weekday without observations in fewer weeks counts as missing data, not as a day without service."""

log = logging.getLogger(__name__)


def select_series(
    series: TimeSeries, settings: TaskSettings, default_keys: Collection[str] = ()
) -> tuple[TimeSeries, list[Fold]]:
    """Return the series of a task and its folds. Nodes and covariates are selected without the test splits."""
    series = select_channel(select_range(resample_series(series, settings), settings), settings)
    check_conflicts(series)
    series = drop_unobserved_weekdays(series)
    timeline = SlotTimeline(series.name, len(series), series.clock, settings.target_length, settings.origin_stride)
    folds = make_folds(timeline, settings, default_keys)
    if test_start := folds[0].test.start:
        series = drop_constant_covariates(series, test_start)
        series = bin_nodes(select_nodes(series, settings, test_start), settings)
    return series, folds


def resample_series(series: TimeSeries, settings: TaskSettings) -> TimeSeries:
    """Aggregate each `MergeIndex` slots by `MergeWay`. Covariates are averaged."""
    factor = settings.MergeIndex
    if factor == 1:
        return series
    clock = series.clock.resample(factor)
    if len(series) % factor:
        raise InputError(f"MergeIndex:{factor} does not divide the {len(series):,} slots of {series.name}.")

    def group_slots(array: np.ndarray) -> np.ndarray:
        return array.reshape(len(series) // factor, factor, *array.shape[1:])

    values = series.values
    if settings.MergeWay == "sum":
        is_skipped = group_slots(series.clock.is_skipped(np.arange(len(series))))
        if is_skipped.any():  # the hour that daylight saving skips adds 0 to a sum
            is_zero = (is_skipped & ~is_skipped.all(1, keepdims=True)).ravel()
            values = np.where(is_zero[:, None, None], np.nan_to_num(values), values)
    covariates = {key: covariate.resample(factor) for key, covariate in series.covariates.items()}
    return replace(series, values=_aggregate(group_slots(values), settings), covariates=covariates, clock=clock)


def _aggregate(values: np.ndarray, settings: TaskSettings) -> np.ndarray:
    """Reduce axis 1. A sum with a missing term is missing; an average or a maximum skips missing values."""
    function = {"sum": np.add.reduce, "average": compute_nanmean, "max": np.fmax.reduce}[settings.MergeWay]
    return function(values, axis=1)  # type: ignore[operator]


def select_range(series: TimeSeries, settings: TaskSettings) -> TimeSeries:
    """Keep the slots in `data_range`."""
    data_range = settings.data_range
    if data_range is None:
        return series
    if not isinstance(data_range, tuple):
        return series.slice_time(0, int(data_range * len(series)))
    if isinstance(data_range[0], str):
        return _select_dates(series, *data_range)
    start, stop = (int(day * series.clock.slots_per_day) for day in data_range)
    if stop > len(series):
        raise InputError(f"data_range:{format_value(data_range)} exceeds the {series.days:g} days of {series.name}.")
    return series.slice_time(start, stop)


def _select_dates(series: TimeSeries, first: str, last: str) -> TimeSeries:
    """Keep the slots from `first` to `last`, both included. The data may begin and end within those days."""
    timeline = SlotTimeline(series.name, len(series), series.clock)
    start = timeline.locate(first, "data_range")
    stop = timeline.locate_end(last, "data_range")
    first_day, last_day = series.clock.get_day_numbers([start, stop - 1])
    selected = range(len(series))[max(0, start) : max(0, stop)]
    if not selected or first_day < 0 or last_day > series.clock.get_day_numbers(len(series) - 1):
        raise InputError(
            f"data_range:[{first},{last}] must increase, and lie within {series.name}: {timeline.format_range()}."
        )
    return series.slice_time(selected.start, selected.stop)


def check_conflicts(series: TimeSeries) -> None:
    """Raise `InputError` if the file gave different values for one time within `series`."""
    start, end = series.clock.get_times([0, len(series)])
    times = series.conflicts[(series.conflicts >= start) & (series.conflicts < end)]
    if len(times):
        raise InputError(
            f"{series.name} gives {len(times):,} times more than once, with different values, from {times[0]} to "
            f"{times[-1]}.\nAggregate them with -p combine:first, last, average, max or sum.\n"
            "Or exclude them with -p 'data_range:[first,end]'; "
            f"they begin {(times[0] - start) // np.timedelta64(1, 'D')} days into this range."
        )


def select_channel(series: TimeSeries, settings: TaskSettings) -> TimeSeries:
    """Keep the channel that `channel` names, or all."""
    channel = settings.channel
    if channel is None:
        return series
    if channel >= series.values.shape[2]:
        raise InputError(
            f"channel:{channel} does not exist: {series.name} has {series.values.shape[2]}, counted from 0."
        )
    return replace(series, values=series.values[..., channel : channel + 1])


def select_nodes(series: TimeSeries, settings: TaskSettings, test_start: int) -> TimeSeries:
    """Keep the nodes that `nodes` names; by default, those that `remove` finds active before `test_start`."""
    if settings.nodes:
        return series.select_nodes(np.unique([_find_node_index(series, node) for node in settings.nodes]))
    if not settings.should_remove(series):
        return series
    means = compute_nanmean(series.values[:test_start], axis=(0, 2), dtype=np.float64)
    is_active = series.clock.slots_per_day * means > 1
    if not is_active.any():
        raise InputError(f"No node of {series.name} averages more than 1 a day. Add -p remove:false.")
    if not is_active.all():
        node_ids = format_truncated_list(series.nodes.ids[~is_active])
        log.info(f"Removed for averaging at most 1 a day (remove:false keeps them): {node_ids}")
    return series.select_nodes(np.flatnonzero(is_active))


def _find_node_index(series: TimeSeries, node: str) -> int:
    for labels in (series.nodes.ids, series.nodes.names):
        matches = np.flatnonzero(labels == node)
        if len(matches) == 1:
            return int(matches[0])
        if len(matches):
            node_ids = format_truncated_list(series.nodes.ids[matches])
            raise InputError(f"Several nodes are named {node}. Give an id: {node_ids}.")
    hint = suggest_closest_match(node, series.nodes.names)
    raise InputError(f"{series.name} has no node {node}.{hint} Its ids are {format_truncated_list(series.nodes.ids)}.")


def drop_constant_covariates(series: TimeSeries, test_start: int) -> TimeSeries:
    """Drop the named features that are constant before `test_start`, since no model can learn their effect."""
    values = series.weather[:test_start]
    is_varying = np.fmax.reduce(values, initial=np.nan) > np.fmin.reduce(values, initial=np.nan)
    if not series.weather_names or is_varying.all():
        return series
    names = np.array(series.weather_names)
    log.info(f"Dropped covariates that are constant before the test split: {format_truncated_list(names[~is_varying])}")
    return series.replace_weather(series.weather[:, is_varying], names[is_varying].tolist())


def drop_unobserved_weekdays(series: TimeSeries) -> TimeSeries:
    """Remove the weekdays on which no node has an observation in any week."""
    weekdays = series.clock.get_weekdays(np.arange(len(series)))
    is_observed = ~np.isnan(np.fmax.reduce(series.values, axis=(1, 2), initial=np.nan))
    is_repeated = np.bincount(weekdays, minlength=7) >= MIN_ABSENT_WEEKS * series.clock.slots_per_day
    is_closed = is_repeated & (np.bincount(weekdays[is_observed], minlength=7) == 0)
    if not (is_closed.any() and is_observed.any()):
        return series
    names = ", ".join(calendar.day_name[weekday] for weekday in np.flatnonzero(is_closed).tolist())
    log.info(f"{series.name} has no observation on any {names}, so those days have no slots.")
    return select_weekdays(series, "".join(np.where(is_closed, "0", "1")))


def select_weekdays(series: TimeSeries, weekmask: str) -> TimeSeries:
    """Keep the slots on the weekdays of `weekmask`, from a series that has every weekday."""
    clock = series.clock
    if weekmask == clock.weekmask:
        return series

    def find_slots(slot_count: int) -> np.ndarray:
        return np.flatnonzero(np.is_busday(series.clock.get_days(np.arange(slot_count)), weekmask=weekmask))

    slots = find_slots(len(series))
    if not len(slots):
        raise InputError(f"{series.name} has no slot on a weekday with service.")
    clock = replace(clock.shift(int(slots[0])), weekmask=weekmask)
    covariates = series.transform_covariates("time", lambda values: values[find_slots(len(values))])
    return replace(series, values=series.values[slots], covariates=covariates, clock=clock)


def bin_nodes(series: TimeSeries, settings: TaskSettings) -> TimeSeries:
    """Aggregate the nodes into equal cells of their bounding box, with row 0 in the north. Empty cells get no node."""
    if settings.grid is None or (series.grid and series.grid.shape == settings.grid):
        return series
    if series.grid:
        raise InputError(
            f"{series.name} is a grid of {series.grid.shape} already, so grid:{settings.grid} cannot bin it.\n"
            "Remove that key; or, if the file has stations too, add -p prefer_grid:false."
        )
    rows, columns = map(int, settings.grid.split("x"))
    subject = f"{series.name} on grid:{settings.grid}"
    check_series_size(subject, len(series), rows * columns * series.values.shape[2], "a coarser grid")
    positions = series.get_coordinates(f"grid:{settings.grid}") * (-1, 1)  # rows run south
    corner = positions.min(0)
    cell_size = np.ptp(positions, axis=0) / (rows, columns)
    cell_coordinates = np.minimum(
        (positions - corner) // np.where(cell_size > 0, cell_size, 1), (rows - 1, columns - 1)
    )
    cells, cell_indices = np.unique(cell_coordinates.astype(int) @ (columns, 1), return_inverse=True)
    check_memory(len(cells) * len(cell_indices) * BYTES_PER_VALUE, subject, "a coarser grid")
    membership = cell_indices == np.arange(len(cells))[:, None]
    grid = Grid(rows, columns, cells.tolist(), [series.nodes.ids[is_member].tolist() for is_member in membership])
    member_indices = grid.get_member_indices(series.nodes.ids)
    log.info(f"Binned {len(series.nodes):,} nodes into {len(cells):,} of the {settings.grid} cells")

    def sum_by_cell(matrix: Any) -> Any:
        """Turn a dense or sparse (node, node) matrix into a (cell, cell) one of the same type."""
        projection = membership if isinstance(matrix, np.ndarray) else type(matrix)(membership)
        return projection @ matrix.astype(np.float32) @ projection.T

    return replace(
        series,
        values=aggregate_cells(series, grid, settings),
        nodes=Nodes(grid.ids, grid.ids, (corner + (grid.places + 0.5) * cell_size) * (-1, 1)),
        covariates={key: covariate.group_nodes(member_indices) for key, covariate in series.covariates.items()},
        grid=grid,
        graphs={name: sum_by_cell(graph > 0) for name, graph in series.graphs.items() if name != "Neighbor"},
        od_matrices={period: sum_by_cell(counts) for period, counts in series.od_matrices.items()},
    )


def aggregate_cells(series: TimeSeries, grid: Grid, settings: TaskSettings) -> np.ndarray:
    """Return the (time, cell, channel) values of `grid` from a series that has all its members."""
    cell_values = []
    for indices in grid.get_member_indices(series.nodes.ids):
        values = series.values[:, indices]
        if series.is_count_data and settings.MergeWay == "sum":  # a closed station adds no trip
            values = np.where(np.isnan(values).all(1, keepdims=True), values, np.nan_to_num(values))
        cell_values.append(_aggregate(values, settings))
    return np.stack(cell_values, axis=1)
