"""The point process of a network that reads whole sequences: training on segments, forecasts and storage."""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import override

import numpy as np

from stcli.files import read_json, write_json
from stcli.limits import BYTES_PER_VALUE, check_memory
from stcli.models.base import FitReport, PointProcess
from stcli.models.neural import backend
from stcli.models.neural.backend import Tensor, keras, ops
from stcli.models.neural.memory import estimate_training_bytes
from stcli.models.neural.trainer import train_network
from stcli.models.neural.weights import load_weights, save_weights
from stcli.models.point_processes.heads import InterEventScaler
from stcli.models.point_processes.inference import apply_to_rows
from stcli.models.point_processes.likelihood import SegmentLikelihood
from stcli.models.point_processes.networks.base import SequenceNetwork
from stcli.models.point_processes.recurrent_state import RecurrentState
from stcli.models.point_processes.segments import EventInputs, EventScaler, find_segment_starts
from stcli.models.point_processes.settings import SequenceSettings
from stcli.models.point_processes.simulation import SimulationState
from stcli.process import ProgressCallback
from stcli.tasks.distributions import InterEventDistribution, split_into_chunks
from stcli.tasks.histories import EventHistory, EventTrainingData, get_sequence_starts

SCALER_FILE = "scaler.json"
_MIN_STEPS_PER_EPOCH = 64
_MAX_BATCH_EVENTS = 4096
_MAX_STEPS_PER_CALL = 25
_ENCODING_BATCH_EVENTS = 16_384
_ACTIVATIONS_PER_UNIT = 40
_WEIGHTS_PER_UNIT_PAIR = 14
"""Upper bounds over the networks, for one layer, in the memory estimate."""


class SequencePointProcess(PointProcess[SequenceSettings]):
    """The point process of the `SequenceNetwork` that `settings.sequence_network` names."""

    network: SequenceNetwork
    best_epoch: int

    @property
    def max_context_length(self) -> int:
        """The length of a segment."""
        return self.settings.segment_length

    @override
    def fit(self, training: EventTrainingData, seed: int, progress: ProgressCallback) -> FitReport:
        origins = training.origins
        segment_starts = self._find_segment_starts(training.history, origins)[0]
        segment_count = len(np.unique(segment_starts))
        length = int((origins - segment_starts).max()) + 1
        max_batch_size = max(1, _MAX_BATCH_EVENTS // length)
        default_batch_size = int(np.clip(segment_count // _MIN_STEPS_PER_EPOCH, 1, max_batch_size))
        batch_size = min(self.settings.batch_size or default_batch_size, segment_count)
        settings = self.settings.model_copy(update={"batch_size": batch_size})
        self._check_memory(length, batch_size)
        keras.utils.set_random_seed(seed)
        gap_inputs = getattr(settings, "gap_inputs", "log")  # only the networks that read features have these keys
        self._create_network(EventScaler.fit(training, gap_inputs, getattr(settings, "with_calendar", False)))
        likelihood = SegmentLikelihood(self.network, training.history, origins)
        validate = self._make_validation_function(training, max_batch_size)
        samples = np.arange(segment_count)
        arguments = (validate, "mnll", settings, seed, progress, self.hooks, _MAX_STEPS_PER_CALL)
        with backend.use_precision(settings):
            report = train_network(self.network, likelihood.compute_training_loss, samples, *arguments)
        self.best_epoch = report.best_epoch
        return report

    def get_best_settings(self) -> SequenceSettings:
        """Return the settings with `max_epoch` set to the best epoch."""
        return self.settings.model_copy(update={"max_epoch": self.best_epoch})

    @override
    def predict(self, history: EventHistory, origins: np.ndarray) -> Iterator[InterEventDistribution]:
        predictor = self.network.make_predictor()
        inputs = self.network.scaler.transform(history)
        segment_starts = split_into_chunks(self._find_segment_starts(history, origins)[0])
        for chunk, starts in zip(split_into_chunks(origins), segment_starts, strict=True):
            yield predictor(self._encode(inputs, chunk, starts)[0])

    @override
    def start_simulation(self, history: EventHistory, origins: np.ndarray) -> SimulationState:
        network = self.network
        if not network.state_size:
            return super().start_simulation(history, origins)
        segment_starts = self._find_segment_starts(history, origins).ravel()
        outputs, states = self._encode(network.scaler.transform(history), np.tile(origins, 2), segment_starts)
        sequence_starts = get_sequence_starts(history.inter_event_times)[origins]
        return RecurrentState(
            network,
            network.make_predictor(),
            history,
            np.random.default_rng(0),
            recorded_ranges=np.column_stack([sequence_starts, origins]),
            positions=origins - sequence_starts,
            week_times=history[origins].week_times,
            outputs=outputs[: len(origins)],
            states=states.reshape(2, len(origins), -1),
        )

    @override
    def save(self, directory: Path) -> None:
        write_json(directory / SCALER_FILE, asdict(self.network.scaler))
        save_weights(self.network, directory)

    @override
    def load(self, directory: Path) -> None:
        stored = read_json(directory / SCALER_FILE)
        self._create_network(EventScaler(**stored | {"times": InterEventScaler(**stored["times"])}))
        load_weights(self.network, directory)

    def _create_network(self, scaler: EventScaler) -> None:
        with backend.prepare_weight_creation():
            self.network = resolve_name(self.settings.sequence_network)(self.settings, scaler)

    def _make_validation_function(self, training: EventTrainingData, batch_size: int) -> Callable[[], float | None]:
        if not len(training.validation_origins):
            return lambda: None
        likelihood = SegmentLikelihood(self.network, training.history, training.validation_origins)
        likelihood.jit_compile = backend.should_compile(self.settings.jit_compile)
        return partial(likelihood.compute_mnll, batch_size)

    def _find_segment_starts(self, history: EventHistory, origins: np.ndarray) -> np.ndarray:
        return find_segment_starts(history.inter_event_times, origins, self.settings.segment_length)

    def _check_memory(self, segment_length: int, batch_size: int) -> None:
        settings = self.settings
        width = settings.size_rnn * getattr(settings, "num_layers", 1)
        values_per_event = _ACTIVATIONS_PER_UNIT * (1 + getattr(settings, "integral_points", 0)) * width
        values_per_event += 3 * segment_length * getattr(settings, "num_heads", 0)
        activation_bytes = BYTES_PER_VALUE * segment_length * batch_size * values_per_event
        required_bytes = estimate_training_bytes(_WEIGHTS_PER_UNIT_PAIR * settings.size_rnn * width, activation_bytes)
        hint = "a lower batch_size or segment_length, or smaller layers"
        check_memory(required_bytes, f"Training {settings.model}", hint)

    def _encode(self, inputs: EventInputs, origins: np.ndarray, segment_starts: np.ndarray) -> list[np.ndarray]:
        """Return the network's output and its state at each origin, after the events from its segment's start on."""
        network = self.network
        starts, segments = np.unique(segment_starts, return_inverse=True)
        positions = origins - segment_starts
        offsets = np.arange(positions.max() + 1)
        batch_size = max(1, _ENCODING_BATCH_EVENTS // len(offsets))

        @backend.use_precision(self.settings)
        def encode(*arrays: Tensor) -> Tensor:
            events = EventInputs(*(ops.swapaxes(array, 0, 1) for array in arrays))
            results = network.encode(events, network.make_initial_state(len(arrays[0])), False)
            return ops.swapaxes(ops.concatenate(list(results), -1), 0, 1)

        batches = []
        for first in range(0, len(starts), batch_size):
            indices = np.minimum(starts[first : first + batch_size, None] + offsets, len(inputs.times) - 1)
            is_in_batch = segments // batch_size == first // batch_size
            encodings = apply_to_rows(encode, *(array[indices] for array in inputs))
            batches.append(encodings[segments[is_in_batch] - first, positions[is_in_batch]])
        results = np.concatenate(batches)[np.argsort(np.argsort(segments // batch_size, kind="stable"))]
        return np.split(results, [results.shape[1] - network.state_size], axis=1)
