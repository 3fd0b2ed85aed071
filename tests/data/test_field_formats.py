"""METR-LA's frames, PEMS's arrays and LibCity's atomic files."""

import pickle
from datetime import timedelta, timezone
from pathlib import Path

import h5py
import numpy as np
import pytest

import stcli
from stcli.errors import InputError
from tests.samples import make_frame, make_traffic, read_content

VALUES = make_traffic(node_count=3)
TIMING = {"start": "2024-01-01", "slot": "6h"}


def write_frame(kind, unit, layout="frame", key="df", **index_attributes):
    """Write pandas' fixed format, which has one block of columns for each dtype."""
    with h5py.File("speeds.h5", "w") as file:
        group = file.create_group(key)
        group.attrs.update(pandas_type=np.bytes_(layout), nblocks=2)
        group["axis0"] = np.array([b"007", b"b", b"c"])
        group["axis1"] = make_frame(VALUES).index.as_unit(unit).asi8
        group["axis1"].attrs.update(kind=np.bytes_(kind), **index_attributes)
        group["block0_items"] = np.array([b"007", b"c"])
        group["block0_values"] = VALUES[:, ::2]
        group["block1_items"] = np.array([b"b"])
        group["block1_values"] = VALUES[:, 1:2].astype(int)
    return Path("speeds.h5")


@pytest.mark.parametrize(("kind", "unit"), [("datetime64", "ns"), ("datetime64[us]", "us")])
def test_read_hdf5_pandas_frame_keeps_ids_and_times(kind, unit):
    series = read_content(write_frame(kind, unit, tz=np.bytes_("N.")))
    assert (series.nodes.ids.tolist(), series.clock.format_timestamp(1)) == (["007", "b", "c"], "2024-01-01 06:00")
    assert np.array_equal(series.values[..., 0], VALUES)
    assert (
        read_content(write_frame(kind, unit, tz=np.bytes_("Asia/Shanghai"))).clock.format_timestamp(0)
        == "2024-01-01 08:00"
    )
    with pytest.raises(InputError, match="fixed format"):
        read_content(write_frame(kind, unit, "frame_table"))


@pytest.mark.parametrize(("days", "seconds", "label"), [(0, 0, "2024-01-01 00:00"), (-1, 68400, "2023-12-31 19:00")])
def test_read_hdf5_nested_key_and_fixed_offset_gives_local_times(days, seconds, label):
    zone = pickle.dumps(timezone(timedelta(days, seconds)), 0)
    assert (
        read_content(write_frame("datetime64", "ns", key="city/speed", tz=np.bytes_(zone))).clock.format_timestamp(0)
        == label
    )


def test_read_series_without_header_numbers_nodes():
    np.savez("pems.npz", data=np.stack([VALUES, VALUES + 1], axis=2))
    np.save("flow.npy", VALUES)
    np.savetxt("flow.csv", VALUES, "%.1f", ",")
    np.savetxt("whole.csv", VALUES, "%d", ",")
    for name, keys in {
        "pems.npz": {"channel": 0},
        "flow.npy": {},
        "flow.csv": {},
        "whole.csv": {"header": False},
    }.items():
        series = stcli.inspect(name, TIMING | keys).data
        assert (series.nodes.ids.tolist(), series.values[..., 0].tolist()) == (["0", "1", "2"], VALUES.tolist()), name
    with pytest.raises(InputError, match="start:"):
        read_content(Path("pems.npz"))
    clock = read_content(Path("flow.npy"), start="2024-01-01 06:00", slot="1h", slots_per_day=18).clock
    assert clock.format_timestamp(18) == "2024-01-02 06:00"


def make_states(**cell_columns):
    rows = make_frame(VALUES).set_axis([10, 11, 12], axis=1).rename_axis("time").reset_index()
    rows = rows.melt("time", var_name="entity_id", value_name="inflow").assign(type="state", outflow=1, **cell_columns)
    return rows.rename_axis("dyna_id")


def test_read_libcity_dyna_joins_geo_and_rel():
    make_states().to_csv("LA.dyna", date_format="%Y-%m-%dT%H:%M:%SZ")
    Path("LA.geo").write_text(
        'geo_id,type,coordinates\n12,Point,"[-118.3, 34.2]"\n10,Point,"[-118.1,34]"\n11,LineString,"[[1,2],[3,4]]"\n'
    )
    Path("LA.rel").write_text("rel_id,type,origin_id,destination_id,cost\n0,geo,12,10,4000.5\n1,geo,11,11,0\n")
    data = stcli.load_data("LA.dyna")
    assert np.array_equal(data.series.values, np.stack([VALUES, np.ones_like(VALUES)], axis=2))
    assert data.series.nodes.coordinates.tolist() == [[34, -118.1], [3, 2], [34.2, -118.3]]
    assert np.argwhere(data.graphs["Neighbor"]).tolist() == [[2, 0]]


def test_read_libcity_grid_creates_grid():
    rows = make_states(row_id=lambda rows: rows["entity_id"] // 12, column_id=lambda rows: rows["entity_id"] % 2)
    rows.drop(columns="entity_id").to_csv("NYC.grid")
    series = read_content(Path("NYC.grid"), value_column="inflow")
    assert (series.grid.shape, series.nodes.ids[2]) == ("2x2", "r1c0")
    np.testing.assert_equal(series.values[..., 0], np.c_[VALUES, np.full(len(VALUES), np.nan)])
