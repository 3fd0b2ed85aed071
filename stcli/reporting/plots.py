"""Plots of a dataset (`inspect --plot`), of a run (`evaluate --plot`) and of a ranking (the HTML page)."""

import calendar
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import PowerNorm
from matplotlib.dates import date2num
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from stcli.benchmarking.ranking import HIGHLIGHTED_VERDICTS, Ranking, RankingRow
from stcli.data.arrays import compute_nanmean
from stcli.data.events import EventSequences
from stcli.data.series import Nodes, TimeSeries
from stcli.data.time_index import DAY_MINUTES
from stcli.evaluation.breakdown import score_by
from stcli.files import read_json
from stcli.preprocessing.seasonality import reshape_by_day
from stcli.reporting.figures import PlotTarget, create_figure, get_node_label, select_renderable_label
from stcli.reporting.result_tables import format_model_name
from stcli.reporting.summaries import format_totals
from stcli.runs import record as layout
from stcli.runs.events import EventRun
from stcli.runs.run import Run
from stcli.runs.series import SeriesRun
from stcli.tasks.base import Split, format_data_name
from stcli.tasks.events import EventForecast
from stcli.tasks.forecasts import SeriesForecast

if TYPE_CHECKING:
    from stcli.runs.inspection import Inspection

_MAX_HEAT_MAP_COLUMNS = 2400
_MAX_NODE_LABELS = 36
_MAX_EDGES = 20_000
_MAX_FORECAST_SLOTS = 600
_MAX_BARS = 20
_MAX_HAZARD_EVENTS = 60
_HAZARD_POINTS_PER_EVENT = 40
_MAX_SCATTER_POINTS = 3000
_MAX_RANKING_ROWS = 30


def _draw_node_map(axes: Axes, series: TimeSeries, values: np.ndarray, label: str, colormap: str) -> np.ndarray:
    """Draw the nodes, colored by `values`, by coordinates, by grid cell or on a circle. Return their (x, y)."""
    points = series.nodes.coordinates[:, ::-1]
    has_coordinates = ~np.isnan(points).any(1)
    if has_coordinates.any():
        axes.set(xlabel="Longitude", ylabel="Latitude", title="Nodes")
        axes.set_aspect(1 / np.cos(np.radians(points[has_coordinates, 1].mean())), "datalim")
        axes.ticklabel_format(useOffset=False)
        axes.locator_params(nbins=5)
    else:
        angles = np.linspace(0, 2 * np.pi, len(points), endpoint=False)
        points = series.grid.places[:, ::-1] * (1, -1) if series.grid else np.c_[np.sin(angles), np.cos(angles)]
        axes.set_title("Cells" if series.grid else "Nodes (no coordinates)")
        axes.set_aspect("equal", "datalim")
        axes.set_axis_off()
    colors = matplotlib.colormaps[colormap].with_extremes(bad="0.8")
    size = min(70, 6000 / len(points))
    order = np.argsort(np.nan_to_num(values, nan=-np.inf))  # draw the highest values last
    x, y = points[order].T
    markers = axes.scatter(x, y, s=size, c=values[order], cmap=colors, plotnonfinite=True, zorder=2)
    axes.figure.colorbar(markers, location="bottom", label=label)
    return points


def plot_data(inspection: Inspection, path: Path) -> None:
    """Plot a map, a heat map and the weekly profile of a series, or histograms of events."""
    data = inspection.data
    with create_figure(path, 14, 4.5 if isinstance(data, EventSequences) else 9) as figure:
        name = select_renderable_label([data.name, "Dataset"])
        figure.suptitle(format_data_name(name, data.synthetic), weight="bold")
        if isinstance(data, EventSequences):
            _draw_event_histograms(data, *figure.subplots(1, 2))
            return
        axes = figure.subplot_mosaic("mhh;mww", height_ratios=(2, 1))
        _draw_graph(axes["m"], data, inspection.graphs)
        _draw_heat_map(axes["h"], data)
        _draw_weekly_profile(axes["w"], data)


def _draw_graph(axes: Axes, series: TimeSeries, graphs: dict[str, np.ndarray]) -> None:
    points = _draw_node_map(axes, series, compute_nanmean(series.values, (0, 2)), "Mean per slot", "viridis")
    name, adjacency = next(iter(graphs.items()))
    edges = np.argwhere(np.triu(adjacency | adjacency.T))
    edges = edges[:: 1 + len(edges) // _MAX_EDGES]
    opacity = min(0.6, 12 / np.sqrt(len(edges) + 1))
    axes.add_collection(LineCollection(list(points[edges]), colors="0.4", linewidths=0.6, alpha=opacity, zorder=1))
    axes.set_title(f"{axes.get_title()}, with the {name} graph")


def _draw_heat_map(axes: Axes, series: TimeSeries) -> None:
    is_long = len(series) > _MAX_HEAT_MAP_COLUMNS
    values = compute_nanmean(reshape_by_day(series, 0), (1, 3)) if is_long else compute_nanmean(series.values, 2)
    start, end = date2num(series.clock.get_times([0, len(series)]))
    low, high = (0, 1) if np.isnan(values).all() else np.nanpercentile(values, [0, 99.5])
    colors = matplotlib.colormaps["viridis"].with_extremes(bad="0.85")
    extent = (start, end, len(series.nodes) - 0.5, -0.5)
    norm = PowerNorm(0.6, low, high)
    image = axes.imshow(values.T, colors, norm, aspect="auto", interpolation="nearest", extent=extent)
    axes.xaxis_date()
    indices = range(0, len(series.nodes), 1 + len(series.nodes) // _MAX_NODE_LABELS)
    axes.set_yticks(indices, [get_node_label(series.nodes, index) for index in indices], fontsize=7)
    axes.figure.colorbar(image, label="Daily mean" if is_long and series.clock.slots_per_day > 1 else "Value", pad=0.01)
    axes.set_title("Values by time and node (gray: missing)")


def _draw_weekly_profile(axes: Axes, series: TimeSeries) -> None:
    clock = series.clock
    daily_values = compute_nanmean(reshape_by_day(series, 0), axis=(2, 3))
    weekdays = clock.get_weekdays(np.arange(len(daily_values)) * clock.slots_per_day)
    day_fractions = (clock.day_start + (np.arange(clock.slots_per_day) + 0.5) * clock.slot_minutes) / DAY_MINUTES
    means = np.stack([compute_nanmean(daily_values[weekdays == day], axis=0) for day in range(7)])
    times = np.arange(7)[:, None] + day_fractions
    covers_whole_day = clock.slots_per_day * clock.slot_minutes >= DAY_MINUTES
    lines = (times.ravel(), means.ravel()) if covers_whole_day else (times.T, means.T)
    axes.plot(*lines, "o-" if clock.slots_per_day < 4 else "-", color="C0")
    axes.set_xticks(range(8), [""] * 8)
    axes.set_xticks(np.arange(7) + 0.5, list(calendar.day_abbr), minor=True)
    axes.tick_params("x", which="minor", length=0)
    axes.grid(axis="x", color="0.9")
    axes.set(title="Weekly profile", ylabel="Mean over nodes and weeks", xlim=(0, max(7, times.max())))


def _draw_event_histograms(events: EventSequences, time_axes: Axes, interval_axes: Axes) -> None:
    unit = f" ({events.unit})" if events.unit else ""
    time_axes.hist(events.get_timestamps(np.arange(len(events))), 100)
    time_axes.set(title="Events over time", ylabel="Count", xlabel="" if events.reference_time else f"Time{unit}")
    interval_axes.hist(np.log10(events.inter_event_times[events.inter_event_times > 0]), 60)
    interval_axes.set(title="Inter-event times", ylabel="Count", xlabel=f"log10 of the inter-event time{unit}")


def plot_run(
    target: PlotTarget, run: Run, split: Split, threshold: float | None, metric: str, load_model: bool = False
) -> None:
    """Plot a run, with the errors of its nodes in `metric`. Without `load_model`, plot only stored values."""
    history = read_json(run.path / layout.HISTORY_FILE)
    with create_figure(target, 14, 8) as figure:
        model = select_renderable_label([run.record.model, "the model"], 48)
        data = select_renderable_label([run.record.data, "the data"], 48)
        dataset = format_data_name(data, run.record.targets["synthetic"])
        if isinstance(run, SeriesRun) and run.aggregation:
            dataset += f", {select_renderable_label([format_totals(**run.aggregation.to_dict()), 'totals'], 40)}"
        figure.suptitle(f"{model} on {dataset}, {split} split", weight="bold")
        extra_panels = ["learning"] if history else []
        if isinstance(run, EventRun):
            axes = _draw_event_run(figure, run, split, extra_panels, load_model)
        else:
            assert isinstance(run, SeriesRun)
            axes = _draw_series_run(figure, run, split, threshold, metric, extra_panels)
        if history:
            _draw_learning_curve(axes["learning"], history)


def _draw_series_run(
    figure: Figure, run: SeriesRun, split: Split, threshold: float | None, metric: str, extra_panels: list[str]
) -> dict[str, Axes]:
    forecasts = run.load_forecast(split)
    breakdowns = {"hour": "Hour of the day"} | ({"step": "Step"} if forecasts.values.shape[1] > 1 else {})
    bottom_row = [*breakdowns, *extra_panels]
    left, right = np.ravel(figure.subfigures(1, 2, squeeze=False, width_ratios=(5, 2)))
    axes = left.subplot_mosaic([["all"] * len(bottom_row), ["worst"] * len(bottom_row), bottom_row])
    errors = np.array([row[metric] for row in score_by(forecasts, "node", threshold)], float)
    has_run_nodes = not (run.is_external or (run.aggregation and run.aggregation.group_by))
    nodes = run.context.nodes if has_run_nodes else Nodes.from_ids(forecasts.node_ids)
    worst = int(np.nanargmax(errors))
    _draw_forecasts(axes["all"], forecasts, np.s_[:], "Mean over nodes")
    _draw_forecasts(axes["worst"], forecasts, np.s_[worst : worst + 1], f"Worst node: {get_node_label(nodes, worst)}")
    for by, label in breakdowns.items():
        rows = score_by(forecasts, by, threshold)
        for name in ("rmse", "mae"):
            scores = np.array([row[name] for row in rows], float)
            axes[by].plot([row[by] for row in rows], scores, "o-", markersize=3, label=name.upper())
        axes[by].set(title=f"Error by {by}", xlabel=label, ylim=(0, None))
        axes[by].xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    axes["hour"].legend(frameon=False)
    node_axes = right.subplots()
    if np.isfinite(nodes.coordinates).any() or (has_run_nodes and run.context.grid):
        _draw_node_map(node_axes, run.context, errors, metric.upper(), "plasma_r")
        node_axes.set_title("Error by node")
    else:
        order = np.argsort(-errors)[:_MAX_BARS]
        node_axes.barh(range(len(order)), errors[order], tick_label=[get_node_label(nodes, index) for index in order])
        limits = (max(len(order), 6) - 0.5, -0.5)
        node_axes.set(title="Nodes with the largest error", xlabel=metric.upper(), ylim=limits)
    return axes


def _draw_forecasts(axes: Axes, forecasts: SeriesForecast, nodes: slice, title: str) -> None:
    """Draw the forecasts of the first and the last step, and the actual values of all their targets."""
    origins = np.s_[-_MAX_FORECAST_SLOTS:]
    times = forecasts.times[origins]
    actual = forecasts.actual[origins, :, nodes]
    values = np.where(np.isnan(actual), np.nan, forecasts.values[origins, :, nodes])
    horizon = times.shape[1]
    target_times, first_indices = np.unique(times, return_index=True)
    _draw_node_mean(axes, target_times, actual[np.unravel_index(first_indices, times.shape)], "Actual", "0.15")
    _draw_node_mean(axes, times[:, 0], values[:, 0], "Forecast" if horizon == 1 else "Step 1", "C0")
    if horizon > 1:
        _draw_node_mean(axes, times[:, -1], values[:, -1], f"Step {horizon}", "C1")
    axes.set_title(f"{title}, last {len(times)} slots" if len(times) < len(forecasts.times) else title, loc="left")
    axes.legend(frameon=False, ncols=3, loc="lower right", bbox_to_anchor=(1, 0.97))


def _draw_node_mean(axes: Axes, times: np.ndarray, values: np.ndarray, label: str, color: str) -> None:
    """Draw the mean of the observed `values` (time, node, channel). The line breaks where slots are skipped."""
    steps = np.diff(times)
    breaks = 1 + np.flatnonzero(steps > np.sort(steps)[:1])
    means = np.insert(compute_nanmean(values, (1, 2)), breaks, np.nan)
    style = "o-" if len(times) < 30 else "-"
    axes.plot(np.insert(times, breaks, times[breaks]), means, style, color=color, linewidth=1.1, label=label)


def _draw_learning_curve(axes: Axes, history: list[dict[str, float | None]]) -> None:
    """Draw the training loss and the validation score on separate axes, because their units differ."""
    epochs = np.array([row["epoch"] for row in history], float)
    curves = [(axes, "loss", "Training loss", "C0"), (axes.twinx(), "validation", "Validation score", "C1")]
    for curve_axes, key, label, color in curves:
        curve_axes.plot(epochs, np.array([row[key] for row in history], float), "o-", color=color, markersize=3)
        curve_axes.set_ylabel(label, color=color)
        curve_axes.spines.right.set_visible(True)
    axes.set(title="Learning curve", xlabel="Epoch")
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))


def _draw_event_run(
    figure: Figure, run: EventRun, split: Split, extra_panels: list[str], load_model: bool
) -> dict[str, Axes]:
    """Draw the panels of an event run. External predictions have no hazard, so they get only the scatter plot."""
    forecasts = run.load_forecast(split)
    unit = run.config.reading["time_unit"]
    unit_suffix = f" ({unit})" if unit else ""
    bottom_row = ["scatter", "fit", *extra_panels]
    mosaic: list[Any] = [["scatter"]] if run.is_external else [["hazard"] * len(bottom_row), bottom_row]
    axes = figure.subplot_mosaic(mosaic)
    _draw_inter_event_times(axes["scatter"], forecasts, unit_suffix)
    if not run.is_external:
        _draw_hazard(axes["hazard"], run, split, forecasts, load_model)
        axes["hazard"].set_xlabel(f"Time{unit_suffix}")
        _draw_goodness_of_fit(axes["fit"], forecasts)
    return axes


def _draw_hazard(axes: Axes, run: EventRun, split: Split, forecasts: EventForecast, load_model: bool) -> None:
    """Draw the hazard over the last consecutive events of one sequence."""
    sequence_starts = np.flatnonzero(np.diff(forecasts.origins) != 1) + 1
    start = max(len(forecasts.origins) - _MAX_HAZARD_EVENTS, *sequence_starts, 0)
    durations = forecasts.actual[start:]
    times = np.r_[0, durations.cumsum()]
    positive = np.flatnonzero(durations > 0)
    if load_model and len(positive):
        elapsed = durations[positive, None] * np.linspace(0.05, 1, _HAZARD_POINTS_PER_EVENT) ** 2
        hazards = run.compute_hazards(forecasts.origins[start:][positive], elapsed, split)
        axes.plot((times[positive, None] + elapsed).ravel(), hazards.ravel(), linewidth=1.1, label="Hazard")
    else:
        means = forecasts.cumulative_hazard[start:][positive] / durations[positive]
        axes.hlines(means, times[positive], times[positive + 1], label="Mean hazard between events")
    event_hazards = np.exp(forecasts.log_density + forecasts.cumulative_hazard)[start:]
    axes.plot(times[1:], event_hazards, "o", color="C1", markersize=3, label="Hazard at the event")
    axes.plot(times, np.full(len(times), 0.02), "|", color="0.15", transform=axes.get_xaxis_transform(), label="Event")
    axes.set(ylabel="Event rate", yscale="log")
    low, high = axes.get_ylim()
    axes.set_ylim(low / 1.3, high * 1.1)  # fits the event markers, and hides the rounding noise of a constant hazard
    axes.set_title(f"Hazard over the last {len(durations)} events", loc="left")
    axes.legend(frameon=False, ncols=3, loc="lower right", bbox_to_anchor=(1, 0.98))


def _draw_inter_event_times(axes: Axes, forecasts: EventForecast, unit_suffix: str) -> None:
    indices = np.flatnonzero((forecasts.actual > 0) & (forecasts.values > 0))[-_MAX_SCATTER_POINTS:]
    axes.set(title="Inter-event times", xlabel=f"Median forecast{unit_suffix}", ylabel=f"Actual{unit_suffix}")
    if len(indices):
        median = forecasts.values[indices]
        actual = forecasts.actual[indices]
        axes.loglog(median, actual, ".", markersize=3, alpha=min(1, 20 / np.sqrt(len(indices))))
        limits = [min(median.min(), np.median(actual) / 4), max(median.max(), np.median(actual) * 4)]
        axes.plot(limits, limits, color="0.15", linewidth=1)


def _draw_goodness_of_fit(axes: Axes, forecasts: EventForecast) -> None:
    """Draw the deviation from uniformity of the forecast CDF at the actual times. The true model has none."""
    probabilities = np.sort(-np.expm1(-forecasts.cumulative_hazard))
    empirical_cdf = (np.arange(len(probabilities)) + 0.5) / len(probabilities)
    critical_value = 1.358 / np.sqrt(len(probabilities))
    axes.axhspan(-critical_value, critical_value, color="0.9", label="95% band of the true model")
    axes.plot(probabilities, empirical_cdf - probabilities, linewidth=1.1)
    axes.set(title="Goodness of fit by time rescaling", xlabel="Quantile level", ylabel="Empirical CDF minus level")
    axes.margins(y=0.25)
    axes.legend(frameon=False, loc="upper right")


def format_row_label(row: RankingRow) -> str:
    """Return the row's model, followed by its run name or its distinguishing settings."""
    detail = row.group.name or row.values["settings"]
    model = format_model_name(row.values)
    return f"{model} ({detail})" if detail else model


def plot_ranking(target: PlotTarget, ranking: Ranking, rows: Sequence[RankingRow]) -> None:
    """Plot the scores of `rows`, and the scores against the run time."""
    metric = ranking.metrics[0]
    rows = [row for row in rows if row.values[metric] is not None][:_MAX_RANKING_ROWS]
    step_label = rows[0].values.get("steps") if rows else None
    metric_label = f"{metric.upper()}, {step_label}" if step_label else metric.upper()
    with create_figure(target, 12, max(3.2, 1.2 + 0.25 * len(rows))) as figure:
        score_axes, time_axes = figure.subplots(1, 2)
        labels = []
        for index, row in enumerate(rows):
            values = row.values
            color = "C0" if values["verdict"] in HIGHLIGHTED_VERDICTS else "0.45"
            score_axes.errorbar(values[metric], index, xerr=values[f"{metric}_ci"], fmt="o", color=color, capsize=3)
            label = select_renderable_label([format_row_label(row), row.group.model, values["run"]], 36)
            labels.append(f"{values['rank']}. {label}")
            if values["seconds"]:
                point = (values["seconds"], values[metric])
                time_axes.plot(*point, "o", color=color)
                time_axes.annotate(values["rank"], point, (5, 2), textcoords="offset points", fontsize=9)
        score_axes.set_yticks(range(len(rows)), labels)
        score_axes.set(title="Scores (blue: best and ties)", xlabel=metric_label, ylim=(len(rows) - 0.5, -0.5))
        score_axes.grid(axis="y", color="0.92")
        time_axes.margins(0.1)
        if time_axes.lines and time_axes.dataLim.x1 > 10 * time_axes.dataLim.x0:
            time_axes.set_xscale("log")
        time_axes.set(title="Score against run time, labeled by rank", xlabel="Seconds per run", ylabel=metric_label)
