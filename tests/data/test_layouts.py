"""Origin-destination pairs, pivoted tables, files by site, and arrays."""

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

import stcli
from stcli.errors import InputError
from tests.data.tables import assert_series_equal, make_log, make_wide, to_long, write_csv

WIDE = make_wide()
TIMING = {"start": "2024-01-01", "slot": "1h"}


def make_pairs():
    """Return a log with destinations, and its counts by hour and pair."""
    log = make_log(make_wide(mean=2)).rename(columns={"station": "origin"})
    log["destination"] = np.random.default_rng(0).choice(list("ABC"), len(log))
    pairs = log.groupby([log["time"].dt.floor("h"), "origin", "destination"]).size()
    return log, pairs.rename("trips").reset_index()


@pytest.mark.slow
@pytest.mark.parametrize(
    "headers", [["time", "origin", "destination", "trips"], ["Zeit", "Von", "Nach", "Fahrten"], None]
)
@pytest.mark.parametrize("keys", [{}, {"slot": "1h"}, {"slot": "1d"}])
def test_pairs_layout_equals_counted_log(headers, keys):
    log, pairs = make_pairs()
    series = stcli.inspect(write_csv(pairs, header=headers or False), keys).data
    expected = stcli.inspect(log, {"slot": "1h"} | keys).data
    np.testing.assert_array_equal(series.values, expected.values)
    assert series.values.sum() == len(log)
    assert (sum(series.od_matrices.values()) != sum(expected.od_matrices.values())).nnz == 0


def test_records_passenger_count_is_not_summed():
    log, _ = make_pairs()
    assert stcli.inspect(log.assign(passenger_count=2), slot="1h").facts["total"] == len(log)


def test_long_layout_link_speeds_are_not_summed(follow_hint):
    links = to_long(WIDE).set_axis(["time", "to", "speed"], axis=1).assign(**{"from": "X"})
    assert_series_equal(follow_hint(links, "node_column"), WIDE.add_suffix("/X"))


def pivot_hours(wide, labels):
    rows = to_long(wide)
    rows = rows.assign(date=rows["time"].dt.date, hour=rows["time"].dt.hour)
    return rows.pivot(index=["station", "date"], columns="hour", values="count").set_axis(labels, axis=1).reset_index()


HOUR_LABELS = {
    "times": [f"{hour:02}:00" for hour in range(24)],
    "spans": [f"{hour % 12 or 12}:00-{hour % 12 + 1}:00{'PM' if 11 <= hour < 23 else 'AM'}" for hour in range(24)],
    "ends": [str(hour + 1) for hour in range(24)],
    "prefixed": [f"HR_{hour}" for hour in range(24)],
}


@pytest.mark.parametrize("labels", HOUR_LABELS)
def test_hours_layout_any_labels_equals_wide(labels):
    rows = pivot_hours(WIDE, HOUR_LABELS[labels]).assign(Total=1)
    assert_series_equal(stcli.inspect(write_csv(rows)).data, WIDE)


@pytest.mark.slow
def test_hours_layout_without_node_column_gives_one_node(follow_hint):
    expected = WIDE[["A"]].set_axis(["all"], axis=1)
    rows = pivot_hours(expected, HOUR_LABELS["times"]).drop(columns="station")
    assert_series_equal(stcli.inspect(write_csv(rows)).data, expected)
    path = write_csv(rows.set_axis(["date", *range(24)], axis=1))
    assert_series_equal(follow_hint(path, "shape:hours"), expected)
    assert follow_hint(path, "shape:wide").values.shape == (21, 24, 1)


@pytest.mark.slow
@pytest.mark.parametrize("label", ["station", "Ort", ""])
def test_transposed_layout_equals_wide(label):
    assert_series_equal(stcli.inspect(write_csv(WIDE.T.rename_axis(label))).data, WIDE)


def test_long_layout_two_node_columns_are_joined(follow_hint):
    rows = pd.concat([to_long(WIDE).assign(line="Blue"), to_long(WIDE + 1).assign(line="Red")])
    series = follow_hint(write_csv(rows[["time", "line", "station", "count"]]), "node_column:[line,station]")
    expected = pd.concat([WIDE.add_prefix("Blue/"), (WIDE + 1).add_prefix("Red/")], axis=1)
    assert_series_equal(series, expected[series.nodes.ids])
    assert len(series.nodes) == 6
    assert_series_equal(stcli.inspect("data.csv", combine="sum").data, 2 * WIDE + 1)


@pytest.mark.parametrize("path", ["{node}/2024-{part}.csv", "sites/{node}_2024{part}.csv"])
@pytest.mark.parametrize("has_own_header", [True, False])
def test_files_layout_equals_wide(path, has_own_header):
    for node in WIDE:
        site = WIDE[[node]].assign(**{f"{node}-status": 0}) if has_own_header else WIDE[node].to_frame("count")
        write_csv(site[:200], path.format(node=node, part="01"))
        write_csv(site[200:], path.format(node=node, part="02"))
    assert_series_equal(stcli.inspect("*/*.csv").data, WIDE)


def test_overlapping_exports_with_revised_value_require_combine():
    write_csv(WIDE[:300], "a.csv")
    write_csv(WIDE[200:].assign(A=WIDE["A"].mask(WIDE.index == WIDE.index[250], 999)), "b.csv")
    with pytest.raises(InputError, match="combine"):
        stcli.inspect("?.csv")


@pytest.mark.slow
def test_records_time_column_matches_counted_trip_end():
    log = make_log(WIDE).set_axis(["started_at", "start_station_id"], axis=1)
    log = log.assign(ended_at=log["started_at"] + pd.Timedelta(hours=1), end_station_id=log["start_station_id"])
    assert_series_equal(stcli.inspect(write_csv(log), slot="1h").data, WIDE)
    assert_series_equal(stcli.inspect("data.csv", slot="1h", node_column="end_station_id").data, WIDE.shift(1, "h"))


def test_partitioned_parquet_directory_equals_wide():
    rows = to_long(WIDE).replace({"station": {"A": "007"}})
    rows.assign(day=rows["time"].dt.day % 2).to_parquet("counts", partition_cols=["station", "day"])
    series = stcli.inspect("counts").data
    assert_series_equal(series, WIDE.rename(columns={"A": "007"})[["B", "C", "007"]])


@pytest.mark.slow
def test_matrix_with_nodes_in_rows_requires_axes(follow_hint):
    np.savetxt("data.csv", WIDE.T, "%d", ",")
    assert_series_equal(follow_hint("data.csv", "axes", **TIMING), WIDE.set_axis(list("012"), axis=1))
    write_csv(WIDE.T.set_axis(range(len(WIDE)), axis=1).rename_axis("station"))
    assert_series_equal(follow_hint("data.csv", "axes", **TIMING), WIDE)


@pytest.mark.parametrize("name", ["data.npy", "data.mat"])
def test_array_of_node_day_and_slot_requires_axes(follow_hint, name):
    tensor = WIDE.to_numpy().T.reshape(3, 21, 24)
    np.save("data.npy", tensor)
    savemat("data.mat", {"tensor": tensor, "version": 1})
    assert_series_equal(follow_hint(name, "axes", **TIMING), WIDE.set_axis(list("012"), axis=1))
    run = stcli.train("Naive", name, TIMING, axes="node,day,slot")
    np.save("latest.npy", tensor[:, -1:])
    assert run.predict("latest.npy", {"start": "2024-01-21"}).equals(run.predict())


def test_array_with_day_axis_infers_service_hours():
    np.save("data.npy", WIDE.to_numpy().reshape(21, 24, 3)[:, 6:])
    series = stcli.inspect("data.npy", axes="day,slot,node", start="2024-01-01 06:00", slot="1h").data
    assert_series_equal(series, WIDE.between_time("06:00", "23:00").set_axis(list("012"), axis=1))


def test_predict_reuses_inferred_schema_for_one_slot():
    rows = to_long(WIDE).replace({"station": {"A": 1, "B": 2, "C": 3}}).set_axis(["Zeit", "Ort", "Zahl"], axis=1)
    run = stcli.train("Naive", write_csv(rows))
    latest = write_csv(rows[rows["Zeit"] == WIDE.index[-1]], "latest.csv")
    assert stcli.load_run(run.path).predict(latest, slot="1h").equals(run.predict())
