"""Date formats, service days, outlier years, polls and steps."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stcli
from stcli.errors import InputError
from tests.data.tables import assert_series_equal, make_log, make_wide, to_long, write_csv

WIDE = make_wide()
DAILY = make_wide(days=60, freq="D")


@pytest.mark.parametrize("reshape", [pd.DataFrame.reset_index, to_long], ids=["wide", "long"])
@pytest.mark.parametrize("first_hour", [6, 2, 14])
def test_service_day_runs_past_midnight(reshape, first_hour):
    expected = WIDE.shift(first_hour, "h")
    rows = reshape(expected)
    times = rows.pop("time")
    rows["Date"] = (times - pd.Timedelta(hours=6)).dt.date
    rows["Time"] = times.dt.strftime("%H:00-%H:59")
    assert_series_equal(stcli.inspect(write_csv(rows)).data, expected)
    rows["Time"] = [f"{hour + 24 * (hour < 6)}:00" for hour in times.dt.hour]
    assert_series_equal(stcli.inspect(write_csv(rows)).data, expected)


@pytest.mark.parametrize("freq", ["h", "12h"])
def test_descending_rows_are_not_service_days(freq):
    wide = make_wide(freq=freq)
    assert_series_equal(stcli.inspect(wide[::-1]).data, wide)
    assert_series_equal(stcli.inspect(to_long(wide[::-1])).data, wide)


@pytest.mark.parametrize(("year", "key"), [("2023", "start"), ("2025", "end")])
def test_mistyped_year_is_rejected_with_line_numbers(follow_hint, year, key):
    wide = make_wide(days=200)
    text = wide.to_csv().replace("2024-04-04", f"{year}-04-04").replace("2024-04-15", f"{year}-04-15")
    Path("data.csv").write_text(text)
    expected = wide.astype(float)
    expected.loc["2024-04-04"] = expected.loc["2024-04-15"] = np.nan
    assert_series_equal(follow_hint("data.csv", key, r"line 2258.*48 row.*line 2545"), expected)


def test_seasonal_closure_is_not_outlier():
    wide = make_wide(days=700, freq="D")
    assert len(stcli.inspect(wide[wide.index.month.isin(range(4, 11))]).data) == 579


@pytest.mark.parametrize("keys", [{"kind": "events"}, {"slot": "1h"}])
def test_record_at_epoch_is_rejected(follow_hint, keys):
    log = make_log(WIDE[:72])
    path = write_csv(pd.concat([log[:1].assign(time=pd.Timestamp(0)), log]))
    data = follow_hint(path, "start", "line 2.*1970", **keys)
    assert (len(data) if "kind" in keys else data.values.sum()) == len(log)


def test_dates_without_year_require_start():
    wide = make_wide(days=90, freq="D", start="2023-12-15")
    path = write_csv(wide, date_format="%d-%b")
    with pytest.raises(InputError, match="start:"):
        stcli.inspect(path, date_format="%d-%b")
    assert_series_equal(stcli.inspect(path, date_format="%d-%b", start="2023-12-15").data, wide)


@pytest.mark.parametrize("node_header", ["site", "Parkhaus"])
def test_jittered_polls_go_to_nearest_slot(node_header):
    wide = make_wide(freq="30min").between_time("08:00", "16:30")
    rows = to_long(wide).rename(columns={"station": node_header})
    rows["time"] += pd.to_timedelta(np.random.default_rng(0).integers(-240, 240, len(rows)), "s")
    with pytest.raises(InputError, match="set slot"):
        stcli.inspect(rows)
    assert_series_equal(stcli.inspect(rows, slot="30m").data, wide)
    assert_series_equal(stcli.inspect(rows, slot="30m", combine="average").data, wide)


def test_node_on_another_phase_is_named(follow_hint):
    rows = to_long(WIDE)
    rows.loc[rows["station"] == "C", "time"] += pd.Timedelta(minutes=30)
    assert_series_equal(follow_hint(rows, "slot", "C report"), WIDE)


def test_node_with_another_step_is_named(follow_hint):
    quarters = make_wide(freq="15min")
    hours = quarters.resample("h").sum()
    rows = pd.concat([to_long(quarters[["A", "B"]]), to_long(hours[["C"]])])
    assert_series_equal(follow_hint(rows, "slot", "C report"), hours)


@pytest.mark.parametrize("later_format", ["%d-%b-%y", "%Y-%m-%d", "%d/%m/%y"])
def test_mixed_date_formats_are_read(later_format):
    text = DAILY[:40].to_csv(date_format="%d/%m/%Y") + DAILY[40:].to_csv(date_format=later_format, header=False)
    Path("data.csv").write_text(text)
    assert_series_equal(stcli.inspect("data.csv").data, DAILY)


@pytest.mark.parametrize("date_format", ["%d/%m/%y", "%m/%d/%y", "%y/%m/%d"])
def test_two_digit_years_are_read(date_format):
    assert_series_equal(stcli.inspect(write_csv(DAILY, date_format=date_format)).data, DAILY)


def test_integer_times_count_slots_from_start(follow_hint):
    rows = to_long(WIDE).set_axis(["ds", "unique_id", "y"], axis=1).assign(ds=np.tile(np.arange(len(WIDE)) + 1, 3))
    assert_series_equal(follow_hint(write_csv(rows), "start"), WIDE)


@pytest.mark.parametrize(("freq", "period"), [("W", "weekly"), ("MS", "monthly")])
@pytest.mark.parametrize("keys", [{}, {"slot": "1d"}])
def test_weekly_and_monthly_data_is_rejected(freq, period, keys):
    with pytest.raises(InputError, match=period):
        stcli.inspect(make_wide(days=900, freq=freq), keys)


@pytest.mark.slow
@pytest.mark.parametrize("date_format", ["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M"])
def test_run_keeps_order_of_day_and_month(date_format):
    wide = make_wide(days=42)
    run = stcli.train("Naive", write_csv(wide, date_format=date_format))
    latest = write_csv(wide["2024-02-01":], "latest.csv", date_format=date_format)
    assert stcli.load_run(run.path).predict(latest).equals(run.predict())


def test_spreadsheet_time_drift_is_rounded():
    drifted = WIDE.set_axis(WIDE.index - pd.to_timedelta(np.arange(len(WIDE)) // 100, "ms")).rename_axis("time")
    drifted.to_excel("data.xlsx")
    assert_series_equal(stcli.inspect("data.xlsx").data, WIDE)


def test_serial_dates_are_read_in_series_and_events():
    def to_serial(frame):
        return frame.assign(time=((frame["time"] - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)).round(6))

    assert_series_equal(stcli.inspect(write_csv(to_serial(WIDE.reset_index()))).data, WIDE)
    log = make_log(WIDE[:24])
    events = stcli.inspect(write_csv(to_serial(log)), kind="events").data
    np.testing.assert_array_equal(events.get_timestamps(np.arange(len(log))), log["time"])
    assert stcli.inspect("data.csv", kind="events", date_format="number").data.reference_time is None
