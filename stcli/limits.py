"""Limits on input size, memory and cores. Each is checked before the work that it guards."""

import logging
import math
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from stcli.errors import InputError

GB = 10**9
MAX_VALUES = 20_000_000_000
"""Slots x nodes x channels: four times the largest public set."""
BYTES_PER_VALUE = 4
MAX_DECOMPRESSED_BYTES = 64 * GB
UNCHECKED_DECOMPRESSED_BYTES = GB
MAX_COMPRESSION_RATIO = 500
"""Applies to archives that decompress to more than `UNCHECKED_DECOMPRESSED_BYTES`."""
MAX_TAR_HEADER_BYTES = 8_000_000
"""Of all the entries of a tar, with their pax records, long names and sparse maps."""
MAX_TAR_GLOBAL_KEYS = 100
MAX_YAML_BYTES = 10**6
MAX_YAML_DEPTH = 32
MAX_INTEGER = 2**63 - 1
"""The largest value of a key, so that NumPy can hold it."""
MAX_DURATION_DAYS = 36_500
MAX_EVENT_TIME = 1e100
"""Keeps inter-event times and their squares finite."""

log = logging.getLogger(__name__)


def get_memory_limit() -> int:
    """Return STCLI_MEMORY_GB in bytes, or else the minimum of the machine's memory and the cgroup limits."""
    if text := os.environ.get("STCLI_MEMORY_GB"):
        try:
            return int(float(text) * GB)
        except (ValueError, OverflowError) as error:
            raise InputError(f"STCLI_MEMORY_GB should be a number, such as 16, not {text}.") from error
    import psutil  # on use, for a quick --help

    return min([psutil.virtual_memory().total, *_iter_cgroup_limits()])


def _iter_cgroup_limits(
    cgroup_file: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")
) -> Iterator[int]:
    """Yield the memory limits of the process's cgroup and its ancestors, which containers and SLURM set."""
    for line in cgroup_file.read_text().splitlines() if cgroup_file.is_file() else ():
        _, controller, group = line.split(":", 2)
        for level in (Path(group), *Path(group).parents):
            with suppress(OSError, ValueError):  # another controller, or no limit
                name = "memory.limit_in_bytes" if controller else "memory.max"
                yield int((root / controller / level.as_posix().lstrip("/") / name).read_text())


def measure_resident_bytes() -> int:
    """Return the memory that this process holds now."""
    import psutil  # on use, for a quick --help

    return int(psutil.Process().memory_info().rss)


def measure_peak_bytes() -> int:
    """Return the most memory that this process has held so far."""
    if sys.platform == "linux":  # where getrusage would start from the peak of the parent process
        return 1024 * int(Path("/proc/self/status").read_bytes().partition(b"VmHWM:")[2].split()[0])
    if sys.platform == "win32":
        import psutil

        return int(psutil.Process().memory_info().peak_wset)
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def count_usable_cores() -> int:
    """Return the number of cores that the CPU affinity and the control group's quota allow."""
    import joblib  # on use, for a quick --help

    return int(joblib.cpu_count())


def limit_native_threads() -> None:
    """Limit the thread pools of BLAS, OpenMP and Arrow to the usable cores. Their defaults ignore a CPU quota."""
    from threadpoolctl import ThreadpoolController  # on use, for a quick --help

    core_count = count_usable_cores()
    os.environ.setdefault("OMP_NUM_THREADS", str(core_count))  # each of these libraries reads it when it is loaded
    for library in ThreadpoolController().lib_controllers:
        library.set_num_threads(min(library.num_threads, core_count))


def check_memory(byte_count: float, subject: str, hint: str) -> None:
    """Raise `InputError` if `subject` needs more than the memory limit. `hint` names the settings to try."""
    log.debug("%s needs about %d bytes", subject, byte_count, extra={"estimated_bytes": byte_count})
    limit = get_memory_limit()
    if byte_count > limit:
        raise InputError(
            f"{subject} needs about {_format_size(byte_count)} of memory, and there is {_format_size(limit)}.\n"
            f"Try {hint}. STCLI_MEMORY_GB sets another limit."
        )


def check_series_size(
    name: str, slot_count: int, column_count: int, hint: str = "a longer slot, or a subset of the data"
) -> None:
    """Raise `InputError` if a series of this size is too large to allocate. A column is one channel of one node."""
    value_count = int(slot_count) * int(column_count)
    size = f"{slot_count:,} slots of {column_count:,} value(s)"
    if value_count > MAX_VALUES:
        raise InputError(f"{name} has {size}, and the limit is {MAX_VALUES:,} values in all.\nTry {hint}.")
    check_memory(value_count * BYTES_PER_VALUE, f"{name}, with {size},", hint)


def check_array_size(name: str, shape: Sequence[int], item_size: int = BYTES_PER_VALUE) -> None:
    """Raise `InputError` if the `shape` that a file declares is too large. An empty axis counts as 1."""
    hint = "a subset of the data"
    slot_count, *other_sizes = [max(size, 1) for size in shape] or [1]
    check_series_size(name, slot_count, math.prod(other_sizes), hint)
    check_memory(math.prod(shape) * item_size, name, hint)


def check_decompressed_size(name: str, size: int, compressed_size: int) -> None:
    """Raise `InputError` if the `size` that an archive declares, or has decompressed to so far, is too large."""
    if size > MAX_DECOMPRESSED_BYTES:
        limit = _format_size(MAX_DECOMPRESSED_BYTES)
    elif size > max(UNCHECKED_DECOMPRESSED_BYTES, MAX_COMPRESSION_RATIO * compressed_size):
        minimum = _format_size(UNCHECKED_DECOMPRESSED_BYTES)
        limit = f"{MAX_COMPRESSION_RATIO} times its own size, or {minimum} if that is more"
    else:
        return
    raise InputError(
        f"{name} unpacks to at least {_format_size(size)} from {compressed_size:,} bytes, and the limit is {limit}.\n"
        "If you trust the file, unpack it yourself."
    )


def _format_size(byte_count: float) -> str:
    return f"{byte_count / GB:,.{1 if byte_count >= GB else 3}f} GB"


def check_concurrency(concurrency: int | None) -> None:
    """Raise `InputError` unless `concurrency` is None or positive."""
    if concurrency is not None and concurrency < 1:
        raise InputError(f"--jobs must be at least 1, got {concurrency}.")
