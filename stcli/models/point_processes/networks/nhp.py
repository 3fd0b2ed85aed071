"""Mei and Eisner (2017), "The Neural Hawkes Process: A Neurally Self-Modulating Multivariate Point Process"."""

from collections.abc import Sequence
from typing import override

from stcli.models.neural.backend import Tensor, ops, scan_states
from stcli.models.point_processes.networks.base import IntensityNetwork, ScaledSoftplus, make_linear
from stcli.models.point_processes.segments import EventInputs

_STATE_PART_COUNT = 4
"""The cell, the target to which it decays, the decay rate and the output gate."""


class NHP(IntensityNetwork):
    """An LSTM whose cell decays exponentially to a second cell between events."""

    def _create_layers(self) -> None:
        width = self.settings.size_rnn
        self.state_size = _STATE_PART_COUNT * width
        self.embedding = self._make_embedding(width)
        self.mark_projection = make_linear(width, 7 * width)
        self.recurrent_kernel = self.add_weight((width, 7 * width), "glorot_uniform")
        self.output_projection = make_linear(width, self.mark_count)
        self.softplus = ScaledSoftplus(self.mark_count)

    @override
    def encode(self, events: EventInputs, state: Tensor, training: bool) -> tuple[Tensor, Tensor]:
        width = self.settings.size_rnn
        kernel = ops.convert_to_tensor(self.recurrent_kernel)

        def step(parts: Sequence[Tensor], inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
            mark_logits, time = inputs
            cell, hidden = _decay_state(parts, time)
            gates, candidate, rate = ops.split(mark_logits + hidden @ kernel, [5 * width, 6 * width], axis=1)
            write, write_target, forget, forget_target, output = ops.split(ops.sigmoid(gates), 5, axis=1)
            candidate = ops.tanh(candidate)
            target = forget_target * parts[1] + write_target * candidate
            return forget * cell + write * candidate, target, ops.softplus(rate), output

        # Projecting the table of embeddings halves the cost of the step's matrix product.
        mark_logits = ops.take(self.mark_projection(ops.convert_to_tensor(self.embedding)), events.marks, axis=0)
        parts = tuple(ops.split(state, _STATE_PART_COUNT, axis=1))
        states = ops.concatenate(list(scan_states(step, parts, (mark_logits, events.times))), axis=2)
        return states, states

    @override
    def compute_intensities(self, outputs: Tensor, times: Tensor, training: bool) -> Tensor:
        parts = ops.split(ops.expand_dims(outputs, 1), _STATE_PART_COUNT, axis=2)
        return self.softplus(self.output_projection(_decay_state(parts, ops.expand_dims(times, 2))[1]))


def _decay_state(parts: Sequence[Tensor], time: Tensor) -> tuple[Tensor, Tensor]:
    """Return the cell and the hidden state at `time` after an event."""
    cell, target, rate, output = parts
    decayed = target + (cell - target) * ops.exp(rate * -time)
    return decayed, output * ops.tanh(decayed)
