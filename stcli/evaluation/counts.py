"""Simulate the number of events within a horizon, in batches of bounded memory."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from stcli.data.events import EventSequences
from stcli.errors import InputError
from stcli.limits import check_memory
from stcli.models.base import PointProcess
from stcli.models.point_processes.simulation import MAX_BATCH_EVENTS, TIME_BIN_COUNT, SamplePaths, Simulator
from stcli.process import ProgressCallback
from stcli.tasks.distributions import split_into_chunks
from stcli.tasks.histories import EventHistory

_PATHS_PER_BATCH = 4096
"""A model returns one distribution for at most this many origins."""
_MAX_TOTAL_EVENTS = 1e9
_MAX_TRUNCATED_FRACTION = 0.05
_MIN_PATHS_FOR_FRACTION = 10 * _PATHS_PER_BATCH
"""The fraction is of the paths so far, but of at least this many, so that a large simulation can fail early."""
_MIN_EVENT_LIMIT = 100
_EVENT_LIMIT_FACTOR = 10
_BYTES_PER_COUNT = 32

log = logging.getLogger(__name__)


class CountSamples(NamedTuple):
    """The simulated counts after some origins. The first two axes are (origin, sample)."""

    mark_counts: np.ndarray
    bin_counts: np.ndarray
    is_truncated: np.ndarray


@dataclass
class CountSimulation:
    """The simulation of `sample_count` paths of length `horizon` from each of `origin_count` origins."""

    horizon: float
    sample_count: int
    origin_count: int
    reference_events: list[EventSequences]
    """The run's own events, which give the mean rate, and any new input. The limit of a path follows from all."""
    seed: int
    progress: ProgressCallback
    max_event_count: int = field(init=False)
    _path_count: int = field(default=0, init=False)
    _truncated_count: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        typical_count = _estimate_count(self.reference_events[0], self.horizon)
        total_count = typical_count * self.sample_count * self.origin_count
        if 2 * typical_count > MAX_BATCH_EVENTS or total_count > _MAX_TOTAL_EVENTS:
            raise InputError(
                f"The simulation would draw about {typical_count:.2g} events a path and {total_count:.2g} in all, and "
                f"the limits are {MAX_BATCH_EVENTS / 2:.2g} and {_MAX_TOTAL_EVENTS:.2g}.\n"
                "Decrease --horizon or --samples."
            )
        peak_count = max(typical_count, *(_find_peak_count(events, self.horizon) for events in self.reference_events))
        self.max_event_count = int(min(_MIN_EVENT_LIMIT + _EVENT_LIMIT_FACTOR * peak_count, MAX_BATCH_EVENTS))
        self._generator = np.random.default_rng(self.seed)

    def iter_samples(
        self, model: PointProcess[Any], history: EventHistory, origins: np.ndarray, quiet_times: np.ndarray
    ) -> Iterator[CountSamples]:
        """Yield the samples of consecutive batches of `origins`. Each path starts `quiet_times` after its origin."""
        mark_count = max(history.mark_count, 1)
        byte_count = _BYTES_PER_COUNT * self.sample_count * (mark_count + TIME_BIN_COUNT)
        check_memory(byte_count, f"--samples {self.sample_count}", "fewer samples")
        batch_size = max(1, _PATHS_PER_BATCH // self.sample_count)
        for chunk, chunk_times in zip(split_into_chunks(origins), split_into_chunks(quiet_times), strict=True):
            simulator = model.make_simulator(history, chunk)
            for start in range(0, len(chunk), batch_size):
                rows = np.arange(start, min(start + batch_size, len(chunk))).repeat(self.sample_count)
                parts = [
                    self._simulate(simulator, part, chunk_times[part], mark_count) for part in split_into_chunks(rows)
                ]
                arrays = (np.concatenate([getattr(part, name) for part in parts]) for name in CountSamples._fields)
                yield CountSamples(*(array.reshape(-1, self.sample_count, *array.shape[1:]) for array in arrays))

    def log_truncation(self) -> None:
        """Warn if any path was truncated."""
        if self._truncated_count:
            log.warning(
                f"{self._truncated_count:,} of {self._path_count:,} simulated paths exploded. Each counts as "
                f"{self.max_event_count:,} events, so an expected count that includes one is too low."
            )

    def _simulate(
        self, simulator: Simulator, rows: np.ndarray, quiet_times: np.ndarray, mark_count: int
    ) -> SamplePaths:
        total_count = self.origin_count * self.sample_count
        self._path_count += len(rows)
        allowance = _MAX_TRUNCATED_FRACTION * min(total_count, max(self._path_count, _MIN_PATHS_FOR_FRACTION))
        max_truncated_count = int(allowance) - self._truncated_count
        paths = SamplePaths(rows, quiet_times, self.horizon, mark_count, self.max_event_count, max_truncated_count)
        simulator(paths, self._generator)
        self._truncated_count += int(paths.is_truncated.sum())
        self.progress("Simulating", self._path_count, total_count)
        return paths


def compute_count_quantiles(counts: np.ndarray, quantile_levels: list[float]) -> np.ndarray:
    """Return the integer quantiles of `counts` (origin, sample, ...) over the samples, as (level, origin, ...)."""
    return np.quantile(counts, quantile_levels, axis=1, method="inverted_cdf")


def _estimate_count(events: EventSequences, horizon: float) -> float:
    """Estimate a sequence's events within `horizon` from the mean rate."""
    return float(horizon / np.nanmean(events.inter_event_times))


def _find_peak_count(events: EventSequences, horizon: float) -> int:
    """Return the most events that one sequence has within `horizon`."""
    # Sequences are laid end to end, and a longer interval than the horizon is as good as any.
    times = np.fmin(events.inter_event_times / horizon, 2).cumsum()
    return int((np.searchsorted(times, times + 1, side="right") - np.arange(len(times))).max())
