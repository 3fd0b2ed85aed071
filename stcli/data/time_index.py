"""Map slots to timestamps, including where some hours or weekdays have no slots; and identify workdays."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass, replace
from datetime import datetime, timedelta, timezone, tzinfo
from typing import Any, Self
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import ArrayLike

from stcli.data.settings import SeriesReaderConfig
from stcli.errors import InputError

DAY_MINUTES = 1440
MINUTE = np.timedelta64(1, "m")
DAY = np.timedelta64(1, "D")
EVERY_WEEKDAY = "1111111"
MONDAY_TO_FRIDAY = "1111100"
_STORED_KEYS = (
    "first_day", "slot_minutes", "slots_per_day", "day_start", "offset", "timezone", "utc_offset", "weekmask"
)  # fmt: skip
"""The JSON keys of the fields of `TimeIndex`, in order."""
_OMITTED_ITEMS = (("utc_offset", None), ("weekmask", EVERY_WEEKDAY))


def convert_to_local(moment: datetime, zone: tzinfo | None) -> datetime:
    """Return `moment` as a naive time in `zone`. It is taken as written if either side lacks an offset."""
    return (moment.astimezone(zone) if moment.tzinfo and zone else moment).replace(tzinfo=None)


@dataclass(frozen=True)
class TimeIndex:
    """The regular time slots of a series, numbered from 0."""

    first_day: str
    """ISO date."""
    slot_minutes: int
    slots_per_day: int
    day_start: int = 0
    """Minutes from midnight to each day's first slot."""
    offset: int = 0
    """Slots from the start of the first day to slot 0."""
    timezone: str | None = None
    """Times are local, so every day has the same slots. The zone tells which of them daylight saving skips."""
    utc_offset: int | None = None
    """Minutes, if the timestamps state one constant offset and `timezone` is not set."""
    weekmask: str = EVERY_WEEKDAY
    """The weekdays that have slots, Monday first, as in `numpy.busday_offset`."""

    @property
    def days_per_week(self) -> int:
        """The number of weekdays that have slots."""
        return self.weekmask.count("1")

    @property
    def tzinfo(self) -> tzinfo | None:
        """The mapping from instants to the local times of the slots; None if it is unknown."""
        if self.timezone:
            return ZoneInfo(self.timezone)
        return None if self.utc_offset is None else timezone(timedelta(minutes=self.utc_offset))

    @classmethod
    def from_frequency(cls, start: np.datetime64, slot_minutes: float) -> Self:
        """Create an index of 24-hour days whose slot 0 begins at `start`."""
        if slot_minutes < 1 or slot_minutes % 1 or DAY_MINUTES % slot_minutes:
            raise InputError(f"A slot should be a whole number of minutes that divides a day, not {slot_minutes:g}.")
        day = start.astype("datetime64[D]")
        minutes = int(slot_minutes)
        offset, day_start = divmod(int((start - day) // MINUTE), minutes)
        return cls(str(day), minutes, DAY_MINUTES // minutes, day_start, offset)

    def validate(self) -> Self:
        """Return `self`. Raise `InputError` if the slots of a day exceed 24 hours."""
        if self.slots_per_day * self.slot_minutes > DAY_MINUTES:
            raise InputError(f"slots_per_day:{self.slots_per_day} of {self.slot_minutes} minutes is more than a day.")
        return self

    def get_day_numbers(self, slots: ArrayLike) -> np.ndarray:
        """Return the service day of each slot, counted from 0."""
        return (np.asarray(slots) + self.offset) // self.slots_per_day

    def get_days(self, slots: ArrayLike) -> np.ndarray:
        """Return the date of each slot's service day."""
        return np.busday_offset(self.first_day, self.get_day_numbers(slots), "forward", self.weekmask)

    def get_weekdays(self, slots: ArrayLike) -> np.ndarray:
        """Return the weekday of each slot's service day. Monday is 0."""
        return (self.get_days(slots) - np.datetime64("1970-01-05")).astype(int) % 7

    def slots_of_day(self, slots: ArrayLike) -> np.ndarray:
        """Return the index of each of `slots` within its service day, in the same shape."""
        return (np.asarray(slots) + self.offset) % self.slots_per_day

    def get_times(self, slots: ArrayLike) -> np.ndarray:
        """Return the start of each slot as datetime64[s]. Slots may lie beyond the data."""
        minutes = self.day_start + self.slots_of_day(slots) * self.slot_minutes
        return (self.get_days(slots) + minutes.astype("timedelta64[m]")).astype("datetime64[s]")

    def locate_times(self, times: np.ndarray | np.datetime64) -> tuple[np.ndarray, np.ndarray]:
        """Return the slot that contains each time, or else the next slot; and whether the time lies within a slot."""
        minutes = (times - np.datetime64(self.first_day)) // MINUTE - self.day_start
        days, slot_of_day = np.divmod(minutes, DAY_MINUTES)
        slot_of_day //= self.slot_minutes
        is_in_service = slot_of_day < self.slots_per_day
        if self.weekmask != EVERY_WEEKDAY:
            dates = np.datetime64(self.first_day) + days
            service_dates = np.busday_offset(dates, 0, roll="forward", weekmask=self.weekmask)
            days = np.busday_count(self.first_day, service_dates, weekmask=self.weekmask)
            is_in_service = is_in_service & (dates == service_dates)
            slot_of_day = slot_of_day * (dates == service_dates)
        return days * self.slots_per_day + np.minimum(slot_of_day, self.slots_per_day) - self.offset, is_in_service

    def locate_time(self, moment: datetime) -> int:
        """Return the slot that holds `moment`, or else the next slot."""
        return int(self.locate_times(np.datetime64(convert_to_local(moment, self.tzinfo)))[0])

    def is_nonexistent(self, times: np.ndarray) -> np.ndarray:
        """Return whether each local time is skipped at the start of daylight saving."""
        return self._is_localized_to_nat(times, ambiguous=np.ones(len(times), bool), nonexistent="NaT")

    def is_ambiguous(self, times: np.ndarray) -> np.ndarray:
        """Return whether each local time occurs twice at the end of daylight saving."""
        return self._is_localized_to_nat(times, ambiguous="NaT", nonexistent="shift_forward")

    def is_skipped(self, slots: np.ndarray) -> np.ndarray:
        """Return whether each slot is skipped entirely at the start of daylight saving."""
        starts = self.get_times(slots)
        return self.is_nonexistent(starts) & self.is_nonexistent(starts + np.timedelta64(self.slot_minutes - 1, "m"))

    def _is_localized_to_nat(self, times: np.ndarray, **policy: Any) -> np.ndarray:
        if self.timezone is None:
            return np.zeros(len(times), bool)
        import pandas as pd  # a slow import

        return pd.DatetimeIndex(times).tz_localize(self.timezone, **policy).isna()

    def format_timestamp(self, slot: int) -> str:
        """Format the start of `slot` as YYYY-MM-DD hh:mm."""
        return str(self.get_times(slot))[:16].replace("T", " ")

    def shift(self, slot: int) -> Self:
        """Return the index that begins at `slot`."""
        return replace(self, first_day=str(self.get_days(slot)), offset=int(self.slots_of_day(slot)))

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form. It omits an unset `utc_offset` and `weekmask`, which keeps data hashes stable."""
        return dict(item for item in zip(_STORED_KEYS, astuple(self), strict=True) if item not in _OMITTED_ITEMS)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Read the stored form."""
        stored = {"timezone": None} | dict(_OMITTED_ITEMS) | stored
        return cls(*(stored[key] for key in _STORED_KEYS))

    def subdivide(self, count: int) -> Self:
        """Return the index that `resample(count)` turns into this one."""
        minutes = self.slot_minutes // count
        return replace(self, slot_minutes=minutes, slots_per_day=self.slots_per_day * count, offset=self.offset * count)

    def resample(self, count: int) -> Self:
        """Return the index whose slots each span `count` of these."""
        if self.slots_per_day % count:
            divisors = ", ".join(str(n) for n in range(1, self.slots_per_day + 1) if self.slots_per_day % n == 0)
            raise InputError(
                f"MergeIndex:{count} does not divide the {self.slots_per_day} slots a day of this data, "
                f"which are {self.slot_minutes} minutes long.\n"
                f"UCTB's values assume five-minute files. Here MergeIndex can be {divisors}."
            )
        if self.offset % count:
            start = self.format_timestamp(0)
            raise InputError(f"The data starts at {start}, in the middle of a slot of MergeIndex:{count}.")
        slots_per_day = self.slots_per_day // count
        minutes = self.slot_minutes * count
        return replace(self, slot_minutes=minutes, slots_per_day=slots_per_day, offset=self.offset // count)


def apply_service_hours(clock: TimeIndex, config: SeriesReaderConfig) -> TimeIndex:
    """Apply `slot` and `day_start` to the index that a file defines. Its slots per day are kept."""
    if config.slots_per_day not in (None, clock.slots_per_day):
        raise InputError(f"The file has {clock.slots_per_day} slots a day, not slots_per_day:{config.slots_per_day}.")
    minutes = config.slot or clock.slot_minutes
    day_start = clock.day_start if config.day_start_minutes is None else config.day_start_minutes
    if (minutes, day_start) == (clock.slot_minutes, clock.day_start):
        return clock
    if minutes * clock.slots_per_day >= DAY_MINUTES:
        raise InputError(
            f"slot and day_start describe days shorter than 24 hours, but {clock.slots_per_day} slots of {minutes} "
            "minutes leave no night.\nTo join slots into longer ones, use MergeIndex."
        )
    # A file that starts at midnight, or at any time before opening, starts with the day's first slot.
    since_opening = max(0, clock.day_start + clock.offset * clock.slot_minutes - day_start)
    return replace(clock, slot_minutes=minutes, day_start=day_start, offset=since_opening // minutes)


def are_workdays(days: np.ndarray, region: str | None, overrides: Mapping[str, bool] | None = None) -> np.ndarray:
    """Return whether each day is a workday: by `overrides` (ISO dates), else by `region`, else Monday to Friday."""
    is_workday = np.is_busday(days) if region is None else _are_regional_workdays(days, region)
    if not overrides:
        return is_workday
    dates = np.array(list(overrides), "datetime64[D]")
    flags = np.array(list(overrides.values()))
    return (is_workday | np.isin(days, dates[flags])) & ~np.isin(days, dates[~flags])


def _are_regional_workdays(days: np.ndarray, region: str) -> np.ndarray:
    """Apply the region's weekend, public holidays and make-up workdays."""
    import holidays  # a slow import

    distinct, inverse = np.unique(days, return_inverse=True)
    dates = distinct.tolist()
    country, _, subdivision = region.upper().partition("-")
    try:
        calendar = holidays.country_holidays(country, subdivision or None, years={date.year for date in dates})
    except NotImplementedError as error:
        subdivisions = holidays.list_supported_countries().get(country)
        hint = "Give an ISO 3166 code such as CN, US-NY or AU-VIC, a table, or null."
        if subdivisions is not None:
            hint = f"Give holidays:{country}, whose subdivisions are: {', '.join(subdivisions) or 'none'}."
        raise InputError(f"holidays:{region} is not known. {hint}") from error
    return np.array([calendar.is_working_day(date) for date in dates])[inverse]
