"""STMeta, by the authors of UCTB (IEEE TKDE).

"Exploring the Generalizability of Spatio-Temporal Traffic Prediction: Meta-Modeling and an Analytic Framework".
"""

import numpy as np

from stcli.graphs.operators import compute_scaled_laplacian
from stcli.models.neural.backend import Tensor, keras, ops
from stcli.models.neural.layers.basic import EXTERNAL_UNITS, append_externals, make_batch_norm
from stcli.models.neural.layers.graph import (
    GraphBasis,
    GraphGRU,
    GraphLSTM,
    GraphOperator,
    Recurrence,
    identity_basis,
    make_chebyshev_basis,
    make_diffusion_basis,
)
from stcli.models.neural.network import Batch, Context, Network
from stcli.models.neural.networks.settings import STMetaSettings


class ViewAttention(keras.layers.Layer):
    """STMeta's graph attention layer (GAL). It attends over the views of one node, not over other nodes."""

    def __init__(self, units: int, head_count: int) -> None:
        super().__init__()
        self.units = units
        self.head_count = head_count

    def build(self, views_shape: list[tuple[int, ...]]) -> None:
        """Create the projection of all heads, and their key and query vectors."""
        width = self.head_count * self.units
        self.kernel = self.add_weight((views_shape[0][-1], width), "glorot_uniform", name="kernel")
        self.score_kernel = self.add_weight((width, 2), "glorot_uniform", name="score_kernel")

    def compute_weights(self, stacked: Tensor) -> Tensor:
        """Map (row, view, feature) to (row, query view, key view, head) weights that sum to 1 over the key views."""
        view_count, width = stacked.shape[1:]
        # a·(vW) = v·(Wa), which avoids scoring every projected view.
        kernel = ops.reshape(self.kernel, (width, self.head_count, -1))
        score_kernel = ops.reshape(self.score_kernel, (self.head_count, -1, 2))
        directions = ops.reshape(ops.einsum("fhu,hus->fsh", kernel, score_kernel), (width, -1))
        scores = ops.matmul(ops.reshape(stacked, (-1, width)), directions)
        keys, queries = ops.split(ops.reshape(scores, (-1, view_count, 2 * self.head_count)), 2, axis=-1)
        weights = ops.exp(ops.tanh(keys[:, None] + queries[:, :, None]))  # bounded, so the softmax needs no shift
        return weights / ops.sum(weights, axis=2, keepdims=True)

    def call(self, views: list[Tensor]) -> Tensor:
        """Merge a list of (node, batch, feature) views into one (node, batch, units)."""
        node_count, *_, width = views[0].shape
        key_count = len(views) * self.head_count
        stacked = ops.reshape(ops.concatenate(views, axis=-1), (-1, len(views), width))
        projected = ops.matmul(ops.reshape(stacked, (-1, width)), self.kernel)
        weights = ops.reshape(self.compute_weights(stacked) / self.head_count, (-1, len(views), key_count))
        attended = ops.matmul(weights, ops.reshape(projected, (-1, key_count, self.units)))  # (row, view, unit)
        return ops.reshape(ops.mean(ops.tanh(attended), axis=1), (node_count, -1, self.units))


def _make_merge(method: str, units: int, head_count: int) -> keras.layers.Layer:
    return ViewAttention(units, head_count) if method == "gal" else keras.layers.Concatenate()


def _make_basis(settings: STMetaSettings, graph: np.ndarray) -> GraphBasis:
    operator = GraphOperator(compute_scaled_laplacian(graph), settings.jit_compile)
    if settings.st_method == "DCRNN":
        return make_diffusion_basis([operator], settings.gcn_k)
    return make_chebyshev_basis(operator, settings.gcn_k)


class STMeta(Network):
    """A recurrent encoder for each pair of a graph and a window."""

    def __init__(self, settings: STMetaSettings, context: Context) -> None:
        super().__init__(settings, context)
        graphs = context.graphs.values() if settings.get_graph_settings() else ()
        self.bases = [_make_basis(settings, graph) for graph in graphs] or [identity_basis]
        cell = GraphLSTM if settings.st_method.endswith("LSTM") else GraphGRU
        self.encoders = [
            [[cell(settings.num_hidden_units) for _ in range(settings.gclstm_layers)] for _ in settings.window_lengths]
            for _ in self.bases
        ]
        temporal_sizes = (settings.temporal_merge_gal_units, settings.temporal_merge_gal_num_heads)
        self.temporal_merges = [_make_merge(settings.temporal_merge, *temporal_sizes) for _ in self.bases]
        graph_sizes = (settings.graph_merge_gal_units, settings.graph_merge_gal_num_heads)
        self.graph_merge = _make_merge(settings.graph_merge, *graph_sizes)
        # A small initial gain keeps the tanh head from saturating on large residuals.
        self.norm = make_batch_norm(gamma_initializer=keras.initializers.Constant(0.1))
        self.external_embedding = keras.layers.Dense(EXTERNAL_UNITS)
        self.head = [
            keras.layers.Dense(settings.num_filter_conv1x1, "tanh"),
            keras.layers.Dense(settings.num_filter_conv1x1, "tanh"),
            keras.layers.Dense(context.outputs, settings.output_activation),
        ]

    def call(self, batch: Batch, training: bool = False) -> Tensor:
        """Merge the encoders' last states over windows, and then over graphs."""
        windows = [ops.transpose(window, (1, 2, 0, 3)) for window in batch.windows]
        views = [
            merge([Recurrence(cells, basis).run_steps(window) for cells, window in zip(encoders, windows, strict=True)])
            for basis, encoders, merge in zip(self.bases, self.encoders, self.temporal_merges, strict=True)
        ]
        x = self.norm(self.graph_merge(views) if len(views) > 1 else views[0], training=training)
        x = append_externals(x, batch.externals, self.external_embedding)  # (node, batch, feature)
        x = ops.reshape(x, (-1, x.shape[-1]))
        for layer in self.head:
            x = layer(x)
        return self.as_forecast(x)
