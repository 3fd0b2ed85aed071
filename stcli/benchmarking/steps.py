"""`--steps`: the scores at selected steps of the horizon, with their standard deviations over seeds."""

import logging
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from stcli.benchmarking.scores import RunGroup, compute_mean
from stcli.errors import InputError, format_truncated_list
from stcli.runs.run import Run
from stcli.settings import ensure_list, split_commas

STEP_METRICS = ("mae", "rmse", "mape")
"""The default columns under each step."""

log = logging.getLogger(__name__)


def parse_steps(steps: Sequence[int] | int | str | None) -> list[int]:
    """Return `steps`, which may be text with commas, in ascending order and without duplicates."""
    items = [] if steps is None else list(map(str, ensure_list(split_commas(steps))))
    if not all(item.isdecimal() and len(item) < 19 and int(item) > 0 for item in items):
        raise InputError(f"--steps takes steps of the horizon from 1, such as 3,6,12, got {steps!r}.")
    return sorted(set(map(int, items)))


def check_steps(steps: Sequence[int], data_name: str, task_settings: Mapping[str, Any]) -> None:
    """Raise `InputError` if the task on `data_name` lacks one of `steps`."""
    horizon = _get_horizon(task_settings)
    if steps and not horizon:
        raise InputError(f"--steps applies to a series, and {data_name} holds events.")
    if steps and max(steps) > horizon:
        raise InputError(
            f"--steps {max(steps)} is beyond the horizon of {data_name}, which is target_length:{horizon}.\n"
            f"Choose steps up to {horizon}, or train with -p target_length:{max(steps)}."
        )


def select_runs_with_steps(runs: list[Run], steps: Sequence[int]) -> list[Run]:
    """Return the `runs` whose horizon includes `steps`, and warn of the others. Raise `InputError` if there is none."""
    if not steps:
        return runs
    longest = max(runs, key=lambda run: _get_horizon(run.config.task))
    check_steps(steps, longest.record.data, longest.config.task)
    skipped = [run for run in runs if _get_horizon(run.config.task) < max(steps)]
    if skipped:
        labels = format_truncated_list(dict.fromkeys(f"{run.record.model} on {run.record.data}" for run in skipped))
        log.warning(f"Skipped {len(skipped)} run(s) whose horizon has no step {max(steps)}: {labels}.")
    return [run for run in runs if run not in skipped]


def get_column_name(metric: str, step: int | None) -> str:
    """Return the column of `metric` at `step`, or over all steps if that is None."""
    return metric if step is None else f"{metric}_step_{step}"


def tabulate_steps(group: RunGroup, steps: Sequence[int], metrics: Sequence[str]) -> dict[str, float | None]:
    """Return the mean and the sample standard deviation over the seeds, for the whole horizon and for each step."""
    columns: dict[str, float | None] = {}
    for step in (None, *steps):
        by_seed = [scores.metrics_by_step[step] if step else scores.steps[0].metrics for scores in group.runs]
        for metric in metrics:
            values: list[Any] = [seed_metrics[metric] for seed_metrics in by_seed]
            name = get_column_name(metric, step)
            columns[name] = compute_mean(values)
            columns[f"{name}_std"] = statistics.stdev(values) if len(values) > 1 and None not in values else None
    return columns


def _get_horizon(task_settings: Mapping[str, Any]) -> int:
    """Return 0 for events."""
    return task_settings.get("target_length", 0)
