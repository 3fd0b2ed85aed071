"""LibCity's atomic files: states in a .dyna or .grid, with a config.json, a .geo and a .rel beside them."""

import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from stcli.data.files import File
from stcli.data.layouts.rows import TimedRows, read_timed_rows
from stcli.data.layouts.series import build_series
from stcli.data.series import Grid, Nodes, TimeSeries
from stcli.data.settings import SeriesReaderConfig
from stcli.data.tables.table import Table, is_blank, parse_ids, parse_values
from stcli.errors import InputError
from stcli.limits import check_series_size
from stcli.settings import ensure_list

_KEY_COLUMNS = ("dyna_id", "type", "time", "entity_id", "row_id", "column_id")

log = logging.getLogger(__name__)


def read_libcity(path: Path, config: SeriesReaderConfig, name: str, trained: TimeSeries | None) -> TimeSeries:
    """Read each column of values as a channel. The times are local, although they end in Z."""
    table = Table.open(path, config)
    names = config.value_column or ensure_list(_read_info(path).get("data_col") or [])
    channels = [table.resolve_header(str(header), "value_column") for header in names]
    channels = channels or [header for header in table.headers if header not in _KEY_COLUMNS]
    log.info(f"{path.name}: channels {', '.join(channels)}")
    is_grid = path.suffix.lower() == ".grid"
    keys = ("time", "row_id", "column_id") if is_grid else ("time", "entity_id")
    time_column, *node_columns = (table.resolve_header(key, "LibCity") for key in keys)
    frame, timestamps = read_timed_rows(table, [time_column], node_columns + channels)
    node_column = frame[node_columns[0]]
    grid = None
    if is_grid:
        cells = parse_values(frame[node_columns], table, decimal=".")
        table.check_cells((np.isfinite(cells) & (cells >= 0)).all(1), node_column, "and its column_id name no cell")
        row_count, column_count = (int(last) + 1 for last in cells.max(0))
        size = row_count * column_count * len(channels)
        check_series_size(name, frame[time_column].nunique(), size, "numbering its rows and columns from 0")
        grid = Grid.full(row_count, column_count)
        codes = cells.astype(int) @ (column_count, 1)
        ids = grid.ids
    else:
        table.check_cells(~is_blank(node_column), node_column, "in entity_id names no node")
        codes, ids = parse_ids(node_column)
    rows = TimedRows(table, frame, timestamps.written, config.timezone)
    series = build_series(rows, codes, Nodes.from_ids(ids), parse_values(frame[channels], table), config)
    return replace(series, name=name, grid=grid)


def add_sibling_files(path: Path, config: SeriesReaderConfig) -> SeriesReaderConfig:
    """Set the keys that the files beside a .dyna determine, unless they are stated."""
    info = _read_info(path)
    geo = path.parent / f"{Path(str(info.get('geo_file', path.stem))).name}.geo"
    rel = path.parent / f"{Path(str(info.get('rel_file', path.stem))).name}.rel"
    keys: dict[str, Any] = {}
    if geo.is_file() and "nodes_file" not in config.model_fields_set:
        keys |= {"nodes_file": geo, "nodes_id_column": "geo_id"}
    if rel.is_file() and "graph_file" not in config.model_fields_set:
        keys |= {"graph_file": rel, "graph_column": next(map(str, ensure_list(info.get("weight_col") or [])), None)}
        # An absent pair is infinitely far in a matrix of distances, and 0 in one of weights.
        kinds = {"inf": "distances", "zero": "weights"}
        kind = "distances" if info.get("calculate_weight_adj") else kinds.get(str(info.get("init_weight_inf_or_zero")))
        keys["graph_values"] = "links" if info.get("set_weight_link_or_dist") == "link" else kind
    return config.model_copy(update={key: value for key, value in keys.items() if getattr(config, key) is None})


def _read_info(path: Path) -> dict[str, Any]:
    """Return the `info` section of the config.json beside `path`, if there is one."""
    config_path = path.with_name("config.json")
    if not config_path.is_file():
        return {}
    try:
        return dict(json.loads(File.from_path(config_path).read_text()).get("info", {}))
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{config_path} is not a LibCity config: {error}.") from error
