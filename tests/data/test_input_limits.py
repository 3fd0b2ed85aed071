"""Each limit is checked before the work that it guards, and the error names it."""

import bz2
import gzip
import io
import lzma
import pickle
import tarfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import stcli
from stcli import limits
from stcli.errors import InputError
from stcli.limits import GB, check_decompressed_size
from tests.properties import formats
from tests.properties.formats import BOOK, CITY, FORMATS, SHEET, WIDE, capture_bytes, check_file, make_tar, make_zip
from tests.samples import read_content

ZEROS = bytes(3_000_000)


@pytest.fixture(autouse=True)
def limit_memory(monkeypatch):
    monkeypatch.setenv("STCLI_MEMORY_GB", "1")


def test_check_decompressed_size_limits_size_then_ratio():
    for unpacked, packed in [(GB, 1), (5 * GB, GB // 100), (64 * GB, GB)]:
        check_decompressed_size("a.zip", unpacked, packed)
        with pytest.raises(InputError, match=r"a\.zip unpacks.*the limit is (500 times|64\.0 GB)"):
            check_decompressed_size("a.zip", unpacked + 1, packed)


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("t.csv.gz", gzip.compress),
        ("t.csv.bz2", bz2.compress),
        ("t.txt.xz", lzma.compress),
        ("t.parquet.gz", gzip.compress),
        ("t.zip", lambda content: make_zip({"t.csv": content})),
        ("t.zip", lambda content: make_zip({"t.pkl": content})),
        ("t.tar.gz", lambda content: gzip.compress(make_tar({"other": content, "t.pkl": b""}))),
        ("t.npz", lambda content: make_zip({"arrival_times.npy": content})),
        ("t.xlsx", lambda content: make_zip({SHEET: content})),
        ("t.ods", lambda content: make_zip({"content.xml": content})),
    ],
)
@pytest.mark.parametrize("kind", ["series", "events"])
def test_inspect_any_oversized_archive_fails(cli, monkeypatch, name, pack, kind):
    monkeypatch.setattr(limits, "UNCHECKED_DECOMPRESSED_BYTES", 10**6)
    Path(name).write_bytes(pack(ZEROS))
    result = cli("inspect", "-d", name, "-p", f"kind:{kind}")
    assert (result.code, f"{name} unpacks to at least" in result.err) == (2, True), result.err


def test_read_series_huge_tar_entry_raises_at_header():
    entry = tarfile.TarInfo("t.pkl")
    entry.size = 70 * GB
    with pytest.raises(InputError, match=r"70\.0 GB.*the limit is 64\.0 GB"):
        read_content(entry.tobuf(), "t.tar")


def test_read_series_archive_member_paths_and_links_write_nothing(tmp_path, monkeypatch):
    directory = tmp_path / "a" / "b"
    directory.mkdir(parents=True)
    monkeypatch.chdir(directory)
    others = {str(tmp_path / "absolute"): b"x", "../../above": b"x", "link/through": b"x"}
    with tarfile.open("links.tar", "w") as archive:
        for name, kind in {"link": tarfile.SYMTYPE, "link.pkl": tarfile.SYMTYPE, "hard.pkl": tarfile.LNKTYPE}.items():
            entry = tarfile.TarInfo(name)
            entry.type = kind
            entry.linkname = str(tmp_path)
            archive.addfile(entry)
        for name, content in (others | {"../city.pkl": pickle.dumps(CITY)}).items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    Path("city.zip").write_bytes(make_zip(others | {"../city.pkl": pickle.dumps(CITY)}))
    Path("table.zip").write_bytes(make_zip(others | {"../t.csv": WIDE.to_csv()}))
    before = set(tmp_path.rglob("*"))
    for name in ("links.tar", "city.zip", "table.zip"):
        assert read_content(Path(name)).values[..., 0].tolist() == formats.VALUES.tolist()
    assert set(tmp_path.rglob("*")) == before


def make_npy_header(shape):
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    return capture_bytes(lambda stream: np.lib.format.write_array_header_1_0(stream, header))


def make_declared_grid(shape):
    stream = io.BytesIO()
    with h5py.File(stream, "w") as file:
        file.create_dataset("data", shape, "f4", chunks=(1, 1, 1, 1))
    return stream.getvalue()


DISTANT_TIMESTAMPS = np.array([b"1000010100", b"999901011439"])
TOO_LARGE = {
    "flow.npy": make_npy_header((10**6, 10**6)),
    "flow.npz": make_zip({"data.npy": make_npy_header((0, 10**12))}),
    "pairs.npy": make_npy_header((10**5, 10**5)),
    "grid.h5": make_declared_grid((10**6, 2, 100, 100)),
    "city.pkl": pickle.dumps(CITY | {"Node": {"TrafficNode": [[[0] * 1000] * 1000] * 1000}}),
    "grid.pkl": pickle.dumps(range(10**12)),
    "states.grid": b"time,row_id,column_id,flow\n2024-01-01,0,0,1\n2024-01-02,999999,999999,1\n",
    "sheet.xlsx": make_zip(BOOK | {SHEET: BOOK[SHEET].replace(b'r="C9"', b'r="XFD1048576"')}),
    "edges.csv": b"from,to\n" + b"".join(b"s%d,s0\n" % node for node in range(20_000)),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_reader_huge_declared_array_raises(name):
    with pytest.raises(InputError, match=r"the limit is 20,000,000,000 values|of memory, and there is 1\.0 GB"):
        check_file(name, TOO_LARGE[name])


def test_reader_distant_dates_exceed_memory_limit():
    with pytest.raises(InputError, match=r"slots of 1 value.*memory"):
        check_file("grid.h5", formats.make_hdf5({"data": np.zeros((2, 1, 1, 1)), "date": DISTANT_TIMESTAMPS}))
    with pytest.raises(InputError, match="shorter span"):
        read_content(formats.make_csv(formats.TRIPS), shape="records", slot="1m", start="1000-01-01")


@pytest.mark.parametrize("name", ["wide.csv", "long.csv", "wide.parquet", "states.dyna", "frame.h5", "city.zip"])
def test_reader_above_max_values_raises(monkeypatch, name):
    monkeypatch.setattr(limits, "MAX_VALUES", 15)
    with pytest.raises(InputError, match=r"8 slots of .* the limit is 15 values"):
        check_file(name, FORMATS[name].pack(FORMATS[name].content))


@pytest.mark.parametrize(
    ("data", "keys", "message"),
    [
        ("demo_metro", "grid:100000x100000", "a coarser grid"),
        ("hawkes1", "num_events:1000000000000", "fewer events"),
        ("demo_metro", f"closeness_len:{10**400}", "the limit for an integer"),
        ("demo_metro", f"closed_after:{10**400}", "the limit for a duration"),
        ("demo_metro", f"file:{'a' * 256}", "the limit for a name"),
    ],
    ids=["grid", "events", "number", "duration", "path"],
)
def test_load_data_oversized_key_raises(data, keys, message):
    with pytest.raises(InputError, match=message):
        stcli.load_data(data, dict([keys.split(":")]))
