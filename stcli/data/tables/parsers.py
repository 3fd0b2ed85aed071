"""Parse one frame, Parquet file, delimited text file or workbook, and find its header."""

import csv
import io
import logging
import re
import zipfile
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial, reduce
from itertools import islice, pairwise
from statistics import mode
from typing import IO, Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from stcli.data.files import File, check_zip
from stcli.data.settings import TableReaderConfig
from stcli.errors import InputError, format_truncated_list
from stcli.limits import check_memory, check_series_size

HEAD_ROW_COUNT = 500
_MIN_TIME, _MAX_TIME = np.array(["0001-01-02", "9999-12-31"], "datetime64[s]")
"""The range of Python's datetime in any zone."""
_DELIMITERS = "\t;|,"
"""In order of preference. The comma is last, as it is also a decimal mark."""
_FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,9})(\d{1,20})"[^<>]*+(?<!/)>')
_BYTES_PER_CELL = 32
SNIFFED_ROW_COUNT = 50
DATE = r"\d{1,4}[-/.年]\d\d?[-/.月]\d{1,4}|\d\d?[ -][A-Za-z]{3,9}[ ,-]+\d\d|[A-Za-z]{3,9} +\d\d?[, ].*\d{4}"
UNNAMED = re.compile(r"column \d+|Unnamed: \d+|__index_level_\d+__")
_NUMBER = re.compile(r"[+-]?(\d++[.,]?\d*|\.\d+)(e[+-]?\d+)?|nan|inf", re.IGNORECASE)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TableSource:
    """One file of a table. Its frames label columns by index, and rows by their 1-based number in the file."""

    name: str
    headers: list[str]
    head: pd.DataFrame
    read: Callable[[list[int]], pd.DataFrame]
    delimiter: str | None = None
    list_blank_lines: Callable[[], list[int]] = list
    """Lines that do not even have a delimiter."""


def open_frame(frame: pd.DataFrame, name: str, first_row: int = 1) -> TableSource:
    """Wrap a frame. An index level that has a name or holds times becomes a column."""
    headers = [str(header).strip() for header in frame.columns]
    normalized = _normalize_frame(frame, range(len(headers)), first_row)
    for level, header in enumerate(frame.index.names):
        labels = frame.index.get_level_values(level)
        labels = labels.to_timestamp() if isinstance(labels, pd.PeriodIndex) else labels
        is_time = labels.inferred_type in ("datetime64", "datetime", "date")
        if (header or is_time) and str(header or "time") not in headers:
            normalized[len(headers)] = labels.array
            headers.append(str(header or "time"))
    return TableSource(name, headers, normalized[:HEAD_ROW_COUNT], normalized.__getitem__)


def open_parquet(file: File) -> TableSource:
    """Wrap a Parquet file. The `key=value` directories of a partitioned data set become text columns."""
    from pyarrow.parquet import ParquetFile

    with file.open() as stream:
        parquet = ParquetFile(stream)
        stored = parquet.schema_arrow.names
        partition = {key: value for key, value in re.findall(r"([^/=]+)=([^/]*)/", file.name) if key not in stored}
        headers = [*stored, *partition]

        def convert_batch(batch: Any, columns: Sequence[int]) -> pd.DataFrame:
            batch.validate(full=True)  # Arrow does not validate text as it reads
            frame = batch.replace_schema_metadata().to_pandas(date_as_object=False, split_blocks=True)
            for column in columns[frame.shape[1] :]:
                frame.insert(frame.shape[1], None, unquote(partition[headers[column]]), allow_duplicates=True)
            return _normalize_frame(frame, columns)

        batch = next(parquet.iter_batches(HEAD_ROW_COUNT, use_threads=False), parquet.schema_arrow.empty_table())
        head = convert_batch(batch, range(len(headers)))

    def read_columns(columns: list[int]) -> pd.DataFrame:
        with file.open() as stream:
            parquet = ParquetFile(stream)
            check_series_size(file.name, parquet.metadata.num_rows, len(columns), "a subset of the data")
            return convert_batch(parquet.read([stored[column] for column in columns if column < len(stored)]), columns)

    return TableSource(file.name, headers, head, read_columns)


def _normalize_frame(frame: pd.DataFrame, columns: Sequence[int], first_row: int = 1) -> pd.DataFrame:
    """Label the axes as `TableSource` does, strip text, and mask times that are out of range."""
    frame = frame.set_axis(columns, axis=1).set_axis(pd.RangeIndex(first_row, first_row + len(frame)))
    for column in frame.select_dtypes("str"):
        frame[column] = frame[column].str.strip()
    for column in frame.select_dtypes(["datetime", "datetimetz"]):
        times = frame[column].to_numpy("datetime64[s]")
        frame[column] = frame[column].mask((times < _MIN_TIME) | (times > _MAX_TIME))
    return frame


def open_delimited(file: File, config: TableReaderConfig) -> TableSource:
    """Wrap a delimited text file, which Arrow parses. Every cell stays text."""
    encoding = config.encoding or file.detect_encoding()
    lines = [line.rstrip("\n") for line in islice(file.iter_lines(encoding), HEAD_ROW_COUNT)]
    delimiter = _sniff_delimiter(lines[:SNIFFED_ROW_COUNT], config.decimal)

    def split_line(line: str) -> list[str]:
        try:
            return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
        except csv.Error as error:
            raise InputError(f"{file.name} is not a table: {error}.") from error

    rows = list(map(split_line, lines))
    headers, data_start = find_header(rows[:SNIFFED_ROW_COUNT], config.header, file.name)
    head = _make_frame(islice(enumerate(rows, 1), data_start, None), len(headers))
    widths = [len(row) for row in rows[data_start:] if any(row)]
    width = max(mode(widths or [0]), len(headers))
    names = list(map(str, range(width)))
    options = arrow_csv.ReadOptions(  # with threads, Arrow does not number the rows
        use_threads=False, block_size=1 << 23, skip_rows=data_start, column_names=names, encoding=encoding
    )

    def read_columns(columns: list[int]) -> pd.DataFrame:
        if not widths and len(rows) < HEAD_ROW_COUNT:
            return head[columns]
        surplus = list(range(len(headers), width))
        frame, ragged_lines = _parse_csv(file, options, delimiter, columns + surplus)
        ragged_rows = {number: split_line(line) for number, line in ragged_lines.items()}
        too_long = [number for number, row in ragged_rows.items() if any(row[len(headers) :]) and not is_note(row)]
        too_long += frame.index[(frame[surplus] != "").any(axis=1)][:1].tolist()
        if too_long:
            raise InputError(f"{file.name}, line {min(too_long)} has more cells than the header's {len(headers)}.")
        if not ragged_rows:
            return frame[columns]
        return pd.concat([frame[columns], _make_frame(ragged_rows.items(), width)[columns]]).sort_index()

    def list_blank_lines() -> list[int]:
        return [number for number, line in enumerate(file.iter_lines(encoding), 1) if not line.strip(" \n")]

    return TableSource(file.name, headers, head, read_columns, delimiter, list_blank_lines)


def _parse_csv(file: File, options: Any, delimiter: str, columns: list[int]) -> tuple[pd.DataFrame, dict[int, str]]:
    """Return the rows that have the expected width, and the text of the others by line number."""
    ragged_lines = {}

    def skip_row(row: Any) -> str:
        ragged_lines[row.number] = row.text
        return "skip"

    types = dict.fromkeys(map(str, columns), pa.large_string())
    parsing = arrow_csv.ParseOptions(
        delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=skip_row
    )
    conversion = arrow_csv.ConvertOptions(include_columns=list(types), column_types=types)
    with file.open() as stream, arrow_csv.open_csv(stream, options, parsing, conversion) as reader:
        schema = reader.schema
        with ThreadPoolExecutor(1) as executor:
            table = pa.Table.from_batches(executor.map(partial(_trim_batch, schema), reader), schema)
    pa.default_memory_pool().release_unused()
    line_numbers = pd.RangeIndex(len(table) + len(ragged_lines)) + options.skip_rows + 1
    line_numbers = line_numbers.difference(list(ragged_lines))
    arrays = {column: pd.array(table[str(column)], "str") for column in columns}
    return pd.DataFrame(arrays, line_numbers, copy=False), ragged_lines


def _trim_batch(schema: pa.Schema, batch: pa.RecordBatch) -> pa.RecordBatch:
    columns = []
    for cells in batch.columns:
        if pc.any(pc.starts_with(cells, ' "')).as_py():  # Arrow keeps quotes that follow a space
            cells = pc.replace_substring_regex(cells, r'^ "(.*)"\s*$', r"\1")
        columns.append(pc.utf8_trim_whitespace(cells))
    return pa.record_batch(columns, schema=schema)


def _make_frame(rows: Iterable[tuple[int, list[str]]], width: int) -> pd.DataFrame:
    padded = {number: (row + [""] * width)[:width] for number, row in rows}
    return pd.DataFrame(list(padded.values()), np.fromiter(padded, int), range(width), "str")


def _sniff_delimiter(head: list[str], decimal: str | None) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    lines = [line for line in head if line.strip()]
    try:
        delimiter = sniffer.sniff("\n".join(lines[len(lines) // 2 :]), _DELIMITERS).delimiter
    except csv.Error:  # a single column, or ragged rows
        delimiter = ","
    if delimiter == ",":  # decimal commas are as regular as a delimiter, but do not occur in the header
        frequent = (char for char in _DELIMITERS if 2 * sum(char in line for line in lines) > len(lines))
        has_comma_header = bool(lines) and "," in lines[0] and all("," in line for line in lines)
        delimiter = next((char for char in frequent if char in lines[0] or not has_comma_header), delimiter)
    return "\t" if delimiter == decimal and '"' not in "".join(head) else delimiter


def open_workbook(file: File, config: TableReaderConfig) -> TableSource:
    """Wrap a sheet of an Excel or OpenDocument workbook."""
    sheet = _read_sheet(file, config.sheet)
    top_rows = sheet[:SNIFFED_ROW_COUNT].map(lambda cell: "" if pd.isna(cell) else str(cell).strip())
    headers, data_start = find_header(top_rows.to_numpy().tolist(), config.header, file.name)
    return open_frame(sheet[data_start:].infer_objects().set_axis(headers, axis=1), file.name, data_start + 1)


def _read_sheet(file: File, requested: str | None) -> pd.DataFrame:
    """Read the requested sheet, or the only visible one with at least a tenth of the largest one's cells."""
    from python_calamine import CalamineError, SheetVisibleEnum  # only workbooks need it

    try:
        with file.open() as stream, pd.ExcelFile(_load_bounded(file.name, stream), "calamine") as book:
            visible = [sheet.name for sheet in book.book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
            if requested and requested not in book.sheet_names:
                listed = format_truncated_list(book.sheet_names)
                raise InputError(f"{file.name} has no sheet {requested}. Its sheets are {listed}.")
            options = {"header": None, "dtype": object, "keep_default_na": False, "na_values": [""]}
            sheets = pd.read_excel(book, [requested] if requested else visible, **options)
    except CalamineError as error:
        raise InputError(f"{file.name} cannot be read: {error}.") from error
    max_size = max((sheet.size for sheet in sheets.values()), default=0)
    names = [name for name, sheet in sheets.items() if 10 * sheet.size >= max_size]
    if len(names) != 1:
        raise InputError(f"{file.name} has several sheets. Add -p sheet:NAME, one of {format_truncated_list(sheets)}.")
    if len(sheets) > 1:
        log.info(f"{file.name} is read from sheet:{names[0]}.")
    return sheets[names[0]]


def _load_bounded(name: str, stream: IO[bytes]) -> IO[bytes]:
    """Check a zipped workbook's sizes first, since calamine aborts the process when it runs out of memory."""
    content = io.BytesIO(stream.read())
    if zipfile.is_zipfile(content):
        check_zip(name, content)
        with zipfile.ZipFile(content) as book:
            for member in filter(re.compile(r"xl/worksheets/[^/]*\.xml").fullmatch, book.namelist()):
                with book.open(member) as sheet:
                    _check_sheet_extent(name, sheet)
    content.seek(0)
    return content


def _check_sheet_extent(name: str, sheet: IO[bytes]) -> None:
    """Check the memory for a sheet. It is allocated densely, up to its most distant cell."""
    row_count = column_count = 0
    text = b""
    while chunk := sheet.read(1 << 20):
        text = text[-200:] + chunk  # a tag may span two chunks
        cells = _FILLED_CELL.findall(text)
        row_count = max([row_count, *map(int, {number for _, number in cells})])
        for letters in {letters for letters, _ in cells}:
            column_count = max(column_count, reduce(lambda total, code: 26 * total + code - ord("@"), letters, 0))
    subject = f"A sheet of {name}, with {row_count:,} rows and {column_count:,} columns,"
    check_memory(row_count * column_count * _BYTES_PER_CELL, subject, "deleting the cells far from the table")


def find_header(rows: Sequence[Sequence[str]], has_header: bool | None, name: str) -> tuple[list[str], int]:
    """Return the column names and the index of the first data row. Without a header, columns are numbered from 0."""
    indices = [index for index, row in enumerate(rows) if any(row)]
    if not indices:
        raise InputError(f"{name} is empty.")
    indices = indices[_count_preamble_rows([rows[index] for index in indices]) :]
    row = rows[indices[0]]
    next_row = rows[indices[1]] if len(indices) > 1 else []
    if has_header is False or (has_header is None and _is_data_row(row, next_row)):
        return [str(column_index) for column_index in range(len(row))], indices[0]
    return [cell or f"column {column_index}" for column_index, cell in enumerate(row, 1)], indices[0] + 1


def is_note(row: Sequence[str]) -> bool:
    """Return whether `row` is free text: it has neither a date nor a number."""
    return not any(map(_get_cell_type, row))


def _count_preamble_rows(rows: Sequence[Sequence[str]]) -> int:
    """Count the titles and notices above the table. A notice may contain any number of delimiters."""
    width = mode(map(len, rows[::-1]))
    filled_counts = [sum(map(bool, row)) + (not row[0]) for row in rows]  # an index column has no name
    for index, (row, next_row) in enumerate(pairwise(rows)):
        is_property = len(row) == 2 and is_note(row[:1]) and not is_note(row)  # Exported,2024-02-01
        if len(next_row) == width and is_note(next_row) and (len(row) != width or is_property):
            filled_counts[: index + 1] = [0] * (index + 1)
        elif len(row) == len(next_row) == width and not is_note(next_row):
            break
    max_count = max(filled_counts)
    fullest = filled_counts.index(max_count)
    if any(cell[:1].isdigit() for cell in rows[fullest]):  # it may be data below a header with blank names
        return next(index for index, count in enumerate(filled_counts) if 2 * count > max_count)
    return fullest


def _is_data_row(row: Sequence[str], next_row: Sequence[str]) -> bool:
    """Compare the cell types with those of the next row. Distinct integers are taken for ids."""
    if len(row) == 1:
        return bool(re.match(r"[+-]?\d", row[0]))
    types = [(_get_cell_type(cell), _get_cell_type(below)) for cell, below in zip(row, next_row, strict=False) if cell]
    numbers = [cell for cell in row if _get_cell_type(cell) == "number"]
    are_ids = len(set(numbers)) == len(numbers) and all(map(str.isdigit, numbers))
    has_label = any(lower and not upper for upper, lower in types)
    return ("date", "date") in types or (bool(row[0]) and not are_ids and not has_label)


def _get_cell_type(cell: str) -> str | None:
    if re.match(DATE, cell):
        return "date"
    return "number" if _NUMBER.fullmatch(cell) else None
