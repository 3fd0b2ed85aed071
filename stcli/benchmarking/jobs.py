"""A benchmark job (one model, dataset and seed) and the worker process that runs it.

Each job has a separate process, so a crash or an out-of-memory kill fails only that job. The job, its validation losses
and its result pass through a `multiprocessing` pipe. The process is started by `subprocess`: `multiprocessing.Process`
would import the caller's `__main__` again, takes no environment, and cannot start in a daemonic Dask worker.
"""

import hashlib
import logging
import multiprocessing.connection
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any, NamedTuple, Self

from stcli import plugins
from stcli.config.experiment import ExperimentConfig, Request
from stcli.config.layers import get_config_name, map_paths
from stcli.data.files import list_input_files
from stcli.data.settings import SourceSettings
from stcli.errors import InputError, format_error
from stcli.evaluation.loading import get_frame, prepare_experiment
from stcli.evaluation.loop import Evaluator
from stcli.files import compute_file_hash, compute_hash, expand_user_path
from stcli.metrics.registry import get_metric
from stcli.models.base import FitHooks
from stcli.models.settings import ModelSettings
from stcli.process import claim_process, exit_on_parent_death, ignore_progress, kill_process_tree
from stcli.runs.provenance import compute_source_hash, list_entry_modules
from stcli.runs.store import lock_run_directory
from stcli.runs.training import finish_run, save_fold, start_run
from stcli.settings import list_specified_keys

PruningCallback = Callable[[float], bool]
"""Called with the validation loss of each epoch. Returns True to stop the job."""

_THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "LOKY_MAX_CPU_COUNT")
_POLL_INTERVAL_SECONDS = 0.1


@dataclass(frozen=True)
class BenchmarkJob:
    """One fit of a model on a dataset with a seed. It is picklable."""

    request: Request
    """With absolute paths, which a Dask worker maps to its copies."""
    recorded_request: Request
    """As the caller gave it, for the run's record."""
    frame: Any
    """The data as a DataFrame, or None if `request` names the data."""
    source: SourceSettings
    paths: set[Path]
    """The data files and plug-ins that the job reads."""
    entry_modules: list[str]
    """The argument of `compute_source_hash`."""
    seed: int
    name: str | None = None
    key: str | None = None
    """A hash of the config, data, code and seed that does not depend on file paths. Stored as `cell` in the run."""
    validation_metric: str | None = None
    """If set, the job only returns validation metrics, without forecasting the test split or storing a run."""
    fit_index: int | None = None
    """If set, the job stores this one fold in place of a run."""
    refit: bool = False

    @classmethod
    def from_config(cls, config: ExperimentConfig, data: Any, seed: int, name: str | None = None) -> Self:
        """Create a job, and compute its key."""
        request = config.request
        paths = {expand_user_path(path).resolve() for path in config.list_paths()}
        modules = list_entry_modules(config)
        job = cls(request.resolve_paths(), request, get_frame(data), config.data.source, paths, modules, seed, name)
        return replace(job, key=job._compute_key(config))

    def _compute_key(self, config: ExperimentConfig) -> str:
        sections = [settings.to_dict() for settings in (config.data.source, config.data.reader, config.data.task)]
        sections += [_describe_model(model.settings) for model in config.models]
        # A default may be adapted to the data, whereas the same value from the user is not.
        specified_keys = {key for model in config.models for key in list_specified_keys(model.raw)}
        specified_keys &= {key for section in sections for key in section}
        contents = [map_paths(section, _hash_path_content) for section in sections]
        code_hashes = [compute_source_hash(self.entry_modules)]
        code_hashes += [source.hash for source in config.plugin_sources.values()]
        names = [config.model.name, config.data.name]
        seed = self.seed if config.is_stochastic else None
        return compute_hash([names, contents, sorted(specified_keys), _hash_frame(self.frame), code_hashes, seed])


class JobResult(NamedTuple):
    """The result of a job. All fields are empty if it was pruned or canceled."""

    run_directory: Path | None = None
    validation_metrics: dict[str, float | None] | None = None
    settings: dict[str, Any] | None = None
    """The model settings after adaptation to the data. Set together with `validation_metrics`."""
    error: str | None = None
    warnings: tuple[str, ...] = ()


def _describe_model(model: ModelSettings) -> dict[str, Any]:
    """Return the model's name and the settings that it uses, without the paths of plug-ins, whose code is hashed."""
    unused_keys = model.get_unused_keys() | {"custom_graphs"}
    values = {key: value for key, value in model.to_dict().items() if key not in unused_keys}
    if model.get_member_configs():
        values["members"] = [get_config_name(plugins.get_short_name(member)) for member in model.get_member_configs()]
    return values | {"model": plugins.get_short_name(model.model)}


def _hash_path_content(path: str | Path) -> Path:
    stats = ((file, file.stat()) for file in list_input_files(expand_user_path(path).resolve()))
    return Path(compute_hash([_hash_file(file, stat.st_size, stat.st_mtime_ns) for file, stat in stats]))


@lru_cache(maxsize=4096)
def _hash_file(path: Path, *_cache_key: int) -> str:
    return compute_file_hash(path)


def _hash_frame(frame: Any) -> str | None:
    if frame is None:
        return None
    from pandas.util import hash_pandas_object

    value_hash = hashlib.sha256(hash_pandas_object(frame).to_numpy()).hexdigest()
    return compute_hash([value_hash, list(map(str, frame.columns))])


def run_job(
    job: BenchmarkJob,
    directory: Path,
    thread_count: int,
    is_canceled: Callable[[], bool],
    should_prune: PruningCallback | None = None,
    environment: Mapping[str, str] | None = None,
) -> JobResult:
    """Run `job` in a worker process that stores its run in `directory`. No descendant process outlives this call."""
    variables = {**os.environ, **(environment or {})}
    variables |= dict.fromkeys(_THREAD_COUNT_VARIABLES, str(thread_count))
    variables["TF_NUM_INTEROP_THREADS"] = str(thread_count)
    variables["TF_NUM_INTRAOP_THREADS"] = str(max(1, thread_count // 2))
    log_path = directory / "output.txt"
    connection, worker_connection = multiprocessing.connection.Pipe()
    with worker_connection:
        process = _start_worker(worker_connection.fileno(), directory, variables, log_path)
    result = None
    with connection, process:
        try:
            for message in _iter_messages(process, connection, job):
                if isinstance(message, JobResult):
                    result = message
                elif is_canceled() or (message is not None and should_prune and should_prune(message)):
                    return JobResult()
        finally:
            kill_process_tree(process.pid)
    return result or JobResult(error=_format_crash(process.returncode, log_path.read_text("utf-8", "replace")))


def _start_worker(handle: int, directory: Path, variables: Mapping[str, str], log_path: Path) -> subprocess.Popen:
    """Start `run_worker` in a new session. The process inherits the pipe `handle`."""
    code = f"from {__name__} import run_worker; run_worker()"
    command = [sys.executable, "-P", "-c", code, str(handle), str(os.getpid()), str(directory)]
    options: dict[str, Any] = {"pass_fds": [handle], "start_new_session": True}
    if sys.platform == "win32":
        os.set_handle_inheritable(handle, True)
        options = {"startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": [handle]})}
    with log_path.open("wb") as file:
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, env=variables, **options)


def _iter_messages(process: subprocess.Popen, connection: Any, job: BenchmarkJob) -> Iterator[JobResult | float | None]:
    """Send `job`, then yield the worker's messages until it exits. Yield None after each interval without a message."""
    with suppress(EOFError, OSError):  # the worker has closed the pipe or died
        connection.send(job)
        while process.poll() is None or connection.poll():
            yield connection.recv() if connection.poll(_POLL_INTERVAL_SECONDS) else None
    while process.poll() is None:  # its exit handlers release semaphores and temporary files
        yield None
        with suppress(subprocess.TimeoutExpired):
            process.wait(_POLL_INTERVAL_SECONDS)


def _format_crash(exit_code: int, output: str) -> str:
    cause = f"was killed by signal {-exit_code}" if exit_code < 0 else f"ended with exit code {exit_code}"
    hint = ", possibly for lack of memory. Try a lower --jobs" if exit_code == -9 else ""
    return " ".join([f"The worker process {cause}{hint}.", *output.strip().splitlines()[-1:]])


def run_worker() -> None:
    """Receive a job, run it and send its result. The entry point of a worker process."""
    handle, parent_pid = map(int, sys.argv[1:3])
    directory = Path(sys.argv[3])
    claim_process()
    exit_on_parent_death(parent_pid, partial(_abort_worker, directory))
    if sys.platform == "win32":
        connection = multiprocessing.connection.PipeConnection(handle)
    else:
        os.set_inheritable(handle, False)
        connection = multiprocessing.connection.Connection(handle)
    handler = BufferingHandler(capacity=sys.maxsize)
    handler.setLevel(logging.WARNING)
    logging.getLogger("stcli").addHandler(handler)
    try:
        result = _train(connection.recv(), directory, connection.send)
    except Exception as error:
        result = JobResult(error=format_error(error))
    try:
        connection.send(result._replace(warnings=tuple(record.getMessage() for record in handler.buffer)))
    except OSError:  # the parent has died
        _abort_worker(directory)


def _abort_worker(directory: Path) -> None:
    """Delete the job's `directory`, and kill this process and its descendants."""
    shutil.rmtree(directory, ignore_errors=True)
    kill_process_tree(os.getpid())


def _train(job: BenchmarkJob, directory: Path, report_validation_loss: Callable[[float], None]) -> JobResult:
    start_time = time.perf_counter()
    config = replace(ExperimentConfig.resolve(job.request), request=job.recorded_request)
    experiment = prepare_experiment(config, job.frame, ignore_progress)
    if job.fit_index is not None:
        return JobResult(
            save_fold(experiment, Evaluator(experiment.task, job.seed), job.fit_index, job.refit, directory)
        )
    if not job.validation_metric:
        run = start_run(experiment, directory, name=job.name, job_key=job.key, seed=job.seed)
        with lock_run_directory(run.directory):
            return JobResult(finish_run(run, experiment, False, start_time, ignore_progress).path)
    evaluator = Evaluator(experiment.task, job.seed, hooks=FitHooks(report_validation_loss=report_validation_loss))
    fold = experiment.task.folds[0]
    model = experiment.models[0]
    if not evaluator.can_validate(model, fold):
        raise InputError("The validation split, or the history before it, is too short to score.")
    fit = evaluator.fit_validation(model, fold)
    if get_metric(job.validation_metric).needs_quantiles:
        scores = evaluator.score_validation_quantiles(fit)
    else:
        scores = evaluator.score_validation(fit)
    return JobResult(validation_metrics=scores.all_nodes.metrics, settings=model.settings.to_dict())
