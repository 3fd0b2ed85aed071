"""Seasonal ARIMA with a mean. Once fitted, its forecast is a linear function of the differenced window.

The likelihood comes from statsmodels' Kalman filter, which is slow: a search from a distant start runs it hundreds of
times. Conditional least squares gives a start near the optimum and the Hessian there at almost no cost, so a few steps
on the exact likelihood suffice. statsmodels and SciPy are imported on use, because forecasting needs neither.
"""

import warnings
from collections import Counter
from collections.abc import Sequence
from itertools import product
from typing import Any, override

import numpy as np

from stcli.errors import InputError
from stcli.models.base import FitReport
from stcli.models.local.base import NodeParameters, PerNodeForecaster
from stcli.models.settings import ARIMASettings
from stcli.preprocessing.windows import Window, Windows
from stcli.process import ProgressCallback
from stcli.settings import format_value
from stcli.tasks.series import TrainingData

SEASONS_PER_MA_TERM = 7
"""A seasonal moving average depends on unbounded lags, so the window holds this many seasons for each term."""
_BOUNDS = (-100, 100)
"""The range of the unconstrained parameters, which keeps each inverse root just inside the unit circle."""
_TOLERANCE = 0.1
"""The search ends within about this many standard errors of the optimum."""

ArmaFit = tuple[tuple[int, int], np.ndarray, float, tuple[np.ndarray, np.ndarray]]
"""(p, q); statsmodels' AR, MA, seasonal AR and seasonal MA coefficients; the mean; the full AR and MA polynomials."""


class ARIMA(PerNodeForecaster[ARIMASettings]):
    """A seasonal ARIMA model for each node, with a fixed or an automatically selected order."""

    @property
    @override
    def windows(self) -> Windows:
        d = self.settings.order[1] if self.settings.order else self.settings.max_d
        return {"closeness": Window(max(self.settings.closeness_len, d + 1) + self._max_seasonal_lag, 1)}

    @property
    def _max_seasonal_lag(self) -> int:
        p, d, q, season = self.settings.seasonal_order
        return season * (p + d + SEASONS_PER_MA_TERM * q)

    @override
    def fit(self, training: TrainingData, seed: int, progress: ProgressCallback) -> FitReport:
        slot_count = len(training.merge_validation().get_recent_series(self.settings))
        if self._max_seasonal_lag and self.history >= slot_count:
            raise InputError(
                f"seasonal_order:{format_value(self.settings.seasonal_order)} reads {self.history:,} slots, but the "
                f"training data has {slot_count:,}.\nTry a shorter season, or fewer seasonal terms."
            )
        return super().fit(training, seed, progress)

    @override
    def fit_node(self, values: np.ndarray, filled: np.ndarray) -> NodeParameters:
        settings = self.settings
        values = values.astype(np.float64)
        if settings.order:
            p, d, q = settings.order
            orders = [(p, q)]
        else:
            d = _select_differencing_order(self._apply_differencing(values, 0)[-1], settings.max_d)
            orders = list(product(range(settings.max_ar + 1), range(settings.max_ma + 1)))
        differenced = self._apply_differencing(values, d)[-1]
        (p, q), coefficients, mean, polynomials = fit_arma(differenced, orders, settings.seasonal_order)
        window_length = self.history - sum(self._get_differencing_lags(d))
        weights = _compute_forecast_weights(*polynomials, window_length, self.horizon)
        return {"order": np.array([p, d, q]), "coefficients": coefficients, "mean": mean, "weights": weights}

    @override
    def predict_node(self, parameters: NodeParameters, filled: np.ndarray, origins: np.ndarray) -> np.ndarray:
        d = parameters["order"][1]
        window = filled[origins - self.windows["closeness"].lags[:, None]].astype(np.float64)  # (time, origin)
        stages = self._apply_differencing(window, d)
        forecast = parameters["mean"] + parameters["weights"] @ (stages.pop() - parameters["mean"])
        for lag in reversed(self._get_differencing_lags(d)):
            undifferenced = stages.pop()
            for step in range(self.horizon):
                forecast[step] += undifferenced[step - lag] if step < lag else forecast[step - lag]
        return forecast.T

    @override
    def summarize_parameters(self) -> dict[str, Any]:
        nodes = self.parameters.values()
        order_counts = Counter(format_value(node["order"].tolist()) for node in nodes)
        return {
            "parameters": sum(len(node["coefficients"]) + 2 for node in nodes),  # with the mean and the variance
            "fitted": None if self.settings.order else {"orders": dict(order_counts.most_common())},
        }

    def _get_differencing_lags(self, d: int) -> list[int]:
        _, seasonal_d, _, season = self.settings.seasonal_order
        return [season] * seasonal_d + [1] * d

    def _apply_differencing(self, values: np.ndarray, d: int) -> list[np.ndarray]:
        """Return `values`, followed by the result of each seasonal and each of the `d` ordinary differences."""
        stages = [values]
        for lag in self._get_differencing_lags(d):
            stages.append(stages[-1][lag:] - stages[-1][:-lag])
        return stages


def _compute_forecast_weights(ar: np.ndarray, ma: np.ndarray, window_length: int, horizon: int) -> np.ndarray:
    """Return the (step, time) weights of the best linear forecast from a centered window, as a Kalman filter's."""
    from scipy.linalg import solve_toeplitz
    from statsmodels.tsa.arima_process import arma_acovf

    covariances = arma_acovf(ar, ma, window_length + horizon)
    lags = np.arange(window_length, 0, -1)[:, None] + np.arange(horizon)
    return solve_toeplitz(covariances[:window_length], covariances[lags]).T


def _select_differencing_order(values: np.ndarray, max_d: int) -> int:
    """Return the lowest d at which the augmented Dickey-Fuller test rejects a unit root at 1%."""
    from statsmodels.tsa.stattools import adfuller

    for d in range(max_d):
        observed = values[~np.isnan(values)]
        if not observed.size or not np.ptp(observed):
            return d
        with warnings.catch_warnings(action="ignore"):
            statistic, _, _, _, critical_values, *_ = adfuller(observed)
        if statistic < critical_values["1%"]:
            return d
        values = np.diff(values)
    return max_d


def fit_arma(values: np.ndarray, orders: Sequence[tuple[int, int]], seasonal_order: Sequence[int]) -> ArmaFit:
    """Fit by maximum likelihood the (p, q) in `orders` that has the lowest AIC at its least-squares estimate."""
    observed = values[~np.isnan(values)]
    if observed.size and not np.ptp(observed):
        return (0, 0), np.empty(0), observed[0], (np.ones(1), np.ones(1))
    seasonal_p, _, seasonal_q, season = seasonal_order
    orders = [order for order in orders if len(observed) > sum(order) + seasonal_p + seasonal_q + 2]
    if not orders:
        raise ValueError(f"{len(observed)} observed values are too few for the order")
    if len(orders) > 1:  # statsmodels rejects a lag that is both ordinary and seasonal
        orders = [(p, q) for p, q in orders if not ((seasonal_p and p >= season) or (seasonal_q and q >= season))]
    standardized = (values - observed.mean()) / observed.std()
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        candidates = (_ArmaEstimator(standardized, p, q, seasonal_p, seasonal_q, season) for p, q in orders)
        best = min(candidates, key=_ArmaEstimator.compute_aic)
        optimum = best.maximize_likelihood()
    return best.orders[:2], best.model.transform_params(optimum), observed.mean(), best.get_polynomials(optimum)


class _ArmaEstimator:
    """Optimizes unconstrained parameters, which statsmodels maps to a stationary and invertible process."""

    def __init__(self, values: np.ndarray, p: int, q: int, seasonal_p: int, seasonal_q: int, season: int) -> None:
        from scipy import optimize, signal
        from statsmodels.tsa.statespace.sarimax import SARIMAX

        self.orders = (p, q, seasonal_p, seasonal_q)
        self.season = season
        seasonal_order = (seasonal_p, 0, seasonal_q, season if seasonal_p or seasonal_q else 0)
        self.model = SARIMAX(values, order=(p, 0, q), seasonal_order=seasonal_order, concentrate_scale=True)
        self.start = np.zeros(sum(self.orders))
        self.hessian = np.eye(sum(self.orders))
        if not len(self.start):
            return
        filled = np.nan_to_num(values)
        is_observed = ~np.isnan(values)
        result = optimize.least_squares(
            lambda unconstrained: signal.lfilter(*self.get_polynomials(unconstrained), filled)[is_observed],
            self.start,
            method="trf",  # in SciPy 1.17, the result of "lm" depends on the content of freed memory
            ftol=_TOLERANCE**2 / is_observed.sum(),
        )
        self.start = result.x.clip(*_BOUNDS)
        self.hessian += result.jac.T @ result.jac / np.mean(result.fun**2)

    def get_polynomials(self, unconstrained: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        coefficients = self.model.transform_params(unconstrained.clip(*_BOUNDS))
        ar, ma, seasonal_ar, seasonal_ma = np.split(coefficients, np.cumsum(self.orders)[:-1])
        return self._multiply_polynomials(-ar, -seasonal_ar), self._multiply_polynomials(ma, seasonal_ma)

    def compute_aic(self) -> float:
        return 2 * (len(self.start) + self._compute_nll(self.start))

    def maximize_likelihood(self) -> np.ndarray:
        from scipy import linalg, optimize

        if not len(self.start):
            return self.start
        standard_errors = linalg.inv(linalg.cholesky(self.hessian))
        result = optimize.minimize(
            lambda steps: self._compute_nll(self.start + standard_errors @ steps),
            np.zeros_like(self.start),
            method="BFGS",
            options={"gtol": _TOLERANCE, "eps": 1e-3, "maxiter": 50},
        )
        if not np.isfinite(result.fun):
            raise ValueError("non-finite likelihood")
        return (self.start + standard_errors @ result.x).clip(*_BOUNDS)

    def _compute_nll(self, unconstrained: np.ndarray) -> float:
        try:
            nll = -self.model.loglike(unconstrained.clip(*_BOUNDS), transformed=False)
        except np.linalg.LinAlgError:
            return np.inf
        return nll if np.isfinite(nll) else np.inf

    def _multiply_polynomials(self, ordinary: np.ndarray, seasonal: np.ndarray) -> np.ndarray:
        seasonal_polynomial = np.zeros(len(seasonal) * self.season + 1)
        seasonal_polynomial[self.season * np.arange(len(seasonal) + 1)] = [1, *seasonal]
        return np.convolve([1, *ordinary], seasonal_polynomial)
