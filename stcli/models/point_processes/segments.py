"""The inputs of the networks over whole sequences: each event's features, and the segments that form a batch."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from stcli.errors import InputError
from stcli.models.point_processes.heads import InterEventScaler
from stcli.tasks.histories import EventHistory, EventTrainingData, get_sequence_starts

_CALENDAR_PERIODS = np.array([0.5, 1, 7])
"""In days."""


class EventInputs(NamedTuple):
    """Arrays or tensors whose leading axes index events: (event,), or (time, batch) in a network."""

    times: Any
    """(..., 1): the inter-event time in units of the training mean; 0 for the first event of a sequence."""
    marks: Any
    """All 0 without marks."""
    features: Any
    """(..., feature): standardized transforms of the time, and the magnitude and the calendar if they are read."""


@dataclass(frozen=True)
class EventScaler:
    """What a network retains of its training data in order to read events."""

    times: InterEventScaler
    gap_inputs: str
    mark_count: int
    magnitude_moments: tuple[float, float] | None
    with_calendar: bool

    @classmethod
    def fit(cls, training: EventTrainingData, gap_inputs: str, with_calendar: bool) -> Self:
        """Compute the statistics of the train split."""
        targets = training.history[training.origins + 1]
        magnitudes = targets.magnitudes
        moments = None if magnitudes is None else (float(magnitudes.mean()), float(magnitudes.std()) or 1.0)
        times = InterEventScaler.fit(targets.inter_event_times)
        return cls(times, gap_inputs, targets.mark_count, moments, with_calendar)

    @property
    def feature_count(self) -> int:
        """The length of the last axis of `EventInputs.features`."""
        ones = np.ones(1)
        return self.transform(EventHistory(ones, magnitudes=ones, week_times=ones)).features.shape[1]

    def transform(self, history: EventHistory) -> EventInputs:
        """Return the inputs of each event."""
        features = [self.times.compute_features(history.inter_event_times, self.gap_inputs)]
        if self.magnitude_moments and history.magnitudes is not None:
            mean, std = self.magnitude_moments
            features.append((history.magnitudes[:, None] - mean) / std)
        if self.with_calendar:
            if history.week_times is None:
                raise InputError("with_calendar:true needs events with dates, but their times are numbers.")
            angles = 2 * np.pi * history.week_times[:, None] / _CALENDAR_PERIODS
            features += [np.sin(angles), np.cos(angles)]
        return EventInputs(
            np.nan_to_num(history.inter_event_times[:, None] / self.times.mean).astype(np.float32),
            np.zeros(len(history), np.int32) if history.marks is None else history.marks.astype(np.int32),
            np.concatenate(features, axis=1, dtype=np.float32),
        )


def find_segment_starts(inter_event_times: np.ndarray, origins: np.ndarray, segment_length: int) -> np.ndarray:
    """Return (2, origin): the first event of the earlier and of the later segment that hold each origin.

    A segment starts every half `segment_length` events of a sequence. A forecast reads the earlier one: more than half
    a segment, or else all of its sequence.
    """
    sequence_starts = get_sequence_starts(inter_event_times)[origins]
    stride = segment_length // 2
    later_starts = origins - (origins - sequence_starts) % stride
    return np.stack([np.maximum(later_starts - stride, sequence_starts), later_starts])
