"""Numbers without times: a NumPy or MATLAB array, or a table with no time column."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from stcli.data.events import EventSequences, join_sequences
from stcli.data.pickles import list_npz_arrays, read_mat, read_npy, read_npz_array, to_float32
from stcli.data.series import Nodes, TimeSeries, mask_missing_values
from stcli.data.settings import EVENTS_HINT, EventReaderConfig, SeriesReaderConfig
from stcli.data.time_index import DAY_MINUTES, MONDAY_TO_FRIDAY, TimeIndex
from stcli.errors import InputError

if TYPE_CHECKING:
    from stcli.data.tables.table import Table

_DEFAULT_AXES = ("slot", "node", "channel")
_MAX_DEFAULT_CHANNELS = 8


def read_array(path: Path, config: SeriesReaderConfig, name: str, trained: TimeSeries | None) -> TimeSeries:
    """Read a .npy, .npz or .mat file as a series."""
    if path.suffix.lower() == ".npz":
        names = list_npz_arrays(path)
        if "arrival_times" in names:
            raise InputError(f"{path.name} does not hold a series. {EVENTS_HINT}")
        array = read_npz_array(path, names[0] if len(names) == 1 else "data")
    else:
        array = read_npy(path) if path.suffix.lower() == ".npy" else read_mat(path)
    if not array.ndim or array.dtype.kind not in "biuf" or not array.size:
        raise InputError(f"{path.name} should hold an array of numbers, not {array.dtype} of shape {array.shape}.")
    config = _reuse_axes(config, trained, array.ndim)
    return replace(_build_series(to_float32(array, path.name), None, config, path.name), name=name)


def read_event_arrays(path: Path, config: EventReaderConfig, name: str) -> EventSequences:
    """Read the `arrival_times` of a .npz file of Shchur et al.'s ifl-tpp."""
    times = np.atleast_1d(read_npz_array(path, "arrival_times"))
    return join_sequences(name, [times] if times.ndim == 1 and all(map(np.isscalar, times[:1])) else list(times))


def read_matrix(table: Table, config: SeriesReaderConfig, name: str, trained: TimeSeries | None) -> TimeSeries:
    """Read a table of numbers that has no time column."""
    from stcli.data.layouts.columns import list_numeric_columns  # arrays need no pandas
    from stcli.data.layouts.rows import drop_annotations
    from stcli.data.tables.table import parse_values, to_ids

    _make_time_index(config, table.name)  # a table that lacks its times is rejected before its cells are parsed
    config = _reuse_axes(config, trained, 2)
    if len(table.sources) > 1:
        raise InputError(f"The files of {table.name} have no times, so their order is unknown.")
    frame = table.read()
    # Either keeping or skipping a row of blank cells could shift all later times.
    blank_rows = np.setdiff1d(np.arange(frame.index[0], frame.index[-1]), frame.index)
    if len(blank_rows) and frame.shape[1] > 1:
        blank_rows = np.setdiff1d(blank_rows, table.sources[0].list_blank_lines())
    if len(blank_rows):
        location = table.format_location(blank_rows[0])
        raise InputError(f"{location} is empty. Write NaN in it if it is a slot, or else delete it.")
    headers = list_numeric_columns(frame.drop(columns=table.resolve_key("ignore_columns")), table)
    ids = None if headers == list(map(str, range(len(headers)))) else np.array(headers)
    if config.axes and config.axes[0] == "node":
        ids = None if frame.columns[0] in headers else to_ids(frame.iloc[:, 0]).to_numpy(str)
    else:
        frame = drop_annotations(frame, headers[0], table, has_times=False)
    return replace(_build_series(parse_values(frame[headers], table), ids, config, table.name), name=name)


def _reuse_axes(config: SeriesReaderConfig, trained: TimeSeries | None, ndim: int) -> SeriesReaderConfig:
    """Give input to a run the axes of its training data: it may be too short to show them."""
    if trained is None or config.axes:
        return config
    axes = trained.read_as.get("axes", ())
    return config.model_copy(update={"axes": axes if len(axes) == ndim else _DEFAULT_AXES[:ndim]})


def _build_series(array: np.ndarray, ids: np.ndarray | None, config: SeriesReaderConfig, name: str) -> TimeSeries:
    array = mask_missing_values(array, config, lambda *index: f"{name}, index {list(index)}")
    axes = list(config.axes or _DEFAULT_AXES[: array.ndim])
    if len(axes) != array.ndim or (not config.axes and ids is None and _has_implausible_axes(array)):
        example = {2: "node,slot", 3: "node,day,slot"}.get(array.ndim, "node,day,slot,channel")
        raise InputError(
            f"{name} has the shape {array.shape}, which does not look like ({', '.join(axes)}). Name its axes, such as "
            f"-p axes:[{example}] or -p axes:[{','.join(_DEFAULT_AXES[: array.ndim])}]."
        )
    sizes = dict(zip(axes, array.shape, strict=True))
    order = [axes.index(axis) for axis in ("day", *_DEFAULT_AXES) if axis in axes]
    values = np.ascontiguousarray(array.transpose(order)).reshape(-1, sizes.get("node", 1), sizes.get("channel", 1))
    if "day" in axes and sizes["slot"] * (config.slot or 0) != DAY_MINUTES:
        config = config.model_copy(update={"slots_per_day": sizes["slot"]})
    nodes = Nodes.from_ids(np.arange(values.shape[1]) if ids is None else ids)
    return replace(TimeSeries.from_values(name, values, _make_time_index(config, name), nodes), read_as={"axes": axes})


def _has_implausible_axes(array: np.ndarray) -> bool:
    """Return whether there are too many channels, or the second axis is autocorrelated as time is."""
    if array.ndim == 3 and array.shape[2] > _MAX_DEFAULT_CHANNELS:
        return True
    if array.ndim < 2 or array.shape[0] < 2 or array.shape[1] < 12:
        return False
    sample = np.nan_to_num(array.reshape(*array.shape[:2], -1)[:500, :500, 0]).astype(float).clip(-1e15, 1e15)
    along_rows = _compute_autocorrelation(sample)
    along_columns = _compute_autocorrelation(sample.T)
    return along_columns > 0.3 and (array.shape[1] > array.shape[0] or along_columns > along_rows + 0.3)


def _compute_autocorrelation(matrix: np.ndarray) -> float:
    """Return the lag-1 autocorrelation down the columns, pooled."""
    centered = matrix - matrix.mean(0)
    return float((centered[1:] * centered[:-1]).sum() / ((centered**2).sum() or 1))


def _make_time_index(config: SeriesReaderConfig, name: str) -> TimeIndex:
    if config.start is None or config.slot is None:
        raise InputError(
            f"stcli reads {name} as a series without times. State its start and the slot length: "
            f"-p start:2024-01-01,slot:5m. If a column holds the times, set time_column.\n{EVENTS_HINT}"
        )
    clock = TimeIndex.from_frequency(np.datetime64(config.start.replace(tzinfo=None)), config.slot)
    if config.weekdays_only:
        if not np.is_busday(clock.first_day):
            raise InputError(f"start:{config.start} is on a weekend, but weekdays_only is true. Start on a weekday.")
        clock = replace(clock, weekmask=MONDAY_TO_FRIDAY)
    day_start = config.day_start_minutes
    if not config.slots_per_day:
        if day_start not in (None, clock.day_start) and "day" not in (config.axes or ()):
            raise InputError(f"day_start needs slots_per_day, since {name} does not show where its days end.")
        return clock
    day_start = clock.day_start + clock.offset * clock.slot_minutes if day_start is None else day_start
    clock = replace(clock, slots_per_day=config.slots_per_day, day_start=day_start, offset=0).validate()
    return clock.shift(clock.locate_time(config.start))
