"""Assign the rows of a covariate table to nodes, by a node column or by a column for each node."""

import logging
from typing import NamedTuple

import numpy as np
import pandas as pd

from stcli.data.covariate_tables.columns import find_missing_cells
from stcli.data.joins import NoOverlapError
from stcli.data.layouts.columns import list_other_columns, rank_node_columns
from stcli.data.series import Nodes, TimeSeries, get_indices
from stcli.data.tables.table import Table, factorize, is_numeric, to_ids
from stcli.errors import format_truncated_list
from stcli.settings import ensure_list

WIDE_COLUMN = ""
"""The header of the values of a table with a column for each node."""

log = logging.getLogger(__name__)


class NodeRows(NamedTuple):
    """A table's value columns, with a row for each pair of one of its rows and a node."""

    frame: pd.DataFrame
    rows: np.ndarray
    """The index of the table's row."""
    nodes: np.ndarray | None
    """The index of the node; None if the table is area-wide."""


def assign_nodes(frame: pd.DataFrame, table: Table, series: TimeSeries) -> NodeRows:
    """Match the node column or the headers of `frame` with the ids or the names of the nodes."""
    labels, node_columns = _find_node_labels(frame, table, series)
    frame = frame[list_other_columns(frame, node_columns + table.match_headers("(?:event)?id"))]
    if labels is not None:
        codes, distinct = factorize(labels)
        pairs = _match_labels(distinct.to_numpy(str), series.nodes)
        _report_unmatched(distinct.to_numpy(str), pairs, table, series, f"The column {labels.name}")
        joined = pd.DataFrame({"label": codes}).reset_index(names="row").merge(pairs)
        rows = joined["row"].to_numpy()
        return NodeRows(frame.iloc[rows], rows, joined["node"].to_numpy())
    headers = frame.columns.to_numpy(str)
    pairs = _match_labels(headers, series.nodes)
    if 2 * len(pairs) <= min(len(headers), len(series.nodes)):
        return NodeRows(frame, np.arange(len(frame)), None)
    _report_unmatched(headers, pairs, table, series, "The header")
    values = pd.concat([frame.iloc[:, index] for index in pairs["label"]])
    cells = values.to_frame(WIDE_COLUMN)
    filled = np.flatnonzero(~find_missing_cells(cells))
    return NodeRows(cells.iloc[filled], filled % len(frame), pairs["node"].to_numpy()[filled // len(frame)])


def _find_node_labels(frame: pd.DataFrame, table: Table, series: TimeSeries) -> tuple[pd.Series | None, list[str]]:
    """Return each row's node label, or None if no column has any; and the columns that identify nodes."""
    main_columns = ensure_list(series.read_as.get("node_column") or ())
    stated = [table.resolve_header(name, "node_column") for name in main_columns if table.has_header(name)]
    if len(stated) == len(main_columns) > 1:
        first, *others = (to_ids(frame[header]) for header in stated)
        return first.str.cat(others, "/").str.strip("/"), stated
    *tiers, _ = rank_node_columns(table, "", frame)  # the last tier is `id`, which may number the events
    named = list(dict.fromkeys(header for tier in (stated[-1:], *tiers) for header in tier))
    match_fractions = {
        header: _compute_match_fraction(column, series.nodes)
        for header, column in frame.items()
        if header in named or not is_numeric(column)
    }
    candidates = named + [header for header, fraction in match_fractions.items() if fraction > 0.5]
    if not candidates:
        return None, []
    return to_ids(frame[max(candidates, key=match_fractions.__getitem__)]), candidates


def _compute_match_fraction(column: pd.Series, nodes: Nodes) -> float:
    labels = to_ids(factorize(column)[1]).to_numpy(str)
    labels = labels[labels != ""]
    return _match_labels(labels, nodes)["label"].nunique() / max(1, len(labels))


def _match_labels(labels: np.ndarray, nodes: Nodes) -> pd.DataFrame:
    """Return the indices of each `label` and `node` that match: by id, or else by name. An empty label matches all."""
    node_indices = np.arange(len(nodes))
    by_id = get_indices(nodes.ids, labels)
    by_name = get_indices(nodes.names, labels)
    by_name[np.isin(by_name, by_id)] = -1
    empty_labels = [np.full(len(nodes), index) for index in np.flatnonzero(labels == "")]
    label_indices = np.concatenate([by_id, by_name, *empty_labels])
    pairs = pd.DataFrame({"label": label_indices, "node": np.resize(node_indices, len(label_indices))})
    return pairs[label_indices >= 0]


def _report_unmatched(labels: np.ndarray, pairs: pd.DataFrame, table: Table, series: TimeSeries, subject: str) -> None:
    unmatched = np.delete(labels, pairs["label"])
    if pairs.empty:
        raise NoOverlapError(
            f"{subject} of {table.name} holds no node of {series.name}: it has {format_truncated_list(unmatched, 3)}, "
            f"and the node ids are {format_truncated_list(series.nodes.ids, 3)}.\n"
            "Give ids or names of nodes; or remove that column if the rows apply to the whole area."
        )
    if len(unmatched):
        log.warning(f"{table.name}: ignored, as {series.name} has no such node: {format_truncated_list(unmatched)}")
