"""The reader registry. A reader is referenced as `module:function`, and imported when a file needs it."""

from pathlib import Path
from typing import Any, NamedTuple

from stcli.data.files import HDF5_SUFFIXES, SPLIT_SUFFIXES, find_zip_member, list_files, list_table_files
from stcli.data.settings import EVENTS_HINT, Kind
from stcli.errors import InputError

_DIRECTORY = "/"
"""The suffix that matches a directory."""
_PICKLE_SUFFIXES = (".pkl", ".pickle", ".zip", ".tar.gz", ".tgz", ".tar")


class Reader(NamedTuple):
    """The reader of one file format."""

    kind: Kind
    function: str
    """`(path, config, name, trained) -> TimeSeries` or `(path, config, name) -> EventSequences`."""
    suffixes: tuple[str, ...] = ()
    """In lower case."""
    applies_config: bool = False
    """Whether a series reader applies `missing_value`, `slot` and `day_start` itself. If not, the loader does."""
    configure: str | None = None
    """`(path, config) -> config`: sets the keys that a series' sibling files determine, before training."""


_TABLE_READERS = {
    "series": Reader("series", "stcli.data.layouts.series:read_series_table", applies_config=True),
    "events": Reader("events", "stcli.data.layouts.events:read_event_table"),
}
_LIBCITY = "stcli.data.readers.libcity"
READERS = [
    *_TABLE_READERS.values(),
    Reader("series", "stcli.data.readers.uctb:read_uctb", _PICKLE_SUFFIXES),
    Reader("series", "stcli.data.readers.hdf5:read_hdf5", HDF5_SUFFIXES, applies_config=True),
    Reader("series", "stcli.data.layouts.arrays:read_array", (".npy", ".npz", ".mat"), applies_config=True),
    Reader("series", f"{_LIBCITY}:read_libcity", (".grid",), applies_config=True),
    Reader("series", f"{_LIBCITY}:read_libcity", (".dyna",), True, configure=f"{_LIBCITY}:add_sibling_files"),
    Reader("events", "stcli.data.readers.easytpp:read_easytpp", (*_PICKLE_SUFFIXES, *SPLIT_SUFFIXES, _DIRECTORY)),
    Reader("events", "stcli.data.layouts.arrays:read_event_arrays", (".npz",)),
]


def find_reader(kind: Kind, data: Any) -> tuple[Reader, Any]:
    """Return the reader for a path, a glob or a frame, and the argument to pass to it."""
    if not isinstance(data, str | Path):
        return _TABLE_READERS[kind], data
    if list_table_files(data):
        reader = None if Path(data).suffix.lower() == ".zip" else _match_suffix(kind, Path(data).name)
        return reader or _TABLE_READERS[kind], Path(data)
    path, *others = list_files(data)
    if others:
        raise InputError(f"Only tables can be joined from several files, and {data} matches {len(others) + 1}.")
    content = find_zip_member(path, HDF5_SUFFIXES) or path
    reader = _match_suffix(kind, _DIRECTORY if path.is_dir() else content.name)
    if reader is None:
        suffixes = {suffix for reader in READERS if reader.kind == kind for suffix in reader.suffixes} - {_DIRECTORY}
        hint = f"\n{EVENTS_HINT}" if kind == "series" else ""
        raise InputError(
            f"stcli has no reader for {kind} in {path.name}. "
            f"It reads tables (CSV, TSV, TXT, Excel, Parquet), {', '.join(sorted(suffixes))}.{hint}"
        )
    return reader, path


def _match_suffix(kind: Kind, name: str) -> Reader | None:
    return next((reader for reader in READERS if reader.kind == kind and name.lower().endswith(reader.suffixes)), None)
