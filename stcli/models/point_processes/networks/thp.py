"""Zuo et al. (2020), "Transformer Hawkes Process", as in EasyTPP: without residuals, norms or feed-forward layers."""

from typing import override

import numpy as np

from stcli.models.neural.backend import Tensor, ops
from stcli.models.point_processes.networks.base import IntensityNetwork, ScaledSoftplus, make_linear
from stcli.models.point_processes.segments import EventInputs

_MAX_WAVELENGTH = 10_000
_MASKED_SCORE = -1e9


class THP(IntensityNetwork):
    """Causal self-attention over marks and time codes, and intensities that are monotone between events."""

    def _create_layers(self) -> None:
        width = self.settings.size_rnn
        self.embedding = self._make_embedding(width)
        self.attention_projections = [
            [make_linear(width, width) for _ in ("query", "key", "value")] for _ in range(self.settings.num_layers)
        ]
        self.output_projection = make_linear(width, self.mark_count)
        self.slopes = self.add_weight((self.mark_count,), "zeros")
        self.softplus = ScaledSoftplus(self.mark_count)

    @override
    def encode(self, events: EventInputs, state: Tensor, training: bool) -> tuple[Tensor, Tensor]:
        length, batch_size = events.marks.shape
        columns = np.arange(self.settings.size_rnn)
        frequencies = (_MAX_WAVELENGTH ** (-(columns - columns % 2) / len(columns))).astype(np.float32)
        time_codes = ops.sin(ops.cumsum(events.times, 0) * frequencies + (columns % 2 * np.pi / 2).astype(np.float32))
        mask = np.triu(np.full((length, length), _MASKED_SCORE, np.float32), 1)
        x = ops.take(self.embedding, events.marks, axis=0)
        for projections in self.attention_projections:
            x = x + time_codes
            shape = (length, batch_size * self.settings.num_heads, -1)
            queries, keys, values = (ops.swapaxes(ops.reshape(layer(x), shape), 0, 1) for layer in projections)
            scores = ops.matmul(queries * queries.shape[-1] ** -0.5, ops.swapaxes(keys, 1, 2))
            x = ops.reshape(ops.swapaxes(ops.matmul(ops.softmax(ops.add(scores, mask)), values), 0, 1), x.shape)
        return x, ops.zeros((length, batch_size, 0))

    @override
    def compute_intensities(self, outputs: Tensor, times: Tensor, training: bool) -> Tensor:
        levels = ops.expand_dims(self.output_projection(outputs), 1)
        return self.softplus(levels + ops.expand_dims(times, 2) * self.slopes)
