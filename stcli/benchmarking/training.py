"""`train` and `resume`, whose folds run in this process or on a benchmark's executor."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from stcli.config.experiment import ExperimentConfig
from stcli.errors import StcliError
from stcli.evaluation.loading import Experiment, get_frame, prepare_experiment
from stcli.limits import check_concurrency
from stcli.process import ProgressCallback, ignore_progress
from stcli.runs import record as layout
from stcli.runs import store
from stcli.runs.resuming import reopen_run
from stcli.runs.run import Run
from stcli.runs.store import StoredRun
from stcli.runs.training import FoldRunner, check_seed, finish_run, start_run

log = logging.getLogger(__name__)


def train(
    model: str | Path,
    data: Any,
    overrides: Mapping[str, Any] | None = None,
    *,
    seed: int = 0,
    name: str | None = None,
    refit: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    runs_dir: str | Path | None = None,
    progress: ProgressCallback = ignore_progress,
    **settings: Any,
) -> Run:
    """Fit a model, score it on the test split and store the run.

    Args:
        model: A model name, a YAML path or FILE.py:CLASS.
        data: A data name, a YAML path, a data file or a frame.
        overrides: Keys, as `-p` takes them.
        seed: The seed of the model's random choices.
        name: A label by which `load_run` finds the run.
        refit: Also fit the model on all the data, for `Run.predict` to forecast with.
        jobs: The number of folds to fit at once, in worker processes. None: one at a time, in this process.
        scheduler: The address of a Dask scheduler whose workers fit the folds.
        runs_dir: The directory of runs. None: STCLI_RUNS, or ./runs.
        progress: Called with a label, the amount done and the total.
        **settings: More keys, which win over `overrides`.

    Returns:
        The finished run.
    """
    start_time = time.perf_counter()
    check_seed(seed)
    check_concurrency(jobs)
    config = ExperimentConfig.read(model, data, {**(overrides or {}), **settings})
    experiment = prepare_experiment(config, get_frame(data), progress)
    run = start_run(experiment, store.get_runs_directory(runs_dir), refit, name=name, seed=seed)
    with store.lock_run_directory(run.directory):
        run_folds = _make_fold_runner(run, experiment, data, refit, jobs, scheduler)
        return finish_run(run, experiment, refit, start_time, progress, run_folds)


def resume(
    run: str | Path,
    data: Any = None,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    runs_dir: str | Path | None = None,
    trust_code: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> Run:
    """Finish an interrupted run from its checkpoint, with the scores of an uninterrupted one.

    Args:
        run: Its id, a unique prefix of the id, its name or its directory.
        data: The frame, if the run was trained on one.
        jobs: The number of folds to fit at once, in worker processes. None: one at a time, in this process.
        scheduler: The address of a Dask scheduler whose workers fit the folds.
        runs_dir: The directory of runs. None: STCLI_RUNS, or ./runs.
        trust_code: Allow a plug-in to execute that this user has not trained with.
        progress: Called with a label, the amount done and the total.

    Returns:
        The finished run. One that had already finished is returned unchanged.
    """
    start_time = time.perf_counter()
    check_concurrency(jobs)
    stored = store.locate_run(run, runs_dir)
    if stored.record.status == "finished":
        log.info(f"Run {stored.record.id} has finished already.")
        return stored.open()
    directory = stored.directory.resolve()
    with store.lock_run_directory(directory):
        stored = store.read_run(directory)
        if stored.record.status == "finished":  # by the process that held the lock
            return stored.open()
        stored, experiment, refit = reopen_run(stored, data, trust_code, progress)
        run_folds = _make_fold_runner(stored, experiment, data, refit, jobs, scheduler)
        return finish_run(stored, experiment, refit, start_time, progress, run_folds)


def _make_fold_runner(
    run: StoredRun, experiment: Experiment, data: Any, refit: bool, concurrency: int | None, scheduler: str | None
) -> FoldRunner | None:
    """Return a function that fits folds on an executor; None if they run in this process."""
    if not scheduler and min(concurrency or 1, len(experiment.models)) == 1:
        return None
    from stcli.benchmarking.executors import open_executor  # on use, for a quick start
    from stcli.benchmarking.jobs import BenchmarkJob

    def run_folds(indices: Sequence[int], directory: Path) -> Iterator[int]:
        job = BenchmarkJob.from_config(experiment.config, data, run.record.seed or 0)
        submissions = ((index, replace(job, fit_index=index, refit=refit), None) for index in indices)
        errors = []
        with open_executor(directory, concurrency, scheduler, len(experiment.models)) as executor:
            for index, result in executor.run_jobs(submissions):
                if result.run_directory:
                    yield index
                else:
                    errors.append(f"Fold {index + 1} failed: {result.error or 'it was canceled.'}")
        if errors:
            raise StcliError(f"{errors[0]}\nThe finished folds are kept: {layout.format_resume_command(run.directory)}")

    return run_folds
