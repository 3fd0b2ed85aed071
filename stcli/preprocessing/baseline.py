"""The seasonal baseline of STBoost and STMixer: each slot's median over recent days of the same type."""

import math
from dataclasses import replace

import numpy as np

from stcli.data.arrays import coalesce, compute_nanmedian, has_missing_values
from stcli.data.series import TimeSeries
from stcli.data.time_index import DAY
from stcli.preprocessing.covariates import CovariateEncoder, EncodedCovariates
from stcli.preprocessing.seasonality import classify_days, get_day_starts, reshape_by_day

LOOKBACK_DAYS = 56
MIN_BASELINE_DAYS = 3
"""A day type with fewer days is supplemented by days with the same workday status."""
SMOOTHING_MINUTES = 30
"""The radius of the baseline's moving average. Short slots are noisy, and adjacent ones are highly correlated."""


class DayCalendar:
    """The type and workday status of each day, from the first day of a series to that of its last target."""

    def __init__(self, series: TimeSeries, horizon: int) -> None:
        minutes = series.clock.slot_minutes
        self.smoothing_radius = SMOOTHING_MINUTES // minutes if minutes < SMOOTHING_MINUTES else 0
        extra_slots = horizon + self.smoothing_radius
        dates = series.clock.get_days(get_day_starts(series, extra_slots))
        workdays = series.are_workdays(np.r_[dates - DAY, dates, dates + DAY])
        previous, self.is_workday, following = workdays.reshape(3, -1)
        self.day_types = classify_days(self.is_workday, following, is_monday=~previous, is_friday=~following)
        """The day before a holiday counts as a Friday, and the day after it as a Monday."""
        min_lag = math.ceil(extra_slots / series.clock.slots_per_day)
        self.lags = np.arange(min_lag, min_lag + max(1, min(LOOKBACK_DAYS, len(dates) - min_lag)))
        """The ascending lags in days at which a target's slot precedes the origin at every step."""

    def match_days(self, days: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return (day, lag) masks of the earlier days with the same day type, and with the same workday status."""
        earlier = days[:, None] - self.lags
        is_same_type = self.day_types[earlier.clip(0)] == self.day_types[days, None]
        is_same_status = self.is_workday[earlier.clip(0)] == self.is_workday[days, None]
        return is_same_type & (earlier >= 0), is_same_status & (earlier >= 0)


def compute_baseline(series: TimeSeries, horizon: int, fill_values: np.ndarray, day_count: int) -> np.ndarray:
    """Return the (time, node, channel) medians of `day_count` days of the same type, to one horizon past the series.

    Only earlier days are read, so the baseline's errors on training slots are out of sample.
    """
    calendar = DayCalendar(series, horizon)
    radius = calendar.smoothing_radius
    values = reshape_by_day(series, horizon + radius)
    same_type, same_status = calendar.match_days(np.arange(len(values)))
    for day in reversed(range(len(values))):  # in reverse, so that each day can be overwritten in place
        earlier = day - calendar.lags
        candidates = np.r_[earlier[same_type[day]], earlier[same_status[day] & ~same_type[day]]]
        count = min(day_count, max(same_type[day].sum(), MIN_BASELINE_DAYS))
        values[day] = compute_nanmedian(values[candidates[:count]])
        if has_missing_values(values[day]):
            masks = (same_status[day], earlier >= 0)
            fallbacks = (compute_nanmedian(values[earlier[mask][:day_count]]) for mask in masks)
            values[day] = coalesce(values[day], *fallbacks, fill_values)
    baseline = values.reshape(-1, *fill_values.shape)
    slots = series.clock.offset + np.arange(len(series) + horizon)
    for chunk in reversed(np.array_split(slots, len(values))):  # in place too: a mean overwrites the last slot it reads
        baseline[chunk + radius] = baseline[(chunk + np.arange(-radius, radius + 1)[:, None]).clip(0)].mean(0)
    return baseline[slots[0] + radius :][: len(slots)]


def encode_covariate_deviations(
    encoder: CovariateEncoder, series: TimeSeries, horizon: int, day_count: int
) -> EncodedCovariates:
    """Encode the covariates, and subtract their baselines: the values' baseline already holds their usual effect."""

    def subtract_baseline(features: np.ndarray) -> np.ndarray:
        if features.size:
            history = replace(series, values=features[: len(series)])
            features -= compute_baseline(history, horizon, np.zeros_like(features[0]), day_count)[: len(features)]
        return features

    past, known, static = encoder.transform(series, horizon)
    return EncodedCovariates(subtract_baseline(past), subtract_baseline(known), static)


def get_baseline_context_length(horizon: int, slots_per_day: int) -> int:
    """Return the number of earlier slots that the baseline of a slot can read."""
    min_lag = horizon + SMOOTHING_MINUTES + slots_per_day  # an upper bound, because a slot lasts at least a minute
    return min_lag + LOOKBACK_DAYS * slots_per_day
