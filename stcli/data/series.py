"""A spatio-temporal series with its nodes, grid and covariates, and the validation of its values."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from stcli.data.covariates import WEATHER, Axis, Covariate
from stcli.data.settings import SeriesReaderConfig
from stcli.data.time_index import TimeIndex, are_workdays
from stcli.errors import InputError, format_truncated_list
from stcli.files import compute_hash, read_arrays, read_json, write_arrays, write_json
from stcli.limits import check_memory

_BYTES_PER_CELL = 250
"""For its index and its id."""
MAX_MAGNITUDE = 1e15
"""Sums of squares of such values stay finite in float32."""
MIN_PEAK_MAGNITUDE = 1e-9
_MAX_EXACT_INTEGER = 2**24
_MIN_CHANGE_IN_ROUNDING_STEPS = 20
"""A node's mean change must span this many float32 steps, which keeps the rounding error near 1% of it."""
_SAMPLE_SLOTS = 1000
_NINES = re.compile(r"9{2,}(\.9+)?")
_INTEGER_LIMITS = (2**15 - 1, 2**16 - 1)


@dataclass(frozen=True)
class Nodes:
    """The locations of a series. `ids` and `names` are (node,) arrays of text."""

    ids: np.ndarray
    names: np.ndarray
    coordinates: np.ndarray
    """(node, 2): latitude and longitude in degrees, NaN where unknown."""

    @classmethod
    def from_ids(cls, ids: np.ndarray) -> Self:
        """Create nodes that are named by their ids and have no coordinates."""
        text = np.asarray(ids, dtype=str)
        return cls(text, text, np.full((len(text), 2), np.nan))

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, indices: np.ndarray) -> Nodes:
        """Return the nodes at `indices`."""
        return Nodes(self.ids[indices], self.names[indices], self.coordinates[indices])


@dataclass(frozen=True)
class Grid:
    """The layout of nodes that are the cells of a grid."""

    rows: int
    columns: int
    cells: list[int]
    """Each node's cell index, in row-major order. A cell may have no node."""
    members: list[list[str]] = field(default_factory=list)
    """For each node, the ids of the located nodes that were binned into it. Empty if the data came as a grid."""

    @classmethod
    def full(cls, rows: int, columns: int) -> Self:
        """Create a grid with a node in every cell."""
        check_memory(rows * columns * _BYTES_PER_CELL, f"A grid of {rows:,} x {columns:,} cells", "a coarser grid")
        return cls(rows, columns, list(range(rows * columns)))

    @property
    def shape(self) -> str:
        """The size in the notation of the `grid` key, such as 16x8."""
        return f"{self.rows}x{self.columns}"

    @property
    def places(self) -> np.ndarray:
        """The (node, 2) row and column indices."""
        return np.stack(np.divmod(self.cells, self.columns), axis=1)

    @property
    def ids(self) -> np.ndarray:
        """The (node,) ids, such as r0c1."""
        return np.array([f"r{row}c{column}" for row, column in self.places])

    def take(self, indices: np.ndarray) -> Self:
        """Return the grid of the nodes at `indices`."""
        members = [self.members[node_index] for node_index in indices] if self.members else []
        return replace(self, cells=[self.cells[node_index] for node_index in indices], members=members)

    def get_member_indices(self, ids: np.ndarray) -> list[list[int]]:
        """Return the indices in `ids` of each node's `members`."""
        indices = {node_id: index for index, node_id in enumerate(ids)}
        return [[indices[node_id] for node_id in members] for members in self.members]

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form."""
        return {"rows": self.rows, "columns": self.columns, "cells": self.cells, "members": self.members}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Read the stored form."""
        return cls(stored["rows"], stored["columns"], stored["cells"], stored.get("members", []))


@dataclass(frozen=True)
class TimeSeries:
    """Values at regular time slots for a set of nodes, with their covariates and graphs."""

    name: str
    values: np.ndarray
    """(time, node, channel) in float32; NaN is missing."""
    clock: TimeIndex
    nodes: Nodes
    covariates: dict[str, Covariate] = field(default_factory=dict)
    """The weather, and each other covariate by its `key`."""
    graphs: dict[str, np.ndarray] = field(default_factory=dict)
    """The (node, node) matrices that the data includes, by graph name."""
    od_matrices: dict[np.datetime64, Any] = field(default_factory=dict)
    """(origin, destination) counts by month; or by day, as sparse arrays."""
    conflicts: np.ndarray = field(default_factory=lambda: np.empty(0, "datetime64[s]"))
    """The times for which the file gave several different rows. A task must exclude them."""
    holidays: str | None = None
    synthetic: bool = False
    grid: Grid | None = None
    workday_overrides: dict[str, bool] = field(default_factory=dict)
    """Whether a day is a workday, by ISO date. These override the region's `holidays`."""
    from_table: bool = False
    """Whether it was read from a table or an array, and not from a packaged dataset such as UCTB's."""
    is_count_data: bool = False
    """Whether the values count records, so that a node that is missing adds nothing to a sum."""
    read_as: dict[str, Any] = field(default_factory=dict)
    """The keys, stated or inferred, by which its table was read."""
    header_hash: str | None = None
    """Identifies that table's column names."""
    graph_weights: dict[str, np.ndarray] = field(default_factory=dict)
    """The weights and self-loops of those Boolean `graphs` that have any."""

    @classmethod
    def from_values(cls, name: str, values: np.ndarray, clock: TimeIndex, nodes: Nodes) -> Self:
        """Make the series of a table or an array."""
        return cls(name, values, clock, nodes, from_table=True)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def weather(self) -> np.ndarray:
        """The (time, feature) values of the weather covariate. There may be no features."""
        return self.covariates[WEATHER].values if WEATHER in self.covariates else np.empty((len(self), 0), np.float32)

    @property
    def weather_names(self) -> tuple[str, ...]:
        """The feature names of the weather covariate."""
        return self.covariates[WEATHER].feature_names if WEATHER in self.covariates else ()

    @property
    def declared_covariates(self) -> list[Covariate]:
        """The covariates other than the weather."""
        return [covariate for key, covariate in self.covariates.items() if key != WEATHER]

    def add_covariates(self, covariates: Iterable[Covariate]) -> Self:
        """Return a copy that has `covariates`, in place of any with the same `key`."""
        return replace(self, covariates=self.covariates | {covariate.key: covariate for covariate in covariates})

    def replace_weather(self, values: np.ndarray, feature_names: Sequence[str] = ()) -> Self:
        """Return a copy whose weather covariate has the (time, feature) `values`."""
        return replace(self, covariates=self.covariates | {WEATHER: Covariate(values, tuple(feature_names))})

    def transform_covariates(self, axis: Axis, function: Callable[[np.ndarray], np.ndarray]) -> dict[str, Covariate]:
        """Return the result of `Covariate.transform` for each covariate."""
        return {name: covariate.transform(axis, function) for name, covariate in self.covariates.items()}

    @property
    def days(self) -> float:
        """The length in days."""
        return len(self) / self.clock.slots_per_day

    @property
    def is_located(self) -> bool:
        """Whether every node has coordinates."""
        return not np.isnan(self.nodes.coordinates).any()

    @property
    def keeps_idle_nodes(self) -> bool:
        """Whether idle nodes are kept unless `remove` is set. A binned grid has had them removed before binning."""
        return self.from_table or (self.grid is not None and not self.grid.members)

    @property
    def complete_od_matrices(self) -> dict[np.datetime64, Any]:
        """The origin-destination matrices of the months or days that end within the series."""
        end = self.clock.get_days(len(self))
        return {period: counts for period, counts in self.od_matrices.items() if period < end.astype(period.dtype)}

    def are_workdays(self, days: np.ndarray) -> np.ndarray:
        """Return whether each of the datetime64[D] `days` is a workday."""
        return are_workdays(days, self.holidays, self.workday_overrides)

    def get_coordinates(self, purpose: str, hint: str = "") -> np.ndarray:
        """Return the (node, 2) coordinates. Raise `InputError`, naming `purpose`, if a node has none."""
        if not self.is_located:
            node_ids = format_truncated_list(self.nodes.ids[np.isnan(self.nodes.coordinates).any(1)])
            raise InputError(f"{purpose} needs coordinates, and {self.name} has none for {node_ids}.{hint}")
        return self.nodes.coordinates

    def slice_time(self, start: int, stop: int) -> Self:
        """Return the slots from `start` to `stop`, exclusive. Known covariates keep their later slots too."""
        covariates = {key: covariate.slice_time(start, stop) for key, covariate in self.covariates.items()}
        return replace(self, values=self.values[start:stop], covariates=covariates, clock=self.clock.shift(start))

    def truncate_covariates(self) -> Self:
        """Return a copy whose known covariates end with the series."""
        return replace(self, covariates=self.transform_covariates("time", lambda values: values[: len(self)]))

    def select_nodes(self, indices: np.ndarray) -> Self:
        """Return the series of the nodes at `indices`."""
        if np.array_equal(indices, np.arange(len(self.nodes))):
            return self
        pairs = np.ix_(indices, indices)
        return replace(
            self,
            values=self.values.take(indices, axis=1),
            nodes=self.nodes.take(indices),
            covariates=self.transform_covariates("node", lambda values: values[indices]),
            grid=self.grid and self.grid.take(indices),
            graphs={name: graph[pairs] for name, graph in self.graphs.items()},
            graph_weights={name: weights[pairs] for name, weights in self.graph_weights.items()},
            od_matrices={period: counts[pairs] for period, counts in self.od_matrices.items()},
        )

    def compute_auxiliary_hash(self) -> str:
        """Hash everything that a model may read other than the values."""
        arrays = [self.weather, self.nodes.coordinates, *self.graphs.values()]
        arrays += [weights for name, weights in self.graph_weights.items() if name in self.graphs]
        for matrix in self.od_matrices.values():
            if isinstance(matrix, np.ndarray):
                arrays.append(matrix)
            else:
                sparse = matrix.tocoo()
                arrays += [sparse.data, *sparse.coords]
        digest = hashlib.sha256()
        for array in arrays:
            digest.update(np.ascontiguousarray(array).data)
        calendar = (self.clock.to_dict(), self.holidays, self.workday_overrides)
        return compute_hash([digest.hexdigest(), *calendar, list(self.graphs), list(self.od_matrices)])

    def save(self, stem: Path) -> None:
        """Write STEM.npz and STEM.json, without the graphs, OD matrices and conflicts, which only training reads."""
        nodes = {"ids": self.nodes.ids, "names": self.nodes.names, "coordinates": self.nodes.coordinates}
        declared = {f"covariate_{index}": covariate.values for index, covariate in enumerate(self.declared_covariates)}
        write_arrays(stem.with_suffix(".npz"), {"values": self.values, "weather": self.weather, **nodes, **declared})
        metadata = {
            "name": self.name,
            "clock": self.clock.to_dict(),
            "grid": self.grid.to_dict() if self.grid else None,
            "holidays": self.holidays,
            "special_days": self.workday_overrides,
            "weather_names": self.weather_names,
            "covariates": [covariate.describe() for covariate in self.declared_covariates],
            "counted": self.is_count_data,
            "read_as": self.read_as,
            "header_hash": self.header_hash,
        }
        write_json(stem.with_suffix(".json"), metadata)

    @classmethod
    def load(cls, stem: Path) -> Self:
        """Read what `save` wrote."""
        arrays = read_arrays(stem.with_suffix(".npz"))
        metadata = read_json(stem.with_suffix(".json"))
        series = cls(
            metadata["name"],
            arrays["values"],
            TimeIndex.from_dict(metadata["clock"]),
            Nodes(arrays["ids"], arrays["names"], arrays["coordinates"]),
            {WEATHER: Covariate(arrays["weather"], tuple(metadata["weather_names"]))},
            grid=Grid.from_dict(metadata["grid"]) if metadata["grid"] else None,
            holidays=metadata["holidays"],
            workday_overrides=metadata["special_days"],
            is_count_data=metadata["counted"],
            read_as=metadata["read_as"],
            header_hash=metadata["header_hash"],
        )
        return series.add_covariates(
            Covariate.from_description(arrays[f"covariate_{index}"], description)
            for index, description in enumerate(metadata.get("covariates", ()))
        )


def get_indices(requested: Sequence[str] | np.ndarray, ids: Sequence[str] | np.ndarray) -> np.ndarray:
    """Return the index of each requested id in `ids`, or -1. Case matters only where it distinguishes two ids."""
    exact = {str(name): index for index, name in enumerate(ids)}
    unmatched = exact.keys() - set(map(str, requested))
    counts = Counter(map(_fold_id, unmatched))
    folded = {_fold_id(name): exact[name] for name in unmatched if counts[_fold_id(name)] == 1}
    indices = [exact[name] if name in exact else folded.pop(_fold_id(name), -1) for name in map(str, requested)]
    return np.array(indices, int)


def _fold_id(text: str) -> str:
    """Remove case, outer spaces, and the apostrophe that stcli's CSV writer puts before a formula."""
    return re.sub(r"^'(?=[=+\-@])", "", unicodedata.normalize("NFKC", text).strip().casefold())


def mask_missing_values(
    values: np.ndarray, config: SeriesReaderConfig, describe_cell: Callable[..., str]
) -> np.ndarray:
    """Replace `missing_value` by NaN, and reject an undeclared sentinel unless that key is explicitly null."""
    declared = np.ravel(() if config.missing_value is None else config.missing_value).tolist()
    with np.errstate(over="ignore"):  # a sentinel beyond float32 is infinite, as it is among the values
        for sentinel in declared:
            values = np.where(values == np.float32(sentinel), np.nan, values)
    sentinels = find_sentinels(values) if declared or "missing_value" not in config.model_fields_set else []
    if sentinels:
        is_sentinel = values == np.float32(sentinels[0])
        location = describe_cell(*map(int, np.unravel_index(is_sentinel.argmax(), values.shape)))
        listed = ",".join(f"{value:.10g}" for value in declared + sentinels)
        raise InputError(
            f"{location}: {sentinels[0]:.10g} occurs {is_sentinel.sum():,} time(s), apart from all other values.\n"
            f"If it marks a missing value, add -p missing_value:{f'[{listed}]' if ',' in listed else listed}; "
            "if it is a true value, add -p missing_value:null."
        )
    return values


def find_sentinels(values: np.ndarray) -> list[float]:
    """Return one or two negative integers among otherwise non-negative values, or an isolated code such as 9999."""
    lowest, highest = (reduction.reduce(values, None, initial=0) for reduction in (np.fmin, np.fmax))
    if lowest < 0 < highest and (lowest.is_integer() or _NINES.fullmatch(f"{-lowest:.7g}")):
        negatives = np.unique(values[values < 0])
        if len(negatives) <= 2 and not (negatives[1:] % 1).any():
            return [float(f"{value:.7g}") for value in negatives]
        if _NINES.fullmatch(f"{-lowest:.7g}") and lowest < 2 * negatives[1]:
            return [float(f"{lowest:.7g}")]
    if highest >= 999 and (_NINES.fullmatch(f"{highest:.7g}") or highest in _INTEGER_LIMITS):
        is_isolated = 0 < 3 * np.fmax.reduce(values, None, where=values < highest, initial=0) < highest
        if is_isolated and (values == highest).sum() >= 3:
            return [float(f"{highest:.7g}")]
    return []


def check_value_range(series: TimeSeries) -> None:
    """Raise InputError if a value is too large, all are too small, or a node's changes are lost to rounding."""
    peaks = np.fmax(np.fmax.reduce(series.values, initial=0), -np.fmin.reduce(series.values, initial=0))
    peak = peaks.max(initial=0)
    if peak > MAX_MAGNITUDE:
        node, channel = np.argwhere(peaks > MAX_MAGNITUDE)[0]
        column = series.values[:, node, channel]
        slot = int(np.argmax(np.abs(column) > MAX_MAGNITUDE))
        value = "an infinite value" if np.isinf(column[slot]) else f"the value {column[slot]:.7g}"
        raise InputError(
            f"{series.name} holds {value} at node {series.nodes.ids[node]}, {series.clock.format_timestamp(slot)}, "
            f"outside the supported range of {-MAX_MAGNITUDE:g} to {MAX_MAGNITUDE:g}.\n"
            "Convert the data to a larger unit; or, if that value marks a missing observation, set missing_value."
        )
    if 0 < peak < MIN_PEAK_MAGNITUDE:
        raise InputError(
            f"The largest magnitude in {series.name} is {peak:.3g}, below the supported range of "
            f"{MIN_PEAK_MAGNITUDE:g} to {MAX_MAGNITUDE:g}.\nConvert the data to a smaller unit."
        )
    for node, channel in np.argwhere(peaks > 0):
        _check_precision(series, node, channel)


def _check_precision(series: TimeSeries, node: int, channel: int) -> None:
    sample = series.values[-_SAMPLE_SLOTS:, node, channel]
    sample = sample[~np.isnan(sample)]
    if len(sample) < 2:
        return
    level = np.abs(sample).min()
    changes = np.abs(np.diff(sample))
    is_exact = level < _MAX_EXACT_INTEGER and not (changes.any() and (sample % 1).any())
    mean_change = changes.sum() / max(1, np.count_nonzero(changes))
    if not is_exact and mean_change < _MIN_CHANGE_IN_ROUNDING_STEPS * np.spacing(level):
        raise InputError(
            f"The values of node {series.nodes.ids[node]} in {series.name} range from {sample.min():.7g} to "
            f"{sample.max():.7g}, where float32 rounds to steps of {np.spacing(level):.3g} and loses their changes.\n"
            "If they are cumulative, give the difference for each slot; if they mark missing observations, set "
            "missing_value; otherwise subtract a constant."
        )
