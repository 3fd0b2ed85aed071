"""Shchur, Biloš and Günnemann (2020), "Intensity-Free Learning of Temporal Point Processes", on whole sequences."""

from typing import override

from stcli.models.neural.backend import Tensor, keras, ops
from stcli.models.point_processes.heads import LogNormMix
from stcli.models.point_processes.networks.base import HeadNetwork, apply_rnn
from stcli.models.point_processes.segments import EventInputs


class LogNormMixNetwork(HeadNetwork):
    """A GRU over each event's features and the embedding of its mark."""

    head_type = LogNormMix

    def _create_layers(self) -> None:
        width = self.state_size = self.settings.size_rnn
        self.embedding = self._make_embedding(width)
        self.rnn = keras.layers.GRU(width, return_sequences=True, use_cudnn=False)
        self.rnn.build((None, None, self.scaler.feature_count + width))

    @override
    def encode(self, events: EventInputs, state: Tensor, training: bool) -> tuple[Tensor, Tensor]:
        inputs = ops.concatenate([events.features, ops.take(self.embedding, events.marks, axis=0)], -1)
        return apply_rnn(self.rnn, inputs, state)
