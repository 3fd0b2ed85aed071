"""The metrics of each kind of data. The first two of a kind are the default columns of `compare`."""

import numpy as np

from stcli.data.settings import Kind
from stcli.metrics.base import Errors, Metric, MetricSet, Statistic
from stcli.tasks.settings import DECILES, DEFAULT_LEVEL


def _get_or_nan(array: np.ndarray | None, errors: Errors) -> np.ndarray:
    return np.full(errors.actual.shape, np.nan) if array is None else array


def _compute_nll(errors: Errors) -> np.ndarray:
    """Return the negative log density of the time, and of the mark if there is one."""
    mark_log_probability = errors.forecast.mark_log_probability
    time_nll = -_get_or_nan(errors.forecast.log_density, errors)
    return time_nll if mark_log_probability is None else time_nll - mark_log_probability


def _compute_mark_hits(errors: Errors) -> np.ndarray:
    forecast = errors.forecast
    return _get_or_nan(None if forecast.marks is None else forecast.marks == forecast.actual_marks, errors)


def _compute_quantile_loss(errors: Errors) -> np.ndarray:
    """Return twice the pinball loss, averaged over the deciles; NaN unless the forecast has them all."""
    forecast = errors.forecast
    if forecast.quantiles is None or not set(DECILES) <= set(forecast.quantile_levels):
        return np.full(errors.actual.shape, np.nan)
    total = np.zeros(errors.actual.shape, np.float32)
    for level in DECILES:
        excess = forecast.quantiles[..., forecast.quantile_levels.index(level)] - forecast.actual
        total += np.maximum((1 - level) * excess, -level * excess)
    total *= 2 / len(DECILES)
    # A target without quantiles counts as a point mass, so that all models are scored on the same targets.
    return np.where(errors.is_scored & ~np.isnan(total), total, errors.absolute)


def _compute_winkler_score(errors: Errors) -> np.ndarray:
    width, distance = errors.interval
    return width + 2 / (1 - errors.forecast.level / 100) * distance


TARGET_COUNT = Statistic("target_count", lambda errors: errors.is_scored)
NONZERO_COUNT = Statistic("nonzero_count", lambda errors: errors.magnitude > 0)
NAN_FORECAST_COUNT = Statistic("nan_forecast_count", lambda errors: np.isnan(errors.predicted))
MAGNITUDE = Statistic("magnitude", lambda errors: errors.magnitude)
ABSOLUTE_ERROR = Statistic("absolute_error", lambda errors: errors.absolute)
SQUARED_ERROR = Statistic("squared_error", lambda errors: errors.absolute**2)
RELATIVE_ERROR = Statistic("relative_error", lambda errors: errors.absolute / errors.divisor)
SYMMETRIC_ERROR = Statistic(
    "symmetric_error", lambda errors: 2 * errors.absolute / (errors.divisor + np.abs(errors.predicted))
)
SIGNED_ERROR = Statistic("signed_error", lambda errors: errors.predicted - errors.actual)
SCALED_ERROR = Statistic("scaled_error", lambda errors: errors.absolute / errors.seasonal_error)
SCALED_COUNT = Statistic("scaled_count", lambda errors: errors.is_scored & (errors.seasonal_error < np.inf))
QUANTILE_LOSS = Statistic("quantile_loss", _compute_quantile_loss)
WINKLER_SCORE = Statistic("winkler_score", _compute_winkler_score)
INTERVAL_COUNT = Statistic("interval_count", lambda errors: errors.has_interval)
COVERED_COUNT = Statistic("covered_count", lambda errors: errors.has_interval & (errors.interval[1] == 0))
NLL = Statistic("nll", _compute_nll)
TRUE_NLL = Statistic("true_nll", lambda errors: -_get_or_nan(errors.forecast.true_log_density, errors))
TIME_NLL = Statistic("time_nll", lambda errors: -_get_or_nan(errors.forecast.log_density, errors))
MARK_NLL = Statistic("mark_nll", lambda errors: -_get_or_nan(errors.forecast.mark_log_probability, errors))
MARK_HIT_COUNT = Statistic("mark_hit_count", _compute_mark_hits)
MARKED_COUNT = Statistic("marked_count", lambda errors: errors.is_scored & (errors.forecast.actual_marks is not None))
SQUARED_MEAN_ERROR = Statistic(
    "squared_mean_error", lambda errors: (_get_or_nan(errors.forecast.mean, errors) - errors.actual) ** 2
)

RMSE = Metric(SQUARED_ERROR, TARGET_COUNT, is_root=True)
MAE = Metric(ABSOLUTE_ERROR, TARGET_COUNT)
COVERAGE = Metric(COVERED_COUNT, INTERVAL_COUNT, is_fraction=True, needs_quantiles=True, ideal=DEFAULT_LEVEL / 100)
WIDTH = Metric(Statistic("width", lambda errors: errors.interval[0]), INTERVAL_COUNT, needs_quantiles=True)

METRICS: dict[Kind, MetricSet] = {
    "series": MetricSet(
        {
            "rmse": RMSE,
            "mae": MAE,
            "mape": Metric(RELATIVE_ERROR, NONZERO_COUNT, is_fraction=True),
            "smape": Metric(SYMMETRIC_ERROR, NONZERO_COUNT, is_fraction=True),
            "wape": Metric(ABSOLUTE_ERROR, MAGNITUDE, is_fraction=True, tested_as="mae"),
            "mase": Metric(SCALED_ERROR, SCALED_COUNT),
            "bias": Metric(SIGNED_ERROR, TARGET_COUNT, ideal=0),
            "wql": Metric(QUANTILE_LOSS, MAGNITUDE, needs_quantiles=True),
            "winkler": Metric(WINKLER_SCORE, INTERVAL_COUNT, needs_quantiles=True),
            "coverage": COVERAGE,
        },
        counts={"scored": TARGET_COUNT, "mape_scored": NONZERO_COUNT},
    ),
    # MAE and RMSE are None if any median is missing: over the other events alone, they would favor the model.
    "events": MetricSet(
        {
            "mnll": Metric(NLL, TARGET_COUNT, is_log_likelihood=True),
            "mae": MAE,
            "rmse": RMSE,
            "true_mnll": Metric(TRUE_NLL, TARGET_COUNT, is_log_likelihood=True),
            "gap_to_truth": Metric(NLL, TARGET_COUNT, is_log_likelihood=True, offset=Metric(TRUE_NLL, TARGET_COUNT)),
            "time_mnll": Metric(TIME_NLL, MARKED_COUNT, is_log_likelihood=True),
            "mark_mnll": Metric(MARK_NLL, MARKED_COUNT, is_log_likelihood=True),
            "mark_accuracy": Metric(MARK_HIT_COUNT, MARKED_COUNT, is_fraction=True, ideal=1),
            "time_rmse": Metric(SQUARED_MEAN_ERROR, MARKED_COUNT, is_root=True),
        },
        counts={"scored": TARGET_COUNT, "no_median": NAN_FORECAST_COUNT},
    ),
}


def get_metric(name: str) -> Metric:
    """Return the metric of any kind that is called `name`."""
    return next(group.metrics[name] for group in METRICS.values() if name in group.metrics)


def list_fractional_metrics() -> list[str]:
    """List the metrics that can be written as percentages."""
    return [name for group in METRICS.values() for name, metric in group.metrics.items() if metric.is_fraction]
