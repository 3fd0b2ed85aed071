"""Scalers, and the preprocessor that turns a series into scaled, imputed model inputs."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from stcli.data.arrays import (
    allocate_aligned,
    coalesce,
    compute_chunked_nanmean,
    compute_nanmean,
    compute_node_means,
    forward_fill,
    get_fill_limit,
    iter_chunk_slices,
    iter_chunks,
)
from stcli.data.series import TimeSeries
from stcli.files import read_arrays, write_arrays
from stcli.preprocessing import seasonality
from stcli.preprocessing.covariates import CovariateEncoder, EncodedCovariates
from stcli.preprocessing.seasonality import SeasonalProfile
from stcli.preprocessing.windows import get_first_target
from stcli.tasks.series import TrainingData
from stcli.tasks.settings import InputSettings

MIN_PROFILE_DAYS = 10
"""With fewer, most days are the first of their type and equal their profile, which leaves no residual to learn."""
LEVEL_OFFSET = 0.1
"""This fraction of a node's mean level is added to its levels, so that they stay above 0 at night."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scaler:
    """The parameters of `(values - center) / scale`. Both are (node, channel), unless `center` is a fixed profile."""

    center: np.ndarray
    scale: np.ndarray

    @property
    def is_seasonal(self) -> bool:
        """Whether `center` is a (day type, slot of day, node, channel) profile."""
        return self.center.ndim > self.scale.ndim

    def compute_level_scales(self, power: float) -> np.ndarray:
        """Return (row of the profile, node, channel) scales that grow with the level, as a count's variance does."""
        level = np.abs(self.center).reshape(-1, *self.scale.shape)
        relative_level = (level / _ensure_positive(level.mean(0)) + LEVEL_OFFSET) / (1 + LEVEL_OFFSET)
        return self.scale * relative_level**power


def fit_scaler(training: TrainingData, settings: InputSettings) -> Scaler:
    """Fit the scaler that `settings.normalize` names."""
    if settings.normalize != "seasonal":
        return fit_constant_scaler(training.series.values, settings.normalize)
    series = training.get_train_series(settings)  # a profile could memorize validation targets
    if series.days < MIN_PROFILE_DAYS:
        method = "zscore-all" if settings.shared_spread else "zscore-column"
        log.info(f"{series.days:.3g} days are too few for a seasonal profile, so the scaling is {method}.")
        return fit_constant_scaler(series.values, method)
    fixed = seasonality.compute_fixed_profile(series, settings.profile_by)
    profile = SeasonalProfile(series, fixed, settings.profile_days, training.horizon, settings.profile_by)
    chunks = iter_chunk_slices(len(series), fixed[0, 0].size)
    squares = ((series.values[chunk] - profile[np.r_[chunk]]) ** 2 for chunk in chunks)
    scale = np.sqrt(compute_chunked_nanmean(squares, axis=None if settings.shared_spread else 0))
    return Scaler(fixed, _ensure_positive(np.broadcast_to(scale, fixed.shape[2:])))


def fit_constant_scaler(values: np.ndarray, method: str) -> Scaler:
    """Fit on (time, node, channel) values. An `-all` method pools them; `-column` fits each node and channel alone."""
    axis = 0 if method.endswith("column") else None
    if method.startswith("minmax"):
        center = np.fmin.reduce(values, axis, initial=np.nan)
        scale = np.fmax.reduce(values, axis, initial=np.nan) - center
    elif method.startswith("zscore"):
        center = compute_nanmean(values, axis)
        scale = np.sqrt(compute_chunked_nanmean(((chunk - center) ** 2 for chunk in iter_chunks(values)), axis))
    else:
        center = 0
        scale = 1
    zeros = np.zeros(values.shape[1:], np.float32)
    return Scaler(zeros + coalesce(center, 0).astype(np.float32), zeros + _ensure_positive(scale))


def _ensure_positive(scale: np.ndarray) -> np.ndarray:
    """Replace the scale of a constant or unobserved series by 1."""
    return np.where(scale > 0, scale, 1).astype(np.float32)


def fit_weather_scaler(series: TimeSeries, with_weather: bool, method: str) -> Scaler:
    """Fit a scaler with a row for each weather feature, or with no row unless `with_weather`."""
    weather = series.weather if with_weather else series.weather[:, :0]
    return fit_constant_scaler(weather[..., None], method)


def scale_weather(series: TimeSeries, scaler: Scaler, fill_value: np.ndarray | float) -> np.ndarray:
    """Return the scaled (time, feature) weather. Missing values are forward-filled, or else set to `fill_value`."""
    scaled = (series.weather[:, : len(scaler.center), None] - scaler.center) / scaler.scale
    return forward_fill(scaled[..., 0], series.clock.slots_per_day, fill_value)


def _prepare_series(series: TimeSeries, settings: InputSettings) -> TimeSeries:
    """Apply `imputation:zero` and `with_holidays:false`, which precede the scaling."""
    if settings.imputation == "zero":
        series = replace(series, values=np.nan_to_num(series.values))
    return series if settings.with_holidays else replace(series, holidays=None, workday_overrides={})


def get_lookback_length(settings: InputSettings, horizon: int, slots_per_day: int) -> int:
    """Return the number of slots before the windows that the forward fill and the seasonal profile can read."""
    length = get_fill_limit(slots_per_day) if settings.imputation == "forward" or settings.with_weather else 0
    if settings.normalize == "seasonal":
        length += seasonality.get_profile_context_length(settings.profile_days, horizon, slots_per_day)
    return length


@dataclass(frozen=True)
class ScaleTable:
    """A lazy (slot, node, channel) array of scales, in which slot i has the scale `table[rows[i]]`."""

    table: np.ndarray
    rows: np.ndarray

    def __getitem__(self, slots: np.ndarray) -> np.ndarray:
        return self.table[self.rows[slots]] if len(self.table) > 1 else self.table[0]


@dataclass(frozen=True)
class PreprocessedInputs:
    """Arrays by slot. All but `values`, `observed` and `weather` extend one horizon past the end of the series."""

    values: np.ndarray
    """(time, node, channel), scaled and imputed."""
    observed: np.ndarray
    center: np.ndarray | SeasonalProfile
    scale: ScaleTable
    calendar: np.ndarray
    weather: np.ndarray
    slot_of_day: np.ndarray
    weekday: np.ndarray
    covariates: EncodedCovariates
    """All but the weather."""

    def inverse_transform(self, scaled: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """Convert the `scaled` values at `slots` to original units."""
        return scaled * self.scale[slots] + self.center[slots]


@dataclass(frozen=True)
class Preprocessor:
    """The fitted state that transforms a series into `PreprocessedInputs`. Fill values are in scaled units."""

    settings: InputSettings
    scaler: Scaler
    fill_values: np.ndarray
    """(node, channel): these replace missing values beyond the forward-fill limit."""
    weather_scaler: Scaler
    weather_fill_values: np.ndarray | float
    seen_weekdays: np.ndarray
    """The result of `find_seen_weekdays` for the training targets."""
    covariate_encoder: CovariateEncoder

    @classmethod
    def fit(cls, training: TrainingData, settings: InputSettings) -> Self:
        """Fit the scalers, the fill values and the weekday encoding."""
        series = _prepare_series(training.series, settings)
        training = replace(training, series=series)
        scaler = fit_scaler(training, settings)
        if scaler.is_seasonal:
            fill_values = np.zeros_like(scaler.scale)  # the profile itself
        else:
            train_values = training.get_train_series(settings).values
            fill_values = compute_node_means(train_values, lambda chunk: (chunk - scaler.center) / scaler.scale)
        weather_scaler = fit_weather_scaler(series, settings.with_weather, "minmax-column")
        weather_means = coalesce(compute_nanmean(scale_weather(series, weather_scaler, np.nan), axis=0), 0)
        targets = np.arange(get_first_target(training, settings), training.validation_start)
        seen_weekdays = seasonality.find_seen_weekdays(series, targets)
        encoder = CovariateEncoder()
        if settings.with_weather:
            encoder = CovariateEncoder.fit(training.get_train_series(settings), include_weather=False)
        return cls(settings, scaler, fill_values, weather_scaler, weather_means, seen_weekdays, encoder)

    def transform(self, series: TimeSeries, horizon: int, start: int = 0) -> PreprocessedInputs:
        """Transform the slots from `start` on, which becomes slot 0. Earlier slots feed only the seasonal profile."""
        settings = self.settings
        scaler = self.scaler
        original_values = series.values[start:]
        series = _prepare_series(series, settings)
        slots = np.arange(len(series) - start + horizon)
        center: Any = np.broadcast_to(scaler.center, (len(slots), *scaler.center.shape))
        scale = ScaleTable(scaler.scale[None], np.zeros(len(slots), np.int32))
        if scaler.is_seasonal:
            center = SeasonalProfile(series, scaler.center, settings.profile_days, horizon, settings.profile_by, start)
            if settings.level_power:
                table = scaler.compute_level_scales(settings.level_power)
                scale = ScaleTable(table, center.get_rows(slots).astype(np.int32))
        series = series.slice_time(start, len(series))
        values = allocate_aligned(series.values.shape, np.float32)
        observed = allocate_aligned(series.values.shape, bool)
        for chunk in iter_chunk_slices(len(series), scaler.scale.size):
            values[chunk] = (series.values[chunk] - center[slots[chunk]]) / scale[slots[chunk]]
            observed[chunk] = ~np.isnan(original_values[chunk])
        forward_fill(values, series.clock.slots_per_day, self.fill_values, in_place=True)
        calendar = np.empty((len(slots), 0), np.float32)
        if settings.with_calendar:
            calendar = seasonality.compute_calendar_features(series, slots)
        weather = scale_weather(series, self.weather_scaler, self.weather_fill_values)
        slot_of_day = series.clock.slots_of_day(slots).astype(np.int32)
        weekday = seasonality.encode_weekdays(series, slots, self.seen_weekdays)
        covariates = self.covariate_encoder.transform(series, horizon)
        return PreprocessedInputs(values, observed, center, scale, calendar, weather, slot_of_day, weekday, covariates)

    def save(self, path: Path) -> None:
        """Write the fitted state to the .npz file `path`, and the covariate encoder beside it."""
        arrays = {
            "center": self.scaler.center,
            "scale": self.scaler.scale,
            "fill_values": self.fill_values,
            "weather_center": self.weather_scaler.center,
            "weather_scale": self.weather_scaler.scale,
            "weather_fill_values": self.weather_fill_values,
            "seen_weekdays": self.seen_weekdays,
        }
        write_arrays(path, arrays)
        self.covariate_encoder.save(path.parent)

    @classmethod
    def load(cls, path: Path, settings: InputSettings) -> Self:
        """Read the state that `save` wrote."""
        arrays = read_arrays(path)
        scaler = Scaler(arrays["center"], arrays["scale"])
        weather_scaler = Scaler(arrays["weather_center"], arrays["weather_scale"])
        fill_values = arrays["fill_values"]
        weather_means = arrays["weather_fill_values"]
        encoder = CovariateEncoder.load(path.parent)
        return cls(settings, scaler, fill_values, weather_scaler, weather_means, arrays["seen_weekdays"], encoder)
