"""ASTGCN: Guo et al. (2019).

"Attention Based Spatial-Temporal Graph Convolutional Networks for Traffic Flow Forecasting". Attention gives each
sample its own graph, so the tensors here are (batch, node, time, feature).
"""

from stcli.graphs.operators import compute_scaled_laplacian, to_dense
from stcli.models.neural.backend import Tensor, keras, ops
from stcli.models.neural.layers.basic import LayerSequence, Linear, make_small_initializer, project_features
from stcli.models.neural.layers.graph import make_chebyshev_basis
from stcli.models.neural.network import Batch, Context, Network
from stcli.models.neural.networks.settings import ASTGCNSettings


class _BilinearAttention(keras.layers.Layer):
    """The column-wise softmax(V sigmoid(left W right + b)) of left (batch, M, feature) and right (batch, M, inner).

    The result is transposed, so its rows sum to 1.
    """

    def build(self, left_shape: tuple[int, ...], right_shape: tuple[int, ...]) -> None:
        square_shape = (left_shape[1],) * 2
        self.kernel = self.add_weight((left_shape[2], right_shape[2]), "glorot_uniform", name="kernel")
        self.bias = self.add_weight(square_shape, "zeros", name="bias")
        self.output_kernel = self.add_weight(square_shape, "glorot_uniform", name="output_kernel")

    def call(self, left: Tensor, right: Tensor) -> Tensor:
        affinity = ops.matmul(right, ops.swapaxes(project_features(left, self.kernel), 1, 2))
        return ops.softmax(project_features(ops.sigmoid(affinity + self.bias), self.output_kernel))


class _ASTGCNBlock(keras.layers.Layer):
    def __init__(self, settings: ASTGCNSettings, polynomials: list[Tensor]) -> None:
        super().__init__()
        self.get_polynomials = lambda: polynomials
        self.temporal_attention = _BilinearAttention()
        self.spatial_attention = _BilinearAttention()
        self.feature_projection = Linear(2, use_bias=False)
        self.graph_projection = Linear(settings.nb_chev_filter, "relu", use_bias=False)
        self.temporal_convolution = keras.layers.Conv2D(settings.nb_time_filter, (1, 3), padding="same")
        # With a zero bias the normalization would keep only the sign of a single input channel.
        self.residual = Linear(settings.nb_time_filter, bias_initializer=keras.initializers.RandomUniform(-1, 1))
        self.norm = keras.layers.LayerNormalization(epsilon=1e-5)

    def build(self, shape: tuple[int, ...]) -> None:
        self.node_pooling = self.add_weight((1, shape[1]), "glorot_uniform", name="node_pooling")
        self.time_pooling = self.add_weight((1, shape[2]), "glorot_uniform", name="time_pooling")

    def compute_attention(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Compute Eᵀ and Sᵀ. The paper's X·E is only used pooled, so E is applied after the pooling."""
        batch_size, node_count, step_count, width = x.shape
        temporal_keys, spatial_keys = ops.unstack(self.feature_projection(x), axis=-1)  # (batch, node, time)
        by_step = ops.matmul(self.node_pooling, ops.reshape(x, (batch_size, node_count, -1)))
        by_step = ops.reshape(by_step, (batch_size, step_count, width))
        temporal = self.temporal_attention(by_step, ops.swapaxes(temporal_keys, 1, 2))
        by_node = ops.sum(x * ops.matmul(self.time_pooling, temporal)[..., None], axis=2)
        return temporal, self.spatial_attention(by_node, ops.matmul(spatial_keys, ops.swapaxes(temporal, 1, 2)))

    def convolve_graph(self, x: Tensor, attention: Tensor) -> Tensor:
        identity, *polynomials = self.get_polynomials()
        flat = ops.reshape(x, (*x.shape[:2], -1))
        terms = [flat * ops.sum(identity * attention, -1, keepdims=True)]
        terms += [ops.matmul(polynomial * attention, flat) for polynomial in polynomials]
        return self.graph_projection(ops.concatenate([ops.reshape(term, x.shape) for term in terms], axis=-1))

    def call(self, x: Tensor) -> Tensor:
        convolved = self.temporal_convolution(self.convolve_graph(x, self.compute_attention(x)[1]))
        return self.norm(ops.relu(convolved + self.residual(x)))


class ASTGCN(Network):
    """A component of attention and convolution blocks for each window."""

    splits_batch = True

    def __init__(self, settings: ASTGCNSettings, context: Context) -> None:
        super().__init__(settings, context)
        laplacian = ops.convert_to_tensor(to_dense(compute_scaled_laplacian(context.graph, normalized=False)))
        basis = make_chebyshev_basis(lambda term: ops.matmul(laplacian, term), settings.K - 1)
        polynomials = basis(ops.eye(context.nodes))
        window_count = len(settings.window_lengths)
        self.components = [
            LayerSequence(*(_ASTGCNBlock(settings, polynomials) for _ in range(settings.nb_block)))
            for _ in range(window_count)
        ]
        self.heads = [Linear(context.outputs, kernel_initializer=make_small_initializer()) for _ in range(window_count)]
        if window_count > 1:
            initializer = keras.initializers.Constant(1 / window_count)
            self.fusion = self.add_weight((window_count, context.nodes, 1, context.outputs), initializer, name="fusion")

    def call(self, batch: Batch, training: bool = False) -> Tensor:
        """Fuse the components' forecasts with learned weights."""
        outputs = []
        for window, component, head in zip(batch.windows, self.components, self.heads, strict=True):
            x = component(ops.swapaxes(window, 1, 2))
            outputs.append(ops.swapaxes(head(ops.reshape(x, (*x.shape[:2], -1))), 0, 1))
        return self.as_forecast(ops.sum(self.fusion * ops.stack(outputs), axis=0) if len(outputs) > 1 else outputs[0])
