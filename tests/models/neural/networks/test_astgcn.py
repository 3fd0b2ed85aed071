import numpy as np
import pytest
from scipy.special import expit, softmax

from stcli.graphs.operators import compute_scaled_laplacian
from stcli.models.neural.backend import ops
from tests.models.neural.helpers import (
    NODE_COUNT,
    PATH_GRAPH,
    WINDOWS,
    are_different,
    build_network,
    compute_gradient,
    fill_weight,
    get_dependency_mask,
    make_noise,
    randomize_weights,
    to_numpy,
)


def build_second_block():
    return build_network("ASTGCN", (5, 0, 0))[0].components[0].sublayers[1], ops.convert_to_tensor(
        make_noise(2, NODE_COUNT, 5, 64)
    )


@pytest.mark.slow
def test_astgcn_attention_matches_equations_and_varies_by_sample():
    block, x = build_second_block()
    randomize_weights(block.temporal_attention.bias, block.spatial_attention.bias)

    def compute_weights(layer, left, right):
        return softmax(
            to_numpy(layer.output_kernel).T @ expit(left @ to_numpy(layer.kernel) @ right + to_numpy(layer.bias).T),
            axis=1,
        )

    u3, w3 = to_numpy(block.feature_projection.kernel).T
    u1 = to_numpy(block.node_pooling)[0]
    w1 = to_numpy(block.time_pooling)[0]
    temporal = compute_weights(block.temporal_attention, np.einsum("bntf,n->btf", x, u1), to_numpy(x) @ u3)
    attended = np.einsum("bntf,bts->bnsf", x, temporal)
    spatial = compute_weights(
        block.spatial_attention, np.einsum("bntf,t->bnf", attended, w1), (attended @ w3).swapaxes(1, 2)
    )
    for actual, expected in zip(block.compute_attention(x), (temporal, spatial), strict=True):
        assert np.allclose(to_numpy(actual), expected.swapaxes(1, 2), atol=1e-5)
        assert are_different(actual[0], actual[1])


@pytest.mark.slow
def test_astgcn_with_uniform_attention_equals_chebyshev_convolution():
    block, x = build_second_block()
    laplacian = compute_scaled_laplacian(PATH_GRAPH, normalized=False)
    terms = [
        np.einsum("mn,bntf->bmtf", polynomial, x)
        for polynomial in (np.eye(NODE_COUNT), laplacian, 2 * laplacian @ laplacian - np.eye(NODE_COUNT))
    ]
    expected = np.maximum(np.concatenate(terms, axis=-1) @ to_numpy(block.graph_projection.kernel), 0)
    assert np.allclose(to_numpy(block.convolve_graph(x, ops.ones((2, NODE_COUNT, NODE_COUNT)))), expected, atol=1e-4)


@pytest.mark.slow
def test_astgcn_temporal_attention_receives_gradient():
    block, x = build_second_block()
    assert compute_gradient(lambda: block(x)[..., 0], block.temporal_attention.output_kernel).any()


@pytest.mark.slow
@pytest.mark.parametrize("zeroed_index", range(3))
def test_astgcn_zero_fusion_weight_removes_only_its_window(zeroed_index):
    network, batch = build_network("ASTGCN")
    fill_weight(network.fusion, (np.arange(3) != zeroed_index)[:, None, None, None])
    assert [get_dependency_mask(network, batch, window).any() for window in WINDOWS] == [
        index != zeroed_index for index in range(3)
    ]
