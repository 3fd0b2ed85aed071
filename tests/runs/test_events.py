"""Scores and forecast tables of a run on events."""

import io
import json
from pathlib import Path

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

START = pd.Timestamp("2024-01-01")


def make_visits():
    seconds = np.floor(make_arrival_times(400) * 30)
    return pd.DataFrame({"time": START + pd.to_timedelta(seconds, unit="s"), "shop": ["=A1", "007"] * 200})


def test_commands_synthetic_events_report_true_mnll(cli):
    trained = json.loads(cli("train", "-m", "Poisson", "-d", "poisson", "-p", "num_events:1000", "--json").out)
    inter_event_times = np.diff(stcli.load_data("poisson", num_events=1000).events.times)
    mean = inter_event_times[:799].mean()
    metrics = trained["metrics"]
    assert (trained["scored"], trained["synthetic"], trained["parameters"]) == (200, True, 1)
    assert metrics["true_mnll"] == pytest.approx(inter_event_times[799:].mean())
    assert metrics["mnll"] == pytest.approx(np.log(mean) + inter_event_times[799:].mean() / mean)
    assert json.loads(cli("evaluate", "--json").out)["metrics"] == metrics
    assert "Kolmogorov-Smirnov" in cli("evaluate").out
    assert all(word in cli("compare", "--metric", "mae").out for word in ("(synthetic)", "true_mnll", "gap_to_truth"))
    assert metrics["gap_to_truth"] == metrics["mnll"] - metrics["true_mnll"]


def test_predict_returns_next_inter_event_time_of_each_sequence(cli):
    make_visits().to_csv("visits.csv", index=False)
    training = cli("train", "-m", "Poisson", "-d", "visits.csv", "-p", "sequence_column:shop,time_unit:minutes")
    assert "in minutes" in training.err
    table = pd.read_csv(io.StringIO(cli("predict", "--level", 90).out), parse_dates=["time"])
    assert list(table)[:6] == ["sequence", "time", "forecast", "lower", "upper", "unit"]
    assert table["sequence"].tolist() == ["007", "'=A1"]
    assert table["time"].tolist() == make_visits()["time"][:-3:-1].tolist()
    assert (table["upper"] / table["forecast"]).tolist() == pytest.approx([np.log(20) / np.log(2)] * 2)
    assert cli("predict", "--start", make_visits()["time"].max()).code == 0
    assert cli("predict", "--start", START).code == 2
    assert cli("predict", "-o", "next.json").code == 0
    assert json.loads(Path("next.json").read_text())[1]["sequence"] == "=A1"


def test_predict_numeric_input_after_dates_needs_time_unit():
    seconds = 1_700_000_000 + (3600 * make_arrival_times()).round()
    dates = pd.DataFrame({"time": pd.to_datetime(seconds, unit="s")})
    run = stcli.train("Hawkes", dates, kernels=1, time_unit="hours", resolution=0)
    hours = pd.DataFrame({"time": (seconds - seconds[0]) / 3600})
    with pytest.raises(InputError, match="time_unit:hours"):
        run.predict(hours)
    expected = pytest.approx(run.predict()["forecast"][0], rel=1e-3)
    assert run.predict(hours, time_unit="hours")["forecast"][0] == expected
    assert run.predict(pd.DataFrame({"time": seconds}), date_format="unix")["forecast"][0] == expected


def test_predict_input_resolves_ties_as_in_training():
    run = stcli.train("Hawkes", make_visits(), kernels=1)
    assert run.summarize()["ties"] == make_visits()["time"].duplicated().sum() > 0
    assert (run.config.task["ties"], run.config.task["resolution"]) == ("spread", pytest.approx(1))
    assert run.predict(make_visits()).equals(run.predict())


def test_predict_dates_after_numbers_without_unit_raises():
    with pytest.raises(InputError, match="time_unit"):
        stcli.train("Poisson", write_lines([make_arrival_times()])).predict(make_visits())


@pytest.mark.slow
def test_time_unit_shifts_mnll_and_changes_task():
    minutes, seconds = (
        stcli.train("Hawkes", make_visits(), kernels=1, time_unit=unit) for unit in ("minutes", "seconds")
    )
    assert seconds.metrics["mnll"] == pytest.approx(minutes.metrics["mnll"] + np.log(60))
    assert seconds.metrics["mae"] == pytest.approx(minutes.metrics["mae"] * 60)
    differences = stcli.compare()["task_differs"]
    assert "time_unit:minutes" in differences[0]
    assert "time_unit:seconds" in differences[1]


@pytest.mark.parametrize("overrides", [{"ties": "merge"}, {"test_ratio": 0.3}, {"data_seed": 1}])
def test_compare_different_event_targets_ranks_separately(overrides):
    table = stcli.compare([stcli.train("Poisson", make_visits()), stcli.train("Poisson", make_visits(), overrides)])
    assert table["rank"].tolist() == [1, 1]
    assert next(iter(overrides)) in table["task_differs"][1]


@pytest.mark.slow
def test_compare_both_kinds_share_one_table(cli):
    stcli.train("Naive", make_frame(make_traffic()))
    stcli.train("Poisson", write_lines([make_arrival_times()]))
    for options in ([], ["-p", "metric_threshold:0"], ["--by", "step"], ["--metric", "mnll"]):
        table = pd.read_csv(io.StringIO(cli("compare", "--format", "csv", *options).out))
        assert table[["rmse", "mnll"]].notna().to_numpy().tolist() == [[True, False], [False, True]]


@pytest.mark.parametrize(
    ("command", "option"),
    [(["predict", "--level", "0.9"], "--level"), (["evaluate", "--by", "node"], "--by")],
)
def test_commands_inapplicable_option_exits_2(cli, command, option):
    stcli.train("Poisson", write_lines([make_arrival_times()]))
    result = cli(*command)
    assert result.code == 2
    assert option in result.err
