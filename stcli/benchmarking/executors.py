"""Executors that run benchmark jobs concurrently, on this machine or on a Dask cluster (an optional dependency)."""

import json
import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import override

from stcli import plugins
from stcli.benchmarking.jobs import BenchmarkJob, JobResult, PruningCallback, run_job
from stcli.data.catalog import fetch_source_files
from stcli.data.files import list_input_files
from stcli.errors import StcliError, format_error, require_extra
from stcli.files import get_cache_directory, write_text
from stcli.limits import check_concurrency, count_usable_cores
from stcli.models.neural.hardware import GpuPool
from stcli.process import ignore_progress
from stcli.runs import record as layout
from stcli.runs.provenance import compute_source_hash

MAX_DEFAULT_CONCURRENCY = 4
"""The limit without `--jobs`. With more workers, memory is usually exhausted before the cores are."""

log = logging.getLogger(__name__)
_observed_host_thread_counts = {1}


def open_executor(
    runs_directory: Path, concurrency: int | None, scheduler: str | None, job_count: int
) -> closing[Executor]:
    """Return a context manager for a Dask executor if `scheduler` is given, and otherwise for a local one."""
    check_concurrency(concurrency)
    if scheduler:
        return closing(DaskExecutor(runs_directory, concurrency, scheduler))
    return closing(LocalExecutor(runs_directory, concurrency, job_count))


class Executor(ABC):
    """Runs jobs concurrently, and moves each finished run into `runs_directory`."""

    def __init__(self, runs_directory: Path, concurrency: int | None) -> None:
        self.runs_directory = runs_directory
        self._concurrency = concurrency
        self._canceled = threading.Event()
        self._download_lock = threading.Lock()
        self._downloads: dict[str | None, list[Path] | StcliError] = {}

    def get_concurrency(self) -> int:
        """Return the number of jobs that may run at this moment."""
        return self._concurrency or 1

    @abstractmethod
    def _run(self, job: BenchmarkJob, directory: Path, should_prune: PruningCallback | None) -> JobResult:
        """Run `job` and leave its run in `directory`. Several threads call this concurrently."""

    def close(self) -> None:
        """Cancel the running jobs."""
        self._canceled.set()

    def run_jobs[T](
        self, submissions: Iterator[tuple[T, BenchmarkJob, PruningCallback | None]]
    ) -> Iterator[tuple[T, JobResult]]:
        """Yield (tag, result) in order of completion. Advance `submissions` only when a worker is free."""
        running: dict[Future[JobResult], T] = {}
        logged_warnings: set[str] = set()
        with ThreadPoolExecutor(max_workers=4096) as pool:  # threads start on demand
            try:
                while True:
                    while len(running) < self.get_concurrency() and (submission := next(submissions, None)):
                        tag, job, should_prune = submission
                        running[pool.submit(self._run_and_store, job, should_prune)] = tag
                    if not running:
                        return
                    for future in wait(running, timeout=2, return_when=FIRST_COMPLETED).done:
                        result = future.result()
                        for warning in result.warnings:
                            if warning not in logged_warnings:
                                log.warning(warning)
                                logged_warnings.add(warning)
                        yield running.pop(future), result
            finally:
                self._canceled.set()

    def _run_and_store(self, job: BenchmarkJob, should_prune: PruningCallback | None) -> JobResult:
        try:
            self.runs_directory.mkdir(parents=True, exist_ok=True)
            parent = self.runs_directory.resolve()
            with TemporaryDirectory(prefix=".job-", dir=parent, ignore_cleanup_errors=True) as directory:
                result = self._run(job, Path(directory), should_prune)
                if not result.run_directory:
                    return result
                destination = self.runs_directory / result.run_directory.name
                return result._replace(run_directory=result.run_directory.rename(destination))
        except Exception as error:
            return JobResult(error=format_error(error))

    def _download_data(self, job: BenchmarkJob) -> list[Path]:
        """Return the cached files of the job's catalog dataset. Each dataset is requested only once."""
        source = job.source
        if source.file or job.frame is not None:
            return []
        with self._download_lock:
            if source.source not in self._downloads:
                try:
                    self._downloads[source.source] = fetch_source_files(job.request.data.name, source, ignore_progress)
                except StcliError as error:
                    self._downloads[source.source] = error
        paths_or_error = self._downloads[source.source]
        if isinstance(paths_or_error, StcliError):
            raise paths_or_error
        return paths_or_error


class LocalExecutor(Executor):
    """Runs jobs in processes on this machine, and divides the cores equally among them. Each gets one GPU, if any."""

    def __init__(self, runs_directory: Path, concurrency: int | None, job_count: int) -> None:
        core_count = count_usable_cores()
        self._gpus = GpuPool()
        default_concurrency = min(core_count, max(MAX_DEFAULT_CONCURRENCY, len(self._gpus)))
        concurrency = min(concurrency or default_concurrency, job_count)
        super().__init__(runs_directory, concurrency)
        self._threads_per_job = max(1, core_count // concurrency)

    def _run(self, job: BenchmarkJob, directory: Path, should_prune: PruningCallback | None) -> JobResult:
        self._download_data(job)
        with self._gpus.reserve_gpu() as environment:
            return run_job(job, directory, self._threads_per_job, self._canceled.is_set, should_prune, environment)


class DaskExecutor(Executor):
    """Runs jobs on a Dask cluster, without pruning. Files are sent both ways, so no shared file system is needed."""

    def __init__(self, runs_directory: Path, concurrency: int | None, address: str) -> None:
        with require_extra("cluster", "--scheduler"):
            import dask
            from distributed import Client

        super().__init__(runs_directory, concurrency)
        dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"})  # a task contains its data
        try:
            self._client = Client(address, set_as_default=False)
        except (OSError, ValueError) as error:
            raise StcliError(f"Cannot connect to --scheduler {address}: {error}") from error
        if not self._client.nthreads():
            log.info(f"Waiting for a worker to join {address}")

    def get_concurrency(self) -> int:
        """Return `--jobs`, or the cluster's thread count, which changes as workers join and leave."""
        with suppress(Exception):  # each job reports a lost scheduler
            return self._concurrency or max(1, sum(self._client.nthreads().values()))
        return 1

    @override
    def close(self) -> None:
        super().close()
        self._client.close()

    def _run(self, job: BenchmarkJob, directory: Path, should_prune: PruningCallback | None) -> JobResult:
        from distributed import KilledWorker

        files = {_get_remote_path(file): file.read_bytes() for path in job.paths for file in _list_required_files(path)}
        for file in self._download_data(job):
            files[f"cache/{file.relative_to(get_cache_directory()).as_posix()}"] = file.read_bytes()
        # Dask searches containers and dataclasses for nested tasks, but not a namespace.
        payload = SimpleNamespace(job=job, files=files, source_hash=compute_source_hash(job.entry_modules))
        payload.remote_paths = {path.as_posix(): _get_remote_path(path) for path in job.paths}
        future = self._client.submit(_run_on_dask_worker, payload, pure=False)
        while not future.done():
            if self._canceled.is_set():
                future.cancel()
                return JobResult()
            with suppress(Exception):  # raised again below
                future.result(timeout=0.5)
        try:
            result, run_files = future.result()
        except KilledWorker:
            return JobResult(error="Every Dask worker that ran the job died, possibly for lack of memory.")
        if not run_files:
            return result
        _write_files(run_files, directory)
        return result._replace(run_directory=directory / PurePosixPath(next(iter(run_files))).parts[0])


def _run_on_dask_worker(payload: SimpleNamespace) -> tuple[JobResult, dict[str, bytes]]:
    """Run the job of `payload`, and return its result and the files of its run by relative path."""
    from distributed import get_worker

    worker = get_worker()
    if payload.source_hash != compute_source_hash(payload.job.entry_modules):
        return JobResult(error=f"Worker {worker.name} has another version of stcli. Install the client's version."), {}
    task = worker.state.tasks[worker.get_current_task()]
    with TemporaryDirectory(dir=worker.local_directory, ignore_cleanup_errors=True) as directory_name:
        directory = Path(directory_name).resolve()
        _write_files(payload.files, directory)
        worker_paths = {client_path: directory / path for client_path, path in payload.remote_paths.items()}
        request = payload.job.request.map_paths(lambda path: worker_paths.get(str(path), Path(path)))
        result = run_job(
            replace(payload.job, request=request),
            directory,
            _count_cores_per_thread(worker.address),
            is_canceled=lambda: task.state == "cancelled" or worker.status.name not in ("running", "paused"),
            environment={"STCLI_CACHE": str(directory / "cache")},
        )
        if not result.run_directory:
            return result, {}
        for record_path in result.run_directory.glob(layout.RECORD_FILE):  # a fold has none
            record_text = record_path.read_text("utf-8")
            for client_path, worker_path in worker_paths.items():
                record_text = record_text.replace(_escape_json(worker_path.as_posix()), _escape_json(client_path))
            write_text(record_path, record_text)
        paths = (path for path in result.run_directory.rglob("*") if path.is_file())
        run_files = {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}
        return result._replace(run_directory=None), run_files


def _list_required_files(path: Path) -> list[Path]:
    """List the files that a worker needs for `path`: those of the data, or a plug-in and the modules it imports."""
    if path.suffix.lower() != ".py":
        return list_input_files(path)
    code = plugins.PluginSource.read(f"{path}:")
    return [code.root / relative_path for relative_path in code.sources]


def _escape_json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _count_cores_per_thread(address: str) -> int:
    """Divide the cores of the host at `address` by the highest number of worker threads observed on it.

    The result does not increase when a worker dies, because the thread count affects the last digits of the scores.
    """
    from distributed import get_client
    from distributed.comm import get_address_host

    host = get_address_host(address)
    thread_counts = [count for worker, count in get_client().nthreads().items() if get_address_host(worker) == host]
    _observed_host_thread_counts.add(sum(thread_counts))
    return max(1, count_usable_cores() // max(_observed_host_thread_counts))


def _get_remote_path(path: Path) -> str:
    """Map an absolute path to a relative one. Sibling files remain siblings, as globs and readers require."""
    return f"files/{path.as_posix().replace(':', '', 1) if path.drive else path.as_posix().lstrip('/')}"


def _write_files(files: dict[str, bytes], directory: Path) -> None:
    for relative_path, content in files.items():
        (directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
        (directory / relative_path).write_bytes(content)
