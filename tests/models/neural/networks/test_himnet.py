import numpy as np
import pytest
from scipy.special import expit, softmax

from stcli.models.neural.backend import ops
from stcli.models.neural.layers.graph import GraphGRU, GraphOperator, PooledGRU, Recurrence, make_chebyshev_basis
from tests.models.neural.helpers import (
    NODE_COUNT,
    PATH_GRAPH,
    are_different,
    build_network,
    make_noise,
    make_training_state,
    randomize_weights,
    replace_values,
    to_numpy,
)

SMALL = {"hidden_dim": 4, "node_embedding_dim": 3, "st_embedding_dim": 5, "horizon": 3}


@pytest.fixture(scope="module")
def network_and_batch():
    network, batch = build_network("HimNet", (3, 0, 0), **SMALL)
    randomize_weights(*(pool for layer in network.layers for pool in getattr(layer, "pools", {}).values()))
    return network, batch


def compute_step(cell, x, state, adjacency, queries):
    """Compute the paper's cell for one sample, with an explicit kernel for each node."""

    def convolve(gate, hidden):
        features = np.hstack([np.ones((len(x), 1)), x, adjacency @ x, hidden, adjacency @ hidden])
        return np.einsum("nf,ne,efo->no", features, queries, to_numpy(cell.pools[gate]))

    update = expit(convolve("update", state))
    return update * state + (1 - update) * np.tanh(convolve("candidate", expit(convolve("reset", state)) * state))


def compute_forecast(network, values, slots, weekdays):
    """Compute the paper's (step, node, 1) forecast for one sample."""

    def project(dense, inputs):
        return inputs @ to_numpy(dense.kernel) + to_numpy(dense.bias)

    def append_time(x, step):
        return np.hstack([x, np.tile([slots[step] / 24, weekdays[step]], (NODE_COUNT, 1))])

    def build_adjacency(embedding):
        return softmax(np.maximum(embedding @ embedding.T, 0), 1)

    nodes = to_numpy(network.node_embedding)
    calendar = network.calendar
    time = np.hstack([to_numpy(calendar.slot_table)[slots[2]], to_numpy(calendar.weekday_table)[weekdays[2]]])
    state = 0
    for cell, queries in ((network.spatial_encoder, nodes), (network.temporal_encoder, [time] * NODE_COUNT)):
        hidden = np.zeros((NODE_COUNT, 4))
        for step, x in enumerate(values):
            hidden = compute_step(cell, append_time(x, step), hidden, build_adjacency(nodes), queries)
        state += hidden
    queries = project(network.query_projection, state)
    outputs = [np.zeros((NODE_COUNT, 1))]
    for step in range(3, 6):
        state = compute_step(network.decoder, append_time(outputs[-1], step), state, build_adjacency(queries), queries)
        outputs.append(project(network.head, state))
    return outputs[1:]


@pytest.mark.slow
def test_himnet_matches_numpy_on_each_sample_alone(network_and_batch):
    network, batch = network_and_batch
    weekdays = to_numpy(batch.weekday).argmax(-1)
    samples = zip(to_numpy(batch.closeness), to_numpy(batch.slot_of_day), weekdays, strict=True)
    expected = np.array([compute_forecast(network, *sample) for sample in samples])
    assert to_numpy(network(batch)) == pytest.approx(expected, abs=1e-5)
    first_sample = type(batch)(*(None if tensor is None else tensor[:1] for tensor in batch))
    assert to_numpy(network(first_sample)) == pytest.approx(expected[:1], abs=1e-5)


@pytest.mark.slow
def test_himnet_forecast_is_independent_of_other_samples(network_and_batch):
    network, batch = network_and_batch
    assert not are_different(network(replace_values(batch, "closeness", 1, 5))[0], network(batch)[0])


@pytest.mark.slow
@pytest.mark.parametrize(("progress", "expected"), [(0, [False, True, True]), (10, [False] * 3)])
def test_himnet_reads_targets_only_under_teacher_forcing(network_and_batch, progress, expected):
    network, batch = network_and_batch
    state = make_training_state(make_noise(2, 3, NODE_COUNT, 1), progress=progress)
    forecast = network(batch._replace(lesson=state), training=True)
    assert [are_different(forecast[:, step], network(batch)[:, step]) for step in range(3)] == expected


@pytest.mark.parametrize("query_shape", [(NODE_COUNT, 1), (1, 2), (NODE_COUNT, 2)])
def test_pooled_gru_with_one_hot_query_equals_graph_gru_of_that_entry(query_shape):
    x = ops.convert_to_tensor(make_noise(3, NODE_COUNT, 2, 1))
    basis = make_chebyshev_basis(GraphOperator(PATH_GRAPH.astype(np.float32)), 1)
    plain = GraphGRU(4)
    expected = Recurrence([plain], basis).run_steps(x)
    pooled = PooledGRU(4, 3)
    pooled.build([x[0].shape] * 2)
    for gate, kernel in plain.compute_kernels(basis(x[0]), None).items():
        pool = make_noise(*pooled.pools[gate].shape)
        pool[1] = to_numpy(kernel)
        pooled.pools[gate].assign(pool)
    query = ops.convert_to_tensor(np.tile(np.float32([0, 1, 0]), (*query_shape, 1)))
    assert not are_different(Recurrence([pooled], basis, query=query).run_steps(x), expected)
