"""The encoder that turns the covariates of a series into scaled and one-hot features."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from stcli.data.arrays import compute_chunked_nanmean, compute_nanmean, forward_fill, iter_chunks
from stcli.data.covariates import WEATHER, Availability, Covariate
from stcli.data.series import TimeSeries
from stcli.errors import format_truncated_list
from stcli.files import read_json, write_json
from stcli.limits import BYTES_PER_VALUE, check_memory

MAX_CATEGORIES = 16
"""Only the most frequent categories of a covariate get a feature."""
MAX_SCALED_MAGNITUDE = 10
_MIN_EVENTS_PER_CATEGORY = 2
"""The feature of a category with one event, such as a concert's title, would memorize that event."""
_FILE_NAME = "covariates.json"

log = logging.getLogger(__name__)


class CovariateFeature(NamedTuple):
    """One encoded feature, and its source in `series.covariates[key].values[..., column]`."""

    name: str
    """Such as price, or event=concert for a category."""
    availability: Availability
    is_per_node: bool
    is_event: bool
    """Whether it is 0 in most training slots and was not centered, so that 0 means that nothing happens."""
    key: str
    column: int = 0
    category: str | None = None
    """The label that it indicates. None, in a categorical covariate, indicates any event."""
    center: float = 0
    scale: float = 1


class EncodedCovariates(NamedTuple):
    """Finite float32 features. A node axis has length 1 unless one of the array's features is per node.

    Attributes:
        past: (time, node or 1, feature). A forecast may read only the slots before its origin.
        known: (time + horizon, node or 1, feature). A forecast may read its targets too.
        static: (node, feature).
    """

    past: np.ndarray
    known: np.ndarray
    static: np.ndarray


@dataclass(frozen=True)
class CovariateEncoder:
    """The scaling and the categories of a series' covariates. `CovariateEncoder()` has no features."""

    features: tuple[CovariateFeature, ...] = ()

    @classmethod
    def fit(cls, series: TimeSeries, include_weather: bool = True) -> Self:
        """Fit on the slots of `series`, and drop the features that are constant in them.

        Args:
            series: The training slots.
            include_weather: Whether the past features begin with those of `series.weather`.
        """
        features: list[CovariateFeature] = []
        constant_names = []
        for key, covariate in series.covariates.items():
            if key == WEATHER and not include_weather:
                continue
            values = covariate.values[: len(series)] if "time" in covariate.axes else covariate.values
            for column in range(values.shape[-1]):
                name = covariate.feature_names[column] if covariate.feature_names else f"{key} {column}"
                template = CovariateFeature(name, covariate.availability, covariate.is_per_node, False, key, column)
                if not np.fmax.reduce(values[..., column], None) > np.fmin.reduce(values[..., column], None):
                    constant_names += [] if key == WEATHER else [name]
                elif covariate.categories:
                    features += _fit_categories(template, values[..., column], covariate)
                else:
                    features.append(_fit_scale(template, values[..., column]))
        if constant_names:
            log.warning(f"Unused covariates, which are constant in training: {format_truncated_list(constant_names)}")
        return cls(tuple(features))

    def get_features(self, availability: Availability) -> list[CovariateFeature]:
        """Return the features on the last axis of the `past`, `known` or `static` array."""
        return [feature for feature in self.features if feature.availability == availability]

    def transform(self, series: TimeSeries, horizon: int) -> EncodedCovariates:
        """Encode the slots of `series`, and for known covariates `horizon` more.

        A missing past value is forward-filled for up to a day. Other missing values, and unseen categories, give 0.
        """
        past = forward_fill(self._encode(series, "past", len(series)), series.clock.slots_per_day, 0, in_place=True)
        known = self._encode(series, "known", len(series) + horizon)
        static = self._encode(series, "static", 1)[0]
        static = np.broadcast_to(static, (len(series.nodes), static.shape[-1]))
        return EncodedCovariates(past, np.nan_to_num(known, copy=False), np.nan_to_num(static))

    def save(self, directory: Path) -> None:
        """Write covariates.json to `directory`, unless there are no features."""
        if self.features:
            write_json(directory / _FILE_NAME, [feature._asdict() for feature in self.features])

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read what `save` wrote to `directory`."""
        path = directory / _FILE_NAME
        stored: list[dict[str, Any]] = read_json(path) if path.exists() else []
        return cls(tuple(CovariateFeature(**fields) for fields in stored))

    def _encode(self, series: TimeSeries, availability: Availability, slot_count: int) -> np.ndarray:
        """Return (slot, node or 1, feature), with NaN for missing values."""
        features = self.get_features(availability)
        node_count = len(series.nodes) if any(feature.is_per_node for feature in features) else 1
        shape = (slot_count, node_count, len(features))
        if features:
            subject = f"Encoding {len(features)} features of the {availability} covariates of {series.name}"
            check_memory(BYTES_PER_VALUE * np.prod(shape, dtype=float), subject, "fewer covariates or nodes")
        encoded = np.empty(shape, np.float32)
        for index, feature in enumerate(features):
            covariate = series.covariates[feature.key]
            values = covariate.take_slots(np.arange(slot_count)) if "time" in covariate.axes else covariate.values
            column = _encode_column(feature, values[..., feature.column], covariate.categories)
            encoded[..., index] = column if feature.is_per_node else column[:, None]
        return encoded


def estimate_encoded_bytes(series: TimeSeries) -> int:
    """Return an upper bound on the size of the past and known features of `series`, without the weather."""
    covariates = [covariate for covariate in series.declared_covariates if covariate.availability != "static"]
    feature_count = sum(min(len(covariate.categories), MAX_CATEGORIES) + 1 for covariate in covariates)
    node_count = len(series.nodes) if any(covariate.is_per_node for covariate in covariates) else 1
    return BYTES_PER_VALUE * len(series) * node_count * feature_count


def _fit_scale(template: CovariateFeature, values: np.ndarray) -> CovariateFeature:
    """Standardize over all slots and nodes; or, if most values are 0, divide by the RMS of the others."""
    is_event = bool(2 * np.count_nonzero(values == 0) > np.count_nonzero(~np.isnan(values)))
    sample = values[values != 0] if is_event else values
    center = 0.0 if is_event else float(compute_nanmean(sample, None))
    squares = (np.square(chunk - center, dtype=np.float64) for chunk in iter_chunks(sample))
    scale = float(np.sqrt(compute_chunked_nanmean(squares, None, np.float64)))
    return template._replace(is_event=is_event, center=center, scale=scale)


def _fit_categories(template: CovariateFeature, codes: np.ndarray, covariate: Covariate) -> Iterator[CovariateFeature]:
    """Yield an indicator for each frequent category. Those of a sparse covariate follow one for any event."""
    if covariate.is_sparse:
        template = template._replace(is_event=True)
        yield template
        is_onset = (np.diff(codes, axis=0, prepend=0) != 0) & (codes > 0)
        counts = np.bincount(codes[is_onset].astype(int))
        counts[(counts < _MIN_EVENTS_PER_CATEGORY) | (counts == counts.sum())] = 0
    else:
        counts = np.bincount(codes[~np.isnan(codes)].astype(int))
    for code in np.argsort(-counts, kind="stable")[: min(MAX_CATEGORIES, np.count_nonzero(counts))]:
        label = covariate.categories[code]
        yield template._replace(name=f"{template.name}={label}", category=label)


def _encode_column(feature: CovariateFeature, values: np.ndarray, categories: tuple[str, ...]) -> np.ndarray:
    if not categories:
        return ((values - feature.center) / feature.scale).clip(-MAX_SCALED_MAGNITUDE, MAX_SCALED_MAGNITUDE)
    if feature.category is None:
        return np.minimum(values, 1)
    return np.where(np.isnan(values), values, values == categories.index(feature.category))
