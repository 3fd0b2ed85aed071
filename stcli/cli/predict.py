"""`stcli predict`."""

import io
import json
import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from stcli.cli.common import (
    AsJson,
    DataFilter,
    GroupBy,
    Horizon,
    ModelFilter,
    ReaderOverrides,
    Resample,
    RunReference,
    RunsDir,
    Samples,
    TrustCode,
    show_progress,
)
from stcli.errors import InputError
from stcli.files import to_json, write_atomically

if TYPE_CHECKING:
    from stcli.runs.run import Run

log = logging.getLogger(__name__)


def predict(
    reference: RunReference = None,
    model: ModelFilter = None,
    data: DataFilter = None,
    input_path: Annotated[Path | None, Option("--input", help="Forecast from the end of this file or glob.")] = None,
    params: ReaderOverrides = None,
    future_covariates: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Known covariates of the targets, such as events. Repeatable.")
    ] = None,
    start: Annotated[
        str | None,
        Option(metavar="TIME", help="Exit 2 unless the forecast starts at TIME. Events: assume none until then."),
    ] = None,
    split: Annotated[Literal["test", "validation"] | None, Option(help="Output this split's back-test.")] = None,
    levels: Annotated[
        list[float] | None, Option("--level", metavar="PERCENT", help="Add a central interval, such as 90. Repeatable.")
    ] = None,
    quantiles: Annotated[
        list[str] | None, Option(metavar="0.1,0.5,0.9", help="Add a column for each quantile.")
    ] = None,
    group_by: GroupBy = None,
    resample: Resample = None,
    horizon: Horizon = None,
    samples: Samples = None,
    output: Annotated[
        Path | None, Option("-o", "--output", help="A .csv, .json or .parquet file. Default: CSV on stdout.")
    ] = None,
    plot: Annotated[Path | None, Option(help="Plot the forecast and recent history to a .png, .svg or .pdf.")] = None,
    as_json: AsJson = False,
    trust_code: TrustCode = False,
    runs_dir: RunsDir = None,
) -> None:
    """Forecast the next slots, the next event or event counts."""
    from stcli.config.parsing import parse_overrides
    from stcli.reporting.tables import get_forecast_writer, write_forecast_csv
    from stcli.runs.outputs import check_output_path, list_input_paths
    from stcli.runs.store import load_run

    quantile_levels = _parse_quantiles(quantiles or [])
    write_forecast = get_forecast_writer(output) if output else write_forecast_csv
    if plot:
        from stcli.reporting.figures import check_plot_path

        check_plot_path(plot)
    run = load_run(reference, model=model, data=data, runs_dir=runs_dir, trust_code=trust_code)
    overrides = parse_overrides(params)
    inputs = [run.path, input_path, data, *(future_covariates or ()), *list_input_paths(overrides)]
    if plot:
        check_output_path(plot, inputs, runs_dir)
    if output:
        columns = ("time", "forecast", "actual") if split else ("time", "forecast")
        check_output_path(output, inputs, runs_dir, ("count", "lower", "upper") if horizon else columns)
    log.info(f"Using run {run.id}: {run.record.model} on {run.record.data}")
    options: dict[str, Any] = {"split": split, "start": start, "level": levels, "quantiles": quantile_levels}
    options |= {"group_by": group_by, "resample": resample, "future_covariates": future_covariates}
    with show_progress() as run.progress:
        if plot and run.kind == "events":
            from stcli.reporting.count_plot import plot_counts

            if not horizon or any(map(options.pop, ("split", "resample", "future_covariates"))):
                raise InputError("--plot on events requires --horizon, and takes no --split, --resample or covariates.")
            counts = run.simulate(input_path, overrides, horizon=horizon, samples=samples, **options)
            plot_counts(run, counts, plot, levels or None)
            table = counts.table
        else:
            table = run.predict(input_path, overrides, horizon=horizon, samples=samples, **options)
            if plot:
                _plot_forecast(plot, run, table, input_path, overrides, options)
    if output:
        with write_atomically(output) as temporary_path:
            write_forecast(table, temporary_path)
    if as_json:
        result: dict[str, Any] = {"run": run.id, "path": str(run.path), "name": run.record.name}
        result |= {"model": run.record.model, "data": run.record.data, "output": output and str(output)}
        stream: Any = io.StringIO()
        get_forecast_writer(Path("stdout.json"))(table, stream)
        print(to_json(result | {"forecast": json.loads(stream.getvalue())}), end="")
    elif not output:
        write_forecast_csv(table, sys.stdout)


def _plot_forecast(
    path: Path, run: Run, table: Any, input_path: Path | None, overrides: dict[str, Any], options: dict[str, Any]
) -> None:
    """Plot `table`, the result of `predict` with `options`. Without quantiles, it gets the default interval."""
    from stcli.process import suppress_logging
    from stcli.reporting.forecast_plot import plot_forecast
    from stcli.tasks.settings import DEFAULT_LEVEL

    level = options["level"][0] if options["level"] else None
    if not (level or options["quantiles"]):
        level = DEFAULT_LEVEL
        options = options | {"level": level}
        try:
            with suppress_logging():
                table = run.predict(input_path, overrides, **options)
        except InputError as error:
            log.warning(f"The plot has no interval. {error}")
    plot_forecast(run, table, path, input_path, overrides, level=level)


def _parse_quantiles(arguments: list[str]) -> list[float]:
    try:
        return [float(item) for argument in arguments for item in argument.strip("[], ").split(",")]
    except ValueError as error:
        raise InputError(f"--quantiles takes levels such as 0.1,0.5,0.9, not {' '.join(arguments)}.") from error
