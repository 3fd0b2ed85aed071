import pytest

from stcli.models.neural.backend import ops
from tests.models.neural.helpers import (
    NODE_COUNT,
    are_different,
    build_network,
    compute_gradient,
    fill_weight,
    get_nonzero_indices,
    make_noise,
)

INPUTS = ops.convert_to_tensor(make_noise(12, NODE_COUNT, 2, 1))


@pytest.mark.slow
def test_stgcn_zero_gate_gives_zero_output():
    layer = build_network("STGCN")[0].blocks[0].sublayers[0]
    assert are_different(layer(INPUTS), 0)
    fill_weight(layer.gate.bias, -100)
    assert not are_different(layer(INPUTS), 0)


@pytest.mark.slow
@pytest.mark.parametrize("ks", [2, 3])
def test_stgcn_graph_convolution_covers_ks_minus_one_hops(ks):
    layer = build_network("STGCN", ks=ks)[0].blocks[0].sublayers[1]
    x = ops.convert_to_tensor(make_noise(1, NODE_COUNT, 2, 32))
    assert get_nonzero_indices(compute_gradient(lambda: layer(x)[:, 4], x).any(axis=(0, 2, 3))) == list(
        range(5 - ks, 4 + ks)
    )


@pytest.mark.slow
@pytest.mark.parametrize(("ks", "kt"), [(3, 3), (3, 2), (2, 4)])
def test_stgcn_block_shortens_time_by_two_kernels(ks, kt):
    assert build_network("STGCN", ks=ks, kt=kt)[0].blocks[0](INPUTS).shape[0] == 12 - 2 * (kt - 1)


@pytest.mark.slow
def test_stgcn_on_closeness_only_trains_one_step_and_forecasts_autoregressively():
    network, batch = build_network("STGCN", (10, 0, 0), horizon=3)
    forecast = network(batch)
    assert not are_different(network(batch, training=True), forecast[:, :1])
    advanced = batch._replace(closeness=ops.concatenate([batch.closeness[:, 1:], forecast[:, :1]], axis=1))
    assert not are_different(network(advanced)[:, :2], forecast[:, 1:])


@pytest.mark.slow
def test_stgcn_with_direct_head_trains_and_forecasts_all_steps_at_once():
    network, batch = build_network("STGCN", (12, 0, 0), horizon=3, direct_head=True, bottleneck=True)
    forecast = network(batch, training=True)
    assert forecast.shape == (2, 3, NODE_COUNT, 1)
    assert not are_different(forecast, network(batch))
