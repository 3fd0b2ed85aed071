import numpy as np
import pandas as pd
import pytest
from scipy.integrate import quad
from scipy.optimize import approx_fprime

import stcli
from stcli.errors import InputError
from stcli.models.point_processes.etas import compute_mnll_and_gradient, expand_omori_kernel
from tests.samples import make_arrival_times, make_events, write_lines

PARAMETERS = MU, K, ALPHA, C, P, T = (0.3, 0.05, 1.1, 0.02, 0.9, 20.0)
VECTOR = np.array([np.log(MU), np.log(K), ALPHA, np.log(C), P, np.log(T)])
SEQUENCES = [make_arrival_times(15), make_arrival_times(10, seed=1)]
EXCESSES = np.append(0, np.random.default_rng(0).exponential(0.5, 24))
COMCAT_PARAMETERS = [0.44586405, 0.03234723, 0.99304036, 0.00159118, 0.93814592, 5294.0286]


def compute_kernel(lag):
    return (lag + C) ** -P * np.exp(-lag / T)


def compute_log_likelihood(times, excesses):
    productivities = K * np.exp(ALPHA * excesses)
    hazards = [MU + productivities[:i] @ compute_kernel(times[i] - times[:i]) for i in range(1, len(times))]
    integrals = [quad(compute_kernel, 0, times[-1] - time)[0] for time in times]
    return np.log(hazards).sum() - MU * np.ptp(times) - productivities @ integrals


def evaluate_on_sample(vector):
    times = make_events(*SEQUENCES).inter_event_times
    return compute_mnll_and_gradient(vector, times, EXCESSES, np.flatnonzero(~np.isnan(times)) - 1)


def make_catalog(scale=1):
    """Return mainshocks of magnitude 5, each with three aftershocks of magnitude 3, among isolated small events."""
    generator = np.random.default_rng(0)
    mainshocks = generator.uniform(0, 300, 30)
    aftershocks = mainshocks.repeat(3) + 0.02 * generator.pareto(1, 90)
    times = np.concatenate([mainshocks, aftershocks, generator.uniform(0, 300, 100)])
    return pd.DataFrame({"time": scale * times, "size": [5] * 30 + [3] * 190}).sort_values("time")


@pytest.mark.parametrize("exponent", [0.3, 1, 2])
def test_expand_omori_kernel_has_relative_error_below_1e_3(exponent):
    lags = np.append(0, np.geomspace(1e-6, 5000, 200))
    kernel = expand_omori_kernel(0.002, exponent, 5000)
    expected = (lags + 0.002) ** -exponent * np.exp(-lags / 5000)
    assert np.exp(-np.outer(lags, kernel.decays)) @ kernel.weights == pytest.approx(expected, rel=1e-3)


def test_mnll_equals_double_sum_within_each_sequence():
    expected = -sum(map(compute_log_likelihood, SEQUENCES, np.split(EXCESSES, [15]), strict=True)) / 23
    assert evaluate_on_sample(VECTOR)[0] == pytest.approx(expected, abs=1e-4)


def test_mnll_gradient_equals_finite_differences():
    expected = approx_fprime(VECTOR, lambda vector: evaluate_on_sample(vector)[0])
    assert evaluate_on_sample(VECTOR)[1] == pytest.approx(expected, abs=2e-4)


def test_train_with_parameters_scores_double_sum():
    events = pd.DataFrame({"sequence": [1] * 15 + [2] * 10, "time": np.concatenate(SEQUENCES), "size": 2.5 + EXCESSES})
    run = stcli.train("ETAS", events, magnitude_column="size", parameters=PARAMETERS, test_ratio=0.4)
    assert run.record.scored == 9
    assert run.metrics["mnll"] == pytest.approx(-compute_log_likelihood(SEQUENCES[1], EXCESSES[15:]) / 9, abs=1e-4)


@pytest.mark.slow
def test_fit_uses_magnitudes_and_is_independent_of_time_unit(caplog):
    days, hours = (stcli.train("ETAS", make_catalog(scale), magnitude_column="size") for scale in (1, 24))
    assert hours.metrics["mnll"] == pytest.approx(days.metrics["mnll"] + np.log(24), abs=1e-3)
    assert days.record.fitted["alpha"] > 1
    assert days.metrics["mnll"] < stcli.train("ETAS", make_catalog()).metrics["mnll"]
    assert "magnitude_column" in caplog.text


def test_fit_without_taper_has_taper_time_far_beyond_data():
    assert stcli.train("ETAS", make_catalog(), magnitude_column="size", taper=False).record.fitted["T"] > 100 * 300


@pytest.mark.parametrize("parameters", [[1, 2], [1, 1, 1, 0, 1, 1], [1, 1, 1, 1, 9, 1]])
def test_train_invalid_parameters_raises(parameters):
    with pytest.raises(InputError, match="parameters"):
        stcli.train("ETAS", write_lines(SEQUENCES), parameters=parameters)


@pytest.mark.slow
def test_comcat_published_parameters_give_published_score_and_fit_is_no_worse(real_data):
    published = stcli.train("ETAS", "quakes_comcat", parameters=COMCAT_PARAMETERS, validate_ratio=0)
    assert published.record.scored == 21_889
    assert published.metrics["mnll"] == pytest.approx(-1.4343, abs=0.001)
    assert stcli.train("ETAS", "quakes_comcat", validate_ratio=0).metrics["mnll"] <= -1.4343
