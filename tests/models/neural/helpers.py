"""Build a built-in network outside a run, and inspect what its output depends on."""

from pkgutil import resolve_name

import numpy as np
import tensorflow as tf

from stcli.config.experiment import ExperimentConfig
from stcli.models.neural.backend import keras, ops
from stcli.models.neural.network import Batch, Context, TrainingState

NODE_COUNT = 9
PATH_GRAPH = np.eye(NODE_COUNT, k=1, dtype=bool)
RING_GRAPH = np.roll(np.eye(NODE_COUNT, dtype=bool), 3, axis=1)
UNDIRECTED_GRAPH = PATH_GRAPH | PATH_GRAPH.T
WINDOWS = ("closeness", "period", "trend")
to_numpy = ops.convert_to_numpy


def build_network(
    model, lengths=(3, 2, 2), graphs=None, nodes=NODE_COUNT, horizon=1, slots_per_day=24, grid=None, externals=0, **keys
):
    """Return the network, and a batch of two samples that it has been called on."""
    keras.utils.set_random_seed(0)
    keys |= {f"{name}_len": length for name, length in zip(WINDOWS, lengths, strict=True)}
    settings = ExperimentConfig.read(model, "demo_metro", keys).model.settings
    graphs = [np.eye(nodes, k=1, dtype=bool)] if graphs is None else graphs
    coordinates = np.stack([0.01 * np.arange(nodes), np.zeros(nodes)], axis=1)
    context = Context(nodes, 1, horizon, slots_per_day, dict(enumerate(graphs)), coordinates, grid)
    network = resolve_name(settings.network)(settings, context)
    shapes = [*((2, length, nodes, 1) for length in lengths), (2, horizon, externals), (2, externals)]
    features = [make_noise(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    rng = np.random.default_rng(0)
    time_shape = (2, sum(lengths) + horizon)
    slot_of_day = rng.integers(slots_per_day, size=time_shape, dtype=np.int32)
    weekday = np.eye(7, dtype=np.float32)[rng.integers(7, size=time_shape)]
    batch = Batch(*map(ops.convert_to_tensor, (*features, slot_of_day, weekday)))
    network(batch)
    return network, batch


def make_noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def make_training_state(target, updates=0, progress=0):
    return TrainingState(*(ops.convert_to_tensor(value, "float32") for value in (target, updates, progress, 1)))


def compute_gradient(function, source):
    """Return the gradient of the sum of `function()` by a tensor or a weight, with zeros where they are unconnected."""
    source = source.value if isinstance(source, keras.Variable) else source
    with tf.GradientTape() as tape:
        tape.watch(source)
        output = ops.sum(function())
    return to_numpy(tape.gradient(output, source, unconnected_gradients="zero"))


def get_dependency_mask(network, batch, window="closeness", node=slice(None)):
    """Return the (time, node) mask of the entries of `window` that the first sample's forecast at `node` depends on."""
    mask = compute_gradient(lambda: network(batch)[0, :, node], getattr(batch, window))[..., 0] != 0
    assert not mask[1].any(), "one sample must not affect another"
    return mask[0]


def get_nonzero_indices(values):
    return np.flatnonzero(values).tolist()


def replace_values(batch, field, index, value):
    values = to_numpy(getattr(batch, field)).copy()
    values[index] = value
    return batch._replace(**{field: ops.convert_to_tensor(values)})


def are_different(first, second):
    return not np.allclose(to_numpy(first), to_numpy(second), atol=1e-6)


def fill_weight(weight, value):
    weight.assign(np.broadcast_to(np.float32(value), weight.shape))


def randomize_weights(*weights):
    for seed, weight in enumerate(weights):
        weight.assign(0.1 * make_noise(*weight.shape, seed=seed))


def record_results(instance, method_name):
    """Return a list to which each later call of the method appends its result."""
    method = getattr(instance, method_name)
    results = []

    def call_and_record(*arguments):
        results.append(method(*arguments))
        return results[-1]

    object.__setattr__(instance, method_name, call_and_record)
    return results
