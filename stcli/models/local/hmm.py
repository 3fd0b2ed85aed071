"""A Gaussian hidden Markov model, fitted by hmmlearn's Baum-Welch with emissions that skip missing values."""

from functools import cache
from typing import Any, Self, override

import numpy as np

from stcli.models.local.base import NodeParameters, PerNodeForecaster
from stcli.models.settings import HMMSettings
from stcli.preprocessing.windows import Window, Windows

MIN_STD_FRACTION = 0.01
"""Of the series' standard deviation. Without this bound, a state collapses onto the exact zeros of count data."""
_PSEUDOCOUNT = 1e-9
"""Keeps the probability of every state and transition above 0."""
_MIN_LOG_DENSITY = -200
"""Much lower densities produce denormal numbers, which are slow."""


class HMM(PerNodeForecaster[HMMSettings]):
    """Forecasts the expected value under the state distribution that is filtered from the closeness window."""

    @property
    @override
    def windows(self) -> Windows:
        return {"closeness": Window(self.settings.closeness_len, 1)}

    @override
    def fit_node(self, values: np.ndarray, filled: np.ndarray) -> NodeParameters:
        hmm = load_hmm_class()(self.settings.num_components, self.settings.n_iter).fit_values(values)
        return {"occupancy": hmm.occupancy, "transitions": hmm.transmat_, "means": hmm.means, "stds": hmm.stds}

    @override
    def predict_node(self, parameters: NodeParameters, filled: np.ndarray, origins: np.ndarray) -> np.ndarray:
        transitions = parameters["transitions"]
        belief = parameters["occupancy"]  # a window can start anywhere, so the prior is the occupancy of the states
        for lag in self.windows["closeness"].lags:
            belief = belief * _compute_densities(filled[origins - lag], parameters["means"], parameters["stds"])[0]
            belief = belief / belief.sum(1, keepdims=True) @ transitions
        means = [np.linalg.matrix_power(transitions, step) @ parameters["means"] for step in range(self.horizon)]
        return belief @ np.transpose(means)

    @override
    def summarize_parameters(self) -> dict[str, Any]:
        state_count = self.settings.num_components
        count_per_node = (state_count - 1) + state_count * (state_count - 1) + 2 * state_count
        return {"parameters": len(self.parameters) * count_per_node}


def _compute_densities(values: np.ndarray, means: np.ndarray, stds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (value, state) densities divided by each value's maximum, against underflow, and the log of that."""
    logs = -0.5 * ((values - means[:, None]) / stds[:, None]) ** 2 - np.log(np.sqrt(2 * np.pi) * stds[:, None])
    max_logs = logs.max(0)
    return np.exp(np.maximum(logs - max_logs, _MIN_LOG_DENSITY)).T, max_logs


@cache
def load_hmm_class() -> Any:
    """Define the hmmlearn subclass on first use, because forecasting does not need that library."""
    from hmmlearn.base import BaseHMM

    class MaskedGaussianHMM(BaseHMM):
        def __init__(self, n_components: int, n_iter: int) -> None:
            super().__init__(n_components, n_iter=n_iter, implementation="scaling", params="st", init_params="")

        def fit_values(self, values: np.ndarray) -> Self:
            self.is_observed = ~np.isnan(values)
            self.values = np.nan_to_num(values).astype(np.float64)
            return self.fit(self.values[:, None])

        def _init(self, X: np.ndarray, lengths: Any = None) -> None:
            """Start with states at the quantiles, so that no seed is needed. Offsets separate tied quantiles."""
            count = self.n_components
            observed = self.values[self.is_observed]
            self.std = observed.std() or 1.0
            self.means = np.quantile(observed, (np.arange(count) + 0.5) / count) + np.linspace(0, self.std / 10, count)
            self.stds = np.full(count, self.std / 2)
            self.startprob_ = np.full(count, 1 / count)
            self.transmat_ = np.full((count, count), 1 / count)

        def _compute_likelihood(self, X: np.ndarray) -> np.ndarray:
            densities, max_logs = _compute_densities(self.values, self.means, self.stds)
            densities[~self.is_observed] = 1
            self.log_normalizer = max_logs[self.is_observed].sum()
            return np.ascontiguousarray(densities)

        def _compute_lower_bound(self, curr_logprob: float) -> float:
            """Return the log-likelihood, which hmmlearn tests for convergence."""
            return curr_logprob + self.log_normalizer

        def _accumulate_sufficient_statistics(self, stats: dict[str, Any], X: np.ndarray, *arrays: np.ndarray) -> None:
            """Use matrix products, which are much faster than hmmlearn's loop."""
            densities, posteriors, forward, backward = arrays
            stats["start"] = posteriors[0] + _PSEUDOCOUNT
            stats["trans"] = self.transmat_ * (forward[:-1].T @ (densities * backward)[1:]) + _PSEUDOCOUNT
            stats["moments"] = np.stack([self.is_observed, self.values, self.values**2]) @ posteriors

        def _do_mstep(self, stats: dict[str, Any]) -> None:
            super()._do_mstep(stats)
            counts, sums, squares = stats["moments"]
            counts = np.maximum(counts, _PSEUDOCOUNT)
            self.occupancy = counts / counts.sum()
            self.means = sums / counts
            self.stds = np.sqrt(np.maximum(squares / counts - self.means**2, (MIN_STD_FRACTION * self.std) ** 2))

    return MaskedGaussianHMM
