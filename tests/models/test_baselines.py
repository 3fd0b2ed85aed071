import itertools

import numpy as np
import pytest
from numpy import nan

from stcli.errors import InputError
from stcli.models.registry import make_forecaster
from stcli.models.settings import HistoricalInertiaSettings, HMSettings, NaiveSettings, SeasonalNaiveSettings
from stcli.process import ignore_progress
from stcli.tasks.series import TrainingData
from tests.samples import make_series


def make_hm_settings(closeness, period, trend):
    return HMSettings(closeness_len=closeness, period_len=period, trend_len=trend)


def predict_next(settings, values, per_day=2, horizon=1):
    series = make_series(values, per_day)
    model = make_forecaster(settings, horizon, series.clock)
    model.fit(TrainingData(series, len(series), horizon), 0, ignore_progress)
    return model.predict(series, np.array([len(series)])).ravel().tolist()


def test_hm_weights_all_window_values_equally():
    assert predict_next(make_hm_settings(1, 3, 0), [0, 9, 0, 9, 0, 4]) == [1]


def test_hm_trend_on_weekly_pattern_is_exact_at_any_horizon():
    assert predict_next(make_hm_settings(0, 0, 4), np.tile(np.arange(14), 4), horizon=20) == [*range(14), *range(6)]


@pytest.mark.parametrize("lengths", [lengths for lengths in itertools.product([0, 2], repeat=3) if any(lengths)])
def test_hm_with_empty_windows_averages_remaining_lags(lengths):
    lags = [stride * k for stride, length in zip((1, 2, 14), lengths, strict=True) for k in range(1, length + 1)]
    assert predict_next(make_hm_settings(*lengths), np.arange(30)) == pytest.approx([30 - np.mean(lags)])


def test_naive_models_repeat_last_slot_day_or_week():
    assert predict_next(NaiveSettings(), np.arange(20), horizon=3) == [19, 19, 19]
    assert predict_next(SeasonalNaiveSettings(season="day"), np.arange(20), horizon=3) == [18, 19, 18]
    assert predict_next(SeasonalNaiveSettings(), np.arange(20), horizon=3) == [6, 7, 8]


def test_missing_values_are_skipped_then_forward_filled_then_replaced_by_mean():
    assert predict_next(make_hm_settings(3, 0, 0), [9, 2, nan, 4]) == [3]
    assert predict_next(NaiveSettings(), [1, 5, nan, nan]) == [5]
    assert predict_next(NaiveSettings(), [1, 5, *[nan] * 8]) == [3]


@pytest.mark.parametrize(("imputation", "expected"), [("zero", [3, 0, 5]), ("forward", [3, 3, 5])])
def test_historical_inertia_repeats_last_horizon(imputation, expected):
    settings = HistoricalInertiaSettings(imputation=imputation)
    assert predict_next(settings, [1, 2, 3, nan, 5], horizon=3) == expected


def test_historical_inertia_with_horizon_beyond_history_raises():
    with pytest.raises(InputError, match="target_length:3"):
        predict_next(HistoricalInertiaSettings(), [1, 2], horizon=3)
