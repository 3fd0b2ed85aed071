"""Commands in real processes that are killed, interrupted or concurrent. No result depends on elapsed time."""

import json
import signal
import subprocess
import sys
import threading
from functools import partial
from importlib import import_module
from pathlib import Path

import pytest

import stcli
from stcli.runs.store import list_runs
from tests.samples import wait_until, write_plugin, write_table

pytestmark = pytest.mark.slow

STCLI = [sys.executable, "-m", "stcli"]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
TIMEOUT_SECONDS = 300
"""Only ends a test that hangs."""

BREAKPOINT = """
import fnmatch, itertools, pathlib, sys, threading
hit_counter = itertools.count(1)

def block_at_breakpoint(event, arguments):
    if event == {event!r} and fnmatch.fnmatch(str(arguments[1]), {pattern!r}) and next(hit_counter) >= {hit_count}:
        pathlib.Path("blocked").touch()
        threading.Event().wait()

sys.addaudithook(block_at_breakpoint)
"""
"""Blocks a command before an audit event. The second argument is a rename's destination or a subprocess's command."""
CHECKPOINT_EACH_NODE = """
import stcli.models.local.base
stcli.models.local.base.CHECKPOINT_INTERVAL_SECONDS = -1
"""

# Without the longer grace period, a loaded machine could exit before the record says "interrupted".
BLOCK_IN_PYTHON = """
            stcli.process.GRACE_SECONDS = 3600
            Path("blocked").touch()
            while True:
                time.sleep(0.01)
"""
# system(3) retries after a signal. The shell creates the file during that call, and exits when stdin is closed.
BLOCK_IN_NATIVE_CALL = """
            os.system("touch blocked; read line")
"""


@pytest.fixture
def faults(monkeypatch):
    """Return the module benchmarks/faults.py, which checks the directories after a kill and completes the command."""
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return import_module("faults")


@pytest.fixture
def default_sigint_handler():
    """Restore SIGINT, which a background job ignores, as would the processes that it starts."""
    original_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, original_handler)


def wait_while_running(predicate, process):
    """Wait until `predicate` is true. Fail if `process` exits first."""
    wait_until(lambda: predicate() or process.poll() is not None)
    assert process.poll() is None, process.stderr.read()


def kill_at_breakpoint(workspace, command, event, pattern, hit_count=1):
    """Kill `command` before the `hit_count`-th audit `event` that matches `pattern`."""
    command = command._replace(
        setup=command.setup + BREAKPOINT.format(event=event, pattern=pattern, hit_count=hit_count)
    )
    workspace.stop(command, partial(wait_while_running, Path("blocked").exists), signal.SIGKILL)
    Path("blocked").unlink()


def test_train_killed_at_breakpoint_completes_with_same_result(faults, tmp_path):
    workspace = faults.Workspace(tmp_path)
    arguments = ["train", "-m", "ARIMA", "-d", write_table(), "-p", "order:[1,0,0]", "--json"]
    command = faults.Command(arguments, CHECKPOINT_EACH_NODE)
    _, expected = faults.complete_training(workspace, command)
    kill_at_breakpoint(workspace, command, "os.rename", "*/checkpoint/*.npz", hit_count=3)
    (run_directory,) = workspace.check_runs()
    resume = faults.Command(["train", "--resume", str(run_directory)])
    kill_at_breakpoint(workspace, resume, "os.rename", "*/run.json", hit_count=2)  # before the status "finished"
    assert (run_directory / "model").is_dir()
    assert faults.complete_training(workspace, command) == ("resumed from a checkpoint", expected)


def test_benchmark_killed_at_breakpoint_completes_with_same_result(faults, tmp_path):
    models = ["-m", "HM", "-m", "Naive", "-m", "XGBoost", "-p", "n_estimators:2"]
    command = faults.Command(["benchmark", *models, "-d", write_table(), "--format", "json"])
    _, expected = faults.complete_benchmark(faults.Workspace(tmp_path / "reference"), command)

    workspace = faults.Workspace(tmp_path / "killed")
    kill_at_breakpoint(workspace, command, "subprocess.Popen", "*run_worker*", hit_count=2)
    assert not workspace.check_runs()
    last_hit_count = len(expected) - len(workspace.finished_hashes)
    kill_at_breakpoint(workspace, command, "os.rename", "*/runs/[0-9]*", last_hit_count)
    outcome, result = faults.complete_benchmark(workspace, command)
    assert not outcome.startswith(str(len(expected)))  # the retry had a job to run
    assert result == expected


def test_download_killed_during_transfer_completes(faults, tmp_path):
    workspace = faults.Workspace(tmp_path)
    killed = threading.Event()

    def block_halfway(sent_bytes):
        if sent_bytes >= len(faults.CONTENT) // 2:
            killed.wait(TIMEOUT_SECONDS)

    def has_partial_file():
        return any(path.stat().st_size for path in workspace.cache_directory.glob("served/.*"))

    with faults.serve_download(block_halfway) as command:
        try:
            workspace.stop(command, partial(wait_while_running, has_partial_file), signal.SIGKILL)
        finally:
            killed.set()
        assert faults.complete_download(workspace, command) == ("cut off", {"file.bin": True})


def test_download_killed_before_rename_completes(faults, tmp_path):
    workspace = faults.Workspace(tmp_path)
    with faults.serve_download(lambda sent_bytes: None) as command:
        kill_at_breakpoint(workspace, command, "os.rename", "*/served/file.bin")
        assert faults.complete_download(workspace, command) == ("cut off", {"file.bin": True})


@pytest.mark.usefixtures("default_sigint_handler")
@pytest.mark.parametrize(
    ("signal_number", "blocking_code", "expected_status"),
    [
        pytest.param(signal.SIGINT, BLOCK_IN_PYTHON, "interrupted", id="SIGINT"),
        pytest.param(signal.SIGTERM, BLOCK_IN_PYTHON, "interrupted", id="SIGTERM"),
        pytest.param(signal.SIGTERM, BLOCK_IN_NATIVE_CALL, "unfinished", id="SIGTERM in native call"),
    ],
)
def test_train_on_signal_exits_with_resume_hint(signal_number, blocking_code, expected_status):
    model = write_plugin()
    fit_body = f'if not Path("blocked").exists():{blocking_code}        return FitReport()'
    source = Path("mine.py").read_text().replace("return FitReport()", fit_body)
    Path("mine.py").write_text(f"import os, time, stcli.process{source}")
    command = [*STCLI, "train", "-m", model, "-d", write_table()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, **PIPES) as process:
        try:
            wait_while_running(Path("blocked").exists, process)
            process.send_signal(signal_number)
            process.wait(TIMEOUT_SECONDS)  # before `communicate`, which closes stdin
            stdout, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
        finally:
            process.kill()
    (row,) = list_runs(None)
    assert (process.returncode, stdout, row["status"]) == (130, "", expected_status)
    assert stderr.splitlines()[-1].endswith(f"stcli train --resume {Path(row['path']).resolve()}")
    assert stcli.resume(row["run"]).metrics["rmse"] > 0


def test_concurrent_trainings_share_runs_directory():
    command = [*STCLI, "train", "-m", "HM", "-d", write_table(), "--json"]
    processes = [subprocess.Popen(command, **PIPES) for _ in range(4)]
    while any(process.poll() is None for process in processes):
        assert {row["status"] for row in list_runs(None)} <= {"unfinished", "finished"}
        assert all((directory / "run.json").is_file() for directory in Path("runs").glob("[!.]*"))
    summaries = [json.loads(process.communicate()[0]) for process in processes]
    assert sorted(summary["run"] for summary in summaries) == sorted(row["run"] for row in list_runs(None))
    for summary in summaries:
        assert stcli.load_run(summary["run"]).evaluate()["metrics"].items() >= summaries[0]["metrics"].items()
