"""Events from a table with a row for each, or from text with a line for each sequence."""

import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stcli.data.events import EventSequences, drop_unused_names, join_sequences, sort_events
from stcli.data.files import list_table_files
from stcli.data.layouts.columns import find_record_id_column, find_time_columns, select_column
from stcli.data.layouts.rows import drop_annotations, find_duplicate_records, select_time_range
from stcli.data.settings import SECONDS_IN_UNIT, EventReaderConfig
from stcli.data.tables.parsers import TableSource
from stcli.data.tables.table import Table, fold_ids, is_blank, parse_ids, parse_numbers, to_text
from stcli.data.tables.timestamps import are_serial_dates, convert_from_utc, has_plain_numbers, parse_timestamps
from stcli.errors import InputError, format_truncated_list
from stcli.limits import MAX_EVENT_TIME

SEQUENCE = "seq(?:uence)?(?:id)?"
_MARK = "mark|(?:event)?type|typeevent|category"
_MIN_EVEN_FRACTION = 0.9
_LINE_OF_NUMBERS = re.compile(r"[\s\[\],;]*(?:[+-]?\.?\d[\d.]*+(?:[eE][+-]?\d+)?(?:[\s\[\],;]++|$))+")

log = logging.getLogger(__name__)


def read_event_table(data: Any, config: EventReaderConfig, name: str) -> EventSequences:
    """Read a table with its rows in any order, or a .txt file of numbers. Sequences are sorted by id."""
    files = list_table_files(data) if isinstance(data, Path) else []
    if len(files) == 1 and files[0].suffix == ".txt" and config.date_format in (None, "number"):
        text = files[0].read_text(config.encoding)
        if _has_lines_of_numbers(text):
            return _read_event_lines(text, config, name)
    table = Table.open(data, config, name)
    time_columns = find_time_columns(table) or [str(select_column(table, [table.headers], "times", "time_column:NAME"))]
    sequence_columns = table.resolve_key("sequence_column") or table.match_headers(SEQUENCE)[:1]
    mark_columns = [_find_mark_column(table)] if config.reads_marks else []
    used = [*sequence_columns, *mark_columns, *table.resolve_key("magnitude_column")]
    others = [header for header in table.headers if header not in time_columns + used]
    record_id = find_record_id_column(table, time_columns, used)
    # With another column, a row that lacks its time is not taken for blank.
    frame = table.read([*time_columns, *used, *([record_id] if record_id else others[:1])])
    frame = drop_annotations(frame, time_columns[0], table)
    codes = np.zeros(len(frame), np.int32)
    ids = np.array(["1"])
    for header in sequence_columns:
        codes, ids = _parse_names(frame[header], table, "sequence")
    fields: dict[str, Any] = {}
    for header in mark_columns:
        fields["marks"], fields["mark_names"] = _parse_names(frame[header], table, "mark")
    for header in table.resolve_key("magnitude_column"):
        fields["magnitudes"] = _parse_magnitudes(frame[header], table)
    sequence_note = "".join(f", and sequences in {header}" for header in sequence_columns)
    log.info(f"{name}: times in {' and '.join(time_columns)}{sequence_note}")

    times = parse_event_times(frame[time_columns], table)
    steps = np.diff(np.unique(times))
    is_regular = bool(others) and len(steps) > 1 and bool(np.mean(steps == steps.min()) > _MIN_EVEN_FRACTION)
    events = EventSequences(name, times, codes, ids, resembles_series=is_regular, **fields)
    if times.dtype.kind != "M":
        return sort_events(events)
    local_times = convert_from_utc(times, config.timezone) if config.timezone else times
    is_kept = select_time_range(table, frame.index, local_times, min_distance_ratio=1 / 3)
    if mark_columns:  # events with different marks are no duplicates
        codes = codes + len(ids) * fields["marks"].astype(np.int64)
    is_kept[find_duplicate_records(table, frame.index, times, codes, frame.get(record_id))] = False
    events = drop_unused_names(events.take(is_kept))
    unit = config.time_unit or "seconds"
    reference_time = events.times.min()
    elapsed = (events.times - reference_time) / np.timedelta64(1, "s") / SECONDS_IN_UNIT[unit]
    return sort_events(replace(events, times=elapsed, unit=unit, reference_time=str(reference_time)))


def _find_mark_column(table: Table) -> str:
    headers = table.resolve_key("mark_column") or table.match_headers(_MARK)
    if len(headers) != 1:
        raise InputError(f"with_marks:true needs mark_column:NAME for {table.name}. {table.describe_headers()}")
    return headers[0]


def _parse_names(column: pd.Series, table: Table, noun: str) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's code, and the names of the sequences or the marks."""
    table.check_cells(~is_blank(column), column, f"in {column.name} names no {noun}")
    codes, names = parse_ids(column)
    variants = names[fold_ids(names).duplicated(keep=False)]
    if len(variants):  # among thousands of random ids, some differ only in case
        listed = format_truncated_list(variants)
        log.warning(f"Ids of {table.name} that differ only in spelling are kept apart: {listed}")
    return codes, names


def _parse_magnitudes(column: pd.Series, table: Table) -> np.ndarray:
    hint = f", which magnitude_column:{column.name} needs. Correct or remove the row"
    magnitudes = parse_numbers(column if column.dtype.kind in "iuf" else to_text(column), table, hint=hint)
    table.check_cells(np.isfinite(magnitudes), column, f"is not a finite number{hint}")
    return magnitudes


def parse_event_times(frame: pd.DataFrame, table: Table) -> np.ndarray:
    """Return timestamps, in UTC if they have an offset or a zone; or float64 for bare numbers."""
    column = frame.iloc[:, 0]
    date_format = table.config.date_format
    if frame.shape[1] == 1 and date_format in (None, "number") and has_plain_numbers(column):
        numbers = parse_numbers(column, table)
        table.check_cells(np.abs(numbers) <= MAX_EVENT_TIME, column, f"is no time, or lies beyond {MAX_EVENT_TIME:g}")
        # Seconds since midnight have the same range as serial dates, but a wider extent.
        if date_format or not (are_serial_dates(numbers) and (np.ptp(numbers) < 1000 or "date" in column.name.lower())):
            return numbers
        log.info(f"{table.name}: {column.name} holds Excel serial dates. date_format:number keeps the numbers.")
    return parse_timestamps(frame, table).to_utc(table.config.timezone)


def _has_lines_of_numbers(text: str) -> bool:
    """Return whether the first line is numbers, and not a header or a date."""
    first_line = re.search(r"^[^#\w\r\n]*\w[^#\r\n]*", text, re.MULTILINE)
    return bool(first_line and _LINE_OF_NUMBERS.fullmatch(first_line[0][:200].rstrip("+-eE")))


def _read_event_lines(text: str, config: EventReaderConfig, name: str) -> EventSequences:
    """Read one sequence a line, or one time a line for a single sequence."""
    text = re.sub(r"#.*", "", "\n".join(text.splitlines()))
    decimal = config.decimal
    if decimal is None and re.search(r"\d,\d", text) and "." not in text:
        if re.search(r"\d(?:[^\S\n]|;)+\d", text):
            decimal = ","  # something else separates the numbers
        elif not re.search(r",.*,", text):
            hint = "Add -p decimal:, or -p decimal:."
            raise InputError(f"{name}: each comma may mark decimals or separate two times. {hint}")
    token = re.compile(r"[^\s;\[\]]+" if decimal == "," else r"[^\s,;\[\]]+")
    lines = text.split("\n")
    cells = pd.Series(map(token.findall, lines), range(1, len(lines) + 1)).explode().dropna().astype("str")
    frame = cells.to_frame()
    table = Table([TableSource(name, ["time"], frame, frame.__getitem__, delimiter=" ")], name, config)
    times = parse_numbers(cells, table, decimal or ".")
    sequences = [times] if cells.index.is_unique else np.split(times, np.flatnonzero(np.diff(cells.index)) + 1)
    return join_sequences(name, sequences)
