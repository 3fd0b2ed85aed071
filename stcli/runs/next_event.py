"""The forecast of the next event of a sequence: its start, its quantiles and their timestamps."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from stcli.data.events import EventSequences
from stcli.data.settings import SECONDS_IN_UNIT
from stcli.errors import InputError
from stcli.limits import MAX_DURATION_DAYS, MAX_EVENT_TIME
from stcli.models.base import PointProcess
from stcli.models.point_processes.simulation import condition_on_quiet_times
from stcli.tasks.distributions import InterEventDistribution, split_into_chunks
from stcli.tasks.histories import EventHistory
from stcli.tasks.timelines import parse_event_time

_TIMESTAMP_TOLERANCE_SECONDS = 2e-6

log = logging.getLogger(__name__)


def parse_start(start: Any, events: EventSequences, timezone: str | None) -> float:
    """Return `--start` in the unit of `events`. Raise `InputError` if it precedes their latest event."""
    time = parse_event_time(str(start), "--start", events, timezone)
    last_index = events.times.argmax(keepdims=True)
    last_time = events.times.max()
    last_timestamp = events.get_local_times(last_index, timezone).item()
    tolerance = (
        _TIMESTAMP_TOLERANCE_SECONDS / SECONDS_IN_UNIT[events.unit] if events.reference_time and events.unit else 0
    )
    if not last_time - tolerance <= time <= MAX_EVENT_TIME:
        raise InputError(
            f"--start must be a time from the latest event of {events.name}, {last_timestamp}, on; got {start}.\n"
            "To forecast from an earlier time, give the events up to then as --input."
        )
    if time - last_time > np.fmax.reduce(events.inter_event_times):
        log.warning(
            f"{events.name} may be stale: its latest event is at {last_timestamp}, and the time to --start {start} "
            "exceeds all its inter-event times. The forecast assumes that no event occurred in between."
        )
    return last_time if time <= last_time + tolerance else time


def label_origins(events: EventSequences, origins: np.ndarray, timezone: str | None) -> dict[str, Any]:
    """Return the columns `sequence` and `time` of the events at `origins`."""
    return {"sequence": events.ids[events.sequence[origins]], "time": events.get_local_times(origins, timezone)}


def tabulate_next_events(
    model: PointProcess[Any],
    events: EventSequences,
    history: EventHistory,
    start: Any,
    quantile_columns: dict[str, float],
    timezone: str | None,
) -> dict[str, Any]:
    """Return the columns of `predict` for the event after each sequence's last, given none before `start`."""
    columns = {"forecast": 0.5} | quantile_columns
    origins = events.last_event_indices
    times = events.times[origins]
    quiet_times = np.zeros(len(origins)) if start is None else parse_start(start, events, timezone) - times
    table = label_origins(events, origins, timezone)
    table |= _compute_forecasts(model.predict(history, origins), quiet_times, columns, events.mark_names)
    if events.unit:
        table["unit"] = events.unit
    if events.reference_time:
        table |= {f"{name}_time": convert_to_timestamps(events, times + table[name], timezone) for name in columns}
    return table


def _compute_forecasts(
    distributions: Iterable[InterEventDistribution],
    quiet_times: np.ndarray,
    columns: dict[str, float],
    mark_names: np.ndarray | None,
) -> dict[str, np.ndarray]:
    """Return the quantile `columns` of the inter-event time given that it exceeds `quiet_times`.

    With `mark_names`, add `mark`: the most probable one at the expected time, as in the back-test.
    """
    chunks = []
    for unconditional, elapsed in zip(distributions, split_into_chunks(quiet_times), strict=True):
        rows = np.arange(len(elapsed))
        distribution = condition_on_quiet_times(unconditional, rows, elapsed)
        delays = {name: distribution.compute_quantile(level) for name, level in columns.items()}
        chunk = {name: elapsed + delay for name, delay in delays.items()}
        if mark_names is not None and distribution.mark_log_probabilities:
            means = distribution.compute_mean(delays["forecast"])
            chunk["mark"] = mark_names[distribution.mark_log_probabilities(rows, means).argmax(1)]
        chunks.append(chunk)
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def convert_to_timestamps(events: EventSequences, times: np.ndarray, timezone: str | None) -> np.ndarray:
    """Return `times` in the format of the events' own: local dates or numbers. A date is NaT if it is too far away."""
    if not (events.reference_time and events.unit):
        return times
    is_valid = times < events.times.max() + MAX_DURATION_DAYS * SECONDS_IN_UNIT["days"] / SECONDS_IN_UNIT[events.unit]
    timestamps: Any = replace(events, times=np.where(is_valid, times, 0)).get_local_times(
        np.arange(len(times)), timezone
    )
    return np.where(is_valid, timestamps, np.datetime64("NaT", "us"))
