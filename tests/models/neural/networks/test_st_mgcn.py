import pytest

from tests.models.neural.helpers import (
    PATH_GRAPH,
    RING_GRAPH,
    are_different,
    build_network,
    compute_gradient,
    get_dependency_mask,
    get_nonzero_indices,
    to_numpy,
)


@pytest.mark.slow
def test_st_mgcn_gate_is_shared_by_nodes_and_reads_all_steps():
    network, batch = build_network("ST_MGCN")
    gate = network.gates[0]
    x = network.get_time_major_inputs(batch)
    weights = to_numpy(gate(x))
    assert weights.shape == (7, 1, 2, 1)
    assert ((weights > 0) & (weights < 1)).all()
    assert compute_gradient(lambda: gate(x)[0], x)[1:].any(axis=(1, 2, 3)).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "expected_nodes"),
    [({"gcl_k": 1}, [3, 4, 5]), ({}, [2, 3, 4, 5, 6]), ({"gcl_k": 1, "gcl_l": 3}, [1, 2, 3, 4, 5, 6, 7])],
)
def test_st_mgcn_with_unit_gate_reads_k_hops_per_layer(keys, expected_nodes):
    network, batch = build_network("ST_MGCN", **keys)
    network.gates[0] = lambda x: 1.0
    assert get_nonzero_indices(get_dependency_mask(network, batch, node=4)[-1]) == expected_nodes


@pytest.mark.slow
def test_st_mgcn_output_depends_on_every_graph():
    first, *others = (
        network(batch)
        for graphs in ([PATH_GRAPH, PATH_GRAPH], [RING_GRAPH, PATH_GRAPH], [PATH_GRAPH, RING_GRAPH])
        for network, batch in [build_network("ST_MGCN", graphs=graphs)]
    )
    assert all(are_different(first, other) for other in others)


@pytest.mark.slow
def test_st_mgcn_dropout_applies_only_in_training():
    network, batch = build_network("ST_MGCN", dropout=0.5)
    assert are_different(network(batch, training=True), network(batch, training=True))
    assert not are_different(network(batch), network(batch))
