"""PatchSTG: Fang et al. (2025).

"Efficient Large-Scale Traffic Forecasting with Transformers: A Spatial Data Management Perspective".
"""

from typing import override

from stcli.data.series import TimeSeries
from stcli.graphs.patches import build_patch_layout, choose_patch_shape
from stcli.models.neural.backend import Tensor, keras, ops
from stcli.models.neural.layers.attention import AxialAttention, make_layer_norm
from stcli.models.neural.layers.basic import LayerSequence, append_features, flatten_time, make_uniform_linear
from stcli.models.neural.layers.calendar import WEEKDAY_COUNT, CalendarEmbedding, compute_time_features
from stcli.models.neural.network import Batch, Context, Network
from stcli.models.neural.networks.settings import PatchSTGSettings

PATCH_AXIS = 0
TOKEN_AXIS = 1


def _make_branches(settings: PatchSTGSettings, axis: int) -> list[LayerSequence]:
    """Make the two residual branches of a transformer layer. Each normalizes its input."""
    width = settings.width
    attention = [AxialAttention(width, 1, axis, settings.dropout)]
    feed_forward = [
        make_uniform_linear(width, width, "gelu"),
        keras.layers.Dropout(settings.dropout),
        make_uniform_linear(width, width),
    ]
    return [
        LayerSequence(make_layer_norm(), *layers, keras.layers.Dropout(settings.dropout))
        for layers in (attention, feed_forward)
    ]


class PatchSTG(Network):
    """One token for each node, with attention within patches of nearby nodes and across patches."""

    def __init__(self, settings: PatchSTGSettings, context: Context) -> None:
        super().__init__(settings, context)

        def add_indices(name: str, count: int) -> Tensor:
            """Add float32 indices, since TensorFlow keeps no int32 variable on a GPU."""
            return self.add_weight((count,), "zeros", "float32", trainable=False, autocast=False, name=name)

        self.patch_shape = choose_patch_shape(context.nodes, settings.tree_depth, settings.patch_count)
        self.node_indices = add_indices("node_indices", self.patch_shape.token_count)
        self.token_indices = add_indices("token_indices", context.nodes)
        feature_count = context.channels + settings.with_tpe + 2 * settings.with_calendar
        self.history_embedding = make_uniform_linear(settings.sequence_length * feature_count, settings.input_dims)
        self.calendar = CalendarEmbedding(context.slots_per_day, settings.tod_dims, settings.dow_dims, glorot=True)
        self.node_table = self.add_weight((context.nodes, settings.node_dims), "glorot_uniform", name="nodes")
        axes = (TOKEN_AXIS, PATCH_AXIS) * settings.layers
        self.branches = [branch for axis in axes for branch in _make_branches(settings, axis)]
        self.head = make_uniform_linear(settings.width, context.outputs)

    @override
    def read_train_split(self, series: TimeSeries) -> None:
        layout = build_patch_layout(series, self.patch_shape)
        self.node_indices.assign(layout.node_indices.astype("float32"))
        self.token_indices.assign(layout.token_indices.astype("float32"))

    def gather_patches(self, x: Tensor) -> Tensor:
        """Arrange (node, batch, feature) as (patch, token, batch, feature)."""
        tokens = ops.take(x, ops.cast(self.node_indices, "int32"), axis=0)
        return ops.reshape(tokens, (self.patch_shape.patch_count, -1, *x.shape[1:]))

    def gather_nodes(self, patches: Tensor) -> Tensor:
        """Invert `gather_patches`, which drops the copies."""
        tokens = ops.reshape(patches, (-1, *patches.shape[2:]))
        return ops.take(tokens, ops.cast(self.token_indices, "int32"), axis=0)

    def call(self, batch: Batch, training: bool = False) -> Tensor:
        """Forecast all steps from each node's token. The time embeddings are those of the last input step."""
        history = self.get_time_major_inputs(batch)
        step_count = history.shape[0]
        if self.settings.with_calendar:
            times = compute_time_features(
                batch.slot_of_day, batch.weekday, self.context.slots_per_day, 1 / WEEKDAY_COUNT
            )
            history = append_features(history, times[:step_count])
        calendar = self.calendar(batch.slot_of_day[:, step_count - 1], batch.weekday[:, step_count - 1])
        tokens = append_features(self.history_embedding(flatten_time(history)), calendar)
        x = self.gather_patches(append_features(tokens, ops.expand_dims(self.node_table, 1)))
        for branch in self.branches:
            x = x + branch(x)
        return self.as_forecast(self.head(self.gather_nodes(x)))
