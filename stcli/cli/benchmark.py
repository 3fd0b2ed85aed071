"""`stcli benchmark`."""

from typing import Annotated

from typer import Argument, Option

from stcli.cli.common import (
    AsJson,
    Jobs,
    Metrics,
    OutputFormat,
    OutputPath,
    Overrides,
    RunsDir,
    Scheduler,
    show_progress,
)
from stcli.cli.compare import TABLE_COLUMNS, Details, Steps, TableOutput
from stcli.errors import StcliError
from stcli.files import to_json


def benchmark(
    suite: Annotated[str | None, Argument(metavar="[SUITE]", help="A name from `list suites`, or a YAML path.")] = None,
    models: Annotated[list[str] | None, Option("-m", "--model", help="Replace the suite's models. Repeatable.")] = None,
    data: Annotated[list[str] | None, Option("-d", "--data", help="Replace the suite's data. Repeatable.")] = None,
    params: Overrides = None,
    seeds: Annotated[int | None, Option(min=1, help="Seeds per stochastic model. Default: 1.")] = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    metrics: Metrics = None,
    steps: Steps = None,
    output_format: OutputFormat = None,
    output: OutputPath = None,
    details: Details = False,
    as_json: AsJson = False,
    runs_dir: RunsDir = None,
) -> None:
    """Train models on datasets over seeds, and compare them. Finished jobs are skipped."""
    from stcli.benchmarking.steps import parse_steps
    from stcli.benchmarking.suite import load_suite, run_suite
    from stcli.config.parsing import parse_overrides
    from stcli.runs.outputs import check_output_path, list_input_paths

    table_output = TableOutput(output_format, output, details, as_json)
    table_output.validate()
    selected_suite = load_suite(suite, models or (), data or (), seeds)
    overrides = parse_overrides(params)
    if output:
        inputs = []
        for variant in selected_suite.iter_variants(overrides):
            inputs += list_input_paths(variant.overrides, variant.data, variant.model)
        check_output_path(output, inputs, runs_dir, TABLE_COLUMNS)
    with show_progress() as progress:
        options = (metrics or (), jobs, scheduler, runs_dir, progress, parse_steps(steps))
        comparison = run_suite(selected_suite, overrides, *options)
    table_output.write_table(comparison)
    if as_json:
        print(to_json(comparison.to_dict()), end="")
    if comparison.failures:
        raise StcliError(f"{len(comparison.failures)} job(s) failed. Repeat the command to retry them.")
