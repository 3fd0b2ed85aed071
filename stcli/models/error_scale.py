"""The expected error of a forecast: by step and level from the validation split, and over time from recent errors.

Arrays are (origin, step, column), where a column is one channel of one node. Columns share parameters only within a
pool, and every error is clipped and divided by its column's mean before it reaches a shared parameter.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from stcli.data.arrays import coalesce, compute_nanmean, iter_chunk_slices

MAX_ERROR_RATIO = 10
"""Errors are clipped at this multiple of their column's typical error."""
MIN_POOL_SIZE = 30
"""With fewer columns, one column would have noticeable weight in its pool, so each is fitted alone."""
_LEVEL_QUANTILES = np.array([0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98])
_BIN_PRIOR_COUNT = 120
"""Each table entry starts with this many errors of the mean magnitude."""
_FITTING_ITERATIONS = 3
_SKEW_WEIGHT = 0.05

MIN_ERROR_COUNT = 2
"""A column has no interval at a step until this many of its errors at that step are known."""
_SEASON_HOURS = (24, 168)
_LONG_SPAN = 1000
_SEASONAL_SPAN = 30
_SHORT_SPANS = np.array([[4], [18]])
_DRIFT_PRIOR_COUNT = 3
_INITIAL_COUNT = 10
_RECENT_POWER = 0.3
_SEASONAL_POWER = 0.18
_RECENT_SKEW = 0.05
_SEASONAL_SKEW = 0.2
_MAX_RECENT_RATIO = 2
"""The scale is at least the recent mean error divided by this, so that it follows a level shift at once."""


def compute_quantiles(values: np.ndarray, quantile_levels: np.ndarray) -> np.ndarray:
    """Return (quantile, column): order statistics of each column's observed values; NaN if it has none."""
    sorted_values = np.sort(values.reshape(-1, values.shape[-1]), axis=0)
    last_indices = np.maximum((~np.isnan(sorted_values)).sum(0) - 1, 0)
    return np.take_along_axis(sorted_values, (quantile_levels[:, None] * last_indices).astype(int), axis=0)


def _assign_pools(actual: np.ndarray, channel_count: int) -> np.ndarray:
    """Return each column's pool, numbered from 0.

    The columns of a channel that vary and are mostly observed form one pool. Every other column is a pool of one.
    """
    low, high = compute_quantiles(actual, np.array([0.1, 0.9]))
    observed = ~np.isnan(actual[:, 0])
    is_regular = (high > low) & (2 * observed.sum(0) >= observed.any(1).sum())
    columns = np.arange(actual.shape[-1])
    channels = columns % channel_count
    is_large = np.bincount(channels, is_regular) >= MIN_POOL_SIZE
    return np.unique(np.where(is_regular & is_large[channels], -1 - channels, columns), return_inverse=True)[1]


def list_shared_pools(pools: np.ndarray) -> list[np.ndarray]:
    """Return the columns of each pool that has more than one."""
    return [np.flatnonzero(pools == pool) for pool in np.flatnonzero(np.bincount(pools) > 1)]


@dataclass(frozen=True)
class ErrorScale:
    """A product of factors for the step, the forecast's level, and that level relative to the column's peak."""

    pools: np.ndarray
    peaks: np.ndarray
    """(column,): the upper decile of the forecasts' magnitudes."""
    bin_edges: np.ndarray
    """(level or relative level, edge, column)"""
    factors: list[np.ndarray]
    """A flattened (pool, bin) table each for the step, the level and the relative level."""
    skews: list[np.ndarray]
    """Likewise: half the log ratio of the upper half-width to the lower one."""
    column_factors: np.ndarray
    """(column,): the mean error after dividing by `factors`; NaN without an observed error."""

    @classmethod
    def fit(cls, forecast: np.ndarray, actual: np.ndarray, channel_count: int) -> Self:
        """Fit by iterative proportional fitting."""
        pools = _assign_pools(actual, channel_count)
        forecast = np.where(np.isnan(actual), np.nan, forecast)
        peaks = compute_quantiles(np.abs(forecast), np.array([0.9]))[0]
        peaks = np.where(peaks > 0, peaks, 1)
        bin_edges = np.stack([_compute_bin_edges(levels, pools) for levels in (forecast, forecast / peaks)])
        bin_counts = (forecast.shape[1], len(_LEVEL_QUANTILES) + 1, len(_LEVEL_QUANTILES) + 1)
        factors = [np.ones((pools.max() + 1) * count, np.float32) for count in bin_counts]
        errors = _clip_errors(actual - forecast)
        scale = cls(pools, peaks, bin_edges, factors, [], np.empty(len(pools)))
        indices = scale._get_table_indices(forecast)

        for _ in range(_FITTING_ITERATIONS):
            for table, index in zip(factors, indices, strict=True):
                change = _average_by_bin(np.abs(_normalize_columns(errors)), index, len(table))
                table *= change
                errors /= change[index]
        scale.column_factors[:] = compute_nanmean(np.abs(errors), axis=(0, 1))

        errors = _normalize_columns(errors)
        for table, index in zip(factors, indices, strict=True):
            upper, lower = (_average_by_bin(np.maximum(side, 0) ** 2, index, len(table)) for side in (errors, -errors))
            scale.skews.append(_SKEW_WEIGHT / 2 * np.log(upper / lower))
        return scale

    def predict(self, forecast: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each forecast's product of factors, excluding `column_factors`, and its skew."""
        factor = np.ones(forecast.shape, np.float32)
        skew = np.zeros(forecast.shape, np.float32)
        for chunk in iter_chunk_slices(len(forecast), forecast[0].size):
            indices = self._get_table_indices(forecast[chunk])
            for factors, skews, index in zip(self.factors, self.skews, indices, strict=True):
                factor[chunk] *= factors[index]
                skew[chunk] += skews[index]
        return factor, skew

    def _get_table_indices(self, forecast: np.ndarray) -> list[np.ndarray]:
        step_count = forecast.shape[1]
        indices = [np.broadcast_to(self.pools * step_count + np.arange(step_count)[:, None], forecast.shape)]
        for levels, edges in zip((forecast, forecast / self.peaks), self.bin_edges, strict=True):
            bins = sum((levels > edge).view(np.uint8) for edge in edges)
            indices.append(self.pools * (len(edges) + 1) + bins)
        return indices


def _compute_bin_edges(levels: np.ndarray, pools: np.ndarray) -> np.ndarray:
    edges = compute_quantiles(levels, _LEVEL_QUANTILES)
    for members in list_shared_pools(pools):
        edges[:, members] = compute_quantiles(levels[..., members].reshape(-1, 1), _LEVEL_QUANTILES)
    return edges


def _clip_errors(errors: np.ndarray) -> np.ndarray:
    """Clip each column at a multiple of the upper quartile of its nonzero absolute errors."""
    quartiles = compute_quantiles(np.where(errors == 0, np.nan, np.abs(errors)), np.array([0.75]))[0]
    limits = MAX_ERROR_RATIO * coalesce(quartiles, 0)
    return errors.clip(-limits, limits)


def _normalize_columns(errors: np.ndarray) -> np.ndarray:
    """Divide each column by its mean absolute error. A column without any error becomes NaN."""
    means = compute_nanmean(np.abs(errors), axis=(0, 1))
    return errors / np.where(means > 0, means, np.nan)


def _average_by_bin(values: np.ndarray, index: np.ndarray, bin_count: int) -> np.ndarray:
    """Return each bin's mean of the observed values, shrunk toward 1."""
    observed = ~np.isnan(values)
    sums = np.bincount(index[observed], values[observed], bin_count)
    counts = np.bincount(index[observed], None, bin_count)
    return ((sums + _BIN_PRIOR_COUNT) / (counts + _BIN_PRIOR_COUNT)).astype(np.float32)


class MovingAverage:
    """An exponentially weighted mean for each entry of an array. `span` is the effective number of values."""

    def __init__(self, shape: tuple[int, ...], span: float | np.ndarray) -> None:
        self.total = np.zeros(shape)
        self.count = np.zeros(shape)
        self._rate = 1 / span

    def update(self, values: np.ndarray, rows: int | np.ndarray | slice = slice(None)) -> None:
        """Add one value to each entry of `rows`, skipping NaN."""
        observed = ~np.isnan(values)
        decay = 1 - self._rate * observed
        self.total[rows] = self.total[rows] * decay + np.where(observed, values, 0)
        self.count[rows] = self.count[rows] * decay + observed

    def get_mean(
        self, prior: float | np.ndarray, prior_count: float | np.ndarray, rows: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        """Return the means of `rows`, with `prior_count` more values equal to `prior`."""
        return (self.total[rows] + prior * prior_count) / (self.count[rows] + prior_count)


class DriftTracker:
    """Estimates the scale and skew of each column's next errors from the errors that are known at the origin.

    An error is (actual - forecast) / factor, with the factor of `ErrorScale.predict`. Hours count from the epoch.
    No statistic reads another column.
    """

    def __init__(self, initial_scales: np.ndarray, step_count: int, is_pooled: np.ndarray) -> None:
        column_count = len(initial_scales)
        self._is_calibrated = ~np.isnan(initial_scales)
        self._long = MovingAverage((column_count,), _LONG_SPAN)
        self._long.count += _INITIAL_COUNT * self._is_calibrated
        self._long.total += _INITIAL_COUNT * np.nan_to_num(initial_scales)
        self._recent = MovingAverage((len(_SHORT_SPANS), column_count), _SHORT_SPANS)
        self._recent_sign = MovingAverage((column_count,), _SHORT_SPANS[0])
        self._seasonal = {hours: MovingAverage((hours, 2, column_count), _SEASONAL_SPAN) for hours in _SEASON_HOURS}
        """By hour of the day and of the week: the mean relative magnitude and the mean sign of the errors."""
        self._by_step = MovingAverage((step_count, column_count), _LONG_SPAN)
        # A pool's step factors need no correction.
        self._step_prior_count = np.where(is_pooled, 1e9, _DRIFT_PRIOR_COUNT)

    def predict(self, hours: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (step, column) scale and skew for targets at `hours`. An unknown scale is NaN."""
        long, recent = self._get_means()
        scale = np.maximum(long ** (1 - _RECENT_POWER) * recent**_RECENT_POWER, recent / _MAX_RECENT_RATIO)
        scale = scale * self._get_step_factors(long)
        skew = _RECENT_SKEW * self._recent_sign.get_mean(0, 1)
        for season, average in self._seasonal.items():
            means = average.get_mean(np.array([[1], [0]]), _DRIFT_PRIOR_COUNT, hours % season)
            scale *= means[:, 0] ** _SEASONAL_POWER
            skew = skew + _SEASONAL_SKEW * means[:, 1]
        is_known = self._is_calibrated | (np.round(self._by_step.count) >= MIN_ERROR_COUNT)
        return np.where(is_known, scale, np.nan), skew

    def update(self, errors: np.ndarray, steps: np.ndarray, forecast: np.ndarray, hour: int) -> None:
        """Add the (step, column) errors at ascending `steps` for the slot at `hour`, last forecast as `forecast`."""
        reference = np.maximum(*self._get_means())
        reference = np.where(reference > 0, reference, np.maximum(np.abs(forecast), 1))
        magnitudes = np.minimum(np.abs(errors), MAX_ERROR_RATIO * reference)
        count = (~np.isnan(magnitudes)).sum(0)
        mean_magnitude = np.nansum(magnitudes, axis=0) / np.where(count, count, np.nan)
        self._long.update(mean_magnitude)
        self._by_step.update(magnitudes, steps)
        long, recent = self._get_means()
        self._recent.update(magnitudes[0] / self._get_step_factors(long)[steps[0]])
        signs = np.sign(errors[0])
        self._recent_sign.update(signs)
        ratio = np.minimum(_divide(mean_magnitude, np.maximum(long, recent / _MAX_RECENT_RATIO)), MAX_ERROR_RATIO)
        for season, average in self._seasonal.items():
            average.update(np.array([ratio, signs]), hour % season)

    def _get_means(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the long-run and the recent mean absolute error."""
        long = self._long.get_mean(0, 1e-9)
        return long, self._recent.get_mean(long, 1).mean(0)

    def _get_step_factors(self, long: np.ndarray) -> np.ndarray:
        means = self._by_step.get_mean(long, self._step_prior_count)
        return _divide(means, means.mean(0))


def _divide(magnitudes: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Return `magnitudes / mean`, or 1 where the mean is 0. NaN stays NaN."""
    return np.divide(magnitudes, mean, out=magnitudes * 0 + 1, where=mean > 0)
