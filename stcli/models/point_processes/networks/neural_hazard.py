"""NeuralHazard on whole sequences: linear recurrences, so that no matrix product is sequential, and exact hazards."""

import math
from typing import override

import numpy as np

from stcli.errors import InputError
from stcli.models.neural.backend import Tensor, keras, ops, scan_states
from stcli.models.point_processes.heads import Head
from stcli.models.point_processes.networks.base import HeadNetwork, make_linear
from stcli.models.point_processes.segments import EventInputs

_AVERAGE_LENGTHS = (1.5, 100)
"""The range of the initial memory of the moving averages, in events."""
_DECAY_TIMES = (0.03, 100)
"""The range of the initial memory of the excitations, in mean inter-event times."""
_INITIAL_CENTERS = (-4, 3)
"""The range of the hidden units' midpoints, in standard deviations of ln τ."""
_INITIAL_SLOPE = 3


class MemoryBlock(keras.layers.Layer):
    """A residual block that reads two memories, each of the block's width.

    One is a gated moving average over events. The other is a sum of excitations that decay in time, as in Hawkes.
    """

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.gate = make_linear(width, width, activation="sigmoid")
        self.gate.bias.assign(-np.log(np.geomspace(*_AVERAGE_LENGTHS, width) - 1))
        self.value = make_linear(width, width)
        self.jump = make_linear(width, width, activation="sigmoid", bias_initializer=keras.initializers.Constant(-1))
        self.log_decay = self.add_weight((width,), "zeros")
        self.log_decay.assign(-np.log(np.geomspace(*_DECAY_TIMES, width)))
        self.hidden_layer = make_linear(3 * width, width, activation="relu")
        self.dropout = keras.layers.Dropout(dropout)
        self.output_projection = make_linear(width, width)
        self.built = True

    def call(self, x: Tensor, times: Tensor, state: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        """Return the output and the state after each event."""
        gate = self.gate(x)
        factors = ops.concatenate([1 - gate, ops.exp(times * -ops.exp(self.log_decay))], -1)
        increments = ops.concatenate([gate * self.value(x), self.jump(x)], -1)
        states = scan_states(lambda previous, step: step[0] * previous + step[1], state, (factors, increments))
        averages, excitations = ops.split(states, 2, axis=-1)
        hidden = self.hidden_layer(ops.concatenate([x, averages, ops.log(1 + excitations)], -1))
        return x + self.output_projection(self.dropout(hidden, training=training)), states


class MarkHazards(Head):
    """A cumulative hazard for each mark k: H_k(τ) = a_k Σ_j W_jk g_j sigmoid(s_j ln τ + b_j) + r_k τ.

    It is a monotone network with one hidden layer. W and s are positive weights; a, g, b and r depend on the state.
    """

    def _create_layers(self) -> None:
        if self.settings.density == "published":
            raise InputError("density:published needs encoder:window, which reads neither marks nor the calendar.")
        size = self.settings.size_rnn
        width = self.settings.size_nn
        count = self.output_count = max(self.mark_count, 1)
        small = {"kernel_initializer": keras.initializers.VarianceScaling(0.1)}
        self.shift = self._make_dense(size, width, **small)
        self.shift.bias.assign(-_INITIAL_SLOPE * np.linspace(*_INITIAL_CENTERS, width))
        self.unit_gain = self._make_dense(size, width, activation="softplus", **small)
        self.mark_gain = self._make_dense(size, count, activation="exponential", **small)
        low_bias = keras.initializers.Constant(-1 - math.log(count))
        self.rate = self._make_dense(size, count, activation="softplus", bias_initializer=low_bias, **small)
        self.log_slope = self.add_weight((width,), keras.initializers.Constant(math.log(_INITIAL_SLOPE)))
        self.log_kernel = self.add_weight((width, count), keras.initializers.RandomNormal(-math.log(width * count), 1))

    @override
    def compute_parameters(self, state: Tensor) -> Tensor:
        return ops.concatenate([layer(state) for layer in (self.shift, self.unit_gain, self.mark_gain, self.rate)], 1)

    @override
    def log_density(self, parameters: Tensor, time: Tensor) -> Tensor:
        return self.log_likelihood(parameters, time, 1)  # the sum over all marks

    @override
    def cumulative_hazard(self, parameters: Tensor, time: Tensor) -> Tensor:
        return self._compute_hazards(parameters, time, with_hazards=False)[1]

    @override
    def mark_log_probabilities(self, parameters: Tensor, time: Tensor) -> Tensor:
        hazards = self._compute_hazards(parameters, time)[0]
        return ops.log(hazards / ops.sum(hazards, 1, keepdims=True))

    @override
    def log_likelihood(self, parameters: Tensor, time: Tensor, marks: Tensor) -> Tensor:
        hazards, cumulative_hazard = self._compute_hazards(parameters, time)
        return ops.log(ops.sum(hazards * marks, 1, keepdims=True)) - cumulative_hazard

    def _compute_hazards(self, parameters: Tensor, time: Tensor, with_hazards: bool = True) -> tuple[Tensor, Tensor]:
        """Compute each mark's hazard if `with_hazards` is true, and the sum of the cumulative hazards."""
        width = self.settings.size_nn
        shift, unit_gain, mark_gain, rate = ops.split(parameters, [width, 2 * width, 2 * width + self.output_count], 1)
        mean, std = self.scaler.moments["log"]
        slope = ops.exp(self.log_slope)
        kernel = ops.exp(self.log_kernel)
        hidden = ops.sigmoid(shift + (ops.log(time) - mean) / std * slope)
        weighted = unit_gain * hidden
        cumulative_hazard = ops.sum(mark_gain * (weighted @ kernel) + rate * time, 1, keepdims=True)
        if not with_hazards:
            return None, cumulative_hazard
        return mark_gain * ((weighted * (1 - hidden) * slope) @ kernel) / (std * time) + rate, cumulative_hazard


class NeuralHazardNetwork(HeadNetwork):
    """A stack of memory blocks over each event's features and the embedding of its mark."""

    head_type = MarkHazards

    def _create_layers(self) -> None:
        settings = self.settings
        self.state_size = 2 * settings.size_rnn * settings.num_layers
        self.embedding = self._make_embedding(settings.size_rnn)
        self.feature_projection = make_linear(self.scaler.feature_count, settings.size_rnn)
        self.norm = keras.layers.RMSNormalization()
        self.norm.build((None, None, settings.size_rnn))
        self.blocks = [MemoryBlock(settings.size_rnn, settings.dropout) for _ in range(settings.num_layers)]

    @override
    def encode(self, events: EventInputs, state: Tensor, training: bool) -> tuple[Tensor, Tensor]:
        x = ops.take(self.embedding, events.marks, axis=0) + self.feature_projection(events.features)
        parts = []
        for block, block_state in zip(self.blocks, ops.split(state, len(self.blocks), axis=1), strict=True):
            x, block_states = block(x, events.times, block_state, training=training)
            parts.append(block_states)
        return self.norm(x), ops.concatenate(parts, -1)
