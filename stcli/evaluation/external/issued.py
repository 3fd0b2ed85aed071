"""Read a table that `predict` wrote, whose targets belong to no split."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from stcli.data.files import File, list_files
from stcli.data.layouts.columns import list_other_columns
from stcli.data.series import TimeSeries
from stcli.data.settings import TableReaderConfig
from stcli.data.tables.table import Table, is_blank, parse_ids, parse_values, to_ids
from stcli.data.tables.timestamps import parse_timestamps
from stcli.errors import InputError, format_truncated_list
from stcli.evaluation.external.names import find_quantile_names
from stcli.evaluation.totals import ALL_NODES, ALL_NODES_HEADER, FIXED_HEADERS
from stcli.tasks.base import Forecast

_MAX_INDEX = 2**31


class RowForecast(Forecast):
    """Forecasts of a series whose only axis is the row of a table."""

    kind = "series"


@dataclass(frozen=True)
class IssuedForecast:
    """The rows of a forecast table."""

    name: str
    rows: pd.DataFrame
    """`id`, `slot`, `step` (from 0), `channel` and `forecast`; of totals, also `target_count`."""
    quantiles: dict[float, np.ndarray]
    """(row,) by ascending level; NaN where a row has none."""
    bounds: np.ndarray | None
    """(row, 2): the columns `lower` and `upper`, whose level the table does not state."""
    group_by: str | None
    resample: str | None

    @classmethod
    def read(cls, source: Any, series: TimeSeries, group_by: str | None = None) -> Self:
        """Read a file, a glob or a frame. Slots are those of `series`. `group_by` selects among several id columns."""
        table = _open_table(source)
        frame = table.read()
        id_header = _find_id_header(table, frame, group_by)
        table.check_cells(~is_blank(frame[id_header]), frame[id_header], f"in {id_header} is no id")
        codes, ids = parse_ids(frame[id_header])
        rows = pd.DataFrame({"id": ids[codes], "slot": _parse_slots(table, frame, series)}, frame.index)
        rows["step"] = _parse_integers(table, frame, "step", 1, _MAX_INDEX) - 1
        channel_count = series.values.shape[2]
        has_channels = channel_count > 1 or table.has_header("channel")
        rows["channel"] = _parse_integers(table, frame, "channel", 0, channel_count - 1) if has_channels else 0
        is_duplicate = rows.duplicated()
        if is_duplicate.any():
            labels = rows.index[(rows == rows[is_duplicate].iloc[0]).all(axis=1)]
            raise InputError(f"{' and '.join(map(table.format_location, labels[:2]))} forecast the same target.")

        forecast_header = table.resolve_header("forecast", "--forecast")
        rows["forecast"] = parse_values(frame[[forecast_header]], table, np.float64)[:, 0]
        table.check_cells(np.isfinite(rows["forecast"]), frame[forecast_header], "is not a finite forecast")
        resample = _parse_period(table, frame)
        group_by = None if id_header in table.match_headers("node") else id_header
        if id_header in table.match_headers(ALL_NODES_HEADER) and ids.tolist() == [ALL_NODES]:
            group_by = ALL_NODES
        if group_by or resample or table.has_header("target_count"):
            rows["target_count"] = _parse_integers(table, frame, "target_count", 1, _MAX_INDEX)

        bound_headers = table.match_headers("lower|upper")
        other_headers = [header for header in table.headers if header not in (id_header, *bound_headers)]
        quantile_headers = find_quantile_names(other_headers, table.name, None)
        quantiles = _parse_ordered_values(table, frame, list(quantile_headers.values()))
        bounds = None
        if bound_headers:
            bound_headers = [table.resolve_header(name, "--forecast") for name in ("lower", "upper")]
            bounds = _parse_ordered_values(table, frame, bound_headers)
        return cls(table.name, rows, dict(zip(quantile_headers, quantiles.T, strict=True)), bounds, group_by, resample)

    def to_forecast(self, actual: np.ndarray) -> RowForecast:
        """Pair the rows with their `actual` values."""
        return RowForecast(
            self.rows["forecast"].to_numpy(),
            actual,
            lower=None if self.bounds is None else self.bounds[:, 0],
            upper=None if self.bounds is None else self.bounds[:, 1],
            quantiles=np.stack(list(self.quantiles.values()), axis=-1) if self.quantiles else None,
            quantile_levels=tuple(self.quantiles),
        )


def _open_table(source: Any) -> Table:
    """Open a table, or the JSON of `predict -o FILE.json` or `predict --json`."""
    config = TableReaderConfig(header=True)
    if not (isinstance(source, str | Path) and Path(source).suffix.lower() == ".json"):
        return Table.open(source, config)
    records: list[dict[str, Any]] = []
    for path in list_files(source):
        try:
            content = json.loads(File.from_path(path).read_text())
            records += map(dict, content["forecast"] if isinstance(content, dict) else content)
        except (LookupError, TypeError, ValueError, RecursionError) as error:
            raise InputError(f"--forecast {path.name} should hold a JSON list of rows: {error!r}.") from error
    if not any(records):
        raise InputError(f"--forecast {Path(source).name} has no rows.")
    return Table.open(pd.DataFrame(records), config, Path(source).name)


def _find_id_header(table: Table, frame: pd.DataFrame, group_by: str | None) -> str:
    """Return the header of the node ids, or else of the group ids."""
    for name in ("node", group_by, ALL_NODES_HEADER):
        if name and table.has_header(name):
            return table.resolve_header(name, "--forecast")
    fixed_headers = [header for header in table.headers if re.fullmatch(FIXED_HEADERS, header, re.IGNORECASE)]
    headers = [header for header in table.headers if header not in fixed_headers]
    if len(headers) > 1:
        headers = list_other_columns(frame, fixed_headers)
    if not (headers and table.has_header("target_count")):
        raise InputError(
            f"--forecast takes a series' forecast from predict, with a column node. {table.describe_headers()}"
        )
    if len(headers) > 1:
        raise InputError(f"{table.name} may be grouped by {format_truncated_list(headers)}. Select one by --group-by.")
    return headers[0]


def _parse_slots(table: Table, frame: pd.DataFrame, series: TimeSeries) -> np.ndarray:
    clock = series.clock
    header = table.resolve_header("time", "--forecast")
    times = parse_timestamps(frame[[header]], table).to_local(clock.tzinfo)
    slots = clock.locate_times(times)[0]
    table.check_cells(clock.get_times(slots) == times, frame[header], "is not the start of a slot of the run")
    return slots


def _parse_integers(table: Table, frame: pd.DataFrame, name: str, minimum: int, maximum: int) -> np.ndarray:
    header = table.resolve_header(name, "--forecast")
    values = parse_values(frame[[header]], table, np.float64)[:, 0]
    is_valid = (values >= minimum) & (values <= maximum) & (values == np.round(values))
    table.check_cells(is_valid, frame[header], f"in {header} is not an integer from {minimum} to {maximum}")
    return values.astype(int)


def _parse_period(table: Table, frame: pd.DataFrame) -> str | None:
    """Return the value of `--resample` that gave the rows."""
    if not table.has_header("period"):
        return None
    periods = to_ids(frame[table.resolve_header("period", "--forecast")])
    table.check_cells(periods == periods.iloc[0], periods, f"differs from the first row's period, {periods.iloc[0]}")
    return periods.iloc[0]


def _parse_ordered_values(table: Table, frame: pd.DataFrame, headers: list[str]) -> np.ndarray:
    """Return (row, header) values that ascend in each row, unless the whole row is missing."""
    values = parse_values(frame[headers], table)
    has_any = ~np.isnan(values).all(1)
    for index, header in enumerate(headers):
        table.check_cells(np.isfinite(values[:, index]) | ~has_any, frame[header], f"in {header} is not finite")
        if index:
            is_crossed = values[:, index] < values[:, index - 1]
            table.check_cells(~is_crossed, frame[header], f"in {header} lies below {headers[index - 1]}")
    return values
