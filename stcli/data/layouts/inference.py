"""The schema of a series table, and its inference from column names, cell types and times."""

import logging
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from stcli.data.layouts import columns
from stcli.data.layouts.columns import DESTINATION, NODE, ORIGIN, NodeMetadataColumns, rank_node_columns, select_column
from stcli.data.layouts.rows import TimedRows, are_on_grid, read_timed_rows
from stcli.data.series import TimeSeries
from stcli.data.settings import RECORDS_HINT, SeriesReaderConfig
from stcli.data.tables.parsers import DATE
from stcli.data.tables.table import FILE_STRIDE, Table, filter_names, is_blank, is_numeric, normalize_name, to_text
from stcli.data.tables.timestamps import TIME_OF_DAY
from stcli.data.time_index import MINUTE
from stcli.errors import InputError, format_truncated_list

_COUNT = r"y|n|cnt|.*(?:value|count|flow|volume|demand|traffic|entries|ridership)s?|(?:num|n|total)?(?:trips|rider?s)"
_AVERAGE = r".*(?:speed|occupancy)s?"
_NOT_A_VALUE = r"(?i:(?:^|[\W_])(?:id|code|lat|lng|lon)$|itude$|duration|^(?:year|month|day|weekday|hour)$)|[a-z]I[Dd]$"
_MIN_REPEATED_FRACTION = 0.4
"""Of the rows. With fewer repeated times, a table has one row for each time and some duplicates."""
_MAX_DUPLICATE_FRACTION = 0.05
"""Of the rows, in columns that still count as their key."""
_MIN_STEP_COUNT = 10

log = logging.getLogger(__name__)


class Schema(NamedTuple):
    """The layout of a table and the roles of its columns. Most fields are named after their keys."""

    shape: str
    time_column: list[str]
    node_column: list[str]
    value_column: list[str]
    """For `hours` and `transposed`, the columns whose headers are times."""
    metadata: NodeMetadataColumns = NodeMetadataColumns()
    destination_column: str | None = None
    record_id_column: str | None = None
    date_format: str | None = None

    def to_keys(self, config: SeriesReaderConfig) -> dict[str, Any]:
        """Return the keys that state this schema, including unset ones."""
        keys = {key: value for key, value in self._asdict().items() if key in SeriesReaderConfig.model_fields}
        if self.shape in ("hours", "transposed"):
            del keys["value_column"]
        if not config.nodes_file:
            keys |= {"lat_column": self.metadata.latitude, "lng_column": self.metadata.longitude}
        return keys


def reuse_schema(table: Table, config: SeriesReaderConfig, trained: TimeSeries) -> SeriesReaderConfig:
    """Add the `trained` schema to the config of a table with the same headers; to any other, its non-node columns.

    The saved date format only resolves ambiguous dates, and the saved slot only a table with a single time.
    """
    saved = SeriesReaderConfig(**trained.read_as)
    update = {}
    if trained.header_hash == table.header_hash and config.shape in (None, saved.shape):
        keys = saved.model_fields_set - {"date_format", "slot" if saved.shape != "pairs" else None}
        update = {key: getattr(saved, key) for key in keys if getattr(config, key) is None}
    for key in ("ignore_columns", "covariate_columns"):
        update[key] = tuple(filter(table.has_header, getattr(config, key) or getattr(saved, key) or ()))
    slot = config.slot or saved.slot or trained.clock.slot_minutes
    table.fallback = config.model_copy(update={"date_format": saved.date_format, "slot": slot})
    table.config = config = config.model_copy(update=update)
    return config


class SchemaInference:
    """Complete the stated keys from the table's structure. The rows are read once, when they are needed."""

    def __init__(self, table: Table, config: SeriesReaderConfig) -> None:
        self.table = table
        self.config = config
        self.dated_headers = [header for header in table.headers if re.match(DATE, header)]
        has_dated_headers = 2 * len(self.dated_headers) > len(table.headers) and not config.time_column
        self.is_transposed = config.shape == "transposed" or (has_dated_headers and not config.shape)
        self.times = [] if self.is_transposed else columns.find_time_columns(table, config.start is not None)
        self.others = columns.list_other_columns(table.head, {*self.times, *(config.ignore_columns or ())})
        self.text = [header for header in self.others if not is_numeric(table.head[header])]
        self.numeric = pd.Index(self.others).difference(self.text, sort=False).tolist()
        self.rows: TimedRows | None = None
        self.date_format: str | None = None

    def infer_schema(self) -> tuple[Schema, TimedRows]:
        """Return the schema, and the rows with at least its columns."""
        if self.is_transposed:
            if not self.dated_headers:
                headers = format_truncated_list(self.table.headers)
                raise InputError(f"shape:transposed needs timestamps as headers, but has {headers}.")
            frame = self.table.read()
            rows = TimedRows(self.table, frame, np.zeros(len(frame), "datetime64[us]"))
            return self._describe_pivoted("transposed", self.dated_headers, has_nodes=True), rows
        schema = self._infer_hours() or self._infer_without_node_column() or self._infer_by_node()
        return schema._replace(date_format=self.date_format), self._read_rows()

    def _read_rows(self, headers: list[str] | None = None) -> TimedRows:
        if self.rows is None:
            frame, timestamps = read_timed_rows(self.table, self.times, headers)
            self.rows = TimedRows.localize(self.table, frame.drop(columns=self.times), timestamps)
            self.date_format = timestamps.date_format
        return self.rows

    def _compute_repeated_fraction(self, headers: list[str]) -> float:
        """Return the fraction of the rows that repeat an earlier row's time and `headers`."""
        rows = self._read_rows()
        keys = [rows.times, *(rows.frame[header] for header in headers)]
        return float(pd.MultiIndex.from_arrays(keys).duplicated().mean())

    def _find_named_nodes(self) -> list[str]:
        tiers = rank_node_columns(self.table, f"{ORIGIN}?", self.others)
        return self.table.resolve_key("node_column") or self._select_nodes(*tiers)

    def _select_nodes(self, *tiers: list[str]) -> list[str]:
        header = select_column(self.table, tiers, "nodes", "node_column:NAME")
        return [header] if header else []

    def _describe_pivoted(self, shape: str, headers: list[str], has_nodes: bool) -> Schema:
        labels = [header for header in self.table.headers if header not in {*headers, *self.times}]
        nodes = self._find_named_nodes() or (self._select_nodes(self.text, labels) if has_nodes else [])
        return Schema(shape, self.times, nodes, headers, NodeMetadataColumns.find(self.table, nodes, self.config))

    def _infer_hours(self) -> Schema | None:
        """Recognize a row for each date, with a column for each time of day."""
        headers = [header for header in self.numeric if re.match(TIME_OF_DAY, header)]
        if self.config.shape == "hours" and (len(self.times) > 1 or not headers):
            raise InputError(f"shape:hours needs one column of dates, and headers such as 08:00, in {self.table.name}.")
        if self.config.shape not in (None, "hours") or len(self.times) > 1:
            return None
        numbers = sorted(int(header.lstrip("hH")) for header in headers if re.fullmatch(r"(?i)h?\d+", header))
        are_hours = len(numbers) >= 12 and numbers[-1] in (23, 24) and set(np.diff(numbers)) == {1}
        is_plausible = len(headers) >= max(4, len(self.numeric) / 2) and (are_hours or not numbers)
        if not (self.config.shape or (is_plausible and pd.DatetimeIndex(self._read_rows().times).is_normalized)):
            return None
        has_nodes = self._compute_repeated_fraction([]) > _MIN_REPEATED_FRACTION
        if numbers and not (self.config.shape or has_nodes or self._find_named_nodes()):
            raise InputError(
                f"The columns {format_truncated_list(headers, 3)} of {self.table.name} may be hours or nodes. "
                "Add -p shape:hours or -p shape:wide."
            )
        return self._describe_pivoted("hours", headers, has_nodes)

    def _infer_without_node_column(self) -> Schema | None:
        """Recognize a column for each node, or a file for each node."""
        shape = self.config.shape
        if shape == "files":
            return Schema(shape, self.times, [], self._select_values(self.numeric))
        wide = Schema("wide", self.times, [], self.table.resolve_key("value_column"))
        if shape or self.config.node_column or not self.numeric:
            return wide if shape == "wide" else None
        nodes = self._find_named_nodes()
        if nodes and not self._may_name_one_node(nodes[0]):
            return None
        rows = self._read_rows()
        repeats_in_file = pd.MultiIndex.from_arrays([rows.frame.index // FILE_STRIDE, rows.times]).duplicated().mean()
        has_same_headers = all(len(source.headers) == len(self.table.headers) for source in self.table.sources)
        repeats = self._compute_repeated_fraction([]) if has_same_headers else repeats_in_file
        has_repeats = repeats > _MIN_REPEATED_FRACTION
        nodes = nodes or (self._find_row_keys() if has_repeats else [])
        if has_repeats and nodes:
            return self._infer_by_node(nodes)
        # Overlapping exports agree at the times that they share, and the files of different nodes do not.
        is_shared = repeats_in_file < min(repeats, _MAX_DUPLICATE_FRACTION) and are_on_grid(rows.times)
        if is_shared and 2 * self._compute_repeated_fraction(self.numeric) < repeats:
            return Schema("files", self.times, [], self._select_values(self.numeric))
        if not (nodes or self.text):
            return wide
        are_polls = any(rows.frame[header].nunique() > 1 for header in self.text) and not are_on_grid(rows.times)
        return None if has_repeats or are_polls or self._are_records([], self.numeric) else wide

    def _may_name_one_node(self, header: str) -> bool:
        """Return whether `header` may be one node of a wide table, which can be named Station."""
        is_bare = re.fullmatch(f"{NODE}|{ORIGIN}", normalize_name(header))
        return bool(is_bare) and header in self.numeric and self.table.head[header].nunique() > 1

    def _find_row_keys(self) -> list[str]:
        """Find the column that distinguishes the rows of each time, or the origin among two columns of the same ids."""
        rows = self._read_rows()
        frame = rows.frame
        max_row_count = pd.Index(rows.times).value_counts().iloc[0]
        candidates = (header for header in self.others if frame[header].nunique() <= 1.5 * max_row_count)
        keys = [header for header in candidates if self._compute_repeated_fraction([header]) < _MAX_DUPLICATE_FRACTION]
        for header in keys:
            ids = set(to_text(frame[header]).unique())
            if len(ids) >= 12 and ids <= set(map(str, range(25))):
                raise InputError(
                    f"{header} of {self.table.name} may hold hours or nodes. "
                    f"Add -p 'time_column:[{self.times[0]},{header}]' or -p 'node_column:{header}'."
                )
        origins = [header for header in self.text if self._find_destination([header])]
        return self._select_nodes([header for header in keys if header in self.text], keys, origins[:1])

    def _find_destination(self, nodes: list[str]) -> str | None:
        """Find the column that is named as a destination, or a text column of the same ids as the nodes."""
        if self.config.destination_column or len(nodes) != 1:
            return next(iter(self.table.resolve_key("destination_column")), None)
        sample = self.table.head if self.rows is None else self.rows.frame[:100_000]
        origins = sample[nodes[0]]
        others = [header for header in self.others if header in sample and header not in nodes]
        tiers = rank_node_columns(self.table, DESTINATION, others)
        texts = [header for header in self.text if header in others and origins.nunique() > 1]
        similar = [name for name in texts if origins.isin(sample[name]).mean() > 0.9 > origins.eq(sample[name]).mean()]
        return next((tier[0] for tier in (*tiers, similar) if len(tier) == 1), None)

    def _infer_by_node(self, nodes: list[str] | None = None) -> Schema:
        """Distinguish a long table, records and counted origin-destination pairs."""
        table = self.table
        shape = self.config.shape
        nodes = nodes or self._find_named_nodes() or self._select_nodes(self.text)
        metadata = NodeMetadataColumns.find(table, nodes, None if self.config.nodes_file else self.config)
        destination = self._find_destination(nodes)
        used = [*nodes, *filter(None, (destination, *metadata))]
        record_id = columns.find_record_id_column(table, self.times, used)
        stated = table.resolve_key("value_column")
        numeric = [header for header in self.numeric if header not in used and not re.search(_NOT_A_VALUE, header)]
        candidates = stated or (numeric if shape != "records" else [])
        self._read_rows([*used, *candidates, *filter(None, [record_id]), *table.resolve_key("covariate_columns")])
        if not shape and destination and self._are_counted_pairs([*nodes, destination], candidates):
            shape = "pairs"
        elif not shape and self._are_records(nodes, candidates, destination):
            shape = "records"
            if candidates and not stated:
                log.info(f"Each row counts 1. To read {format_truncated_list(candidates)} as values, set value_column.")
        values = stated if shape == "records" else self._select_values(candidates)
        destination = destination if shape in ("records", "pairs") else None
        return Schema(shape or "long", self.times, nodes, values, metadata, destination, record_id)

    def _select_values(self, candidates: list[str]) -> list[str]:
        if self.config.value_column:
            return self.table.resolve_key("value_column")
        frame = self._read_rows().frame
        observed = [header for header in candidates if not is_blank(frame[header]).all()]
        key = f"value_column:NAME, or value_column:[A,B] for channels. {RECORDS_HINT}"
        header = select_column(self.table, [filter_names(observed, f"{_COUNT}|{_AVERAGE}"), observed], "values", key)
        if header is None:
            raise InputError(f"{self.table.name} has no column of values. Add -p {key}.")
        return [header]

    def _are_counted_pairs(self, ends: list[str], values: list[str]) -> bool:
        """Recognize pairs: they lie on a time grid, and have a column named as a count or one row of integers each."""
        rows = self._read_rows()
        if not values or filter_names(values, _AVERAGE) or not are_on_grid(rows.times, min_step=5 * MINUTE):
            return False
        if self.config.value_column or filter_names(values, _COUNT):
            return True
        are_counts = all(to_text(rows.frame[header]).str.fullmatch(r"\d*(\.0)?").all() for header in values)
        return are_counts and self._compute_repeated_fraction(ends) < _MAX_DUPLICATE_FRACTION

    def _are_records(self, nodes: list[str], values: list[str], destination: str | None = None) -> bool:
        """Recognize records: rows without a value or, given `slot`, trips and irregular rows with no named value."""
        rows = self._read_rows()
        if not values or not self.config.slot or self.config.value_column:
            return not values
        if filter_names(values, f"{_COUNT}|{_AVERAGE}"):
            return bool(destination) and not are_on_grid(rows.times)
        if destination or not ((rows.times - rows.times[0]) % (self.config.slot * MINUTE)).any():
            return bool(destination)
        times = rows.times[rows.frame[nodes[0]] == rows.frame[nodes[0]].mode()[0]] if nodes else rows.times
        steps = np.diff(np.unique(times)) / MINUTE
        if len(steps) < _MIN_STEP_COUNT:
            return len(steps) < 2 or len(set(steps)) > 1
        median = np.median(steps)
        return bool(median < 0.9 or np.mean(np.abs(steps - median) < median / 4) < 0.6)
