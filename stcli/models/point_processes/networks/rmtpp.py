"""Du et al. (2016), "Recurrent Marked Temporal Point Processes", with an intensity for each mark as in EasyTPP."""

import math
from typing import override

from stcli.models.neural.backend import Tensor, keras, ops
from stcli.models.point_processes.networks.base import IntensityNetwork, apply_rnn, make_linear
from stcli.models.point_processes.segments import EventInputs

_MAX_LOG_INTENSITY = math.log(1e5)


class RMTPP(IntensityNetwork):
    """A tanh RNN, and intensities whose logarithms are linear in the time since the event."""

    def _create_layers(self) -> None:
        width = self.state_size = self.settings.size_rnn
        self.embedding = self._make_embedding(width)
        self.time_projection = make_linear(1, width)
        self.rnn = keras.layers.SimpleRNN(width, return_sequences=True)
        self.rnn.build((None, None, width))
        self.output_projection = make_linear(width, self.mark_count)
        self.slopes = self.add_weight((self.mark_count,), "zeros")

    @override
    def encode(self, events: EventInputs, state: Tensor, training: bool) -> tuple[Tensor, Tensor]:
        inputs = ops.take(self.embedding, events.marks, axis=0) + self.time_projection(events.times)
        return apply_rnn(self.rnn, inputs, state)

    @override
    def compute_intensities(self, outputs: Tensor, times: Tensor, training: bool) -> Tensor:
        log_intensities = ops.expand_dims(self.output_projection(outputs), 1) + ops.expand_dims(times, 2) * self.slopes
        return ops.exp(ops.minimum(log_intensities, _MAX_LOG_INTENSITY))
