"""Format a comparison as text, Markdown, LaTeX, CSV, JSON or a self-contained HTML page."""

import base64
import logging
from collections.abc import Callable, Sequence
from functools import partial
from io import BytesIO
from typing import Any

from stcli.benchmarking.comparison import Comparison
from stcli.benchmarking.ranking import HIGHLIGHTED_VERDICTS
from stcli.files import to_json
from stcli.reporting import tables
from stcli.reporting.result_tables import ResultTable, build_result_tables
from stcli.reporting.tables import BestScore, escape_terminal
from stcli.runs.record import READ_ERRORS

MAX_PLOTTED_RUNS = 3

log = logging.getLogger(__name__)


def format_comparison(
    comparison: Comparison, output_format: str, with_details: bool = False, is_terminal: bool = False
) -> str:
    """Format a table for each task. CSV and JSON have a single table, with all details, whose rows name their task."""
    if output_format == "csv":
        return tables.format_csv_table(comparison.to_records())
    if output_format == "json":
        return to_json(comparison.to_records())
    result_tables = build_result_tables(comparison, with_details)
    if output_format == "html":
        return _format_html(result_tables)
    formatters: dict[str, Callable[[ResultTable], str]] = {
        "table": partial(_format_text, with_bold=is_terminal),
        "markdown": _format_markdown,
        "latex": _format_latex,
    }
    return "\n".join(map(formatters[output_format], result_tables))


def _format_text(table: ResultTable, with_bold: bool) -> str:
    notes = "".join(f"{escape_terminal(note)}\n" for note in table.notes)
    return tables.format_text_table(table.rows, table.title, with_bold) + notes


def _format_markdown(table: ResultTable) -> str:
    notes = "".join(f"\n{tables.escape_markdown(note)}\n" for note in table.notes)
    return tables.format_markdown_table(table.rows, table.title) + notes


def _format_latex(table: ResultTable) -> str:
    return tables.format_latex_table(table.rows, " ".join([f"{table.title}.", *table.notes]))


def _format_html(result_tables: Sequence[ResultTable]) -> str:
    from importlib.metadata import version

    from jinja2 import Environment, PackageLoader, StrictUndefined

    templates = Environment(loader=PackageLoader("stcli.reporting", "."), autoescape=True, undefined=StrictUndefined)
    templates.tests["best"] = lambda cell: isinstance(cell, BestScore)
    sections = list(map(_build_html_section, result_tables))
    return templates.get_template("page.html").render(sections=sections, version=version("stcli"))


def _build_html_section(table: ResultTable) -> dict[str, Any]:
    from stcli.reporting.plots import format_row_label, plot_ranking, plot_run  # matplotlib is slow to import

    overview = None
    details = []
    if table.ranking:
        rows = [row for row in table.ranking.rows if row.step_index == 0]
        overview = _render_data_url(plot_ranking, table.ranking, rows)
        ranking_metric = table.ranking.metrics[0]
        for row in rows[:MAX_PLOTTED_RUNS]:
            run = row.group.latest.run
            threshold = row.group.latest.summary["task_settings"].get("metric_threshold")
            metric = run.record.ranking_metric if row.values[ranking_metric] is None else ranking_metric
            try:
                image = _render_data_url(plot_run, run, "test", threshold, metric)
                details.append((escape_terminal(format_row_label(row)), run.id, image))
            except READ_ERRORS as error:
                log.warning(f"Skipped the plot of the damaged run in {run.path}: {error}")
    cells = tables.format_cells(table.rows, escape_terminal, BestScore)
    header, *body = (list(zip(line, cells.is_numeric, strict=True)) for line in (cells.header, *cells.body))
    is_highlighted = [row.get("verdict") in HIGHLIGHTED_VERDICTS for row in table.rows]
    return {
        "title": escape_terminal(table.title),
        "groups": cells.groups,
        "header": header,
        "rows": list(zip(is_highlighted, body, strict=True)),
        "notes": list(map(escape_terminal, table.notes)),
        "overview": overview,
        "details": details,
    }


def _render_data_url(plot: Callable[..., None], *arguments: Any) -> str:
    stream = BytesIO()
    plot(stream, *arguments)
    return f"data:image/png;base64,{base64.b64encode(stream.getvalue()).decode()}"
