"""MTGNN: Wu et al., "Connecting the Dots: Multivariate Time Series Forecasting with Graph Neural Networks" (2020)."""

from stcli.models.neural.backend import Tensor, keras, ops
from stcli.models.neural.layers.basic import (
    LayerSequence,
    Linear,
    NodeLayerNorm,
    flatten_time,
    pad_time,
    project_features,
    take_last_steps,
    unfold_time,
)
from stcli.models.neural.layers.graph import GraphBasis, GraphOperator, convolve_graph
from stcli.models.neural.network import Batch, Context, Network, TrainingState
from stcli.models.neural.networks.settings import MTGNNSettings

KERNEL_SIZES = (2, 3, 6, 7)
UNITS = 32
SKIP_UNITS = 64
HEAD_UNITS = 128
EMBEDDING_UNITS = 40


class Inception(keras.layers.Layer):
    """Temporal convolutions of several kernel sizes. The kernels are zero-padded to form one matrix product."""

    def __init__(self) -> None:
        super().__init__()
        self.kernels = [
            self.add_weight((size * UNITS, UNITS // len(KERNEL_SIZES)), "glorot_uniform", name=f"kernel_{size}")
            for size in KERNEL_SIZES
        ]
        self.bias = self.add_weight((UNITS,), "zeros", name="bias")

    def call(self, inputs: Tensor) -> Tensor:
        """Convolve `inputs`, which are unfolded for the largest kernel size."""
        kernel = ops.concatenate([pad_time(kernel, inputs.shape[-1]) for kernel in self.kernels], axis=1)
        return project_features(inputs, kernel) + self.bias


def make_mix_hop_basis(graph: Tensor, hop_count: int, retain_ratio: float) -> GraphBasis:
    """Make the basis of mix-hop propagation, in which each hop retains `retain_ratio` of the input."""
    adjacency = graph + ops.eye(graph.shape[0])
    operator = GraphOperator((1 - retain_ratio) * adjacency / ops.sum(adjacency, axis=1, keepdims=True))

    def compute_terms(x: Tensor) -> list[Tensor]:
        terms = [x]
        retained = retain_ratio * x
        for _ in range(hop_count):
            terms.append(retained + operator(terms[-1]))
        return terms

    return compute_terms


class _MTGNNLayer(keras.layers.Layer):
    def __init__(self, settings: MTGNNSettings, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.filter = Inception()
        self.gate = Inception()
        self.dropout = keras.layers.Dropout(settings.dropout)
        self.skip = Linear(SKIP_UNITS)
        self.graph_projections = [Linear(UNITS), Linear(UNITS)]
        self.norm = NodeLayerNorm(1e-5, over_time=True, affine=settings.layer_norm_affine)

    def compute_output_and_skip(self, x: Tensor, bases: list[GraphBasis]) -> tuple[Tensor, Tensor]:
        inputs = unfold_time(x, max(KERNEL_SIZES), self.dilation)
        gated = self.dropout(ops.tanh(self.filter(inputs)) * ops.sigmoid(self.gate(inputs)))
        output = take_last_steps(x, gated.shape[0])
        for basis, projection in zip(bases, self.graph_projections, strict=True):
            output = output + convolve_graph(gated, basis, projection)
        return self.norm(output), self.skip(flatten_time(gated))


class MTGNN(Network):
    """Temporal inception convolutions that alternate with mix-hop propagation over a learned graph."""

    splits_batch = True

    def __init__(self, settings: MTGNNSettings, context: Context) -> None:
        super().__init__(settings, context)
        initializer = keras.initializers.RandomNormal(stddev=0.1)
        self.embeddings = self.add_weight((2, context.nodes, EMBEDDING_UNITS), initializer, name="embeddings")
        self.embedding_projections = [Linear(EMBEDDING_UNITS), Linear(EMBEDDING_UNITS)]
        dilations = [settings.dilation_exponential**index for index in range(settings.layers)]
        self.receptive_field = 1 + (max(KERNEL_SIZES) - 1) * sum(dilations)
        self.input_projection = Linear(UNITS)
        self.dropout = keras.layers.Dropout(settings.dropout)
        self.first_skip = Linear(SKIP_UNITS)
        self.last_skip = Linear(SKIP_UNITS)
        self.stack = [_MTGNNLayer(settings, dilation) for dilation in dilations]
        self.head = LayerSequence(Linear(HEAD_UNITS, "relu"), Linear(context.outputs))

    def build_adjacency(self) -> Tensor:
        """Build the sparse, unidirectional (node, node) graph from the node embeddings."""
        alpha = self.settings.tanhalpha
        pairs = zip(self.embedding_projections, ops.unstack(self.embeddings.value), strict=True)
        sources, targets = (ops.tanh(alpha * projection(embedding)) for projection, embedding in pairs)
        affinity = ops.matmul(sources, ops.transpose(targets))
        scores = affinity - ops.transpose(affinity)
        # The top k are selected before tanh, whose saturation creates ties.
        threshold = ops.top_k(scores, min(self.settings.subgraph_size, self.context.nodes))[0][:, -1:]
        return ops.where(scores >= threshold, ops.relu(ops.tanh(alpha * scores)), 0)

    def call(self, batch: Batch, training: bool = False) -> Tensor:
        """Forecast all steps from the sum of the skip connections."""
        settings = self.settings
        graph = self.build_adjacency()
        graphs = (graph, ops.transpose(graph))
        bases = [make_mix_hop_basis(graph, settings.gcn_depth, settings.propalpha) for graph in graphs]
        x = pad_time(self.get_time_major_inputs(batch, settings.with_calendar), self.receptive_field)
        skip_sum = self.first_skip(flatten_time(self.dropout(x)))
        x = self.input_projection(x)
        for layer in self.stack:
            x, skip = layer.compute_output_and_skip(x, bases)
            skip_sum = skip_sum + skip
        return self.as_forecast(self.head(ops.relu(skip_sum + self.last_skip(flatten_time(x)))))

    def training_loss(self, error: Tensor, counted: Tensor, lesson: TrainingState) -> Tensor:
        """Apply the curriculum, which starts with the first step of the horizon and adds the others one by one."""
        if self.settings.cl:
            horizon = self.context.horizon
            interval = self.settings.step_size1
            last_step = lesson.updates / interval if interval else 2 * horizon * lesson.progress
            counted = counted * ops.cast(ops.arange(horizon, dtype="float32") <= last_step, "float32")[:, None, None]
        return super().training_loss(error, counted, lesson)
