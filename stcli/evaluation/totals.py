"""Sum forecasts over groups of nodes and over periods. The totals form a series, which has intervals of its own."""

import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from stcli.data.series import TimeSeries
from stcli.data.time_index import TimeIndex
from stcli.errors import InputError
from stcli.models.conformal import ConformalCalibrator
from stcli.models.error_scale import MIN_ERROR_COUNT
from stcli.models.half_widths import DAILY_TOTAL_GAIN
from stcli.tasks.base import SHARED
from stcli.tasks.forecasts import SeriesForecast, get_target_indices
from stcli.tasks.settings import parse_length
from stcli.tasks.timelines import SlotTimeline

ALL_NODES = "all"
"""The value of `--group-by` for one total, and the id of that total."""
ALL_NODES_HEADER = "group"
FIXED_HEADERS = r"time|node|step|channel|fold|period|target[\W_]*count|forecast|actual|(?:lower|upper|q)[\d._ ]*"
"""A pattern for the columns of `predict` other than that of `--group-by`."""
_MIN_RELIABLE_COUNT = 14
"""Intervals that are calibrated on fewer totals get a warning."""

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class TotalForecast(SeriesForecast):
    """Forecasts whose nodes are groups, and whose steps and `origins` count periods."""

    target_counts: np.ndarray
    """The number of node-level targets in each total."""
    full_counts: np.ndarray = field(metadata=SHARED)
    """(group, 1): that number if no target is left out."""

    @property
    def incomplete_count(self) -> int:
        """The number of totals that have some of their targets, but not all."""
        return int(((self.target_counts > 0) & (self.target_counts < self.full_counts)).sum())


@dataclass(frozen=True)
class Aggregation:
    """The groups and the period of `--group-by` and `--resample`."""

    node_labels: np.ndarray
    """(node,): the id of each node's group."""
    clock: TimeIndex
    group_by: str | None = None
    resample: str | None = None
    origin: int = 0
    """A slot of `clock`. Of a back-test, only the origins that lie a whole number of periods from it are summed."""

    @property
    def id_header(self) -> str:
        """The header of the group ids in a forecast table."""
        if self.group_by and re.fullmatch(FIXED_HEADERS, self.group_by, re.IGNORECASE):
            raise InputError(f"--group-by {self.group_by}: a forecast has a column of that name. Rename it.")
        return ALL_NODES_HEADER if self.group_by == ALL_NODES else self.group_by or "node"

    @cached_property
    def group_ids(self) -> np.ndarray:
        """The distinct `node_labels`, in the order of their first nodes."""
        return np.array(list(dict.fromkeys(self.node_labels)))

    @cached_property
    def group_indices(self) -> np.ndarray:
        """(node,): indices into `group_ids`."""
        indices = {group: index for index, group in enumerate(self.group_ids)}
        return np.array([indices[label] for label in self.node_labels])

    @cached_property
    def period(self) -> int:
        """The number of slots in a total."""
        if self.resample is None:
            return 1
        try:
            length = parse_length(self.resample)
        except ValueError as error:
            raise InputError(f"--resample {self.resample}: {error}.") from error
        period = SlotTimeline("the run", 0, self.clock).count_slots(length, "resample")
        day_length = self.clock.slots_per_day
        if period % day_length and day_length % period:
            raise InputError(
                f"--resample {self.resample} is {period} slots, but must divide the {day_length} slots of a day, or be "
                "a whole number of days."
            )
        return period

    @property
    def lead_length(self) -> int:
        """The number of slots from `origin` to its first period."""
        return int(self.get_lead_lengths(self.origin))

    def to_dict(self) -> dict[str, Any]:
        """Return the options, for the field `totals` of `evaluate`."""
        return {"group_by": self.group_by, "resample": self.resample}

    def is_equivalent(self, other: Aggregation) -> bool:
        """Return whether `other` has the same groups and the same period."""
        return self.period == other.period and np.array_equal(self.node_labels, other.node_labels)

    def get_lead_lengths(self, origins: np.ndarray | int) -> np.ndarray:
        """Return the number of slots from each origin to its first period. Periods are aligned to the service day."""
        return -self.clock.slots_of_day(origins) % min(self.period, self.clock.slots_per_day)

    def align_with(self, first_times: np.ndarray) -> Aggregation:
        """Return a copy whose `origin` is the first that begins a period, of the forecasts from `first_times`."""
        origins = self.clock.locate_times(first_times)[0]
        return replace(self, origin=int(origins[self.get_lead_lengths(origins).argmin()]))

    def check_horizon(self, horizon: int) -> None:
        """Raise `InputError` unless the forecast from `origin` covers a whole period."""
        lead_length = self.lead_length
        if lead_length + self.period <= horizon:
            return
        hint = f"Train with -p target_length:{lead_length + self.period}"
        if self.period <= horizon:
            hint += ", or give an --input that ends where a period does"
        raise InputError(
            f"--resample {self.resample} sums {self.period} slots from "
            f"{self.clock.format_timestamp(self.origin + lead_length)}, but the forecast has target_length:{horizon} "
            f"from {self.clock.format_timestamp(self.origin)}.\n{hint}."
        )

    def sum_forecast(self, forecast: SeriesForecast, mask: np.ndarray) -> TotalForecast:
        """Sum the targets in `mask` over the whole periods. The forecasts must be in phase with `origin`."""
        self.check_horizon(forecast.times.shape[1])
        origins = self.clock.locate_times(forecast.times[:, 0])[0]
        lead_length = self.lead_length
        period_count = (forecast.times.shape[1] - lead_length) // self.period
        steps = slice(lead_length, lead_length + period_count * self.period)
        mask = np.broadcast_to(mask, forecast.values.shape)[:, steps]

        def sum_targets(values: np.ndarray | int) -> np.ndarray:
            by_period = np.where(mask, values, 0).reshape(len(mask), period_count, self.period, *mask.shape[2:])
            return self._sum_groups(by_period.sum(2, np.float64))

        target_counts = sum_targets(1).astype(int)
        return TotalForecast(
            sum_targets(forecast.values[:, steps]),
            np.where(target_counts > 0, sum_targets(forecast.actual[:, steps]), np.nan),
            times=forecast.times[:, steps][:, :: self.period],
            origins=(origins + lead_length) // self.period,
            fold_indices=forecast.fold_indices,
            node_ids=self.group_ids,
            target_counts=target_counts,
            full_counts=self.period * np.bincount(self.group_indices)[:, None],
        )

    def sum_back_test(self, batches: Iterable[SeriesForecast]) -> Iterator[TotalForecast]:
        """Sum the observed targets of the forecasts that are in phase with `origin`."""
        for batch in batches:
            is_selected = (self.clock.locate_times(batch.times[:, 0])[0] - self.origin) % self.period == 0
            if is_selected.any():
                selected = replace(batch, quantiles=None, seasonal_error=None).slice_origins(is_selected)
                yield self.sum_forecast(selected, ~np.isnan(selected.actual))

    def sum_history(self, batches: Iterable[SeriesForecast]) -> list[TotalForecast]:
        """Return `sum_back_test` without the actual values of the periods that have not ended at `origin`."""
        last_start = self.clock.get_times(self.origin - self.period)
        return [
            replace(totals, actual=np.where((totals.times <= last_start)[..., None, None], totals.actual, np.nan))
            for totals in self.sum_back_test(batches)
        ]

    def calibrate(self, batches: Iterable[TotalForecast]) -> ConformalCalibrator:
        """Calibrate on held-out totals. Raise `InputError` if too few have an actual value."""
        totals = list(batches)
        count = sum(int(np.isfinite(batch.actual).any((1, 2, 3)).sum()) for batch in totals)
        if count < MIN_ERROR_COUNT:
            raise InputError(
                f"Calibration needs at least {MIN_ERROR_COUNT} forecasts of these totals with an observed "
                f"target, got {count}. Increase validate_ratio."
            )
        if count < _MIN_RELIABLE_COUNT:
            log.warning(
                f"The intervals of the totals are calibrated on only {count} forecasts, so their widths are "
                "uncertain. Increase validate_ratio."
            )
        calibrator = ConformalCalibrator.calibrate(TotalForecast.concatenate(totals))
        is_daily = self.period >= self.clock.slots_per_day
        return replace(calibrator, single_gain=DAILY_TOTAL_GAIN) if is_daily else calibrator

    def sum_observations(self, series: TimeSeries, start_slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (period, group, channel) sums and counts of the observed values from `start_slots` of `clock`."""
        slots = get_target_indices(start_slots, self.period) - self.clock.locate_times(series.clock.get_times(0))[0]
        values = series.values.take(slots, 0, mode="clip")
        is_observed = ~np.isnan(values) & ((slots >= 0) & (slots < len(series)))[..., None, None]
        return self._sum_groups(values.sum(1, np.float64, where=is_observed)), self._sum_groups(is_observed.sum(1))

    def _sum_groups(self, values: np.ndarray) -> np.ndarray:
        """Sum (..., node, channel) to (..., group, channel)."""
        order = np.argsort(self.group_indices, kind="stable")
        starts = np.searchsorted(self.group_indices[order], np.arange(len(self.group_ids)))
        return np.add.reduceat(values[..., order, :], starts, axis=-2)
