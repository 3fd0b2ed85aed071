"""Options and console output that the commands share. Logs and progress bars go to stderr, results to stdout."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from stcli.process import ProgressCallback, ignore_progress
from stcli.reporting.tables import escape_terminal

_make_param_option = partial(Option, "-p", "--param", metavar="KEY:VALUE")
MODEL_OPTION = Option("-m", "--model", help="A name from `list models`, a YAML path or FILE.py:CLASS.")
DATA_OPTION = Option("-d", "--data", help="A name from `list data`, a YAML path, a data file or a glob.")
Model = Annotated[str, MODEL_OPTION]
Data = Annotated[str, DATA_OPTION]
RunReference = Annotated[
    str | None, Argument(metavar="[RUN]", help="A run id, id prefix, name or directory. Default: the latest run.")
]
Overrides = Annotated[list[str] | None, _make_param_option(help="Override a key from `list keys`. Repeatable.")]
ScoringOverrides = Annotated[list[str] | None, _make_param_option(help="metric_threshold:N, or a key for --input.")]
ReaderOverrides = Annotated[list[str] | None, _make_param_option(help="Override a reader key for --input.")]
ModelFilter = Annotated[str | None, Option("-m", "--model", help="Select runs of this model.")]
DataFilter = Annotated[str | None, Option("-d", "--data", help="Select runs on this dataset.")]
GroupBy = Annotated[
    str | None, Option(metavar="COLUMN", help="Sum the nodes by this column of nodes_file or the data; or all.")
]
Resample = Annotated[str | None, Option(metavar="PERIOD", help="Sum each whole period, such as 1d.")]
Horizon = Annotated[str | None, Option(metavar="DURATION", help="Simulate event counts over this time, such as 7d.")]
Samples = Annotated[int | None, Option(metavar="N", help="With --horizon: the simulated paths for each count.")]
RunsDir = Annotated[Path | None, Option(help="The runs directory. Default: STCLI_RUNS, or ./runs.")]
TrustCode = Annotated[bool, Option("--trust-code", help="Execute the plug-in code stored in the run directory.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Metrics = Annotated[
    list[str] | None,
    Option("--metric", help="Such as rmse, mae, mase, wql or mnll. Repeatable; the first ranks. Default: the task's."),
]
OutputFormat = Annotated[
    Literal["table", "csv", "json", "markdown", "latex", "html"] | None,
    Option("--format", help="Default: inferred from the suffix of -o, or table."),
]
OutputPath = Annotated[Path | None, Option("-o", "--output", help="Write to this file.")]
Jobs = Annotated[int | None, Option(help="Concurrent fits. Default: one per core, up to 4; or one per cluster thread.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on the Dask cluster with this scheduler.")]


def print_to_stderr(text: str) -> None:
    """Print `text` to the current `sys.stderr`, which a progress bar replaces, without control characters."""
    print(*map(escape_terminal, text.splitlines()), sep="\n", file=sys.stderr)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_to_stderr(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


@contextmanager
def log_to_stderr() -> Iterator[None]:
    """Print the records of the `stcli` logger, from level INFO, to stderr only."""
    logger = logging.getLogger("stcli")
    handler = _StderrHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)
        logger.propagate = True


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Yield a callback that draws a progress bar, unless stderr is not a terminal or NO_COLOR is set."""
    if not sys.stderr.isatty() or os.environ.get("NO_COLOR"):
        yield ignore_progress
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True, soft_wrap=True)
    with Progress(console=console, transient=True, redirect_stdout=False, refresh_per_second=4) as display:
        task_id = display.add_task("", visible=False)

        def update_bar(label: str, done: int, total: int) -> None:
            if display.tasks[0].description != label:
                display.reset(task_id, description=label)
            display.update(task_id, completed=done, total=total or None, visible=done != total)

        yield update_bar
