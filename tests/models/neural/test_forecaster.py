import numpy as np
import pytest

import stcli
from stcli.data.series import TimeSeries
from stcli.data.time_index import TimeIndex
from stcli.files import read_arrays
from stcli.models.neural.backend import ops
from stcli.models.neural.forecaster import BatchBuilder
from stcli.models.neural.networks.settings import STIDSettings, STMetaSettings
from stcli.models.registry import make_forecaster
from stcli.preprocessing.windows import make_windows
from stcli.process import ignore_progress
from stcli.tasks.series import TrainingData
from tests.samples import make_frame, make_series, make_traffic, make_uctb_dict, write_pickle

TIME_INDEX = TimeIndex("2024-01-01", 360, 4)
SMALL_KEYS = {"st_method": "LSTM", "closeness_len": 2, "period_len": 0, "trend_len": 0, "num_hidden_units": 8}


def fit_stmeta(data, **keys):
    model = make_forecaster(STMetaSettings(**SMALL_KEYS | keys), 1, TIME_INDEX)
    model.fit(TrainingData(data, len(data) - 10, 1), 0, ignore_progress)
    return model


def test_batch_builder_matches_load_data_arrays():
    data = stcli.load_data("demo_metro", target_length=3, with_tpe=True)
    windows = make_windows(data.settings, 18, 7)
    batch = BatchBuilder(data.inputs, windows, 3, with_tpe=True).build_batch(data.test.origins.astype(np.int32))
    for name in (*windows, "calendar", "weather"):
        unit = [1, windows[name].max_lag] if name in windows else 1
        assert np.allclose(ops.convert_to_numpy(getattr(batch, name)) * unit, getattr(data.test, name))


def test_batch_builder_aligns_slot_and_weekday_with_sequence():
    data = stcli.load_data(make_frame(np.arange(200.0)[:, None]), normalize="none", target_length=2, trend_len=1)
    batch = BatchBuilder(data.inputs, make_windows(data.settings, 4, 7), 2, with_tpe=False).build_batch(np.int32([101]))
    slots = np.append(batch.sequence[0], [101, 102]).astype(int)
    assert slots[[0, 1, -4, -3]].tolist() == [101 - 28, 101 - 7 * 4, 99, 100]
    assert np.array_equal(batch.slot_of_day[0], slots % 4)
    assert np.array_equal(batch.weekday[0], np.eye(7)[slots // 4 % 7])


@pytest.mark.slow
def test_forecaster_without_enough_data_for_profile_beats_naive():
    level = 100 + 30 * np.sin(np.arange(6 * 48)[:, None] / 5 + np.arange(3))
    run = stcli.train("STMeta_v0", make_frame(level, "30min"), SMALL_KEYS, max_epoch=14, lr=0.01)
    assert run.metrics["rmse"] < run.summarize()["baselines"]["Naive"]["rmse"] / 2
    assert run.predict().equals(run.predict(make_frame(level, "30min")))


@pytest.mark.slow
def test_forecaster_of_one_graph_network_builds_and_logs_first_graph(caplog):
    caplog.set_level("INFO")
    run = stcli.train("STGCN", make_frame(make_traffic()), graph="Correlation-Distance", trend_len=0, max_epoch=1)
    assert list(read_arrays(run.path / "model" / "graphs.npz")) == ["Correlation"]
    assert any("STGCN" in message and "first of Correlation-Distance" in message for message in caplog.messages)


@pytest.mark.slow
def test_fit_with_two_shards_equals_fit_with_whole_batch(monkeypatch):
    data = make_series(make_traffic())
    forecasts = []
    for min_rows in (1, 10**9):
        monkeypatch.setattr("stcli.models.neural.forecaster.MIN_ROWS_PER_SHARD", min_rows)
        model = make_forecaster(
            STIDSettings(dropout=0, stretch=None, trend_len=0, batch_size=7, max_epoch=1), 1, TIME_INDEX
        )
        model.fit(TrainingData(data, 110, 1), 0, ignore_progress)
        assert len(model._split_batch(np.arange(7))) == (2 if min_rows == 1 else 1)
        forecasts.append(model.predict(data, np.arange(110, 120)))
    assert np.allclose(*forecasts, rtol=1e-4)


@pytest.mark.slow
def test_predict_without_weather_input_needs_no_weather():
    data = write_pickle(make_uctb_dict(make_traffic(), ExternalFeature={"Weather": make_traffic(node_count=2)}))
    run = stcli.train("LSTM", data, num_units=4, max_epoch=1)
    assert run.predict(make_frame(make_traffic())).equals(run.predict())


@pytest.mark.slow
def test_forecaster_on_non_seasonal_signal_beats_naive():
    level = 100 + 30 * np.sin(np.arange(400)[:, None] / 5 + np.arange(3))
    run = stcli.train(
        "STMeta_v0", make_frame(level), SMALL_KEYS, with_tpe=True, max_epoch=8, lr=0.01, normalize="zscore-all"
    )
    assert run.metrics["rmse"] < run.summarize()["baselines"]["Naive"]["rmse"] / 2
    assert run.validation["rmse"] == pytest.approx(run.history["validation"].min())


@pytest.mark.slow
@pytest.mark.parametrize(("loss", "expected"), [("rmse", 20), ("mse", 20), ("mae", 10)])
def test_loss_with_missing_targets_uses_only_observed_ones(loss, expected):
    rng = np.random.default_rng(0)
    values = rng.choice([10, 10, 10, 50], (200, 30)).astype(float)
    values[:, 1:][rng.random((200, 29)) < 0.7] = np.nan
    values[np.roll(values, 1, axis=0) == 10] = np.nan  # imputed targets would bias the forecast toward 10
    data = make_series(values)
    forecast = fit_stmeta(data, loss=loss, max_epoch=6, lr=0.01, normalize="zscore-all").predict(
        data, np.arange(2, 200)
    )
    assert forecast.mean() == pytest.approx(expected, abs=2.5)


@pytest.mark.slow
def test_predict_from_stored_context_equals_predict_from_full_series():
    data = make_frame(make_traffic(days=100))[:-1]
    run = stcli.train("STMeta_v0", data, SMALL_KEYS, max_epoch=1, target_length=6)
    assert len(TimeSeries.load(run.path / "tail")) < len(data)
    assert run.predict().equals(run.predict(data))


@pytest.mark.slow
def test_predict_is_independent_of_batch_and_clips_counts_at_zero():
    data = make_series(make_traffic() * (make_traffic() > 100), weather=make_traffic(node_count=2))
    model = fit_stmeta(data, max_epoch=1, batch_size=4, normalize="zscore-all")
    origins = np.arange(100, 105)
    batched = model.predict(data, origins)
    assert np.allclose(batched, [model.predict(data, origins[[index]])[0] for index in range(5)], atol=1e-4)
    model.network.head[-1].bias.assign([-100])
    assert not model.predict(data, origins).any()
