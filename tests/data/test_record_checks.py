"""Partial slots, duplicates and outages in logs."""

import numpy as np
import pandas as pd
import pytest

import stcli
from tests.data.tables import assert_series_equal, make_log, make_wide, write_csv

WIDE = make_wide()
LOG = make_log(WIDE)


def read_log(data, **keys):
    return stcli.inspect(data, {"slot": "1h"} | keys).data


def select_rows(start, stop):
    return LOG[(LOG["time"] >= start) & (LOG["time"] < stop)]


def test_partial_first_and_last_slots_are_dropped():
    log = select_rows("2024-01-02 10:40", "2024-01-19 08:05")
    assert_series_equal(read_log(log), WIDE["2024-01-02 11:00":"2024-01-19 07:00"])
    assert_series_equal(read_log(log, slot="1d"), WIDE["2024-01-03":"2024-01-18"].resample("D").sum())


def test_start_and_end_keep_partial_slots():
    log = select_rows("2024-01-02 10:40", "2024-01-19 08:05")
    assert read_log(log, start="2024-01-02 10:00", end="2024-01-19 09:00").values.sum() == len(log)


def test_daily_slots_are_complete_when_every_day_closes_early():
    log = LOG[LOG["time"].dt.hour.between(6, 17)]
    assert read_log(log, slot="1d").values.sum() == len(log)


def test_predict_ignores_partial_last_slot():
    run = stcli.train("Naive", LOG, slot="1h")
    forecast = run.predict(select_rows("2024", "2024-01-19 08:05"))
    assert forecast.equals(run.predict(select_rows("2024", "2024-01-19 08:00")))
    assert forecast["forecast"].tolist() == WIDE.loc["2024-01-19 07:00"].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("has_ids", [True, False])
@pytest.mark.parametrize("is_one_file", [True, False])
def test_overlapping_exports_count_once(has_ids, is_one_file):
    log = LOG.assign(ride_id=[f"R{index}" for index in LOG.index]) if has_ids else LOG
    exports = [log[log["time"] < "2024-01-15"], log[log["time"] >= "2024-01-08"], log[log["time"] >= "2024-01-12"]]
    for index, export in enumerate([pd.concat(exports)] if is_one_file else exports):
        write_csv(export, f"export-{index}.csv")
    assert_series_equal(read_log("export-*.csv"), WIDE)
    assert len(stcli.inspect("export-*.csv", kind="events").data) == len(LOG)


def test_repeated_record_id_counts_once_in_any_order():
    log = LOG.assign(trip_id=LOG.index + 1000)
    assert_series_equal(read_log(pd.concat([log, log[5:8]]).sample(frac=1, random_state=0)), WIDE)


@pytest.mark.parametrize("resolution", ["s", "min", "15min"])
def test_distinct_records_of_one_period_in_two_files_all_count(resolution):
    log = LOG.assign(time=LOG["time"].dt.floor(resolution), bike_id=LOG.index % 40)
    is_member = np.random.default_rng(0).random(len(log)) < 0.5
    write_csv(log[is_member], "log-members.csv")
    write_csv(log[~is_member], "log-casual.csv")
    assert_series_equal(read_log("log-*.csv"), WIDE)


@pytest.mark.slow
def test_outage_is_missing_and_named_by_inspect(cli):
    log = LOG[~LOG["time"].between("2024-01-09 12:50", "2024-01-11 12:50")]
    log = log[~log["time"].between("2024-01-09 12:05", "2024-01-09 13:00")]
    expected = WIDE.astype(float)
    expected["2024-01-09 12:00":"2024-01-11 12:00"] = np.nan
    assert_series_equal(read_log(log), expected)
    output = cli("inspect", "-d", write_csv(log), "-p", "slot:1h").out
    assert "2024-01-09 12:00 to 2024-01-11 12:00 (all nodes)" in output
    assert not np.isnan(read_log(log, closed_after=None).values).any()


def test_nights_and_weekends_without_records_stay_zero():
    log = LOG[LOG["time"].dt.hour.between(6, 21) & (LOG["time"].dt.day_of_week < 5)]
    assert np.nansum(read_log(log).values) == len(log)
    assert not np.isnan(read_log(log).values).any()


def test_inspect_lists_missing_interval_of_one_node():
    wide = WIDE.astype(float)
    wide.loc["2024-01-05":"2024-01-07", "B"] = np.nan
    interval = {"node": "B", "start": "2024-01-05T00:00:00", "end": "2024-01-07T23:00:00", "slots": 72}
    assert stcli.inspect(wide).facts["gaps"] == [interval]
