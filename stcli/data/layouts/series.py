"""Convert a table to a series: dispatch on its layout, and arrange its observations by slot and node."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from stcli.data.joins import join_covariate_columns
from stcli.data.layouts.arrays import read_matrix
from stcli.data.layouts.columns import classify_columns, list_other_columns
from stcli.data.layouts.inference import Schema, SchemaInference, reuse_schema
from stcli.data.layouts.records import count_records, mask_inactive_periods
from stcli.data.layouts.rows import TimedRows, find_duplicate_records, find_modal_step, select_time_range
from stcli.data.series import Nodes, TimeSeries, mask_missing_values
from stcli.data.settings import RECORDS_HINT, SeriesReaderConfig
from stcli.data.tables.table import FILE_STRIDE, Table, is_blank, merge_id_variants, parse_ids, parse_values, to_ids
from stcli.data.tables.timestamps import Timestamps, parse_times_of_day, parse_timestamps
from stcli.data.time_index import DAY_MINUTES, MINUTE, TimeIndex
from stcli.errors import InputError, format_truncated_list
from stcli.limits import check_series_size
from stcli.settings import format_overrides

_DATE_OR_SUFFIX = r"[\W_]*(?<!\d)(?:19|20)\d\d(?:[-_/]?[01]\d)?(?:[-_/]?[0-3]\d)?(?!\d)|(\.[A-Za-z]\w*)+$"
_MIN_OBSERVATION_COUNT = 10
_MIN_ONES_WITHOUT_ZEROS = 5
"""Counts with this many ones and no zero probably omit their zero rows."""

log = logging.getLogger(__name__)


def read_series_table(data: Any, config: SeriesReaderConfig, name: str, trained: TimeSeries | None) -> TimeSeries:
    """Read a table by its stated or inferred schema. Input to a run reuses the schema of its `trained` series."""
    table = Table.open(data, config, name)
    config = config if trained is None else reuse_schema(table, config, trained)
    inference = SchemaInference(table, config)
    if not (inference.times or inference.is_transposed):
        return read_matrix(table, config, name, trained)
    schema, rows = inference.infer_schema()
    series = _LAYOUTS[schema.shape](rows, schema, config)
    keys = schema.to_keys(config) | series.read_as | {"slot": f"{series.clock.slot_minutes}m"}
    keys = {key: value[0] if isinstance(value, list) and len(value) == 1 else value for key, value in keys.items()}
    keys = {key: value for key, value in keys.items() if value}
    inferred = {key: value for key, value in keys.items() if not getattr(config, key)}
    if inferred:
        log.info(f"Inferred from {table.name}: {format_overrides(inferred)}")
    return replace(series, name=name, read_as=keys, header_hash=table.header_hash)


def _read_wide(rows: TimedRows, schema: Schema, config: SeriesReaderConfig) -> TimeSeries:
    rows = rows.fix_regular_times(config)
    columns = classify_columns(rows, schema.value_column, config)
    series = build_series(rows, None, Nodes.from_ids(np.array(columns.nodes)), columns.values, config)
    series = _join_covariates(series, rows, columns.covariates)
    return replace(series, read_as={"covariate_columns": columns.covariates, "ignore_columns": columns.ignored})


def _read_long(rows: TimedRows, schema: Schema, config: SeriesReaderConfig) -> TimeSeries:
    rows, codes, nodes = _parse_nodes(rows.fix_regular_times(config), schema)
    series = build_series(rows, codes, nodes, parse_values(rows.frame[schema.value_column], rows.table), config, schema)
    return _join_covariates(series, rows)


def _read_files(rows: TimedRows, schema: Schema, config: SeriesReaderConfig) -> TimeSeries:
    """Name each node by its file's path, without dates and the components that all files share."""
    names = [re.sub(_DATE_OR_SUFFIX, "", source.name) for source in rows.table.sources]
    paths = pd.DataFrame([PurePosixPath(name).parts for name in names])
    components = paths.loc[:, paths.nunique() > 1] if (paths.nunique() > 1).any() else paths
    ids = np.array(["/".join(row.dropna()).strip("_- ") for _, row in components.iterrows()])
    frame = rows.frame.assign(**{"": ids[rows.frame.index // FILE_STRIDE]})
    return _read_long(replace(rows, frame=frame), schema._replace(node_column=[""]), config)


def _read_pivoted(rows: TimedRows, schema: Schema, config: SeriesReaderConfig) -> TimeSeries:
    """Read a table whose headers are times of day or timestamps, as the long table that it was pivoted from."""
    table = rows.table
    rows, codes, nodes = _parse_nodes(rows, schema)
    values = parse_values(rows.frame[schema.value_column], table)
    header_row = table.head.index[0] - 1
    headers = pd.DataFrame({"time": schema.value_column}, np.full(values.shape[1], header_row))
    if schema.shape == "hours":
        timed_rows = rows
        times = rows.times[:, None] + parse_times_of_day(headers["time"], table)
    else:
        timed_rows = TimedRows.localize(table, headers, parse_timestamps(headers, table))
        times = np.tile(timed_rows.times, len(values))
    labels = rows.frame.index.repeat(len(headers))
    frame = pd.DataFrame({"code": codes.repeat(len(headers)), "value": values.ravel()}, labels)
    rows = replace(timed_rows, frame=frame, times=times.ravel()).fix_regular_times(config)
    return build_series(rows, rows.frame["code"].to_numpy(), nodes, rows.frame[["value"]].to_numpy(), config, schema)


def _read_records(rows: TimedRows, schema: Schema, config: SeriesReaderConfig) -> TimeSeries:
    """Count the rows, or sum their values. Origin-destination pairs are records that carry a count."""
    is_in_range = select_time_range(rows.table, rows.frame.index, rows.times)
    rows, codes, nodes = _parse_nodes(rows if is_in_range.all() else rows.take(is_in_range), schema)
    record_ids = rows.frame.get(schema.record_id_column)
    duplicates = find_duplicate_records(rows.table, rows.frame.index, rows.times, codes, record_ids)
    if len(duplicates):
        rows = rows.take(np.delete(np.arange(len(codes)), duplicates))
        codes = np.delete(codes, duplicates)
    return _join_covariates(count_records(rows, codes, nodes, schema, config), rows)


def _parse_nodes(rows: TimedRows, schema: Schema) -> tuple[TimedRows, np.ndarray, Nodes]:
    """Return the rows that name a node, their node codes, and the nodes. Several columns are joined by a slash."""
    if not schema.node_column:
        return rows, np.zeros(len(rows.times), np.int32), Nodes.from_ids(np.array(["all"]))
    first, *others = (rows.frame[header] for header in schema.node_column)
    is_unnamed = np.logical_and.reduce([is_blank(column) for column in (first, *others)])
    if is_unnamed.all():
        rows.table.check_cells(~is_unnamed, first, f"in {first.name} names no node")
    if is_unnamed.any():
        location = rows.table.format_location(first.index[is_unnamed.argmax()])
        log.warning(f"Dropped {is_unnamed.sum():,} row(s) that name no node in {first.name}, the first at {location}.")
        return _parse_nodes(rows.take(~is_unnamed), schema)
    codes, ids = parse_ids(to_ids(first).str.cat([to_ids(column).array for column in others], "/") if others else first)
    codes, ids = merge_id_variants(codes, ids, None if schema.shape in ("records", "pairs") else rows.times)
    return rows, codes, schema.metadata.read_nodes(rows.frame, codes, ids, rows.table)


def _join_covariates(series: TimeSeries, rows: TimedRows, inferred: Sequence[str] = ()) -> TimeSeries:
    frame = rows.frame[rows.table.resolve_key("covariate_columns") or list(inferred)]
    return series if frame.empty else join_covariate_columns(series, frame, Timestamps(rows.times), rows.table)


_LAYOUTS: dict[str, Callable[[TimedRows, Schema, SeriesReaderConfig], TimeSeries]] = {
    "wide": _read_wide,
    "long": _read_long,
    "records": _read_records,
    "pairs": _read_records,
    "hours": _read_pivoted,
    "transposed": _read_pivoted,
    "files": _read_files,
}


def build_series(
    rows: TimedRows,
    codes: np.ndarray | None,
    nodes: Nodes,
    values: np.ndarray,
    config: SeriesReaderConfig,
    schema: Schema | None = None,
) -> TimeSeries:
    """Arrange `values`, which is (row, channel) with each row's node in `codes`, or (row, node) without `codes`."""
    table = rows.table

    def describe_cell(row: int, column: int) -> str:
        node = nodes.ids[column if codes is None else codes[row]]
        return f"{table.format_location(rows.frame.index[row])}, node {node}"

    values = mask_missing_values(values, config, describe_cell)
    clock, slots = rows.assign_regular_slots(config)
    slot_count = int(slots.max()) + 1
    stride = 1 if codes is None else len(nodes)
    check_series_size(table.name, slot_count, stride * values.shape[1])
    indices = slots if codes is None else slots * stride + codes
    arranged = np.full((slot_count * stride, values.shape[1]), np.nan, np.float32)
    arranged[indices] = values

    duplicates = np.flatnonzero(pd.Index(indices).duplicated(keep=False))
    duplicates = duplicates[~np.isnan(values[duplicates]).all(1)]
    if len(duplicates):
        averaged = values[duplicates]
        is_kept = _average_repeated_hour(rows.times[duplicates], indices[duplicates], averaged, clock, config)
        duplicates = duplicates[is_kept]
        averaged = averaged[is_kept]
        conflict = None if config.combine else _find_conflict(rows.times[duplicates], indices[duplicates], averaged)
        if conflict:
            pair = duplicates[conflict[0]]
            column = conflict[1]
            node = nodes.ids[column if codes is None else codes[pair[0]]]
            raise _make_conflict_error(rows.take(pair), values[pair, column], node, schema)
        combined = combine_duplicates(indices[duplicates], averaged, config.combine or "first")
        arranged[combined.index] = combined.to_numpy(np.float32)
    is_absent = np.bincount(indices, minlength=len(arranged)) == 0
    if config.absent_rows == "zero":
        arranged[is_absent] = 0
    elif config.combine == "sum":
        arranged[_find_partial_sums(rows, clock, indices, values, slot_count, stride)] = np.nan

    series = TimeSeries.from_values(table.name, arranged.reshape(slot_count, len(nodes), -1), clock, nodes)
    if config.absent_rows == "zero":
        mask_inactive_periods(series, np.nansum(np.abs(series.values), 2), config.closed_after)
    elif config.absent_rows is None and codes is not None:
        _check_absent_rows(series, is_absent.reshape(slot_count, stride), values)
    if not (config.slot or config.absent_rows):
        _check_node_steps(series)
    return series


def combine_duplicates(indices: np.ndarray, values: np.ndarray, method: str) -> pd.DataFrame:
    """Return a row for each index, aggregated from its observed values."""
    groups = pd.DataFrame(values).groupby(indices)
    return groups.sum(min_count=1) if method == "sum" else groups.agg("mean" if method == "average" else method)


def _check_absent_rows(series: TimeSeries, is_absent: np.ndarray, values: np.ndarray) -> None:
    if (values == 1).sum() < _MIN_ONES_WITHOUT_ZEROS or (values < 1).any():
        return
    is_inside = np.logical_or.accumulate(~is_absent) & np.logical_or.accumulate(~is_absent[::-1])[::-1]
    absent = np.argwhere(is_absent & is_inside & ~series.clock.is_skipped(np.arange(len(series)))[:, None])
    if len(absent):
        raise InputError(
            f"{series.name} has counts of 1 but none of 0, and {len(absent):,} absent row(s), the first for "
            f"{series.nodes.ids[absent[0, 1]]} at {series.clock.format_timestamp(absent[0, 0])}.\n"
            "An absent row may be 0 or missing. Add -p absent_rows:zero or -p absent_rows:missing."
        )


def _check_node_steps(series: TimeSeries) -> None:
    """Reject nodes that report at another step or phase than others, which would leave most slots missing."""
    is_observed = ~np.isnan(series.values).all(2)
    minutes = series.clock.get_times(np.arange(len(series))).astype("datetime64[m]").view(np.int64)
    counts = is_observed.sum(0)
    steps = np.full(len(counts), series.clock.slot_minutes)
    for node in np.flatnonzero((counts >= _MIN_OBSERVATION_COUNT) & (2 * counts <= len(series) + 1)):
        steps[node] = np.gcd.reduce(np.diff(minutes[is_observed[:, node]]))
    step = np.lcm.reduce(np.unique(steps[DAY_MINUTES % steps == 0]), initial=series.clock.slot_minutes)
    if step > series.clock.slot_minutes:
        phases = minutes[is_observed.argmax(0)] % steps
        schedules = pd.Series(map("every {} minutes from minute {}".format, steps, phases, strict=True))
        is_unusual = (schedules != schedules.mode()[0]).to_numpy()
        combine = ",combine:sum (for counts; otherwise combine:average)" if (steps < step).any() else ""
        node_ids = format_truncated_list(series.nodes.ids[is_unusual])
        raise InputError(
            f"In {series.name}, {node_ids} report(s) {schedules[is_unusual.argmax()]}, but "
            f"most nodes {schedules.mode()[0]}.\nTo align them, add -p slot:{step}m{combine}."
        )


def _average_repeated_hour(
    times: np.ndarray, indices: np.ndarray, values: np.ndarray, clock: TimeIndex, config: SeriesReaderConfig
) -> np.ndarray:
    """Average, in place, the two values of a local time that daylight saving repeats. Return the rows to keep."""
    is_kept = np.ones(len(times), bool)
    repeated = np.flatnonzero(clock.is_ambiguous(times))
    if len(repeated) and not (config.combine == "sum" and clock.slot_minutes > 60):
        groups = pd.DataFrame(values[repeated]).groupby([indices[repeated], times[repeated]])
        is_pair = (groups[0].transform("size") == 2).to_numpy()
        values[repeated[is_pair]] = groups.transform("mean").to_numpy()[is_pair]
        is_kept[repeated[is_pair & (groups.cumcount() > 0)]] = False
        log.info(f"Daylight saving ends on {str(times[repeated[0]])[:10]}. A repeated time takes the mean of both.")
    return is_kept


def _find_conflict(times: np.ndarray, indices: np.ndarray, values: np.ndarray) -> tuple[list[int], int] | None:
    """Return two rows that share an index but differ in value or time, and the column in which they do."""
    is_observed = ~np.isnan(values)
    minutes = np.where(is_observed, (times[:, None] - times[:1]) / MINUTE, np.nan)
    differs = np.zeros(values.shape, bool)
    for array in (values, minutes):
        differs |= (array != pd.DataFrame(array).groupby(indices).transform("first").to_numpy()) & is_observed
    if not differs.any():
        return None
    second, column = np.argwhere(differs)[0].tolist()
    return [int(np.argmax((indices == indices[second]) & is_observed[:, column])), second], column


def _make_conflict_error(pair: TimedRows, values: np.ndarray, node: str, schema: Schema | None) -> InputError:
    table = pair.table
    time, other_time = pd.DatetimeIndex(pair.times)
    hints = ["Set their aggregation: -p combine:sum, average, max, first or last."]
    if time != other_time:
        hints.append(f"{RECORDS_HINT}.")
    elif time.hour < 4 and time.day_of_week == 6 and not pair.zone:
        hints.append("If clocks went back then for the end of daylight saving, set timezone, such as Europe/Berlin.")
    if time == other_time and schema and schema.shape != "files":
        others = list_other_columns(table.head, {*schema.time_column, *schema.value_column, *schema.metadata})
        frame = table.read(others or None)[others]
        counts = frame.nunique()[frame.loc[pair.frame.index].nunique() > 1].drop(schema.node_column, errors="ignore")
        if (4 * counts <= len(frame)).any():
            headers = sorted([*schema.node_column, counts.idxmin()], key=table.headers.index)
            hints.append(f"To keep them apart as nodes, add -p 'node_column:[{','.join(headers)}]'.")
    return InputError(
        f"{' and '.join(map(table.format_location, pair.frame.index))} both give {node} "
        f"{'at' if time == other_time else 'in the slot of'} {time}, as {values[0]:g} and {values[1]:g}.\n"
        + "\n".join(hints)
    )


def _find_partial_sums(
    rows: TimedRows, clock: TimeIndex, indices: np.ndarray, values: np.ndarray, slot_count: int, stride: int
) -> np.ndarray:
    """Return a mask of the sums that lack some of their slot's observations, if those come at a finer, even step."""
    times = np.unique(rows.times)
    slot = clock.slot_minutes * MINUTE
    step = find_modal_step(times)
    counts = np.zeros((slot_count * stride, values.shape[1]), np.int32)
    if step is None or step >= slot or slot % step or (np.diff(times) % step).any():
        return counts < 0
    subject = f"{rows.table.name}, at the step of its rows,"
    check_series_size(subject, slot_count * int(slot // step), 1, "-p combine:average")
    np.add.at(counts, indices, ~np.isnan(values))
    counts = counts.reshape(slot_count, -1)
    step_times = clock.get_times(np.arange(slot_count))[:, None] + step * np.arange(slot // step)
    step_counts = (~clock.is_nonexistent(step_times.ravel())).reshape(slot_count, -1).sum(1, keepdims=True)
    node_strides = np.round(slot // step / counts.max(0).clip(1)).clip(1)  # a node may report less often than others
    return (counts < np.round(step_counts / node_strides)).reshape(-1, values.shape[1])
