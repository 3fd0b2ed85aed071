"""The STBoost forecaster: ridge regression on the residual features, then boosted trees on the remaining error."""

from pathlib import Path
from typing import override

import numpy as np
from threadpoolctl import threadpool_limits

from stcli.data.arrays import compute_lower_bound, compute_node_means, iter_chunk_slices
from stcli.data.series import TimeSeries
from stcli.errors import InputError
from stcli.files import read_arrays, write_arrays
from stcli.limits import count_usable_cores
from stcli.models.base import FitReport, Forecaster, MemoryEstimate, estimate_graph_bytes, slice_context
from stcli.models.boosters import deserialize_booster, serialize_booster
from stcli.models.settings import STBoostSettings
from stcli.models.stboost.features import FeatureBuilder
from stcli.models.stboost.level_shifts import LevelShiftDetector
from stcli.models.stboost.regressors import QuantileRegressor, ResidualRegressor
from stcli.models.stboost.statistics import NodeStatistics
from stcli.preprocessing.baseline import compute_baseline
from stcli.preprocessing.covariates import MAX_CATEGORIES
from stcli.preprocessing.outliers import clip_outliers, compute_clip_thresholds
from stcli.process import ProgressCallback
from stcli.tasks.forecasts import get_target_indices
from stcli.tasks.series import TrainingData

_FORECAST_CHUNK_SIZE = 200_000

_BYTES_PER_SAMPLE = {"rmse": 1100, "mae": 1550}
"""About 50 float32 features: in chunks, concatenated, filtered, and as the ridge's inputs, which MAE reweights."""
_BYTES_PER_BUILT_SAMPLE = 650
"""The first three of those copies, which are made while the baseline is in memory."""
_LONG_TERM_FACTOR = 1.4
"""Of both, with the features of `recent_days`."""
_BYTES_PER_WEATHER_FEATURE = 12
_BYTES_PER_COVARIATE_FEATURE = 120
_BYTES_PER_THREAD = 40e6
"""The earlier days of one chunk of samples."""
_BYTES_PER_COLUMN_PAIR = 16
"""The dense neighbor weights in float32, and three temporaries."""

_limit_blas_threads = threadpool_limits.wrap(1, "blas")
"""A product's rounding depends on its thread count, and trees amplify that. Features are still built on all cores."""


class STBoost(Forecaster[STBoostSettings]):
    """One model for all nodes, channels and steps, which forecasts the residual from a seasonal baseline."""

    trains_on_validation_split = True

    fill_values: np.ndarray
    lower_bound: float
    clip_thresholds: np.ndarray
    statistics: NodeStatistics
    regressor: ResidualRegressor
    quantile_regressor: QuantileRegressor
    level_shifts: LevelShiftDetector | None = None
    """None if the stored model has no such file."""
    _min_context_length = 1

    @property
    def history(self) -> int:
        """The shortest context of a training sample: a week, or a fifth of the series if that is less."""
        return self._min_context_length

    @property
    @override
    def max_context_length(self) -> int:
        return FeatureBuilder.get_context_length(self.horizon, self.slots_per_day, self.settings.recent_days)

    @property
    @override
    def quantile_levels(self) -> tuple[float, ...]:
        return self.settings.quantile_levels if self.settings.loss == "pinball" else ()

    def estimate_memory(self, training: TrainingData) -> MemoryEstimate:
        """Estimate a clipped copy of the series, the neighbor weights, and the most demanding phase of the fit."""
        settings = self.settings
        values = training.series.values
        max_count = max(settings.max_samples, _FORECAST_CHUNK_SIZE, training.horizon * values[0].size)
        count = min(values.size * training.horizon, max_count)
        weather_bytes = _BYTES_PER_WEATHER_FEATURE * training.series.weather.shape[1] * settings.with_weather * count
        covariates = training.series.declared_covariates
        covariate_count = sum(1 + min(len(covariate.categories), MAX_CATEGORIES) for covariate in covariates)
        covariate_bytes = _BYTES_PER_COVARIATE_FEATURE * covariate_count * settings.with_weather * count
        weighted_count = count * (_LONG_TERM_FACTOR if settings.recent_days else 1)
        build_bytes = values.nbytes + _BYTES_PER_BUILT_SAMPLE * weighted_count
        fit_bytes = _BYTES_PER_SAMPLE[settings.objective] * weighted_count
        sample_bytes = weather_bytes + covariate_bytes + max(build_bytes, fit_bytes)
        graph_bytes = values.nbytes + estimate_graph_bytes(training.series, settings)
        size = values.nbytes + max(graph_bytes, sample_bytes + _BYTES_PER_THREAD * count_usable_cores())
        if "Correlation" in settings.graph.split("-"):  # it can link most pairs, at any threshold
            size += _BYTES_PER_COLUMN_PAIR * values[0].size ** 2
        return MemoryEstimate(size, ("a lower max_samples",))

    @_limit_blas_threads
    @override
    def fit(self, training: TrainingData, seed: int, progress: ProgressCallback) -> FitReport:
        self.clip_thresholds = compute_clip_thresholds(training.series.values)
        series = clip_outliers(training.series, self.clip_thresholds)
        self._min_context_length = max(1, min(self.days_per_week * self.slots_per_day, len(series) // 5))
        start = max(self._min_context_length, training.merge_validation().get_first_slot(self.settings))
        target_series = series.slice_time(start, len(series))
        self.fill_values = compute_node_means(target_series.values)
        self.lower_bound = compute_lower_bound(series.values)
        origins, steps = self._sample_targets(start, len(series), seed)
        actual = series.values[origins + steps]
        is_valid = np.abs(actual) < self.clip_thresholds
        if not is_valid.any():
            raise InputError(f"Every training target of {series.name} is missing.")

        self.level_shifts = LevelShiftDetector.fit(series)
        baseline = compute_baseline(series, self.horizon, self.fill_values, self.settings.baseline_days)
        self.statistics = NodeStatistics.fit(target_series, baseline[start : len(series)], self.settings)
        table = FeatureBuilder(series, self.horizon, baseline, self.statistics, self.settings).build(origins, steps)
        table = table.select_rows(is_valid.ravel())
        del baseline
        self.regressor = ResidualRegressor.fit(table, actual[is_valid], self.settings, seed, progress)
        if self.quantile_levels:
            self.quantile_regressor = QuantileRegressor.fit(table, actual[is_valid], self.settings, seed, progress)
        return FitReport(fitted={"samples": int(is_valid.sum())})

    def _sample_targets(self, start: int, stop: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Return origins and steps in the order of their targets: all of them, or a sample within `max_samples`."""
        pair_count = (stop - start) * self.horizon
        count = min(pair_count, max(1, self.settings.max_samples // self.fill_values.size))
        pairs = np.sort(np.random.default_rng(seed).choice(pair_count, count, replace=False))
        targets, steps = np.divmod(pairs, self.horizon)
        origins = start + targets - steps
        return origins[origins >= self._min_context_length], steps[origins >= self._min_context_length]

    @override
    def predict(self, series: TimeSeries, origins: np.ndarray) -> np.ndarray:
        return self._predict(series, origins, ())[..., 0]

    @override
    def predict_quantiles(self, series: TimeSeries, origins: np.ndarray) -> np.ndarray:
        return self._predict(series, origins, self.quantile_levels)

    def _predict(self, series: TimeSeries, origins: np.ndarray, quantile_levels: tuple[float, ...]) -> np.ndarray:
        """Return (origin, step, node, channel, level); without `quantile_levels`, the point forecast as one level."""
        series, origins = slice_context(series, origins, self.max_context_length)
        if not self.level_shifts:
            return self._predict_with_regressor(series, origins, quantile_levels)
        normalized, levels = self.level_shifts.normalize(series)
        levels = levels[origins - 1]
        forecast = self._predict_with_regressor(normalized, origins, quantile_levels)
        if (levels != 1).any():
            rescaled = self.level_shifts.predict(series, get_target_indices(origins, self.horizon), levels)[..., None]
            if quantile_levels:
                offsets = forecast - forecast[..., quantile_levels.index(0.5), None]
                lower_bound = np.minimum(rescaled, self.lower_bound)
                rescaled = np.maximum(rescaled + offsets * np.abs(levels[:, None, ..., None]), lower_bound)
            np.copyto(forecast, rescaled, where=(levels != 1)[:, None, ..., None])
        return forecast

    @_limit_blas_threads
    def _predict_with_regressor(
        self, series: TimeSeries, origins: np.ndarray, quantile_levels: tuple[float, ...]
    ) -> np.ndarray:
        series = clip_outliers(series, self.clip_thresholds)
        baseline = compute_baseline(series, self.horizon, self.fill_values, self.settings.baseline_days)
        builder = FeatureBuilder(series, self.horizon, baseline, self.statistics, self.settings)
        forecast = np.empty(
            (len(origins), self.horizon, *self.fill_values.shape, len(quantile_levels) or 1), np.float32
        )
        for chunk in iter_chunk_slices(len(origins), forecast[0, ..., 0].size, _FORECAST_CHUNK_SIZE):
            steps = np.tile(np.arange(self.horizon), len(origins[chunk]))
            table = builder.build(origins[chunk].repeat(self.horizon), steps)
            values = self.regressor.predict(table)
            if quantile_levels:
                values = values[:, None] + self.quantile_regressor.predict(table, values, quantile_levels)
            forecast[chunk] = values.reshape(-1, *forecast.shape[1:])
        return np.maximum(forecast, self.lower_bound)

    @override
    def save(self, directory: Path) -> None:
        state = {
            "fill_values": self.fill_values,
            "clip_thresholds": self.clip_thresholds,
            "lower_bound": self.lower_bound,
            "min_context_length": self._min_context_length,
        }
        write_arrays(directory / "state.npz", state)
        if self.level_shifts:
            arrays = {"profile": self.level_shifts.profile, "bounds": self.level_shifts.bounds}
            write_arrays(directory / "level_shifts.npz", arrays)
        self.statistics.save(directory)
        booster = serialize_booster(self.regressor.booster)
        write_arrays(directory / "regressor.npz", {"coefficients": self.regressor.coefficients, "booster": booster})
        if self.quantile_levels:
            write_arrays(directory / "quantiles.npz", {"booster": serialize_booster(self.quantile_regressor.booster)})

    @override
    def load(self, directory: Path) -> None:
        arrays = read_arrays(directory / "state.npz")
        self.fill_values = arrays["fill_values"]
        self.clip_thresholds = arrays["clip_thresholds"]
        self.lower_bound = float(arrays["lower_bound"])
        self._min_context_length = int(arrays["min_context_length"])
        if (directory / "level_shifts.npz").is_file():
            arrays = read_arrays(directory / "level_shifts.npz")
            self.level_shifts = LevelShiftDetector(arrays["profile"], arrays["bounds"])
        self.statistics = NodeStatistics.load(directory)
        arrays = read_arrays(directory / "regressor.npz")
        self.regressor = ResidualRegressor(arrays["coefficients"], deserialize_booster(arrays["booster"]))
        if self.quantile_levels:
            booster = deserialize_booster(read_arrays(directory / "quantiles.npz")["booster"])
            self.quantile_regressor = QuantileRegressor(booster)
