from types import SimpleNamespace

import numpy as np
import pytest

from stcli.models.neural.backend import keras, ops
from stcli.models.neural.forecaster import InputScalingWrapper
from stcli.models.neural.network import Batch, TrainingState
from stcli.models.neural.networks.settings import STMetaSettings


class LastValueNetwork:
    """Forecasts the latest value of the first channel. The second channel holds the lags."""

    def __init__(self, **keys):
        self.settings = STMetaSettings(**keys)
        self.context = SimpleNamespace(channels=1)
        self.seed_generator = keras.random.SeedGenerator(0)

    def __call__(self, batch, training):
        self.inputs = ops.convert_to_numpy(batch.trend)
        assert np.array_equal(batch.lesson.target, batch.closeness[..., :1])
        return batch.closeness[:, -1:, :, :1]


def get_network_inputs(values, training=True, is_seasonal=True, **keys):
    """Return the network's input for a window with the (sample, node) `values` at both steps."""
    window = np.stack([values, np.ones_like(values)], axis=-1)[:, None].repeat(2, axis=1).astype(np.float32)
    network = LastValueNetwork(**keys)
    window = ops.convert_to_tensor(window)
    batch = Batch(*[window] * 7, lesson=TrainingState(window[..., :1], 0, 0))
    assert np.allclose(InputScalingWrapper(network, is_seasonal).call(batch, training)[:, 0, :, 0], values)
    assert (network.inputs[..., 1] == 1).all()
    assert np.array_equal(network.inputs[:, 0], network.inputs[:, 1])
    return network.inputs[:, 0, :, 0]


def test_stretch_scales_each_sample_uniformly_and_is_inverted():
    factors = get_network_inputs(np.ones((200, 5)), stretch=4)
    assert (factors == factors[:, :1]).all()
    assert [factors.min(), np.abs(factors).min(), factors.max()] == pytest.approx([-4, 1, 4], rel=0.1)


@pytest.mark.parametrize("keys", [{"stretch": None}, {"training": False}, {"is_seasonal": False, "local_scale": True}])
def test_input_scaling_when_disabled_keeps_values(keys):
    assert (get_network_inputs(np.full((3, 2), 5.0), **keys) == 5).all()


def test_local_scale_shrinks_only_large_residuals():
    inputs = get_network_inputs(np.array([[0, 0.01, 0.75, -1000]]), training=False, local_scale=True)
    assert inputs[0] == pytest.approx([0, 0.01, 0.6, -1], abs=1e-5)


def test_local_scale_is_applied_after_stretch():
    assert np.abs(get_network_inputs(np.full((50, 1), 100.0), stretch=4, local_scale=True)) == pytest.approx(
        1, abs=1e-3
    )
