from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array

from stcli.data.series import Nodes
from stcli.graphs import builders
from stcli.graphs.builders import adapt_thresholds, count_isolated_nodes, make_graph
from stcli.graphs.settings import GraphSettings
from tests.samples import make_series, make_traffic

DEFAULT_KEYS = GraphSettings.model_fields.keys()


def make_located_series(node_count=40, extent_degrees=0.05, trip_rate=200.0):
    rng = np.random.default_rng(0)
    ids = np.arange(node_count).astype(str)
    nodes = Nodes(ids, ids, rng.uniform(0, extent_degrees, (node_count, 2)))
    trips = {np.datetime64("2024-01"): rng.poisson(trip_rate, (node_count, node_count))}
    return make_series(make_traffic(days=40, node_count=node_count), nodes=nodes, od_matrices=trips)


def make_sparse_demand():
    """Return 8 busy nodes with a common daily profile, and 65 whose counts are mostly noise."""
    profile = 1.5 + np.sin(2 * np.pi * np.arange(720) / 24)
    rates = np.concatenate([np.full(8, 50), np.linspace(0.02, 0.5, 65)])
    return make_series(np.random.default_rng(0).poisson(np.outer(profile, rates)), slots_per_day=24)


def make_adapted_graph(series, settings):
    return make_graph(
        series, settings.graph, settings.model_copy(update=adapt_thresholds(series, settings, DEFAULT_KEYS))
    )


def assert_informative(graph):
    node_count = len(graph)
    assert count_isolated_nodes(graph) <= node_count / 4
    assert graph.sum() <= 0.7 * node_count * (node_count - 1)


@pytest.mark.parametrize("node_count", [8, 20])
@pytest.mark.parametrize(
    ("name", "options", "defect"),
    [
        ("Correlation", {}, "links 100%"),
        ("Distance", {"extent_degrees": 0.001}, "links 100%"),
        ("Distance", {"extent_degrees": 5}, "isolates"),
        ("Interaction", {"trip_rate": 5000}, "links 100%"),
        ("Interaction", {"trip_rate": 3}, "isolates"),
        ("TopK", {}, "links 100%"),
    ],
)
def test_degenerate_default_threshold_is_replaced_and_logged(name, options, defect, node_count, caplog):
    caplog.set_level("INFO")
    assert_informative(make_adapted_graph(make_located_series(node_count, **options), GraphSettings(graph=name)))
    assert defect in caplog.text


@pytest.mark.parametrize("sampled_node_count", [512, 25])
def test_correlation_threshold_is_lowered_for_sparse_demand(monkeypatch, sampled_node_count):
    monkeypatch.setattr(builders, "MAX_SAMPLED_NODES", sampled_node_count)
    series = make_sparse_demand()
    settings = GraphSettings(threshold_correlation=0.7)
    assert count_isolated_nodes(make_graph(series, "Correlation", settings)) == 65
    assert_informative(make_adapted_graph(series, settings))


def test_constant_and_unobserved_nodes_stay_isolated():
    values = make_traffic(node_count=40)
    values[:, 10:25] = 0
    values[:, 25:] = np.nan
    graph = make_adapted_graph(make_series(values), GraphSettings())
    assert graph[:10].any(1).all()
    assert not graph[10:].any()


def test_pairs_without_trips_stay_unlinked():
    trips = np.eye(40, k=1)
    series = replace(make_located_series(), od_matrices={np.datetime64("2024-01-05"): csr_array(trips)})
    assert np.array_equal(make_adapted_graph(series, GraphSettings(graph="Interaction")), trips + trips.T > 0)


@pytest.mark.parametrize(
    ("series", "name"),
    [
        (make_located_series(), "Distance"),
        (make_located_series(node_count=2), "Correlation"),
        (make_located_series(trip_rate=0), "Interaction"),
        (make_series(make_traffic()), "Distance"),
    ],
    ids=["informative", "two nodes", "no trips", "no coordinates"],
)
def test_threshold_is_kept_if_no_better_one_is_needed_or_exists(series, name):
    assert adapt_thresholds(series, GraphSettings(graph=name), DEFAULT_KEYS) == {}


def test_user_specified_threshold_is_kept():
    settings = GraphSettings(graph="Correlation-TopK")
    thresholds = adapt_thresholds(make_located_series(20), settings, DEFAULT_KEYS - {"threshold_correlation"})
    assert thresholds == {"threshold_neighbour": 4}
