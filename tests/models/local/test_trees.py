import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingRegressor

from tests.samples import fit_model, make_series, make_traffic

TWO_LAGS = {"closeness_len": 2, "period_len": 0, "trend_len": 0}


def predict_in_sample(model, values):
    origins = np.arange(model.history, len(values) - model.horizon + 1)
    return model.predict(make_series(values), origins)[..., 0]


@pytest.mark.parametrize("name", ["XGBoost", "GBRT"])
def test_node_forecast_is_independent_of_other_nodes(name):
    values = make_traffic()
    altered = make_traffic()
    altered[:, 1] = make_traffic(seed=1)[:, 1]
    first, second = (predict_in_sample(fit_model(name, array, **TWO_LAGS), array) for array in (values, altered))
    assert (first != second).any((0, 1)).tolist() == [False, True, False, False, False]


@pytest.mark.parametrize("name", ["XGBoost", "GBRT"])
def test_training_error_decreases_with_n_estimators(name):
    values = make_traffic(node_count=1)
    forecasts = (
        predict_in_sample(fit_model(name, values, n_estimators=count, **TWO_LAGS), values) for count in (1, 10, 100)
    )
    errors = [np.mean((forecast[:, 0] - values[2:]) ** 2) for forecast in forecasts]
    assert errors[0] > errors[1] > errors[2]


@pytest.mark.parametrize("tree_method", ["exact", "hist"])
def test_xgboost_learns_xor_of_two_lags(tree_method):
    blocks = [[a, b, a ^ b, np.nan] for a, b in np.random.default_rng(0).integers(2, size=(200, 2))]
    model = fit_model("XGBoost", np.ravel(blocks), tree_method=tree_method, **TWO_LAGS)
    # The random bits are targets too, which pulls array forecast toward 0.5.
    forecast = model.predict(make_series([0, 0, 0, 1, 1, 0, 1, 1]), np.array([2, 4, 6, 8])).ravel()
    assert (forecast > 0.5).tolist() == [False, True, True, False]


def test_gbrt_matches_scikit_learn():
    values = np.random.default_rng(0).gamma(5, size=300).astype(np.float32)
    lags = np.stack([values[:-2], values[1:-1]], axis=1)
    expected = GradientBoostingRegressor(n_estimators=20, random_state=0).fit(lags, values[2:]).predict(lags)
    model = fit_model("GBRT", values, n_estimators=20, **TWO_LAGS)
    assert predict_in_sample(model, values).ravel() == pytest.approx(expected, 1e-4)


def test_period_window_is_aligned_with_each_step():
    values = np.tile([5, 5, 20, 40], 30)
    model = fit_model("XGBoost", values, horizon=6, closeness_len=0, period_len=1, trend_len=0)
    expected = [[5, 5, 20, 40, 5, 5], [5, 20, 40, 5, 5, 20]]
    assert predict_in_sample(model, values)[:2, :, 0] == pytest.approx(np.array(expected), abs=0.01)
