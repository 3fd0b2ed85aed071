"""Sentinels, absent rows, decimal marks, id variants and derived columns."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stcli
from stcli.errors import InputError
from tests.data.tables import assert_series_equal, make_wide, to_long, write_csv

WIDE = make_wide()
TIMES = WIDE.index
NOISE = np.random.default_rng(1).normal(10, 5, len(WIDE)).round(1)


def read_csv(frame, **keys):
    return stcli.inspect(write_csv(frame), keys).data


@pytest.mark.slow
@pytest.mark.parametrize("sentinels", [[-1], [-999] * 9, [-999.9], [-1, -2], [9999] * 3])
@pytest.mark.parametrize("reshape", [lambda wide: wide, to_long], ids=["wide", "long"])
def test_sentinel_is_rejected_until_declared(follow_hint, sentinels, reshape):
    wide = WIDE.astype(float)
    wide.iloc[: len(sentinels), 1] = sentinels
    path = write_csv(reshape(wide))
    assert_series_equal(follow_hint(path, "missing_value", r"line \d+, node B"), wide.mask(wide.isin(sentinels)))
    assert_series_equal(follow_hint(path, "missing_value:null"), wide)


def test_sentinel_is_found_among_negative_values_and_in_arrays(follow_hint):
    values = WIDE.to_numpy(float) - 30
    assert read_csv(WIDE - 30).values.min() == values.min()
    values[3, 1] = -9999
    np.save("data.npy", values)
    assert np.isnan(follow_hint("data.npy", "missing_value", start="2024-01-01", slot="1h").values).sum() == 1


def test_predict_rejects_sentinel_absent_from_training_data():
    latest = WIDE.copy()
    latest.iloc[-1, 0] = -1
    with pytest.raises(InputError, match="missing_value:-1"):
        stcli.train("Naive", WIDE).predict(latest)
    assert stcli.train("Naive", WIDE, missing_value=None).predict(latest)["forecast"][0] == -1


def test_counts_without_zero_rows_require_absent_rows(follow_hint):
    wide = make_wide(mean=0.4)
    wide.iloc[[0, -1]] = 1
    path = write_csv(to_long(wide).query("count > 0"))
    assert_series_equal(follow_hint(path, "absent_rows:zero"), wide)
    assert_series_equal(follow_hint(path, "absent_rows:missing"), wide.mask(wide == 0))
    assert np.isnan(read_csv(to_long(wide).drop(5)).values).sum() == 1


def test_points_between_semicolons_require_decimal():
    path = write_csv((WIDE + 1000) / 1000, sep=";", float_format="%.3f")
    with pytest.raises(InputError, match=r"line 2.*decimal:,"):
        stcli.inspect(path)
    assert_series_equal(stcli.inspect(path, decimal=",").data, WIDE + 1000)
    assert_series_equal(stcli.inspect(path, decimal=".").data, (WIDE + 1000) / 1000)


def test_ids_that_differ_in_case_merge_unless_they_share_times():
    rows = to_long(WIDE)
    respelled = rows["station"].mask(rows["time"] >= "2024-01-19", rows["station"].str.lower())
    assert_series_equal(read_csv(rows.assign(station=respelled)), WIDE)
    assert read_csv(rows.replace({"station": {"B": "a"}})).nodes.ids.tolist() == ["A", "C", "a"]


DERIVED_COLUMNS = {
    "calendar": {"year": TIMES.year, "month": TIMES.month, "hour": TIMES.hour, "weekday": TIMES.day_of_week},
    "unnamed calendar": {"Jahr": TIMES.year, "Stunde": TIMES.hour + 1, "Frei": (TIMES.day_of_week > 4).astype(int)},
    "total": {"Total": WIDE.sum(axis=1)},
    "unnamed total": {"Stadt": WIDE.sum(axis=1)},
    "subtotal": {"Brücke": WIDE["B"] + WIDE["C"]},
    "status": {"A-status": (NOISE > 18).astype(int), "% Observed": 100},
    "row counter": {"instant": np.arange(len(WIDE)) + 1},
    "weather": {"Temperature(°C)": NOISE, "Humidity": (40 + NOISE).astype(int), "rain_1h": 0},
}


@pytest.mark.parametrize("kind", DERIVED_COLUMNS)
def test_derived_columns_are_logged_and_ignored(kind, caplog):
    wide = WIDE.assign(**DERIVED_COLUMNS[kind])
    assert_series_equal(read_csv(wide), WIDE)
    assert all(header in caplog.text for header in DERIVED_COLUMNS[kind])
    assert_series_equal(read_csv(wide, ignore_columns=[]), wide)


def test_nodes_that_resemble_derived_columns_are_kept():
    wide = WIDE.set_axis(["Snow Hill", "Temple", "Flag Street"], axis=1).assign(idle=0, stuck=7)
    assert_series_equal(read_csv(wide), wide)
    multiples = pd.DataFrame({name: WIDE["A"] * factor for factor, name in enumerate("xyz", 1)})
    assert_series_equal(read_csv(multiples), multiples)
    assert read_csv(pd.DataFrame({"temperature": NOISE}, TIMES)).nodes.ids.tolist() == ["temperature"]


@pytest.mark.slow
def test_weather_columns_become_covariates_in_training_and_predict(caplog):
    wide = WIDE.assign(temp=NOISE, Total=WIDE.sum(axis=1))
    series = read_csv(wide)
    assert series.weather_names == ("temp",)
    np.testing.assert_array_equal(series.weather[:, 0], NOISE.astype(np.float32))
    assert read_csv(to_long(WIDE).assign(t1=np.tile(NOISE, 3)), covariate_columns="t1").weather[5] == series.weather[5]
    run = stcli.train("Naive", wide[:-24])
    caplog.clear()
    assert run.predict(wide[-24:])["forecast"].tolist() == WIDE.iloc[-1].tolist()
    assert not caplog.text


@pytest.mark.slow
def test_fractional_columns_beside_counts_are_rejected(follow_hint):
    wide = WIDE.assign(Total=WIDE.sum(axis=1), t1=NOISE)
    assert_series_equal(follow_hint(write_csv(wide), "ignore_columns:[Total,", "fractions in t1"), WIDE)
    assert_series_equal(follow_hint("data.csv", "ignore_columns:[Total]"), wide.drop(columns="Total"))
    assert_series_equal(follow_hint("data.csv", "value_column"), WIDE[["A", "B"]])


@pytest.mark.parametrize(
    ("line_index", "line"),
    [
        (0, "Note: counts are provisional, may change, and are free to use, with credit, always"),
        (0, "```csv"),
        (1, ",vehicles,vehicles,vehicles"),
        (1, "local time,veh/h,veh/h,veh/h"),
        (150, "Counter serviced on 7 January 2024,,,"),
        (150, "time,A,B,C"),
        (999, "Total,1,2,3"),
        (999, "Source: the city, its partners, and others, all, named"),
    ],
)
def test_notes_units_and_totals_are_skipped(line_index, line, caplog):
    lines = WIDE.to_csv().splitlines()
    lines.insert(line_index, line)
    Path("data.csv").write_text("\n".join(lines))
    assert_series_equal(stcli.inspect("data.csv").data, WIDE)
    assert not line_index or f"line {lines.index(line, 1) + 1}" in caplog.text


def test_note_beside_blank_time_is_skipped():
    Path("data.csv").write_text(to_long(WIDE)[["station", "time", "count"]].to_csv(index=False) + "Source: the city")
    assert_series_equal(stcli.inspect("data.csv").data, WIDE)


def test_row_with_values_and_no_time_is_rejected():
    Path("data.csv").write_text(WIDE.to_csv().replace("2024-01-02 00:00:00", ""))
    with pytest.raises(InputError, match="line 26"):
        stcli.inspect("data.csv")
