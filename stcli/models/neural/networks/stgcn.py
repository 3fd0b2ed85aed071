"""STGCN: Yu, Yin and Zhu, "Spatio-Temporal Graph Convolutional Networks" (2018)."""

from stcli.graphs.operators import compute_scaled_laplacian
from stcli.models.neural.backend import Tensor, keras, ops
from stcli.models.neural.layers.basic import (
    LayerSequence,
    Linear,
    NodeLayerNorm,
    append_features,
    pad_time,
    take_last_steps,
    unfold_time,
)
from stcli.models.neural.layers.graph import GraphBasis, GraphOperator, convolve_graph, make_chebyshev_basis
from stcli.models.neural.network import Batch, Context, Network
from stcli.models.neural.networks.settings import STGCNSettings

BLOCK_WIDTHS = ((32, 64), (32, 128))
BOTTLENECK_WIDTHS = (64, 16, 64)
HEAD_WIDTH = 128
EPSILON = 1e-6


class _TemporalConvolution(keras.layers.Layer):
    """An unpadded convolution with a residual connection, and either a gate or ReLU."""

    def __init__(self, units: int, kernel_size: int, gated: bool) -> None:
        super().__init__()
        self.units = units
        self.kernel_size = kernel_size
        self.value = Linear(units)
        self.gate = Linear(units, "sigmoid") if gated else None
        self.residual_projection = Linear(units, use_bias=False)
        self.built = True

    def call(self, x: Tensor) -> Tensor:
        inputs = unfold_time(x, self.kernel_size)
        residual = take_last_steps(x, inputs.shape[0])
        if x.shape[-1] > self.units:
            residual = self.residual_projection(residual)
        elif x.shape[-1] < self.units:
            residual = ops.pad(residual, [(0, 0)] * 3 + [(0, self.units - x.shape[-1])])
        output = self.value(inputs) + residual
        return output * self.gate(inputs) if self.gate else ops.relu(output)


class _GraphConvolution(keras.layers.Layer):
    def __init__(self, units: int, basis: GraphBasis) -> None:
        super().__init__()
        self.basis = basis
        self.graph_projection = Linear(units)
        self.built = True

    def call(self, x: Tensor) -> Tensor:
        return ops.relu(convolve_graph(x, self.basis, self.graph_projection) + x)


def _make_block(settings: STGCNSettings, basis: GraphBasis, hidden_units: int, output_units: int) -> LayerSequence:
    """Make a block of the authors' code; or, if `bottleneck` is true, of their paper, whose widths are fixed."""
    graph_layers = [_GraphConvolution(hidden_units, basis)]
    if settings.bottleneck:
        hidden_units, graph_units, output_units = BOTTLENECK_WIDTHS
        graph_layers = [Linear(graph_units), _GraphConvolution(graph_units, basis)]
    return LayerSequence(
        _TemporalConvolution(hidden_units, settings.kt, gated=True),
        *graph_layers,
        _TemporalConvolution(output_units, settings.kt, gated=settings.bottleneck),
        NodeLayerNorm(EPSILON),
        *([keras.layers.Dropout(settings.dropout)] if settings.dropout else []),
    )


class STGCN(Network):
    """Blocks of a gated temporal convolution, a Chebyshev convolution and a second temporal convolution."""

    splits_batch = True

    def __init__(self, settings: STGCNSettings, context: Context) -> None:
        super().__init__(settings, context)
        laplacian = GraphOperator(compute_scaled_laplacian(context.graph), settings.jit_compile)
        basis = make_chebyshev_basis(laplacian, settings.ks - 1)
        self.blocks = [_make_block(settings, basis, *widths) for widths in BLOCK_WIDTHS]
        consumed_steps = 2 * len(BLOCK_WIDTHS) * (settings.kt - 1)
        self.step_count = max(settings.sequence_length, consumed_steps + 1)
        # Only closeness can be advanced by a forecast. With other windows the head outputs all steps at once.
        self.is_autoregressive = settings.closeness_len == settings.sequence_length and not settings.direct_head
        output_size = context.channels if self.is_autoregressive else context.outputs
        self.head = LayerSequence(
            _TemporalConvolution(HEAD_WIDTH, self.step_count - consumed_steps, gated=True),
            NodeLayerNorm(EPSILON),
            Linear(HEAD_WIDTH, "relu" if settings.direct_head else "sigmoid"),
            Linear(output_size, use_bias=False),
        )
        bias_count = 1 if settings.direct_head else context.nodes
        self.node_bias = self.add_weight((bias_count, 1, output_size), "zeros", name="node_bias")

    def call(self, batch: Batch, training: bool = False) -> Tensor:
        """Forecast all steps. An autoregressive network returns only the first step in training."""
        x = self.get_time_major_inputs(batch)
        outputs = [self._apply_layers(x)]
        if not self.is_autoregressive:
            return self.as_forecast(outputs[0])
        channel_count = self.context.channels
        for _ in range(0 if training else self.context.horizon - 1):
            values = ops.concatenate([x[1:, ..., :channel_count], outputs[-1][None]])
            x = append_features(values, x[..., channel_count:])
            outputs.append(self._apply_layers(x))
        return ops.transpose(ops.stack(outputs), (2, 0, 1, 3))

    def _apply_layers(self, x: Tensor) -> Tensor:
        x = pad_time(x, self.step_count)
        for block in self.blocks:
            x = block(x)
        return ops.squeeze(self.head(x), 0) + self.node_bias
