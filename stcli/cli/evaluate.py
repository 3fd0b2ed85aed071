"""`stcli evaluate`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from stcli.cli import common
from stcli.errors import InputError
from stcli.files import to_json


def evaluate(
    reference: common.RunReference = None,
    model: common.ModelFilter = None,
    data: common.DataFilter = None,
    params: common.ScoringOverrides = None,
    predictions: Annotated[
        Path | None,
        Option(help="Score and store a table, .npy or .npz of forecasts of -d. -p sets data keys; -m is the label."),
    ] = None,
    name: Annotated[str | None, Option(help="With --predictions: the name of the new run.")] = None,
    seed: Annotated[
        int | None, Option(help="With --predictions: the tool's seed. Seeds of one -m label share a row in compare.")
    ] = None,
    forecast: Annotated[
        Path | None, Option(help="Score this output of predict, or a glob of them, against --input.")
    ] = None,
    input_path: Annotated[Path | None, Option("--input", help="With --forecast: the actual values.")] = None,
    split: Annotated[Literal["test", "validation"], Option(help="The split to score.")] = "test",
    by: Annotated[
        Literal["step", "node", "hour", "day", "fold"] | None, Option(help="Group the scores. Events take day or fold.")
    ] = None,
    level: Annotated[
        float | None,
        Option(metavar="PERCENT", help="Interval level to score for a series or counts; 0 for none. Default: 90."),
    ] = None,
    group_by: common.GroupBy = None,
    resample: common.Resample = None,
    horizon: common.Horizon = None,
    samples: common.Samples = None,
    plot: Annotated[Path | None, Option(help="Plot forecasts and errors to a .png, .svg or .pdf.")] = None,
    fail_above: Annotated[
        list[str] | None,
        Option(metavar="METRIC:VALUE", help="Exit 3 above this limit, such as rmse:150 or mape:10%. Repeatable."),
    ] = None,
    fail_below: Annotated[
        list[str] | None,
        Option(metavar="METRIC:VALUE", help="Exit 3 below this limit, such as coverage:85%. Repeatable."),
    ] = None,
    as_json: common.AsJson = False,
    trust_code: common.TrustCode = False,
    runs_dir: common.RunsDir = None,
) -> None:
    """Score a run, an issued forecast, or external forecasts."""
    from stcli.config.parsing import parse_overrides
    from stcli.reporting.summaries import format_issued_scores, format_scores
    from stcli.runs.outputs import check_output_path, list_input_paths
    from stcli.runs.store import load_run

    overrides = parse_overrides(params)
    limits = []
    if fail_above or fail_below:
        from stcli.benchmarking import gates

        limits = gates.parse_limits("above", fail_above or ()) + gates.parse_limits("below", fail_below or ())
    if plot:
        from stcli.reporting.figures import check_plot_path

        check_plot_path(plot)
    if predictions and (reference or not data or split != "test"):
        raise InputError("--predictions is scored on the test split of -d DATA. It takes no RUN or --split.")
    if predictions and (forecast or group_by or resample):
        raise InputError("--predictions takes no --forecast, --group-by or --resample.")
    if bool(forecast) != bool(input_path) or (forecast and split != "test"):
        raise InputError("--forecast FILE and --input ACTUALS require each other, and take no --split.")
    if (predictions or forecast) and (horizon or samples):
        raise InputError("--horizon and --samples simulate a run's model, so they take no --predictions or --forecast.")
    if name and not predictions:
        raise InputError("--name requires --predictions. To select a run by name, pass the name as RUN.")
    if seed is not None and not (predictions and model):
        raise InputError("--seed requires --predictions and -m LABEL, the label that the tool's seeds share.")
    if plot:
        data_paths = list_input_paths(overrides, data if predictions else None)
        check_output_path(plot, [reference, predictions, forecast, input_path, *data_paths], runs_dir)
    options: dict[str, Any] = {"by": by, "level": level, "group_by": group_by, "resample": resample}
    with common.show_progress() as progress:
        if predictions:
            from stcli.runs.external import score_predictions

            run = score_predictions(
                predictions, data, overrides, model=model, name=name, seed=seed, level=level or None,
                runs_dir=runs_dir, progress=progress,
            )  # fmt: skip
            result: dict[str, Any] = run.evaluate(by=by, level=level) | {"baselines": run.record.baselines}
        elif forecast and input_path:
            from stcli.runs.issued import score_forecast

            run = load_run(reference, model=model, data=data, runs_dir=runs_dir)
            result = score_forecast(run, forecast, input_path, overrides, **options)
        else:
            run = load_run(reference, model=model, data=data, runs_dir=runs_dir, trust_code=trust_code)
            if limits:
                gates.check_runs_are_current([run], [reference] if reference else [], runs_dir)
            run.progress = progress
            result = run.evaluate(overrides, split=split, horizon=horizon, samples=samples, **options)
    outcomes = gates.compare_with_limits(result, limits) if limits else []
    result["gates"] = [outcome.to_dict() for outcome in outcomes]
    format_text = format_issued_scores if forecast else format_scores
    print((to_json if as_json else format_text)(result), end="")
    if plot and forecast:
        from stcli.reporting.forecast_plot import plot_forecast

        overrides.pop("metric_threshold", None)
        plot_forecast(run, forecast, plot, input_path, overrides, level=level)
    elif plot:
        from stcli.reporting.plots import plot_run

        threshold = result["task_settings"].get("metric_threshold")
        view = run.select_totals(group_by, resample, overrides)[0]
        plot_run(plot, view, split, threshold, run.record.ranking_metric, load_model=True)
    if outcomes:
        gates.check_outcomes(outcomes)
