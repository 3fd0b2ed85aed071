"""Join auxiliary files to a series: node metadata by id, covariates and holidays by time."""

import json
import logging
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stcli.data.files import File, resolve_path
from stcli.data.layouts import columns
from stcli.data.layouts.columns import LATITUDE, LONGITUDE, NodeMetadataColumns, select_column
from stcli.data.layouts.rows import find_modal_step, read_timed_rows
from stcli.data.series import Nodes, TimeSeries, find_sentinels, get_indices
from stcli.data.settings import SeriesReaderConfig
from stcli.data.tables.table import (
    MISSING_TEXT,
    Table,
    drop_missing,
    is_blank,
    is_numeric,
    normalize_name,
    parse_ids,
    parse_values,
    to_ids,
)
from stcli.data.tables.timestamps import Timestamps
from stcli.data.time_index import DAY
from stcli.errors import InputError, format_truncated_list
from stcli.settings import format_overrides

_DAY_FLAG = "(?:is)?(?:public|bank)?(?:holiday|dayoff|offday|work(?:ing)?day)"
_DAY_TYPE = ".*(?:holiday|daytype|typeofday|feiertag|f[eé]ri[eé]|festivo|[节節]假日).*"
_NEGATIVE = f"0|false|n|(?:no|non|not)(?:$|[ _-].*)|{MISSING_TEXT}"
_MIN_ORDINARY_FRACTION = 0.7
"""Of a calendar's days from Monday to Friday, this many have one value."""
_STEP_TOLERANCE = 0.11
"""Relative difference up to which steps between dates are equal: months have 28 to 31 days."""
_MIN_REGULAR_FRACTION = 0.75

log = logging.getLogger(__name__)


def join_node_metadata(series: TimeSeries, path: Path, config: SeriesReaderConfig) -> TimeSeries:
    """Add the names and coordinates of `nodes_file`."""
    table, frame, id_column = read_node_rows(series, path, config)
    nodes = series.nodes
    fields = NodeMetadataColumns.find(table, [id_column], config)
    if not fields.latitude and table.headers == ["0", "1", "2"] and id_column == "0":  # DCRNN's, with no header
        fields = NodeMetadataColumns(None, "1", "2")
    if not (fields.latitude or config.static_columns):
        hint = f"Add -p lat_column:NAME,lng_column:NAME. {table.describe_headers()}"
        raise InputError(f"{path.name} has no recognized columns of coordinates in degrees. {hint}")
    listed = fields.read_nodes(frame, *parse_ids(frame[id_column]), table)
    rows = join_ids(nodes.ids, listed.ids, path.name)
    keys = {"nodes_id_column": id_column, "lat_column": fields.latitude, "lng_column": fields.longitude}
    log.info(f"{path.name}: {format_overrides(keys)}")
    names = np.where((rows >= 0) & bool(fields.name), listed.names[rows], nodes.names)
    is_located = (rows >= 0)[:, None] & ~np.isnan(listed.coordinates[rows])
    coordinates = np.where(is_located, listed.coordinates[rows], nodes.coordinates)
    return replace(series, nodes=Nodes(nodes.ids, names, coordinates))


def read_node_rows(series: TimeSeries, path: Path, config: SeriesReaderConfig) -> tuple[Table, pd.DataFrame, str]:
    """Return the table of `nodes_file`, its rows that have an id, and the header of the ids."""
    table = _open_table(path, config)
    frame = table.read()
    id_column = _find_id_column(table, frame, series.nodes.ids, config)
    return table, frame[~is_blank(frame[id_column])], id_column


def _find_id_column(table: Table, frame: pd.DataFrame, node_ids: np.ndarray, config: SeriesReaderConfig) -> str:
    """Find the column that holds the most node ids. Row numbers count only if no other column does."""
    if config.nodes_id_column:
        return table.resolve_header(config.nodes_id_column, "nodes_id_column")
    rows = {header: get_indices(node_ids, to_ids(column).to_numpy(str)) for header, column in frame.items()}
    max_count = max((indices >= 0).sum() for indices in rows.values())
    if not max_count:
        raise InputError(f"No column of {table.name} holds the node ids {format_truncated_list(node_ids, 5)}.")
    best = {rows[header].tobytes(): header for header in reversed(rows) if (rows[header] >= 0).sum() == max_count}
    named = [header for header in best.values() if not columns.is_row_number(frame[header])]
    return str(select_column(table, [named, list(best.values())], "nodes' ids", "nodes_id_column:NAME"))


def _open_table(path: Path, config: SeriesReaderConfig) -> Table:
    """Open a table, or convert GeoJSON's features or LibCity's .geo to one with a latitude and a longitude."""
    if path.suffix.lower() not in (".geojson", ".json", ".geo"):
        return Table.open_auxiliary(path, config)
    from shapely.errors import ShapelyError

    try:
        if path.suffix.lower() == ".geo":
            frame = Table.open_auxiliary(path, config).read()
            rows = frame.to_dict("records")
            geometries = [row | {"coordinates": json.loads(row.get("coordinates") or "[]")} for row in rows]
        else:
            features = json.loads(File.from_path(resolve_path(path)).read_text())["features"]
            frame = pd.DataFrame([{"feature id": row.get("id"), **(row["properties"] or {})} for row in features])
            geometries = [feature["geometry"] for feature in features]
        longitude, latitude = np.array(list(map(_compute_centroid, geometries))).T
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError, ShapelyError) as error:
        raise InputError(f"{path.name} should hold geometries as GeoJSON defines them: {error!r}.") from error
    frame = frame.drop(columns=Table.open(frame, config).match_headers(f".*(?:{LATITUDE}|{LONGITUDE})"))
    return Table.open(frame.assign(latitude=latitude, longitude=longitude), config, path.name)


def _compute_centroid(geometry: Any) -> tuple[float, float]:
    """Return the longitude and latitude; NaN for an empty geometry."""
    from shapely.geometry import shape

    if not geometry or not (geometry.get("coordinates") or geometry.get("geometries")):
        return np.nan, np.nan
    with np.errstate(all="ignore"):  # coordinates that are out of range are rejected later
        centroid = shape(geometry).centroid
    return centroid.x, centroid.y


def join_ids(node_ids: np.ndarray, file_ids: np.ndarray, name: str) -> np.ndarray:
    """Return each node's row in the file `name`, or -1, and log the ids that have no match."""
    rows = get_indices(node_ids, file_ids)
    if (rows < 0).all():
        raise InputError(
            f"No id of {name} ({format_truncated_list(file_ids, 3)}) "
            f"is a node of the data ({format_truncated_list(node_ids, 3)})."
        )
    absent = node_ids[rows < 0]
    if len(absent):
        log.warning(f"{name} lacks {len(absent):,} node(s), which are kept: {format_truncated_list(absent)}")
    unused = np.delete(file_ids, rows[rows >= 0])
    if len(unused):
        log.warning(f"{name} has {len(unused):,} id(s) that the data lacks: {format_truncated_list(unused)}")
    return rows


class NoOverlapError(InputError):
    """A covariate table has no row for the times or the nodes of the series."""


def join_covariates(series: TimeSeries, path: Path, config: SeriesReaderConfig, is_calendar: bool) -> TimeSeries:
    """Join a table's numeric columns as covariates, and its holidays as days off."""
    table = Table.open_auxiliary(path, config)
    time_columns = find_time_columns(table)
    frame, times = read_timed_rows(table, time_columns)
    flag = next(iter(table.match_headers(_DAY_FLAG) + table.match_headers(_DAY_TYPE)), None)
    flag = None if flag in time_columns else flag
    others = columns.list_other_columns(frame, (*time_columns, flag))
    frame[others] = frame[others].apply(replace_traces)
    numeric = [header for header in others if is_numeric(frame[header]) and len(drop_missing(frame[header]))]
    if flag and is_numeric(frame[flag]):
        parse_values(frame[[flag]], table)  # rejects text among numeric flags
    if flag or is_calendar or not numeric:
        local_times = times.written if has_only_dates(times) else times.to_local(series.clock.tzinfo)
        dates = local_times.astype("datetime64[D]")
        is_off = _find_days_off(dates, frame[[flag] if flag else others], is_calendar or bool(flag), path.name)
        series = _add_days_off(series, dates, is_off, path.name)
    if is_calendar or not numeric:
        return series
    check_offsets(times, series, config, path.name)
    ignored = [header for header in others if header not in numeric]
    note = f"; ignored as empty or text: {format_truncated_list(ignored)}" if ignored else ""
    log.info(f"{path.name}: covariates {format_truncated_list(numeric)}{note}")
    return join_covariate_columns(series, frame[numeric], times, table)


def join_covariate_columns(series: TimeSeries, frame: pd.DataFrame, times: Timestamps, table: Table) -> TimeSeries:
    """Append the columns of `frame` to the weather."""
    values = parse_covariate_values(frame, table)
    names = [f"{Path(table.name).stem} {header}" if header in series.weather_names else header for header in frame]
    earlier = series.weather_names or [f"weather {number}" for number in range(series.weather.shape[1])]
    weather = np.hstack([series.weather, _align_to_slots(series, times, values, table.name)])
    return series.replace_weather(weather, (*earlier, *names))


def parse_covariate_values(frame: pd.DataFrame, table: Table) -> np.ndarray:
    """Return a (row, column) array. A code such as -9999 is missing."""
    values = parse_values(frame.apply(replace_traces), table)
    for header, column in zip(frame, values.T, strict=True):
        for sentinel in find_sentinels(column):
            if abs(sentinel) >= 99:
                log.info(f"{table.name}: {sentinel:.10g} in {header} is taken as missing.")
                column[column == np.float32(sentinel)] = np.nan
    return values


def replace_traces(column: pd.Series) -> pd.Series:
    """Read T, a trace of precipitation, as 0 in a column that otherwise has numbers."""
    replaced = column.mask(column == "T", "0") if column.dtype == "str" else column
    return replaced if is_numeric(column[column != "T"]) and (column != "T").any() else column


def find_time_columns(table: Table) -> list[str]:
    """Find the time columns. The error does not name `time_column`, which is a key of the main file."""
    if table.head.shape[1] == 1:
        return table.headers
    with suppress(InputError):
        headers = columns.find_time_columns(table)
        if headers:
            return headers
    raise InputError(f"{table.name} should have one column named time or date. {table.describe_headers()}")


def has_only_dates(times: Timestamps) -> bool:
    """Return whether every time is midnight."""
    return bool((times.written == times.written.astype("datetime64[D]")).all())


def check_offsets(times: Timestamps, series: TimeSeries, config: SeriesReaderConfig, name: str) -> None:
    """Reject a UTC offset on one side only, unless `timezone` gives the zone of the naive times."""
    has_offset = times.offsets is not None and not np.isnat(times.offsets).any()
    series_has_offset = series.clock.tzinfo is not None
    if config.timezone or has_offset == series_has_offset or (has_only_dates(times) and not has_offset):
        return
    aware, naive = (name, series.name) if has_offset else (series.name, name)
    raise InputError(
        f"The timestamps of {aware} have a UTC offset and those of {naive} have none, so they cannot be joined.\n"
        f"Set timezone to the zone of {naive}, such as -p timezone:Europe/Berlin, or add the offset to its timestamps."
    )


def _find_days_off(dates: np.ndarray, frame: pd.DataFrame, is_calendar: bool, name: str) -> np.ndarray:
    """Return a mask of the rows that are days off.

    A column named as a flag says yes or no. In a table of consecutive dates, a day is off if it differs from most
    weekdays. Any other table lists days off.
    """
    texts = [to_ids(column).str.normalize("NFKC").str.lower() for _, column in frame.items()]
    for column in texts:
        is_negative = column.str.fullmatch(_NEGATIVE).to_numpy()
        if re.fullmatch(_DAY_FLAG, normalize_name(column.name)) and is_negative.any():
            return is_negative if "work" in normalize_name(column.name) else ~is_negative
    distinct = np.unique(dates)
    if len(distinct) < 14 or 2 * len(distinct) * DAY < np.ptp(distinct) or not texts:
        return ~texts[0].isin(["0", "false"]).to_numpy() if len(texts) == 1 else np.ones(len(dates), bool)
    is_weekday = np.is_busday(dates)
    masks = [(column != column[is_weekday].mode().iloc[0]).to_numpy() for column in texts if is_weekday.any()]
    masks = [mask for mask in masks if 1 - mask[is_weekday].mean() >= _MIN_ORDINARY_FRACTION]
    masks = [mask for mask in masks if is_calendar or mask[~is_weekday].all()]
    if not masks:
        raise InputError(
            f"{name} has a row for most dates, but no {'' if is_calendar else 'column of numbers and no '}column that "
            f"marks days off: it has {format_truncated_list(frame)}.\n"
            "Name such a column holiday, or list only the days off."
        )
    return np.logical_or.reduce(masks)


def _add_days_off(series: TimeSeries, dates: np.ndarray, is_off: np.ndarray, name: str) -> TimeSeries:
    """Add days off. A calendar that marks most weekend days as off also tells which of them are workdays."""
    is_weekend_off = is_off[~np.is_busday(dates)]
    defines_workdays = 2 * is_weekend_off.sum() > len(is_weekend_off)
    overrides = dict.fromkeys(dates[~is_off & defines_workdays].astype(str).tolist(), True)
    overrides |= dict.fromkeys(dates[is_off].astype(str).tolist(), False)
    days_off = np.unique(dates[is_off])
    series_days = np.unique(series.clock.get_days(np.arange(len(series))))
    inside_count = np.isin(days_off, series_days).sum()
    if inside_count == len(series_days) >= 28:
        raise InputError(f"{name} makes every day of {series.name} a day off. List only the days off.")
    log.info(f"{name}: {len(days_off):,} days off, {inside_count:,} of them within the data")
    return replace(series, workday_overrides=series.workday_overrides | overrides)


def _infer_period(times: Timestamps, slot: np.timedelta64) -> np.timedelta64:
    """Return the duration that a row covers. A date covers one day, unless the dates are weekly, monthly or such."""
    if not has_only_dates(times):
        return find_modal_step(np.unique(times.to_utc(None))) or slot
    steps = np.diff(np.unique(times.written))
    if len(steps) < 2:
        return DAY
    typical_step = np.median(steps)
    is_typical = np.abs(steps - typical_step) <= _STEP_TOLERANCE * typical_step
    return steps[is_typical].max() if is_typical.mean() >= _MIN_REGULAR_FRACTION else DAY


def _align_to_slots(series: TimeSeries, times: Timestamps, values: np.ndarray, name: str) -> np.ndarray:
    """Give a slot the mean of the rows whose period ends in it, or else the latest row, for one period.

    A row is known only once its period has ended: a day's rainfall must not reach a forecast made that morning.
    """
    clock = series.clock
    slot = np.timedelta64(clock.slot_minutes, "m")
    period = _infer_period(times, slot)
    starts = clock.get_times(np.arange(len(series))).astype(times.written.dtype)
    period_ends = times._replace(written=times.written + period).to_local(clock.tzinfo)
    rows = pd.DataFrame(values).groupby(period_ends).mean()
    ends = rows.index.to_numpy()
    slot_ends = starts + slot
    latest = np.searchsorted(ends, slot_ends, "right") - 1
    is_current = (latest >= 0) & (slot_ends - ends[latest] < max(period, slot))
    weather = np.where(is_current[:, None], rows.to_numpy(np.float32)[latest], np.nan)
    slots = np.searchsorted(slot_ends, ends).clip(max=len(starts) - 1)
    is_inside = (ends > starts[slots]) & (ends <= slot_ends[slots])
    means = rows[is_inside].groupby(slots[is_inside]).mean()
    weather[means.index] = means.to_numpy(np.float32)
    if not is_current.any():
        span = f"{str(times.written.min())[:10]} to {str(times.written.max())[:10]}"
        raise NoOverlapError(f"{name} runs from {span}, and so covers no slot of {series.name}.")
    if not is_current.all():
        log.info(f"{name} leaves {(~is_current).sum():,} of the {len(is_current):,} slots without covariates.")
    return weather
