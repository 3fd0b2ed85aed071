"""STMixer's inputs, as arrays by slot. A column is one channel of one node.

Values are signed square roots, under which the variance of a count does not depend on its mean.
"""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from stcli.data.arrays import (
    allocate_aligned,
    coalesce,
    compute_lower_bound,
    compute_nanmean,
    compute_nanmedian,
    compute_node_means,
    compute_signed_root,
    forward_fill,
    get_fill_limit,
)
from stcli.data.series import TimeSeries
from stcli.data.time_index import DAY
from stcli.files import read_arrays, write_arrays
from stcli.graphs.predictors import MAX_PREDICTOR_SLOTS, iter_predictor_scores
from stcli.models.stmixer.settings import STMixerSettings
from stcli.preprocessing.baseline import DayCalendar, compute_baseline, get_baseline_context_length
from stcli.preprocessing.outliers import compute_clip_thresholds
from stcli.preprocessing.seasonality import reshape_by_day

LEVEL_DAYS = 14
STATUS_DAYS = 15
"""The number of days with the target's workday status, whose mean and deviation are inputs."""
_MIN_LEVEL_FRACTION = 0.02
"""Of the mean level of all columns. A node that is idle now may become active."""
_PREDICTOR_LAG = 2
_DEVIATION_PER_MEAN_ERROR = 1.5
_HARMONICS = np.arange(1, 9)
_WORKDAY_OFFSETS = range(-7, 3)


class SlotArrays(NamedTuple):
    """Arrays by slot, and then by column or feature. All extend one horizon past the series."""

    residuals: np.ndarray
    """The root minus `baseline`, forward-filled."""
    observed: np.ndarray
    baseline: np.ndarray
    status_mean: np.ndarray
    """The mean root of earlier days with the same workday status, minus `baseline`."""
    status_deviation: np.ndarray
    """Their mean absolute deviation from `baseline`."""
    day_levels: np.ndarray
    """By day: the root of the recent level."""
    days: np.ndarray
    """The row of `day_levels`."""
    calendar: np.ndarray


def list_seasonal_lags(settings: STMixerSettings, horizon: int, slots_per_day: int, days_per_week: int) -> np.ndarray:
    """Return the ascending lags in slots, of whole days and weeks, at which every target precedes the origin."""
    first_day = math.ceil(horizon / slots_per_day)
    first_week = math.ceil(first_day / days_per_week)
    weeks = first_week + np.arange(settings.recent_weeks)
    return slots_per_day * np.union1d(first_day + np.arange(settings.recent_days), days_per_week * weeks)


def get_context_length(max_lag: int, horizon: int, slots_per_day: int) -> int:
    """Return the number of slots before an origin that inputs up to `max_lag` can read."""
    max_lag = max(max_lag, LEVEL_DAYS * slots_per_day)  # the level sets the clipping of the days that a mean reads
    return max_lag + get_fill_limit(slots_per_day) + get_baseline_context_length(horizon, slots_per_day)


class ColumnScales(NamedTuple):
    """The magnitudes of the training values."""

    means: np.ndarray
    """(node, channel)"""
    mean_level: np.ndarray
    """The mean magnitude of all columns."""
    clip_thresholds: np.ndarray
    """(node, channel)"""

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        """Fit on (time, node, channel) values."""
        mean_level = np.array(compute_node_means(values, np.abs).mean() or 1, np.float32)
        return cls(compute_node_means(values), mean_level, compute_clip_thresholds(values))


@dataclass(frozen=True)
class InputStatistics:
    """The fitted state of the inputs. The last three fields are in roots, over the root of the level."""

    scales: ColumnScales
    neighbors: np.ndarray
    """(column, neighbor) indices."""
    lower_bound: float
    residual_scale: float
    baseline_center: float
    baseline_scale: float

    @classmethod
    def fit(cls, series: TimeSeries, start: int, horizon: int, settings: STMixerSettings) -> Self:
        """Fit on the slots of `series` from `start` on."""
        scales = ColumnScales.fit(series.values[start:])
        arrays = compute_slot_arrays(series, horizon, settings.baseline_days, scales)
        slots = slice(max(start, len(series) - MAX_PREDICTOR_SLOTS), len(series))
        levels = arrays.day_levels[arrays.days[slots]]
        residuals = np.where(arrays.observed[slots], arrays.residuals[slots] / levels, np.nan)
        column_scales = coalesce(compute_nanmean(np.abs(residuals), axis=0), 0)
        residual_scale = float(np.median(column_scales[column_scales > 0]) if column_scales.any() else 1)
        deviations = _DEVIATION_PER_MEAN_ERROR * np.maximum(column_scales, 0.1 * residual_scale)
        scores = iter_predictor_scores(residuals / deviations, _PREDICTOR_LAG)
        neighbors = np.vstack([np.argsort(-rows, stable=True)[:, : settings.neighbor_count] for rows in scores])
        baseline = arrays.baseline[slots] / levels
        center = float(np.median(baseline))
        baseline_scale = max(float(np.quantile(np.abs(baseline - center), 0.75)), residual_scale)
        return cls(scales, neighbors, compute_lower_bound(series.values), residual_scale, center, baseline_scale)

    def save(self, path: Path) -> None:
        """Write the statistics to the .npz file `path`."""
        arrays = asdict(self)
        write_arrays(path, arrays.pop("scales")._asdict() | arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the statistics that `save` wrote."""
        arrays = read_arrays(path)
        scales = ColumnScales(*map(arrays.pop, ColumnScales._fields))
        return cls(scales, arrays.pop("neighbors"), **{name: float(value) for name, value in arrays.items()})


def compute_slot_arrays(series: TimeSeries, horizon: int, baseline_days: int, scales: ColumnScales) -> SlotArrays:
    """Compute the arrays of `series`. Only `residuals` and `observed` read the last `horizon` slots before a slot."""
    slots = np.arange(len(series) + horizon)
    days = (slots + series.clock.offset) // series.clock.slots_per_day
    shape = (len(slots), scales.means.size)
    values_by_day = reshape_by_day(series, horizon).reshape(-1, series.clock.slots_per_day, shape[1])
    day_levels = _compute_day_levels(values_by_day, scales)
    growth = np.maximum(day_levels / day_levels[0], 1)  # the first day has the training level
    thresholds = (scales.clip_thresholds.ravel() * growth)[:, None]
    roots_by_day = compute_signed_root(values_by_day.clip(-thresholds, thresholds, out=values_by_day))

    baseline = allocate_aligned(shape, np.float32)
    baseline[:] = compute_signed_root(compute_baseline(series, horizon, scales.means, baseline_days)).reshape(shape)
    residuals = allocate_aligned(shape, np.float32)
    np.subtract(roots_by_day.reshape(-1, shape[1])[series.clock.offset :][: len(slots)], baseline, out=residuals)
    observed = allocate_aligned(shape, bool)
    observed[:] = ~np.isnan(residuals)
    forward_fill(residuals, series.clock.slots_per_day, 0, in_place=True)
    status = _compute_status_statistics(series, horizon, roots_by_day, baseline)
    calendar = _encode_calendar(series, slots)
    return SlotArrays(residuals, observed, baseline, *status, np.sqrt(day_levels), days.astype(np.int32), calendar)


def _compute_day_levels(values_by_day: np.ndarray, scales: ColumnScales) -> np.ndarray:
    """Return the (day, column) median of the mean magnitudes of the `LEVEL_DAYS` before each day, plus a floor."""
    magnitudes = np.stack([compute_nanmean(np.abs(values), axis=0) for values in values_by_day])
    levels = [compute_nanmedian(magnitudes[max(0, day - LEVEL_DAYS) : day]) for day in range(len(magnitudes))]
    return coalesce(np.stack(levels), np.abs(scales.means).ravel()) + _MIN_LEVEL_FRACTION * scales.mean_level


def _compute_status_statistics(
    series: TimeSeries, horizon: int, roots_by_day: np.ndarray, baseline: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return `status_mean` and `status_deviation`."""
    means = allocate_aligned(baseline.shape, np.float32)
    deviations = allocate_aligned(baseline.shape, np.float32)
    days, slots_of_day = np.divmod(np.arange(len(baseline)) + series.clock.offset, series.clock.slots_per_day)
    day_starts = np.searchsorted(days, np.arange(len(roots_by_day) + 1))
    calendar = DayCalendar(series, horizon)
    _, same_status = calendar.match_days(np.arange(len(roots_by_day)))
    for day, mask in enumerate(same_status):
        rows = slice(day_starts[day], day_starts[day + 1])
        differences = roots_by_day[day - calendar.lags[mask][:STATUS_DAYS, None], slots_of_day[rows]] - baseline[rows]
        counts = np.maximum((~np.isnan(differences)).sum(0, np.float32), 1)
        np.nan_to_num(differences, copy=False)
        means[rows] = differences.sum(0) / counts
        deviations[rows] = np.abs(differences).sum(0) / counts
    return means, deviations


def _encode_calendar(series: TimeSeries, slots: np.ndarray) -> np.ndarray:
    """Return (slot, feature): harmonics of the time of day, the weekday, and the workday status of nearby days."""
    clock = series.clock
    angles = 2 * np.pi / clock.slots_per_day * clock.slots_of_day(slots)[:, None] * _HARMONICS
    dates, date_indices = np.unique(clock.get_days(slots), return_inverse=True)
    workdays = [series.are_workdays(dates + offset * DAY)[date_indices] for offset in _WORKDAY_OFFSETS]
    weekdays = np.eye(7)[clock.get_weekdays(slots)]
    return np.column_stack([np.sin(angles), np.cos(angles), weekdays, *workdays]).astype(np.float32)
