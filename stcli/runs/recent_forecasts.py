"""The forecasts that precede a new one, to whose errors its conformal interval adapts."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from stcli.data.series import TimeSeries
from stcli.evaluation.loop import predict_with_quantiles
from stcli.files import read_arrays
from stcli.models.base import Forecaster
from stcli.tasks.forecasts import SeriesForecast

MAX_NEW_ORIGINS = 24
"""The most origins that `predict --level` forecasts for their errors, beyond those of the stored back-test."""
_MAX_STORED_ORIGINS = 2000


def compute_forecast(model: Forecaster[Any], series: TimeSeries, origins: np.ndarray) -> SeriesForecast:
    """Forecast from `origins`, beside the actual values that `series` has."""
    prediction, quantiles = predict_with_quantiles(model, series, origins)
    return SeriesForecast.from_prediction(prediction, series, origins, model.horizon, **quantiles)


def locate_last_fold(test_path: Path, series: TimeSeries) -> int:
    """Return the slot of `series` at which the last fold in `test_path` begins. Its model was fitted before that."""
    labels = read_arrays(test_path, ["times", "folds"])
    return int(series.clock.locate_times(labels["times"][np.argmax(labels.get("folds", 0)), 0])[0])


def iter_recent_forecasts(
    test_path: Path,
    load_model: Callable[[], Forecaster[Any]],
    series: TimeSeries,
    min_origin: int,
    is_run_data: bool,
    stride: int,
) -> Iterator[SeriesForecast]:
    """Yield the stored forecasts before the end of `series`, and then new ones that are `stride` slots apart."""
    stored_times = read_arrays(test_path, ["times"])["times"][:, 0]
    stored_origins = series.clock.locate_times(stored_times)[0]
    origins = len(series) - stride * np.arange(MAX_NEW_ORIGINS, 0, -1)
    origins = origins[origins >= min_origin]
    if is_run_data:  # an input may hold other values for the same times
        origins = origins[origins > stored_origins[-1]]
    stop = int(np.searchsorted(stored_origins, origins.min(initial=len(series))))
    first = max(0, stop - _MAX_STORED_ORIGINS * stride)
    offset = 0
    for batch in SeriesForecast.iter_stored(test_path):
        count = len(batch.origins)
        if first < offset + count and offset < stop:
            located = replace(batch, origins=stored_origins[offset : offset + count], seasonal_error=None)
            yield located.slice_origins(np.s_[max(0, first - offset) : stop - offset])
        offset += count
    if len(origins):
        yield compute_forecast(load_model(), series, origins)
