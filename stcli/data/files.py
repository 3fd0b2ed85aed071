"""Resolve paths and globs to input files, and open them within the decompression limits, without extracting them."""

import bz2
import copy
import gzip
import io
import lzma
import math
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from typing import IO, Any

from stcli.errors import InputError
from stcli.files import detect_encoding, expand_user_path
from stcli.limits import MAX_COMPRESSION_RATIO, MAX_TAR_GLOBAL_KEYS, MAX_TAR_HEADER_BYTES, check_decompressed_size

VALIDATION_SPLIT_NAMES = ("dev", "val", "valid", "validation")
SPLIT_SUFFIXES = (".pkl", ".pickle", ".json", ".jsonl")
HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".dyna", ".grid", ".geo", ".rel", ".ext", ".parquet", *WORKBOOK_SUFFIXES)
_ENCODING_SAMPLE_BYTES = 1 << 16
DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
CHUNK_SIZE = 1 << 20


def resolve_path(data: str | Path) -> Path:
    """Expand `~`. Raise `InputError` if the path does not exist."""
    path = expand_user_path(data)
    if not path.exists():
        raise InputError(f"There is no data file at {path}.")
    return path


def is_glob(path: str | Path) -> bool:
    """Return whether `path` has wildcards and is not the name of an existing file."""
    return any(wildcard in str(path) for wildcard in "*?[") and not Path(path).exists()


def list_files(data: str | Path) -> list[Path]:
    """List the matches of a glob, the parts of a Parquet directory, or the path itself."""
    path = expand_user_path(data)
    if not is_glob(path):
        return list_parquet_parts(resolve_path(path)) or [path]
    directory = next(parent for parent in path.parents if parent.is_dir())  # its name is no pattern
    matches = sorted(directory.glob(str(path.relative_to(directory))))
    files = [file for file in matches if file.is_file() and not file.name.startswith((".", "~$"))]  # ~$: lock files
    if not files:
        raise InputError(f"No data file matches {path}.")
    return files


def list_parquet_parts(directory: Path) -> list[Path]:
    """List the Parquet files below `directory`, except hidden and metadata files."""
    return sorted(file for file in directory.rglob("[!._]*.parquet") if file.is_file())


def list_split_files(path: Path) -> list[Path]:
    """List the split files that a directory, or the train file in it, stands for; none for any other path."""
    if not (path.is_dir() or path.stem.lower() == "train"):
        return []
    files = sorted((path if path.is_dir() else path.parent).glob("*.*"))
    names = ("train", "test", *VALIDATION_SPLIT_NAMES)
    splits = [file for file in files if file.stem.lower() in names and file.suffix.lower() in SPLIT_SUFFIXES]
    train = next((file for file in splits if file.stem.lower() == "train" and (path.is_dir() or file == path)), None)
    return [file for file in splits if train and file.suffix == train.suffix]


def list_input_files(path: Path) -> list[Path]:
    """List every file that a reader may open for `path`, including LibCity's beside a .dyna."""
    patterns = ("*.geo", "*.rel", "config.json") if path.suffix.lower() in (".dyna", ".grid") else ()
    siblings = sorted(file for pattern in patterns for file in path.parent.glob(pattern))
    return [file for file in (*(list_split_files(path) or list_files(path)), *siblings) if file.is_file()]


@dataclass(frozen=True)
class File:
    """A file on disk or in a zip, which is decompressed as it is read."""

    name: str
    suffix: str
    """Of the decompressed content, in lower case."""
    opener: Callable[[], IO[bytes]]

    @classmethod
    def from_path(cls, path: Path, root: Path | None = None) -> File:
        """Name the file by its path relative to `root`, which defaults to its directory."""
        name = path.relative_to(root or path.parent).as_posix()
        if path.suffix.lower() in DECOMPRESSORS:
            return cls(name, Path(path.stem).suffix.lower(), partial(open_compressed, path))
        return cls(name, path.suffix.lower(), lambda: path.open("rb"))

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open the decompressed content. Errors while reading it become `InputError`."""
        try:
            with self.opener() as stream:
                yield stream
        except (OSError, EOFError, ValueError, RuntimeError, lzma.LZMAError, zlib.error, zipfile.BadZipFile) as error:
            hint = " Set encoding." if isinstance(error, UnicodeError) or "invalid UTF8" in str(error) else ""
            raise InputError(f"{self.name} cannot be read: {error}.{hint}") from error

    def detect_encoding(self) -> str:
        """Sample the first chunk that is not ASCII, so that no file is loaded whole."""
        with self.open() as stream:
            chunks = iter(lambda: stream.read(_ENCODING_SAMPLE_BYTES) + stream.readline(_ENCODING_SAMPLE_BYTES), b"")
            return detect_encoding(next((chunk for chunk in chunks if not chunk.isascii()), b""))

    def iter_lines(self, encoding: str) -> Iterator[str]:
        """Yield the decoded lines, without a byte order mark."""
        with self.open() as stream, io.TextIOWrapper(stream, "utf-8-sig" if encoding == "utf-8" else encoding) as text:
            yield from text

    def read_text(self, encoding: str | None = None) -> str:
        """Read the whole file. Without `encoding`, it is detected."""
        return "".join(self.iter_lines(encoding or self.detect_encoding()))


def list_table_files(data: str | Path) -> list[File]:
    """Return an empty list unless every file behind `data` is a table or a zip of tables."""
    paths = list_files(data)
    root = Path(os.path.commonpath([expand_user_path(data), *(path.parent for path in paths)]))
    groups = [_list_members(path) if path.suffix.lower() == ".zip" else [File.from_path(path, root)] for path in paths]
    files = [file for group in groups for file in group]
    return files if all(groups) and all(file.suffix in _TABLE_SUFFIXES for file in files) else []


def _list_members(path: Path) -> list[File]:
    """Return an empty list for a zip that holds a pickle or is damaged, which the pickle reader reports."""
    if not zipfile.is_zipfile(path):
        return []
    with File.from_path(path).open() as stream:
        members = sorted(zipfile.ZipFile(stream).namelist())
    suffixes = {member: PurePath(member).suffix.lower() for member in members if not PurePath(member).match(".*")}
    if {".pkl", ".pickle"} & {*suffixes.values()}:
        return []
    tables = [member for member in suffixes if suffixes[member] in _TABLE_SUFFIXES]
    tables = [member for member in tables if suffixes[member] != ".txt"] or tables  # skip a README
    return [File(f"{path.name}/{member}", suffixes[member], partial(_open_member, path, member)) for member in tables]


def find_zip_member(path: Path, suffixes: tuple[str, ...]) -> File | None:
    """Return the only member with one of `suffixes`, if `path` is a zip that has exactly one."""
    if path.suffix.lower() != ".zip" or not zipfile.is_zipfile(path):
        return None
    with File.from_path(path).open() as stream:
        members = [PurePath(member) for member in zipfile.ZipFile(stream).namelist()]
    members = [member for member in members if member.suffix.lower() in suffixes and not member.match(".*")]
    if len(members) != 1:
        return None
    name = members[0].as_posix()
    return File(f"{path.name}/{name}", members[0].suffix.lower(), partial(_open_member, path, name))


def _open_member(path: Path, member: str) -> IO[bytes]:
    with open_zip(path) as archive:  # the member keeps the file open
        return open_zip_member(archive, member)


def open_zip(path: Path) -> zipfile.ZipFile:
    """Open a zip whose declared sizes are within the limits. Read its members with `open_zip_member`."""
    with path.open("rb") as stream, zipfile.ZipFile(stream) as archive:
        _check_declared_size(path.name, archive, path.stat().st_size)
    return zipfile.ZipFile(path)


def open_zip_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    """Open a member so that no read decompresses much more than its declared size."""
    member = archive.getinfo(name)
    if _is_highly_compressed(member.file_size, member.compress_size):
        _check_actual_size(archive, member)
    return io.BufferedReader(_ChunkedReader(archive.open(member)))


def check_zip(name: str, stream: IO[bytes]) -> None:
    """Check the declared and the actual sizes of a zip, for a library that would decompress it without a bound."""
    with zipfile.ZipFile(stream) as archive:
        _check_declared_size(name, archive, stream.seek(0, io.SEEK_END))
        for member in archive.infolist():
            _check_actual_size(archive, member)


def open_compressed(path: Path) -> IO[bytes]:
    """Open a file with a suffix of DECOMPRESSORS. These formats declare no size, so it is counted."""
    return io.BufferedReader(_CountingReader(path))


class BoundedTarFile(tarfile.TarFile):
    """A tar that limits its headers. `tarfile` holds pax records, long names and sparse maps whole, at any size."""

    def __init__(self, name: Path, mode: Any, fileobj: IO[bytes], **options: Any) -> None:
        self._path = name
        self._reader = _HeaderReader(fileobj)
        super().__init__(name, mode, self._reader, **options)

    def iter_files(self) -> Iterator[tarfile.TarInfo]:
        """Yield the regular files. Each size is checked first, because seeking to the next header decompresses it."""
        compressed_size = self._path.stat().st_size
        for entry in self:
            check_decompressed_size(self._path.name, entry.offset_data + entry.size, compressed_size)
            if len(self.pax_headers or ()) > MAX_TAR_GLOBAL_KEYS:  # every entry gets a copy of them
                raise ValueError(f"its global pax headers exceed the limit of {MAX_TAR_GLOBAL_KEYS} keys")
            if entry.isfile():
                yield entry
        self._reader.remaining_bytes = math.inf


def _check_declared_size(name: str, archive: zipfile.ZipFile, compressed_size: int) -> None:
    check_decompressed_size(name, sum(member.file_size for member in archive.infolist()), compressed_size)


def _check_actual_size(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
    """Decompress `member` without keeping it, and raise BadZipFile unless it has its declared size and checksum."""
    extended = copy.copy(member)
    extended.file_size += 1  # zipfile stops at this size, which would hide any excess
    with archive.open(extended) as stream:
        size = _skip_to_end(stream)
    if size != member.file_size:
        raise zipfile.BadZipFile(f"{member.filename} does not have its declared size of {member.file_size:,} bytes")


def _is_highly_compressed(decompressed_size: int, compressed_size: int) -> bool:
    return decompressed_size > max(CHUNK_SIZE, MAX_COMPRESSION_RATIO * compressed_size)


def _skip_to_end(stream: IO[bytes] | io.RawIOBase) -> int:
    """Read the rest of `stream` without keeping it, and return the number of bytes."""
    return sum(map(len, iter(lambda: stream.read(CHUNK_SIZE), b"")))


class _ChunkedReader(io.RawIOBase):
    """A stream that reads at most CHUNK_SIZE bytes per call, as a decompressor allocates what a call requests."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._stream.readinto(memoryview(buffer)[:CHUNK_SIZE])

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._stream.seek(offset, whence)

    def close(self) -> None:
        self._stream.close()
        super().close()


class _HeaderReader(_ChunkedReader):
    """A stream that limits the bytes read. Listing a tar reads its headers, and seeks past the content."""

    remaining_bytes: float = MAX_TAR_HEADER_BYTES

    def read(self, size: int = -1) -> bytes:
        self.remaining_bytes -= size
        if size < 0 or self.remaining_bytes < 0:
            raise ValueError(f"its tar headers exceed the limit of {MAX_TAR_HEADER_BYTES:,} bytes")
        return self._stream.read(size)


class _CountingReader(_ChunkedReader):
    """A stream that decompresses within the limits. A file that may exceed them is measured before it is returned."""

    def __init__(self, path: Path) -> None:
        self._name = path.name
        self._compressed_size = path.stat().st_size
        self._file = path.open("rb")
        self._is_counted = False
        super().__init__(DECOMPRESSORS[path.suffix.lower()](self._file))

    def readinto(self, buffer: Any) -> int:
        count = super().readinto(buffer)
        position = self._stream.tell()
        check_decompressed_size(self._name, position, self._compressed_size)
        if _is_highly_compressed(position, self._file.tell()):
            self._count_once()
        return count

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:  # the end is found by decompressing
            self._count_once()
        return super().seek(offset, whence)

    def close(self) -> None:
        super().close()
        self._file.close()

    def _count_once(self) -> None:
        if not self._is_counted:
            self._is_counted = True
            position = self._stream.tell()
            _skip_to_end(self)
            self._stream.seek(position)
