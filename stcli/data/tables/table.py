"""A table that spans any number of files, and the parsing of its columns as ids and numbers."""

import logging
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import filterfalse, islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from stcli.data.files import WORKBOOK_SUFFIXES, File, list_table_files
from stcli.data.settings import TableReaderConfig
from stcli.data.tables.parsers import TableSource, open_delimited, open_frame, open_parquet, open_workbook
from stcli.errors import InputError, format_truncated_list, suggest_closest_match
from stcli.files import compute_hash

FILE_STRIDE = 10**12
"""A row's label is its number in its file, plus the file's index times this."""
MISSING_TEXT = r"(?i:|n/?a|na[nt]|null|none|<na>|#n/a|#[a-z/0]+[!?])"
_SAMPLE_SIZE = 50
_GROUPING_SPACE = "[ \u00a0\u202f'\u2019]"
_NUMBER = re.compile(rf"[+-]?(\d+|\d{{1,3}}([.,]\d{{3}}|{_GROUPING_SPACE}\d{{3}})+)?([.,]\d*)?([eE][+-]?\d+)?")
_GROUPED = r"[+-]?[1-9]\d{0,2}(?:%s\d{3})+"

log = logging.getLogger(__name__)


class EmptyTableError(InputError):
    """A table has a header and no rows."""


class Table:
    """The rows of one or more files, without blank rows. A column is typed, or text without NaN."""

    def __init__(self, sources: Sequence[TableSource], name: str, config: TableReaderConfig) -> None:
        self.sources = sources
        self.name = name
        self.config = config
        self.fallback = config
        """Its `decimal` and `date_format` apply only where the cells are ambiguous."""
        self.headers: list[str] = []
        self._source_headers = [self._register_headers(source.headers) for source in sources]

    @classmethod
    def open(cls, data: Any, config: TableReaderConfig, name: str = "The frame") -> Self:
        """Open a path, a glob or a frame."""
        if isinstance(data, pd.DataFrame):
            return cls([open_frame(data, name)], name, config)
        if not isinstance(data, str | Path):
            raise InputError(f"data must be a name, a path or a pandas frame, not a {type(data).__name__}.")
        files = list_table_files(data)
        if not files:
            raise InputError(f"{data} should be a table: CSV, TSV, Excel or Parquet.")
        return cls([_open_source(file, config) for file in files], Path(data).name, config)

    @classmethod
    def open_auxiliary(cls, data: Any, main_config: TableReaderConfig, has_header: bool | None = None) -> Self:
        """Open a file that accompanies the data. The keys of the main file do not apply to it."""
        table = cls.open(data, TableReaderConfig(missing_text=main_config.missing_text, header=has_header))
        table.fallback = main_config
        return table

    @cached_property
    def head(self) -> pd.DataFrame:
        """The first rows of each file, with all columns."""
        pairs = zip(self.sources, self._source_headers, strict=True)
        heads = [source.head.set_axis(headers, axis=1) for source, headers in pairs]
        return self._concatenate([head.loc[:, ~head.columns.duplicated()] for head in heads], self.headers)

    @property
    def header_hash(self) -> str:
        """A hash of the column names, in any order."""
        return compute_hash(sorted(self.headers))

    def read(self, headers: Sequence[str] | None = None) -> pd.DataFrame:
        """Read the columns `headers`, or all. A column is blank in the rows of a file that lacks it."""
        requested = dict.fromkeys(headers or self.headers)
        frames = []
        for source, source_headers in zip(self.sources, self._source_headers, strict=True):
            columns = [index for index, header in enumerate(source_headers) if header in requested]
            names = pd.Index([source_headers[index] for index in columns])
            if names.has_duplicates:
                raise InputError(f"{source.name} has the column {names[names.duplicated()][0]} more than once.")
            if names.empty:
                raise InputError(f"{source.name} has none of the columns {format_truncated_list(requested)}.")
            frames.append(source.read(columns).set_axis(names, axis=1))
        return self._concatenate(frames, list(requested))

    def resolve_header(self, name: str, key: str) -> str:
        """Return the header that `key` names, in any case and spacing."""
        matches = [name] if name in self.headers else self.match_headers(re.escape(normalize_name(name)))
        if len(matches) > 1:
            raise InputError(f"{self.name} has {len(matches)} columns named {name}.")
        if not matches:
            hint = suggest_closest_match(name, self.headers)
            raise InputError(f"{key}: {self.name} has no column {name}.{hint} {self.describe_headers()}")
        return matches[0]

    def resolve_key(self, key: str) -> list[str]:
        """Return the headers that the config's `key` names; none if it is unset."""
        names = getattr(self.config, key) or ()
        return [self.resolve_header(name, key) for name in ([names] if isinstance(names, str) else names)]

    def has_header(self, name: str) -> bool:
        """Return whether a column is named `name`, in any case and spacing."""
        return bool(self.match_headers(re.escape(normalize_name(name))))

    def match_headers(self, pattern: str) -> list[str]:
        """Return the headers whose normalized name matches `pattern` in full."""
        return filter_names(self.headers, pattern)

    def describe_headers(self) -> str:
        """Return a sentence that lists the columns, for an error message."""
        return f"Its columns are {format_truncated_list(self.headers, 20)}."

    def format_location(self, label: int) -> str:
        """Format a row label as its file and line."""
        index, number = divmod(int(label), FILE_STRIDE)
        return f"{self.sources[index].name}, {'line' if self.sources[index].delimiter else 'row'} {number}"

    def check_cells(self, is_valid: pd.Series | np.ndarray, column: pd.Series, problem: str) -> None:
        """Raise `InputError` with the location and content of the first invalid cell."""
        if not is_valid.all():
            index = int(np.argmin(is_valid))
            raise InputError(f"{self.format_location(column.index[index])}: {str(column.iloc[index])!r} {problem}.")

    def _concatenate(self, frames: list[pd.DataFrame], headers: list[str]) -> pd.DataFrame:
        frames = [frame.set_axis(frame.index + index * FILE_STRIDE) for index, frame in enumerate(frames)]
        frame = pd.concat(frames) if len(frames) > 1 else frames[0]
        columns = {header: self._normalize_column(frame[header]) for header in headers}
        blank_rows = np.arange(len(frame))
        for column in columns.values():
            if len(blank_rows):
                blank_rows = blank_rows[is_blank(column if len(blank_rows) == len(frame) else column.iloc[blank_rows])]
        if len(blank_rows) == len(frame):
            raise EmptyTableError(f"{self.name} has no row below its header.")
        frame = pd.DataFrame(columns, copy=False)
        return frame.drop(frame.index[blank_rows]) if len(blank_rows) else frame

    def _normalize_column(self, column: pd.Series) -> pd.Series:
        if column.dtype.kind in "biufmM":
            return column
        text = to_text(column)
        return text.mask(text.isin(self.config.missing_text), "NaN") if self.config.missing_text else text

    def _register_headers(self, headers: list[str]) -> list[str]:
        """Add a file's headers, and return them as earlier files spelled them."""

        def fold_header(header: str) -> str:
            return re.sub(r"[\s_]+", "", header).casefold()  # punctuation distinguishes the ids 1.1 and 11

        headers = [unicodedata.normalize("NFC", header) for header in headers]
        known = set(self.headers)
        spellings = {fold_header(header): header for header in known - set(headers)}
        headers = [header if header in known else spellings.get(fold_header(header), header) for header in headers]
        self.headers = list(dict.fromkeys(self.headers + headers))
        return headers


def normalize_name(header: object) -> str:
    """Remove the case, spaces and punctuation of a column name."""
    return re.sub(r"[\W_]+", "", str(header)).casefold()


def filter_names(headers: Sequence[str], pattern: str) -> list[str]:
    """Return the `headers` whose normalized name matches `pattern` in full."""
    return [header for header in headers if re.fullmatch(pattern, normalize_name(header))]


def to_text(column: pd.Series) -> pd.Series:
    """Convert a column to stripped text, with empty strings for missing cells."""
    try:
        text = column if column.dtype == "str" else column.astype("str").str.strip()
    except UnicodeDecodeError:  # binary cells, such as GeoParquet's geometries
        text = column.map(repr, na_action="ignore").astype("str")
    return text.fillna("") if text.hasnans else text


def is_blank(column: pd.Series) -> np.ndarray:
    """Return a mask of the empty cells."""
    return (column == "" if column.dtype == "str" else column.isna()).to_numpy()


def _open_source(file: File, config: TableReaderConfig) -> TableSource:
    if file.suffix in WORKBOOK_SUFFIXES:
        return open_workbook(file, config)
    return open_parquet(file) if file.suffix == ".parquet" else open_delimited(file, config)


def factorize(column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Return each cell's code, and the first cell of each distinct value with its row label."""
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    return codes, column.iloc[np.searchsorted(np.maximum.accumulate(codes), np.arange(len(distinct)))]


def to_ids(column: pd.Series) -> pd.Series:
    """Convert to ids. 007 is kept, but 12.0 becomes 12: exports write integers so in a column with missing values."""
    return to_text(column).str.normalize("NFC").str.replace(r"^(\d+)\.0$", r"\1", regex=True)


def parse_ids(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's code, and the ids in natural order: 9 before 10."""
    codes, distinct = factorize(column)
    ids, inverse = np.unique(to_ids(distinct).to_numpy(str), return_inverse=True)
    order = np.lexsort((ids, np.strings.str_len(ids)))
    return np.argsort(order).astype(np.int32)[inverse][codes], ids[order]


def fold_ids(ids: np.ndarray) -> pd.Series:
    """Normalize the case, spacing and Unicode form of `ids`."""
    return pd.Series(ids, dtype="str").str.normalize("NFKC").str.casefold().str.replace(r"\s+|\.$", "", regex=True)


def merge_id_variants(codes: np.ndarray, ids: np.ndarray, times: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Merge ids that differ only in case or spacing, unless they often have rows at the same `times`."""
    folded = fold_ids(ids)
    if folded.is_unique:
        return codes, ids
    row_counts = pd.Series(np.bincount(codes))
    targets = np.array(row_counts.groupby(folded).transform("idxmax"))
    is_variant = targets != np.arange(len(ids))
    if times is not None:
        rows = pd.DataFrame({"time": times, "code": codes, "target": targets[codes]}).drop_duplicates()
        is_variant &= rows.duplicated(["time", "target"], keep=False).groupby(rows["code"]).mean().to_numpy() < 0.5
    if is_variant.any():
        log.info(f"Merged with the most frequent spelling of the same id: {format_truncated_list(ids[is_variant])}")
    new_codes = np.cumsum(~is_variant, dtype=np.int32) - 1
    return np.where(is_variant, new_codes[targets], new_codes)[codes], ids[~is_variant]


def drop_missing(column: pd.Series) -> pd.Series:
    """Return the cells that do not mark a missing value."""
    return column[~column.str.fullmatch(MISSING_TEXT)] if column.dtype == "str" else column.dropna()


def is_numeric(column: pd.Series) -> bool:
    """Return whether at least half of the first observed cells are numbers, in any notation; true if there is none."""
    if column.dtype != "str":
        return column.dtype.kind in "biuf"
    head = column.array[: 10 * _SAMPLE_SIZE].to_numpy(na_value="")  # faster than pandas for thousands of columns
    cells = list(islice(filterfalse(re.compile(MISSING_TEXT).fullmatch, head), _SAMPLE_SIZE))
    return 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) >= len(cells)


def parse_values(frame: pd.DataFrame, table: Table, dtype: type = np.float32, decimal: str | None = None) -> np.ndarray:
    """Return a (row, column) array with NaN for missing values. All text columns share one decimal mark."""
    values: np.ndarray = np.full(frame.shape[::-1], np.nan, dtype)
    is_text = np.array([column_type.kind not in "biuf" for column_type in frame.dtypes], bool)
    with np.errstate(over="ignore"):  # infinite values are rejected later, by node and time
        values[~is_text] = frame.loc[:, ~is_text].to_numpy(dtype, na_value=np.nan).T
        if is_text.any():
            codes, distinct = factorize(pd.concat([to_text(column) for _, column in frame.loc[:, is_text].items()]))
            numbers = np.full(len(distinct), np.nan, values.dtype)
            is_observed = ~distinct.str.fullmatch(MISSING_TEXT).to_numpy()
            hint = ". If it marks a missing value, set missing_text"
            numbers[is_observed] = parse_numbers(distinct[is_observed], table, decimal, hint)
            values[is_text] = numbers[codes].reshape(is_text.sum(), -1)
    return np.ascontiguousarray(values.T)


def parse_numbers(column: pd.Series, table: Table, decimal: str | None = None, hint: str = "") -> np.ndarray:
    """Return float64 numbers. Raises `InputError` for any other cell."""
    if column.dtype != "str":
        return column.to_numpy(np.float64, na_value=np.nan)
    column = column.str.replace("\u2212", "-", regex=False)  # the typographic minus
    is_spaced = column.str.match(_GROUPED % _GROUPING_SPACE)
    if is_spaced.any():
        column = column.mask(is_spaced, column.str.replace(_GROUPING_SPACE, "", regex=True))
    decimal = decimal or table.config.decimal or _infer_decimal_mark(column, table)
    grouping = "." if decimal == "," else ","
    has_grouping = column.str.contains(grouping, regex=False)
    if has_grouping.any():
        is_grouped = column.str.match(_GROUPED % re.escape(grouping) + r"(?:\D|$)")
        table.check_cells(is_grouped | ~has_grouping, column, "has the other decimal mark")
    text = column.str.replace(grouping, "", regex=False).str.replace(",", ".", regex=False)
    with suppress(ValueError):
        numbers = text.astype("float64[pyarrow]").to_numpy(np.float64, na_value=np.nan)
        if np.isfinite(numbers).all():
            return numbers
    text = text.str.normalize("NFKC")  # full-width digits
    table.check_cells(np.isfinite(pd.to_numeric(text, errors="coerce")), column, f"is not a finite number{hint}")
    return text.astype(np.float64).to_numpy()  # unlike to_numeric, this rounds exactly


def _infer_decimal_mark(column: pd.Series, table: Table) -> str:
    """Return the mark that some number shows to be decimal. Raises `InputError` if all could be grouped thousands."""
    marked = {mark: column[column.str.contains(mark, regex=False)] for mark in ",."}
    for mark, other in (",.", ".,"):
        if not marked[mark].str.fullmatch(_GROUPED % re.escape(mark) + rf"(?:{re.escape(other)}\d*)?").all():
            return mark
    for mark, other in (",.", ".,"):
        if marked[mark].str.contains(f"{re.escape(mark)}.*[.,]").any():
            return other
    # Three decimals throughout are a number format, but not beside small integers, nor where semicolons delimit.
    integers = column[column.str.fullmatch(r"[+-]?\d+")]
    may_group = (len(integers) or table.sources[0].delimiter == ";") and not integers.str.contains(r"\d{4}").any()
    ambiguous = marked["."] if may_group and marked[","].empty else marked[","]
    if len(ambiguous) and not table.fallback.decimal:
        raise InputError(
            f"{table.format_location(ambiguous.index[0])}: the mark in {ambiguous.iloc[0]} may separate decimals or "
            "thousands. Set the decimal mark by -p decimal:, or -p decimal:."
        )
    return (len(ambiguous) and table.fallback.decimal) or "."
