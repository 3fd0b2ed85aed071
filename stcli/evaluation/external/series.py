"""Check another tool's forecast of a series, and its quantiles."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np

from stcli.data.settings import SeriesReaderConfig
from stcli.data.tables.table import Table
from stcli.errors import InputError
from stcli.evaluation.external.arrays import SeriesForecastArrays, is_array_source
from stcli.evaluation.external.tables import SeriesForecastTable
from stcli.evaluation.quantiles import get_interval_levels
from stcli.tasks.forecasts import SeriesForecast, get_target_indices
from stcli.tasks.series import SeriesTask

log = logging.getLogger(__name__)


def read_series_forecast(
    source: Any, task: SeriesTask, config: SeriesReaderConfig, level: float | None
) -> Iterator[SeriesForecast]:
    """Read and check the forecast in a file, a frame or an array. Return it in the task's batches.

    It must have the interval of `level` percent, if that is given.
    """
    batches = [origins for fold in task.iter_folds() for origins in task.iter_batches(fold)]
    origins = np.concatenate(batches)
    reader: SeriesForecastArrays | SeriesForecastTable
    if is_array_source(source):
        reader = SeriesForecastArrays(source, task, origins, level)
    else:
        reader = SeriesForecastTable(Table.open_auxiliary(source, config), task, origins, level)
    values, quantiles_by_level = reader.read()
    is_observed = ~np.isnan(task.series.values[get_target_indices(origins, task.horizon)])
    _check_complete(~np.isfinite(values) & is_observed, task, origins, reader.name)
    values = np.nan_to_num(values, nan=0, posinf=0, neginf=0)
    quantiles = _stack_quantiles(list(quantiles_by_level.values()), is_observed, reader.name)
    if level:
        lower, upper = get_interval_levels(level)
        if quantiles is None or lower < min(quantiles_by_level) or upper > max(quantiles_by_level):
            raise InputError(
                f"--level {level:g} needs the quantiles {lower:g} and {upper:g}, which {reader.name} lacks."
            )

    def make_batch(batch: np.ndarray) -> SeriesForecast:
        index = np.searchsorted(origins, batch)
        if quantiles is None:
            return task.make_forecast(values[index], batch)
        return task.make_forecast(values[index], batch, quantiles[index], tuple(quantiles_by_level))

    return map(make_batch, batches)


def _check_complete(is_absent: np.ndarray, task: SeriesTask, origins: np.ndarray, name: str) -> None:
    """Raise `InputError` if the mask `is_absent` marks any target."""
    if is_absent.any():
        origin, step, node, _ = np.unravel_index(is_absent.argmax(), is_absent.shape)
        format_slot = task.series.clock.format_timestamp
        raise InputError(
            f"{name} has no finite forecast for {is_absent.sum():,} of the test targets, the first being "
            f"node {task.series.nodes.ids[node]} at {format_slot(origins[origin] + step)}, step {step + 1}.\n"
            f"The test split is {format_slot(origins[0])} to {format_slot(origins[-1] + task.horizon - 1)}."
        )


def _stack_quantiles(arrays: list[np.ndarray], is_observed: np.ndarray, name: str) -> np.ndarray | None:
    """Return the quantiles, sorted along a last axis. Return None if an observed target lacks one.

    Scoring only the other targets would favor a forecast that omits the hard ones. Sorting never raises the sum of the
    pinball losses.
    """
    if not arrays:
        return None
    quantiles = np.stack(arrays, axis=-1)
    if count := (~np.isfinite(quantiles).all(-1) & is_observed).sum():
        log.warning(f"{name} lacks a finite quantile for {count:,} test targets, so only its point forecast is scored.")
        return None
    np.nan_to_num(quantiles, copy=False, nan=0, posinf=0, neginf=0)
    if count := ((quantiles[..., 1:] < quantiles[..., :-1]).any(-1) & is_observed).sum():
        log.warning(
            f"The quantiles of {name} cross at {count:,} of {is_observed.sum():,} test targets, and were sorted."
        )
    quantiles.sort(axis=-1)
    return quantiles
