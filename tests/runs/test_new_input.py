"""`predict --input`, and the nodes and weekdays that are in service."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stcli
from examples.make_trips import make_trips
from stcli.errors import InputError
from tests.samples import (
    make_frame,
    make_hourly_counts,
    make_traffic,
    make_uctb_dict,
    write_pickle,
)

TABLE = make_frame(make_traffic(days=70)).rename_axis("time")
FEW_TREES = {"n_estimators": 5}


@pytest.fixture
def run():
    return stcli.train("SeasonalNaive", make_frame(make_traffic()), target_length=2)


def list_weekdays(table):
    return table["time"].dt.day_name().str[:3].unique().tolist()


def test_predict_input_joins_by_id_and_logs_unmatched_nodes(run, caplog):
    latest = make_frame(make_traffic(days=8, seed=1), start="2025-03-01")
    table = run.predict(latest[["s4", "s2", "s1", "s0"]].assign(unseen=1), start="2025-03-09")
    first = table[table["step"] == 1]
    assert dict(zip(first["node"], first["forecast"], strict=True)) == latest.drop(columns="s3").iloc[4].to_dict()
    assert set(first["time"]) == {pd.Timestamp("2025-03-09")}
    assert "no observation: s3" in caplog.text
    assert "not trained on them: unseen" in caplog.text


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        ({"input": make_frame(make_traffic(days=6))}, "reads the last 28"),
        ({"input": make_frame(make_traffic(), freq="1h")}, "24 slots of 60 minutes"),
        ({"input": make_frame(make_traffic()).add_prefix("x")}, "none of the run's nodes"),
        ({"start": "2024-02-01"}, "begins at 2024-01-31"),
        ({"start": "01/31/2024"}, "such as"),
    ],
)
def test_predict_incompatible_input_or_start_raises(run, options, pattern):
    with pytest.raises(InputError, match=pattern):
        run.predict(**options)


@pytest.mark.slow
def test_predict_moved_run_needs_only_latest_weeks(cli):
    TABLE[:200].to_csv("counts.csv")
    shutil.move(stcli.train("HM", "counts.csv", target_length=2).path, "elsewhere")
    Path("counts.csv").unlink()
    latest = TABLE[-112:].iloc[:, ::-1].drop(columns="s1").rename(columns={"s0": "S0"}).assign(new=1, s4=np.nan)
    latest.to_csv("latest.csv", sep=";")
    result = cli("predict", "elsewhere", "--input", "latest.csv", "--start", "2024-03-11")
    table = pd.read_csv(io.StringIO(result.out)).query("step == 1")
    assert (table["node"].tolist(), set(table["time"])) == (["s0", "s2", "s3"], {"2024-03-11 00:00:00"})
    assert table["forecast"].tolist() == TABLE[-112::28][["s0", "s2", "s3"]].mean().tolist()
    assert "no observation: s1, s4" in result.err
    assert "not trained on them: new" in result.err

    assert cli("predict", "elsewhere", "--input", "latest.csv", "--start", "2024-03-12").code == 2
    latest[40:].to_csv("latest.csv")
    assert "has 72 slots, but the model reads the last 112" in cli("predict", "elsewhere", "--input", "latest.csv").err


@pytest.mark.slow
def test_predict_accepts_only_reader_keys_with_input(cli):
    run = stcli.train("Naive", TABLE)
    TABLE[-3:].to_csv("rows.csv", index=False)
    assert run.predict("rows.csv", start=None, overrides={"start": TABLE.index[-3], "slot": "6h"}).equals(run.predict())
    assert cli("predict", "--input", "rows.csv", "-p", "start:2025-01-01,slot:6h").out.count("2025-01-01 18:00") == 5
    for arguments in (("--input", "rows.csv", "-p", "target_length:2"), ("-p", "slot:6h")):
        assert "cannot change a finished run" in cli("predict", *arguments).err


def test_predict_grid_input_without_one_station_sums_records():
    records = make_trips()
    run = stcli.train("Naive", records, slot="1d", grid="2x1")
    latest = records[(records["Start Time"] >= "2024-01-21") & (records["Start Station ID"] != "000")]
    assert run.predict(latest)["forecast"].sum() == len(latest)


@pytest.mark.slow
def test_predict_covariates_come_from_file_or_run_or_are_imputed(caplog):
    rain = np.random.default_rng(0).random(len(TABLE))
    table = TABLE.mul(1 + np.roll(rain, 1), axis=0)
    pd.DataFrame({"rain": rain}, TABLE.index).to_csv("weather.csv")
    run = stcli.train("STBoost", table[:250], FEW_TREES, covariates_file="weather.csv")
    with_covariates = run.predict(table)
    shutil.move("weather.csv", "moved.csv")
    assert run.predict(table, covariates_file="moved.csv").equals(with_covariates)
    assert run.predict(table[:250]).equals(run.predict())
    assert "unknown" not in caplog.text
    without_covariates = run.predict(table)["forecast"]
    assert "2024-03-10 18:00 are unknown" in caplog.text
    assert np.isfinite(without_covariates).all()
    assert not np.allclose(without_covariates, with_covariates["forecast"])


@pytest.mark.slow
def test_predict_unusable_covariate_file_raises_unless_outdated():
    weather = pd.DataFrame({"rain": np.random.default_rng(0).random(len(TABLE))}, TABLE.index)
    weather[:100].to_csv("weather.csv")
    run = stcli.train("Naive", TABLE[:100], covariates_file="weather.csv")
    assert len(run.predict(TABLE[-50:])) == 5
    with pytest.raises(InputError, match=r"typo\.csv"):
        run.predict(TABLE, covariates_file="typo.csv")
    weather.tz_localize("UTC").to_csv("weather.csv")
    with pytest.raises(InputError, match="timezone"):
        run.predict(TABLE)


@pytest.mark.slow
def test_predict_input_without_covariates_uses_stored_ones():
    city = write_pickle(
        make_uctb_dict(make_traffic(days=70), ExternalFeature={"Weather": make_traffic(days=70, seed=1)})
    )
    run = stcli.train("STBoost", city, FEW_TREES)
    assert run.predict(TABLE).equals(run.predict())


@pytest.mark.slow
def test_predict_deleted_holiday_file_uses_stored_dates():
    Path("holidays.txt").write_text("2024-03-11\n2024-02-05\n")
    table = TABLE.mul(np.where(TABLE.index.day_of_week < 5, 1, 0.2), axis=0)
    run = stcli.train("STBoost", table, FEW_TREES, holidays="holidays.txt")
    without_holidays = stcli.train("STBoost", table, FEW_TREES)
    Path("holidays.txt").unlink()
    assert run.predict(table).equals(run.predict())
    assert run.predict()["forecast"].sum() < 0.6 * without_holidays.predict()["forecast"].sum()


@pytest.mark.parametrize("model", ["HM", "Naive"])
def test_predict_unobserved_node_is_logged_and_omitted(model, caplog):
    run = stcli.train(model, make_hourly_counts().assign(s1=np.nan))
    assert run.predict(level=90)["node"].tolist() == ["s0", "s2"]
    assert "they have no observation: s1" in caplog.text
    assert set(run.predict(split="test")["node"]) == {"s0", "s2"}


def test_predict_unobserved_channel_is_omitted(caplog):
    values = np.stack([make_traffic(days=60)] * 2, axis=-1)
    values[:, 1, 1] = np.nan
    np.save("values.npy", values)
    table = stcli.train("Naive", "values.npy", start="2024-01-01", slot="6h").predict()
    assert table.groupby("node").size().tolist() == [2, 1, 2, 2, 2]
    assert "1 (channel 1)" in caplog.text


@pytest.mark.parametrize("model", ["HM", "Naive"])
@pytest.mark.parametrize(
    ("inactive_days", "keys", "is_forecast"),
    [(22, {}, False), (3, {}, True), (3, {"closed_after": 2}, False), (10, {"closed_after": None}, True)],
)
def test_predict_inactive_node_is_omitted_after_closed_after(model, inactive_days, keys, is_forecast, caplog):
    table = make_hourly_counts()
    table.iloc[-24 * inactive_days :, 0] = np.nan
    run = stcli.train(model, table, keys)
    assert ("s0" in run.predict()["node"].tolist()) == is_forecast
    assert ("closed_after:" in caplog.text) != is_forecast


def test_predict_node_is_omitted_on_weekday_without_service(caplog):
    table = make_frame(make_traffic(days=68, slots_per_day=1), "1D")
    table.loc[table.index.day_of_week == 6, "s1"] = np.nan
    run = stcli.train("Naive", table, target_length=3)
    for forecast in (run.predict(), run.predict(table[-3:])):
        assert list_weekdays(forecast) == ["Sat", "Sun", "Mon"]
        assert list_weekdays(forecast.query("node == 's1'")) == ["Sat", "Mon"]
    assert "weekday: s1" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("has_blank_rows", [False, True])
@pytest.mark.parametrize(
    ("model", "keys"),
    [
        ("HM", {}),
        ("SeasonalNaive", {}),
        ("XGBoost", {}),
        ("STBoost", {"n_estimators": 20}),
        pytest.param("STID", {"max_epoch": 2, "profile_by": "weekday"}, marks=pytest.mark.slow),
    ],
)
def test_predict_skips_weekdays_without_rows(model, keys, has_blank_rows):
    days = pd.bdate_range("2023-01-02", "2023-06-30")
    table = pd.DataFrame(np.outer(100 * (1 + days.day_of_week), [1.0, 2.0]), days, ["a", "b"])
    run = stcli.train(model, table.asfreq("1D") if has_blank_rows else table, keys, target_length=3, refit=True)
    forecast = run.predict(start="2023-07-03").query("node == 'a'")
    assert list_weekdays(forecast) == ["Mon", "Tue", "Wed"]
    assert forecast["forecast"].tolist() == pytest.approx([100, 200, 300], abs=10)
    assert list_weekdays(run.predict(table[:-1], start="2023-06-30")) == ["Fri", "Mon", "Tue"]


def test_predict_after_last_service_hour_starts_next_service_day(caplog):
    table = make_hourly_counts(days=42)
    service_hours = table[(table.index.day_of_week < 6) & (table.index.hour >= 6)]
    run = stcli.train("HM", service_hours)
    assert run.predict()["time"].unique().tolist() == [pd.Timestamp("2024-02-12 06:00")]
    assert run.predict(table[table.index.hour >= 6]).equals(run.predict())
    assert "on weekdays for which the run has no slot" in caplog.text
    assert stcli.inspect(service_hours).facts["missing"] == 0


@pytest.mark.parametrize(("missing_slot_count", "missing_node_count"), [(168, 3), (1, 3), (30, 2), (24 * 9, 2)])
def test_predict_input_with_missing_latest_slots_raises(missing_slot_count, missing_node_count):
    table = make_hourly_counts(days=49)
    run = stcli.train("HM", table[: 24 * 42])
    table.iloc[-missing_slot_count:, :missing_node_count] = np.nan
    with pytest.raises(
        InputError, match=f"stale.*last reported at {table.index[-missing_slot_count - 1]:%Y-%m-%d %H:%M}"
    ):
        run.predict(table, start="2024-02-19")
    assert len(run.predict(table[:-missing_slot_count])) == 3


def test_predict_training_data_with_missing_latest_slots_raises():
    table = make_hourly_counts()
    table.iloc[-5:] = np.nan
    with pytest.raises(InputError, match="stale"):
        stcli.train("HM", table).predict()


@pytest.mark.slow
def test_predict_input_ending_before_training_data_warns(caplog):
    table = make_hourly_counts()
    run = stcli.train("HM", table)
    run.predict(table)
    run.predict(table[:768], start="2024-02-02")
    assert "run's past" not in caplog.text
    assert run.predict(table[:768], level=90)["upper"].notna().all()
    assert "run's past: it begins at 2024-02-02 00:00" in caplog.text


def test_predict_records_for_run_on_values_needs_shape():
    run = stcli.train("Naive", make_hourly_counts(), slot="1h")
    times = pd.date_range("2024-02-12", periods=300, freq="7min")
    records = pd.DataFrame({"time": times, "station": np.resize(["s0", "s1", "s2"], 300)})
    with pytest.raises(InputError, match="shape:records"):
        run.predict(records)
    assert len(run.predict(records, shape="records")) == 3
