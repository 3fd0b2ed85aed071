"""Fit an ensemble: its members, and then its blend on a sample of their validation forecasts."""

import logging
import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from stcli.data.arrays import compute_lower_bound
from stcli.errors import InputError, StcliError
from stcli.metrics.registry import METRICS
from stcli.models.base import FitReport
from stcli.models.ensemble.blend import Blend
from stcli.models.ensemble.forecaster import Ensemble
from stcli.process import release_memory
from stcli.tasks.base import Forecast
from stcli.tasks.forecasts import SeriesForecast, get_target_indices
from stcli.tasks.series import SeriesTask
from stcli.tasks.splitters import Fold

if TYPE_CHECKING:
    from stcli.evaluation.loop import Evaluator, Fit

_BLOCK_COUNT = 5
"""The validation forecast of each block of origins comes from a blend that is fitted on the other blocks."""

log = logging.getLogger(__name__)


class _ArraySpool:
    """Holds arrays in a temporary file, which is deleted with this object."""

    def __init__(self) -> None:
        self._file = TemporaryFile()  # noqa: SIM115
        self._count = 0
        weakref.finalize(self, self._file.close)

    def append(self, array: np.ndarray) -> None:
        np.save(self._file, array)
        self._count += 1

    def iter_arrays(self) -> Iterator[np.ndarray]:
        self._file.seek(0)
        return (np.load(self._file) for _ in range(self._count))


def fit_ensemble(
    evaluator: Evaluator, ensemble: Ensemble, fold: Fold
) -> tuple[FitReport, Callable[[], Iterator[SeriesForecast]]]:
    """Fit `ensemble` in place. Return its report, and a function that yields its forecasts of the validation split."""
    task = cast(SeriesTask, evaluator.task)
    training = task.get_training_data(fold)
    origins = _sample_origins(task, ensemble, fold)
    actual = task.series.values[get_target_indices(origins, task.horizon)]
    reports = {}
    samples = []
    sources = []
    for name, member in ensemble.members.items():
        member_evaluator = replace(evaluator, hooks=ensemble.hooks.scope(name))
        try:
            ensemble.check_member_memory(name, training)
            fit = member_evaluator.fit(member, fold)
            if not evaluator.can_validate(fit.model, fold):
                raise InputError(
                    f"The train split is shorter than the {fit.model.history:,} slots that a forecast reads.\n"
                    "Decrease closeness_len, period_len, trend_len or validate_ratio."
                )
            validation_fit = member_evaluator.fit_validation(member, fold, fit)
            sample, source = _forecast_validation(evaluator, ensemble, validation_fit, origins)
        except StcliError as error:
            raise type(error)(f"Member {name}: {error}") from error
        ensemble.members[name] = cast(Any, fit.model)
        reports[name] = fit.report
        samples.append(sample)
        sources.append(source)
        median = sample[..., ensemble.quantile_levels.index(0.5)] if sample.ndim > actual.ndim else sample
        metric = ensemble.settings.metric
        score = METRICS["series"].score(Forecast(median, actual)).metrics[metric]
        log.info(f"{name}: {metric} {score:.5g} at {len(origins):,} validation origins")
        release_memory()

    levels = ensemble.quantile_levels
    lower_bound = compute_lower_bound(training.series.values)

    def fit_blend(rows: np.ndarray) -> Blend:
        outputs = [sample[rows] for sample in samples]
        return Blend.fit(outputs, actual[rows], origins[rows], levels, ensemble.settings.metric, lower_bound)

    rows = np.arange(len(origins))
    ensemble.blend = fit_blend(rows)

    def iter_validation_forecasts() -> Iterator[SeriesForecast]:
        blocks = np.array_split(rows, min(_BLOCK_COUNT, len(rows)))
        blends = [fit_blend(np.delete(rows, block)) for block in blocks] if len(blocks) > 1 else [ensemble.blend]
        boundaries = origins[[block[0] for block in blocks[1:]]]
        batches = task.iter_batches(fold.make_validation_fold())
        for batch, *outputs in zip(batches, *(iter_outputs() for iter_outputs in sources), strict=True):
            yield _combine_blocks(task, batch, outputs, blends, np.searchsorted(batch, boundaries))

    return ensemble.merge_reports(reports), iter_validation_forecasts


def _sample_origins(task: SeriesTask, ensemble: Ensemble, fold: Fold) -> np.ndarray:
    """Return a seeded sample of the validation origins that have an observed target."""
    origins = task.get_origins(fold.make_validation_fold())
    is_observed = ~np.isnan(np.fmax.reduce(task.series.values[: fold.validation.stop], axis=(1, 2)))
    origins = origins[is_observed[get_target_indices(origins, task.horizon)].any(1)]
    if not len(origins):
        raise InputError(
            f"An ensemble fits its weights on the validation split, and that of {task.series.name} has no "
            "target.\nIncrease validate_ratio."
        )
    if ensemble.has_pretrained_member:  # so few origins should be at the times of day of the test origins
        clock = task.series.clock
        is_aligned = clock.slots_of_day(origins) % math.gcd(fold.origin_stride, clock.slots_per_day) == 0
        origins = origins[is_aligned] if is_aligned.any() else origins
    count = min(len(origins), ensemble.get_max_sample_origins(task.series))
    return np.sort(np.random.default_rng(0).choice(origins, count, replace=False))


def _forecast_validation(
    evaluator: Evaluator, ensemble: Ensemble, fit: Fit, origins: np.ndarray
) -> tuple[np.ndarray, Callable[[], Iterator[np.ndarray]]]:
    """Return a member's output from `origins`, and a function that yields its output for each validation batch.

    Each batch is forecast once, now. Beside a pretrained member, that is postponed until the function is called.
    """
    if ensemble.has_pretrained_member:
        (sample,) = evaluator.predict(fit, [origins])
        return _get_output(sample, ensemble), lambda: (_get_output(batch, ensemble) for batch in evaluator.predict(fit))
    spool = _ArraySpool()
    samples = []
    for batch in evaluator.predict(fit):
        output = _get_output(batch, ensemble)
        spool.append(output)
        samples.append(output[np.isin(batch.origins, origins)])
    return np.concatenate(samples), spool.iter_arrays


def _get_output(forecast: SeriesForecast, ensemble: Ensemble) -> np.ndarray:
    if forecast.quantiles is None or not ensemble.quantile_levels:
        return forecast.values
    return ensemble.select_levels(forecast.quantiles, forecast.quantile_levels)


def _combine_blocks(
    task: SeriesTask, origins: np.ndarray, outputs: Sequence[np.ndarray], blends: Sequence[Blend], starts: np.ndarray
) -> SeriesForecast:
    """Split the members' `outputs` at the rows `starts`, and combine each block with one of `blends`."""
    levels = blends[0].levels
    blocks = zip(blends, *(np.split(output, starts) for output in outputs), strict=True)
    combine = Blend.combine_quantiles if levels else Blend.combine_medians
    result = np.concatenate([combine(blend, block) for blend, *block in blocks if len(block[0])])
    if not levels:
        return task.make_forecast(result, origins)
    return task.make_forecast(result[..., levels.index(0.5)], origins, result, levels)
