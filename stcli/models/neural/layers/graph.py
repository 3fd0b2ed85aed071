"""Graph convolutions, and recurrent cells that use them as gates. With `identity_basis` they are a plain LSTM and GRU.

Time is unrolled and each gate has its own kernel: on a CPU that is faster than a loop or splitting one wide product.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.sparse import issparse

from stcli.graphs.operators import Matrix, compute_random_walk, is_small, to_dense
from stcli.models.neural.backend import Tensor, is_tensorflow_on_cpu, keras, make_sparse_matmul, ops
from stcli.models.neural.layers.basic import project_features

GraphBasis = Callable[[Tensor], list[Tensor]]
"""Maps ([time,] node, batch, feature) to the terms of a graph convolution, each of that shape."""
GateKernels = dict[str, Tensor]


class GraphOperator:
    """A fixed or learned (node, node) matrix. A sparse one stays sparse on a CPU, unless `jit_compile` is true."""

    def __init__(self, matrix: Tensor | Matrix, jit_compile: bool | None = False) -> None:
        is_sparse = issparse(matrix) and not jit_compile and is_tensorflow_on_cpu()
        self.sparse_matmul = make_sparse_matmul(matrix) if is_sparse else None
        self.matrix = matrix if is_sparse else ops.convert_to_tensor(to_dense(matrix))

    def __call__(self, x: Tensor) -> Tensor:
        """Multiply ([time,] node, batch, feature) by the matrix along the node axis."""
        if not self.sparse_matmul:
            product = ops.matmul(ops.cast(self.matrix, x.dtype), ops.reshape(x, (*x.shape[:-2], -1)))
            return ops.reshape(product, (*x.shape[:-3], -1, *x.shape[-2:]))
        by_node = ops.moveaxis(x, -3, 0)
        product = self.sparse_matmul(ops.reshape(by_node, (by_node.shape[0], -1)))
        return ops.moveaxis(ops.reshape(product, by_node.shape), 0, -3)


def build_transition_operators(graph: np.ndarray, jit_compile: bool | None = False) -> list[GraphOperator]:
    """Build the forward and backward random walks. On an undirected graph they are one object, applied only once."""
    forward = GraphOperator(compute_random_walk(graph), jit_compile)
    backward = forward if np.array_equal(graph, graph.T) else GraphOperator(compute_random_walk(graph.T), jit_compile)
    return [forward, backward]


def build_adaptive_adjacency(sources: Tensor, targets: Tensor) -> GraphOperator:
    """Build the row-wise softmax(relu(E₁E₂ᵀ)) of two (node, feature) embeddings."""
    return GraphOperator(ops.softmax(ops.relu(ops.matmul(sources, ops.transpose(targets)))))


def identity_basis(x: Tensor) -> list[Tensor]:
    """Return `x` as the only term, for a layer without a graph."""
    return [x]


def make_chebyshev_basis(operator: Callable[[Tensor], Tensor], order: int) -> GraphBasis:
    """Make the basis T₀x, ..., T_K x for K = `order`, where T₀ = I, T₁ = L and T_k = 2 L T_{k-1} - T_{k-2}."""

    def compute_terms(x: Tensor) -> list[Tensor]:
        terms = [x]
        for k in range(order):
            terms.append(2 * operator(terms[-1]) - terms[-2] if k else operator(x))
        return terms

    return compute_terms


def make_diffusion_basis(operators: Sequence[GraphOperator], hop_count: int) -> GraphBasis:
    """Make the basis of x and then, for each operator P, of Px, ..., P^K x for K = `hop_count`."""
    bases = {operator: _make_power_basis(operator, hop_count) for operator in (operators if hop_count else ())}

    def compute_terms(x: Tensor) -> list[Tensor]:
        terms = {operator: basis(x) for operator, basis in bases.items()}
        return [x, *(term for operator in operators for term in terms.get(operator, ()))]

    return compute_terms


def _make_power_basis(operator: GraphOperator, hop_count: int) -> GraphBasis:
    """Make the basis Px, ..., P^K x. On a small graph, the stacked powers of P give it in one product."""
    if not is_small(operator.matrix):
        return lambda x: list(accumulate(range(hop_count), lambda term, _: operator(term), initial=x))[1:]
    stacked = GraphOperator(ops.concatenate(list(accumulate([operator.matrix] * hop_count, ops.matmul))))
    return lambda x: list(ops.split(stacked(x), hop_count, axis=-3))


def convolve_graph(x: Tensor, basis: GraphBasis, projection: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply `projection` to the concatenated terms of `basis(x)`."""
    return projection(ops.concatenate(basis(x), axis=-1))


class CellState(NamedTuple):
    """The state of a recurrent cell."""

    terms: list[Tensor]
    """The basis terms of the output, computed once for both the next step and the next layer."""
    carry: Tensor | None = None
    """An LSTM's cell state."""


class GraphCell(keras.layers.Layer):
    """The base class of recurrent cells, which `Recurrence` runs."""

    initial_biases: ClassVar[dict[str, float]]

    def __init__(self, units: int) -> None:
        super().__init__()
        self.units = units

    def build(self, terms_shape: list[tuple[int, ...]]) -> None:
        """Create each gate's input kernel, state kernel and bias."""

        def add_kernels(name: str, feature_count: int, initializer: str) -> dict[str, Any]:
            shape = (len(terms_shape) * feature_count, self.units)
            return {gate: self.add_weight(shape, initializer, name=f"{gate}_{name}") for gate in self.initial_biases}

        self.input_kernels = add_kernels("input", terms_shape[0][-1], "glorot_uniform")
        self.state_kernels = add_kernels("state", self.units, "orthogonal")
        self.biases = {
            gate: self.add_weight((1, self.units), keras.initializers.Constant(bias), name=f"{gate}_bias")
            for gate, bias in self.initial_biases.items()
        }

    def compute_kernels(self, terms: list[Tensor], query: Tensor | None) -> GateKernels:
        """Concatenate each gate's bias and kernels in the column order of `_concatenate_features`."""
        duplicates = np.array([[term is unique for term in terms] for unique in _deduplicate_terms(terms)], np.float32)

        def sum_duplicates(kernel: Tensor) -> Tensor:
            if len(duplicates) == len(terms):
                return kernel
            return ops.reshape(ops.matmul(duplicates, ops.reshape(kernel, (len(terms), -1))), (-1, self.units))

        kernels = {}
        for gate, bias in self.biases.items():
            input_kernel = sum_duplicates(self.input_kernels[gate])
            kernels[gate] = ops.concatenate([bias, input_kernel, sum_duplicates(self.state_kernels[gate])])
        return kernels

    def step(self, terms: list[Tensor], state: CellState | None, kernels: GateKernels, basis: GraphBasis) -> CellState:
        """Compute the next state from the basis terms of the input. A `state` of None is the zero state."""
        raise NotImplementedError

    def apply_kernel(self, features: Tensor, kernel: Tensor) -> Tensor:
        """Compute a gate's pre-activation. `features` lacks the state's columns if the state is zero."""
        width = features.shape[-1]
        return project_features(features, kernel if width == kernel.shape[0] else kernel[:width])


def _deduplicate_terms(terms: list[Tensor]) -> list[Tensor]:
    """Drop repeated terms, such as the backward walk of an undirected graph. Their weights are summed instead."""
    return list({id(term): term for term in terms}.values())


def _concatenate_features(terms: list[Tensor], state_terms: list[Tensor]) -> Tensor:
    bias_input = ops.ones((*terms[0].shape[:-1], 1))
    return ops.concatenate([bias_input, *_deduplicate_terms(terms), *_deduplicate_terms(state_terms)], axis=-1)


class GraphLSTM(GraphCell):
    """An LSTM cell whose gates are graph convolutions."""

    initial_biases: ClassVar = {"input": 0, "forget": 1, "candidate": 0, "output": 0}

    def step(self, terms: list[Tensor], state: CellState | None, kernels: GateKernels, basis: GraphBasis) -> CellState:
        """Compute one step. The zero state needs no forget gate."""
        features = _concatenate_features(terms, state.terms if state else [])
        input_gate = ops.sigmoid(self.apply_kernel(features, kernels["input"]))
        carry = input_gate * ops.tanh(self.apply_kernel(features, kernels["candidate"]))
        if state:
            carry = carry + ops.sigmoid(self.apply_kernel(features, kernels["forget"])) * state.carry
        return CellState(basis(ops.sigmoid(self.apply_kernel(features, kernels["output"])) * ops.tanh(carry)), carry)


class GraphGRU(GraphCell):
    """A GRU cell whose gates are graph convolutions."""

    initial_biases: ClassVar = {"reset": 1, "update": 1, "candidate": 0}

    def step(self, terms: list[Tensor], state: CellState | None, kernels: GateKernels, basis: GraphBasis) -> CellState:
        """Compute one step. The reset gate is applied before the product, as in DCRNN's cell."""
        features = _concatenate_features(terms, state.terms if state else [])
        update = ops.sigmoid(self.apply_kernel(features, kernels["update"]))
        if state:
            reset = ops.sigmoid(self.apply_kernel(features, kernels["reset"]))
            features = _concatenate_features(terms, basis(reset * state.terms[0]))
        increment = (1 - update) * ops.tanh(self.apply_kernel(features, kernels["candidate"]))
        return CellState(basis(update * state.terms[0] + increment if state else increment))


class PooledGRU(GraphGRU):
    """A graph GRU whose kernels are sums of `pool_size` kernels, weighted by a (node, batch, `pool_size`) query.

    A query that is the same for all nodes, or for all samples, has length 1 on that axis.
    """

    def __init__(self, units: int, pool_size: int) -> None:
        super().__init__(units)
        self.pool_size = pool_size

    def build(self, terms_shape: list[tuple[int, ...]]) -> None:
        """Create each gate's pool. The first row of a kernel is its bias."""
        shape = (self.pool_size, 1 + len(terms_shape) * (terms_shape[0][-1] + self.units), self.units)
        self.pools = {
            gate: self.add_weight(shape, self.make_initializer(gate, shape[1]), name=f"{gate}_pool")
            for gate in self.initial_biases
        }

    def make_initializer(self, gate: str, row_count: int) -> Callable[..., Tensor]:
        """Make the Glorot initializer of the authors' pools, in which the reset and update gates are one array."""
        width = self.units if gate == "candidate" else 2 * self.units
        fan_sums = [self.pool_size + width, *[width * (row_count - 1 + self.pool_size)] * (row_count - 1)]
        deviations = np.sqrt(2 / np.array(fan_sums, np.float32))[:, None]
        sample_normal = keras.initializers.RandomNormal(stddev=1)
        return lambda shape, dtype=None: ops.multiply(sample_normal(shape, dtype), deviations)

    def compute_kernels(self, terms: list[Tensor], query: Tensor) -> GateKernels:
        """Return for each gate a function from the features to the pre-activation."""
        return {gate: _mix_pool(pool, query) for gate, pool in self.pools.items()}

    def apply_kernel(self, features: Tensor, kernel: Callable[[Tensor], Tensor]) -> Tensor:
        """Pad the features of a zero state, which is cheaper than cropping every node's kernel."""
        padding = self.pools["update"].shape[1] - features.shape[-1]
        return kernel(ops.pad(features, [(0, 0), (0, 0), (0, padding)]) if padding else features)


def _mix_pool(pool: Tensor, query: Tensor) -> Callable[[Tensor], Tensor]:
    """Mix the kernels once if nodes or samples share them. Otherwise apply the pool first, which takes less memory."""
    if query.shape[1] == 1:
        node_kernels = ops.tensordot(ops.squeeze(query, 1), pool, 1)
        return lambda features: ops.matmul(features, node_kernels)
    if query.shape[0] == 1:
        sample_kernels = ops.tensordot(ops.squeeze(query, 0), pool, 1)
        return lambda features: ops.swapaxes(ops.matmul(ops.swapaxes(features, 0, 1), sample_kernels), 0, 1)
    kernel = ops.reshape(ops.transpose(pool, (1, 0, 2)), (pool.shape[1], -1))
    weights = ops.expand_dims(query, -1)
    return lambda features: ops.sum(weights * ops.reshape(project_features(features, kernel), (*query.shape, -1)), 2)


class Recurrence:
    """One pass of stacked cells through time. `dropout` is applied between cells, with one mask for all steps.

    `query` selects the weights of a `PooledGRU`, and other cells ignore it.
    """

    def __init__(
        self,
        cells: Sequence[GraphCell],
        basis: GraphBasis = identity_basis,
        states: Sequence[CellState | None] = (),
        dropout: Callable[[Tensor], Tensor] | None = None,
        query: Tensor | None = None,
    ) -> None:
        self.query = query
        self.cells = cells
        self.basis = basis
        self.dropout = dropout
        self.states = list(states) or [None] * len(cells)
        self.kernels: dict[int, GateKernels] = {}
        self.masks: dict[int, Tensor] = {}

    def __call__(self, x: Tensor) -> Tensor:
        """Run one step on (node, batch, feature), and return the output of the last cell."""
        terms = self.basis(x)
        for index, cell in enumerate(self.cells):
            if not cell.built:
                cell.build([term.shape for term in terms])
            if index not in self.kernels:
                self.kernels[index] = cell.compute_kernels(terms, self.query)
                if index and self.dropout:
                    self.masks[index] = self.dropout(ops.ones_like(terms[0]))
            if index in self.masks:
                terms = self.basis(terms[0] * self.masks[index])
            state = cell.step(terms, self.states[index], self.kernels[index], self.basis)
            self.states[index] = state
            terms = state.terms
        return terms[0]

    def run_steps(self, x: Tensor) -> Tensor:
        """Run all steps of (time, node, batch, feature), and return the last output."""
        return [self(step) for step in ops.unstack(x)][-1]
