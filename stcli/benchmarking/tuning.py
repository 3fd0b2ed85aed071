"""Hyperparameter search by validation score, with Optuna."""

import itertools
import logging
import math
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from stcli.benchmarking.executors import open_executor
from stcli.benchmarking.jobs import BenchmarkJob, JobResult, PruningCallback
from stcli.benchmarking.ranking import validate_metrics
from stcli.config.experiment import ExperimentConfig
from stcli.config.layers import list_section_keys, normalize_key_names
from stcli.config.parsing import format_yaml, parse_overrides, save_yaml
from stcli.errors import InputError, StcliError, require_extra, suggest_closest_match
from stcli.files import compute_hash
from stcli.metrics.registry import get_metric
from stcli.process import ProgressCallback, ignore_progress
from stcli.runs.store import get_runs_directory
from stcli.runs.training import check_seed
from stcli.settings import OVERRIDE, Settings, format_overrides, format_value, parse_duration, tag_with_source

with require_extra("tune", "tune"):
    import optuna
    from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
    from optuna.trial import FrozenTrial, Trial, TrialState

DEFAULT_TRIAL_COUNT = 20
MIN_TRIALS_BEFORE_PRUNING = 4
_STATE_NAMES = {TrialState.COMPLETE: "finished", TrialState.PRUNED: "pruned", TrialState.FAIL: "failed"}

_OMITTED_KEYS = ("description", "search", "preset", "presets")
"""Of a saved YAML. It holds a preset's values, since the preset itself would win over the tuned ones."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TuningResult:
    """The trials of a study."""

    metric: str
    trials: list[dict[str, Any]]
    """Dicts with `trial`, `state`, `validation`, `settings` and `error`. The first is the unchanged model YAML."""
    best: dict[str, Any]
    keys: dict[str, Any]
    """The content of a model YAML for the best trial."""
    study: Path

    def save(self, path: str | Path) -> None:
        """Write the best trial as a model YAML. Refuse to overwrite a file that was written or edited by hand."""
        heading = f"# From stcli tune: validation {self.metric} {self.best['validation']:.6g}\n"
        save_yaml("model", path, heading + format_yaml(self.keys))


def tune(
    model: str | Path,
    data: Any,
    overrides: Mapping[str, Any] | None = None,
    *,
    trials: int | None = None,
    timeout: float | str | None = None,
    metric: str | None = None,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
    runs_dir: str | Path | None = None,
    progress: ProgressCallback = ignore_progress,
    **settings: Any,
) -> TuningResult:
    """Search the `search` space of a model YAML. Repeating a call resumes its study. No trial uses the test split.

    Args:
        model: A model name or YAML path.
        data: A dataset name, YAML path, data file or DataFrame.
        overrides: Config keys, as `-p` takes them. These keys are not searched.
        trials: The total number of trials of the study. Default: 20, or unlimited with `timeout`.
        timeout: Seconds, or a duration such as "10m", after which no trial starts.
        metric: The validation metric to minimize. Default: the task's metric.
        seed: The seed of the sampler and of each fit.
        jobs: The number of concurrent trials. Default: one per core, up to 4; or one per cluster thread.
        scheduler: The address of a Dask scheduler. Default: processes on this machine.
        runs_dir: The runs directory, whose `studies/` holds the study. Default: `STCLI_RUNS`, or `./runs`.
        progress: Called with a label, the number of ended trials and the total (0 if unlimited).
        **settings: More `overrides`.

    Returns:
        A result with the `best` trial, all `trials`, and `save(path)`, which writes the best as a model YAML.
    """
    check_seed(seed)
    if trials is not None and trials < 1:
        raise InputError(f"--trials must be at least 1, got {trials}.")
    try:
        deadline = time.monotonic() + (math.inf if timeout is None else parse_duration(timeout, "s"))
    except ValueError as error:
        raise InputError(f"--timeout {timeout} is not valid: {error}.") from error
    config = ExperimentConfig.read(model, data, {**(overrides or {}), **settings})
    config.check_kind()
    config.log_overrides()
    default_metric = "mnll" if config.data.kind == "events" else config.data.task.metric
    (metric,) = validate_metrics([metric or default_metric], {config.data.kind})
    job = replace(BenchmarkJob.from_config(config, data, seed), validation_metric=metric)
    max_trials = trials or (DEFAULT_TRIAL_COUNT if timeout is None else None)
    runs_directory = get_runs_directory(runs_dir)
    with closing(_Tuner(config, job, metric, runs_directory)) as tuner:
        if ended_count := len(tuner.get_ended_trials()):
            log.info(f"Resuming the study {tuner.path} after {ended_count} trial(s)")
        with open_executor(runs_directory, jobs, scheduler, max_trials or 2**31) as executor:
            for trial, result in executor.run_jobs(tuner.iter_trials(max_trials, deadline)):
                tuner.record_result(trial, result)
                progress("Trials", len(tuner.get_ended_trials()), max_trials or 0)
        return tuner.summarize_study()


class _Tuner:
    """An Optuna study, in a file named by a hash of everything that determines its scores."""

    def __init__(self, config: ExperimentConfig, job: BenchmarkJob, metric: str, runs_directory: Path) -> None:
        self.config = config
        self.job = job
        self.metric = metric
        self.space = build_search_space(config)
        self.path = runs_directory / "studies" / f"{compute_hash([job.key, job.seed, metric, self.space])}.sqlite"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        pruner = optuna.pruners.MedianPruner(n_startup_trials=MIN_TRIALS_BEFORE_PRUNING, n_warmup_steps=2)
        # The URL only selects the dialect: SQLAlchemy's versions differ in how they unescape a path in it.
        connect = partial(sqlite3.connect, self.path, check_same_thread=False)
        self._storage = optuna.storages.RDBStorage("sqlite:///study", engine_kwargs={"creator": connect})
        self.study = optuna.create_study(storage=self._storage, pruner=pruner, study_name="stcli", load_if_exists=True)
        # Offset the seed, or a resumed study would sample its first trials again.
        self.study.sampler = optuna.samplers.TPESampler(seed=(job.seed + len(self.study.trials)) % 2**32)

    def close(self) -> None:
        """Close the database connections, which Optuna leaves to the garbage collector."""
        self._storage.remove_session()
        self._storage.engine.dispose()

    def get_ended_trials(self) -> list[FrozenTrial]:
        """Return the finished, pruned and failed trials. An interrupted trial is none of these."""
        return self.study.get_trials(deepcopy=False, states=tuple(_STATE_NAMES))

    def iter_trials(self, limit: int | None, deadline: float) -> Iterator[tuple[Trial, BenchmarkJob, PruningCallback]]:
        """Yield trials up to a total of `limit`. The first has the unchanged settings, and ignores `deadline`."""
        ended_trials = self.get_ended_trials()
        has_default_trial = any(not trial.params for trial in ended_trials)
        for _ in itertools.count() if limit is None else range(limit - len(ended_trials)):
            if has_default_trial and time.monotonic() > deadline:
                return
            trial = self.study.ask(self.space if has_default_trial else None)
            has_default_trial = True
            values = parse_overrides(f"{key}:{format_value(value)}" for key, value in trial.params.items())
            request = replace(self.job.request, overrides=self.job.request.overrides | values)
            yield trial, replace(self.job, request=request), partial(_should_prune, trial, itertools.count())

    def record_result(self, trial: Trial, result: JobResult) -> None:
        """Store and log the `result` of `trial`."""
        score = result.validation_metrics and result.validation_metrics[self.metric]
        if isinstance(score, float) and math.isfinite(score):
            trial.set_user_attr("settings", result.settings)
            trial.set_user_attr("score", score)
            self.study.tell(trial, get_metric(self.metric).get_loss(score))
            status = f"validation {self.metric} {score:.5g}"
        elif result.error or result.validation_metrics:
            error = result.error or f"The validation {self.metric} is undefined."
            trial.set_user_attr("error", error)
            self.study.tell(trial, state=TrialState.FAIL)
            status = f"failed: {error}"
        else:
            self.study.tell(trial, state=TrialState.PRUNED)
            status = "pruned"
        log.info(f"Trial {trial.number} ({format_overrides(trial.params) or 'initial settings'}): {status}")

    def summarize_study(self) -> TuningResult:
        """Return the ended trials and the best one. Raise if none finished."""
        trials = self.get_ended_trials()
        finished_trials = [trial for trial in trials if trial.state == TrialState.COMPLETE]
        if not finished_trials:
            raise StcliError(f"Every trial failed. First error: {trials[0].user_attrs.get('error')}")
        best = min(finished_trials, key=lambda trial: trial.values[0])
        rows = list(map(_describe_trial, trials))
        return TuningResult(self.metric, rows, _describe_trial(best), self._build_model_yaml(best), self.path)

    def _build_model_yaml(self, trial: FrozenTrial) -> dict[str, Any]:
        """Return the model's keys from its YAML and `-p`, with the values that `trial` used after adaptation."""
        config = self.config
        raw = self.job.request.merge(plugin_keys=config.model.raw)  # with absolute paths
        settings = trial.user_attrs["settings"]
        non_model_keys = list_section_keys(config.data.kind) - type(config.model.settings).model_fields.keys()
        values = {"model": config.model.settings.model}
        values["description"] = f"{config.model.name}, tuned on {config.data.name}"
        for key, item in raw.items():
            is_data_override = item.source == OVERRIDE and key in non_model_keys
            if not (is_data_override or item.source == config.request.data.source or key in _OMITTED_KEYS):
                values[key] = settings.get(key, item.value)
        return values | {key: settings[key] for key in trial.params} | {"search": raw["search"].value}


def _should_prune(trial: Trial, epochs: Iterator[int], loss: float) -> bool:
    """Report the `loss` of the next epoch, and query the pruner. The trial with the initial settings is not pruned."""
    trial.report(loss, next(epochs))
    return bool(trial.params) and trial.should_prune()


def _describe_trial(trial: FrozenTrial) -> dict[str, Any]:
    settings = trial.user_attrs.get("settings", {})
    return {
        "trial": trial.number,
        "state": _STATE_NAMES[trial.state],
        "validation": trial.user_attrs.get("score"),
        "settings": {key: settings.get(key, value) for key, value in trial.params.items()},
        "error": trial.user_attrs.get("error"),
    }


class _SearchRange(Settings):
    low: float
    high: float
    log: bool = False


def build_search_space(config: ExperimentConfig) -> dict[str, BaseDistribution]:
    """Return a distribution for each key of `search`, except the keys that the data YAML or `-p` sets."""
    raw = config.model.raw
    fields = type(config.model.settings).model_fields
    space = {}
    for key, values in normalize_key_names(config.data.labels.search or {}).items():
        source = f"search in {raw['search'].source}"
        if key not in fields or key == "metric":
            hint = suggest_closest_match(key, fields.keys() - {key})
            raise InputError(f"{key} (from {source}) is not a tunable setting of {config.model.settings.model}.{hint}")
        if key in raw and raw[key].source in {OVERRIDE, config.request.data.source}:
            log.info(f"{key} is not searched: {raw[key].source} sets it to {format_value(raw[key].value)}.")
        else:
            space[key] = _build_distribution(config, key, values, source)
    if not space:
        raise InputError(
            f"{config.model.name} has an empty search space. Add `search` to its YAML, such as:\n"
            "search:\n  lr: {low: 0.001, high: 0.01, log: true}\n  batch_size: [8, 16]"
        )
    return space


def _build_distribution(config: ExperimentConfig, key: str, values: Any, source: str) -> BaseDistribution:
    """Validate `values`, a list or a range, and return their distribution. Choices are formatted as for `-p`."""

    def validate_value(value: Any) -> Any:
        return getattr(config.model.settings.from_raw(config.model.raw | tag_with_source(source, {key: value})), key)

    if isinstance(values, list) and values:
        for value in values:
            validate_value(value)
        return CategoricalDistribution(list(dict.fromkeys(map(format_value, values))))
    if not isinstance(values, dict) or not {"low", "high"} <= values.keys() <= _SearchRange.model_fields.keys():
        raise InputError(f"{key} (from {source}) must be a list of choices or {{low, high, log}}, got {values}.")
    bounds = _SearchRange.from_raw(tag_with_source(f"{key} of {source}", values))
    if bounds.low > bounds.high or (bounds.log and bounds.low <= 0):
        raise InputError(f"{key} (from {source}) needs low <= high, and low > 0 with log, got {values}.")
    typed_bounds = [validate_value(format_value(bound)) for bound in (bounds.low, bounds.high)]
    if all(isinstance(bound, float) for bound in typed_bounds):
        return FloatDistribution(bounds.low, bounds.high, bounds.log)
    return IntDistribution(int(bounds.low), int(bounds.high), bounds.log)
