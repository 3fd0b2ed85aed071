"""The directory of runs: create a run, track its status, and find runs by id, name, path, model or data."""

import logging
import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple

from stcli.config.layers import list_run_names
from stcli.errors import InputError, format_truncated_list
from stcli.files import expand_user_path
from stcli.process import log_hint_on_interrupt
from stcli.runs.events import EventRun
from stcli.runs.record import CHECKPOINT_DIRECTORY, RECORD_FILE, RUN_ID_PATTERN, RunRecord, format_resume_command
from stcli.runs.run import Run
from stcli.runs.series import SeriesRun

RUN_TYPES: dict[str, type[Run]] = {"series": SeriesRun, "events": EventRun}
TEMPORARY_PREFIX = ".beginning-"

log = logging.getLogger(__name__)


class StoredRun(NamedTuple):
    """A run of any status."""

    directory: Path
    record: RunRecord

    def open(self) -> Run:
        """Return it as a `Run`. Raise `InputError` unless it has finished."""
        return RUN_TYPES[self.record.kind](self.directory, self.record)


def get_runs_directory(runs_dir: str | Path | None) -> Path:
    """Return `runs_dir`, or else STCLI_RUNS, or else ./runs."""
    return expand_user_path(runs_dir or os.environ.get("STCLI_RUNS") or "runs")


def create_run(parent: Path, prepare: Callable[[Path], None] | None = None, **fields: Any) -> StoredRun:
    """Create a run whose record has `fields`. It appears under its id only after `prepare` has written its files."""
    created = datetime.now(UTC)
    directory = parent.resolve() / f"{created:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
    header = {"id": directory.name, "created": created.isoformat(timespec="microseconds"), "status": "unfinished"}
    record = RunRecord.model_validate(header | fields)
    temporary_directory = directory.with_name(TEMPORARY_PREFIX + directory.name)
    try:
        record.write(temporary_directory)
        if prepare:
            prepare(temporary_directory)
        return StoredRun(temporary_directory.rename(directory), record)
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


def complete_run(run: StoredRun, compute_results: Callable[[], dict[str, Any]]) -> Run:
    """Add the fields from `compute_results` to the record and mark it finished. If that raises, record the error."""
    try:
        record = run.record.update(**compute_results(), status="finished")
    except BaseException as error:
        status = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
        with suppress(OSError):  # on a full disk the run stays unfinished, and the first error is the one to show
            run.record.update(status=status, error=str(error)).write(run.directory)
        raise
    record.write(run.directory)
    return StoredRun(run.directory, record).open()


@contextmanager
def lock_run_directory(directory: Path) -> Iterator[None]:
    """Be the run's only writer. Delete its checkpoint if the block succeeds."""
    from filelock import FileLock, Timeout  # on use: reading runs takes no lock

    try:
        lock = FileLock(directory / CHECKPOINT_DIRECTORY / "lock").acquire(blocking=False)
    except Timeout as error:
        raise InputError(f"Another process is still training the run in {directory}.") from error
    with lock, log_hint_on_interrupt(f"To resume, run: {format_resume_command(directory)}"):
        yield
    shutil.rmtree(directory / CHECKPOINT_DIRECTORY, ignore_errors=True)


def read_run(directory: Path) -> StoredRun:
    """Read the run in `directory`."""
    return StoredRun(directory, RunRecord.read(directory))


def list_run_directories(runs_dir: str | Path | None) -> list[Path]:
    """List the subdirectories that have a run's id or a record."""
    parent = get_runs_directory(runs_dir)
    directories = {*parent.glob(RUN_ID_PATTERN), *(path.parent for path in parent.glob(f"*/{RECORD_FILE}"))}
    return sorted(directory for directory in directories if not directory.name.startswith(TEMPORARY_PREFIX))


def list_stored_runs(
    runs_dir: str | Path | None, models: Sequence[str] = (), data: Sequence[str] = ()
) -> list[StoredRun]:
    """List the selected runs, oldest first. Skip a damaged one with a warning."""
    runs = []
    for directory in list_run_directories(runs_dir):
        try:
            runs.append(read_run(directory))
        except InputError as error:
            log.warning(f"Skipped: {error}")
    return sorted((run for run in runs if is_selected(run.record, models, data)), key=lambda run: run.record.created)


def open_finished_runs(runs: Iterable[StoredRun]) -> list[Run]:
    """Open those of `runs` that have finished."""
    return [run.open() for run in runs if run.record.status == "finished"]


def list_runs(runs_dir: str | Path | None) -> list[dict[str, Any]]:
    """Return the rows of `stcli list runs`."""
    return [
        {"run": record.id}
        | {key: getattr(record, key) for key in ("status", "name", "model", "data", "seed")}
        | {"metric": record.ranking_metric}
        | {metric: record.metrics.get(metric) for metric in ("rmse", "mae", "mnll")}
        | {"path": str(directory)}
        for directory, record in list_stored_runs(runs_dir)
    ]


def is_selected(record: RunRecord, models: Sequence[str], data: Sequence[str]) -> bool:
    """Return whether the run matches both filters. A name matches in any case, as a path, and with any suffix."""

    def matches(name: str, choices: Sequence[str]) -> bool:
        return not choices or any(name.casefold() in list_run_names(choice) for choice in choices)

    return matches(record.model, models) and matches(record.data, data)


def load_run(
    run: str | Path | None = None,
    *,
    model: str | None = None,
    data: str | None = None,
    runs_dir: str | Path | None = None,
    trust_code: bool = False,
) -> Run:
    """Open a finished run.

    Args:
        run: Its id, a unique prefix of the id, its name or its directory. None: the latest run.
        model: Consider only runs of this model.
        data: Consider only runs on this data.
        runs_dir: The directory of runs. None: STCLI_RUNS, or ./runs.
        trust_code: Allow the run's own copy of a plug-in to execute.

    Returns:
        The run.
    """
    result = locate_run(run, runs_dir, [model] if model else [], [data] if data else []).open()
    result.trust_code = trust_code
    return result


def locate_run(
    run: str | Path | None, runs_dir: str | Path | None, models: Sequence[str] = (), data: Sequence[str] = ()
) -> StoredRun:
    """Find a run of any status. If `run` is the id of a damaged one, raise `InputError` instead of skipping it."""
    if run and fnmatch(str(run), RUN_ID_PATTERN) and (get_runs_directory(runs_dir) / run).is_dir():
        read_run(get_runs_directory(runs_dir) / run)
    return find_run(run, list_stored_runs(runs_dir, models, data), describe_search(runs_dir, models, data))


def find_run(run: str | Path | None, candidates: list[StoredRun], search_description: str) -> StoredRun:
    """Resolve `run` as an id or a name among `candidates`, then as a directory, then as a prefix of an id."""
    if run is None:
        if not candidates:
            raise InputError(f"There are no runs {search_description}. `stcli train` makes one.")
        return candidates[-1]
    matches = [candidate for candidate in candidates if run in (candidate.record.id, candidate.record.name)]
    if matches:
        return matches[-1]
    if run and (expand_user_path(run) / RECORD_FILE).is_file():
        return read_run(expand_user_path(run))
    matches = [candidate for candidate in candidates if run and candidate.record.id.startswith(str(run))]
    if len(matches) > 1:
        run_ids = format_truncated_list(match.record.id for match in matches)
        raise InputError(f"Several runs start with {run}: {run_ids}.")
    if not matches:
        raise InputError(f"There is no run {str(run)!r} {search_description}. `stcli list runs` shows them.")
    return matches[0]


def describe_search(runs_dir: str | Path | None, models: Sequence[str], data: Sequence[str]) -> str:
    """Return a phrase such as "of HM on demo_metro in runs"."""
    phrases = [f"{word} {' or '.join(map(str, names))}" for word, names in (("of", models), ("on", data)) if names]
    return " ".join([*phrases, f"in {get_runs_directory(runs_dir)}"])
