import pytest

from stcli.errors import InputError
from stcli.models.neural.backend import ops
from tests.models.neural.helpers import (
    NODE_COUNT,
    PATH_GRAPH,
    are_different,
    build_network,
    compute_gradient,
    fill_weight,
    get_dependency_mask,
    get_nonzero_indices,
    make_noise,
    to_numpy,
)


@pytest.mark.slow
@pytest.mark.parametrize(("keys", "receptive_field"), [({"blocks": 2}, 7), ({"blocks": 1, "layers": 3}, 8), ({}, 13)])
def test_graph_wavenet_reads_exactly_its_receptive_field(keys, receptive_field):
    network, batch = build_network("GraphWaveNet", (7, 0, 0), with_calendar=False, **keys)
    longer = batch._replace(closeness=ops.convert_to_tensor(make_noise(2, 16, NODE_COUNT, 1)))
    assert get_nonzero_indices(get_dependency_mask(network, longer).any(1)) == list(range(16 - receptive_field, 16))


@pytest.mark.slow
def test_graph_wavenet_receptive_field_must_cover_all_inputs():
    network, batch = build_network("GraphWaveNet", (6, 7, 4))
    assert len(network.stack) == 6 * 2
    assert get_dependency_mask(network, batch, "trend").all()
    with pytest.raises(InputError, match=r"blocks:4 .*13 .*17"):
        build_network("GraphWaveNet", (6, 7, 4), blocks=4)


@pytest.mark.slow
def test_graph_wavenet_with_aptonly_connects_nodes_and_trains_embeddings():
    network, batch = build_network("GraphWaveNet", graphs=[], aptonly=True)
    assert get_dependency_mask(network, batch, node=0).all()
    assert all(compute_gradient(lambda: network(batch), table).any() for table in (network.sources, network.targets))


@pytest.mark.slow
def test_graph_wavenet_without_randomadj_initializes_embeddings_from_graph():
    network, _ = build_network("GraphWaveNet", randomadj=False)
    network.prepare(0)
    assert not are_different(to_numpy(network.sources) @ to_numpy(network.targets).T, PATH_GRAPH)


@pytest.mark.slow
def test_graph_wavenet_every_layer_has_skip_connection():
    network, batch = build_network("GraphWaveNet")
    fill_weight(network.stack[-1].skip.kernel, 0)
    assert get_dependency_mask(network, batch).any()
    assert all(compute_gradient(lambda: network(batch), layer.skip.bias).any() for layer in network.stack)


@pytest.mark.slow
def test_graph_wavenet_zero_gate_gives_zero_output():
    layer = build_network("GraphWaveNet")[0].stack[0]
    x = ops.convert_to_tensor(make_noise(4, NODE_COUNT, 2, 32))
    assert are_different(layer.convolve_time(x), 0)
    fill_weight(layer.gate.bias, -100)
    assert not are_different(layer.convolve_time(x), 0)
