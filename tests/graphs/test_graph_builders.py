import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

from stcli.data.series import Nodes
from stcli.errors import InputError
from stcli.graphs import builders
from stcli.graphs.builders import build_graphs, compute_distance_matrix
from stcli.graphs.settings import GraphSettings
from tests.samples import make_series, make_traffic


def build_graph(series, name, **settings):
    return build_graphs(series, GraphSettings(graph=name, **settings)).popitem()[1]


def get_edges(matrix):
    return {tuple(pair) for pair in np.argwhere(np.triu(matrix)).tolist()}


def make_meridian_series(*degrees):
    ids = np.arange(len(degrees)).astype(str)
    nodes = Nodes(ids, ids, np.column_stack([degrees, np.zeros(len(ids))]))
    return make_series(make_traffic(node_count=len(ids)), nodes=nodes)


def test_distance_graph_uses_great_circle_meters():
    series = make_meridian_series(0, 1, 3)  # a degree is 111,194.9 m
    assert get_edges(build_graph(series, "distance", threshold_distance=111_195)) == {(0, 1)}
    assert get_edges(build_graph(series, "distance", threshold_distance=111_194)) == set()


def test_top_k_graph_links_nearest_nodes_symmetrically():
    series = make_meridian_series(0, 1, 10, 12, 20)
    graph = build_graph(series, "TopK", threshold_neighbour=1)
    assert get_edges(graph) == get_edges(graph.T) == {(0, 1), (2, 3), (3, 4)}
    assert build_graph(series, "TopK").sum() == 5 * 4


@pytest.mark.parametrize("threshold", [-0.1, 0, 0.05])
def test_correlation_graph_matches_pairwise_pearson_of_last_30_days(threshold):
    rng = np.random.default_rng(0)
    values = rng.normal(100, 5, (200, 12)).astype(np.float32)
    values[rng.random(values.shape) < 0.2] = np.nan
    values[:, 0] = 0.1
    values[:, 1] = np.nan
    expected = (pd.DataFrame(values[-120:]).corr().fillna(0).to_numpy() >= threshold) & ~np.eye(12, dtype=bool)
    assert np.array_equal(build_graph(make_series(values), "Correlation", threshold_correlation=threshold), expected)


def test_interaction_graph_sums_both_directions_over_last_12_complete_months():
    trips = {np.datetime64("2024-01") + np.timedelta64(month, "M"): np.zeros((3, 3)) for month in range(15)}
    trips[np.datetime64("2024-01")][0, 2] = trips[np.datetime64("2025-02")][1, 2] = 99
    trips[np.datetime64("2024-02")][0, 1] = trips[np.datetime64("2025-01")][1, 0] = 5
    series = make_series(np.ones((410, 3)), slots_per_day=1, od_matrices=trips)  # ends in mid-February
    assert get_edges(build_graph(series, "Interaction", threshold_interaction=10)) == {(0, 1)}


def test_supplied_graph_is_binarized_without_mutation():
    weights = np.array([[3.0, 0.5], [0, 1]])
    series = make_series(make_traffic(node_count=2), graphs={"Transfer": weights})
    assert build_graph(series, "Transfer").tolist() == [[0, 1], [0, 0]]
    assert weights[0, 0] == 3


@pytest.mark.parametrize(
    ("name", "pattern"),
    [("Distance", "(?s)Distance.*nodes_file"), ("Line", "Line"), ("Interaction", "destination_column")],
)
def test_graph_without_required_input_raises(name, pattern):
    with pytest.raises(InputError, match=pattern):
        build_graph(make_series(make_traffic()), name)


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(builders, "TILE_SIZE", 16)


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("degrees", [1e-7, 0.005, 25])
def test_distance_and_top_k_graphs_on_tied_lattice_match_brute_force(degrees):
    ids = np.arange(60).astype(str)
    coordinates = np.random.default_rng(0).integers(-3, 4, (60, 2)) * degrees + (10, 120)
    series = make_series(make_traffic(node_count=60), nodes=Nodes(ids, ids, coordinates))
    distances = compute_distance_matrix(coordinates)
    np.fill_diagonal(distances, np.inf)
    for radius in (0, *distances[0, 1:6], 1e9):
        assert np.array_equal(build_graph(series, "Distance", threshold_distance=radius), distances <= radius)
    ranks = distances.argsort(stable=True).argsort()
    for count in (1, 5, 59):
        assert np.array_equal(
            build_graph(series, "TopK", threshold_neighbour=count), np.minimum(ranks, ranks.T) < count
        )


@pytest.mark.usefixtures("small_tiles")
def test_correlation_graph_in_tiles_with_missing_values_matches_pandas():
    values = np.random.default_rng(0).normal(100, 5, (120, 56)).astype(np.float32)
    values[:, 1] = 7
    values[::3, 20] = np.nan
    values[:9, 32:48] = np.nan
    expected = (pd.DataFrame(values).corr().fillna(0).to_numpy() >= 0.05) & ~np.eye(56, dtype=bool)
    assert np.array_equal(build_graph(make_series(values), "Correlation", threshold_correlation=0.05), expected)


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("to_matrix", [np.asarray, csr_array])
def test_interaction_graph_in_tiles_matches_full_sum(to_matrix):
    counts = np.random.default_rng(0).integers(200, size=(2, 40, 40), dtype=np.uint8)
    trips = {
        np.datetime64("2024-01") + np.timedelta64(month, "M"): to_matrix(matrix) for month, matrix in enumerate(counts)
    }
    expected = (counts.sum(0) + counts.sum(0).T >= 500) & ~np.eye(40, dtype=bool)
    assert np.array_equal(
        build_graph(make_series(np.ones((70, 40)), slots_per_day=1, od_matrices=trips), "Interaction"), expected
    )
