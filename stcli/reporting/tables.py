"""Format rows as plain text, Markdown, LaTeX or CSV, and write forecast tables. User text is escaped in each format.

The first three are rendered here for speed and safety. `rich.table` takes 1.2 s for 2,000 rows of 6 columns, against
0.03 s. Importing pandas would add 0.7 s to `list` and `compare`, and its LaTeX escaping omits `<>|[]` and ligatures.
"""

import csv
import io
import re
from collections.abc import Callable, Sequence
from itertools import groupby
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from rich.cells import cell_len

from stcli.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

Row = dict[Any, Any]
"""Cells by column name or `GroupedColumn`."""

PLUS_MINUS = " ± "
_MAX_RULE_WIDTH = 60
_COLUMN_GAP = "  "
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_FORMULA_PREFIX = re.compile(r"(?![+-]?\d+(\.\d+)?$)[=+\-@\t\r]")
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")  # an underscore inside a word is literal
_LATEX_ESCAPES = {sign: rf"\{sign}" for sign in "&%$#_{}"} | {sign: f"{{{sign}}}" for sign in "[]*"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}", "`": r"\`{}", "±": r"\(\pm\)",
}  # fmt: skip
_LATEX_TEMPLATE = r"""\begin{%(environment)s}
\centering\small\setlength{\tabcolsep}{4pt}
\caption{%(caption)s}\smallskip
\resizebox*{!}{\ifdim\totalheight>.8\textheight.8\textheight\else\totalheight\fi}{%%
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{\begin{tabular}{%(alignments)s}
\toprule
%(header)s
\midrule
%(body)s
\bottomrule
\end{tabular}}}
\end{%(environment)s}
"""


class GroupedColumn(NamedTuple):
    """The key of a column whose header stands under a header that spans adjacent columns."""

    group: str
    label: str


class TableCells(NamedTuple):
    """A table as escaped text."""

    groups: list[tuple[str, int]]
    """The spanning headers with their column counts; none if no column has one."""
    header: list[str]
    body: list[list[str]]
    is_numeric: list[bool]


class NumericText(str):
    """Text that is right-aligned like a number."""


class BestScore(NumericText):
    """The best value of its column, which is set in bold."""


def escape_terminal(text: str) -> str:
    """Replace each control character with a space."""
    return _CONTROL_CHARACTER.sub(" ", text)


def escape_formula(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate `text` as a formula."""
    return f"'{text}" if _FORMULA_PREFIX.match(text) else text


def escape_markdown(text: str) -> str:
    """Escape Markdown and HTML syntax."""
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", escape_terminal(text))


def escape_latex(text: str) -> str:
    """Escape LaTeX syntax and break ligatures."""
    return re.sub(r"([-',])(?=\1)", r"\1{}", escape_terminal(text).translate(str.maketrans(_LATEX_ESCAPES)))


def format_text_table(rows: Sequence[Row], title: str = "", with_bold: bool = False) -> str:
    """Format aligned columns. No cell is truncated or wrapped, so an id can be copied. `with_bold` uses ANSI codes."""
    cells = format_cells(rows, escape_terminal, BestScore)
    groups, header, _, is_numeric = cells
    body = [line for row in _stack_terms(cells, escape_terminal) for line in row]
    widths = [max(map(cell_len, column)) for column in zip(header, *body, strict=True)]
    group_cells = []
    start = 0
    for group, count in groups:
        width = sum(widths[start : start + count]) + len(_COLUMN_GAP) * (count - 1)
        widths[start] += max(0, cell_len(group) - width)
        group_cells.append(group.center(width))
        start += count

    def pad_cell(cell: str, width: int, align_right: bool) -> str:
        padding = " " * (width - cell_len(cell))
        text = f"\x1b[1m{cell}\x1b[0m" if with_bold and isinstance(cell, BestScore) else cell
        return padding + text if align_right else text + padding

    rule = ["-" * min(width, _MAX_RULE_WIDTH) for width in widths]
    lines = [_COLUMN_GAP.join(map(pad_cell, line, widths, is_numeric, strict=True)) for line in (header, rule, *body)]
    headings = filter(None, (escape_terminal(title), _COLUMN_GAP.join(group_cells)))
    return "".join(f"{line.rstrip()}\n" for line in (*headings, *lines))


def format_markdown_table(rows: Sequence[Row], title: str = "") -> str:
    """Format a Markdown table, with `title` as a heading. No cell can span, so each header repeats its group."""
    groups, header, body, is_numeric = format_cells(rows, escape_markdown, "**{}**".format)
    if groups:
        prefixes = [group for group, count in groups for _ in range(count)]
        header = [f"{prefix} {label}".lstrip() for prefix, label in zip(prefixes, header, strict=True)]
    rule = ["---:" if align_right else "---" for align_right in is_numeric]
    heading = f"### {escape_markdown(title)}\n\n" if title else ""
    return heading + "".join(f"| {' | '.join(line)} |\n" for line in (header, rule, *body))


def format_latex_table(rows: Sequence[Row], caption: str) -> str:
    """Format a booktabs float, which graphicx shrinks to fit the page. One with groups spans a two-column page."""
    cells = format_cells(rows, escape_latex, BestScore)
    groups, header, _, is_numeric = cells
    lines = [_format_latex_row(*row) for row in _stack_terms(cells, escape_latex)]
    return _LATEX_TEMPLATE % {
        "environment": "table*" if groups else "table",
        "caption": escape_latex(caption),
        "alignments": "".join("r" if align_right else "l" for align_right in is_numeric),
        "header": _format_latex_groups(groups) + _join_latex_cells(header),
        "body": "\n".join(lines),
    }


def _join_latex_cells(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _format_latex_groups(groups: Sequence[tuple[str, int]]) -> str:
    cells = []
    rules = []
    stop = 0
    for group, count in groups:
        cells.append(rf"\multicolumn{{{count}}}{{c}}{{{group}}}")
        if group:
            rules.append(rf"\cmidrule(lr){{{stop + 1}-{stop + count}}}")
        stop += count
    return f"{_join_latex_cells(cells)}\n{' '.join(rules)}\n" if groups else ""


def _format_latex_row(values: Sequence[str], terms: Sequence[str] = ()) -> str:
    """Format a row, and its ± `terms` as a second row in small type."""
    row = _join_latex_cells([rf"\textbf{{{cell}}}" if isinstance(cell, BestScore) else cell for cell in values])
    return f"{row}[-3pt]\n{_join_latex_cells([term and rf'\scriptsize{term}' for term in terms])}" if terms else row


def _stack_terms(cells: TableCells, escape: Callable[[str], str]) -> list[list[list[str]]]:
    """Return the lines of each row. A table with groups is wide, so the ± terms of a row move to a second line."""
    if not cells.groups:
        return [[line] for line in cells.body]
    separator = escape(PLUS_MINUS)
    rows = []
    for line in cells.body:
        values = []
        terms = []
        for cell, is_numeric in zip(line, cells.is_numeric, strict=True):
            value, _, term = cell.partition(separator) if is_numeric else (cell, "", "")
            values.append(type(cell)(value))
            terms.append(term and separator.strip() + term)
        rows.append([values, terms] if any(terms) else [values])
    return rows


def format_csv_table(rows: Sequence[Row]) -> str:
    """Format CSV with the union of the rows' columns, at full precision."""
    stream = io.StringIO()
    writer = csv.DictWriter(stream, dict.fromkeys(key for row in rows for key in row), lineterminator="\n")
    writer.writerow({key: escape_formula(key) for key in writer.fieldnames})
    for row in rows:
        writer.writerow({key: escape_formula(cell) if isinstance(cell, str) else cell for key, cell in row.items()})
    return stream.getvalue()


def format_cells(rows: Sequence[Row], escape: Callable[[str], str], emphasize: Callable[[str], str]) -> TableCells:
    """Return `rows` as text, without empty columns. `emphasize` applies to each `BestScore`."""

    def render_cell(column: str, value: Any) -> str:
        text = escape(format_cell(column, value))
        return emphasize(text) if isinstance(value, BestScore) else text

    columns = [column for column in rows[0] if any(row[column] not in (None, "") for row in rows)]
    headers = [column if isinstance(column, GroupedColumn) else GroupedColumn("", column) for column in columns]
    groups = [(escape(group), len(list(members))) for group, members in groupby(header.group for header in headers)]
    return TableCells(
        groups=groups if any(header.group for header in headers) else [],
        header=[escape(header.label) for header in headers],
        body=[[render_cell(column, row[column]) for column in columns] for row in rows],
        is_numeric=[any(isinstance(row[column], int | float | NumericText) for row in rows) for column in columns],
    )


def format_cell(column: str, value: Any) -> str:
    """Format `value` with the display precision of `column`."""
    if not isinstance(value, float):
        return "" if value is None else str(value)
    if column == "seconds":
        return f"{value:.1f}"
    return f"{value:.3f}" if abs(value) >= 1 else f"{value:#.4g}"


def get_forecast_writer(path: Path) -> Callable[[pd.DataFrame, Path], None]:
    """Return the function that writes a forecast table in the format of the suffix of `path`."""
    writers: dict[str, Callable[[pd.DataFrame, Path], None]] = {
        "": write_forecast_csv,
        ".csv": write_forecast_csv,
        ".json": _write_forecast_json,
        ".parquet": lambda table, target: table.to_parquet(target, index=False),
    }
    if path.suffix.lower() not in writers:
        raise InputError(f"-o {path} has an unsupported suffix. Use .csv, .json or .parquet.")
    return writers[path.suffix.lower()]


def write_forecast_csv(table: pd.DataFrame, target: Path | IO[str]) -> None:
    """Write a forecast table as CSV, with its ids escaped for spreadsheets."""
    ids = {key: cells.astype("category").map(escape_formula) for key, cells in table.items() if cells.dtype.kind == "O"}
    escaped = table.assign(**ids).rename(columns=escape_formula)
    escaped.to_csv(target, index=False, date_format=_get_time_format(table), lineterminator="\n")


def _write_forecast_json(table: pd.DataFrame, target: Path) -> None:
    time_format = _get_time_format(table)
    if time_format:
        dates = {key: cells.dt.strftime(time_format) for key, cells in table.items() if cells.dtype.kind == "M"}
        table = table.assign(**dates)
    decimal_count = 15 if "sequence" in table else 10  # an inter-event time can be tiny in its unit
    table.to_json(target, orient="records", force_ascii=False, double_precision=decimal_count)


def _get_time_format(table: pd.DataFrame) -> str | None:
    """Return the `strftime` format of the `time` column; None if it is numeric or absent."""
    if "time" not in table or table["time"].dtype.kind != "M":
        return None
    return "%Y-%m-%d %H:%M:%S" + (".%f" if table["time"].dt.microsecond.any() else "")
