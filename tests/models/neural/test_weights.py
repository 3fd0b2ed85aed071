"""Weights are stored by index. tests/test_released_runs.py loads the format 1 file of each built-in network."""

from pathlib import Path

import h5py
import numpy as np
import pytest

from stcli.errors import InputError
from stcli.files import read_arrays, write_arrays
from stcli.models.neural.backend import keras, ops
from stcli.models.neural.layers.basic import LayerSequence, Linear
from stcli.models.neural.memory import trace_forward_pass
from stcli.models.neural.weights import FORMAT_1_WEIGHTS_FILE, WEIGHTS_FILE, load_weights, save_weights
from tests.models.neural.helpers import are_different, randomize_weights

INDICES = np.arange(3, dtype=np.int32)


class Chain(keras.Layer):
    """`LayerSequence` with its format 1 names."""

    def __init__(self, *layers):
        super().__init__()
        self.links = list(layers)

    def call(self, x):
        return self.links[1](self.links[0](x))


class PluginNetwork(keras.Model):
    """Layers of equal shapes in each kind of container, created in another order than they are called."""

    def __init__(self, sequence_type=LayerSequence):
        super().__init__()
        self.tail = sequence_type(Linear(4), Linear(4))
        self.input_projection = Linear(4)
        self.by_name = {"b": Linear(4), "a": Linear(4)}
        self.blocks = [[sequence_type(Linear(4), Linear(4))], [keras.layers.BatchNormalization()]]
        self.dropout = keras.layers.Dropout(0.5)
        self.backbone = keras.Sequential([keras.layers.Dense(4), keras.layers.Dense(4)])
        self._private = Linear(4)
        self.offset = self.add_weight((4,))

    def build(self, shape):
        pass

    def call(self, indices):
        x = self.backbone(self._private(ops.one_hot(indices, 4)))
        for layer in (self.dropout, *self.blocks[1], *self.blocks[0], self.by_name["a"], self.by_name["b"]):
            x = layer(x)
        return self.tail(self.input_projection(x)) + self.offset


def make_trained_network(sequence_type=LayerSequence):
    """Build by a trace, as `fit` does, and change all weights and the dropout's random state."""
    network = PluginNetwork(sequence_type)
    with trace_forward_pass(network, INDICES):
        pass
    network(INDICES, training=True)
    randomize_weights(*network.trainable_weights)
    return network


def load_network():
    network = PluginNetwork()
    network(INDICES)
    load_weights(network, Path())
    return network


@pytest.mark.slow
def test_load_weights_after_eager_build_restores_traced_network():
    network = make_trained_network()
    save_weights(network, Path())
    assert list(read_arrays(Path(WEIGHTS_FILE))) == [f"weight_{index:04d}" for index in range(len(network.weights))]
    assert np.array_equal(load_network()(INDICES), network(INDICES))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("weight_0001", None, "25 arrays.*got 24"),
        ("weight_0025", 0, "25 arrays.*got 26"),
        ("weight_0000", np.ones(5), r"weight_0000.*\(5,\)"),
    ],
)
def test_load_weights_with_wrong_count_or_shape_raises(key, value, message):
    save_weights(make_trained_network(), Path())
    arrays = read_arrays(Path(WEIGHTS_FILE)) | {key: value}
    write_arrays(Path(WEIGHTS_FILE), {key: array for key, array in arrays.items() if array is not None})
    with pytest.raises(InputError, match=f"{WEIGHTS_FILE}.*{message}"):
        load_network()


@pytest.mark.slow
def test_load_weights_from_format_1_translates_only_builtin_names():
    network = make_trained_network(Chain)
    network.save_weights(FORMAT_1_WEIGHTS_FILE)
    assert not are_different(load_network()(INDICES), network(INDICES))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("input_projection/vars/1", None),
        ("input_projection/vars/1", {"data": np.ones(5)}),
        ("input_projection/vars/1", {"shape": (4,), "dtype": "f4", "external": "other.bin"}),
        ("input_projection/vars/1", {"shape": (10**12,), "dtype": "f4"}),
        ("unknown/vars/0", {"data": np.ones(4)}),
    ],
    ids=["missing", "wrong_shape", "external", "oversized", "unused"],
)
def test_load_weights_from_invalid_format_1_file_raises(name, options):
    make_trained_network(Chain).save_weights(FORMAT_1_WEIGHTS_FILE)
    with h5py.File(FORMAT_1_WEIGHTS_FILE, "a") as file:
        file.pop(name, None)
        if options:
            file.create_dataset(name, **options)
    with pytest.raises(InputError, match=name.partition("/")[0]):
        load_network()
