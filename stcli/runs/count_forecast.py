"""The forecast of the number of events within a horizon: its options, its samples and its table."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stcli.data.events import EventSequences
from stcli.data.settings import SECONDS_IN_UNIT
from stcli.errors import InputError
from stcli.evaluation.counts import CountSamples, compute_count_quantiles
from stcli.limits import MAX_EVENT_TIME
from stcli.settings import parse_duration

if TYPE_CHECKING:
    import pandas as pd

_MAX_SAMPLE_COUNT = 100_000


@dataclass(frozen=True)
class CountForecast:
    """The simulated events of all sequences within a horizon.

    Attributes:
        table: The result of `predict`: `sequence`, any `mark`, the expected `count`, and its quantiles.
        mark_counts: (sample, mark): the counts over all sequences. Events without marks have one column.
        cumulative_counts: (sample, time): the count over all sequences and marks after equal parts of the horizon.
        horizon: In the unit of `events`.
        starts: (sequence,): the time at which each sequence's horizon begins.
        events: The history.
    """

    table: pd.DataFrame
    mark_counts: np.ndarray
    cumulative_counts: np.ndarray
    horizon: float
    starts: np.ndarray
    events: EventSequences


class CountOptions(NamedTuple):
    """The validated `--horizon`, in the unit of the events, and `--samples`."""

    horizon: float
    sample_count: int


def parse_count_options(horizon: Any, samples: Any, default_samples: int, unit: str | None) -> CountOptions:
    """Validate the options. A bare number is in the time `unit` of the events."""
    if horizon is None:
        raise InputError(f"--samples {samples} requires --horizon, such as --horizon 7d.")
    samples = default_samples if samples is None else samples
    if not (isinstance(samples, Integral) and 1 <= int(samples) <= _MAX_SAMPLE_COUNT):
        raise InputError(f"--samples must be an integer from 1 to {_MAX_SAMPLE_COUNT:,}, got {samples}.")
    try:
        length = float(str(horizon))
    except ValueError:
        length = _parse_duration(horizon, unit)
    if not (1 / MAX_EVENT_TIME <= length <= MAX_EVENT_TIME):
        raise InputError(f"--horizon must be a positive duration or number, such as 7d, got {horizon}.")
    return CountOptions(length, int(samples))


def _parse_duration(horizon: Any, unit: str | None) -> float:
    try:
        seconds = parse_duration(horizon, "s")
    except ValueError as error:
        raise InputError(f"--horizon {horizon} is not valid: {error}.") from error
    if not unit:
        raise InputError(
            f"--horizon {horizon} is a duration, but the times are numbers of no stated unit. "
            "Give a number in their unit, or train with time_unit."
        )
    return seconds / SECONDS_IN_UNIT[unit]


def get_label_columns(group_by: str | None, events: EventSequences) -> dict[str, np.ndarray]:
    """Return the values of each label column that the table has under `group_by`."""
    labels = {"sequence": events.ids} | ({} if events.mark_names is None else {"mark": events.mark_names})
    if group_by not in (None, "all", *labels):
        raise InputError(f"--group-by takes {', '.join(labels)} or all for these events, got {group_by}.")
    return {name: values for name, values in labels.items() if group_by in (None, name)}


def summarize_samples(
    batches: Iterable[CountSamples], labels: dict[str, np.ndarray], columns: dict[str, float]
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Return the `table`, `mark_counts` and `cumulative_counts` of a `CountForecast`."""
    import pandas as pd

    def summarize_rows(samples: CountSamples) -> pd.DataFrame:
        counts = samples.mark_counts if "mark" in labels else samples.mark_counts.sum(2, keepdims=True)
        quantiles = compute_count_quantiles(counts, list(columns.values()))
        values = {"count": counts.mean(1)} | dict(zip(columns, quantiles, strict=True))
        values["truncated"] = samples.is_truncated.sum(1).repeat(counts.shape[2])
        return pd.DataFrame({name: array.ravel() for name, array in values.items()})

    tables = []
    sums: list[Any] = [0, 0, 0]
    for batch in batches:
        sums = [total + array.sum(0, keepdims=True) for total, array in zip(sums, batch, strict=True)]
        if "sequence" in labels:
            tables.append(summarize_rows(batch))
    totals = CountSamples(sums[0], sums[1], sums[2] > 0)
    table = pd.concat(tables or [summarize_rows(totals)], ignore_index=True)
    if labels:
        table = pd.MultiIndex.from_product(labels.values(), names=list(labels)).to_frame(index=False).join(table)
    if not totals.is_truncated.any():
        del table["truncated"]
    return table, totals.mark_counts[0], totals.bin_counts[0].cumsum(1)
