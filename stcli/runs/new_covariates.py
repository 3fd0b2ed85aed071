"""The covariates of a new forecast: those that the run stored, updated from its tables and from new ones."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stcli.data.arrays import has_missing_values
from stcli.data.covariates import Covariate
from stcli.data.series import Nodes, TimeSeries
from stcli.data.settings import COVARIATE_FILE_KEYS, SeriesReaderConfig
from stcli.errors import InputError, format_truncated_list
from stcli.settings import OVERRIDE, RawConfig

log = logging.getLogger(__name__)


def update_covariates(
    series: TimeSeries, trained: TimeSeries, raw: RawConfig, merge_index: int, future_tables: Sequence[Any] = ()
) -> TimeSeries:
    """Return `series`, which has the nodes and the slot length of `trained`, with all covariates of `trained`.

    The tables that the reader keys `raw` name override the stored values, and `future_tables` override both.
    """
    config = SeriesReaderConfig.from_raw(raw)
    config = config.model_copy(update={"date_format": config.date_format or trained.read_as.get("date_format")})
    series = replace(series, read_as=trained.read_as)
    series = series.add_covariates(_shift_stored(item, trained, series) for item in trained.declared_covariates)
    for key, path in config.covariate_tables:
        from stcli.data.joins import NoOverlapError  # on use: it needs pandas

        try:
            series = series.add_covariates(_read_table(series, path, key, config, merge_index))
        except InputError as error:
            if raw[key].source == OVERRIDE or (path.exists() and not isinstance(error, NoOverlapError)):
                raise
            log.warning(f"Skipped, so the run's stored covariates apply: {error}")
    omitted = {item.key: item.name for item in series.declared_covariates if item.availability == "known"}
    for table in future_tables:
        updates = _read_table(series, table, "future_covariates_file", config, merge_index)
        series = series.add_covariates(updates)
        omitted = {key: name for key, name in omitted.items() if key not in (update.key for update in updates)}
    if future_tables and omitted:
        log.warning(f"Not in --future-covariates, so the run's values apply: {format_truncated_list(omitted.values())}")
    _warn_of_missing_past(series)
    _warn_of_new_categories(series, trained)
    return series


def _shift_stored(covariate: Covariate, trained: TimeSeries, series: TimeSeries) -> Covariate:
    """Move a covariate from the time index of `trained` to that of `series`."""
    if covariate.availability == "static":
        return covariate
    offset = int(trained.clock.locate_times(series.clock.get_times(0))[0])
    slot_count = max(len(series), len(covariate.values) - offset if covariate.availability == "known" else 0)
    return replace(covariate, values=covariate.take_slots(offset + np.arange(slot_count)))


def _read_table(
    series: TimeSeries, source: Any, key: str, config: SeriesReaderConfig, merge_index: int
) -> list[Covariate]:
    """Read a table as in training, before `MergeIndex` and `grid`. Return the covariates that it changes."""
    from stcli.data.covariate_tables.timed import read_covariate_updates  # on use: it needs pandas

    expected = [item for item in series.declared_covariates if item.availability == COVARIATE_FILE_KEYS[key]]
    if not expected:
        raise InputError(f"The run was trained without {key}, so it cannot use such a table. Train with that key.")
    binned_grid = series.grid if series.grid and series.grid.members else None
    nodes = Nodes.from_ids(np.concatenate(binned_grid.members)) if binned_grid else series.nodes
    values = np.empty((len(series) * merge_index, len(nodes), 0), np.float32)
    original = replace(series, values=values, clock=series.clock.subdivide(merge_index), nodes=nodes)
    updates = [update.resample(merge_index) for update in read_covariate_updates(original, source, expected, config)]
    if binned_grid:
        updates = [update.group_nodes(binned_grid.get_member_indices(nodes.ids)) for update in updates]
    return [_overlay(series.covariates[update.key], update, len(series)) for update in updates]


def _overlay(old: Covariate, new: Covariate, origin: int) -> Covariate:
    """Fill what `new` lacks from `old`. A list of events is complete from `origin` on, so that it can cancel one."""
    slots = np.arange(max(len(old.values), len(new.values)))
    values = new.take_slots(slots)
    is_absent = np.isnan(values)
    if new.is_sparse:
        is_absent |= values == 0
        is_absent[origin:] = False
    return replace(new, values=np.where(is_absent, old.take_slots(slots), values))


def _warn_of_missing_past(series: TimeSeries) -> None:
    past = [covariate for covariate in series.declared_covariates if covariate.availability == "past"]
    if names := [covariate.name for covariate in past if has_missing_values(covariate.values[-1])]:
        log.warning(
            f"At {series.clock.format_timestamp(len(series) - 1)}, values of {format_truncated_list(names)} are "
            "missing. A model takes the latest for up to a day, and then the mean. "
            "-p past_covariates_file:FILE supplies them."
        )


def _warn_of_new_categories(series: TimeSeries, trained: TimeSeries) -> None:
    for stored in trained.declared_covariates:
        if labels := series.covariates[stored.key].categories[len(stored.categories) :]:
            result = "an event of no particular category" if stored.is_sparse else "none of the categories"
            log.warning(f"New values of {stored.name} count as {result}: {format_truncated_list(labels)}")
