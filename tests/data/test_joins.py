"""Coordinates, graphs, weather and holidays that are joined to a series."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stcli
from stcli.errors import InputError
from stcli.graphs.operators import compute_random_walk, compute_scaled_laplacian
from tests.samples import make_frame, make_traffic, read_content, write_pickle

TABLE = make_frame(make_traffic(node_count=4))
CHAIN = [[0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 0], [0, 0, 0, 0]]


def write_file(text, name="auxiliary.csv"):
    Path(name).write_text(text, "utf-8")
    return name


def make_point(node_id, *coordinates):
    return {
        "type": "Feature",
        "properties": {"ref": node_id},
        "geometry": {"type": "Point", "coordinates": coordinates},
    }


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (",Latitude,Longitude,Ref\n0,2.5,20,S1\n1,1,10,s0\n2,9,9,s9\n", "n.csv"),
        ("ref;lat;lng\ns1;2,500;20\ns0;1;10\ns9;9;9\n", "n.csv"),
        (
            json.dumps({"features": [make_point("s1", 20, 2.5, 7), make_point("s0", 10, 1), make_point("s9", 9, 9)]}),
            "n.geojson",
        ),
    ],
)
def test_join_node_metadata_matches_by_id_and_logs_unmatched(text, name, caplog):
    nodes = read_content(TABLE, nodes_file=write_file(text, name)).nodes
    np.testing.assert_equal(nodes.coordinates, [[1, 10], [2.5, 20], [np.nan] * 2, [np.nan] * 2])
    assert "which are kept: s2, s3" in caplog.text
    assert "that the data lacks: s9" in caplog.text


@pytest.mark.parametrize(
    ("key", "text", "message"),
    [
        ("nodes_file", "id,lat,lng\nx,1,2\n", "No column.*s0, s1"),
        ("nodes_file", "a,b,lat,lng\ns0,s1,1,2\ns1,s0,3,4\n", "nodes_id_column"),
        ("nodes_file", "id,north,east\ns0,1,2\n", "lat_column"),
        ("nodes_file", "id,lat,lng\ns0,5812000,2\n", "line 2.*no latitude"),
        ("graph_file", "0,1\n1,0\n", "2 rows, but t has 4 nodes"),
        ("graph_file", "from,to\n1,2\n", "No id of auxiliary.csv"),
        ("graph_file", "s0,s1\n", "no row"),
        ("graph_file", "a,b\n1,2\n3,4\n5,6\n", "square matrix"),
        ("covariates_file", "date,rain\n2020-01-01,1\n2020-01-02,2\n", "covers no slot"),
        ("covariates_file", "a,rain\n1,1\n", "one column named time or date"),
    ],
)
def test_join_mismatched_file_raises(key, text, message):
    with pytest.raises(InputError, match=message):
        read_content(TABLE, **{key: write_file(text)})


@pytest.mark.parametrize(
    "write_graph",
    [
        lambda: write_file("1,0.5,0,0\n0,1,0.2,0\n0,0,1,0\n0,0,0,1\n"),
        lambda: write_file("0,1,0,0\n0,0,1,0\n0,0,0,0\n0,0,0,0\n"),
        lambda: write_file("s2,s1,s0,s3\n0,0,0,0\n1,0,0,0\n0,1,0,0\n0,0,0,0\n"),
        lambda: write_file(",s2,s1,s0\ns0,0,1,0\ns1,1,0,0\ns2,0,0,0\n"),
        lambda: write_file("from,to,cost\ns1,s2,0\ns0,s1,310.6\ns3,s3,0\n"),
        lambda: write_file("Source;Target\ns1;s2\ns0;s1\n"),
        lambda: write_file("origin_id,destination_id,weight\ns1,s2,40\ns0,s1,7\ns0,s3,0\n"),
        lambda: write_pickle([["s1", "s0", "s2"], {"s1": 0}, np.array([[1, 0, 0.3], [0.9, 1, 0], [0, 0, 1]])]),
        lambda: np.save("g.npy", CHAIN) or "g.npy",
    ],
)
def test_join_graph_any_format_keeps_direction(write_graph):
    assert stcli.load_data(TABLE, graph_file=write_graph()).graphs["Neighbor"].tolist() == CHAIN


def test_join_graph_distances_link_near_nodes_only():
    offsets = np.array([0, 200, 400, 9000])
    np.savetxt("meters.csv", abs(offsets - offsets[:, None]), "%.1f", ",")
    result = stcli.inspect(TABLE, graph_file="meters.csv")
    assert (result.facts["edges"]["Neighbor"], result.facts["isolated"]["Neighbor"]) == (6, 1)
    assert not result.graphs["Neighbor"][3].any()
    assert stcli.inspect(TABLE, graph_file="meters.csv", graph_values="weights").facts["edges"]["Neighbor"] == 12


@pytest.mark.slow
@pytest.mark.parametrize(("matrix", "isolated_count"), [(CHAIN, 1), (np.zeros((4, 4)), 4)])
def test_join_graph_isolated_nodes_are_logged_and_operators_finite(cli, matrix, isolated_count):
    np.savetxt("g.csv", matrix, "%g", ",")
    TABLE.to_csv("t.csv")
    result = cli("train", "-m", "STBoost", "-d", "t.csv", "-p", "graph_file:g.csv,n_estimators:2")
    assert result.code == 0
    assert f"edges, {isolated_count} isolated nodes" in result.err
    graph = stcli.load_data("t.csv", graph_file="g.csv").graphs["Neighbor"]
    assert np.isfinite(
        [compute_scaled_laplacian(graph), compute_scaled_laplacian(graph, normalized=False), compute_random_walk(graph)]
    ).all()


def test_join_covariates_daily_value_is_known_at_end_of_day():
    text = "station,DATE,rain,empty\nEWR,2024-01-02,2,\nEWR,2024-01-01,1,\nEWR,2024-01-04,4,\n"
    result = read_content(TABLE, covariates_file=write_file(text))
    assert result.weather_names == ("rain",)
    np.testing.assert_equal(result.weather[:17, 0], [np.nan] * 3 + [1] * 4 + [2] * 4 + [np.nan] * 4 + [4] * 2)


def test_join_covariates_finer_step_is_averaged_and_constant_dropped():
    weather = make_frame(np.c_[np.arange(720), np.arange(720) > 700], "h").set_axis(["heat", "snow"], axis=1)
    weather.to_csv("w.csv")
    series = stcli.load_data(TABLE, covariates_file="w.csv").series
    assert (series.weather_names, series.weather[:2, 0].tolist()) == (("heat",), [2.5, 8.5])


DAYS = pd.date_range("2024-01-01", periods=14)
IS_DAY_OFF = [day in (2, 5, 6, 12, 13) for day in range(14)]


@pytest.mark.parametrize("key", ["holidays", "covariates_file"])
@pytest.mark.parametrize(
    "text",
    [
        "20240103\n20231225\n",
        "date,name\n2024-01-03,Fair day\n",
        pd.DataFrame({"Date": DAYS, "Holiday": np.array(IS_DAY_OFF, int), "Holiday_Type": "None"}).to_csv(index=False),
        pd.DataFrame({"Date": DAYS, "is_holiday": DAYS.day == 3}).to_csv(index=False),
        pd.DataFrame({"Date": DAYS, "workday": np.where(IS_DAY_OFF, "no", "yes")}).to_csv(index=False),
    ],
)
def test_join_covariates_any_holiday_format_gives_same_days_off(key, text):
    series = read_content(TABLE, **{key: write_file(text)})
    assert (~series.are_workdays(DAYS.to_numpy().astype("datetime64[D]"))).tolist() == IS_DAY_OFF
    assert series.weather.shape[1] == 0


def test_join_covariates_unflagged_weekend_is_workday():
    text = pd.DataFrame({"date": DAYS, "holiday": np.array(IS_DAY_OFF) & (DAYS.day != 7)}).to_csv(index=False)
    assert read_content(TABLE, holidays=write_file(text)).are_workdays(np.array(["2024-01-07"], "datetime64[D]")).all()
