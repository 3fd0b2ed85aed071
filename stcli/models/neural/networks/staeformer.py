"""STAEformer: Liu et al. (2023).

"Spatio-Temporal Adaptive Embedding Makes Vanilla Transformer SOTA for Traffic Forecasting".
"""

import math

from stcli.models.neural.backend import Tensor, keras, ops
from stcli.models.neural.layers.attention import AxialAttention, make_layer_norm
from stcli.models.neural.layers.basic import LayerSequence, append_features, make_uniform_linear
from stcli.models.neural.layers.calendar import CalendarEmbedding, compute_time_features
from stcli.models.neural.network import Batch, Context, Network
from stcli.models.neural.networks.settings import STAEformerSettings

TIME_AXIS = 0
NODE_AXIS = 1


class _EncoderLayer(keras.layers.Layer):
    """A transformer layer that normalizes after each residual sum."""

    def __init__(self, settings: STAEformerSettings, axis: int) -> None:
        super().__init__()
        width = settings.width
        self.attention = AxialAttention(width, settings.num_heads, axis)
        self.feed_forward = LayerSequence(
            make_uniform_linear(width, settings.feed_forward_dim, "relu"),
            make_uniform_linear(settings.feed_forward_dim, width),
        )
        self.dropout = keras.layers.Dropout(settings.dropout)
        self.attention_norm = make_layer_norm()
        self.output_norm = make_layer_norm()
        self.built = True

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        x = self.attention_norm(x + self.dropout(self.attention(x)))
        return self.output_norm(x + self.dropout(self.feed_forward(x)))


class STAEformer(Network):
    """Transformer layers along time and then along nodes, on tokens with a free embedding of each step and node."""

    def __init__(self, settings: STAEformerSettings, context: Context) -> None:
        super().__init__(settings, context)
        step_count = settings.sequence_length
        feature_count = context.channels + settings.with_tpe + 2 * settings.with_calendar
        self.input_projection = make_uniform_linear(feature_count, settings.input_embedding_dim)
        self.calendar = CalendarEmbedding(context.slots_per_day, settings.tod_embedding_dim, settings.dow_embedding_dim)
        limit = math.sqrt(6 / (max(1, settings.adaptive_embedding_dim) * (context.nodes + step_count)))
        shape = (step_count, context.nodes, 1, settings.adaptive_embedding_dim)
        initializer = keras.initializers.RandomUniform(-limit, limit)
        self.adaptive_embedding = self.add_weight(shape, initializer, name="adaptive_embedding")
        axes = [axis for axis in (TIME_AXIS, NODE_AXIS) for _ in range(settings.num_layers)]
        self.encoder = LayerSequence(*(_EncoderLayer(settings, axis) for axis in axes))
        self.head = make_uniform_linear(step_count * settings.width, context.outputs)

    def call(self, batch: Batch, training: bool = False) -> Tensor:
        """Forecast all steps from each node's concatenated tokens."""
        x = self.get_time_major_inputs(batch)
        step_count, node_count, batch_size, _ = x.shape
        slot_of_day = batch.slot_of_day[:, :step_count]
        weekday = batch.weekday[:, :step_count]
        if self.settings.with_calendar:
            x = append_features(x, compute_time_features(slot_of_day, weekday, self.context.slots_per_day))
        calendar = ops.expand_dims(ops.swapaxes(self.calendar(slot_of_day, weekday), 0, 1), NODE_AXIS)
        tokens = append_features(append_features(self.input_projection(x), calendar), self.adaptive_embedding)
        by_node = ops.transpose(self.encoder(tokens), (1, 2, 0, 3))
        return self.as_forecast(self.head(ops.reshape(by_node, (node_count, batch_size, -1))))
