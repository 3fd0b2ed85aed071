"""Load a series or events from a source, a file or a frame, and join the auxiliary files."""

from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

from stcli.data.catalog import CatalogEntry, fetch_source_files, find_entry
from stcli.data.events import EventSequences, apply_reader_config
from stcli.data.readers import find_reader
from stcli.data.series import TimeSeries, check_value_range, mask_missing_values
from stcli.data.settings import COVARIATE_FILE_KEYS, EventReaderConfig, SeriesReaderConfig, SourceSettings
from stcli.data.synthetic import generate_demo_metro, simulate_process
from stcli.data.time_index import apply_service_hours
from stcli.errors import InputError
from stcli.process import ProgressCallback, ignore_progress
from stcli.settings import format_value


def open_source(
    name: str, source: SourceSettings, config: SeriesReaderConfig, progress: ProgressCallback = ignore_progress
) -> TimeSeries:
    """Read or generate a series. A source's first file is its series, and the others are auxiliary files."""
    files = fetch_source_files(name, source, progress)
    if not files:
        series = replace(generate_demo_metro(source.data_seed), name=name)
        return _complete_series(_apply_config(series, config), config)
    reader, path = find_reader("series", files[0])
    if reader.configure:
        config = resolve_name(reader.configure)(path, config)
    if len(files) > 1:
        config = _add_catalog_files(config, find_entry(str(source.source)))
    return read_series(files[0], config, name)


def _add_catalog_files(config: SeriesReaderConfig, entry: CatalogEntry) -> SeriesReaderConfig:
    """Set the reader keys that the files of `entry` declare, except where `config` names another file."""
    paths: dict[str, Any] = {file.reader_key: file.cache_path for file in entry.files if file.reader_key}
    if config.graph_file:
        paths.pop("graph_ids_file", None)  # it belongs to the entry's graph
    paths = {key: path for key, path in paths.items() if not getattr(config, key)}
    validated = SeriesReaderConfig(**paths)  # some keys take a list of paths
    return config.model_copy(update={key: getattr(validated, key) for key in paths})


def read_series(data: Any, config: SeriesReaderConfig, name: str, trained: TimeSeries | None = None) -> TimeSeries:
    """Read a path, a glob or a frame. Input to a run reuses the schema of its `trained` series."""
    reader, data = find_reader("series", data)
    series = resolve_name(reader.function)(data, config, name, trained)
    return _complete_series(series if reader.applies_config else _apply_config(series, config), config)


def open_events(
    name: str, source: SourceSettings, config: EventReaderConfig, progress: ProgressCallback
) -> EventSequences:
    """Read or simulate events."""
    files = fetch_source_files(name, source, progress)
    if files:
        return read_events(files[0], config, name)
    events = simulate_process(str(source.source), source.data_seed, config.num_events)
    return apply_reader_config(replace(events, name=name), config)


def read_events(data: Any, config: EventReaderConfig, name: str) -> EventSequences:
    """Read a file, a glob of tables, a directory of splits, or a frame."""
    reader, data = find_reader("events", data)
    return apply_reader_config(resolve_name(reader.function)(data, config, name), config)


def _complete_series(series: TimeSeries, config: SeriesReaderConfig) -> TimeSeries:
    """Check the series, and add the time zone, the holidays and the auxiliary files."""
    clock = replace(series.clock, timezone=config.timezone or series.clock.timezone)
    for key, slot, verb in (("start", 0, "begins"), ("end", len(series), "ends")):
        stated = getattr(config, key)
        if stated and not series.is_count_data and clock.locate_time(stated) != slot:
            raise InputError(f"{series.name} {verb} at {clock.format_timestamp(slot)}, not at {key}:{stated}.")
    check_value_range(series)
    region = config.region if "holidays" in config.model_fields_set else series.holidays
    series = replace(series, clock=clock, holidays=region)
    if config.static_columns and not config.nodes_file:
        raise InputError(f"static_columns:{format_value(config.static_columns)} needs a nodes_file with those columns.")
    if not (config.nodes_file or config.graph_file or config.tables_by_time or config.covariate_tables):
        return series
    from stcli.data import graph_files, joins  # these import pandas
    from stcli.data.covariate_tables.static import join_static_covariates
    from stcli.data.covariate_tables.timed import join_covariate_table

    if config.nodes_file:
        series = joins.join_node_metadata(series, config.nodes_file, config)
    if config.nodes_file and config.static_columns:
        series = join_static_covariates(series, config.nodes_file, config)
    if config.graph_file:
        series = graph_files.join_graph(series, config.graph_file, config)
    for path, is_calendar in config.tables_by_time.items():
        series = joins.join_covariates(series, path, config, is_calendar)
    for key, path in config.covariate_tables:
        series = join_covariate_table(series, path, COVARIATE_FILE_KEYS[key], config)
    return series


def _apply_config(series: TimeSeries, config: SeriesReaderConfig) -> TimeSeries:
    """Apply `missing_value`, `slot` and `day_start` to a series that was read without them."""
    values = mask_missing_values(
        series.values,
        config,
        lambda slot, node, _: f"{series.name}, node {series.nodes.ids[node]}, {series.clock.format_timestamp(slot)}",
    )
    return replace(series, values=values, clock=apply_service_hours(series.clock, config))
