import numpy as np
import pytest

from stcli.data.series import Grid
from tests.models.neural.helpers import build_network, to_numpy
from tests.samples import get_settings_type, list_builtin_models

NETWORKS = [name for name in list_builtin_models("series") if hasattr(get_settings_type(name), "network")]


@pytest.mark.slow
@pytest.mark.parametrize("model", NETWORKS)
@pytest.mark.parametrize(("lengths", "nodes"), [((1, 0, 0), 1), ((0, 1, 2), 4)])
def test_network_with_minimal_windows_and_nodes_returns_finite_forecast(model, lengths, nodes):
    grid = Grid(2, 3, [0, 2, 3, 5][:nodes])
    network, batch = build_network(model, lengths, nodes=nodes, horizon=3, grid=grid, externals=1)
    forecast = to_numpy(network(batch))
    assert forecast.shape == (2, 3, nodes, 1)
    assert np.isfinite(forecast).all()
