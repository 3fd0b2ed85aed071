"""Count the records of a log by slot and node, and mask the slots that the log does not cover."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from stcli.data.layouts.inference import Schema
from stcli.data.layouts.rows import TimedRows, infer_slot
from stcli.data.series import Nodes, TimeSeries, get_indices, mask_missing_values
from stcli.data.settings import SeriesReaderConfig
from stcli.data.tables.table import merge_id_variants, parse_ids, parse_values
from stcli.data.time_index import DAY, MINUTE, convert_to_local
from stcli.errors import InputError, format_truncated_list
from stcli.limits import check_series_size

# The numbers of expected records from which their absence is not taken for chance:
_MIN_EXPECTED_IN_PARTIAL_SLOT = 10
_MIN_EXPECTED_IN_CLOSURE = 20
_MIN_EXPECTED_IN_OUTAGE = 50

log = logging.getLogger(__name__)


def count_records(
    rows: TimedRows, codes: np.ndarray, nodes: Nodes, schema: Schema, config: SeriesReaderConfig
) -> TimeSeries:
    """Count the rows of each node in `codes`, or sum their value columns. This releases the columns of `rows`."""
    name = rows.table.name
    weights = parse_values(rows.frame[schema.value_column], rows.table) if schema.value_column else None
    destination = schema.destination_column
    destinations = merge_id_variants(*parse_ids(rows.frame[destination]), None) if destination else None
    rows.release_columns(set(rows.frame) - set(rows.table.resolve_key("covariate_columns")))
    are_pairs = schema.shape == "pairs"
    slot = int(infer_slot(np.sort(pd.unique(rows.times)), config, name) // MINUTE) if are_pairs else config.slot
    if slot is None:
        raise InputError(
            f"{name} has no column of values, so each row is taken for a trip or another event.\n"
            "Add -p slot:1h to count them by the hour; or to forecast their times, -p kind:events with an event model."
        )
    clock, slots = rows.assign_record_slots(slot, config)
    first_slot = min(0, clock.locate_time(config.start)) if config.start else 0
    slot_count = max(int(slots.max()) + 1, clock.locate_time(config.end) if config.end else 0) - first_slot
    slots -= first_slot
    channel_count = 1 if weights is None else weights.shape[1]
    hint = "a longer slot, or a shorter span from start to end"
    check_series_size(name, slot_count, len(nodes) * channel_count, hint)

    def sum_by_slot(amounts: np.ndarray | np.float32) -> np.ndarray:
        sums = np.zeros(slot_count * len(nodes), np.float32)
        np.add.at(sums, slots * len(nodes) + codes, amounts)
        return sums.reshape(slot_count, len(nodes))

    counts = sum_by_slot(np.float32(1))
    values = counts[..., None].copy()
    if weights is not None:
        weights = mask_missing_values(weights, config, lambda row, _: rows.table.format_location(rows.frame.index[row]))
        weights = np.nan_to_num(weights, posinf=np.inf, neginf=-np.inf)
        values = np.stack([sum_by_slot(column) for column in weights.T], 2)
    series = replace(TimeSeries.from_values(name, values, clock.shift(first_slot), nodes), is_count_data=True)
    mask_inactive_periods(series, np.abs(values[..., 0]) if are_pairs else counts, config.closed_after)
    if config.absent_rows == "missing":
        values[counts == 0] = np.nan
    complete = _find_complete_slots(series, rows.times, config)
    if destinations:
        amounts = weights[:, 0] if are_pairs and weights is not None else np.ones(len(slots), np.float32)
        series = replace(series, od_matrices=_count_trips(series, slots, codes, amounts, *destinations))
    return series.slice_time(*complete)


def _count_trips(
    series: TimeSeries, slots: np.ndarray, origins: np.ndarray, amounts: np.ndarray, codes: np.ndarray, ids: np.ndarray
) -> dict[np.datetime64, Any]:
    """Return a sparse (origin, destination) matrix for each day."""
    from scipy.sparse import csr_array  # a slow import

    node_count = len(series.nodes)
    indices = get_indices(ids, series.nodes.ids)
    unknown = ids[(indices < 0) & (ids != "")]
    if len(unknown):
        log.info(f"Ignored {len(unknown):,} destination(s), as no row starts there: {format_truncated_list(unknown)}")
    destinations = indices[codes]
    is_known = destinations >= 0
    days = series.clock.get_day_numbers(slots)
    coordinates = ((days * node_count + origins)[is_known], destinations[is_known])
    trips = csr_array((amounts[is_known], coordinates), ((days.max() + 1) * node_count, node_count))
    first_day = series.clock.get_days(0)
    return {first_day + day * DAY: trips[day * node_count : (day + 1) * node_count] for day in range(days.max() + 1)}


def _find_complete_slots(series: TimeSeries, times: np.ndarray, config: SeriesReaderConfig) -> tuple[int, int]:
    """Return the range of slots without a first or last one that the log begins or ends within.

    The evidence is the median number of records in the uncovered part on neighboring days, or in neighboring slots.
    """
    clock = series.clock
    slot = clock.slot_minutes * MINUTE
    span = np.ptp(times)
    shift = DAY if span >= 2 * DAY else slot

    def is_partial(key: str, index: int, lower: np.ndarray, upper: np.ndarray, step: np.timedelta64) -> bool:
        stated = getattr(config, key)
        if len(series) < 3 or (stated and not lower <= np.datetime64(convert_to_local(stated, clock.tzinfo)) <= upper):
            return False
        nearby = times[(times > lower - 8 * shift) & (times < upper + 8 * shift)]
        offsets = step * np.arange(1, 1 + min(7, span // shift))
        counts = [((nearby >= lower + offset) & (nearby <= upper + offset)).sum() for offset in offsets]
        if np.median(counts or [0]) < _MIN_EXPECTED_IN_PARTIAL_SLOT:
            return False
        log.warning(f"Dropped the incomplete slot of {clock.format_timestamp(index)}. Set {key} to keep it.")
        return True

    tick = np.timedelta64(1, "us")
    last = len(series) - 1
    is_first_partial = is_partial("start", 0, clock.get_times(0) + tick, times.min() - tick, shift)
    is_last_partial = is_partial("end", last, times.max() + tick, clock.get_times(last) + slot - tick, -shift)
    return int(is_first_partial), len(series) - is_last_partial


def mask_inactive_periods(series: TimeSeries, counts: np.ndarray, max_inactive_days: float | None) -> None:
    """Set to NaN, in place, the zeros that no record could have filled. `counts` is the (slot, node) activity.

    These are an hour that daylight saving skips, an outage of the whole log, and a node's time before it opens or
    after it closes.
    """
    clock = series.clock
    totals = counts.sum(1, dtype=float)
    series.values[clock.is_skipped(np.arange(len(series))) & (totals == 0)] = np.nan
    active = np.flatnonzero(totals)
    if not max_inactive_days or not len(active):
        return
    min_length = round(max_inactive_days * clock.slots_per_day)
    period = clock.slots_per_day * (7 if series.days >= 14 else 1)
    expected = pd.Series(totals).groupby(np.arange(len(totals)) % period).transform("median").to_numpy()
    cumulative = np.append(0, expected.cumsum())
    starts = active[:-1] + 1
    stops = active[1:]
    is_closure = (stops - starts >= min_length) & ((stops - starts) * totals.mean() >= _MIN_EXPECTED_IN_CLOSURE)
    is_outage = is_closure | (cumulative[stops] - cumulative[starts] >= _MIN_EXPECTED_IN_OUTAGE)
    is_reduced = (2 * totals < expected) & (expected - totals >= _MIN_EXPECTED_IN_PARTIAL_SLOT)
    starts = starts - is_reduced[starts - 1]  # an outage may begin or end within a slot
    outages = np.c_[starts, stops + is_reduced[stops]][is_outage].tolist()
    for start, stop in outages:
        series.values[start:stop] = np.nan
    if outages:
        spans = (f"{clock.format_timestamp(start)} to {clock.format_timestamp(stop - 1)}" for start, stop in outages)
        log.warning(f"Missing, not 0, as {series.name} has an outage: {format_truncated_list(spans, 5)}")

    first = (counts > 0).argmax(0)
    last = len(series) - 1 - (counts[::-1] > 0).argmax(0)
    min_idle = np.maximum(last - first, min_length) * _MIN_EXPECTED_IN_CLOSURE / counts.sum(0).clip(1e-9)
    opens, closes = (idle >= np.maximum(min_idle, min_length) for idle in (first, len(series) - 1 - last))
    slots = np.arange(len(series))[:, None]
    series.values[(opens & (slots < first)) | (closes & (slots > last))] = np.nan
    if (opens | closes).any():
        node_ids = format_truncated_list(series.nodes.ids[opens | closes])
        log.info(f"Missing, not 0, before their first or after their last record: {node_ids}")
