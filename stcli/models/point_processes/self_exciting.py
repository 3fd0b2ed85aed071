"""Linear self-exciting processes with exponential kernels: the forecasts and the simulation of Hawkes and ETAS."""

import logging
from abc import abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import override

import numpy as np

from stcli.limits import check_memory
from stcli.models.base import PointProcess
from stcli.models.point_processes.simulation import MAX_BATCH_EVENTS, SamplePaths, Simulator
from stcli.models.settings import ModelSettings
from stcli.tasks.distributions import InterEventDistribution, split_into_chunks
from stcli.tasks.histories import EventHistory, get_sequence_starts

_MAX_POISSON_MEAN = 1e12
"""Above any `max_event_count`, and below NumPy's limit."""

log = logging.getLogger(__name__)


class SelfExcitingProcess[S: ModelSettings](PointProcess[S]):
    """The intensity λ_k(t) = μ_k + Σ_j Σ_{t_i < t} w_i α_{j,k,k_i} β_j exp(-β_j (t - t_i)), for productivities w."""

    trains_on_validation_split = True

    background_rates: np.ndarray
    """μ: (mark,). Events without marks have one."""
    branching_ratios: np.ndarray
    """α: (kernel, mark of the offspring, mark of the parent)."""
    decays: np.ndarray
    """β: (kernel,)"""

    @override
    def predict(self, history: EventHistory, origins: np.ndarray) -> Iterator[InterEventDistribution]:
        chunks = split_into_chunks(self._compute_excitations(history, origins))
        return (self._make_distribution(self._compute_offspring(chunk), history.marks is not None) for chunk in chunks)

    @override
    def make_simulator(self, history: EventHistory, origins: np.ndarray) -> Simulator:
        return partial(self._simulate, self._compute_offspring(self._compute_excitations(history, origins)))

    @abstractmethod
    def _compute_productivities(self, history: EventHistory) -> np.ndarray:
        """Return w for each event."""

    @abstractmethod
    def _sample_productivities(self, event_count: int, generator: np.random.Generator) -> np.ndarray:
        """Sample w for new events."""

    def _compute_branching_ratio(self, mean_productivity: float = 1) -> float:
        """Compute the growth factor of a generation of offspring, and warn if the process is not stationary."""
        ratio = float(mean_productivity * np.abs(np.linalg.eigvals(self.branching_ratios.sum(0))).max())
        if ratio >= 1:
            log.warning(f"The branching ratio is {ratio:.3f}: at 1 or more, the fitted process explodes in time.")
        return ratio

    def _compute_excitations(self, history: EventHistory, origins: np.ndarray) -> np.ndarray:
        productivities = self._compute_productivities(history)
        return compute_excitations(history, origins, self.decays, productivities, np.float64)

    def _compute_offspring(self, excitations: np.ndarray) -> np.ndarray:
        """Compute the expected number of the history's future direct offspring, as (origin, kernel, mark)."""
        return np.matmul(excitations.swapaxes(0, 1), self.branching_ratios.mT).swapaxes(0, 1)

    def _make_distribution(self, offspring: np.ndarray, has_marks: bool) -> InterEventDistribution:
        background_rate = self.background_rates.sum()
        totals = offspring.sum(2)

        def cumulative_hazard(rows: np.ndarray, times: np.ndarray) -> np.ndarray:
            return background_rate * times - (totals[rows] * np.expm1(-np.outer(times, self.decays))).sum(1)

        def compute_intensities(rows: np.ndarray, times: np.ndarray) -> np.ndarray:
            densities = self.decays * np.exp(-np.outer(times, self.decays))
            return self.background_rates + np.einsum("rj,rjk->rk", densities, offspring[rows])

        def log_density(rows: np.ndarray, times: np.ndarray) -> np.ndarray:
            return np.log(compute_intensities(rows, times).sum(1)) - cumulative_hazard(rows, times)

        def mark_log_probabilities(rows: np.ndarray, times: np.ndarray) -> np.ndarray:
            intensities = compute_intensities(rows, times)
            return np.log(intensities / intensities.sum(1, keepdims=True))

        mark_function = mark_log_probabilities if has_marks else None
        return InterEventDistribution(len(totals), 1 / background_rate, log_density, cumulative_hazard, mark_function)

    def _simulate(self, offspring: np.ndarray, paths: SamplePaths, generator: np.random.Generator) -> None:
        batch_size = max(1, MAX_BATCH_EVENTS // paths.max_event_count)
        for indices in np.split(np.arange(len(paths)), range(batch_size, len(paths), batch_size)):
            self._simulate_generations(offspring[paths.rows[indices]], paths, indices, generator)

    def _simulate_generations(
        self, offspring: np.ndarray, paths: SamplePaths, indices: np.ndarray, generator: np.random.Generator
    ) -> None:
        """Fill the paths at `indices` with background events and the `offspring`, then with each later generation."""
        horizon = paths.horizon
        mark_count = len(self.background_rates)
        decays = np.append(self.decays, 1e-12 / horizon)  # the background is a kernel that does not decay
        fractions = -np.expm1(-decays * horizon)  # of a kernel's offspring, within one horizon

        # A component is a kernel and a mark. Each parent has a table of its expected offspring by component.
        remaining = np.exp(-np.outer(paths.quiet_times[indices], self.decays)) * fractions[:-1]
        background = np.broadcast_to(self.background_rates * horizon, (len(indices), 1, mark_count))
        tables = np.concatenate([offspring * remaining[..., None], background], 1).reshape(len(indices), -1)
        mark_tables = (self.branching_ratios * fractions[:-1, None, None]).reshape(-1, mark_count).T
        table_rows = np.arange(len(indices))
        times = np.zeros(len(indices))
        means = tables.sum(1)
        while len(indices):
            counts = generator.poisson(np.minimum(means, _MAX_POISSON_MEAN))
            totals = paths.mark_counts.sum(1) + np.bincount(indices, counts, len(paths))
            paths.truncate(np.flatnonzero(totals > paths.max_event_count))
            parents = np.repeat(np.arange(len(indices)), np.where(paths.is_truncated[indices], 0, counts))
            kernels, marks = np.divmod(_sample_columns(tables, table_rows[parents], generator), mark_count)
            times = times[parents] - np.log1p(-generator.random(len(parents)) * fractions[kernels]) / decays[kernels]
            is_inside = times <= horizon
            indices = indices[parents[is_inside]]
            times = times[is_inside]
            table_rows = marks[is_inside]
            paths.add_events(indices, times, table_rows)
            tables = mark_tables
            means = tables.sum(1)[table_rows] * self._sample_productivities(len(indices), generator)


def _sample_columns(weights: np.ndarray, rows: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Sample a column for each of `rows`, in proportion to that row of `weights`, by one search of all rows."""
    column_count = weights.shape[1]
    shares = weights / np.maximum(weights.sum(1, keepdims=True), np.finfo(float).tiny)
    edges = np.arange(len(weights))[:, None] + np.minimum(shares.cumsum(1), 1)
    flat_indices = np.searchsorted(edges.ravel(), rows + generator.random(len(rows)), side="right")
    return np.minimum(flat_indices - rows * column_count, column_count - 1)


def compute_excitations(
    history: EventHistory, origins: np.ndarray, decays: np.ndarray, productivities: np.ndarray, dtype: type[np.floating]
) -> np.ndarray:
    """Compute (origin, kernel, mark): Σ w_i exp(-β (t - t_i)) over a mark's events up to and including the origin."""
    shape = (len(origins), len(decays), max(history.mark_count, 1))
    byte_count = np.prod(shape, dtype=float) * np.dtype(dtype).itemsize
    check_memory(byte_count, f"The excitation of {shape[0]:,} events by {shape[2]:,} mark(s)", "fewer kernels or marks")
    excitations = np.empty(shape, dtype)
    for kernel, decay in enumerate(decays):
        factors = compute_decay(history.inter_event_times, decay)
        for mark in range(shape[2]):
            inputs = productivities if history.marks is None else productivities * (history.marks == mark)
            # The offset keeps a rare mark's excitation from decaying to slow subnormals.
            excitations[:, kernel, mark] = solve_recurrence(factors, inputs + 1e-30)[origins]
    return excitations


def compute_decay(inter_event_times: np.ndarray, decay: float) -> np.ndarray:
    """Compute the fraction of a kernel's excitation that remains after each time: about 0 at a sequence's start."""
    return np.exp(np.fmax(-decay * inter_event_times, -100))  # fmax ignores NaN; the limit avoids slow subnormals


def solve_recurrence(factors: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Solve x[i] = factors[i] x[i - 1] + inputs[i] as a bidiagonal system."""
    from scipy.linalg.blas import dtbsv

    bands = np.empty((2, len(factors)), order="F")
    bands[0] = -factors
    return dtbsv(1, bands, inputs, trans=1, diag=1)


def get_max_duration(inter_event_times: np.ndarray, origins: np.ndarray) -> float:
    """Return the longest time that the targets after `origins` span in one sequence."""
    return float(np.bincount(get_sequence_starts(inter_event_times)[origins], inter_event_times[origins + 1]).max())
