"""STBoost's features. A column is one channel of one node.

There is one sample for each origin, step and column. It reads only slots before that origin.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed

from stcli.data.arrays import (
    CHUNK_SIZE,
    compute_nanmedian,
    forward_fill,
    get_fill_limit,
    iter_chunk_slices,
)
from stcli.data.series import TimeSeries
from stcli.models.settings import STBoostSettings
from stcli.models.stboost.history import SIMILARITY_SLOTS, EarlierDays, ResidualHistory
from stcli.models.stboost.statistics import NodeStatistics
from stcli.preprocessing.baseline import (
    SMOOTHING_MINUTES,
    DayCalendar,
    encode_covariate_deviations,
    get_baseline_context_length,
)
from stcli.preprocessing.scaling import LEVEL_OFFSET, scale_weather

RECENT_SLOTS = 12
_LEVEL_POWER = 0.25
"""A sample's scale is its column's `residual_rms` times (level / magnitude) to this power."""
_SAMPLE_CHUNK_SIZE = 8192


class FeatureTable(NamedTuple):
    """One row for each sample. The regression target is `(actual - baseline) / scale`."""

    residual_features: np.ndarray
    """Estimates of the regression target, which the linear model combines."""
    weather_features: np.ndarray
    """The weather of the last slot before the origin, multiplied by the target's level."""
    covariate_features: np.ndarray
    """The other covariates, as effects that are constant and that are proportional to the target's level."""
    context_features: np.ndarray
    """Read by the trees alone, to weight the residual features. Column 0 is the step."""
    baseline: np.ndarray
    scale: np.ndarray

    def select_rows(self, mask: np.ndarray) -> FeatureTable:
        """Return the rows in `mask`, without a copy if it selects all."""
        return self if mask.all() else FeatureTable(*(array[mask] for array in self))


class FeatureBuilder:
    """Builds the samples of one series. Its arrays are (time, column)."""

    def __init__(
        self,
        series: TimeSeries,
        horizon: int,
        baseline: np.ndarray,
        statistics: NodeStatistics,
        settings: STBoostSettings,
    ) -> None:
        self.recent_days = settings.recent_days
        self.channel_count = series.values.shape[2]
        self.clock = series.clock
        self.calendar = DayCalendar(series, horizon)
        self.statistics = statistics
        self.values = series.values.reshape(len(series), -1)
        self.baseline = baseline.reshape(len(baseline), -1)
        self.weather = scale_weather(series, statistics.weather_scaler, 0).clip(-3, 3)  # rare weather has high z-scores
        self.covariates = encode_covariate_deviations(statistics.encoder, series, horizon, settings.baseline_days)

    @staticmethod
    def get_context_length(horizon: int, slots_per_day: int, recent_days: int) -> int:
        """Return the number of slots before an origin that its features can read, including through baselines."""
        min_lag = horizon + SMOOTHING_MINUTES + slots_per_day  # an upper bound, because a slot lasts at least a minute
        max_lag = min_lag + recent_days * slots_per_day + RECENT_SLOTS + 3 * get_fill_limit(slots_per_day)
        return max_lag + get_baseline_context_length(horizon, slots_per_day)

    def build(self, origins: np.ndarray, steps: np.ndarray) -> FeatureTable:
        """Return the samples of every column for each pair of an origin and a step, in that order."""
        slots_per_day = self.clock.slots_per_day
        max_day_lag = self.calendar.lags[0] + self.recent_days
        max_lag = max(RECENT_SLOTS, 1 + max_day_lag * slots_per_day) + get_fill_limit(slots_per_day)
        column_count = self.values.shape[1]
        all_chunks = iter_chunk_slices(len(steps), column_count, _SAMPLE_CHUNK_SIZE)
        tables = []
        # Residuals are held only for the time range that a group of chunks reads.
        for _, group in groupby(all_chunks, lambda chunk: origins[chunk.start] * column_count // CHUNK_SIZE):
            chunks = list(group)
            group_origins = origins[chunks[0].start : chunks[-1].stop]
            span = slice(max(0, group_origins.min() - max_lag), group_origins.max())
            residuals = forward_fill(self.values[span] - self.baseline[span], slots_per_day, 0)
            history = ResidualHistory(span.start, residuals, self.baseline[span], self.statistics.magnitude)
            jobs = (delayed(self._build_chunk)(history, origins[chunk], steps[chunk]) for chunk in chunks)
            tables += Parallel(-1, "threading")(jobs)
        return FeatureTable(*map(np.concatenate, zip(*tables, strict=True)))

    def _build_chunk(self, history: ResidualHistory, origins: np.ndarray, steps: np.ndarray) -> FeatureTable:
        chunk = _SampleChunk(self, history, origins, steps)
        estimates = [*chunk.iter_node_residuals(), *chunk.iter_spatial_residuals(), *chunk.iter_seasonal_residuals()]
        context = [*chunk.iter_calendar_context(), *chunk.iter_value_context()]
        if self.recent_days:
            estimates += chunk.iter_long_term_residuals()
            context += [*chunk.day_ratios[1]]
        residual_features = _stack_features([estimate / chunk.scale for estimate in estimates])
        relative_level = (chunk.level / chunk.scale)[..., None]
        weather = (self.weather[origins - 1, None] * relative_level).reshape(chunk.scale.size, -1)
        covariates, tree_covariates = self._gather_covariates(origins, chunk.targets)
        effects = np.concatenate([covariates / chunk.scale[..., None], covariates * relative_level], axis=-1)
        effects = effects.reshape(chunk.scale.size, -1)
        context_features = _stack_features([*context, *np.unstack(tree_covariates, axis=-1)])
        baseline = chunk.baseline.ravel()
        return FeatureTable(residual_features, weather, effects, context_features, baseline, chunk.scale.ravel())

    def _gather_covariates(self, origins: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (pair, column, feature) covariates of the ridge, and those of the trees.

        The trees get no area-wide number, by which they would memorize the date.
        """
        past, known, static = self.covariates
        encoder = self.statistics.encoder
        parts = (past[origins - 1], known[origins - 1], known[targets], static)
        values = np.concatenate(
            [np.broadcast_to(part, (len(origins), len(static), part.shape[-1])) for part in parts], -1
        )
        values = values.repeat(self.channel_count, axis=1)
        features = [*encoder.get_features("past"), *2 * encoder.get_features("known"), *encoder.get_features("static")]
        is_tree_input = np.array([feature.is_per_node or feature.is_event for feature in features], bool)
        return values[..., : len(features) - static.shape[-1]], values[..., is_tree_input]


def _stack_features(features: list[np.ndarray]) -> np.ndarray:
    return np.stack(np.broadcast_arrays(*features), dtype=np.float32).reshape(len(features), -1).T.copy()


class _SampleChunk:
    """The features of some (origin, step) pairs. Arrays are (pair, column), and `past_*` are (lag, pair, column)."""

    def __init__(
        self, builder: FeatureBuilder, history: ResidualHistory, origins: np.ndarray, steps: np.ndarray
    ) -> None:
        self.history = history
        self.origins = origins
        self.builder = builder
        self.statistics = builder.statistics
        self.steps = steps
        self.targets = origins + steps
        magnitude = self.statistics.magnitude
        past_slots = (origins - np.arange(1, RECENT_SLOTS + 1)[:, None]).clip(0)
        self.past_residuals = history.residuals[past_slots - history.start]
        self.past_baselines = builder.baseline[past_slots]
        self.past_values = self.past_baselines + self.past_residuals
        self.past_levels = np.abs(self.past_baselines) + LEVEL_OFFSET * magnitude
        self.baseline = builder.baseline[self.targets]
        self.level = np.abs(self.baseline) + LEVEL_OFFSET * magnitude
        self.scale = self.statistics.residual_rms * (self.level / magnitude) ** _LEVEL_POWER
        self.earlier_days = EarlierDays(builder.values, builder.clock, builder.calendar, origins, self.targets)
        last_day_slots = np.stack([self.targets, origins - 1]) - builder.calendar.lags[0] * builder.clock.slots_per_day
        last_day_residuals = history.residuals[last_day_slots.clip(0) - history.start]
        self.last_day_residuals = last_day_residuals * self.earlier_days.is_valid[0]

    def iter_node_residuals(self) -> Iterator[np.ndarray]:
        """Yield recent residuals, both raw and rescaled to the target's level; their trend; and the naive forecast."""
        for lag in range(3):
            yield self.past_residuals[lag]
            yield self.past_residuals[lag] / self.past_levels[lag] * self.level
        for span in (RECENT_SLOTS // 2, RECENT_SLOTS):
            yield self.past_residuals[:span].sum(0) / self.past_levels[:span].sum(0) * self.level
        yield self.past_residuals[0] - self.past_residuals[1]
        yield self.past_values[0] - self.baseline

    def iter_spatial_residuals(self) -> Iterator[np.ndarray]:
        """Yield the residuals of all nodes, the neighbors and the predictors, and the last two's excess in value."""
        neighbors = self.statistics.neighbor_weights
        predictors = self.statistics.predictor_weights
        magnitude = self.statistics.magnitude
        rms = self.statistics.residual_rms
        for span in (1, 3, RECENT_SLOTS):
            residual = self.past_residuals[:span].mean(0)
            past_level = self.past_levels[:span].mean(0)
            yield residual.sum(1, keepdims=True) / past_level.sum(1, keepdims=True) * self.level
            if span < RECENT_SLOTS:
                yield residual @ neighbors.T / (past_level @ neighbors.T).clip(1e-30) * self.level
                yield residual / rms @ predictors.T * rms * np.sqrt(self.level / past_level)
        for weights in (neighbors, predictors):
            yield self.past_values[0] / magnitude @ weights.T * magnitude - self.past_values[0] * (weights.sum(1) > 0)

    def iter_seasonal_residuals(self) -> Iterator[np.ndarray]:
        """Yield the residuals of earlier days at the target's slot of day, and at the last one before the origin."""
        level_ratio = self.level / self.past_levels[0]
        baselines = np.stack([self.baseline, self.past_baselines[0]])
        last_values = self.past_values[:SIMILARITY_SLOTS]
        means = self.earlier_days.iter_mean_residuals(last_values, baselines, self.statistics.magnitude.mean())
        for at_target, before_origin in (self.last_day_residuals, *means):
            yield at_target
            yield before_origin * level_ratio

    @cached_property
    def day_ratios(self) -> np.ndarray:
        """The relative (residual or absolute residual, last day or median of `recent_days`, pair, column)."""
        builder = self.builder
        ratios = self.history.compute_day_ratios(self.origins, builder.recent_days, builder.clock.slots_per_day)
        return np.stack([ratios[0], compute_nanmedian(ratios)], axis=1)

    def iter_long_term_residuals(self) -> Iterator[np.ndarray]:
        """Yield the relative residuals of whole days, and those of earlier days at the target's time of day."""
        builder = self.builder
        slots_per_day = builder.clock.slots_per_day
        for ratio in self.day_ratios[0]:
            yield ratio * self.level
            yield np.median(ratio, axis=1, keepdims=True) * self.level
        day_lags = builder.calendar.lags[0] + np.arange(builder.recent_days)
        slots = self.targets - slots_per_day * day_lags[:, None]
        residuals = self.history.residuals[slots.clip(0) - self.history.start] * (slots >= 0)[..., None]
        levels = np.abs(builder.baseline[slots.clip(0)]) + LEVEL_OFFSET * self.statistics.magnitude
        yield compute_nanmedian(residuals / levels) * self.level
        yield compute_nanmedian(residuals.sum(2) / levels.sum(2))[:, None] * self.level
        yield from self.earlier_days.iter_nearest_residuals(self.baseline)

    def iter_calendar_context(self) -> Iterator[np.ndarray]:
        """Yield the step, and the target's slot of day, day type and workday status."""
        days = self.builder.clock.get_day_numbers(self.targets)
        yield self.steps[:, None]
        yield self.builder.clock.slots_of_day(self.targets)[:, None]
        yield self.builder.calendar.day_types[days, None]
        yield self.builder.calendar.is_workday[days, None]

    def iter_value_context(self) -> Iterator[np.ndarray]:
        """Yield the node's level, recent changes and baseline error; then its neighbors' and predictors' trends."""
        magnitude = self.statistics.magnitude
        rms = self.statistics.residual_rms
        last = self.past_values[0]
        yield from (magnitude, rms / magnitude, self.baseline, self.baseline / magnitude, last / magnitude)
        recent = self.past_values[: RECENT_SLOTS // 2]
        means = [self.past_values[:span].mean(0) for span in (2, 3, len(recent), RECENT_SLOTS)]
        for statistic in (*means, recent.min(0), recent.max(0)):
            yield (statistic - last) / self.scale
        yield np.abs(np.diff(recent, axis=0)).mean(0) / self.scale
        yield np.abs(self.past_residuals[: len(recent)]).mean(0) / rms
        yield (self.baseline - self.past_baselines[0]) / self.scale
        yield self.earlier_days.compute_mean_deviation(self.baseline) / self.scale
        for weights in (self.statistics.neighbor_weights, self.statistics.predictor_weights):
            yield last / magnitude @ weights.T
            yield (last - self.past_values[2]) / magnitude @ weights.T
