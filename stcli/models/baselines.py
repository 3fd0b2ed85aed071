"""Baselines: the mean of window values (HM, and its one-value cases Naive and SeasonalNaive), and HistoricalInertia."""

from pathlib import Path
from typing import override

import numpy as np

from stcli.data.arrays import compute_node_means, forward_fill, get_fill_limit
from stcli.data.series import TimeSeries
from stcli.errors import InputError
from stcli.files import read_arrays, write_arrays
from stcli.models.base import FitReport, Forecaster, MemoryEstimate, slice_context
from stcli.models.settings import HistoricalInertiaSettings, ModelSettings, SeasonalNaiveSettings, WindowMeanSettings
from stcli.preprocessing.windows import Windows, check_context_length, get_context_length, make_windows
from stcli.process import ProgressCallback
from stcli.tasks.forecasts import get_target_indices
from stcli.tasks.series import TrainingData


class Baseline[S: ModelSettings](Forecaster[S]):
    """A model whose only state is each node's mean, which replaces values beyond the forward-fill limit."""

    fill_values: np.ndarray

    def estimate_memory(self, training: TrainingData) -> MemoryEstimate:
        """Return 0 bytes: statistics are computed in chunks, and forecasts in batches."""
        return MemoryEstimate(0)

    @override
    def fit(self, training: TrainingData, seed: int, progress: ProgressCallback) -> FitReport:
        self.fill_values = compute_node_means(training.series.values[: training.validation_start])
        return FitReport(parameters=0)

    @override
    def save(self, directory: Path) -> None:
        write_arrays(directory / "state.npz", {"fill_values": self.fill_values})

    @override
    def load(self, directory: Path) -> None:
        self.fill_values = read_arrays(directory / "state.npz")["fill_values"]


class WindowMean(Baseline[WindowMeanSettings]):
    """Forecasts the mean of the observed window values, or the forward-filled last value if there is none."""

    @property
    def windows(self) -> Windows:
        """The windows to average."""
        return make_windows(self.settings.windows(), self.slots_per_day, self.days_per_week)

    @property
    @override
    def history(self) -> int:
        return get_context_length(self.windows)

    @override
    def fit(self, training: TrainingData, seed: int, progress: ProgressCallback) -> FitReport:
        series = training.series
        if isinstance(self.settings, SeasonalNaiveSettings) and self.history > len(series):
            raise InputError(
                f"season:{self.settings.season} is longer than the {series.days:.4g} days before the test split of "
                f"{series.name}.\nTry -p season:day, or the Naive model."
            )
        check_context_length(self.windows, series, len(series))
        return super().fit(training, seed, progress)

    @override
    def predict(self, series: TimeSeries, origins: np.ndarray) -> np.ndarray:
        total = np.zeros((len(origins), self.horizon, *series.values.shape[1:]))
        count = np.zeros(total.shape, np.int32)
        for window in self.windows.values():
            anchors = origins[:, None] + window.get_offset(np.arange(self.horizon))
            for lag in window.lags:
                values = series.values[anchors - lag]
                is_observed = ~np.isnan(values)
                np.add(total, values, out=total, where=is_observed)
                count += is_observed
        if count.all():
            return total / count
        context, origins = slice_context(series, origins, 1 + get_fill_limit(self.slots_per_day))
        last_values = forward_fill(context.values, self.slots_per_day, self.fill_values)[origins - 1]
        return np.where(count, total / np.maximum(count, 1), last_values[:, None])


class HistoricalInertia(Baseline[HistoricalInertiaSettings]):
    """Cui, Xie and Zheng's baseline (2021): each target is the value one horizon before it."""

    @property
    @override
    def history(self) -> int:
        return self.horizon

    @property
    @override
    def max_context_length(self) -> int:
        return self.history if self.settings.imputation == "zero" else super().max_context_length

    @override
    def fit(self, training: TrainingData, seed: int, progress: ProgressCallback) -> FitReport:
        if self.horizon > len(training.series):
            raise InputError(
                f"target_length:{self.horizon} needs as many slots of history, but {training.series.name} has "
                f"{len(training.series):,} before the test split.\nDecrease target_length or test_ratio."
            )
        return super().fit(training, seed, progress)

    @override
    def predict(self, series: TimeSeries, origins: np.ndarray) -> np.ndarray:
        context, origins = slice_context(series, origins, self.max_context_length)
        if self.settings.imputation == "zero":
            values = np.nan_to_num(context.values)
        else:
            values = forward_fill(context.values, self.slots_per_day, self.fill_values)
        return values[get_target_indices(origins - self.horizon, self.horizon)]
