"""The import of Keras, and the operations that depend on its backend. Other modules import Keras from here."""

import logging
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from stcli.errors import InputError
from stcli.models.neural import hardware
from stcli.models.neural.hardware import HardwareSettings
from stcli.models.neural.startup import NAME, REQUEST, START_FUNCTIONS, THREAD_COUNT, configure_keras_import

__all__ = ["keras", "ops"]  # re-exported

Tensor = Any

MAX_FORECAST_THREADS = 2
"""The number of batches that are forecast concurrently on a CPU, where one operation uses half of the cores."""

IS_TENSORFLOW = NAME == "tensorflow"
IS_JAX = NAME == "jax"
IS_TORCH = NAME == "torch"

log = logging.getLogger(__name__)


with configure_keras_import():
    GPU_NAME = START_FUNCTIONS[NAME](REQUEST.device != "cpu")
    import keras
    from keras import ops

    ops.zeros(1)  # the first operation logs the device discovery
if IS_TENSORFLOW:
    import tensorflow as tf
elif IS_JAX:
    import jax
else:
    import torch
logging.getLogger("tensorflow").setLevel(logging.ERROR)
# Both are expected: a window of one step never uses the forget gate, and attention can be over one step or feature.
warnings.filterwarnings("ignore", "Gradients do not exist", UserWarning, "keras")
warnings.filterwarnings("ignore", "You are using a softmax over axis", UserWarning, "keras")


def check_hardware(settings: HardwareSettings) -> None:
    """Raise `InputError` unless this process has the backend, the device and the threads that `settings` choose."""
    if settings.backend not in (None, NAME):
        _reject_change(f"backend:{settings.backend}", NAME)
    if settings.thread_count not in (None, THREAD_COUNT):
        _reject_change(f"thread_count:{settings.thread_count}", f"{THREAD_COUNT} threads")
    if settings.precision == "bfloat16" and IS_TENSORFLOW:  # its operators do not promote mixed types
        raise InputError("precision:bfloat16 needs backend:jax or backend:torch. On tensorflow, use precision:tf32.")
    if settings.device == "cpu" and GPU_NAME:
        _reject_change("device:cpu", GPU_NAME)
    if settings.device == "gpu" and not GPU_NAME:
        if not hardware.list_gpus():
            raise InputError("device:gpu needs an NVIDIA GPU and its driver, and none is visible. Use device:auto.")
        if REQUEST.device == "cpu":
            _reject_change("device:gpu", "the CPU")
        raise InputError(f"device:gpu is set, but {NAME} cannot use this machine's GPU. {hardware.GPU_HINTS[NAME]}")


def _reject_change(requested: str, current: str) -> None:
    raise InputError(
        f"{requested} is set, but this process has loaded Keras with {current}, which cannot change. "
        "Use a new process, or stcli.benchmark, which starts one for each job."
    )


def get_precision(settings: HardwareSettings) -> str:
    """Return the precision in effect. Only a GPU has tf32."""
    if settings.precision in ("auto", "tf32"):
        return "tf32" if GPU_NAME else "float32"
    return settings.precision


def describe_hardware(settings: HardwareSettings) -> dict[str, Any]:
    """Log and return the hardware fields of a `FitReport`. Warn if the machine has a GPU that is not usable."""
    precision = get_precision(settings)
    log.info(f"Backend {NAME} on {GPU_NAME or 'the CPU'}, in {precision}")
    if not GPU_NAME and "cpu" not in (settings.device, REQUEST.device) and hardware.list_gpus():
        log.warning(f"This machine has a GPU that {NAME} cannot use. {hardware.GPU_HINTS[NAME]}")
    return {"backend": NAME, "device": "gpu" if GPU_NAME else "cpu", "device_name": GPU_NAME, "precision": precision}


@contextmanager
def use_precision(settings: HardwareSettings) -> Iterator[None]:
    """Apply `precision` to the layers that the block creates, and to the matrix products that it runs or traces."""
    allows_tf32 = get_precision(settings) != "float32"
    with ExitStack() as stack:
        if settings.precision == "bfloat16":
            stack.callback(keras.config.set_dtype_policy, keras.config.dtype_policy())
            keras.config.set_dtype_policy("mixed_bfloat16")
        if GPU_NAME and IS_TENSORFLOW:
            options = tf.config.experimental
            stack.callback(options.enable_tensor_float_32_execution, options.tensor_float_32_execution_enabled())
            options.enable_tensor_float_32_execution(allows_tf32)
        elif GPU_NAME and IS_JAX:
            stack.enter_context(jax.default_matmul_precision("default" if allows_tf32 else "highest"))
        elif GPU_NAME:
            for options in (torch.backends.cuda.matmul, torch.backends.cudnn):
                stack.callback(setattr, options, "allow_tf32", options.allow_tf32)
                options.allow_tf32 = allows_tf32
        yield


@contextmanager
def enable_float64() -> Iterator[None]:
    """Keep float64 tensors in float64, which Keras does by default only on TensorFlow."""
    with ExitStack() as stack:
        stack.callback(keras.config.set_x64_mode, keras.config.x64_mode())
        if IS_JAX:  # Keras sets this option, but does not reset it
            stack.callback(jax.config.update, "jax_explicit_x64_dtypes", jax.config.jax_explicit_x64_dtypes)
        keras.config.set_x64_mode("explicit_x64")
        yield


@contextmanager
def prepare_weight_creation() -> Iterator[None]:
    """Make JAX run initializers on the CPU. It compiles each operation for each shape, which is slow on a GPU."""
    with jax.default_device(jax.devices("cpu")[0]) if IS_JAX and GPU_NAME else ExitStack():
        yield


def compute_output_shape(function: Callable[[Tensor], Tensor], inputs: Any) -> tuple[int, ...]:
    """Return the shape of `function(inputs)`, and create the weights of the layers that it calls."""
    if IS_JAX:  # an eager call would compile every operation
        with prepare_weight_creation(), keras.StatelessScope():
            return tuple(jax.eval_shape(function, inputs).shape)
    with torch.no_grad() if IS_TORCH else ExitStack():
        return tuple(function(inputs).shape)


def should_compile(jit_compile: bool | None) -> bool:
    """Resolve the key `jit_compile`. Without compilation, JAX is many times as slow."""
    return IS_JAX or (IS_TENSORFLOW and bool(GPU_NAME) if jit_compile is None else jit_compile)


def is_tensorflow_on_cpu() -> bool:
    """Return whether the backend is TensorFlow and no GPU is visible."""
    return IS_TENSORFLOW and not GPU_NAME


def make_index_dataset(epochs: Iterator[np.ndarray], batch_size: int) -> Any:
    """Make the input of `keras.Model.fit` from each epoch's (step, batch_size) int32 sample indices.

    Keras's own pipeline autotunes on a sleeping thread, which can delay the end of `fit` by a minute. It also has a
    dynamic batch size, and a static shape traces and runs faster.
    """
    if not IS_TENSORFLOW:
        return ((batch,) for batches in epochs for batch in batches)
    options = tf.data.Options()
    options.autotune.enabled = False
    signature = tf.TensorSpec((None, batch_size), tf.int32)
    return tf.data.Dataset.from_generator(lambda: epochs, output_signature=signature).unbatch().with_options(options)


def to_tensor_without_copy(array: np.ndarray) -> Tensor:
    """Wrap the buffer of an `allocate_aligned` array in a tensor. A conversion would make two copies."""
    if not is_tensorflow_on_cpu():
        return ops.convert_to_tensor(array)
    return tf.experimental.dlpack.from_dlpack(array.__dlpack__())


def count_idle_pool_bytes() -> int:
    """Return the memory that TensorFlow's CPU allocator keeps from earlier work, and would reuse."""
    if not is_tensorflow_on_cpu():
        return 0
    try:
        statistics = tf.config.experimental.get_memory_info("CPU:0")
    except ValueError:  # without oneDNN there is no pool
        return 0
    return int(statistics["peak"] - statistics["current"])


def compile_with_xla(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` with XLA, which speeds up many small operations but not matrix products."""
    return tf.function(function, jit_compile=True, autograph=False) if IS_TENSORFLOW else function


def scan_states(step: Callable[[Any, Any], Any], state: Any, inputs: Any) -> Any:
    """Apply `step(state, inputs)` along the first axis of `inputs`, and return the state after each step."""
    if IS_TENSORFLOW:  # XLA cannot compile the gradient of Keras's scan, whose loop has no iteration limit
        return tf.scan(step, inputs, state)
    return ops.scan(lambda previous, step_inputs: (step(previous, step_inputs),) * 2, state, inputs)[1]


def make_sparse_matmul(matrix: Any) -> Callable[[Tensor], Tensor]:
    """Return the function `matrix @ x` for a SciPy sparse `matrix` and a 2-D x. XLA cannot compile it.

    Use it for TensorFlow on a CPU only: a GPU is fast at dense products, and its sparse ones are not deterministic.
    """
    forward = _make_csr_matmul(matrix)
    backward = _make_csr_matmul(matrix.T)
    # TensorFlow's default gradient would also compute that of the constant matrix.
    return tf.custom_gradient(lambda x: (forward(x), backward))


def _make_csr_matmul(matrix: Any) -> Callable[[Tensor], Tensor]:
    """Use the CSR kernel, which is eight times as fast on wide inputs as `tf.sparse.sparse_dense_matmul`."""
    entries = matrix.tocsr().sorted_indices().tocoo()
    indices = tf.constant(np.column_stack(entries.coords), tf.int64)
    values = tf.constant(entries.data)

    def multiply(x: Tensor) -> Tensor:
        # A traced function cannot read the shape of a CSR matrix that was created outside it.
        csr = tf.raw_ops.SparseTensorToCSRSparseMatrix(indices=indices, values=values, dense_shape=entries.shape)
        return tf.raw_ops.SparseMatrixMatMul(a=csr, b=x)

    return multiply


@contextmanager
def disable_graph_optimizer() -> Iterator[None]:
    """Disable TensorFlow's graph optimizer, under which the last digits vary from run to run.

    Steps are no slower without it, and the first one starts seconds sooner.
    """
    if not IS_TENSORFLOW:
        yield
        return
    option = "disable_meta_optimizer"
    previous = tf.config.optimizer.get_experimental_options().get(option, False)
    tf.config.optimizer.set_experimental_options({option: True})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({option: previous})


@disable_graph_optimizer()
def predict_in_batches(
    model: keras.Model, build_inputs: Callable[[Tensor], Any], origins: np.ndarray, batch_size: int
) -> np.ndarray:
    """Return the output of `model` for each origin. `build_inputs` maps a vector of origins to the model's input."""
    padded = np.pad(origins, (0, -len(origins) % batch_size), mode="edge").astype(np.int32)  # one shape, one trace
    first_batch, *other_batches = padded.reshape(-1, batch_size)
    if not other_batches and is_tensorflow_on_cpu():  # tracing takes far longer than running one batch
        return ops.convert_to_numpy(model(build_inputs(first_batch)))[: len(origins)]

    def predict(batch: np.ndarray) -> np.ndarray:
        return model.predict_on_batch(build_inputs(batch))

    if not is_tensorflow_on_cpu():
        return np.concatenate([*map(predict, (first_batch, *other_batches))])[: len(origins)]
    with ThreadPoolExecutor(min(MAX_FORECAST_THREADS, THREAD_COUNT)) as pool:
        return np.concatenate([predict(first_batch), *pool.map(predict, other_batches)])[: len(origins)]
