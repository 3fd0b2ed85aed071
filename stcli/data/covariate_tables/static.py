"""Read the `static_columns` of `nodes_file`."""

from pathlib import Path

import numpy as np

from stcli.data.covariate_tables.columns import is_categorical, parse_categorical_column, parse_numeric_column
from stcli.data.covariates import Covariate
from stcli.data.joins import read_node_rows
from stcli.data.series import TimeSeries, get_indices
from stcli.data.settings import SeriesReaderConfig
from stcli.data.tables.table import to_ids


def join_static_covariates(series: TimeSeries, path: Path, config: SeriesReaderConfig) -> TimeSeries:
    """Add a covariate for each of `static_columns`. A node gets its last row, or a missing value if it has none."""
    table, frame, id_column = read_node_rows(series, path, config)
    rows = get_indices(series.nodes.ids, to_ids(frame[id_column]).to_numpy(str))
    covariates = []
    for name in config.static_columns:
        column = frame[table.resolve_header(name, "static_columns")]
        if is_categorical(column, config):
            values, categories = parse_categorical_column(column, ())
        else:
            values = parse_numeric_column(column, table)
            categories = ()
        values = np.where(rows >= 0, values[rows], np.nan)[:, None]
        covariates.append(Covariate(values, (str(column.name),), ("node", "feature"), "static", categories))
    return series.add_covariates(covariates)
