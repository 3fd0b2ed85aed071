"""Read another tool's forecast of events."""

from typing import Any

import numpy as np
import pandas as pd

from stcli.data.layouts.events import SEQUENCE, parse_event_times
from stcli.data.series import get_indices
from stcli.data.settings import EventReaderConfig
from stcli.data.tables.table import Table, parse_ids, parse_values
from stcli.errors import InputError
from stcli.evaluation.external.arrays import is_array_source
from stcli.tasks.events import EventForecast, EventTask


def read_event_forecast(source: Any, task: EventTask, config: EventReaderConfig) -> EventForecast:
    """Join a file or a frame to the test origins by sequence and time."""
    if is_array_source(source):
        raise InputError("A forecast of events must be a table with the columns time and forecast, not an array.")
    events = task.events
    origins = np.concatenate([task.get_origins(fold) for fold in task.iter_folds()])
    date_format = None if events.reference_time else "number"
    config = EventReaderConfig(decimal=config.decimal, timezone=config.timezone, date_format=date_format)
    table = Table.open(source, config)
    frame = table.read()
    time_header = table.resolve_header("time", "A forecast")
    value_headers = [table.resolve_header("forecast", "A forecast"), *table.match_headers("logdensity")[:1]]
    sequences = np.zeros(len(frame), int)
    if sequence_headers := table.match_headers(SEQUENCE):
        codes, ids = parse_ids(frame[sequence_headers[0]])
        sequences = get_indices(ids, events.ids)[codes]
    table_index = _make_event_index(sequences, parse_event_times(frame[[time_header]], table))
    rows = table_index.get_indexer(_make_event_index(events.sequence[origins], events.get_timestamps(origins)))
    values = np.vstack([parse_values(frame[value_headers], table, float), np.full(len(value_headers), np.nan)])[rows]
    is_absent = np.isnan(values).any(1)
    if is_absent.any():
        first = origins[is_absent][:1]
        raise InputError(
            f"{table.name} has no forecast for {is_absent.sum():,} of the {len(origins):,} test events, first for the "
            f"one after {events.get_timestamps(first)[0]} in sequence {events.ids[events.sequence[first]][0]}."
        )
    unknown = np.full(len(origins), np.nan)
    if len(value_headers) > 1:
        return task.attach_targets(origins, values=values[:, 0], log_density=values[:, 1], cumulative_hazard=unknown)
    return task.attach_targets(
        origins, values=values[:, 0], log_density=unknown, true_log_density=None, cumulative_hazard=unknown
    )


def _make_event_index(sequences: np.ndarray, times: np.ndarray) -> pd.MultiIndex:
    """Index events by sequence, time and tie. Ties count from the last, since a split may fall between them."""
    frame = pd.DataFrame({"sequence": sequences.astype(int), "time": times})
    return pd.MultiIndex.from_frame(frame.assign(tie=frame.groupby(["sequence", "time"]).cumcount(ascending=False)))
