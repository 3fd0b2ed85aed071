"""The period that each row of a covariate table covers, and the slots in which it applies."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from stcli.data.covariates import Availability
from stcli.data.joins import check_offsets, find_time_columns, has_only_dates
from stcli.data.layouts.rows import find_modal_step, read_timed_rows
from stcli.data.series import TimeSeries
from stcli.data.settings import SeriesReaderConfig
from stcli.data.tables.parsers import DATE
from stcli.data.tables.table import Table, drop_missing, to_text
from stcli.data.tables.timestamps import Timestamps, parse_times_of_day, parse_timestamps
from stcli.data.time_index import DAY, MINUTE, TimeIndex

_TIME_WORDS = "(?:at|on|valid|date|time|timestamp)*"
_END_HEADER = f"{_TIME_WORDS}(?:end(?:s|ed)?|to|until|till|stop|finish){_TIME_WORDS}"
_INSTANT = np.timedelta64(1, "us")


@dataclass(frozen=True)
class Periods:
    """The local start and exclusive end of each row."""

    starts: np.ndarray
    ends: np.ndarray
    """A row with a time of day and without an end lasts for an instant."""

    def extend_to_step(self, availability: Availability) -> Self:
        """Extend the instants to the table's usual step, if it has one. Daily known ones are recurring events."""
        times = np.unique(self.starts)
        step = find_modal_step(times)
        if step is None or 2 * (np.diff(times) == step).sum() <= len(times):
            return self
        if availability == "known" and step >= DAY:
            return self
        return replace(self, ends=np.where(self.ends - self.starts == _INSTANT, self.starts + step, self.ends))

    def locate_slots(
        self, clock: TimeIndex, slot_count: int, availability: Availability
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's first slot and exclusive last slot, from 0 to `slot_count`.

        A known row applies to the slots that it overlaps. A past row applies for as long, but from the slot in which
        it ends: a day's rainfall must not reach a forecast made that morning.
        """
        slot_length = clock.slot_minutes * MINUTE
        slot_starts = clock.get_times(np.arange(slot_count)).astype(self.starts.dtype)
        slot_ends = slot_starts + slot_length
        if availability == "known":
            return np.searchsorted(slot_ends, self.starts, "right"), np.searchsorted(slot_starts, self.ends)
        durations = np.maximum(self.ends - self.starts, slot_length)
        return np.searchsorted(slot_ends, self.ends), np.searchsorted(slot_ends, self.ends + durations)


def read_periods(table: Table, series: TimeSeries, config: SeriesReaderConfig) -> tuple[pd.DataFrame, Periods]:
    """Return the rows without their time columns, and their periods. A date is a whole service day, also as an end."""
    end_columns = [header for header in table.match_headers(_END_HEADER) if _holds_times(table.head[header])]
    start_columns = find_time_columns(Table.open(table.head.drop(columns=end_columns), table.config, table.name))
    frame, times = read_timed_rows(table, start_columns)
    check_offsets(times, series, config, table.name)
    clock = series.clock
    is_date = _find_dates(times, frame[start_columns], has_only_dates(times))
    starts = _to_local(times, is_date, clock)
    ends = starts + np.where(is_date, DAY, _INSTANT)
    if end_columns and len(cells := drop_missing(frame[end_columns[0]])):
        has_end = frame.index.isin(cells.index)
        ends[has_end] = _parse_ends(frame.loc[has_end, end_columns], starts[has_end], is_date.all(), table, clock)
        table.check_cells(ends >= starts, frame[end_columns[0]], "is an end before the start of its row")
    return frame.drop(columns=start_columns + end_columns), Periods(starts, np.maximum(ends, starts + _INSTANT))


def _holds_times(column: pd.Series) -> bool:
    cells = to_text(drop_missing(column))
    return 2 * cells.str.contains(rf"{DATE}|\d:\d\d").sum() >= len(cells)


def _find_dates(times: Timestamps, cells: pd.DataFrame, are_all_dates: bool) -> np.ndarray:
    """Return a mask of the rows that have no time of day."""
    if are_all_dates or cells.shape[1] > 1 or cells.iloc[:, 0].dtype != "str":
        return np.full(len(cells), are_all_dates)
    is_midnight = times.written == times.written.astype("datetime64[D]")
    return is_midnight & cells.iloc[:, 0].str.contains(r"^[^:]*[^:\d][^:]*$").to_numpy()


def _to_local(times: Timestamps, is_date: np.ndarray, clock: TimeIndex) -> np.ndarray:
    return np.where(is_date, times.written + clock.day_start * MINUTE, times.to_local(clock.tzinfo))


def _parse_ends(
    cells: pd.DataFrame, starts: np.ndarray, are_starts_dates: np.bool, table: Table, clock: TimeIndex
) -> np.ndarray:
    """Parse timestamps, inclusive dates, or times of day, which mean the first such time after the start."""
    if not any(to_text(column).str.contains(DATE).any() for _, column in cells.items()):
        ends = starts.astype("datetime64[D]") + parse_times_of_day(cells.iloc[:, 0], table)
        return ends + DAY * (ends < starts)
    times = parse_timestamps(cells, table)
    is_date = _find_dates(times, cells, bool(are_starts_dates) and has_only_dates(times))
    return _to_local(times, is_date, clock) + DAY * is_date
