"""Scores by group and interval diagnostics, both accumulated batch by batch."""

from dataclasses import replace
from typing import Any

import numpy as np

from stcli.errors import InputError
from stcli.metrics.base import MetricSet, Scores, is_scored
from stcli.metrics.registry import COVERAGE, METRICS, TARGET_COUNT, WIDTH
from stcli.models.conformal import ConformalCalibrator, is_in_top_decile
from stcli.tasks.base import Forecast
from stcli.tasks.forecasts import SeriesForecast

_INTERVAL_METRICS = MetricSet({"coverage": COVERAGE, "width": WIDTH}, {"scored": TARGET_COUNT})


def get_time_labels(times: np.ndarray) -> dict[str, np.ndarray]:
    """Return the `hour` of the day and the `day` of `times`."""
    return {"hour": times.astype("datetime64[h]").astype(int) % 24, "day": times.astype("datetime64[D]")}


class Breakdown:
    """The scores of each step, node, hour of the day, day or fold. Hours and days are those of the targets."""

    def __init__(self, by: str, threshold: float | None, node_ids: np.ndarray | None = None) -> None:
        self._by = by
        self._threshold = threshold
        self._labels: list[np.ndarray] = []
        self._scores: list[Scores] = []
        self._node_ids = np.empty(0) if node_ids is None else node_ids
        self._has_intervals = False

    def add_series(self, batch: SeriesForecast) -> None:
        """Add a batch of a series."""
        labels = {
            "step": np.arange(batch.times.shape[1]) + 1,
            "node": np.arange(len(batch.node_ids)),
            **get_time_labels(batch.times),
            "fold": batch.fold_indices[:, None] + 1,
        }
        if self._by not in labels:
            raise InputError(f"--by takes {', '.join(labels)}, not {self._by}.")
        self._node_ids = batch.node_ids
        self.add(batch, labels[self._by], axis=2 if self._by == "node" else 1)

    def add(self, batch: Forecast, labels: np.ndarray, axis: int | None = None) -> None:
        """Add a batch whose `labels` broadcast to its origins and its `axis`."""
        metric_set = METRICS[batch.kind]
        self._has_intervals = batch.quantiles is not None or batch.lower is not None
        if self._has_intervals:
            metric_set = replace(metric_set, metrics=metric_set.metrics | {"width": WIDTH})
        labels, scores = metric_set.score(batch, self._threshold, axis).group(labels)
        self._labels.append(labels)
        self._scores.append(scores)

    def to_rows(self) -> list[dict[str, Any]]:
        """Return a row of scores for each group, in order."""
        labels, scores = Scores.concatenate(self._scores).group(np.concatenate(self._labels))
        if self._by == "node":
            labels = self._node_ids[labels]
        rows = []
        for index, label in enumerate((labels.astype(str) if self._by == "day" else labels).tolist()):
            group = scores.select(index)
            metrics = group.metrics if self._has_intervals else group.point_metrics
            rows.append({self._by: label, **metrics, "scored": group.counts["scored"]})
        return rows


def score_by(forecast: SeriesForecast, by: str, threshold: float | None) -> list[dict[str, Any]]:
    """Return the rows of a `Breakdown` of one batch."""
    breakdown = Breakdown(by, threshold)
    breakdown.add_series(forecast)
    return breakdown.to_rows()


class IntervalSummary:
    """The coverage and width of intervals, also in the top decile of nodes and beside plain split-conformal ones."""

    def __init__(self, level: float, threshold: float | None, calibrator: ConformalCalibrator | None) -> None:
        self._level = level
        self._threshold = threshold
        self._calibrator = calibrator
        self._unscaled_half_width = calibrator and calibrator.compute_unscaled_half_width(level)
        self._unscaled_width_sum = 0.0
        self._node_scores: list[Scores] = []
        self._node_totals: Any = 0
        """(sum or count, node) of the observed values."""

    def add(self, batch: SeriesForecast) -> None:
        """Add a batch that has bounds."""
        scores = _INTERVAL_METRICS.score(batch, self._threshold, axis=2)
        self._node_scores.append(scores.transform(lambda sums: sums.sum(0, keepdims=True)))
        is_observed = ~np.isnan(batch.actual)
        axes = (0, 1, 3)
        self._node_totals += np.array([batch.actual.sum(axes, np.float64, where=is_observed), is_observed.sum(axes)])
        if self._calibrator and (half_width := self._unscaled_half_width):
            values = batch.values
            lower = np.maximum(values - half_width, self._calibrator.get_lower_limits(values))
            widths = values + half_width - lower
            self._unscaled_width_sum += widths.sum(dtype=np.float64, where=is_scored(batch.actual, self._threshold))

    def to_dict(self) -> dict[str, float | None] | None:
        """Return the field `interval` of `evaluate`; None if no batch was added."""
        if not self._node_scores:
            return None
        scores = Scores.concatenate(self._node_scores)
        totals, counts = self._node_totals
        is_top_decile = is_in_top_decile(totals / np.where(counts, counts, np.nan))
        scored_count = scores.counts["scored"]
        return {
            "level": self._level,
            **scores.metrics,
            "busiest_coverage": scores.select(np.s_[:, is_top_decile]).metrics["coverage"],
            "unscaled_width": float(self._unscaled_width_sum / scored_count) if self._calibrator else None,
            "without_interval": scored_count - int(scores.sums[COVERAGE.denominator.name].sum()),
        }
