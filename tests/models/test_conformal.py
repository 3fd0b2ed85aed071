import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stcli.evaluation.quantiles import get_interval_levels
from stcli.metrics.base import MetricSet
from stcli.metrics.registry import COVERAGE, WIDTH
from stcli.models.conformal import ConformalCalibrator, is_in_top_decile
from stcli.models.error_scale import MIN_POOL_SIZE
from stcli.tasks.base import Forecast
from stcli.tasks.forecasts import SeriesForecast


def make_batch(forecast, actual, stride=1):
    origins = np.arange(len(forecast)) * stride
    times = np.datetime64("2024-01-01T00", "h") + origins[:, None] + np.arange(forecast.shape[1])
    node_ids = np.arange(forecast.shape[2]).astype(str)
    return SeriesForecast(forecast, actual, times=times, origins=origins, fold_indices=0 * origins, node_ids=node_ids)


def calibrate(forecast, actual):
    return ConformalCalibrator.calibrate(make_batch(forecast, actual))


def compute_bounds(calibrator, forecast, actual, level=90):
    quantiles = calibrator.make_predictor(get_interval_levels(level)).predict(make_batch(forecast, actual))
    return quantiles[..., 0], quantiles[..., 1]


def score_intervals(lower, upper, actual, threshold):
    metric_set = MetricSet({"coverage": COVERAGE, "width": WIDTH})
    return metric_set.score(Forecast(actual, actual, lower, upper), threshold).metrics


def make_forecasts(seed, origin_count=400, noise_scale=1.0):
    """Return two-step forecasts of 50 unequal nodes, and actual values whose error grows with level and step."""
    rng = np.random.default_rng(seed)
    forecast = rng.uniform(0.05, 2, (origin_count, 2, 50, 1)) * np.geomspace(10, 3000, 50)[:, None]
    std = noise_scale * np.sqrt(forecast) * np.array([1, 2])[:, None, None]
    return forecast, np.maximum(forecast + std * rng.normal(size=forecast.shape), 0)


@pytest.fixture(scope="module")
def calibrator():
    forecast, actual = make_forecasts(seed=0)
    actual[:20] = np.nan
    actual[:, :, 7] = np.nan
    return calibrate(forecast, actual)


@pytest.mark.slow
@pytest.mark.parametrize("level", [50, 80, 90, 99])
def test_coverage_meets_level_overall_and_in_top_decile(calibrator, level):
    forecast, actual = make_forecasts(seed=1)
    lower, upper = compute_bounds(calibrator, forecast, actual, level)
    is_covered = (lower <= actual) & (actual <= upper)
    assert is_in_top_decile(actual.mean((0, 1, 3))).tolist() == [False] * 45 + [True] * 5
    assert is_covered.mean() == pytest.approx(level / 100, abs=0.02)
    assert is_covered[:, :, 45:].mean() == pytest.approx((level / 100) ** 1.2, abs=0.025)


def test_widths_grow_with_step_and_level_and_are_below_unscaled_width(calibrator):
    forecast, actual = make_forecasts(seed=1)
    lower, upper = compute_bounds(calibrator, forecast, actual, 90)
    width = np.nan_to_num(upper - lower)
    assert width[:, 1].mean() > 1.3 * width[:, 0].mean()
    assert width[:, :, 40][forecast[:, :, 40] > 1500].mean() > 1.3 * width[:, :, 40][forecast[:, :, 40] < 300].mean()
    assert width.mean() < 1.8 * calibrator.compute_unscaled_half_width(90)


@pytest.mark.slow
def test_lower_bound_is_clipped_at_zero_only_for_nonnegative_data(calibrator):
    forecast, actual = make_forecasts(seed=1)
    assert np.nanmin(compute_bounds(calibrator, forecast, actual)[0]) == 0
    assert compute_bounds(calibrate(forecast - 5, actual - 5), forecast, actual)[0].min() < 0


@pytest.mark.slow
def test_widths_increase_only_after_large_errors():
    noise_scales = np.repeat(np.tile([1, 4], 5), 40)[:, None, None, None]
    calibrator = calibrate(*make_forecasts(seed=0, noise_scale=noise_scales))
    forecast, low_noise = make_forecasts(seed=1, origin_count=30)
    _, high_noise = make_forecasts(seed=1, origin_count=30, noise_scale=4)
    high_noise[:20] = low_noise[:20]
    low_noise_width, high_noise_width = (
        compute_bounds(calibrator, forecast, actual, 90)[1] - forecast for actual in (low_noise, high_noise)
    )
    assert np.array_equal(low_noise_width[:21], high_noise_width[:21])
    assert high_noise_width[26:].mean() > 1.4 * low_noise_width[26:].mean()


def test_widths_of_exact_forecast_are_zero():
    forecast = np.zeros((10, 1, 3, 1))
    assert np.array_equal(compute_bounds(calibrate(forecast, forecast), forecast, forecast), [forecast] * 2)


def test_score_intervals_counts_only_scored_targets():
    lower, upper, actual = np.array([[0, 0, 0, 0], [2, 4, 6, 100], [0, 4, 7, np.nan]])
    assert score_intervals(lower, upper, actual, None) == {"coverage": 2 / 3, "width": 4}
    assert score_intervals(lower, upper, actual, 0) == {"coverage": 1 / 2, "width": 5}


@pytest.mark.parametrize("node_count", [3, 50])
@pytest.mark.parametrize("error_ratio", [0.3, 3, 20])
def test_coverage_under_error_drift_stays_near_level(node_count, error_ratio):
    validation = [array[:, :, -node_count:] for array in make_forecasts(seed=0, origin_count=150)]
    forecast, actual = (
        array[:, :, -node_count:] for array in make_forecasts(seed=1, origin_count=300, noise_scale=error_ratio)
    )
    lower, upper = compute_bounds(calibrate(*validation), forecast, actual)
    assert 0.85 < score_intervals(lower, upper, actual, None)["coverage"] < 0.97


def test_bounds_ignore_targets_from_origin_on(calibrator):
    forecast, actual = make_forecasts(seed=1, origin_count=30)
    targets = np.arange(30)[:, None] + np.arange(2)
    altered = np.where((targets >= 20)[..., None, None], 100 * actual, actual)
    bounds, altered_bounds = (np.array(compute_bounds(calibrator, forecast, values)) for values in (actual, altered))
    assert np.array_equal(bounds[:, :21], altered_bounds[:, :21], equal_nan=True)
    assert not np.array_equal(bounds[:, 21], altered_bounds[:, 21])


VALIDATION_ORIGINS = 100
ORIGINS = 170


def make_poisson_forecasts(seed, node_count):
    """Return the forecasts and the actual values of one step, for the validation and the test split together."""
    rng = np.random.default_rng(seed)
    rates = np.outer(1.2 + np.sin(np.arange(ORIGINS) * np.pi / 12), rng.lognormal(4, 1, node_count))
    return rates[:, None, :, None], rng.poisson(rates)[:, None, :, None].astype(float)


def compute_test_bounds(forecast, actual):
    calibrator = calibrate(forecast[:VALIDATION_ORIGINS], actual[:VALIDATION_ORIGINS])
    return np.array(compute_bounds(calibrator, forecast[VALIDATION_ORIGINS:], actual[VALIDATION_ORIGINS:]))


@pytest.mark.slow
@settings(max_examples=25)
@given(
    seed=st.integers(0, 1000),
    node_count=st.sampled_from([1, 4, MIN_POOL_SIZE - 1, MIN_POOL_SIZE, 60]),
    defect=st.sampled_from(["constant", "zero", "unobserved", "late", "zero_then_active"]),
    start=st.integers(VALIDATION_ORIGINS - 8, ORIGINS - 40),
    size=st.sampled_from([0.01, 1, 1000]),
)
def test_bounds_with_defective_node_are_unchanged_elsewhere_and_bounded(seed, node_count, defect, start, size):
    forecast, actual = make_poisson_forecasts(seed, node_count)
    new_forecast, new_actual = (size * array for array in make_poisson_forecasts(seed + 1, 1))
    if defect in ("constant", "zero"):
        new_forecast[:] = new_actual[:] = 7 * (defect == "constant")
    elif defect == "zero_then_active":
        new_forecast[:] = new_actual[:start] = 0
    else:
        new_actual[: start if defect == "late" else None] = np.nan
    joined = np.concatenate([forecast, new_forecast], axis=2), np.concatenate([actual, new_actual], axis=2)

    bounds = compute_test_bounds(*joined)

    assert bounds[..., :-1, :] == pytest.approx(compute_test_bounds(forecast, actual), rel=1e-5, abs=1e-4)
    lower, upper = bounds[..., -1:, :]
    if defect == "unobserved":
        assert np.isnan(upper).all()
    else:
        assert np.nanmax(upper) <= 8 * np.nanmax(new_actual)
        assert score_intervals(lower[-30:], upper[-30:], new_actual[-30:], None)["coverage"] >= 0.7


@pytest.mark.slow
@settings(max_examples=25)
@given(
    seed=st.integers(0, 1000),
    node_count=st.sampled_from([2, 10, MIN_POOL_SIZE, 60]),
    origin=st.integers(0, ORIGINS - 1),
    length=st.integers(1, 2),
)
def test_widths_with_outlier_are_unchanged_elsewhere_and_bounded(seed, node_count, origin, length):
    forecast, actual = make_poisson_forecasts(seed, node_count)
    expected = np.diff(compute_test_bounds(forecast, actual), axis=0)[0, :, 0]
    actual[origin : origin + length, 0, 0] = 2**32 - 1

    widths = np.diff(compute_test_bounds(forecast, actual), axis=0)[0, :, 0]

    changes = np.abs(widths.mean(0) / expected.mean(0) - 1)[1:]
    assert changes.max() <= (0 if node_count < MIN_POOL_SIZE else 0.03)
    assert widths[:, 0].mean() < 2.5 * expected[:, 0].mean()
