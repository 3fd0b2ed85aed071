"""The arrays that `load_data` returns."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stcli
from stcli.errors import InputError
from tests.samples import (
    make_arrival_times,
    make_frame,
    make_uctb_dict,
    write_lines,
    write_pickle,
)

SLOT_INDICES = np.arange(400.0)[:, None] + [0, 1000]
ALL_NODES = {"ignore_columns": []}
"""Keeps the first node of SLOT_INDICES, which equals the row number."""


@given(st.tuples(*[st.integers(0, 3)] * 3).filter(any), st.integers(1, 9))
@pytest.mark.slow
def test_windows_hold_lags_of_first_target_oldest_first(lengths, horizon):
    closeness, period, trend = lengths
    data = stcli.load_data(
        make_frame(SLOT_INDICES),
        ALL_NODES,
        closeness_len=closeness,
        period_len=period,
        trend_len=trend,
        target_length=horizon,
        normalize=False,
    )
    assert data.train.origins.tolist() == list(range(max(closeness, 4 * period, 28 * trend), 324 - horizon + 1))
    for samples in (data.train, data.validation, data.test):
        origin = samples.origins[-1]
        assert samples.closeness[-1, :, 0, 0].tolist() == list(range(origin - closeness, origin))
        assert samples.period[-1, :, 0, 0].tolist() == list(range(origin - 4 * period, origin, 4))
        assert samples.trend[-1, :, 0, 0].tolist() == list(range(origin - 28 * trend, origin, 28))
        assert samples.target[-1, :, 0, 0].tolist() == list(range(origin, origin + horizon))


def test_with_tpe_appends_lag_channel():
    test = stcli.load_data(make_frame(SLOT_INDICES), ALL_NODES, with_tpe=True, normalize=False).test
    for window in (test.closeness, test.period, test.trend):
        assert (window[0, :, 0].sum(-1) == test.origins[0]).all()


def test_train_data_length_shortens_only_train_split():
    full, short = (
        stcli.load_data(make_frame(SLOT_INDICES), train_data_length=days, trend_len=4) for days in ("all", "50")
    )
    assert (full.train.origins[0], short.train.origins[0]) == (112, 360 - 200 + 112)
    assert np.array_equal(full.validation.closeness, short.validation.closeness)


def test_weather_precedes_target_and_calendar_matches_target():
    test = stcli.load_data(
        write_pickle(make_uctb_dict(SLOT_INDICES, ExternalFeature={"Weather": SLOT_INDICES[:, :1]}))
    ).test
    assert test.weather[:2, 0] == pytest.approx([1, 360 / 359])  # scaled on the training slots 0 to 359
    assert test.calendar[:2, 0, 0].tolist() == [0, 0.25]


def test_score_unscaled_forecast_returns_metrics_and_checks_shape():
    test = stcli.load_data(make_frame(SLOT_INDICES)).test
    assert test.score(test.unscale(test.closeness[:, -1, :, 0]))["rmse"] == pytest.approx(1, abs=1e-3)
    with pytest.raises(InputError, match="shape"):
        test.score(np.zeros((2, 40)))


@pytest.mark.parametrize(
    ("keys", "pattern"),
    [
        ({"trend_len": 12}, r"trend_len:12 needs 84 days(?s:.*)Try -p trend_len:5"),
        ({"train_data_length": 30, "trend_len": 4}, "train_data_length"),
        ({"train_data_length": 5}, "train_data_length:5"),
    ],
)
def test_load_data_short_history_raises_with_hint(keys, pattern):
    with pytest.raises(InputError, match=pattern):
        stcli.load_data(make_frame(SLOT_INDICES), keys)


def test_load_data_demo_metro_has_all_graphs_and_follows_data_seed():
    data = stcli.load_data("demo_metro", graph="Distance-Correlation-Interaction-Line-Neighbor-Transfer-TopK")
    assert all(0 < graph.sum() < 25 * 24 for graph in data.graphs.values())
    same, other = (stcli.load_data("demo_metro", data_seed=seed).series.values for seed in (0, 1))
    assert np.array_equal(data.series.values, same)
    assert not np.array_equal(same, other)


def test_load_data_events_match_histories_and_scores_of_train():
    path = write_lines([[0, 1.1, 3.14], *[make_arrival_times(3, 1)] * 4])
    data = stcli.load_data(path, kind="events")
    np.testing.assert_allclose(data.train.history(2)[:3], [[np.nan, np.nan], [np.nan, 1.1], [np.nan, np.nan]])
    mean = np.mean([*data.train.target, *data.validation.target])
    median = np.full(len(data.test), mean * np.log(2))
    log_density = -np.log(mean) - data.test.target / mean
    assert data.test.score(log_density, median) == pytest.approx(stcli.train("Poisson", path).metrics)
