"""Scoring another tool's forecast: `evaluate --predictions`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stcli
from examples.make_trips import make_trips
from stcli.errors import InputError
from tests.samples import (
    make_frame,
    make_traffic,
)

TABLE = make_frame(make_traffic()).rename(columns={"s0": "=A1"}).rename_axis("time")


@pytest.mark.slow
@pytest.mark.parametrize("file", ["external.csv", "external.parquet"])
def test_score_predictions_exported_back_test_matches_run(cli, file):
    TABLE.to_csv("t.csv")
    run = stcli.train("HM", "t.csv", target_length=3)
    cli("predict", "--split", "test", "-o", file)
    result = json.loads(cli("evaluate", "--predictions", file, "-d", "t.csv", "-p", "target_length:3", "--json").out)
    assert (result["model"], result["task"]) == ("external", run.summarize()["task"])
    assert {name: result["metrics"][name] for name in run.metrics} == pytest.approx(run.metrics, rel=1e-5)
    assert set(stcli.compare(by="step").groupby("task")["model"].agg(tuple).item()) == {"HM", "external"}
    for command in (("compare",), ("evaluate", "--by", "node"), ("predict", "--split", "test"), ("list", "runs")):
        assert cli(*command).code == 0
    assert "no model" in cli("predict").err


def test_score_predictions_wide_and_cutoff_tables_join_by_time_and_id():
    naive = stcli.train("Naive", TABLE, target_length=2).predict(split="test").sample(frac=1, random_state=0)
    cutoff = naive["time"] - naive["step"] * pd.Timedelta("6h")
    external = pd.DataFrame(
        {"unique_id": naive["node"], "ds": naive["time"], "cutoff": cutoff, "y": 0, "AutoETS": naive["forecast"]}
    )
    assert stcli.score_predictions(external, TABLE, target_length=2).metrics == stcli.load_run(model="Naive").metrics
    wide = stcli.score_predictions(TABLE.shift().iloc[:, ::-1], TABLE, model="Yesterday")
    assert (wide.record.model, wide.metrics) == ("Yesterday", stcli.train("Naive", TABLE).metrics)


@pytest.mark.parametrize(
    ("corrupt_table", "keys", "pattern"),
    [
        (lambda table: table[:-1], {}, "no finite forecast for 1 of the test targets.*s4 at 2024-01-30 18:00"),
        (lambda table: table.assign(forecast=np.inf), {}, "no finite forecast for 60"),
        (lambda table: pd.concat([table, table[:1]]), {}, "row 1 and .*row 61 forecast the same"),
        (lambda table: table.assign(step=2), {}, "target_length"),
        (lambda table: table.drop(columns="step"), {"target_length": 2}, "needs a column step"),
        (lambda table: table.assign(time=table["time"] + pd.Timedelta("1h")), {}, "not the start of a slot"),
        (lambda table: table, {"lr": 1}, "lr is no key of the data or the task"),
    ],
)
def test_score_predictions_invalid_table_raises_and_stores_no_run(corrupt_table, keys, pattern):
    with pytest.raises(InputError, match=pattern):
        stcli.score_predictions(corrupt_table(stcli.train("Naive", TABLE).predict(split="test")), TABLE, keys)
    assert len(stcli.compare()) == 1


def test_score_predictions_missing_target_needs_no_forecast():
    table = TABLE.copy()
    table.iloc[-1, 0] = np.nan
    assert stcli.score_predictions(table + 1, table).metrics["mae"] == 1


@pytest.mark.slow
def test_score_predictions_tied_events_join_by_time(cli):
    make_trips(days=1, per_day=3000).to_csv("log.csv")
    run = stcli.train("Poisson", "log.csv")
    cli("predict", "--split", "test", "-o", "forecast.csv")
    external = stcli.score_predictions("forecast.csv", "log.csv", kind="events")
    assert (external.metrics["mnll"], external.metrics["mae"]) == (None, pytest.approx(run.metrics["mae"]))
    table = pd.read_csv("forecast.csv").assign(log_density=-2)
    assert stcli.score_predictions(table, "log.csv", kind="events").evaluate()["metrics"]["mnll"] == 2
    assert stcli.compare()["task"].nunique() == 1
    with pytest.raises(InputError, match="no forecast for 1 of"):
        stcli.score_predictions(table[:-1], "log.csv", kind="events")


def test_score_predictions_array_in_any_container_matches_run():
    run = stcli.train("HM", TABLE, target_length=3)
    forecast = run.load_forecast("test")
    np.save("squeezed.npy", forecast.values[..., 0])
    np.savez("single.npz", forecast.values)
    np.savez_compressed("named.npz", prediction=forecast.values, target=forecast.actual, inputs=[0])
    for source in (forecast.values, "squeezed.npy", "single.npz", "named.npz", run.path / "test_forecasts.npz"):
        assert stcli.score_predictions(source, TABLE, target_length=3).metrics == pytest.approx(run.metrics, rel=1e-5)


@pytest.mark.parametrize(
    ("arrays", "pattern"),
    [
        ({"forecast": np.ones((5, 12))}, r"\(5, 12\), expected \(origin, step, node, channel\) = \(12, 1, 5, 1\)"),
        ({"forecast": np.ones(60)}, "expected"),
        ({"forecast": np.ones((12, 5)), "q0.1": np.ones(3)}, "q0.1 in f.npz has the shape"),
        ({"forecast": np.full((12, 5), np.nan)}, "no finite forecast for 60"),
        ({"forecast": np.full((12, 5), 1e300)}, "no finite forecast for 60"),
        ({"forecast": np.full((12, 5), "1")}, "array of numbers"),
        ({"forecast": np.ones((12, 5), object)}, "pickled"),
        ({"a": np.ones((12, 5)), "b": np.ones((12, 5))}, "one array named forecast"),
        ({}, "one array named forecast"),
    ],
)
def test_score_predictions_invalid_array_raises_and_stores_no_run(arrays, pattern):
    np.savez("f.npz", **arrays)
    with pytest.raises(InputError, match=pattern):
        stcli.score_predictions("f.npz", TABLE)
    assert not list(Path().glob("runs/*/run.json"))


def test_score_predictions_shifted_targets_in_archive_warn(caplog):
    np.savez("aligned.npz", forecast=TABLE[-12:], target=TABLE[-12:])
    np.savez("shifted.npz", forecast=TABLE[-12:], target=TABLE[-13:-1])
    for path in ("aligned.npz", "shifted.npz"):
        stcli.score_predictions(path, TABLE)
        assert ("differs from the task's values" in caplog.text) == (path == "shifted.npz")


def test_evaluate_predictions_seeds_of_one_label_share_row(cli):
    TABLE.to_csv("t.csv")
    command = ("evaluate", "-d", "t.csv", "--predictions")
    for seed, error in ((0, 1), (1, 9), (1, 3)):
        np.save(f"error{error}.npy", TABLE[-12:] + error)
        assert cli(*command, f"error{error}.npy", "-m", "Net", "--seed", seed).code == 0
    assert cli(*command, "error9.npy", "-m", "Net").code == 0
    assert stcli.compare()[["n", "mae"]].to_numpy() == pytest.approx(np.array([[2, 2], [1, 9]]))
    for options in (["--seed", "0"], ["-m", "Net", "--seed", "-1"]):
        assert cli(*command, "error1.npy", *options).code == 2


def make_quantile_table(offsets):
    """Return a long table with the error 1, and with the actual value plus each of `offsets` by column name."""
    table = TABLE[-12:].melt(var_name="node", value_name="y", ignore_index=False).reset_index()
    return table.assign(Model=table["y"] + 1, **{name: table["y"] + offset for name, offset in offsets.items()})


@pytest.mark.parametrize(
    "names", [("q0.05", "q0.95"), ("0.05", "0.95"), ("lower_90", "Upper 90"), ("Model-lo-90", "Model-hi-90")]
)
def test_evaluate_predictions_interval_columns_are_scored(cli, names):
    TABLE.to_csv("t.csv")
    make_quantile_table(dict(zip(names, (1, 3), strict=True))).to_csv("f.csv", index=False)
    metrics = json.loads(cli("evaluate", "--predictions", "f.csv", "-d", "t.csv", "--json").out)["metrics"]
    expected = {"mae": 1, "coverage": 0, "winkler": 2 + 20 * 1, "wql": None}
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=1e-3)


def test_evaluate_predictions_plain_bounds_take_level_option(cli):
    TABLE.to_csv("t.csv")
    make_quantile_table({}).to_csv("point.csv", index=False)
    make_quantile_table({"lower": 1, "upper": 3}).to_csv("bounds.csv", index=False)
    command = ("evaluate", "-d", "t.csv", "--json", "--predictions")
    assert cli(*command, "point.csv", "--level", "80").code == 2
    assert not list(Path().glob("runs/*/run.json"))
    assert "--level" in cli(*command, "bounds.csv").err
    metrics = json.loads(cli(*command, "bounds.csv", "--level", "80").out)["metrics"]
    assert metrics["winkler"] == pytest.approx(2 + 10 * 1, abs=1e-3)


def test_score_predictions_stacked_deciles_give_wql():
    actual = TABLE[-12:].to_numpy()
    levels = np.arange(1, 10, dtype=np.float32) / 10
    np.savez("f.npz", forecast=actual, quantiles=np.repeat(1.1 * actual[..., None], 9, -1), quantile_levels=levels)
    assert stcli.score_predictions("f.npz", TABLE).evaluate()["metrics"]["wql"] == pytest.approx(0.1, abs=1e-5)
    np.savez("f.npz", forecast=actual, quantiles=actual[..., None], quantile_levels=levels)
    with pytest.raises(InputError, match="quantile_levels"):
        stcli.score_predictions("f.npz", TABLE)


def test_score_predictions_crossing_quantiles_are_sorted_with_warning(caplog):
    forecast = stcli.score_predictions(make_quantile_table({"q0.9": -2, "q0.1": 2}), TABLE).load_forecast("test")
    assert forecast.quantile_levels == (0.1, 0.9)
    assert np.allclose(forecast.quantiles - forecast.actual[..., None], [-2, 2], atol=1e-3)
    assert "cross at 60 of 60" in caplog.text


def test_score_predictions_missing_quantile_scores_only_point_forecast(caplog):
    table = make_quantile_table({"lower_90": -1, "upper_90": 1})
    table.loc[0, "lower_90"] = np.nan
    assert stcli.score_predictions(table, TABLE).evaluate()["metrics"]["coverage"] is None
    assert "lacks a finite quantile for 1 " in caplog.text


def test_score_predictions_without_point_forecast_uses_median():
    table = make_quantile_table({"0.1": -1, "0.5": 2, "0.9": 3}).drop(columns="Model")
    np.savez("f.npz", **{"q0.5": TABLE[-12:] + 2, "q0.9": TABLE[-12:] + 3})
    for source in (table, "f.npz"):
        assert stcli.score_predictions(source, TABLE).metrics["mae"] == pytest.approx(2)


@pytest.mark.parametrize("names", [["A-lo-80", "B-lo-80"], ["lower_100"], ["lower_0.8"], ["q0.0"]])
def test_score_predictions_invalid_quantile_name_raises(names):
    with pytest.raises(InputError, match=names[-1]):
        stcli.score_predictions(make_quantile_table(dict.fromkeys(names, 0)), TABLE)


def test_score_predictions_wide_table_keeps_node_ids_that_look_like_quantiles():
    table = TABLE.set_axis(["0.1", "0.5", "q0.9", "lower_80", "upper_80"], axis=1)
    assert stcli.score_predictions(table + 1, table).metrics["mae"] == pytest.approx(1)


@pytest.mark.slow
def test_evaluate_predictions_exported_quantiles_match_run(cli):
    make_frame(make_traffic(days=200)).to_csv("t.csv")
    task = ("-d", "t.csv", "-p", "target_length:2,fold_count:2,fold_length:7d,origin_stride:1d")
    assert cli("train", "-m", "HM", *task).code == 0
    expected = json.loads(cli("evaluate", "--json").out)["metrics"]
    levels = "0.05,0.1,0.2,0.3,0.4,0.5,0.6,0.7,0.8,0.9,0.95"
    assert cli("predict", "--split", "test", "--quantiles", levels, "-o", "f.csv").code == 0
    result = cli("evaluate", "--predictions", "f.csv", *task, "--by", "fold", "--json")
    assert None not in expected.values()
    assert json.loads(result.out)["metrics"] == pytest.approx(expected)
