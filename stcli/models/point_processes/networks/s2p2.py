"""Chang et al. (2025), "Deep Continuous-Time State-Space Models for Marked Event Sequences".

A complex vector is a pair of real tensors.
"""

import math
from collections.abc import Sequence
from typing import override

import numpy as np

from stcli.models.neural.backend import Tensor, keras, ops, scan_states
from stcli.models.neural.layers.attention import make_layer_norm
from stcli.models.point_processes.networks.base import IntensityNetwork, ScaledSoftplus, make_linear
from stcli.models.point_processes.segments import EventInputs

Complex = tuple[Tensor, Tensor]


class LatentHawkesLayer(keras.layers.Layer):
    """A diagonal complex linear system that jumps at each event. The first layer's inputs are None.

    Its state is (real, imaginary, time scale), each of the width `size`.
    """

    def __init__(self, width: int, size: int, dropout: float, has_input: bool) -> None:
        super().__init__()
        self.log_decay = self.add_weight((size,), keras.initializers.Constant(math.log(0.5)))
        self.frequency = self.add_weight((size,), "zeros")
        self.frequency.assign(compute_hippo_frequencies(size))
        self.initial_value = self.add_weight((2 * size,), keras.initializers.RandomNormal(stddev=1e-3))
        self.jump_projection = make_linear(width, 2 * size, use_bias=False)
        self.output_projection = make_linear(2 * size, width, use_bias=False)
        if has_input:
            self.input_projection = make_linear(width, 2 * size, use_bias=False)
            self.input_gain = self.add_weight((width,), keras.initializers.RandomNormal(stddev=1))
            unit_scale = keras.initializers.Constant(math.log(math.e - 1))
            self.time_scale = make_linear(
                width, size, activation="softplus", kernel_initializer="zeros", bias_initializer=unit_scale
            )
        self.dropout = keras.layers.Dropout(dropout)
        self.norm = make_layer_norm()
        self.norm.build((None, None, width))
        self.built = True

    def make_initial_state(self) -> Tensor:
        """Return the state before the first event, as a vector."""
        return ops.concatenate([ops.convert_to_tensor(self.initial_value), ops.ones(self.frequency.shape)])

    def encode(
        self, state: Tensor, events: EventInputs, embedding: Tensor, inputs: Sequence[Tensor], training: bool
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """Return the state after each event, and the outputs just before and just after it, like `inputs`."""
        before, after = inputs
        real, imaginary, initial_scale = ops.split(state, 3, axis=1)
        scales = ops.ones((*events.marks.shape, real.shape[1])) if after is None else self.time_scale(after)
        previous_scales = ops.split(ops.concatenate([ops.expand_dims(initial_scale, 0), scales]), [scales.shape[0]])[0]
        transitions = self._compute_transition(previous_scales * events.times)
        jumps = ops.take(self.jump_projection(embedding), events.marks, axis=0)
        increments = jumps if before is None else jumps + ops.concatenate(list(self._drive(transitions, before)), -1)

        def step(value: Complex, step_inputs: Sequence[Tensor]) -> Complex:
            product = _multiply(step_inputs[:2], value)
            return product[0] + step_inputs[2], product[1] + step_inputs[3]

        parts = scan_states(step, (real, imaginary), (*transitions, *ops.split(increments, 2, axis=-1)))
        values = ops.concatenate(list(parts), -1)
        outputs = (self._mix(values - jumps, before, training), self._mix(values, after, training))
        return ops.concatenate([values, scales], -1), outputs

    def evolve(self, state: Tensor, times: Tensor, inputs: Tensor, training: bool) -> Tensor:
        """Return the (row, point, width) output at the (row, point, 1) `times` after the (row, 1, state) `state`."""
        real, imaginary, scale = ops.split(state, 3, axis=-1)
        transition = self._compute_transition(scale * times)
        value = ops.concatenate(list(_multiply(transition, (real, imaginary))), -1)
        if inputs is not None:
            value = value + ops.concatenate(list(self._drive(transition, inputs)), -1)
        return self._mix(value, inputs, training)

    def _compute_transition(self, elapsed: Tensor) -> Complex:
        modulus = ops.exp(elapsed * -ops.exp(self.log_decay))
        angle = elapsed * self.frequency
        return modulus * ops.cos(angle), modulus * ops.sin(angle)

    def _drive(self, transition: Complex, inputs: Tensor) -> Complex:
        """Return the effect of an input that is held over the interval of `transition`."""
        return _multiply((transition[0] - 1, transition[1]), ops.split(self.input_projection(inputs), 2, axis=-1))

    def _mix(self, value: Tensor, inputs: Tensor, training: bool) -> Tensor:
        output = self.output_projection(value)
        if inputs is None:
            return self.norm(self.dropout(ops.gelu(output), training=training))
        return self.norm(inputs + self.dropout(ops.gelu(output + inputs * self.input_gain), training=training))


class S2P2(IntensityNetwork):
    """A stack of latent linear Hawkes layers in continuous time."""

    def _create_layers(self) -> None:
        settings = self.settings
        self.state_size = 3 * settings.size_state * settings.num_layers
        self.embedding = self._make_embedding(settings.size_rnn)
        self.stack = [
            LatentHawkesLayer(settings.size_rnn, settings.size_state, settings.dropout, has_input=index > 0)
            for index in range(settings.num_layers)
        ]
        self.output_projection = make_linear(settings.size_rnn, self.mark_count)
        self.softplus = ScaledSoftplus(self.mark_count)

    @override
    def make_initial_state(self, batch_size: int) -> Tensor:
        state = ops.concatenate([layer.make_initial_state() for layer in self.stack])
        return ops.tile(ops.expand_dims(state, 0), (batch_size, 1))

    @override
    def encode(self, events: EventInputs, state: Tensor, training: bool) -> tuple[Tensor, Tensor]:
        embedding = ops.convert_to_tensor(self.embedding)
        outputs = (None, None)
        parts = []
        for layer, layer_state in zip(self.stack, ops.split(state, len(self.stack), axis=1), strict=True):
            layer_states, outputs = layer.encode(layer_state, events, embedding, outputs, training)
            parts.append(layer_states)
        states = ops.concatenate(parts, -1)
        return states, states

    @override
    def compute_intensities(self, outputs: Tensor, times: Tensor, training: bool) -> Tensor:
        x = None
        states = ops.split(ops.expand_dims(outputs, 1), len(self.stack), axis=2)
        for layer, state in zip(self.stack, states, strict=True):
            x = layer.evolve(state, ops.expand_dims(times, 2), x, training)
        return self.softplus(self.output_projection(x))


def compute_hippo_frequencies(size: int) -> np.ndarray:
    """Return the imaginary parts of the eigenvalues of the normal part of the HiPPO matrix."""
    roots = np.sqrt(np.arange(size) + 0.5)
    upper = np.triu(np.outer(roots, roots), 1)
    return np.linalg.eigvalsh(-1j * (upper - upper.T))


def _multiply(left: Sequence[Tensor], right: Sequence[Tensor]) -> Complex:
    return left[0] * right[0] - left[1] * right[1], left[0] * right[1] + left[1] * right[0]
