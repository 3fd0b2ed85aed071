"""The examples of docs/development.md: one definition and its registration reach the commands."""

from pathlib import Path

import numpy as np
import pytest

import stcli
from stcli.config import layers
from stcli.metrics.base import Metric, Statistic
from stcli.metrics.registry import METRICS, TARGET_COUNT
from stcli.models.registry import MODELS
from stcli.settings import setting
from stcli.tasks.settings import TaskSettings
from stcli.tasks.splitters import SPLITTERS
from tests.samples import make_traffic, write_table


@pytest.mark.slow
def test_registered_metric_is_stored_and_ranks_new_and_old_runs(monkeypatch, cli):
    data = write_table()
    old_run = stcli.train("Naive", data)
    shortfall = Statistic("shortfall", lambda errors: np.maximum(errors.actual - errors.predicted, 0))
    monkeypatch.setitem(METRICS["series"].metrics, "shortfall", Metric(shortfall, TARGET_COUNT))
    run = stcli.train("HM", data)
    table = run.predict(split="test")
    assert run.metrics["shortfall"] == pytest.approx((table["actual"] - table["forecast"]).clip(lower=0).mean())
    comparison = stcli.compare([old_run, run], metrics="shortfall")
    assert comparison["model"].tolist() == ["HM", "Naive"]
    assert comparison["verdict"].tolist() == ["best", "worse"]
    assert "shortfall" in cli("evaluate").out


def split_last_blocks(timeline, settings):
    size = settings.block_length
    return [range(start, start + size) for start in range(timeline.length - 2 * size, timeline.length, size)]


class BlockSettings(TaskSettings):
    block_length: int | None = setting(None, "Test the last two blocks of this many slots.", ge=1)


@pytest.fixture
def block_splitter(monkeypatch):
    monkeypatch.setitem(layers.SECTIONS["series"], "task", BlockSettings)
    monkeypatch.setitem(SPLITTERS, "block_length", split_last_blocks)
    layers.list_known_keys.cache_clear()
    yield
    layers.list_known_keys.cache_clear()


@pytest.mark.slow
def test_registered_splitter_fits_one_model_for_each_fold(block_splitter):
    values = make_traffic(days=60)
    keys = {"n_estimators": 2, "trend_len": 0}
    run = stcli.train("XGBoost", write_table(values), block_length=20, **keys)
    holdouts = [
        stcli.train("XGBoost", write_table(values[:stop], f"{stop}.csv"), test_ratio=19.5 / stop, **keys)
        for stop in (220, 240)
    ]
    expected = np.concatenate([holdout.load_forecast("test").values for holdout in holdouts])
    assert np.array_equal(run.load_forecast("test").values, expected)
    assert run.metrics["mae"] == pytest.approx(np.mean([holdout.metrics["mae"] for holdout in holdouts]))
    assert run.summarize()["task"] != holdouts[1].summarize()["task"]


class LastValue(stcli.Forecaster):
    history = 1

    def fit(self, training, seed, progress):
        return stcli.FitReport()

    def predict(self, series, origins):
        return np.repeat(np.nan_to_num(series.values[origins - 1, None]), self.horizon, axis=1)

    def save(self, directory):
        pass

    def load(self, directory):
        pass


class LastValueSettings(stcli.ModelSettings):
    model = "LastValue"
    forecaster = f"{__name__}:LastValue"
    is_stochastic = False


def test_registered_model_trains_and_forecasts(monkeypatch):
    monkeypatch.setitem(MODELS, "LastValue", LastValueSettings)
    Path("LastValue.model.yml").write_text("model: LastValue")
    run = stcli.train("LastValue.model.yml", write_table())
    assert run.metrics == pytest.approx(run.record.baselines["Naive"])
    assert stcli.load_run().predict()["forecast"].tolist() == make_traffic(days=60)[-1].tolist()
