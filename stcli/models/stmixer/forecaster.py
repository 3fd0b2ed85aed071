"""The STMixer forecaster: its loss, training and storage."""

from pathlib import Path
from typing import override

import numpy as np

from stcli.data.arrays import is_all_missing
from stcli.data.series import TimeSeries
from stcli.errors import InputError
from stcli.limits import BYTES_PER_VALUE
from stcli.models.base import FitReport, Forecaster, MemoryEstimate, slice_context
from stcli.models.neural import backend, memory
from stcli.models.neural.backend import Tensor, keras, ops
from stcli.models.neural.quantiles import compute_mean_pinball_loss, compute_pinball_losses
from stcli.models.neural.trainer import LossFunction, train_network
from stcli.models.neural.weights import load_weights, save_weights
from stcli.models.stmixer.batches import LEAD_SLOTS, MAX_ROOT, MixerBatch, MixerBatchBuilder
from stcli.models.stmixer.inputs import InputStatistics, compute_slot_arrays, get_context_length, list_seasonal_lags
from stcli.models.stmixer.network import MixerNetwork
from stcli.models.stmixer.settings import STMixerSettings
from stcli.preprocessing.baseline import encode_covariate_deviations
from stcli.preprocessing.covariates import CovariateEncoder
from stcli.process import ProgressCallback
from stcli.tasks.forecasts import get_target_indices
from stcli.tasks.series import TrainingData, get_forecast_origins

_VALIDATION_SIZE = 50_000
"""Origins times columns. Each epoch is validated on a sample of about this size."""
_FORECAST_BATCHES = 4
"""A forecast batch has the size of this many training batches."""
_SERIES_COPIES = 10
"""The arrays by slot, and the temporaries of the baseline and the statistics."""
_ZERO_TOLERANCE = 1e-3
_MIN_SLOPE = 0.3
"""Added to the baseline's root, so that targets with a baseline of 0 have a weight."""
_MEDIAN_WEIGHT = 0.3
"""The share of the median's loss. The other levels share the rest."""


class QuantilePredictor(keras.Model):
    """Converts the network's output to (batch, step, column, level) in original units."""

    def __init__(self, network: MixerNetwork, jit_compile: bool) -> None:
        super().__init__(dtype="float32")
        self.network = network
        self.jit_compile = jit_compile
        self.built = True

    def call(self, batch: MixerBatch) -> Tensor:
        """Square the roots."""
        roots = self.network(batch) * batch.levels[..., None]
        return ops.transpose(roots * ops.abs(roots), (1, 2, 0, 3))


class STMixer(Forecaster[STMixerSettings]):
    """One network for all nodes and channels, which forecasts quantiles around a seasonal baseline."""

    statistics: InputStatistics
    encoder: CovariateEncoder
    predictor: QuantilePredictor
    best_epoch: int
    pending_weights_directory: Path | None = None

    @property
    def history(self) -> int:
        """One slot: earlier slots that the series lacks count as missing."""
        return 1

    @property
    def seasonal_lags(self) -> np.ndarray:
        """The lags in slots of the earlier days and weeks that the network reads."""
        return list_seasonal_lags(self.settings, self.horizon, self.slots_per_day, self.days_per_week)

    @property
    @override
    def max_context_length(self) -> int:
        max_lag = max(self.settings.recent_slots, int(self.seasonal_lags[-1]) + LEAD_SLOTS)
        return get_context_length(max_lag, self.horizon, self.slots_per_day)

    @property
    @override
    def quantile_levels(self) -> tuple[float, ...]:
        return self.settings.quantile_levels

    def estimate_memory(self, training: TrainingData) -> MemoryEstimate:
        """Estimate the arrays by slot, the weights, and a batch of forecasts with all quantiles."""
        settings = self.settings
        values = training.series.values
        column_count = values[0].size
        step_width = 3 * len(self.seasonal_lags) + 3 * len(self.quantile_levels)
        row_width = (
            3 * settings.recent_slots + self.horizon * step_width + 4 * settings.block_count * settings.hidden_units
        )
        parameter_count = (row_width + column_count) * settings.hidden_units
        row_count = _FORECAST_BATCHES * backend.MAX_FORECAST_THREADS * settings.batch_size * column_count
        value_count = memory.WEIGHT_COPIES * parameter_count + 2 * row_count * row_width + _SERIES_COPIES * values.size
        return MemoryEstimate(memory.RUNTIME_BYTES + BYTES_PER_VALUE * value_count, ("a lower batch_size",))

    @override
    def fit(self, training: TrainingData, seed: int, progress: ProgressCallback) -> FitReport:
        settings = self.settings
        series = training.series
        warmup_length = max(1, min(self.days_per_week * self.slots_per_day, training.validation_start // 5))
        start = max(warmup_length, training.get_first_slot(settings))
        origins = get_forecast_origins(start, training.validation_start, self.horizon)
        if not len(origins) or is_all_missing(series.values[start : training.validation_start]):
            raise InputError(f"{series.name} has no training target for target_length:{self.horizon}.")
        train_series = series.slice_time(0, training.validation_start)
        self.statistics = InputStatistics.fit(train_series, start, self.horizon, settings)
        self.encoder = CovariateEncoder.fit(train_series) if settings.with_weather else CovariateEncoder()
        builder = self._make_batch_builder(series)
        column_count = series.values[0].size
        validation_origins = np.random.default_rng(0).permutation(training.validation_origins)
        validation_origins = validation_origins[: max(settings.batch_size, _VALIDATION_SIZE // column_count)]

        def validate() -> float | None:
            if not len(validation_origins):
                return None
            actual = series.values[get_target_indices(validation_origins, self.horizon)]
            forecast = self._compute_forecast(builder, validation_origins)
            return compute_mean_pinball_loss([(forecast, actual)], self.quantile_levels)

        keras.utils.set_random_seed(seed)
        with backend.use_precision(settings):
            self._create_network(builder)
            report = train_network(
                self.predictor.network,
                self._make_loss_function(builder),
                origins,
                validate,
                "pinball",
                settings,
                seed,
                progress,
                self.hooks,
                max_steps_per_call=8,
                max_epoch_samples=settings.epoch_size // column_count,
            )
        self.best_epoch = report.best_epoch
        return report

    @override
    def get_best_settings(self) -> STMixerSettings:
        return self.settings.model_copy(update={"max_epoch": self.best_epoch})

    @override
    def predict(self, series: TimeSeries, origins: np.ndarray) -> np.ndarray:
        return self.predict_quantiles(series, origins)[..., self.quantile_levels.index(0.5)].copy()

    @override
    def predict_quantiles(self, series: TimeSeries, origins: np.ndarray) -> np.ndarray:
        series, origins = slice_context(series, origins, self.max_context_length)
        builder = self._make_batch_builder(series)
        with backend.use_precision(self.settings):
            if self.pending_weights_directory:
                self._create_network(builder)
                load_weights(self.predictor.network, self.pending_weights_directory)
                self.pending_weights_directory = None
            return self._compute_forecast(builder, origins)

    @override
    def save(self, directory: Path) -> None:
        self.statistics.save(directory / "statistics.npz")
        self.encoder.save(directory)
        save_weights(self.predictor.network, directory)

    def load(self, directory: Path) -> None:
        """Load all but the network, which the first `predict` builds."""
        self.statistics = InputStatistics.load(directory / "statistics.npz")
        self.encoder = CovariateEncoder.load(directory)
        self.pending_weights_directory = directory

    def _make_batch_builder(self, series: TimeSeries) -> MixerBatchBuilder:
        statistics = self.statistics
        arrays = compute_slot_arrays(series, self.horizon, self.settings.baseline_days, statistics.scales)
        covariates = encode_covariate_deviations(self.encoder, series, self.horizon, self.settings.baseline_days)
        return MixerBatchBuilder(
            arrays, covariates, statistics, self.settings.recent_slots, self.seasonal_lags, self.horizon
        )

    def _create_network(self, builder: MixerBatchBuilder) -> None:
        origins = np.ones(2, np.int32)
        sample = builder.build_batch(origins)
        with backend.prepare_weight_creation():
            network = MixerNetwork(self.settings, self.statistics, sample)
        backend.compute_output_shape(network, sample)
        self.predictor = QuantilePredictor(network, backend.should_compile(self.settings.jit_compile))

    def _compute_forecast(self, builder: MixerBatchBuilder, origins: np.ndarray) -> np.ndarray:
        forecast = backend.predict_in_batches(
            self.predictor, builder.build_batch, origins, _FORECAST_BATCHES * self.settings.batch_size
        )
        np.maximum(forecast, self.statistics.lower_bound, out=forecast)
        return forecast.reshape(*forecast.shape[:2], *self.statistics.scales.means.shape, -1)

    def _make_loss_function(self, builder: MixerBatchBuilder) -> LossFunction:
        """Make the pinball loss of the roots, weighted by the slope of their conversion to original units."""
        statistics = self.statistics
        levels = np.array(self.quantile_levels, np.float32)
        level_weights = np.where(levels == 0.5, _MEDIAN_WEIGHT, (1 - _MEDIAN_WEIGHT) / (len(levels) - 1))
        unit = float(statistics.scales.mean_level * statistics.residual_scale)

        def compute_loss(origins: Tensor, global_step: Tensor, progress: Tensor) -> Tensor:
            batch = builder.build_batch(origins)
            roots, observed = builder.build_targets(origins)
            targets = ops.clip(roots / batch.levels, -MAX_ROOT, MAX_ROOT)[..., None]
            errors = self.predictor.network(batch, training=True) - targets
            if statistics.lower_bound == 0:  # a forecast below a target of 0 is clipped, and so exact
                errors = ops.maximum(errors, ops.where(targets < _ZERO_TOLERANCE, 0.0, -np.inf))
            losses = ops.reshape(compute_pinball_losses(errors, self.quantile_levels), (-1, len(levels)))
            weights = observed * ops.square(batch.levels) * (ops.abs(batch.baseline) + _MIN_SLOPE) / unit
            level_losses = ops.matmul(ops.reshape(weights, (1, -1)), losses)
            return ops.sum(ops.multiply(level_losses, level_weights.astype(np.float32))) / ops.maximum(
                ops.sum(observed), 1
            )

        return compute_loss
