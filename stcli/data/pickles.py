"""Read pickles, NumPy files and MATLAB files without running their code or trusting their declared sizes."""

import codecs
import collections
import datetime
import io
import math
import pickle
import pickletools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np
from numpy._core import multiarray, numeric
from numpy.lib import format as npy

from stcli.data.files import CHUNK_SIZE, BoundedTarFile, open_zip, open_zip_member
from stcli.errors import InputError, format_truncated_list
from stcli.limits import check_array_size, check_memory

_MAX_AXES = 64
"""NumPy's limit. It also ends the descent into a list that contains itself."""
_MAX_NPY_HEADER_BYTES = 1 << 16
"""NumPy rejects a longer header only after reading it."""
_BYTES_PER_INTEGER = 40
_MAX_UNCHECKED_MEMO_INDEX = 1 << 20
"""Lower memo indices need no check: their table takes at most 16 MB."""
_MAX_INDEX_DIGITS = 20
_ARGUMENT_SIZES = {opcode.code.encode("latin1"): opcode.arg.n if opcode.arg else 0 for opcode in pickletools.opcodes}
_LENGTH_WIDTHS = {
    pickletools.TAKEN_FROM_ARGUMENT1: 1,
    pickletools.TAKEN_FROM_ARGUMENT4: 4,
    pickletools.TAKEN_FROM_ARGUMENT4U: 4,
    pickletools.TAKEN_FROM_ARGUMENT8U: 8,
}
_TWO_LINE_OPCODES = (pickle.GLOBAL, pickle.INST)
_CHECKED_OPCODES = (pickle.PUT, pickle.LONG_BINPUT, pickle.FRAME, pickle.STOP)


def read_pickle(path: Path) -> Any:
    """Load a pickle that is bare, or the only one in a zip or tar archive. Nothing is unpacked to disk."""
    with _translate_errors(path), _open_pickle(path) as (stream, size):
        return unpickle(stream, size)


def read_zip_pickles(path: Path, directory: str) -> dict[str, Any]:
    """Load the pickles in one `directory` of a zip, by member name."""
    contents = {}
    with _translate_errors(path), open_zip(path) as zip_file:
        for member in _list_pickles(zip_file.namelist()):
            if PurePosixPath(member).parent == PurePosixPath(directory):
                with open_zip_member(zip_file, member) as stream:
                    contents[member] = unpickle(stream, zip_file.getinfo(member).file_size)
    if not contents:
        raise InputError(f"archive_directory:{directory} names no directory of {path.name} that holds a .pkl file.")
    return contents


def list_npz_arrays(path: Path) -> list[str]:
    """List the names of the arrays in a .npz file."""
    with _translate_errors(path), open_zip(path) as zip_file:
        return [member.removesuffix(".npy") for member in zip_file.namelist()]


def read_npz_array(path: Path, name: str, allow_objects: bool = True) -> np.ndarray:
    """Read the array `name` of a .npz file."""
    names = list_npz_arrays(path)
    if name not in names:
        raise InputError(f"{path} should hold an array named {name}, but holds: {format_truncated_list(names)}.")
    with _translate_errors(path), open_zip(path) as zip_file, open_zip_member(zip_file, f"{name}.npy") as stream:
        return _read_array(stream, zip_file.getinfo(f"{name}.npy").file_size, path.name, allow_objects)


def read_npy(path: Path, allow_objects: bool = True) -> np.ndarray:
    """Read a .npy file."""
    with _translate_errors(path), path.open("rb") as stream:
        return _read_array(stream, path.stat().st_size, path.name, allow_objects)


def read_mat(path: Path) -> np.ndarray:
    """Read the only numeric variable of a MATLAB file that is not a scalar."""
    from scipy.io import loadmat, whosmat  # a slow import

    with _translate_errors(path):
        numeric_shapes = {name: shape for name, shape, kind in whosmat(path) if re.match("double|single|u?int", kind)}
        shapes = {name: shape for name, shape in numeric_shapes.items() if math.prod(shape) > 1}
        if len(shapes) != 1:
            names = format_truncated_list(shapes)
            raise InputError(f"{path} should hold one numeric array, but holds {len(shapes)}: {names}.")
        [(name, shape)] = shapes.items()
        check_array_size(path.name, shape, 8)
        return loadmat(path, variable_names=[name])[name]


def to_float32(content: Any, name: str) -> np.ndarray:
    """Convert to an array. The shape is checked first, as a small pickle can reference one list many times."""
    shape: list[int] = []
    first = content
    while isinstance(first, list | tuple | range) and first and len(shape) < _MAX_AXES:
        shape.append(len(first))
        first = first[0]
    check_array_size(name, [*shape, *getattr(first, "shape", ())])
    with np.errstate(over="ignore"):  # infinite values are rejected later, by node and time
        return np.asarray(content, np.float32)


def _read_array(stream: IO[bytes], size: int, name: str, allow_objects: bool) -> np.ndarray:
    """Read a .npy file of `size` bytes. An array of objects is a pickle behind a header."""
    header = io.BytesIO(stream.read(_MAX_NPY_HEADER_BYTES))
    read_header = npy.read_array_header_1_0 if npy.read_magic(header) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(header)
    check_array_size(name, shape, dtype.itemsize)
    if dtype.hasobject:
        if not allow_objects:
            raise InputError(f"{name} holds pickled objects. Save an array of numbers instead.")
        stream.seek(header.tell())
        return np.asarray(unpickle(stream, size))
    if math.prod(shape) * dtype.itemsize > size:
        raise ValueError(f"the array is truncated: it declares {dtype} of shape {shape}, but has {size:,} bytes in all")
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise InputError(f"{path} cannot be read: {error}.") from error


@contextmanager
def _open_pickle(path: Path) -> Iterator[tuple[IO[bytes], int]]:
    """Yield the pickle's stream and its size in bytes."""
    name = path.name.lower()
    if name.endswith(".zip"):
        with open_zip(path) as zip_file:
            member_name = _select_pickle(path, zip_file.namelist())
            with open_zip_member(zip_file, member_name) as stream:
                yield stream, zip_file.getinfo(member_name).file_size
    elif name.endswith((".tar.gz", ".tgz", ".tar")):
        with path.open("rb") as tar_stream, BoundedTarFile.open(path, fileobj=tar_stream) as tar_file:
            files = {entry.name: entry for entry in tar_file.iter_files()}
            entry = files[_select_pickle(path, list(files))]
            member = tar_file.extractfile(entry)
            assert member is not None
            yield member, entry.size
    else:
        with path.open("rb") as stream:
            yield stream, path.stat().st_size


def _list_pickles(members: Sequence[str]) -> list[str]:
    visible = (member for member in members if not PurePosixPath(member).name.startswith("."))  # macOS adds ._ files
    return [member for member in visible if member.lower().endswith((".pkl", ".pickle"))]


def _select_pickle(archive: Path, members: Sequence[str]) -> str:
    pickles = _list_pickles(members)
    if len(pickles) != 1:
        raise InputError(f"{archive} should hold one .pkl file, but holds {len(pickles)}.")
    return pickles[0]


def unpickle(stream: IO[bytes], size: int) -> Any:
    """Load the pickle in `stream`, which has at most `size` bytes."""
    scanned = io.BufferedReader(_ScanningReader(stream, size))
    return _PlainDataUnpickler(scanned, encoding="latin1").load()  # latin1 reads Python 2's arrays


class _Dtype:
    """A proxy that builds a dtype by NumPy's validating constructor. A corrupt state would crash the process."""

    def __init__(self, code: str, *_: Any) -> None:
        self.built = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, byte_order, subarray, names, fields, size, *_ = state
        if subarray:
            self.built = np.dtype((subarray[0].built, subarray[1]))
        elif names:
            formats = [fields[name][0].built for name in names]
            offsets = [fields[name][1] for name in names]
            self.built = np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})
        else:
            if self.built.kind in "mM":
                unit, count, *_ = state[8][1]
                self.built = np.dtype(f"{self.built.kind}8[{count}{np.asarray(unit).astype(str)}]")
            self.built = self.built.newbyteorder(byte_order)


class _Array(np.ndarray):
    def __setstate__(self, state: Any) -> None:
        *_, shape, dtype, is_fortran, content = state
        check_array_size("A pickled array", shape, dtype.built.itemsize)
        if self.size or (dtype.built.hasobject and len(content) != math.prod(shape)):
            raise pickle.UnpicklingError("an array's content does not fit its shape")
        super().__setstate__((1, shape, dtype.built, is_fortran, content))


def _build_array(buffer: Any, dtype: _Dtype, *layout: Any) -> np.ndarray:
    return numeric._frombuffer(buffer, dtype.built, *layout)  # type: ignore[attr-defined]


def _build_range(*bounds: int) -> range:
    numbers = range(*bounds)
    check_memory(len(numbers) * _BYTES_PER_INTEGER, "A pickled range", "a subset of the data")
    return numbers


def _build_bytes(content: Any = b"", *encoding: str) -> bytes:
    """Build bytes from text or a buffer only. Given an integer, `bytes` would allocate that many."""
    return codecs.encode(content, "latin1") if encoding else bytes(memoryview(content))


_NUMPY_GLOBALS = {
    "multiarray._reconstruct": lambda *_: _Array(0),
    "multiarray.scalar": lambda dtype, content: multiarray.scalar(dtype.built, content),
    "numeric._frombuffer": _build_array,
}
_BUILTIN_GLOBALS = {
    **{kind.__name__: kind for kind in (complex, dict, float, frozenset, int, list, set, slice, str, tuple)},
    "bytes": _build_bytes,
    "bytearray": lambda *arguments: bytearray(_build_bytes(*arguments)),
    "range": _build_range,
    "xrange": _build_range,  # as protocols 0 to 2 spell it
}
_ALLOWED_GLOBALS: dict[str, Any] = {
    **{f"numpy.{core}.{name}": value for core in ("core", "_core") for name, value in _NUMPY_GLOBALS.items()},
    **{f"{module}.{name}": value for module in ("builtins", "__builtin__") for name, value in _BUILTIN_GLOBALS.items()},
    "numpy.ndarray": "ndarray",  # only ever an argument of _reconstruct
    "numpy.dtype": _Dtype,
    "_codecs.encode": _build_bytes,  # how protocols 0 to 2 spell bytes
    "collections.OrderedDict": collections.OrderedDict,
    "collections.defaultdict": collections.defaultdict,
    "datetime.date": datetime.date,
    "datetime.datetime": datetime.datetime,
    "datetime.timedelta": datetime.timedelta,
}


class _PlainDataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" in _ALLOWED_GLOBALS:
            return _ALLOWED_GLOBALS[f"{module}.{name}"]
        module_name = "os" if module in ("posix", "nt") else module
        raise pickle.UnpicklingError(
            f"the pickle references {module_name}.{name}, which is not allowed and was not run. "
            "Only numbers, text, dates, containers and NumPy arrays are loaded"
        )


@cache
def _compile_harmless_opcodes() -> re.Pattern[bytes]:
    """Match a run of complete opcodes that declare no length above 255 and no memo index that needs a check."""

    def match_opcodes(*argument_sizes: int) -> bytes:
        codes = {code for code, size in _ARGUMENT_SIZES.items() if size in argument_sizes}
        return match_any(codes - {*_CHECKED_OPCODES, *_TWO_LINE_OPCODES})

    def match_any(codes: Iterable[bytes]) -> bytes:
        return b"[%s]" % re.escape(b"".join(sorted(codes)))

    def match_short_payload(width: int) -> bytes:
        payloads = (re.escape(length.to_bytes(width, "little")) + b".{%d}" % length for length in range(256))
        return b"(?:%s)" % b"|".join(payloads)

    alternatives = [
        *(match_opcodes(size) + b"." * size for size in (8, 0, 1, 2, 4)),
        pickle.LONG_BINPUT + rb"..[\x00-\x0f]\x00",
        match_opcodes(pickletools.TAKEN_FROM_ARGUMENT1) + match_short_payload(1),
        match_opcodes(pickletools.TAKEN_FROM_ARGUMENT4, pickletools.TAKEN_FROM_ARGUMENT4U) + match_short_payload(4),
        pickle.PUT + rb"\d{1,6}\n",
        match_opcodes(pickletools.UP_TO_NEWLINE) + rb"[^\n]*+\n",
        match_any(_TWO_LINE_OPCODES) + rb"[^\n]*+\n[^\n]*+\n",
    ]
    return re.compile(b"(?:%s)*+" % b"|".join(alternatives), re.DOTALL)


class _ScanningReader(io.RawIOBase):
    """A stream that checks the memo indices and lengths in a pickle of at most `size` bytes, and raises ValueError.

    The C unpickler allocates what a pickle declares and has no hook for checks, and the Python one is ten times slower.
    So a regular expression skips runs of harmless opcodes on their way to it. Array contents are not examined.
    """

    def __init__(self, stream: Any, size: int) -> None:
        self._stream = stream
        self._size = size
        self._harmless_opcodes = _compile_harmless_opcodes()
        self._position = 0
        self._payload_bytes = 0
        """Of the long strings and arrays so far, which add nothing to the memo's plausible size."""
        self._next_opcode: float = 0
        """The position up to which nothing needs scanning."""
        self._incomplete_opcode = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = memoryview(buffer)[:CHUNK_SIZE]
        count = self._stream.readinto(chunk)
        skipped = max(0, self._next_opcode - self._position)
        self._position += count
        if skipped < count:
            self._scan(self._incomplete_opcode + chunk[int(skipped) : count])
        return count

    def _scan(self, data: bytes) -> None:
        """Check the opcodes in `data`, which ends at the current position."""
        self._incomplete_opcode = b""
        offset = self._position - len(data)
        index = 0
        while index < len(data):
            harmless = self._harmless_opcodes.match(data, index)
            start = harmless.end() if harmless else index
            code = data[start : start + 1]
            if code == pickle.STOP or (code and code not in _ARGUMENT_SIZES):  # the unpickler ends here
                self._next_opcode = math.inf
                return
            end = _find_argument_end(data, start)
            if end is None:
                self._incomplete_opcode = _shorten_opcode(data[start:])
                return
            index = end + self._check_argument(code, data[start + 1 : end], offset + end)
        self._next_opcode = offset + index

    def _check_argument(self, code: bytes, argument: bytes, position: int) -> int:
        """Check an argument that ends at `position`, and return the length of the payload that follows it."""
        number = int(argument) if code == pickle.PUT else int.from_bytes(argument, "little")
        if code in (pickle.PUT, pickle.LONG_BINPUT):
            if number > max(_MAX_UNCHECKED_MEMO_INDEX, position - self._payload_bytes):
                raise ValueError(f"the pickle declares memo index {number:,}, but holds far fewer objects")
            return 0
        if number > self._size - position:
            raise ValueError(f"the pickle is truncated: it declares {number:,} bytes, but has {self._size:,} in all")
        if code == pickle.FRAME:  # its content is opcodes
            return 0
        self._payload_bytes += number
        return number


def _find_argument_end(data: bytes, start: int) -> int | None:
    """Return the index after the argument or length prefix of the opcode at `start`, or None if `data` ends first."""
    size = _ARGUMENT_SIZES.get(data[start : start + 1])
    if data.startswith(pickle.PUT, start):
        return data.find(b"\n", start) + 1 or None
    if size is None or size == pickletools.UP_TO_NEWLINE:  # a complete line would have matched as harmless
        return None
    end = start + 1 + _LENGTH_WIDTHS.get(size, size)
    return end if end <= len(data) else None


def _shorten_opcode(opcode: bytes) -> bytes:
    """Drop the text of an incomplete opcode that needs no check, so that a long line is scanned only once."""
    code = opcode[:1]
    if _ARGUMENT_SIZES.get(code) != pickletools.UP_TO_NEWLINE:
        return opcode
    if code != pickle.PUT:
        return code + b"\n" * opcode.count(b"\n")
    if len(opcode) > _MAX_INDEX_DIGITS:
        raise ValueError(f"the pickle declares a memo index of more than {_MAX_INDEX_DIGITS} digits")
    return opcode
