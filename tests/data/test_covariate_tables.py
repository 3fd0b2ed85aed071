"""The tables of `future_covariates_file` and `past_covariates_file`, and `static_columns`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stcli
from stcli.errors import InputError
from tests.samples import make_frame, make_traffic, read_content

COUNTS = make_frame(make_traffic(days=20, slots_per_day=24, node_count=3), "1h")
STATIONS = "id,name,lat,lon,capacity,line\ns0,Alder,1,1,20,Red\ns1,Birch,1,1.1,30,Blue\ns2,Cedar,2,2,,Red\n"


def read_covariates(text, key="future_covariates_file", counts=COUNTS, **settings):
    Path("table.csv").write_text(text)
    return read_content(counts, **{key: "table.csv"}, **settings).covariates


def list_nonzero(covariate):
    return np.argwhere(covariate.values[..., 0]).tolist()


def make_prices(slot_count=480, freq="1h"):
    return make_frame(np.arange(slot_count)[:, None] + [0.0, 0.25, 0.5], freq).rename_axis("time")


@pytest.mark.parametrize(
    ("text", "slots"),
    [
        ("time,station\n2024-01-02 19:30,s1", [43]),
        ("date,hour,station\n2024-01-02,19,S1", [43]),
        ("date,station\n2024-01-02,s1", range(24, 48)),
        ("start,end,station\n2024-01-02 19:30,2024-01-02 22:00,s1", [43, 44, 45]),
        ("Date,From,To,Stop\n2024-01-02,23:00,01:00,s1", [47, 48]),
        ("start_date,end_date,station\n2024-01-02,2024-01-03,s1", range(24, 72)),
        ("start date,start time,end date,end time,station\n2024-01-02,23:00,2024-01-03,01:00,s1", [47, 48]),
        ("start,end,station\n2024-01-02 19:00,,s1\n2024-01-03 23:00,2024-01-04 00:00,s1", [43, 71]),
        ("time,station\n2024-01-01,s1\n2024-01-02 19:00,s1", [*range(24), 43]),
        ("id,time,where\n1,2024-01-02 19:00,s1\n2,2024-01-03 19:00,s1\n3,2024-01-04 19:00,s1", [43, 67, 91]),
        ("start,end,station\n2023-12-01 00:00,2024-01-01 02:00,s1", [0, 1]),
    ],
)
def test_event_list_row_covers_its_period_at_its_station(text, slots):
    event = read_covariates(text)["known/event"]
    assert event.is_sparse
    assert list_nonzero(event) == [[slot, 1] for slot in slots]


def test_event_list_without_node_column_is_area_wide():
    assert list_nonzero(read_covariates("time\n2024-01-02 19:00")["known/event"]) == [[43]]


def test_event_list_matches_names_and_empty_node_means_all(caplog):
    Path("stations.csv").write_text(STATIONS)
    text = "time,station\n2024-01-01 03:00,cedar\n2024-01-01 05:00,\n2024-01-01 07:00,Elm"
    event = read_covariates(text, nodes_file="stations.csv")["known/event"]
    assert list_nonzero(event) == [[3, 2], [5, 0], [5, 1], [5, 2]]
    assert "no such node: Elm" in caplog.text


def test_event_list_joins_several_node_columns():
    counts = COUNTS.rename_axis("time").reset_index().melt("time", var_name="station").assign(line="Red")
    text = "time,line,station\n2024-01-01 03:00,Red,s2"
    assert list_nonzero(read_covariates(text, counts=counts, node_column=["line", "station"])["known/event"]) == [
        [3, 2]
    ]


def test_event_list_adds_numbers_and_encodes_text():
    covariates = read_covariates(
        "time,station,type,attendance,sold out\n"
        "2024-01-01 03:00,s0,Match,500,yes\n2024-01-01 03:10,s0,match,200,no\n2024-01-01 04:00,s0,Closure,,no"
    )
    assert covariates["known/type"].categories == ("", "closure", "match")
    values = {key: covariate.values[2:5, 0, 0].tolist() for key, covariate in covariates.items()}
    assert values == {"known/type": [0, 2, 1], "known/attendance": [0, 700, 0], "known/sold out": [0, 1, 0]}


def test_event_list_row_without_value_adds_indicator():
    covariates = read_covariates("time,remarks\n2024-01-01 03:00,Sold out\n2024-01-01 05:00,")
    assert list_nonzero(covariates["known/remarks"]) == [[3]]
    assert list_nonzero(covariates["known/event"]) == [[3], [5]]


def test_event_list_converts_utc_offsets():
    event = read_covariates("time\n2024-01-01T03:00Z", timezone="Europe/Berlin")["known/event"]
    assert list_nonzero(event) == [[4]]


@pytest.mark.parametrize("is_wide", [True, False])
def test_regular_table_reaches_beyond_series_and_keeps_gaps(is_wide):
    prices = make_prices(500).drop(COUNTS.index[7])
    table = prices if is_wide else prices.melt(var_name="zone", value_name="table", ignore_index=False)
    price = read_covariates(table.to_csv())["known/table"]
    assert not price.is_sparse
    np.testing.assert_array_equal(price.values[..., 0], prices.reindex(make_prices(500).index))


@pytest.mark.parametrize(
    ("freq", "count", "expected"), [("3h", 160, [0, 0, 0, 1]), ("30min", 960, [0.5, 2.5, 4.5, 6.5])]
)
def test_regular_table_of_other_step_is_repeated_or_averaged(freq, count, expected):
    rain = read_covariates(make_prices(count, freq)["s0"].rename("rain").to_csv())["known/rain"]
    assert rain.values[:4, 0].tolist() == expected


def test_past_table_row_applies_once_its_period_has_ended():
    text = make_prices(20, "1D").to_csv()
    assert read_covariates(text)["known/table"].values[[0, 23, 24], 0, 0].tolist() == [0, 0, 1]
    past = read_covariates(text, "past_covariates_file")["past/table"]
    np.testing.assert_array_equal(past.values[[22, 23, 46, 47], 0, 0], [np.nan, 0, 0, 1])
    assert len(past.values) == len(COUNTS)


def test_covariate_absent_rows_overrides_inference():
    text = make_prices(300).to_csv()
    assert np.isnan(read_covariates(text)["known/table"].values[-1]).all()
    assert not read_covariates(text, covariate_absent_rows="zero")["known/table"].values[-1].any()
    short = read_covariates(make_prices(3).to_csv(), covariate_absent_rows="missing")["known/table"]
    assert np.isnan(short.values[3]).all()


def test_categorical_columns_reads_numbers_as_labels():
    codes = (make_prices()["s0"] % 2 * 60).rename("code").to_csv()
    assert read_covariates(codes, categorical_columns="code")["known/code"].categories == ("0", "60")


def test_repeated_name_is_prefixed_with_file_name():
    for name in ("concerts", "closures"):
        Path(f"{name}.csv").write_text("date\n2024-01-02")
    series = read_content(COUNTS, future_covariates_file=["concerts.csv", "closures.csv"])
    assert list(series.covariates) == ["known/event", "known/closures event"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,station\n2024-01-02 19:00,Elm", "column station .* no node"),
        ("time,station\n2031-01-02 19:00,s1", "covers no slot"),
        ("start,end\n2024-01-02 19:00,2024-01-01 19:00", "line 2.*end before"),
        ("time,size\n2024-01-02,5\n2024-01-03,7\n2024-01-04,big", "line 4"),
        ("time,size\n2024-01-02,1e30", "line 2.*exceeds"),
        ("station,size\ns1,5", "time or date"),
        ("time,station", "no row"),
    ],
)
def test_invalid_table_raises(text, message):
    with pytest.raises(InputError, match=message):
        read_covariates(text)


def test_static_columns_need_no_coordinates():
    stations = pd.DataFrame({"id": ["s2", "s0"], "capacity": [5, 7], "line": ["Red", "Blue"]})
    series = stcli.inspect(COUNTS, nodes_file=stations, static_columns=["Capacity", "line"]).data
    np.testing.assert_array_equal(series.covariates["static/capacity"].values[:, 0], [7, np.nan, 5])
    np.testing.assert_array_equal(series.covariates["static/line"].values[:, 0], [0, np.nan, 1])


@pytest.mark.parametrize("nodes_file", [None, "stations.csv"])
def test_static_columns_without_such_column_raises(nodes_file):
    Path("stations.csv").write_text(STATIONS)
    with pytest.raises(InputError, match="static_columns"):
        read_content(COUNTS, nodes_file=nodes_file, static_columns="height")


def test_selection_resamples_and_bins_covariates():
    Path("stations.csv").write_text(STATIONS)
    events = pd.DataFrame({"time": ["2024-01-01 03:00", "2024-01-21 00:30"], "station": "s1", "type": "a", "size": 8})
    keys = {"nodes_file": "stations.csv", "static_columns": "capacity", "grid": "2x2", "MergeIndex": 2}
    covariates = stcli.inspect(COUNTS, future_covariates_file=events, **keys).data.covariates
    assert list_nonzero(covariates["known/type"]) == [[1, 1], [240, 1]]
    assert covariates["known/type"].values[1, 1] == 1
    assert covariates["known/size"].values[1, 1] == 2
    assert covariates["static/capacity"].values[1] == 25


def test_selection_of_weekdays_keeps_future_slots_aligned():
    series = stcli.inspect(COUNTS[COUNTS.index.weekday < 5], future_covariates_file=make_prices(600)).data
    times = series.clock.get_times([len(series) + 1])
    assert series.covariates["known/frame_1"].values[len(series) + 1, 0] == make_prices(600).loc[times[0], "s0"]


def test_fingerprint_depends_on_covariates_within_data_only():
    def get_task(*rows):
        events = pd.DataFrame(rows, columns=["date", "type"]) if rows else ()
        return stcli.load_data(COUNTS, future_covariates_file=events).task

    match = ("2024-01-02", "match")
    task = get_task(match)
    assert get_task(match, ("2024-03-01", "ballet")).fingerprint == task.fingerprint
    assert get_task(("2024-01-02", "parade")).fingerprint != task.fingerprint
    assert get_task().fingerprint != task.fingerprint
    assert replace(task, series=replace(task.series, covariates={})).fingerprint == get_task().fingerprint


def test_training_data_has_no_known_covariates_of_test_split():
    data = stcli.load_data(COUNTS, future_covariates_file=make_prices(500), target_length=2)
    training = data.task.get_training_data(data.task.folds[0])
    assert len(training.series.covariates["known/frame_1"].values) == len(training.series)
    assert data.test.known_covariates.shape == (len(data.test), 2, 3, 1)
