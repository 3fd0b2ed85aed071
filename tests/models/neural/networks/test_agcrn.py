import pytest

from stcli.models.neural.trainer import count_parameters
from tests.models.neural.helpers import (
    are_different,
    build_network,
    compute_gradient,
    fill_weight,
    get_dependency_mask,
    make_noise,
    replace_values,
    to_numpy,
)


@pytest.mark.slow
def test_agcrn_adjacency_is_row_stochastic_and_trainable():
    network, batch = build_network("AGCRN")
    before = to_numpy(network.build_adjacency().matrix)
    assert before.sum(1) == pytest.approx(1)
    assert get_dependency_mask(network, batch, node=0).all()
    network.embedding.assign_sub(compute_gradient(lambda: network(batch), network.embedding))
    assert are_different(before, network.build_adjacency().matrix)


@pytest.mark.slow
def test_agcrn_on_equal_series_differs_only_by_embedding():
    network, batch = build_network("AGCRN", (3, 0, 0))
    constant_batch = replace_values(batch, "closeness", ..., make_noise(2, 3, 1, 1))
    assert are_different(network(constant_batch), network(constant_batch)[:, :, :1])
    fill_weight(network.embedding, to_numpy(network.embedding)[0])
    assert not are_different(network(constant_batch), network(constant_batch)[:, :, :1])


@pytest.mark.slow
def test_agcrn_extra_node_adds_only_embedding_parameters():
    assert (
        count_parameters(build_network("AGCRN", nodes=6)[0]) - count_parameters(build_network("AGCRN", nodes=5)[0])
        == 10
    )
