"""The size and the power of the paired test, by simulation. benchmarks/comparing.py uses the helpers."""

import numpy as np
import pytest
from scipy import signal, stats
from statsmodels.stats.multitest import multipletests

from stcli.metrics.registry import METRICS
from stcli.metrics.significance import LEVEL, adjust_holm, compute_half_width, compute_p_value
from stcli.tasks.base import Forecast

ERROR_KINDS = ("steady", "volatile", "student")


def draw_ar1(rng, autocorrelation, shape, kind="steady"):
    """Draw AR(1) noise along the second axis. Student innovations have 3 degrees of freedom."""
    burn_in = 40
    shape = (shape[0], burn_in + shape[1], *shape[2:])
    innovations = rng.standard_t(3, shape) if kind == "student" else rng.normal(size=shape)
    return signal.lfilter([np.sqrt(1 - autocorrelation**2)], [1, -autocorrelation], innovations, axis=1)[:, burn_in:]


def draw_error_pairs(origin_count, autocorrelation, kind, is_correlated, node_count=4, pair_count=1000, seed=0):
    """Draw the errors of two equally good models, each as (pair, origin, node)."""
    rng = np.random.default_rng(seed)
    shape = (pair_count, origin_count, node_count)
    scale = np.exp(draw_ar1(rng, 0.8, (pair_count, origin_count, 1))) if kind == "volatile" else 1
    shared = 2 * draw_ar1(rng, autocorrelation, shape, kind) if is_correlated else 0
    return [scale * (shared + draw_ar1(rng, autocorrelation, shape, kind)) for _ in range(2)]


def measure_rejection_rate(first_errors, second_errors, metric):
    """Return the fraction of pairs in which `compare` would call the model with the higher score worse."""
    pair_count, origin_count, node_count = first_errors.shape
    losses = []
    scores = []
    for errors in (first_errors, second_errors):
        rows = errors.reshape(-1, node_count)
        origin_losses = METRICS["series"].score(Forecast(rows, np.zeros_like(rows))).compute_origin_losses(metric)
        losses.append(origin_losses.reshape(pair_count, 1, origin_count))
        scores.append((np.abs(errors) ** (2 if metric == "rmse" else 1)).mean((1, 2)))
    is_first_higher = (scores[0] > scores[1])[:, None, None]
    higher = np.where(is_first_higher, *losses)
    lower = np.where(is_first_higher, *losses[::-1])
    return np.mean([compute_p_value(*pair) < LEVEL for pair in zip(higher, lower, strict=True)])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ERROR_KINDS)
@pytest.mark.parametrize(
    ("origin_count", "autocorrelation", "is_correlated", "metric"),
    [(137, 0.8, False, "rmse"), (137, 0, True, "mae"), (24, 0.8, True, "mae"), (48, 0.5, False, "rmse")],
)
def test_rejection_rate_of_equal_models_matches_level(kind, origin_count, autocorrelation, is_correlated, metric):
    errors = draw_error_pairs(origin_count, autocorrelation, kind, is_correlated)
    assert 0.03 <= measure_rejection_rate(*errors, metric) <= 0.08


@pytest.mark.slow
def test_rejection_rate_with_negligible_night_losses_stays_at_level():
    first, second = draw_error_pairs(137, 0.5, "steady", False)
    is_night = np.arange(137) % 24 < 8
    first[:, is_night] = 0
    second[:, is_night] = 0.001
    assert measure_rejection_rate(first, second, "mae") <= 0.08


def test_rejection_rate_with_few_dominant_origins_stays_at_level():
    rng = np.random.default_rng(0)
    errors = (rng.random((2, 1000, 137, 1)) < 0.01) + rng.normal(0, 1e-6, (2, 1000, 137, 1))
    assert measure_rejection_rate(*errors, "mae") <= 0.08


@pytest.mark.parametrize("kind", ERROR_KINDS)
def test_rejection_rate_of_50_percent_larger_errors_is_high(kind):
    first, second = draw_error_pairs(137, 0.8, kind, False, pair_count=200)
    assert measure_rejection_rate(first, 1.5 * second, "rmse") > 0.7


@pytest.mark.parametrize("kind", ERROR_KINDS)
@pytest.mark.parametrize("origin_count", [4, 10, 24, 137])
def test_rejection_rate_of_doubled_errors_is_one(kind, origin_count):
    errors, _ = draw_error_pairs(origin_count, 0.8, kind, False, pair_count=100)
    assert measure_rejection_rate(errors, 2 * errors, "rmse") == 1


@pytest.mark.parametrize("is_relative", [True, False])
def test_rejection_rate_with_seed_variance_stays_at_level(is_relative):
    rng = np.random.default_rng(0)
    pairs = rng.normal(rng.normal(10, 1, (1000, 2, 3, 1)), 0.1, (1000, 2, 3, 137))
    rate = np.mean([compute_p_value(*pair, is_relative) < LEVEL for pair in pairs])
    assert 0.01 <= rate <= 0.04  # one direction is tested, so half the level is expected


def test_rejection_rate_with_unequal_seed_counts_stays_at_level():
    rng = np.random.default_rng(0)
    pairs = np.abs(rng.normal(size=(300, 6, 400)))
    assert np.mean([compute_p_value(pair[1:], pair[:1]) < LEVEL for pair in pairs]) <= 0.04


def test_p_value_of_constant_negative_losses_matches_welch_test():
    higher = [-5.0, -7, -6, -1]
    lower = [-11.0, -12, -9]
    p_value = compute_p_value(*(np.outer(means, np.ones(64)) for means in (higher, lower)), is_relative=False)
    assert p_value == pytest.approx(stats.ttest_ind(higher, lower, equal_var=False).pvalue)


def test_p_value_of_equal_or_lower_losses_is_one():
    losses = np.arange(50.0)[None]
    assert compute_p_value(losses, losses) == 1
    assert compute_p_value(0 * losses, 0 * losses) == 1
    assert compute_p_value(losses, 2 * losses) == 1


def test_p_value_of_three_origins_is_none():
    losses = np.arange(3.0)[None]
    assert compute_p_value(2 * losses, losses) is None


def test_origin_losses_omit_origins_without_target():
    actual = np.array([[1.0], [np.nan], [0.0], [2.0]])
    scores = METRICS["series"].score(Forecast(actual + 1, actual))
    origin_counts = {metric: len(scores.compute_origin_losses(metric)) for metric in scores.point_metrics}
    assert origin_counts == {"rmse": 3, "mae": 3, "mape": 2, "smape": 2, "wape": 3, "mase": 0, "bias": 3}


@pytest.mark.slow
def test_holm_adjustment_and_half_width_match_libraries():
    values = [0.04, 0.001, 0.6, 0.03, 0.7]
    assert adjust_holm(values) == pytest.approx(multipletests(values, method="holm")[1])
    assert compute_half_width(values) == pytest.approx(stats.t.interval(0.95, 4, scale=stats.sem(values))[1])
