"""Read another tool's forecast from a NumPy array or file. An array has no times, so its shape must match the task."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from stcli.data.pickles import list_npz_arrays, read_npy, read_npz_array, to_float32
from stcli.data.tables.table import filter_names
from stcli.errors import InputError, format_truncated_list
from stcli.evaluation.external.names import ACTUAL_NAMES, FORECAST_NAMES, MEDIAN, find_quantile_names
from stcli.files import expand_user_path
from stcli.tasks.forecasts import get_target_indices
from stcli.tasks.series import SeriesTask

_ACTUAL_TOLERANCE = 1e-3
"""Relative to the mean magnitude. It allows for the rounding of a scaler's round trip."""

log = logging.getLogger(__name__)


def is_array_source(source: Any) -> bool:
    """Return whether `source` is an array, or the path of a .npy or .npz file."""
    if isinstance(source, str | Path):
        return Path(source).suffix.lower() in (".npy", ".npz")
    return isinstance(source, np.ndarray)


class SeriesForecastArrays:
    """An array, a .npy file or a .npz file with the forecasts from `origins`."""

    def __init__(
        self, source: np.ndarray | str | Path, task: SeriesTask, origins: np.ndarray, level: float | None
    ) -> None:
        self.source = source if isinstance(source, np.ndarray) else expand_user_path(source)
        self.name = self.source.name if isinstance(self.source, Path) else "The array"
        self.task = task
        self.origins = origins
        self.level = level

    def read(self) -> tuple[np.ndarray, dict[float, np.ndarray]]:
        """Return the point forecasts and the quantiles by level, each as (origin, step, node, channel)."""
        if isinstance(self.source, np.ndarray):
            return self._reshape(self.source, self.name), {}
        if self.source.suffix.lower() == ".npy":
            return self._reshape(read_npy(self.source, allow_objects=False), self.name), {}
        return self._read_archive(self.source)

    def _read_archive(self, path: Path) -> tuple[np.ndarray, dict[float, np.ndarray]]:
        def read_member(name: str) -> np.ndarray:
            return self._reshape(read_npz_array(path, name, allow_objects=False), f"{name} in {self.name}")

        names = list_npz_arrays(path)
        quantile_names = find_quantile_names(names, self.name, self.level)
        actual_names = filter_names(names, f"{ACTUAL_NAMES}|targets?")
        candidates = filter_names(names, f"{FORECAST_NAMES}|values")
        if not candidates and MEDIAN in quantile_names:
            candidates = [quantile_names[MEDIAN]]
        candidates = candidates or [name for name in names if name not in (*quantile_names.values(), *actual_names)]
        if len(candidates) != 1:
            arrays = format_truncated_list(names)
            raise InputError(f"{self.name} must have one array named forecast. Its arrays are: {arrays}.")
        values = read_member(candidates[0])
        for name in actual_names:
            self._check_actual(read_member(name), name)
        if "quantiles" in names:
            return values, self._read_stacked_quantiles(path)
        return values, {level: read_member(name) for level, name in quantile_names.items()}

    def _read_stacked_quantiles(self, path: Path) -> dict[float, np.ndarray]:
        """Read the array `quantiles`, whose last axis has the `quantile_levels`, as a run stores them."""
        stacked, levels = (read_npz_array(path, name, allow_objects=False) for name in ("quantiles", "quantile_levels"))
        is_vector = levels.dtype.kind == "f" and levels.ndim == 1 and levels.shape == stacked.shape[-1:]
        if not is_vector or not (np.diff(levels, prepend=0, append=1) > 0).all():
            raise InputError(
                f"quantile_levels in {self.name} must ascend between 0 and 1, with a level for each entry of the last "
                f"axis of quantiles, which has the shape {stacked.shape}."
            )
        name = f"Each level of quantiles in {self.name}"
        return {
            round(level, 6): self._reshape(stacked[..., index], name) for index, level in enumerate(levels.tolist())
        }

    def _reshape(self, array: np.ndarray, name: str) -> np.ndarray:
        """Check the type and the shape of `array`, in which an axis of length 1 is optional."""
        if array.dtype.kind not in "iuf":
            raise InputError(f"{name} must be an array of numbers, got {array.dtype}.")
        series = self.task.series
        shape = (len(self.origins), self.task.horizon, *series.values.shape[1:])
        if [size for size in array.shape if size != 1] != [size for size in shape if size != 1]:
            first, last = map(series.clock.format_timestamp, self.origins[[0, -1]])
            raise InputError(
                f"{name} has the shape {array.shape}, expected (origin, step, node, channel) = {shape}. An axis of "
                f"length 1 is optional.\nStep 1 of the first origin is {first}, and of the last {last}. "
                "Check the order of the axes, and -p target_length and the split."
            )
        return to_float32(array, name).reshape(shape)

    def _check_actual(self, given: np.ndarray, name: str) -> None:
        """Warn if the file's own targets differ from the task's: its forecasts are then probably shifted or scaled."""
        actual = self.task.series.values[get_target_indices(self.origins, self.task.horizon)]
        tolerance = _ACTUAL_TOLERANCE * np.nanmean(np.abs(actual))
        if count := (np.abs(given - actual) > tolerance).sum():
            log.warning(
                f"{name} in {self.name} differs from the task's values at {count:,} of {actual.size:,} targets. "
                "Check the split, the order of the nodes, and that the forecasts are in the units of the data."
            )
