"""A graph learned from residuals: which columns' residuals precede a column's own. A column is a channel of a node."""

from collections.abc import Iterator

import numpy as np

from stcli.data.arrays import coalesce, compute_nanmean
from stcli.graphs.builders import iter_row_slices

MAX_PREDICTOR_SLOTS = 10_000
"""The number of latest slots that suffices to estimate the scores."""
_MAX_RESIDUAL = 4


def iter_predictor_scores(scaled_residuals: np.ndarray, lag: int) -> Iterator[np.ndarray]:
    """Yield blocks of rows of a (column, column) matrix, from (time, column) residuals with a deviation near 1.

    Entry (i, j) is proportional to the correlation of column i with column j `lag` slots earlier. It is 0 if that is
    negative, and on the diagonal.
    """
    zscores = scaled_residuals.clip(-_MAX_RESIDUAL, _MAX_RESIDUAL)
    zscores = np.nan_to_num(zscores - compute_nanmean(zscores, axis=0), copy=False)
    zscores /= coalesce(np.sqrt(compute_nanmean(zscores**2, axis=0)), 0) + 1e-6
    for rows in iter_row_slices(zscores.shape[1]):
        scores = np.maximum(zscores[lag:, rows].T @ zscores[:-lag], 0)
        np.fill_diagonal(scores[:, rows], 0)
        yield scores
