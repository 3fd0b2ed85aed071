"""A task as arrays, for models that are trained outside stcli."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stcli.config.defaults import adapt_defaults
from stcli.config.experiment import DataConfig
from stcli.errors import InputError
from stcli.evaluation.loading import get_frame, load_task
from stcli.graphs.builders import build_graphs
from stcli.graphs.settings import GraphSettings
from stcli.metrics.registry import METRICS
from stcli.preprocessing.scaling import Preprocessor
from stcli.preprocessing.windows import get_train_origins, make_windows
from stcli.tasks.base import Forecast
from stcli.tasks.events import EventTask
from stcli.tasks.forecasts import get_target_indices
from stcli.tasks.histories import get_sequence_starts
from stcli.tasks.series import SeriesTask
from stcli.tasks.settings import InputSettings


def load_data(data: Any, overrides: Mapping[str, Any] | None = None, **settings: Any) -> Dataset | EventDataset:
    """Load data under the same keys and protocol as `train`, as arrays for a model of your own.

    Args:
        data: A data name, a YAML path, a data file or a frame. A file or a frame of events needs `kind="events"`.
        overrides: Keys, as `-p` takes them. `normalize` defaults to `minmax-all`.
        **settings: More keys, which win over `overrides`.

    Returns:
        The `train`, `validation` and `test` samples, with the `series` and its `graphs`, or with the `events`.
    """
    config = DataConfig.read(data, {**(overrides or {}), **settings})
    task = load_task(config, get_frame(data))
    if len(task.folds) > 1:
        raise InputError(
            f"load_data returns one split, but the keys give {len(task.folds)} folds.\n"
            "Load each with its test_start and fold_count:1, and pool their forecasts with score_predictions."
        )
    if isinstance(task, EventTask):
        return EventDataset(task)
    training = task.get_training_data(task.folds[0])
    input_settings = adapt_defaults(InputSettings.from_raw(config.raw), config.raw, training, "load_data")
    graph_settings = adapt_defaults(GraphSettings.from_raw(config.raw), config.raw, training, "load_data")
    return Dataset(task, input_settings, graph_settings)


class Dataset:
    """The `train`, `validation` and `test` samples of a task, with its `series` and `graphs`."""

    def __init__(self, task: SeriesTask, settings: InputSettings, graph_settings: GraphSettings) -> None:
        self.task = task
        self.settings = settings
        self.graph_settings = graph_settings
        self.series = task.series
        self._training = task.get_training_data(task.folds[0])
        self.train = Samples(self, get_train_origins(self._training, settings))
        self.validation = Samples(self, self._training.validation_origins)
        self.test = Samples(self, task.get_origins(task.folds[0]))
        self.inputs = Preprocessor.fit(self._training, settings).transform(task.series, task.horizon)

    @cached_property
    def graphs(self) -> dict[str, np.ndarray]:
        """Boolean (node, node) matrices by name."""
        return build_graphs(self._training.get_recent_series(self.settings), self.graph_settings)


@dataclass(frozen=True)
class Samples:
    """One split of a series. Each array is gathered on access. Windows are scaled and imputed, oldest slot first."""

    dataset: Dataset
    origins: np.ndarray
    """The slot of each sample's first target."""

    def __len__(self) -> int:
        return len(self.origins)

    @property
    def closeness(self) -> np.ndarray:
        """(sample, time, node, channel): the latest slots."""
        return self._gather_window("closeness")

    @property
    def period(self) -> np.ndarray:
        """(sample, time, node, channel): the same time of day on earlier days."""
        return self._gather_window("period")

    @property
    def trend(self) -> np.ndarray:
        """(sample, time, node, channel): the same time of week in earlier weeks."""
        return self._gather_window("trend")

    @property
    def calendar(self) -> np.ndarray:
        """(sample, step, feature): the calendar features of the targets."""
        return self.dataset.inputs.calendar[self._target_slots]

    @property
    def weather(self) -> np.ndarray:
        """(sample, feature): the scaled covariates of the slot before the first target."""
        return self.dataset.inputs.weather[self.origins - 1]

    @property
    def past_covariates(self) -> np.ndarray:
        """(sample, node or 1, feature): the encoded past covariates of the slot before the first target."""
        return self.dataset.inputs.covariates.past[self.origins - 1]

    @property
    def known_covariates(self) -> np.ndarray:
        """(sample, step, node or 1, feature): the encoded known covariates of the targets."""
        return self.dataset.inputs.covariates.known[self._target_slots]

    @property
    def static_covariates(self) -> np.ndarray:
        """(node, feature): the encoded static covariates."""
        return self.dataset.inputs.covariates.static

    @property
    def times(self) -> np.ndarray:
        """(sample, step): the start of each target slot."""
        return self.dataset.series.clock.get_times(self._target_slots)

    @property
    def actual(self) -> np.ndarray:
        """(sample, step, node, channel): the targets in original units; NaN is missing."""
        return self.dataset.series.values[self._target_slots]

    @property
    def target(self) -> np.ndarray:
        """(sample, step, node, channel): `actual`, scaled."""
        inputs = self.dataset.inputs
        return (self.actual - inputs.center[self._target_slots]) / inputs.scale[self._target_slots]

    def unscale(self, forecast: np.ndarray) -> np.ndarray:
        """Convert a forecast of `target` to original units.

        Args:
            forecast: (sample, step, node, channel), scaled. Axes of length 1 may be omitted.

        Returns:
            (sample, step, node, channel).
        """
        return self.dataset.inputs.inverse_transform(self._reshape(forecast), self._target_slots)

    def score(self, forecast: np.ndarray) -> dict[str, float | None]:
        """Score a forecast of `actual`.

        Args:
            forecast: (sample, step, node, channel) in original units. Axes of length 1 may be omitted.

        Returns:
            The metrics by name.
        """
        threshold = self.dataset.task.metric_threshold
        seasonal_error = np.broadcast_to(self.dataset.task.get_seasonal_error(int(self.origins[0])), self.actual.shape)
        result = Forecast(self._reshape(forecast), self.actual, seasonal_error=seasonal_error)
        return METRICS["series"].score(result, threshold).point_metrics

    @property
    def _target_slots(self) -> np.ndarray:
        return get_target_indices(self.origins, self.dataset.task.horizon)

    def _reshape(self, forecast: np.ndarray) -> np.ndarray:
        """Restore axes of length 1. Any other difference would broadcast into a wrong result."""
        shape = (*self._target_slots.shape, *self.dataset.series.values.shape[1:])
        if np.squeeze(forecast).shape != tuple(size for size in shape if size != 1):
            raise InputError(f"forecast must have the shape {shape}, got {np.shape(forecast)}.")
        return np.reshape(forecast, shape)

    def _gather_window(self, name: str) -> np.ndarray:
        settings = self.dataset.settings
        clock = self.dataset.series.clock
        lags = make_windows(settings, clock.slots_per_day, clock.days_per_week)[name].lags
        window = self.dataset.inputs.values[self.origins[:, None] - lags]
        if not settings.with_tpe:
            return window
        lag_channel = np.ones_like(window[..., :1]) * lags[:, None, None].astype(np.float32)
        return np.concatenate([window, lag_channel], axis=-1)


class EventDataset:
    """The `train`, `validation` and `test` samples of a task, with its `events`."""

    def __init__(self, task: EventTask) -> None:
        fold = task.folds[0]
        self.events = task.events
        self.train = EventSamples(task, task.select_origins(fold.train))
        self.validation = EventSamples(task, task.select_origins(fold.validation))
        self.test = EventSamples(task, task.select_origins(fold.test))


@dataclass(frozen=True)
class EventSamples:
    """One split of the events. A sample's target is the time from its origin to the next event."""

    task: EventTask
    origins: np.ndarray

    def __len__(self) -> int:
        return len(self.origins)

    def history(self, time_step: int = 40) -> np.ndarray:
        """Gather the latest inter-event times.

        Args:
            time_step: The number of times for each sample.

        Returns:
            (sample, time), oldest first; NaN before a sequence begins.
        """
        times = self.task.history.inter_event_times
        indices = self.origins[:, None] - np.arange(time_step)[::-1]
        return times[np.maximum(indices, get_sequence_starts(times)[self.origins, None])]

    @property
    def target(self) -> np.ndarray:
        """(sample,): the next inter-event time, jittered like the history. A density is evaluated here."""
        return self.task.history.inter_event_times[self.origins + 1]

    @property
    def actual(self) -> np.ndarray:
        """(sample,): the next inter-event time as recorded."""
        return self.task.events.inter_event_times[self.origins + 1]

    def score(self, log_density: np.ndarray, forecast: np.ndarray) -> dict[str, float | None]:
        """Score a model's forecasts.

        Args:
            log_density: (sample,): its log density at each `target`.
            forecast: (sample,): its point forecast of each `actual`.

        Returns:
            The metrics by name.
        """
        if not np.shape(log_density) == np.shape(forecast) == (len(self),):
            raise InputError(f"log_density and forecast must both have the shape ({len(self)},).")
        result = self.task.attach_targets(
            self.origins, values=np.asarray(forecast), log_density=np.asarray(log_density), cumulative_hazard=None
        )
        return METRICS["events"].score(result).metrics
