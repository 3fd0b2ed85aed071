"""GeoMAN: Liang et al., "GeoMAN: Multi-level Attention Networks for Geo-sensory Time Series Prediction" (2018)."""

import numpy as np

from stcli.graphs.builders import compute_distance_matrix
from stcli.models.neural.backend import Tensor, keras, ops
from stcli.models.neural.layers.basic import LayerSequence, Linear, append_features, pad_time
from stcli.models.neural.layers.graph import GraphLSTM, Recurrence
from stcli.models.neural.network import Batch, Context, Network
from stcli.models.neural.networks.settings import GeoMANSettings


class _AdditiveAttention(keras.layers.Layer):
    """The scores vᵀ tanh(W s + b + key) of M keys for a state s. `keys` is (..., M, units) and broadcasts against s."""

    def __init__(self, units: int) -> None:
        super().__init__()
        self.query = Linear(units)
        self.scorer = Linear(1, use_bias=False)
        self.built = True

    def call(self, state: Tensor, keys: Tensor) -> Tensor:
        return ops.squeeze(self.scorer(ops.tanh(ops.expand_dims(self.query(state), -2) + keys)), -1)


class GeoMAN(Network):
    """An LSTM encoder with local and global attention. One network serves all nodes; the paper trains one per node."""

    splits_batch = True

    def __init__(self, settings: GeoMANSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.step_count = max(settings.window_lengths)
        units = settings.n_hidden_units
        self.prior_weight = 0 if np.isnan(context.coordinates).any() else settings.geo_weight
        proximity = 1 / (1 + compute_distance_matrix(np.nan_to_num(context.coordinates)) / 1000)
        self.proximity = ops.convert_to_tensor(proximity[:, None].astype(np.float32))
        self.local_key = Linear(self.step_count, use_bias=False)
        self.target_key = Linear(self.step_count, use_bias=False)
        self.feature_key = Linear(self.step_count, use_bias=False)
        self.feature_projection = Linear(1, use_bias=False)
        self.step_key = Linear(units, use_bias=False)
        self.local_attention = _AdditiveAttention(self.step_count)
        self.global_attention = _AdditiveAttention(self.step_count)
        self.step_attention = _AdditiveAttention(units)
        self.encoder = [GraphLSTM(units) for _ in range(settings.n_stacked_layers)]
        self.decoder = [GraphLSTM(units) for _ in range(settings.n_stacked_layers)]
        self.dropout = keras.layers.Dropout(settings.dropout)
        self.head = LayerSequence(Linear(units), Linear(context.channels))

    def call(self, batch: Batch, training: bool = False) -> Tensor:
        """Decode autoregressively, with attention over the encoder's steps."""
        dropout = self.dropout if training and self.dropout.rate else None
        encoder = Recurrence(self.encoder, dropout=dropout)
        encoded = self._encode_windows(batch, encoder)  # (node, batch, time, unit)
        decoder = Recurrence(self.decoder, states=encoder.states, dropout=dropout)
        keys = self.step_key(encoded)
        outputs = [ops.zeros((*encoded.shape[:2], self.context.channels))]
        for step in range(self.context.horizon):
            weights = self._compute_step_weights(_concatenate_states(decoder), keys)
            summary = ops.sum(weights[..., None] * encoded, axis=2)
            x = append_features(ops.concatenate([outputs[-1], summary], axis=-1), batch.get_externals(step))
            outputs.append(self.head(ops.concatenate([self.dropout(decoder(x)), summary], axis=-1)))
        return self.as_forecast(ops.concatenate(outputs[1:], axis=-1))

    def _compute_local_weights(self, state: Tensor, keys: Tensor) -> Tensor:
        return ops.softmax(self.local_attention(state, keys))

    def _compute_global_weights(self, state: Tensor, keys: Tensor) -> Tensor:
        scores = self.global_attention(state, keys)
        return ops.softmax((1 - self.prior_weight) * scores + self.prior_weight * self.proximity)

    def _compute_step_weights(self, state: Tensor, keys: Tensor) -> Tensor:
        return ops.softmax(self.step_attention(state, keys))

    def _encode_windows(self, batch: Batch, encoder: Recurrence) -> Tensor:
        """Encode a node's windows, aligned on their newest steps, as its local series. The first is its target."""
        windows = [pad_time(ops.transpose(window, (1, 2, 0, 3)), self.step_count) for window in batch.windows]
        local = ops.concatenate(windows, axis=-1)  # (time, node, batch, feature)
        target = ops.transpose(ops.mean(windows[0][..., : self.context.channels], axis=-1), (2, 1, 0))
        local_keys = self.local_key(ops.transpose(local, (1, 2, 3, 0)))
        pooled = ops.transpose(self.feature_projection(local)[..., 0], (2, 1, 0))  # (batch, node, time), like target
        global_keys = self.target_key(target) + self.feature_key(pooled)
        state = ops.zeros((*local.shape[1:3], 2 * len(self.encoder) * self.settings.n_hidden_units))
        outputs = []
        for local_step, global_step in zip(ops.unstack(local), ops.unstack(target, axis=-1), strict=True):
            local_inputs = self._compute_local_weights(state, local_keys) * local_step
            global_inputs = self._compute_global_weights(state, global_keys) * global_step
            outputs.append(encoder(ops.concatenate([local_inputs, global_inputs], axis=-1)))
            state = _concatenate_states(encoder)
        return ops.stack(outputs, axis=2)


def _concatenate_states(recurrence: Recurrence) -> Tensor:
    """Concatenate the output and the cell state of every layer."""
    return ops.concatenate([x for state in recurrence.states if state for x in (*state.terms, state.carry)], -1)
