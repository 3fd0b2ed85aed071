"""Each layer is compared with its equations in NumPy."""

import numpy as np
import pytest
from scipy.special import expit, softmax

from stcli.graphs.operators import compute_scaled_laplacian
from stcli.models.neural.backend import ops
from stcli.models.neural.layers.basic import NodeLayerNorm, unfold_time
from stcli.models.neural.layers.graph import (
    GraphGRU,
    GraphLSTM,
    GraphOperator,
    Recurrence,
    make_chebyshev_basis,
    make_diffusion_basis,
)
from stcli.models.neural.networks.stmeta import ViewAttention
from tests.models.neural.helpers import to_numpy

NODE_COUNT = 5
BATCH_SIZE = 2
UNITS = 4
LAPLACIAN = compute_scaled_laplacian(np.eye(NODE_COUNT, k=1) + np.eye(NODE_COUNT, k=2))


def make_inputs(count, width=3, seed=0):
    return list(np.random.default_rng(seed).normal(size=(count, NODE_COUNT, BATCH_SIZE, width)).astype(np.float32))


def compute_gate(layer, name, x, state):
    def convolve_terms(z, kernel):
        return np.concatenate([z, np.einsum("mn,nbf->mbf", LAPLACIAN, z)], -1) @ to_numpy(kernel)

    return (
        convolve_terms(x, layer.input_kernels[name])
        + convolve_terms(state, layer.state_kernels[name])
        + to_numpy(layer.biases[name])
    )


def get_basis_matrices(basis):
    return [
        to_numpy(term)[:, 0] for term in basis(ops.convert_to_tensor(np.eye(NODE_COUNT, dtype=np.float32)[:, None]))
    ]


def test_chebyshev_basis_has_eigenvalues_cos_k_arccos():
    angles = np.arccos(np.linalg.eigvalsh(LAPLACIAN).clip(-1, 1))
    for k, term in enumerate(get_basis_matrices(make_chebyshev_basis(GraphOperator(LAPLACIAN), 4))):
        assert np.linalg.eigvalsh(term) == pytest.approx(np.sort(np.cos(k * angles)), abs=1e-4)


def test_diffusion_basis_equals_matrix_powers():
    shift = np.eye(NODE_COUNT, k=1, dtype=np.float32)
    assert np.array_equal(
        get_basis_matrices(make_diffusion_basis([GraphOperator(shift)], 3)), [np.eye(NODE_COUNT, k=k) for k in range(4)]
    )


def test_graph_lstm_matches_equations():
    layer = GraphLSTM(UNITS)
    step = Recurrence([layer], make_chebyshev_basis(GraphOperator(LAPLACIAN), 1))
    state = cell = np.zeros((NODE_COUNT, BATCH_SIZE, UNITS))
    for x in make_inputs(3):
        actual = step(x)
        i, f, g, o = (compute_gate(layer, name, x, state) for name in ("input", "forget", "candidate", "output"))
        cell = expit(f) * cell + expit(i) * np.tanh(g)
        state = expit(o) * np.tanh(cell)
        assert np.allclose(to_numpy(actual), state, atol=1e-5)


def test_graph_gru_matches_equations():
    layer = GraphGRU(UNITS)
    step = Recurrence([layer], make_diffusion_basis([GraphOperator(LAPLACIAN)], 1))
    state = np.zeros((NODE_COUNT, BATCH_SIZE, UNITS))
    for x in make_inputs(3):
        actual = step(x)
        reset, update = (expit(compute_gate(layer, name, x, state)) for name in ("reset", "update"))
        state = update * state + (1 - update) * np.tanh(compute_gate(layer, "candidate", x, reset * state))
        assert np.allclose(to_numpy(actual), state, atol=1e-5)


@pytest.mark.parametrize(("over_time", "axes"), [(False, (1, 3)), (True, (0, 1, 3))])
def test_node_layer_norm_normalizes_each_sample_separately(over_time, axes):
    x = np.stack(make_inputs(4)) * 3 + 5
    expected = (x - x.mean(axes, keepdims=True)) / x.std(axes, keepdims=True)
    assert np.allclose(to_numpy(NodeLayerNorm(1e-9, over_time)(x)), expected, atol=1e-5)


def test_unfold_time_with_dilation_returns_oldest_step_first():
    assert to_numpy(unfold_time(ops.arange(6)[:, None], 3, dilation=2)).tolist() == [[0, 2, 4], [1, 3, 5]]


def test_view_attention_matches_equations():
    layer = ViewAttention(UNITS, head_count=2)
    views = make_inputs(3)
    actual = to_numpy(layer(views))
    heads = []
    for kernel, score_kernel in zip(
        np.split(to_numpy(layer.kernel), 2, axis=1), np.split(to_numpy(layer.score_kernel), 2), strict=True
    ):
        z = np.stack(views, axis=2) @ kernel  # (N, B, M, U)
        weights = softmax(np.tanh((z @ score_kernel[:, 0])[:, :, None] + (z @ score_kernel[:, 1])[..., None]), axis=-1)
        heads.append(weights @ z)
    assert np.allclose(actual, np.tanh(np.mean(heads, axis=0)).mean(2), atol=1e-5)


def test_view_attention_is_normalized_input_dependent_and_order_invariant():
    layer = ViewAttention(UNITS, head_count=2)
    views = make_inputs(3)
    assert np.allclose(to_numpy(layer(views)), to_numpy(layer(views[::-1])), atol=1e-6)
    weights = to_numpy(layer.compute_weights(ops.convert_to_tensor(np.stack(views, axis=2).reshape(-1, 3, 3))))
    assert np.allclose(weights.sum(axis=2), 1)
    assert not np.allclose(weights[0], weights[1])
