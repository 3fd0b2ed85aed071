"""STSGCN: Song et al., "Spatial-Temporal Synchronous Graph Convolutional Networks" (2020)."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from stcli.graphs.operators import compute_random_walk, to_dense
from stcli.models.neural.backend import Tensor, keras, ops
from stcli.models.neural.layers.basic import LayerSequence, Linear, flatten_time, pad_time, slice_steps
from stcli.models.neural.layers.graph import GraphOperator
from stcli.models.neural.network import Batch, Context, Network
from stcli.models.neural.networks.settings import STSGCNSettings

WINDOW_SIZE = 3
CONVOLUTION_COUNT = 3

LocalGraph = Callable[[list[Tensor], int], Tensor]
"""Maps the three steps of a window, and the index of one, to the aggregated messages that this step receives."""


def _build_initial_mask(graph: np.ndarray) -> np.ndarray:
    """Build the (3 node, 3 node) mask: the graph within each step, and each node to itself up to one step away.

    The sums are not normalized, so the weights start small. The edge from the next step starts strongest, since the
    newest value has no other path to the head.
    """
    temporal = np.eye(WINDOW_SIZE, k=1) + np.eye(WINDOW_SIZE) / 4 + np.eye(WINDOW_SIZE, k=-1) / 8
    spatial = to_dense(compute_random_walk(graph))
    return np.kron(temporal, np.eye(len(graph))) + np.kron(np.eye(WINDOW_SIZE) / 8, spatial)


class _SynchronousLayer(keras.layers.Layer):
    """Convolves each window of three steps, which shortens (time, node, batch, feature) by two steps."""

    def __init__(self, settings: STSGCNSettings, step_count: int, node_count: int) -> None:
        super().__init__()
        units = settings.filters
        self.window_count = step_count - WINDOW_SIZE + 1
        self.time_embeddings = self.add_weight((step_count, 1, 1, units), "zeros", name="time_embeddings")
        self.node_embeddings = self.add_weight((node_count, 1, units), "zeros", name="node_embeddings")
        module_count = self.window_count if settings.module_type == "individual" else 1
        shape = (CONVOLUTION_COUNT, 2 if settings.act_type == "GLU" else 1, module_count)
        initializer = keras.initializers.RandomNormal(stddev=1.5 * units**-0.5)
        self.kernels = self.add_weight((*shape, units, units), initializer, name="kernels")
        self.biases = self.add_weight((*shape, 1, units), "zeros", name="biases")

    def convolve_windows(self, x: Tensor, aggregate: LocalGraph) -> Tensor:
        x = x + self.time_embeddings + self.node_embeddings
        steps = [slice_steps(x, step, self.window_count) for step in range(WINDOW_SIZE)]
        middle_steps = []
        for kernels, biases in zip(ops.unstack(self.kernels.value), ops.unstack(self.biases.value), strict=True):
            weights = list(zip(ops.unstack(kernels), ops.unstack(biases), strict=True))
            # The trace prunes the steps that no output depends on.
            steps = [_apply_dense(aggregate(steps, step), weights) for step in range(WINDOW_SIZE)]
            middle_steps.append(steps[1])
        return reduce(ops.maximum, middle_steps)


def _apply_dense(x: Tensor, weights: list[tuple[Tensor, Tensor]]) -> Tensor:
    """Apply one (kernel, bias) pair with ReLU, or two as a gated linear unit."""
    rows = ops.reshape(x, (x.shape[0], -1, x.shape[-1]))
    value, *gate = (ops.matmul(rows, kernel) + bias for kernel, bias in weights)
    return ops.reshape(value * ops.sigmoid(gate[0]) if gate else ops.relu(value), x.shape)


class STSGCN(Network):
    """Convolutions on a local graph that connects three consecutive steps of the spatial graph."""

    def __init__(self, settings: STSGCNSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.edges = ops.convert_to_tensor(((context.graph > 0) | np.eye(context.nodes, dtype=bool)).astype(np.float32))
        self.mask = self.add_weight((WINDOW_SIZE * context.nodes,) * 2, "zeros", name="mask")
        self.mask.assign(_build_initial_mask(context.graph))
        self.step_count = max(settings.sequence_length, 1 + settings.num_layers * (WINDOW_SIZE - 1))
        self.input_projection = Linear(settings.filters, "relu")
        self.stack = [
            _SynchronousLayer(settings, self.step_count - index * (WINDOW_SIZE - 1), context.nodes)
            for index in range(settings.num_layers)
        ]
        self.heads = [LayerSequence(Linear(128, "relu"), Linear(context.channels)) for _ in range(context.horizon)]

    def build_local_graph(self) -> LocalGraph:
        """Build the masked local graph by blocks, since two of the nine are empty and four are diagonal."""
        blocks = [ops.split(row, WINDOW_SIZE, axis=1) for row in ops.split(self.mask.value, WINDOW_SIZE)]
        spatial = [GraphOperator(blocks[step][step] * self.edges) for step in range(WINDOW_SIZE)]
        pairs = [(row, column) for row, column in np.ndindex(WINDOW_SIZE, WINDOW_SIZE) if abs(row - column) == 1]
        identity = ops.eye(self.context.nodes)
        temporal = {(row, column): ops.sum(blocks[row][column] * identity, 1)[:, None, None] for row, column in pairs}

        def aggregate(steps: list[Tensor], step: int) -> Tensor:
            messages = (weight * steps[column] for (row, column), weight in temporal.items() if row == step)
            return sum(messages, spatial[step](steps[step]))

        return aggregate

    def call(self, batch: Batch, training: bool = False) -> Tensor:
        """Forecast each step of the horizon with a separate head."""
        x = self.input_projection(pad_time(self.get_time_major_inputs(batch), self.step_count))
        aggregate = self.build_local_graph()
        for layer in self.stack:
            x = layer.convolve_windows(x, aggregate)
        x = flatten_time(x)
        return self.as_forecast(ops.concatenate([head(x) for head in self.heads], axis=-1))
