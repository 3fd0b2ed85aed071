"""Edge weights and self-loops, from the file to the network."""

from pathlib import Path

import numpy as np
import pytest

import stcli
from stcli.errors import InputError
from stcli.graphs.operators import compute_random_walk, compute_scaled_laplacian, to_dense
from stcli.runs.staleness import check_run_is_current
from tests.samples import make_frame, make_traffic

TABLE = make_frame(make_traffic(node_count=3))
WEIGHTS = np.array([[1, 0.5, 0.25], [0.125, 0, 0], [0, 0, 0]], np.float32)
EDGES = [[False, True, True], [True, False, False], [False, False, False]]
PLUGIN = """
import numpy as np
import stcli

class Mine(stcli.Network):
    class Settings(stcli.NetworkSettings, stcli.GraphSettings):
        {declaration}

    def __init__(self, settings, context):
        super().__init__(settings, context)
        np.save("received.npy", context.graph)
        self.gain = self.add_weight((), "ones")

    def call(self, batch, training=False):
        return self.gain * batch.closeness[:, -1:]
"""


def load_graph(weights=WEIGHTS, **keys):
    np.save("graph.npy", weights)
    return stcli.load_data(TABLE, graph_file="graph.npy", **keys).graphs["Neighbor"]


def test_graph_file_is_boolean_unless_weights_are_requested():
    assert (load_graph().dtype, load_graph().tolist()) == (bool, EDGES)
    assert np.array_equal(load_graph(weighted_graphs=True), WEIGHTS)


def test_graph_weights_follow_selected_nodes():
    assert load_graph(weighted_graphs=True, nodes=["s0", "s2"]).tolist() == [[1, 0.25], [0, 0]]


def test_symmetric_graph_takes_larger_weight():
    assert np.array_equal(load_graph(weighted_graphs=True, symmetric_graphs=True), np.maximum(WEIGHTS, WEIGHTS.T))


def test_derived_graph_stays_boolean_without_self_loops():
    graph = stcli.load_data(TABLE, graph="Correlation", threshold_correlation=-1, weighted_graphs=True).graphs
    assert np.array_equal(graph["Correlation"], ~np.eye(3, dtype=bool))


def test_custom_graph_keeps_positive_weights_and_rejects_infinity():
    keys = {"custom_graphs": "mine.py:Mine", "graph": "Mine", "weighted_graphs": True}
    Path("mine.py").write_text("def Mine(series):\n    return [[2, -1, float('nan')]] * 3\n")
    assert stcli.load_data(TABLE, **keys).graphs["Mine"].tolist() == [[2, 0, 0]] * 3
    Path("mine.py").write_text("def Mine(series):\n    return [[1e300] * 3] * 3\n")
    with pytest.raises(InputError, match="infinite weight"):
        _ = stcli.load_data(TABLE, **keys).graphs


@pytest.mark.parametrize("node_count", [3, 600])
def test_operators_of_weighted_graph_match_definitions(node_count):
    graph = np.pad(WEIGHTS, (0, node_count - 3))
    expected = np.array([[4 / 7, 2 / 7, 1 / 7], [1, 0, 0], [0, 0, 0]])
    assert to_dense(compute_random_walk(graph))[:3, :3] == pytest.approx(expected)
    adjacency = np.maximum(WEIGHTS, WEIGHTS.T)
    laplacian = np.eye(3) - adjacency / np.sqrt(np.outer(adjacency.sum(1), adjacency.sum(1)))
    expected = 2 * laplacian / np.linalg.eigvalsh(laplacian).max() - np.eye(3)
    assert to_dense(compute_scaled_laplacian(graph))[:3, :3] == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_stgcn_run_depends_on_weights_and_restores_them():
    TABLE.to_csv("table.csv")
    runs = []
    for weights in (WEIGHTS, np.sqrt(WEIGHTS)):
        np.save("graph.npy", weights)
        runs.append(stcli.train("STGCN", "table.csv", graph_file="graph.npy", max_epoch=1))
    assert runs[0].metrics != runs[1].metrics
    assert np.array_equal(np.load(runs[0].path / "model" / "graphs.npz")["Neighbor"], WEIGHTS)
    with pytest.raises(InputError, match="graphs have changed"):
        check_run_is_current(runs[0])


@pytest.mark.slow
@pytest.mark.parametrize(("declaration", "expected"), [("pass", EDGES), ("weighted_graphs: bool = True", WEIGHTS)])
def test_plugin_network_gets_weights_only_if_it_asks(declaration, expected):
    Path("mine.py").write_text(PLUGIN.format(declaration=declaration))
    np.save("graph.npy", WEIGHTS)
    stcli.train("mine.py:Mine", TABLE, graph_file="graph.npy", max_epoch=1, trend_len=0)
    assert np.load("received.npy").dtype == np.asarray(expected).dtype
    assert np.array_equal(np.load("received.npy"), expected)
