"""The metrics of series forecasts."""

import numpy as np
import pytest
import sklearn.metrics

from stcli.metrics.registry import METRICS
from stcli.tasks.base import Forecast


def compute_scores(predicted, actual, threshold=None):
    return METRICS["series"].score(Forecast(np.asarray(predicted), np.asarray(actual)), threshold)


def test_rmse_pools_all_targets():
    assert compute_scores([[1, 1], [5, 5]], np.ones((2, 2))).metrics["rmse"] == pytest.approx(8**0.5)


def test_score_skips_missing_targets_and_zeros_only_in_percentages():
    scores = compute_scores([2.0, 12, 99, 15], [0, 10, np.nan, 20])
    assert scores.counts == {"scored": 3, "mape_scored": 2}
    expected = {"rmse": 11**0.5, "mae": 3, "mape": 0.225, "smape": 2 / 22 + 5 / 35, "wape": 0.3}
    expected |= {"mase": None, "bias": -1 / 3}
    assert scores.point_metrics == pytest.approx(expected)


def test_threshold_is_exclusive_and_applies_to_actual_values():
    scores = compute_scores([50.0, 0, 0], [10, 11, np.nan], threshold=10)
    assert (scores.counts["scored"], scores.metrics["mae"]) == (1, 11)


def test_metric_without_targets_is_none():
    assert set(compute_scores(np.ones(2), np.full(2, np.nan)).metrics.values()) == {None}
    expected = {"rmse": 1, "mae": 1, "mape": None, "smape": None, "wape": None, "mase": None, "bias": 1}
    assert compute_scores(np.ones(2), np.zeros(2)).point_metrics == expected


@pytest.mark.parametrize("shape", [(50,), (7, 3, 5, 2), (40, 1, 3000, 1)])
def test_metrics_match_scikit_learn(shape):
    predicted, actual = np.random.default_rng(0).normal(3, 5, (2, *shape)).astype(np.float32)
    actual.flat[::7] = np.nan
    actual.flat[::11] = 0
    metrics = compute_scores(predicted, actual).metrics

    is_observed = ~np.isnan(actual)
    actual = actual[is_observed].astype(float)
    predicted = predicted[is_observed].astype(float)
    mae = sklearn.metrics.mean_absolute_error(actual, predicted)
    expected = {
        "rmse": sklearn.metrics.root_mean_squared_error(actual, predicted),
        "mae": mae,
        "mape": sklearn.metrics.mean_absolute_percentage_error(actual[actual != 0], predicted[actual != 0]),
        "wape": mae / sklearn.metrics.mean_absolute_error(actual, np.zeros_like(actual)),
    }
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, rel=1e-12)
