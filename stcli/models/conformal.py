"""Conformal quantiles, calibrated on the validation split and adapted to the errors before each origin."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Self

import numpy as np

from stcli.data.arrays import compute_nanmean, iter_chunk_slices
from stcli.errors import InputError
from stcli.models.error_scale import MIN_ERROR_COUNT, DriftTracker, ErrorScale, compute_quantiles, list_shared_pools
from stcli.models.half_widths import SINGLE_GAIN, CoverageFeedback, HalfWidthTracker, flatten_columns
from stcli.tasks.forecasts import SeriesForecast

MAX_CALIBRATION_VALUES = 4_000_000
_MIN_CALIBRATION_ORIGINS = 250
_CHUNK_SIZE = 1 << 19
_FEEDBACK_MISS_RATE = 0.1
"""The coverage feedback runs at this one rate and scales every level alike, so that intervals stay nested."""
_TOP_DECILE_LEVEL_POWER = 1.2
"""The top decile of a pool has the widest intervals, and is calibrated to the level to this power: 88% for 90%."""
_PRIOR_SCORE_COUNT = 25
"""An unpooled column's quantile is blended with that of a Laplace error, which weighs as much as this many origins."""
_MIN_PRIOR_FRACTION = 0.7
"""The quantile is at least this fraction of the Laplace one. Mostly zero errors would otherwise fix it at 0."""


@dataclass(frozen=True)
class ConformalCalibrator:
    """What the validation errors say about later ones. A column is one channel of one node."""

    scale: ErrorScale
    tracker: DriftTracker
    """In its state at the end of the validation split."""
    relative_scales: np.ndarray
    """(column,): a pooled column's factor divided by its group's median expected error; NaN for the others."""
    is_top_decile: np.ndarray
    """(column,): whether its mean forecast is in the top decile of a shared pool."""
    errors: np.ndarray
    """(origin, step, column): absolute validation errors."""
    scores: np.ndarray
    """`errors` divided by their unit half-widths."""
    lower_limits: np.ndarray
    """(column,): 0 if no validation value is negative, and otherwise -inf."""
    single_gain: float = SINGLE_GAIN
    """The gain of the coverage feedback of a column that is tracked alone."""

    @classmethod
    def calibrate(cls, validation: SeriesForecast) -> Self:
        """Fit on the validation split. Raise `InputError` if it has too few observed targets."""
        forecast = flatten_columns(validation.values)
        actual = flatten_columns(validation.actual)
        sampled = _sample_origins(actual)
        scale = ErrorScale.fit(forecast[sampled], actual[sampled], validation.actual.shape[3])
        relative_scales, is_top_decile = _compute_pool_statistics(scale, forecast[sampled])
        tracker = DriftTracker(scale.column_factors, actual.shape[1], is_pooled=~np.isnan(relative_scales))
        widths = HalfWidthTracker(scale, tracker, relative_scales)
        errors = np.subtract(actual[sampled], forecast[sampled], dtype=np.float32)
        scores = np.empty_like(errors)
        for chunk in iter_chunk_slices(len(actual), actual[0].size, _CHUNK_SIZE):
            lower, upper = widths.advance(validation.slice_origins(chunk))
            rows = slice(*np.searchsorted(sampled, [chunk.start, chunk.stop]))
            offsets = sampled[rows] - chunk.start
            half_widths = np.where(errors[rows] > 0, upper[offsets], lower[offsets])
            scores[rows] = np.abs(errors[rows]) / np.where(half_widths > 0, half_widths, np.nan)
        widths.observe_until(validation.origins[-1] + 1)
        lower_limits = np.where(np.fmin.reduce(actual, axis=(0, 1), initial=0) < 0, -np.inf, 0).astype(np.float32)
        return cls(scale, tracker, relative_scales, is_top_decile, np.abs(errors), scores, lower_limits)

    def make_predictor(self, levels: Sequence[float]) -> ConformalPredictor:
        """Return a predictor of the quantiles at `levels`, for the batches that follow the validation split."""
        miss_rates = [self._allocate_miss_rates(2 * min(level, 1 - level)) for level in levels if level != 0.5]
        feedback_miss_rates = self._allocate_miss_rates(_FEEDBACK_MISS_RATE)
        feedback_multipliers, *multipliers = self._compute_multipliers(np.array([feedback_miss_rates, *miss_rates]))
        groups = np.where(self.is_top_decile, -1 - np.arange(len(self.is_top_decile)), self.scale.pools)
        horizon = self.scores.shape[1]
        feedback = CoverageFeedback(groups, feedback_multipliers, feedback_miss_rates, horizon, self.single_gain)
        widths = HalfWidthTracker(self.scale, deepcopy(self.tracker), self.relative_scales, feedback)
        by_level = dict(zip((level for level in levels if level != 0.5), multipliers, strict=True))
        return ConformalPredictor(levels, by_level, widths, self)

    def get_lower_limits(self, forecast: np.ndarray) -> np.ndarray:
        """Return the lowest bound for each value of a (..., node, channel) `forecast`."""
        return np.where(forecast >= 0, self.lower_limits.reshape(forecast.shape[-2:]), -np.inf)

    def compute_unscaled_half_width(self, level: float) -> float:
        """Return the half-width of plain split-conformal intervals of `level` percent, which is one for all."""
        count = int((~np.isnan(self.errors)).sum())
        return float(_compute_conformal_quantiles(self.errors, np.array([1 - level / 100]), count)[0])

    def _allocate_miss_rates(self, miss_rate: float) -> np.ndarray:
        """Return each column's miss rate. Their mean over any pool is `miss_rate`."""
        miss_rates = np.where(self.is_top_decile, 1 - (1 - miss_rate) ** _TOP_DECILE_LEVEL_POWER, miss_rate)
        for members in list_shared_pools(self.scale.pools):
            others = members[~self.is_top_decile[members]]
            miss_rates[others] -= (miss_rates[members] - miss_rate).sum() / len(others)
        return miss_rates

    def _compute_multipliers(self, miss_rates: np.ndarray) -> np.ndarray:
        """Return, for each row of the (level, column) `miss_rates`, the scores that are exceeded at those rates."""
        is_observed = ~np.isnan(self.scores)
        origin_counts = is_observed.any(1).sum(0)
        multipliers = -np.log(miss_rates)
        for column in np.flatnonzero((origin_counts > 0) & np.isnan(self.relative_scales)):
            count = origin_counts[column]
            prior = multipliers[:, column]
            quantiles = _compute_conformal_quantiles(self.scores[..., column], miss_rates[:, column], count)
            quantiles = np.maximum(quantiles, _MIN_PRIOR_FRACTION * prior)
            blend = prior + (quantiles - prior) * count / (count + _PRIOR_SCORE_COUNT)
            multipliers[:, column] = blend * (1 + 1 / count)  # the scale was estimated from these same errors
        for group in _list_groups(self.scale.pools, self.is_top_decile):
            count = int(is_observed[..., group].sum())
            if count:
                quantiles = _compute_conformal_quantiles(self.scores[..., group], miss_rates[:, group[0]], count)
                multipliers[:, group] = quantiles[:, None]
        return multipliers.astype(np.float32)


@dataclass(frozen=True)
class ConformalPredictor:
    """Turns consecutive batches of point forecasts into quantiles. The point forecast is the median."""

    levels: Sequence[float]
    multipliers: dict[float, np.ndarray]
    """(column,) for each level. They grow with the distance from 0.5, so quantiles never cross."""
    half_widths: HalfWidthTracker
    calibrator: ConformalCalibrator

    def predict(self, batch: SeriesForecast) -> np.ndarray:
        """Return (origin, step, node, channel, level); NaN where a column has too few known errors.

        An origin's quantiles read only the actual values before it.
        """
        forecast = flatten_columns(batch.values).astype(np.float32)
        below, above = self.half_widths.advance(batch)
        limits = flatten_columns(self.calibrator.get_lower_limits(batch.values))
        quantiles = np.empty((len(self.levels), *forecast.shape), np.float32)  # each level is contiguous
        for level, output in zip(self.levels, quantiles, strict=True):
            if level < 0.5:
                np.maximum(forecast - below * self.multipliers[level], limits, out=output)
            else:
                output[:] = forecast + above * self.multipliers[level] if level > 0.5 else forecast
        return np.moveaxis(quantiles.reshape(-1, *batch.values.shape), 0, -1)


def _sample_origins(actual: np.ndarray) -> np.ndarray:
    """Return the origins that have an observed target; of a large split, a seeded sample of them."""
    origins = np.flatnonzero(~np.isnan(np.fmax.reduce(actual, axis=(1, 2))))
    if len(origins) < MIN_ERROR_COUNT:
        raise InputError(
            f"Calibration needs at least {MIN_ERROR_COUNT} validation origins with an observed target, got "
            f"{len(origins)}. Increase validate_ratio."
        )
    count = min(len(origins), max(_MIN_CALIBRATION_ORIGINS, MAX_CALIBRATION_VALUES // actual[0].size))
    return np.sort(np.random.default_rng(0).choice(origins, count, replace=False))


def _compute_pool_statistics(scale: ErrorScale, forecast: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the `relative_scales` and `is_top_decile` of a calibrator."""
    levels = compute_nanmean(np.minimum(np.abs(forecast), scale.peaks), axis=(0, 1))
    is_top_decile = np.zeros(len(levels), bool)
    for members in list_shared_pools(scale.pools):
        is_top_decile[members] = is_in_top_decile(levels[members])
    column_factors = np.where(scale.column_factors > 0, scale.column_factors, np.nan)
    expected_errors = scale.predict(forecast)[0] * column_factors
    relative_scales = np.full(len(levels), np.nan)
    for group in _list_groups(scale.pools, is_top_decile):
        median = compute_quantiles(expected_errors[..., group].reshape(-1, 1), np.array([0.5]))[0]
        relative_scales[group] = column_factors[group] / median
    return relative_scales, is_top_decile


def _list_groups(pools: np.ndarray, is_top_decile: np.ndarray) -> list[np.ndarray]:
    """Return the columns of each shared pool's top decile, and those of its remainder."""
    return [members[is_top_decile[members] == flag] for members in list_shared_pools(pools) for flag in (True, False)]


def is_in_top_decile(values: np.ndarray) -> np.ndarray:
    """Return the mask of the highest tenth of `values`."""
    return np.argsort(-values).argsort() < len(values) / 10


def _compute_conformal_quantiles(scores: np.ndarray, miss_rates: np.ndarray, sample_count: int) -> np.ndarray:
    """Return the scores exceeded at `miss_rates`, which the finite-sample correction reduces by at most half."""
    quantile_levels = np.minimum((1 - miss_rates) * (sample_count + 1) / sample_count, 1 - miss_rates / 2)
    return compute_quantiles(scores.reshape(-1, 1), quantile_levels)[:, 0]
