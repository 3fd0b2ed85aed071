"""The Hawkes process with exponential kernels, fitted by maximum likelihood. Poisson is the case of no kernel."""

from pathlib import Path
from typing import NamedTuple, override

import numpy as np

from stcli.files import read_arrays, write_arrays
from stcli.models.base import FitReport
from stcli.models.point_processes.self_exciting import (
    SelfExcitingProcess,
    compute_decay,
    compute_excitations,
    get_max_duration,
    solve_recurrence,
)
from stcli.models.point_processes.settings import ExcitationSettings
from stcli.process import ProgressCallback
from stcli.tasks.histories import EventHistory, EventTrainingData

_INITIAL_DECAYS = (0.1, 3.0, 100.0)
"""Per mean inter-event time. The likelihood is not concave in β, so the optimizer starts once around each."""
_MAX_LOG_PARAMETER = 20
_MIN_BACKGROUND_COUNT = 0.5
"""The expected background events of a mark in the training data, so that an unseen mark has a positive rate."""


class MarkedFit(NamedTuple):
    """The parameters of a marked process, shaped as in `SelfExcitingProcess`, and their log-likelihood."""

    background_rates: np.ndarray
    branching_ratios: np.ndarray
    decays: np.ndarray
    log_likelihood: float


class Hawkes(SelfExcitingProcess[ExcitationSettings]):
    """A self-exciting process in which every event has the productivity 1."""

    def fit(self, training: EventTrainingData, seed: int, progress: ProgressCallback) -> FitReport:
        """Fit on the train and validation splits together."""
        training = training.merge_validation()
        history = training.history
        kernel_count = self.settings.get_kernel_count()
        mean_time = history.inter_event_times[training.origins + 1].mean()
        parameters = np.ones(1)
        if kernel_count:
            scaled_times = history.inter_event_times / mean_time
            parameters = _maximize_likelihood(scaled_times, training.origins, kernel_count, progress)
        ratios, decays = parameters[1:].reshape(2, kernel_count)
        order = np.argsort(decays)
        self.background_rates = parameters[:1] / mean_time
        self.branching_ratios = ratios[order, None, None]
        self.decays = decays[order] / mean_time
        if history.marks is not None:
            # Marks can excite each other on time scales that the times alone do not show.
            candidates = (self.decays, _space_decays(1 / mean_time, kernel_count))
            fits = (fit_marks(history, training.origins, candidate, progress) for candidate in candidates)
            best_fit = max(fits, key=lambda fit: fit.log_likelihood)
            self.background_rates, self.branching_ratios, self.decays, _ = best_fit
        fitted = {name: array.tolist() for name, array in self._get_parameters().items() if array.ndim < 2}
        fitted["branching_ratio"] = self._compute_branching_ratio()
        return FitReport(parameters=sum(array.size for array in self._get_parameters().values()), fitted=fitted)

    @override
    def save(self, directory: Path) -> None:
        write_arrays(directory / "parameters.npz", self._get_parameters())

    @override
    def load(self, directory: Path) -> None:
        arrays = read_arrays(directory / "parameters.npz")
        self.background_rates = np.atleast_1d(arrays["mu"])
        self.decays = arrays["beta"]
        self.branching_ratios = arrays["alpha"].reshape(len(self.decays), *[len(self.background_rates)] * 2)

    @override
    def _compute_productivities(self, history: EventHistory) -> np.ndarray:
        return np.ones(len(history))

    @override
    def _sample_productivities(self, event_count: int, generator: np.random.Generator) -> np.ndarray:
        return np.ones(event_count)

    def _get_parameters(self) -> dict[str, np.ndarray]:
        """Return μ, α and β, without the mark axes if there is only one mark."""
        alpha = self.branching_ratios[:, 0, 0] if len(self.background_rates) == 1 else self.branching_ratios
        return {"mu": self.background_rates.squeeze(), "alpha": alpha, "beta": self.decays}


def fit_marks(history: EventHistory, origins: np.ndarray, decays: np.ndarray, progress: ProgressCallback) -> MarkedFit:
    """Fit μ and α for fixed `decays`. The likelihood is then concave, and separate for each mark of the targets."""
    assert history.marks is not None
    mark_count = history.mark_count
    origins = origins[np.argsort(history.marks[origins + 1], kind="stable")]
    times = history.inter_event_times[origins + 1]
    features = compute_excitations(history, origins, decays, np.ones(len(history)), np.float32)
    exposures = np.empty((len(decays), mark_count))  # the derivatives of the cumulative hazard by α
    for kernel, decay in enumerate(decays):
        exposures[kernel] = np.einsum("e,em->m", -np.expm1(-decay * times), features[:, kernel])
        features[:, kernel] *= (decay * times.sum() * compute_decay(times, decay))[:, None]
    exposures = np.maximum(exposures.ravel(), 1e-6)  # a mark that was never a parent gets α = 0
    boundaries = np.searchsorted(history.marks[origins + 1], np.arange(1, mark_count))
    counts = np.empty((mark_count, 1 + len(exposures)))
    log_likelihood = -len(origins) * np.log(times.sum())
    for mark, mark_features in enumerate(np.split(features.reshape(len(origins), -1), boundaries)):
        counts[mark], mark_log_likelihood = _attribute_events(mark_features / exposures)
        log_likelihood += mark_log_likelihood
        progress("Fitting marks", mark + 1, mark_count)
    ratios = (counts[:, 1:] / exposures).reshape(mark_count, len(decays), mark_count).swapaxes(0, 1)
    return MarkedFit(counts[:, 0] / times.sum(), ratios, decays, log_likelihood)


def _attribute_events(features: np.ndarray) -> tuple[np.ndarray, float]:
    """Maximize Σ ln(b + features @ c) - b - Σ c. Return the expected event counts (b, *c), and the maximum.

    The variables are the counts' square roots, whose Fisher information is of one scale for rare and common marks.
    """
    from scipy.optimize import minimize  # a slow import that Poisson does not need

    def compute_loss_and_gradient(roots: np.ndarray) -> tuple[float, np.ndarray]:
        counts = roots**2
        intensities = counts[0] + np.einsum("ef,f", features, counts[1:])  # BLAS threads would only spin here
        gradient = 1 - np.append((1 / intensities).sum(), np.einsum("e,ef", 1 / intensities, features))
        return counts.sum() - np.log(intensities).sum(), 2 * roots * gradient

    is_useful = np.append(True, features.sum(0) > _MIN_BACKGROUND_COUNT)  # any other count has its maximum at 0
    roots = is_useful * np.sqrt(max(len(features) / is_useful.sum(), _MIN_BACKGROUND_COUNT))
    if is_useful[1:].any():
        bounds = [(np.sqrt(_MIN_BACKGROUND_COUNT), None)] + [(None, None)] * features.shape[1]
        roots = minimize(compute_loss_and_gradient, roots, method="L-BFGS-B", jac=True, bounds=bounds, tol=1e-8).x
    return roots**2, -compute_loss_and_gradient(roots)[0]


def _space_decays(central_decay: float, kernel_count: int) -> np.ndarray:
    """Return decays that are a decade apart."""
    return central_decay * 10 ** (np.arange(kernel_count) - (kernel_count - 1) / 2)


def _maximize_likelihood(
    inter_event_times: np.ndarray, origins: np.ndarray, kernel_count: int, progress: ProgressCallback
) -> np.ndarray:
    """Return μ, then each α, then each β."""
    from scipy.optimize import minimize  # a slow import that Poisson does not need

    # A kernel that outlasts every sequence would model a trend, and its branching ratio would be meaningless.
    max_duration = get_max_duration(inter_event_times, origins)
    bounds = [(-_MAX_LOG_PARAMETER, _MAX_LOG_PARAMETER)] * (1 + kernel_count)
    bounds += [(-np.log(max_duration), _MAX_LOG_PARAMETER)] * kernel_count
    data = (inter_event_times, origins)
    results = []
    for central_decay in _INITIAL_DECAYS:
        decays = _space_decays(central_decay, kernel_count)
        start = np.log([0.5, *np.full(kernel_count, 0.5 / kernel_count), *decays])
        results.append(minimize(compute_mnll_and_gradient, start, data, "L-BFGS-B", jac=True, bounds=bounds, tol=1e-8))
        progress("Fitting", len(results), len(_INITIAL_DECAYS))
    return np.exp(min(results, key=lambda result: result.fun).x)


def compute_mnll_and_gradient(
    log_parameters: np.ndarray, inter_event_times: np.ndarray, origins: np.ndarray
) -> tuple[float, np.ndarray]:
    """Compute the MNLL of the inter-event times after `origins`, and its gradient, in time linear in the events."""
    background_rate = np.exp(log_parameters[0])
    ratios, decays = np.exp(log_parameters[1:]).reshape(2, -1)
    targets = origins + 1
    finite_times = np.nan_to_num(inter_event_times)
    # The derivatives of the hazard by each log parameter. Those by μ and each α also sum to the hazard.
    hazard_terms = np.empty((len(log_parameters), len(origins)))
    cumulative_terms = np.empty(len(log_parameters))
    hazard_terms[0] = background_rate
    cumulative_terms[0] = background_rate * inter_event_times[targets].sum()
    for row, (alpha, beta) in enumerate(zip(ratios, decays, strict=True), 1):
        factors = compute_decay(inter_event_times, beta)
        excitation = solve_recurrence(factors, factors)  # Σ exp(-β (t - t_k)) over the earlier events
        derivative = solve_recurrence(factors, -beta * finite_times * excitation)
        target_excitation = excitation[targets]
        target_derivative = derivative[targets]
        hazard_terms[row] = alpha * beta * target_excitation
        hazard_terms[row + len(decays)] = alpha * beta * (target_excitation + target_derivative)
        cumulative_terms[row] = alpha * (1 + excitation[origins] - target_excitation).sum()
        cumulative_terms[row + len(decays)] = alpha * (derivative[origins] - target_derivative).sum()
    hazard = hazard_terms[: 1 + len(decays)].sum(0)
    loss = cumulative_terms[: 1 + len(decays)].sum() - np.log(hazard).sum()
    return loss / len(origins), (cumulative_terms - np.einsum("pe,e", hazard_terms, 1 / hazard)) / len(origins)
