"""Select runs, rank them within each task, and summarize the models across datasets."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from stcli.benchmarking.aggregation import ModelSummary, compute_ranks, summarize_models
from stcli.benchmarking.ranking import Ranking, rank_tasks, validate_metrics
from stcli.benchmarking.scores import (
    Baseline,
    ScoringOptions,
    group_runs,
    read_scores,
)
from stcli.benchmarking.steps import parse_steps, select_runs_with_steps
from stcli.errors import InputError
from stcli.metrics.registry import METRICS, get_metric
from stcli.runs.run import Run
from stcli.runs.store import describe_search, find_run, is_selected, list_stored_runs, open_finished_runs
from stcli.settings import ensure_list, format_overrides

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)


class OverallRanking(NamedTuple):
    """The models that have a score on each of several tasks."""

    rankings: list[Ranking]
    ranks: dict[Any, list[float]]
    """By `RunGroup.model_key`: the rank on each task."""
    summaries: dict[Any, ModelSummary]
    """By `RunGroup.model_key`, best first."""

    def to_records(self) -> list[dict[str, Any]]:
        """Return a row for each model, with its `-p` settings, its summary and its rank by task id."""
        records = []
        rows = (row for ranking in self.rankings for row in ranking.rows)
        pretrained_keys = {row.group.model_key for row in rows if row.values["pretrained"]}
        for model_key, summary in self.summaries.items():
            model, settings = model_key
            ranks = {ranking.task: rank for ranking, rank in zip(self.rankings, self.ranks[model_key], strict=True)}
            identity = {"model": model, "settings": format_overrides(dict(settings))}
            records.append(identity | summary._asdict() | {"ranks": ranks, "pretrained": model_key in pretrained_keys})
        return records


@dataclass(frozen=True)
class Comparison:
    """The rankings of a set of runs, one for each task."""

    rankings: list[Ranking]
    overalls: list[OverallRanking]
    failures: list[dict[str, Any]] = field(default_factory=list)
    """A row for each failed job of a benchmark."""

    @classmethod
    def from_runs(
        cls,
        runs: list[Run],
        metrics: Sequence[str] = (),
        by: str | None = None,
        overrides: Mapping[str, Any] | None = None,
        baseline: Run | str | Path | None = None,
        per_run: bool = False,
        runs_dir: str | Path | None = None,
        steps: Sequence[int] = (),
    ) -> Self:
        """Rank `runs`. The arguments are those of `compare`."""
        if by not in (None, "step"):
            raise InputError(f"by must be 'step' or None, got {by!r}.")
        by_step = by == "step"
        if steps and by_step:
            raise InputError("--steps gives columns for some steps, and --by step rows for all. Pass only one of them.")
        metric_names = validate_metrics(metrics, METRICS) or {run.record.ranking_metric for run in runs}
        with_quantiles = any(get_metric(name).needs_quantiles for name in metric_names)
        options = ScoringOptions(overrides or {}, by_step, steps, with_quantiles)
        run_scores = read_scores(select_runs_with_steps(runs, steps), options)
        if not run_scores:
            raise InputError("Every selected run is damaged. Train the models again.")
        reference = Baseline.load(baseline, options, runs_dir)
        rankings = rank_tasks(group_runs(run_scores, per_run), metrics, by_step, steps, reference)
        return cls(rankings, _summarize_tasks(rankings))

    def to_records(self) -> list[dict[str, Any]]:
        """Return the rows of all tasks, each with the columns that identify its task."""
        records = []
        for ranking in self.rankings:
            prefix = {"task": ranking.task, "data": ranking.data, "synthetic": ranking.is_synthetic}
            prefix["task_differs"] = ranking.task_difference
            if ranking.time_unit:
                prefix["unit"] = ranking.time_unit
            suffix: dict[str, Any] = {"baseline": ranking.baseline.label if ranking.baseline else None}
            if ranking.published:
                suffix["published_source"] = ranking.published.source
                suffix["published_protocol"] = ranking.published.protocol
            for row, record in zip(ranking.rows, ranking.to_records(), strict=True):
                for overall in self.overalls:
                    if any(other is ranking for other in overall.rankings):
                        summary = overall.summaries.get(row.group.model_key)
                        suffix |= summary._asdict() if summary else dict.fromkeys(ModelSummary._fields)
                records.append(prefix | record | suffix)
        return records + self.failures

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `--json` prints, without the outcomes of gates."""
        return {
            "rows": replace(self, failures=[]).to_records(),
            "overall": [record for overall in self.overalls for record in overall.to_records()],
            "failures": self.failures,
        }

    def to_frame(self) -> pd.DataFrame:
        """Return `to_records` as a DataFrame."""
        import pandas as pd

        return pd.DataFrame(self.to_records())


def compare(
    runs: Iterable[Run | str | Path] | str | Path = (),
    *,
    model: Sequence[str] | str = (),
    data: Sequence[str] | str = (),
    metrics: Sequence[str] | str = (),
    by: str | None = None,
    steps: Sequence[int] | int | str = (),
    baseline: Run | str | Path | None = None,
    per_run: bool = False,
    runs_dir: str | Path | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Rank runs within each task, and test each against the best.

    Args:
        runs: Runs, or their ids, names or directories. Default: every finished run.
        model: Select only runs of these models.
        data: Select only runs on these datasets.
        metrics: The metrics to show. The first one ranks. Default: the task's metric first.
        by: "step" ranks each step of the horizon separately.
        steps: Steps of the horizon, from 1. Each adds columns such as `mae_step_3` and `mae_step_3_std`.
        baseline: The reference for `skill`: a model, a run, or a file from `evaluate --json`. Default: a naive model.
        per_run: Return a row for each run, without averaging over seeds.
        runs_dir: The runs directory. Default: `STCLI_RUNS`, or `./runs`.
        **settings: `metric_threshold`, to rescore the stored forecasts.

    Returns:
        A row for each group of runs that differ only in their seed, with the columns of `compare --format csv`.
    """
    selected = select_runs(ensure_list(runs), ensure_list(model), ensure_list(data), runs_dir)
    options = (ensure_list(metrics), by, settings, baseline, per_run, runs_dir, parse_steps(steps))
    return Comparison.from_runs(selected, *options).to_frame()


def select_runs(
    references: Sequence[Run | str | Path], models: Sequence[str], data: Sequence[str], runs_dir: str | Path | None
) -> list[Run]:
    """Return the runs in `references`, or else all finished runs, filtered by `models` and `data`."""
    candidates = list_stored_runs(runs_dir, models, data)
    scope = describe_search(runs_dir, models, data)
    if references:
        opened = (run if isinstance(run, Run) else find_run(run, candidates, scope).open() for run in references)
        runs = list({run.id: run for run in opened if is_selected(run.record, models, data)}.values())
    else:
        runs = open_finished_runs(candidates)
        if len(runs) < len(candidates):
            log.info(f"Skipped {len(candidates) - len(runs)} run(s) that did not finish.")
    if not runs:
        raise InputError(f"There are no finished runs {scope}. Create one with `stcli train`.")
    return runs


def _summarize_tasks(rankings: Sequence[Ranking]) -> list[OverallRanking]:
    """Return one for each kind of data with several models on several datasets. Each task keeps its own metric."""
    rankings_by_kind = defaultdict(list)
    for ranking in sorted(rankings, key=lambda ranking: (ranking.data, ranking.task)):  # fixes the bootstrap's order
        if len(ranking.rows) > 1 and ranking.rows[-1].step_index == 0:
            rankings_by_kind[ranking.time_unit is None].append(ranking)
    overalls = []
    for kind_rankings in rankings_by_kind.values():
        task_scores = [_get_latest_scores(ranking) for ranking in kind_rankings]
        model_keys = [key for key in task_scores[0] if all(key in scores for scores in task_scores)]
        if len(model_keys) > 1 and len({ranking.data for ranking in kind_rankings}) > 1:
            table = np.array([[scores[key] for scores in task_scores] for key in model_keys], float)
            ranks = compute_ranks(table[..., 0])
            summaries = zip(model_keys, summarize_models(ranks, table[..., 1]), strict=True)
            ordered = dict(sorted(summaries, key=lambda item: item[1].mean_rank))
            overalls.append(OverallRanking(kind_rankings, dict(zip(model_keys, ranks.tolist(), strict=True)), ordered))
    return overalls


def _get_latest_scores(ranking: Ranking) -> dict[Any, tuple[float, float | None]]:
    """Return the rank and the skill of each model's latest row."""
    rows = sorted(ranking.rows, key=lambda row: row.group.latest.record.created)
    scored_rows = [row for row in rows if row.values[ranking.metrics[0]] is not None]
    return {row.group.model_key: (row.values["rank"], row.values["skill"]) for row in scored_rows}
