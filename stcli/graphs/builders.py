"""Graphs between nodes, built from the training split alone, and the adaptation of their default thresholds.

Node pairs are scored in tiles, so that no float matrix of all pairs is held. Coordinates are (node, 2), in degrees.
"""

import logging
import math
from collections.abc import Callable, Collection, Iterator
from copy import deepcopy
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from stcli import plugins
from stcli.data.arrays import compute_nanmean, iter_chunk_slices
from stcli.data.series import TimeSeries
from stcli.errors import InputError
from stcli.graphs.settings import GraphSettings
from stcli.limits import BYTES_PER_VALUE, check_memory
from stcli.settings import format_overrides

CORRELATION_DAYS = 30
INTERACTION_MONTHS = 12
TILE_SIZE = 1024
EARTH_RADIUS_METERS = 6_371_000
_COSINE_TOLERANCE = 1e-13
"""Far above the rounding error of a cosine, so that preselecting pairs by their cosine drops no edge."""
MAX_DENSITY = 0.75
"""Fraction of node pairs above which a graph counts as nearly complete."""
TARGET_DEGREE = 8
"""Minimum degree of the median node under an adapted threshold."""
TARGET_ISOLATED_FRACTION = 0.1
MAX_SAMPLED_NODES = 512

PairScorer = Callable[[slice, slice], np.ndarray]
"""Maps two slices of nodes to the (row, column) scores of their pairs."""

log = logging.getLogger(__name__)


def build_graphs(series: TimeSeries, settings: GraphSettings) -> dict[str, np.ndarray]:
    """Build each graph that `settings.graph` names. `series` must end before the test split."""
    graphs = {}
    for name in settings.graph.split("-"):
        matrix = _build_matrix(series, name, settings)
        edges = _to_edges(matrix)
        graphs[name] = edges if matrix.dtype == bool else matrix
        isolated_count = count_isolated_nodes(edges)
        suffix = f", {isolated_count} isolated nodes" if isolated_count else ""
        log.info(f"Graph {name}: {np.count_nonzero(edges):,} edges{suffix}")
    return graphs


def make_graph(series: TimeSeries, name: str, settings: GraphSettings) -> np.ndarray:
    """Return the graph `name` as a Boolean (node, node) matrix without self-loops."""
    return _to_edges(_build_matrix(series, name, settings))


def _to_edges(matrix: np.ndarray) -> np.ndarray:
    edges = matrix if matrix.dtype == bool else matrix > 0
    np.fill_diagonal(edges, False)
    return edges


def _check_graph_memory(name: str, node_count: int, bytes_per_pair: int = 1) -> None:
    subject = f"The {name} graph of {node_count:,} nodes"
    check_memory(bytes_per_pair * node_count**2, subject, "fewer nodes, or a model without a graph")


def count_isolated_nodes(graph: np.ndarray) -> int:
    """Count the nodes that have no edge in either direction."""
    return int((~(graph.any(0) | graph.any(1))).sum())


def isolates_most_nodes(graph: np.ndarray) -> bool:
    """Return whether at least half of the nodes have no edge."""
    return 2 * count_isolated_nodes(graph) >= len(graph)


def links_most_nodes(series: TimeSeries, name: str, settings: GraphSettings) -> bool:
    """Return whether more than half of the nodes have an edge in the graph `name`."""
    return not isolates_most_nodes(make_graph(series, name, settings))


def list_available_graphs(series: TimeSeries) -> list[str]:
    """List the graphs that `series` supplies, and then the built-in ones that can be derived from it."""
    is_available = {
        "Neighbor": series.grid is not None,
        "Distance": series.is_located,
        "Correlation": True,
        "Interaction": bool(series.complete_od_matrices),
        "TopK": series.is_located,
    }
    return list(dict.fromkeys([*series.graphs, *filter(is_available.get, is_available)]))


def _build_matrix(series: TimeSeries, name: str, settings: GraphSettings) -> np.ndarray:
    """Return a new matrix: the weights of a given or custom graph if requested, and otherwise a mask."""
    _check_graph_memory(name, len(series.nodes))
    matrix = _build_adjacency(series, name, settings)
    return np.maximum(matrix, matrix.T) if settings.symmetric_graphs else matrix


def _build_adjacency(series: TimeSeries, name: str, settings: GraphSettings) -> np.ndarray:
    if name in ("Distance", "TopK"):
        hint = "\nAdd -p nodes_file:FILE, or try -p graph:Correlation."
        coordinates = series.get_coordinates(f"The {name} graph", hint)
        if name == "Distance":
            return _build_radius_graph(coordinates, settings.threshold_distance)
        return _build_knn_graph(coordinates, settings.threshold_neighbour)
    if name == "Correlation":
        return _build_threshold_graph(series, make_correlation_scorer(series), settings.threshold_correlation)
    if name == "Interaction":
        return _build_threshold_graph(series, make_trip_scorer(series), settings.threshold_interaction)
    if name in settings.plugin_graphs:
        matrix = _call_graph_function(series, name, plugins.load(settings.plugin_graphs[name], "stcli.graphs"))
        return _keep_positive(matrix, name, settings)
    if name == "Neighbor" and series.grid:
        return _build_grid_graph(series.grid.places)
    if name not in series.graphs:
        supplied = ", ".join(series.graphs) or "none"
        hint = " Add -p graph_file:FILE." if name == "Neighbor" else ""
        raise InputError(f"{series.name} has no {name} graph. Supplied graphs: {supplied}.{hint}")
    return _keep_positive(series.graph_weights.get(name, series.graphs[name]), name, settings)


def _keep_positive(matrix: np.ndarray, name: str, settings: GraphSettings) -> np.ndarray:
    """Return the mask of the positive entries; or, if `weighted_graphs` is true, their float32 values."""
    if not settings.weighted_graphs:
        return matrix > 0
    _check_graph_memory(name, len(matrix), 2 * BYTES_PER_VALUE)
    with np.errstate(over="ignore"):
        weights = np.fmax(matrix, 0, dtype=np.float32)
    if np.isinf(weights).any():
        raise InputError(f"The graph {name} has an infinite weight. Make it finite, or set weighted_graphs:false.")
    return weights


def _call_graph_function(series: TimeSeries, name: str, function: Callable[[TimeSeries], Any]) -> np.ndarray:
    matrix = np.asarray(function(deepcopy(series)))  # a copy, so that it cannot alter the training and test data
    shape = (len(series.nodes),) * 2
    if matrix.shape != shape or matrix.dtype.kind not in "biuf":
        raise InputError(f"The graph {name} should be numbers of shape {shape}, not {matrix.dtype} of {matrix.shape}.")
    return matrix


def iter_row_slices(node_count: int) -> Iterator[slice]:
    """Yield slices of whole rows of a (node, node) matrix, each with about as many entries as a tile."""
    return iter_chunk_slices(node_count, node_count, TILE_SIZE**2)


def _build_symmetric_graph(node_count: int, build_tile: Callable[[slice, slice], np.ndarray]) -> np.ndarray:
    graph = np.empty((node_count, node_count), bool)
    for rows, columns in combinations_with_replacement(iter_chunk_slices(node_count, 1, TILE_SIZE), 2):
        tile = build_tile(rows, columns)
        graph[rows, columns] = tile
        graph[columns, rows] = tile.T
    return graph


def _build_threshold_graph(series: TimeSeries, score_pairs: PairScorer, min_score: float) -> np.ndarray:
    return _build_symmetric_graph(len(series.nodes), lambda rows, columns: score_pairs(rows, columns) >= min_score)


def _build_grid_graph(cell_coordinates: np.ndarray) -> np.ndarray:
    """Link the cells that share a side or a corner."""

    def build_tile(rows: slice, columns: slice) -> np.ndarray:
        return np.logical_and(*(abs(axis[rows, None] - axis[columns]) <= 1 for axis in cell_coordinates.T))

    return _build_symmetric_graph(len(cell_coordinates), build_tile)


def _build_radius_graph(coordinates: np.ndarray, radius: float) -> np.ndarray:
    """Link the nodes at most `radius` meters apart. Cosines preselect pairs cheaply, and the haversine decides."""
    vectors = _compute_unit_vectors(coordinates)
    min_cosine = np.cos(min(radius / EARTH_RADIUS_METERS, np.pi)) - _COSINE_TOLERANCE

    def build_tile(rows: slice, columns: slice) -> np.ndarray:
        tile = vectors[rows] @ vectors[columns].T >= min_cosine
        sources, targets = tile.nonzero()
        tile[sources, targets] = compute_distances(coordinates[rows][sources], coordinates[columns][targets]) <= radius
        return tile

    return _build_symmetric_graph(len(coordinates), build_tile)


def _build_knn_graph(coordinates: np.ndarray, k: int) -> np.ndarray:
    """Link each node, in both directions, to its `k` nearest neighbors. The lower index wins a tie."""
    vectors = _compute_unit_vectors(coordinates)
    k = min(k, len(vectors))
    graph = np.zeros((len(vectors), len(vectors)), bool)
    for rows in iter_row_slices(len(vectors)):
        cosines = vectors[rows] @ vectors.T
        np.fill_diagonal(cosines[:, rows], -np.inf)
        sources, targets = np.nonzero(cosines >= np.partition(cosines, -k)[:, -k, None] - _COSINE_TOLERANCE)
        sources += rows.start
        targets = targets[np.lexsort((compute_distances(coordinates[sources], coordinates[targets]), sources))]
        is_nearest = np.arange(len(sources)) - np.searchsorted(sources, sources) < k
        graph[sources[is_nearest], targets[is_nearest]] = True
        graph[targets[is_nearest], sources[is_nearest]] = True
    return graph


def compute_distances(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the haversine distances in meters between two (..., 2) coordinate arrays, which broadcast."""
    lat, lng = np.moveaxis(np.radians(sources), -1, 0)
    to_lat, to_lng = np.moveaxis(np.radians(targets), -1, 0)
    haversine = np.sin((lat - to_lat) / 2) ** 2 + np.cos(lat) * np.cos(to_lat) * np.sin((lng - to_lng) / 2) ** 2
    return 2 * EARTH_RADIUS_METERS * np.arcsin(np.sqrt(haversine.clip(0, 1)))


def compute_distance_matrix(coordinates: np.ndarray) -> np.ndarray:
    """Return the (node, node) distances in meters."""
    return compute_distances(coordinates[:, None], coordinates)


def _compute_unit_vectors(coordinates: np.ndarray) -> np.ndarray:
    lat, lng = np.radians(coordinates, dtype=np.float64).T
    return np.column_stack([np.cos(lat) * np.cos(lng), np.cos(lat) * np.sin(lng), np.sin(lat)])


def make_correlation_scorer(series: TimeSeries) -> PairScorer:
    """Score node pairs by Pearson's r over the slots of the last `CORRELATION_DAYS` that both observed.

    Channels are summed. An undefined r is 0.
    """
    values = series.values[-CORRELATION_DAYS * series.clock.slots_per_day :].sum(2, dtype=np.float64)
    centered = np.nan_to_num(values - compute_nanmean(values, axis=0, dtype=np.float64))
    is_observed = ~np.isnan(values)

    def get_mask(nodes: slice) -> np.ndarray:
        mask = is_observed[:, nodes]
        # One column for all nodes is faster but rounds differently, which can flip a tie. One tile does not need it.
        if mask.shape != is_observed.shape and (mask == mask[:, :1]).all():
            mask = mask[:, :1]
        return mask.astype(np.float64)

    def score_pairs(rows: slice, columns: slice) -> np.ndarray:
        row_mask = get_mask(rows)
        column_mask = get_mask(columns)
        count = row_mask.T @ column_mask
        row_sums, row_variance = _compute_moments(centered[:, rows], column_mask, count)
        column_sums, column_variance = _compute_moments(centered[:, columns], row_mask, count.T)
        covariance = count * (centered[:, rows].T @ centered[:, columns]) - row_sums * column_sums.T
        scale = np.sqrt(row_variance * column_variance.T)
        return np.divide(covariance, scale, out=np.zeros_like(covariance), where=scale > 0)

    return score_pairs


def _compute_moments(centered: np.ndarray, mask: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sum, and the variance times count², over the slots in each column of `mask`."""
    sums = centered.T @ mask
    squares = (centered**2).T @ mask
    variance = count * squares - sums**2
    return sums, np.where(variance > 1e-10 * count * squares, variance, 0)  # a lower value is rounding error


def make_trip_scorer(series: TimeSeries) -> PairScorer:
    """Score node pairs by their trips in both directions over the last `INTERACTION_MONTHS`."""
    od_matrices = series.complete_od_matrices
    if not od_matrices:
        raise InputError(
            "The Interaction graph needs records with a destination_column, or the trips of a month that ends before "
            f"the test split; {series.name} has none."
        )
    first_month = max(od_matrices).astype("datetime64[M]") - np.timedelta64(INTERACTION_MONTHS - 1, "M")
    matrices: list[Any] = [matrix for period, matrix in od_matrices.items() if period >= first_month]
    if not isinstance(matrices[0], np.ndarray):  # sparse matrices are fast to add and slow to slice
        matrices = [sum(matrix.astype(np.float64) for matrix in matrices)]

    def count_trips(origins: slice, destinations: slice) -> np.ndarray:
        total: Any = sum(matrix[origins, destinations].astype(np.float64) for matrix in matrices)
        return total if isinstance(total, np.ndarray) else total.toarray()

    return lambda rows, columns: count_trips(rows, columns) + count_trips(columns, rows).T


def adapt_thresholds(series: TimeSeries, settings: GraphSettings, default_keys: Collection[str]) -> dict[str, float]:
    """Return new values for the thresholds in `default_keys` whose graph in `settings.graph` is degenerate.

    `series` must end before the validation split, so that validation scores stay out of sample.
    """
    if len(series.nodes) < 3:  # every graph is empty or complete
        return {}
    available_names = list_available_graphs(series)
    thresholds = {}
    for name, (key, choose_threshold) in _THRESHOLDS.items():
        if name not in settings.graph.split("-") or name not in available_names or key not in default_keys:
            continue
        defect = _describe_defect(make_graph(series, name, settings))
        threshold = choose_threshold(series) if defect else None
        if threshold is not None:
            thresholds[key] = threshold
            default = format_overrides({key: getattr(settings, key)})
            log.info(f"Graph {name}: the default {default} {defect}; using {format_overrides({key: threshold})}")
    return thresholds


def _describe_defect(graph: np.ndarray) -> str | None:
    node_count = len(graph)
    if isolates_most_nodes(graph):
        return f"isolates {count_isolated_nodes(graph):,} of {node_count:,} nodes"
    density = np.count_nonzero(graph) / (node_count * (node_count - 1))
    return f"links {density:.0%} of the node pairs" if density > MAX_DENSITY else None


def _choose_distance(series: TimeSeries) -> float | None:
    coordinates = series.nodes.coordinates
    score = _choose_min_score(series, lambda rows: -compute_distances(coordinates[rows, None], coordinates))
    return None if score is None else float(math.ceil(-score))


def _choose_correlation(series: TimeSeries) -> float | None:
    score_pairs = make_correlation_scorer(series)
    score = _choose_min_score(series, lambda rows: score_pairs(rows, slice(None)), lower_bound=1e-6)
    return None if score is None else math.floor(score * 1e6) / 1e6


def _choose_trip_count(series: TimeSeries) -> float | None:
    score_pairs = make_trip_scorer(series)
    return _choose_min_score(series, lambda rows: score_pairs(rows, slice(None)), lower_bound=0)


def _choose_neighbor_count(series: TimeSeries) -> int:
    """Return a `threshold_neighbour` whose symmetrized graph links at most about half of the pairs."""
    return min(TARGET_DEGREE, max(1, (len(series.nodes) - 1) // 4))


def _choose_min_score(
    series: TimeSeries, score_rows: Callable[[slice], np.ndarray], lower_bound: float = -np.inf
) -> float | None:
    """Return the highest score that meets `TARGET_DEGREE` and `TARGET_ISOLATED_FRACTION` on a sample of nodes.

    `score_rows` gives the (row, node) scores of a slice of nodes. At most half of the pairs are linked, ties apart.
    Pairs that score `lower_bound` or less are never linked; return None if all do.
    """
    node_count = len(series.nodes)
    rows = slice(None, None, math.ceil(node_count / MAX_SAMPLED_NODES))
    is_other_node = np.arange(node_count)[rows, None] != np.arange(node_count)
    scores = score_rows(rows)[is_other_node].reshape(-1, node_count - 1)
    top_scores = np.sort(scores, axis=1)[:, -TARGET_DEGREE:]
    top_scores = np.where(top_scores > lower_bound, top_scores, np.nan)[top_scores[:, -1] > lower_bound]
    if not len(top_scores):
        return None
    for_degree = np.quantile(np.nanmin(top_scores, axis=1), 0.5, method="lower")
    for_isolation = np.quantile(top_scores[:, -1], TARGET_ISOLATED_FRACTION, method="lower")
    for_density = np.quantile(scores, 0.5, method="higher")
    return float(max(min(for_degree, for_isolation), for_density))


_THRESHOLDS: dict[str, tuple[str, Callable[[TimeSeries], float | None]]] = {
    "Distance": ("threshold_distance", _choose_distance),
    "Correlation": ("threshold_correlation", _choose_correlation),
    "Interaction": ("threshold_interaction", _choose_trip_count),
    "TopK": ("threshold_neighbour", _choose_neighbor_count),
}
