import numpy as np
import pytest
from scipy.sparse import issparse

from stcli.graphs import operators
from stcli.graphs.operators import compute_random_walk, compute_scaled_laplacian, compute_svd_factors, to_dense

NODE_COUNT = 600
PATH = np.eye(NODE_COUNT, k=1, dtype=bool)
UNIFORM = np.random.default_rng(0).random((NODE_COUNT, NODE_COUNT)) + np.eye(NODE_COUNT)
GRAPHS = {
    "empty": np.zeros_like(PATH),
    "path": PATH,
    "band": PATH | np.eye(NODE_COUNT, k=2, dtype=bool),
    "triangles": np.kron(np.eye(NODE_COUNT // 3, dtype=bool), ~np.eye(3, dtype=bool)),
    "sparse": UNIFORM < 0.002,
    "dense": UNIFORM < 0.5,
}


def test_scaled_laplacian_with_isolated_node_spans_minus_one_to_one():
    graph = np.pad(~np.eye(3, dtype=bool), (0, 1))  # a triangle and an isolated node
    assert np.linalg.eigvalsh(compute_scaled_laplacian(graph)) == pytest.approx([-1, 1 / 3, 1, 1], abs=1e-6)
    assert np.array_equal(compute_scaled_laplacian(np.zeros((2, 2), bool)), np.eye(2))


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize(
    "compute_operator",
    [compute_random_walk, compute_scaled_laplacian, lambda graph: compute_scaled_laplacian(graph, False)],
)
def test_operator_of_large_graph_matches_exact_method(name, compute_operator, monkeypatch):
    matrix = compute_operator(GRAPHS[name])
    assert issparse(matrix) == (name != "dense")
    assert matrix.dtype == np.float32
    assert np.array_equal(to_dense(matrix), to_dense(compute_operator(GRAPHS[name])))
    monkeypatch.setattr(operators, "MAX_SMALL_GRAPH_NODES", NODE_COUNT)
    assert np.allclose(to_dense(matrix), compute_operator(GRAPHS[name]), rtol=0, atol=2e-6)


@pytest.mark.parametrize("name", GRAPHS)
def test_svd_factors_of_large_graph_approximate_exact_svd(name):
    transitions = compute_random_walk(GRAPHS[name])
    left, right = compute_svd_factors(transitions, 10)
    explained_energy = np.square(to_dense(transitions)).sum() - np.square(to_dense(transitions) - left @ right.T).sum()
    assert explained_energy == pytest.approx(np.square(np.linalg.svdvals(to_dense(transitions))[:10]).sum(), rel=0.03)
