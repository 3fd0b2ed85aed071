"""Fit and score an experiment into a run directory, fold by fold."""

import logging
import math
import platform
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any

from stcli.errors import InputError
from stcli.evaluation.loading import Experiment
from stcli.evaluation.loop import Evaluator, SplitScores
from stcli.files import read_json, write_json
from stcli.limits import measure_peak_bytes
from stcli.models.base import Checkpoint, FitHooks, Forecaster
from stcli.process import ProgressCallback, limit_arenas, release_memory
from stcli.runs import provenance, store
from stcli.runs import record as layout
from stcli.runs.record import RefitRecord
from stcli.runs.run import Run
from stcli.runs.series import save_series_context, save_training_data
from stcli.runs.store import StoredRun
from stcli.tasks.base import Task
from stcli.tasks.events import EventTask
from stcli.tasks.series import SeriesTask

MAX_SEED = 2**32 - 1
_TEST_FORECASTS_FILE = layout.FORECASTS_FILE.format(split="test")
_FOLD_RESULTS_FILE = "results.json"
"""Written last in a fold's directory."""

FoldRunner = Callable[[Sequence[int], Path], Iterator[int]]
"""Calls `save_fold` for some indices with a parent directory, and yields each index once it is done."""

log = logging.getLogger(__name__)


def check_seed(seed: int) -> None:
    """Raise `InputError` unless every library accepts `seed`."""
    if not 0 <= seed <= MAX_SEED:
        raise InputError(f"seed must be between 0 and {MAX_SEED}, got {seed}.")


def start_run(experiment: Experiment, parent: Path, refit: bool = False, **fields: Any) -> StoredRun:
    """Create the unfinished run of `experiment`, with `fields` in its record and all that resuming needs."""
    dependencies = provenance.describe_dependencies(experiment)
    fields |= provenance.describe_experiment(experiment.config)

    def prepare_directory(directory: Path) -> None:
        provenance.save_plugin_sources(experiment.config.plugin_sources.values(), directory)
        state = {"refit": refit, "data_hash": hash_data(experiment)}
        state["source_hash"] = provenance.compute_source_hash(dependencies.modules)
        write_json(directory / layout.RESUME_FILE, state)

    return store.create_run(parent, prepare_directory, dependencies=dependencies, **fields)


def finish_run(
    run: StoredRun,
    experiment: Experiment,
    refit: bool,
    start_time: float,
    progress: ProgressCallback,
    run_folds: FoldRunner | None = None,
) -> Run:
    """Fit and score `experiment` into `run`, continuing from its checkpoint. `start_time` is a `perf_counter` value."""
    hooks = FitHooks(Checkpoint(run.directory / layout.CHECKPOINT_DIRECTORY))
    evaluator = Evaluator(experiment.task, run.record.seed or 0, progress, hooks)

    def run_folds_here(indices: Sequence[int], directory: Path) -> Iterator[int]:
        if "keras" not in sys.modules:  # a backend's many threads would contend for one arena
            limit_arenas()
        for index in indices:
            save_fold(experiment, evaluator, index, refit, directory)
            release_memory()  # or the next fold adds to what this one left
            yield index

    def compute_results() -> dict[str, Any]:
        source_hash = provenance.compute_source_hash(run.record.dependencies.modules)
        if run_folds or len(experiment.models) > 1:
            results = _merge_folds(experiment, run.directory, run_folds or run_folds_here)
        else:
            results = _fit_and_score(experiment, evaluator, 0, refit, run.directory)
        write_json(run.directory / layout.HISTORY_FILE, results.pop("history"))
        results["baselines"] = evaluator.score_baselines(excluded=experiment.model.settings)
        results["versions"] = {"stcli": version("stcli"), "stcli_source": source_hash, **results["versions"]}
        results["peak_mb"] = max(results["peak_mb"], measure_peak_bytes() // 2**20)
        return results | {"seconds": {"total": time.perf_counter() - start_time, **results["seconds"]}}

    return store.complete_run(run, compute_results)


def save_fold(experiment: Experiment, evaluator: Evaluator, index: int, refit: bool, parent: Path) -> Path:
    """Fit and score the fold `index` in a new subdirectory of `parent`, and return that directory."""
    directory = parent / str(index)
    results = _fit_and_score(experiment, evaluator, index, refit, directory)
    write_json(directory / _FOLD_RESULTS_FILE, results)
    return directory


def _merge_folds(experiment: Experiment, directory: Path, run_folds: FoldRunner) -> dict[str, Any]:
    """Run the folds that the checkpoint lacks, copy the files of all to `directory`, and pool their scores."""
    task = experiment.task
    parent = directory / layout.CHECKPOINT_DIRECTORY / "folds"
    sources = [parent / str(index) for index in range(len(experiment.models))]
    pending = [index for index, source in enumerate(sources) if not (source / _FOLD_RESULTS_FILE).is_file()]
    for index in pending:
        shutil.rmtree(sources[index], ignore_errors=True)
    for index in run_folds(pending, parent):
        name, value = next(iter(read_json(sources[index] / _FOLD_RESULTS_FILE)["metrics"].items()))
        log.info(f"Fold {index + 1} of {len(sources)}: {name} {math.nan if value is None else value:.5g}")

    fold_results = [read_json(source / _FOLD_RESULTS_FILE) for source in sources]
    results = fold_results[-1] | {"validation": fold_results[0]["validation"]}
    results["seconds"] = {key: sum(fold["seconds"][key] for fold in fold_results) for key in results["seconds"]}
    results["peak_mb"] = max(fold["peak_mb"] for fold in fold_results)
    if results["failed_nodes"] is not None:
        results["failed_nodes"] = dict(item for fold in fold_results for item in fold["failed_nodes"].items())
    ignore = shutil.ignore_patterns(_FOLD_RESULTS_FILE, _TEST_FORECASTS_FILE)
    for source in sources:
        shutil.copytree(source, directory, ignore=ignore, dirs_exist_ok=True)
    batches = chain.from_iterable(task.forecast_type.iter_stored(source / _TEST_FORECASTS_FILE) for source in sources)
    scores = Evaluator(task).score(batches, task.folds, directory / _TEST_FORECASTS_FILE, results["failed_nodes"] or ())
    return results | save_scores(directory, task, scores)


def _fit_and_score(
    experiment: Experiment, evaluator: Evaluator, index: int, refit: bool, directory: Path
) -> dict[str, Any]:
    """Write the forecasts of the model `index`, and return the results for the record.

    The first model also forecasts the validation split, and the last one is stored for `predict`.
    """
    task = experiment.task
    model = experiment.models[index]
    folds = task.folds if model.settings.fit_once else [task.folds[index]]
    is_last = index == len(experiment.models) - 1

    fit_start = time.perf_counter()
    fit = evaluator.fit(model, folds[0])
    validation_fit = None
    if index == 0 and evaluator.can_validate(fit.model, fit.fold):
        # A postponed fit has only the stored settings, which are those of the last model.
        if model.validates_lazily and model.settings == experiment.model.settings:
            save_training_data(directory, task.get_training_data(fit.fold))
        else:
            validation_fit = evaluator.fit_validation(model, fit.fold, fit)

    predict_start = time.perf_counter()
    results: dict[str, Any] = asdict(fit.report) | {"validation": None}
    if validation_fit:
        path = directory / layout.FORECASTS_FILE.format(split="validation")
        results["validation"] = evaluator.score_validation(validation_fit, path).all_nodes.point_metrics
    scores = evaluator.score_test([replace(fit, fold=fold) for fold in folds], directory / _TEST_FORECASTS_FILE)

    refit_start = time.perf_counter()
    models = {layout.MODEL_DIRECTORY: fit.model} if is_last else {}
    if refit and is_last:
        log.info("Fitting again on all the data, for predict")
        final_fit = evaluator.refit(fit)
        models[layout.REFIT_MODEL_DIRECTORY] = final_fit.model
        report = final_fit.report
        results["refit"] = asdict(RefitRecord(report.epochs, report.failed_nodes, time.perf_counter() - refit_start))

    if isinstance(task, EventTask):  # the quantiles of a back-test are computed from the model that made it
        if validation_fit and (validation_fit.model is not fit.model or not is_last):
            models[layout.VALIDATION_MODEL_DIRECTORY] = validation_fit.model
        if not is_last:
            models[f"{layout.FOLD_MODELS_DIRECTORY}/{index}"] = fit.model
    elif isinstance(task, SeriesTask) and is_last:
        save_series_context(directory, task, list(models.values()), experiment.config.data.reader.closed_after)
    if isinstance(fit.model, Forecaster):
        results["max_context_length"] = fit.model.max_context_length
    for name, fitted_model in models.items():
        (directory / name).mkdir(parents=True)
        fitted_model.save(directory / name)
    results |= save_scores(directory, task, scores)
    results |= {"versions": _list_versions(), "peak_mb": measure_peak_bytes() // 2**20}
    return results | {"seconds": {"fit": predict_start - fit_start, "predict": refit_start - predict_start}}


def save_scores(directory: Path, task: Task[Any, Any], scores: SplitScores) -> dict[str, Any]:
    """Write the files that trained and external runs share, and return their fields for the record."""
    scores.all_nodes.save(directory / layout.STATISTICS_FILE)
    results = scores.to_dict(with_quantiles=False) | {"targets": task.describe_targets()}
    if isinstance(task, EventTask):
        task.events.save(directory / layout.EVENTS_STEM)
        results["ties"] = task.tie_count
    return results


def hash_data(experiment: Experiment) -> str:
    """Hash the targets and the auxiliary inputs."""
    return experiment.task.fingerprint + experiment.task.describe_targets().get("inputs", "")


def _list_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    versions |= {name: version(name) for name in ("hmmlearn", "statsmodels")}  # workers import these
    imported = [name for name in ("numpy", "keras", "tensorflow", "jax", "torch", "xgboost") if sys.modules.get(name)]
    return versions | {name: str(sys.modules[name].__version__) for name in imported}
