import numpy as np
import pytest

from tests.models.neural.helpers import build_network, get_dependency_mask


def test_lstm_input_step_holds_one_slot_of_all_nodes():
    network, batch = build_network("LSTM", (4, 0, 0), num_units=8)
    inputs = []
    first_layer = network.stack[0]
    network.stack[0] = lambda x: inputs.append(x) or first_layer(x)
    network(batch)
    assert np.array_equal(inputs[0], batch.closeness[..., 0])


@pytest.mark.slow
def test_lstm_forecast_depends_on_all_nodes():
    network, batch = build_network("LSTM", (4, 0, 0), num_units=8)
    assert get_dependency_mask(network, batch, node=0).all()
