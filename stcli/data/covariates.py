"""Features beside the target values: past-only, known in advance or static; of the area or of each node."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, Self

import numpy as np

from stcli.data.arrays import compute_nanmean, has_missing_values
from stcli.files import compute_hash

WEATHER = "weather"
"""The key of the covariate that holds the area-wide features of a data file and of `covariates_file`."""
NO_EVENT = ""
"""The category with code 0 in a sparse covariate."""

Axis = Literal["time", "node"]
Availability = Literal["past", "known", "static"]


@dataclass(frozen=True)
class Covariate:
    """Features with their axes and the time from which they are known. All but the weather have one feature."""

    values: np.ndarray
    """In float32; NaN is missing. Time begins at the series' slot 0, and if known in advance may outlast the series."""
    feature_names: tuple[str, ...] = ()
    """Empty if the file names none."""
    axes: tuple[Literal["time", "node", "feature"], ...] = ("time", "feature")
    availability: Availability = "past"
    """A forecast may read a past covariate only before its origin, and a known one at its targets too."""
    categories: tuple[str, ...] = ()
    """The labels that the values index. Empty if the values are numbers."""
    is_sparse: bool = False
    """Whether it comes from a list of events, so that a slot without a row is 0."""
    table_name: str = ""
    """The name of the file that it was read from, without suffixes."""

    @property
    def name(self) -> str:
        """The name of its first feature."""
        return self.feature_names[0]

    @property
    def key(self) -> str:
        """Its key in `TimeSeries.covariates`, such as known/price."""
        return f"{self.availability}/{self.name}"

    @property
    def is_per_node(self) -> bool:
        """Whether it has a node axis."""
        return "node" in self.axes

    def transform(self, axis: Axis, function: Callable[[np.ndarray], np.ndarray]) -> Self:
        """Apply `function` to the values with `axis` moved first. Return `self` if it has no such axis."""
        if axis not in self.axes:
            return self
        index = self.axes.index(axis)
        return replace(self, values=np.moveaxis(function(np.moveaxis(self.values, index, 0)), 0, index))

    def slice_time(self, start: int, stop: int) -> Self:
        """Return the slots from `start` to `stop`. A known covariate keeps the later slots too."""
        return self.transform("time", lambda values: values[start : None if self.availability == "known" else stop])

    def take_slots(self, slots: np.ndarray) -> np.ndarray:
        """Return the values at `slots`. Outside the time axis they are missing, or 0 if the covariate is sparse."""
        result = np.full((len(slots), *self.values.shape[1:]), 0 if self.is_sparse else np.nan, np.float32)
        is_inside = (slots >= 0) & (slots < len(self.values))
        result[is_inside] = self.values[slots[is_inside]]
        return result

    def resample(self, factor: int) -> Self:
        """Aggregate each `factor` consecutive slots."""
        if "time" not in self.axes:
            return self
        slot_count = math.ceil(len(self.values) / factor)
        values = self.take_slots(np.arange(slot_count * factor))
        return replace(self, values=self._aggregate(values.reshape(slot_count, factor, *values.shape[1:]), axis=1))

    def group_nodes(self, groups: Sequence[Sequence[int]]) -> Self:
        """Aggregate each group of node indices to one node."""
        return self.transform("node", lambda values: np.stack([self._aggregate(values[group], 0) for group in groups]))

    def _aggregate(self, values: np.ndarray, axis: int) -> np.ndarray:
        """Average numbers. Of categories, take the last in `categories`, so that an event wins over none."""
        return np.fmax.reduce(values, axis) if self.categories else compute_nanmean(values, axis)

    def compute_hash(self) -> str:
        """Hash the key and the values. Categories that do not occur have no effect."""
        values = self.values
        labels = []
        if self.categories:
            codes, values = np.unique(np.nan_to_num(values, nan=-1).astype(int), return_inverse=True)
            labels = [self.categories[code] for code in codes if code >= 0]
        elif has_missing_values(values):
            values = np.where(np.isnan(values), np.float32(np.nan), values)  # NaN has several bit patterns
        return compute_hash([self.key, values.shape, labels, hashlib.sha256(values.tobytes()).hexdigest()])

    def describe(self) -> dict[str, Any]:
        """Return the stored form of all fields but the values. Their names are part of the run format."""
        return {item.name: getattr(self, item.name) for item in fields(self) if item.name != "values"}

    @classmethod
    def from_description(cls, values: np.ndarray, stored: dict[str, Any]) -> Self:
        """Create a covariate from its values and the result of `describe`."""
        tuples: dict[str, Any] = {name: tuple(stored[name]) for name in ("feature_names", "axes", "categories")}
        return cls(values, **stored | tuples)
