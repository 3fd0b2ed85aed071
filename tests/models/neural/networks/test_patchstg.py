import numpy as np
import pytest

from stcli.config.defaults import adapt_defaults
from stcli.config.experiment import ExperimentConfig
from stcli.models.neural.backend import ops
from stcli.tasks.series import TrainingData
from tests.models.neural.helpers import (
    are_different,
    build_network,
    compute_gradient,
    get_dependency_mask,
    make_noise,
)
from tests.samples import make_series, make_traffic

NODE_COUNT = 11


@pytest.fixture(scope="module")
def network_and_batch():
    network, batch = build_network("PatchSTG", (3, 0, 0), nodes=NODE_COUNT, layers=1)
    network.read_train_split(make_series(make_traffic(node_count=NODE_COUNT)))
    return network, batch


@pytest.mark.slow
def test_patchstg_gather_nodes_inverts_gather_patches(network_and_batch):
    network, _ = network_and_batch
    x = ops.convert_to_tensor(make_noise(NODE_COUNT, 2, 3))
    patches = network.gather_patches(x)
    assert patches.shape == (4, 3, 2, 3)
    assert not are_different(network.gather_nodes(patches), x)


@pytest.mark.slow
def test_patchstg_after_one_block_depends_on_every_node(network_and_batch):
    assert all(get_dependency_mask(*network_and_batch, node=node).all() for node in range(NODE_COUNT))


@pytest.mark.slow
def test_patchstg_attends_within_patch_and_then_across_patches(network_and_batch):
    network, _ = network_and_batch
    x = ops.convert_to_tensor(make_noise(4, 3, 1, network.settings.width))

    def list_dependencies(branch):
        return np.argwhere(compute_gradient(lambda: branch(x)[1, 2], x).any(axis=(2, 3))).tolist()

    assert list_dependencies(network.branches[0]) == [[1, token] for token in range(3)]
    assert list_dependencies(network.branches[2]) == [[patch, 2] for patch in range(4)]


@pytest.mark.parametrize(("node_count", "keys", "expected"), [(8600, {}, 1), (8600, {"batch_size": 8}, 8), (9, {}, 8)])
def test_patchstg_default_batch_size_shrinks_with_node_count(node_count, keys, expected):
    config = ExperimentConfig.read("PatchSTG", "demo_metro", keys).model
    training = TrainingData(make_series(make_traffic(node_count=node_count)), 100, 1)
    assert adapt_defaults(config.settings, config.raw, training, config.name).batch_size == expected
