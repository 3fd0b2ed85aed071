"""Verify that a model's forecasts do not depend on the data at or after their origin."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from stcli.data.arrays import iter_chunk_slices
from stcli.data.series import TimeSeries
from stcli.errors import LeakError, format_error
from stcli.models.base import Forecaster, Model, PointProcess
from stcli.tasks.base import Task
from stcli.tasks.events import EventForecast
from stcli.tasks.forecasts import SeriesForecast
from stcli.tasks.splitters import Fold

_SERIES_TOLERANCE = 1e-5
"""Relative to the mean magnitude of a forecast, or to the value itself."""
_EVENT_TOLERANCE = 1e-2
"""Relative. Batches of different sizes round differently, and a flat hazard magnifies that in the median."""


def check_leaks(model: Model[Any, Any], task: Task[Any, Any], fold: Fold, batches: Iterator[Any]) -> Iterator[Any]:
    """Yield the lazily computed `batches` of `fold`, comparing a few origins with forecasts from truncated data."""
    check = _check_series if isinstance(model, Forecaster) else _check_events
    return check(model, task, fold, batches)  # type: ignore[arg-type]


def _check_events(
    model: PointProcess[Any], task: Task[Any, Any], fold: Fold, batches: Iterator[EventForecast]
) -> Iterator[EventForecast]:
    for batch in batches:
        origins = batch.origins[:1]
        (distribution,) = model.predict(task.get_inputs(fold)[: origins[0] + 1], origins)
        median = distribution.compute_quantile(0.5)
        if not np.allclose(median, batch.values[:1], rtol=_EVENT_TOLERANCE, atol=0, equal_nan=True):
            raise LeakError(
                f"The forecast after event {origins[0]} failed the leak check: it changes without the later events, "
                "so the run gets no score."
            )
        yield batch


def _check_series(
    model: Forecaster[Any], task: Task[Any, Any], fold: Fold, batches: Iterator[SeriesForecast]
) -> Iterator[SeriesForecast]:
    series = task.get_inputs(fold)
    # The truncated series come first, before the model can have cached anything of the whole one.
    references: dict[int, np.ndarray | Exception] = {}
    for origin in sorted(_select_origins(series, task.get_origins(fold))):
        try:
            references[origin] = np.array(model.predict(series.slice_time(0, origin), np.array([origin])))
        except Exception as error:  # a leak only if the whole series gives no error
            references[origin] = error
    for origins, batch in zip(task.iter_batches(fold), batches, strict=True):
        for origin in references.keys() & set(origins.tolist()):
            reference = references[origin]
            if isinstance(reference, Exception):
                raise _make_error(series, origin, f"it fails ({format_error(reference)})") from reference
            is_equal = _are_close(batch.values[np.searchsorted(origins, origin)], reference[0])
            if not is_equal and _depends_on_future(model, series, origin, int(origins[-1])):
                raise _make_error(series, origin, "it changes")
        yield batch


def _select_origins(series: TimeSeries, origins: np.ndarray) -> set[int]:
    """Select the first origin with the most observed nonzero targets, and the one after the most missing values.

    An interpolation reads the future only at an origin that follows a missing value. Also select, for each past
    covariate, the origin at which it changes at the most nodes, since a list of events is 0 around most origins.
    """
    target_counts, missing_counts = np.empty((2, len(origins)), int)
    for chunk in iter_chunk_slices(len(origins), series.values[0].size):
        targets = series.values[origins[chunk]]
        target_counts[chunk] = (np.abs(targets) > 0).sum((1, 2))
        missing_counts[chunk] = (np.isnan(series.values[origins[chunk] - 1]) & ~np.isnan(targets)).sum((1, 2))
    selected = {int(origins[target_counts.argmax()])}
    if missing_counts.any():
        selected.add(int(origins[missing_counts.argmax()]))
    for covariate in series.declared_covariates:
        if covariate.availability == "past":
            is_changed = np.nan_to_num(covariate.values[origins]) != np.nan_to_num(covariate.values[origins - 1])
            selected.add(int(origins[is_changed.reshape(len(origins), -1).sum(1).argmax()]))
    return selected


def _depends_on_future(model: Forecaster[Any], series: TimeSeries, origin: int, last_origin: int) -> bool:
    """Distinguish a leak from rounding: batches of different sizes round differently, which can flip a tree's split."""
    start = max(0, origin - model.max_context_length)
    series = series.slice_time(start, len(series))
    origins = np.unique([origin, last_origin]) - start
    expected = model.predict(series, origins)[0]
    return not _are_close(model.predict(_perturb_future(series, origin - start), origins)[0], expected)


def _perturb_future(series: TimeSeries, origin: int) -> TimeSeries:
    """Return a copy in which every value and past covariate from `origin` on is different, and none is missing."""

    def perturb(values: np.ndarray, category_count: int = 0) -> np.ndarray:
        future = np.nan_to_num(values[origin:])
        future = (future + 1) % category_count if category_count else 2 * np.abs(future) + 1
        return np.concatenate([values[:origin], future])

    covariates = {
        key: replace(covariate, values=perturb(covariate.values, len(covariate.categories)))
        for key, covariate in series.covariates.items()
        if covariate.availability == "past"
    }
    return replace(series, values=perturb(series.values), covariates=series.covariates | covariates)


def _make_error(series: TimeSeries, origin: int, outcome: str) -> LeakError:
    return LeakError(
        f"The forecast from origin {series.clock.format_timestamp(origin)} failed the leak check: {outcome} without "
        "the slots at and after that origin, so the run gets no score.\n"
        "predict(series, origins) must be deterministic, and read series.values, series.weather and other "
        "past covariates only before each origin."
    )


def _are_close(actual: np.ndarray, expected: np.ndarray) -> bool:
    return np.allclose(actual, expected, rtol=_SERIES_TOLERANCE, atol=_SERIES_TOLERANCE * np.abs(expected).mean())
