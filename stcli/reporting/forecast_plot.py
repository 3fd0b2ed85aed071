"""The plot of an issued forecast of a series: `predict --plot` and `evaluate --forecast --plot`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from stcli.data.series import Nodes
from stcli.evaluation.external.issued import IssuedForecast
from stcli.files import expand_user_path
from stcli.process import suppress_logging
from stcli.reporting.figures import create_figure, get_node_label, select_renderable_label
from stcli.reporting.summaries import format_totals
from stcli.runs.issued import LocatedForecast
from stcli.runs.run import Run
from stcli.tasks.base import format_data_name

_MAX_PANELS = 6
_MIN_HISTORY_STEPS = 14
_HISTORY_HORIZONS = 3
"""The history is at least this many times as long as the forecast."""
_MIN_OBSERVED_FRACTION = 0.9
"""A total is not drawn if it has fewer of the forecast's targets than this, as it would look like a drop."""
_MAX_MARKED_POINTS = 40


def plot_forecast(
    run: Run,
    forecast: str | Path | pd.DataFrame,
    path: str | Path,
    input: str | Path | pd.DataFrame | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    level: float | None = None,
) -> None:
    """Plot the six largest nodes or totals of a forecast, with their recent values and those of a week earlier.

    Args:
        run: The run that issued the forecast.
        forecast: A result of `run.predict`, or its file. Of several origins, the last is drawn.
        path: A .png, .svg, .pdf or .jpg file.
        input: The data that the forecast followed, or the actual values that have arrived since. None: the run's.
        overrides: Reader keys for `input`.
        level: The percentage of the columns `lower` and `upper`, for the legend.
    """
    with suppress_logging():  # predicting or scoring logs the same messages
        located = LocatedForecast.read(run, forecast, input, overrides or {}, None)
    aggregation = located.aggregation
    rows = located.issued.rows.assign(group=located.groups).reset_index(drop=True)
    origins = rows["slot"] - rows["step"] * aggregation.period
    rows = rows[origins == origins.max()].sort_values("slot")
    magnitudes = rows["forecast"].abs().groupby([rows["group"], rows["channel"]]).mean()
    panels = magnitudes.nlargest(_MAX_PANELS).index
    bands = _list_bands(located.issued, level)
    nodes = Nodes.from_ids(aggregation.group_ids) if aggregation.group_by else located.run.context.nodes

    column_count = 1 if len(panels) < 4 else 2
    row_count = -(-len(panels) // column_count)
    with create_figure(expand_user_path(path), 13, 2 + 2.3 * row_count) as figure:
        figure.suptitle(_format_title(located, int(origins.max()), len(panels), len(magnitudes)), weight="bold")
        for number, (group, channel) in enumerate(panels, 1):
            axes = figure.add_subplot(row_count, column_count, number)
            _draw_panel(axes, located, rows[(rows["group"] == group) & (rows["channel"] == channel)], bands)
            suffix = f", channel {channel}" if located.series.values.shape[2] > 1 else ""
            axes.set_title(get_node_label(nodes, group) + suffix, loc="left")
        handles, labels = figure.axes[0].get_legend_handles_labels()
        figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), frameon=False)


def _format_title(located: LocatedForecast, origin: int, panel_count: int, series_count: int) -> str:
    record = located.run.record
    aggregation = located.aggregation
    data = format_data_name(select_renderable_label([record.data, "the data"], 32), record.targets["synthetic"])
    title = f"{select_renderable_label([record.model, 'The model'], 32)} on {data}"
    if aggregation.group_by or aggregation.resample:
        title += f", {select_renderable_label([format_totals(**aggregation.to_dict()), 'totals'], 40)}"
    title += f", from {aggregation.clock.format_timestamp(origin)}"
    return f"{title}: the {panel_count} largest of {series_count:,}" if panel_count < series_count else title


def _list_bands(issued: IssuedForecast, level: float | None) -> dict[str, np.ndarray]:
    """Return the (row, 2) bounds of each band by its label, from the outermost quantiles inward."""
    if issued.bounds is not None:
        return {f"{level:g}% interval" if level else "Interval": issued.bounds}
    levels = list(issued.quantiles)
    return {
        f"Quantiles {low:g} to {high:g}": np.c_[issued.quantiles[low], issued.quantiles[high]]
        for low, high in zip(levels[: len(levels) // 2], reversed(levels), strict=False)
    }


def _draw_panel(axes: Axes, located: LocatedForecast, rows: pd.DataFrame, bands: dict[str, np.ndarray]) -> None:
    """Draw the `rows` of one node or group and one channel."""
    aggregation = located.aggregation
    clock = aggregation.clock
    period = aggregation.period
    steps = ((rows["slot"] - rows["slot"].iloc[0]) // period).to_numpy()
    step_count = steps[-1] + 1
    history_length = max(_MIN_HISTORY_STEPS, _HISTORY_HORIZONS * step_count, clock.slots_per_day // period)
    slots = rows["slot"].iloc[0] + period * np.arange(-history_length, step_count)
    times = clock.get_times(slots)
    # A NaN breaks each line where the data has no slots, such as at night.
    breaks = 1 + np.flatnonzero(np.diff(times) > np.diff(times).min())
    times = np.insert(times, breaks, times[breaks])
    min_count = _MIN_OBSERVED_FRACTION * np.min(rows.get("target_count", 1))

    def get_observations(lag: int) -> np.ndarray:
        sums, counts = aggregation.sum_observations(located.series, slots - lag)
        values = np.where(counts >= min_count, sums, np.nan)[:, rows["group"].iloc[0], rows["channel"].iloc[0]]
        return np.insert(values, breaks, np.nan)

    def align_rows(values: Any) -> np.ndarray:
        aligned = np.full(len(slots), np.nan)
        aligned[history_length + steps] = values
        return np.insert(aligned, breaks, np.nan)

    style: dict[str, Any] = {"marker": "o", "markersize": 3} if len(slots) <= _MAX_MARKED_POINTS else {}
    week_length = clock.days_per_week * clock.slots_per_day
    axes.plot(times, get_observations(0), color="0.15", linewidth=1.2, label="Actual", zorder=3, **style)
    axes.plot(times, get_observations(week_length), "--", color="C1", linewidth=1, label="A week earlier", **style)
    marker = "o" if style or len(rows) == 1 else ""
    axes.plot(
        times, align_rows(rows["forecast"]), color="C0", linewidth=2, marker=marker, markersize=5, label="Forecast"
    )
    for index, (label, bounds) in enumerate(bands.items()):
        lower, upper = (align_rows(side) for side in bounds[rows.index].T)
        band_style: dict[str, Any] = {"color": "C0", "alpha": 0.2 + 0.3 * index / len(bands), "label": label}
        if len(rows) == 1:
            axes.vlines(times, lower, upper, linewidth=12, **band_style)
        else:
            axes.fill_between(times, lower, upper, linewidth=0, **band_style)
    axes.ticklabel_format(axis="y", style="plain", useOffset=False)
    axes.grid(axis="y", color="0.92")
