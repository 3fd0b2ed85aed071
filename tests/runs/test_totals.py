"""`--group-by` and `--resample`."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stcli
from stcli.errors import InputError
from tests.samples import make_arrival_times, make_frame, make_hourly_counts, make_traffic, write_lines

DAILY = {"group_by": "all", "resample": "1d"}
LINES = {"s0": "red", "s1": "=blue", "s2": "red", "s3": "=blue", "s4": "red"}


def make_table(days=120, seed=0):
    """Return four slots a day at five nodes, which share a random factor for each day."""
    factors = np.random.default_rng(seed).normal(1, 0.05, days).repeat(4)
    return make_frame((make_traffic(days, seed=seed) * factors[:, None]).round()).rename_axis("time")


def make_long_table():
    table = make_table().melt(var_name="station", value_name="count", ignore_index=False).reset_index()
    return table.assign(line=table["station"].map(LINES))


def sum_by_line(table):
    return table["forecast"].astype(float).groupby(table["node"].str[-2:].map(LINES)).sum().to_dict()


@pytest.fixture
def run():
    return stcli.train("HM", make_table(), target_length=8)


@pytest.mark.parametrize("split", [None, "test"])
def test_predict_totals_add_up_to_node_forecasts(run, split):
    nodes = run.predict(split=split)
    by_slot = run.predict(split=split, group_by="all")
    expected = nodes["forecast"].astype(float).groupby([nodes["time"], nodes["step"]]).sum()
    assert by_slot.set_index(["time", "step"])["forecast"].sort_index().tolist() == pytest.approx(expected.tolist())

    nodes = nodes[nodes["time"].dt.hour // 6 == (nodes["step"] - 1) % 4]
    expected = nodes["forecast"].astype(float).groupby([nodes["time"].dt.floor("D"), (nodes["step"] + 3) // 4]).sum()
    daily = run.predict(split=split, **DAILY).set_index(["time", "step"]).sort_index()
    assert daily["forecast"].to_dict() == pytest.approx(expected.to_dict(), rel=1e-12)
    assert daily[["group", "period", "target_count"]].drop_duplicates().to_numpy().tolist() == [["all", "1d", 20]]


@pytest.mark.slow
def test_evaluate_daily_totals_cover_their_level_and_beat_summed_bounds():
    table = make_frame(make_traffic(days=500, node_count=20))
    run = stcli.train("HM", table, target_length=4, origin_stride="1d", test_ratio=0.6, validate_ratio=0.3)
    result = run.evaluate(**DAILY)
    assert result["scored"] == 300
    assert 0.85 <= result["interval"]["coverage"] <= 0.95
    assert result["interval"]["width"] < 0.2 * 80 * run.evaluate()["interval"]["width"]
    rows = run.predict(split="test", level=90, **DAILY)
    assert rows["actual"].between(rows["lower"], rows["upper"]).mean() == pytest.approx(result["metrics"]["coverage"])


def test_predict_total_interval_ignores_own_and_later_actual_values():
    table = make_table()
    changed = table.copy()
    changed.iloc[-20:] *= 3
    first, second = (
        stcli.train("SeasonalNaive", data, target_length=4).predict(split="test", level=90, **DAILY)
        for data in (table, changed)
    )
    assert first[["lower", "upper"]][:-4].equals(second[["lower", "upper"]][:-4])
    assert (second["upper"][-4:] > first["upper"][-4:]).all()


def test_predict_total_interval_equals_back_test_at_same_origin():
    table = make_table()
    run = stcli.train("HM", table, target_length=4)
    expected = run.predict(split="test", level=90, **DAILY).iloc[-1]
    row = run.predict(table[:-4], level=90, **DAILY).iloc[0]
    assert row[["forecast", "lower", "upper"]].tolist() == pytest.approx(
        expected[["forecast", "lower", "upper"]].tolist()
    )


def test_predict_from_within_day_sums_only_whole_days(run, caplog):
    caplog.set_level("INFO")
    table = make_table()[:-1]
    totals = run.predict(table, level=90, **DAILY)
    nodes = run.predict(table)
    assert totals["time"].tolist() == [pd.Timestamp("2024-04-30")]
    assert totals["forecast"][0] == pytest.approx(nodes["forecast"][nodes["step"].between(2, 5)].sum())
    assert totals["lower"][0] < totals["forecast"][0] < totals["upper"][0]
    assert "Omitted 4 step(s)" in caplog.text


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        ({"resample": "3d"}, "target_length:12"),
        ({"resample": "3d", "split": "test"}, "target_length:12"),
        ({"resample": "2d", "input": make_table()[:-1]}, "target_length:9, or give an --input"),
        ({"resample": "1h"}, "no multiple of the 360-minute slots"),
        ({"resample": "18h"}, "must divide the 4 slots of a day"),
        ({"resample": "daily"}, "a duration such as"),
        ({"group_by": "line"}, "nodes_file:FILE"),
        ({"group_by": "line", "nodes_file": "absent.csv"}, "absent.csv"),
    ],
)
def test_predict_invalid_totals_raise(run, options, pattern):
    with pytest.raises(InputError, match=pattern):
        run.predict(**options)


def test_totals_with_few_validation_days_warn_or_calibrate_on_test_split(caplog):
    run = stcli.train("Naive", make_table(40), target_length=4)
    assert run.predict(level=90, **DAILY)["upper"].notna().all()
    assert "only 3 forecasts" in caplog.text
    run = stcli.train("Naive", make_table(40), target_length=4, validate_ratio=0.04)
    assert run.evaluate(**DAILY)["interval"] is None
    with pytest.raises(InputError, match=r"got 1\. Increase validate_ratio"):
        run.predict(split="test", level=90, **DAILY)
    assert run.predict(level=90, **DAILY)["upper"].notna().all()
    assert "only 4 forecasts" in caplog.text


def test_back_test_totals_omit_missing_targets_from_both_sums():
    table = make_table()
    table.iloc[-7:-5, 1] = np.nan
    table.iloc[-16:-12] = np.nan
    run = stcli.train("HM", table, target_length=4, origin_stride="1d")
    nodes = run.predict(split="test").dropna()
    expected = nodes.groupby(nodes["time"].dt.floor("D"))[["forecast", "actual"]].sum()
    totals = run.predict(split="test", **DAILY)
    np.testing.assert_allclose(totals[["forecast", "actual"]], expected, rtol=1e-6)
    assert totals["target_count"].tolist()[-3:] == [20, 18, 20]
    result = run.evaluate(**DAILY)
    assert (result["scored"], result["totals"]) == (11, DAILY | {"incomplete": 1})


@pytest.mark.slow
def test_predict_totals_omit_closed_node_and_skipped_hour():
    table = make_hourly_counts(days=69)
    table.iloc[-24 * 10 :, 0] = np.nan
    run = stcli.train("HM", table, target_length=24, timezone="America/New_York")
    totals = run.predict(start="2024-03-10", **DAILY)
    assert totals["target_count"].tolist() == [2 * 23]
    assert totals["forecast"][0] == pytest.approx(run.predict()["forecast"].sum())


@pytest.mark.parametrize("keys", [{"node_column": "station"}, {"node_column": ["line", "station"]}])
def test_predict_group_by_column_of_data(keys):
    make_long_table().to_csv("counts.csv", index=False)
    run = stcli.train("Naive", "counts.csv", keys)
    if "line" in keys["node_column"]:
        Path("counts.csv").unlink()
    assert run.predict(group_by="line").set_index("line")["forecast"].to_dict() == sum_by_line(run.predict())


@pytest.mark.slow
def test_commands_group_by_column_of_nodes_file(run, cli):
    pd.Series(LINES, name="line").rename_axis("id").to_csv("lines.csv")
    options = ("--group-by", "line", "--resample", "2d", "-p", "nodes_file:lines.csv")
    table = pd.read_csv(io.StringIO(cli("predict", *options).out))
    expected = sum_by_line(run.predict())
    assert table.set_index("line")["forecast"].to_dict() == pytest.approx(
        {"red": expected["red"], "'=blue": expected["=blue"]}
    )
    result = json.loads(cli("evaluate", *options, "--by", "node", "--json", "--plot", "scores.png").out)
    assert [row["node"] for row in result["by"]] == ["red", "=blue"]
    assert "2d totals by line" in cli("evaluate", *options).out


def test_predict_node_without_group_warns_and_with_two_raises(run, caplog):
    Path("lines.csv").write_text("id,line\ns0,red\ns1,red\ns2,\n")
    totals = run.predict(group_by="line", nodes_file="lines.csv").query("step == 1")
    assert totals.set_index("line")["target_count"].to_dict() == {"red": 2, "(none)": 3}
    assert "no line: s2, s3, s4" in caplog.text
    Path("lines.csv").write_text("id,line\ns0,red\ns0,blue\ns1,red\n")
    with pytest.raises(InputError, match="several for s0"):
        run.predict(group_by="line", nodes_file="lines.csv")


@pytest.mark.slow
def test_totals_of_model_with_own_quantiles_get_conformal_intervals():
    run = stcli.train("STBoost", make_table(), target_length=4, loss="pinball", n_estimators=5, refit=True)
    row = run.predict(quantiles=[0.001, 0.5], **DAILY).iloc[0]
    assert row["q0.001"] < row["q0.5"] == pytest.approx(run.predict()["forecast"].sum())
    assert run.evaluate(**DAILY)["interval"]["coverage"] > 0.5


def test_predict_totals_of_format_1_run_add_up_and_have_intervals():
    run = stcli.load_run(shutil.copytree(Path(__file__).parents[1] / "released/v1/HM", "moved"))
    totals = run.predict(group_by="all", level=90)
    assert totals["forecast"].sum() == pytest.approx(run.predict()["forecast"].sum())
    assert totals["forecast"].between(totals["lower"], totals["upper"]).all()
    assert run.evaluate(group_by="all")["interval"]["coverage"] > 0.5


def test_totals_of_event_run_raise():
    run = stcli.train("Poisson", write_lines([make_arrival_times()]))
    with pytest.raises(InputError, match="for a series"):
        run.predict(group_by="all")
