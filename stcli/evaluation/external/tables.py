"""Read another tool's forecast of a series from a table."""

import logging

import numpy as np
import pandas as pd

from stcli.data.layouts.columns import find_time_columns, list_other_columns, rank_node_columns, select_column
from stcli.data.series import get_indices
from stcli.data.tables.table import Table, is_numeric, parse_ids, parse_values
from stcli.data.tables.timestamps import parse_timestamps
from stcli.errors import InputError, format_truncated_list
from stcli.evaluation.external.names import ACTUAL_NAMES, FORECAST_NAMES, MEDIAN, find_quantile_names
from stcli.tasks.series import SeriesTask

_OTHER_HEADERS = f"step|horizon|channel|fold|lower|upper|cutoff|{ACTUAL_NAMES}"

log = logging.getLogger(__name__)


class SeriesForecastTable:
    """A long or wide table of forecasts, which is joined to the targets by time, node, step and channel."""

    def __init__(self, table: Table, task: SeriesTask, origins: np.ndarray, level: float | None) -> None:
        self.table = table
        self.name = table.name
        self.frame = table.read()
        self.series = task.series
        self.horizon = task.horizon
        self.origins = origins
        self.level = level

    def read(self) -> tuple[np.ndarray, dict[float, np.ndarray]]:
        """Return the point forecasts and the quantiles by level as (origin, step, node, channel), NaN if absent."""
        table = self.table
        time_headers = find_time_columns(table) or [table.resolve_header("time", "A forecast")]
        slots = self._parse_slots(time_headers)
        steps = self._parse_steps(slots)
        channels = self._parse_optional_indices("channel", 0, self.series.values.shape[2], "channel:N")
        nodes, forecast_headers, quantile_headers = self._parse_nodes(time_headers)
        shape = (len(self.origins), self.horizon, *self.series.values.shape[1:])
        origin_indices = pd.Index(self.origins).get_indexer(slots - steps)
        index = np.broadcast_arrays(origin_indices[:, None], steps[:, None], nodes, channels[:, None])
        is_target = (index[0] >= 0) & (index[2] >= 0)
        if not is_target.all():
            log.info(f"{(~is_target).sum():,} forecasts of {table.name} lie outside the test split and are not scored.")
        flat_indices = np.ravel_multi_index([axis[is_target] for axis in index], shape)
        is_duplicate = pd.Index(flat_indices).duplicated()
        if is_duplicate.any():
            rows = self.frame.index[np.nonzero(is_target)[0][flat_indices == flat_indices[is_duplicate.argmax()]]]
            raise InputError(f"{' and '.join(map(table.format_location, rows[:2]))} forecast the same target.")

        def read_columns(headers: list[str]) -> np.ndarray:
            values = np.full(shape, np.nan, np.float32)
            values.flat[flat_indices] = parse_values(self.frame[headers], table)[is_target]
            return values

        quantiles = {level: read_columns([header]) for level, header in quantile_headers.items()}
        return read_columns(forecast_headers), quantiles

    def _parse_slots(self, headers: list[str]) -> np.ndarray:
        clock = self.series.clock
        times = parse_timestamps(self.frame[headers], self.table).to_local(clock.tzinfo)
        slots = clock.locate_times(times)[0]
        problem = "is not the start of a slot of the task"
        self.table.check_cells(clock.get_times(slots) == times, self.frame[headers[0]], problem)
        return slots

    def _parse_steps(self, slots: np.ndarray) -> np.ndarray:
        """Return each row's step, from 0. A `cutoff` column holds the last slot that the forecast read."""
        cutoff_headers = self.table.match_headers("cutoff")
        if cutoff_headers and not self.table.match_headers("step|horizon"):
            self.frame["step"] = slots - self._parse_slots(cutoff_headers)
            return self._parse_indices("step", 1, self.horizon, "target_length:N")
        return self._parse_optional_indices("step|horizon", 1, self.horizon, "target_length:N")

    def _parse_optional_indices(self, pattern: str, first: int, count: int, hint: str) -> np.ndarray:
        """Parse the column that matches `pattern`, which an axis of length 1 does not need."""
        if headers := self.table.match_headers(pattern):
            return self._parse_indices(headers[0], first, count, hint)
        if count > 1:
            axis = pattern.split("|")[0]
            raise InputError(f"The task has {count} {axis}s, so {self.table.name} needs a column {axis}, or -p {hint}.")
        return np.zeros(len(self.frame), int)

    def _parse_indices(self, header: str, first: int, count: int, hint: str) -> np.ndarray:
        indices = parse_values(self.frame[[header]], self.table, decimal=".")[:, 0] - first
        problem = f"is no {header} of the task, which has {count} from {first}. Check -p {hint}"
        self.table.check_cells(np.isin(indices, np.arange(count)), self.frame[header], problem)
        return indices.astype(int)

    def _parse_nodes(self, time_headers: list[str]) -> tuple[np.ndarray, list[str], dict[float, str]]:
        """Return the node indices, and the headers of the point forecasts and of the quantiles by level.

        The indices are (row, 1) for a long table, and (column,) for a wide one.
        """
        table = self.table
        task_ids = self.series.nodes.ids
        used_headers = {*time_headers, *table.match_headers(_OTHER_HEADERS)} - set(task_ids)
        headers = list_other_columns(self.frame[table.headers], used_headers)
        node_header = select_column(table, rank_node_columns(table, "", set(headers) - set(task_ids)), "nodes")
        quantile_headers: dict[float, str] = {}
        if node_header:
            headers, quantile_headers = self._select_value_headers([name for name in headers if name != node_header])
            codes, ids = parse_ids(self.frame[node_header])
            codes = codes[:, None]
        elif len(task_ids) == 1 and task_ids[0] not in headers:
            headers, quantile_headers = self._select_value_headers(headers)
            codes = np.arange(1)
            ids = task_ids
        else:
            codes = np.arange(len(headers))
            ids = np.array(headers, str)
        indices = get_indices(ids, task_ids)
        if (indices < 0).any():
            log.warning(f"Not scored, as they are no nodes of the task: {format_truncated_list(ids[indices < 0])}")
        return indices[codes], headers, quantile_headers

    def _select_value_headers(self, headers: list[str]) -> tuple[list[str], dict[float, str]]:
        """Return the one header of the point forecast, which defaults to the median's, and those of the quantiles."""
        table = self.table
        quantile_headers = find_quantile_names(table.headers, table.name, self.level)
        candidates = table.match_headers(FORECAST_NAMES)
        other_headers = [header for header in headers if header not in quantile_headers.values()]
        candidates = candidates or [header for header in other_headers if is_numeric(self.frame[header])]
        if not candidates and MEDIAN in quantile_headers:
            candidates = [quantile_headers[MEDIAN]]
        if len(candidates) != 1:
            raise InputError(f"{table.name} must have one column named forecast. {table.describe_headers()}")
        return candidates, quantile_headers
