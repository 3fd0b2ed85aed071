"""Score thresholds for CI scripts. A gate passes only on a score that it has checked."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from stcli.benchmarking.comparison import Comparison, select_runs
from stcli.benchmarking.ranking import Ranking
from stcli.benchmarking.scores import BaselineScores
from stcli.benchmarking.suite import check_suite_run_is_current
from stcli.errors import GateError, InputError
from stcli.files import expand_user_path
from stcli.metrics.base import Metric
from stcli.metrics.registry import METRICS, get_metric, list_fractional_metrics
from stcli.runs.record import RunRecord
from stcli.runs.run import Run
from stcli.runs.staleness import check_later_runs_are_readable
from stcli.runs.store import describe_search, is_selected, list_stored_runs

_ROUNDING_TOLERANCE = 1e-9


@dataclass(frozen=True)
class GateOutcome:
    """The check of one metric of one run."""

    gate: str
    """The option without its dashes, such as `fail-above`."""
    run: str
    metric: str
    value: float
    limit: float
    """The bound on `value`, or for `fail-if-worse` on `excess`."""
    passed: bool
    message: str
    steps: str | None = None
    baseline_value: float | None = None
    excess: float | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the entry of `gates` in JSON output, where an infinite `excess` is null."""
        return asdict(self) | {"excess": None if self.excess == math.inf else self.excess}


class Limit(NamedTuple):
    """A bound on a metric."""

    side: Literal["above", "below"]
    """The side of `value` on which a score fails."""
    metric: str
    value: float


def check_outcomes(outcomes: Iterable[GateOutcome]) -> None:
    """Raise `GateError` if any of `outcomes` has failed."""
    if messages := [outcome.message for outcome in outcomes if not outcome.passed]:
        raise GateError("\n".join(["Gate failed.", *messages]))


def parse_limits(side: Literal["above", "below"], arguments: Iterable[str]) -> list[Limit]:
    """Parse the values of `--fail-above` or `--fail-below`."""
    return [_parse_limit(side, pair) for argument in arguments for pair in re.split(r",(?=\s*[A-Za-z])", argument)]


def _parse_limit(side: Literal["above", "below"], pair: str) -> Limit:
    """Parse METRIC:VALUE. A fractional metric takes a percentage, or a fraction of at most 1."""
    option = f"--fail-{side}"
    metric, _, text = map(str.strip, pair.lower().partition(":"))
    try:
        limit = float(text.removesuffix("%"))
    except ValueError:
        limit = math.nan
    if not math.isfinite(limit):
        example = "rmse:150 or mape:10%" if side == "above" else "coverage:85%"
        raise InputError(f"{option} takes METRIC:VALUE, such as {example}, got {pair!r}.")
    two_sided_metrics = [
        name for group in METRICS.values() for name, item in group.metrics.items() if item.ideal is not None
    ]
    if side == "below" and metric not in two_sided_metrics:
        raise InputError(
            f"{option} takes {' or '.join(two_sided_metrics)}, got {metric}. For an error, use --fail-above."
        )
    fractional_metrics = list_fractional_metrics()
    if text.endswith("%"):
        if metric not in fractional_metrics:
            raise InputError(f"{option} {pair}: a percentage applies only to {', '.join(fractional_metrics)}.")
        return Limit(side, metric, limit / 100)
    if metric in fractional_metrics and abs(limit) > 1:
        raise InputError(
            f"{option} {pair} is ambiguous: {metric} is a fraction, so {limit:g} would mean {100 * limit:g}%. "
            f"Write the percentage with its sign, such as {metric}:{limit:g}%."
        )
    return Limit(side, metric, limit)


def _format_score(metric: str, score: float) -> str:
    return f"{100 * score:.6g}%" if metric in list_fractional_metrics() else f"{score:.6g}"


def parse_tolerance(text: str) -> float:
    """Parse `--fail-if-worse` into a fraction. A number without % is ambiguous, and is rejected unless it is 0."""
    match = re.fullmatch(r"\s*(?:(\d+\.?\d*|\.\d+)\s*%|0)\s*", text)
    if not match:
        raise InputError(f"--fail-if-worse takes a percentage with its sign, such as 2%, got {text!r}.")
    return float(match[1] or 0) / 100


def check_runs_are_current(runs: Sequence[Run], references: Sequence[str], runs_dir: str | Path | None) -> None:
    """Raise if a run is stale. A run that `references` does not give by id or directory must also be the latest."""
    for run in runs:
        if not any(run.id == name or run.path == expand_user_path(name).resolve() for name in references):
            check_later_runs_are_readable(run, runs_dir)
        check_suite_run_is_current(run)


def compare_with_limits(result: Mapping[str, Any], limits: Sequence[Limit]) -> list[GateOutcome]:
    """Check the metrics of the evaluation `result` against `limits`. A score equal to its limit passes."""
    scores = {metric: score for metric, score in result["metrics"].items() if score is not None}
    run_id = result["run"]
    outcomes = []
    for side, metric, limit in limits:
        if metric not in scores:
            raise InputError(f"--fail-{side}: run {run_id} has no {metric}. Use one of {', '.join(scores)}.")
        score = scores[metric]
        passed = score <= limit if side == "above" else score >= limit
        relation = f"{'not ' * passed}{side} {_format_score(metric, limit)}"
        subject = f"In {result['forecast']}" if "forecast" in result else f"On the {result['split']} split"
        message = f"{subject} of run {run_id}, {metric} is {_format_score(metric, score)}, {relation}."
        outcomes.append(GateOutcome(f"fail-{side}", run_id, metric, score, limit, passed, message))
    return outcomes


def select_gated_runs(
    references: Sequence[str], models: Sequence[str], data: Sequence[str], runs_dir: str | Path | None
) -> list[Run]:
    """Return the runs in `references`, or else the latest of each model on each dataset, which must have finished."""
    if references:
        runs = select_runs(references, models, data, runs_dir)
    else:
        latest = {(run.record.model, run.record.data): run for run in list_stored_runs(runs_dir, models, data)}
        runs = [run.open() for run in latest.values()]
    # Each model and each dataset needs a run, and so does the selection as a whole.
    filters: list[tuple[list[str], list[str]]] = [([name], []) for name in models] + [([], [name]) for name in data]
    for model_filter, data_filter in [*filters, ([], [])]:
        if not any(is_selected(run.record, model_filter, data_filter) for run in runs):
            raise InputError(f"There is no run to check {describe_search(runs_dir, model_filter, data_filter)}.")
    check_runs_are_current(runs, references, runs_dir)
    return runs


def compare_with_baseline(
    comparison: Comparison, runs: Sequence[Run], metrics: Sequence[str], tolerance: float
) -> list[GateOutcome]:
    """Check that no row is worse than the baseline by more than the fraction `tolerance`."""
    rows = [row for ranking in comparison.rankings for row in ranking.rows]
    ranked_ids = {scores.run.id for row in rows for scores in row.group.runs}
    for run in runs:
        if run.id not in ranked_ids:
            raise InputError(f"Run {run.id} cannot be checked: it was skipped, or a later run repeats it.")
    outcomes = [outcome for ranking in comparison.rankings for outcome in _check_rows(ranking, metrics, tolerance)]
    if not outcomes:
        raise InputError("There is nothing to compare: the only selected run is the baseline.")
    return outcomes


def _check_rows(ranking: Ranking, metrics: Sequence[str], tolerance: float) -> Iterable[GateOutcome]:
    """Yield the outcome of each gated metric of each row but the baseline's."""
    baseline = ranking.baseline
    if not baseline:
        raise InputError(
            f"There is nothing to compare: the baseline was not scored on task {ranking.task} of {ranking.data}.\n"
            "Its data, split, horizon or threshold differs. If that is intended, create the baseline again."
        )
    requested = [metric for metric in ranking.metrics if metric in map(str.lower, metrics)]
    for row in ranking.rows:
        run_id = row.values["run"]
        if run_id in baseline.run_ids:
            continue
        for metric in requested or _list_gated_metrics(row.group.latest.record, baseline):
            score = row.values[metric]
            reference = baseline.metrics[row.step_index].get(metric)
            if score is None or reference is None:
                raise InputError(f"There is nothing to compare: run {run_id} or {baseline.label} has no {metric}.")
            excess = _compute_excess(get_metric(metric), score, reference, baseline.metrics[row.step_index].get("mae"))
            steps = row.values.get("steps")
            scope = ", ".join(filter(None, (ranking.data, steps)))
            difference = f"{100 * abs(excess):.3g}% {'worse' if excess > 0 else 'better'}"
            message = (
                f"{row.group.model} on {scope}: {metric} {score:.6g} is {difference} than {reference:.6g} of "
                f"{baseline.label}. --fail-if-worse allows {100 * tolerance:g}%."
            )
            passed = excess <= tolerance + _ROUNDING_TOLERANCE
            yield GateOutcome(
                "fail-if-worse", run_id, metric, score, tolerance, passed, message, steps, reference, excess
            )


def _compute_excess(metric: Metric, score: float, reference: float, reference_mae: float | None) -> float:
    """Return the fraction by which `score` is worse than `reference`.

    Near an ideal value a ratio of distances is arbitrary. Coverage therefore uses their difference, and bias that
    difference relative to `reference_mae`.
    """
    if metric.ideal is None:
        return metric.compute_loss_ratio(score, reference) - 1
    difference = metric.get_loss(score) - metric.get_loss(reference)
    scale = 1 if metric.is_fraction else reference_mae or 0
    return metric.compute_loss_ratio(scale + difference, scale) - 1


def _list_gated_metrics(record: RunRecord, baseline: BaselineScores) -> list[str]:
    """Return the run's metric and any that the baseline specifies. If the run's is unknown, return RMSE and MAE."""
    if record.has_task_metric and not record.task_metric:
        return list(METRICS[record.kind].metrics)[:2]
    return list(dict.fromkeys([record.ranking_metric, baseline.task_metric or record.ranking_metric]))
