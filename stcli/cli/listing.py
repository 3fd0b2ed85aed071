"""`stcli list`."""

from typing import Annotated

from typer import Argument, Typer

from stcli.cli.common import AsJson, RunsDir
from stcli.files import to_json
from stcli.reporting.tables import Row, format_text_table

app = Typer(
    no_args_is_help=True, help="List models, datasets, suites, runs or config keys.", epilog="Example: stcli list data"
)


def _print_rows(rows: list[Row], as_json: bool) -> None:
    if as_json or rows:
        print(to_json(rows) if as_json else format_text_table(rows), end="")


@app.command("models", epilog="Example: stcli list models")
def print_models(as_json: AsJson = False) -> None:
    """List the built-in models and those in ./model_configs."""
    from stcli.config.listings import list_models

    _print_rows(list_models(), as_json)


@app.command("data", epilog="Example: stcli list data --json")
def print_data(as_json: AsJson = False) -> None:
    """List the built-in datasets and those in ./data_configs."""
    from stcli.config.listings import list_data

    _print_rows(list_data(), as_json)


@app.command("suites", epilog="Example: stcli list suites")
def print_suites(as_json: AsJson = False) -> None:
    """List the built-in suites and those in ./suite_configs."""
    from stcli.config.listings import list_suites

    _print_rows(list_suites(), as_json)


@app.command("runs", epilog="Example: stcli list runs --json")
def print_runs(as_json: AsJson = False, runs_dir: RunsDir = None) -> None:
    """List all runs, including unfinished ones, oldest first."""
    from stcli.runs.store import list_runs

    _print_rows(list_runs(runs_dir), as_json)


@app.command("keys", epilog="Example: stcli list keys STMeta_v1")
def print_keys(model: Annotated[str, Argument(help="A model's name or YAML path.")], as_json: AsJson = False) -> None:
    """List a model's config keys and defaults. A data YAML and -p override these defaults."""
    from stcli.config.listings import list_keys
    from stcli.settings import format_value

    rows = list_keys(model)
    _print_rows(rows if as_json else [row | {"default": format_value(row["default"])} for row in rows], as_json)
