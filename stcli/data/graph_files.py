"""Read `graph_file`, which is a matrix or a list of edges, and join it to a series as the Neighbor graph."""

import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from stcli.data.files import File, resolve_path
from stcli.data.joins import join_ids
from stcli.data.layouts import columns
from stcli.data.layouts.columns import DESTINATION, ORIGIN, select_column
from stcli.data.pickles import read_npy, read_pickle, to_float32
from stcli.data.series import TimeSeries
from stcli.data.settings import SeriesReaderConfig
from stcli.data.tables.table import (
    Table,
    filter_names,
    is_blank,
    is_numeric,
    normalize_name,
    parse_ids,
    parse_values,
    to_ids,
    to_text,
)
from stcli.errors import InputError
from stcli.limits import check_memory

_KERNEL_THRESHOLD = 0.1
"""DCRNN's threshold on the Gaussian kernel of distances."""
_MAX_ADJACENT_COUNT = 8
_BYTES_PER_PAIR = 24
"""The matrix, its weights, their temporaries and masks."""
_DISTANCE = r".*(?:cost|dist|length|met(?:er|re)|km|mile).*"
_WEIGHT = r".*(?:weight|trips|count|flow|similarity|connect).*"

log = logging.getLogger(__name__)


class _GraphData(NamedTuple):
    matrix: np.ndarray
    """(from, to); NaN where the file has no value."""
    ids: np.ndarray | None = None
    value_header: str = ""


def join_graph(series: TimeSeries, path: Path, config: SeriesReaderConfig) -> TimeSeries:
    """Add `graph_file` as the Neighbor graph. It is joined by id if it has ids, and otherwise by index."""
    node_count = len(series.nodes)
    node_ids = _read_node_ids(config.graph_ids_file, series) if config.graph_ids_file else series.nodes.ids
    is_table = path.suffix.lower() not in (".pkl", ".pickle", ".npy")
    graph = _read_table(path, node_ids, config) if is_table else _read_array(path)
    if graph.matrix.ndim != 2 or len(set(graph.matrix.shape)) > 1:
        raise InputError(f"{path.name} should be a square matrix, or a list of edges with the columns from and to.")
    weights = _compute_weights(graph, config, path.name)
    if graph.ids is not None:
        rows = join_ids(node_ids, graph.ids, path.name)
        _check_graph_size(node_count, path.name)
        weights = np.pad(weights, (0, 1))[np.ix_(rows, rows)]
    elif len(weights) != node_count:
        raise InputError(
            f"{path.name} has no ids and {len(weights):,} rows, but {series.name} has {node_count:,} nodes."
        )
    edges = weights > 0
    np.fill_diagonal(edges, False)
    graph_weights = {} if np.array_equal(weights, edges) else {"Neighbor": weights}
    return replace(series, graphs=series.graphs | {"Neighbor": edges}, graph_weights=graph_weights)


def _read_node_ids(path: Path, series: TimeSeries) -> np.ndarray:
    ids = re.findall(r"[^,\r\n]+", File.from_path(resolve_path(path)).read_text().strip())
    unique_count = len(set(map(str.strip, ids)))
    if not len(ids) == unique_count == len(series.nodes):
        raise InputError(
            f"graph_ids_file:{path.name} has {len(ids):,} ids, of which {unique_count:,} are distinct. "
            f"It should list one for each of the {len(series.nodes):,} nodes of {series.name}."
        )
    return np.strings.strip(ids)


def _check_graph_size(node_count: int, name: str) -> None:
    check_memory(node_count**2 * _BYTES_PER_PAIR, f"The graph of {name}, with {node_count:,} nodes,", "fewer nodes")


def _compute_weights(graph: _GraphData, config: SeriesReaderConfig, name: str) -> np.ndarray:
    """Return the (from, to) weights in float32, which are 0 where there is no edge."""
    node_count = len(graph.matrix)
    is_given = np.isfinite(graph.matrix) & ~np.eye(node_count, dtype=bool)
    values = np.where(is_given, graph.matrix, 0)
    header = normalize_name(graph.value_header)
    are_distances = re.fullmatch(_DISTANCE, header) or (values.max() > 1 and not re.fullmatch(_WEIGHT, header))
    if config.graph_values == "links":
        return is_given.astype(np.float32)
    if (config.graph_values or ("distances" if are_distances else "weights")) == "weights":
        if not config.graph_values and values.max() > 1 and (values > 0).sum() == node_count * (node_count - 1) > 6:
            raise InputError(
                f"As weights, the values of {graph.value_header} in {name} link every pair of nodes. "
                "Add -p graph_values:distances or -p graph_values:weights."
            )
        log.info(f"{name}: graph_values:weights; each above 0 is an edge")
        return np.where(np.isfinite(graph.matrix) & (graph.matrix > 0), graph.matrix, np.float32(0))
    if is_given.sum() <= node_count * min(_MAX_ADJACENT_COUNT, (node_count - 1) / 2):
        log.info(f"{name}: graph_values:distances, of adjacent nodes; each is an edge")
        return is_given.astype(np.float32)
    deviation = values[is_given].std(dtype=float) or np.inf
    max_distance = deviation * np.sqrt(-np.log(_KERNEL_THRESHOLD))
    log.info(f"{name}: graph_values:distances; each up to {max_distance:.4g} is an edge")
    is_edge = is_given & (values <= max_distance)
    np.fill_diagonal(is_edge, True)
    return np.exp(-np.square(values.clip(0, max_distance) / deviation), dtype=np.float32) * is_edge


def _read_array(path: Path) -> _GraphData:
    content = (read_npy if path.suffix.lower() == ".npy" else read_pickle)(resolve_path(path))
    try:
        if isinstance(content, list | tuple) and len(content) == 3 and isinstance(content[1], dict):
            ids, _, matrix = content
            return _wrap_matrix(to_float32(matrix, path.name).reshape(len(ids), len(ids)), np.array(ids).astype(str))
        return _wrap_matrix(to_float32(content, path.name))
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{path.name} should hold a matrix, or DCRNN's ids, positions and matrix: {error}.") from error


def _wrap_matrix(values: np.ndarray, ids: np.ndarray | None = None) -> _GraphData:
    """In a matrix, 0 means no edge for weights and distances alike."""
    return _GraphData(np.where(values == 0, np.nan, values), ids)


def _read_table(path: Path, node_ids: np.ndarray, config: SeriesReaderConfig) -> _GraphData:
    table = Table.open_auxiliary(path, config)
    sides = (columns.rank_node_columns(table, side, table.headers) for side in (ORIGIN, DESTINATION))
    ends = [select_column(table, tiers, "edges' ends") for tiers in sides]
    if all(ends):
        return _read_edges(table, list(map(str, ends)), config)
    headerless = Table.open_auxiliary(path, config, has_header=False)
    head = headerless.head
    if head.shape[1] in (2, 3) and (len(head) > head.shape[1] + 1 or not is_numeric(head.iloc[1:, 1])):
        is_node = head.iloc[:, :2].apply(lambda column: to_ids(column).isin(node_ids))
        if is_node.any().all():  # a list of edges, under no header or unknown names
            table = headerless if is_node.iloc[0].any() else table
            return _read_edges(table, table.headers[:2], config)
    frame = _read_without_blank_end(table)
    if len(frame) < frame.shape[1]:
        for header in frame.columns[[0, -1]]:
            labels = to_ids(frame[header]).tolist()
            if not header.isdigit() and len(set(labels) & set(frame) - {header}) == len(frame):
                return _wrap_matrix(_parse_finite(frame[labels], table), np.array(labels))
        table = headerless  # the header was a row
        frame = _read_without_blank_end(table)
    is_numbered = list(frame) == list(map(str, range(frame.shape[1])))
    return _wrap_matrix(_parse_finite(frame, table), None if is_numbered else np.array(frame.columns, str))


def _read_without_blank_end(table: Table) -> pd.DataFrame:
    """Drop the column that a delimiter after each row's last cell makes."""
    frame = table.read()
    return frame.iloc[:, :-1] if frame.shape[1] > len(frame) and is_blank(frame.iloc[:, -1]).all() else frame


def _parse_finite(frame: pd.DataFrame, table: Table) -> np.ndarray:
    finite = frame.apply(lambda cells: to_text(cells).str.replace(r"(?i)^inf(inity)?$", "", regex=True))
    return parse_values(finite, table)


def _read_edges(table: Table, ends: list[str], config: SeriesReaderConfig) -> _GraphData:
    frame = table.read()
    frame = frame[~(is_blank(frame[ends[0]]) & is_blank(frame[ends[1]]))]  # units or notes
    numeric = [header for header in columns.list_other_columns(frame, ends) if is_numeric(frame[header])]
    distances, weights = (filter_names(numeric, pattern) for pattern in (_DISTANCE, _WEIGHT))
    stated = [table.resolve_header(config.graph_column, "graph_column")] if config.graph_column else []
    header = select_column(table, [stated, distances[:1], weights, numeric[:1]], "edges' values", "graph_column:NAME")
    codes, ids = parse_ids(pd.concat([to_text(frame[end]) for end in ends]))
    if not len(ids):
        raise InputError(f"{table.name} has no ids in {' and '.join(ends)}.")
    _check_graph_size(len(ids), table.name)
    matrix = np.full((len(ids), len(ids)), np.nan, np.float32)
    matrix[tuple(codes.reshape(2, -1))] = _parse_finite(frame[[header]], table)[:, 0] if header else 1
    return _GraphData(matrix, ids, header or "")
