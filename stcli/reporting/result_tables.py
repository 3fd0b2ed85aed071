"""Choose the title, columns, number formats and notes of each table of a comparison, for any output format."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from stcli.benchmarking.aggregation import RESAMPLE_COUNT
from stcli.benchmarking.comparison import Comparison, OverallRanking
from stcli.benchmarking.ranking import Ranking
from stcli.benchmarking.steps import get_column_name
from stcli.errors import format_truncated_list
from stcli.metrics.registry import get_metric
from stcli.reporting.tables import PLUS_MINUS, BestScore, GroupedColumn, NumericText, Row, format_cell
from stcli.tasks.base import format_data_name

_IDENTIFIER_COLUMNS = ("code", "inputs", "seed", "predictions", "run")
"""Without `--details`, these appear only where rows would look alike, in this order of preference."""
_DETAIL_COLUMNS = (*_IDENTIFIER_COLUMNS, "parameters", "peak_mb")
_NUMBER_FORMATS = {"skill": ".1%", "p_value": ".2g", "parameters": ".0f", "peak_mb": ".0f"}
_MAX_STEP_DECIMALS = 6
_HISTORY_NOTE = "History is the number of slots that a forecast may read."
PRETRAINED_NOTE = "A pretrained model's training set may include public test data."


class ResultTable(NamedTuple):
    """A table whose cells are ready to print."""

    title: str
    rows: list[Row]
    notes: Sequence[str] = ()
    ranking: Ranking | None = None


def build_result_tables(comparison: Comparison, with_details: bool) -> list[ResultTable]:
    """Return a table for each task, then those across tasks, then that of the failed jobs."""
    tables = [
        (_build_step_table if ranking.steps else _build_task_table)(ranking, with_details)
        for ranking in comparison.rankings
    ]
    tables += map(_build_overall_table, comparison.overalls)
    if comparison.failures:
        tables.append(ResultTable("Failed jobs", comparison.failures))
    return tables


def format_model_name(record: Row) -> str:
    """Return the `model` of a row or of a run's summary, marked if it is pretrained."""
    return f"{record['model']} (pretrained)" if record["pretrained"] else record["model"]


def _mark_pretrained(table: ResultTable, records: list[Row]) -> ResultTable:
    rows = [row | {"model": format_model_name(record)} for row, record in zip(table.rows, records, strict=True)]
    notes = [PRETRAINED_NOTE] if any(record["pretrained"] for record in records) else []
    return table._replace(rows=rows, notes=[*table.notes, *notes])


def _format_title(ranking: Ranking, with_details: bool) -> str:
    parts = [format_data_name(ranking.data, ranking.is_synthetic)]
    if ranking.time_unit:
        parts.append(f"time in {ranking.time_unit}")
    if with_details or ranking.task_difference:
        parts.append(f"task {ranking.task}")
    if ranking.task_difference:
        parts.append(f"which differs in {ranking.task_difference}")
    return ", ".join(parts)


def _list_label_columns(records: list[Row]) -> list[str]:
    """List the model, its name and settings, and the identifiers that are needed to distinguish `records`."""

    def count_distinct(columns: list[str]) -> int:
        return len({tuple(record.get(column) for column in columns) for record in records})

    all_columns = list(records[0])
    leading_columns = all_columns[all_columns.index("model") : all_columns.index("settings")]
    columns = [column for column in leading_columns if column not in _IDENTIFIER_COLUMNS]
    for column in _IDENTIFIER_COLUMNS:
        if count_distinct([*columns, column]) > count_distinct(columns):
            columns.append(column)
    return columns


def _list_hidden_columns(records: list[Row], with_details: bool) -> set[str]:
    has_seeds = any(record["n"] > 1 for record in records)
    hidden_columns = {"settings", "runs", "pretrained", "seed" if has_seeds else "n"}
    if not with_details:
        hidden_columns.update(_DETAIL_COLUMNS)
    return hidden_columns.difference(_list_label_columns(records))


def _build_task_table(ranking: Ranking, with_details: bool) -> ResultTable:
    records = ranking.to_records()
    title = _format_title(ranking, with_details)
    hidden_columns = _list_hidden_columns(records, with_details)
    steps = [record.get("steps") for record in records]
    if not with_details and steps[0] and len(set(steps)) == 1:
        hidden_columns.add("steps")
        title += f": {steps[0]}"
    number_formats = _NUMBER_FORMATS | {column: "g" for column in records[0] if column.startswith("published_")}
    rows = []
    for record in records:
        row = record | {column: _format_number(record[column], spec) for column, spec in number_formats.items()}
        for metric in ranking.metrics:
            half_width = row.pop(f"{metric}_ci")
            if half_width is not None:
                precision = ".3f" if abs(record[metric]) >= 1 else ".2g"
                row[metric] = NumericText(f"{format_cell(metric, row[metric])}{PLUS_MINUS}{half_width:{precision}}")
        rows.append({column: cell for column, cell in row.items() if column not in hidden_columns})
    for metric in ranking.metrics:
        if metric != "true_mnll":
            _mark_best(rows, metric, _get_losses(metric, (record[metric] for record in records)), steps)
    _mark_best(rows, "skill", [record["skill"] for record in records], steps, maximize=True)
    return _mark_pretrained(ResultTable(title, rows, list(_iter_notes(ranking)), ranking), records)


def _build_step_table(ranking: Ranking, with_details: bool) -> ResultTable:
    """Return the table of `--steps`: the metrics under each step and under the whole horizon."""
    records = ranking.to_records()
    hidden_columns = _list_hidden_columns(records, with_details)
    columns = dict.fromkeys([*_list_label_columns(records), "n", "history", "failed_nodes", *_IDENTIFIER_COLUMNS])
    rows: list[Row] = [{key: record.get(key) for key in columns if key not in hidden_columns} for record in records]
    steps_by_group: dict[str, int | None] = {f"Step {step}": step for step in ranking.steps}
    steps_by_group[records[0]["steps"].capitalize()] = None  # replaces step 1 if that is the whole horizon
    for group, step in steps_by_group.items():
        for metric in ranking.step_metrics:
            _add_step_column(rows, records, group, metric, step)
    notes = []
    if any(record["n"] > 1 for record in records):
        notes.append("Mean ± standard deviation over n seeds.")
    return _mark_pretrained(ResultTable(_format_title(ranking, with_details), rows, notes, ranking), records)


def _add_step_column(rows: list[Row], records: list[Row], group: str, metric: str, step: int | None) -> None:
    """Add a column with two decimals, or as many as give the best row's pooled score three significant digits."""
    is_fraction = get_metric(metric).is_fraction
    column = GroupedColumn(group, metric.upper())
    scale = 100 if is_fraction else 1
    magnitude = next((scale * abs(record[metric]) for record in records if record[metric]), 1)
    decimal_count = min(max(2, 2 - math.floor(math.log10(magnitude))), _MAX_STEP_DECIMALS)
    name = get_column_name(metric, step)
    for row, record in zip(rows, records, strict=True):
        terms = [
            f"{scale * term:.{decimal_count}f}" for term in (record[name], record[f"{name}_std"]) if term is not None
        ]
        row[column] = NumericText(PLUS_MINUS.join([terms[0] + "%" * is_fraction, *terms[1:]])) if terms else None
    _mark_best(rows, column, _get_losses(metric, (record[name] for record in records)))


def _get_losses(metric: str, scores: Iterable[float | None]) -> list[float | None]:
    return [None if score is None else get_metric(metric).get_loss(score) for score in scores]


def _mark_best(
    rows: list[Row], column: Any, scores: Sequence[float | None], groups: Sequence[Any] = (), maximize: bool = False
) -> None:
    """Mark the cells of `column` that have the best of `scores`, within each of `groups` if those are given."""
    scored_rows = defaultdict(list)
    for row, score, group in zip_longest(rows, scores, groups):
        if score is not None:
            scored_rows[group].append((row, score))
    for pairs in scored_rows.values():
        best = (max if maximize else min)(score for _, score in pairs)
        for row, score in pairs:
            if score == best:
                row[column] = BestScore(format_cell(column, row[column]))


def _format_number(value: float | None, format_spec: str) -> NumericText | None:
    return None if value is None else NumericText(format(value, format_spec))


def _iter_notes(ranking: Ranking) -> Iterator[str]:
    records = [row.values for row in ranking.rows]
    legend = []
    if any(record["n"] > 1 for record in records):
        legend.append("± is the 95% confidence interval over n seeds.")
    if (ideal := get_metric(ranking.metrics[0]).ideal) is not None:
        legend.append(f"Rows are ranked by the distance of {ranking.metrics[0]} from {ideal:g}.")
    if ranking.baseline and any(record["skill"] is not None for record in records):
        metric = "likelihood" if get_metric(ranking.metrics[0]).is_log_likelihood else ranking.metrics[0]
        legend.append(f"Skill is the relative improvement in {metric} over {ranking.baseline.label}.")
    if any(record["verdict"] == "tie" for record in records):
        legend.append("A tie is not significantly worse than the best at the 5% level.")
    if any(record.get("history") for record in records):
        legend.append(_HISTORY_NOTE)
    if legend:
        yield " ".join(legend)
    single_seed_groups = [row.group for row in ranking.rows if row.values["verdict"] and row.values["n"] == 1]
    models = dict.fromkeys(group.model for group in single_seed_groups if group.is_stochastic)
    if models:
        yield f"The p-values exclude the seed variance of models with one seed: {format_truncated_list(models)}."
    if ranking.published:
        yield f"Published: {ranking.published.source}. {ranking.published.protocol}"
        if not all(ranking.published.matches_history(record.get("history")) for record in records):
            yield f"Published scores are shown only for history {ranking.published.history}. Try -p preset:published."
        ranked_models = {record["model"] for record in records}
        for metric, scores in ranking.published.scores.items():
            others = [f"{model} {score:g}" for model, score in scores.items() if model not in ranked_models]
            if others:
                yield f"Published {metric} of other models: {', '.join(others)}."


def _build_overall_table(overall: OverallRanking) -> ResultTable:
    rankings = overall.rankings
    records = overall.to_records()
    models = [record["model"] for record in records]
    rows = []
    for record in records:
        row = {"model": record["model"], "settings": record["settings"] if models.count(record["model"]) > 1 else None}
        row |= {column: _format_interval(record, column) for column in ("win_rate", "mean_skill")}
        rows.append(row | {"mean_rank": _format_number(record["mean_rank"], ".2f")})
    for column in ("win_rate", "mean_skill", "mean_rank"):
        _mark_best(rows, column, [record[column] for record in records], maximize=column != "mean_rank")
    datasets = [ranking.data for ranking in rankings]
    for ranking in rankings:
        column = f"on {ranking.data}" + f" ({ranking.task})" * (datasets.count(ranking.data) > 1)
        ranks = [record["ranks"][ranking.task] for record in records]
        for row, rank in zip(rows, ranks, strict=True):
            row[column] = _format_number(rank, "g")
        _mark_best(rows, column, ranks)
    legend = []
    if any(record["mean_skill"] is not None for record in records):
        baselines = " or ".join(dict.fromkeys(ranking.baseline.label for ranking in rankings if ranking.baseline))
        legend.append(f"Mean skill is 1 minus the geometric mean of the loss ratios to {baselines}.")
    legend.append(f"Brackets are 95% intervals from {RESAMPLE_COUNT:,} resamples of the tasks.")
    metrics = " or ".join(dict.fromkeys(ranking.metrics[0] for ranking in rankings))
    title = f"Ranks by {metrics} on {len(rankings)} tasks, of the models that ran on all"
    return _mark_pretrained(ResultTable(title, rows, [" ".join(legend)]), records)


def _format_interval(record: Row, column: str) -> NumericText | None:
    if record[column] is None:
        return None
    lower, upper = (100 * record[f"{column}_{side}"] for side in ("lower", "upper"))
    return NumericText(f"{record[column]:z.1%} [{lower:z.1f}, {upper:z.1f}]")
