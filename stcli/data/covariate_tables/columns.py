"""Parse a covariate's column as numbers or as categories."""

import numpy as np
import pandas as pd

from stcli.data.joins import parse_covariate_values, replace_traces
from stcli.data.series import MAX_MAGNITUDE
from stcli.data.settings import SeriesReaderConfig
from stcli.data.tables.table import Table, drop_missing, factorize, fold_ids, is_numeric, normalize_name, to_ids

_FLAGS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


def is_categorical(column: pd.Series, config: SeriesReaderConfig) -> bool:
    """Return whether `categorical_columns` names the column, or it holds text other than yes and no."""
    is_stated = normalize_name(column.name) in map(normalize_name, config.categorical_columns)
    return is_stated or not is_numeric(replace_traces(_replace_flags(column)))


def find_missing_cells(frame: pd.DataFrame) -> np.ndarray:
    """Return a (row, column) mask of the cells that mark a missing value."""
    is_missing = np.ones(frame.shape, bool)
    for index, (_, column) in enumerate(frame.reset_index(drop=True).items()):
        is_missing[drop_missing(column).index, index] = False
    return is_missing


def parse_numeric_column(column: pd.Series, table: Table) -> np.ndarray:
    """Return float32 numbers, with NaN for missing cells."""
    values = parse_covariate_values(_replace_flags(column).to_frame(), table)[:, 0]
    table.check_cells(~(np.abs(values) > MAX_MAGNITUDE), column, f"exceeds {MAX_MAGNITUDE:g} in magnitude")
    return values


def parse_categorical_column(column: pd.Series, categories: tuple[str, ...]) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return each cell's code or NaN, and `categories` followed by the new labels. Labels ignore case and spaces."""
    codes, distinct = factorize(column)
    labels = fold_ids(to_ids(distinct).to_numpy(str))
    categories += tuple(sorted(set(drop_missing(labels)) - set(categories)))
    label_codes = drop_missing(labels).map({label: code for code, label in enumerate(categories)})
    return label_codes.reindex(labels.index).to_numpy(np.float32)[codes], categories


def _replace_flags(column: pd.Series) -> pd.Series:
    """Read yes and true as 1, and no and false as 0, in a column that has no other value."""
    if column.dtype != "str":
        return column
    lowercase = column.str.lower()
    return lowercase.replace(_FLAGS) if drop_missing(lowercase).isin(list(_FLAGS)).all() else column
