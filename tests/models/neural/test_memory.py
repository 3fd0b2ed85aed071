"""A trace_forward_pass function's memory is counted from what its gradients read."""

import numpy as np
import pytest

from stcli.models.neural.backend import keras, ops
from stcli.models.neural.memory import trace_forward_pass

BATCH_SIZE = 10
WIDTH = 100
TENSOR_BYTES = 4 * BATCH_SIZE * WIDTH
KERNEL_BYTES = 4 * WIDTH**2
SCALAR_BYTES = 100
"""The graph's constants, such as shapes."""


def trace_steps(step, step_count):
    layer = keras.layers.Layer()

    def run_steps(origins):
        kernel = layer.weights[0] if layer.weights else layer.add_weight((WIDTH, WIDTH), "orthogonal")
        x = ops.one_hot(origins, WIDTH)
        for _ in range(step_count):
            x = step(x, kernel)
        return x

    with trace_forward_pass(run_steps, np.zeros(BATCH_SIZE, np.int32)) as (shape, footprint):
        assert shape == (BATCH_SIZE, WIDTH)
        return footprint


def test_footprint_of_recurrence_keeps_one_activation_and_kernel_gradient_per_step():
    short, long = (trace_steps(lambda x, kernel: ops.tanh(ops.matmul(x, kernel)), count) for count in (3, 8))
    assert long.activation_bytes - short.activation_bytes == pytest.approx(5 * TENSOR_BYTES, abs=SCALAR_BYTES)
    assert long.shared_bytes == 8 * KERNEL_BYTES
    assert long.inference_bytes == pytest.approx(short.inference_bytes, abs=SCALAR_BYTES)
    assert long.largest_bytes == TENSOR_BYTES


def test_footprint_of_linear_operations_keeps_no_activation():
    short, long = (trace_steps(lambda x, kernel: x + ops.sum(kernel), count) for count in (3, 8))
    assert long.activation_bytes == pytest.approx(short.activation_bytes, abs=SCALAR_BYTES)
    assert long.operation_count > short.operation_count
