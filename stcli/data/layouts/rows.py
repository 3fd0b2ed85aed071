"""The timestamped rows of a table: drop annotations and duplicates, validate the times, and assign them to slots."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from stcli.data.settings import RECORDS_HINT, SeriesReaderConfig
from stcli.data.tables.parsers import DATE
from stcli.data.tables.table import FILE_STRIDE, MISSING_TEXT, Table, to_text
from stcli.data.tables.timestamps import Timestamps, parse_timestamps
from stcli.data.time_index import DAY, DAY_MINUTES, MINUTE, TimeIndex, convert_to_local
from stcli.errors import InputError, format_truncated_list

TOTAL = r"(?:grand |sub)?total(?:e|es|s)?|sum|summe|gesamt|insgesamt|totaal|[合总總][计計]|합계"
_MAX_ANNOTATION_FRACTION = 0.25
_MIN_OUTLIER_DISTANCE = 60 * DAY
_MAX_OUTLIER_FRACTION = 0.05
_MIN_POLL_CONCENTRATION = 0.75
"""The mean resultant length of the polls' phases within a slot."""
_MAX_CONCATENATED_EXPORTS = 20
_MIN_OVERLAP_SIZE = 5
_MIN_OVERLAP_MATCH = 0.9
"""Two exports overlap if this fraction of their rows in the shared time range have a duplicate in the other."""
_MIN_DAYS_FOR_SERVICE_HOURS = 3

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TimedRows:
    """The data rows of a table, with the time of each."""

    table: Table
    frame: pd.DataFrame
    times: np.ndarray
    """Local time."""
    zone: str | None = None
    utc_offset: int | None = None
    """Minutes, if there is no `zone` and all rows have this offset."""

    @classmethod
    def localize(cls, table: Table, frame: pd.DataFrame, timestamps: Timestamps) -> TimedRows:
        """Create rows in local time. Raise `InputError` if the UTC offset changes and no zone is known."""
        zone = table.config.timezone or timestamps.zone
        rows = cls(table, frame, timestamps.to_local(zone), zone)
        if zone or timestamps.offsets is None:
            return rows
        offset = timestamps.offsets[~np.isnat(timestamps.offsets)][0]
        problem = "has another offset from UTC than the rows before, as after a change of daylight saving"
        rows.check_times(timestamps.offsets == offset, f"{problem}. Set timezone, such as Europe/Berlin")
        log.info(f"The times of {table.name} are kept at UTC{offset / MINUTE / 60:+g}. timezone converts them.")
        return replace(rows, utc_offset=int(offset // MINUTE))

    def take(self, selection: np.ndarray) -> TimedRows:
        """Select rows by a mask or by indices."""
        return replace(self, frame=self.frame.iloc[selection], times=self.times[selection])

    def release_columns(self, headers: set[str]) -> None:
        """Free the columns' memory immediately: text takes most of a long log's memory."""
        for header in headers:
            del self.frame[header]
        pa.default_memory_pool().release_unused()

    def check_times(self, is_valid: np.ndarray, problem: str) -> None:
        """Raise `InputError` with the location and time of the first invalid row."""
        if not is_valid.all():
            self.table.check_cells(is_valid, pd.Series(self.times, self.frame.index), problem)

    def fix_regular_times(self, config: SeriesReaderConfig) -> TimedRows:
        """Correct the times of rows that hold one value a slot, and select those from `start` to `end`."""
        times = _round_to_seconds(self.times)
        if config.day_start_minutes != 0:
            times = _unwrap_service_days(times, self.table.name)
        if config.slot and config.slot < DAY_MINUTES:
            times = _snap_polls(times, config.slot * MINUTE, self.table.name)
        is_in_range = select_time_range(self.table, self.frame.index, times)
        rows = replace(self, times=times)
        return rows if is_in_range.all() else rows.take(is_in_range)

    def assign_regular_slots(self, config: SeriesReaderConfig) -> tuple[TimeIndex, np.ndarray]:
        """Assign slots to rows at regular times. Times of day that never have a row get no slots."""
        times = np.sort(pd.unique(self.times))
        fallback = config.model_copy(update={"slot": config.slot or getattr(self.table.fallback, "slot", None)})
        slot = infer_slot(times, config if len(times) > 1 else fallback, self.table.name)
        phases, counts = np.unique(_get_times_of_day(times) % slot, return_counts=True)
        if len(phases) > 1 and not config.slot:
            is_on_grid = _get_times_of_day(self.times) % slot == phases[counts.argmax()]
            hint = f"To put each value in its slot, set slot.\n{RECORDS_HINT}"
            self.check_times(is_on_grid, f"is off the {slot // MINUTE}-minute steps of the other rows. {hint}")
        phase = int(phases[0] // MINUTE) if len(phases) == 1 else None
        clock = _make_time_index(times[0], int(slot // MINUTE), config, phase)
        absent = pd.DatetimeIndex(times[:-1][np.diff(times) == slot + 60 * MINUTE] + slot)
        skipped_hours = absent[(absent.day_of_week == 6) & (absent.hour < 4) & absent.month.isin([3, 4, 9, 10])]
        if len(skipped_hours) and not (self.zone or config.absent_rows):
            log.warning(
                f"{self.table.name} lacks the hour from {skipped_hours[0]:%Y-%m-%d %H:%M}, which counts as missing. "
                "If daylight saving began then, set timezone, such as Europe/Berlin."
            )
        return self._assign_slots(_infer_service_hours(clock, times, config, self.table.name))

    def assign_record_slots(self, slot_minutes: int, config: SeriesReaderConfig) -> tuple[TimeIndex, np.ndarray]:
        """Return the time index for records at irregular times, and each row's slot."""
        clock = _make_time_index(self.times.min(), slot_minutes, config, None)
        day_start = clock.day_start if config.day_start_minutes is None else config.day_start_minutes
        slots_per_day = config.slots_per_day or clock.slots_per_day
        return self._assign_slots(replace(clock, day_start=day_start, slots_per_day=slots_per_day))

    def _assign_slots(self, clock: TimeIndex) -> tuple[TimeIndex, np.ndarray]:
        """Return the time index that begins at the earliest row, and each row's slot."""
        clock = replace(clock, offset=0, timezone=self.zone, utc_offset=self.utc_offset).validate()
        slots, is_in_service = clock.locate_times(self.times)
        day_start = clock.format_timestamp(0)[-5:]
        self.check_times(is_in_service, f"lies outside the {clock.slots_per_day} slots a day from {day_start}")
        first_slot = int(slots.min())
        slots -= first_slot
        return clock.shift(first_slot), slots


def read_timed_rows(
    table: Table, time_columns: list[str], headers: Sequence[str] | None = None
) -> tuple[pd.DataFrame, Timestamps]:
    """Read `time_columns` and `headers`, or all columns. Annotations are searched only if a time fails to parse."""
    frame = table.read(headers if headers is None else [*time_columns, *headers])
    try:
        return frame, parse_timestamps(frame[time_columns], table)
    except InputError:
        data_rows = drop_annotations(frame, time_columns[0], table)
        if len(data_rows) == len(frame):
            raise
    return data_rows, parse_timestamps(data_rows[time_columns], table)


def drop_annotations(frame: pd.DataFrame, label_column: str, table: Table, has_times: bool = True) -> pd.DataFrame:
    """Drop and name the rows that have free text in `label_column`: notes, units, totals and repeated headers."""
    is_data = to_text(frame[label_column]).str.match(rf"[+-]?(?:[\d.]|inf$)|.{{0,11}}(?:{DATE})(?:\S*| +\d.*)$")
    rows = frame[~is_data].apply(to_text)
    if rows.empty or len(rows) > max(3, _MAX_ANNOTATION_FRACTION * len(frame)):
        return frame
    has_label = ~rows[label_column].str.fullmatch(MISSING_TEXT)
    has_number = rows.apply(lambda column: column.str.fullmatch(r"[+-]?[\d.,]+")).any(axis=1)
    is_lone_text = (rows != "").sum(axis=1).eq(1) & (frame.shape[1] > 2)
    is_annotation = ~has_number & (has_label | (has_times & (is_lone_text | (rows.index == frame.index[0]))))
    if has_times:  # any other row with numbers has lost its time, and must be rejected
        is_annotation |= rows.apply(lambda column: column.str.match(rf"(?i)(?:{TOTAL})(?:\W|$)")).any(axis=1)
        is_annotation |= (rows[label_column] == label_column) | (has_label & rows.index.isin(frame.index[-5:]))
    rows = rows[is_annotation]
    if len(rows) in (0, len(frame)):
        return frame
    names = (f"{table.format_location(label)} ({' '.join(row).strip()[:30]!r})" for label, row in rows.iterrows())
    log.warning(f"Skipped {len(rows):,} row(s) of notes, units or totals: {format_truncated_list(names, 5)}")
    return frame.drop(rows.index)


def find_modal_step(times: np.ndarray) -> np.timedelta64 | None:
    """Return the most frequent difference between sorted distinct `times`."""
    steps, counts = np.unique(np.diff(times), return_counts=True)
    return steps[counts.argmax()] if len(steps) else None


def are_on_grid(times: np.ndarray, min_step: np.timedelta64 = MINUTE) -> bool:
    """Return whether a sample of `times` lies, but for a few, on a grid with at least `min_step`."""
    times = np.unique(_round_to_seconds(times[:100_000]))
    step = find_modal_step(times)
    return step is not None and bool(step >= min_step and np.mean(np.diff(times) / step % 1 == 0) > 0.9)


def select_time_range(table: Table, labels: pd.Index, times: np.ndarray, min_distance_ratio: float = 0) -> np.ndarray:
    """Return a mask of the rows from `start` to `end`. On a side without that key, reject outlier timestamps.

    An outlier is separated from the other rows by at least `min_distance_ratio` of the whole span.
    """
    config = table.config
    is_selected = np.ones(len(times), bool)
    for bound, compare in ((config.start, np.greater_equal), (config.end, np.less)):
        if bound:
            is_selected &= compare(times, np.datetime64(convert_to_local(bound, config.tzinfo)))
    if not is_selected.any():
        raise InputError(f"{table.name} runs from {times.min()} to {times.max()}, so start and end select no row.")
    if not is_selected.all():
        log.info(f"Dropped {(~is_selected).sum():,} row(s) of {table.name} before start or after end.")
        labels = labels[is_selected]
        times = times[is_selected]
    _check_outlier_times(table, labels, times, min_distance_ratio)
    return is_selected


def _check_outlier_times(table: Table, labels: pd.Index, times: np.ndarray, min_distance_ratio: float) -> None:
    days = np.sort(pd.unique(times.astype("datetime64[D]").view(np.int64))).view("datetime64[D]")
    distances = np.diff(days)
    for index in np.flatnonzero(distances > _MIN_OUTLIER_DISTANCE):
        is_before = times < days[index + 1]
        is_early = 2 * is_before.sum() < len(times)
        is_outlier = is_before == is_early
        outlier_day_count = index + 1 if is_early else len(distances) - index
        is_few = is_outlier.mean() <= _MAX_OUTLIER_FRACTION or outlier_day_count <= 3
        median_distance = np.quantile(distances, 0.5, method="lower")
        min_distance = max(min_distance_ratio * np.ptp(days), 5 * outlier_day_count * DAY, 10 * median_distance)
        distance = distances[index]
        is_distant = (is_few and distance > min_distance) or distance > max(730 * DAY, 0.9 * np.ptp(days))
        key = "start" if is_early else "end"
        if is_distant and not getattr(table.config, key):
            others = np.unique(times[~is_outlier].astype("datetime64[s]"))
            bound = others[0] if is_early else others[-1] + (find_modal_step(others) or MINUTE)
            table.check_cells(
                ~is_outlier,
                pd.Series(times, labels),
                f"lies {distance // DAY:,} days from the rest, as the first of {is_outlier.sum():,} row(s), up to "
                f"{table.format_location(labels[is_outlier][-1])}.\nCorrect the year, or leave them out by "
                f"-p {key}:{bound} (to keep them, set {key} beyond them)",
            )


def _round_to_seconds(times: np.ndarray) -> np.ndarray:
    """Remove the drift of a few milliseconds that a spreadsheet's =A2+1/24 accumulates."""
    return (times + np.timedelta64(500, "ms")).astype("datetime64[s]").astype(times.dtype)


def _unwrap_service_days(times: np.ndarray, name: str) -> np.ndarray:
    """Move rows that pass midnight under one date to the next day, as when each date runs from 06:00 to 05:59."""
    dates = times.astype("datetime64[D]")
    times_of_day = times - dates
    is_first = np.append(True, dates[1:] != dates[:-1])
    first_times = times_of_day[is_first]
    day_start = pd.Series(first_times[1:] if len(first_times) > 1 else first_times).mode().to_numpy()[0]
    is_wrapped = times_of_day < day_start
    unwrapped = times + DAY * is_wrapped
    wrap_count = (is_wrapped[1:] & ~is_wrapped[:-1] & ~is_first[1:]).sum()
    is_ordered = (unwrapped[1:] >= unwrapped[:-1]) | (times_of_day == day_start)[1:]  # or another node begins
    is_descending = (np.diff(dates[is_first]) < 0 * DAY).sum() > len(first_times) / 3
    if 2 * wrap_count < len(first_times) or is_descending or is_ordered.mean() < 0.99:
        return times
    log.info(f"The dates of {name} run past midnight: rows before {str(dates[0] + day_start)[11:16]} are a day later.")
    return unwrapped


def _snap_polls(times: np.ndarray, slot: np.timedelta64, name: str) -> np.ndarray:
    """Round times to the nearest slot if they scatter on both sides of the slots' starts."""
    phases = _get_times_of_day(times) % slot / slot
    mean = np.exp(2j * np.pi * phases).mean()
    max_phase = min(0.25, 10 * MINUTE / slot)
    if np.ptp(phases) == 0 or abs(mean) < _MIN_POLL_CONCENTRATION or abs(np.angle(mean)) > 2 * np.pi * max_phase:
        return times
    log.info(f"The times of {name} scatter around the slots' starts, so each goes to the nearest.")
    return times - _get_times_of_day(times) % slot + slot * (phases > 0.5)


def find_duplicate_records(
    table: Table, labels: pd.Index, times: np.ndarray, codes: np.ndarray, record_ids: pd.Series | None
) -> np.ndarray:
    """Return the indices of rows that repeat an earlier row's time and node, and its id or its export's overlap."""
    restarts = np.flatnonzero(times[1:] < times[:-1]) + 1
    starts = np.searchsorted(labels, np.arange(1, len(table.sources)) * FILE_STRIDE)
    starts = np.union1d(starts, restarts) if len(restarts) < _MAX_CONCATENATED_EXPORTS else starts
    if record_ids is None and not (len(starts) and len(restarts)):
        return restarts[:0]
    keys = times.view(np.int64) * 1_000_003 + codes
    ordered = np.sort(keys)
    indices = np.flatnonzero(pd.Index(keys).isin(ordered[1:][ordered[1:] == ordered[:-1]]))
    candidates = pd.DataFrame({"key": keys[indices]}, indices)
    duplicates = indices[:0]
    if record_ids is not None:
        duplicates = indices[candidates.assign(id=record_ids.array[indices]).duplicated()]
    if not len(duplicates):
        exports = np.searchsorted(starts, indices, "right")
        is_repeat = candidates.assign(rank=candidates.groupby(["key", exports]).cumcount()).duplicated()
        bounds = [0, *starts, len(times)]
        for export, group in candidates.assign(export=exports)[is_repeat].groupby("export"):
            start, stop = bounds[export : export + 2]
            is_overlap = np.isin(codes[:stop], pd.unique(codes[start:stop]))
            is_overlap[duplicates] = False
            for export_times in (times[:start][is_overlap[:start]], times[start:stop]):
                is_overlap &= (times[:stop] >= export_times.min()) & (times[:stop] <= export_times.max())
            if len(group) >= max(_MIN_OVERLAP_SIZE, _MIN_OVERLAP_MATCH * is_overlap.sum() / 2):
                duplicates = np.append(duplicates, group.index)
    if len(duplicates):
        location = table.format_location(labels[duplicates[0]])
        log.warning(f"Dropped {len(duplicates):,} row(s) that repeat earlier ones, the first at {location}.")
    return duplicates


def infer_slot(times: np.ndarray, config: SeriesReaderConfig, name: str) -> np.timedelta64:
    """Return the stated slot, or the most frequent step between the sorted distinct `times`."""
    step = find_modal_step(times)
    days = 0 if step is None else step / DAY
    if days > 1 and not (config.slot and (len(times) < 5 or config.absent_rows or (np.diff(times) <= DAY).any())):
        period = "monthly" if 28 <= days <= 31 else {7: "weekly"}.get(int(days), "longer")
        reason = f"A slot is a day at most, so {period} periods are not supported."
        raise InputError(f"{name} has a row every {days:g} days. {reason}")
    if config.slot:
        return config.slot * MINUTE
    if step is None:
        raise InputError(f"{name} has only one time, {pd.Timestamp(times[0])}.")
    if step % MINUTE or DAY % step:
        raise InputError(
            f"The most frequent step in {name} is {pd.Timedelta(step)}, but a slot is a whole number of minutes that "
            f"divides a day.\n{RECORDS_HINT}. For values at uneven times, set slot alone."
        )
    return step


def _get_times_of_day(times: np.ndarray) -> np.ndarray:
    return times - times.astype("datetime64[D]")


def _make_time_index(start: np.datetime64, slot: int, config: SeriesReaderConfig, phase: int | None) -> TimeIndex:
    """Make a 24-hour time index whose slots of `slot` minutes begin `phase` minutes after midnight."""
    phase = (config.day_start_minutes or 0) % slot if phase is None else phase
    return TimeIndex.from_frequency(start.astype("datetime64[D]") + phase * MINUTE, slot)


def _infer_service_hours(clock: TimeIndex, times: np.ndarray, config: SeriesReaderConfig, name: str) -> TimeIndex:
    day_start = clock.day_start
    slot_count = full_count = clock.slots_per_day
    used = np.unique((_get_times_of_day(times) // MINUTE - day_start) // clock.slot_minutes % full_count)
    steps = np.diff(used, prepend=used[-1] - full_count)
    has_night = steps.max() > 1 and (steps == steps.max()).sum() == 1  # evenly sparse rows have none
    has_evidence = config.slots_per_day or times[-1] - times[0] >= _MIN_DAYS_FOR_SERVICE_HOURS * DAY
    if has_night and has_evidence and config.slots_per_day != full_count:
        day_start += int(used[steps.argmax()]) * clock.slot_minutes
        slot_count = full_count + 1 - int(steps.max())
    if config.day_start_minutes is not None:
        earlier_slots = (day_start - config.day_start_minutes) % DAY_MINUTES // clock.slot_minutes
        slot_count = min(full_count, slot_count + earlier_slots)
        day_start = config.day_start_minutes
    if slot_count < full_count and not config.slots_per_day:
        hour, minute = divmod(day_start, 60)
        log.info(f"{name} has no rows at night: slots_per_day:{slot_count}, day_start:{hour:02}:{minute:02}")
    return replace(clock, day_start=day_start, slots_per_day=config.slots_per_day or slot_count)
