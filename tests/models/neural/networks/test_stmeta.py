import numpy as np
import pytest

from stcli.models.neural.trainer import count_parameters
from tests.models.neural.helpers import (
    PATH_GRAPH,
    RING_GRAPH,
    WINDOWS,
    are_different,
    build_network,
    get_dependency_mask,
    get_nonzero_indices,
    replace_values,
    to_numpy,
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "graphs", "keys", "expected"),
    [
        ("STMeta_v0", 3, {}, 62_433),
        ("STMeta_v1", 3, {}, 338_913),
        ("STMeta_v1", 1, {}, 112_353),
        ("STMeta_v2", 3, {}, 329_953),
        ("STMeta_v3", 3, {}, 263_457),
        ("STMeta_v0", 1, {"st_method": "GRU"}, 3 * 3 * 64 * 66 + 8_448 + 3_297),
        ("STMeta_v1", 1, {"gclstm_layers": 2}, 112_353 + 3 * 256 * (2 * 128 + 1)),
        ("STMeta_v1", 1, {"gcn_k": 2}, 112_353 + 3 * 256 * 65),
        ("STMeta_v1", 2, {"graph_merge": "concat"}, 6 * 33_536 + 2 * 8_448 + 3_297 + 64 * 34),
    ],
)
def test_stmeta_variant_has_expected_parameter_count(model, graphs, keys, expected):
    assert count_parameters(build_network(model, graphs=[PATH_GRAPH] * graphs, **keys)[0]) == expected


def compute_forecast(model, **keys):
    network, batch = build_network(model, **keys)
    return to_numpy(network(batch))


@pytest.mark.slow
def test_stmeta_graph_convolution_is_inside_recurrence():
    assert list(map(get_nonzero_indices, get_dependency_mask(*build_network("STMeta_v1"), node=0))) == [
        [0, 1, 2, 3],
        [0, 1, 2],
        [0, 1],
    ]


@pytest.mark.slow
@pytest.mark.parametrize("model", ["STMeta_v0", "STMeta_v1", "STMeta_v2", "STMeta_v3"])
def test_stmeta_output_depends_on_every_input(model):
    network, batch = build_network(model, externals=1)
    for field in (*WINDOWS, "calendar", "weather"):
        assert are_different(network(batch), network(replace_values(batch, field, (0, 0), 5)))


@pytest.mark.slow
@pytest.mark.parametrize("model", ["STMeta_v1", "STMeta_v2", "STMeta_v3"])
def test_stmeta_output_depends_on_every_graph(model):
    first, *others = (
        compute_forecast(model, graphs=graphs)
        for graphs in ([PATH_GRAPH, PATH_GRAPH], [RING_GRAPH, PATH_GRAPH], [PATH_GRAPH, RING_GRAPH])
    )
    assert all(are_different(first, other) for other in others)


@pytest.mark.slow
def test_stmeta_v0_ignores_graphs():
    assert np.array_equal(
        compute_forecast("STMeta_v0", graphs=[PATH_GRAPH]),
        compute_forecast("STMeta_v0", graphs=[RING_GRAPH, PATH_GRAPH]),
    )
    assert get_nonzero_indices(get_dependency_mask(*build_network("STMeta_v0"), node=4).any(0)) == [4]


@pytest.mark.slow
@pytest.mark.parametrize("merge", ["gal", "concat"])
def test_stmeta_with_one_window_is_finite(merge):
    assert np.isfinite(compute_forecast("STMeta_v1", lengths=(0, 0, 2), temporal_merge=merge)).all()


@pytest.mark.slow
def test_stmeta_batch_norm_updates_statistics_only_in_training():
    network, batch = build_network("STMeta_v0")
    assert not to_numpy(network.norm.moving_mean).any()
    network(batch, training=True)
    assert to_numpy(network.norm.moving_mean).all()


@pytest.mark.slow
def test_stmeta_applies_output_activation():
    linear, sigmoid = (compute_forecast("STMeta_v0", output_activation=name) for name in ("linear", "sigmoid"))
    assert np.allclose(sigmoid, 1 / (1 + np.exp(-linear)))
