import numpy as np
import pytest

from stcli.models.neural.backend import ops
from stcli.models.neural.networks.gman import fit_node2vec, sample_biased_walks
from stcli.models.neural.networks.settings import GMANSettings
from tests.models.neural.helpers import (
    NODE_COUNT,
    PATH_GRAPH,
    are_different,
    build_network,
    compute_gradient,
    fill_weight,
    get_nonzero_indices,
    make_noise,
    record_results,
    replace_values,
    to_numpy,
)

CLIQUES = np.kron(np.eye(2), 1 - np.eye(5)).astype(bool)
CLIQUES[4, 5] = CLIQUES[5, 4] = True


def build_prepared_network(**keys):
    network, batch = build_network("GMAN", (4, 0, 0), horizon=2, **keys)
    network.prepare(0)
    return network, batch


def test_node2vec_on_cliques_gives_similar_vectors_within_clique():
    vectors = fit_node2vec(CLIQUES, GMANSettings(), 0)
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    cosines = unit @ unit.T
    is_same_clique = np.kron(np.eye(2), np.ones((5, 5))) > 0
    assert cosines[is_same_clique].min() > cosines[~is_same_clique].max()


@pytest.mark.parametrize(("p", "q"), [(1, 1), (20, 1), (2, 0.25)])
def test_biased_walks_follow_edges_with_p_and_q_weights(p, q):
    walks = sample_biased_walks(CLIQUES, GMANSettings(spatial_p=p, spatial_q=q), np.random.default_rng(0))
    assert CLIQUES[walks[:-1], walks[1:]].all()
    next_nodes = walks[2:][(walks[:-2] == 0) & (walks[1:-1] == 4)]
    weights = np.array([1 / p, 1, 1, 1, 0, 1 / q])
    assert np.bincount(next_nodes) / len(next_nodes) == pytest.approx(weights / weights.sum(), abs=0.04)


def test_node2vec_with_isolated_and_sink_nodes_is_finite():
    assert np.isfinite(fit_node2vec(np.pad(PATH_GRAPH, (0, 2)), GMANSettings(), 0)).all()


@pytest.mark.slow
def test_gman_output_depends_on_target_slot_of_day():
    network, batch = build_prepared_network()
    assert are_different(*(network(replace_values(batch, "slot_of_day", np.s_[:, -1], slot))[:, -1] for slot in (3, 4)))


@pytest.mark.slow
def test_gman_transform_attention_is_normalized_and_independent_of_values():
    network, batch = build_prepared_network()
    weights = record_results(network.transform, "compute_weights")
    assert are_different(network(batch), network(replace_values(batch, "closeness", ..., 1)))
    assert weights[0].shape[-2:] == (2, 4)
    assert np.allclose(np.sum(weights[0], axis=-1), 1)
    assert np.array_equal(*weights)


@pytest.mark.slow
def test_gman_saturated_gate_disables_temporal_attention():
    block = build_prepared_network(causal=False)[0].encoder[0]
    x, embedding = (ops.convert_to_tensor(make_noise(4, NODE_COUNT, 2, 64, seed=seed)) for seed in (0, 1))

    def list_input_steps():
        return get_nonzero_indices(
            np.abs(compute_gradient(lambda: block(x, embedding)[1], x)).max(axis=(1, 2, 3)) > 1e-9
        )

    assert list_input_steps() == [0, 1, 2, 3]
    fill_weight(block.gate.bias, 100)
    assert list_input_steps() == [1]


@pytest.mark.slow
def test_gman_causal_attention_masks_later_steps():
    network, batch = build_prepared_network()
    weights = record_results(network.encoder[0].temporal_attention, "compute_weights")
    network(batch)
    assert np.array_equal(to_numpy(weights[0]).any(axis=(0, 1, 2)), np.tri(4))


def test_biased_walks_follow_edge_weights():
    graph = np.array([[0, 0.9, 0.1], [1, 0, 0], [1, 0, 0]], np.float32)
    walks = sample_biased_walks(graph, GMANSettings(spatial_p=1), np.random.default_rng(0))[2:]
    assert (walks == 1).sum() / (walks > 0).sum() == pytest.approx(0.9, abs=0.01)
