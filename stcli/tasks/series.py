"""The task on a series: its folds by time, its training data and its forecasts."""

import hashlib
import logging
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, override

import numpy as np

from stcli.data.arrays import CHUNK_SIZE, is_all_missing, iter_chunk_slices, iter_chunks
from stcli.data.series import TimeSeries
from stcli.errors import InputError
from stcli.settings import format_overrides
from stcli.tasks.base import Task, format_data_name
from stcli.tasks.forecasts import SeriesForecast, write_forecasts
from stcli.tasks.selection import select_series
from stcli.tasks.settings import TaskSettings, TrainingRangeSettings
from stcli.tasks.splitters import Fold

MIN_BATCH_ORIGINS = 32
"""Amortizes the preprocessing that each call of `predict` repeats."""

log = logging.getLogger(__name__)


def get_forecast_origins(start: int, stop: int, horizon: int) -> np.ndarray:
    """Return the origins whose targets all lie in [start, stop). An origin is the slot of the first target."""
    return np.arange(start, stop - horizon + 1)


def compute_seasonal_error(series: TimeSeries) -> np.ndarray:
    """Return the (node, channel) mean absolute change over a day, or over a week if a slot is a day; else NaN."""
    clock = series.clock
    season = clock.slots_per_day if clock.slots_per_day > 1 else clock.days_per_week
    total, count = np.zeros((2, *series.values.shape[1:]))
    for later, earlier in zip(iter_chunks(series.values[season:]), iter_chunks(series.values[:-season]), strict=True):
        changes = np.abs(later - earlier)
        is_observed = ~np.isnan(changes)
        total += changes.sum(0, np.float64, where=is_observed)
        count += is_observed.sum(0)
    return (total / np.where(count, count, np.nan)).astype(np.float32)


def split_origins(origins: np.ndarray, horizon: int, series: TimeSeries) -> list[np.ndarray]:
    """Split `origins` into batches of about `CHUNK_SIZE` forecast values, and at least `MIN_BATCH_ORIGINS`."""
    origin_size = horizon * series.values[0].size
    chunk_size = max(CHUNK_SIZE, MIN_BATCH_ORIGINS * origin_size)
    return [origins[chunk] for chunk in iter_chunk_slices(len(origins), origin_size, chunk_size)]


@dataclass(frozen=True)
class TrainingData:
    """The train and validation splits of a fold.

    Attributes:
        series: The slots before the test split; `series.values` is (time, node, channel).
        validation_start: The first slot of the validation split, or `len(series)` if there is none.
        horizon: The number of slots that one forecast covers.
    """

    series: TimeSeries
    validation_start: int
    horizon: int

    @property
    def validation_origins(self) -> np.ndarray:
        """The forecast origins of the validation split."""
        return get_forecast_origins(self.validation_start, len(self.series), self.horizon)

    def merge_validation(self) -> TrainingData:
        """Return the same slots as one train split."""
        return replace(self, validation_start=len(self.series))

    def get_first_slot(self, settings: TrainingRangeSettings) -> int:
        """Return the slot at which fitting starts under `train_data_length`."""
        if settings.train_data_length is None:
            return 0
        slots_per_day = self.series.clock.slots_per_day
        first_slot = max(0, len(self.series) - int(settings.train_data_length * slots_per_day))
        if first_slot >= self.validation_start:
            validation_days = (len(self.series) - self.validation_start) / slots_per_day
            raise InputError(
                f"train_data_length:{settings.train_data_length:g} leaves no slot to fit on: the last "
                f"{validation_days:.1f} days are the validation split.\nIncrease it, or decrease validate_ratio."
            )
        return first_slot

    def get_recent_series(self, settings: TrainingRangeSettings) -> TimeSeries:
        """Return the slots of both splits that `train_data_length` keeps."""
        return self.series.slice_time(self.get_first_slot(settings), len(self.series))

    def get_train_series(self, settings: TrainingRangeSettings) -> TimeSeries:
        """Return the slots of the train split that `train_data_length` keeps."""
        return self.series.slice_time(self.get_first_slot(settings), self.validation_start)


@dataclass(frozen=True)
class SeriesTask(Task[TrainingData, SeriesForecast]):
    """Forecast the next `horizon` slots of every node, from each origin of a fold's test split."""

    kind = "series"
    forecast_type = SeriesForecast

    series: TimeSeries
    folds: list[Fold]
    settings: TaskSettings
    """With `remove` as it applies to this series."""

    @classmethod
    def create(cls, series: TimeSeries, settings: TaskSettings, default_keys: Collection[str] = ()) -> Self:
        """Select and split `series` as `make_folds` does. Raise `InputError` if a split is too short."""
        series, folds = select_series(series, settings, default_keys)
        if not folds[0].train:
            raise InputError(f"{series.name} has {len(series)} slots, and the split leaves none to fit on.")
        task = cls(series, folds, settings.model_copy(update={"remove": settings.should_remove(series)}))
        for fold in folds:
            task._check_origins(fold)
        return task

    def __len__(self) -> int:
        return len(self.series)

    @property
    def horizon(self) -> int:
        """The number of slots that one forecast covers."""
        return self.settings.target_length

    @property
    @override
    def metric_threshold(self) -> float | None:
        return self.settings.metric_threshold

    @cached_property
    def auxiliary_hash(self) -> str:
        """The hash of all that a model may read beside the values."""
        return self.series.compute_auxiliary_hash()

    def check_targets(self) -> None:
        """Raise `InputError` if no test value would be scored."""
        actual = self.series.values[self.folds[0].test.start : self.folds[-1].test.stop]
        prefix = f"There is nothing to score: every test value of {self.series.name} is missing"
        if is_all_missing(actual):
            raise InputError(f"{prefix}.")
        if self.metric_threshold is not None and not (actual > self.metric_threshold).any():
            raise InputError(f"{prefix} or at most metric_threshold:{self.metric_threshold:g}.")

    @override
    def get_training_data(self, fold: Fold) -> TrainingData:
        series = self.series.slice_time(fold.train.start, fold.test.start).truncate_covariates()
        return TrainingData(replace(series, od_matrices=series.complete_od_matrices), len(fold.train), self.horizon)

    @override
    def get_origins(self, fold: Fold) -> np.ndarray:
        alignment = math.gcd(fold.origin_stride, self.series.clock.slots_per_day)
        delay = -int(self.series.clock.slots_of_day(fold.test.start)) % alignment
        return get_forecast_origins(fold.test.start + delay, fold.test.stop, self.horizon)[:: fold.origin_stride]

    @override
    def iter_batches(self, fold: Fold) -> Iterator[np.ndarray]:
        return iter(split_origins(self.get_origins(fold), self.horizon, self.series))

    def get_inputs(self, fold: Fold) -> TimeSeries:
        """Return the series up to the end of `fold`, with only the OD matrices that training may read."""
        od_matrices = self.get_training_data(fold).series.od_matrices
        return replace(self.series.slice_time(0, fold.test.stop), od_matrices=od_matrices)

    def make_forecast(
        self, prediction: Any, origins: np.ndarray, quantiles: Any = None, quantile_levels: tuple[float, ...] = ()
    ) -> SeriesForecast:
        """Check the point forecasts and any `quantiles` of one fold, and pair them with the actual values."""
        forecast = SeriesForecast.from_prediction(
            prediction, self.series, origins, self.horizon, quantiles, quantile_levels
        )
        seasonal_error = self.get_seasonal_error(int(origins[0]))
        return replace(
            forecast,
            seasonal_error=np.broadcast_to(seasonal_error, forecast.values.shape),
            fold_indices=self.get_fold_indices(origins),
        )

    @override
    def save_forecasts(self, path: Path, folds: Sequence[Fold], batches: Iterable[SeriesForecast]) -> None:
        origins = [origins for fold in folds for origins in self.iter_batches(fold)]
        seasonal_errors = np.stack([self.get_seasonal_error(fold.test.start) for fold in folds])
        fold_indices = self.get_fold_indices(np.concatenate(origins))
        write_forecasts(path, batches, self.series, origins, self.horizon, fold_indices, seasonal_errors)

    @override
    def describe_targets(self) -> dict[str, Any]:
        return {
            "fingerprint": self.fingerprint,
            "inputs": self.auxiliary_hash,
            "synthetic": self.series.synthetic,
            "nodes": len(self.series.nodes),
            "first": self.series.clock.format_timestamp(self.folds[0].test.start),
            "last": self.series.clock.format_timestamp(self.folds[-1].test.stop - 1),
        }

    @override
    def log_summary(self, model_name: str) -> None:
        series = self.series
        clock = series.clock
        grid = f" on a grid of {series.grid.shape}" if series.grid else ""
        log.info(
            f"{model_name} on {format_data_name(series.name, series.synthetic)}: {len(series.nodes):,} nodes{grid}, "
            f"{len(series):,} slots of {clock.slot_minutes} minutes ({clock.slots_per_day} a day), "
            f"{clock.format_timestamp(0)} to {clock.format_timestamp(len(series) - 1)}"
        )
        for label, fold in self._label_outer_folds():
            log.info(
                f"Slots{label}: {len(fold.train):,} train, {len(fold.validation):,} validation, "
                f"{len(fold.test):,} test from {clock.format_timestamp(fold.test.start)}; horizon {self.horizon}"
            )

    @cached_property
    def _seasonal_errors(self) -> dict[int, np.ndarray]:
        return {}

    def get_seasonal_error(self, origin: int) -> np.ndarray:
        """Return the scale of MASE for the split that holds `origin`, from the training slots before that split."""
        fold = self.folds[int(self.get_fold_indices(np.array(origin)))]
        stop = fold.test.start if origin >= fold.test.start else fold.validation.start
        if stop not in self._seasonal_errors:
            self._seasonal_errors[stop] = compute_seasonal_error(self.series.slice_time(fold.train.start, stop))
        return self._seasonal_errors[stop]

    def _check_origins(self, fold: Fold) -> None:
        settings = self.settings
        if len(self.get_origins(fold)):
            return
        keys = format_overrides(settings.model_dump(include={"target_length", "origin_stride"}, exclude_none=True))
        fix = "Increase test_ratio" if settings.test_start is None else "Choose an earlier test_start"
        raise InputError(
            f"The test split of {self.series.name} has {len(fold.test)} slots, too few for a forecast of {keys}.\n"
            f"{'Increase fold_length' if settings.fold_length else fix}, or decrease target_length."
        )

    def _compute_fingerprint(self) -> str:
        digest = hashlib.sha256()
        for chunk in iter_chunks(self.series.values):
            digest.update(np.ascontiguousarray(chunk).data)
        layout = (self.series.values.shape, self.series.nodes.ids.tolist())
        boundaries = []
        for fold in self.folds:
            boundaries += [fold.validation.start, fold.test.start]
            if (fold.train.start, fold.test.stop) != (0, len(self)):
                boundaries += [fold.train.start, fold.test.stop]
        if self.folds[0].origin_stride > 1:
            boundaries += [self.folds[0].origin_stride, int(self.get_origins(self.folds[0])[0])]
        digest.update(repr((layout, *boundaries, self.horizon)).encode())
        covariates = self.series.truncate_covariates().declared_covariates
        digest.update("".join(sorted(covariate.compute_hash() for covariate in covariates)).encode())
        return digest.hexdigest()[:16]
