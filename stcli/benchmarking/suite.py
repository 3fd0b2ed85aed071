"""Benchmark suites (models x datasets x settings x seeds), and `benchmark`, which runs their unfinished jobs."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, PrivateAttr

from stcli import plugins
from stcli.benchmarking.comparison import Comparison
from stcli.benchmarking.executors import open_executor
from stcli.benchmarking.jobs import BenchmarkJob
from stcli.benchmarking.ranking import validate_metrics
from stcli.benchmarking.scores import read_scores
from stcli.benchmarking.steps import check_steps, parse_steps
from stcli.config.experiment import ExperimentConfig, Request
from stcli.config.layers import find_config, list_run_names, make_resolver, map_paths, normalize_key_names
from stcli.config.parsing import read_yaml
from stcli.data.files import is_glob, list_split_files
from stcli.errors import InputError, suggest_closest_match
from stcli.files import expand_user_path
from stcli.process import ProgressCallback, ignore_progress
from stcli.runs.provenance import describe_experiment
from stcli.runs.run import Run
from stcli.runs.staleness import check_run_is_current
from stcli.runs.store import create_run, get_runs_directory, list_stored_runs, open_finished_runs, read_run
from stcli.runs.training import check_seed
from stcli.settings import Settings, ensure_list, format_overrides, tag_with_source, to_plain_values

if TYPE_CHECKING:
    import pandas as pd

Seeds = PositiveInt | Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)]
"""A number of seeds, starting at 0, or the seeds themselves."""
_Names = Annotated[tuple[str, ...], BeforeValidator(ensure_list)]
_Choices = Annotated[list[Any], BeforeValidator(ensure_list), Field(min_length=1)]

log = logging.getLogger(__name__)


def _make_entry_validator(key: str) -> BeforeValidator:
    """Return a validator that expands each bare name in a list to `{key: name}`."""
    return BeforeValidator(lambda raw: [item if isinstance(item, dict) else {key: item} for item in ensure_list(raw)])


class DataEntry(Settings):
    """An item of a suite's `data`."""

    data: Any
    set: dict[str, Any] = Field(default_factory=dict)


class ModelEntry(Settings):
    """An item of a suite's `models`."""

    model: str | Path
    label: str | None = None
    set: dict[str, Any] = Field(default_factory=dict)
    vary: dict[str, _Choices] = Field(default_factory=dict)
    data: _Names = ()
    """The datasets of the suite to run on; all if empty."""
    seeds: Seeds | None = None


class Variant(NamedTuple):
    """One model with one set of overrides on one dataset."""

    model: str | Path
    data: Any
    overrides: dict[str, Any]
    label: str | None
    seeds: Sequence[int]


class Suite(Settings):
    """The content of a suite YAML."""

    description: str | None = None
    models: Annotated[tuple[ModelEntry, ...], _make_entry_validator("model")] = ()
    data: Annotated[tuple[DataEntry, ...], _make_entry_validator("data")] = ()
    seeds: Seeds = 1
    set: dict[str, Any] = Field(default_factory=dict)
    metrics: _Names = ()
    _path: Path | None = PrivateAttr(None)

    @property
    def path(self) -> Path | None:
        """The YAML that the suite was read from."""
        return self._path

    @classmethod
    def read(cls, name: str | Path) -> Self:
        """Read a suite by name or path, and make its paths absolute."""
        path = find_config("suite", name)
        values = _resolve_paths({key.strip().lower(): value for key, value in read_yaml(path).items()}, path.parent)
        for key in values.keys() - cls.model_fields.keys():
            hint = suggest_closest_match(key, cls.model_fields) or f" Valid keys: {', '.join(cls.model_fields)}."
            raise InputError(f"Unknown key {key} in the suite {path.name}.{hint}")
        suite = cls.from_raw(tag_with_source(path.name, values))
        suite._path = path.absolute()
        for data_name in (data_name for model in suite.models for data_name in model.data):
            if not any(_matches_name(entry.data, data_name) for entry in suite.data):
                raise InputError(f"A model in {path.name} has data: {data_name}. Add that to the suite's `data`.")
        return suite

    def select_entries(self, models: Sequence[Any], data: Sequence[Any], seeds: int | Sequence[int] | None) -> Self:
        """Return a copy with the given `models`, `data` and `seeds`. An entry of the same name keeps its settings."""
        values = dict(self)
        values["models"] = _select_entries(self.models, "model", models)
        values["data"] = _select_entries(self.data, "data", data)
        if seeds is not None:
            values["seeds"] = seeds
            values["models"] = [entry | {"seeds": None} for entry in values["models"]]
        suite = self.from_raw(tag_with_source("the options", values))
        suite._path = self._path
        return suite

    def iter_variants(self, overrides: Mapping[str, Any]) -> Iterator[Variant]:
        """Yield the variants. Keys in rising precedence: suite, `overrides`, data entry, model entry, `vary`."""
        for data, model in product(self.data, self.models):
            if model.data and not any(_matches_name(data.data, name) for name in model.data):
                continue
            seeds = model.seeds or self.seeds
            seed_values = range(seeds) if isinstance(seeds, int) else seeds
            for values in product(*model.vary.values()):
                merged = {**self.set, **overrides, **data.set, **model.set}
                merged.update(zip(model.vary, values, strict=True))
                yield Variant(model.model, data.data, merged, model.label, seed_values)


def _select_entries(entries: Sequence[Settings], key: str, choices: Sequence[Any]) -> list[dict[str, Any]]:
    """Return the entries that match each of `choices`, or a new entry where none does; all if `choices` is empty."""
    selected = []
    for choice in choices:
        matches = [dict(entry) for entry in entries if _matches_name(getattr(entry, key), choice)]
        selected += matches or [choice if isinstance(choice, dict) else {key: choice}]
    return selected or [dict(entry) for entry in entries]


def _matches_name(entry: Any, choice: Any) -> bool:
    """Return whether `choice` is the path of `entry` or its name in runs. Another file of that name does not match."""
    if not (isinstance(entry, str | Path) and isinstance(choice, str | Path)):
        return False
    path = expand_user_path(choice)
    return path.resolve() == Path(entry) or (not path.is_file() and str(choice).casefold() in list_run_names(entry))


def _resolve_paths(values: dict[str, Any], directory: Path) -> dict[str, Any]:
    """Resolve the paths in the `values` of a suite or of an entry against `directory`."""
    resolve_path = make_resolver(directory)

    def resolve_choice(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(resolve_choice, value))
        if not isinstance(value, str):
            return _resolve_paths(value, directory) if isinstance(value, dict) else value
        if plugins.is_file_reference(value):
            return plugins.resolve_reference(value, directory)
        path = resolve_path(value)
        is_file_name = Path(value).suffix and (path.exists() or is_glob(value))
        return str(path) if is_file_name or list_split_files(path) else value

    resolved = values | {key: resolve_choice(values[key]) for key in values.keys() & {"models", "model", "data"}}
    for key in ("set", "vary"):
        if isinstance(values.get(key), dict):
            resolved[key] = map_paths(normalize_key_names(values[key]), resolve_path)
    return resolved


class _PlannedJob(NamedTuple):
    job: BenchmarkJob
    config: ExperimentConfig
    settings: str
    """The overrides from its suite entries, formatted as for `-p`."""

    def __str__(self) -> str:
        label = self.job.name or self.settings
        detail = f" ({label})" if label else ""
        seed = f", seed {self.job.seed}" if self.config.is_stochastic else ""
        return f"{self.config.model.name}{detail} on {self.config.data.name}{seed}"


def benchmark(
    suite: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    model: Any = (),
    data: Any = (),
    seeds: int | Sequence[int] | None = None,
    metrics: Sequence[str] | str = (),
    steps: Sequence[int] | int | str = (),
    jobs: int | None = None,
    scheduler: str | None = None,
    runs_dir: str | Path | None = None,
    progress: ProgressCallback = ignore_progress,
    **settings: Any,
) -> pd.DataFrame:
    """Train models on datasets over seeds, skip the jobs that have already finished, and compare the runs.

    Args:
        suite: A suite name or YAML path. Optional if `model` and `data` are given.
        overrides: Config keys for every job, as `-p` takes them.
        model: One or several models, which replace those of the suite.
        data: One or several datasets (names, paths or DataFrames), which replace those of the suite.
        seeds: The number of seeds, or the seeds, for each stochastic model.
        metrics: The metrics to show. The first one ranks.
        steps: Steps of the horizon, from 1, that get their own columns.
        jobs: The number of concurrent fits. Default: one per core, up to 4; or one per cluster thread.
        scheduler: The address of a Dask scheduler. Default: processes on this machine.
        runs_dir: The runs directory. Default: `STCLI_RUNS`, or `./runs`.
        progress: Called with a label, the number of finished jobs and the total.
        **settings: More `overrides`.

    Returns:
        The table of `compare`, plus a row with an `error` for each failed job.
    """
    selected = load_suite(suite, ensure_list(model), ensure_list(data), seeds)
    overrides = {**(overrides or {}), **settings}
    options = (ensure_list(metrics), jobs, scheduler, runs_dir, progress, parse_steps(steps))
    return run_suite(selected, overrides, *options).to_frame()


def load_suite(name: str | Path | None, models: Sequence[Any], data: Sequence[Any], seeds: Any) -> Suite:
    """Return the suite `name`, or an empty one, with the given `models`, `data` and `seeds`."""
    suite = (Suite.read(name) if name else Suite()).select_entries(models, data, seeds)
    if not (suite.models and suite.data):
        raise InputError("benchmark needs models and data. Pass a SUITE (see `stcli list suites`), or -m and -d.")
    return suite


def run_suite(
    suite: Suite,
    overrides: Mapping[str, Any],
    metrics: Sequence[str],
    concurrency: int | None,
    scheduler: str | None,
    runs_dir: str | Path | None,
    progress: ProgressCallback,
    steps: Sequence[int] = (),
) -> Comparison:
    """Run the jobs of `suite` that have no finished run, and compare the runs of all its jobs."""
    planned_jobs = _plan_jobs(suite, overrides)
    runs_directory = get_runs_directory(runs_dir)
    metrics = metrics or suite.metrics
    validate_metrics(metrics, {planned.config.data.kind for planned in planned_jobs.values()})
    for planned in planned_jobs.values():
        check_steps(steps, planned.config.data.name, planned.config.data.task.to_dict())
    finished = open_finished_runs(run for run in list_stored_runs(runs_directory) if run.record.job_key in planned_jobs)
    runs = {scores.record.job_key: scores.run for scores in read_scores(finished)}
    pending = [planned for key, planned in planned_jobs.items() if key not in runs]
    log.info(f"{len(planned_jobs)} job(s): {len(runs)} finished already, {len(pending)} to run")

    failures = []
    if pending:
        progress("Jobs", 0, len(pending))
        with open_executor(runs_directory, concurrency, scheduler, len(planned_jobs)) as executor:
            results = executor.run_jobs((planned, planned.job, None) for planned in pending)
            for done_count, (planned, result) in enumerate(results, 1):
                prefix = f"[{done_count}/{len(pending)}] {planned}"
                if result.run_directory:
                    runs[planned.job.key] = _register_run(planned, result.run_directory, prefix)
                else:
                    failures.append(_record_failure(planned, result.error or "The job was canceled.", runs_directory))
                    log.warning(f"{prefix} failed: {failures[-1]['error']}")
                progress("Jobs", done_count, len(pending))
    for key, run in runs.items():
        run.record.name = planned_jobs[key].job.name  # the label may have changed since the run
    ordered_runs = [runs[key] for key in planned_jobs if key in runs]
    comparison = Comparison.from_runs(ordered_runs, metrics, steps=steps) if ordered_runs else Comparison([], [])
    return replace(comparison, failures=failures)


def _plan_jobs(suite: Suite, overrides: Mapping[str, Any]) -> dict[str | None, _PlannedJob]:
    """Return the jobs by key. This resolves every config, so an invalid one raises before any job starts."""
    planned_jobs: dict[str | None, _PlannedJob] = {}
    common_keys = {*suite.set, *overrides}
    for variant in suite.iter_variants(overrides):
        config = ExperimentConfig.read(variant.model, variant.data, variant.overrides)
        if suite.path:
            config = _attach_suite(config, suite.path, overrides)
        settings = format_overrides({key: value for key, value in variant.overrides.items() if key not in common_keys})
        for seed in variant.seeds:
            check_seed(seed)
            job = BenchmarkJob.from_config(config, variant.data, seed, variant.label)
            planned_jobs.setdefault(job.key, _PlannedJob(job, config, settings))
    if not planned_jobs:
        raise InputError("No model of the suite runs on the selected data. Check -d and each model's `data`.")
    return planned_jobs


def _register_run(planned: _PlannedJob, run_directory: Path, log_prefix: str) -> Run:
    """Open a finished run, trust its plug-ins (a Dask worker has its own trust store), and log its score."""
    for source in planned.config.plugin_sources.values():
        source.mark_trusted()
    run = read_run(run_directory).open()
    metric = run.record.ranking_metric
    log.info(f"{log_prefix}: {metric} {run.metrics[metric]:.5g} in {run.record.seconds['total']:.1f} s")
    return run


def _record_failure(planned: _PlannedJob, error: str, runs_directory: Path) -> dict[str, Any]:
    """Store a failed run, and return its table row."""
    job, config, settings = planned
    fields = {"name": job.name, "seed": job.seed, "job_key": job.key, "status": "failed", "error": error}
    record = create_run(runs_directory, None, **describe_experiment(config), **fields).record
    row = {key: getattr(record, key) for key in ("data", "model", "name", "seed")}
    return row | {"settings": settings, "run": record.id, "error": error}


def _attach_suite(config: ExperimentConfig, path: Path, overrides: Mapping[str, Any]) -> ExperimentConfig:
    """Add the suite YAML at `path` and the caller's `overrides` to the request, if they reproduce its keys."""
    request = replace(config.request, suite=to_plain_values({"path": path, "overrides": dict(overrides)}))
    is_reproduced = to_plain_values(request.overrides) in _list_suite_overrides(request)
    return replace(config, request=request) if is_reproduced else config


def check_suite_run_is_current(run: Run) -> None:
    """Raise if `run` is stale. A run of a suite must match a current variant of its model on its dataset."""
    variants = _list_suite_overrides(run.record.request)
    if not variants or run.record.request.overrides in variants:
        check_run_is_current(run)
        return
    for overrides in variants[:-1]:
        with suppress(InputError):
            check_run_is_current(run, overrides)
            return
    check_run_is_current(run, variants[-1])


def _list_suite_overrides(request: Request) -> list[dict[str, Any]]:
    if not (request.suite and Path(request.suite["path"]).is_file()):
        return []
    suite = Suite.read(request.suite["path"]).select_entries([request.model.choice], [request.data.choice], None)
    return [to_plain_values(variant.overrides) for variant in suite.iter_variants(request.suite["overrides"])]
