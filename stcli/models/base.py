"""The model interfaces: `Forecaster` for a series and `PointProcess` for events; and their shared memory estimates."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, override

import numpy as np

from stcli.data.arrays import CHUNK_SIZE, get_fill_limit
from stcli.data.series import TimeSeries
from stcli.files import read_arrays, write_arrays
from stcli.graphs.builders import CORRELATION_DAYS, TILE_SIZE
from stcli.graphs.settings import GraphSettings
from stcli.models.point_processes.history_state import HistoryState
from stcli.models.point_processes.simulation import SimulationState, Simulator, simulate_sequentially
from stcli.models.settings import ModelSettings
from stcli.process import ProgressCallback
from stcli.tasks.distributions import InterEventDistribution
from stcli.tasks.histories import EventHistory, EventTrainingData
from stcli.tasks.series import TrainingData, get_forecast_origins, split_origins

_BASE_BYTES = 20_000_000
"""The modules that a job imports later, and the temporaries of scoring."""
BYTES_PER_FORECAST_VALUE = 56
"""A model's float64 forecast and its temporaries, the actual value, and both of the previous batch."""
_BYTES_PER_ORIGIN = 200
"""An origin's summed statistics, and their copies."""
_BYTES_PER_TARGET_TIME = 40
_BYTES_PER_BLOCK_VALUE = 16
_BYTES_PER_CORRELATED_VALUE = 40
"""Five float64 copies: summed over channels, centered, filled, squared, and the mask."""
_BYTES_PER_TILE_PAIR = 80


@dataclass(frozen=True)
class FitReport:
    """The result of `fit`, for the run's record. Every field is optional.

    Attributes:
        parameters: The number of trainable parameters.
        epochs: The number of epochs that ran.
        ms_per_sample: The median training time per sample.
        stopped_by: The key that ended training, such as `max_epoch`.
        backend: The framework that trained a network.
        device: `cpu` or `gpu`.
        device_name: The GPU's model.
        precision: `float32`, `tf32` or `bfloat16`.
        fitted: Fitted or selected values to show to the user, as JSON values.
        failed_nodes: The error by node id, for a model that fits each node separately.
        history: A row for each epoch, with `epoch`, `loss`, `validation` and `seconds`.
    """

    parameters: int | None = None
    epochs: int | None = None
    ms_per_sample: float | None = None
    stopped_by: str | None = None
    fitted: dict[str, Any] | None = None
    failed_nodes: dict[str, str] | None = None
    history: list[dict[str, float | None]] = field(default_factory=list)
    backend: str | None = None
    device: str | None = None
    device_name: str | None = None
    precision: str | None = None

    @property
    def best_epoch(self) -> int:
        """The epoch with the lowest validation loss; without a validation split, the last."""
        losses = [epoch["validation"] for epoch in self.history if epoch["validation"] is not None]
        return int(np.argmin(losses)) + 1 if losses else len(self.history)


class MemoryEstimate(NamedTuple):
    """An upper bound on a model's memory, excluding what the process already holds and its forecasts."""

    size: float
    """In bytes."""
    hints: tuple[str, ...] = ()
    """Changes of settings that reduce it."""


@dataclass(frozen=True)
class Checkpoint:
    """The progress of one fit, as atomically written npz files. Without a directory, it stores nothing."""

    directory: Path | None = None

    def save(self, name: str, arrays: dict[str, Any]) -> None:
        """Write or replace the file `name`."""
        if self.directory:
            write_arrays(self.directory / f"{name}.npz", arrays)

    def iter_saved(self) -> Iterator[dict[str, Any]]:
        """Yield the arrays of each file, in order of name."""
        return map(read_arrays, sorted(self.directory.glob("[!.]*.npz")) if self.directory else ())


@dataclass(frozen=True)
class FitHooks:
    """The caller's connections to one fit."""

    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    report_validation_loss: Callable[[float], None] = lambda loss: None
    """Called after each epoch."""

    def scope(self, name: str) -> FitHooks:
        """Return the hooks of a nested fit, whose checkpoint is the subdirectory `name`."""
        directory = self.checkpoint.directory
        return replace(self, checkpoint=Checkpoint(directory and directory / name))


class Model[S: ModelSettings, T](ABC):
    """An estimator with settings of type `S` that fits on training data of type `T`."""

    trains_on_validation_split: ClassVar[bool] = False
    """Whether `fit` learns from the validation split too, so that validation scores take a second fit."""
    validates_lazily = False
    """Whether that second fit is postponed until its forecasts are needed."""

    hooks = FitHooks()
    """Set by the caller of `fit`."""

    def __init__(self, settings: S) -> None:
        self.settings = settings

    @property
    def history(self) -> int:
        """The number of slots that a forecast needs before its origin."""
        return 0

    @abstractmethod
    def fit(self, training: T, seed: int, progress: ProgressCallback) -> FitReport:
        """Learn from the train split. The validation split may only select hyperparameters, such as the epoch."""

    @abstractmethod
    def predict(self, inputs: Any, origins: np.ndarray, /) -> Any:
        """Forecast from each origin, reading only the `inputs` before it."""

    @abstractmethod
    def save(self, directory: Path, /) -> None:
        """Store the fitted state in the existing `directory`, without pickle."""

    @abstractmethod
    def load(self, directory: Path, /) -> None:
        """Restore the state that `save` wrote to `directory`, in place of fitting."""

    def get_best_settings(self) -> S:
        """Return the settings with the hyperparameters that validation selected in `fit`."""
        return self.settings

    def clone(self, use_best_settings: bool = False) -> Self:
        """Return an unfitted model with the same settings, or with those of `get_best_settings`."""
        return self._make_instance(self.get_best_settings() if use_best_settings else self.settings)

    def _make_instance(self, settings: S) -> Self:
        return type(self)(settings)


class Forecaster[S: ModelSettings](Model[S, TrainingData]):
    """The base class of a model of a series.

    Attributes:
        Settings: The class that declares a plug-in's keys.
        settings: The validated keys.
        horizon: The number of slots that one forecast covers.
        slots_per_day: The number of slots in a service day.
        days_per_week: The number of weekdays that have slots.
    """

    Settings: ClassVar[type[ModelSettings]] = ModelSettings
    days_per_week = 7

    def __init__(self, settings: S, horizon: int, slots_per_day: int) -> None:
        super().__init__(settings)
        self.horizon = horizon
        self.slots_per_day = slots_per_day

    @property
    @abstractmethod
    def history(self) -> int:
        """The number of slots that a forecast needs before its origin."""

    @property
    def max_context_length(self) -> int:
        """The number of slots before its origin that can affect a forecast. A run stores as many."""
        return self.history + get_fill_limit(self.slots_per_day)

    @property
    def quantile_levels(self) -> tuple[float, ...]:
        """The ascending levels of `predict_quantiles`, including 0.5. If empty, quantiles are conformal."""
        return ()

    def estimate_memory(self, training: TrainingData) -> MemoryEstimate:
        """Estimate the memory to fit on `training` and to forecast. The default allows for two copies of the series."""
        return MemoryEstimate(2 * training.series.values.nbytes)

    @abstractmethod
    def fit(self, training: TrainingData, seed: int, progress: ProgressCallback) -> FitReport:
        """Learn from the slots before `training.validation_start`. Later slots may only select hyperparameters.

        Args:
            training: The train and validation splits. `training.series.values` is (time, node, channel).
            seed: The seed of every random choice.
            progress: Takes a label, the amount done and the total.

        Returns:
            What the run's record should say about the fit.
        """

    @abstractmethod
    def predict(self, series: TimeSeries, origins: np.ndarray) -> np.ndarray:
        """Forecast from each origin, deterministically and from the slots before that origin alone.

        Args:
            series: The data. `series.values` is (time, node, channel), with NaN for missing values.
            origins: (origin,): the slot of each forecast's first target, from `history` to `len(series)`.

        Returns:
            (origin, step, node, channel) in original units.
        """

    def predict_quantiles(self, series: TimeSeries, origins: np.ndarray) -> np.ndarray:
        """Forecast the `quantile_levels` as (origin, step, node, channel, level). Level 0.5 must equal `predict`."""
        raise NotImplementedError

    @override
    def _make_instance(self, settings: S) -> Self:
        model = type(self)(settings, self.horizon, self.slots_per_day)
        model.days_per_week = self.days_per_week
        return model


class PointProcess[S: ModelSettings](Model[S, EventTrainingData]):
    """The base class of a model of events.

    Attributes:
        Settings: The class that declares a plug-in's keys, and `supports_marks`.
        settings: The validated keys.
    """

    Settings: ClassVar[type[ModelSettings]] = ModelSettings

    @abstractmethod
    def predict(self, history: EventHistory, origins: np.ndarray, /) -> Iterator[InterEventDistribution]:
        """Yield the distribution of the next event for each chunk of `split_into_chunks(origins)`.

        An origin is the index in `history` of the last event that its forecast may read.
        """

    @property
    def max_context_length(self) -> int:
        """The number of events, up to and including the origin, that `start_simulation` keeps for `predict`."""
        return 256

    def start_simulation(self, history: EventHistory, origins: np.ndarray) -> SimulationState:
        """Return the state at one chunk of origins. The default calls `predict` after each simulated event."""
        return HistoryState(self.predict, self.max_context_length, history, origins, np.random.default_rng(0))

    def make_simulator(self, history: EventHistory, origins: np.ndarray) -> Simulator:
        """Return a function that simulates paths from one chunk of origins; by default, one event at a time."""
        state = self.start_simulation(history, origins)
        return partial(simulate_sequentially, state, state.get_distribution())


def slice_context(series: TimeSeries, origins: np.ndarray, context_length: int) -> tuple[TimeSeries, np.ndarray]:
    """Return the slots that can affect the forecasts from `origins`, and the origins relative to them."""
    start = max(0, int(origins.min()) - context_length)
    return series.slice_time(start, int(origins.max())), origins - start


def estimate_job_bytes(series: TimeSeries, slot_count: int, horizon: int) -> int:
    """Estimate what a run takes beside its model: chunked statistics, and a back-test of `slot_count` slots."""
    origins = get_forecast_origins(0, slot_count, horizon)
    value_count = len(split_origins(origins, horizon, series)[0]) * horizon * series.values[0].size
    per_origin = _BYTES_PER_ORIGIN + _BYTES_PER_TARGET_TIME * horizon
    back_test_bytes = BYTES_PER_FORECAST_VALUE * value_count + per_origin * len(origins)
    return _BASE_BYTES + max(back_test_bytes, _BYTES_PER_BLOCK_VALUE * min(series.values.size, CHUNK_SIZE))


def estimate_graph_bytes(series: TimeSeries, settings: GraphSettings) -> int:
    """Estimate the memory to build the graphs that `settings` names: a byte a pair for each, and the temporaries."""
    node_count = len(series.nodes)
    names = settings.graph.split("-")
    size = len(names) * node_count**2 + _BYTES_PER_TILE_PAIR * min(node_count, TILE_SIZE) ** 2
    if "Correlation" in names:
        slot_count = min(len(series), CORRELATION_DAYS * series.clock.slots_per_day)
        size += _BYTES_PER_CORRELATED_VALUE * slot_count * node_count
    return size
