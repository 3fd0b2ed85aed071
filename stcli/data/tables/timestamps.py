"""Parse columns as timestamps. Dates and times of day are parsed separately, as each has few distinct values."""

import logging
import re
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import tzinfo
from functools import reduce
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from stcli.data.tables.table import Table, factorize, is_numeric, parse_numbers, to_text
from stcli.errors import InputError

TIME_OF_DAY = (
    r"(?i)^(?:h[er]?|hour)?[ _(]?(\d\d?)(?:[:h]([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?|[.,]0+)? ?([ap]m)?"
    r"(?:[h时時시)]|uhr)?(?: ?(?:[-\u2013~]|to) ?(\d\d?)[\d:]* ?([ap]m)?\D{0,3})?$"
)
"""Groups: hour, minute, second and am or pm; then the hour and am or pm of the end of a span."""
_COMPACT = r"(19|20)\d\d(0[1-9]|1[012])(0[1-9]|[12]\d|3[01])(\d\d){0,3}"
_TIMESTAMP = r"^(?P<date>[^:]*?)[ T,]+(?P<time>\d\d?:\d\d[\d:.,]* ?(?:[AaPp][Mm])?) ?(?P<offset>Z|UTC|GMT|[+-][\d:]+)?$"
_OFFSET_SUFFIX = r"(?:Z|\+[\d:]+|:\d\d:[\d.]+ ?-[\d:]+)$"
"""Without seconds, a minus begins the end of a span."""
_TIME_FORMAT_SUFFIX = r"[ T,]+%[HI]:%M(:%S([.,]%f)?)?( ?%p)?( ?%z|Z)?$"
_UNAMBIGUOUS_FORMATS = ["%Y-%m-%d", "%Y年%m月%d日", "%d-%b-%y", "%d %b %y"]
_EPOCHS = {"unix": ("1970-01-01", 1e6), "unix_ms": ("1970-01-01", 1e3), "excel": ("1899-12-30", 86400e6)}
"""The origin, and the microseconds in a unit."""
_CHUNK_SIZE = 1 << 18

log = logging.getLogger(__name__)


class Timestamps(NamedTuple):
    """Parsed times, with their UTC offsets if they have any."""

    written: np.ndarray
    """datetime64[us], without the offset."""
    offsets: np.ndarray | None = None
    """From UTC; NaT where a timestamp has none."""
    zone: str | None = None
    date_format: str | None = None
    """The inferred format, if the order of its fields could be ambiguous in another file."""

    def to_utc(self, zone: str | None) -> np.ndarray:
        """Take times without an offset as local to `zone`, and a repeated hour as its first occurrence."""
        times = self.written
        if zone:
            index = pd.DatetimeIndex(times).tz_localize(zone, np.ones(len(times), bool), pd.Timedelta(hours=1))
            times = index.tz_convert(None).to_numpy()
        return times if self.offsets is None else np.where(np.isnat(self.offsets), times, self.written - self.offsets)

    def to_local(self, zone: str | tzinfo | None) -> np.ndarray:
        """Convert the times that have an offset to `zone`. The others are returned as written."""
        if self.offsets is None or zone is None:
            return self.written
        return np.where(np.isnat(self.offsets), self.written, convert_from_utc(self.written - self.offsets, zone))


def convert_from_utc(times: np.ndarray, zone: str | tzinfo) -> np.ndarray:
    """Convert UTC `times` to naive local times in `zone`."""
    return pd.DatetimeIndex(times, tz="UTC").tz_convert(zone).tz_localize(None).to_numpy()


def has_plain_numbers(column: pd.Series) -> bool:
    """Return whether `column` holds numbers other than compact dates such as 20240131."""
    return is_numeric(column) and not to_text(column[:1000]).str.fullmatch(_COMPACT).all()


def are_serial_dates(numbers: np.ndarray) -> bool:
    """Return whether all `numbers` are a spreadsheet's serial dates from 1990 to 2050."""
    return bool(((numbers >= 32874) & (numbers < 55154)).all())


def parse_timestamps(frame: pd.DataFrame, table: Table) -> Timestamps:
    """Parse one column; a date and a time of day; or a year, a month, a day and an optional time of day."""
    columns = [column for _, column in frame.items()]
    date_format = None if table.config.date_format == "number" else table.config.date_format
    try:
        return _parse_columns(columns, date_format, table)
    except InputError:
        if table.fallback.date_format and not date_format:
            with suppress(InputError):
                return _parse_columns(columns, table.fallback.date_format, table)
        raise


def parse_times_of_day(column: pd.Series, table: Table, max_hour: int = 47) -> np.ndarray:
    """Parse 7, 7:30, 07:30:15.5, 7 PM or 07:00-08:00. A service day may run past 24:00, as in GTFS."""
    if column.dtype.kind == "m":
        table.check_cells(column.notna(), column, "is no time of day")
        return column.to_numpy().astype("timedelta64[us]")
    codes, distinct = factorize(column)
    fields = to_text(distinct).str.lower().str.replace(",", ".").str.extract(TIME_OF_DAY)
    hours, minutes, seconds, end_hours = (fields[group].astype(float) for group in (0, 1, 2, 4))
    table.check_cells(hours <= np.where(fields[3].isna(), max_hour, 12), distinct, "is no time of day")
    if minutes.isna().all() and end_hours.isna().all() and (hours.min(), hours.max()) == (1, 24):
        log.info(f"The hours of {table.name} run from 1 to 24, so hour 1 is taken to begin at midnight.")
        hours -= 1
    span_starts = (end_hours % 12 + 12 * (fields[5] == "pm") - (end_hours - hours) % 12) % 24  # 11:00-12:00PM
    hours = hours.where(fields[5].isna(), span_starts).where(fields[3].isna(), hours % 12 + 12 * (fields[3] == "pm"))
    total_seconds = 3600 * hours + 60 * minutes.fillna(0) + seconds.fillna(0)
    return np.round(total_seconds.to_numpy() * 1e6).astype("timedelta64[us]")[codes]


def _parse_columns(columns: list[pd.Series], full_format: str | None, table: Table) -> Timestamps:
    date_format = full_format and re.sub(_TIME_FORMAT_SUFFIX, "", full_format)
    if date_format and re.search("%[HI]", date_format) and columns[0].dtype.kind != "M":
        return _parse_dates(to_text(_join_columns(columns)), full_format, table)
    if len(columns) not in (2, 4) or to_text(columns[-1][:1]).str.contains(_OFFSET_SUFFIX).any():
        return _parse_column(_join_columns(columns), date_format, table)
    dates = _parse_column(_join_columns(columns[:-1]), date_format, table)
    written = dates.written.astype("datetime64[D]") + parse_times_of_day(columns[-1], table)
    return Timestamps(written, date_format=dates.date_format)


def _join_columns(columns: Sequence[pd.Series]) -> pd.Series:
    return reduce(lambda left, right: to_text(left) + " " + to_text(right), columns)


def _parse_column(column: pd.Series, date_format: str | None, table: Table) -> Timestamps:
    if column.dtype.kind == "M":
        table.check_cells(column.notna(), column, "is no time")
        times = pd.DatetimeIndex(column).as_unit("us")
        written = times.tz_localize(None).to_numpy()
        offsets = None if times.tz is None else written - times.tz_convert(None).to_numpy()
        return Timestamps(written, offsets, str(times.tz) if "/" in str(times.tz) else None)
    if date_format in _EPOCHS or (not date_format and has_plain_numbers(column)):
        return _parse_numeric(column, date_format, table)
    text = to_text(column)
    if not date_format:
        with suppress(ValueError):
            return Timestamps(pc.cast(pa.array(text), pa.timestamp("us")).to_numpy(zero_copy_only=False))
    (date_codes, date_cells), (time_codes, time_cells) = _factorize_halves(text)
    if not all(cells.str.match(f"{_TIMESTAMP}|^[^:]*$").all() for cells in (date_cells, time_cells)):
        date_codes, date_cells = time_codes, time_cells = factorize(text)  # the time of day is not at the end
    dates = _parse_dates(date_cells.str.extract(_TIMESTAMP)["date"].fillna(date_cells), date_format, table)
    if dates.offsets is not None:
        return Timestamps(dates.written[date_codes], dates.offsets[date_codes])
    fields = time_cells.str.extract(_TIMESTAMP)
    written = dates.written[date_codes] + parse_times_of_day(fields["time"].fillna("0"), table, 24)[time_codes]
    offsets = None if fields["offset"].isna().all() else _parse_offsets(fields["offset"], table)[time_codes]
    return Timestamps(written, offsets, date_format=dates.date_format)


def _factorize_halves(text: pd.Series) -> list[tuple[np.ndarray, pd.Series]]:
    """Factorize by date and hour, and by time of day. Splitting at the first colon is much faster than a regex."""

    def encode_halves(start: int) -> list[pa.Array]:
        chunk = pa.chunked_array(pa.array(text.iloc[start : start + _CHUNK_SIZE] + ":")).combine_chunks()
        halves = pc.split_pattern(chunk, ":", max_splits=1)
        return [pc.list_element(halves, index).dictionary_encode() for index in (0, 1)]

    with ThreadPoolExecutor(2) as executor:
        chunks = zip(*executor.map(encode_halves, range(0, len(text), _CHUNK_SIZE)), strict=True)
    prefixes, suffixes = (pa.chunked_array(half).combine_chunks() for half in chunks)
    pa.default_memory_pool().release_unused()
    hour_codes, hours = pd.factorize(prefixes.dictionary.to_pandas().str[-2:])
    time_keys = hour_codes[prefixes.indices] + len(hours) * suffixes.indices.to_numpy().astype(np.int64)

    def factorize_keys(keys: np.ndarray) -> tuple[np.ndarray, pd.Series]:
        codes, distinct = factorize(pd.Series(keys, copy=False))
        rows = distinct.index.to_numpy()  # `text.iloc` would copy the whole column
        first_halves, second_halves = (half.take(rows).dictionary_decode().to_pandas() for half in (prefixes, suffixes))
        return codes.astype(np.int32), (first_halves + ":" + second_halves).str[:-1].set_axis(text.index[rows])

    return [factorize_keys(prefixes.indices.to_numpy()), factorize_keys(time_keys)]


def _parse_numeric(column: pd.Series, epoch: str | None, table: Table) -> Timestamps:
    """Parse Unix times, serial dates, or slot numbers that count from `start`."""
    numbers = parse_numbers(column, table)
    if epoch is None and are_serial_dates(numbers):
        epoch = "excel"
    elif epoch is None:
        start = table.config.start
        slot = getattr(table.config, "slot", None)
        if start and slot and (np.abs(numbers) < 1e8).all() and not (numbers % 1).any():
            minutes = ((numbers - numbers.min()) * slot).astype("timedelta64[m]")
            return Timestamps(np.datetime64(start.replace(tzinfo=None), "us") + minutes)
        epoch = "unix_ms" if numbers[0] > 1e11 else "unix"
        seconds = numbers * (_EPOCHS[epoch][1] / 1e6)
        hint = "If it numbers the slots, add -p start:2024-01-01,slot:1h; otherwise set date_format, such as excel"
        table.check_cells((seconds > 6e8) & (seconds < 4e9), column, f"is no time. {hint}")
    origin, unit = _EPOCHS[epoch]
    table.check_cells(np.abs(numbers) < 1e17 / unit, column, f"does not fit date_format:{epoch}")
    tick = 1e6 if epoch == "excel" else 1e3  # serial dates rarely resolve less than a second
    written = np.datetime64(origin, "us") + (np.round(numbers * unit / tick) * tick).astype("timedelta64[us]")
    return Timestamps(written, None if epoch == "excel" else np.zeros(len(written), "timedelta64[us]"))


def _parse_dates(column: pd.Series, date_format: str | None, table: Table) -> Timestamps:
    """Parse by `date_format`, or by the only order of fields that fits. A format with an offset gives UTC."""
    if date_format and "%d" in date_format and not re.search("%[YyGcx]", date_format):
        return _parse_dates(_prepend_years(column, date_format, table), f"%Y {date_format}", table)
    codes, cells = factorize(column)
    orders = [[date_format, "%Y-%m-%d"]] if date_format else _guess_formats(cells)
    results = sorted(((_apply_formats(cells, order), order) for order in orders), key=lambda pair: pair[0].isna().sum())
    problem = f"does not fit date_format:{date_format}" if date_format else "is no time. For dates, set date_format"
    table.check_cells(results[0][0].notna(), cells, problem)
    # A two-digit day that is read as the year stretches a few days over decades.
    complete = [result for result in results if result[0].notna().all()]
    max_span = max(3 * min(np.ptp(result[0].to_numpy()) for result in complete), np.timedelta64(364, "D"))
    (dates, formats), *alternatives = [result for result in complete if np.ptp(result[0].to_numpy()) <= max_span]
    for alternative, _ in alternatives:
        hint = "Set date_format, such as %d/%m/%Y or %m/%d/%Y"
        table.check_cells(dates == alternative, cells, f"may have the day or the month first. {hint}")
    is_ordered = len(orders) > 1 and not alternatives and _apply_formats(cells, formats[:1]).notna().all()
    offsets = np.zeros(len(codes), "timedelta64[us]") if "%z" in "".join(formats).lower() else None
    return Timestamps(dates.to_numpy()[codes], offsets, date_format=formats[0] if is_ordered else None)


def _apply_formats(cells: pd.Series, formats: Sequence[str]) -> pd.Series:
    """Parse each cell by the first format that fits it; NaT if none does."""
    cells = cells.mask(cells.isin(["now", "today"]))  # pandas would give them the current time
    try:
        attempts = [pd.to_datetime(cells, format=spec, utc=True, errors="coerce").dt.as_unit("us") for spec in formats]
    except (ValueError, re.error) as error:
        raise InputError(f"date_format:{formats[0]} is not valid: {error}.") from error
    return reduce(pd.Series.fillna, attempts).dt.tz_localize(None)


def _guess_formats(cells: pd.Series) -> list[list[str]]:
    """Return a list of formats for each possible order of day, month and year."""
    patterns = cells.str.replace(r"\d", "0", regex=True).str.replace("[A-Za-z]", "a", regex=True)
    examples = cells[~patterns.duplicated(keep="first") | ~patterns.duplicated(keep="last")][:40]
    numeric = examples.str.extract(r"^\d\d?([-/.])\d\d?\1(\d\d|\d{4})$").dropna()
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        guesses = {guess_datetime_format(text, dayfirst=order) or "" for text in examples for order in (False, True)}
    for separator, year in numeric.drop_duplicates().to_numpy():
        fields = ("dmY", "mdY") if len(year) == 4 else ("dmy", "mdy", "ymd")
        guesses |= {separator.join(f"%{field}" for field in order) for order in fields}
    usable = sorted(guess for guess in guesses if re.search("%[Yy]", guess) and re.match("(?!%Y.?%d).*%d", guess))
    orders = [[guess for guess in usable if re.match(first, guess)] for first in ("[^m]*%d.*%m", "%m", "%y")]
    unambiguous = [guess for guess in usable if not any(guess in order for order in orders)] + _UNAMBIGUOUS_FORMATS
    return [order + unambiguous for order in orders if order] or [unambiguous]


def _prepend_years(column: pd.Series, date_format: str, table: Table) -> pd.Series:
    """Count the years from that of `start`, and advance at each wrap from the end of a year to its beginning."""
    start = table.fallback.start
    if start is None:
        raise InputError(f"The dates of {table.name} have no year. State the first one, such as -p start:2024-04-01.")
    days = _apply_formats("2000 " + column, [f"%Y {date_format}"]).dt.day_of_year.ffill().fillna(1).to_numpy()
    wraps = np.cumsum(np.round(np.diff(days, prepend=start.timetuple().tm_yday) / -366).astype(int))
    return pd.Series(start.year + wraps, column.index).astype("str") + " " + column


def _parse_offsets(column: pd.Series, table: Table) -> np.ndarray:
    fields = column.str.replace("^[A-Z]+$", "+0", regex=True).str.extract(r"^([+-])(\d\d?):?(\d\d)?$")
    table.check_cells(fields[1].notna() | column.isna(), column, "is no offset from UTC")
    minutes = np.where(fields[0] == "-", -1, 1) * (60 * fields[1].astype(float) + fields[2].astype(float).fillna(0))
    return pd.to_timedelta(minutes, "min").to_numpy().astype("timedelta64[us]")
