"""`predict` and `evaluate` with `--horizon`, and the next event after `--start`."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import stcli
from stcli.errors import InputError
from stcli.evaluation.count_back_test import select_windows
from stcli.tasks.events import EventForecast
from tests.samples import make_arrival_times, make_events, make_frame, make_traffic, write_lines

START = pd.Timestamp("2024-01-01")


def make_calls():
    """Return 600 calls at one an hour, over two districts and two kinds."""
    generator = np.random.default_rng(0)
    times = START + pd.to_timedelta(generator.exponential(3600, 600).cumsum(), unit="s").round("us")
    kinds = generator.choice(["=fire", "medical"], 600, p=[0.25, 0.75])
    return pd.DataFrame({"time": times, "district": ["north", "south"] * 300, "kind": kinds})


def train_poisson(**settings):
    return stcli.train("Poisson", make_calls(), time_unit="hours", **settings)


def train_marked_poisson():
    return train_poisson(sequence_column="district", mark_column="kind")


def make_burst_run(productivity):
    """Return ETAS with short kernels, whose branching ratio is about `productivity`."""
    return stcli.train("ETAS", write_lines([make_arrival_times()]), parameters=[0.01, productivity, 0, 1, 2, 1e4])


def test_predict_horizon_gives_poisson_mean_and_quantiles(cli):
    mean = 48 * train_poisson().record.fitted["mu"]
    result = cli("predict", "--horizon", "2d", "--samples", 20_000)
    (row,) = pd.read_csv(io.StringIO(result.out)).to_dict("records")
    assert list(row) == ["sequence", "count", "lower", "upper"]
    assert row["count"] == pytest.approx(mean, rel=0.005)
    assert [row["lower"], row["upper"]] == pytest.approx(stats.poisson.ppf([0.05, 0.95], mean), abs=1)
    assert cli("predict", "--horizon", 48, "--samples", 20_000).out == result.out


def test_predict_horizon_with_marks_has_row_for_each_sequence_and_mark(cli):
    run = train_marked_poisson()
    table = run.predict(horizon="4d", level=[50, 95], quantiles=0.5)
    assert list(table) == ["sequence", "mark", "count", "lower_50", "upper_50", "lower_95", "upper_95", "q0.5"]
    assert (table["sequence"] + table["mark"]).tolist() == ["north=fire", "northmedical", "south=fire", "southmedical"]
    assert table["count"].tolist() == pytest.approx(96 * np.tile(run.record.fitted["mu"], 2), rel=0.03)
    assert "north,'=fire," in cli("predict", "--horizon", "1d").out
    assert json.loads(cli("predict", "--horizon", "1d", "--json").out)["forecast"][0]["mark"] == "=fire"


@pytest.mark.parametrize("group_by", ["sequence", "mark", "all"])
def test_predict_group_by_sums_samples_and_not_bounds(group_by):
    run = train_marked_poisson()
    parts = run.predict(horizon="4d")
    expected = parts.assign(all=0).groupby(group_by)[["count", "upper"]].sum()
    table = run.predict(horizon="4d", group_by=group_by)
    assert table["count"].tolist() == pytest.approx(expected["count"].tolist())
    assert (table["upper"].to_numpy() < expected["upper"].to_numpy()).all()


def test_simulate_on_shared_clock_starts_all_sequences_at_latest_event():
    forecast = train_marked_poisson().simulate(horizon="1d", samples=10)
    assert forecast.starts.tolist() == [forecast.events.times.max()] * 2
    assert forecast.cumulative_counts[:, -1].tolist() == forecast.mark_counts.sum(1).tolist()


def test_predict_start_conditions_on_quiet_time(caplog):
    run = make_burst_run(0.5)
    last_time = run.predict()["time"][0]
    assert run.predict(horizon=5, start=last_time + 2)["count"][0] < 0.7 * run.predict(horizon=5)["count"][0]
    assert "stale" not in caplog.text
    assert run.predict(start=last_time + 1e6)["forecast"][0] == pytest.approx(1e6 + np.log(2) / 0.01)
    assert "stale" in caplog.text


def test_predict_next_event_has_unit_and_local_timestamps(cli):
    run = train_poisson(timezone="Asia/Tokyo", mark_column="kind")
    start = make_calls()["time"].max().ceil("h")
    row = run.predict(level=90, start=start).iloc[0]
    assert (row["unit"], row["mark"]) == ("hours", "medical")
    for column, survival in (("forecast", 0.5), ("lower", 0.95), ("upper", 0.05)):
        expected = start + pd.Timedelta(hours=-np.log(survival) / sum(run.record.fitted["mu"]))
        assert abs(row[f"{column}_time"] - expected) < pd.Timedelta("1ms")
        assert abs(row["time"] + pd.Timedelta(hours=row[column]) - expected) < pd.Timedelta("1ms")
    assert json.loads(cli("predict", "--json").out)["forecast"][0]["forecast_time"].startswith("2024-01-")


def test_predict_split_with_marks_has_forecast_and_actual_mark():
    table = train_poisson(mark_column="kind").predict(split="test")
    assert set(table["mark"]) == {"medical"}
    assert table["actual_mark"].tolist() == make_calls()["kind"][480:].tolist()


def test_predict_horizon_after_short_burst_in_input_uses_rate_of_run():
    run = stcli.train("Poisson", write_lines([make_arrival_times()]))
    table = run.predict(write_lines([[0, 1e-9], [5]]), horizon=10)
    assert table["count"].tolist() == pytest.approx([10 * run.record.fitted["mu"]] * 2, rel=0.05)


def test_predict_exploding_process_exits_1(cli):
    make_burst_run(3)
    result = cli("predict", "--horizon", 1000)
    assert (result.code, result.out) == (1, "")
    assert "explodes" in result.err


def test_predict_with_few_exploding_paths_reports_them(caplog):
    events = pd.DataFrame({"time": make_arrival_times(), "size": 0})
    events.loc[0, "size"] = 20
    run = stcli.train("ETAS", events, magnitude_column="size", parameters=[0.5, 0.1, 1, 1, 2, 1])
    assert 0 < run.predict(horizon=2)["truncated"][0] < 50
    assert "exploded" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"sequence_column": "district", "mark_column": "kind"}])
def test_predict_plot_writes_image_and_same_table(cli, settings):
    train_poisson(**settings)
    assert cli("predict", "--horizon", "1d", "--plot", "a.svg").out == cli("predict", "--horizon", "1d").out
    assert ("By mark" in Path("a.svg").read_text()) == bool(settings)


@pytest.mark.slow
def test_evaluate_horizon_covers_for_true_model_and_not_for_poisson(cli):
    settings = {"num_events": 10_000, "test_ratio": 0.25, "fold_count": 2}
    counts = stcli.train("Hawkes", "hawkes1", settings, kernels=1).evaluate(horizon=10, level=80)["counts"]
    assert counts["windows"] > 200
    assert counts["coverage"] == pytest.approx(counts["expected_coverage"], abs=0.06)
    assert counts["mean_forecast"] == pytest.approx(counts["mean_actual"], rel=0.15)
    stcli.train("Poisson", "hawkes1", settings)
    result = cli("evaluate", "--horizon", 10, "--fail-below", "coverage:60%")
    assert result.code == 3
    assert "90% intervals: coverage" in result.out


def test_evaluate_horizon_with_marks_scores_each_mark():
    counts = train_marked_poisson().evaluate(horizon="6h", split="validation")["counts"]
    assert counts["by_mark"]["mean_actual"] == pytest.approx(counts["mean_actual"] / 2)


@pytest.mark.parametrize(
    ("shares_clock", "expected"),
    [(False, [[1, 0, 2], [2, 1, 3]]), (True, [[2, 0, 3], [3, 0.5, 4], [6, 3.5, 6], [6, 5.5, 6]])],
)
def test_select_windows_tiles_test_period(shares_clock, expected):
    events = make_events([0, 3, 4, 5.5, 8], [0, 0.5])
    origins = np.array([1, 2, 3])
    forecast = EventForecast(None, None, origins=origins, cumulative_hazard=None, fold_indices=np.zeros(3, int))
    windows = select_windows(events, forecast, 2, shares_clock, 0)
    assert np.transpose(windows[1:]).tolist() == expected


@pytest.mark.parametrize(
    ("arguments", "option"),
    [
        ("predict --horizon 0", "--horizon"),
        ("predict --horizon nan", "--horizon"),
        ("predict --horizon soon", "--horizon"),
        ("predict --horizon 7d", "time_unit"),
        ("predict --horizon 1e12", "--horizon"),
        ("predict --horizon 1 --samples 0", "--samples"),
        ("predict --samples 10", "--horizon"),
        ("predict --horizon 1 --split test", "--split"),
        ("predict --horizon 1 --group-by mark", "--group-by"),
        ("predict --horizon 1 --start 0", "--start"),
        ("predict --start nan", "--start"),
        ("predict --plot a.png", "--horizon"),
        ("evaluate --horizon 1000", "--horizon"),
        ("evaluate --horizon 1 --level 0", "--level"),
        ("evaluate --level 90", "--horizon"),
    ],
)
def test_commands_invalid_count_option_exits_2(cli, arguments, option):
    stcli.train("Poisson", write_lines([make_arrival_times()]))
    result = cli(*arguments.split())
    assert result.code == 2
    assert option in result.err.partition("Error: ")[2]


@pytest.mark.parametrize("method", ["predict", "evaluate"])
def test_horizon_on_series_raises(method):
    with pytest.raises(InputError, match="target_length"):
        getattr(stcli.train("Naive", make_frame(make_traffic())), method)(horizon="1d")
