"""Sample paths of a point process, and their simulation, one event at a time, from its next-event distribution."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol, Self

import numpy as np

from stcli.errors import StcliError
from stcli.tasks.distributions import InterEventDistribution, RowFunction

TIME_BIN_COUNT = 50
MAX_BATCH_EVENTS = 5_000_000
"""The most events that a simulator holds in memory together."""
_RATE_WINDOW = 200
_MAX_PROJECTION_FACTOR = 100
"""A path is truncated early if its rate over `_RATE_WINDOW` events, times the horizon, is this many times its limit."""
_ROOT_TOLERANCES = {"xatol": 1e-6, "fatol": 1e-4}
"""In the logarithms of the time and of the cumulative hazard."""
_MIN_DELAY_FRACTION = 1e-9
"""The shortest simulated inter-event time, as a fraction of the distribution's scale."""


@dataclass
class SamplePaths:
    """The event counts of a batch of sample paths, which a simulator fills. Event times are not kept."""

    rows: np.ndarray
    """(path,): the index of each path's origin."""
    quiet_times: np.ndarray
    """(path,): the time from the origin's event to the start of the path, in which no event occurred."""
    horizon: float
    mark_count: int
    max_event_count: int
    """A simulator truncates a path that would exceed it."""
    max_truncated_count: int
    mark_counts: np.ndarray = field(init=False)
    """(path, mark)"""
    bin_counts: np.ndarray = field(init=False)
    """(path, bin), for `TIME_BIN_COUNT` equal parts of the horizon."""
    is_truncated: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self.mark_counts = np.zeros((len(self), self.mark_count), int)
        self.bin_counts = np.zeros((len(self), TIME_BIN_COUNT), int)
        self.is_truncated = np.zeros(len(self), bool)

    def __len__(self) -> int:
        return len(self.rows)

    def add_events(self, paths: np.ndarray, times: np.ndarray, marks: np.ndarray | None) -> None:
        """Count one event for each index in `paths`. `times` are measured from the start of the path."""
        bins = np.clip(times / self.horizon * TIME_BIN_COUNT, 0, TIME_BIN_COUNT - 1).astype(int)
        np.add.at(self.bin_counts, (paths, bins), 1)
        np.add.at(self.mark_counts, (paths, np.zeros_like(paths) if marks is None else marks), 1)

    def truncate(self, paths: np.ndarray) -> None:
        """Count each of `paths` as `max_event_count` events. Raise `StcliError` beyond `max_truncated_count` paths."""
        self.is_truncated[paths] = True
        if self.is_truncated.sum() > self.max_truncated_count:
            raise StcliError(
                f"The process explodes in simulation: too many paths exceed {self.max_event_count:,} events within "
                "the horizon, which is far above any count in the data.\nTry a shorter --horizon, or another model."
            )
        remainders = self.max_event_count - self.mark_counts[paths].sum(1)
        for counts in (self.mark_counts, self.bin_counts):
            counts[paths, counts[paths].argmax(1)] += remainders


type Simulator = Callable[[SamplePaths, np.random.Generator], None]


class SimulationState(Protocol):
    """What a model retains of the history of each of some sample paths. It is immutable."""

    def get_distribution(self) -> InterEventDistribution:
        """Return the distribution of the next event, with a row for each path."""

    def advance(self, rows: np.ndarray, inter_event_times: np.ndarray, marks: np.ndarray | None) -> Self:
        """Return the state of `rows`, which may repeat, after one more event in each."""


def simulate_sequentially(
    state: SimulationState,
    first_distribution: InterEventDistribution,
    paths: SamplePaths,
    generator: np.random.Generator,
) -> None:
    """Fill `paths` by inverting the cumulative hazard of each next event at an exponential variate."""
    active = np.arange(len(paths))
    rows = paths.rows
    quiet_times = paths.quiet_times
    times = np.zeros(len(paths))
    window_starts = np.zeros(len(paths))
    for event_count in range(1, paths.max_event_count + 1):
        distribution = first_distribution if event_count == 1 else state.get_distribution()
        distribution = condition_on_quiet_times(distribution, rows, quiet_times)
        delays = _sample_delays(distribution, paths.horizon - times[active], generator)
        times[active] += delays
        is_kept = np.isfinite(delays)
        if event_count % _RATE_WINDOW == 0:
            min_duration = _RATE_WINDOW * paths.horizon / (_MAX_PROJECTION_FACTOR * paths.max_event_count)
            is_exploding = times[active] - window_starts[active] < min_duration
            paths.truncate(active[is_exploding])
            is_kept &= ~is_exploding
            window_starts = times.copy()
        kept = np.flatnonzero(is_kept)
        if not len(kept):
            return
        marks = None
        if distribution.mark_log_probabilities:  # the Gumbel-max trick
            log_probabilities = distribution.mark_log_probabilities(kept, delays[kept])
            marks = (log_probabilities + generator.gumbel(size=log_probabilities.shape)).argmax(1)
        active = active[kept]
        paths.add_events(active, times[active], marks)
        state = state.advance(rows[kept], (quiet_times + delays)[kept], marks)
        rows = np.arange(len(kept))
        quiet_times = np.zeros(len(kept))
    paths.truncate(active)


def condition_on_quiet_times(
    distribution: InterEventDistribution, rows: np.ndarray, quiet_times: np.ndarray
) -> InterEventDistribution:
    """Return, for each of `rows`, the distribution of the further delay, given no event within `quiet_times`."""
    elapsed_hazards = np.zeros(len(rows))
    if (is_quiet := quiet_times > 0).any():
        elapsed_hazards[is_quiet] = distribution.cumulative_hazard(rows[is_quiet], quiet_times[is_quiet])
    elapsed_hazards[elapsed_hazards == np.inf] = 0  # the survival has underflowed, so the event is due at once

    def shift(function: RowFunction) -> RowFunction:
        return lambda indices, delays: function(rows[indices], quiet_times[indices] + delays)

    return InterEventDistribution(
        len(rows),
        distribution.scale,
        lambda indices, delays: shift(distribution.log_density)(indices, delays) + elapsed_hazards[indices],
        lambda indices, delays: shift(distribution.cumulative_hazard)(indices, delays) - elapsed_hazards[indices],
        distribution.mark_log_probabilities and shift(distribution.mark_log_probabilities),
    )


def _sample_delays(
    distribution: InterEventDistribution, max_delays: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """Sample the time to each row's next event; infinity if it exceeds `max_delays`."""
    from scipy.optimize.elementwise import find_root  # on use: a slow import

    targets = generator.exponential(size=distribution.size)

    def compute_log_ratio(log_delays: np.ndarray, rows: np.ndarray) -> np.ndarray:
        hazards = np.clip(distribution.cumulative_hazard(rows, np.exp(log_delays)), 1e-30, 1e30)
        return np.log(hazards / targets[rows])

    min_delay = _MIN_DELAY_FRACTION * distribution.scale
    log_max_delays = np.log(np.maximum(max_delays, min_delay))
    log_ratios = compute_log_ratio(log_max_delays, np.arange(distribution.size))
    if np.isnan(log_ratios).any():
        raise StcliError("The model cannot be simulated: its cumulative hazard is NaN after a simulated history.")
    delays = np.full(distribution.size, np.inf)
    rows = np.flatnonzero(log_ratios >= 0)
    if len(rows):
        bracket = (np.log(min_delay), log_max_delays[rows])
        root = find_root(compute_log_ratio, bracket, args=(rows,), tolerances=_ROOT_TOLERANCES)
        delays[rows] = np.where(root.success, np.exp(root.x), min_delay)  # no root: the density has an atom at 0
    return delays
