"""Give batches of forecasts their quantiles: from those that a model or a file provides, or else conformal ones."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from stcli.errors import InputError
from stcli.models.conformal import ConformalCalibrator
from stcli.tasks.forecasts import SeriesForecast
from stcli.tasks.settings import DECILES, DEFAULT_LEVEL

_MAX_DEFAULT_DISTANCE = 0.1
"""Between levels. Over a longer one, interpolation would mostly restate another interval."""


def get_interval_levels(level: float) -> tuple[float, float]:
    """Return the quantile levels that bound the central interval of `level` percent."""
    return round((100 - level) / 200, 12), round((100 + level) / 200, 12)


def name_quantile_columns(levels: Sequence[float], quantiles: Sequence[float]) -> dict[str, float]:
    """Return the quantile level of each column that `--level` and `--quantiles` add to a forecast table."""
    columns = {}
    for level in sorted(levels):
        suffix = f"_{level:.12g}" if len(set(levels)) > 1 else ""
        columns[f"lower{suffix}"], columns[f"upper{suffix}"] = get_interval_levels(level)
    for quantile in sorted(quantiles):
        if not 0.001 <= quantile <= 0.999:
            raise InputError(f"--quantiles takes levels from 0.001 to 0.999, such as 0.1,0.5,0.9, not {quantile:g}.")
        columns[f"q{quantile:.12g}"] = quantile
    return columns


def check_levels_are_covered(levels: Iterable[float], available: Sequence[float]) -> None:
    """Raise `InputError` if one of `levels` would have to be extrapolated from the `available` ones."""
    for level in levels:
        if not available[0] <= level <= available[-1]:
            raise InputError(
                f"The forecast has the quantiles {available[0]:g} to {available[-1]:g}, and so none at {level:g}.\n"
                "Ask for a narrower interval, or train with wider quantile_levels."
            )


def add_quantiles(
    batches: Iterable[SeriesForecast], levels: Sequence[float], calibrator: ConformalCalibrator | None
) -> Iterator[SeriesForecast]:
    """Yield consecutive `batches` with quantiles at `levels`: conformal ones, or else interpolated from their own."""
    predictor = calibrator and calibrator.make_predictor(levels)
    for batch in batches:
        if predictor:
            quantiles = predictor.predict(batch)
        else:
            check_levels_are_covered(levels, batch.quantile_levels)
            quantiles = np.stack([_interpolate(batch, level) for level in levels], axis=-1)
        yield replace(batch, quantiles=quantiles, quantile_levels=tuple(levels))


def add_scored_quantiles(
    batches: Iterable[SeriesForecast], level: float | None, calibrator: ConformalCalibrator | None
) -> Iterator[SeriesForecast]:
    """Yield `batches` with the bounds of `level` percent. With a `calibrator`, they also get the deciles.

    None means `DEFAULT_LEVEL`, and gives no bounds unless the batch's own quantiles lie close around them.
    """
    max_distance = 1 if level else _MAX_DEFAULT_DISTANCE
    level = level or DEFAULT_LEVEL
    bounds = get_interval_levels(level)
    for batch in add_quantiles(batches, sorted({*bounds, *DECILES}), calibrator) if calibrator else batches:
        if all(_measure_level_distance(bound, batch.quantile_levels) <= max_distance for bound in bounds):
            lower, upper = (_interpolate(batch, bound) for bound in bounds)
            yield replace(batch, lower=lower, upper=upper, level=level)
        else:
            yield batch


def _measure_level_distance(level: float, available: Sequence[float]) -> float:
    """Return the distance between the `available` levels on both sides of `level`; infinity if a side has none."""
    above = min((other for other in available if other >= level), default=math.inf)
    return above - max((other for other in available if other <= level), default=-math.inf)


def _interpolate(batch: SeriesForecast, level: float) -> np.ndarray:
    """Interpolate linearly in the level, which keeps the order of the quantiles."""
    assert batch.quantiles is not None
    position = float(np.interp(level, batch.quantile_levels, np.arange(len(batch.quantile_levels))))
    below = batch.quantiles[..., math.floor(position)]
    above = batch.quantiles[..., math.ceil(position)]
    return np.minimum(below + position % 1 * (above - below), above) if position % 1 else below
