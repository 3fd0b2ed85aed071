from dataclasses import replace

import numpy as np
import pytest

from stcli.models.registry import find_model
from stcli.models.stmixer.inputs import (
    ColumnScales,
    InputStatistics,
    compute_slot_arrays,
    get_context_length,
    list_seasonal_lags,
)
from tests.samples import fit_model, make_series, make_traffic

SETTINGS = find_model("STMixer")()
SPLIT = 1600


def compute_arrays(series, horizon):
    ones = np.ones(series.values.shape[1:], np.float32)
    return compute_slot_arrays(series, horizon, 8, ColumnScales(100 * ones, np.float32(1), 2500 * ones))


@pytest.fixture(scope="module")
def lagged_series():
    """Node 1 repeats the deviation of node 0 two slots later."""
    rng = np.random.default_rng(0)
    deviations = rng.normal(size=(2000, 6))
    deviations[:, 1] = np.roll(deviations[:, 0], 2)
    return make_series(200 + 50 * np.sin(np.arange(2000) * np.pi / 12)[:, None] + 10 * deviations, 24)


@pytest.fixture(scope="module")
def model(lagged_series):
    return fit_model("STMixer", lagged_series.slice_time(0, SPLIT), 2, hidden_units=32, recent_slots=4, max_epoch=10)


@pytest.mark.parametrize(
    ("horizon", "expected_days"),
    [(4, [1, 2, 3, 4, 5, 6, 7, 14, 21, 28, 35]), (29, [8, 9, 10, 11, 12, 13, 14, 21, 28, 35, 42])],
)
def test_seasonal_lags_cover_days_and_weeks_beyond_horizon(horizon, expected_days):
    assert list_seasonal_lags(SETTINGS, horizon, 4, 7).tolist() == [4 * day for day in expected_days]


@pytest.mark.parametrize(("slots_per_day", "horizon"), [(1, 1), (1, 9), (4, 4), (4, 5), (96, 95), (96, 96)])
def test_slot_arrays_of_targets_ignore_slots_from_origin_on(slots_per_day, horizon):
    series = make_series(make_traffic(days=20, slots_per_day=slots_per_day, node_count=2), slots_per_day)
    origin = len(series) * 3 // 4 + 1
    whole, truncated = (compute_arrays(part, horizon) for part in (series, series.slice_time(0, origin)))
    assert np.array_equal(whole.residuals[:origin], truncated.residuals[:origin])
    for name in ("baseline", "status_mean", "status_deviation"):
        assert np.array_equal(getattr(whole, name)[: origin + horizon], getattr(truncated, name))
    assert np.array_equal(whole.day_levels[whole.days[origin]], truncated.day_levels[truncated.days[origin]])


def test_context_length_covers_residuals_at_max_lag():
    values = make_traffic(days=150, slots_per_day=4, node_count=2)
    values[-143:-138, 0] = np.nan
    series = make_series(values, 4)
    context = series.slice_time(len(series) - get_context_length(140, 3, 4), len(series))
    assert np.array_equal(compute_arrays(series, 3).residuals[-143:], compute_arrays(context, 3).residuals[-143:])


def test_counter_overflow_is_clipped_and_leaves_level_unchanged():
    values = np.full((120, 1), 100.0)
    values[100] = 2**31
    arrays = compute_arrays(make_series(values, 4), 1)
    assert arrays.day_levels[-1] == pytest.approx(10, rel=1e-3)
    assert arrays.residuals[100] == pytest.approx(50 - 10)


def test_statistics_rank_leading_node_first(lagged_series):
    assert InputStatistics.fit(lagged_series, 168, 2, SETTINGS).neighbors[1, 0] == 0


@pytest.mark.slow
def test_forecast_uses_leading_node(model, lagged_series):
    origins = np.arange(SPLIT, len(lagged_series) - 1)
    errors = np.abs(model.predict(lagged_series, origins)[:, 0] - lagged_series.values[origins]).mean((0, 2))
    assert errors[1] < 0.7 * errors[0]


@pytest.mark.slow
def test_quantiles_ascend_and_cover_their_level(model, lagged_series):
    origins = np.arange(SPLIT, len(lagged_series) - 1)
    quantiles = model.predict_quantiles(lagged_series, origins)[:, 0]
    assert (np.diff(quantiles) >= 0).all()
    frequencies = (lagged_series.values[origins, ..., None] <= quantiles).mean((0, 1, 2))
    assert frequencies == pytest.approx(model.quantile_levels, abs=0.1)


@pytest.mark.slow
def test_forecast_follows_level_beyond_training_range(model, lagged_series):
    origins = np.arange(1900, 1950)
    scaled = replace(lagged_series, values=10 * lagged_series.values)
    ratio = model.predict(scaled, origins).mean() / model.predict(lagged_series, origins).mean()
    assert ratio == pytest.approx(10, rel=0.1)
