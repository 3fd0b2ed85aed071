import numpy as np
import pytest

from stcli.models.neural.backend import ops
from tests.models.neural.helpers import (
    NODE_COUNT,
    PATH_GRAPH,
    UNDIRECTED_GRAPH,
    are_different,
    build_network,
    compute_gradient,
    get_nonzero_indices,
    make_noise,
    randomize_weights,
    to_numpy,
)


def get_mask_pattern(graph):
    return to_numpy(build_network("STSGCN", graphs=[graph])[0].mask) != 0


def build_first_layer(**keys):
    network, _ = build_network("STSGCN", (9, 0, 0), **keys)
    x = ops.convert_to_tensor(make_noise(9, NODE_COUNT, 2, 64))
    return network.stack[0], x, lambda: network.stack[0].convolve_windows(x, network.build_local_graph())


@pytest.mark.slow
def test_stsgcn_local_graph_connects_only_consecutive_steps():
    graph = get_mask_pattern(UNDIRECTED_GRAPH)
    assert graph.sum() == 3 * UNDIRECTED_GRAPH.sum() + 7 * NODE_COUNT
    assert not graph[:NODE_COUNT, 2 * NODE_COUNT :].any()


@pytest.mark.slow
def test_stsgcn_block_product_equals_full_masked_product():
    network, _ = build_network("STSGCN")
    randomize_weights(network.mask)
    steps = make_noise(3, 1, NODE_COUNT, 2, 4)
    actual = [network.build_local_graph()(list(map(ops.convert_to_tensor, steps)), step) for step in range(3)]
    expected = (to_numpy(network.mask) * get_mask_pattern(PATH_GRAPH)) @ steps.reshape(3 * NODE_COUNT, -1)
    assert not are_different(np.reshape(actual, expected.shape), expected)


@pytest.mark.slow
@pytest.mark.parametrize("keys", [{}, {"module_type": "sharing", "act_type": "relu"}])
def test_stsgcn_output_step_reads_only_its_window(keys):
    _, x, run_layer = build_first_layer(**keys)
    assert get_nonzero_indices(compute_gradient(lambda: run_layer()[2], x).any(axis=(1, 2, 3))) == [2, 3, 4]


@pytest.mark.slow
def test_stsgcn_window_weights_change_only_their_output_step():
    layer, _, run_layer = build_first_layer()
    before = run_layer()
    kernels = to_numpy(layer.kernels).copy()
    kernels[:, :, 3] *= 2
    layer.kernels.assign(kernels)
    assert get_nonzero_indices(list(map(are_different, before, run_layer(), strict=True))) == [3]


@pytest.mark.slow
def test_stsgcn_mask_receives_gradient_only_on_edges():
    network, batch = build_network("STSGCN", (9, 0, 0))
    assert np.array_equal(compute_gradient(lambda: network(batch), network.mask) != 0, get_mask_pattern(PATH_GRAPH))
