"""EasyTPP's pickles and JSON files, with the split that they come in."""

import json
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from stcli.data.events import FIT, TEST, VALIDATION, EventSequences, are_valid_times, join_sequences
from stcli.data.files import VALIDATION_SPLIT_NAMES, File, list_split_files
from stcli.data.pickles import read_pickle, read_zip_pickles
from stcli.data.settings import EventReaderConfig
from stcli.errors import InputError

_SPLIT_IDS = {"train": FIT, **dict.fromkeys(VALIDATION_SPLIT_NAMES, VALIDATION), "test": TEST}
_TIME = "time_since_start"
_INTERVAL = "time_since_last_event"
_MARK = "type_event"

log = logging.getLogger(__name__)


def read_easytpp(path: Path, config: EventReaderConfig, name: str) -> EventSequences:
    """Read all the splits of a directory or of its train file; any other file alone."""
    splits: dict[str, list[Any]] = {}
    for file, content in _iter_contents(path, config.archive_directory):
        splits |= _select_splits(file, content)
    try:
        ordered = sorted(splits, key=lambda split: _SPLIT_IDS.get(split, FIT))
        fields = [_get_fields(sequence) for split in ordered for sequence in splits[split]]
        sequences = [_resolve_times(times, intervals) for times, intervals in fields]
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(f"{path} is not in EasyTPP's layout: each event needs a number as {_TIME}.") from error
    mismatch_count = sum(times is not stated for times, (stated, _) in zip(sequences, fields, strict=True))
    if mismatch_count:
        log.warning(
            f"In {mismatch_count:,} sequence(s) of {name}, {_TIME} and {_INTERVAL} disagree. The latter is used."
        )
    ids = [f"{split}-{number}" for split in ordered for number in range(1, len(splits[split]) + 1)]
    split_ids = [_SPLIT_IDS.get(split, FIT) for split in ordered for _ in splits[split]]
    if len(splits) > 1 and not {FIT, TEST} <= set(split_ids):
        raise InputError(f"{name} has the splits {' and '.join(splits)}, but needs both train and test.")
    records = [sequence for split in ordered for sequence in splits[split]]
    lengths = [times.size for times in sequences]
    columns: dict[str, Any] = {}
    if config.reads_marks:
        marks = _read_numbers(records, lengths, config.mark_column or _MARK, "mark_column", name)
        values, codes = np.unique(marks, return_inverse=True)
        columns = {"marks": codes.astype(np.int32), "mark_names": np.strings.mod("%.15g", values)}
    if config.magnitude_column:
        columns["magnitudes"] = _read_numbers(records, lengths, config.magnitude_column, "magnitude_column", name)
    return join_sequences(name, sequences, ids, split_ids if len(splits) > 1 else None, **columns)


def _iter_contents(path: Path, archive_directory: str | None) -> Iterator[tuple[Path, Any]]:
    """Yield the path and the content of each file."""
    if archive_directory and path.suffix.lower() == ".zip":
        yield from ((path / member, content) for member, content in read_zip_pickles(path, archive_directory).items())
        return
    for file in list_split_files(path) or [path]:
        yield file, _read_json(file) if file.suffix.lower() in (".json", ".jsonl") else read_pickle(file)


def _select_splits(path: Path, content: Any) -> dict[str, list[Any]]:
    if isinstance(content, list):
        return {path.stem.lower(): content}
    fields = content if isinstance(content, dict) else {}
    if _TIME in fields:
        return {path.stem.lower(): [fields]}
    if "TimeFitness" in fields:
        hint = "Try a series model such as STMeta_v1."
        raise InputError(f"{path.name} is a UCTB file, which holds a series, not events. {hint}")
    splits = [split for split in _SPLIT_IDS if isinstance(fields.get(split), list)]
    if splits:
        return {split: fields[split] for split in splits if fields[split]}
    raise InputError(f"{path} is not in EasyTPP's layout: it should hold sequences under train, dev or test.")


def _read_json(path: Path) -> Any:
    """Read one document, or one sequence a line."""
    text = File.from_path(path).read_text()
    try:
        if re.search(r"}[^\S\n]*\n\s*{", text):
            return [json.loads(line) for line in text.splitlines() if line.strip()]
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error


def _get_fields(sequence: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the times and the inter-event times. A pickle has a record per event; JSON has a list per field."""
    if not isinstance(sequence, dict):
        keys = [key for key in (_TIME, _INTERVAL) if all(key in event for event in sequence)]
        sequence = {key: [event[key] for event in sequence] for key in keys}
    return np.array(sequence[_TIME], float), np.array(sequence[_INTERVAL], float) if _INTERVAL in sequence else None


def _read_numbers(sequences: list[Any], lengths: list[int], field: str, key: str, name: str) -> np.ndarray:
    """Concatenate the `field` of all events, which the setting `key` names. Each sequence has one of `lengths`."""
    try:
        lists = [item[field] if isinstance(item, dict) else [event[field] for event in item] for item in sequences]
        if list(map(len, lists)) != lengths:
            raise ValueError
        numbers = np.array([float(value) for values in lists for value in values])
        if not np.isfinite(numbers).all():
            raise ValueError
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"Each event of {name} needs a finite number as {field}, or set {key}.") from error
    return numbers


def _resolve_times(times: np.ndarray, intervals: np.ndarray | None) -> np.ndarray:
    """Prefer `intervals` where they disagree: EasyTPP scores them, and some of its files were edited only there."""
    if intervals is None or not are_valid_times(times):  # join_sequences names a faulty sequence
        return times
    if np.allclose(np.diff(times), intervals[1:], rtol=1e-3, atol=1e-6 * np.ptp(times) if len(times) else 0):
        return times
    return times[0] + np.append(0, intervals[1:].cumsum())
