"""An upper bound on the memory of a process that trains a network. `benchmarks/memory.py` compares it with peaks."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from stcli.data.series import TimeSeries
from stcli.graphs.operators import has_few_edges, is_small
from stcli.graphs.settings import GraphSettings
from stcli.limits import BYTES_PER_VALUE, measure_resident_bytes
from stcli.models.base import estimate_graph_bytes
from stcli.models.neural.backend import IS_TENSORFLOW, Tensor, compute_output_shape, count_idle_pool_bytes, keras
from stcli.preprocessing.covariates import estimate_encoded_bytes

if IS_TENSORFLOW:
    import tensorflow as tf

Operation = Any

RUNTIME_BYTES = 200e6
"""The code that TensorFlow loads only when it trains: its kernels, and the compiler of the optimizer's step."""
BYTES_PER_OPERATION = 170e3
"""For each forward operation: its traces for training and forecasting, its gradient's operations, and their kernels."""
WEIGHT_COPIES = 17
"""The weights, the gradients, both as flat vectors, Adam's two moments and the moving average; the copies of these
that validation and a checkpoint make; and the best weights."""
FRAGMENTATION = 1.4
"""The ratio of the allocator's pool to the activations that it holds at once."""
INPUT_COPIES = 1.25
"""The scaled values of the series, and the mask of observed values."""
_PROFILE_DAY_COPIES = 8 * 4
"""One day of values for each day type: the seasonal profile, its scales, and their temporaries."""
_BYTES_PER_SLOT = 300
"""The calendar features and the weekday, as arrays and as tensors."""
_BYTES_PER_DENSE_PAIR = 32
"""A Laplacian is computed in float64, with two temporaries, and kept in float32."""
_BYTES_PER_SPARSE_EDGE = 150

_WEIGHT_TYPE = "Empty"
"""The type of the operations that represent trainable weights in a traced graph."""
_VIEW_TYPES = {"ExpandDims", "Identity", "IdentityN", "Reshape", "Squeeze", "StopGradient"}
"""Each output shares the memory of the input at its index."""
_SOURCE_TYPES = {_WEIGHT_TYPE, "Placeholder", "ReadVariableOp"}
"""Their output exists before the pass starts."""
_ACTIVATION_TYPES = {"Exp", "Relu", "Rsqrt", "Sigmoid", "Softmax", "Sqrt", "Tanh"}
"""Their gradient reads their output, and not their input."""
_LINEAR_TYPES = {
    *("AddN", "AddV2", "BiasAdd", "BroadcastTo", "Cast", "ConcatV2", "GatherV2", "Mean", "Neg", "Pack", "Pad", "PadV2"),
    *("Shape", "Slice", "Split", "SplitV", "StridedSlice", "Sub", "Sum", "Tile", "Transpose", "Unpack"),
}
"""Their gradient reads neither. The gradient of any other operation is assumed to read its inputs."""


class Footprint(NamedTuple):
    """The size of the forward pass of one batch, from the shapes in its TensorFlow graph."""

    operation_count: int = 0
    inference_bytes: int = 0
    """The peak of a forward pass that frees each tensor after its last use."""
    activation_bytes: int = 0
    """The peak of a forward pass that keeps the tensors that the backward pass reads."""
    shared_bytes: int = 0
    """The tensors that depend on weights but not on the batch, and a partial gradient for each of their uses."""
    largest_bytes: int = 0


def estimate_input_bytes(series: TimeSeries, graph_settings: GraphSettings | None) -> float:
    """Estimate the new memory for the scaled series, its scaler, its external features and its graphs."""
    day_bytes = series.values[: series.clock.slots_per_day].nbytes
    scaled_bytes = INPUT_COPIES * series.values.nbytes + _PROFILE_DAY_COPIES * day_bytes
    input_bytes = scaled_bytes + 4 * series.weather.nbytes + _BYTES_PER_SLOT * len(series)
    input_bytes += 2 * estimate_encoded_bytes(series)  # a backend copies them
    graph_bytes = estimate_graph_bytes(series, graph_settings) if graph_settings else 0
    return input_bytes + graph_bytes - count_idle_pool_bytes()


def estimate_operator_bytes(graphs: Iterable[np.ndarray]) -> int:
    """Estimate the memory to convert boolean graphs to the matrices that a network multiplies by."""
    return sum(
        _BYTES_PER_SPARSE_EDGE * int(np.count_nonzero(graph))
        if has_few_edges(graph) and not is_small(graph)
        else _BYTES_PER_DENSE_PAIR * graph.size
        for graph in graphs
    )


def estimate_step_bytes(footprint: Footprint, shard_count: int, forecast_batch_count: float) -> float:
    """Estimate the tensors and traces of a step in `shard_count` shards, and of concurrent forecast batches."""
    activation_bytes = footprint.activation_bytes + 2 * footprint.largest_bytes  # a gradient, and the next one
    step_bytes = FRAGMENTATION * activation_bytes + shard_count * footprint.shared_bytes
    forecast_bytes = FRAGMENTATION * forecast_batch_count * footprint.inference_bytes
    return max(step_bytes, forecast_bytes) + BYTES_PER_OPERATION * shard_count * footprint.operation_count


def estimate_training_bytes(parameter_count: int, working_bytes: float) -> float:
    """Estimate the process's peak if it now trains `parameter_count` parameters and also holds `working_bytes`."""
    held_bytes = measure_resident_bytes() - count_idle_pool_bytes()
    return held_bytes + RUNTIME_BYTES + WEIGHT_COPIES * BYTES_PER_VALUE * parameter_count + working_bytes


@contextmanager
def trace_forward_pass(
    function: Callable[[Tensor], Tensor], origins: np.ndarray
) -> Iterator[tuple[tuple[int, ...], Footprint]]:
    """Yield the shape and the footprint of `function(origins)`, without computing it.

    New weights are allocated only after the block succeeds. Other backends yield a zero footprint.
    """
    if not IS_TENSORFLOW:
        yield compute_output_shape(function, origins), Footprint()
        return
    with _SymbolicWeights():
        try:
            signature = tf.TensorSpec(origins.shape, origins.dtype)
            graph = tf.function(function, autograph=False).get_concrete_function(signature).graph
            yield tuple(graph.outputs[0].shape), _compute_footprint(graph.get_operations(), graph.inputs[0])
        except BaseException:
            keras.backend.clear_session()  # discards the unallocated weights
            raise


class _SymbolicWeights(keras.StatelessScope):
    """Defers the allocation of new weights, and traces each read of one as a single operation, not its initializer."""

    def get_current_value(self, variable: keras.Variable) -> Tensor | None:
        if variable.trainable and tf.inside_function():
            return getattr(tf.raw_ops, _WEIGHT_TYPE)(shape=tuple(variable.shape), dtype=variable.dtype)
        return super().get_current_value(variable)


def _compute_footprint(operations: Sequence[Operation], batch: Tensor) -> Footprint:
    """Compute the footprint of `operations`, which are in creation order. `batch` is the graph's input."""
    allocating = [operation for operation in operations if operation.type not in _VIEW_TYPES | _SOURCE_TYPES]
    trainable = _find_dependents(operations, (op for op in operations if op.type == _WEIGHT_TYPE))
    shared = trainable - _find_dependents(operations, [batch.op])
    inputs = [tensor for operation in allocating for tensor in _get_input_buffers(operation)]
    gradient_inputs = _find_gradient_inputs(op for op in allocating if op in trainable)
    return Footprint(
        operation_count=sum(operation.type != "Const" for operation in operations),
        inference_bytes=_simulate_peak(allocating, retained_names=set()),
        activation_bytes=_simulate_peak(allocating, retained_names=gradient_inputs),
        shared_bytes=sum(_count_bytes(tensor) for tensor in inputs if tensor.op in shared),
        largest_bytes=max((_count_bytes(tensor) for op in allocating for tensor in op.outputs), default=0),
    )


def _find_dependents(operations: Sequence[Operation], sources: Iterable[Operation]) -> set[Operation]:
    dependents = set(sources)
    for operation in operations:
        if any(tensor.op in dependents for tensor in operation.inputs):
            dependents.add(operation)
    return dependents


def _find_gradient_inputs(operations: Iterable[Operation]) -> set[str]:
    """Return the names of the tensors that the gradients of `operations` read."""
    names: set[str] = set()
    for operation in operations:
        if operation.type not in _LINEAR_TYPES:
            tensors = operation.outputs if operation.type in _ACTIVATION_TYPES else _get_input_buffers(operation)
            names.update(tensor.name for tensor in tensors)
    return names


def _simulate_peak(operations: Sequence[Operation], retained_names: set[str]) -> int:
    """Return the peak bytes if each tensor that is not in `retained_names` is freed after its last use."""
    remaining_uses = Counter(tensor.name for operation in operations for tensor in _get_input_buffers(operation))
    held_bytes = 0
    peak_bytes = 0
    for operation in operations:
        held_bytes += sum(map(_count_bytes, operation.outputs))
        peak_bytes = max(peak_bytes, held_bytes)
        for tensor in _get_input_buffers(operation):
            remaining_uses[tensor.name] -= 1
            if not (remaining_uses[tensor.name] or tensor.name in retained_names or tensor.op.type in _SOURCE_TYPES):
                held_bytes -= _count_bytes(tensor)
    return peak_bytes


def _get_input_buffers(operation: Operation) -> list[Tensor]:
    """Return the inputs of `operation`, with each view replaced by the tensor that owns its memory."""
    buffers = []
    for tensor in operation.inputs:
        while tensor.op.type in _VIEW_TYPES:
            tensor = tensor.op.inputs[tensor.value_index]
        buffers.append(tensor)
    return buffers


def _count_bytes(tensor: Tensor) -> int:
    return int((tensor.shape.num_elements() or 0) * tensor.dtype.size)
