"""A network's weights on disk. They are stored by index in `network.weights`, so no Python name is part of a run."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from stcli.errors import InputError
from stcli.files import read_arrays, write_arrays
from stcli.models.neural.backend import keras

WEIGHTS_FILE = "weights.npz"
FORMAT_1_WEIGHTS_FILE = "network.weights.h5"


def save_weights(network: keras.Model, directory: Path) -> None:
    """Write the weights of `network` to `directory`. They exclude the state of random generators."""
    arrays = {f"weight_{index:04d}": array for index, array in enumerate(network.get_weights())}
    write_arrays(directory / WEIGHTS_FILE, arrays)


def load_weights(network: keras.Model, directory: Path) -> None:
    """Assign every weight of the built `network` from `directory`, or raise InputError if counts or shapes differ."""
    if (directory / FORMAT_1_WEIGHTS_FILE).exists():
        _load_format_1_weights(network, directory / FORMAT_1_WEIGHTS_FILE)
        return
    path = directory / WEIGHTS_FILE
    arrays = read_arrays(path)
    weights = {f"weight_{index:04d}": weight for index, weight in enumerate(network.weights)}
    if arrays.keys() != weights.keys():
        raise _make_mismatch_error(path, f"expected {len(weights)} arrays from weight_0000 on, got {len(arrays)}")
    for key, weight in weights.items():
        if arrays[key].shape != tuple(weight.shape):
            raise _make_mismatch_error(path, f"expected shape {tuple(weight.shape)} for {key}, got {arrays[key].shape}")
        weight.assign(arrays[key])


def _make_mismatch_error(path: Path, reason: str) -> InputError:
    return InputError(f"{path} does not match the network: {reason}. Restore the file, or train the model again.")


# Migration from run format 1, which stored Keras's HDF5 file. There a layer's path is made of attribute and class
# names, so these tables map current names to those of format 1. Names that are not listed are unchanged.

_FORMAT_1_CLASS_NAMES = {
    "LayerSequence": "Chain",
    "NodeLayerNorm": "JointNorm",
    "_ASTGCNBlock": "Block",
    "_GMANBlock": "Block",
    "_MTGNNLayer": "Layer",
    "_TemporalConvolution": "TimeConvolution",
    "_WaveNetLayer": "WaveLayer",
}
_FORMAT_1_ATTRIBUTE_NAMES = {
    "LayerSequence": {"sublayers": "links"},
    "DeepST": {"external_embedding": "embed_externals"},
    "GeoMAN": {"feature_projection": "pool_features"},
    "GMAN": {"spatial_embedding": "embed_place", "temporal_embedding": "embed_moment", "input_projection": "lift"},
    "GraphWaveNet": {"input_projection": "lift", "stack": "waves"},
    "MTGNN": {"input_projection": "lift", "embedding_projections": "views"},
    "STID": {"history_embedding": "embed_history"},
    "STMeta": {"norm": "normalise", "external_embedding": "embed_externals"},
    "STMGCN": {"external_embedding": "embed_externals"},
    "STResNet": {"external_embedding": "embed_externals"},
    "STSGCN": {"input_projection": "lift"},
    "_ASTGCNBlock": {
        "temporal_attention": "over_time",
        "spatial_attention": "over_nodes",
        "feature_projection": "pool_features",
        "graph_projection": "weigh",
        "temporal_convolution": "along_time",
        "norm": "normalise",
    },
    "_Attention": {"output_projection": "join"},
    "_ContextGate": {"graph_projection": "summarise", "excitation": "excite"},
    "_GMANBlock": {"temporal_attention": "over_time", "spatial_attention": "over_nodes", "output_projection": "join"},
    "_GraphConvolution": {"graph_projection": "weigh"},
    "_MTGNNLayer": {"graph_projections": "weighs", "norm": "normalise"},
    "_TemporalConvolution": {"residual_projection": "narrow"},
    "_WaveNetLayer": {"graph_projection": "weigh", "norm": "normalise"},
    "ConstantHazard": {"log_rate": "level"},
    "NeuralHazard": {
        "state_projection": "from_state",
        "time_projection": "from_gap",
        "hidden_layers": "deeper",
        "output_layer": "last",
    },
}


def _load_format_1_weights(network: keras.Model, path: Path) -> None:
    import h5py

    arrays_by_layer: dict[str, dict[str, Any]] = defaultdict(dict)

    def read_dataset(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset):
            if node.external or node.is_virtual or node.nbytes > path.stat().st_size:  # a run can come from anyone
                raise _make_mismatch_error(path, f"the values of {name} are not inside the file")
            layer_path, _, key = f"/{name}".rpartition("/vars/")
            arrays_by_layer[layer_path][key] = node[()]

    with h5py.File(path, "r") as file:
        file.visititems(read_dataset)
    array_count = sum(map(len, arrays_by_layer.values()))
    for layer_path, layer in _iter_format_1_layers(network, "", set()):
        try:
            layer.load_own_variables(arrays_by_layer.pop(layer_path, {}))
        except (KeyError, ValueError) as error:
            raise _make_mismatch_error(path, f"{layer_path}/vars has missing or misshapen arrays") from error
    if arrays_by_layer:
        raise _make_mismatch_error(path, f"no layer uses {min(arrays_by_layer)}/vars")
    if array_count < len(network.weights):
        raise _make_mismatch_error(path, f"expected {len(network.weights)} arrays, got {array_count}")


def _iter_format_1_layers(value: Any, path: str, visited_ids: set[int]) -> Iterator[tuple[str, keras.Layer]]:
    """Yield each layer in `value` with its format 1 path: the first one at which Keras 3's traversal reaches it."""
    if not isinstance(value, keras.Layer | list | tuple | dict) or id(value) in visited_ids:
        return
    if isinstance(value, keras.Layer):
        visited_ids.add(id(value))
        yield path, value
        children = _list_format_1_attributes(value)
    else:
        children = _list_format_1_elements(value)
    for name, child in children:
        yield from _iter_format_1_layers(child, f"{path}/{name}", visited_ids)


def _list_format_1_attributes(layer: keras.Layer) -> list[tuple[str, Any]]:
    """List attributes by sorted name, private ones last. A model's `layers` precedes those that sort after it."""
    old_names: dict[str, str] = {}
    for cls in filter(_is_builtin_class, type(layer).__mro__):
        old_names |= _FORMAT_1_ATTRIBUTE_NAMES.get(cls.__name__, {})
    attributes = [("layers", layer.layers)] if isinstance(layer, keras.Sequential | keras.Function) else []
    names = {old_names.get(name, name): name for name in set(dir(layer)) - set(dir(keras.Layer()))}
    for old_name in sorted(names, key=lambda name: (name.startswith("_"), name)):
        with suppress(Exception):  # Keras skips a property that raises
            attributes.append((old_name, getattr(layer, names[old_name])))
    return [(name, value) for name, value in attributes if not name.startswith("__")]


def _list_format_1_elements(container: Any) -> list[tuple[str, Any]]:
    """List elements by snake-case class name, with the suffixes _1, _2 and so on for repeated names."""
    elements = []
    name_counts: Counter[str] = Counter()
    for element in container.values() if isinstance(container, dict) else container:
        name = "container" if isinstance(element, list | tuple | dict) else type(element).__name__
        if _is_builtin_class(type(element)):
            name = _FORMAT_1_CLASS_NAMES.get(name, name.lstrip("_"))
        name = re.sub("([a-z])([A-Z])", r"\1_\2", re.sub("(.)([A-Z][a-z]+)", r"\1_\2", name)).lower()
        elements.append((f"{name}_{name_counts[name]}" if name_counts[name] else name, element))
        name_counts[name] += 1
    return elements


def _is_builtin_class(cls: type) -> bool:
    return cls.__module__.startswith("stcli.models.")
