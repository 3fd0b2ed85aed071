"""Regression cases of the kinds that tests/properties generates."""

import json
import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from stcli.data.pickles import read_pickle
from stcli.errors import InputError
from tests.properties.formats import CITY, DEEPST, FORMATS, VALUES, WIDE, check_file, make_hdf5, make_parquet
from tests.samples import read_content, write_pickle

FRAME = FORMATS["frame.h5"].content
COLUMNS = FORMATS["typed.parquet"].content
DISTANT_TIMES = pa.array(np.arange(8) * 2**59, pa.timestamp("ms", "Asia/Tokyo"))


def make_json_sequence(times, intervals):
    return json.dumps({"time_since_start": times, "time_since_last_event": intervals}).encode()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("city.pkl", pickle.dumps(CITY | {"TimeRange": {1: 2}}), "year first"),
        ("grid.h5", make_hdf5(DEEPST | {"data": np.zeros((8, 0, 1, 2))}), "data should be"),
        ("grid.h5", make_hdf5(DEEPST | {"date": DEEPST["date"][:4]}), "4 dates for 8 grids"),
        ("frame.h5", make_hdf5(FRAME | {"df/axis1": np.zeros((8, 2))}), "axis1 should be"),
        ("typed.parquet", make_parquet(COLUMNS | {"time": DISTANT_TIMES}), "row 2.*is no time"),
        ("typed.parquet", make_parquet(COLUMNS | {"time": [1e308] * 8}), "is no time"),
        ("events.csv", b"time\n-1e308\n1e308\n", r"beyond 1e\+100"),
        ("events.json", make_json_sequence([1, np.nan], [1, 1]), "finite numbers"),
        ("events.json", make_json_sequence([1, 2], 1), "layout"),
        ("events.json", make_json_sequence([10**400], [1]), "layout"),
        ("events.json", b"[" * 100_000, "not valid JSON"),
        ("nodes.geojson", b"[" * 100_000, "should hold geometries"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_reader_corrupt_file_raises_input_error(name, content, message):
    with pytest.raises(InputError, match=message):
        check_file(name, content)


def test_read_series_parquet_with_corrupt_metadata_or_binary_column_is_read():
    corrupt_table = pa.table(COLUMNS).replace_schema_metadata({"pandas": "{damaged"})
    for content in (make_parquet(corrupt_table), make_parquet(COLUMNS | {"geometry": [b"\xff"] * 8})):
        assert read_content(content, "t.parquet").values[..., 0].tolist() == VALUES.tolist()


def test_read_series_extreme_keys_are_accepted_or_rejected():
    assert read_content(WIDE, missing_value=1e308).values[..., 0].tolist() == VALUES.tolist()
    assert len(read_content(WIDE.to_csv(), "~old.csv")) == len(WIDE)
    with pytest.raises(ValueError, match="encoding"):
        read_content(WIDE.to_csv(), encoding="zlib")


@pytest.mark.parametrize("protocol", range(6))
def test_read_pickle_any_dtype_round_trips(protocol):
    types = ["?", ">i2", "f4", "c8", "S3", "U3", "O", "M8[D]", "M8[5m]", "m8[s]", [("a", "O"), ("b", ">f8", (2,))]]
    arrays = [np.arange(6).reshape(2, 3).astype(dtype, order=order) for dtype in types for order in "CF"]
    others = [np.float32(1.5), np.str_("a"), np.datetime64("2024-01-01"), b"", b"\xff", bytearray(b"a"), range(3)]
    actual, actual_others = read_pickle(write_pickle([arrays, others], protocol=protocol))
    expected = pickle.loads(pickle.dumps(arrays, protocol))
    assert ([repr(np.asarray(array)) for array in actual], actual_others) == (list(map(repr, expected)), others)


def test_read_pickle_short_object_array_raises():
    Path("a.pkl").write_bytes(pickle.dumps(np.full(7, None), 2).replace(b"K\x07", b"K\x63"))
    with pytest.raises(InputError, match="does not fit its shape"):
        read_pickle(Path("a.pkl"))
