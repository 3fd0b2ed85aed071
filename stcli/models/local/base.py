"""The base class of per-node models: parallel fits, checkpoints, and a fallback for nodes whose fit fails."""

import logging
import os
import time
import warnings
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar, override

import numpy as np
from joblib import Parallel, delayed, parallel_config

from stcli.data.arrays import compute_lower_bound, compute_node_means, forward_fill, is_all_missing
from stcli.data.series import TimeSeries
from stcli.errors import InputError, StcliError
from stcli.files import read_arrays, write_arrays
from stcli.limits import count_usable_cores
from stcli.models.base import FitReport, Forecaster, MemoryEstimate, slice_context
from stcli.models.settings import PerNodeSettings
from stcli.preprocessing.windows import Windows, check_context_length, get_context_length
from stcli.process import ProgressCallback, claim_process, exit_on_parent_death, tune_allocator
from stcli.tasks.series import TrainingData

CHECKPOINT_INTERVAL_SECONDS = 2
_WORKER_LIBRARY_BYTES = 150e6
"""statsmodels or hmmlearn, which this process imports if it has only one core."""
_BYTES_PER_WINDOW_VALUE = 48
"""An index, the value, and a model's copies of it in float64 or in its library's format."""
_BYTES_PER_FIT = 4000

SeriesIndex = tuple[int, ...]
"""(node, channel)"""
NodeParameters = dict[str, Any]
"""The fitted arrays of one node and channel. The keys are stored in run directories."""
FitResult = NodeParameters | str
"""The parameters, or the error message of a failed fit."""

log = logging.getLogger(__name__)
warnings.filterwarnings("ignore", r"\d+ tasks ", UserWarning, "joblib")  # results left unused by an interrupt


class PerNodeForecaster[S: PerNodeSettings](Forecaster[S]):
    """A subclass fits and forecasts one series of unscaled values. A node whose fit failed repeats its last value."""

    trains_on_validation_split = True
    validates_lazily = True
    uses_threads: ClassVar[bool] = False
    """Threads start faster than processes, but run in parallel only if the library releases the GIL."""

    parameters: dict[SeriesIndex, NodeParameters]
    fill_values: np.ndarray
    lower_bound: float

    @property
    @abstractmethod
    def windows(self) -> Windows:
        """The lags that a forecast reads."""

    @abstractmethod
    def fit_node(self, values: np.ndarray, filled: np.ndarray) -> NodeParameters:
        """Fit the (time,) `values`, of which at least one is observed. `filled` is their forward-filled copy."""

    @abstractmethod
    def predict_node(self, parameters: NodeParameters, filled: np.ndarray, origins: np.ndarray) -> np.ndarray:
        """Return the (origin, step) forecast of one node and channel."""

    def summarize_parameters(self) -> dict[str, Any]:
        """Return the model-specific fields of the `FitReport`."""
        return {}

    @property
    @override
    def history(self) -> int:
        return get_context_length(self.windows)

    def estimate_fit_bytes(self, slot_count: int) -> float:
        """Estimate the size of what `fit_node` returns for a series of `slot_count` slots."""
        return _BYTES_PER_FIT + 8 * min(self.history, slot_count) * self.horizon

    def estimate_memory(self, training: TrainingData) -> MemoryEstimate:
        """Estimate a filled copy of the series, each core's windows, and the fits. Worker processes are excluded."""
        values = training.series.values
        core_count = min(count_usable_cores(), values[0].size)
        lag_count = min(len(values), sum(window.length for window in self.windows.values()))
        size = values.nbytes + values[0].size * self.estimate_fit_bytes(len(values))
        size += core_count * _BYTES_PER_WINDOW_VALUE * lag_count * len(values)
        if not self.uses_threads and count_usable_cores() == 1:
            size += _WORKER_LIBRARY_BYTES
        return MemoryEstimate(size)

    @override
    def fit(self, training: TrainingData, seed: int, progress: ProgressCallback) -> FitReport:
        series = training.merge_validation().get_recent_series(self.settings)
        limit_key = "train_data_length" if self.settings.train_data_length else "data_range"
        check_context_length(self.windows, series, len(series) - self.horizon, limit_key)
        if is_all_missing(series.values):
            raise InputError(f"Every training target of {series.name} is missing.")
        self.fill_values = compute_node_means(series.values)
        self.lower_bound = compute_lower_bound(series.values)
        self.parameters = {}
        errors = {}
        for index, result in sorted(self._fit_nodes(series.values, progress).items()):
            if isinstance(result, str):
                errors[str(series.nodes.ids[index[0]])] = result
            else:
                self.parameters[index] = result
        if not self.parameters:
            node_id, message = next(iter(errors.items()))
            raise StcliError(f"The fit failed at every node. At {node_id}: {message}.")
        return FitReport(failed_nodes=errors, **self.summarize_parameters())

    @override
    def predict(self, series: TimeSeries, origins: np.ndarray) -> np.ndarray:
        series, origins = slice_context(series, origins, self.max_context_length)
        filled = forward_fill(series.values, self.slots_per_day, self.fill_values)
        forecast = np.repeat(filled[origins - 1, None], self.horizon, axis=1)
        jobs = (
            delayed(self.predict_node)(parameters, filled[:, node, channel].copy(), origins)
            for (node, channel), parameters in self.parameters.items()
        )
        results = Parallel(-1, "threading", return_as="generator")(jobs)
        for (node, channel), node_forecast in zip(self.parameters, results, strict=True):
            forecast[:, :, node, channel] = node_forecast
        return np.maximum(forecast, self.lower_bound)

    @override
    def save(self, directory: Path) -> None:
        write_arrays(directory / "state.npz", {"fill_values": self.fill_values, "lower_bound": self.lower_bound})
        write_arrays(directory / "node_parameters.npz", _serialize_results(self.parameters))

    @override
    def load(self, directory: Path) -> None:
        arrays = read_arrays(directory / "state.npz")
        self.fill_values = arrays["fill_values"]
        self.lower_bound = float(arrays["lower_bound"])
        self.parameters = _deserialize_results(read_arrays(directory / "node_parameters.npz"))

    def _fit_nodes(self, values: np.ndarray, progress: ProgressCallback) -> dict[SeriesIndex, FitResult]:
        """Fit each node and channel that the checkpoint lacks, and return the results of all."""
        results: dict[SeriesIndex, FitResult] = {}
        for arrays in self.hooks.checkpoint.iter_saved():
            results |= _deserialize_results(arrays)
        if results:
            log.info(f"Resuming after {len(results):,} of {self.fill_values.size:,} fits.")
        pending = [index for index in np.ndindex(self.fill_values.shape) if index not in results]
        filled = forward_fill(values, self.slots_per_day, self.fill_values)
        fit = delayed(self.clone()._try_fit_node)
        jobs = (fit(values[:, node, channel], filled[:, node, channel]) for node, channel in pending)
        worker_options = {"initializer": _initialize_worker, "initargs": (os.getpid(),)}
        require = "sharedmem" if self.uses_threads else None
        with parallel_config("loky", inner_max_num_threads=1):  # otherwise each worker uses OMP_NUM_THREADS cores
            outputs = Parallel(-1, require=require, return_as="generator", max_nbytes=None, **worker_options)(jobs)
        unsaved: dict[SeriesIndex, FitResult] = {}
        saved_at = time.monotonic()
        with ExitStack() as stack:
            stack.callback(outputs.close)
            stack.callback(self._flush_results, unsaved)  # also after an error or an interrupt
            for index, result in zip(pending, outputs, strict=True):
                results[index] = result
                unsaved[index] = result
                progress(f"Fitting {self.settings.model}", len(results), self.fill_values.size)
                if time.monotonic() - saved_at > CHECKPOINT_INTERVAL_SECONDS:
                    self._flush_results(unsaved)
                    saved_at = time.monotonic()
        return results

    def _flush_results(self, unsaved: dict[SeriesIndex, FitResult]) -> None:
        """Move `unsaved` to a new file of the checkpoint, named after its first index."""
        if unsaved:
            self.hooks.checkpoint.save("-".join(map(str, next(iter(unsaved)))), _serialize_results(unsaved))
            unsaved.clear()

    def _try_fit_node(self, values: np.ndarray, filled: np.ndarray) -> FitResult:
        if is_all_missing(values):
            return "no observed training value"
        tune_allocator()  # in the process that runs this job
        try:
            parameters = self.fit_node(values.copy(), filled.copy())  # contiguous copies
        except (ArithmeticError, ValueError) as error:  # LAPACK and XGBoost raise subclasses of ValueError
            return str(error).partition("\n")[0].rstrip(".") or type(error).__name__
        return parameters if all(np.isfinite(array).all() for array in parameters.values()) else "non-finite parameters"


def _initialize_worker(parent_pid: int) -> None:
    """Set up a loky worker process. joblib does not call this for threads or for sequential jobs."""
    claim_process()
    exit_on_parent_death(parent_pid)


def _serialize_results(results: Mapping[SeriesIndex, FitResult]) -> dict[str, Any]:
    arrays = {}
    for (node, channel), result in results.items():
        entries = {"error": result} if isinstance(result, str) else result
        arrays.update({f"{node}/{channel}/{key}": value for key, value in entries.items()})
    return arrays


def _deserialize_results(arrays: Mapping[str, Any]) -> dict[SeriesIndex, Any]:
    results: dict[SeriesIndex, NodeParameters] = {}
    for name, array in arrays.items():
        node, channel, key = name.split("/")
        results.setdefault((int(node), int(channel)), {})[key] = array
    return {index: entries["error"].item() if "error" in entries else entries for index, entries in results.items()}
