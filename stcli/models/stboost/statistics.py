"""The fitted statistics that STBoost's features read: each column's scale, neighbors and predictors."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from scipy import sparse

from stcli.data.arrays import (
    coalesce,
    compute_chunked_nanmean,
    compute_nanmean,
    iter_chunk_slices,
    iter_chunks,
)
from stcli.data.series import TimeSeries
from stcli.files import read_arrays, write_arrays
from stcli.graphs.builders import build_graphs
from stcli.graphs.operators import Matrix, has_few_edges
from stcli.graphs.predictors import MAX_PREDICTOR_SLOTS, iter_predictor_scores
from stcli.models.settings import STBoostSettings
from stcli.preprocessing.covariates import CovariateEncoder
from stcli.preprocessing.scaling import Scaler, fit_weather_scaler

_FILE_NAME = "node_statistics.npz"
PREDICTOR_COUNT = 8
MAX_DENSE_COLUMNS = 1024
"""With more columns, weight matrices that are mostly zero are sparse."""
_MIN_MAGNITUDE_FRACTION = 0.01
"""Of the mean over all columns. A node that is inactive in training may become active later."""


@dataclass(frozen=True)
class NodeStatistics:
    """The fitted inputs of the features. The weights are (column, column), and each row sums to 1 or 0."""

    magnitude: np.ndarray
    """(column,): the mean absolute value."""
    residual_rms: np.ndarray
    neighbor_weights: Matrix
    """Over the node's neighbors in the graphs, and its other channels."""
    predictor_weights: Matrix
    """Over the columns whose residual has the highest correlation with this column's next one."""
    weather_scaler: Scaler
    encoder: CovariateEncoder
    """Of the covariates other than the weather."""

    @classmethod
    def fit(cls, series: TimeSeries, baseline: np.ndarray, settings: STBoostSettings) -> Self:
        """Fit on `series` and its `baseline` of the same shape."""
        values = series.values.reshape(len(series), -1)
        baseline = baseline.reshape(len(series), -1)
        squares = ((values[chunk] - baseline[chunk]) ** 2 for chunk in iter_chunk_slices(*values.shape))
        rms = _apply_minimum(np.sqrt(compute_chunked_nanmean(squares, axis=0)))
        magnitude = _apply_minimum(compute_chunked_nanmean(map(np.abs, iter_chunks(values)), axis=0))
        recent = slice(-MAX_PREDICTOR_SLOTS, None)
        predictor_weights = _compute_predictor_weights((values[recent] - baseline[recent]) / rms)
        graphs = list(build_graphs(series, settings).values())
        neighbor_weights = _compute_neighbor_weights(graphs, channel_count=series.values.shape[2])
        weather_scaler = fit_weather_scaler(series, settings.with_weather, "zscore-column")
        encoder = CovariateEncoder.fit(series, include_weather=False) if settings.with_weather else CovariateEncoder()
        return cls(magnitude, rms, neighbor_weights, predictor_weights, weather_scaler, encoder)

    def save(self, directory: Path) -> None:
        """Write the statistics to `directory`. A sparse matrix is stored as its three CSR arrays."""
        arrays = {
            "magnitude": self.magnitude,
            "residual_rms": self.residual_rms,
            "weather_center": self.weather_scaler.center,
            "weather_scale": self.weather_scaler.scale,
        }
        matrices = {"neighbor_weights": self.neighbor_weights, "predictor_weights": self.predictor_weights}
        for key, matrix in matrices.items():
            if sparse.issparse(matrix):
                arrays |= {f"{key}_data": matrix.data, f"{key}_indices": matrix.indices, f"{key}_indptr": matrix.indptr}
            else:
                arrays[key] = matrix
        write_arrays(directory / _FILE_NAME, arrays)
        self.encoder.save(directory)

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the statistics that `save` wrote."""
        arrays = read_arrays(directory / _FILE_NAME)

        def read_matrix(key: str) -> Matrix:
            if key in arrays:
                return arrays[key]
            csr_arrays = (arrays[f"{key}_data"], arrays[f"{key}_indices"], arrays[f"{key}_indptr"])
            return sparse.csr_array(csr_arrays, shape=(len(arrays["magnitude"]),) * 2)

        weather_scaler = Scaler(arrays["weather_center"], arrays["weather_scale"])
        neighbor_weights = read_matrix("neighbor_weights")
        predictor_weights = read_matrix("predictor_weights")
        scales = (arrays["magnitude"], arrays["residual_rms"])
        return cls(*scales, neighbor_weights, predictor_weights, weather_scaler, CovariateEncoder.load(directory))


def _apply_minimum(magnitudes: np.ndarray) -> np.ndarray:
    mean = coalesce(compute_nanmean(magnitudes, axis=None), 0) or np.float32(1)
    return np.maximum(coalesce(magnitudes, mean), _MIN_MAGNITUDE_FRACTION * mean).astype(np.float32)


def _compute_neighbor_weights(graphs: list[np.ndarray], channel_count: int) -> Matrix:
    node_count = len(graphs[0])
    is_sparse = node_count * channel_count > MAX_DENSE_COLUMNS and all(map(has_few_edges, graphs))
    to_matrix = sparse.csr_array if is_sparse else np.asarray
    kron = sparse.kron if is_sparse else np.kron
    weights = sum(_normalize_rows(to_matrix(graph)) for graph in graphs)  # graphs count equally, whatever their density
    same_node = sparse.kron(sparse.eye_array(node_count, dtype=np.float32), ~np.eye(channel_count, dtype=bool), "csr")
    return _normalize_rows(to_matrix(kron(weights, np.ones((channel_count,) * 2, bool)) + same_node.astype(np.float32)))


def _compute_predictor_weights(scaled_residuals: np.ndarray) -> Matrix:
    column_count = scaled_residuals.shape[1]
    top_count = min(PREDICTOR_COUNT, column_count)
    blocks = (
        _normalize_rows(scores * (scores >= np.partition(scores, -top_count)[:, -top_count, None]))
        for scores in iter_predictor_scores(scaled_residuals, lag=1)
    )
    if column_count <= MAX_DENSE_COLUMNS:
        return np.vstack(list(blocks))
    return sparse.vstack(list(map(sparse.csr_array, blocks)), "csr")


def _normalize_rows(weights: Matrix) -> Matrix:
    totals = weights.sum(1, dtype=np.float32)
    normalized = weights / np.where(totals > 0, totals, 1)[:, None]
    return normalized.tocsr().astype(np.float32) if sparse.issparse(normalized) else normalized
