"""The `stcli` command: its subcommands, and the mapping of errors to exit codes."""

import sys
from collections.abc import Sequence
from io import TextIOWrapper
from typing import Annotated

import typer

from stcli.cli import benchmark, check, compare, download, evaluate, inspect, listing, predict, train, tune
from stcli.cli.common import log_to_stderr, print_to_stderr
from stcli.errors import StcliError, format_error
from stcli.limits import limit_native_threads

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="--debug shows tracebacks. Exit codes: 0 success, 1 failure, 2 bad input, 3 gate failed, 130 interrupted.",
)
for command, example in (
    (download.download, "metro_shanghai"),
    (inspect.inspect, "-d demo_metro --plot data.png"),
    (train.train, "-m HM -d demo_metro -p target_length:3"),
    (predict.predict, "-m HM --level 90 -o forecast.csv"),
    (evaluate.evaluate, "-m HM --by step"),
    (compare.compare, "-d demo_metro --metric mae -o table.md"),
    (benchmark.benchmark, "-m HM -m Naive -d demo_metro --seeds 3"),
    (tune.tune, "-m HM -d demo_metro --trials 2 --save best.model.yml"),
    (check.check, "-m HM"),
):
    app.command(epilog=f"Example: stcli {command.__name__} {example}")(command)
app.add_typer(listing.app, name="list")


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"stcli {version('stcli')}")
        raise typer.Exit


@app.callback()
def _initialize(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Train, score and compare urban forecasting models."""
    if context.invoked_subcommand != "list":  # `list` does not import NumPy
        limit_native_threads()


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line `arguments`, by default `sys.argv`, and return the exit code."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # the encoding of all output files, in any locale
    try:
        with log_to_stderr():
            app([argument for argument in arguments if argument != "--debug"], prog_name="stcli")
    except SystemExit as exit_request:
        return int(exit_request.code or 0)
    except Exception as error:
        if "--debug" in arguments:
            raise
        hint = "" if isinstance(error, StcliError | OSError) else "\nAdd --debug to see the traceback."
        print_to_stderr(f"Error: {format_error(error)}{hint}")
        return error.exit_code if isinstance(error, StcliError) else 1
    return 0
