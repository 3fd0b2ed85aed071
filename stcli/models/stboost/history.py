"""What STBoost's features read beyond the latest slots: sums of residuals, and the same slots on earlier days."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stcli.data.arrays import (
    compute_signed_root,
)
from stcli.data.time_index import TimeIndex
from stcli.preprocessing.baseline import (
    DayCalendar,
)
from stcli.preprocessing.scaling import LEVEL_OFFSET

SIMILARITY_SLOTS = 3
"""The similarity of an earlier day is measured over this many slots before the origin."""
_NEAREST_DAYS = 14


@dataclass(frozen=True)
class ResidualHistory:
    """The (time, column) forward-filled residuals and baseline from the slot `start` on."""

    start: int
    residuals: np.ndarray
    baseline: np.ndarray
    magnitude: np.ndarray

    @cached_property
    def cumulative_sums(self) -> np.ndarray:
        """The (term, time + 1, column) sums of the residuals, their magnitudes and the levels."""
        terms = np.stack(
            [self.residuals, np.abs(self.residuals), np.abs(self.baseline) + LEVEL_OFFSET * self.magnitude]
        )
        return np.cumulative_sum(terms, axis=1, dtype=np.float64, include_initial=True)

    def compute_day_ratios(self, origins: np.ndarray, day_count: int, slots_per_day: int) -> np.ndarray:
        """Return (day, residual or magnitude, origin, column) sums over those of the level, NaN before the series."""
        boundaries = (origins - slots_per_day * np.arange(day_count + 1)[:, None]).clip(0) - self.start
        sums = -np.diff(self.cumulative_sums[:, boundaries], axis=1).astype(np.float32)
        return (sums[:2] / np.where(sums[2] > 0, sums[2], np.nan)).swapaxes(0, 1)


class EarlierDays:
    """The same slots of day on earlier days. Arrays are (day lag, pair, column)."""

    def __init__(
        self, values: np.ndarray, clock: TimeIndex, calendar: DayCalendar, origins: np.ndarray, targets: np.ndarray
    ) -> None:
        shifts = calendar.lags[:, None] * clock.slots_per_day
        slots = np.array([targets, *(origins - lag for lag in range(1, SIMILARITY_SLOTS + 1))])
        values = values[(slots[:, None] - shifts).clip(0)]
        self.is_valid = (origins - shifts >= SIMILARITY_SLOTS)[..., None] & ~np.isnan(values).any(0)
        np.copyto(values, 0, where=~self.is_valid)
        self.at_target = values[0]
        self.before_origin = values[1:]
        masks = calendar.match_days(clock.get_day_numbers(targets))
        self.is_same_type, self.is_same_status = (mask.T[..., None] & self.is_valid for mask in masks)
        is_whole_weeks = calendar.lags % clock.days_per_week == 0
        self.is_same_weekday = self.is_same_status & is_whole_weeks[:, None, None]

    def iter_mean_residuals(self, last: np.ndarray, baselines: np.ndarray, magnitude: float) -> Iterator[np.ndarray]:
        """Yield (at target or before origin, pair, column) means minus `baselines`, for four weightings of the days.

        They are by similarity to the `last` values, and uniform over the nearest days of each mask.
        """
        counts = ((self.is_same_type, 3), (self.is_same_status, 10), (self.is_same_weekday, 4))
        uniform = [(mask & (mask.cumsum(0, dtype=np.int8) <= count)).astype(np.float32) for mask, count in counts]
        values = np.stack([self.at_target, self.before_origin[0]])
        for weights in (self._compute_similarity(last, magnitude), *uniform):
            yield _average_days(weights, values, baselines) - baselines

    def iter_nearest_residuals(self, baseline: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the values at the target's slot minus `baseline`, for the nearest days by status and by weekday."""
        for mask, count in ((self.is_same_status, 3), (self.is_same_weekday, 1), (self.is_same_weekday, 2)):
            mask = mask[:_NEAREST_DAYS]
            weights = (mask & (mask.cumsum(0, dtype=np.int8) <= count)).astype(np.float32)
            yield _average_days(weights, self.at_target[:_NEAREST_DAYS], baseline) - baseline

    def compute_mean_deviation(self, baseline: np.ndarray) -> np.ndarray:
        """Return the mean absolute deviation from `baseline` of the last 10 days, where the workday status matches."""
        return _average_days(self.is_same_status[:10].astype(np.float32), np.abs(self.at_target[:10] - baseline), 0)

    def _compute_similarity(self, last: np.ndarray, magnitude: float) -> np.ndarray:
        """Invert the column's distance plus half the mean one. Square roots stabilize the variance of counts."""
        distance = ((compute_signed_root(self.before_origin) - compute_signed_root(last[:, None])) ** 2).sum(0)
        distance = distance * self.is_valid / magnitude
        distance += 0.5 * distance.sum(2, keepdims=True) / self.is_valid.sum(2, np.float32, keepdims=True).clip(1)
        return self.is_valid / (distance * (2 - self.is_same_status.astype(np.float32)) + 1e-6) ** 2


def _average_days(weights: np.ndarray, values: np.ndarray, default: np.ndarray | float) -> np.ndarray:
    total = weights.sum(0)
    return np.where(total > 0, np.einsum("dpc,...dpc->...pc", weights, values) / total.clip(1e-30), default)
