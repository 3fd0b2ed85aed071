"""Read a table of past or known covariates onto the slots and nodes of a series."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from stcli.data.covariate_tables.columns import (
    find_missing_cells,
    is_categorical,
    parse_categorical_column,
    parse_numeric_column,
)
from stcli.data.covariate_tables.nodes import WIDE_COLUMN, NodeRows, assign_nodes
from stcli.data.covariate_tables.periods import Periods, read_periods
from stcli.data.covariates import NO_EVENT, Availability, Covariate
from stcli.data.joins import NoOverlapError
from stcli.data.series import TimeSeries, get_indices
from stcli.data.settings import SeriesReaderConfig
from stcli.data.tables.table import EmptyTableError, Table
from stcli.errors import InputError, format_truncated_list
from stcli.limits import check_memory

MAX_FUTURE_SLOTS = 10_000
"""The number of slots after the end of a series for which known covariates are kept."""
EVENT_COLUMN = "event"
"""The name of the indicator that a list of events gets if one of its rows has no value."""
_MIN_DENSE_FRACTION = 0.1
"""A table whose rows cover less of the series lists events, even if they are consecutive."""
_BYTES_PER_ENTRY = 48
_BYTES_PER_CELL = 32

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Coverage:
    """An entry for each row of a `NodeRows` and each slot in which that row applies."""

    rows: np.ndarray
    cells: np.ndarray
    """Flat indices into `shape`."""
    shape: tuple[int, ...]
    """(time, node), or (time,) for the whole area."""

    @classmethod
    def expand(cls, rows: NodeRows, periods: Periods, availability: Availability, series: TimeSeries) -> Self:
        """Expand the rows to their slots. The time axis ends with the series, or with a later known row."""
        slot_limit = len(series) + MAX_FUTURE_SLOTS * (availability == "known")
        firsts, stops = (slots[rows.rows] for slots in periods.locate_slots(series.clock, slot_limit, availability))
        lengths = np.maximum(stops - firsts, 0)
        slot_count = int(stops.max(initial=len(series), where=lengths > 0))
        shape = (slot_count,) if rows.nodes is None else (slot_count, len(series.nodes))
        byte_count = _BYTES_PER_ENTRY * int(lengths.sum()) + _BYTES_PER_CELL * math.prod(shape)
        check_memory(byte_count, f"A covariate table of {series.name}", "fewer or shorter rows")
        row_indices = np.arange(len(lengths)).repeat(lengths)
        slots = np.arange(len(row_indices)) + (stops - lengths.cumsum())[row_indices]
        return cls(
            row_indices, slots if rows.nodes is None else slots * len(series.nodes) + rows.nodes[row_indices], shape
        )

    def compute_mask(self) -> np.ndarray:
        """Return (time, node or 1): whether any row applies."""
        return np.bincount(self.cells, minlength=math.prod(self.shape)).reshape(self.shape[0], -1) > 0

    def fill_covariate(self, template: Covariate, column: pd.Series, table: Table) -> Covariate:
        """Return `template` with the values of `column`. The numbers of a cell are averaged, or added if sparse."""
        categories = template.categories
        if categories:
            values, categories = parse_categorical_column(column, categories)
        else:
            values = parse_numeric_column(column, table)
        is_observed = ~np.isnan(values)[self.rows]
        cells = self.cells[is_observed]
        values = values[self.rows[is_observed]]
        result = np.full(math.prod(self.shape), 0 if template.is_sparse else np.nan, np.float32)
        if categories:
            np.fmax.at(result, cells, values)
        else:
            result[cells] = np.bincount(cells, values)[cells] / (1 if template.is_sparse else np.bincount(cells)[cells])
        axes: Any = ("time", "node", "feature") if len(self.shape) > 1 else ("time", "feature")
        return replace(template, values=result.reshape(*self.shape, 1), axes=axes, categories=categories)


def join_covariate_table(
    series: TimeSeries, path: Path, availability: Availability, config: SeriesReaderConfig
) -> TimeSeries:
    """Add a covariate for each value column of a table, inferring its type and whether it is sparse."""
    table = Table.open_auxiliary(path, config, has_header=True)
    rows, periods = _read_rows(table, series, config)
    frame = rows.frame.loc[:, ~find_missing_cells(rows.frame).all(0)]
    coverage = _Coverage.expand(rows, periods.extend_to_step(availability), availability, series)
    mask = coverage.compute_mask()
    if not mask[: len(series)].any():
        span = f"{str(periods.starts.min())[:10]} to {str(periods.starts.max())[:10]}"
        raise NoOverlapError(f"{table.name} runs from {span}, and so covers no slot of {series.name}.")
    is_sparse = frame.columns.empty or _lists_events(mask, len(series), config)
    if is_sparse:
        coverage = _Coverage.expand(rows, periods, availability, series)
        if find_missing_cells(frame).all(1).any():
            frame = _add_indicator(frame)
    names = []
    for header, column in frame.items():
        name = _choose_name(header or _get_stem(table), table, availability, series)
        categories: tuple[str, ...] = ()
        if is_categorical(column, config):
            categories = parse_categorical_column(column, (NO_EVENT,) * is_sparse)[1]
        template = Covariate(np.empty(0), (name,), (), availability, categories, is_sparse, _get_stem(table))
        series = series.add_covariates([coverage.fill_covariate(template, column, table)])
        names.append(f"{name} (categorical)" if categories else name)
    log.info(
        f"{table.name}: {availability} covariates {format_truncated_list(names)}, "
        f"{'area-wide' if rows.nodes is None else 'by node'}; "
        f"a slot without a row {'has no event' if is_sparse else 'is missing'}"
    )
    return series


def read_covariate_updates(
    series: TimeSeries, source: Any, expected: Sequence[Covariate], config: SeriesReaderConfig
) -> list[Covariate]:
    """Read those of the `expected` covariates that a path or a frame has. They must have one availability."""
    table = Table.open_auxiliary(source, config, has_header=True)
    try:
        rows, periods = _read_rows(table, series, config)
    except EmptyTableError:  # a list without events
        rows = NodeRows(pd.DataFrame(columns=table.headers, dtype=float), np.empty(0, int), None)
        periods = Periods(*np.empty((2, 0), "datetime64[us]"))
    templates = _match_columns(rows.frame, expected, table)
    frame = _add_indicator(rows.frame)[list(templates)]
    is_unspecified = find_missing_cells(frame).all(1)
    updates = []
    for header, template in templates.items():
        if rows.nodes is not None and not template.is_per_node:
            raise InputError(f"{table.name} gives {template.name} by node, but the run has it for the whole area.")
        row_periods = periods if template.is_sparse else periods.extend_to_step(template.availability)
        coverage = _Coverage.expand(rows, row_periods, template.availability, series)
        update = coverage.fill_covariate(template, frame[header], table)
        if template.is_sparse:  # an event without any value is not the absence of one
            update.values.flat[coverage.cells[is_unspecified[coverage.rows]]] = np.nan
        if template.is_per_node and not update.is_per_node:
            if len(frame):
                log.warning(f"{table.name} has no node column, so its {template.name} applies to every node.")
            update = replace(update, values=update.values[:, None].repeat(len(series.nodes), 1), axes=template.axes)
        updates.append(update)
    return updates


def _read_rows(table: Table, series: TimeSeries, config: SeriesReaderConfig) -> tuple[NodeRows, Periods]:
    frame, periods = read_periods(table, series, config)
    return assign_nodes(frame, table, series), periods


def _add_indicator(frame: pd.DataFrame) -> pd.DataFrame:
    return frame if EVENT_COLUMN in frame else frame.assign(**{EVENT_COLUMN: 1})


def _lists_events(is_covered: np.ndarray, slot_count: int, config: SeriesReaderConfig) -> bool:
    """Return whether the rows cover little of the series, or at most half of the cells from their first to last."""
    if config.covariate_absent_rows:
        return config.covariate_absent_rows == "zero"
    slots = np.flatnonzero(is_covered.any(1))
    is_short = (slots < slot_count).sum() < _MIN_DENSE_FRACTION * slot_count
    return bool(is_short or is_covered[slots[0] : slots[-1] + 1].mean() <= 0.5)


def _get_stem(table: Table) -> str:
    return table.name.partition(".")[0]


def _choose_name(header: str, table: Table, availability: Availability, series: TimeSeries) -> str:
    """Return `header`, prefixed with the table's name if an earlier table has it too."""
    for name in (header, f"{_get_stem(table)} {header}"):
        if f"{availability}/{name}" not in series.covariates:
            return name
    raise InputError(f"Several tables named {table.name} have the covariate {header}. Rename one.")


def _match_columns(frame: pd.DataFrame, expected: Sequence[Covariate], table: Table) -> dict[str, Covariate]:
    """Match the headers, and the indicator of the list that has those columns; or, failing that, of any list."""
    matches = {header: match for header in frame if (match := _find_covariate(header, expected, table))}
    table_names = {match.table_name for match in matches.values()}
    if matches or frame.empty:
        lists = [item for item in expected if item.is_sparse and (not matches or item.table_name in table_names)]
        names = (EVENT_COLUMN, *(f"{name} {EVENT_COLUMN}" for name in table_names))
        indicator = next(filter(None, (_find_covariate(name, lists, table) for name in names)), None)
        if indicator and not indicator.categories and indicator.key not in (item.key for item in matches.values()):
            matches[EVENT_COLUMN] = indicator
    if not matches:
        raise InputError(
            f"{table.name} has none of the run's {expected[0].availability} covariates, which are "
            f"{format_truncated_list(covariate.name for covariate in expected)}. {table.describe_headers()}"
        )
    return matches


def _find_covariate(header: str, candidates: Sequence[Covariate], table: Table) -> Covariate | None:
    """Match a name as `_choose_name` gives it. A wide table of another name is the only per-node covariate."""
    name = header or _get_stem(table)
    indices = get_indices([f"{_get_stem(table)} {name}", name], [covariate.name for covariate in candidates])
    if (indices >= 0).any():
        return candidates[indices[indices >= 0][0]]
    per_node = [covariate for covariate in candidates if covariate.is_per_node]
    return per_node[0] if header == WIDE_COLUMN and len(per_node) == 1 else None
