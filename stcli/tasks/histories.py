"""What a model of events reads: the history of each sequence, and the origins to train on."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from stcli.data.events import EventSequences
from stcli.data.settings import SECONDS_IN_UNIT

_MONDAY = np.datetime64("2001-01-01")


@dataclass(frozen=True)
class EventHistory:
    """Concatenated event sequences as a model reads them. Arrays have the shape (event,), and are None if absent.

    Attributes:
        inter_event_times: The positive time since the previous event; NaN for the first event of a sequence.
        marks: Each event's type, from 0 to `mark_count` - 1.
        mark_count: The number of the task's marks, including any that the train split lacks; 0 without marks.
        magnitudes: Each event's size.
        week_times: Of dated events: the local time in days since Monday 00:00, from 0 to 7.
        days_per_unit: Of dated events: the length in days of the unit of `inter_event_times`.
    """

    inter_event_times: np.ndarray
    marks: np.ndarray | None = None
    mark_count: int = 0
    magnitudes: np.ndarray | None = None
    week_times: np.ndarray | None = None
    days_per_unit: float | None = None

    @classmethod
    def from_events(cls, events: EventSequences, inter_event_times: np.ndarray, timezone: str | None) -> Self:
        """Pair the jittered `inter_event_times` with the marks, magnitudes and local times of `events`."""
        mark_count = 0 if events.mark_names is None else len(events.mark_names)
        history = cls(inter_event_times, events.marks, mark_count, events.magnitudes)
        if not (events.reference_time and events.unit):
            return history
        week_times = (events.get_local_times(np.arange(len(events)), timezone) - _MONDAY) / np.timedelta64(1, "D") % 7
        return replace(history, week_times=week_times, days_per_unit=SECONDS_IN_UNIT[events.unit] / 86400)

    def __len__(self) -> int:
        return len(self.inter_event_times)

    def __getitem__(self, selection: Any) -> Self:
        """Select events by a slice, a mask or indices."""
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        arrays: dict[str, Any] = {name: item[selection] for name, item in values.items() if np.ndim(item)}
        return replace(self, **arrays)


@dataclass(frozen=True)
class EventTrainingData:
    """The train and validation splits of a fold. An origin is the index of the event before a target.

    Attributes:
        history: The events of both splits.
        origins: The origins of the train split's targets.
        validation_origins: Those of the validation split's targets.
    """

    history: EventHistory
    origins: np.ndarray
    validation_origins: np.ndarray

    def merge_validation(self) -> EventTrainingData:
        """Return the same events as one train split."""
        return replace(
            self, origins=np.union1d(self.origins, self.validation_origins), validation_origins=self.origins[:0]
        )


def get_sequence_starts(inter_event_times: np.ndarray) -> np.ndarray:
    """Return, for each event, the index of the first event of its sequence."""
    return np.maximum.accumulate(np.where(np.isnan(inter_event_times), np.arange(len(inter_event_times)), 0))
