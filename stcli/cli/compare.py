"""`stcli compare`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

from typer import Argument, Option

from stcli.cli.common import AsJson, Metrics, OutputFormat, OutputPath, RunsDir, ScoringOverrides
from stcli.errors import InputError
from stcli.files import to_json, write_text

if TYPE_CHECKING:
    from stcli.benchmarking.comparison import Comparison

TABLE_COLUMNS = ("task", "rank", "model", "run")
"""The columns that identify a CSV file from `TableOutput`."""
_SUFFIX_FORMATS = {".csv": "csv", ".json": "json", ".md": "markdown", ".tex": "latex", ".html": "html", ".htm": "html"}

Steps = Annotated[
    str | None, Option(metavar="3,6,12", help="Show MAE, RMSE and MAPE under each of these steps, as papers do.")
]
Details = Annotated[bool, Option("--details", help="Also show run ids, hashes, seeds, parameters and memory.")]


class TableOutput(NamedTuple):
    """The options that say where and how to write a comparison."""

    output_format: str | None
    path: Path | None
    with_details: bool
    as_json: bool

    def validate(self) -> None:
        """Raise `InputError` if two options claim stdout."""
        if self.as_json and self.output_format and not self.path:
            raise InputError(f"--json and --format {self.output_format} both write to stdout. Add -o, or remove one.")

    def write_table(self, comparison: Comparison) -> None:
        """Write `comparison` to `path`, or else to stdout unless `--json` uses that."""
        from stcli.reporting.leaderboard import format_comparison

        if self.path:
            output_format = self.output_format or _SUFFIX_FORMATS.get(self.path.suffix.lower(), "table")
            write_text(self.path, format_comparison(comparison, output_format, self.with_details))
        elif not self.as_json:
            is_terminal = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
            print(format_comparison(comparison, self.output_format or "table", self.with_details, is_terminal), end="")


def compare(
    runs: Annotated[list[str] | None, Argument(metavar="[RUN]...", help="Default: every finished run.")] = None,
    models: Annotated[list[str] | None, Option("-m", "--model", help="Filter by model. Repeatable.")] = None,
    data: Annotated[list[str] | None, Option("-d", "--data", help="Filter by dataset. Repeatable.")] = None,
    params: ScoringOverrides = None,
    metrics: Metrics = None,
    by: Annotated[Literal["step"] | None, Option(help="Rank each step of the horizon.")] = None,
    steps: Steps = None,
    per_run: Annotated[bool, Option("--per-run", help="Do not average runs over seeds.")] = False,
    baseline: Annotated[
        str | None, Option(metavar="MODEL|RUN|FILE", help="The reference for skill and --fail-if-worse.")
    ] = None,
    fail_if_worse: Annotated[
        str | None,
        Option(metavar="PERCENT", help="Exit 3 if a run is more than PERCENT (such as 2%) worse than --baseline."),
    ] = None,
    output_format: OutputFormat = None,
    output: OutputPath = None,
    details: Details = False,
    as_json: AsJson = False,
    runs_dir: RunsDir = None,
) -> None:
    """Rank runs by task and test them against the best."""
    from stcli.benchmarking.comparison import Comparison, select_runs
    from stcli.benchmarking.steps import parse_steps
    from stcli.config.parsing import parse_overrides
    from stcli.runs.outputs import check_output_path

    table_output = TableOutput(output_format, output, details, as_json)
    table_output.validate()
    tolerance = None
    if fail_if_worse is not None:
        from stcli.benchmarking import gates

        tolerance = gates.parse_tolerance(fail_if_worse)
        if not baseline:
            raise InputError("--fail-if-worse needs a --baseline: a model, a run, or a file from `evaluate --json`.")
    if output:
        check_output_path(output, [baseline, *(runs or ()), *(data or ())], runs_dir, TABLE_COLUMNS)
    select = select_runs if tolerance is None else gates.select_gated_runs
    selected = select(runs or (), models or (), data or (), runs_dir)
    options = (metrics or (), by, parse_overrides(params), baseline, per_run, runs_dir, parse_steps(steps))
    comparison = Comparison.from_runs(selected, *options)
    table_output.write_table(comparison)
    outcomes = [] if tolerance is None else gates.compare_with_baseline(comparison, selected, metrics or (), tolerance)
    if as_json:
        print(to_json(comparison.to_dict() | {"gates": [outcome.to_dict() for outcome in outcomes]}), end="")
    if outcomes:
        gates.check_outcomes(outcomes)
