"""The simulation state of any point process: the latest events of each path, which `predict` reads again."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from stcli.tasks.distributions import InterEventDistribution
from stcli.tasks.histories import EventHistory, get_sequence_starts


@dataclass(frozen=True)
class HistoryState:
    """A `SimulationState` with one sequence for each path. A step costs up to `max_context_length` events a path."""

    predict: Callable[[EventHistory, np.ndarray], Iterable[InterEventDistribution]]
    max_context_length: int
    history: EventHistory
    origins: np.ndarray
    """(path,): the index in `history` of each path's latest event."""
    generator: np.random.Generator
    """Samples magnitudes, which no model forecasts."""

    def get_distribution(self) -> InterEventDistribution:
        """Return the distribution of the next event, with a row for each path."""
        (distribution,) = self.predict(self.history, self.origins)
        return distribution

    def advance(self, rows: np.ndarray, inter_event_times: np.ndarray, marks: np.ndarray | None) -> Self:
        """Append an event to each of `rows`. Its magnitude is that of a random earlier event of its sequence."""
        previous = self.origins[rows]
        starts = get_sequence_starts(self.history.inter_event_times)[previous]
        lengths = np.minimum(previous - starts + 2, max(self.max_context_length, 1))
        origins = lengths.cumsum() - 1
        indices = np.arange(lengths.sum()) + np.repeat(previous + 1 - origins, lengths)
        indices[origins] = self.generator.integers(starts, previous + 1)
        history = self.history[indices]
        history.inter_event_times[origins] = inter_event_times
        history.inter_event_times[origins - lengths + 1] = np.nan
        if history.marks is not None:
            history.marks[origins] = marks
        if history.week_times is not None and self.history.week_times is not None and history.days_per_unit:
            elapsed_days = inter_event_times * history.days_per_unit
            history.week_times[origins] = (self.history.week_times[previous] + elapsed_days) % 7
        return replace(self, history=history, origins=origins)
