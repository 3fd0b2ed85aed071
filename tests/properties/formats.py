"""A small valid file for each reader, and strategies that corrupt one."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import re
import tarfile
import zipfile
from collections.abc import Callable
from datetime import date, time, timedelta
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import pyarrow as pa
from hypothesis import strategies as st
from pyarrow.parquet import write_table

from stcli.data.loading import read_events
from stcli.data.settings import EventReaderConfig
from tests.samples import make_frame, make_traffic, make_uctb_dict, read_content

VALUES = make_traffic(days=2, node_count=2)
WIDE = make_frame(VALUES).rename_axis("time")
LONG = WIDE.reset_index().melt("time", var_name="station")
TIMES = [[0.5, 1.25, 3.0], [1.0, 2.5]]
TIMING = {"start": "2024-01-01", "slot": "6h"}


def capture_bytes(write):
    stream = io.BytesIO()
    write(stream)
    return stream.getvalue()


def make_zip(members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return stream.getvalue()


def read_zip(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def make_tar(members):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return stream.getvalue()


def make_npy(array):
    return capture_bytes(lambda stream: np.save(stream, array))


def make_hdf5(arrays):
    stream = io.BytesIO()
    with h5py.File(stream, "w") as file:
        file.update(arrays)
        if "df/axis1" in file:
            file["df"].attrs.update(pandas_type=np.bytes_("frame"), nblocks=1)
            file["df/axis1"].attrs.update(kind=np.bytes_("datetime64"))
    return stream.getvalue()


def make_parquet(columns):
    return capture_bytes(partial(write_table, pa.table(columns)))


def make_csv(table, **options):
    return table.to_csv(**{"index": False, "lineterminator": "\n"} | options).encode()


def check_series(path, **keys):
    result = read_content(path, **keys)
    assert result.values.shape[:2] == (len(result.weather), len(result.nodes))
    assert result.values.size and not np.isinf(result.values).any()


def check_auxiliary_file(key, path):
    check_series(WIDE, **{key: path})


def check_events(path, **keys):
    result = read_events(path, EventReaderConfig(**keys), "t")
    assert len(result) and np.isfinite(result.times).all() and not (result.inter_event_times < 0).any()


class Format(NamedTuple):
    content: Any
    """Bytes, or the values that `pack` turns into bytes."""
    check: Callable = check_series
    pack: Callable = bytes


PARQUET = WIDE.to_parquet()
SHEET = "xl/worksheets/sheet1.xml"
BOOK = {name: member for name, member in read_zip(capture_bytes(WIDE.to_excel)).items() if name != "docProps/core.xml"}
CITY = make_uctb_dict(VALUES, contribute_data={"graph_lines": np.eye(2)}, ExternalFeature={"Weather": VALUES})
TRIPS = LONG.assign(end_station="s1", lat=1.5, lng=2.5).rename(columns={"station": "start_station"})
LOCAL = LONG.assign(date=LONG.time.dt.strftime("%d %b %Y"), time=LONG.time.dt.strftime("%H:%M"))
STATES = LONG.assign(type="state", time=LONG.time.dt.strftime("%Y-%m-%dT%H:%M:%SZ"))
TIMESTAMPS = np.array([b"2024010%d0%d" % (day, slot) for day in (1, 2) for slot in range(4)])
DEEPST = {"data": VALUES.reshape(8, 1, 1, 2), "date": TIMESTAMPS}
NAMES = np.array([b"a", b"b"])
FRAME = {"axis0": NAMES, "axis1": WIDE.index.as_unit("ns").asi8, "block0_items": NAMES, "block0_values": VALUES}
SEQUENCES = [
    {"time_since_start": times, "time_since_last_event": np.diff(times, prepend=0).tolist()} for times in TIMES
]
RECORDS = [[{"time_since_start": time} for time in times] for times in TIMES]
FEATURES = [{"properties": {"id": f"s{n}"}, "geometry": {"type": "Point", "coordinates": [n, 2]}} for n in range(2)]
check_graph = partial(check_auxiliary_file, "graph_file")
check_nodes = partial(check_auxiliary_file, "nodes_file")
make_gzip = partial(gzip.compress, mtime=0)

FORMATS = {
    "wide.csv": Format(make_csv(WIDE, index=True)),
    "long.csv": Format(make_csv(LONG)),
    "summed.csv": Format(make_csv(LONG), partial(check_series, slot="12h", combine="sum", missing_value=0)),
    "local.csv": Format(make_csv(LOCAL, sep=";", decimal=","), partial(check_series, timezone="Europe/Berlin")),
    "records.csv": Format(make_csv(TRIPS), partial(check_series, shape="records", slot="6h")),
    "matrix.csv": Format(make_csv(WIDE), partial(check_series, **TIMING)),
    "wide.csv.gz": Format(make_gzip(make_csv(WIDE, index=True))),
    "wide.csv.bz2": Format(bz2.compress(make_csv(WIDE, index=True))),
    "wide.csv.xz": Format(lzma.compress(make_csv(WIDE, index=True))),
    "wide.zip": Format(make_zip({"wide.csv": make_csv(WIDE, index=True)})),
    "wide.parquet": Format(PARQUET),
    "wide.parquet.gz": Format(PARQUET, pack=make_gzip),
    "typed.parquet": Format({"time": WIDE.index, "a": VALUES[:, 0], "b": VALUES[:, 1]}, pack=make_parquet),
    "events.parquet": Format({"time": WIDE.index, "sequence": VALUES[:, 0]}, check_events, make_parquet),
    "book.xlsx": Format(make_zip(BOOK)),
    "sheet.xlsx": Format(BOOK[SHEET], pack=lambda sheet: make_zip(BOOK | {SHEET: sheet})),
    "states.dyna": Format(make_csv(STATES.rename(columns={"station": "entity_id"}))),
    "states.grid": Format(make_csv(STATES.assign(row_id=0, column_id=[0] * 8 + [1] * 8).drop(columns="station"))),
    "flow.npy": Format(make_npy(VALUES), partial(check_series, **TIMING)),
    "flow.npz": Format(make_zip({"data.npy": make_npy(VALUES)}), partial(check_series, **TIMING)),
    "city.pkl": Format(CITY, pack=pickle.dumps),
    "grid.pkl": Format(CITY | {"Node": {}, "Grid": {"TrafficGrid": VALUES[:, None]}}, pack=pickle.dumps),
    "city.zip": Format(make_zip({"city.pkl": pickle.dumps(CITY)})),
    "city.tar.gz": Format(make_tar({"city.pkl": pickle.dumps(CITY)}).rstrip(b"\0") + bytes(1024), pack=make_gzip),
    "grid.h5": Format(DEEPST, pack=make_hdf5),
    "frame.h5": Format({f"df/{key}": array for key, array in FRAME.items()}, pack=make_hdf5),
    "edges.csv": Format(b"from,to,cost\ns0,s1,2.5\ns1,s0,3\n", check_graph),
    "pairs.csv": Format(b"id,s0,s1\ns0,0,1\ns1,1,0\n", check_graph),
    "pairs.pkl": Format([["s0", "s1"], {"s0": 0, "s1": 1}, np.ones((2, 2))], check_graph, pickle.dumps),
    "pairs.npy": Format(make_npy(np.ones((2, 2))), check_graph),
    "nodes.csv": Format(b"id,name,lat,lng\ns0,A,1.5,2.5\ns1,B,1.6,2.6\n", check_nodes),
    "nodes.geojson": Format(
        {"features": FEATURES}, check_nodes, lambda content: json.dumps(content, default=str).encode()
    ),
    "weather.csv": Format(make_csv(WIDE, index=True), partial(check_auxiliary_file, "covariates_file")),
    "events.txt": Format(b"0.5 1.25 3\n1 2.5\n", check_events),
    "events.csv": Format(b"sequence,time\na,0.5\na,1.25\nb,3\n", check_events),
    "dated.csv": Format(make_csv(STATES), partial(check_events, sequence_column="station", timezone="Europe/Berlin")),
    "events.json": Format(SEQUENCES, check_events, lambda content: json.dumps(content, default=str).encode()),
    "events.pkl": Format({"dim_process": 1, "train": RECORDS, "test": RECORDS}, check_events, pickle.dumps),
    "events.npz": Format(
        make_npy(np.array(TIMES, object)), check_events, lambda array: make_zip({"arrival_times.npy": array})
    ),
}

EDGE_CASE_TEXT = [
    *b"0 -1 99 0001 1500 9999 99999999999999999999 1e39 1e308 -1e308 nan inf time station \0 \xff \xd9\xa3".split(),
    *(bytes([byte]) for byte in b'\n\r\t ,;:.+-"[#'),
    b"",
]
EDGE_CASE_ARRAYS = [np.zeros(shape) for shape in [(), 0, 8, (0, 2), (8, 0), (8, 0, 1, 2), (2, 2), (8, 1, 1, 2, 1)]]
EDGE_CASE_ARRAYS += [np.full((8, 2), value) for value in (1e300, np.nan, b"a")] + [np.zeros(8, "i,i")]
EDGE_CASE_CELLS = [None, True, -1, 2**62, 1e308, np.nan, "a", b"\xff", [1, 2], {"a": 1}, Decimal(1)]
EDGE_CASE_CELLS += [date.max, time(6), timedelta(1)]
EDGE_CASE_COLUMNS = [[cell] * 8 for cell in EDGE_CASE_CELLS] + [pa.array([None, *"abcdefg"]).dictionary_encode()]
EDGE_CASE_COLUMNS += [
    pa.array(np.arange(8) * step, pa.timestamp("ms", zone))
    for step in (1, 2**59)
    for zone in (None, "No/Where", "Asia/Tokyo")
]
EDGE_CASE_VALUES = [
    None,
    True,
    0,
    -1,
    10**400,
    1e308,
    np.nan,
    np.inf,
    "",
    "a",
    "9999",
    [],
    [[]],
    [None],
    [1],
    {},
    {1: 2},
]
EDGE_CASE_VALUES += [[1e308, -1e308], [10**400], *EDGE_CASE_ARRAYS]


@st.composite
def corrupt_bytes(draw, content):
    """Truncate `content`, or replace a few bytes or words."""
    mode = draw(st.sampled_from(["word", "word", "every word", "byte", "byte", "truncate"]))
    if mode == "truncate":
        return content[: draw(st.integers(0, len(content)))]
    tokens = [bytes([byte]) for byte in content] if mode == "byte" else re.findall(rb"\w+|\W", content)
    for index in draw(st.lists(st.sampled_from(range(len(tokens))), min_size=1, max_size=3)):
        replacement = draw(st.binary(min_size=1, max_size=1) if mode == "byte" else st.sampled_from(EDGE_CASE_TEXT))
        if mode == "every word":
            return content.replace(tokens[index], replacement)
        tokens[index] = replacement
    return b"".join(tokens)


@st.composite
def replace_value(draw, content, replacements):
    """Replace one value, at any depth."""
    if not (isinstance(content, dict | list) and content):
        return draw(replacements)
    copy = content.copy()
    key = draw(st.sampled_from(list(content) if isinstance(content, dict) else range(len(content))))
    copy[key] = draw(replace_value(content[key], replacements) | replacements)
    return copy


def corrupt_format(name):
    content, _, pack = FORMATS[name]
    if isinstance(content, bytes):
        return corrupt_bytes(content).map(pack)
    replacements = st.sampled_from(
        {make_hdf5: EDGE_CASE_ARRAYS, make_parquet: EDGE_CASE_COLUMNS}.get(pack, EDGE_CASE_VALUES)
    )
    return corrupt_bytes(pack(content)) | replace_value(content, replacements).map(pack)


def check_file(name, content):
    """Write and read the file, and assert that the result is valid."""
    Path(name).write_bytes(content)
    FORMATS[name].check(Path(name))
