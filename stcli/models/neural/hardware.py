"""The keys that choose the backend and the device, and the GPUs of this machine. No framework is imported.

Keras binds a process to one backend when it is imported, and the frameworks fix their devices and threads then. So a
choice is requested first, `backend.py` applies the latest request on import, and later choices must agree with it.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Literal, get_args

from pydantic import PositiveInt, ValidationError

from stcli.errors import InputError
from stcli.settings import Settings, setting

BackendName = Literal["tensorflow", "jax", "torch"]

BACKEND_NAMES: tuple[BackendName, ...] = get_args(BackendName)
GPU_HINTS = {
    "tensorflow": "In stcli's clone, run: pip install '.[gpu]'",
    "jax": "Run: pip install 'jax[cuda13]'",
    "torch": "Install a CUDA build of torch that suits the driver",
}
_BACKEND_MODULE = "stcli.models.neural.backend"
_QUERY_TIMEOUT_SECONDS = 20


class HardwareSettings(Settings):
    """The keys that choose where a network runs."""

    backend: BackendName | None = setting(
        None, "The framework under Keras. Null: the one already loaded, or KERAS_BACKEND, or else tensorflow."
    )
    device: Literal["auto", "cpu", "gpu"] = setting("auto", "auto uses an NVIDIA GPU if the backend finds one.")
    precision: Literal["auto", "float32", "tf32", "bfloat16"] = setting(
        "auto", "Of matrix products (tf32), or of layers (bfloat16, not on tensorflow). auto: tf32 on a GPU."
    )
    thread_count: PositiveInt | None = setting(None, "The backend's CPU threads. Null: the usable cores.", le=4096)


_request: HardwareSettings | None = None


def request_hardware(values: Mapping[str, Any]) -> None:
    """Choose what the import of Keras applies. Invalid `values` are ignored: a plug-in may have keys of these names."""
    global _request
    with suppress(ValidationError):
        _request = HardwareSettings(**{key: values[key] for key in HardwareSettings.model_fields if key in values})


def get_request() -> HardwareSettings:
    """Return the latest request, or the defaults."""
    return _request or HardwareSettings()


def activate_hardware(settings: HardwareSettings) -> None:
    """Import Keras as `settings` choose. Raise `InputError` if that is impossible, or if it was imported otherwise."""
    request_hardware(dict(settings))
    import_module(_BACKEND_MODULE).check_hardware(settings)


def select_backend(requested: str | None) -> str:
    """Return the backend that importing Keras will give, or has given. Raise `InputError` if it is not installed."""
    if "keras" in sys.modules:
        return sys.modules["keras"].backend.backend()
    name = requested or os.environ.get("KERAS_BACKEND") or next(filter(find_spec, BACKEND_NAMES), "tensorflow")
    if name not in BACKEND_NAMES:
        raise InputError(f"KERAS_BACKEND must be one of {', '.join(BACKEND_NAMES)}, got {name}.")
    if not find_spec(name):
        target = "." if name == "tensorflow" else f"'.[{name}]'"
        raise InputError(f"backend:{name} is not installed. In stcli's clone, run: pip install {target}")
    return name


def relax_stored_hardware(values: dict[str, Any]) -> dict[str, Any]:
    """Return a run's stored settings without the hardware keys that this process cannot or should not follow.

    The backend is kept if it is installed, and neither KERAS_BACKEND nor an earlier import has chosen one.
    """
    is_loaded = "keras" in sys.modules
    dropped_keys = {"device", "thread_count"} if is_loaded or values.get("device") == "gpu" else {"thread_count"}
    if is_loaded or os.environ.get("KERAS_BACKEND") or not find_spec(values.get("backend") or "tensorflow"):
        dropped_keys.add("backend")
    return {key: value for key, value in values.items() if key not in dropped_keys}


def list_gpus() -> list[str]:
    """List the NVIDIA GPUs that this process may use, as entries of CUDA_VISIBLE_DEVICES."""
    installed = _query_gpu_ids()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None or not installed:
        return list(installed)
    return [entry for entry in map(str.strip, visible.split(",")) if entry and not entry.startswith("-")]


class GpuPool:
    """Divides the GPUs of `list_gpus` among concurrent worker processes. It is thread-safe."""

    def __init__(self) -> None:
        self._job_counts = dict.fromkeys(list_gpus(), 0)
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._job_counts)

    @contextmanager
    def reserve_gpu(self) -> Iterator[dict[str, str]]:
        """Yield the environment variables that show a process only the GPU with the fewest jobs."""
        if not self:
            yield {}
            return
        with self._lock:
            gpu = min(self._job_counts, key=self._job_counts.__getitem__)
            self._job_counts[gpu] += 1
        try:
            yield {"CUDA_VISIBLE_DEVICES": gpu}
        finally:
            with self._lock:
                self._job_counts[gpu] -= 1


@cache
def _query_gpu_ids() -> tuple[str, ...]:
    command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    try:
        result = subprocess.run(command, capture_output=True, text=True, check=True, timeout=_QUERY_TIMEOUT_SECONDS)
    except OSError, subprocess.SubprocessError:  # no driver
        return ()
    return tuple(result.stdout.split())
