"""The temporal ETAS model (Ogata 1988), with its Omori kernel as a sum of exponentials, so that a pass is linear."""

import logging
from pathlib import Path
from typing import NamedTuple, override

import numpy as np

from stcli.files import read_arrays, write_arrays
from stcli.models.base import FitReport
from stcli.models.point_processes.self_exciting import (
    SelfExcitingProcess,
    compute_decay,
    get_max_duration,
    solve_recurrence,
)
from stcli.models.point_processes.settings import ETASSettings
from stcli.process import ProgressCallback
from stcli.tasks.histories import EventHistory, EventTrainingData

_LOG_STEP = 0.75
"""Of the trapezoid rule in ln s. Its relative error is about 3e-5 at p = 1, and 2e-4 at p = 2."""
_MIN_RATE_TIMES_T = 0.01
_MAX_RATE_TIMES_C = 30
_MAX_LOG_PRODUCTIVITY = 50
_MAX_ITERATIONS = 100
_MAX_TAPER_DURATIONS = 10
_NO_TAPER_DURATIONS = 1000
"""These bound T, in durations of the longest sequence."""

log = logging.getLogger(__name__)


class ETASParameters(NamedTuple):
    """λ(t) = μ + Σ_{t_i < t} K exp(α (m_i - m_c)) g(t - t_i), where g(u) = (u + c)^-p exp(-u / T)."""

    mu: float
    K: float
    alpha: float
    c: float
    p: float
    T: float


class OmoriKernel(NamedTuple):
    """g(u) ≈ Σ weights · exp(-decays · u). Arrays have the shape (kernel,)."""

    weights: np.ndarray
    decays: np.ndarray
    log_weight_gradients: np.ndarray
    """(kernel, 2): the derivatives by ln c and by p."""


def expand_omori_kernel(c: float, p: float, taper_time: float) -> OmoriKernel:
    """Apply the trapezoid rule in ln s to (u + c)^-p = ∫ s^(p - 1) exp(-s (u + c)) ds / Γ(p)."""
    from scipy.special import digamma, gammaln  # on use: a slow import

    log_min_rate = np.log(_MIN_RATE_TIMES_T / max(taper_time, c))
    log_rates = np.arange(log_min_rate, np.log(_MAX_RATE_TIMES_C / c), _LOG_STEP)
    # The nodes below the first hardly decay before the taper. They are a geometric series, which is summed at s = 0.
    rates = np.append(0, np.exp(log_rates))
    log_powers = np.append(p * log_min_rate - np.log(np.expm1(p * _LOG_STEP)), p * log_rates)
    power_gradients = np.append(log_min_rate + _LOG_STEP / np.expm1(-p * _LOG_STEP), log_rates)
    weights = _LOG_STEP * np.exp(log_powers - rates * c - gammaln(p))
    return OmoriKernel(weights, rates + 1 / taper_time, np.column_stack([-rates * c, power_gradients - digamma(p)]))


class ETAS(SelfExcitingProcess[ETASSettings]):
    """A self-exciting process whose productivity grows exponentially with the magnitude."""

    parameters: ETASParameters
    magnitudes: np.ndarray
    """Those of the training events, from which a simulation samples. The smallest is m_c."""

    def fit(self, training: EventTrainingData, seed: int, progress: ProgressCallback) -> FitReport:
        """Maximize the likelihood of the times in the train and validation splits, unless `parameters` is set."""
        training = training.merge_validation()
        history = training.history
        if history.magnitudes is None:
            log.warning("The events have no magnitudes, so ETAS gives all one productivity. Set magnitude_column.")
        self.magnitudes = np.zeros(1) if history.magnitudes is None else history.magnitudes
        if self.settings.parameters:
            self._set_parameters(ETASParameters(*self.settings.parameters))
        else:
            excesses = np.broadcast_to(self.magnitudes - self.magnitudes.min(), len(history))
            self._set_parameters(_maximize_likelihood(training, excesses, self.settings.taper, progress))
        fitted = self.parameters._asdict() | {"m_c": float(self.magnitudes.min())}
        fitted["branching_ratio"] = self._compute_branching_ratio(self._convert_magnitudes(self.magnitudes).mean())
        return FitReport(parameters=len(self.parameters), fitted=fitted)

    @override
    def save(self, directory: Path) -> None:
        write_arrays(directory / "parameters.npz", {"parameters": self.parameters, "magnitudes": self.magnitudes})

    @override
    def load(self, directory: Path) -> None:
        arrays = read_arrays(directory / "parameters.npz")
        self.magnitudes = arrays["magnitudes"]
        self._set_parameters(ETASParameters(*arrays["parameters"].tolist()))

    @override
    def _compute_productivities(self, history: EventHistory) -> np.ndarray:
        return np.ones(len(history)) if history.magnitudes is None else self._convert_magnitudes(history.magnitudes)

    @override
    def _sample_productivities(self, event_count: int, generator: np.random.Generator) -> np.ndarray:
        return self._convert_magnitudes(generator.choice(self.magnitudes, event_count))

    def _convert_magnitudes(self, magnitudes: np.ndarray) -> np.ndarray:
        """Return the productivity exp(α (m - m_c)) of each of `magnitudes`."""
        return np.exp(np.minimum(self.parameters.alpha * (magnitudes - self.magnitudes.min()), _MAX_LOG_PRODUCTIVITY))

    def _set_parameters(self, parameters: ETASParameters) -> None:
        kernel = expand_omori_kernel(parameters.c, parameters.p, parameters.T)
        self.parameters = parameters
        self.background_rates = np.array([parameters.mu])
        self.decays = kernel.decays
        self.branching_ratios = (parameters.K * kernel.weights / kernel.decays)[:, None, None]


def _maximize_likelihood(
    training: EventTrainingData, excesses: np.ndarray, has_taper: bool, progress: ProgressCallback
) -> ETASParameters:
    """Fit in units of the mean inter-event time and the mean excess magnitude, so that the data's have no effect."""
    from scipy.optimize import minimize  # on use: a slow import

    origins = training.origins
    mean_time = training.history.inter_event_times[origins + 1].mean()
    mean_excess = excesses.mean() or 1
    scaled_times = training.history.inter_event_times / mean_time
    duration = get_max_duration(scaled_times, origins)
    taper_times = (0.1, _MAX_TAPER_DURATIONS * duration) if has_taper else (_NO_TAPER_DURATIONS * duration,) * 2
    max_alpha = _MAX_LOG_PRODUCTIVITY * mean_excess / excesses.max() if excesses.any() else 0
    bounds = [(-20, 5), (-30, 20), (0, max_alpha), (-20, 5), (0.05, 4), tuple(np.log(taper_times))]
    start = [np.log(0.4), np.log(0.03), min(0.5, max_alpha / 10), np.log(0.01), 1, np.log(taper_times[1] / 100)]
    iterations = iter(range(1, _MAX_ITERATIONS + 1))
    result = minimize(
        compute_mnll_and_gradient,
        np.clip(start, *np.transpose(bounds)),
        (scaled_times, excesses / mean_excess, origins),
        "L-BFGS-B",
        jac=True,
        bounds=bounds,
        callback=lambda _: progress("Fitting", next(iterations), _MAX_ITERATIONS),
        options={"maxiter": _MAX_ITERATIONS, "ftol": 1e-8},
    )
    mu, k, alpha, c, p, taper_time = _decode_parameters(result.x)
    values = (mu / mean_time, k * mean_time ** (p - 1), alpha / mean_excess, c * mean_time, p, taper_time * mean_time)
    return ETASParameters(*map(float, values))


def _decode_parameters(vector: np.ndarray) -> ETASParameters:
    """Convert (ln μ, ln K, α, ln c, p, ln T)."""
    return ETASParameters(*np.where([True, True, False, True, False, True], np.exp(vector), vector))


def compute_mnll_and_gradient(
    vector: np.ndarray, inter_event_times: np.ndarray, excesses: np.ndarray, origins: np.ndarray
) -> tuple[float, np.ndarray]:
    """Compute the MNLL of the times after `origins`, and its gradient by (ln μ, ln K, α, ln c, p, ln T)."""
    parameters = _decode_parameters(vector)
    kernel = expand_omori_kernel(parameters.c, parameters.p, parameters.T)
    finite_times = np.nan_to_num(inter_event_times)
    # Row i of each array concerns the interval after event i. It has no length unless that event is an origin.
    durations = np.zeros(len(inter_event_times))
    durations[origins] = inter_event_times[origins + 1]
    productivities = parameters.K * np.exp(parameters.alpha * excesses)
    weighted_excesses = productivities * excesses
    # The derivatives of the hazard and of its integral by each parameter. The first two also sum to the value.
    hazard_terms = np.zeros((len(vector), len(durations)))
    cumulative_terms = np.zeros(len(vector))
    hazard_terms[0] = parameters.mu
    cumulative_terms[0] = parameters.mu * durations.sum()
    for weight, decay, (c_gradient, p_gradient) in zip(*kernel, strict=True):
        factors = compute_decay(inter_event_times, decay)
        excitation = solve_recurrence(factors, productivities)
        excess_sum = solve_recurrence(factors, weighted_excesses + 1e-30)  # the offset avoids slow subnormals
        age_sum = solve_recurrence(factors, factors * finite_times * np.roll(excitation, 1))
        end_weights = weight * np.roll(factors, -1)
        integrals = -weight / decay * np.expm1(-decay * durations)
        hazard = end_weights * excitation
        integral = np.einsum("e,e", integrals, excitation)
        for row, gradient in ((1, 1), (3, c_gradient), (4, p_gradient)):
            hazard_terms[row] += gradient * hazard
            cumulative_terms[row] += gradient * integral
        hazard_terms[2] += end_weights * excess_sum
        cumulative_terms[2] += np.einsum("e,e", integrals, excess_sum)
        hazard_terms[5] += end_weights * age_sum + hazard * durations
        cumulative_terms[5] += np.einsum("e,e", integrals, age_sum)
        cumulative_terms[5] += (integral - np.einsum("e,e", hazard, durations)) / decay
    hazard_terms = hazard_terms[:, origins]
    hazard = hazard_terms[:2].sum(0)
    gradient = cumulative_terms - np.einsum("pe,e", hazard_terms, 1 / hazard)
    gradient[5] /= parameters.T
    return (cumulative_terms[:2].sum() - np.log(hazard).sum()) / len(origins), gradient / len(origins)
