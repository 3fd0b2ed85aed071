"""Compare a network's training step with the machine's peak rate of matrix products."""

import timeit
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

from stcli.models.neural.trainer import Objective  # first, as it configures TensorFlow

import tensorflow as tf  # isort: skip


def measure_peak_flops() -> float:
    """Return the operations per second of large float32 matrix products on all cores, as the best of six trials."""
    size = 1500
    matrices = [tf.ones((size, size)) * factor for factor in range(1, 9)]
    square_all = tf.function(lambda factors: [matrix @ matrix for matrix in factors])
    seconds = min(timeit.repeat(lambda: square_all(matrices), number=1, repeat=6))
    return 2 * size**3 * len(matrices) / seconds


@contextmanager
def collect_objectives() -> Iterator[list[tuple[Objective, int]]]:
    """Collect each objective that is fitted within the block, with its batch size."""
    objectives = []
    fit = Objective.fit

    def record_and_fit(objective: Objective, batches: tf.data.Dataset, **options):
        objectives.append((objective, batches.element_spec.shape[0]))
        return fit(objective, batches, **options)

    with patch.object(Objective, "fit", record_and_fit):
        yield objectives


def count_operations_per_sample(objective: Objective, batch: int) -> float:
    """Count the operations of the products and convolutions that a training step executes, forward and backward."""
    step = tf.function(objective.train_step, autograph=False)
    graph = step.get_concrete_function((tf.TensorSpec([batch], tf.int32),)).graph
    executed = set()
    pending = [*(tensor.op for tensor in graph.outputs), *graph.control_outputs]
    while pending:
        if (op := pending.pop()) not in executed:
            executed.add(op)
            pending += [*(tensor.op for tensor in op.inputs), *op.control_inputs]
    return 2 * sum(map(_count_multiplications, executed)) / batch


def _count_multiplications(op: tf.Operation) -> int:
    sizes = [tensor.shape for tensor in (*op.inputs, *op.outputs)]
    match op.type:
        case "MatMul" | "BatchMatMulV2":
            transposed = op.get_attr("transpose_a" if op.type == "MatMul" else "adj_x")
            return sizes[-1].num_elements() * sizes[0][-2 if transposed else -1]
        case "Conv2D" | "Conv2DBackpropInput":
            return sizes[2].num_elements() * sizes[1][:-1].num_elements()
        case "Conv2DBackpropFilter":
            return sizes[2].num_elements() * sizes[3][:-1].num_elements()
    return 0


if __name__ == "__main__":
    print(measure_peak_flops())
