"""GMAN: Zheng et al., "GMAN: A Graph Multi-Attention Network for Traffic Prediction" (2020).

Its spatial embedding is from Grover and Leskovec, "node2vec: Scalable Feature Learning for Networks" (2016).
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from stcli.models.neural.backend import Tensor, keras, ops
from stcli.models.neural.layers.basic import LayerSequence, Linear, make_batch_norm
from stcli.models.neural.network import Batch, Context, Network
from stcli.models.neural.networks.settings import GMANSettings

TIME_AXIS = 0
NODE_AXIS = 1
SKIP_GRAM_WINDOW = 10
NEGATIVE_SAMPLE_COUNT = 5
MAX_SKIP_GRAM_ITERATIONS = 100


def _make_relu_layer(units: int) -> LayerSequence:
    return LayerSequence(Linear(units), make_batch_norm(), keras.layers.ReLU())


def _make_mlp(units: int, output_units: int | None = None) -> LayerSequence:
    return LayerSequence(_make_relu_layer(units), Linear(output_units or units))


class _Attention(keras.layers.Layer):
    """Multi-head attention over the time or node axis of (time, node, batch, feature)."""

    def __init__(self, settings: GMANSettings, axis: int, causal: bool = False) -> None:
        super().__init__()
        self.head_count = settings.num_heads
        self.causal = causal
        self.axis_order = (1 - axis, 2, 3, axis, 4)
        self.query = _make_relu_layer(settings.width)
        self.key = _make_relu_layer(settings.width)
        self.value = _make_relu_layer(settings.width)
        self.output_projection = _make_mlp(settings.width)
        self.built = True

    def compute_weights(self, queries: Tensor, keys: Tensor) -> Tensor:
        """Compute the (other axis, batch, head, query, key) attention weights."""
        queries = self._split_heads(self.query(queries))
        keys = self._split_heads(self.key(keys))
        scores = ops.matmul(queries * queries.shape[-1] ** -0.5, ops.swapaxes(keys, -1, -2))
        if self.causal:
            scores = scores + ops.convert_to_tensor(np.triu(np.full(scores.shape[-2:], -1e9), 1), scores.dtype)
        return ops.softmax(scores)

    def call(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        x = ops.matmul(self.compute_weights(queries, keys), self._split_heads(self.value(values)))
        x = ops.transpose(x, np.argsort(self.axis_order).tolist())
        return self.output_projection(ops.reshape(x, (*queries.shape[:3], -1)))

    def _split_heads(self, x: Tensor) -> Tensor:
        return ops.transpose(ops.reshape(x, (*x.shape[:3], self.head_count, -1)), self.axis_order)


class _GMANBlock(keras.layers.Layer):
    def __init__(self, settings: GMANSettings) -> None:
        super().__init__()
        self.spatial_attention = _Attention(settings, NODE_AXIS)
        self.temporal_attention = _Attention(settings, TIME_AXIS, settings.causal)
        self.gate = Linear(settings.width, "sigmoid")
        self.output_projection = _make_mlp(settings.width)
        self.built = True

    def call(self, x: Tensor, embedding: Tensor) -> Tensor:
        inputs = ops.concatenate([x, embedding], axis=-1)
        spatial = self.spatial_attention(inputs, inputs, inputs)
        temporal = self.temporal_attention(inputs, inputs, inputs)
        gate = self.gate(ops.concatenate([spatial, temporal], axis=-1))
        return x + self.output_projection(gate * spatial + (1 - gate) * temporal)


class GMAN(Network):
    """An encoder and a decoder with spatial and temporal attention, conditioned on a spatio-temporal embedding."""

    def __init__(self, settings: GMANSettings, context: Context) -> None:
        super().__init__(settings, context)
        shape = (context.nodes, settings.spatial_dimensions)
        self.node_vectors = self.add_weight(shape, "zeros", trainable=False, name="node_vectors")
        self.spatial_embedding = _make_mlp(settings.width)
        self.temporal_embedding = _make_mlp(settings.width)
        self.input_projection = _make_mlp(settings.width)
        self.encoder = [_GMANBlock(settings) for _ in range(settings.num_blocks)]
        self.transform = _Attention(settings, TIME_AXIS)
        self.decoder = [_GMANBlock(settings) for _ in range(settings.num_blocks)]
        self.head = _make_mlp(settings.width, context.channels)

    def prepare(self, seed: int) -> None:
        """Fit the node2vec vectors."""
        self.node_vectors.assign(fit_node2vec(self.context.graph, self.settings, seed))

    def call(self, batch: Batch, training: bool = False) -> Tensor:
        """Connect the encoder to the decoder by attention from the future steps to the past steps."""
        x = self.input_projection(self.get_time_major_inputs(batch))
        times = ops.concatenate([batch.weekday, ops.one_hot(batch.slot_of_day, self.context.slots_per_day)], axis=-1)
        temporal = self.temporal_embedding(ops.swapaxes(times, 0, 1))[:, None]
        past, future = ops.split(temporal + self.spatial_embedding(self.node_vectors)[:, None], [x.shape[0]])
        for block in self.encoder:
            x = block(x, past)
        x = self.transform(future, past, x)
        for block in self.decoder:
            x = block(x, future)
        return ops.transpose(self.head(x), (2, 0, 1, 3))


def fit_node2vec(graph: np.ndarray, settings: GMANSettings, seed: int) -> np.ndarray:
    """Fit (node, dimension) vectors that are similar for nodes that co-occur in random walks."""
    rng = np.random.default_rng(seed)
    counts = _count_cooccurrences(sample_biased_walks(graph, settings, rng), len(graph))
    return _fit_skip_gram(counts, settings.spatial_dimensions, rng)


def sample_biased_walks(graph: np.ndarray, settings: GMANSettings, rng: np.random.Generator) -> np.ndarray:
    """Sample (step, walk) node indices, for all walks at once, by rejection. A node without out-edges repeats.

    A step to the previous node has weight 1/p, one to a neighbor of that node 1, and any other 1/q. Each step but
    the first is also weighted by its edge.
    """
    edge_weights = graph + np.diag(~graph.any(1))
    max_weights = edge_weights.max(1).astype(np.float32)
    adjacency = edge_weights > 0
    degrees = adjacency.sum(1)
    neighbors = np.argsort(~adjacency, axis=1, kind="stable")
    return_weight = 1 / settings.spatial_p
    outward_weight = 1 / settings.spatial_q
    walks = np.empty((settings.spatial_walk_length, len(graph) * settings.spatial_num_walks), np.int64)
    walks[0] = np.arange(walks.shape[1]) % len(graph)
    for step in range(1, len(walks)):
        pending = np.arange(walks.shape[1])
        while len(pending):
            current = walks[step - 1, pending]
            proposed = neighbors[current, rng.integers(degrees[current])]
            walks[step, pending] = proposed
            if step == 1:
                break
            previous = walks[step - 2, pending]
            conditions = [proposed == previous, adjacency[proposed, previous]]
            weights = np.select(conditions, [return_weight, 1], outward_weight)
            weights *= edge_weights[current, proposed] / max_weights[current]
            is_rejected = rng.uniform(0, max(return_weight, 1, outward_weight), len(pending)) > weights
            pending = pending[is_rejected & (degrees[current] > 1)]
    return walks


def _count_cooccurrences(walks: np.ndarray, node_count: int) -> np.ndarray:
    """Count how often two nodes are within a window of each other. As in word2vec, nearer steps count more."""
    counts = np.zeros(node_count * node_count)
    for offset in range(1, min(SKIP_GRAM_WINDOW + 1, len(walks))):
        pairs = (walks[:-offset] * node_count + walks[offset:]).ravel()
        counts += (SKIP_GRAM_WINDOW + 1 - offset) * np.bincount(pairs, minlength=len(counts))
    return counts.reshape(node_count, node_count) + counts.reshape(node_count, node_count).T


def _fit_skip_gram(counts: np.ndarray, dimensions: int, rng: np.random.Generator) -> np.ndarray:
    """Minimize the expected loss of negative sampling, which has a closed form in the co-occurrence `counts`."""
    positive = counts / counts.sum() * len(counts)
    noise = positive.sum(0) ** 0.75
    total = positive + NEGATIVE_SAMPLE_COUNT * np.outer(positive.sum(1), noise / noise.sum())

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        centers, contexts = parameters.reshape(2, -1, dimensions)
        scores = centers @ contexts.T
        score_gradient = total * expit(scores) - positive
        loss = (total * np.logaddexp(0, scores) - positive * scores).sum()
        return loss, np.concatenate([score_gradient @ contexts, score_gradient.T @ centers], axis=None)

    initial = rng.normal(0, 0.1, 2 * len(counts) * dimensions)
    options = {"maxiter": MAX_SKIP_GRAM_ITERATIONS}
    result = minimize(compute_loss_and_gradient, initial, jac=True, method="L-BFGS-B", options=options)
    return result.x.reshape(2, -1, dimensions)[0].astype(np.float32)
