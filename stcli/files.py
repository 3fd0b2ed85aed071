"""Atomic writes, JSON and npz files, hashes, and the cache directory."""

import codecs
import glob
import hashlib
import json
import math
import os
import secrets
import shutil
import zipfile
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from stcli.errors import InputError

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252", "gb18030")
"""A short sample cannot distinguish more code pages reliably."""
TEMPORARY_PATTERN = f".{'[0-9a-f]' * 8}.*"
_MAX_NAME_LENGTH = 255


def expand_user_path(path: str | Path) -> Path:
    """Expand a leading ~ to the home directory. A name such as ~old.csv, which names no user, is kept."""
    if any(len(part) > _MAX_NAME_LENGTH for part in Path(path).parts):
        raise InputError(
            f"{str(path)[:40]}... is not a valid path: the limit for a name is {_MAX_NAME_LENGTH} characters."
        )
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises for such a name)


def check_not_directory(path: Path) -> None:
    """Raise `InputError` if the output `path` is a directory."""
    if path.is_dir():
        raise InputError(f"Cannot write to {path}: it is a directory.")


def get_cache_directory() -> Path:
    """Return STCLI_CACHE, or else the user's cache directory for stcli."""
    from platformdirs import user_cache_path  # on use, for a quick --help

    return expand_user_path(os.environ.get("STCLI_CACHE") or user_cache_path("stcli"))


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds. It keeps the suffixes, which writers read."""
    if path.is_char_device() or path.is_fifo():  # such as /dev/stdout, which must not be replaced
        yield path
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{secrets.token_hex(4)}.{path.name}")
    try:
        yield temporary_path
        with temporary_path.open("r+b") as written:
            os.fsync(written.fileno())  # a network file system may report a full disk only now
        if path.is_file():
            shutil.copymode(path, temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def remove_temporary_files(path: Path) -> None:
    """Delete the temporary files that killed writers of `path` left. No writer may be running."""
    for temporary_path in path.resolve().parent.glob(TEMPORARY_PATTERN.replace("*", glob.escape(path.name))):
        temporary_path.unlink(missing_ok=True)


def detect_encoding(sample: bytes) -> str:
    """Return the codec name for the bytes in `sample`."""
    if sample.isascii():
        return "utf-8"
    import chardet  # on use, for a quick start

    encoding = chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"]
    return codecs.lookup(encoding or "utf-8").name.removesuffix("-sig")


def write_text(path: Path, text: str) -> None:
    """Write `text` atomically as UTF-8."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def to_json(content: Any) -> str:
    """Return `content` as indented JSON. NaN raises `ValueError`."""
    return json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def compute_hash(content: Any) -> str:
    """Hash JSON-like `content`, regardless of the order of its keys."""
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()[:16]


def compute_file_hash(path: Path) -> str:
    """Return the SHA-256 of a file."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def write_json(path: Path, content: Any) -> None:
    """Write `content` atomically as JSON."""
    write_text(path, to_json(content))


def read_json(path: Path) -> Any:
    """Read a JSON file."""
    return json.loads(path.read_bytes())


class ChunkedArray(NamedTuple):
    """An array that is never in memory whole: its length, and its chunks along the first axis."""

    length: int
    chunks: Iterable[Any]


def write_arrays(path: Path, arrays: dict[str, Any] | Iterator[tuple[str, Any]]) -> None:
    """Write arrays and `ChunkedArray`s atomically as an npz file. An iterator advances after each is written."""
    import numpy as np  # on use: listing models needs none

    with write_atomically(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        for name, array in arrays.items() if isinstance(arrays, dict) else arrays:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                if isinstance(array, ChunkedArray):
                    _write_chunks(stream, array)
                else:
                    np.save(stream, array, allow_pickle=False)


def _write_chunks(stream: IO[bytes], array: ChunkedArray) -> None:
    import numpy as np

    dtype = None
    for chunk in array.chunks:
        if dtype is None:
            dtype = chunk.dtype
            shape = (array.length, *chunk.shape[1:])
            np.lib.format.write_array_header_1_0(stream, {"descr": dtype.str, "fortran_order": False, "shape": shape})
        stream.write(np.ascontiguousarray(chunk, dtype).data.cast("B"))


def iter_array_chunks(path: Path, name: str, lengths: Iterable[int]) -> Iterator[Any]:
    """Yield consecutive chunks of `lengths` rows of the array `name` in an npz file, without reading it whole."""
    import numpy as np

    with zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as stream:
        np.lib.format.read_magic(stream)
        shape, is_column_major, dtype = np.lib.format.read_array_header_1_0(stream)
        if is_column_major:  # its rows are not contiguous
            yield from np.split(read_arrays(path, [name])[name], np.cumsum(list(lengths)))[:-1]
            return
        for length in lengths:
            content = stream.read(length * math.prod(shape[1:]) * dtype.itemsize)
            yield np.frombuffer(content, dtype).reshape(length, *shape[1:])


def read_arrays(path: Path, names: Container[str] | None = None) -> dict[str, Any]:
    """Read an npz file, or those of its arrays that are in `names`, without pickle."""
    import numpy as np

    with np.load(path, allow_pickle=False) as arrays:
        return {name: arrays[name] for name in arrays if names is None or name in names}
