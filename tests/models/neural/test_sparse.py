"""Large graphs with few edges use a sparse product, which must agree with the dense one."""

import numpy as np
import pytest
import tensorflow as tf

from stcli.graphs import operators as graph_matrices
from stcli.graphs.operators import compute_random_walk
from stcli.models.neural.backend import ops
from stcli.models.neural.layers.graph import GraphOperator
from tests.models.neural.helpers import build_network, compute_gradient, make_noise, to_numpy

NODE_COUNT = 501
GRAPH = (np.random.default_rng(0).random((NODE_COUNT, NODE_COUNT)) < 0.004) & ~np.eye(NODE_COUNT, dtype=bool)
KEYS = {"lengths": (2, 0, 0), "graphs": [GRAPH], "nodes": NODE_COUNT}


@pytest.mark.parametrize("graph", [GRAPH, np.zeros_like(GRAPH)], ids=["directed", "empty"])
@pytest.mark.parametrize("shape", [(NODE_COUNT, 2, 3), (4, NODE_COUNT, 2, 3)])
def test_sparse_operator_matches_dense_value_and_gradient(graph, shape):
    x = ops.convert_to_tensor(make_noise(*shape))
    weights = make_noise(*shape, seed=1)
    sparse = GraphOperator(compute_random_walk(graph))
    dense = GraphOperator(compute_random_walk(graph).toarray())
    assert sparse.sparse_matmul
    for apply in (sparse, tf.function(sparse)):
        assert np.allclose(to_numpy(apply(x)), to_numpy(dense(x)), atol=1e-5)
        actual, expected = (
            compute_gradient(lambda operator=operator: operator(x) * weights, x) for operator in (apply, dense)
        )
        assert np.allclose(actual, expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["STMeta_v1", "ST_MGCN", "DCRNN", "STGCN", "GraphWaveNet", "ASTGCN", "STSGCN"])
def test_network_on_sparse_graph_matches_dense_forecast(model, monkeypatch):
    network, batch = build_network(model, **KEYS)
    actual = to_numpy(network(batch))
    monkeypatch.setattr(graph_matrices, "MAX_SMALL_GRAPH_NODES", NODE_COUNT)
    assert np.allclose(actual, to_numpy(build_network(model, **KEYS)[0](batch)), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["STMeta_v1", "ST_MGCN", "DCRNN", "STGCN", "GraphWaveNet"])
def test_network_on_sparse_graph_compiles_with_xla(model):
    network, batch = build_network(model, jit_compile=True, **KEYS)
    assert np.allclose(to_numpy(tf.function(network, jit_compile=True)(batch)), to_numpy(network(batch)), atol=1e-4)
