import datetime
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

from stcli.data.loading import read_series
from stcli.data.settings import SeriesReaderConfig
from stcli.errors import InputError
from tests.samples import make_traffic, make_uctb_dict, write_pickle


def read_uctb_content(content, **keys):
    return read_series(write_pickle(content), SeriesReaderConfig(**keys), "city")


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("name", ["city.pkl", "city.ZIP", "city.tar.gz"])
def test_read_uctb_bare_and_archived_pickles_are_equal(name, protocol):
    path = write_pickle(make_uctb_dict(make_traffic(), TimeFitness=np.int64(360)), protocol=protocol)
    with zipfile.ZipFile("city.ZIP", "w") as zip_file, tarfile.open("city.tar.gz", "w:gz") as tar_file:
        for member in ("directory/City.pkl", "__MACOSX/directory/._City.pkl"):
            zip_file.write(path, member)
            tar_file.add(path, member)
    assert np.array_equal(read_series(name, SeriesReaderConfig(), "city").values[..., 0], make_traffic())


@pytest.mark.parametrize("call", [b"cos\nsystem", b"cposix\nsystem", b"cbuiltins\nexec", b"cnumpy\nload"])
def test_read_uctb_with_global_raises_without_running_it(call):
    Path("city.pkl").write_bytes(call + b"\n(S'echo > ran'\ntR.")
    with pytest.raises(InputError, match=r"(os\.system|builtins\.exec|numpy\.load).*not run"):
        read_series("city.pkl", SeriesReaderConfig(), "city")
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", ["city.pkl", "city.zip", "city.tar.gz"])
@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>", b"\x80\x04\x95"])
def test_read_uctb_corrupt_file_raises(name, content):
    Path(name).write_bytes(content)
    with pytest.raises(InputError, match="cannot be read"):
        read_series(name, SeriesReaderConfig(), "city")


@pytest.mark.parametrize(
    "stations",
    [
        [["007", 0, "31.5", "121.5", ["A"]], [8, 0, 32, 122, "B", "sixth"]],
        {"007": [0, 31.5, 121.5, "A"], 8: [0, 32, 122, "B"]},
        {"007": ["007", 0, 31.5, 121.5, "A"], 8: [8, 0, 32, 122, "B"]},
        np.array([["007", "", "31.5", "121.5", "A"], ["8", "", "32", "122", "B"]]),
    ],
)
def test_read_uctb_any_station_format_gives_same_nodes(stations):
    nodes = read_uctb_content(
        make_uctb_dict(
            make_traffic(), Node={"TrafficNode": make_traffic(node_count=2).astype(np.uint8), "StationInfo": stations}
        )
    ).nodes
    assert (nodes.ids.tolist(), nodes.names.tolist()) == (["007", "8"], ["A", "B"])
    assert nodes.coordinates.tolist() == [[31.5, 121.5], [32, 122]]


@pytest.mark.parametrize("absent", [None, [], np.array([])])
def test_read_uctb_none_or_empty_entries_are_absent(absent):
    node = {"TrafficNode": make_traffic().tolist(), "StationInfo": absent, "TrafficMonthlyInteraction": absent}
    series = read_uctb_content(
        make_uctb_dict(make_traffic(), Node=node, ExternalFeature=absent, contribute_data={"graph_lines": absent})
    )
    assert (series.nodes.ids.tolist(), series.graphs, series.od_matrices) == (list("01234"), {}, {})
    assert series.weather.shape == (120, 0)


@pytest.mark.parametrize("start", ["2024-01-02 06:00", "2024/1/2 6:00:00", datetime.datetime(2024, 1, 2, 6)])
def test_read_uctb_start_with_time_of_day_sets_offset(start):
    clock = read_uctb_content(make_uctb_dict(make_traffic(), TimeRange=[start, None])).clock
    assert [clock.format_timestamp(0), clock.format_timestamp(3)] == ["2024-01-02 06:00", "2024-01-03 00:00"]


@pytest.mark.parametrize("start", ["2024-01-01", "2024-01-01 06:00"])
def test_read_uctb_service_hours_give_local_timestamps(start):
    clock = read_uctb_content(
        make_uctb_dict(make_traffic(slots_per_day=18), slots_per_day=18, start=start), slot="1h", day_start="6:00"
    ).clock
    assert [clock.format_timestamp(slot) for slot in (0, 17, 18)] == [
        "2024-01-01 06:00",
        "2024-01-01 23:00",
        "2024-01-02 06:00",
    ]
    assert clock.resample(3).format_timestamp(7) == "2024-01-02 09:00"
    assert clock.shift(20).format_timestamp(16) == "2024-01-03 06:00"


def test_read_uctb_coarse_weather_repeats_from_period_end():
    series = read_uctb_content(make_uctb_dict(make_traffic(days=1), ExternalFeature={"Weather": [[1], [2]]}))
    assert np.array_equal(series.weather[:, 0], [np.nan, 1, 1, 2], equal_nan=True)


@pytest.mark.parametrize(
    ("change", "keys", "message"),
    [
        ({"Node": {}}, {}, "no Node/TrafficNode"),
        ({"TimeFitness": 7}, {}, "divides a day"),
        ({"TimeRange": ["01/02/2024", ""]}, {}, "year first"),
        ({"contribute_data": {"graph_lines": np.eye(3)}}, {}, "graph_lines has the shape"),
        ({"Node": {"TrafficNode": make_traffic(), "StationInfo": [[0, 0, 0, 0, ""]]}}, {}, "1 rows"),
        ({"Node": {"TrafficNode": np.full((4, 1), np.inf)}}, {}, "infinite value at node 0"),
        ({}, {"slot": "1d"}, "MergeIndex"),
        ({}, {"day_start": "06:00"}, "shorter than 24 hours"),
    ],
)
def test_read_uctb_invalid_dataset_raises(change, keys, message):
    with pytest.raises(InputError, match=message):
        read_uctb_content(make_uctb_dict(make_traffic(), **change), **keys)


def make_indexed_stations(second_fields):
    stations = [[str(index), field, 34.0, -118.0, f"sensor_{index}"] for index, field in enumerate(second_fields)]
    values = make_traffic(node_count=len(stations))
    return make_uctb_dict(values, Node={"TrafficNode": values, "StationInfo": stations})


@pytest.mark.parametrize("ids", [["773869", "767541", "717447"], [400001, 400017, 400030], ["A7", "B2", "C9"]])
def test_read_uctb_ids_after_row_index_join_graph_file(ids):
    file_ids = [str(node_id) for node_id in reversed(ids)]
    adjacency = np.array([[1, 0.5, 0], [0, 1, 0], [0, 0, 1]])
    graph_file = write_pickle([file_ids, {}, adjacency], "adj_mx.pkl")
    city = read_uctb_content(make_indexed_stations(ids), graph_file=graph_file)
    assert city.nodes.ids.tolist() == file_ids[::-1]
    assert np.argwhere(city.graphs["Neighbor"]).tolist() == [[2, 1]]


@pytest.mark.parametrize(
    "second_fields",
    [
        ["2013-06-10", "2013-06-11"],
        [20130610, 20130611],
        [2009, 2015],
        [1370860980, 1370947380],
        ["0101-0501", "0102"],
        [None, None],
        [0, 0],
    ],
)
def test_read_uctb_keeps_row_index_if_second_field_is_not_id(second_fields):
    assert read_uctb_content(make_indexed_stations(second_fields)).nodes.ids.tolist() == ["0", "1"]
