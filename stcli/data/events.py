"""Sequences of event times, with optional marks and magnitudes."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from stcli.data.settings import SECONDS_IN_UNIT, EventReaderConfig
from stcli.errors import InputError, format_truncated_list
from stcli.files import read_arrays, read_json, write_arrays, write_json
from stcli.limits import MAX_EVENT_TIME

FIT = 0
VALIDATION = 1
TEST = 2
NO_UNIT = "the data's own unit"
_MAX_MARK_COUNT = 1000
"""A model's outputs grow with the count, and a column with more values is usually an id or a measurement."""
_STORED_ARRAYS = ("times", "sequence", "ids", "marks", "mark_names", "magnitudes")
_EVENT_ARRAYS = ("times", "sequence", "split_ids", "true_log_density", "marks", "magnitudes")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EventSequences:
    """Concatenated sequences, each sorted by time. Arrays have the shape (event,), except the names."""

    name: str
    times: np.ndarray
    """In float64 and in `unit`."""
    sequence: np.ndarray
    """The index in `ids` of each event's sequence."""
    ids: np.ndarray
    unit: str | None = None
    reference_time: str | None = None
    """The date and time from which `times` count, if they were dates."""
    split_ids: np.ndarray | None = None
    """FIT, VALIDATION or TEST, if the files define the splits."""
    true_log_density: np.ndarray | None = None
    """Of the inter-event time that ends at each event, for simulated data."""
    resembles_series: bool = False
    """Whether the rows of a table have evenly spaced times and further columns, as a series has."""
    marks: np.ndarray | None = None
    """The index in `mark_names` of each event's type."""
    mark_names: np.ndarray | None = None
    magnitudes: np.ndarray | None = None
    """In float64."""

    def __len__(self) -> int:
        return len(self.times)

    @property
    def synthetic(self) -> bool:
        """Whether the events were simulated."""
        return self.true_log_density is not None

    @cached_property
    def inter_event_times(self) -> np.ndarray:
        """The time since the previous event; NaN for the first event of a sequence."""
        has_predecessor = np.diff(self.sequence, prepend=-1) == 0
        return np.where(has_predecessor, np.diff(self.times, prepend=np.nan), np.nan)

    @property
    def last_event_indices(self) -> np.ndarray:
        """The index of each sequence's last event."""
        return np.flatnonzero(np.diff(self.sequence, append=-1))

    @property
    def span(self) -> list[Any]:
        """The earliest and the latest time, in the format of `get_timestamps`."""
        return self.get_timestamps(np.array([self.times.argmin(), self.times.argmax()])).tolist()

    def get_timestamps(self, indices: np.ndarray) -> np.ndarray:
        """Return the times at `indices` in the input's format: datetime64[us] or numbers."""
        if self.reference_time is None or self.unit is None:
            return self.times[indices]
        microseconds = np.round(self.times[indices] * SECONDS_IN_UNIT[self.unit] * 1e6)
        return np.datetime64(self.reference_time, "us") + microseconds.astype("timedelta64[us]")

    def get_local_times(self, indices: np.ndarray, timezone: str | None) -> np.ndarray:
        """Return the result of `get_timestamps`, with dates converted from UTC to `timezone` if one is given."""
        times = self.get_timestamps(indices)
        if not (self.reference_time and timezone):
            return times
        from stcli.data.tables.timestamps import convert_from_utc  # on use: it needs pandas

        return convert_from_utc(times, timezone)

    def take(self, selection: np.ndarray) -> Self:
        """Select events by a mask or by indices."""
        return replace(self, **{name: array[selection] for name, array in self._get_arrays(_EVENT_ARRAYS).items()})

    def align_with(self, trained: EventSequences) -> Self:
        """Return new input with the mark indices of the `trained` events. Raise `InputError` if it cannot have them."""
        for name, key in (("marks", "mark_column"), ("magnitudes", "magnitude_column")):
            if getattr(self, name) is None and getattr(trained, name) is not None:
                raise InputError(f"{self.name} has no {name}, but the run was trained with them. Set {key}.")
        if self.marks is None or self.mark_names is None or trained.mark_names is None:
            return replace(self, marks=None, mark_names=None)
        indices = {name: index for index, name in enumerate(trained.mark_names)}
        marks = np.array([indices.get(name, -1) for name in self.mark_names], np.int32)[self.marks]
        if (marks < 0).any():
            raise InputError(
                f"{self.name} has marks that the run was not trained with: "
                f"{format_truncated_list(self.mark_names[np.unique(self.marks[marks < 0])])}. The run's marks are "
                f"{format_truncated_list(trained.mark_names)}.\nRemove those events, or train on data that has them."
            )
        return replace(self, marks=marks, mark_names=trained.mark_names)

    def save(self, stem: Path) -> None:
        """Write STEM.npz and STEM.json."""
        write_arrays(stem.with_suffix(".npz"), self._get_arrays(_STORED_ARRAYS))
        write_json(stem.with_suffix(".json"), {"name": self.name, "unit": self.unit, "origin": self.reference_time})

    @classmethod
    def load(cls, stem: Path) -> Self:
        """Read what `save` wrote."""
        arrays = read_arrays(stem.with_suffix(".npz"), _STORED_ARRAYS)
        stored = read_json(stem.with_suffix(".json"))
        return cls(stored["name"], unit=stored["unit"], reference_time=stored["origin"], **arrays)

    def _get_arrays(self, names: Sequence[str]) -> dict[str, Any]:
        return {name: array for name in names if (array := getattr(self, name)) is not None}


def join_sequences(
    name: str,
    sequences: Sequence[Any],
    ids: Sequence[Any] | None = None,
    split_ids: Sequence[int] | None = None,
    **fields: Any,
) -> EventSequences:
    """Concatenate a list of times for each sequence. `ids` default to 1, 2, ...; `split_ids` has one per sequence.

    `fields` are further fields of the result, in the order of the given times.
    """
    labels = np.array(range(1, len(sequences) + 1) if ids is None else ids, dtype=str)
    arrays = [_to_times(times, f"{name}, sequence {label}") for times, label in zip(sequences, labels, strict=True)]
    lengths = np.array([len(times) for times in arrays], int)
    if not lengths.any():
        raise InputError(f"{name} holds no events.")
    sequence = np.repeat(np.arange(np.count_nonzero(lengths), dtype=np.int32), lengths[lengths > 0])
    splits = None if split_ids is None else np.repeat(split_ids, lengths).astype(np.int8)
    events = EventSequences(name, np.concatenate(arrays), sequence, labels[lengths > 0], split_ids=splits, **fields)
    return sort_events(events)


def apply_reader_config(events: EventSequences, config: EventReaderConfig) -> EventSequences:
    """Apply `time_unit` and `min_magnitude`. Raise `InputError` if a requested column could not be read."""
    formats = "Only tables and EasyTPP's files have them"
    if config.reads_marks and events.mark_names is None:
        raise InputError(f"{events.name} has no marks. {formats}: remove with_marks and mark_column.")
    if config.magnitude_column and events.magnitudes is None:
        raise InputError(f"{events.name} has no magnitudes. {formats}: remove magnitude_column.")
    if events.mark_names is not None and len(events.mark_names) > _MAX_MARK_COUNT:
        raise InputError(
            f"mark_column: {events.name} has {len(events.mark_names):,} distinct marks, above the limit of "
            f"{_MAX_MARK_COUNT:,}. Group them; or, if they are sizes, use magnitude_column."
        )
    events = replace(events, unit=events.unit or config.time_unit)
    return events if config.min_magnitude is None else _drop_small_events(events, config.min_magnitude)


def _drop_small_events(events: EventSequences, min_magnitude: float) -> EventSequences:
    if events.magnitudes is None:
        raise InputError(f"min_magnitude:{min_magnitude:g} needs magnitudes. Set magnitude_column.")
    if events.magnitudes.max() < min_magnitude:
        raise InputError(
            f"min_magnitude:{min_magnitude:g} drops every event of {events.name}, whose largest magnitude is "
            f"{events.magnitudes.max():g}. Decrease it."
        )
    return drop_unused_names(events.take(events.magnitudes >= min_magnitude))


def drop_unused_names(events: EventSequences) -> EventSequences:
    """Remove the sequence ids and the mark names that no event has."""
    used, sequence = np.unique(events.sequence, return_inverse=True)
    events = replace(events, sequence=sequence.astype(np.int32), ids=events.ids[used])
    if events.marks is None or events.mark_names is None:
        return events
    used, marks = np.unique(events.marks, return_inverse=True)
    return replace(events, marks=marks.astype(np.int32), mark_names=events.mark_names[used])


def sort_events(events: EventSequences) -> EventSequences:
    """Sort by sequence and time, with a warning if the times were out of order."""
    grouped = events.take(np.argsort(events.sequence, kind="stable"))
    unsorted_count = int((grouped.inter_event_times < 0).sum())
    if not unsorted_count:
        return grouped
    log.warning(f"{events.name} was not in order of time at {unsorted_count:,} event(s), so it has been sorted.")
    return grouped.take(np.lexsort((grouped.times, grouped.sequence)))


def are_valid_times(array: np.ndarray) -> bool:
    """Return whether `array` is one-dimensional and within MAX_EVENT_TIME."""
    return array.ndim == 1 and bool((np.abs(array) <= MAX_EVENT_TIME).all())


def _to_times(times: Any, location: str) -> np.ndarray:
    try:
        array = np.asarray(times)
        if array.dtype.kind not in "iufO" or not are_valid_times(array.astype(np.float64)):
            raise ValueError
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{location} should be a list of finite numbers, up to {MAX_EVENT_TIME:g}.") from error
    return array.astype(np.float64)
