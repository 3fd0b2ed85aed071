"""Append an input that holds only the latest slots to the end of the run's own data."""

import logging
from dataclasses import replace

import numpy as np

from stcli.data.series import TimeSeries
from stcli.data.settings import SeriesReaderConfig
from stcli.errors import InputError

_MAX_QUIET_COUNT = 50
"""Slots between two logs are empty, and not missing, if they had fewer records than this a week earlier."""

log = logging.getLogger(__name__)


def extend_history(series: TimeSeries, trained: TimeSeries, config: SeriesReaderConfig, min_length: int) -> TimeSeries:
    """Put the earlier slots of `trained`, which has the same nodes, before `series`.

    That is done if `series` begins less than a day after `trained` ends, or within it and is too short by itself.
    Raise `InputError` if the result is shorter than `min_length`.
    """
    clock = trained.clock
    first_time = series.clock.get_times(0)
    first_slot = int(clock.locate_times(first_time)[0])
    gap_length = first_slot - len(trained)
    is_adjacent = first_slot > 0 and gap_length < clock.slots_per_day and clock.get_times(first_slot) == first_time
    is_joined = is_adjacent and (gap_length >= 0 or len(series) < min_length)
    if len(series) + first_slot * is_joined < min_length:
        raise InputError(
            f"{series.name} has {len(series):,} slots, but the model reads the last {min_length:,} "
            f"({min_length / clock.slots_per_day:.4g} days).\nIt begins at {series.clock.format_timestamp(0)}. "
            f"Give more history, or all slots from {clock.format_timestamp(len(trained))}, where the run's data ends."
        )
    if not is_joined:
        return series
    series = fill_absent_counts(series, trained, config)

    def pad_start(values: np.ndarray) -> np.ndarray:
        return np.concatenate([np.full((first_slot, *values.shape[1:]), np.nan, values.dtype), values])

    values = pad_start(series.values)
    values[: min(first_slot, len(trained))] = trained.values[:first_slot]
    if gap_length > 0:
        values[len(trained) : first_slot] = _get_gap_values(series.name, trained, gap_length)
    covariates = series.transform_covariates("time", pad_start)
    return replace(series, values=values, covariates=covariates, clock=series.clock.shift(-first_slot))


def fill_absent_counts(series: TimeSeries, trained: TimeSeries, config: SeriesReaderConfig) -> TimeSeries:
    """Count 0 at the nodes without a record, if they are open in `trained` and `series` is too short to close them."""
    is_zero_omitted = config.absent_rows == "zero" or (series.is_count_data and config.absent_rows is None)
    if not is_zero_omitted or (config.closed_after and series.days >= config.closed_after):
        return series
    is_missing = np.isnan(series.values)
    is_absent = is_missing.all(0) & ~np.isnan(trained.values[-1])
    is_outage = is_missing.all((1, 2), keepdims=True)
    return replace(series, values=np.where(is_absent & ~is_outage, np.float32(0), series.values))


def _get_gap_values(name: str, trained: TimeSeries, gap_length: int) -> np.ndarray | float:
    """Return the value of the `gap_length` slots after `trained`, which the input `name` lacks."""
    clock = trained.clock
    week_length = clock.days_per_week * clock.slots_per_day
    if trained.is_count_data and np.nansum(trained.values[-week_length:][:gap_length]) < _MAX_QUIET_COUNT:
        return trained.values[-1] * 0  # a closed node stays NaN
    log.warning(
        f"{name} does not start where the run's data ends: {gap_length:,} slot(s) from "
        f"{clock.format_timestamp(len(trained))} are missing."
    )
    return np.nan
