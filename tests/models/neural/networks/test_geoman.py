import numpy as np
import pytest

from stcli.models.neural.backend import ops
from stcli.models.neural.networks.geoman import GeoMAN
from tests.models.neural.helpers import NODE_COUNT, are_different, build_network, make_noise, record_results, to_numpy
from tests.samples import fit_model, make_series


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "step_count", "key_count"),
    [("_compute_local_weights", 4, 3), ("_compute_global_weights", 4, NODE_COUNT), ("_compute_step_weights", 2, 4)],
)
def test_geoman_attention_sums_to_one_and_varies_by_step(method, step_count, key_count):
    network, batch = build_network("GeoMAN", (4, 2, 1), horizon=2)
    weights = record_results(network, method)
    network(batch)
    assert np.shape(weights) == (step_count, NODE_COUNT, 2, key_count)
    assert np.allclose(np.sum(weights, axis=-1), 1)
    assert are_different(weights[-1], weights[-2])


@pytest.mark.slow
def test_geoman_proximity_prior_favors_near_nodes():
    network, batch = build_network("GeoMAN", geo_weight=0.999)
    weights = record_results(network, "_compute_global_weights")
    network(batch)
    assert (np.diff(weights[0][0, 0]) < 0).all()


@pytest.mark.slow
def test_geoman_learns_delayed_copy_through_global_attention(monkeypatch):
    source = make_noise(401)
    data = make_series(np.stack([source[1:], source[:-1]], axis=1))
    keys = {"closeness_len": 2, "period_len": 0, "trend_len": 0, "normalize": "none", "with_calendar": False}
    model = fit_model("GeoMAN", data, **keys, n_hidden_units=16, n_stacked_layers=1, dropout=0, lr=0.02, max_epoch=12)

    def compute_error():
        batch = model._make_batch_builder(model.preprocessor.transform(data, 1)).build_batch(
            np.arange(2, 400, dtype=np.int32)
        )
        return np.std(to_numpy(model.network(batch))[:, 0, 1, 0] - data.values[2:, 1, 0])

    assert compute_error() < 0.4
    monkeypatch.setattr(GeoMAN, "_compute_global_weights", lambda self, state, keys: ops.zeros((*state.shape[:2], 2)))
    assert compute_error() > 0.9
