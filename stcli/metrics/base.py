"""A metric is a ratio of two statistics, each summed by origin in float64. The sums stream and feed the paired test."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from stcli.data.arrays import iter_chunk_slices
from stcli.files import write_atomically
from stcli.tasks.base import Forecast

_CHUNK_SIZE = 1 << 14
"""Targets whose temporaries fit in the CPU cache."""


def is_scored(actual: np.ndarray, threshold: float | None) -> np.ndarray:
    """Return the mask of the targets that are observed and, given a `threshold`, above it."""
    return ~np.isnan(actual) if threshold is None else actual > threshold


class Errors:
    """A chunk of forecasts in float64, with 0 in place of the targets that are not scored."""

    def __init__(self, forecast: Forecast, threshold: float | None) -> None:
        self.forecast = forecast
        self.is_scored = is_scored(forecast.actual, threshold)
        self.predicted = np.where(self.is_scored, forecast.values, 0).astype(np.float64)
        self.actual = np.where(self.is_scored, forecast.actual, 0).astype(np.float64)
        self.absolute = np.abs(self.predicted - self.actual)

    @cached_property
    def magnitude(self) -> np.ndarray:
        """The absolute actual values."""
        return np.abs(self.actual)

    @cached_property
    def divisor(self) -> np.ndarray:
        """`magnitude` with infinity in place of 0, so that a relative error skips those targets."""
        return np.where(self.magnitude > 0, self.magnitude, np.inf)

    @cached_property
    def seasonal_error(self) -> np.ndarray:
        """The divisor of MASE, with infinity where it is 0 or unknown."""
        error = self.forecast.seasonal_error
        return np.full(self.actual.shape, np.inf) if error is None else np.where(error > 0, error, np.inf)

    @cached_property
    def has_interval(self) -> np.ndarray:
        """The mask of the scored targets that have an interval."""
        lower = self.forecast.lower
        return np.zeros_like(self.is_scored) if lower is None else self.is_scored & ~np.isnan(lower)

    @cached_property
    def interval(self) -> tuple[np.ndarray, np.ndarray]:
        """The interval's width and the target's distance from it; 0 outside `has_interval`."""
        lower = self.forecast.lower
        upper = self.forecast.upper
        if lower is None or upper is None:
            return self.absolute * 0, self.absolute * 0
        distance = np.maximum(np.maximum(lower - self.actual, self.actual - upper), 0)
        return np.where(self.has_interval, upper - lower, 0), np.where(self.has_interval, distance, 0)


class Statistic(NamedTuple):
    """A quantity that is summed over each origin's targets."""

    name: str
    """Its key in stored statistics."""
    compute: Callable[[Errors], np.ndarray]
    """Returns one value for each target."""


@dataclass(frozen=True)
class Metric:
    """The ratio of two summed statistics."""

    numerator: Statistic
    denominator: Statistic
    is_root: bool = False
    """Whether the metric is the square root of the ratio."""
    is_fraction: bool = False
    """Whether tables show it as a percentage."""
    is_log_likelihood: bool = False
    """Whether it can be negative, so that differences compare it and ratios do not."""
    offset: Metric | None = None
    """Another metric of the set to subtract. It must be equal for all models, as the paired test ignores it."""
    tested_as: str | None = None
    """The metric whose losses the paired test uses instead, because both rank models alike."""
    needs_quantiles: bool = False
    """Whether it scores quantiles or intervals, which `evaluate` computes and training does not."""
    ideal: float | None = None
    """The best value, if lower is not better. Such a metric is no mean loss, and has no paired test."""

    def get_loss(self, value: float) -> float:
        """Return the number by which `value` ranks. Lower is better."""
        return value if self.ideal is None else abs(value - self.ideal)

    def aggregate(self, sums: Mapping[str, np.ndarray]) -> float | None:
        """Return the metric over all origins; None without a target, or if a forecast lacks what it needs."""
        if self.numerator.name not in sums:
            return None
        denominator = sums[self.denominator.name].sum()
        ratio = float(sums[self.numerator.name].sum() / denominator) if denominator else math.nan
        if self.offset:
            offset = self.offset.aggregate(sums)
            ratio = math.nan if offset is None else ratio - offset
        if math.isnan(ratio):
            return None
        return ratio**0.5 if self.is_root else ratio

    def compute_origin_losses(self, sums: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return each scored origin's own metric times its denominator."""
        numerator = sums[self.numerator.name]
        denominator = sums[self.denominator.name]
        return (np.sqrt(numerator * denominator) if self.is_root else numerator)[denominator > 0]

    def compute_loss_ratio(self, value: float, baseline: float) -> float:
        """Return `value / baseline`, or for a log-likelihood the inverse likelihood ratio. Above 1 is worse."""
        if self.is_log_likelihood:
            return math.exp(min(value - baseline, 700))
        if baseline:
            return value / baseline
        return math.inf if value else 1.0


@dataclass(frozen=True)
class MetricSet:
    """Metrics by name, and the counts that are reported beside them."""

    metrics: dict[str, Metric]
    counts: dict[str, Statistic] = field(default_factory=dict)

    @property
    def statistics(self) -> dict[str, Statistic]:
        """The distinct statistics, by name."""
        pairs = [(metric.numerator, metric.denominator) for metric in self.metrics.values()]
        return {statistic.name: statistic for group in (*pairs, self.counts.values()) for statistic in group}

    def without_quantiles(self) -> MetricSet:
        """Return the set without the metrics that need quantiles."""
        return replace(self, metrics={name: item for name, item in self.metrics.items() if not item.needs_quantiles})

    def score(self, forecast: Forecast, threshold: float | None = None, axis: int | None = None) -> Scores:
        """Sum the statistics of `forecast` for each origin, and also for each entry of `axis` if one is given."""
        shape = forecast.actual.shape
        target_axes = tuple(index for index in range(1, len(shape)) if index != axis)
        has_quantiles = forecast.quantiles is not None or forecast.lower is not None
        statistics = (self if has_quantiles else self.without_quantiles()).statistics
        sums = {name: np.zeros((shape[0], shape[axis]) if axis else shape[0]) for name in statistics}
        for chunk in iter_chunk_slices(shape[0], forecast.actual[:1].size, _CHUNK_SIZE):
            errors = Errors(forecast.select(chunk), threshold)
            # Held until the next chunk's exist: freeing each at once makes glibc trim the heap, which is slow.
            values = {name: statistic.compute(errors) for name, statistic in statistics.items()}
            for name, array in values.items():
                sums[name][chunk] = array.sum(target_axes, np.float64)
        return Scores(self, sums)

    def load_scores(self, path: Path) -> Scores | None:
        """Read what `Scores.save` wrote. Return None if the file or one of the statistics is absent."""
        if not path.is_file():
            return None
        table = np.load(path, allow_pickle=False)
        names = self.without_quantiles().statistics.keys()
        return Scores(self, {name: table[name] for name in names}) if names <= set(table.dtype.names) else None


@dataclass(frozen=True)
class Scores:
    """The sums of each statistic by origin, from which the metrics of a set follow."""

    metric_set: MetricSet
    sums: dict[str, np.ndarray]

    @classmethod
    def concatenate(cls, batches: Iterable[Self]) -> Self:
        """Join the origins of `batches`."""
        first, *others = batches
        sums = {
            name: np.concatenate([array, *(other.sums[name] for other in others)]) for name, array in first.sums.items()
        }
        return cls(first.metric_set, sums)

    @property
    def metrics(self) -> dict[str, float | None]:
        """Each metric over all origins."""
        return {name: metric.aggregate(self.sums) for name, metric in self.metric_set.metrics.items()}

    @property
    def point_metrics(self) -> dict[str, float | None]:
        """The metrics that need no quantiles."""
        return replace(self, metric_set=self.metric_set.without_quantiles()).metrics

    def transform(self, function: Callable[[np.ndarray], np.ndarray]) -> Scores:
        """Apply `function`, which selects or adds up entries, to the sums of each statistic."""
        return replace(self, sums={name: function(sums) for name, sums in self.sums.items()})

    def select(self, index: Any) -> Scores:
        """Return the sums at a NumPy `index`."""
        return self.transform(lambda sums: sums[index])

    def group(self, labels: np.ndarray) -> tuple[np.ndarray, Scores]:
        """Add up the sums by `labels`, which broadcast to their shape. Return the distinct labels and their sums."""
        distinct, indices = np.unique(labels, return_inverse=True)
        indices = np.broadcast_to(indices, next(iter(self.sums.values())).shape).ravel()
        return distinct, self.transform(lambda sums: np.bincount(indices, sums.ravel()))

    @property
    def counts(self) -> dict[str, int]:
        """Each count over all origins."""
        return {name: int(self.sums[count.name].sum()) for name, count in self.metric_set.counts.items()}

    def compute_origin_losses(self, name: str) -> np.ndarray:
        """Return the input of the paired test of the metric `name`."""
        metrics = self.metric_set.metrics
        return metrics[metrics[name].tested_as or name].compute_origin_losses(self.sums)

    def save(self, path: Path) -> None:
        """Write one structured array, which loads several times faster than an npz file."""
        table = np.empty(len(next(iter(self.sums.values()))), [(name, "f8") for name in self.sums])
        for name, sums in self.sums.items():
            table[name] = sums
        with write_atomically(path) as temporary_path:
            np.save(temporary_path, table)
