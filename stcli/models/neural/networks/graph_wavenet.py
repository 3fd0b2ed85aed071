"""Graph WaveNet: Wu et al., "Graph WaveNet for Deep Spatial-Temporal Graph Modeling" (2019)."""

import math

import numpy as np

from stcli.graphs.operators import compute_random_walk, compute_svd_factors
from stcli.models.neural.backend import Tensor, keras, ops
from stcli.models.neural.layers.basic import (
    LayerSequence,
    Linear,
    make_batch_norm,
    pad_time,
    take_last_steps,
    unfold_time,
)
from stcli.models.neural.layers.graph import (
    GraphBasis,
    build_adaptive_adjacency,
    build_transition_operators,
    convolve_graph,
    make_diffusion_basis,
)
from stcli.models.neural.network import Batch, Context, Network
from stcli.models.neural.networks.settings import GraphWaveNetSettings

EMBEDDING_UNITS = 10
DIFFUSION_STEPS = 2


class _WaveNetLayer(keras.layers.Layer):
    def __init__(self, settings: GraphWaveNetSettings, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.filter = Linear(settings.nhid, "tanh")
        self.gate = Linear(settings.nhid, "sigmoid")
        self.skip = Linear(8 * settings.nhid)
        self.graph_projection = Linear(settings.nhid)
        self.dropout = keras.layers.Dropout(settings.dropout)
        self.norm = make_batch_norm(epsilon=1e-5)

    def convolve_time(self, x: Tensor) -> Tensor:
        inputs = unfold_time(x, 2, self.dilation)
        return self.filter(inputs) * self.gate(inputs)

    def convolve_nodes(self, x: Tensor, gated: Tensor, basis: GraphBasis) -> Tensor:
        convolved = self.dropout(convolve_graph(gated, basis, self.graph_projection))
        return self.norm(convolved + take_last_steps(x, gated.shape[0]))


class GraphWaveNet(Network):
    """Gated, dilated temporal convolutions that alternate with diffusion over a predefined and an adaptive graph."""

    splits_batch = True

    def __init__(self, settings: GraphWaveNetSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.operators = [] if settings.aptonly else build_transition_operators(context.graph, settings.jit_compile)
        shape = (context.nodes, EMBEDDING_UNITS)
        self.sources = self.add_weight(shape, keras.initializers.RandomNormal(stddev=1), name="sources")
        self.targets = self.add_weight(shape, keras.initializers.RandomNormal(stddev=1), name="targets")
        dilations = [2**index for index in range(settings.layers)]
        block_count = settings.blocks or max(4, math.ceil((settings.sequence_length - 1) / sum(dilations)))
        self.receptive_field = 1 + block_count * sum(dilations)
        self.input_projection = Linear(settings.nhid)
        self.stack = [_WaveNetLayer(settings, dilation) for dilation in dilations * block_count]
        self.head = LayerSequence(Linear(16 * settings.nhid, "relu"), Linear(context.outputs))

    def prepare(self, seed: int) -> None:
        """Initialize the node embeddings by an SVD of the predefined graph, unless `randomadj` is true."""
        if not self.settings.randomadj:
            factors = compute_svd_factors(compute_random_walk(self.context.graph), EMBEDDING_UNITS)
            for embedding, factor in zip((self.sources, self.targets), factors, strict=True):
                embedding.assign(np.pad(factor, [(0, 0), (0, EMBEDDING_UNITS - factor.shape[1])]))

    def call(self, batch: Batch, training: bool = False) -> Tensor:
        """Forecast all steps from the sum of the skip connections."""
        adaptive = build_adaptive_adjacency(self.sources, self.targets)
        basis = make_diffusion_basis([*self.operators, adaptive], DIFFUSION_STEPS)
        x = self.get_time_major_inputs(batch, self.settings.with_calendar)
        x = self.input_projection(pad_time(x, self.receptive_field))
        skips = []
        for layer in self.stack:
            gated = layer.convolve_time(x)
            skips.append(layer.skip(take_last_steps(gated, 1)))  # the head reads no earlier step
            x = layer.convolve_nodes(x, gated, basis)
        return self.as_forecast(self.head(ops.relu(sum(skips))))
