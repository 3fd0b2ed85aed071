"""The nightly job: an input of only the new days, `predict --plot` and `evaluate --forecast`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stcli
from examples.make_trips import make_trips
from stcli.errors import InputError
from tests.samples import make_frame, make_traffic

TABLE = make_frame(make_traffic(days=80)).rename_axis("time")
PAST = TABLE[:-8]
ACTUAL = TABLE[-8:]
DAILY = {"group_by": "all", "resample": "1d"}


@pytest.fixture
def run():
    return stcli.train("HM", PAST, target_length=4)


def get_errors(forecast):
    return forecast["forecast"].to_numpy(float) - ACTUAL[:4].to_numpy().ravel()


@pytest.mark.parametrize("slot_count", [1, 8, 11])
@pytest.mark.parametrize("options", [{}, {"group_by": "all"}])
def test_predict_only_new_slots_equals_whole_input(run, slot_count, options):
    table = TABLE[: len(PAST) + min(slot_count, 8)]
    expected = run.predict(table, level=90, **options)
    pd.testing.assert_frame_equal(run.predict(table[-slot_count:], level=90, **options), expected)


def test_predict_input_after_gap_warns_within_day_and_raises_beyond(run, caplog):
    table = TABLE.copy()
    table.iloc[-8:-6] = np.nan
    assert run.predict(ACTUAL[2:]).equals(run.predict(table))
    assert "2 slot(s) from 2024-03-19 00:00 are missing" in caplog.text
    with pytest.raises(InputError, match="all slots from 2024-03-19 00:00"):
        run.predict(ACTUAL[4:])


@pytest.mark.slow
def test_new_records_count_zero_at_absent_station_and_in_quiet_hours():
    trips = make_trips(days=22)
    is_new = trips["Start Time"] >= "2024-01-22"
    trips = trips[~is_new | ((trips["Start Station ID"] != "000") & (trips["Start Time"].dt.hour >= 2))]
    is_new = is_new[trips.index]
    run = stcli.train("Naive", trips[~is_new], slot="1h", target_length=24)
    assert run.predict(trips[is_new]).equals(run.predict(trips))
    totals = run.predict(**DAILY)
    result = stcli.score_forecast(run, totals, trips[is_new])
    assert result["metrics"]["bias"] == totals["forecast"][0] - is_new.sum()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["f.csv", "f.json", "f.parquet", "stdout.json"])
def test_evaluate_forecast_reads_each_format(run, cli, name):
    ACTUAL.to_csv("actual.csv")
    options = ("--level", "80", "--level", "95", "--quantiles", ",".join(f"0.{digit}" for digit in range(1, 10)))
    if name == "stdout.json":
        Path(name).write_text(cli("predict", *options, "--json").out)
    else:
        cli("predict", *options, "-o", name)
    result = json.loads(cli("evaluate", "--forecast", name, "--input", "actual.csv", "--level", "80", "--json").out)
    expected = run.predict(level=80)
    actual = ACTUAL[:4].to_numpy().ravel()
    assert result["metrics"]["mae"] == pytest.approx(np.abs(get_errors(expected)).mean())
    assert result["metrics"]["wql"] > 0
    assert result["interval"] == {
        "level": 80,
        "coverage": ((expected["lower"] <= actual) & (actual <= expected["upper"])).mean(),
        "width": pytest.approx((expected["upper"] - expected["lower"]).mean()),
    }


@pytest.mark.parametrize("options", [{}, DAILY])
def test_score_forecast_of_back_test_equals_evaluate(run, options):
    result = stcli.score_forecast(run, run.predict(split="test", level=90, **options), PAST, level=90, by="day")
    expected = run.evaluate(by="day", **options)
    for name in ("rmse", "smape", "winkler", "coverage"):
        assert result["metrics"][name] == pytest.approx(expected["metrics"][name])
    assert {row["day"]: row["mae"] for row in result["by"]} == pytest.approx(
        {row["day"]: row["mae"] for row in expected["by"]}
    )


def test_score_forecast_level_comes_from_headers_or_is_unknown(run):
    result = stcli.score_forecast(run, run.predict(level=80), ACTUAL)
    assert (result["interval"]["level"], result["metrics"]["winkler"]) == (None, None)
    assert stcli.score_forecast(run, run.predict(level=[50, 80]), ACTUAL)["interval"]["level"] == 80
    assert stcli.score_forecast(run, run.predict(level=[90, 99]), ACTUAL)["interval"]["level"] == 90
    with pytest.raises(InputError, match="--level 95 needs"):
        stcli.score_forecast(run, run.predict(level=[50, 80]), ACTUAL, level=95)


def test_score_forecast_with_missing_actual_values_skips_rows_and_totals(run, caplog):
    actual = ACTUAL.copy()
    actual.iloc[0, 0] = np.nan
    forecast = run.predict()
    result = stcli.score_forecast(run, forecast, actual[:3])
    assert (result["scored"], result["unscored"]) == (14, 6)
    assert "6 of the 20 rows" in caplog.text
    with pytest.raises(InputError, match="A total needs target_count observations"):
        stcli.score_forecast(run, run.predict(**DAILY), actual)
    result = stcli.score_forecast(run, forecast, actual, **DAILY)
    assert (result["scored"], result["metrics"]["bias"]) == (1, pytest.approx(get_errors(forecast)[1:].sum()))
    with pytest.raises(InputError, match="covers no period"):
        stcli.score_forecast(run, forecast, actual[:3], **DAILY)


@pytest.mark.parametrize(
    ("change", "pattern"),
    [
        (lambda table: table.drop(columns="forecast"), "no column forecast"),
        (lambda table: table.drop(columns="node"), "with a column node"),
        (lambda table: table.drop(columns="upper"), "no column upper"),
        (lambda table: table.assign(forecast=np.nan), "not a finite forecast"),
        (lambda table: table.assign(step=0), "in step is not an integer"),
        (lambda table: table.assign(upper=0), "in upper lies below lower"),
        (lambda table: table.assign(node="x" + table["node"]), "Name the run that issued it"),
        (lambda table: table.assign(time=table["time"] + pd.Timedelta("1h")), "not the start of a slot"),
        (lambda table: table.assign(time=table["time"] + pd.Timedelta("9D")), "nothing to score"),
        (lambda table: pd.concat([table, table[:1]], ignore_index=True), "the same target"),
    ],
)
def test_score_forecast_invalid_table_raises(run, change, pattern):
    with pytest.raises(InputError, match=pattern):
        stcli.score_forecast(run, change(run.predict(level=90)), ACTUAL)


@pytest.mark.parametrize("text", ["", "[]", "[1]", '{"run": 1}', "[{}]"])
def test_score_forecast_invalid_json_raises(run, text):
    Path("f.json").write_text(text)
    with pytest.raises(InputError, match=r"f\.json"):
        stcli.score_forecast(run, "f.json", ACTUAL)


@pytest.mark.slow
def test_evaluate_forecast_glob_of_grouped_totals_applies_gates(run, cli):
    Path("lines.csv").write_text("id,line\ns0,=a\ns1,=a\ns2,007\ns3,007\ns4,007\n")
    ACTUAL.to_csv("actual.csv")
    ACTUAL[:4].to_csv("first_day.csv")
    options = ("--group-by", "line", "--resample", "1d", "-p", "nodes_file:lines.csv", "--level", "90")
    cli("predict", *options, "-o", "night1.csv")
    cli("predict", *options, "--input", "first_day.csv", "-o", "night2.csv")
    command = ("evaluate", "--forecast", "night*.csv", "--input", "actual.csv", "-p", "nodes_file:lines.csv")
    assert "1d totals by line: 4 values scored" in cli(*command, "--plot", "scores.png").out
    assert cli(*command, *options, "--fail-above", "wape:20%").code == 0
    assert cli(*command, "--fail-above", "wape:0.01%").code == 3
    assert "other totals" in cli(*command, "--group-by", "all").err
    assert "require each other" in cli(*command[:3]).err


@pytest.mark.slow
def test_predict_plot_draws_history_last_week_and_band(run, cli, monkeypatch):
    figures = []
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda figure, path: (figures.append(figure), path.touch()))
    ACTUAL.to_csv("new.csv")
    result = cli("predict", "--input", "new.csv", "--plot", "tomorrow.png")
    assert result.out.startswith("time,node,step,forecast\n")
    axes = figures[0].axes[0]
    actual, last_week, forecast = (line.get_ydata() for line in axes.lines)
    expected = run.predict(TABLE, level=90).query("node == 's4'")
    assert axes.get_title("left") == "s4"
    assert actual[:-4].tolist() == TABLE["s4"][-14:].tolist()
    assert last_week[-4:].tolist() == TABLE["s4"][-28:-24].tolist()
    assert forecast[-4:].tolist() == expected["forecast"].tolist()
    assert set(axes.collections[0].get_paths()[0].vertices[:, 1]) == {*expected["lower"], *expected["upper"]}
    assert cli("predict", "--plot", "tomorrow.txt").code == 2
