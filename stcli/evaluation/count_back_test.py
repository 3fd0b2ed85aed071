"""Back-test simulated counts on consecutive windows of a split."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stcli.data.events import EventSequences
from stcli.errors import InputError
from stcli.evaluation.counts import CountSimulation, compute_count_quantiles
from stcli.evaluation.quantiles import get_interval_levels
from stcli.models.base import PointProcess
from stcli.tasks.events import EventForecast
from stcli.tasks.histories import EventHistory

MAX_WINDOW_COUNT = 500
_MAX_WINDOWS_PER_SEGMENT = 1e9


class CountWindows(NamedTuple):
    """Intervals (start, start + horizon] of one sequence each. Arrays have the shape (window,)."""

    fold_indices: np.ndarray
    origins: np.ndarray
    """The last event at or before the start."""
    quiet_times: np.ndarray
    """From that event to the start."""
    last_indices: np.ndarray
    """The last event at or before the end."""


def select_windows(
    events: EventSequences, forecast: EventForecast, horizon: float, shares_clock: bool, seed: int
) -> CountWindows:
    """Tile the time that each fold of `forecast` spans in each sequence, and sample up to `MAX_WINDOW_COUNT` tiles."""
    assert forecast.fold_indices is not None
    boundaries = np.append(0, events.last_event_indices + 1)
    segments = []
    for fold_index in np.unique(forecast.fold_indices):
        origins = forecast.origins[forecast.fold_indices == fold_index]
        if shares_clock:  # a sequence without targets was observed too, and had no event
            sequences = np.arange(len(events.ids))
            starts = np.maximum(events.times[origins + 1].min(), events.times[boundaries[:-1]])
            ends = np.full(len(starts), events.times[origins + 1].max())
        else:
            sequences, first_indices, counts = np.unique(
                events.sequence[origins], return_index=True, return_counts=True
            )
            starts = events.times[origins[first_indices]]
            ends = events.times[origins[first_indices + counts - 1] + 1]
        segments.append((np.full(len(starts), fold_index), sequences, starts, ends))
    fold_indices, sequences, starts, ends = map(np.concatenate, zip(*segments, strict=True))
    counts = np.clip((ends - starts) // horizon, 0, _MAX_WINDOWS_PER_SEGMENT).astype(int)
    if not counts.any():
        raise InputError(
            f"--horizon is {horizon:.6g} in the unit of the events, but no sequence spans more than "
            f"{(ends - starts).max():.6g} in one fold of that split. Decrease it."
        )
    tiles = np.sort(np.random.default_rng(seed).choice(counts.sum(), min(counts.sum(), MAX_WINDOW_COUNT), False))
    indices = np.searchsorted(counts.cumsum(), tiles, side="right")
    starts = starts[indices] + horizon * (tiles - (counts.cumsum() - counts)[indices])
    bounds = []
    for start, sequence in zip(starts, sequences[indices], strict=True):
        times = events.times[boundaries[sequence] : boundaries[sequence + 1]]
        bounds.append(boundaries[sequence] + np.searchsorted(times, [start, start + horizon], side="right") - 1)
    origins, last_indices = np.transpose(bounds)
    return CountWindows(fold_indices[indices], origins, starts - events.times[origins], last_indices)


def score_counts(
    simulation: CountSimulation,
    load_model: Callable[[int], PointProcess[Any]],
    history: EventHistory,
    windows: CountWindows,
    level: float,
) -> dict[str, Any]:
    """Simulate each window with the model of its fold, and compare the counts with the actual ones."""
    marks = np.zeros(len(history), int) if history.marks is None else history.marks
    actual_counts = np.array([
        np.bincount(marks[origin + 1 : last_index + 1], minlength=history.mark_count or 1)
        for origin, last_index in zip(windows.origins, windows.last_indices, strict=True)
    ])  # fmt: skip
    total_scores = []
    mark_scores = []
    for fold_index in np.unique(windows.fold_indices):
        is_in_fold = windows.fold_indices == fold_index
        actual = actual_counts[is_in_fold]
        model = load_model(fold_index)
        for samples in simulation.iter_samples(
            model, history, windows.origins[is_in_fold], windows.quiet_times[is_in_fold]
        ):
            batch, actual = np.split(actual, [len(samples.mark_counts)])
            total_scores.append(_score_windows(samples.mark_counts.sum(2), batch.sum(1), level))
            mark_scores.append(_score_windows(samples.mark_counts, batch, level))
    simulation.log_truncation()
    return _average_scores(total_scores) | {"by_mark": _average_scores(mark_scores) if history.mark_count else None}


def _score_windows(counts: np.ndarray, actual: np.ndarray, level: float) -> dict[str, np.ndarray]:
    """Score the samples `counts` (window, sample, ...) against `actual` (window, ...)."""
    lower, upper = compute_count_quantiles(counts, list(get_interval_levels(level)))
    return {
        "coverage": (lower <= actual) & (actual <= upper),
        "expected_coverage": ((lower[:, None] <= counts) & (counts <= upper[:, None])).mean(1),
        "width": upper - lower,
        "mae": np.abs(counts.mean(1) - actual),
        "mean_forecast": counts.mean(1),
        "mean_actual": actual,
    }


def _average_scores(batches: list[dict[str, np.ndarray]]) -> dict[str, Any]:
    return {name: float(np.concatenate([batch[name] for batch in batches]).mean()) for name in batches[0]}
