"""The forecaster that holds an ensemble's members and their blend."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, override

import numpy as np

from stcli.data.arrays import CHUNK_SIZE
from stcli.data.series import TimeSeries
from stcli.limits import check_memory, measure_resident_bytes
from stcli.models.base import FitReport, Forecaster, MemoryEstimate
from stcli.models.ensemble.blend import Blend
from stcli.models.settings import EnsembleSettings
from stcli.process import ProgressCallback
from stcli.tasks.series import MIN_BATCH_ORIGINS, TrainingData

_MAX_SAMPLE_VALUES = 500_000
"""The blend is fitted on about this many validation targets, if there are more."""
_BYTES_PER_BLENDED_VALUE = 16
"""For each member and for each level: four float32 copies."""
_RETAINED_FRACTION = 0.25
"""Of a member's memory: its fitted state, and what the allocator keeps, while the next one is fitted."""


class Ensemble(Forecaster[EnsembleSettings]):
    """A stacked model. `stcli.evaluation.stacking` fits its members and sets `blend`."""

    blend: Blend

    def __init__(
        self, settings: EnsembleSettings, horizon: int, slots_per_day: int, members: dict[str, Forecaster[Any]]
    ) -> None:
        super().__init__(settings, horizon, slots_per_day)
        self.members = members
        self.has_pretrained_member = any(member.settings.is_pretrained for member in members.values())
        self.validates_lazily = self.has_pretrained_member

    @property
    @override
    def history(self) -> int:
        return max(member.history for member in self.members.values())

    @property
    @override
    def max_context_length(self) -> int:
        return max(member.max_context_length for member in self.members.values())

    @property
    def quantile_levels(self) -> tuple[float, ...]:
        """The levels that all members with quantiles share. Without any, the ensemble's quantiles are conformal."""
        if hasattr(self, "blend"):
            return self.blend.levels
        level_sets = [set(member.quantile_levels) for member in self.members.values() if member.quantile_levels]
        levels = set.intersection(*level_sets) if level_sets else set()
        return tuple(sorted(levels)) if len(levels) > 1 else ()

    def select_levels(self, quantiles: np.ndarray, levels: tuple[float, ...]) -> np.ndarray:
        """Return those of a member's `quantiles` at `levels` that the ensemble blends."""
        return quantiles if levels == self.quantile_levels else quantiles[..., np.isin(levels, self.quantile_levels)]

    def get_max_sample_origins(self, series: TimeSeries) -> int:
        """Return the maximum number of validation origins on which the blend is fitted."""
        if self.has_pretrained_member:
            return self.settings.pretrained_origin_count
        return max(MIN_BATCH_ORIGINS, _MAX_SAMPLE_VALUES // (self.horizon * series.values[0].size))

    def estimate_memory(self, training: TrainingData) -> MemoryEstimate:
        """Estimate the most demanding member, what the others retain, and one batch of the outputs of all."""
        *others, largest = sorted(member.estimate_memory(training) for member in self.members.values())
        size = largest.size + _RETAINED_FRACTION * sum(other.size for other in others)
        hints = (*largest.hints, "fewer members")
        return MemoryEstimate(size + self._estimate_blend_bytes(training), hints)

    def check_member_memory(self, name: str, training: TrainingData) -> None:
        """Check a member against the memory that is left. What a network retains is known only after its fit."""
        size = self.members[name].estimate_memory(training).size + self._estimate_blend_bytes(training)
        hint = "fewer members"
        check_memory(measure_resident_bytes() + size, "Fitting it after the earlier members", hint)

    def fit(self, training: TrainingData, seed: int, progress: ProgressCallback) -> FitReport:
        """Fit the members under the present blend, as for a refit."""
        reports = {}
        for name, member in self.members.items():
            member.hooks = self.hooks.scope(name)
            reports[name] = member.fit(training, seed, progress)
        return self.merge_reports(reports)

    def merge_reports(self, reports: Mapping[str, FitReport]) -> FitReport:
        """Return the mean weights over the steps, the revisions of pretrained members, and all failed nodes."""
        failures = {name: report.failed_nodes for name, report in reports.items() if report.failed_nodes is not None}
        failed_nodes = {node: f"in {name}, {cause}" for name in failures for node, cause in failures[name].items()}
        fitted: dict[str, Any] = {"weights": dict(zip(self.members, self.blend.weights.mean(0).tolist(), strict=True))}
        fitted |= {name: reports[name].fitted for name, member in self.members.items() if member.settings.is_pretrained}
        return FitReport(fitted=fitted, failed_nodes=failed_nodes if failures else None)

    @override
    def predict(self, series: TimeSeries, origins: np.ndarray) -> np.ndarray:
        return self.blend.combine_medians([member.predict(series, origins) for member in self.members.values()])

    @override
    def predict_quantiles(self, series: TimeSeries, origins: np.ndarray) -> np.ndarray:
        outputs = [
            self.select_levels(member.predict_quantiles(series, origins), member.quantile_levels)
            if member.quantile_levels
            else member.predict(series, origins)
            for member in self.members.values()
        ]
        return self.blend.combine_quantiles(outputs)

    @override
    def save(self, directory: Path) -> None:
        self.blend.save(directory)
        for name, member in self.members.items():
            (directory / name).mkdir(exist_ok=True)
            member.save(directory / name)

    @override
    def load(self, directory: Path) -> None:
        self.blend = Blend.load(directory)
        for name, member in self.members.items():
            member.load(directory / name)

    def clone(self, use_best_settings: bool = False) -> Ensemble:
        """Clone the members. The blend is a hyperparameter that validation selects, so the clone keeps it."""
        members = {name: member.clone(use_best_settings) for name, member in self.members.items()}
        model = Ensemble(self.settings, self.horizon, self.slots_per_day, members)
        if hasattr(self, "blend"):
            model.blend = self.blend
        return model

    def _estimate_blend_bytes(self, training: TrainingData) -> int:
        origin_size = self.horizon * training.series.values[0].size
        value_count = min(len(training.series) * origin_size, max(CHUNK_SIZE, MIN_BATCH_ORIGINS * origin_size))
        return value_count * _BYTES_PER_BLENDED_VALUE * (len(self.members) + len(self.quantile_levels))
