import numpy as np
import pytest
from scipy.special import softmax

from stcli.errors import InputError
from stcli.models.neural.layers.attention import AxialAttention
from tests.models.neural.helpers import (
    NODE_COUNT,
    are_different,
    build_network,
    make_noise,
    randomize_weights,
    replace_values,
    to_numpy,
)


@pytest.mark.slow
def test_staeformer_permuted_nodes_and_embedding_permute_forecast():
    network, batch = build_network("STAEformer", (3, 0, 0), horizon=2, num_layers=1)
    randomize_weights(network.adaptive_embedding)
    order = np.random.default_rng(0).permutation(NODE_COUNT)
    expected = to_numpy(network(batch))[:, :, order]
    permuted = replace_values(batch, "closeness", ..., to_numpy(batch.closeness)[:, :, order])
    assert are_different(network(permuted), expected)
    network.adaptive_embedding.assign(to_numpy(network.adaptive_embedding)[:, order])
    assert to_numpy(network(permuted)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("width", [80, 0])
def test_staeformer_on_equal_histories_differs_only_by_adaptive_embedding(width):
    network, batch = build_network("STAEformer", (3, 0, 0), num_layers=1, adaptive_embedding_dim=width)
    forecast = network(replace_values(batch, "closeness", np.s_[:, :, :2], make_noise(2, 3, 1, 1)))
    assert are_different(forecast[:, :, 0], forecast[:, :, 1]) == bool(width)


@pytest.mark.slow
def test_staeformer_in_training_applies_dropout():
    network, batch = build_network("STAEformer", (3, 0, 0), num_layers=1)
    assert are_different(network(batch, training=True), network(batch))


def test_staeformer_head_count_that_does_not_divide_width_raises():
    with pytest.raises(InputError, match="num_heads:5"):
        build_network("STAEformer", num_heads=5)


@pytest.mark.parametrize("axis", [0, 1])
def test_axial_attention_matches_numpy(axis):
    x = make_noise(3, 4, 2, 6)
    layer = AxialAttention(6, 2, axis)
    actual = to_numpy(layer(x))

    def project(dense, inputs):
        return inputs @ to_numpy(dense.kernel) + to_numpy(dense.bias)

    sequences = np.moveaxis(x, axis, 2)
    queries, keys, values = (project(dense, sequences) for dense in layer.input_projections)
    heads = []
    for head in (np.s_[..., :3], np.s_[..., 3:]):
        heads.append(softmax(queries[head] @ keys[head].mT / np.sqrt(3), -1) @ values[head])
    expected = np.moveaxis(project(layer.output_projection, np.concatenate(heads, -1)), 2, axis)
    assert actual == pytest.approx(expected, abs=1e-5)
