from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import issparse
from threadpoolctl import threadpool_limits

import stcli
from stcli.data import arrays
from stcli.errors import InputError
from stcli.graphs import builders
from stcli.models.stboost import features, statistics
from stcli.models.stboost.features import FeatureBuilder
from stcli.preprocessing.baseline import compute_baseline
from tests.samples import fit_model, make_frame, make_series, make_traffic

KEYS = {"n_estimators": 20, "recent_days": 7}


def make_noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def compute_test_rmse(series, node=slice(None), **keys):
    split = len(series) * 4 // 5
    forecast = fit_model("STBoost", series.slice_time(0, split), **KEYS | keys).predict(
        series, np.arange(split, len(series))
    )
    return np.sqrt(np.mean((forecast[:, 0] - series.values[split:])[:, node] ** 2))


@pytest.mark.parametrize(("per_day", "horizon"), [(1, 1), (1, 9), (4, 4), (4, 5), (96, 95), (96, 96)])
def test_forecast_ignores_slots_from_origin_on(per_day, horizon):
    series = make_series(make_traffic(days=40 if per_day < 96 else 9, slots_per_day=per_day, node_count=2), per_day)
    model = fit_model("STBoost", series, horizon, n_estimators=3, max_samples=2000, recent_days=7)
    origin = len(series) * 3 // 4
    changed = series.values.copy()
    changed[origin:] = 1000 - changed[origin:]
    origins = np.array([origin, len(series) - horizon])  # the later one makes the model load those slots
    first, second = (model.predict(variant, origins) for variant in (series, replace(series, values=changed)))
    assert np.array_equal(first[0], second[0])
    assert not np.array_equal(first[1], second[1])


@pytest.mark.parametrize(("per_day", "horizon"), [(1, 1), (4, 30), (96, 1)])
def test_max_context_length_covers_all_inputs(per_day, horizon, monkeypatch):
    values = make_traffic(days=220 if per_day < 96 else 70, slots_per_day=per_day, node_count=2)
    values[-3:, 0] = np.nan
    series = make_series(values, per_day)
    model = fit_model("STBoost", series, horizon, n_estimators=3, max_samples=2000, recent_days=7)
    end = np.array([len(series)])
    assert model.max_context_length < len(series)
    forecast = model.predict(series, end)
    monkeypatch.setattr(type(model), "max_context_length", len(series))
    assert np.array_equal(forecast, model.predict(series, end))


def test_baseline_treats_holiday_as_day_off_and_previous_day_as_friday():
    week = np.array([10, 20, 20, 20, 30, 1, 2], np.float32)
    series = make_series(
        np.tile(week, 4), slots_per_day=1, start="2024-06-03", holidays="US"
    )  # 4 July is the next Thursday
    baseline = compute_baseline(series, 5, np.zeros((1, 1)), day_count=8)
    assert baseline[-5:].ravel().tolist() == [10, 20, 30, 2, 30]


def test_forecast_uses_residual_of_leading_node():
    values = 100 + 10 * make_noise(1200, 6)
    values[1:, 1] = values[:-1, 0]
    values[1:, 3] = values[:-1, 2]
    values[1:, 5] = values[:-1, 4]
    assert compute_test_rmse(make_series(values, 24), node=1, threshold_correlation=1) < 5


@pytest.mark.slow
def test_forecast_depends_on_supplied_graph():
    values = 100 + 10 * make_noise(1200, 40)
    graph = np.roll(np.eye(40), 1, axis=1)
    series = make_series(values, 24, graphs={"Line": graph, "Neighbor": graph.T})
    first, second = (
        fit_model("STBoost", series, **KEYS, graph=name).predict(series, np.array([1200])) for name in series.graphs
    )
    assert not np.allclose(first, second)


@pytest.mark.slow
def test_forecast_uses_last_weather_unless_disabled():
    weather = make_noise(1200, 1, seed=1).astype(np.float32)
    series = make_series(100 + 10 * np.roll(weather, 1) + make_noise(1200, 4), 24, weather=weather)
    assert compute_test_rmse(series) < 0.6 * compute_test_rmse(series, with_weather=False)


@pytest.mark.slow
def test_forecast_extrapolates_beyond_training_range():
    level = 100 + 5 * np.convolve(make_noise(1223), np.ones(24) / 5, "valid")
    values = level[:, None] + make_noise(1200, 4)
    model = fit_model("STBoost", make_series(values, 24), **KEYS)
    values[-6:] += 200
    assert model.predict(make_series(values, 24), np.array([1200])) == pytest.approx(values[-1].mean(), rel=0.2)


@pytest.mark.slow
def test_training_outlier_increases_rmse_by_less_than_20_percent():
    values = make_traffic(days=50, slots_per_day=24)
    clean_rmse = compute_test_rmse(make_series(values, 24))
    values[900, 2] = 2**31
    assert compute_test_rmse(make_series(values, 24)) < 1.2 * clean_rmse


@pytest.mark.slow
def test_forecast_is_mean_for_rmse_and_median_for_mae():
    series = make_series(100 + 50 * (np.random.default_rng(0).random((1200, 8)) < 0.2) + make_noise(1200, 8), 24)
    origins = np.arange(1000, 1200)
    mean, median = (
        fit_model("STBoost", series, metric=metric).predict(series, origins).mean() for metric in ("rmse", "mae")
    )
    assert mean == pytest.approx(110, abs=2)
    assert median == pytest.approx(100, abs=3)


def test_max_samples_limits_training_samples():
    sample_count = fit_model("STBoost", make_traffic(), horizon=3, max_samples=100, **KEYS).report.fitted["samples"]
    assert 80 <= sample_count <= 100


@pytest.mark.slow
@pytest.mark.parametrize(
    ("values", "freq"),
    [
        (make_traffic(days=3, slots_per_day=24), "h"),
        (make_traffic(days=12, slots_per_day=1), "D"),
        (make_traffic(node_count=1), "6h"),
        (make_traffic() - 60, "6h"),
        (make_traffic() * 1e12, "6h"),
        (np.r_[np.zeros((100, 5)), make_traffic(days=5)], "6h"),
    ],
    ids=["three days", "twelve daily values", "one node", "negative values", "huge values", "zero at first"],
)
def test_fit_on_edge_case_data_has_bounded_error(values, freq):
    run = stcli.train("STBoost", make_frame(values, freq), KEYS)
    assert run.metrics["mae"] < 0.6 * np.abs(values[-12:]).mean()
    assert (run.predict(split="test")["forecast"] < 0).any() == (values < 0).any()


@pytest.mark.slow
def test_predict_with_input_shorter_than_min_context_raises():
    run = stcli.train("STBoost", make_frame(make_traffic(days=60)), KEYS)
    assert len(run.predict(make_frame(make_traffic(days=7)))) == 5
    with pytest.raises(InputError, match=r"\b28\b"):
        run.predict(make_frame(make_traffic(days=6)))


@pytest.mark.slow
def test_forecast_is_independent_of_thread_count():
    series = make_series(make_traffic(days=40, slots_per_day=24, node_count=55), slots_per_day=24)
    forecasts = set()
    for thread_count in (1, 2):
        with threadpool_limits(thread_count):
            forecasts.add(fit_model("STBoost", series, n_estimators=3).predict(series, np.arange(700, 960)).tobytes())
    assert len(forecasts) == 1


@pytest.mark.slow
@pytest.mark.parametrize("channel_count", [1, 2])
def test_sparse_weights_match_dense_weights_and_round_trip(channel_count, monkeypatch, tmp_path):
    graphs = {"Line": np.eye(30, k=1), "Transfer": np.eye(30, k=-4)}
    series = make_series(100 + 10 * make_noise(120, 30, channel_count), graphs=graphs)
    origins = np.arange(100, 110)
    baseline = compute_baseline(series, 1, series.values[0], day_count=8)
    dense = fit_model("STBoost", series, n_estimators=2, graph="Line-Transfer")
    monkeypatch.setattr(statistics, "MAX_DENSE_COLUMNS", 16)
    monkeypatch.setattr(builders, "TILE_SIZE", 16)
    model = fit_model("STBoost", series, n_estimators=2, graph="Line-Transfer")
    forecast = model.predict(series, origins)
    model.save(tmp_path)
    model.load(tmp_path)
    assert issparse(model.statistics.neighbor_weights)
    assert issparse(model.statistics.predictor_weights)
    assert np.array_equal(model.predict(series, origins), forecast)
    tables = [
        FeatureBuilder(series, 1, baseline, fitted.statistics, fitted.settings).build(origins, 0 * origins)
        for fitted in (model, dense)
    ]
    assert all(np.allclose(*pair, atol=1e-4) for pair in zip(*tables, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize(("per_day", "horizon"), [(1, 1), (24, 1), (24, 30)])
def test_forecast_is_independent_of_chunk_size(per_day, horizon, monkeypatch):
    values = make_traffic(days=600 // per_day, slots_per_day=per_day)
    values[300:400, 0] = values[make_noise(*values.shape) > 1] = np.nan
    series = make_series(values, per_day)
    origins = np.arange(280, 420)
    monkeypatch.setattr(features, "_SAMPLE_CHUNK_SIZE", 50 * horizon)
    expected = fit_model("STBoost", series, horizon, n_estimators=3, recent_days=7).predict(series, origins)
    for module in (features, arrays):
        monkeypatch.setattr(module, "CHUNK_SIZE", 50)
    model = fit_model("STBoost", series, horizon, n_estimators=3, recent_days=7)
    assert np.array_equal(model.predict(series, origins), expected)
