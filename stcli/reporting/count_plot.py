"""The plot of simulated event counts: `predict --horizon --plot`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from stcli.evaluation.counts import compute_count_quantiles
from stcli.evaluation.quantiles import get_interval_levels
from stcli.files import expand_user_path
from stcli.reporting.figures import create_figure, select_renderable_label
from stcli.runs.count_forecast import CountForecast
from stcli.runs.next_event import convert_to_timestamps
from stcli.runs.run import Run
from stcli.tasks.base import format_data_name
from stcli.tasks.settings import DEFAULT_LEVEL

_HISTORY_HORIZONS = 2
_HISTORY_POINT_COUNT = 1000
_PATH_COUNT = 10
_MAX_BIN_COUNT = 40
_MAX_MARK_COUNT = 20


def plot_counts(run: Run, forecast: CountForecast, path: str | Path, levels: Sequence[float] | None = None) -> None:
    """Plot the simulated counts over all sequences: in time after the recent events, at the horizon, and by mark.

    Args:
        run: The run that made the forecast.
        forecast: A result of `run.simulate`.
        path: A .png, .svg, .pdf or .jpg file.
        levels: The percentage of each interval. None: 90.
    """
    levels = sorted(levels or [DEFAULT_LEVEL], reverse=True)
    events = forecast.events
    width_ratios = (5, 3) if events.mark_names is None else (5, 3, 3)
    with create_figure(expand_user_path(path), 14, 5) as figure:
        model = select_renderable_label([run.record.model, "The model"], 32)
        data = format_data_name(
            select_renderable_label([run.record.data, "the data"], 32), run.record.targets["synthetic"]
        )
        scope = f", summed over {len(events.ids):,} sequences" if len(events.ids) > 1 else ""
        figure.suptitle(f"{model} on {data}: {len(forecast.mark_counts):,} simulations{scope}", weight="bold")
        axes = figure.subplots(1, len(width_ratios), width_ratios=width_ratios)
        _draw_cumulative_counts(axes[0], forecast, levels, run.config.reading.get("timezone"))
        _draw_histogram(axes[1], forecast.mark_counts.sum(1), levels[0])
        if events.mark_names is not None:
            _draw_marks(axes[2], forecast.mark_counts, events.mark_names, levels[0])


def _compute_bounds(counts: np.ndarray, level: float) -> np.ndarray:
    """Return the lower and the upper bound of `counts` (sample, ...)."""
    return compute_count_quantiles(counts[None], list(get_interval_levels(level)))[:, 0]


def _draw_cumulative_counts(axes: Axes, forecast: CountForecast, levels: Sequence[float], timezone: str | None) -> None:
    """Draw the count since the start, which is negative before it, so that the past rate is the slope there."""
    events = forecast.events
    offsets = np.sort(events.times - forecast.starts[events.sequence])
    past = np.linspace(max(-_HISTORY_HORIZONS * forecast.horizon, offsets[0]), 0, _HISTORY_POINT_COUNT)
    past_counts = np.searchsorted(offsets, past, side="right") - len(offsets)
    counts = np.pad(forecast.cumulative_counts, ((0, 0), (1, 0)))
    future = np.linspace(0, forecast.horizon, counts.shape[1])
    unit = f" ({events.unit})" if events.unit else ""
    if np.ptp(forecast.starts):
        axes.set_xlabel(f"Time since each sequence's last event{unit}")
    else:
        past, future = (convert_to_timestamps(events, forecast.starts[0] + times, timezone) for times in (past, future))
        axes.set_xlabel("" if events.reference_time else f"Time{unit}")
    axes.step(past, past_counts, where="post", color="0.15", linewidth=1.2, label="Actual")
    axes.plot(future, counts.mean(0), color="C0", linewidth=2, label="Expected", zorder=3)
    for level in levels:
        bounds = _compute_bounds(counts, level)
        axes.fill_between(future, *bounds, color="C0", alpha=0.2, linewidth=0, label=f"{level:g}% interval")
    limits = axes.get_ylim()  # an extreme path must not set them
    axes.plot(future, counts[:_PATH_COUNT].T, color="0.4", linewidth=0.5, alpha=0.6)[0].set_label("Sample paths")
    axes.axvline(future[0], color="0.8", linewidth=1, zorder=0)
    axes.set(title="Cumulative count", ylabel="Events since the start", ylim=limits)
    axes.yaxis.set_major_locator(MaxNLocator(8, integer=True))
    axes.legend(frameon=False, loc="upper left")


def _draw_histogram(axes: Axes, totals: np.ndarray, level: float) -> None:
    """Draw bins that hold equally many integers. The last also holds the upper tail."""
    lower, upper = _compute_bounds(totals, level)
    maximum = max(_compute_bounds(totals, 98)[1], upper, int(totals.mean()) + 1)
    width = 1 + (maximum - totals.min()) // _MAX_BIN_COUNT
    edges = np.arange(totals.min(), maximum + width + 1, width) - 0.5
    axes.axvspan(
        lower - 0.5, upper + 0.5, color="C0", alpha=0.15, linewidth=0, label=f"{level:g}%: {lower:,} to {upper:,}"
    )
    axes.hist(np.minimum(totals, maximum), edges.tolist(), weights=np.full(len(totals), 1 / len(totals)), color="0.55")
    axes.axvline(totals.mean(), color="C0", linewidth=2, label=f"Expected: {totals.mean():,.1f}")
    suffix = f" (the last bin reaches {totals.max():,})" if totals.max() > edges[-1] else ""
    axes.set(title="Count at the horizon", xlabel=f"Events{suffix}", ylabel="Fraction of the simulations")
    axes.margins(y=0.2)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.legend(loc="upper right", edgecolor="none", framealpha=0.9)


def _draw_marks(axes: Axes, mark_counts: np.ndarray, names: np.ndarray, level: float) -> None:
    means = mark_counts.mean(0)
    order = np.argsort(-means, kind="stable")[:_MAX_MARK_COUNT]
    positions = np.arange(len(order))
    axes.hlines(positions, *_compute_bounds(mark_counts[:, order], level), color="C0", alpha=0.4, linewidth=6)
    axes.plot(means[order], positions, "o", color="C0", markersize=4)
    axes.set_yticks(positions, [select_renderable_label([names[index], f"mark {index + 1}"]) for index in order])
    title = "By mark" if len(order) == len(names) else f"The {len(order)} largest of {len(names):,} marks"
    axes.set(title=title, xlabel=f"Expected events and {level:g}% interval", ylim=(len(order) - 0.5, -0.5))
    axes.grid(axis="y", color="0.92")
