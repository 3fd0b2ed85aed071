import numpy as np
import pytest
from scipy.signal import lfilter
from statsmodels.tsa.statespace.sarimax import SARIMAX

import stcli
from stcli.errors import InputError
from stcli.models.local.arima import fit_arma
from tests.samples import fit_model, make_frame, make_series, make_traffic


def simulate_arma(ar, ma, count=5000, seed=0):
    return lfilter([1, *ma], [1, *-np.array(ar)], np.random.default_rng(seed).normal(size=count))


def predict_next(model, values):
    return model.predict(make_series(values), np.array([len(values)]))[0, :, 0, 0]


@pytest.mark.parametrize("missing_fraction", [0, 0.2])
def test_arima_recovers_arma_coefficients(missing_fraction):
    values = simulate_arma([0.6], [0.4])
    values[np.random.default_rng(1).random(len(values)) < missing_fraction] = np.nan
    model = fit_model("ARIMA", values, order=(1, 0, 1))
    assert model.parameters[0, 0]["coefficients"] == pytest.approx([0.6, 0.4], abs=0.06)


@pytest.mark.slow
def test_fit_arma_is_independent_of_freed_memory():
    for values in np.random.default_rng(0).poisson(np.tile([45, 75, 45, 15], 25), (4, 100)).astype(float):
        coefficients = set()
        for fill_value in (0, 1e3, -1e6):
            [np.full(size, fill_value, float) for size in range(1, 600)]
            coefficients.add(fit_arma(values, [(2, 1)], (0, 0, 0, 0))[1].tobytes())
        assert len(coefficients) == 1


@pytest.mark.slow
def test_arima_likelihood_matches_statsmodels():
    values = simulate_arma([0.5, 0.3], [-0.6], count=120).astype(np.float32).astype(float)
    values[40:50] = np.nan
    parameters = fit_model("ARIMA", values, order=(2, 0, 1)).parameters[0, 0]
    reference = SARIMAX(values - parameters["mean"], order=(2, 0, 1), concentrate_scale=True)
    assert reference.loglike(parameters["coefficients"]) == pytest.approx(reference.fit(disp=False).llf, abs=0.05)


@pytest.mark.parametrize(
    ("order", "seasonal"), [((2, 0, 1), (0, 0, 0, 0)), ((1, 2, 1), (0, 0, 0, 0)), ((1, 1, 0), (1, 1, 1, 4))]
)
def test_arima_forecast_matches_kalman_filter_over_window(order, seasonal):
    values = (simulate_arma([0.7], [0.3], count=400) + 3 * np.tile([0, 1, 3, -4], 100)).astype(np.float32)
    model = fit_model("ARIMA", values, horizon=6, order=order, seasonal_order=seasonal, closeness_len=9)
    parameters = model.parameters[0, 0]
    ar = parameters["coefficients"][: order[0]]
    seasonal_ar = parameters["coefficients"][order[0] + order[2] :][: seasonal[0]]
    constant = parameters["mean"] * (1 - ar.sum()) * (1 - seasonal_ar.sum())
    for end in (300, 400):
        window = values[end - model.history : end].astype(float)
        reference = SARIMAX(window, order=order, seasonal_order=seasonal, trend="c", use_exact_diffuse=True)
        expected = reference.filter([constant, *parameters["coefficients"], 1]).forecast(6)
        assert predict_next(model, values[:end]) == pytest.approx(expected, abs=1e-3)


def test_auto_order_on_random_walk_differences_once_and_keeps_drift():
    values = np.cumsum(2 + np.random.default_rng(0).normal(size=600))
    model = fit_model("ARIMA", values, horizon=10, order="auto", max_ar=1, max_ma=1)
    assert model.parameters[0, 0]["order"][1] == 1
    assert predict_next(model, values)[-1] - values[-1] == pytest.approx(20, abs=2)


def test_auto_order_recovers_process_and_respects_max_d():
    model = fit_model("ARIMA", simulate_arma([0.5, -0.6], [], count=1500), order=None, max_ar=2, max_ma=0)
    assert model.report.fitted == {"orders": {"[2,0,0]": 1}}
    integrated_twice = simulate_arma([], [], count=300).cumsum().cumsum()
    assert (
        fit_model("ARIMA", integrated_twice, order="auto", max_d=1, max_ar=1, max_ma=0).parameters[0, 0]["order"][1]
        == 1
    )


def test_arima_on_white_noise_forecasts_mean_with_nine_parameters():
    values = 100 + simulate_arma([], [], count=600)
    model = fit_model("ARIMA", values, horizon=50)
    assert predict_next(model, values) == pytest.approx(100, abs=0.5)
    assert model.report.parameters == 9


@pytest.mark.parametrize(
    ("keys", "pattern"),
    [
        ({"order": [1, 0]}, "order"),
        ({"seasonal_order": [1, 0, 0, 4]}, "seasonal_order.* 6 "),
        ({"seasonal_order": [0, 1, 1, 28]}, "seasonal_order.* 248 "),
    ],
)
def test_arima_with_invalid_order_raises(keys, pattern):
    with pytest.raises(InputError, match=pattern):
        stcli.train("ARIMA", make_frame(make_traffic()), keys)
