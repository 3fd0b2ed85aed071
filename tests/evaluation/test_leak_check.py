"""A model that reads data at or after its origin gets no score."""

from pathlib import Path

import numpy as np
import pytest

import stcli
from stcli.errors import LeakError
from stcli.models.point_processes.hawkes import Hawkes
from stcli.tasks.histories import EventHistory
from tests.samples import (
    make_arrival_times,
    make_frame,
    make_traffic,
    write_lines,
    write_plugin,
    write_table,
)

LEAKS = {
    "target": "np.nan_to_num(series.values[origins])",
    "clipped_index": "np.nan_to_num(series.values.take(origins, 0, mode='clip'))",
    "one_node": "np.where(np.arange(5)[:, None] == 3, series.values.take(origins, 0, mode='clip'), last)",
    "series_mean": "last * 0 + np.nanmean(series.values, axis=0)",
    "series_maximum": "last / np.nanmax(series.values)",
    "batch_mean": "last * 0 + last.mean(0)",
    "covariate": "last + series.weather.take(origins, 0, mode='clip')[..., None]",
    "random": "last + np.random.default_rng().normal()",
}


@pytest.mark.slow
@pytest.mark.parametrize("forecast", LEAKS.values(), ids=LEAKS)
def test_leak_check_plugin_reading_future_exits_1(cli, forecast):
    values = make_traffic(days=60)
    values[-1] += 500
    make_frame(make_traffic(days=60, node_count=1, seed=1)).rename_axis("time").to_csv("weather.csv")
    result = cli("train", "-m", write_plugin(forecast), "-d", write_table(values), "-p", "covariates_file:weather.csv")
    assert (result.code, result.out) == (1, "")
    assert "leak check" in result.err
    assert cli("compare").code == 2


def test_leak_check_interpolated_missing_value_raises():
    values = make_traffic(days=60)
    values[-9, 2] = np.nan
    model = write_plugin("pd.DataFrame(series.values[..., 0]).interpolate().to_numpy()[origins - 1, :, None]")
    Path("mine.py").write_text("import pandas as pd" + Path("mine.py").read_text())
    with pytest.raises(LeakError):
        stcli.train(model, make_frame(values))


def test_leak_check_batch_dependent_rounding_passes():
    run = stcli.train(write_plugin("last + 0.01 * (len(origins) > 1)"), make_frame(make_traffic(days=60)))
    assert run.metrics["rmse"] > 0


def test_leak_check_builtin_model_reading_future_raises(monkeypatch):
    monkeypatch.setattr("stcli.preprocessing.windows.Window.lags", np.array([0]))
    with pytest.raises(LeakError):
        stcli.train("Naive", make_frame(make_traffic()))


def test_leak_check_event_model_reading_future_raises(monkeypatch):
    predict = Hawkes.predict

    def predict_with_leak(self, history, origins):
        return predict(self, EventHistory(history.inter_event_times * len(history) / 300), origins)

    monkeypatch.setattr(Hawkes, "predict", predict_with_leak)
    bursts = (30 * make_arrival_times(60)[:, None] + make_arrival_times(5, seed=1)).ravel()
    with pytest.raises(LeakError):
        stcli.train("Hawkes", write_lines([np.sort(bursts)]), test_ratio=0.49)
