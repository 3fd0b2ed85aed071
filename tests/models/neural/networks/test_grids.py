import numpy as np
import pytest
import tensorflow as tf

from stcli.data.series import Grid
from stcli.models.neural.backend import disable_graph_optimizer
from tests.models.neural.helpers import (
    WINDOWS,
    are_different,
    build_network,
    fill_weight,
    get_dependency_mask,
    get_nonzero_indices,
    make_noise,
    randomize_weights,
    replace_values,
    to_numpy,
)

GRID_SIZE = 13
GRID_KEYS = {"nodes": GRID_SIZE**2, "grid": Grid.full(GRID_SIZE, GRID_SIZE)}


def get_receptive_field(network, batch):
    """Return the row and column offsets of the cells that the central cell depends on."""
    mask = get_dependency_mask(network, batch, node=GRID_SIZE**2 // 2).any(0).reshape(GRID_SIZE, GRID_SIZE)
    return [(np.flatnonzero(mask.any(axis)) - GRID_SIZE // 2).tolist() for axis in (0, 1)]


def test_grid_network_image_conversion_round_trips():
    network, batch = build_network("DeepST", (1, 0, 0), nodes=3, grid=Grid(2, 3, [1, 3, 5]))
    image = network.convert_to_image(replace_values(batch, "closeness", np.s_[:, 0, :, 0], [7, 8, 9]).closeness)
    assert to_numpy(image)[0, ..., 0].tolist() == [[0, 7, 0], [8, 0, 9]]
    assert to_numpy(network.convert_to_forecast(image))[0].ravel().tolist() == [7, 8, 9]


@pytest.mark.slow
def test_deepst_reads_every_window_within_four_cells():
    network, batch = build_network("DeepST", **GRID_KEYS)
    assert all(get_dependency_mask(network, batch, window).all() for window in WINDOWS)
    assert get_receptive_field(network, batch) == [list(range(-4, 5))] * 2


@pytest.mark.slow
def test_deepst_is_not_affine():
    network, batch = build_network("DeepST", (3, 0, 0), **GRID_KEYS)
    randomize_weights(network.head.kernel, *(weight for weight in network.weights if weight.name == "bias"))
    below, middle, above = (network(batch._replace(closeness=factor * batch.closeness)) for factor in (-1, 0, 1))
    assert np.abs(below + above - 2 * middle).max() > 1e-2


@pytest.mark.slow
def test_residual_unit_with_zero_second_kernel_is_identity():
    unit = build_network("ST_ResNet", **GRID_KEYS)[0].branches[0].sublayers[1]
    x = make_noise(2, GRID_SIZE, GRID_SIZE, 64)
    assert are_different(unit(x), x)
    fill_weight(unit.second.kernel, 0)
    assert not are_different(unit(x), x)


@pytest.mark.slow
def test_st_resnet_zero_fusion_weight_removes_one_window_at_one_cell():
    network, batch = build_network("ST_ResNet", **GRID_KEYS, num_residual_unit=1)
    fusion = to_numpy(network.fusion).copy()
    fusion[1, 0, 2, 3] = 0
    network.fusion.assign(fusion)
    is_changed = to_numpy(network(replace_values(batch, "period", ..., 5)) - network(batch)).any(axis=(0, 1, 3))
    assert get_nonzero_indices(~is_changed) == [2 * GRID_SIZE + 3]
    assert get_dependency_mask(network, batch, node=2 * GRID_SIZE + 3).any()


@pytest.mark.slow
@pytest.mark.parametrize("units", [1, 2])
def test_st_resnet_receptive_field_grows_by_two_cells_per_unit(units):
    assert (
        get_receptive_field(*build_network("ST_ResNet", **GRID_KEYS, num_residual_unit=units))
        == [list(range(-2 * units - 2, 2 * units + 3))] * 2
    )


@pytest.mark.slow
@pytest.mark.parametrize("model", ["DeepST", "ST_ResNet"])
@pytest.mark.parametrize("field", ["calendar", "weather"])
def test_grid_network_output_depends_on_external_features(model, field):
    network, batch = build_network(model, **GRID_KEYS, externals=2)
    assert are_different(network(batch), network(replace_values(batch, field, ..., 3)))


@pytest.mark.slow
def test_st_resnet_traced_gradients_equal_eager_ones():
    network, batch = build_network("ST_ResNet", nodes=6, grid=Grid.full(2, 3), conv_filters=2, num_residual_unit=1)
    randomize_weights(network.fusion)

    def compute_gradients():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(network(batch))
        gradients = tape.gradient(loss, [weight.value for weight in network.trainable_weights])
        return tf.concat([tf.reshape(gradient, [-1]) for gradient in gradients], 0)

    expected = compute_gradients()
    for _ in range(5):  # a graph rewrite can differ from one trace to the next
        with disable_graph_optimizer():
            assert np.allclose(
                tf.function(lambda: compute_gradients(), autograph=False)(), expected, rtol=1e-3, atol=1e-4
            )
