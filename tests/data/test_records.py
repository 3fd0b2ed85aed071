import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stcli
from examples.make_trips import make_trips
from stcli.errors import InputError
from tests.samples import read_content

LOG = make_trips()


def test_records_are_counted_by_slot_with_node_metadata():
    series = read_content(LOG.sample(frac=1, random_state=0).to_csv(index=False), slot="1h")
    counts = pd.crosstab(LOG["Start Time"].dt.floor("h"), LOG["Start Station ID"]).asfreq("h", fill_value=0)
    assert np.array_equal(series.values[..., 0], counts)
    assert (series.nodes.ids[1], series.nodes.names[1], *series.nodes.coordinates[1]) == ("001", "Stop 1", 40.005, -74)


def test_records_by_end_station_use_its_coordinates():
    series = read_content(LOG.assign(**{"End Station Longitude": 10}), slot="1d", node_column="end station id")
    assert series.values.sum(0).ravel().tolist() == LOG["End Station ID"].value_counts().sort_index().tolist()
    assert series.nodes.coordinates[0].tolist() == [40, 10]


def test_records_sum_value_column_and_default_to_one_node():
    summed = read_content(LOG, slot="1d", shape="records", value_column="Trip Duration")
    assert summed.values.sum() == LOG["Trip Duration"].sum()
    assert read_content(LOG[["Start Time"]], slot="1d").values.shape == (21, 1, 1)


@pytest.mark.slow
def test_interaction_graph_counts_only_trips_before_test_split():
    before = LOG[LOG["Start Time"] < "2024-01-19"]
    pair = (before[["Start Station ID", "End Station ID"]].apply(set, axis=1) == {"000", "001"}).sum()
    for threshold, linked in ((pair, True), (pair + 1, False)):
        data = stcli.load_data(LOG, slot="1h", graph="Interaction", threshold_interaction=int(threshold))
        assert data.graphs["Interaction"][0, 1] == linked
    assert max(data.task.get_training_data(data.task.folds[0]).series.od_matrices) == np.datetime64("2024-01-18")
    assert stcli.load_data(LOG, slot="1h", graph="Interaction", grid="2x1").graphs["Interaction"].sum() == 2


def test_records_blank_nodes_and_unknown_destinations_are_logged(caplog):
    caplog.set_level("INFO")
    log = LOG.assign(**{"Start Station ID": LOG["Start Station ID"].astype(float)})
    log.loc[3, "Start Station ID"] = np.nan
    log["End Station ID"] = "99"
    series = read_content(log.to_csv(index=False), slot="1h")
    assert (series.nodes.ids.tolist(), series.values.sum()) == (["0", "1", "2", "3"], len(LOG) - 1)
    assert re.search(r"1 row.*Start Station ID.*t\.csv, line 5", caplog.text)
    assert re.search(r"1 destination.*: 99", caplog.text)


@pytest.mark.slow
def test_records_late_opening_and_outage_are_missing_but_sparse_node_is_not():
    log = make_trips(days=42)
    day = log["Start Time"].dt.day_of_year - 1
    station = log["Start Station ID"]
    is_sparse = (station == "001") & ((day < 10) | (log.index % 200 > 0))
    log = log[~((station == "000") & (day < 10)) & ~is_sparse & ~day.between(20, 27)]
    is_missing = np.isnan(read_content(log, slot="1d").values[..., 0])
    assert np.flatnonzero(is_missing[:, 0]).tolist() == [*range(10), *range(20, 28)]
    assert np.flatnonzero(is_missing[:, 1]).tolist() == list(range(20, 28))
    assert not np.isnan(read_content(log, slot="1d", closed_after=None).values).any()
    assert stcli.inspect(log, slot="1d", grid="1x1").facts["total"] == len(log)


def test_records_start_and_end_add_empty_slots():
    series = read_content(LOG, slot="1h", start="2023-12-31 22:00", end="2024-01-22 03:00")
    assert series.clock.format_timestamp(0) == "2023-12-31 22:00"
    assert (len(series), series.values.sum()) == (21 * 24 + 5, len(LOG))
    assert read_content(LOG, slot="1h", end="2024-01-20").values.sum() == (LOG["Start Time"] < "2024-01-20").sum()


@pytest.mark.parametrize("year", ["2124", "1924", "2023"])
def test_records_wrong_year_error_names_file_and_line(year):
    Path("a.csv").write_text(LOG[:100].to_csv(index=False))
    lines = LOG[100:].to_csv(index=False).splitlines()
    lines[6] = lines[6].replace("2024-", f"{year}-")
    Path("b.csv").write_text("\n".join(lines))
    with pytest.raises(InputError, match=f"b.csv, line 7: '{year}-"):
        read_content(Path("*.csv"), slot="1m")


def test_records_without_slot_error_names_key():
    for log in (LOG, LOG.drop(columns="Trip Duration")):
        with pytest.raises(InputError, match="slot:1h"):
            read_content(log)


def test_records_as_events_form_one_sequence():
    summary = stcli.inspect(LOG, slot="1h", node_column="Start Station ID", kind="events").facts
    assert (summary["sequences"], summary["events"], summary["ties"]) == (
        1,
        len(LOG),
        LOG["Start Time"].duplicated().sum(),
    )


@pytest.mark.parametrize("rows", [2, 3, 12, 300])
def test_records_short_log_with_numeric_column_is_counted(rows):
    log = LOG[["Start Time", "Start Station ID"]][:rows].assign(fare=7.5)
    assert read_content(log, slot="1h").values.sum() == rows
    rounded = LOG[:rows].assign(**{"Start Time": log["Start Time"].dt.floor("min")}, fare=7.5)
    assert read_content(rounded, slot="1m").values.sum() == rows
