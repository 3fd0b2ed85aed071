"""The keys that locate the data and configure its reader."""

import codecs
import re
from datetime import datetime, time
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, BeforeValidator, FiniteFloat, PositiveFloat, PositiveInt

from stcli.errors import suggest_closest_match
from stcli.files import expand_user_path
from stcli.settings import Names, Settings, make_duration_validator, setting, split_commas

Kind = Literal["series", "events"]

COVARIATE_FILE_KEYS: dict[str, Literal["past", "known"]] = {
    "past_covariates_file": "past",
    "future_covariates_file": "known",
}
"""The availability of the covariates that each key's tables hold."""
RECORDS_HINT = "If each row is one trip or other event, count the rows by -p shape:records,slot:1h"
EVENTS_HINT = "If it holds the times of events, try an event model such as NeuralHazard, or -p kind:events."
SECONDS_IN_UNIT = {
    "milliseconds": 0.001, "seconds": 1, "minutes": 60, "hours": 3600, "days": 86400, "weeks": 604800, "years": 31557600
}  # fmt: skip
_UNIT_ABBREVIATIONS = {"ms": "milliseconds", "m": "minutes", "secs": "seconds", "mins": "minutes", "hr": "hours"}


def _parse_unit(value: Any) -> str:
    text = str(value).lower()
    units = [unit for unit in SECONDS_IN_UNIT if unit.startswith(_UNIT_ABBREVIATIONS.get(text, text))]
    if len(units) != 1:
        raise ValueError(f"expected one of {', '.join(SECONDS_IN_UNIT)}")
    return units[0]


def _pad_hour(value: Any) -> Any:
    return f"0{value}" if re.match(r"\d:", str(value)) else value


def _validate_zone(name: str) -> str:
    zones = {zone.casefold(): zone for zone in available_timezones()}
    if name.casefold() not in zones:
        hint = suggest_closest_match(name, zones.values())
        raise ValueError(f"expected a zone such as Europe/Berlin.{hint}".rstrip(".?"))
    return zones[name.casefold()]


def _validate_encoding(name: str) -> str:
    try:
        "".encode(name)  # unlike a lookup, this rejects codecs that are not for text, such as zlib
        return codecs.lookup(name).name
    except LookupError as error:
        raise ValueError("expected an encoding such as utf-8, cp1251 or shift_jis") from error


def _validate_axes(names: tuple[str, ...]) -> tuple[str, ...]:
    axes = tuple(name.lower() for name in names)
    if "slot" not in axes or len(set(axes) & {"slot", "node", "day", "channel"}) < len(axes):
        raise ValueError("expected slot, and any of node, day and channel, each once")
    return axes


def _list_paths(value: Any) -> Any:
    """Wrap a single path in a list. It is not split at commas, which a file name may contain."""
    return [value] if isinstance(value, str | Path) else value or []


Instant = Annotated[datetime, BeforeValidator(lambda value: value.replace("/", "-") if type(value) is str else value)]
ColumnNames = Annotated[tuple[str, ...], BeforeValidator(split_commas)]
FilePath = Annotated[Path, AfterValidator(lambda path: expand_user_path(path).absolute())]
FilePaths = Annotated[tuple[FilePath, ...], BeforeValidator(_list_paths)]
TimeOfDay = Annotated[time, BeforeValidator(_pad_hour)]


class SourceSettings(Settings):
    """The location and the kind of the data."""

    kind: Kind | None = setting(
        None, "The kind of data: series (values by slot) or events (times). Null: that of the source or the model."
    )
    source: str | None = setting(None, "A name in the download catalog, or of synthetic data.")
    dataset: str | None = setting(None, "UCTB's name of a data set. With city, it selects the finest release.")
    city: str | None = setting(None, "UCTB's name of the city.")
    file: Path | None = setting(None, "A data file, or a glob of tables. Overrides source and dataset.")
    data_seed: int = setting(0, "Seed of synthetic data and of tie jitter, independent of --seed.", ge=0)


class TableReaderConfig(Settings):
    """The format of a table, where it cannot be inferred."""

    time_column: Names | None = setting(
        None, "The time column, or [Date,Hour] for two. Null: inferred from column names and cells."
    )
    date_format: str | None = setting(
        None, "How dates are written, such as %d/%m/%Y; for numbers, unix, unix_ms, excel or number. Null: inferred."
    )
    timezone: Annotated[str, AfterValidator(_validate_zone)] | None = setting(
        None, "The zone of local time, such as Europe/Berlin. Times with an offset are converted to it."
    )
    decimal: Literal[".", ","] | None = setting(None, "The decimal mark (. or ,), if the numbers are ambiguous.")
    missing_text: Names | None = setting(None, "Texts that mark a missing value, such as -, besides NA, NaN and null.")
    encoding: Annotated[str, AfterValidator(_validate_encoding)] | None = setting(
        None, "The text encoding. Null: detected among UTF-8, UTF-16, Windows-1252 and GB18030."
    )
    header: bool | None = setting(None, "Whether the table has a header. Null: inferred from its first rows.")
    sheet: str | None = setting(None, "The sheet of a workbook. Null: its only large one.")

    start: Instant | None = setting(
        None, "When the data begins. Required for data without times; earlier rows of a table are dropped."
    )
    end: Instant | None = setting(None, "When the data ends. Later rows of a table are dropped.")

    @property
    def tzinfo(self) -> ZoneInfo | None:
        """The zone that `timezone` names."""
        return ZoneInfo(self.timezone) if self.timezone else None


class SeriesReaderConfig(TableReaderConfig):
    """The layout and the metadata of a series, and its auxiliary files."""

    shape: Literal["wide", "long", "records", "pairs", "hours", "transposed", "files"] | None = setting(
        None, "A table's layout, such as wide (a column a node), long (time, node, value) or records. Null: inferred."
    )
    axes: Annotated[Names, AfterValidator(_validate_axes)] | None = setting(
        None, "Of data without times: the order of slot, node, day and channel. Null: [slot,node,channel]."
    )
    node_column: str | Names | None = setting(None, "The column of node ids, or [A,B] to join two. Null: inferred.")
    value_column: Names | None = setting(
        None, "A long table's values, or [A,B] for channels. Of records, what to sum; of a wide table, the nodes."
    )
    covariate_columns: ColumnNames | None = setting(
        None, "The table's own columns of covariates. Null: those of a wide table that are named as weather."
    )
    ignore_columns: ColumnNames | None = setting(
        None, "Columns to ignore. Null: a wide table's totals, flags and calendar fields; []: none."
    )
    absent_rows: Literal["zero", "missing"] | None = setting(
        None, "The value of a slot without a row. Null: 0 for records; otherwise missing, or an error if ambiguous."
    )
    destination_column: str | None = setting(None, "Where each record ends, for the Interaction graph. Null: inferred.")
    lat_column: str | None = setting(None, "Latitudes, in nodes_file or else in the table. Null: inferred.")
    lng_column: str | None = setting(None, "Longitudes, in nodes_file or else in the table. Null: inferred.")
    combine: Literal["sum", "average", "max", "first", "last"] | None = setting(
        None, "How to aggregate several values of one node in one slot. Null: an error if they differ."
    )
    closed_after: Annotated[PositiveFloat, make_duration_validator("d")] | None = setting(
        7, "Inactive days after which a node gets no forecast, and records count as missing and not 0. Null: never."
    )
    slot: Annotated[PositiveInt, make_duration_validator("min")] | None = setting(
        None, "Length of a slot (5m, 1h). Null: the most frequent step between a table's times, or a pickle's value."
    )
    slots_per_day: PositiveInt | None = setting(None, "Slots per day, if the night has none. Null: inferred.")
    weekdays_only: bool = setting(False, "Of data without times: its days are Monday to Friday, without weekends.")
    day_start: TimeOfDay | None = setting(None, "Time of each day's first slot, such as 06:00.")
    missing_value: float | tuple[float, ...] | None = setting(
        None, "The value, or [A,B], that marks missing data. An explicit null accepts values such as a lone -1."
    )
    holidays: Annotated[str, BeforeValidator(str)] | None = setting(
        None, "A region's code for holidays and make-up workdays (CN, AU-VIC), or a table of them. Null: weekends only."
    )
    prefer_grid: bool = setting(False, "Of a UCTB pickle that has both stations and a grid, read the grid.")
    nodes_file: FilePath | None = setting(None, "The nodes' coordinates and names: a table, GeoJSON or LibCity's .geo.")
    nodes_id_column: str | None = setting(
        None, "The id column of nodes_file. Null: the one that matches the most nodes."
    )
    graph_file: FilePath | None = setting(None, "The Neighbor graph: adj_mx.pkl, a matrix, or a list of edges.")
    graph_ids_file: FilePath | None = setting(
        None, "The ids that graph_file gives the nodes, one a line in node order. Null: the nodes' own ids."
    )
    graph_column: str | None = setting(None, "The column of values in a list of edges. Null: inferred.")
    graph_values: Literal["weights", "distances", "links"] | None = setting(
        None, "The meaning of graph_file's values. Null: from the column name; otherwise distances if any is above 1."
    )
    covariates_file: FilePaths = setting((), "Weather or holiday tables, joined by time.")
    future_covariates_file: FilePaths = setting(
        (), "Tables of what is known in advance, such as events, prices or forecasts; for the area or by node."
    )
    past_covariates_file: FilePaths = setting((), "Tables of the same form, of what is known only once it is past.")
    covariate_absent_rows: Literal["zero", "missing"] | None = setting(
        None, "In those tables, the value of a slot without a row. Null: zero in a list of events, otherwise missing."
    )
    static_columns: ColumnNames = setting((), "The columns of nodes_file that are static covariates.")
    categorical_columns: ColumnNames = setting((), "The past, future or static covariates whose numbers are labels.")

    @property
    def day_start_minutes(self) -> int | None:
        """`day_start` in minutes from midnight."""
        return None if self.day_start is None else 60 * self.day_start.hour + self.day_start.minute

    @property
    def holidays_file(self) -> Path | None:
        """The path in `holidays`, unless it is a region code."""
        return expand_user_path(self.holidays) if self.holidays and Path(self.holidays).suffix else None

    @property
    def tables_by_time(self) -> dict[Path, bool]:
        """The files that are joined by time, and whether each is only a holiday calendar."""
        return dict.fromkeys(self.covariates_file, False) | ({self.holidays_file: True} if self.holidays_file else {})

    @property
    def covariate_tables(self) -> list[tuple[str, Path]]:
        """The files of `COVARIATE_FILE_KEYS`, each after its key."""
        return [(key, path) for key in COVARIATE_FILE_KEYS for path in getattr(self, key)]

    @property
    def region(self) -> str | None:
        """The region code in `holidays`, unless it is a path."""
        return None if self.holidays_file else self.holidays


class EventReaderConfig(TableReaderConfig):
    """The time unit, the sequences, the marks and the magnitudes of event data."""

    time_unit: Annotated[str, BeforeValidator(_parse_unit)] | None = setting(
        None, "The unit of times and scores, milliseconds to years. Dates are converted to it (seconds if null)."
    )
    sequence_column: str | None = setting(None, "The column of sequence ids. Null: sequence, if any.")
    num_events: int = setting(100_000, "The number of events of a synthetic process.", ge=2)
    mark_column: str | None = setting(
        None, "The column of event types. Null: under with_marks, mark, type or category; EasyTPP's type_event."
    )
    with_marks: bool | None = setting(None, "Read and forecast each event's type. Null: if mark_column is set.")
    magnitude_column: str | None = setting(None, "The column of event sizes, which models read but do not forecast.")
    min_magnitude: FiniteFloat | None = setting(None, "Drop the events of a lower magnitude.")
    archive_directory: str | None = setting(None, "The directory, inside a zip, that holds EasyTPP's pickles.")

    @property
    def reads_marks(self) -> bool:
        """Whether `with_marks` or, if that is null, `mark_column` requests marks."""
        return self.mark_column is not None if self.with_marks is None else self.with_marks
