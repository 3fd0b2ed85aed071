from typing import get_args

import numpy as np
import pytest

from stcli.preprocessing.scaling import Preprocessor
from stcli.preprocessing.seasonality import SeasonalProfile, compute_fixed_profile, get_profile_context_length
from stcli.tasks.series import TrainingData
from stcli.tasks.settings import InputSettings
from tests.samples import make_series, make_traffic


def compute_profile(series, fixed, recent_days, horizon, profile_by="kind"):
    return SeasonalProfile(series, fixed, recent_days, horizon, profile_by)[np.arange(len(series) + horizon)]


def transform(series, method, validation_start=100, horizon=1, **keys):
    """Return the scaled values, with NaN where missing, and their inverse transform."""
    training = TrainingData(series, validation_start, horizon)
    inputs = Preprocessor.fit(training, InputSettings(normalize=method, **keys)).transform(series, horizon)
    values = np.where(inputs.observed, inputs.values, np.nan)
    return values, inputs.inverse_transform(values, np.arange(len(series)))


@pytest.mark.parametrize("method", get_args(InputSettings.model_fields["normalize"].annotation))
def test_inverse_transform_restores_constant_and_unobserved_nodes(method):
    values = make_traffic()
    values[:, 0] = 7
    values[:, 1] = 0
    values[:100, 2] = np.nan
    series = make_series(values)
    scaled, restored = transform(series, method)
    assert np.array_equal(np.isfinite(scaled), ~np.isnan(series.values))
    assert np.allclose(restored, series.values, atol=1e-3, equal_nan=True)


@pytest.mark.parametrize(("method", "axis"), [(True, None), ("minmax-all", None), ("minmax-column", 0)])
def test_minmax_scaling_spans_zero_to_one(method, axis):
    values = make_traffic()
    assert np.allclose(
        transform(make_series(values), method)[0][..., 0], (values - values.min(axis)) / np.ptp(values, axis)
    )


@pytest.mark.parametrize(("method", "axis"), [("zscore-all", None), ("zscore-column", 0)])
def test_zscore_scaling_uses_population_std(method, axis):
    values = make_traffic()
    assert np.allclose(
        transform(make_series(values), method)[0][..., 0], (values - values.mean(axis)) / values.std(axis), atol=1e-5
    )


def test_normalize_false_keeps_values():
    assert np.array_equal(transform(make_series(make_traffic()), "False")[0][..., 0], make_traffic())


def test_seasonal_scaling_with_offset_start_removes_weekly_pattern():
    week = np.repeat([5, 3, 3, 3, 4, 2, 1], 4) * np.tile([1, 9, 4, 2], 7)
    assert not transform(make_series(np.tile(week, 5)).slice_time(6, 140), "seasonal")[0].any()


def test_seasonal_scaling_ignores_validation_split():
    changed = make_traffic()
    changed[60:] *= 1000
    first, second = (transform(make_series(values), "seasonal", 60)[0][:60] for values in (make_traffic(), changed))
    assert np.array_equal(first, second)


def test_profile_of_unseen_day_type_falls_back_to_workday_status():
    series = make_series(np.repeat([9, 9, 2, 2, 9, 9, 9, 9], 4), start="2024-01-04")  # Thursday to Thursday
    profile = compute_profile(series, compute_fixed_profile(series.slice_time(0, 12)), 8, horizon=1)
    assert np.array_equal(profile[:-1], series.values)


def test_profile_follows_level_shift_unless_fixed():
    series = make_series(np.repeat([10, 50], 4 * 28))
    assert not transform(series, "seasonal", profile_days=3)[0][-28:].any()
    assert transform(series, "seasonal", profile_days=None)[0][-28:].all()


@pytest.mark.parametrize("horizon", [1, 4, 5, 30])
@pytest.mark.parametrize("origin", [150, 153, 157])
def test_profile_of_target_reads_only_context_before_origin(origin, horizon):
    series = make_series(make_traffic(days=50))
    fixed = compute_fixed_profile(series)
    context = series.slice_time(origin - get_profile_context_length(2, horizon, 4), origin)
    expected = compute_profile(series, fixed, 2, horizon)[origin : origin + horizon]
    assert np.array_equal(compute_profile(context, fixed, 2, horizon)[-horizon:], expected)


def test_shared_spread_preserves_relative_node_magnitudes():
    series = make_series(make_traffic() * [1, 1, 1, 1, 100])
    separate, shared = (
        transform(series, "seasonal", shared_spread=is_shared)[0].std(axis=(0, 2)) for is_shared in (False, True)
    )
    assert separate[4] / separate[0] < 2 < 100 < shared[4] / shared[0]


def test_profile_by_weekday_separates_weekdays_and_holidays():
    values = np.tile(np.arange(7.0), 6)
    values[[10, 24]] = 99  # two Thursdays, of which the first is a holiday and the second lies in the future
    series = make_series(values[:24], slots_per_day=1, start="2024-06-24", holidays="US")
    fixed = compute_fixed_profile(series, "weekday")
    assert compute_profile(series, fixed, 2, 1, "weekday").ravel().tolist() == [*values[:24], 3]
    assert compute_profile(series, compute_fixed_profile(series), 2, 1)[-1] != 3


def test_level_power_scales_by_root_of_level_for_any_start():
    levels = np.array([0, 100, 100, 200.0])  # a mean of 100
    series = make_series(np.tile(levels, 30)[:, None] * np.random.default_rng(0).normal(1, 1e-3, (120, 2)))
    preprocessor = Preprocessor.fit(TrainingData(series, 100, 1), InputSettings(normalize="seasonal", level_power=0.5))
    full, suffix = (preprocessor.transform(series, 1, first) for first in (0, 43))
    ratios = full.scale[np.arange(4)] / preprocessor.scaler.scale
    assert ratios[:, 0, 0] == pytest.approx(np.sqrt([0.1 / 1.1, 1, 1, 2.1 / 1.1]), rel=0.01)
    assert np.array_equal(suffix.values, full.values[43:])
    assert np.allclose(suffix.inverse_transform(suffix.values, np.arange(77)), series.values[43:], atol=1e-3)


def test_zero_imputation_puts_zeros_in_inputs_and_statistics_but_not_in_targets():
    values = make_traffic()
    values[10:30, 0] = np.nan
    series = make_series(values)
    settings = InputSettings(normalize="zscore-all", imputation="zero")
    inputs = Preprocessor.fit(TrainingData(series, 100, 1), settings).transform(series, 1)
    raw = np.nan_to_num(values)
    assert inputs.values[..., 0] == pytest.approx((raw - raw.mean()) / raw.std(), abs=1e-5)
    assert np.array_equal(inputs.observed[..., 0], ~np.isnan(values))


@pytest.mark.parametrize("with_holidays", [True, False])
def test_weekday_of_holiday_is_replaced_only_with_holidays(with_holidays):
    series = make_series(make_traffic(), start="2024-01-01", workday_overrides={"2024-01-29": False})
    settings = InputSettings(period_len=0, trend_len=0, with_holidays=with_holidays)
    inputs = Preprocessor.fit(TrainingData(series, 100, 1), settings).transform(series, 1)
    assert inputs.weekday[28 * 4, 0] == (not with_holidays)


@pytest.mark.parametrize(("pulse", "expected_radius"), [(0, 1), (100, 0)])
def test_profile_is_smoothed_only_if_that_lowers_its_error(pulse, expected_radius):
    values = 100 + np.random.default_rng(0).normal(size=(96 * 30, 2))
    values[::2] += pulse
    series = make_series(values, 96)
    settings = InputSettings(normalize="seasonal", profile_smoothing=15)
    assert Preprocessor.fit(TrainingData(series, len(series), 1), settings).scaler.smoothing_radius == expected_radius


@pytest.mark.parametrize("horizon", [1, 95, 96])
def test_smoothed_profile_of_targets_ignores_slots_from_origin_on(horizon):
    series = make_series(make_traffic(days=20, slots_per_day=96), 96)
    fixed = compute_fixed_profile(series)
    origin = 96 * 16 + 40
    whole, truncated = (
        SeasonalProfile(part, fixed, 8, horizon, smoothing_radius=1)[origin + np.arange(horizon)]
        for part in (series, series.slice_time(0, origin))
    )
    assert np.array_equal(whole, truncated)
