"""Scores, breakdowns, forecast tables and intervals of a run on a series."""

import json

import numpy as np
import pytest

import stcli
from stcli.errors import InputError
from stcli.models import conformal
from tests.samples import (
    make_frame,
    make_hourly_counts,
    make_traffic,
    make_uctb_dict,
    write_pickle,
    write_table,
)

DAILY_WINDOWS = {"trend_len": 0, "period_len": 3}


@pytest.fixture
def run():
    return stcli.train("SeasonalNaive", make_frame(make_traffic()), target_length=2)


@pytest.mark.parametrize(("missing_value", "scored", "mae"), [(0, 2, 7.5), (None, 3, 25 / 3)])
def test_evaluate_zero_is_missing_only_if_declared(missing_value, scored, mae):
    data = make_frame([5] * 36 + [0, 10, np.nan, 20])
    result = stcli.train("Naive", data, missing_value=missing_value).evaluate()
    assert (result["scored"], result["mape_scored"], result["metrics"]["mae"]) == (scored, 2, pytest.approx(mae))


def test_evaluate_by_step_node_and_hour_matches_table(run):
    table = run.predict(split="test").assign(hour=lambda rows: rows["time"].dt.hour)
    for by in ("step", "node", "hour"):
        expected = (table["forecast"] - table["actual"]).abs().groupby(table[by]).mean()
        assert {row[by]: row["mae"] for row in run.evaluate(by=by)["by"]} == pytest.approx(expected.to_dict())


def test_evaluate_metric_threshold_changes_task_and_other_keys_raise(run):
    rescored = run.evaluate(metric_threshold=100)
    assert rescored["task"] != run.evaluate()["task"] == run.summarize()["task"]
    assert rescored["scored"] == (run.predict(split="test")["actual"] > 100).sum()
    for keys in ({"test_ratio": 0.5}, {"metric_threshold": 1e9}):
        with pytest.raises(InputError, match="metric_threshold"):
            run.evaluate(keys)


def test_predict_several_channels_adds_channel_column():
    values = np.stack([make_traffic(), make_traffic(seed=1)], axis=-1)
    table = stcli.train("Naive", write_pickle(make_uctb_dict(values))).predict()
    assert table.pivot(index="node", columns="channel", values="forecast").to_numpy().tolist() == values[-1].tolist()


def test_evaluate_after_data_edit_keeps_stored_scores():
    run = stcli.train("HM", write_table())
    write_table(make_traffic(days=60, seed=1))
    assert stcli.load_run().evaluate()["metrics"].items() >= run.metrics.items()
    assert stcli.train("HM", "counts.csv").summarize()["task"] != run.summarize()["task"]


@pytest.mark.slow
def test_evaluate_intervals_match_bounds_of_predict(cli):
    run = stcli.train("HM", make_frame(make_traffic(days=100)), DAILY_WINDOWS, target_length=2)
    for level, options in ((90, []), (60, ["--level", 60])):
        table = run.predict(split="test", level=level)
        assert list(table)[-4:] == ["forecast", "lower", "upper", "actual"]
        is_covered = table["actual"].between(table["lower"], table["upper"])
        result = json.loads(cli("evaluate", "--json", "--by", "step", *options).out)
        assert (result["interval"]["level"], result["interval"]["coverage"]) == (level, is_covered.mean())
        assert result["interval"]["width"] == pytest.approx((table["upper"] - table["lower"]).mean())
        assert result["interval"]["busiest_coverage"] == is_covered[table["node"] == "s4"].mean()
        assert [row["coverage"] for row in result["by"]] == is_covered.groupby(table["step"]).mean().tolist()
    assert "90% intervals: coverage" in cli("evaluate").out
    assert " intervals" not in cli("evaluate", "--level", 0).out


@pytest.mark.slow
def test_bounds_on_new_input_equal_back_test():
    values = make_traffic(days=100)
    run = stcli.train("HM", make_frame(values), DAILY_WINDOWS)
    last = run.predict(split="test", level=90)[-5:].drop(columns="actual").reset_index(drop=True)
    assert run.predict(make_frame(values[:-1]), level=90, start=last["time"][0]).equals(last)
    assert run.predict(level=90).equals(run.predict(make_frame(values), level=90))
    assert run.predict(make_frame(values[:12]), level=90)["upper"].notna().all()  # the minimum length


@pytest.mark.parametrize("model", ["HM", "GBRT"])
def test_intervals_without_validation_split_are_unavailable(cli, model):
    stcli.train(model, make_frame(make_traffic()), DAILY_WINDOWS, validate_ratio=0)
    assert json.loads(cli("evaluate", "--json").out)["interval"] is None
    for command in ("predict", "evaluate"):
        result = cli(command, "--level", 90)
        assert (result.code, result.out) == (2, "")
        assert "validation split" in result.err


@pytest.mark.parametrize("options", [["--level", 0.9], ["--level", 100], ["--level", 90, "--split", "validation"]])
def test_evaluate_invalid_level_exits_2(cli, options):
    stcli.train("Naive", make_frame(make_traffic()))
    assert cli("evaluate", *options).code == 2


def test_bounds_nodes_starting_late_in_validation_keep_scale():
    table = make_hourly_counts(days=60, node_count=4)
    table.iloc[:-152] = [np.nan, np.nan, 0, np.nan]
    bounds = stcli.train("HM", table).predict(level=90)
    assert len(bounds) == 4
    assert (bounds["upper"] > table.iloc[-24].to_numpy() / 2).all()
    assert (bounds["upper"] < 2 * table.max().to_numpy()).all()


@pytest.mark.slow
@pytest.mark.parametrize("model", ["HM", pytest.param("ARIMA", marks=pytest.mark.slow)])
def test_bounds_are_independent_of_constant_nodes(model):
    table = make_hourly_counts(days=21, node_count=1)
    alone, joined = (
        stcli.train(model, data).predict(level=90) for data in (table, table.assign(constant=7, inactive=0))
    )
    assert joined.loc[0, ["lower", "upper"]].tolist() == pytest.approx(alone.loc[0, ["lower", "upper"]].tolist())


@pytest.mark.slow
def test_bounds_outlier_in_validation_keeps_mean_width():
    table = make_hourly_counts()
    expected = stcli.train("STBoost", table, n_estimators=20).evaluate()["interval"]["width"]
    table.iloc[860, 0] = 2**32 - 1
    width = stcli.train("STBoost", table, n_estimators=20).evaluate()["interval"]["width"]
    assert width == pytest.approx(expected, rel=0.15)


@pytest.mark.slow
def test_bounds_node_starting_in_test_split_follow_first_errors(caplog):
    table = make_hourly_counts()
    table["s0"] = np.where(np.arange(len(table)) < len(table) - 72, np.nan, 20 * table["s0"])
    run = stcli.train("STBoost", table, n_estimators=20)
    rows = run.predict(split="test", level=90).query("node == 's0'").dropna(subset="actual")
    assert rows["lower"].isna().tolist() == [True] * 2 + [False] * 70
    assert rows["actual"].between(rows["lower"], rows["upper"]).mean() >= 0.8
    assert run.evaluate()["interval"]["without_interval"] == 2
    assert "no interval, as too few errors of their node are known: s0" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("day_offset", [0, 70])
def test_bounds_adapt_to_errors_on_input(day_offset):
    table = make_hourly_counts()
    run = stcli.train("HM", table)
    widths = [
        run.predict(factor * table.shift(day_offset, "D"), level=90).eval("upper - forecast").mean()
        for factor in (1, 10)
    ]
    assert 4 < widths[1] / widths[0] < 30


@pytest.mark.slow
def test_bounds_calibrated_on_subsample_keep_coverage(monkeypatch):
    monkeypatch.setattr(conformal, "MAX_CALIBRATION_VALUES", 1000)
    actual = np.random.default_rng(0).normal(50, np.arange(1, 21), (4000, 1, 20))[..., None]
    actual[:1500] = np.nan
    forecast = np.full(actual.shape, 50.0)
    times = np.datetime64("2024-01-01T00") + np.arange(4000)[:, None]
    calibrator = conformal.ConformalCalibrator.calibrate(forecast[:3000], actual[:3000], times[:3000])
    assert len(calibrator.scores) == 250
    bounds = calibrator.compute_bounds(forecast[3000:], actual[3000:], times[3000:], 90)
    assert conformal.score_intervals(*bounds, actual[3000:], None)["coverage"] == pytest.approx(0.9, abs=0.015)
