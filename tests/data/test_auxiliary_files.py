"""Calendars, weather, geometries and LibCity's files, as publishers write them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stcli
from stcli.errors import InputError
from tests.data.tables import assert_series_equal, make_wide, to_long, write_csv

WIDE = make_wide(days=42)
DAYS = pd.date_range("2024-01-01", periods=42, name="date")
IS_WEEKEND = DAYS.day_of_week > 4
IS_HOLIDAY = DAYS == "2024-01-15"


def list_days_off(series):
    return [day for day, is_worked in series.workday_overrides.items() if not is_worked]


@pytest.mark.parametrize(
    ("column", "is_off"),
    [
        ({"Holiday": np.where(IS_HOLIDAY, "Holiday", "No Holiday")}, IS_HOLIDAY),
        ({"Holiday": "No Holiday"}, IS_HOLIDAY & False),
        ({"holiday": np.where(IS_HOLIDAY, "1", np.where(DAYS.day == 2, "n/a", "\uff10"))}, IS_HOLIDAY),
        ({"Feiertag": IS_HOLIDAY.astype(int)}, IS_HOLIDAY),
        ({"vrij": np.where(IS_HOLIDAY, "ja", "nee"), "dag": DAYS.day_name()}, IS_HOLIDAY),
        ({"day_type": np.where(IS_WEEKEND, "weekend", "workday")}, IS_WEEKEND),
        ({"Arbeitstag": (~IS_WEEKEND & ~IS_HOLIDAY).astype(int)}, IS_WEEKEND | IS_HOLIDAY),
    ],
)
def test_calendar_marks_days_that_differ_from_most_weekdays(column, is_off):
    series = stcli.inspect(WIDE, holidays=write_csv(pd.DataFrame(column, DAYS))).data
    assert list_days_off(series) == DAYS[is_off].strftime("%Y-%m-%d").tolist()


@pytest.mark.parametrize("rainy_day_interval", [2, 9])
def test_join_covariates_text_weather_is_not_holiday_list(rainy_day_interval):
    weather = pd.DataFrame({"weather": np.where(DAYS.day % rainy_day_interval, "Clear", "Rain")}, DAYS)
    with pytest.raises(InputError, match="no column of numbers"):
        stcli.inspect(WIDE, covariates_file=write_csv(weather))


def test_auxiliary_files_ignore_formats_of_main_file():
    Path("holidays.csv").write_text("Days off\n02-Jan-24\n07-Feb-24\n")
    write_csv(pd.DataFrame({"rain": 0.25 * DAYS.day}, DAYS), "rain.csv")
    path = write_csv(WIDE, sep=";", date_format="%m/%d/%Y %H:%M")
    keys = {"date_format": "%m/%d/%Y %H:%M", "decimal": ",", "holidays": "holidays.csv", "covariates_file": "rain.csv"}
    series = stcli.inspect(path, keys).data
    assert list_days_off(series) == ["2024-01-02", "2024-02-07"]
    assert series.weather[23, 0] == 0.25


def test_date_format_resolves_auxiliary_file_beside_iso_dates():
    Path("holidays.csv").write_text("date\n02/01/2024\n07/02/2024\n")
    with pytest.raises(InputError, match="date_format"):
        stcli.inspect(write_csv(WIDE), holidays="holidays.csv")
    series = stcli.inspect("data.csv", holidays="holidays.csv", date_format="%d/%m/%Y").data
    assert list_days_off(series) == ["2024-01-02", "2024-02-07"]


def test_join_covariates_trace_is_zero_and_sentinel_is_missing():
    rain = np.where(DAYS.day == 1, "0.25", "T")
    path = write_csv(pd.DataFrame({"rain": rain, "temp": np.where(DAYS.day == 2, -9999, DAYS.day - 9)}, DAYS))
    np.testing.assert_equal(stcli.inspect(WIDE, covariates_file=path).data.weather[[23, 47]], [[0.25, -8], [0, np.nan]])


def test_holidays_unknown_subdivision_error_lists_subdivisions():
    with pytest.raises(InputError, match=r"holidays:AU.*VIC"):
        stcli.inspect(WIDE, holidays="AU-XX")


def test_auxiliary_files_without_header_are_joined():
    Path("edges.csv").write_text("A,A,0\nA,B,1350\nB,C,900\nC,C,0\n")
    Path("locations.csv").write_text("A,48.1,11.5\nB,48.2,11.6\nC,48.3,11.7\n")
    series = stcli.inspect(WIDE, graph_file="edges.csv", nodes_file="locations.csv").data
    assert np.argwhere(series.graphs["Neighbor"]).tolist() == [[0, 1], [1, 2]]
    assert series.nodes.coordinates.tolist() == [[48.1, 11.5], [48.2, 11.6], [48.3, 11.7]]


def make_ring(left, bottom, size):
    corners = [(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)]
    return [[left + size * x, bottom + size * y] for x, y in corners]


def test_join_node_metadata_polygons_use_centroids():
    geometries = {
        "A": {"type": "Polygon", "coordinates": [make_ring(0, 0, 1)]},
        "B": {"type": "Polygon", "coordinates": [make_ring(0, 0, 4), make_ring(1, 1, 1)]},
        "C": {"type": "MultiPolygon", "coordinates": [[make_ring(0, 0, 2)], [make_ring(4, 4, 1)]]},
    }
    features = [{"properties": {"id": node}, "geometry": geometry} for node, geometry in geometries.items()]
    Path("zones.geojson").write_text(json.dumps({"features": features}))
    coordinates = stcli.inspect(WIDE, nodes_file="zones.geojson").data.nodes.coordinates
    np.testing.assert_allclose(coordinates, [[0.5] * 2, [30.5 / 15] * 2, [1.7] * 2])


FOUR_NODES = WIDE.assign(D=WIDE["A"][::-1].to_numpy())
POSITIONS = dict(zip("ABCD", [0, 100, 200, 9000], strict=True))


def write_libcity(info):
    states = to_long(FOUR_NODES).set_axis(["time", "entity_id", "flow"], axis=1).assign(type="state", quality=1)
    states.rename_axis("dyna_id").to_csv("city.dyna", date_format="%Y-%m-%dT%H:%M:%SZ")
    Path("roads.geo").write_text("geo_id,type,coordinates\nA,Point,[]\nB,Point,\nC,Point,[]\nD,Point,[]\n")
    pairs = pd.DataFrame([(a, b, abs(x - y)) for a, x in POSITIONS.items() for b, y in POSITIONS.items()])
    pairs = pairs.set_axis(["origin_id", "destination_id", "weight"], axis=1)
    write_csv(pairs.assign(similarity=0.5, connection=(pairs["weight"] == 100).astype(int)), "roads.rel")
    info = {"data_col": ["flow"], "geo_file": "roads", "rel_file": "roads"} | info
    Path("config.json").write_text(json.dumps({"info": info}))
    return "city.dyna"


@pytest.mark.parametrize(
    ("info", "edge_count"),
    [
        ({"weight_col": "connection", "init_weight_inf_or_zero": "zero"}, 4),
        ({"weight_col": "weight", "init_weight_inf_or_zero": "inf", "calculate_weight_adj": True}, 6),
        ({"weight_col": "connection", "set_weight_link_or_dist": "link"}, 12),
    ],
)
def test_libcity_config_selects_columns_and_times_are_local(info, edge_count):
    series = stcli.inspect(write_libcity(info), timezone="Asia/Shanghai").data
    assert_series_equal(series, FOUR_NODES)
    assert series.values.shape[2] == 1
    assert series.graphs["Neighbor"].sum() == edge_count
    assert not series.is_located


@pytest.mark.slow
def test_join_graph_ambiguous_edge_values_require_keys(follow_hint):
    path = write_libcity({})
    with pytest.raises(InputError, match=r"graph_column:NAME.*weight, similarity, connection"):
        stcli.inspect(path)
    assert follow_hint(path, "graph_values:distances", graph_column="weight").graphs["Neighbor"].sum() == 6
    assert follow_hint(path, "graph_values:weights", graph_column="weight").graphs["Neighbor"].sum() == 12


@pytest.mark.parametrize("split", ["valid", "val"])
def test_easytpp_validation_file_is_read(split):
    Path("events").mkdir()
    for name in ("train", split, "test"):
        Path(f"events/{name}.json").write_text(json.dumps([{"time_since_start": [0, 1, 3]}]))
    assert stcli.inspect("events", kind="events").data.split_ids.tolist() == [0] * 3 + [1] * 3 + [2] * 3
