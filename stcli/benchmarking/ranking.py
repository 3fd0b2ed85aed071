"""Rank the runs of each task, and test them against the best."""

import logging
import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from stcli.benchmarking.scores import (
    Baseline,
    BaselineScores,
    RunGroup,
    find_published,
)
from stcli.benchmarking.steps import STEP_METRICS, tabulate_steps
from stcli.config.layers import PublishedScores
from stcli.data.events import NO_UNIT
from stcli.errors import InputError, format_truncated_list
from stcli.metrics.registry import METRICS, get_metric
from stcli.metrics.significance import LEVEL, adjust_holm, compute_half_width, compute_p_value
from stcli.settings import format_overrides, format_value

HIGHLIGHTED_VERDICTS = ("best", "tie")
_TRUE_PROCESS_METRICS = ("true_mnll", "gap_to_truth")

log = logging.getLogger(__name__)


class RankingRow(NamedTuple):
    """One run group at one step of the horizon, or over the whole horizon."""

    group: RunGroup
    step_index: int
    settings: dict[str, Any]
    """The settings that differ between the rows of this model."""
    values: dict[str, Any]
    """By column name."""


@dataclass(frozen=True)
class Ranking:
    """The run groups of one task, best first."""

    task: str
    data: str
    is_synthetic: bool
    time_unit: str | None
    """None for a series."""
    task_difference: str
    """The settings that distinguish the task from the others on the same dataset."""
    metrics: list[str]
    """The first one ranks."""
    steps: Sequence[int]
    """The steps of the horizon, from 1, that have their own columns."""
    step_metrics: list[str]
    """`metrics` in the order of their columns under each step."""
    baseline: BaselineScores | None
    published: PublishedScores | None
    rows: list[RankingRow]

    def to_records(self) -> list[dict[str, Any]]:
        """Return the values of each row, with a column for each setting that differs."""
        setting_keys = dict.fromkeys(key for row in self.rows for key in row.settings)
        records = []
        for row in self.rows:
            record = {key: row.values[key] for key in ("rank", "model", "name")}
            for key in setting_keys:
                column = f"settings.{key}" if key in row.values else key
                record[column] = format_value(row.settings[key]) if key in row.settings else None
            records.append(record | row.values)
        return records


def validate_metrics(metrics: Sequence[str], kinds: Collection[str]) -> list[str]:
    """Return `metrics` in lower case, without duplicates. Raise if one applies to none of the data `kinds`."""
    requested = list(dict.fromkeys(metric.lower() for metric in metrics))
    valid = dict.fromkeys(name for kind in METRICS if kind in kinds for name in METRICS[kind].metrics)
    for metric in requested:
        if metric not in valid:
            raise InputError(f"There is no metric {metric} for these runs. Valid metrics: {', '.join(valid)}.")
    return requested


def get_time_unit(summary: dict[str, Any]) -> str | None:
    """Return the time unit of an event run's `summary`; None for a series."""
    return (summary["task_settings"]["time_unit"] or NO_UNIT) if summary["kind"] == "events" else None


def format_horizon(summary: dict[str, Any]) -> str:
    """Describe the steps that the scores cover, so that a mean over steps is not mistaken for the last step."""
    if summary["kind"] == "events":
        return "next event"
    horizon = summary["task_settings"]["target_length"]
    return "step 1" if horizon == 1 else f"mean of {horizon} steps"


def rank_tasks(
    groups_by_task: Mapping[str, list[RunGroup]],
    metrics: Sequence[str],
    by_step: bool,
    steps: Sequence[int],
    baseline: Baseline,
) -> list[Ranking]:
    """Return a ranking for each task. `metrics`, `by_step` and `steps` are as in `compare`."""
    summaries = [groups[0].latest.summary for groups in groups_by_task.values()]
    requested_metrics = validate_metrics(metrics, {summary["kind"] for summary in summaries})
    rankings = []
    for (task, groups), summary in zip(groups_by_task.items(), summaries, strict=True):
        is_series = summary["kind"] == "series"
        baseline_scores = baseline.get_scores(task, groups)
        if baseline.name and not baseline_scores:
            log.warning(f"The baseline {baseline.name} has no scores on task {task} of {summary['data']}.")
        task_metrics = _select_metrics(groups, requested_metrics, baseline_scores)
        _warn_of_unknown_scores(groups, [metric for metric in task_metrics if metric in requested_metrics])
        step_metrics = task_metrics
        if steps and not requested_metrics:
            task_metrics = list(dict.fromkeys([task_metrics[0], *STEP_METRICS]))
            step_metrics = list(dict.fromkeys([*STEP_METRICS, *task_metrics]))
        ranking = Ranking(
            task=task,
            data=summary["data"],
            is_synthetic=summary["synthetic"],
            time_unit=get_time_unit(summary),
            task_difference=_format_task_difference(summary, summaries),
            metrics=task_metrics,
            steps=steps,
            step_metrics=step_metrics,
            baseline=baseline_scores,
            published=None if by_step and is_series else find_published(groups),
            rows=[],
        )
        for step_index in range(len(groups[0].latest.steps)):
            step_label = f"step {step_index + 1}" if by_step else format_horizon(summary)
            ranking.rows.extend(_build_rows(ranking, groups, step_index, step_label if is_series else None))
        rankings.append(ranking)
    return rankings


def _warn_of_unknown_scores(groups: list[RunGroup], metrics: Sequence[str]) -> None:
    for metric in metrics:
        if models := dict.fromkeys(group.model for group in groups if not group.get_values(metric)):
            log.warning(f"There is no {metric} on {groups[0].latest.record.data} for {format_truncated_list(models)}.")


def _select_ranking_metric(groups: list[RunGroup], baseline: BaselineScores | None) -> str:
    """Return the `metric` of the latest run that specifies one, or else the baseline's, or else the default."""
    runs = sorted((group.latest for group in groups), key=lambda scores: scores.record.created)
    latest = runs[-1]
    candidates = [baseline.task_metric if baseline else None, *(scores.record.task_metric for scores in runs)]
    specified = [metric for metric in candidates if metric]
    if len(set(specified)) > 1:
        log.warning(
            f"Runs of task {latest.summary['task']} on {latest.summary['data']} differ in metric. "
            f"The table is ranked by {specified[-1]}, the metric of the latest run; --metric selects another."
        )
    return specified[-1] if specified else latest.record.ranking_metric


def _select_metrics(groups: list[RunGroup], requested: Sequence[str], baseline: BaselineScores | None) -> list[str]:
    """Return the requested metrics that apply, or else the default two with the task's first; then any true MNLL."""
    names = list(METRICS[groups[0].latest.run.kind].metrics)
    selected = [metric for metric in requested if metric in names]
    if not selected:
        selected = list(dict.fromkeys([_select_ranking_metric(groups, baseline), *names[:2]]))
    optional = [metric for metric in _TRUE_PROCESS_METRICS if metric in names and metric not in selected]
    return selected + [metric for metric in optional if any(group.get_values(metric) for group in groups)]


def _build_rows(ranking: Ranking, groups: list[RunGroup], step_index: int, step_label: str | None) -> list[RankingRow]:
    """Return the rows of one step, best first. Equal scores get the same rank."""
    metric = ranking.metrics[0]
    keys_by_variant = _find_keys_to_show(groups)
    means = [(group, group.get_mean(metric, step_index)) for group in groups]
    means.sort(key=lambda pair: math.inf if pair[1] is None else get_metric(metric).get_loss(pair[1]))
    has_failed_nodes = any(scores.record.failed_nodes for group in groups for scores in group.runs)
    baseline_score = ranking.baseline.metrics[step_index].get(metric) if ranking.baseline else None
    tests = _test_against_best([group for group, _ in means], metric, step_index)

    ranks_by_loss: dict[float | None, int] = {}
    rows = []
    for index, (group, score) in enumerate(means):
        loss = None if score is None else get_metric(metric).get_loss(score)
        varying_keys = keys_by_variant[_get_variant(group)]
        settings = {key: value for key, value in group.latest.grouping_config.items() if key in varying_keys}
        values = {
            "rank": ranks_by_loss.setdefault(loss, index + 1),
            "model": group.model,
            "name": group.name,
            "settings": format_overrides(settings),
            "seed": group.latest.record.seed if len(group.runs) == 1 else None,
            "n": len(group.runs),
        }
        if step_label:
            values["steps"] = step_label
            values["history"] = group.history
        for name in ranking.metrics:
            values[name] = group.get_mean(name, step_index)
            values[f"{name}_ci"] = compute_half_width(group.get_values(name, step_index))
        if ranking.steps:
            values |= tabulate_steps(group, ranking.steps, ranking.step_metrics)
        if ranking.published:
            for name, published_score in group.get_published_scores(ranking.published).items():
                values[f"published_{name}"] = published_score
        values |= {"skill": _compute_skill(metric, score, baseline_score), **tests[index]}
        if has_failed_nodes:
            values["failed_nodes"] = max(len(scores.record.failed_nodes or ()) for scores in group.runs)
        values |= {"pretrained": group.latest.run.is_pretrained, **group.get_mean_costs()}
        values |= {"run": group.latest.run.id, "runs": " ".join(scores.run.id for scores in group.runs)}
        rows.append(RankingRow(group, step_index, settings, values))
    return rows


def _get_variant(group: RunGroup) -> tuple[str, str | None]:
    return group.model, group.latest.grouping_config.get("preset")


def _find_keys_to_show(groups: list[RunGroup]) -> dict[tuple[str, str | None], set[str]]:
    """Return the keys that distinguish rows, by model and preset. `preset` stands for all the keys that it sets."""
    configs_by_variant = defaultdict(list)
    override_keys: dict[tuple[str, str | None], set[str]] = defaultdict(set)
    for group in groups:
        configs_by_variant[_get_variant(group)].append(group.latest.grouping_config)
        override_keys[_get_variant(group)].update(dict(group.model_key[1]))
    keys_by_variant = {}
    for variant, configs in configs_by_variant.items():
        model_configs = [group.latest.grouping_config for group in groups if group.model == variant[0]]
        varying_overrides = override_keys[variant] & _find_varying_keys(model_configs)
        keys_by_variant[variant] = _find_varying_keys(configs) | varying_overrides
    return keys_by_variant


def _compute_skill(metric: str, score: float | None, baseline_score: float | None) -> float | None:
    """Return None for a metric with an ideal value: a baseline near it would make the ratio arbitrary."""
    if score is None or baseline_score is None or get_metric(metric).ideal is not None:
        return None
    ratio = get_metric(metric).compute_loss_ratio(score, baseline_score)
    return 1 - ratio if math.isfinite(ratio) else None


def _test_against_best(groups: list[RunGroup], metric: str, step_index: int) -> list[dict[str, Any]]:
    """Return each group's verdict and Holm-corrected p-value against the first. A tie is not significant."""
    p_values = {index: _test_pair(groups[index], groups[0], metric, step_index) for index in range(1, len(groups))}
    tested = {index: p_value for index, p_value in p_values.items() if p_value is not None}
    tests: list[dict[str, Any]] = [{"verdict": None, "p_value": None} for _ in groups]
    for index, p_value in zip(tested, adjust_holm(list(tested.values())), strict=True):
        tests[index] = {"verdict": "worse" if p_value < LEVEL else "tie", "p_value": p_value}
    if tested:
        tests[0]["verdict"] = "tie" if any(test["verdict"] == "tie" for test in tests) else "best"
    return tests


def _test_pair(group: RunGroup, best: RunGroup, metric: str, step_index: int) -> float | None:
    """Return the uncorrected p-value that `group` is worse than `best`; 1 if their scores are equal."""
    score = group.get_mean(metric, step_index)
    if score is None or get_metric(metric).ideal is not None:
        return None
    losses = group.stack_losses(metric, step_index)
    best_losses = best.stack_losses(metric, step_index)
    p_value = compute_p_value(losses, best_losses, is_relative=not get_metric(metric).is_log_likelihood)
    return 1.0 if p_value is not None and score == best.get_mean(metric, step_index) else p_value


def _format_task_difference(summary: dict[str, Any], all_summaries: list[dict[str, Any]]) -> str:
    settings = _get_identifying_settings(summary)
    all_settings = [_get_identifying_settings(other) for other in all_summaries if other["data"] == summary["data"]]
    varying_keys = _find_varying_keys(all_settings)
    differences = [format_overrides({key: value for key, value in settings.items() if key in varying_keys})]
    if all_settings.count(settings) > 1:
        differences.append("the data's values")
    return ", ".join(filter(None, differences))


def _get_identifying_settings(summary: dict[str, Any]) -> dict[str, Any]:
    """Return the task's settings except `metric`, which changes no score and so is not in the task id."""
    return {key: value for key, value in summary["task_settings"].items() if key != "metric"}


def _find_varying_keys(configs: list[dict[str, Any]]) -> set[str]:
    return {key for key in set().union(*configs) if any(config.get(key) != configs[0].get(key) for config in configs)}
