"""The inputs of a comparison: the scores of runs grouped over seeds, baseline scores and published scores."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from stcli import plugins
from stcli.config.layers import (
    AUXILIARY_FILE_KEYS,
    SECTIONS,
    PublishedScores,
    get_model_reference,
    merge_layers,
    read_builtin_config,
)
from stcli.config.presets import PUBLISHED_PRESET
from stcli.errors import InputError, format_error
from stcli.evaluation.loop import BASELINES
from stcli.files import compute_hash, expand_user_path, read_json
from stcli.metrics.base import Scores
from stcli.metrics.registry import METRICS
from stcli.models.neural.settings import TrainerSettings
from stcli.models.registry import MODELS, find_model
from stcli.models.settings import ModelSettings
from stcli.runs.record import READ_ERRORS, RunRecord
from stcli.runs.run import Run
from stcli.runs.store import find_run, is_selected, list_stored_runs, open_finished_runs
from stcli.settings import OVERRIDE, format_value, tag_with_source
from stcli.tasks.settings import DEFAULT_LEVEL

NAIVE_MODELS = [name for names in BASELINES.values() for name in reversed(names)]
"""Every run stores their scores. The first that applies to a task is its default baseline."""
_AUXILIARY_KEYS = {*AUXILIARY_FILE_KEYS, "nodes_id_column", "graph_column", "graph_values"}
_INFERRED_TASK_KEYS = {"remove", "split_by", "resolution", "ties"}
"""Keys whose values are inferred from the data unless they are set."""
_TRAINING_KEYS = {*TrainerSettings.model_fields, "metric", "train_data_length", "imputation", "with_holidays"}
"""Keys that change how a model is fitted, and not which model it is."""

log = logging.getLogger(__name__)


class StepScores(NamedTuple):
    """The metrics of one step or of the whole horizon, and the statistics by origin behind them."""

    metrics: dict[str, float | None]
    statistics: Scores


class RunScores(NamedTuple):
    """The test scores of one run."""

    run: Run
    summary: dict[str, Any]
    steps: list[StepScores]
    """One evaluation for each step, or a single one for the whole horizon."""
    metrics_by_step: dict[int, dict[str, float | None]]
    """Of the steps that `--steps` selects, from 1."""
    grouping_config: dict[str, Any]
    """Everything that can change the scores, except the task and the seed."""
    costs: dict[str, float | None]

    @property
    def record(self) -> RunRecord:
        """The run's record."""
        return self.run.record


@dataclass(frozen=True)
class RunGroup:
    """Runs of one model with the same settings, data and code: one for each seed, oldest first."""

    runs: list[RunScores]

    @property
    def latest(self) -> RunScores:
        """The most recent run."""
        return self.runs[-1]

    @property
    def model(self) -> str:
        """The model name."""
        return self.latest.record.model

    @property
    def name(self) -> str | None:
        """The name of the most recent run that has one."""
        return next((scores.record.name for scores in reversed(self.runs) if scores.record.name), None)

    @property
    def history(self) -> int | None:
        """The number of slots before its origin that a forecast may read; None if the run does not record it."""
        return self.latest.record.max_context_length

    @property
    def is_stochastic(self) -> bool:
        """Whether another seed may score differently. An external forecast is stochastic if it states a seed."""
        run = self.latest.run
        return run.record.seed is not None if run.is_external else run.is_stochastic

    @cached_property
    def model_key(self) -> tuple[str, tuple[tuple[str, Any], ...]]:
        """The model, its preset and its `-p` settings: its identity across datasets, whose YAMLs may set other keys."""
        config = self.latest.run.config
        keys = [key for key, source in config.origins.items() if source == OVERRIDE and key in config.settings]
        values = _get_preset_config(self.latest.run) | {key: config.settings[key] for key in sorted(keys)}
        return self.model, tuple((key, format_value(value)) for key, value in values.items())

    def get_values(self, metric: str, step_index: int = 0) -> list[float]:
        """Return `metric` for each seed; an empty list if any seed lacks it."""
        values = [scores.steps[step_index].metrics[metric] for scores in self.runs]
        return [] if None in values else [value for value in values if value is not None]

    def get_mean(self, metric: str, step_index: int = 0) -> float | None:
        """Return the mean of `metric` over the seeds."""
        return compute_mean(self.get_values(metric, step_index))

    def get_mean_costs(self) -> dict[str, float | None]:
        """Return the mean of each cost over the seeds."""
        return {name: compute_mean([scores.costs[name] for scores in self.runs]) for name in self.latest.costs}

    def get_published_scores(self, published: PublishedScores) -> dict[str, float | None]:
        """Return, by metric, the published score of the model; None if the group differs in history or model."""
        scores = {metric: by_model.get(self.model) for metric, by_model in published.scores.items()}
        has_score = any(score is not None for score in scores.values())
        if has_score and published.matches_history(self.history) and not _is_redefined(self.latest.run):
            return scores
        return dict.fromkeys(scores)

    def stack_losses(self, metric: str, step_index: int) -> np.ndarray:
        """Return the losses as (seed, origin)."""
        return np.array([scores.steps[step_index].statistics.compute_origin_losses(metric) for scores in self.runs])


def compute_mean(values: list[Any]) -> float | None:
    """Return the mean, without rounding error if all `values` are equal; None if any is None or there are none."""
    if not values or None in values:
        return None
    return values[0] if len(set(values)) == 1 else sum(values) / len(values)


class ScoringOptions(NamedTuple):
    """What to compute from the stored forecasts of a series."""

    overrides: Mapping[str, Any] = {}
    by_step: bool = False
    steps: Sequence[int] = ()
    """The steps, from 1, to score beside the whole horizon."""
    with_quantiles: bool = False


def read_scores(runs: list[Run], options: ScoringOptions | None = None) -> list[RunScores]:
    """Read the scores of `runs`. Skip a damaged run with a warning.

    Event runs ignore `options` if there are series runs, and else reject them.
    """
    has_series = any(run.kind == "series" for run in runs)
    run_scores = []
    for run in runs:
        run_options = None if run.kind == "events" and has_series else options
        try:
            run_scores.append(_read_run_scores(run, run_options or ScoringOptions()))
        except READ_ERRORS as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            log.warning(f"Skipped the damaged run in {run.path}: {cause}.")
    return run_scores


def _read_run_scores(run: Run, options: ScoringOptions) -> RunScores:
    summary, step_statistics = run.score_test(options.overrides, options.by_step, options.with_quantiles)
    stored_metrics = _drop_unknown(summary.get("metrics", {}))
    steps = [StepScores(_check_finite(scores.metrics | stored_metrics), scores) for scores in step_statistics]
    by_step = run.score_test(options.overrides, True, options.with_quantiles)[1] if options.steps else []
    metrics_by_step = {step: _check_finite(by_step[step - 1].metrics) for step in options.steps}
    costs = {"parameters": summary["parameters"], "seconds": summary["seconds"]["total"], "peak_mb": summary["peak_mb"]}
    return RunScores(run, summary, steps, metrics_by_step, _get_grouping_config(run), _check_finite(costs))


def _drop_unknown(metrics: Mapping[str, float | None]) -> dict[str, float | None]:
    return {name: value for name, value in metrics.items() if value is not None}


def _check_finite(values: dict[str, Any]) -> dict[str, float | None]:
    """Return `values` if each is finite or None. NaN would have an arbitrary rank and pass every gate."""
    for name, value in values.items():
        if value is not None and not math.isfinite(value):
            raise ValueError(f"{name} must be finite, got {value}")
    return values


def _get_grouping_config(run: Run) -> dict[str, Any]:
    if run.is_external:
        return {"predictions": run.config.predictions} if run.record.seed is None else {}
    code = "+".join([run.record.versions["stcli_source"], *(value[:8] for value in run.config.code.values())])
    class_name = plugins.get_short_name(str(run.config.model))
    identifiers = {"class": class_name, "inputs": run.record.targets.get("inputs", "")[:8], "code": code}
    return _get_preset_config(run) | run.settings | identifiers


def _get_preset_config(run: Run) -> dict[str, str]:
    """Return the key `preset`, if the run sets it."""
    preset = run.config.labels.get("preset")
    return {"preset": preset.casefold()} if preset else {}


def group_runs(run_scores: Iterable[RunScores], per_run: bool = False) -> dict[str, list[RunGroup]]:
    """Group the runs that differ only in their seed, and return the groups by task. A seed keeps its latest run."""
    groups: dict[tuple[str, ...], dict[int | None, RunScores]] = defaultdict(dict)
    for scores in sorted(run_scores, key=lambda scores: scores.record.created):
        is_separate = per_run or (scores.run.is_external and scores.record.seed is None)
        group_id = scores.run.id if is_separate else compute_hash(scores.grouping_config)
        runs_by_seed = groups[scores.summary["task"], scores.record.model, group_id]
        runs_by_seed.pop(scores.record.seed, None)
        runs_by_seed[scores.record.seed] = scores
    groups_by_task = defaultdict(list)
    for (task, *_), runs_by_seed in groups.items():
        groups_by_task[task].append(RunGroup(list(runs_by_seed.values())))
    return groups_by_task


class BaselineScores(NamedTuple):
    """The scores of a baseline on one task."""

    label: str
    metrics: list[dict[str, float | None]]
    """One dict for each step, or a single one for the whole horizon."""
    run_ids: frozenset[str] = frozenset()
    task_metric: str | None = None
    """The `metric` that the baseline's task specifies."""

    @classmethod
    def from_group(cls, group: RunGroup, label: str | None = None) -> Self:
        """Average the scores of `group` over its seeds."""
        names = METRICS[group.latest.run.kind].metrics
        metrics = [{name: group.get_mean(name, index) for name in names} for index in range(len(group.latest.steps))]
        run_ids = frozenset(scores.run.id for scores in group.runs)
        return cls(label or group.model, metrics, run_ids, group.latest.record.task_metric)


@dataclass(frozen=True)
class Baseline:
    """The reference of `skill` and of a gate: a model, a run, or a file from `evaluate --json`."""

    name: str | None
    scores_by_task: dict[str, BaselineScores]

    @classmethod
    def load(cls, source: Run | str | Path | None, options: ScoringOptions, runs_dir: str | Path | None) -> Self:
        """Load the scores of `source`. A model name selects that model's latest run group on each task."""

        def score_runs(runs: list[Run], label: str | None = None) -> dict[str, BaselineScores]:
            return {
                task: BaselineScores.from_group(max(groups, key=lambda group: group.latest.record.created), label)
                for task, groups in group_runs(read_scores(runs, options._replace(steps=()))).items()
            }

        if source is None:
            return cls(None, {})
        if isinstance(source, Run):
            return cls(source.id, score_runs([source], source.id))
        path = expand_user_path(source)
        if path.suffix.lower() == ".json" or path.is_file():
            return cls(path.name, _read_baseline_file(path, options.by_step))
        name = str(source)
        all_runs = list_stored_runs(runs_dir)
        model_runs = [run for run in all_runs if is_selected(run.record, [name], ())]
        if model_runs or name.casefold() in map(str.casefold, NAIVE_MODELS):
            return cls(name, score_runs(open_finished_runs(model_runs)))
        run = find_run(name, all_runs, "for --baseline, nor a model with runs or a file of that name").open()
        return cls(name, score_runs([run], name))

    def get_scores(self, task: str, groups: Sequence[RunGroup]) -> BaselineScores | None:
        """Return the scores on `task`. Those of a naive model may come from the task's run `groups`."""
        if task in self.scores_by_task:
            return self.scores_by_task[task]
        stored_baselines = [scores.summary["baselines"] for group in groups for scores in group.runs]
        for model in NAIVE_MODELS:
            if self.name is None or self.name.casefold() == model.casefold():
                metrics = next((baselines[model] for baselines in stored_baselines if model in baselines), None)
                model_groups = [group for group in groups if group.model == model]
                run_scores = BaselineScores.from_group(model_groups[-1]) if model_groups else None
                if metrics:  # only the model's own run has the quantile metrics
                    return BaselineScores(
                        model, [(run_scores.metrics[0] if run_scores else {}) | _drop_unknown(metrics)]
                    )
                if run_scores:
                    return run_scores
        return None


def _read_baseline_file(path: Path, by_step: bool) -> dict[str, BaselineScores]:
    try:
        result = read_json(path)
        task = str(result["task"])
        split = result.get("split", "test")
        rows = [row for row in result.get("by", ()) if "step" in row] if by_step else [result["metrics"]]
        metrics = [_check_finite(row) for row in rows]
        if (result.get("interval") or {}).get("level", DEFAULT_LEVEL) != DEFAULT_LEVEL:
            metrics = [row | {"winkler": None, "coverage": None} for row in metrics]  # `compare` scores no other level
        task_metric = result.get("task_settings", {}).get("metric")
    except READ_ERRORS as error:
        message = f"--baseline {path} must be the output of `stcli evaluate --json`.\n{format_error(error)}"
        raise InputError(message) from error
    if split != "test":
        raise InputError(f"--baseline {path} has scores of the {split} split. Write it with --split test.")
    if not metrics:
        raise InputError(f"--baseline {path} has no scores by step. Write it with `stcli evaluate --by step --json`.")
    if task_metric not in (None, *METRICS["series"].metrics):
        raise InputError(f"--baseline {path} has the unknown task_settings.metric {task_metric!r}.")
    return {task: BaselineScores(path.name, metrics, task_metric=task_metric)}


def find_published(groups: Sequence[RunGroup]) -> PublishedScores | None:
    """Return the data YAML's published scores whose task equals that of `groups`."""
    for scores in (group.latest for group in groups if _has_published_data_config(group.latest.run)):
        for values in scores.run.config.labels["published"]:
            published = PublishedScores(**values)
            differing_keys = _get_differing_task_keys(published, scores)
            if not differing_keys:
                return published
            if differing_keys == {"metric_threshold"}:
                threshold = format_value(published.task.get("metric_threshold"))
                log.info(f"Add -p metric_threshold:{threshold} to show published scores on {scores.summary['data']}.")
                return None
    return None


def _is_redefined(run: Run) -> bool:
    """Return whether the run's model differs from the built-in model of its name, other than by its data YAML.

    The built-in `preset:published` is no difference. A model that is not built in is defined by its own files, so only
    `-p` can redefine it.
    """
    if run.is_external:
        return False
    sources = run.config.origins
    model_config = read_builtin_config("model", run.record.model)
    if not model_config:
        exempt = _TRAINING_KEYS.union(MODELS.get(str(run.config.model), ModelSettings).training_keys)
        return any(sources.get(key) == OVERRIDE for key in run.config.settings.keys() - exempt)

    settings_type = find_model(get_model_reference(run.record.model, model_config))
    if settings_type.model != run.config.model:
        return True
    if _get_preset_config(run).get("preset") == PUBLISHED_PRESET and "presets" in model_config:
        keys = {"preset": PUBLISHED_PRESET, "source": run.config.source["source"]}
        model_config = merge_layers(model_config, {}, keys)
    defaults = settings_type.from_raw(model_config)
    exempt = _TRAINING_KEYS.union(defaults.training_keys, defaults.get_unused_keys())
    exempt |= {key for key, source in sources.items() if source == sources["published"]}
    # `-p` may repeat what the built-in data YAML sets.
    data_config = read_builtin_config("data", run.record.data)
    repeated = {key: value for key, value in data_config.items() if sources.get(key) == OVERRIDE}
    expected = settings_type.from_raw(model_config | repeated).to_dict()
    return any(value != expected.get(key, value) for key, value in run.config.settings.items() if key not in exempt)


def _has_published_data_config(run: Run) -> bool:
    """Return whether the run's data YAML has published scores, and no other source changes how the data is read."""
    if not run.config.labels.get("published"):
        return False
    sources = run.config.origins
    reader_keys = {*run.config.source, *run.config.reading} - _AUXILIARY_KEYS
    return all(sources[key] == sources["published"] for key in reader_keys & sources.keys())


def _get_differing_task_keys(published: PublishedScores, scores: RunScores) -> set[str]:
    expected = SECTIONS[scores.run.kind]["task"].from_raw(tag_with_source("published", published.task)).to_dict()
    actual = scores.summary["task_settings"]
    ignored_keys = (_INFERRED_TASK_KEYS - scores.run.config.origins.keys() - published.task.keys()) | {"metric"}
    return {key for key, value in expected.items() if key not in ignored_keys and actual.get(key) != value}
