"""The evaluation loop: its batches, and the refit."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import stcli
from stcli.errors import InputError
from tests.samples import (
    make_arrival_times,
    make_frame,
    make_traffic,
    write_lines,
)

TABLE = make_frame(make_traffic(days=70)).rename_axis("time")
FEW_TREES = {"n_estimators": 5}
SMALL_NETWORK = {"max_epoch": 1, "num_layer": 1, "trend_len": 1}
TIME_KEYS = {"start": "2024-01-01", "slot": "1h"}


def set_chunk_size(monkeypatch, chunk_size):
    monkeypatch.setattr("stcli.data.arrays.CHUNK_SIZE", chunk_size)
    monkeypatch.setattr("stcli.tasks.series.CHUNK_SIZE", chunk_size)
    monkeypatch.setattr("stcli.tasks.series.MIN_BATCH_ORIGINS", 3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "keys"),
    [
        ("HM", {}),
        pytest.param("ARIMA", {}, marks=pytest.mark.slow),
        pytest.param("STBoost", {"n_estimators": 3}, marks=pytest.mark.slow),
        pytest.param("STID", SMALL_NETWORK, marks=pytest.mark.slow),
    ],
)
def test_chunk_size_changes_no_forecast_or_score(monkeypatch, model, keys):
    values = make_traffic(days=90)
    values[np.random.default_rng(0).random(values.shape) < 0.1] = np.nan
    values[320:340, 1] = np.nan

    def train_and_evaluate():
        run = stcli.train(model, make_frame(values), keys, target_length=2)
        return run.predict(split="test", level=90), run.evaluate()

    table, scores = train_and_evaluate()
    set_chunk_size(monkeypatch, 35)
    chunked_table, chunked_scores = train_and_evaluate()
    pd.testing.assert_frame_equal(chunked_table, table, rtol=1e-4)
    for field in ("metrics", "validation", "interval"):
        assert chunked_scores[field] == pytest.approx(scores[field], rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("operation", "max_copy_count"),
    [
        (lambda: stcli.train("HM", "big.npy", TIME_KEYS, target_length=12), 1.5),
        (lambda: stcli.load_data("big.npy", TIME_KEYS, normalize="seasonal"), 2.7),
        (lambda: stcli.load_data("big.npy", TIME_KEYS, normalize="zscore-column"), 2.7),
    ],
)
def test_peak_memory_stays_near_series_size(monkeypatch, operation, max_copy_count):
    np.save("big.npy", make_traffic(days=60, slots_per_day=24))
    operation()  # excludes lazy imports from the measurement
    values = make_traffic(days=400, slots_per_day=24, node_count=400)
    np.save("big.npy", values)
    set_chunk_size(monkeypatch, 30_000)
    tracemalloc.start()
    try:
        operation()
        assert values.nbytes < tracemalloc.get_traced_memory()[1] < max_copy_count * values.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "keys"),
    [
        ("XGBoost", FEW_TREES | {"learning_rate": 1}),
        pytest.param("Ensemble", FEW_TREES | {"members": "XGBoost,GBRT", "learning_rate": 1}, marks=pytest.mark.slow),
        pytest.param("STID", {"max_epoch": 3, "normalize": "zscore-all"}, marks=pytest.mark.slow),
    ],
)
def test_refit_keeps_scores_and_learns_from_test_split(model, keys):
    table = TABLE.assign(s0=np.where(np.arange(len(TABLE)) < 252, 50.0, 500.0))
    plain, refitted = (stcli.train(model, table, keys, refit=refit, ignore_columns=[]) for refit in (False, True))
    assert (plain.metrics, plain.validation) == (refitted.metrics, refitted.validation)
    assert plain.predict(split="test").equals(refitted.predict(split="test"))
    before, after = (run.predict(level=90).iloc[0] for run in (plain, refitted))
    assert after["forecast"] != before["forecast"]
    assert model == "STID" or before["forecast"] < 100 < 400 < after["forecast"]
    assert refitted.predict(table)["forecast"][0] == pytest.approx(after["forecast"], rel=1e-5)
    if model == "STID":
        assert refitted.record.refit.epochs == refitted.history["validation"].argmin() + 1


def test_refit_events_uses_rate_of_all_events(cli):
    times = np.r_[make_arrival_times(80), 100 + 20 * make_arrival_times(20)]
    assert cli("train", "-m", "Poisson", "-d", write_lines([times]), "--refit").code == 0
    run = stcli.load_run()
    assert run.predict()["forecast"][0] == pytest.approx(np.log(2) * np.diff(times).mean())
    assert run.predict(split="test")["forecast"][0] == pytest.approx(np.log(2) * np.diff(times[:80]).mean())
    with pytest.raises(InputError, match="time_unit"):
        run.predict("events.txt", time_unit="days")
