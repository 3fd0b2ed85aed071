"""Convert quantiles from a model's fixed levels to any others."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np


def resample_quantiles(quantiles: np.ndarray, levels: Sequence[float], new_levels: Sequence[float]) -> np.ndarray:
    """Sort the (..., level) `quantiles`, and return those at `new_levels`. `levels` must lie on both sides of 0.5.

    They are linear in the level's normal score. A tail continues the line from the median to the outermost quantile.
    """
    scores, new_scores = (np.array(list(map(NormalDist().inv_cdf, items))) for items in (levels, new_levels))

    def get_coefficients(points: np.ndarray) -> np.ndarray:
        return np.array([np.interp(points, scores, row) for row in np.eye(len(scores))])

    median = get_coefficients(np.zeros(1))
    factors = np.maximum(1, np.maximum(new_scores / scores[0], new_scores / scores[-1]))
    coefficients = median + (get_coefficients(new_scores) - median) * factors
    return np.sort((np.sort(quantiles) @ coefficients).astype(np.float32))
