"""Turn the outputs of a network into an `InterEventDistribution`, by a head's closed form or by fixed quadrature."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from stcli.models.neural import backend
from stcli.models.neural.backend import Tensor, ops
from stcli.models.point_processes.heads import Head, InterEventScaler
from stcli.tasks.distributions import InterEventDistribution

_NODE_COUNT = 128
_MIN_NODE_TIME = 1e-4
"""The first positive node, as a fraction of the geometric mean inter-event time."""
_TABULATED_ROW_COUNT = 256
"""Rows whose intensities at all nodes are computed at once."""


def apply_to_rows(function: Callable[..., Tensor], *arrays: np.ndarray) -> np.ndarray:
    """Call `function` eagerly on `arrays` as tensors. They and its result have the same number of rows."""
    row_count = len(arrays[0])
    if backend.IS_JAX and row_count:  # it compiles each operation again for each shape
        padded_count = 4 ** math.ceil(math.log2(row_count) / 2)
        arrays = tuple(np.resize(array, (padded_count, *array.shape[1:])) for array in arrays)
    tensors = (ops.convert_to_tensor(array, array.dtype.name) for array in arrays)
    return ops.convert_to_numpy(function(*tensors))[:row_count]


@backend.enable_float64()
def make_head_distribution(head: Head, states: np.ndarray) -> InterEventDistribution:
    """Return the distribution that the float64 `head` gives after each of the encoder's `states`."""
    mean = head.scaler.mean
    parameters = apply_to_rows(head.compute_parameters, states.astype(np.float64))

    @backend.enable_float64()
    def evaluate(function: Callable[[Tensor, Tensor], Tensor], rows: np.ndarray, times: np.ndarray) -> np.ndarray:
        return apply_to_rows(function, parameters[rows], times[:, None] / mean)

    return InterEventDistribution(
        len(states),
        mean * head.scaler.geometric_mean,
        lambda rows, times: evaluate(head.log_density, rows, times)[:, 0] - np.log(mean),
        lambda rows, times: evaluate(head.cumulative_hazard, rows, times)[:, 0],
        partial(evaluate, head.mark_log_probabilities) if head.mark_count else None,
    )


def make_tabulated_distribution(
    compute_intensities: Callable[[Tensor, Tensor], Tensor],
    states: np.ndarray,
    scaler: InterEventScaler,
    is_marked: bool,
) -> InterEventDistribution:
    """Return the distribution whose hazard interpolates the total intensity linearly between fixed nodes.

    The trapezoid rule is exact for that hazard, so the density integrates to 1, and no error of quadrature can improve
    a score. Beyond the last node the hazard is constant, and at least 1 / that time.
    `compute_intensities` maps (row, state) and (row, point) times in units of `scaler.mean` to (row, point, mark).
    """
    last_node = 2 * scaler.maximum
    nodes = np.append(0, np.geomspace(_MIN_NODE_TIME * scaler.geometric_mean, last_node, _NODE_COUNT - 1))

    def tabulate(batch: Tensor) -> Tensor:
        times = ops.broadcast_to(nodes.astype(np.float32), (batch.shape[0], _NODE_COUNT))
        return ops.sum(compute_intensities(batch, times), -1)

    batches = np.split(states, range(_TABULATED_ROW_COUNT, len(states), _TABULATED_ROW_COUNT))
    hazards = np.concatenate([apply_to_rows(tabulate, batch) for batch in batches], dtype=np.float64)
    slopes = np.pad(np.diff(hazards) / np.diff(nodes), ((0, 0), (0, 1)))
    integrals = np.cumulative_sum((hazards[:, 1:] + hazards[:, :-1]) / 2 * np.diff(nodes), axis=1, include_initial=True)
    hazards[:, -1] = np.maximum(hazards[:, -1], 1 / last_node)

    def interpolate(rows: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the hazard and its integral."""
        columns = np.searchsorted(nodes, times / scaler.mean, side="right") - 1
        offsets = times / scaler.mean - nodes[columns]
        hazard = hazards[rows, columns] + slopes[rows, columns] * offsets
        return hazard / scaler.mean, integrals[rows, columns] + (hazards[rows, columns] + hazard) / 2 * offsets

    def log_density(rows: np.ndarray, times: np.ndarray) -> np.ndarray:
        hazard, cumulative_hazard = interpolate(rows, times)
        return np.log(hazard) - cumulative_hazard

    def mark_log_probabilities(rows: np.ndarray, times: np.ndarray) -> np.ndarray:
        scaled = np.minimum(times[:, None] / scaler.mean, last_node).astype(np.float32)
        intensities = apply_to_rows(compute_intensities, states[rows], scaled)[:, 0].astype(np.float64)
        return np.log(intensities / intensities.sum(1, keepdims=True))

    return InterEventDistribution(
        len(states),
        scaler.mean * scaler.geometric_mean,
        log_density,
        lambda rows, times: interpolate(rows, times)[1],
        mark_log_probabilities if is_marked else None,
    )
