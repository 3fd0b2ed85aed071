"""The online part of conformal intervals: half-widths that follow the errors known before each origin."""

from typing import NamedTuple

import numpy as np

from stcli.models.error_scale import DriftTracker, ErrorScale
from stcli.tasks.forecasts import SeriesForecast

_DISCOUNT_POWER = 0.37
_MAX_DISCOUNT = 3
"""In a pool, large expected errors are scaled down and small ones up. That narrows the mean width at equal coverage."""
_SHARED_GAIN = 0.1
SINGLE_GAIN = 0.04
"""Change of the log half-width per unit of excess miss rate. One column's misses are noisier than a group's."""
DAILY_TOTAL_GAIN = 0.3
"""`SINGLE_GAIN` for totals of a day or more, which would otherwise take months to adapt."""
_GUARD_GAIN = 0.02
_GUARD_MISS_RATIO = 1.8
"""A column of a group is widened individually while it misses more than this multiple of its miss rate."""
_DELAY_POWER = 0.25
"""Gains fall with the horizon to this power: the misses of later steps are known late, so feedback overshoots."""
_MAX_UPDATES_PER_ORIGIN = 24
"""More slots than this between two origins share the weight of this many, for the same reason."""
_LOG_CORRECTION_RANGE = (-1, 2)


def flatten_columns(values: np.ndarray) -> np.ndarray:
    """Reshape (origin, step, node, channel) to (origin, step, column)."""
    return values.reshape(*values.shape[:2], values.shape[2] * values.shape[3])


class CoverageFeedback:
    """Adaptive conformal inference on the log half-width, which steers each group of columns toward `miss_rates`.

    A target is missed if its error exceeds `multipliers` times its half-width, by however much.
    """

    def __init__(
        self, groups: np.ndarray, multipliers: np.ndarray, miss_rates: np.ndarray, horizon: int, single_gain: float
    ) -> None:
        _, self._groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        self._multipliers = multipliers
        self._miss_rates = miss_rates
        damping = horizon**-_DELAY_POWER
        self._group_gains = damping * np.where(sizes > 1, _SHARED_GAIN, single_gain) / sizes
        self._guard_gains = damping * _GUARD_GAIN * (sizes[self._groups] > 1)
        self._group_logs = np.zeros(len(sizes))
        self._guard_logs = np.zeros(len(groups))

    def get_corrections(self) -> np.ndarray:
        """Return the (column,) factors of the next half-widths."""
        return np.exp(self._group_logs[self._groups] + self._guard_logs)

    def update(self, errors: np.ndarray, half_widths: np.ndarray, weight: float) -> None:
        """Add the (step, column) errors of one slot, with the half-widths on their side."""
        limits = self._multipliers * half_widths
        is_checked = ~np.isnan(errors) & (limits > 0)
        misses = (is_checked & (np.abs(errors) > limits)).sum(0) * (weight / len(errors))
        allowed = self._miss_rates * is_checked.sum(0) * (weight / len(errors))
        group_logs = self._group_logs + self._group_gains * np.bincount(self._groups, misses - allowed)
        self._group_logs = group_logs.clip(*_LOG_CORRECTION_RANGE)
        self._guard_logs = (self._guard_logs + self._guard_gains * (misses - _GUARD_MISS_RATIO * allowed)).clip(0, 1)


class _Forecasts(NamedTuple):
    """Arrays by origin; all but `origins` and `hours` are (origin, step, column)."""

    origins: np.ndarray
    hours: np.ndarray
    values: np.ndarray
    errors: np.ndarray
    factors: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


class HalfWidthTracker:
    """Computes the half-widths for a conformal multiplier of 1, batch by batch. Origins may skip slots."""

    def __init__(
        self,
        scale: ErrorScale,
        tracker: DriftTracker,
        relative_scales: np.ndarray,
        feedback: CoverageFeedback | None = None,
    ) -> None:
        self._scale = scale
        self._tracker = tracker
        self._relative_scales = relative_scales
        self._feedback = feedback
        self._pending: _Forecasts
        """The latest batch, after the earlier origins that still have unobserved targets."""
        self._next_slot: int | None = None
        """The first slot whose errors have not been observed."""

    def advance(self, batch: SeriesForecast) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and the upper (origin, step, column) half-widths of the next batch."""
        values = flatten_columns(batch.values)
        errors = np.subtract(flatten_columns(batch.actual), values, dtype=np.float32)
        factors, skews = self._scale.predict(values)
        hours = batch.times.astype("datetime64[h]").astype(int)
        discounts = np.nan_to_num((factors * self._relative_scales) ** -_DISCOUNT_POWER, nan=1, copy=False)
        expected_errors = factors * discounts.clip(1 / _MAX_DISCOUNT, _MAX_DISCOUNT)
        self._append(_Forecasts(batch.origins, hours, values, errors, factors, *np.empty((2, *values.shape), "f4")))
        lower = self._pending.lower[-len(values) :]
        upper = self._pending.upper[-len(values) :]
        for index, origin in enumerate(batch.origins.tolist()):
            self.observe_until(origin)
            drift, skew = self._tracker.predict(hours[index])
            half_widths = expected_errors[index] * drift
            if self._feedback:
                half_widths *= self._feedback.get_corrections()
            asymmetry = np.exp(skews[index] + skew)
            lower[index] = half_widths / asymmetry
            upper[index] = half_widths * asymmetry
        return lower, upper

    def observe_until(self, stop: int) -> None:
        """Learn from every forecast of a slot before `stop`."""
        pending = self._pending
        horizon = pending.hours.shape[1]
        last_row = int(np.searchsorted(pending.origins, stop)) - 1
        slots = range(self._next_slot or 0, min(stop, pending.origins[last_row] + horizon)) if last_row >= 0 else ()
        for slot in slots:
            rows = np.arange(last_row, np.searchsorted(pending.origins, slot - horizon, side="right") - 1, -1)
            steps = slot - pending.origins[rows]
            errors = pending.errors[rows, steps]
            latest = (last_row, steps[0])
            scaled_errors = errors / pending.factors[rows, steps]
            self._tracker.update(scaled_errors, steps, pending.values[latest], pending.hours[latest])
            if self._feedback:
                half_widths = np.where(errors > 0, pending.upper[rows, steps], pending.lower[rows, steps])
                self._feedback.update(errors, half_widths, min(1, _MAX_UPDATES_PER_ORIGIN / len(slots)))
        self._next_slot = stop

    def _append(self, forecasts: _Forecasts) -> None:
        if self._next_slot is not None:
            first = np.searchsorted(self._pending.origins, self._next_slot - forecasts.hours.shape[1], side="right")
            pairs = zip(self._pending, forecasts, strict=True)
            forecasts = _Forecasts(*(np.concatenate([earlier[first:], later]) for earlier, later in pairs))
        self._pending = forecasts
