"""Point processes that encode the latest inter-event times with an RNN. They differ only in their head."""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import cast, override

import numpy as np

from stcli.errors import InputError
from stcli.files import read_json, write_json
from stcli.limits import BYTES_PER_VALUE, check_memory
from stcli.models.base import FitReport, PointProcess
from stcli.models.neural import backend
from stcli.models.neural.backend import Tensor, keras, ops, predict_in_batches
from stcli.models.neural.memory import estimate_training_bytes
from stcli.models.neural.trainer import train_network
from stcli.models.neural.weights import load_weights, save_weights
from stcli.models.point_processes.heads import Head, InterEventScaler
from stcli.models.point_processes.inference import make_head_distribution
from stcli.models.point_processes.settings import EventNetworkSettings
from stcli.process import ProgressCallback
from stcli.tasks.distributions import InterEventDistribution, split_into_chunks
from stcli.tasks.histories import EventHistory, EventTrainingData, get_sequence_starts

_MIN_BATCH_SIZE = 8
_MAX_BATCH_SIZE = 256
_MIN_STEPS_PER_EPOCH = 64
_MAX_STEPS_PER_CALL = 25
_ENCODING_BATCH_SIZE = 1024
_RECURRENT_LR_FACTOR = 0.2
"""The recurrent weights learn at this fraction of lr. At the full rate, Adam's steps destroy long-range memory."""

log = logging.getLogger(__name__)


class HistoryEncoder(keras.Model):
    """A tanh RNN from a zero state.

    The bias is the weight of the last feature. All features are 0 before a short history begins, so the state stays
    0 until then without a mask.
    """

    def __init__(self, feature_count: int, units: int) -> None:
        super().__init__()
        # Each unit starts as a moving average over 1 to 100 events. Slower ones get less input, to avoid saturation.
        leak = np.geomspace(1, 0.01, units)
        initial_kernel = ops.convert_to_numpy(keras.initializers.GlorotUniform()((feature_count - 1, units)))
        self.kernel = self.add_weight((feature_count, units), "zeros")
        self.kernel.assign(np.pad(0.6 * leak**0.75 * initial_kernel, ((0, 1), (0, 0))))
        self.unscaled_recurrent_kernel = self.add_weight((units, units), "zeros")
        self.unscaled_recurrent_kernel.assign(np.diag(1 - leak) / _RECURRENT_LR_FACTOR)
        self.built = True

    def compute_kernels(self) -> tuple[Tensor, Tensor]:
        """Return the input kernel and the effective recurrent kernel."""
        return ops.convert_to_tensor(self.kernel), self.unscaled_recurrent_kernel * _RECURRENT_LR_FACTOR

    def call(self, history: Tensor) -> Tensor:
        """Map (batch, time, feature) to the last state, (batch, units)."""
        kernel, recurrent_kernel = self.compute_kernels()
        first_step, *later_steps = ops.unstack(history, axis=1)
        state = ops.tanh(first_step @ kernel)
        for inputs in later_steps:
            state = ops.tanh(inputs @ kernel + state @ recurrent_kernel)
        return state


class EventNetwork(keras.Model):
    """The container of the weights of an encoder and a head."""

    def __init__(self, encoder: HistoryEncoder, head: Head) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = head
        self.built = True


class NeuralPointProcess(PointProcess[EventNetworkSettings]):
    """The point process of the `Head` that `settings.head` names, with scaling, training and storage."""

    scaler: InterEventScaler
    time_step: int
    best_epoch: int
    network: EventNetwork
    float64_head: Head
    """A copy of the head for scores and quantiles."""

    @property
    def max_context_length(self) -> int:
        """The number of events that bound the inter-event times of a window."""
        return self.time_step + 1

    def fit(self, training: EventTrainingData, seed: int, progress: ProgressCallback) -> FitReport:
        """Train a network for each value of `time_step`, and keep the one that validates best."""
        self.scaler = InterEventScaler.fit(training.history.inter_event_times[training.origins + 1])
        if len(self.settings.time_step) == 1:
            report = self._train_network(self.settings.time_step[0], training, seed, progress)
        else:
            report = self._select_time_step(training, seed, progress)
        self.best_epoch = report.best_epoch
        return report

    def get_best_settings(self) -> EventNetworkSettings:
        """Return the settings with the selected `time_step`, and `max_epoch` set to the best epoch."""
        return self.settings.model_copy(update={"time_step": (self.time_step,), "max_epoch": self.best_epoch})

    @override
    def predict(self, history: EventHistory, origins: np.ndarray) -> Iterator[InterEventDistribution]:
        return self._iter_distributions(self._make_history_getter(history.inter_event_times), origins)

    @override
    def save(self, directory: Path) -> None:
        scale = {"mean": self.scaler.mean, "longest": self.scaler.maximum, "moments": self.scaler.moments}
        write_json(directory / "inputs.json", {"time_step": self.time_step, "scale": scale})
        save_weights(self.network, directory)

    @override
    def load(self, directory: Path) -> None:
        inputs = read_json(directory / "inputs.json")
        self.scaler = InterEventScaler(inputs["scale"]["mean"], inputs["scale"]["longest"], inputs["scale"]["moments"])
        self._create_network(inputs["time_step"])
        load_weights(self.network, directory)

    def _select_time_step(self, training: EventTrainingData, seed: int, progress: ProgressCallback) -> FitReport:
        if not len(training.validation_origins):
            raise InputError(
                f"Selecting among time_step:{list(self.settings.time_step)} needs validation events, got none. "
                "Set one time_step, or increase validate_ratio."
            )
        candidates = []
        for time_step in self.settings.time_step:
            log.info(f"Training with time_step:{time_step}")
            report = self._train_network(time_step, training, seed, progress)
            best_loss = min(cast(float, epoch["validation"]) for epoch in report.history)
            candidates.append((best_loss, time_step, report, self.network))
        _, self.time_step, report, self.network = min(candidates, key=lambda candidate: candidate[0])
        log.info(f"time_step:{self.time_step} is best on validation.")
        return report

    def _create_network(self, time_step: int) -> None:
        settings = self.settings
        head_type = resolve_name(settings.head)
        feature_count = self.scaler.compute_features(np.ones(1), settings.gap_inputs).shape[1]
        encoder = HistoryEncoder(feature_count, settings.size_rnn)
        encoder.jit_compile = backend.should_compile(settings.jit_compile)
        self.time_step = time_step
        self.network = EventNetwork(encoder, head_type(settings, self.scaler, "float32"))
        with backend.enable_float64():
            self.float64_head = head_type(settings, self.scaler, "float64")

    def _train_network(
        self, time_step: int, training: EventTrainingData, seed: int, progress: ProgressCallback
    ) -> FitReport:
        samples = training.origins
        default_batch_size = int(np.clip(len(samples) // _MIN_STEPS_PER_EPOCH, _MIN_BATCH_SIZE, _MAX_BATCH_SIZE))
        batch_size = self.settings.batch_size or default_batch_size
        self._check_memory(time_step * min(batch_size, len(samples)))
        keras.utils.set_random_seed(seed)
        self._create_network(time_step)
        network = self.network
        get_histories = self._make_history_getter(training.history.inter_event_times)
        targets = ops.convert_to_tensor(training.history.inter_event_times[:, None] / self.scaler.mean, "float32")

        def sum_log_density(origins: Tensor) -> Tensor:
            parameters = network.head.compute_parameters(network.encoder(get_histories(origins)))
            return ops.sum(network.head.log_density(parameters, ops.take(targets, origins + 1, axis=0)))

        def compute_loss(origins: Tensor, *_: Tensor) -> Tensor:
            half = origins.shape[0] // 2  # a recurrence is sequential; two shards keep two cores busy
            shards = (origins[:half], origins[half:]) if half and backend.is_tensorflow_on_cpu() else (origins,)
            return math.log(self.scaler.mean) - sum(map(sum_log_density, shards)) / origins.shape[0]

        def validate() -> float | None:
            origins = training.validation_origins
            if not len(origins):
                return None
            distributions = self._iter_distributions(get_histories, origins)
            pairs = zip(distributions, split_into_chunks(training.history.inter_event_times[origins + 1]), strict=True)
            log_densities = (distribution.log_density(np.arange(len(times)), times) for distribution, times in pairs)
            return -sum(float(values.sum()) for values in log_densities) / len(origins)

        settings = self.settings.model_copy(update={"batch_size": batch_size})
        hooks = self.hooks.scope(f"time_step_{time_step}")
        with backend.use_precision(settings):
            report = train_network(
                network, compute_loss, samples, validate, "mnll", settings, seed, progress, hooks, _MAX_STEPS_PER_CALL
            )
        return replace(report, fitted={"time_step": time_step})

    def _check_memory(self, inputs_per_batch: int) -> None:
        settings = self.settings
        activation_bytes = 4 * BYTES_PER_VALUE * inputs_per_batch * settings.size_rnn  # two products, a sum, a tanh
        required_bytes = estimate_training_bytes(settings.size_rnn**2 + settings.head_parameter_count, activation_bytes)
        check_memory(required_bytes, f"Training {settings.model}", "a lower batch_size or time_step, or smaller layers")

    def _make_history_getter(self, inter_event_times: np.ndarray) -> Callable[[Tensor], Tensor]:
        """Return a function from origins to (origin, time, feature), oldest first and zero-padded at the start."""
        features = ops.convert_to_tensor(self.scaler.compute_features(inter_event_times, self.settings.gap_inputs))
        starts = ops.convert_to_tensor(get_sequence_starts(inter_event_times), "int32")
        lags = np.arange(self.time_step, dtype=np.int32)[::-1]

        def get_histories(origins: Tensor) -> Tensor:  # a sequence's first event, whose features are 0, is the padding
            return ops.take(features, ops.maximum(origins[:, None] - lags, ops.take(starts, origins)[:, None]), axis=0)

        return get_histories

    def _iter_distributions(
        self, get_histories: Callable[[Tensor], Tensor], origins: np.ndarray
    ) -> Iterator[InterEventDistribution]:
        with backend.enable_float64():
            self.float64_head.set_weights(self.network.head.get_weights())

        @backend.use_precision(self.settings)
        def encode(chunk: np.ndarray) -> np.ndarray:
            return predict_in_batches(self.network.encoder, get_histories, chunk, _ENCODING_BATCH_SIZE)

        return (make_head_distribution(self.float64_head, encode(chunk)) for chunk in split_into_chunks(origins))
