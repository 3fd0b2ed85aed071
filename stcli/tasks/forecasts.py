"""The forecasts of a series, and their file, which is written and read in batches."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, Self, override

import numpy as np

from stcli.data.arrays import iter_chunk_slices
from stcli.data.series import TimeSeries
from stcli.errors import StcliError
from stcli.files import ChunkedArray, iter_array_chunks, read_arrays, write_arrays
from stcli.tasks.base import SHARED, Forecast

_READ_CHUNK_SIZE = 1 << 19
"""Point forecasts in a batch that is read. Their quantiles take about a dozen times as much."""
_LABEL_KEYS = ("times", "nodes", "origins", "folds", "seasonal_errors", "quantile_levels")


def get_target_indices(origins: np.ndarray, horizon: int) -> np.ndarray:
    """Return the (origin, step) slots of the targets."""
    return origins[:, None] + np.arange(horizon)


@dataclass(frozen=True, kw_only=True)
class SeriesForecast(Forecast):
    """Forecasts of shape (origin, step, node, channel)."""

    kind = "series"

    times: np.ndarray
    """(origin, step)"""
    origins: np.ndarray
    """(origin,): ascending slots."""
    fold_indices: np.ndarray
    """(origin,)"""
    node_ids: np.ndarray = field(metadata=SHARED)

    @classmethod
    def from_prediction(
        cls,
        prediction: Any,
        series: TimeSeries,
        origins: np.ndarray,
        horizon: int,
        quantiles: Any = None,
        quantile_levels: tuple[float, ...] = (),
    ) -> Self:
        """Check that the forecasts are finite and have the right shape. Actual values beyond `series` are NaN."""
        shape = (len(origins), horizon, *series.values.shape[1:])
        slots = get_target_indices(origins, horizon)
        actual = series.values.take(slots, 0, mode="clip")
        actual[slots >= len(series)] = np.nan
        if quantiles is not None:  # sorting never raises the pinball loss
            quantiles = np.sort(_check_prediction(quantiles, (*shape, len(quantile_levels))))
        return cls(
            _check_prediction(prediction, shape),
            actual,
            quantiles=quantiles,
            quantile_levels=quantile_levels,
            times=series.clock.get_times(slots),
            origins=origins,
            fold_indices=np.zeros(len(origins), int),
            node_ids=series.nodes.ids,
        )

    @classmethod
    @override
    def load(cls, path: Path) -> Self:
        (forecast,) = cls.iter_stored(path, chunk_size=2**62)
        return forecast

    @classmethod
    @override
    def iter_stored(cls, path: Path, chunk_size: int = _READ_CHUNK_SIZE) -> Iterator[Self]:
        labels = read_arrays(path, _LABEL_KEYS)
        times = labels["times"]
        origins = labels.get("origins", np.arange(len(times)))
        fold_indices = labels.get("folds", np.zeros(len(times), int))
        levels = tuple(labels.get("quantile_levels", np.empty(0)).tolist())
        chunks = list(iter_chunk_slices(len(times), times.shape[1] * len(labels["nodes"]), chunk_size))
        lengths = [len(times[chunk]) for chunk in chunks]
        arrays = [iter_array_chunks(path, name, lengths) for name in ("values", "actual")]
        arrays.append(iter_array_chunks(path, "quantiles", lengths) if levels else repeat(None, len(chunks)))
        for chunk, values, actual, quantiles in zip(chunks, *arrays, strict=True):
            seasonal_error = None
            if "seasonal_errors" in labels:  # it has a row for each fold in the file
                rows = labels["seasonal_errors"][fold_indices[chunk] - fold_indices[0], None]
                seasonal_error = np.broadcast_to(rows, values.shape)
            yield cls(
                values,
                actual,
                quantiles=quantiles,
                quantile_levels=levels,
                seasonal_error=seasonal_error,
                times=times[chunk],
                origins=origins[chunk],
                fold_indices=fold_indices[chunk],
                node_ids=labels["nodes"],
            )


def write_forecasts(
    path: Path,
    batches: Iterable[SeriesForecast],
    series: TimeSeries,
    origins: Sequence[np.ndarray],
    horizon: int,
    fold_indices: np.ndarray,
    seasonal_errors: np.ndarray,
) -> None:
    """Write each batch as it arrives, so that the forecasts are never in memory together. `origins` is in chunks."""
    all_origins = np.concatenate(origins)
    count = len(all_origins)
    # An archive takes one array at a time, so the quantiles wait in a temporary file.
    with TemporaryFile() as spool:
        spooled_levels: list[tuple[float, ...]] = []

        def iter_values() -> Iterator[np.ndarray]:
            for batch in batches:
                if batch.quantiles is not None:
                    np.save(spool, batch.quantiles)
                    spooled_levels.append(batch.quantile_levels)
                yield batch.values

        def iter_arrays() -> Iterator[tuple[str, Any]]:
            yield "values", ChunkedArray(count, iter_values())
            yield (
                "actual",
                ChunkedArray(count, (series.values[get_target_indices(chunk, horizon)] for chunk in origins)),
            )
            yield "times", series.clock.get_times(get_target_indices(all_origins, horizon))
            yield "nodes", series.nodes.ids
            yield "origins", all_origins
            yield "folds", fold_indices
            yield "seasonal_errors", seasonal_errors
            if spooled_levels:
                spool.seek(0)
                yield "quantiles", ChunkedArray(count, (np.load(spool) for _ in spooled_levels))
                yield "quantile_levels", spooled_levels[0]

        write_arrays(path, iter_arrays())


def _check_prediction(prediction: Any, shape: tuple[int, ...]) -> np.ndarray:
    values = np.asarray(prediction)
    if values.shape != shape:
        axes = ", ".join(("origin", "step", "node", "channel", "level")[: len(shape)])
        raise StcliError(f"A forecast must have shape ({axes}) = {shape}, got {values.shape}.")
    if nonfinite_count := int((~np.isfinite(values)).sum()):
        raise StcliError(f"{nonfinite_count:,} of the model's {values.size:,} forecasts are not finite.")
    return values
