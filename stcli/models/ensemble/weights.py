"""The optimization of an ensemble's weights. Arrays are (origin, step, ...), and weights are (step, member)."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import minimize

_KNOT_COUNT = 4
"""Weights are free at this many steps, spaced geometrically, and linear between them."""
_PENALTY = 0.2
"""On the squared distance from the prior, relative to the loss of one window. For members whose errors correlate at
0.9, the prior then weighs as much as four windows."""
_MAX_OFFSET_WEIGHT = 10

type _Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""Maps (step, origin, column) errors to their summed loss and its gradient."""


def fit_point_weights(
    forecasts: Sequence[np.ndarray], actual: np.ndarray, metric: str, window_count: float
) -> np.ndarray:
    """Return convex weights, shrunk toward equal ones by less as `window_count` grows.

    They minimize the sum of each origin's `metric`. Pooled squares would let one faulty slot choose the weights.
    """

    def compute_loss(errors: np.ndarray) -> tuple[float, np.ndarray]:
        if metric == "mae":
            return np.abs(errors).sum(), np.sign(errors)
        norms = np.linalg.vector_norm(errors, axis=(0, 2), keepdims=True)
        return norms.sum(), errors / np.where(norms > 0, norms, 1)

    prior = np.full((actual.shape[1], len(forecasts)), 1 / len(forecasts))
    weights = _minimize_loss(forecasts, actual, compute_loss, prior, window_count, is_convex=True).round(4)
    return weights / weights.sum(1, keepdims=True)


def fit_offset_weights(
    offsets: Sequence[np.ndarray], residuals: np.ndarray, level: float, prior: np.ndarray, window_count: float
) -> np.ndarray:
    """Return the weights of the members' `offsets` from their medians that minimize the pinball loss at `level`.

    Their sum is free, which calibrates the quantile: a blend errs less than its members.
    """

    def compute_loss(errors: np.ndarray) -> tuple[float, np.ndarray]:
        slopes = (errors > 0) - level
        return np.vdot(slopes, errors), slopes

    return _minimize_loss(offsets, residuals, compute_loss, prior, window_count, is_convex=False)


def _minimize_loss(
    features: Sequence[np.ndarray],
    target: np.ndarray,
    compute_loss: _Loss,
    prior: np.ndarray,
    window_count: float,
    is_convex: bool,
) -> np.ndarray:
    """Fit non-negative weights. The penalty pulls each knot toward `prior` and toward the mean change of all knots."""
    origin_count, step_count = target.shape[:2]
    is_observed = ~np.isnan(target)

    def group_by_step(values: np.ndarray) -> np.ndarray:
        return np.where(is_observed, values, 0).swapaxes(0, 1).reshape(step_count, -1)

    design = np.stack([group_by_step(feature) for feature in features], axis=1, dtype=np.float64)
    targets = group_by_step(target)

    def compute_data_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        errors = (weights[:, None] @ design)[:, 0] - targets
        loss, slopes = compute_loss(errors.reshape(step_count, origin_count, -1))
        return loss, (design @ slopes.reshape(step_count, -1, 1))[..., 0]

    prior_loss = compute_data_loss(prior)[0]
    if prior_loss <= 0:
        return prior
    knots = np.unique(np.geomspace(1, step_count, _KNOT_COUNT).round().astype(int)) - 1
    basis = np.stack([np.interp(np.arange(step_count), knots, row) for row in np.eye(len(knots))], axis=1)
    start = prior[knots]
    penalty = _PENALTY / window_count / len(knots)

    def compute_objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        weights = parameters.reshape(start.shape)
        loss, gradient = compute_data_loss(basis @ weights)
        changes = weights - start
        deviations = changes - changes.mean(0)
        objective = loss / prior_loss + penalty * np.sum(changes**2 + deviations**2)
        return objective, (basis.T @ gradient / prior_loss + 2 * penalty * (changes + deviations)).ravel()

    sums = np.kron(np.eye(len(knots)), np.ones(len(features)))
    constraint = {"type": "eq", "fun": lambda parameters: sums @ parameters - 1, "jac": lambda parameters: sums}
    result = minimize(
        compute_objective,
        start.ravel(),
        jac=True,
        method="SLSQP",
        bounds=[(0, 1 if is_convex else _MAX_OFFSET_WEIGHT)] * start.size,
        constraints=[constraint] if is_convex else [],
        tol=1e-6 if is_convex else 1e-5,
    )
    return basis @ result.x.reshape(start.shape).clip(0)
