"""Score a forecast that `predict` issued, once its actual values have arrived."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from stcli.data.series import TimeSeries, get_indices
from stcli.errors import InputError, format_truncated_list
from stcli.evaluation.breakdown import Breakdown, get_time_labels
from stcli.evaluation.external.issued import IssuedForecast, RowForecast
from stcli.evaluation.quantiles import add_scored_quantiles, get_interval_levels
from stcli.evaluation.totals import Aggregation
from stcli.metrics.base import MetricSet
from stcli.metrics.registry import COVERAGE, METRICS, WIDTH
from stcli.runs.run import Run, check_level
from stcli.runs.series import SeriesRun
from stcli.tasks.base import Forecast
from stcli.tasks.settings import DEFAULT_LEVEL

_INTERVAL_METRICS = MetricSet({"coverage": COVERAGE, "width": WIDTH})

log = logging.getLogger(__name__)


class LocatedForecast(NamedTuple):
    """An issued forecast, and the observations in the same terms."""

    run: SeriesRun
    issued: IssuedForecast
    aggregation: Aggregation
    """What the rows sum; for a forecast of nodes, nothing."""
    groups: np.ndarray
    """(row,): indices into the `group_ids` of `aggregation`."""
    series: TimeSeries

    @classmethod
    def read(cls, run: Run, forecast: Any, input: Any, overrides: Mapping[str, Any], group_by: str | None) -> Self:
        """Read `forecast` and `input` as the output and the input of `run`. Without `input`, use the run's data."""
        if not isinstance(run, SeriesRun) or run.is_external:
            raise InputError(
                f"Only a model's forecast of a series can be scored or plotted, and run {run.id} has none."
            )
        issued = IssuedForecast.read(forecast, run.context, group_by)
        aggregation = run.make_aggregation(issued.group_by, issued.resample, overrides)
        codes, ids = pd.factorize(issued.rows["id"])
        indices = get_indices(ids, aggregation.group_ids)
        if (indices < 0).any():
            raise InputError(
                f"{issued.name} has the {aggregation.id_header} {format_truncated_list(ids[indices < 0])}, which run "
                f"{run.id} on {run.record.data} lacks. Name the run that issued it."
            )
        return cls(run, issued, aggregation, indices[codes], run.read_observations(input, overrides))

    def get_actual_values(self) -> np.ndarray:
        """Return (row,) values. A total is NaN unless as many targets are observed as its forecast sums."""
        rows = self.issued.rows
        slots, slot_indices = np.unique(rows["slot"], return_inverse=True)
        sums, counts = self.aggregation.sum_observations(self.series, slots)
        index = (slot_indices, self.groups, rows["channel"].to_numpy())
        return np.where(counts[index] == np.asarray(rows.get("target_count", 1)), sums[index], np.nan)


def score_forecast(
    run: Run,
    forecast: str | Path | pd.DataFrame,
    input: str | Path | pd.DataFrame,
    overrides: Mapping[str, Any] | None = None,
    *,
    by: str | None = None,
    level: float | None = None,
    group_by: str | None = None,
    resample: str | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Score a result of `run.predict` against the values that have arrived since. Nothing is stored.

    Args:
        run: The run that issued the forecast, or another on the same data.
        forecast: A frame, a .csv, .json or .parquet file, or a glob of them. It may hold totals.
        input: A file or a frame of actual values, which is read with the run's keys.
        overrides: Reader keys for `input`, and `metric_threshold`.
        by: Also break the scores down by `step`, `node`, `hour` or `day`.
        level: The percentage of the interval to score, and of the columns `lower` and `upper`. None: 90 if the
            forecast has it, or else its widest. 0: no intervals.
        group_by: Sum a forecast of nodes as `predict` does, and score the totals without intervals.
        resample: Likewise for periods.
        **settings: More keys, which win over `overrides`.

    Returns:
        The dictionary that `evaluate --forecast --json` prints.
    """
    check_level(level or None)
    overrides = {**(overrides or {}), **settings}
    threshold = run.get_threshold({key: overrides.pop(key) for key in overrides.keys() & {"metric_threshold"}})
    located = LocatedForecast.read(run, forecast, input, overrides, group_by)
    issued = located.issued
    aggregation = located.aggregation
    rows = issued.rows.assign(group=located.groups, actual=located.get_actual_values())
    unscored_count = _count_unscored_rows(rows, located)
    paired: Forecast = issued.to_forecast(rows["actual"].to_numpy())
    if group_by is not None or resample is not None:
        aggregation = located.run.make_aggregation(group_by or issued.group_by, resample or issued.resample, overrides)
        if "target_count" not in rows:
            rows = _sum_rows(rows, aggregation, located.series)
            paired = RowForecast(rows["forecast"].to_numpy(), rows["actual"].to_numpy())
        elif not aggregation.is_equivalent(located.aggregation):
            raise InputError(f"{issued.name} holds other totals than --group-by and --resample give. Omit them.")
    paired, level = _select_interval(paired, level, issued.name)

    scores = METRICS["series"].score(paired, threshold)
    if not scores.counts["scored"]:
        raise InputError(f"There is nothing to score: no actual value lies above metric_threshold:{threshold}.")
    undefined = {"winkler": None} if level is None else {}
    interval = {"level": level, **_INTERVAL_METRICS.score(paired, threshold).metrics}
    result = {
        "run": run.id,
        "path": str(run.path),
        **{name: getattr(run.record, name) for name in ("name", "model", "data", "kind")},
        "forecast": issued.name,
        "input": located.series.name,
        "metrics": scores.metrics | undefined,
        **scores.counts,
        "unscored": unscored_count,
        "interval": None if paired.lower is None else interval,
        "totals": aggregation.to_dict() if aggregation.group_by or aggregation.resample else None,
    }
    if by:
        result["by"] = [row | undefined for row in _score_by(paired, rows, aggregation, by, threshold)]
    return result


def _count_unscored_rows(rows: pd.DataFrame, located: LocatedForecast) -> int:
    """Warn of the rows without an actual value, and return their number. Raise `InputError` if that is all."""
    slots = rows["slot"][rows["actual"].isna()]
    if slots.empty:
        return 0
    series = located.series
    format_slot = located.aggregation.clock.format_timestamp
    message = (
        f"{len(slots):,} of the {len(rows):,} rows of {located.issued.name}, from {format_slot(slots.min())} to "
        f"{format_slot(slots.max())}, have no actual value. {series.name} ends at "
        f"{series.clock.format_timestamp(len(series) - 1)}."
    )
    if "target_count" in rows:
        message += (
            "\nA total needs target_count observations. To score the observed part, give the forecast of the nodes, "
            "with --group-by or --resample."
        )
    if len(slots) == len(rows):
        raise InputError(f"There is nothing to score: {message}")
    log.warning(message)
    return len(slots)


def _sum_rows(rows: pd.DataFrame, aggregation: Aggregation, series: TimeSeries) -> pd.DataFrame:
    """Sum the observed targets of each forecast of nodes over its whole periods that end within `series`."""
    period = aggregation.period
    origins = rows["slot"] - rows["step"]
    horizon = int(rows["step"].max()) + 1
    aggregation.align_with(aggregation.clock.get_times(origins)).check_horizon(horizon)
    lead_lengths = aggregation.get_lead_lengths(origins.to_numpy())
    steps = (rows["step"] - lead_lengths) // period
    slots = origins + lead_lengths + steps * period
    is_whole = (steps >= 0) & (slots + period <= origins + horizon)
    has_ended = aggregation.clock.get_times(slots + period) <= series.clock.get_times(len(series))
    rows = rows.assign(slot=slots, step=steps, group=aggregation.group_indices[rows["group"]], origin=origins)
    rows = rows[is_whole & has_ended & rows["actual"].notna()]
    if rows.empty:
        raise InputError(
            f"There is nothing to score: {series.name} covers no period of --resample {aggregation.resample}."
        )
    return rows.groupby(["origin", "slot", "step", "group", "channel"], as_index=False)[["forecast", "actual"]].sum()


def _select_interval(forecast: Any, level: float | None, name: str) -> tuple[Forecast, float | None]:
    """Return `forecast` with the bounds to score, and their percentage if it is known."""
    if level == 0:
        return RowForecast(forecast.values, forecast.actual), None
    if forecast.lower is not None:
        return replace(forecast, level=level or DEFAULT_LEVEL), level
    available = forecast.quantile_levels
    if level is None:
        candidates = (DEFAULT_LEVEL, *(round(100 - 200 * quantile, 9) for quantile in available if quantile < 0.5))
        level = next((item for item in candidates if set(get_interval_levels(item)) <= set(available)), None)
        if level is None:
            return forecast, None
    (forecast,) = add_scored_quantiles([forecast], level, None)
    if forecast.lower is None:
        lower, upper = get_interval_levels(level)
        raise InputError(
            f"--level {level:g} needs the quantiles {lower:g} and {upper:g}, which these rows of {name} lack."
        )
    return forecast, level


def _score_by(
    forecast: Forecast, rows: pd.DataFrame, aggregation: Aggregation, by: str, threshold: float | None
) -> list[dict[str, Any]]:
    times = aggregation.clock.get_times(rows["slot"])
    labels = {"step": rows["step"].to_numpy() + 1, "node": rows["group"].to_numpy(), **get_time_labels(times)}
    if by not in labels:
        raise InputError(f"With --forecast, --by takes {', '.join(labels)}, not {by}.")
    breakdown = Breakdown(by, threshold, aggregation.group_ids)
    breakdown.add(forecast, labels[by])
    return breakdown.to_rows()
