import pytest

from stcli.models.neural.backend import ops
from stcli.models.neural.layers.basic import unfold_time
from stcli.models.neural.networks.mtgnn import Inception, make_mix_hop_basis
from tests.models.neural.helpers import (
    NODE_COUNT,
    RING_GRAPH,
    are_different,
    build_network,
    compute_gradient,
    get_nonzero_indices,
    make_noise,
    make_training_state,
    to_numpy,
)


@pytest.mark.slow
def test_mtgnn_adjacency_is_unidirectional_sparse_and_trainable():
    network, batch = build_network("MTGNN", subgraph_size=2)
    graph = to_numpy(network.build_adjacency())
    assert not (graph * graph.T).any()
    assert (graph > 0).sum(1).max() == 2
    assert compute_gradient(lambda: network(batch), network.embeddings).any(axis=(1, 2)).all()


def test_mix_hop_with_retain_ratio_one_ignores_graph():
    x = ops.convert_to_tensor(make_noise(1, NODE_COUNT, 2, 3))
    graph = ops.convert_to_tensor(RING_GRAPH, "float32")
    assert [are_different(term, x) for ratio in (1, 0.05) for term in make_mix_hop_basis(graph, 2, ratio)(x)[1:]] == [
        False,
        False,
        True,
        True,
    ]


def test_inception_branches_read_their_kernel_sizes():
    layer = Inception()
    x = ops.convert_to_tensor(make_noise(7, NODE_COUNT, 2, 32))
    input_steps = [
        get_nonzero_indices(
            compute_gradient(lambda unit=unit: layer(unfold_time(x, 7))[..., unit], x).any(axis=(1, 2, 3))
        )
        for unit in (0, 8, 16, 24)
    ]
    assert input_steps == [list(range(7 - size, 7)) for size in (2, 3, 6, 7)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "updates", "progress", "steps"),
    [
        ({"step_size1": 10}, 9, 1, 1),
        ({"step_size1": 10}, 25, 0, 3),
        ({}, 99, 0, 1),
        ({}, 0, 0.5, 4),
        ({"cl": False}, 0, 0, 4),
    ],
)
def test_mtgnn_curriculum_adds_steps_one_by_one(keys, updates, progress, steps):
    network = build_network("MTGNN", horizon=4, **keys)[0]
    error = ops.ones((2, 4, NODE_COUNT, 1))
    error_gradient = compute_gradient(
        lambda: network.training_loss(error, ops.ones(error.shape), make_training_state(0, updates, progress)), error
    )
    assert get_nonzero_indices(error_gradient.any(axis=(0, 2, 3))) == list(range(steps))
