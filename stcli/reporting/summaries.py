"""Plain-text summaries of a run's scores, a dataset inspection and a tuning study."""

import math
from collections.abc import Iterator
from typing import Any

from stcli.benchmarking.ranking import format_horizon, get_time_unit
from stcli.errors import format_truncated_list
from stcli.evaluation.totals import ALL_NODES
from stcli.metrics.registry import get_metric
from stcli.reporting.result_tables import PRETRAINED_NOTE, format_model_name
from stcli.reporting.tables import NumericText, escape_terminal, format_text_table
from stcli.settings import format_overrides, format_value
from stcli.tasks.base import format_data_name

_MAX_TRIAL_ROWS = 20


def format_scores(result: dict[str, Any]) -> str:
    """Format a run's scores, those of the naive baselines, and any breakdown in `result`."""
    model = format_model_name(result)
    rows = [{"model": model, "split": result["split"], **result["metrics"]}]
    if result.get("without_failed"):
        rows.append({"model": f"{model} without failed nodes", "split": result["split"], **result["without_failed"]})
    rows += [{"model": name, "split": "test", **metrics} for name, metrics in result.get("baselines", {}).items()]
    if result["validation"] and result["split"] != "validation":
        rows.append({"model": model, "split": "validation", **result["validation"]})
    rows = [dict.fromkeys(rows[0]) | row for row in rows]
    dataset = format_data_name(result["data"], result["synthetic"])
    tables = [format_text_table(rows, f"{dataset}, {_describe_targets(result)}: {_format_counts(result)}")]
    if "by" in result:
        tables.append(format_text_table(result["by"]))
    return "\n".join([*tables, *map(escape_terminal, _iter_score_notes(result))]) + "\n"


def format_issued_scores(result: dict[str, Any]) -> str:
    """Format the result of `score_forecast`."""
    totals = f", {format_totals(**result['totals'])}" if result["totals"] else ""
    title = f"{result['forecast']} against {result['input']}{totals}: {result['scored']:,} values scored"
    lines = [format_text_table([{"data": result["data"], **result["metrics"]}], title)]
    if "by" in result:
        lines.append(format_text_table(result["by"]))
    interval = result["interval"]
    if interval and interval["coverage"] is not None:
        scores = f"coverage {interval['coverage']:.1%}, mean width {interval['width']:.4g}."
        if interval["level"]:
            lines.append(f"{interval['level']:g}% intervals: {scores}\n")
        else:
            lines.append(f"Intervals: {scores} For the Winkler score, state their percentage by --level.\n")
    return "\n".join(lines)


def format_totals(group_by: str | None, resample: str | None) -> str:
    """Describe the totals of `--group-by` and `--resample`."""
    scope = "of all nodes" if group_by == ALL_NODES else f"by {group_by or 'node'}"
    return f"{resample} totals {scope}" if resample else f"totals {scope}"


def _describe_targets(result: dict[str, Any]) -> str:
    totals = result.get("totals")
    if not totals:
        return format_horizon(result)
    description = format_totals(totals["group_by"], totals["resample"])
    return description if totals["resample"] else f"{description}, {format_horizon(result)}"


def _format_counts(result: dict[str, Any]) -> str:
    count = f"{result['scored']:,} {result['split']}"
    if result["kind"] == "events":
        return f"{count} inter-event times scored, in {get_time_unit(result)}"
    threshold = result["task_settings"]["metric_threshold"]
    condition = "" if threshold is None else f" above {format_value(threshold)}"
    return f"{count} values{condition} scored, {result['mape_scored']:,} of them in MAPE and sMAPE"


def _iter_score_notes(result: dict[str, Any]) -> Iterator[str]:
    if failed_nodes := result["failed_nodes"]:
        causes = format_truncated_list(f"{node} ({cause})" for node, cause in failed_nodes.items())
        yield f"The fit failed at {len(failed_nodes):,} node(s), which use the last observed value: {causes}."
    if weights := (result["fitted"] or {}).get("weights"):
        yield f"Weights: {', '.join(f'{name} {weight:.2f}' for name, weight in weights.items())}."
    if count := (result.get("totals") or {}).get("incomplete"):
        yield f"{count:,} total(s) omit targets without an actual value, from the forecast too."
    if result["pretrained"]:
        yield PRETRAINED_NOTE
    if result["refit"]:
        yield "predict uses the model refitted on all the data. These scores are from before the refit."
    interval = result.get("interval")
    if interval and interval["coverage"] is not None:
        coverage = f"{interval['coverage']:.1%}"
        if interval["busiest_coverage"] is not None and not result.get("totals"):
            coverage += f" ({interval['busiest_coverage']:.1%} in the top decile of nodes)"
        width = f"{interval['width']:.4g}"
        if interval["unscaled_width"] is not None:
            width += f" ({interval['unscaled_width']:.4g} unscaled)"
        yield f"{interval['level']:g}% intervals: coverage {coverage}, mean width {width}."
    if counts := result.get("counts"):
        yield (
            f"Counts of {counts['windows']:,} windows of {counts['horizon']:.6g} in {get_time_unit(result)}, with "
            f"{counts['level']:g}% intervals: {_format_count_scores(counts)}."
        )
        if counts["by_mark"]:
            yield f"Counts by mark: {_format_count_scores(counts['by_mark'])}."
    if count := result.get("no_median"):
        yield f"MAE is undefined: {count:,} forecast(s) have no median, as a published density does not integrate to 1."
    if test := result.get("fit_check"):
        yield (
            f"Goodness of fit by time rescaling: Kolmogorov-Smirnov distance {test['ks_statistic']:.4f}, "
            f"p = {test['ks_p_value']:.2g}. A small p rejects the model as the true process."
        )
    yield f"Run {result['run']} is in {result['path']}"


def _format_count_scores(scores: dict[str, Any]) -> str:
    return (
        f"coverage {scores['coverage']:.1%} ({scores['expected_coverage']:.1%} under the model), mean width "
        f"{scores['width']:.4g}, mean forecast {scores['mean_forecast']:.4g}, mean actual {scores['mean_actual']:.4g}"
    )


def format_inspection(summary: dict[str, Any]) -> str:
    """Format the `summary` of a dataset and a table of its graphs."""
    time_range = f"{summary['start']} to {summary['end']}".replace("T", " ")
    describe = _describe_events if summary["kind"] == "events" else _describe_series
    fields = {label: text for label, text in describe(summary, time_range).items() if text}
    width = max(map(len, fields))
    lines = [format_data_name(summary["data"], summary["synthetic"])]
    lines += [f"{label:{width}}  {text}" for label, text in fields.items()]
    text = "".join(f"{escape_terminal(line)}\n" for line in lines)
    edges = summary.get("edges", {})
    graphs = [{"graph": name, "edges": edges[name], "isolated nodes": summary["isolated"][name]} for name in edges]
    return f"{text}\n{format_text_table(graphs)}" if graphs else text


def _describe_series(summary: dict[str, Any], time_range: str) -> dict[str, Any]:
    return {
        "Read as": format_overrides(summary["read_as"]),
        "Range": f"{time_range} {summary['timezone'] or ''}".rstrip(),
        "Slots": f"{summary['slots']:,} of {summary['slot_minutes']} minutes, {summary['slots_per_day']} per day",
        "Nodes": f"{summary['nodes']:,}, of which {summary['located']:,} have coordinates",
        "Grid": summary["grid"],
        "Channels": summary["channels"] > 1 and summary["channels"],
        "Total": f"{summary['total']:,.2f}".removesuffix(".00"),
        "Missing": f"{summary['missing']:.2%}",
        "Long missing periods": format_truncated_list(map(_format_missing_period, summary["gaps"]), 5),
        "Zeros": f"{summary['zeros']:.2%} of the observed values",
        "Covariates": summary["covariates"],
        "Inactive (all zero or missing)": format_truncated_list(summary["dead"]),
        "Constant": format_truncated_list(summary["constant"]),
        "Missing on the first day": format_truncated_list(summary["open_late"]),
        "Missing on the last day": format_truncated_list(summary["close_early"]),
    }


def _format_missing_period(period: dict[str, Any]) -> str:
    start, end = (period[key][:16].replace("T", " ") for key in ("start", "end"))
    return f"{start} to {end} ({period['node'] or 'all nodes'})"


def _describe_events(summary: dict[str, Any], time_range: str) -> dict[str, Any]:
    median = summary["median_gap"]
    return {
        "Range": time_range,
        "Events": f"{summary['events']:,} in {summary['sequences']:,} sequence(s)",
        "Marks": format_truncated_list(f"{name} ({count:,})" for name, count in (summary["marks"] or {}).items()),
        "Magnitudes": summary["magnitudes"] and "{:g} to {:g}".format(*summary["magnitudes"]),
        "Ties": f"{summary['ties']:,}",
        "Median inter-event time": median is not None and f"{median:.4g} {summary['time_unit'] or ''}".rstrip(),
    }


def format_trials(result: dict[str, Any]) -> str:
    """Format the best trials of a study, and always the trial with the initial settings."""
    trials = result["trials"]
    keys = dict.fromkeys(key for trial in trials for key in trial["settings"])
    get_loss = get_metric(result["metric"]).get_loss
    ordered = sorted(
        trials, key=lambda trial: math.inf if trial["validation"] is None else get_loss(trial["validation"])
    )
    rows = []
    for index, trial in enumerate(ordered):
        if index >= _MAX_TRIAL_ROWS and trial["settings"]:
            continue
        row = {"trial": trial["trial"], "state": trial["state"], f"validation {result['metric']}": trial["validation"]}
        row |= dict.fromkeys(keys)
        for key, value in trial["settings"].items():
            row[key] = NumericText(f"{value:.4g}" if isinstance(value, float) else format_value(value))
        row["note"] = trial["error"] or (None if trial["settings"] else "initial settings")
        rows.append(row)
    return format_text_table(rows, f"Trial {result['best']['trial']} is the best of {len(trials)}")
