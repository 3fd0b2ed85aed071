"""The evaluation loop. A back-test, a validation score, a refit and a tuning trial differ only in their fold."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

import numpy as np

from stcli.errors import InputError, format_truncated_list
from stcli.evaluation.leak_check import check_leaks
from stcli.evaluation.quantiles import add_scored_quantiles
from stcli.metrics.base import Scores
from stcli.metrics.registry import METRICS
from stcli.models.base import FitHooks, FitReport, Forecaster, Model
from stcli.models.conformal import ConformalCalibrator
from stcli.models.registry import MODELS, make_forecaster, make_point_process
from stcli.models.settings import ModelSettings
from stcli.process import ProgressCallback, ignore_progress, suppress_logging
from stcli.tasks.base import Forecast, Task
from stcli.tasks.forecasts import SeriesForecast
from stcli.tasks.series import SeriesTask
from stcli.tasks.splitters import Fold

if TYPE_CHECKING:
    from stcli.models.ensemble.forecaster import Ensemble

BASELINES = {"series": ("Naive", "SeasonalNaive"), "events": ("Poisson",)}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fit:
    """A fitted model, and the fold whose test split it forecasts."""

    model: Model[Any, Any]
    fold: Fold
    report: FitReport
    iter_validation_forecasts: Callable[[], Iterator[Forecast]] | None = None
    """Yields an ensemble's out-of-sample forecasts of the validation split."""


class SplitScores(NamedTuple):
    """The scores of one split over all nodes, and without those whose fit failed."""

    all_nodes: Scores
    without_failed: Scores | None

    @classmethod
    def compute(cls, forecast: Forecast, threshold: float | None, failed_nodes: Collection[str] | None = None) -> Self:
        """Score one batch with the metrics of its kind."""
        metric_set = METRICS[forecast.kind]
        without_failed = None
        if failed_nodes and isinstance(forecast, SeriesForecast):
            is_fitted = ~np.isin(forecast.node_ids, list(failed_nodes))
            without_failed = metric_set.score(forecast.select(np.s_[:, :, is_fitted]), threshold)
        return cls(metric_set.score(forecast, threshold), without_failed)

    @classmethod
    def concatenate(cls, batches: Iterable[Self]) -> Self:
        """Join the origins of `batches`."""
        all_nodes, without_failed = zip(*batches, strict=True)
        return cls(Scores.concatenate(all_nodes), without_failed[0] and Scores.concatenate(without_failed))

    def to_dict(self, with_quantiles: bool = True) -> dict[str, Any]:
        """Return the fields that `evaluate --json` holds; or without the metrics of quantiles, as a record does."""
        metrics, without_failed = (
            scores and (scores.metrics if with_quantiles else scores.point_metrics) for scores in self
        )
        result: dict[str, Any] = {"metrics": metrics, **self.all_nodes.counts}
        if self.all_nodes.metric_set is METRICS["series"]:
            result["without_failed"] = without_failed
        return result


def predict_with_quantiles(model: Model[Any, Any], inputs: Any, origins: np.ndarray) -> tuple[Any, dict[str, Any]]:
    """Return the model's prediction, and its own quantiles, if any, as keyword arguments of `make_forecast`."""
    if not (isinstance(model, Forecaster) and model.quantile_levels):
        return model.predict(inputs, origins), {}
    levels = model.quantile_levels
    quantiles = np.asarray(model.predict_quantiles(inputs, origins))
    return quantiles[..., levels.index(0.5)], {"quantiles": quantiles, "quantile_levels": levels}


@dataclass(frozen=True)
class Evaluator:
    """Fits and scores models on the folds of one task."""

    task: Task[Any, Any]
    seed: int = 0
    progress: ProgressCallback = ignore_progress
    hooks: FitHooks = field(default_factory=FitHooks)

    def fit(self, model: Model[Any, Any], fold: Fold) -> Fit:
        """Fit a clone of `model` on the training data of `fold`."""
        model = model.clone()
        model.hooks = self.hooks.scope(fold.name)
        if model.settings.get_member_configs() and (fold.validation or fold.test):
            from stcli.evaluation.stacking import fit_ensemble  # on use: it imports SciPy

            return Fit(model, fold, *fit_ensemble(self, cast("Ensemble", model), fold))
        return Fit(model, fold, model.fit(self.task.get_training_data(fold), self.seed, self.progress))

    def can_validate(self, model: Model[Any, Any], fold: Fold) -> bool:
        """Return whether `model` can forecast the whole validation split, so that all models validate alike."""
        return len(self.task.get_origins(fold.make_validation_fold())) > 0 and len(fold.train) >= model.history

    def fit_validation(self, model: Model[Any, Any], fold: Fold, fit: Fit | None = None) -> Fit:
        """Return a fit that has not learned from the validation split of `fold`, and that forecasts it.

        That is `fit`, the result of `self.fit(model, fold)`, unless the model trains on that split.
        """
        validation_fold = fold.make_validation_fold()
        if not model.trains_on_validation_split:
            return replace(fit or self.fit(model, fold), fold=validation_fold)
        log.info(f"Fitting {model.settings.model} without the validation split, for its validation errors")
        with suppress_logging():  # the other fit logs the same messages
            fit = self.fit(model, validation_fold)
        if failed_nodes := fit.report.failed_nodes:
            log.warning(f"That fit failed at {len(failed_nodes):,} node(s): {format_truncated_list(failed_nodes)}")
        return fit

    def refit(self, fit: Fit) -> Fit:
        """Fit on all the data, with the hyperparameters that validation selected in `fit`."""
        return self.fit(fit.model.clone(use_best_settings=True), self.task.make_refit_fold())

    def predict(self, fit: Fit, batches: Iterable[np.ndarray] | None = None) -> Iterator[Any]:
        """Yield the `Forecast` of each batch of origins, by default of all those in `fit.fold`."""
        inputs = self.task.get_inputs(fit.fold)
        for origins in batches or self.task.iter_batches(fit.fold):
            prediction, quantiles = predict_with_quantiles(fit.model, inputs, origins)
            yield self.task.make_forecast(prediction, origins, **quantiles)

    def score(
        self, batches: Iterable[Forecast], folds: Sequence[Fold], path: Path | None, failed_nodes: Collection[str] = ()
    ) -> SplitScores:
        """Score the forecasts of `folds` batch by batch, and write them to `path` if one is given."""
        scores = []

        def score_batch(batch: Forecast) -> Forecast:
            scores.append(SplitScores.compute(batch, self.task.metric_threshold, failed_nodes))
            return batch

        if path:
            self.task.save_forecasts(path, folds, map(score_batch, batches))
        else:
            for batch in batches:
                score_batch(batch)
        return SplitScores.concatenate(scores)

    def score_test(self, fits: Sequence[Fit], path: Path | None = None) -> SplitScores:
        """Forecast and score the test split of each fit's fold. Raise `LeakError` if a model reads ahead."""
        batches = chain.from_iterable(check_leaks(fit.model, self.task, fit.fold, self.predict(fit)) for fit in fits)
        failed_nodes = {node for fit in fits for node in fit.report.failed_nodes or ()}
        return self.score(batches, [fit.fold for fit in fits], path, failed_nodes)

    def score_validation(self, fit: Fit, path: Path | None = None) -> SplitScores:
        """Forecast and score with the result of `fit_validation`."""
        return self.score(self._predict_validation(fit), [fit.fold], path)

    def score_validation_quantiles(self, fit: Fit) -> SplitScores:
        """Score quantiles on the second half of the validation split. The first calibrates conformal ones."""
        forecast = SeriesForecast.concatenate(list(self._predict_validation(fit)))
        horizon = forecast.values.shape[1]
        start = (len(forecast.values) + horizon - 1) // 2
        if start >= len(forecast.values):
            raise InputError("The validation split is too short to calibrate and score quantiles. Increase it.")
        calibrator = None
        if forecast.quantiles is None:  # on the origins whose targets are known at `start`
            calibrator = ConformalCalibrator.calibrate(forecast.slice_origins(np.s_[: start - horizon + 1]))
        batches = [forecast.slice_origins(np.s_[start:])]
        return self.score(add_scored_quantiles(batches, None, calibrator), [fit.fold], None)

    def score_baselines(self, excluded: ModelSettings | None = None) -> dict[str, dict[str, float | None]]:
        """Return the test metrics of the baselines for which the data is long enough, other than `excluded`."""
        task = self.task
        evaluator = Evaluator(task)
        metrics = {}
        for name in BASELINES[task.kind]:
            settings = MODELS[name]()
            model: Model[Any, Any]
            if isinstance(task, SeriesTask):
                model = make_forecaster(settings, task.horizon, task.series.clock)
            else:
                model = make_point_process(settings)
            if settings != excluded and model.history <= task.folds[0].test.start - task.folds[0].train.start:
                batches = (evaluator.predict(evaluator.fit(model, fold)) for fold in task.iter_folds())
                metrics[name] = evaluator.score(chain.from_iterable(batches), task.folds, None).all_nodes.point_metrics
        return metrics

    def _predict_validation(self, fit: Fit) -> Iterable[Any]:
        return fit.iter_validation_forecasts() if fit.iter_validation_forecasts else self.predict(fit)
