"""Find the group of each node of a run for `--group-by`."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from stcli.data.files import is_glob
from stcli.data.joins import read_node_rows
from stcli.data.series import TimeSeries, get_indices
from stcli.data.settings import SeriesReaderConfig
from stcli.data.tables.table import Table, is_blank, normalize_name, to_ids
from stcli.errors import InputError, format_truncated_list
from stcli.evaluation.totals import ALL_NODES
from stcli.settings import ensure_list

_UNKNOWN_GROUP = "(none)"

log = logging.getLogger(__name__)


def find_node_labels(column: str, series: TimeSeries, config: SeriesReaderConfig, data_path: Path | None) -> np.ndarray:
    """Return each node's value of `column`: a part of its id, or a column of `nodes_file` or of `data_path`."""
    ids = series.nodes.ids
    if column == ALL_NODES:
        return np.full(len(ids), ALL_NODES)
    id_headers = ensure_list(series.read_as.get("node_column", []))
    id_names = list(map(normalize_name, id_headers))
    id_parts = [node_id.split("/") if len(id_headers) > 1 else [node_id] for node_id in ids]
    if normalize_name(column) in id_names and all(len(parts) == len(id_names) for parts in id_parts):
        return np.array(id_parts)[:, id_names.index(normalize_name(column))]
    descriptions = []
    for table, headers in _iter_tables(series, config, data_path, id_headers):
        if table.has_header(column):
            return _read_labels(table, headers, table.resolve_header(column, "--group-by"), ids)
        descriptions.append(f" {table.name} has {format_truncated_list(table.headers, 20)}.")
    raise InputError(
        f"--group-by {column}: no table of the run's nodes has that column.{''.join(descriptions)}\n"
        f"Give a table of node ids and {column} by -p nodes_file:FILE, or use --group-by {ALL_NODES}."
    )


def _iter_tables(
    series: TimeSeries, config: SeriesReaderConfig, data_path: Path | None, id_headers: list[str]
) -> Iterator[tuple[Table, list[str]]]:
    """Yield each table that describes the nodes, and the headers of its node ids."""
    if config.nodes_file:
        table, _, id_header = read_node_rows(series, config.nodes_file, config)
        yield table, [id_header]
    if data_path and id_headers and (data_path.exists() or is_glob(data_path)):
        table = Table.open(data_path, config)
        yield table, [table.resolve_header(header, "node_column") for header in id_headers]


def _read_labels(table: Table, id_headers: list[str], header: str, ids: np.ndarray) -> np.ndarray:
    frame = table.read([*id_headers, header]).drop_duplicates()
    frame = frame[~is_blank(frame[header])].apply(to_ids)
    row_ids = ["/".join(parts) for parts in frame[id_headers].to_numpy()]
    pairs = pd.DataFrame({"id": row_ids, "label": frame[header]}).drop_duplicates()
    rows = get_indices(ids, pairs["id"].tolist())
    if (rows < 0).all():
        raise InputError(f"--group-by {header}: {table.name} has no value of it for {format_truncated_list(ids)}.")
    is_ambiguous = pairs["id"].duplicated(keep=False).to_numpy()[rows] & (rows >= 0)
    if is_ambiguous.any():
        raise InputError(
            f"--group-by {header} needs one value for each node, but {table.name} has several for "
            f"{format_truncated_list(ids[is_ambiguous])}.\nGive a table with a row for each by -p nodes_file:FILE."
        )
    if (rows < 0).any():
        log.warning(f"Grouped as {_UNKNOWN_GROUP}, as they have no {header}: {format_truncated_list(ids[rows < 0])}")
    return np.where(rows >= 0, pairs["label"].to_numpy(str)[rows], _UNKNOWN_GROUP)
