"""Grids that are binned from stations or read from UCTB's TrafficGrid."""

import json

import numpy as np
import pytest

import stcli
from stcli.errors import InputError
from tests.samples import make_frame, make_traffic, make_uctb_dict, write_pickle

COORDINATES = [(1, 0), (0.9, 0.1), (0, 0), (0, 3), (0.1, 2.9)]
NO_TREND = {"trend_len": 0}


def write_stations(values=None, node_indices=range(5), path="town.pkl", **entries):
    """Write a UCTB file whose stations lie at `COORDINATES`."""
    values = make_traffic() if values is None else values
    content = make_uctb_dict(values[:, node_indices], **entries)
    content["Node"]["StationInfo"] = [[f"s{index}", "", *COORDINATES[index]] for index in node_indices]
    return write_pickle(content, path)


def make_grid_entry(row_count=2, column_count=3):
    """Return the `Grid` entry of a UCTB file. Cell r0c1 is inactive."""
    values = make_traffic(node_count=row_count * column_count).reshape(-1, row_count, column_count)
    values[:, 0, 1] = 0
    return {"Grid": {"TrafficGrid": values}}


@pytest.mark.parametrize("grid", ["2x3", "2 X 3", [2, 3]])
def test_binning_puts_north_first_and_omits_empty_cells(grid):
    series = stcli.load_data(write_stations(), NO_TREND, grid=grid).series
    assert series.nodes.ids.tolist() == ["r0c0", "r1c0", "r1c2"]
    assert series.nodes.coordinates.tolist() == [[0.75, 0.5], [0.25, 0.5], [0.25, 2.5]]
    assert np.array_equal(series.values[..., 0], np.add.reduceat(make_traffic(), [0, 2, 3], axis=1))


@pytest.mark.parametrize(("aggregation", "expected"), [("sum", [np.nan, 9]), ("average", [4, 4.5]), ("max", [4, 6])])
def test_binning_aggregates_stations_by_merge_way(aggregation, expected):
    values = make_traffic()
    values[:2, :2] = [[np.nan, 4], [3, 6]]
    series = stcli.load_data(write_stations(values), NO_TREND, grid="2x3", MergeWay=aggregation).series
    np.testing.assert_equal(series.values[:2, 0, 0], expected)


def test_binning_builds_neighbor_graph_and_projects_supplied_graphs():
    lines = np.zeros((5, 5))
    lines[[0, 1], [1, 4]] = 1
    path = write_stations(contribute_data={"graph_lines": lines})
    graphs = stcli.load_data(path, NO_TREND, grid="2x3", graph="Neighbor-Line").graphs
    assert np.argwhere(graphs["Neighbor"]).tolist() == [[0, 1], [1, 0]]
    assert np.argwhere(graphs["Line"]).tolist() == [[0, 2]]


def test_neighbor_graph_of_grid_joins_sides_and_corners():
    data = stcli.load_data(write_stations(**make_grid_entry(3, 3)), NO_TREND, prefer_grid=True, graph="Neighbor")
    assert data.graphs["Neighbor"].sum(1).tolist() == [3, 5, 3, 5, 8, 5, 3, 5, 3]


def test_binning_accepts_collinear_stations():
    series = stcli.load_data(write_pickle(make_uctb_dict(make_traffic())), NO_TREND, grid="2x2").series
    assert series.nodes.ids.tolist() == ["r0c0", "r1c0"]


def test_binning_accepts_single_station():
    assert len(stcli.load_data(write_stations(), NO_TREND, grid="4x4", nodes="s3").series.nodes) == 1


def test_predict_bins_new_input_into_training_cells(caplog):
    run = stcli.train("Naive", write_stations(), grid="2x3")
    assert run.predict(make_frame(make_traffic()).iloc[:, ::-1]).equals(run.predict())
    partial_forecast = run.predict(write_stations(node_indices=[0, 1, 2, 3], path="partial.pkl"))
    assert partial_forecast.equals(run.predict()[:2])
    assert any(record.levelname == "WARNING" and "r1c2" in record.getMessage() for record in caplog.records)


def test_traffic_grid_without_stations_is_read_with_inactive_cells():
    path = write_pickle(make_uctb_dict(make_traffic()) | make_grid_entry() | {"Node": {"TrafficNode": []}})
    series = stcli.load_data(path, NO_TREND).series
    assert np.array_equal(series.values.reshape(-1, 2, 3), make_grid_entry()["Grid"]["TrafficGrid"])
    assert stcli.load_data(path, NO_TREND, remove=True).series.grid.cells == [0, 2, 3, 4, 5]


@pytest.mark.parametrize(("prefer_grid", "node_count"), [(False, 5), (True, 6)])
def test_prefer_grid_selects_grid_over_stations(prefer_grid, node_count):
    data = stcli.load_data(write_stations(**make_grid_entry()), NO_TREND, prefer_grid=prefer_grid)
    assert len(data.series.nodes) == node_count


@pytest.mark.slow
def test_grid_model_shares_task_with_node_model_and_rejects_other_shape():
    path = write_stations(**make_grid_entry())
    grid_run = stcli.train("DeepST", path, NO_TREND, max_epoch=1)
    node_run = stcli.train("Naive", path, prefer_grid=True)
    assert stcli.compare([grid_run, node_run])["task"].nunique() == 1
    assert grid_run.config.task["remove"] is False
    with pytest.raises(InputError, match=r"2x3.*other\.pkl.*3x2"):
        grid_run.predict(write_stations(**make_grid_entry(3, 2), path="other.pkl"))


def test_list_models_marks_grid_models(cli):
    rows = json.loads(cli("list", "models", "--json").out)
    assert [row["name"] for row in rows if row["kind"] == "grid"] == ["DeepST", "ST_ResNet"]


@pytest.mark.parametrize(
    ("model", "make_data", "overrides", "pattern"),
    [
        ("DeepST", write_stations, {}, r"(?s)DeepST.*grid.*town.*-p grid:16x16"),
        ("DeepST", lambda: make_frame(make_traffic()), {}, "coordinates"),
        ("Ensemble", write_stations, {"members": ["HM", "ST_ResNet"]}, "ST_ResNet.*grid"),
        ("HM", lambda: make_frame(make_traffic()), {"grid": "2x2"}, "grid:2x2.*coordinates"),
        ("HM", write_stations, {"grid": "0x4"}, "grid:0x4.*rows x columns"),
        ("DeepST", lambda: write_stations(**make_grid_entry()), {"grid": "4x4"}, "2x3.*grid:4x4"),
    ],
)
def test_train_with_invalid_grid_raises(model, make_data, overrides, pattern):
    with pytest.raises(InputError, match=pattern):
        stcli.train(model, make_data(), overrides)
