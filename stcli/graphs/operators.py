"""Laplacians and transition matrices of Boolean or weighted graphs: sparse if large with few edges, else dense."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh

Matrix = Any
"""A NumPy array or a SciPy sparse array."""

MAX_SMALL_GRAPH_NODES = 500
"""Up to this size dense products are fast, and so are exact decompositions and powers, which are O(node³)."""
MAX_SPARSE_DENSITY = 0.1
"""At twice this density, a sparse product is no faster than a dense one."""
_SVD_OVERSAMPLING = 10
_SVD_ITERATIONS = 20


def is_small(matrix: Matrix) -> bool:
    """Return whether `matrix` has at most `MAX_SMALL_GRAPH_NODES` columns."""
    return bool(matrix.shape[-1] <= MAX_SMALL_GRAPH_NODES)


def has_few_edges(graph: np.ndarray) -> bool:
    """Return whether the density of `graph` is at most `MAX_SPARSE_DENSITY`."""
    return bool(np.count_nonzero(graph) <= MAX_SPARSE_DENSITY * graph.size)


def to_dense(matrix: Matrix) -> Any:
    """Convert a sparse matrix to a NumPy array. Return any other matrix unchanged."""
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def compute_scaled_laplacian(graph: np.ndarray, normalized: bool = True) -> Matrix:
    """Return 2L / λ_max - I for the Laplacian L of the undirected graph. Its spectrum lies in [-1, 1]."""
    laplacian = _compute_laplacian(_to_adjacency(graph), normalized)
    laplacian /= (_compute_max_eigenvalue(laplacian) or 1) / 2
    return (laplacian - sparse.eye_array(len(graph))).astype(np.float32)


def compute_random_walk(graph: np.ndarray) -> Matrix:
    """Return the transition matrix: each row divided by its sum. A node without edges has a row of zeros."""
    adjacency = _to_adjacency(graph)
    degree = adjacency.sum(1, dtype=np.float32)
    return (adjacency / np.where(degree > 0, degree, 1)[:, None]).astype(np.float32, copy=False)


def compute_svd_factors(matrix: Matrix, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Return two (node, at most `rank`) arrays A and B such that ABᵀ is the truncated SVD of `matrix`.

    A large matrix is approximated by subspace iteration, which terminates however many singular values are equal.
    """
    if is_small(matrix):
        left, values, right = np.linalg.svd(matrix)
    else:
        basis = np.random.default_rng(0).standard_normal((matrix.shape[0], rank + _SVD_OVERSAMPLING), np.float32)
        for _ in range(_SVD_ITERATIONS):
            basis = np.linalg.qr(matrix @ (matrix.T @ basis)).Q
        left, values, right = np.linalg.svd(basis.T @ matrix, full_matrices=False)
        left = basis @ left
    return (left * np.sqrt(values))[:, :rank], (right.T * np.sqrt(values))[:, :rank]


def _to_adjacency(graph: np.ndarray) -> Matrix:
    return sparse.csr_array(graph) if not is_small(graph) and has_few_edges(graph) else graph


def _compute_laplacian(adjacency: Matrix, normalized: bool) -> Matrix:
    adjacency = adjacency.maximum(adjacency.T) if sparse.issparse(adjacency) else np.maximum(adjacency, adjacency.T)
    degree = adjacency.sum(1).astype(np.float64)
    if not normalized:
        return sparse.diags_array(degree) - adjacency
    inverse_root = np.divide(1, np.sqrt(degree), out=np.zeros_like(degree), where=degree > 0)
    return sparse.eye_array(len(degree)) - adjacency * inverse_root[:, None] * inverse_root


def _compute_max_eigenvalue(laplacian: Matrix) -> float:
    if is_small(laplacian):
        return float(np.linalg.eigvalsh(laplacian)[-1])
    if not laplacian.diagonal().any():  # ARPACK rejects a zero matrix
        return 0
    start = np.random.default_rng(0).normal(size=laplacian.shape[0])
    # tol applies to the eigenvector; the eigenvalue is ten times as exact. A lower tol is slow on a long path graph.
    return float(eigsh(laplacian, 1, which="LA", v0=start, ncv=40, tol=1e-5, return_eigenvectors=False)[0])
