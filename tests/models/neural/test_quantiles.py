import numpy as np
import pytest

import stcli
from stcli.errors import InputError
from stcli.models.neural.networks.settings import STIDSettings
from stcli.models.neural.quantiles import compute_mean_pinball_loss
from stcli.models.registry import make_forecaster
from stcli.tasks.forecasts import get_target_indices
from tests.samples import fit_model, make_frame, make_series, make_traffic

LEVELS = (0.1, 0.5, 0.9)
KEYS = {"loss": "pinball", "quantile_levels": LEVELS, "period_len": 0, "trend_len": 0, "normalize": "zscore-all"}


def test_mean_pinball_loss_skips_missing_targets():
    quantiles = np.array([[1.0, 2, 6], [0, 0, 0]])
    loss = compute_mean_pinball_loss([(quantiles, np.array([4, np.nan]))], LEVELS)
    assert loss == pytest.approx(2 * (0.1 * 3 + 0.5 * 2 + 0.1 * 2) / 3)
    assert compute_mean_pinball_loss([(quantiles, np.full(2, np.nan))], LEVELS) is None


def test_predict_quantiles_without_pinball_loss_raises():
    series = make_series(make_traffic())
    model = make_forecaster(STIDSettings(), 1, series.clock)
    assert model.quantile_levels == ()
    with pytest.raises(InputError, match="pinball"):
        model.predict_quantiles(series, np.array([100]))


@pytest.mark.slow
def test_pinball_loss_learns_skewed_quantiles_by_node_and_time_of_day(tmp_path):
    scales = np.outer(np.tile([1, 1, 4, 4], 300), [1, 1, 1, 3, 3, 3])
    values = scales * np.random.default_rng(0).exponential(size=scales.shape)
    values[::7, 0] = np.nan
    series = make_series(values)
    model = fit_model("STID", series, 2, num_layer=1, max_epoch=6, batch_size=16, lr=0.01, **KEYS)
    origins = np.arange(100, 1100)
    quantiles = model.predict_quantiles(series, origins)
    assert quantiles.shape == (1000, 2, 6, 1, 3)
    assert (np.diff(quantiles) >= 0).all()
    assert np.array_equal(quantiles[..., 1], model.predict(series, origins))
    target_scales = scales[get_target_indices(origins, 2)]
    for scale in np.unique(scales):
        learned = quantiles[target_scales == scale].mean((0, 1)) / scale
        assert learned == pytest.approx(-np.log1p(-np.array(LEVELS)), rel=0.15, abs=0.1)

    model.save(tmp_path)
    loaded = model.clone()
    loaded.load(tmp_path)
    assert np.array_equal(loaded.predict_quantiles(series, origins), quantiles)


@pytest.mark.slow
def test_pinball_loss_of_autoregressive_network_trains_every_step():
    walk = np.random.default_rng(0).normal(size=(300, 4, 2)).cumsum(0)
    series = make_series(walk - walk.mean(0))
    keys = KEYS | {"graph": "Correlation", "closeness_len": 3, "kt": 1, "weight_averaging": None}
    model = fit_model("STGCN", series, 3, max_epoch=8, lr=0.01, **keys)
    origins = np.arange(10, 290)
    quantiles = model.predict_quantiles(series, origins)
    actual = series.values[get_target_indices(origins, 3)]
    is_covered = (quantiles[..., 0] < actual) & (actual < quantiles[..., 2])
    assert is_covered.mean((0, 2, 3)) == pytest.approx([0.8] * 3, abs=0.08)


@pytest.mark.slow
def test_train_plugin_with_pinball_loss_validates_on_it(caplog, pytestconfig):
    caplog.set_level("INFO")
    plugin = pytestconfig.rootpath / "examples" / "MyLSTM.model.yml"
    run = stcli.train(str(plugin), make_frame(make_traffic()), loss="pinball", trend_len=0, max_epoch=1)
    assert any("val_pinball" in message for message in caplog.messages)
    assert run.predict().equals(stcli.load_run(run.path).predict())
