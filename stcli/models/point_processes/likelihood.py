"""The likelihood of a network over whole sequences, by segment, for training and validation."""

import math

import numpy as np

from stcli.models.neural.backend import Tensor, keras, ops, predict_in_batches
from stcli.models.point_processes.networks.base import SequenceNetwork
from stcli.models.point_processes.segments import EventInputs, find_segment_starts
from stcli.tasks.histories import EventHistory


class SegmentLikelihood(keras.Model):
    """The likelihood of the events after `origins`. Its input is a vector of segment indices."""

    def __init__(self, network: SequenceNetwork, history: EventHistory, origins: np.ndarray) -> None:
        super().__init__()
        segment_starts = find_segment_starts(history.inter_event_times, origins, network.settings.segment_length)[0]
        starts, segments = np.unique(segment_starts, return_inverse=True)
        positions = origins - segment_starts
        is_target = np.zeros((positions.max() + 1, len(starts)), np.float32)
        is_target[positions, segments] = 1
        # The events after a segment's last origin are padding. They follow every target, so they affect none.
        indices = np.minimum(starts + np.arange(len(is_target) + 1)[:, None], len(history) - 1)
        events = network.scaler.transform(history)
        inputs = [array[indices[:-1]] for array in events]
        targets = [np.where(is_target[..., None], events.times[indices[1:]], 1), events.marks[indices[1:]], is_target]
        tensors = [ops.convert_to_tensor(array) for array in inputs + targets]
        self.get_batch = lambda batch: [ops.take(tensor, batch, axis=1) for tensor in tensors]
        self.network = network
        self.segment_count = len(starts)
        self.target_count = len(origins)
        self.built = True

    def call(self, segments: Tensor, training: bool = False) -> Tensor:
        """Return each segment's sum of negative log densities, in the unit of the data."""
        network = self.network
        *inputs, times, marks, is_target = self.get_batch(segments)
        outputs, _ = network.encode(EventInputs(*inputs), network.make_initial_state(segments.shape[0]), training)
        log_densities = network.compute_log_likelihood(
            ops.reshape(outputs, (-1, outputs.shape[-1])),
            ops.reshape(times, (-1, 1)),
            ops.one_hot(ops.reshape(marks, (-1,)), network.mark_count),
            training,
        )
        losses = math.log(network.scaler.times.mean) - ops.reshape(log_densities, is_target.shape)
        return ops.sum(losses * is_target, 0)

    def compute_training_loss(self, segments: Tensor, *_: Tensor) -> Tensor:
        """Estimate the MNLL. Dividing by a batch's own count of targets would give short sequences more weight."""
        return ops.mean(self(segments, training=True)) * (self.segment_count / self.target_count)

    def compute_mnll(self, batch_size: int) -> float:
        """Return the MNLL over all segments."""
        segments = np.arange(self.segment_count)
        losses = predict_in_batches(self, ops.convert_to_tensor, segments, min(batch_size, self.segment_count))
        return float(losses.sum(dtype=float)) / self.target_count
