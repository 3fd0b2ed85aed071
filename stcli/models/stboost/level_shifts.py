"""Detection of level shifts beyond the trained range, which trees and clipping would hide."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stcli.data.arrays import get_fill_limit, iter_chunk_slices
from stcli.data.series import TimeSeries
from stcli.preprocessing.seasonality import DayType, SeasonalProfile, compute_fixed_profile

_FIT_DAYS = 56
_MIN_PROFILE_FRACTION = 0.2
"""Of a column's mean profile. The ratios of slots with a lower profile are too noisy to use."""
_MAX_RATIO = 10_000
"""A higher ratio is a faulty counter, however long it lasts."""
_TAIL_FRACTION = 0.01
_BOUND_POWER = 3
_MARGIN = 1.35
"""The bounds are the most extreme training days' ratios to this power, widened by this factor.

The trees and the ridge follow shifts well beyond those that they were fitted on, and do so better than a rescaling.
"""
_MAX_UPPER_BOUND = 6
"""Beyond this ratio, a node's daily peaks would be clipped as outliers."""
_MIN_RUN_LENGTH = 3
_MIN_AGREEMENT = 0.85
"""The fraction of a day's ratios that must lie on the same side of the bounds as the latest."""


@dataclass(frozen=True)
class LevelShiftDetector:
    """A ratio is a value divided by its column's seasonal profile. A shift is a day of ratios outside `bounds`."""

    profile: np.ndarray
    """(day type, slot of day, node, channel)"""
    bounds: np.ndarray
    """(lower or upper, node, channel)"""

    @classmethod
    def fit(cls, series: TimeSeries) -> Self:
        """Fit the profile and the bounds on the last `_FIT_DAYS` of `series`."""
        from scipy.ndimage import maximum_filter1d, minimum_filter1d  # on use: forecasting does not need them

        series = series.slice_time(max(0, len(series) - _FIT_DAYS * series.clock.slots_per_day), len(series))
        profile = compute_fixed_profile(series)
        profile[: DayType.OFF] = profile[: DayType.OFF].mean(0)  # the median of a few Mondays alone is noisy
        is_idle = ~(np.fmax.reduce(series.values, initial=0) > 0)
        profile = np.where(is_idle, profile.mean(2, keepdims=True), profile)  # in case such a node opens later
        divisors = _get_divisors(profile)
        ratios = _compute_ratios(series, divisors)
        bounds = np.ones((2, *profile.shape[2:]), np.float32)
        for (node, channel), run_length in np.ndenumerate(_get_run_lengths(divisors)):
            known = ratios[~np.isnan(ratios[:, node, channel]), node, channel]
            if len(known) >= run_length:
                lower = np.quantile(maximum_filter1d(known, run_length), _TAIL_FRACTION)
                upper = np.quantile(minimum_filter1d(known, run_length), 1 - _TAIL_FRACTION)
                bounds[:, node, channel] = min(lower, 1), max(upper, 1)
        bounds **= _BOUND_POWER
        bounds[0] = np.where(is_idle, 0, bounds[0] / _MARGIN)
        bounds[1] = np.where(is_idle, _MAX_UPPER_BOUND, np.minimum(bounds[1] * _MARGIN, _MAX_UPPER_BOUND))
        return cls(profile, bounds)

    def normalize(self, series: TimeSeries) -> tuple[TimeSeries, np.ndarray]:
        """Return the series divided by its levels, and those (time, node, channel) levels, which are 1 without a shift.

        A slot's level reads no later slot.
        """
        divisors = _get_divisors(self.profile)
        ratios = _compute_ratios(series, divisors)
        sides = (ratios > self.bounds[1]).view(np.int8) - (ratios < self.bounds[0]).view(np.int8)
        max_age = get_fill_limit(series.clock.slots_per_day)
        levels = np.ones_like(ratios)
        for (node, channel), run_length in np.ndenumerate(_get_run_lengths(divisors)):
            column = np.s_[:, node, channel]
            _set_levels(levels[column], ratios[column], sides[column], run_length, max_age)
        values = np.divide(series.values, levels, out=np.full_like(levels, np.nan), where=levels > 0)
        return replace(series, values=values), levels

    def predict(self, series: TimeSeries, targets: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Return the profile at the (origin, step) `targets`, times each origin's (node, channel) `levels`."""
        return SeasonalProfile(series, self.profile, None, targets.shape[1])[targets] * levels[:, None]


def _get_divisors(profile: np.ndarray) -> np.ndarray:
    """Return the profile with NaN where a ratio to it is not used."""
    is_usable = (profile > _MIN_PROFILE_FRACTION * profile.mean((0, 1))) & (profile.min((0, 1)) >= 0)
    return np.where(is_usable, profile, np.nan)


def _get_run_lengths(divisors: np.ndarray) -> np.ndarray:
    """Return (node, channel): the number of ratios in a day."""
    return np.maximum((~np.isnan(divisors)).sum(1).max(0), _MIN_RUN_LENGTH)


def _compute_ratios(series: TimeSeries, divisors: np.ndarray) -> np.ndarray:
    profile = SeasonalProfile(series, divisors, recent_days=None, horizon=0)
    ratios = np.empty_like(series.values)
    for chunk in iter_chunk_slices(len(series), divisors[0, 0].size):
        ratios[chunk] = series.values[chunk] / profile[np.r_[chunk]]
    ratios[(ratios < 0) | (ratios > _MAX_RATIO)] = np.nan
    return ratios


def _set_levels(levels: np.ndarray, ratios: np.ndarray, sides: np.ndarray, run_length: int, max_age: int) -> None:
    """Set `levels` to the median of the last `run_length` known ratios, where those lie on one side of the bounds.

    `sides` is 1 above the bounds and -1 below. A level carries over slots without a ratio for at most `max_age` slots.
    """
    known = np.flatnonzero(~np.isnan(ratios))
    side_sums = np.cumulative_sum(sides[known], dtype=np.int32, include_initial=True)
    agreement = (side_sums[run_length:] - side_sums[:-run_length]) * sides[known[run_length - 1 :]]
    run_starts = np.flatnonzero(agreement >= _MIN_AGREEMENT * run_length)
    if not len(run_starts):
        return
    medians = np.median(sliding_window_view(ratios[known], run_length)[run_starts], axis=1)
    next_slots = np.append(known, len(ratios))[run_starts + run_length]
    for end, stop, median in zip(known[run_starts + run_length - 1], next_slots, medians, strict=True):
        levels[end : min(stop, end + max_age + 1)] = median
