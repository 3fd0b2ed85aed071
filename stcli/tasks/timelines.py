"""Translate the times and lengths of the split keys into indices of slots or of events."""

from abc import ABC, abstractmethod
from datetime import UTC, datetime, timedelta
from typing import override
from zoneinfo import ZoneInfo

import numpy as np

from stcli.data.events import EventSequences
from stcli.data.settings import SECONDS_IN_UNIT
from stcli.data.time_index import DAY_MINUTES, TimeIndex, convert_to_local
from stcli.errors import InputError
from stcli.settings import parse_duration
from stcli.tasks.settings import is_date


class Timeline(ABC):
    """The indices that a splitter divides. `key` names the setting that gave a value, for error messages."""

    item_name: str
    min_train_length: int
    """The shortest train split of a rolling fold."""
    alignment = 1
    """Rolling folds end on a multiple of this many indices from `phase`."""
    phase = 0

    def __init__(self, name: str, length: int) -> None:
        self.name = name
        self.length = length

    @abstractmethod
    def locate(self, time: str, key: str) -> int:
        """Return the first index at or after `time`."""

    @abstractmethod
    def shift(self, anchor: int | str, length: str, count: int, key: str) -> int:
        """Return the index `count` times `length` after `anchor`, an index or a time. It may lie outside the data."""

    @abstractmethod
    def format_range(self) -> str:
        """Return the first and the last time."""


class SlotTimeline(Timeline):
    """The slots of a series."""

    item_name = "slots"

    def __init__(self, name: str, length: int, clock: TimeIndex, horizon: int = 1, stride: str | None = None) -> None:
        super().__init__(name, length)
        self.clock = clock
        self.horizon = horizon
        self.stride = self.count_slots(stride, "origin_stride") if stride else 1
        self.alignment = int(np.gcd(self.stride, clock.slots_per_day))
        self.phase = -clock.offset % self.alignment
        self.min_train_length = 2 * max(horizon, clock.slots_per_day) + 1

    def count_slots(self, length: str, key: str) -> int:
        """Convert a length to slots. Whole weeks and days count only the slots that they have."""
        if length.isdigit():
            return int(length)
        clock = self.clock
        minutes = round(parse_duration(length, "m"), 6)
        units = {7 * DAY_MINUTES: clock.days_per_week * clock.slots_per_day, DAY_MINUTES: clock.slots_per_day}
        for unit_minutes, slot_count in (*units.items(), (clock.slot_minutes, 1)):
            if minutes % unit_minutes == 0:
                return int(minutes // unit_minutes) * slot_count
        raise InputError(f"{key}:{length} is no multiple of the {clock.slot_minutes}-minute slots of {self.name}.")

    def locate(self, time: str, key: str) -> int:
        """Return the slot that holds `time`, or else the next one. A date means the first slot of that day."""
        return self.clock.locate_time(self._parse_time(time, key))

    def locate_end(self, time: str, key: str) -> int:
        """Return the slot after the one that holds `time`. A date means the last slot of that day."""
        moment = self._parse_time(time, key)
        if is_date(time):
            return self.clock.locate_time(moment + timedelta(days=1))
        slot, is_in_service = self.clock.locate_times(np.datetime64(convert_to_local(moment, self.clock.tzinfo)))
        return int(slot + is_in_service)

    @override
    def shift(self, anchor: int | str, length: str, count: int, key: str) -> int:
        start = self.locate(anchor, key) if isinstance(anchor, str) else anchor
        return start + count * self.count_slots(length, key)

    @override
    def format_range(self) -> str:
        return f"{self.clock.format_timestamp(0)} to {self.clock.format_timestamp(self.length - 1)}"

    def _parse_time(self, time: str, key: str) -> datetime:
        return _parse_datetime(time, key, self.name) + timedelta(minutes=self.clock.day_start * is_date(time))


class EventTimeline(Timeline):
    """Events in the order of their task. Times and durations need that order to be chronological."""

    item_name = "events"
    min_train_length = 10

    def __init__(self, events: EventSequences, order: np.ndarray, timezone: str | None) -> None:
        super().__init__(events.name, len(events))
        self.events = events
        self.times = events.times[order]
        self.timezone = timezone
        self.is_chronological = not (np.diff(self.times) < 0).any()

    @override
    def locate(self, time: str, key: str) -> int:
        return int(np.searchsorted(self.times, self._parse_time(time, key)))

    @override
    def shift(self, anchor: int | str, length: str, count: int, key: str) -> int:
        if length.isdigit():
            return (self.locate(anchor, key) if isinstance(anchor, str) else anchor) + count * int(length)
        self._check_order(f"{key}:{length}")
        if not self.events.unit:
            raise InputError(f"{key}:{length} needs the time_unit of {self.name}. Set it, or give a number of events.")
        if isinstance(anchor, str):
            start = self._parse_time(anchor, key)
        else:
            start = self.times[anchor] if anchor < self.length else np.nextafter(self.times[-1], np.inf)
        step = parse_duration(length, "s") / SECONDS_IN_UNIT[self.events.unit]
        if count > 0 and start + (count - 1) * step > self.times[-1]:  # the last event only bounds the data's end
            return self.length + 1
        return int(np.searchsorted(self.times, start + count * step))

    @override
    def format_range(self) -> str:
        return "{} to {}".format(*self.events.span)

    def _check_order(self, subject: str) -> None:
        if not self.is_chronological:
            raise InputError(f"{subject} is a time, but {self.name} is split by sequence. Add -p split_by:time.")

    def _parse_time(self, time: str, key: str) -> float:
        self._check_order(f"{key}:{time}")
        return parse_event_time(time, key, self.events, self.timezone)


def parse_event_time(time: str, key: str, events: EventSequences, timezone: str | None) -> float:
    """Return `time` in the unit of `events`. Their dates are in UTC if the data has a `timezone`."""
    if not (events.reference_time and events.unit):
        try:
            return float(time)
        except ValueError as error:
            raise InputError(f"{key}:{time} must be a number, as the times of {events.name} are.") from error
    moment = _parse_datetime(time, key, events.name)
    if timezone and not moment.tzinfo:
        moment = moment.replace(tzinfo=ZoneInfo(timezone))
    elapsed = np.datetime64(convert_to_local(moment, UTC)) - np.datetime64(events.reference_time)
    return elapsed / np.timedelta64(1, "s") / SECONDS_IN_UNIT[events.unit]


def _parse_datetime(time: str, key: str, name: str) -> datetime:
    try:
        return datetime.fromisoformat(time)
    except ValueError as error:
        raise InputError(f"{key}:{time} must be a date such as 2025-09-01, as {name} has dates.") from error
