"""The table that `predict` returns for a series."""

from typing import TYPE_CHECKING, Any

import numpy as np

from stcli.data.time_index import TimeIndex
from stcli.evaluation.totals import Aggregation, TotalForecast
from stcli.runs.run import check_start
from stcli.tasks.forecasts import SeriesForecast

if TYPE_CHECKING:
    import pandas as pd


def select_targets(forecast: SeriesForecast, mask: np.ndarray, clock: TimeIndex | None, start: Any) -> np.ndarray:
    """Check `start`, and return `mask` in the shape of `forecast`, without the hour that daylight saving skips."""
    exists = np.ones(forecast.times.shape, bool)
    if clock and clock.timezone:
        exists = ~clock.is_skipped(clock.locate_times(forecast.times.ravel())[0]).reshape(exists.shape)
        exists |= ~np.isnan(forecast.actual).all((2, 3))
    if start is not None:
        check_start(forecast.times.flat[exists.argmax()], start, clock.tzinfo if clock else None)
    return np.broadcast_to(mask & exists[..., None, None], forecast.values.shape)


def tabulate_forecast(
    forecast: SeriesForecast, mask: np.ndarray, columns: dict[str, float], aggregation: Aggregation | None
) -> pd.DataFrame:
    """Return a row for each target in `mask`, with the quantile `columns`. Totals need their `aggregation`."""
    import pandas as pd  # on use: training and scoring need none

    origin, step, node, channel = np.indices(mask.shape, np.int32)[:, mask]
    id_header = aggregation.id_header if aggregation else "node"
    table = {"time": forecast.times[origin, step], id_header: pd.Index(forecast.node_ids).take(node), "step": step + 1}
    if forecast.values.shape[3] > 1:
        table["channel"] = channel
    if forecast.fold_indices.any():
        table["fold"] = forecast.fold_indices[origin] + 1
    if aggregation and aggregation.resample:
        table["period"] = aggregation.resample
    if isinstance(forecast, TotalForecast):
        table["target_count"] = forecast.target_counts[mask]
    table["forecast"] = forecast.values[mask]
    for name, level in columns.items():
        assert forecast.quantiles is not None
        table[name] = forecast.quantiles[..., forecast.quantile_levels.index(level)][mask]
    return pd.DataFrame(table | {"actual": forecast.actual[mask]})
