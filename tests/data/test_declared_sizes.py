"""A size that a file declares is checked before memory is allocated for it."""

import gzip
import io
import pickle
import struct
import tarfile
import tracemalloc
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

from stcli import limits
from stcli.data import pickles
from stcli.data.files import File, check_zip, list_table_files, open_compressed
from stcli.data.pickles import read_npz_array, read_pickle, unpickle
from stcli.data.readers.hdf5 import read_dataset
from stcli.errors import InputError
from tests.properties.formats import make_tar, make_zip

BOMB_SIZE = 50_000_000
PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)


def assert_refused_within_memory(read, message, error_type=InputError):
    tracemalloc.start()
    try:
        with pytest.raises(error_type, match=message):
            read()
        assert tracemalloc.get_traced_memory()[1] < 0.8 * BOMB_SIZE
    finally:
        tracemalloc.stop()


def write_file(name, content):
    Path(name).write_bytes(content)
    return Path(name)


@pytest.mark.parametrize(
    "header_type", [tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK]
)
def test_read_pickle_rejects_huge_tar_header(header_type):
    header = tarfile.TarInfo("header")
    header.type = header_type
    header.size = 1_200_000_000
    path = write_file("city.tar.gz", gzip.compress(header.tobuf(tarfile.GNU_FORMAT) + bytes(BOMB_SIZE), 1))
    assert_refused_within_memory(lambda: read_pickle(path), "tar headers exceed the limit")


def test_read_pickle_rejects_too_many_tar_entries(monkeypatch):
    monkeypatch.setattr("stcli.data.files._HeaderReader.remaining_bytes", 100 * tarfile.BLOCKSIZE)
    path = write_file("city.tar", tarfile.TarInfo("empty").tobuf() * 101)
    assert_refused_within_memory(lambda: read_pickle(path), "tar headers exceed the limit")


def test_read_pickle_rejects_too_many_global_pax_keys():
    header = tarfile.TarInfo.create_pax_global_header({f"key{index}": "" for index in range(101)})
    path = write_file("city.tar", header + make_tar({"city.pkl": pickle.dumps(1)}))
    assert_refused_within_memory(lambda: read_pickle(path), "global pax headers exceed the limit")


@pytest.mark.parametrize("tar_format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
@pytest.mark.parametrize("compression", ["", "gz"])
def test_read_pickle_accepts_long_name_and_content_above_header_limit(tar_format, compression):
    expected = bytes(2 * limits.MAX_TAR_HEADER_BYTES)
    source = write_file("source", pickle.dumps(expected))
    with tarfile.open("city.tar", f"w:{compression}", format=tar_format) as archive:
        archive.add(source, "directory/" * 50 + "city.pkl")
    assert read_pickle(Path("city.tar")) == expected


def make_understating_zip(member, compression):
    """Return a zip whose member declares 100 bytes and holds BOMB_SIZE."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", compression) as archive:
        archive.writestr(member, bytes(BOMB_SIZE))
        archive.getinfo(member).file_size = 100
    return stream.getvalue()


@pytest.mark.slow
@pytest.mark.parametrize("compression", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_zip_member_that_understates_its_size_is_rejected(compression):
    content = make_understating_zip("city.csv", compression)

    def read_table():
        with list_table_files(write_file("table.zip", content))[0].open() as stream:
            stream.read()

    pickle_path = write_file("pickle.zip", content.replace(b"city.csv", b"city.pkl"))
    array_path = write_file("array.npz", content.replace(b"city.csv", b"data.npy"))
    assert_refused_within_memory(read_table, "CRC")
    assert_refused_within_memory(lambda: read_pickle(pickle_path), "CRC")
    assert_refused_within_memory(lambda: read_npz_array(array_path, "data"), "CRC")
    assert_refused_within_memory(lambda: check_zip("book.xlsx", io.BytesIO(content)), "CRC", zipfile.BadZipFile)


@pytest.mark.slow
def test_oversized_gzip_is_rejected_before_its_content_is_held(monkeypatch):
    monkeypatch.setattr(limits, "UNCHECKED_DECOMPRESSED_BYTES", BOMB_SIZE)
    path = write_file("city.csv.gz", gzip.compress(bytes(BOMB_SIZE + 1)))
    assert_refused_within_memory(lambda: File.from_path(path).read_text("utf-8"), "unpacks to at least")


@pytest.mark.slow
def test_highly_compressed_gzip_within_limit_is_read_whole():
    expected = bytes(20_000_000) + b"end"
    with open_compressed(write_file("city.csv.gz", gzip.compress(expected))) as stream:
        assert stream.read() == expected


@pytest.mark.parametrize(
    ("opcodes", "message"),
    [
        (pickle.LONG_BINPUT + struct.pack("<I", 70_000_000), "memo index"),
        (pickle.PUT + b"70000000\n", "memo index"),
        (pickle.PUT + b" +70_000_000\n", "memo index"),
        *((code + struct.pack("<I", 2**31 - 1), "truncated") for code in (b"B", b"T", b"X", pickle.LONG4)),
        *((code + struct.pack("<Q", 2**31), "truncated") for code in (b"\x8d", b"\x8e", b"\x96", pickle.FRAME)),
    ],
)
@pytest.mark.parametrize("chunk_size", [1, 1000])
def test_read_pickle_rejects_huge_declaration(monkeypatch, opcodes, message, chunk_size):
    monkeypatch.setattr(pickles, "CHUNK_SIZE", chunk_size)
    prefix = pickle.dumps([np.arange(100), "text"], 2).removesuffix(pickle.STOP)
    path = write_file("city.pkl", prefix + opcodes + pickle.STOP)
    assert_refused_within_memory(lambda: read_pickle(path), message)


def test_large_array_does_not_raise_limit_on_memo_index():
    prefix = pickle.dumps(bytes(5_000_000), 3).removesuffix(pickle.STOP)
    path = write_file("city.pkl", prefix + pickle.LONG_BINPUT + struct.pack("<I", 4_000_000) + pickle.STOP)
    assert_refused_within_memory(lambda: read_pickle(path), "memo index")


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("chunk_size", [1, 7, 1000])
def test_unpickle_accepts_content_that_resembles_opcodes(monkeypatch, protocol, chunk_size):
    monkeypatch.setattr(pickles, "CHUNK_SIZE", chunk_size)
    text = "r\x7f\x7f\x7f\x7fp99999999\n"
    expected = [text, text * 100, text.encode() * 100, 10**700, 0.5, {1, 2}, [[index] for index in range(300)]]
    content = pickle.dumps(expected, protocol)
    assert unpickle(io.BytesIO(content + text.encode()), len(content)) == expected


@pytest.mark.slow
@pytest.mark.parametrize("protocol", [0, 2])
def test_unpickle_accepts_memo_of_over_a_million_objects(protocol):
    expected = list(map(str, range(1_050_000)))
    content = pickle.dumps(expected, protocol)
    assert unpickle(io.BytesIO(content), len(content)) == expected


@pytest.mark.slow
def test_read_npz_array_rejects_huge_header():
    header = np.lib.format.magic(2, 0) + struct.pack("<I", BOMB_SIZE)
    path = write_file("city.npz", make_zip({"data.npy": header + bytes(BOMB_SIZE)}))
    assert_refused_within_memory(lambda: read_npz_array(path, "data"), "array header")


def test_read_npz_array_rejects_shape_larger_than_member():
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (BOMB_SIZE,)})
    path = write_file("city.npz", make_zip({"data.npy": header.getvalue()}))
    assert_refused_within_memory(lambda: read_npz_array(path, "data"), "truncated")


def test_read_dataset_rejects_chunk_far_larger_than_dataset():
    with h5py.File("city.h5", "w") as file:
        file.create_dataset("data", (10,), "f4", maxshape=(None,), chunks=(300_000_000,), compression="gzip")
        assert_refused_within_memory(lambda: read_dataset(file, "data", 1), "declares chunks", ValueError)
