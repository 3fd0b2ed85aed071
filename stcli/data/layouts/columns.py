"""Infer the roles of columns from their names and cells: time, node, coordinates, covariates and derived columns."""

import logging
import re
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from stcli.data.layouts.rows import TOTAL, TimedRows
from stcli.data.series import Nodes
from stcli.data.settings import SeriesReaderConfig
from stcli.data.tables.parsers import DATE, UNNAMED
from stcli.data.tables.table import MISSING_TEXT, Table, drop_missing, is_numeric, normalize_name, parse_values, to_text
from stcli.errors import InputError, format_truncated_list

ORIGIN = "(?:start(?:ed)?|origin|from|pickup|pu|departure|source|begin|checkout)"
DESTINATION = "(?:end(?:ed)?|destination|dest|to|dropoff|do|arrival|return|target|finish)"
NODE = (
    "(?:node|station(?:complex)?|sensor|stop|site|location|detector|counter|entity|zone|link|segment|cell|area|"
    "region|geo)"
)
ID = "(?:id|code|no|nr|number)"
LATITUDE = "lat(?:itude)?"
LONGITUDE = "(?:lng|lon|long|longitude)"
_COORDINATE_SAMPLE_SIZE = 200_000
_QUALIFIER = r"(?:is|of|min|max|mean|avg|average|high|low|air|rel|relative|total|all|code|[a-z]|mm|cm|deg|hpa|\d+)"
_WEATHER = (
    r"(?:a?temp|temp[eé]rat\w+|hum|humid\w*|rain(?:fall)?|precip\w*|prcp|snow(?:fall| depth)?|pressure|visibility|"
    r"wind(?: ?speed| dir\w*)?|dew ?point|solar radiation|clouds?(?: cover)?|weather\w*|niederschlag|regen|"
    r"[气氣]?[温溫]度?|湿度|降水量?)"
)
_CALENDAR = r"(?:year|yr|mo?nth|week|day|week ?(?:day|end)|dow|hour|hr|minute|season|quarter|holiday|work(?:ing)? ?day)"
_WEATHER_NAME = re.compile(rf"(?:{_QUALIFIER} )*(?:{_WEATHER} )+(?:{_QUALIFIER} )*")
_DERIVED_NAME = re.compile(
    rf"(?:is )?(?:{_CALENDAR} (?:of )?)+|(?:{TOTAL}|lat|latitude|lng|lon|longitude|capacity) |status .*|"
    r".*\b(?:status|flag|quality|observed|imputed) "
)
_COVARIATE_CELL = rf"[-+]?[\d.,]+|T|{MISSING_TEXT}"
_MIN_ROW_COUNT = 20
"""The rows that are needed to classify a column by its content."""
_MAX_WEATHER_COLUMNS = 12

log = logging.getLogger(__name__)


def find_time_columns(table: Table, has_start: bool = False) -> list[str]:
    """Return the timestamp's columns, or none. With `has_start`, a name such as Times Square is no evidence."""
    if table.config.time_column:
        return table.resolve_key("time_column")
    dated = [name for name, cells in table.head.items() if _matches_most_cells(cells, DATE) or cells.dtype.kind == "M"]
    ignored = _list_other_end(table) if len(dated) > 1 else []
    dated = [header for header in dated if header not in ignored]
    hours = table.match_headers("hour(?:of)?(?:day)?|hr|time(?:ofday)?")
    if len(dated) == 1 and not _has_time_of_day(table.head[dated[0]]):
        time_like = [header for header, cells in table.head.items() if _matches_most_cells(cells, r"^\(?\d\d?:\d\d")]
        tiers = [[header for header in tier if header not in dated + ignored] for tier in (hours, time_like)]
        hour = select_column(table, tiers, "time of day", "time_column:[DATE,HOUR]")
        if hour:
            return [*dated, hour]
    fields = [header for field in ("year", "month", "day") for header in table.match_headers(field)]
    if not dated and len(fields) == 3:
        return fields + hours[:1]
    exact = table.match_headers("times?|timestamp|datetime|date|ds" + "|t" * (not dated))
    named = [header for header in table.match_headers(".*(?:time|date).*") if header in dated or not has_start]
    for candidates in (exact, [header for header in named if header in dated], dated, named):
        if len(candidates) == 1:
            return candidates
    select_column(table, [dated, named], "times", "time_column:NAME, or time_column:[DATE,TIME] for two")
    return []


def rank_node_columns(table: Table, side: str, candidates: Container[str]) -> list[list[str]]:
    """Return the `candidates` that name a node, in tiers of decreasing confidence. `side` matches their prefix."""
    patterns = (f"{side}{NODE}{ID}|unique{ID}", f"{side}{NODE}", f"{side}{NODE}name", f"{side}{ID}?")
    return [[header for header in table.match_headers(pattern) if header in candidates] for pattern in patterns]


def find_related_column(table: Table, node_column: str, attribute: str) -> str | None:
    """Return the column with an attribute of the node: Start Station Latitude for Start Station ID."""
    for pattern in (f"{DESTINATION if _is_destination(node_column) else ORIGIN}{NODE}?", f"{NODE}?"):
        matches = table.match_headers(pattern + attribute)
        if len(matches) == 1:
            return matches[0]
    return None


def find_record_id_column(table: Table, time_columns: list[str], used: list[str]) -> str | None:
    """Find a column that is named as an id, and in which no value occurs at two times."""
    for header in table.match_headers(f".*(?:{ID}|key)"):
        if header not in used + time_columns:
            ids = table.head[[header, *time_columns]].drop_duplicates()[header]
            if len(ids) > 1 and ids.is_unique:
                return header
    return None


def is_row_number(column: pd.Series) -> bool:
    """Return whether `column` is an index: unnamed or named as one, with distinct integers."""
    header = str(column.name)
    has_index_name = re.fullmatch("index|(?:row|record|ext|dyna|rel)?id|row|", normalize_name(header))
    if not (has_index_name or UNNAMED.fullmatch(header)):
        return False
    return bool(to_text(column).str.fullmatch(r"\d*").all()) and (drop_missing(column).empty or column.is_unique)


def list_other_columns(frame: pd.DataFrame, used: Container[str | None]) -> list[str]:
    """List the columns that are neither `used` nor row numbers."""
    return [header for header, column in frame.items() if header not in used and not is_row_number(column)]


def select_column(table: Table, tiers: Iterable[Sequence[str]], role: str, key: str | None = None) -> str | None:
    """Return the only candidate of the first tier that has any. Raises `InputError` if it has several."""
    candidates = next(filter(None, tiers), [])
    if len(candidates) > 1:
        hint = f"Add -p {key}" if key else "Leave only that one in the file"
        names = format_truncated_list(candidates, 20)
        raise InputError(f"The column of {role} in {table.name} is ambiguous. {hint}. The candidates are {names}.")
    return candidates[0] if candidates else None


def _is_destination(node_column: str) -> bool:
    return bool(re.fullmatch(f"{DESTINATION}{NODE}?(?:{ID}|name)?", normalize_name(node_column)))


def _list_other_end(table: Table) -> list[str]:
    """List the time columns of the trip's end that is not counted: its end, unless the nodes are destinations."""
    suffix = "(?:at|on|date|time|datetime|timestamp)*"
    starts, ends = (table.match_headers(f".{{0,4}}{side}{suffix}") for side in (ORIGIN, f"(?:{DESTINATION}|stop)"))
    counts_arrivals = _is_destination(str(getattr(table.config, "node_column", "")))
    return (starts if counts_arrivals else ends) if starts and ends else []


def _matches_most_cells(column: pd.Series, pattern: str) -> bool:
    cells = [cell for cell in column.array[:20].to_numpy() if isinstance(cell, str) and cell]
    return 2 * sum(bool(re.search(pattern, cell)) for cell in cells) > len(cells)


def _has_time_of_day(column: pd.Series) -> bool:
    midnight = r"[ T]0?0:00(:00)?\S*$| 12:00(:00)? AM$"
    return bool(to_text(column).str.replace(midnight, "", regex=True).str.contains(r"\d:\d").any())


class NodeMetadataColumns(NamedTuple):
    """The columns that hold the nodes' names and coordinates."""

    name: str | None = None
    latitude: str | None = None
    longitude: str | None = None

    @classmethod
    def find(cls, table: Table, node_columns: list[str], config: SeriesReaderConfig | None) -> Self:
        """Find the columns that `config` names, or those related to the node column."""

        def find_column(key: str, pattern: str) -> str | None:
            stated = getattr(config, key, None)
            return table.resolve_header(stated, key) if stated else find_related_column(table, node_columns[0], pattern)

        if not node_columns:
            return cls()
        coordinates = (find_column("lat_column", LATITUDE), find_column("lng_column", LONGITUDE))
        name = find_related_column(table, node_columns[0], "name") if len(node_columns) == 1 else None
        return cls(name, *coordinates) if all(coordinates) else cls(name)

    def read_nodes(self, frame: pd.DataFrame, codes: np.ndarray, ids: np.ndarray, table: Table) -> Nodes:
        """Give each node its last name, and the median coordinates of its last row and an even sample of the rest."""
        last_rows = np.zeros(len(ids), int)
        last_rows[codes] = np.arange(len(codes))
        nodes = Nodes.from_ids(ids)
        if self.name:
            names = to_text(frame[self.name].iloc[last_rows]).to_numpy(str)
            nodes = replace(nodes, names=np.where(names == "", ids, names))
        if self.latitude:
            rows = np.union1d(last_rows, np.arange(0, len(codes), 1 + len(codes) // _COORDINATE_SAMPLE_SIZE))
            degrees = _parse_degrees(frame[[self.latitude, self.longitude]].iloc[rows], table)
            nodes = replace(nodes, coordinates=pd.DataFrame(degrees).groupby(codes[rows]).median().to_numpy())
        return nodes


def _parse_degrees(frame: pd.DataFrame, table: Table) -> np.ndarray:
    """Return (row, 2). A comma can only be a decimal mark here, and exports write 0, 0 for an unknown location."""
    degrees = parse_values(frame.apply(lambda column: to_text(column).str.replace(",", ".")), table, np.float64, ".")
    for index, (limit, name) in enumerate([(90, "latitude"), (180, "longitude")]):
        table.check_cells(~(np.abs(degrees[:, index]) > limit), frame.iloc[:, index], f"is no {name} in degrees")
    return np.where((degrees == 0).all(1, keepdims=True), np.nan, degrees)


class WideColumns(NamedTuple):
    """The columns of a wide table by role, and the values of its nodes."""

    nodes: list[str]
    values: np.ndarray
    """(row, node)."""
    covariates: list[str]
    ignored: list[str]


def classify_columns(rows: TimedRows, stated_nodes: list[str], config: SeriesReaderConfig) -> WideColumns:
    """Separate nodes from covariates, totals, flags and calendar fields, unless a key lists the columns."""
    table = rows.table
    covariates = table.resolve_key("covariate_columns")
    ignored = table.resolve_key("ignore_columns")
    nodes = stated_nodes or list_numeric_columns(rows.frame.drop(columns=covariates + ignored, errors="ignore"), table)
    if stated_nodes or config.ignore_columns is not None:
        return WideColumns(nodes, parse_values(rows.frame[nodes], table), covariates, ignored)

    words = {header: _split_words(header) for header in nodes}
    ignored = [header for header in nodes if _DERIVED_NAME.fullmatch(words[header]) or re.match("[#%] ", header)]
    ignored = ignored if len(ignored) < len(nodes) else []
    weather = [header for header in nodes if _WEATHER_NAME.fullmatch(words[header])]
    weather = weather if len(weather + ignored) < len(nodes) else []
    nodes = [header for header in nodes if header not in ignored and header not in weather]
    values = parse_values(rows.frame[nodes], table)
    if len(values) >= _MIN_ROW_COUNT and len(nodes) > 1:
        is_derived = _find_derived_columns(values, rows.times)
        if is_derived.any():
            ignored += np.array(nodes)[is_derived].tolist()
            nodes = np.array(nodes)[~is_derived].tolist()
            values = values[:, ~is_derived]
        _check_single_quantity(_sample_rows(values), np.array(nodes), ignored + weather, table.name)
    if config.covariate_columns is None:
        covariates = [header for header in weather if to_text(rows.frame[header]).str.fullmatch(_COVARIATE_CELL).all()]
    if ignored or weather:
        names = format_truncated_list(ignored + weather, 20)
        log.warning(f"Not nodes, as they hold totals, flags, calendar fields or weather: {names}")
    ignored += [header for header in weather if header not in covariates]
    return WideColumns(nodes, values, covariates, ignored)


def list_numeric_columns(frame: pd.DataFrame, table: Table) -> list[str]:
    """List the columns that hold a number anywhere: a station may be marked as closed for most of a file."""
    has_number = {
        header: is_numeric(frame[header]) or frame[header].astype("str").str.fullmatch(r"[+-]?\d[\d.,]*").any()
        for header in list_other_columns(frame, ())
    }
    headers = [header for header in has_number if has_number[header]]
    if not headers or any(map(UNNAMED.fullmatch, headers)):
        raise InputError(f"{table.name} should have a column of numbers for each node, under a header with its id.")
    if len(headers) < len(has_number):
        text_headers = [header for header in has_number if not has_number[header]]
        log.warning(f"Ignored the text column(s) {format_truncated_list(text_headers)}")
    return headers


def _split_words(header: str) -> str:
    """Return the lower-case words of `header` without bracketed units, each followed by a space."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\d)(?=\D)|[(\[].*", " ", header).lower()
    return "".join(f"{word} " for word in re.findall(r"[^\W_]+", text))


def _sample_rows(array: np.ndarray) -> np.ndarray:
    return array if len(array) <= 500 else array[np.random.default_rng(0).choice(len(array), 500, replace=False)]


def _find_derived_columns(values: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return a mask of the columns that equal a calendar field, change only at midnight, or sum others."""
    sample = _sample_rows(values).astype(float).clip(-1e15, 1e15)
    index = pd.DatetimeIndex(_sample_rows(times))
    is_varying = np.fmax.reduce(sample) > np.fmin.reduce(sample)
    is_derived = (sample == index.year.to_numpy()[:, None]).all(0)
    fields = [index.month, index.day, index.hour, index.minute, index.day_of_week, (index.day_of_week + 1) % 7]
    for field in (*fields, index.day_of_year, index.isocalendar().week, _sample_rows(np.arange(len(times)))):
        differences = sample - np.asarray(field, float)[:, None]
        is_derived |= is_varying & (differences == differences[0]).all(0) & np.isin(differences[0], (0, 1))
    is_same_day = np.diff(times.astype("datetime64[D]")) == np.timedelta64(0, "D")
    if is_same_day.sum() >= _MIN_ROW_COUNT:
        is_derived |= is_varying & ~(values[1:] != values[:-1]).any(0, where=is_same_day[:, None])
    if is_derived.all():
        return ~is_derived
    for _ in range(2):  # a grand total shows once the subtotals are gone
        is_total = _find_totals(np.nan_to_num(sample[:, ~is_derived]))
        is_derived[~is_derived] = is_total
        if not is_total.any():
            break
    return is_derived


def _find_totals(values: np.ndarray) -> np.ndarray:
    """Return a mask of the columns that are the sum of adjacent columns, or of all others."""
    prefix = np.pad(values.cumsum(1), [(0, 0), (1, 0)])
    means = prefix.mean(0)
    is_total = np.zeros(values.shape[1], bool)
    for column, total in enumerate(values.T):
        # Only the run of columns whose mean is the nearest can match.
        start = np.abs(means[: column + 1] - means[column] + total.mean()).argmin()
        stop = column + 1 + np.abs(means[column + 1 :] - means[column + 1] - total.mean()).argmin()
        for lower, upper in ((start, column), (column + 1, stop), (0, values.shape[1])):
            sums = prefix[:, upper] - prefix[:, lower] - total * (lower <= column < upper)
            is_match = np.isclose(sums, total, rtol=1e-5, atol=0)[(total != 0) | (sums != 0)]
            if len(is_match) >= _MIN_ROW_COUNT // 2 and is_match.mean() >= 0.95:
                fractions = values[total != 0, lower:upper] / total[total != 0, None]
                is_total[column] |= (fractions.std(0) > 0.01).any()  # not a copy or a multiple of one profile
    return is_total


def _check_single_quantity(values: np.ndarray, headers: np.ndarray, ignored: list[str], name: str) -> None:
    """Reject a few fractional columns beside columns of counts, as they measure another quantity."""
    is_fraction = (values != np.round(values)) & ~np.isnan(values)
    is_fractional = 2 * is_fraction.sum(0) > (np.abs(values) > 0).sum(0)
    is_count = ~is_fraction.any(0) & (np.fmax.reduce(values) > np.fmin.reduce(values) + 1)
    if is_count.any() and 0 < is_fractional.sum() <= _MAX_WEATHER_COLUMNS:
        raise InputError(
            f"{name} has counts in {format_truncated_list(headers[is_count])}, "
            f"but fractions in {format_truncated_list(headers[is_fractional])}.\n"
            "Name the nodes by -p 'value_column:[A,B]', or the others by "
            f"-p 'ignore_columns:[{','.join([*ignored, *headers[is_fractional]])}]'. "
            f"If all are nodes, add -p 'ignore_columns:[{','.join(ignored)}]'."
        )
