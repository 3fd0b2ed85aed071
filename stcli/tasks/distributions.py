"""What a model of events returns: the distribution of the next event's time and mark."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_EVENT_CHUNK_SIZE = 4096
_QUANTILE_LOG_TOLERANCE = 1e-8
_QUANTILE_LOG_RANGE = 100
"""A quantile is searched within exp(±this) times the distribution's scale."""
_MEAN_NODES = np.linspace(-5, 5, 64)
"""The mean is integrated over u, where τ = median · exp(sinh(u) / 4): densely near the median, and up to 1e8 of it."""

RowFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]


class InterEventDistribution(NamedTuple):
    """The distribution of the next event at `size` origins. Its functions take rows, and a time τ for each.

    Attributes:
        size: The number of origins.
        scale: A typical inter-event time, from which the search for a quantile starts.
        log_density: The log density of τ, whatever the mark.
        cumulative_hazard: The integral up to τ of the sum of all marks' intensities.
        mark_log_probabilities: (row, mark): the log probability of each mark, given τ. None without marks.
    """

    size: int
    scale: float
    log_density: RowFunction
    cumulative_hazard: RowFunction
    mark_log_probabilities: RowFunction | None = None

    def compute_quantile(self, quantile_level: float | np.ndarray) -> np.ndarray:
        """Return each row's quantile, at one level or at a level for each; NaN where a defective density has none."""
        from scipy.optimize.elementwise import bracket_root, find_root  # on use: a slow import

        rows = np.arange(self.size)
        target_hazards = np.broadcast_to(-np.log1p(-quantile_level), rows.shape)

        def compute_log_ratio(log_time: np.ndarray, rows: np.ndarray) -> np.ndarray:
            # On log scales a cumulative hazard is nearly linear, so the root takes few steps.
            hazard = self.cumulative_hazard(rows, self.scale * np.exp(log_time))
            return np.log(np.clip(hazard / target_hazards[rows], 1e-300, 1e300))

        limit = _QUANTILE_LOG_RANGE
        bracket = bracket_root(compute_log_ratio, -2.0, 1.0, xmin=-limit, xmax=limit, args=(rows,), maxiter=12).bracket
        root = find_root(compute_log_ratio, bracket, args=(rows,), tolerances={"xatol": _QUANTILE_LOG_TOLERANCE})
        return np.where(root.success, self.scale * np.exp(root.x), np.nan)

    def compute_mean(self, median: np.ndarray) -> np.ndarray:
        """Integrate each row's survival function around its `median`. Mass that never arrives is left out."""
        rows = np.arange(self.size)
        times = np.exp(np.sinh(_MEAN_NODES) / 4)[:, None] * np.nan_to_num(median, nan=self.scale)
        survival = np.exp(-np.array([self.cumulative_hazard(rows, node_times) for node_times in times]))
        return np.trapezoid((survival - survival[-1]) * times * np.cosh(_MEAN_NODES)[:, None] / 4, _MEAN_NODES, axis=0)


def split_into_chunks(array: np.ndarray) -> list[np.ndarray]:
    """Split an array with a row for each origin into the chunks for which a point process returns distributions."""
    return np.split(array, range(_EVENT_CHUNK_SIZE, len(array), _EVENT_CHUNK_SIZE))
