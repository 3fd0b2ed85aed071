"""The running process: signals, the lifetime of workers, the allocator, and how it reports progress."""

import ctypes
import gc
import logging
import os
import platform
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from stcli.errors import StcliError

ProgressCallback = Callable[[str, int, int], None]
"""Called with a label, the amount done and the total (0 if unknown). Messages go to the logger `stcli` instead."""

INTERRUPTED_EXIT_CODE = 130
GRACE_SECONDS = 3
_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_M_TOP_PAD = -2
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8
"""Parameters of mallopt(3)."""
_pending_hints: list[str] = []
_is_own_process = False

log = logging.getLogger(__name__)


def install_signal_handlers() -> threading.Event:
    """Make the first SIGINT or SIGTERM raise `KeyboardInterrupt` in the main thread, and set the returned event.

    Python cannot raise it during a long native call, and a library may catch it. So a thread also exits the process
    after `GRACE_SECONDS`, which loses nothing that was stored.
    """
    interrupted = threading.Event()

    def handle_signal(*_: object) -> None:
        if not interrupted.is_set():
            interrupted.set()
            raise KeyboardInterrupt

    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.detach())
    threading.Thread(target=_exit_after_grace_period, args=(receiver,), daemon=True).start()
    for number in _SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # a shell ignores SIGINT for a background job
            signal.signal(number, handle_signal)
    return interrupted


def _exit_after_grace_period(receiver: socket.socket) -> None:
    while receiver.recv(1)[0] not in _SIGNALS:
        pass
    time.sleep(GRACE_SECONDS)
    with suppress(OSError):
        os.write(2, "".join(f"{hint}\n" for hint in _pending_hints).encode())
    os._exit(INTERRUPTED_EXIT_CODE)


@contextmanager
def log_hint_on_interrupt(hint: str) -> Iterator[None]:
    """Log `hint` if the block raises anything but a `StcliError`, which a retry would raise again."""
    _pending_hints.append(hint)
    try:
        yield
    except BaseException as error:
        if not isinstance(error, StcliError):
            log.info(hint)
        raise
    finally:
        _pending_hints.remove(hint)


def exit_on_parent_death(parent: int, clean_up: Callable[[], None] | None = None) -> None:
    """In a worker process, ignore SIGINT. Once process `parent` has ended for any reason, call `clean_up` and exit."""
    import psutil  # on use, for a quick --help

    def watch_parent() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        if clean_up:
            clean_up()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch_parent, daemon=True).start()


def kill_process_tree(pid: int) -> None:
    """Kill a process that was started with `start_new_session`, and its descendants. They may have ended already."""
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):  # macOS raises the latter for a group of zombies
            os.killpg(pid, signal.SIGKILL)
        return
    import psutil  # on use, for a quick --help

    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in (*root.children(recursive=True), root):
            with suppress(psutil.NoSuchProcess):
                process.kill()


def claim_process() -> None:
    """Declare that this process is the command line or a worker, so that stcli may change process-wide state."""
    global _is_own_process
    _is_own_process = True


def is_own_process() -> bool:
    """Return whether `claim_process` was called. It is false in a user's Python process."""
    return _is_own_process


def tune_allocator() -> None:
    """Make glibc keep freed memory for reuse, if the process is stcli's own. Mapping it again is slow."""
    if _can_tune_allocator():
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TOP_PAD, 64 * 2**20)
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)  # the limit of glibc's own tuning, which M_TOP_PAD disables


def limit_arenas() -> None:
    """Make new threads allocate from glibc's main arena, if the process is stcli's own. Others fragment over fits."""
    if _can_tune_allocator():
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def release_memory() -> None:
    """Collect reference cycles, and return glibc's free pages to the system if the process is stcli's own."""
    gc.collect()
    if _can_tune_allocator():
        ctypes.CDLL(None).malloc_trim(0)


def _can_tune_allocator() -> bool:
    return is_own_process() and platform.libc_ver()[0] == "glibc"


def ignore_progress(label: str, done: int, total: int) -> None:
    """Report nothing."""


@contextmanager
def suppress_logging() -> Iterator[None]:
    """Drop stcli's messages and warnings within the block."""
    logger = logging.getLogger("stcli")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
