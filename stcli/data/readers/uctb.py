"""UCTB's pickle: one dictionary with traffic at stations or in cells, graphs and weather."""

import logging
import re
from collections.abc import Sized
from pathlib import Path
from typing import Any

import numpy as np
from dateutil.parser import parse as parse_date

from stcli.data.covariates import WEATHER, Covariate
from stcli.data.pickles import read_pickle, to_float32
from stcli.data.series import Grid, Nodes, TimeSeries
from stcli.data.settings import SeriesReaderConfig
from stcli.data.time_index import TimeIndex
from stcli.errors import InputError
from stcli.limits import check_series_size

_GRAPH_KEYS = {"Line": "graph_lines", "Neighbor": "graph_neighbors", "Transfer": "graph_transfer"}
_NUMERIC_DATE = r"(19|20)\d\d([01]\d([0-3]\d(\d{4}|\d{6})?)?)?|1\d{9}(\d{3})?"
"""YYYY[MM[DD[hhmm[ss]]]], or Unix time in seconds or milliseconds."""

log = logging.getLogger(__name__)


def read_uctb(path: Path, config: SeriesReaderConfig, name: str, trained: TimeSeries | None) -> TimeSeries:
    """Read the stations, or the grid if there are no stations or `prefer_grid` is set."""
    content = read_pickle(path)
    if isinstance(content, dict) and "dim_process" in content:
        raise InputError(f"{path.name} holds events, not a series. Try an event model such as NeuralHazard.")
    try:
        has_grid = _get_entry(content, "Grid", "TrafficGrid") is not None
        reads_grid = has_grid and (config.prefer_grid or _get_entry(content, "Node", "TrafficNode") is None)
        return (_read_grid if reads_grid else _read_nodes)(content, name)
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise InputError(f"{path} is not a usable UCTB data set: {error}.") from error


def _read_grid(content: Any, name: str) -> TimeSeries:
    values = to_float32(_get_required(content, "Grid", "TrafficGrid"), "TrafficGrid")
    if values.ndim not in (3, 4):
        raise ValueError(f"TrafficGrid should be (slots, rows, columns), but its shape is {values.shape}")
    grid = Grid.full(*values.shape[1:3])
    cells = values.reshape(len(values), len(grid.cells), -1)
    clock = _make_time_index(content)
    covariates = {WEATHER: Covariate(_read_weather(content, len(values)))}
    return TimeSeries(name, cells, clock, Nodes.from_ids(grid.ids), covariates, grid=grid)


def _read_nodes(content: Any, name: str) -> TimeSeries:
    values = to_float32(_get_required(content, "Node", "TrafficNode"), "TrafficNode")
    if values.ndim not in (2, 3):
        raise ValueError(f"TrafficNode should be (slots, nodes), but its shape is {values.shape}")
    slot_count, node_count = values.shape[:2]
    clock = _make_time_index(content)
    matrices = {graph: _get_matrix(content, node_count, "contribute_data", key) for graph, key in _GRAPH_KEYS.items()}
    graphs = {graph: matrix for graph, matrix in matrices.items() if matrix is not None}
    monthly = _get_matrix(content, node_count, "Node", "TrafficMonthlyInteraction", dimensions=3)
    first_month = np.datetime64(clock.first_day, "M")
    months = [] if monthly is None else list(monthly)
    trips = {first_month + np.timedelta64(index, "M"): counts for index, counts in enumerate(months)}
    nodes = _parse_stations(_get_entry(content, "Node", "StationInfo"), node_count)
    covariates = {WEATHER: Covariate(_read_weather(content, slot_count))}
    return TimeSeries(name, values.reshape(slot_count, node_count, -1), clock, nodes, covariates, graphs, trips)


def _get_entry(content: Any, *keys: str) -> Any:
    """Return a nested entry, or None where it is absent, None or empty."""
    for key in keys:
        content = content.get(key) if isinstance(content, dict) else None
    if isinstance(content, np.ndarray):
        return content if content.size else None
    return None if isinstance(content, Sized) and not len(content) else content


def _get_required(content: Any, *keys: str) -> Any:
    entry = _get_entry(content, *keys)
    if entry is None:
        raise ValueError(f"it has no {'/'.join(keys)}")
    return entry


def _make_time_index(content: Any) -> TimeIndex:
    text = str(np.ravel(_get_required(content, "TimeRange"))[0]).strip()
    if not text[:4].isdigit():
        raise ValueError(f"TimeRange should be written year first, as in 2016-07-01, not {text!r}")
    start = np.datetime64(parse_date(text, yearfirst=True, ignoretz=True), "m")
    return TimeIndex.from_frequency(start, float(_get_required(content, "TimeFitness")))


def _get_matrix(content: Any, node_count: int, *keys: str, dimensions: int = 2) -> np.ndarray | None:
    entry = _get_entry(content, *keys)
    if entry is None:
        return None
    matrix = to_float32(entry, keys[-1])
    if matrix.ndim != dimensions or matrix.shape[-2:] != (node_count, node_count):
        raise ValueError(f"{keys[-1]} has the shape {matrix.shape}, but there are {node_count} nodes")
    return matrix


def _parse_stations(stations: Any, node_count: int) -> Nodes:
    """Parse rows of [id, build time, latitude, longitude, name, ...], or a dictionary from the id to the rest."""
    if stations is None:
        return Nodes.from_ids(np.arange(node_count))
    if isinstance(stations, dict):
        stations = [row if len(row) > 4 and str(row[0]) == str(key) else [key, *row] for key, row in stations.items()]
    if len(stations) != node_count:
        raise ValueError(f"StationInfo has {len(stations)} rows, but TrafficNode has {node_count} nodes")
    ids = _select_ids(stations)
    if len(set(ids)) < node_count:
        log.warning("StationInfo repeats ids, so nodes are numbered by position.")
        ids = np.arange(node_count).astype(str)
    names = [_format_name(row[4]) if len(row) > 4 else str(row[0]) for row in stations]
    coordinates = [[np.nan if degrees in (None, "") else float(degrees) for degrees in row[2:4]] for row in stations]
    return Nodes(ids, np.array(names), np.array(coordinates).reshape(node_count, 2))


def _select_ids(stations: Any) -> np.ndarray:
    """Return field 0 of each row, or field 1 if field 0 is only the row index and field 1 holds ids, not dates."""
    first_fields = [str(row[0]) for row in stations]
    second_fields = [str(row[1]) for row in stations]
    is_row_index = first_fields == [str(index) for index in range(len(stations))]
    are_unique_codes = len(set(second_fields)) == len(stations) > 1 and all(map(str.isalnum, second_fields))
    are_dates = all(re.fullmatch(_NUMERIC_DATE, field) for field in second_fields)
    return np.array(second_fields if is_row_index and are_unique_codes and not are_dates else first_fields)


def _format_name(name: Any) -> str:
    return " / ".join(map(str, name)) if isinstance(name, list | tuple) else str(name)


def _read_weather(content: Any, slot_count: int) -> np.ndarray:
    """Return a row for each slot. Coarser weather, such as hourly rows beside five-minute traffic, is repeated.

    Such a row is known only when its period ends, so it applies from the period's last slot on.
    """
    weather = _get_entry(content, "ExternalFeature", "Weather")
    if weather is not None:
        rows = to_float32(weather, "Weather").reshape(len(weather), -1)
        if slot_count % len(rows) == 0:
            check_series_size("Weather", slot_count, rows.shape[1])
            period = slot_count // len(rows)
            repeated = np.repeat(rows, period, axis=0)[: slot_count - period + 1]
            return np.pad(repeated, [(period - 1, 0), (0, 0)], constant_values=np.nan)
        log.warning(f"Weather is ignored: its {len(rows):,} rows do not divide the {slot_count:,} slots.")
    return np.empty((slot_count, 0), np.float32)
