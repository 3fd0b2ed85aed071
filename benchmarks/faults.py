"""Kill commands at random times. The directories must stay consistent, and a retry must give the uninterrupted result.

    python benchmarks/faults.py [train] [benchmark] [download] [--moments 50] [--signal KILL|TERM|INT] [--quick]

KILL and TERM are sent to the command's process, and INT to its process group, as by Ctrl-C. Downloads come from a
server that this script starts on 127.0.0.1.
"""

import argparse
import hashlib
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import psutil

import stcli
from stcli.errors import InputError
from stcli.files import compute_file_hash
from stcli.runs.record import CHECKPOINT_DIRECTORY, RUN_ID_PATTERN, RunRecord


class Command(NamedTuple):
    """The arguments of `stcli`, and Python source that its process executes first."""

    arguments: list[str]
    setup: str = ""


class Completion(NamedTuple):
    """The state that a retry started from, and a result that must not depend on that state."""

    outcome: str
    result: object


TIMEOUT_SECONDS = 300
MAIN = "\nfrom stcli.__main__ import run\nraise SystemExit(run())"
DATA_OPTIONS = ["-d", "demo_metro", "--json"]
TRAININGS = [
    Command(["train", "-m", "ARIMA", *DATA_OPTIONS]),
    Command(["train", "-m", "XGBoost", *DATA_OPTIONS, "--refit"]),
    Command(["train", "-m", "STID", *DATA_OPTIONS, "-p", "max_epoch:16,num_layer:1"]),
]
BENCHMARK = Command(["benchmark", "-m", "HM", "-m", "Naive", "-m", "XGBoost", "-d", "demo_metro", "--format", "json"])
CONTENT = random.Random(0).randbytes(4_000_000)
CHUNK_SIZE = 100_000
ADD_CATALOG_ENTRY = """
from stcli.data.catalog import CatalogEntry, RemoteFile, load_catalog
load_catalog()["served"] = CatalogEntry("served", (RemoteFile("served", {url!r}, "sha256:{checksum}"),))
"""


class Workspace:
    """A runs directory and a cache directory, in which commands run."""

    def __init__(self, directory: Path) -> None:
        self.runs_directory = directory / "runs"
        self.cache_directory = directory / "cache"
        self.finished_hashes: dict[Path, dict[Path, str]] = {}
        self.last_run_seconds = 0.0

    def start(self, command: Command) -> subprocess.Popen:
        """Start `command` in a new session."""
        variables = {"STCLI_RUNS": str(self.runs_directory), "STCLI_CACHE": str(self.cache_directory)}
        return subprocess.Popen(
            [sys.executable, "-c", command.setup + MAIN, *command.arguments],
            env=os.environ | variables | {"STCLI_MIRROR": "", "no_proxy": "*"},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def run(self, command: Command) -> str:
        """Run `command`, which must succeed, and return its stdout."""
        start_time = time.monotonic()
        process = self.start(command)
        stdout, stderr = process.communicate()
        assert process.returncode == 0, stderr
        self.last_run_seconds = time.monotonic() - start_time
        return stdout

    def stop(self, command: Command, wait: Callable[[subprocess.Popen], object], signal_number: int) -> float:
        """Start `command`, and signal it when `wait` returns. Return the seconds until it and its workers exited."""
        with self.start(command) as process:
            try:
                wait(process)
                workers = psutil.Process(process.pid).children(recursive=True)
                signal_time = time.monotonic()
                send_signal = os.killpg if signal_number == signal.SIGINT else os.kill
                with suppress(ProcessLookupError):
                    send_signal(process.pid, signal_number)
                _, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
            finally:
                process.kill()
        assert process.returncode in (0, 130, -signal_number), stderr
        while any(map(is_running, workers)):
            assert time.monotonic() < signal_time + TIMEOUT_SECONDS, "a worker outlived its parent"
            time.sleep(0.02)
        stop_seconds = time.monotonic() - signal_time
        for directory in self.check_runs():
            if signal_number != signal.SIGKILL and RunRecord.read(directory).status != "unfinished":
                assert f"--resume {directory}" in stderr, stderr
        return stop_seconds

    def check_runs(self) -> list[Path]:
        """Assert that each record is readable, only finished runs open, and those are unchanged. Return the others."""
        unfinished = []
        for directory in self.runs_directory.glob(RUN_ID_PATTERN):
            if RunRecord.read(directory).status != "finished":
                with suppress(InputError):
                    raise AssertionError(f"{stcli.load_run(directory)} opens although it has not finished")
                unfinished.append(directory)
            elif directory not in self.finished_hashes:
                run = stcli.load_run(directory)
                assert run.evaluate(level=0)["metrics"].items() >= run.metrics.items()
                self.finished_hashes[directory] = hash_files(directory)
        assert all(hash_files(directory) == hashes for directory, hashes in self.finished_hashes.items())
        return unfinished


def is_running(process: psutil.Process) -> bool:
    """Return whether `process` exists and is no zombie."""
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def hash_files(directory: Path) -> dict[Path, str]:
    """Hash each file under `directory`."""
    return {path: compute_file_hash(path) for path in directory.rglob("*") if path.is_file()}


def complete_training(workspace: Workspace, command: Command) -> Completion:
    """Resume the unfinished run, or else run `command`. The result is the scores and the forecast."""
    outcome = "run again"
    if unfinished := workspace.check_runs():
        has_checkpoint = any(unfinished[0].glob(f"{CHECKPOINT_DIRECTORY}/*/[!.]*"))
        outcome = "resumed from a checkpoint" if has_checkpoint else "resumed from the start"
        command = Command(["train", "--json", "--resume", str(unfinished[0])])
    summary = json.loads(workspace.run(command))
    assert not workspace.check_runs()
    forecast = stcli.load_run(summary["path"]).predict().to_csv()
    return Completion(outcome, (summary["metrics"], summary["validation"], forecast))


def complete_benchmark(workspace: Workspace, command: Command) -> Completion:
    """Run `command`, which must repeat no finished job. The result is each model's RMSE."""
    assert not workspace.check_runs()
    kept_count = len(workspace.finished_hashes)
    rows = json.loads(workspace.run(command))
    assert not workspace.check_runs()
    assert len(workspace.finished_hashes) == len(rows), "a job ran twice"
    return Completion(f"{kept_count} job(s) kept", {row["model"]: row["rmse"] for row in rows})


def complete_download(workspace: Workspace, command: Command) -> Completion:
    """Run `command`. The result says, for each downloaded file, whether it equals `CONTENT`."""
    directory = workspace.cache_directory / "served"
    if (directory / "file.bin").exists():
        assert (directory / "file.bin").read_bytes() == CONTENT
        outcome = "whole"
    else:
        outcome = "cut off" if any(directory.glob(".*")) else "absent"
    workspace.run(command)
    return Completion(outcome, {path.name: path.read_bytes() == CONTENT for path in directory.glob("*.bin")})


@contextmanager
def serve_download(on_chunk_sent: Callable[[int], object]) -> Iterator[Command]:
    """Serve `CONTENT`, and yield the command that downloads it. `on_chunk_sent` receives the bytes sent so far."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.send_header("Content-Length", str(len(CONTENT)))
            self.end_headers()
            with suppress(ConnectionError):
                for start in range(0, len(CONTENT), CHUNK_SIZE):
                    self.wfile.write(CONTENT[start : start + CHUNK_SIZE])
                    on_chunk_sent(start + CHUNK_SIZE)

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/files/file.bin"
        setup = ADD_CATALOG_ENTRY.format(url=url, checksum=hashlib.sha256(CONTENT).hexdigest())
        try:
            yield Command(["download", "served"], setup)
        finally:
            server.shutdown()


def kill_at_random_times(
    commands: list[Command],
    complete: Callable[[Workspace, Command], Completion],
    kill_count: int,
    signal_number: int,
    reuses_workspace: bool,
) -> None:
    """Kill and complete `commands` in turn. With `reuses_workspace`, a kill must also leave earlier runs intact."""
    rng = random.Random(0)
    outcomes = Counter()
    max_stop_seconds = 0.0
    with tempfile.TemporaryDirectory() as directory:
        references = []
        for index, command in enumerate(commands):
            workspace = Workspace(Path(directory, f"reference{index}"))
            expected = complete(workspace, command).result
            references.append((command, workspace.last_run_seconds, expected))
        for index in range(kill_count):
            if not reuses_workspace:
                workspace = Workspace(Path(directory, str(index)))
            command, seconds, expected = references[index % len(references)]
            delay = rng.uniform(0, seconds)
            stop_seconds = workspace.stop(command, lambda _, delay=delay: time.sleep(delay), signal_number)
            outcome, result = complete(workspace, command)
            assert result == expected, (result, expected)
            outcomes[outcome] += 1
            max_stop_seconds = max(max_stop_seconds, stop_seconds)
    summary = f"{kill_count} of {kill_count} consistent: {dict(outcomes)}."
    print(f"{summary} The slowest stop took {max_stop_seconds:.1f} s.", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenarios", nargs="*", metavar="PART")
    parser.add_argument("--moments", type=int, default=50, help="the number of kills")
    parser.add_argument("--signal", choices=["KILL", "TERM", "INT"], default="KILL")
    parser.add_argument("--quick", action="store_true", help="train only the first model")
    arguments = parser.parse_args()
    signal_number = signal.Signals[f"SIG{arguments.signal}"]
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job's commands would inherit SIG_IGN
    with serve_download(lambda _: time.sleep(0.01)) as download:
        scenarios = {
            "train": (TRAININGS[:1] if arguments.quick else TRAININGS, complete_training),
            "benchmark": ([BENCHMARK], complete_benchmark),
            "download": ([download], complete_download),
        }
        for name in arguments.scenarios or scenarios:
            print(name, end=": ", flush=True)
            kill_at_random_times(*scenarios[name], arguments.moments, signal_number, reuses_workspace=name == "train")


if __name__ == "__main__":
    main()
