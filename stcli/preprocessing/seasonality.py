"""Calendar features, day types, and seasonal profiles: each node's median by day type and slot of day.

The calendar is known in advance, so `slots` may lie beyond the end of the series.
"""

import math
from calendar import SATURDAY
from enum import IntEnum

import numpy as np

from stcli.data.arrays import coalesce, compute_nanmedian, compute_node_means, has_missing_values, iter_chunk_slices
from stcli.data.series import TimeSeries
from stcli.data.time_index import DAY

_WEEKDAY_TYPES = ("make-up", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun", "holiday")


class DayType(IntEnum):
    """Days that share a seasonal profile. Holidays count as days off, and make-up workdays as midweek."""

    MONDAY = 0
    MIDWEEK = 1
    FRIDAY = 2
    OFF = 3
    """A day off before another, such as a Saturday."""
    LAST_OFF = 4
    """A day off before a workday, such as a Sunday."""


def compute_calendar_features(series: TimeSeries, slots: np.ndarray) -> np.ndarray:
    """Return (slot, feature): the time of day, its sine and cosine, and whether the day and the next are workdays."""
    times = series.clock.get_times(slots)
    time_of_day = (times - times.astype("datetime64[D]")) / np.timedelta64(1, "D")
    angle = 2 * np.pi * time_of_day
    workdays = [_get_workday_mask(series, slots, day_offset) for day_offset in (0, 1)]
    return np.stack([time_of_day, np.sin(angle), np.cos(angle), *workdays], axis=-1).astype(np.float32)


def _get_workday_mask(series: TimeSeries, slots: np.ndarray, day_offset: int = 0) -> np.ndarray:
    """Return whether the day `day_offset` days after that of each slot is a workday."""
    return series.are_workdays(series.clock.get_days(slots) + day_offset * DAY)


def find_seen_weekdays(series: TimeSeries, slots: np.ndarray) -> np.ndarray:
    """Return a (day off or workday, weekday) mask of each weekday's most frequent status in `slots`. Monday is 0."""
    counts = np.zeros((2, 7), int)
    np.add.at(counts, (_get_workday_mask(series, slots).astype(int), series.clock.get_weekdays(slots)), 1)
    return (counts > 0) & (counts == counts.max(0))


def encode_weekdays(series: TimeSeries, slots: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Return the (slot, 7) one-hot weekdays.

    A weekday that was not `seen` with its workday status, such as a Tuesday off, is the mean of those that were.
    """
    status = _get_workday_mask(series, slots).astype(int)
    weekday = series.clock.get_weekdays(slots)
    fallback = np.where(seen.any(1, keepdims=True), seen, seen.any(0) | ~seen.any())[status]
    weights = np.where(seen[status, weekday][:, None], np.eye(7, dtype=bool)[weekday], fallback)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def classify_days(
    is_workday: np.ndarray, is_next_workday: np.ndarray, is_monday: np.ndarray, is_friday: np.ndarray
) -> np.ndarray:
    """Return the `DayType` of each day. A workday that counts as both a Monday and a Friday is a Friday."""
    conditions = [~is_workday & is_next_workday, ~is_workday, is_friday, is_monday]
    return np.select(conditions, [DayType.LAST_OFF, DayType.OFF, DayType.FRIDAY, DayType.MONDAY], DayType.MIDWEEK)


def get_day_types(series: TimeSeries, slots: np.ndarray) -> np.ndarray:
    """Return the `DayType` of each slot, with the Mondays and Fridays of the calendar."""
    days = series.clock.get_days(slots)
    is_monday, is_friday = (np.is_busday(days, weekmask=weekday) for weekday in ("Mon", "Fri"))
    return classify_days(series.are_workdays(days), series.are_workdays(days + DAY), is_monday, is_friday)


def _get_weekday_types(series: TimeSeries, slots: np.ndarray) -> np.ndarray:
    is_workday = _get_workday_mask(series, slots)
    weekday = series.clock.get_weekdays(slots)
    exception = np.where(is_workday, _WEEKDAY_TYPES.index("make-up"), _WEEKDAY_TYPES.index("holiday"))
    return np.where(is_workday == (weekday < SATURDAY), _WEEKDAY_TYPES.index("Mon") + weekday, exception)


_DAY_GROUPINGS = {
    "kind": (get_day_types, len(DayType), DayType.OFF),
    "weekday": (_get_weekday_types, len(_WEEKDAY_TYPES), _WEEKDAY_TYPES.index("Sat")),
}
"""By `profile_by`: the classifier of slots, the number of types, and the type from which on they are days off."""


def get_day_starts(series: TimeSeries, extra_slots: int) -> np.ndarray:
    """Return the first slot of each day, up to `extra_slots` past the series. The first may be negative."""
    return np.arange(-series.clock.offset, len(series) + extra_slots, series.clock.slots_per_day)


def compute_fixed_profile(series: TimeSeries, profile_by: str = "kind") -> np.ndarray:
    """Return the (day type, slot of day, node, channel) medians over the whole series.

    A day type that the series lacks falls back to all workdays or all days off, and then to all days.
    """
    get_types, type_count, first_off_type = _DAY_GROUPINGS[profile_by]
    day_types = get_types(series, get_day_starts(series, 0))
    profile = np.full((type_count, series.clock.slots_per_day, *series.values.shape[1:]), np.nan, np.float32)
    for chunk in iter_chunk_slices(profile.shape[1], len(day_types) * profile[0, 0].size):
        values = _gather_days(series, np.arange(len(day_types)), np.r_[chunk])
        for day_type, medians in enumerate(profile[:, chunk]):
            is_same_status = (day_types >= first_off_type) == (day_type >= first_off_type)
            for mask in (day_types == day_type, is_same_status, day_types >= 0):
                if has_missing_values(medians):
                    medians[:] = coalesce(medians, compute_nanmedian(values[mask]))
    return coalesce(profile, compute_node_means(series.values)) if has_missing_values(profile) else profile


class SeasonalProfile:
    """A lazy (slot, node, channel) array that starts at slot `start` and ends one horizon past the series.

    With `recent_days`, a value is the median of that many earlier days of the same type within as many weeks, or the
    `fixed` profile if there is none. Those days lie at least a horizon back, so they precede the forecast origin.
    The medians are averaged over `smoothing_radius` slots of the same day on each side.
    """

    def __init__(
        self,
        series: TimeSeries,
        fixed: np.ndarray,
        recent_days: int | None,
        horizon: int,
        profile_by: str = "kind",
        start: int = 0,
        smoothing_radius: int = 0,
    ) -> None:
        self._series = series
        self._fixed = fixed
        self._recent_days = recent_days
        self._slot_offset = start + series.clock.offset
        self._day_types = _DAY_GROUPINGS[profile_by][0](series, get_day_starts(series, horizon))
        self._min_day_lag = math.ceil((horizon + smoothing_radius) / series.clock.slots_per_day)
        self._smoothing_radius = smoothing_radius

    def __getitem__(self, slots: np.ndarray) -> np.ndarray:
        days, slots_of_day = np.divmod(slots + self._slot_offset, self._fixed.shape[1])
        if not (self._recent_days and days.size):
            return self._fixed[self._day_types[days], slots_of_day]
        unique_days, indices = np.unique(days, return_inverse=True)
        medians = [self._compute_recent_median(day, self._recent_days) for day in unique_days.tolist()]
        return np.stack(medians)[indices, slots_of_day]

    def get_rows(self, slots: np.ndarray) -> np.ndarray:
        """Return the index of each slot in the fixed profile, with its first two axes flattened."""
        days, slots_of_day = np.divmod(slots + self._slot_offset, self._fixed.shape[1])
        return self._day_types[days] * self._fixed.shape[1] + slots_of_day

    def _compute_recent_median(self, day: int, day_count: int) -> np.ndarray:
        stop = day - self._min_day_lag + 1
        days = np.arange(max(0, stop - 7 * day_count), stop)
        days = days[self._day_types[days] == self._day_types[day]][-day_count:]
        values = _gather_days(self._series, days, np.arange(self._fixed.shape[1]))
        medians = coalesce(compute_nanmedian(values), self._fixed[self._day_types[day]])
        if not self._smoothing_radius:
            return medians
        offsets = np.arange(-self._smoothing_radius, self._smoothing_radius + 1)[:, None]
        return medians[(np.arange(len(medians)) + offsets).clip(0, len(medians) - 1)].mean(0)


def get_profile_context_length(recent_days: int | None, horizon: int, slots_per_day: int) -> int:
    """Return the number of earlier slots that the profile of a slot can read."""
    return (7 * recent_days + 1) * slots_per_day + horizon if recent_days else 0


def reshape_by_day(series: TimeSeries, extra_slots: int) -> np.ndarray:
    """Return a (day, slot of day, node, channel) copy, padded with NaN to whole days that hold `extra_slots` more."""
    clock = series.clock
    padding = extra_slots + -(clock.offset + len(series) + extra_slots) % clock.slots_per_day
    padded = np.pad(series.values, [(clock.offset, padding), (0, 0), (0, 0)], constant_values=np.nan)
    return padded.reshape(-1, clock.slots_per_day, *padded.shape[1:])


def _gather_days(series: TimeSeries, days: np.ndarray, slots_of_day: np.ndarray) -> np.ndarray:
    """Return (day, slot of day, node, channel) values, which are NaN outside the series."""
    slots = days[:, None] * series.clock.slots_per_day + slots_of_day - series.clock.offset
    values = series.values[slots.clip(0, len(series) - 1)]
    values[(slots < 0) | (slots >= len(series))] = np.nan
    return values
