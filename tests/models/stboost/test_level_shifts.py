import numpy as np
import pytest

import stcli
from tests.samples import make_frame, make_hourly_counts

COUNTS = make_hourly_counts()
KEYS = {"n_estimators": 30, "target_length": 12}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return stcli.train("STBoost", COUNTS, KEYS, runs_dir=tmp_path_factory.mktemp("runs"))


def get_node_forecasts(run, table):
    return run.predict(table).pivot(index="step", columns="node", values="forecast").to_numpy()


@pytest.mark.slow
@pytest.mark.parametrize("days", [2, 3, 20])
@pytest.mark.parametrize("factor", [0, 0.2, 3, 10, 100])
def test_level_shift_scales_forecast_of_its_node_only(run, factor, days):
    shifted = COUNTS.copy()
    shifted.iloc[-24 * days :, 0] *= factor
    expected = get_node_forecasts(run, COUNTS) * [factor, 1, 1]
    assert get_node_forecasts(run, shifted) == pytest.approx(expected, rel=0.25)


@pytest.mark.parametrize("length", [1, 4, 48])
def test_counter_overflow_is_not_detected_as_level_shift(run, length):
    faulty = COUNTS.copy()
    faulty.iloc[-length:, 0] = 2**32 - 1
    assert get_node_forecasts(run, faulty).max() < 10 * COUNTS.max().max()


def test_forecast_recovers_after_closed_node_reopens(run):
    reopened = COUNTS.copy()
    reopened.iloc[-74:-2, 0] = 0
    assert get_node_forecasts(run, reopened) == pytest.approx(get_node_forecasts(run, COUNTS), rel=0.2)


@pytest.mark.slow
@pytest.mark.parametrize("inactive_value", [0, np.nan])
def test_large_node_opened_after_training_is_not_clipped(inactive_value):
    table = COUNTS.assign(s0=np.where(np.arange(len(COUNTS)) < len(COUNTS) - 72, inactive_value, 20 * COUNTS["s0"]))
    forecast = stcli.train("STBoost", table, KEYS).predict().query("node == 's0'")["forecast"]
    assert forecast.sum() == pytest.approx(table["s0"][-24:-12].sum(), rel=0.25)


@pytest.mark.slow
def test_level_shift_of_three_days_is_detected_in_daily_data():
    values = np.random.default_rng(0).poisson(200, (120, 3)).astype(float)
    values[-3:] *= 10
    forecast = stcli.train("STBoost", make_frame(values, "1D"), n_estimators=30).predict()["forecast"]
    assert forecast.tolist() == pytest.approx([2000] * 3, rel=0.25)


@pytest.mark.slow
def test_negative_values_are_not_detected_as_shift_to_zero():
    values = 10 + np.random.default_rng(0).normal(size=(1000, 3)).cumsum(0) / 20
    values[0] = -1.5
    values[-48:, 0] = -5.5
    assert stcli.train("STBoost", make_frame(values, "1h"), n_estimators=30).predict()["forecast"][0] < -1
