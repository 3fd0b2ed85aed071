"""The metrics of event forecasts, and their goodness-of-fit test."""

import numpy as np
import pytest
from scipy.stats import kstest

from stcli.metrics.registry import METRICS
from stcli.metrics.significance import compute_goodness_of_fit
from stcli.tasks.base import Forecast


@pytest.mark.parametrize(("event_count", "scale"), [(20, 1), (2000, 1), (2000, 1.08), (2000, 0.93)])
def test_goodness_of_fit_matches_scipy(event_count, scale):
    cumulative_hazard = np.random.default_rng(0).exponential(scale, event_count)
    expected = kstest(cumulative_hazard, "expon")
    result = compute_goodness_of_fit(cumulative_hazard)
    assert result["ks_statistic"] == pytest.approx(expected.statistic)
    assert result["ks_p_value"] == pytest.approx(expected.pvalue, rel=0.05)


def test_score_with_missing_median_has_mnll_but_no_point_metrics():
    forecast = Forecast(np.array([1.0, np.nan]), np.ones(2), log_density=np.array([-1.0, -3.0]))
    scores = METRICS["events"].score(forecast)
    assert (scores.metrics["mnll"], scores.metrics["mae"], scores.metrics["rmse"]) == (2, None, None)
    assert scores.counts == {"scored": 2, "no_median": 1}
