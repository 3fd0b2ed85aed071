"""The forecaster that wraps a series network with scaling, graphs, batches, the loss, training and storage."""

import logging
from pathlib import Path
from pkgutil import resolve_name
from typing import override

import numpy as np

from stcli.data.arrays import compute_lower_bound, is_all_missing
from stcli.data.series import TimeSeries
from stcli.errors import InputError
from stcli.files import read_arrays, write_arrays
from stcli.graphs.builders import build_graphs
from stcli.limits import check_memory
from stcli.metrics.base import MetricSet, Scores
from stcli.metrics.registry import get_metric
from stcli.models.base import FitReport, Forecaster, MemoryEstimate, estimate_job_bytes, slice_context
from stcli.models.neural import backend, memory
from stcli.models.neural.backend import Tensor, keras, ops
from stcli.models.neural.covariates import CovariateNetwork, estimate_covariate_head_bytes
from stcli.models.neural.network import Batch, Context, Network, TrainingState
from stcli.models.neural.quantiles import QuantileNetwork, compute_mean_pinball_loss, compute_pinball_losses
from stcli.models.neural.settings import NetworkSettings
from stcli.models.neural.trainer import LossFunction, count_parameters, train_network
from stcli.models.neural.weights import load_weights, save_weights
from stcli.preprocessing.scaling import PreprocessedInputs, Preprocessor, fit_constant_scaler, get_lookback_length
from stcli.preprocessing.windows import Windows, get_context_length, get_train_origins, make_windows
from stcli.process import ProgressCallback
from stcli.tasks.base import Forecast
from stcli.tasks.forecasts import get_target_indices
from stcli.tasks.series import TrainingData, split_origins

MIN_ROWS_PER_SHARD = 400
"""Samples times nodes. On fewer, running two shards in parallel does not make up for tracing twice."""
MIN_GPU_STEPS_PER_EPOCH = 256
MAX_GPU_ROWS = 32_768
"""Samples times nodes. A batch does not grow beyond this, which occupies a GPU."""
GPU_FORECAST_BATCHES = 4
"""A forecast batch on a GPU has the size of this many training batches, since it keeps no activations."""

log = logging.getLogger(__name__)


class BatchBuilder:
    """Gathers batches by index, so that no window is stored. Its tensors are not variables, and are not saved."""

    def __init__(self, inputs: PreprocessedInputs, windows: Windows, horizon: int, with_tpe: bool) -> None:
        self.values = backend.to_tensor_without_copy(inputs.values)
        self.observed = backend.to_tensor_without_copy(inputs.observed)
        self.calendar = ops.convert_to_tensor(inputs.calendar)
        self.weather = ops.convert_to_tensor(inputs.weather)
        self.slot_of_day = ops.convert_to_tensor(inputs.slot_of_day)
        self.weekday = ops.convert_to_tensor(inputs.weekday)
        self.past, self.known, self.static = map(ops.convert_to_tensor, inputs.covariates)
        self.lags = {name: window.lags.astype(np.int32) for name, window in windows.items()}
        self.steps = np.arange(horizon, dtype=np.int32)
        self.offsets = np.concatenate([*(-lags for lags in reversed(self.lags.values())), self.steps])
        self.with_tpe = with_tpe

    def build_batch(self, origins: Tensor) -> Batch:
        """Build the batch of a vector of int32 forecast origins."""
        return Batch(
            **{name: self._gather_window(origins, lags) for name, lags in self.lags.items()},
            calendar=ops.take(self.calendar, origins[:, None] + self.steps, axis=0),
            weather=ops.take(self.weather, origins - 1, axis=0),
            slot_of_day=ops.take(self.slot_of_day, origins[:, None] + self.offsets, axis=0),
            weekday=ops.take(self.weekday, origins[:, None] + self.offsets, axis=0),
            past_covariates=ops.take(self.past, origins - 1, axis=0),
            known_covariates=ops.take(self.known, origins[:, None] + self.steps, axis=0),
            last_known_covariates=ops.take(self.known, origins - 1, axis=0),
            static_covariates=self.static,
        )

    def _gather_window(self, origins: Tensor, lags: np.ndarray) -> Tensor:
        window = ops.take(self.values, origins[:, None] - lags, axis=0)
        if not self.with_tpe:
            return window
        # A fraction of the window's longest lag, since a lag of hundreds of slots would saturate a gate.
        position = (lags / lags.max(initial=1)).astype(np.float32)[:, None, None]
        return ops.concatenate([window, ops.ones_like(window[..., :1]) * position], axis=-1)


class InputScalingWrapper(keras.Model):
    """Applies `stretch` and `local_scale` to a network on seasonal residuals. It has no weights."""

    def __init__(self, network: Network, is_seasonal: bool) -> None:
        super().__init__(dtype="float32")
        self.network = network
        self.jit_compile = backend.should_compile(network.settings.jit_compile)
        self.stretch = network.settings.stretch if is_seasonal else None
        self.local_scale = network.settings.local_scale and is_seasonal
        self.built = True

    def call(self, batch: Batch, training: bool = False) -> Tensor:
        """Multiply the windows and the target by a factor, call the network, and divide its forecast by the factor."""
        stretch = self.stretch if training else None
        if not (stretch or self.local_scale):
            return ops.cast(self.network(batch, training=training), "float32")
        channel_count = self.network.context.channels
        factor = self._sample_factors(stretch, batch.closeness.shape[0]) if stretch else 1.0
        if self.local_scale:  # small residuals stay unchanged, and large ones shrink to about 1
            latest = batch.windows[0][..., :channel_count] * factor
            factor = factor * ops.rsqrt(1 + ops.mean(ops.square(latest), axis=1, keepdims=True))

        def scale_window(window: Tensor) -> Tensor:
            if window.shape[-1] == channel_count:
                return window * factor
            values, lags = ops.split(window, [channel_count], axis=-1)
            return ops.concatenate([values * factor, lags], axis=-1)

        state = batch.lesson and batch.lesson._replace(target=batch.lesson.target * factor)
        windows = {name: scale_window(getattr(batch, name)) for name in ("closeness", "period", "trend")}
        forecast = self.network(batch._replace(**windows, lesson=state), training=training)
        return ops.cast(forecast, "float32") / factor

    def _sample_factors(self, stretch: float, batch_size: int) -> Tensor:
        """Sample signed factors that augment the training data with larger residuals than a few weeks contain."""
        uniform = keras.random.uniform((batch_size, 1, 1, 1), -1, 1, seed=self.network.seed_generator)
        return ops.where(uniform < 0, -1.0, 1.0) * ops.power(float(stretch), ops.abs(uniform))


def grow_batch_size(settings: NetworkSettings, sample_count: int, node_count: int) -> NetworkSettings:
    """Return `settings` with the `batch_size` that suits a GPU."""
    limit = min(settings.gpu_batch_size or 0, sample_count // MIN_GPU_STEPS_PER_EPOCH, MAX_GPU_ROWS // node_count)
    batch_size = settings.batch_size
    while 2 * batch_size <= limit:
        batch_size *= 2
    if batch_size != settings.batch_size:
        log.info(f"On a GPU, {settings.model} takes batch_size:{batch_size}.")
    return settings.model_copy(update={"batch_size": batch_size})


class NetworkForecaster(Forecaster[NetworkSettings]):
    """The forecaster of the `Network` that `settings.network` names."""

    preprocessor: Preprocessor
    graphs: dict[str, np.ndarray]
    network: Network
    predictor: InputScalingWrapper | CovariateNetwork | QuantileNetwork
    lower_bound: float
    best_epoch: int
    pending_weights_directory: Path | None = None

    @property
    def windows(self) -> Windows:
        """The closeness, period and trend windows."""
        return make_windows(self.settings, self.slots_per_day, self.days_per_week)

    @property
    def history(self) -> int:
        """The longest lag of the windows."""
        return get_context_length(self.windows)

    @property
    def max_context_length(self) -> int:
        """The windows, and the earlier slots that imputation and the seasonal profile read."""
        return self.history + get_lookback_length(self.settings.get_input_settings(), self.horizon, self.slots_per_day)

    @property
    def quantile_levels(self) -> tuple[float, ...]:
        """The levels that `loss:pinball` trains for. Empty for any other loss."""
        return self.settings.quantile_levels if self.settings.loss == "pinball" else ()

    @property
    def trained_model(self) -> keras.Model:
        """The model that holds all weights."""
        return self.network if isinstance(self.predictor, InputScalingWrapper) else self.predictor

    def estimate_memory(self, training: TrainingData) -> MemoryEstimate:
        """Estimate the inputs and graphs. `fit` checks again once it knows the graphs' edges and the layers' shapes."""
        return MemoryEstimate(memory.estimate_input_bytes(training.series, self.settings.get_graph_settings()))

    @override
    def fit(self, training: TrainingData, seed: int, progress: ProgressCallback) -> FitReport:
        with backend.use_precision(self.settings):
            return self._fit_network(training, seed, progress)

    def _fit_network(self, training: TrainingData, seed: int, progress: ProgressCallback) -> FitReport:
        series = training.series
        origins = get_train_origins(training, self.settings)
        settings = self.settings
        if backend.GPU_NAME:
            settings = grow_batch_size(settings, len(origins), len(series.nodes))
        if is_all_missing(series.values[origins[0] : training.validation_start]):
            raise InputError(f"Every training target of {series.name} is missing.")
        graph_settings = settings.get_graph_settings()
        graph_names = settings.to_dict().get("graph")
        if graph_settings and graph_names != graph_settings.graph:
            log.info(f"{settings.model} reads one graph, the first of {graph_names}.")
        self.graphs = build_graphs(training.get_recent_series(settings), graph_settings) if graph_settings else {}
        self.preprocessor = Preprocessor.fit(training, settings.get_input_settings())
        self.lower_bound = compute_lower_bound(series.values)
        inputs = self.preprocessor.transform(series, self.horizon)
        builder = self._make_batch_builder(inputs)
        keras.utils.set_random_seed(seed)
        pair_bytes = settings.bytes_per_node_pair * len(series.nodes) ** 2
        self._check_memory(series, 0, pair_bytes + memory.estimate_operator_bytes(self.graphs.values()))
        self._create_network(series)
        self._build_weights(series, builder, min(settings.batch_size, len(origins)))
        self.network.read_train_split(training.get_train_series(settings))
        self.network.prepare(seed)
        if self.quantile_levels:
            self.predictor.head.fit_statistics(inputs.values[: training.validation_start])
        metric_name = {"mse": "rmse", "huber": "mae"}.get(settings.loss_name, settings.loss_name)

        def validate() -> float | None:
            if not len(training.validation_origins):
                return None
            forecasts = (
                (self._compute_forecast(inputs, builder, batch), series.values[get_target_indices(batch, self.horizon)])
                for batch in split_origins(training.validation_origins, self.horizon, series)
            )
            if self.quantile_levels:
                return compute_mean_pinball_loss(forecasts, self.quantile_levels)
            metric_set = MetricSet({metric_name: get_metric(metric_name)})
            return Scores.concatenate(metric_set.score(Forecast(*pair)) for pair in forecasts).metrics[metric_name]

        loss = self._make_loss_function(inputs, builder, origins)
        model = self.trained_model
        report = train_network(model, loss, origins, validate, metric_name, settings, seed, progress, self.hooks)
        self.best_epoch = report.best_epoch
        return report

    def get_best_settings(self) -> NetworkSettings:
        """Return the settings with `max_epoch` set to the best epoch."""
        return self.settings.model_copy(update={"max_epoch": self.best_epoch})

    @override
    def predict(self, series: TimeSeries, origins: np.ndarray) -> np.ndarray:
        forecast = self._predict_outputs(series, origins)
        return forecast[..., self.quantile_levels.index(0.5)].copy() if self.quantile_levels else forecast

    def predict_quantiles(self, series: TimeSeries, origins: np.ndarray) -> np.ndarray:
        """Forecast (origin, step, node, channel, level) in original units, for `quantile_levels`."""
        if not self.quantile_levels:
            raise InputError(
                f"{self.settings.model} has no quantiles with loss:{self.settings.loss_name}. Use pinball."
            )
        return self._predict_outputs(series, origins)

    def _predict_outputs(self, series: TimeSeries, origins: np.ndarray) -> np.ndarray:
        series, origins = slice_context(series, origins, self.max_context_length)
        first_slot = max(0, int(origins.min()) - super().max_context_length)
        inputs = self.preprocessor.transform(series, self.horizon, first_slot)
        builder = self._make_batch_builder(inputs)
        with backend.use_precision(self.settings):
            if self.pending_weights_directory:
                self._create_network(series)
                sample = np.full(2, self.history, np.int32)
                backend.compute_output_shape(lambda origins: self.network(builder.build_batch(origins)), sample)
                load_weights(self.trained_model, self.pending_weights_directory)
                self.pending_weights_directory = None
            return self._compute_forecast(inputs, builder, origins - first_slot)

    @override
    def save(self, directory: Path) -> None:
        self.preprocessor.save(directory / "preprocessor.npz")
        write_arrays(directory / "graphs.npz", self.graphs)
        write_arrays(directory / "state.npz", {"lower_bound": self.lower_bound})
        save_weights(self.trained_model, directory)

    def load(self, directory: Path) -> None:
        """Load all but the network, which needs the node coordinates and so is built by the first `predict`."""
        self.preprocessor = Preprocessor.load(directory / "preprocessor.npz", self.settings.get_input_settings())
        self.graphs = read_arrays(directory / "graphs.npz")
        self.lower_bound = float(read_arrays(directory / "state.npz")["lower_bound"])
        self.pending_weights_directory = directory

    @backend.prepare_weight_creation()
    def _create_network(self, series: TimeSeries) -> None:
        nodes, channels = series.values.shape[1:]
        coordinates = series.nodes.coordinates
        context = Context(nodes, channels, self.horizon, self.slots_per_day, self.graphs, coordinates, series.grid)
        self.network = resolve_name(self.settings.network)(self.settings, context)
        encoder = self.preprocessor.covariate_encoder
        # A covariate's effect would not be rescaled together with the windows and the target.
        may_rescale = not (self.network.reads_covariates and encoder.get_features("known"))
        self.predictor = InputScalingWrapper(self.network, self.preprocessor.scaler.is_seasonal and may_rescale)
        if encoder.features and not self.network.reads_covariates:
            self.predictor = CovariateNetwork(self.predictor, context, encoder)
        if self.quantile_levels:
            self.predictor = QuantileNetwork(self.predictor, context, self.quantile_levels)

    def _build_weights(self, series: TimeSeries, builder: BatchBuilder, batch_size: int) -> None:
        """Trace the network, check its output shape and its memory, and only then allocate its weights."""
        sample_count = batch_size
        while batch_size in (1, len(series.nodes), self.horizon):  # a distinct length reveals swapped axes
            batch_size += 1
        expected_shape = (batch_size, self.horizon, *series.values.shape[1:])
        origins = np.full(batch_size, self.history, np.int32)
        trace = memory.trace_forward_pass(lambda origins: self.network(builder.build_batch(origins)), origins)
        with trace as (shape, footprint):
            if shape != expected_shape:
                message = f"should return (batch, step, node, channel), here {expected_shape}, not {shape}"
                raise InputError(f"{self.settings.model} {message}.")
            footprint = footprint._replace(activation_bytes=footprint.activation_bytes * sample_count // batch_size)
            forecast_batch_count = backend.MAX_FORECAST_THREADS * self.settings.batch_size / batch_size
            step_bytes = memory.estimate_step_bytes(footprint, len(self._split_batch(origins)), forecast_batch_count)
            if self.quantile_levels:
                step_bytes += self.predictor.head.estimate_bytes(self.settings.batch_size)
            if self.preprocessor.covariate_encoder.features:
                step_bytes += estimate_covariate_head_bytes(self.network.context, self.settings.batch_size)
            self._check_memory(series, count_parameters(self.trained_model), step_bytes)

    def _check_memory(self, series: TimeSeries, parameter_count: int, working_bytes: float) -> None:
        job_bytes = estimate_job_bytes(series, len(series), self.horizon)
        required_bytes = memory.estimate_training_bytes(parameter_count, working_bytes + job_bytes)
        hint = "a lower batch_size, a shorter closeness_len, period_len or trend_len, smaller layers, or fewer nodes"
        check_memory(required_bytes, f"Training {self.settings.model} on {series.name}", hint)

    def _make_batch_builder(self, inputs: PreprocessedInputs) -> BatchBuilder:
        return BatchBuilder(inputs, self.windows, self.horizon, self.settings.with_tpe)

    def _compute_forecast(self, inputs: PreprocessedInputs, builder: BatchBuilder, origins: np.ndarray) -> np.ndarray:
        batch_size = self.settings.batch_size * (GPU_FORECAST_BATCHES if backend.GPU_NAME else 1)
        scaled = backend.predict_in_batches(self.predictor, builder.build_batch, origins, batch_size)
        slots = get_target_indices(origins, self.horizon)
        if self.quantile_levels:  # the sort undoes rounding errors
            forecast = np.sort(np.moveaxis(inputs.inverse_transform(np.moveaxis(scaled, -1, 0), slots), 0, -1))
        else:
            forecast = inputs.inverse_transform(scaled, slots)
        return np.where(np.isfinite(forecast), np.maximum(forecast, self.lower_bound), np.nan)

    def _make_loss_function(
        self, inputs: PreprocessedInputs, builder: BatchBuilder, train_origins: np.ndarray
    ) -> LossFunction:
        """Make the loss of the error in original units, divided by a constant that brings it near 1 if `scale_loss`."""
        std = fit_constant_scaler(inputs.values[train_origins[0] : train_origins[-1] + 1], "zscore-all").scale.max()
        unit = np.sqrt(np.mean(np.square(self.preprocessor.scaler.scale, dtype=np.float64))) * max(1, std)
        unit = unit if self.settings.scale_loss else np.float64(1)
        scale_table = ops.convert_to_tensor((inputs.scale.table / unit).astype(np.float32))
        scale_rows = ops.convert_to_tensor(inputs.scale.rows)
        levels = self.quantile_levels

        def compute_loss(origins: Tensor, global_step: Tensor, progress: Tensor) -> Tensor:
            def get_state(shard: Tensor) -> TrainingState:
                target = ops.take(builder.values, shard[:, None] + builder.steps, axis=0)
                return TrainingState(target, global_step, progress, ops.convert_to_tensor(unit, "float32"))

            shards = self._split_batch(origins)
            batches = (builder.build_batch(shard)._replace(lesson=get_state(shard)) for shard in shards)
            forecast = ops.concatenate([self.predictor(batch, training=True) for batch in batches])
            state = get_state(origins)
            step_count = forecast.shape[1]
            slots = origins[:, None] + builder.steps[:step_count]
            mask = ops.cast(ops.take(builder.observed, slots, axis=0), "float32")
            scales = ops.take(scale_table, ops.take(scale_rows, slots), axis=0)
            if not levels:
                return self.network.training_loss((forecast - state.target[:, :step_count]) * scales, mask, state)
            errors = (forecast - state.target[..., None]) * scales[..., None]
            median_loss = self.network.training_loss(errors[..., levels.index(0.5)], mask, state)
            level_weights = np.not_equal(levels, 0.5).astype(np.float32) / max(len(levels) - 1, 1)
            losses = ops.sum(ops.multiply(compute_pinball_losses(errors, levels), level_weights), axis=-1)
            return median_loss + ops.sum(losses * mask) / ops.maximum(ops.sum(mask), 1)

        return compute_loss

    def _split_batch(self, origins: Tensor) -> list[Tensor]:
        """Split `origins` into two shards if that keeps two cores busy."""
        half = origins.shape[0] // 2
        is_large = half * self.network.context.nodes >= MIN_ROWS_PER_SHARD
        if self.network.splits_batch and is_large and backend.is_tensorflow_on_cpu():
            return [origins[:half], origins[half:]]
        return [origins]
