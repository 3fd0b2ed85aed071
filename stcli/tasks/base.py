"""The interface through which the evaluation loop sees a series or a set of event sequences."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np

from stcli.data.settings import Kind
from stcli.tasks.settings import DEFAULT_LEVEL
from stcli.tasks.splitters import Fold

Split = Literal["validation", "test"]
SPLITS: tuple[Split, ...] = ("validation", "test")
SHARED = {"by_origin": False}
"""The metadata of a field of a forecast that has no origin axis."""


@dataclass(frozen=True)
class Forecast:
    """Forecasts beside the actual values. All arrays have one shape, whose first axis is the origin."""

    kind: ClassVar[Kind]

    values: np.ndarray
    """Point forecasts."""
    actual: np.ndarray
    """NaN is missing."""
    lower: np.ndarray | None = None
    upper: np.ndarray | None = None
    """The bounds of the central interval of `level` percent; NaN where there is none."""
    quantiles: np.ndarray | None = None
    """Has one more axis, last, for `quantile_levels`."""
    seasonal_error: np.ndarray | None = None
    """The mean absolute error of the seasonal naive forecast on the fold's training data."""
    log_density: np.ndarray | None = None
    """Of the forecast distribution at the target."""
    true_log_density: np.ndarray | None = None
    """Of the generating process at the target, if the data is synthetic."""
    mean: np.ndarray | None = None
    """The expected time to a marked event."""
    mark_log_probability: np.ndarray | None = None
    """Of the actual mark, given the actual time."""
    marks: np.ndarray | None = None
    """The most probable mark at the time `mean`."""
    actual_marks: np.ndarray | None = None
    quantile_levels: tuple[float, ...] = field(default=(), metadata=SHARED)
    level: float = field(default=DEFAULT_LEVEL, metadata=SHARED)

    def select(self, index: Any) -> Forecast:
        """Return the targets at a NumPy `index`, without the labels that a subclass adds."""
        arrays = self._get_origin_arrays(Forecast)
        selected = {name: array[index] for name, array in arrays.items()}
        return Forecast(**selected, quantile_levels=self.quantile_levels, level=self.level)

    def slice_origins(self, origins: slice | np.ndarray) -> Self:
        """Return the forecasts of some origins, with their labels."""
        return replace(self, **{name: array[origins] for name, array in self._get_origin_arrays(self).items()})

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        """Join `batches` along the origin axis."""
        names = batches[0]._get_origin_arrays(batches[0])
        arrays: dict[str, Any] = {name: np.concatenate([getattr(batch, name) for batch in batches]) for name in names}
        return replace(batches[0], **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read all that `Task.save_forecasts` wrote."""
        raise NotImplementedError

    @classmethod
    def iter_stored(cls, path: Path) -> Iterator[Self]:
        """Read what `Task.save_forecasts` wrote, in batches that fit in memory."""
        yield cls.load(path)

    def _get_origin_arrays(self, owner: Any) -> dict[str, Any]:
        """Return the fields of the dataclass `owner` that have an origin axis and are set."""
        arrays = {item.name: getattr(self, item.name) for item in fields(owner) if item.metadata != SHARED}
        return {name: array for name, array in arrays.items() if array is not None}


class Task[T, F: Forecast](ABC):
    """All that decides what is scored. `T` is the type of its training data, and `F` that of its forecasts."""

    kind: ClassVar[Kind]
    forecast_type: ClassVar[type[Forecast]]
    folds: list[Fold]

    @abstractmethod
    def __len__(self) -> int:
        """Return the number of slots or events."""

    @cached_property
    def fingerprint(self) -> str:
        """A hash that is equal for tasks with the same targets and folds, whatever settings led to them."""
        return self._compute_fingerprint()

    @property
    def metric_threshold(self) -> float | None:
        """The value above which a target is scored; None to score all."""
        return None

    def iter_folds(self) -> Iterator[Fold]:
        """Yield the folds that are scored, in order of time."""
        return iter(self.folds)

    def get_fold_indices(self, indices: np.ndarray) -> np.ndarray:
        """Return the fold whose test range holds each index. Earlier indices belong to the first."""
        return np.searchsorted([fold.test.start for fold in self.folds[1:]], indices, side="right")

    def make_refit_fold(self) -> Fold:
        """Return the fold that trains up to the end of the data and scores nothing. A window slides there."""
        last = self.folds[-1]
        start = last.train.start and last.train.start + len(self) - last.test.start
        return Fold.from_boundaries("refit", len(self), len(self), len(self), start)

    @abstractmethod
    def get_training_data(self, fold: Fold) -> T:
        """Return the train and validation splits of `fold`, and nothing of its test split."""

    @abstractmethod
    def get_origins(self, fold: Fold) -> np.ndarray:
        """Return the forecast origins of the test split of `fold`."""

    def iter_batches(self, fold: Fold) -> Iterator[np.ndarray]:
        """Yield the origins of `fold` in batches whose forecasts fit in memory."""
        yield self.get_origins(fold)

    @abstractmethod
    def get_inputs(self, fold: Fold) -> Any:
        """Return the first argument of `Model.predict` for the origins of `fold`."""

    @abstractmethod
    def make_forecast(self, prediction: Any, origins: np.ndarray) -> F:
        """Check the result of `Model.predict`, and pair it with the actual values."""

    @abstractmethod
    def save_forecasts(self, path: Path, folds: Sequence[Fold], batches: Iterable[F]) -> None:
        """Write the forecasts of all origins of `folds`, for `Forecast.load`."""

    @abstractmethod
    def describe_targets(self) -> dict[str, Any]:
        """Return the `targets` of a run's record."""

    @abstractmethod
    def log_summary(self, model_name: str) -> None:
        """Log the size of the data and of its splits."""

    def _label_outer_folds(self) -> list[tuple[str, Fold]]:
        """Return the first and the last fold, each with a phrase that names it if there are several."""
        if len(self.folds) == 1:
            return [("", self.folds[0])]
        return [(" of fold 1", self.folds[0]), (f" of fold {len(self.folds)}", self.folds[-1])]

    @abstractmethod
    def _compute_fingerprint(self) -> str: ...


def format_data_name(name: str, is_synthetic: bool) -> str:
    """Return `name`, marked if the data is generated."""
    return f"{name} (synthetic)" if is_synthetic else name
