"""The environment in which Keras is imported, and the start of each framework. Importing this selects the backend."""

import gc
import logging
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, cast

from stcli.limits import count_usable_cores, limit_native_threads
from stcli.models.neural import hardware
from stcli.process import is_own_process, tune_allocator

REQUEST = hardware.get_request()
NAME = hardware.select_backend(REQUEST.backend)
THREAD_COUNT = REQUEST.thread_count or count_usable_cores()


@contextmanager
def configure_keras_import() -> Iterator[None]:
    """Set the frameworks' environment defaults. If the process is stcli's own, also make the import quiet and fast."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # TensorFlow runs independent operations in parallel; giving each all the cores as well costs about 15%.
    thread_counts = {"TF_NUM_INTEROP_THREADS": THREAD_COUNT, "TF_NUM_INTRAOP_THREADS": max(1, THREAD_COUNT // 2)}
    for name, count in (thread_counts | {"PJRT_NPROC": THREAD_COUNT}).items():
        if REQUEST.thread_count or name not in os.environ:
            os.environ[name] = str(count)
    if platform.machine().lower() in ("x86_64", "amd64"):
        # TensorFlow enables oneDNN only on the newest processors; older ones also gain about 10% from it.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    # By default, both reserve most of a GPU's memory, so that no other process can share it.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    limit_native_threads()
    tune_allocator()
    with ExitStack() as stack:
        stack.enter_context(_set_variable("KERAS_BACKEND", NAME))
        if is_own_process():
            if NAME != "tensorflow":  # Keras would import it to set a seed and to inspect inputs, which takes seconds
                sys.modules.setdefault("tensorflow", cast(Any, None))
            stack.enter_context(_suppress_native_stderr())
            stack.enter_context(_pause_garbage_collection())
        yield


@contextmanager
def _set_variable(name: str, value: str) -> Iterator[None]:
    """Set an environment variable within the block only, since a worker process makes its own choice."""
    previous = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        del os.environ[name]
        if previous is not None:
            os.environ[name] = previous


@contextmanager
def _suppress_native_stderr() -> Iterator[None]:
    """Redirect descriptor 2 to the null device. Native code writes to it before it reads any log level."""
    sys.stderr.flush()
    original_descriptor = os.dup(2)
    try:
        with Path(os.devnull).open("w") as null_file:
            os.dup2(null_file.fileno(), 2)
            yield
    finally:
        os.dup2(original_descriptor, 2)
        os.close(original_descriptor)


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Disable the collector while long-lived objects are created. It takes a third of TensorFlow's import time."""
    was_enabled = gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.unfreeze()  # moves the objects to the oldest generation, which is rarely scanned
        if was_enabled:
            gc.enable()


def _start_tensorflow(allow_gpu: bool) -> str | None:
    """Initialize the framework, and return the name of the GPU that it uses, if any. So do the next two."""
    import tensorflow as tf

    if not allow_gpu:
        with suppress(RuntimeError):  # already initialized, which `check_hardware` reports
            tf.config.set_visible_devices([], "GPU")
    gpus = tf.config.get_visible_devices("GPU")
    return tf.config.experimental.get_device_details(gpus[0]).get("device_name", "GPU") if gpus else None


def _start_jax(allow_gpu: bool) -> str | None:
    import jax

    if not allow_gpu:
        jax.config.update("jax_platforms", "cpu")
    logging.getLogger("jax._src.xla_bridge").setLevel(logging.ERROR)  # `describe_hardware` reports an unusable GPU
    device = jax.devices()[0]
    return None if device.platform == "cpu" else device.device_kind


def _start_torch(allow_gpu: bool) -> str | None:
    import torch

    if REQUEST.thread_count:
        torch.set_num_threads(THREAD_COUNT)
    with _set_variable("KERAS_TORCH_DEVICE", "cuda" if allow_gpu and torch.cuda.is_available() else "cpu"):
        from keras import ops
    return torch.cuda.get_device_name() if ops.zeros(1).is_cuda else None


START_FUNCTIONS = {"tensorflow": _start_tensorflow, "jax": _start_jax, "torch": _start_torch}
