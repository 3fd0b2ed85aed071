"""HDF5 files: a frame that pandas stored, such as METR-LA's, or a DeepST grid."""

import io
import math
import re
from dataclasses import replace
from datetime import timedelta, timezone
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np
from numpy.typing import DTypeLike

from stcli.data.files import HDF5_SUFFIXES, find_zip_member
from stcli.data.series import Grid, Nodes, TimeSeries, mask_missing_values
from stcli.data.settings import SeriesReaderConfig
from stcli.data.time_index import DAY_MINUTES, TimeIndex, apply_service_hours
from stcli.errors import InputError, format_truncated_list
from stcli.limits import check_array_size, check_series_size

if TYPE_CHECKING:
    import pandas as pd

_MAX_UNCHECKED_CHUNK_BYTES = 1 << 27
"""A chunk is decompressed whole. Up to this size it may be larger than its dataset."""


def read_hdf5(path: Path, config: SeriesReaderConfig, name: str, trained: TimeSeries | None) -> TimeSeries:
    """Read a DeepST grid, or a pandas frame under any key. The file may be zipped."""
    expected = "a DeepST grid, with the arrays data and date"
    try:
        with h5py.File(_load_zip_member(path) or path) as file:
            keys: list[str] = []
            file.visit(keys.append)
            keys = [key for key in keys if isinstance(file[key], h5py.Group) and "pandas_type" in file[key].attrs]
            if not keys:
                return _read_grid(file, config, name)
            expected = "a pandas frame by time"
            if len(keys) > 1:
                raise ValueError(f"it should hold one frame, but holds {format_truncated_list(keys)}")
            frame = _read_frame(file[keys[0]])
    except (OSError, KeyError, TypeError, ValueError, RuntimeError, OverflowError) as error:
        raise InputError(f"{path} is not {expected}: {error}.") from error
    from stcli.data.layouts.series import read_series_table  # a grid needs no pandas

    return read_series_table(frame, config, name, trained)


def _load_zip_member(path: Path) -> io.BytesIO | None:
    """Decompress the HDF5 file of a zip into memory, since h5py seeks backward. Return None for any other path."""
    member = find_zip_member(path, HDF5_SUFFIXES)
    if member is None:
        return None
    with member.open() as stream:
        return io.BytesIO(stream.read())


def read_dataset(group: h5py.Group, key: str, ndim: int, dtype: DTypeLike | None = None) -> np.ndarray:
    """Read the array `key`. Its declared size is checked first, as a small file can declare any shape."""
    dataset = group[key]
    if not isinstance(dataset, h5py.Dataset) or dataset.ndim != ndim or not dataset.size:
        raise ValueError(f"{key} should be a {ndim}-dimensional array with values")
    check_array_size(f"The HDF5 array {key}", dataset.shape, dataset.dtype.itemsize)
    chunk_bytes = math.prod(dataset.chunks or ()) * dataset.dtype.itemsize
    if chunk_bytes > max(dataset.nbytes, _MAX_UNCHECKED_CHUNK_BYTES):
        raise ValueError(f"{key} has {dataset.nbytes:,} bytes, but declares chunks of {chunk_bytes:,} bytes")
    return np.asarray(dataset, dtype)


def _read_frame(group: h5py.Group) -> pd.DataFrame:
    """Read pandas' fixed format through h5py, since `read_hdf` would unpickle its attributes."""
    import pandas as pd

    def read_labels(key: str) -> list[str]:
        labels = read_dataset(group, key, 1)
        if labels.dtype.kind == "O":
            raise ValueError("its column names are pickled. Make them all text")
        return list(map(_decode_text, labels.tolist()))

    if _decode_text(group.attrs["pandas_type"]) != "frame":
        raise ValueError("only pandas' fixed format is read. Save it as Parquet, or with format='fixed'")
    kind, zone = (_decode_text(group["axis1"].attrs.get(key, "")) for key in ("kind", "tz"))
    if not kind.startswith("datetime64"):
        raise ValueError("its index should hold times")
    times = pd.DatetimeIndex(read_dataset(group, "axis1", 1).view(kind if "[" in kind else "datetime64[ns]"))
    if zone not in ("", "N."):  # None, pickled
        times = times.tz_localize("UTC").tz_convert(_parse_zone(zone))
    blocks = []
    for index in range(group.attrs["nblocks"]):
        values = read_dataset(group, f"block{index}_values", 2, np.float32)
        blocks.append(pd.DataFrame(values, times, read_labels(f"block{index}_items")))
    return pd.concat(blocks, axis=1)[read_labels("axis0")]


def _parse_zone(text: str) -> str | timezone:
    """Parse a zone's name, or the pickle of UTC or of a fixed offset."""
    offset = re.search(r"timedelta\n.*\n\(I(-?\d+)\nI(\d+)\n", text)
    if offset:
        return timezone(timedelta(*map(int, offset.groups())))
    if "\n" in text and "utc" not in text.lower():
        raise ValueError("its time zone is pickled. Save it as Parquet")
    return "UTC" if "\n" in text else text


def _decode_text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _read_grid(file: h5py.File, config: SeriesReaderConfig, name: str) -> TimeSeries:
    """Read `data` as (time, channel, row, column), and `date` as timestamps such as 2012010100."""
    grids = read_dataset(file, "data", 4, np.float32)
    timestamps = read_dataset(file, "date", 1).astype(str)
    if len(timestamps) != len(grids):
        raise ValueError(f"it has {len(timestamps):,} dates for {len(grids):,} grids")
    clock, slots = _parse_timestamps(timestamps)
    grid = Grid.full(*grids.shape[2:])
    grids = mask_missing_values(grids, config, lambda index, *_: f"{name}, timestamp {timestamps[index]}")
    cells = grids.reshape(*grids.shape[:2], -1).transpose(0, 2, 1)
    check_series_size(name, slots.max() + 1, cells[0].size, "correcting its dates, or a part of the data")
    values = np.full((slots.max() + 1, *cells.shape[1:]), np.nan, np.float32)
    if config.combine:
        from stcli.data.layouts.series import combine_duplicates  # it needs pandas

        combined = combine_duplicates(slots, cells.reshape(len(slots), -1), config.combine)
        slots = combined.index.to_numpy()
        cells = combined.to_numpy(np.float32).reshape(-1, *cells.shape[1:])
    values[slots] = cells
    is_conflict = ~np.isclose(values[slots], cells, rtol=0, atol=0, equal_nan=True).all((1, 2))
    series = TimeSeries.from_values(name, values, apply_service_hours(clock, config), Nodes.from_ids(grid.ids))
    return replace(series, conflicts=clock.get_times(np.unique(slots[is_conflict])), grid=grid, from_table=False)


def _parse_timestamps(timestamps: np.ndarray) -> tuple[TimeIndex, np.ndarray]:
    """Return the time index and the slots. A timestamp ends in its slot of the day, counted from 0 or from 1."""
    days = np.array([f"{timestamp[:4]}-{timestamp[4:6]}-{timestamp[6:8]}" for timestamp in timestamps], "datetime64[D]")
    numbers = np.array([int(timestamp[8:]) for timestamp in timestamps])
    numbers -= min(int(numbers.min()), 1)
    slots_per_day = int(numbers.max()) + 1
    slots = (days - days.min()).astype(int) * slots_per_day + numbers
    clock = TimeIndex.from_frequency(days.min(), DAY_MINUTES / slots_per_day)
    return replace(clock, offset=int(slots.min())), slots - slots.min()
