"""The worker process of a job: its messages, and the termination of its process tree."""

import json
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from stcli.benchmarking.jobs import BenchmarkJob, JobResult, run_job
from stcli.config.experiment import ExperimentConfig
from tests.samples import PLUGIN, wait_until, write_table

FIT = """child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
        state = {"pids": [os.getpid(), child.pid], "is_stdin_piped": stat.S_ISFIFO(os.fstat(0).st_mode)}
        Path("state.tmp").write_text(json.dumps(state))
        Path("state.tmp").rename("state.json")
        FINAL_STATEMENT"""
STATE = Path("state.json")


def write_spawning_plugin(final_statement):
    source = PLUGIN.replace("return FitReport()", FIT.replace("FINAL_STATEMENT", final_statement))
    imports = "import json, logging, os, stat, stcli.process, subprocess, sys"
    Path("spawning.py").write_text(imports + source.replace("FORECAST", "last"))
    return "spawning.py:Last"


def make_spawning_job(final_statement):
    data = write_table()
    experiment = ExperimentConfig.read(write_spawning_plugin(final_statement), data, {})
    return BenchmarkJob.from_config(experiment, data, 0)


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "job").mkdir()
    return tmp_path / "job"


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def assert_processes_end():
    state = json.loads(STATE.read_text())
    assert not state["is_stdin_piped"]
    assert wait_until(lambda: not any(map(is_running, state["pids"])))


@pytest.mark.slow
def test_run_job_canceled_kills_worker_and_children(directory):
    assert run_job(make_spawning_job("child.wait()"), directory, 1, STATE.exists) == JobResult()
    assert_processes_end()


@pytest.mark.slow
def test_run_job_pruned_receives_losses_in_order_and_kills_children(directory):
    job = make_spawning_job("list(map(self.hooks.report_validation_loss, [3.0, 2.0, 9.0, 1.0])); child.wait()")
    losses = []

    def should_prune(loss):
        losses.append(loss)
        return loss > 5

    assert run_job(replace(job, validation_metric="rmse"), directory, 1, lambda: False, should_prune) == JobResult()
    assert losses == [3, 2, 9]
    assert_processes_end()


@pytest.mark.slow
def test_run_job_crashed_reports_exit_code_and_kills_children(directory):
    assert "exit code 7" in run_job(make_spawning_job("os._exit(7)"), directory, 1, lambda: False).error
    assert_processes_end()


def test_run_job_worker_dies_before_reading_large_job_reports_exit_code(directory):
    job = replace(make_spawning_job("pass"), frame=bytes(10_000_000))
    result = run_job(job, directory, 1, lambda: False, environment={"PYTHONHASHSEED": "invalid"})
    assert "exit code 1" in result.error


@pytest.mark.slow
def test_run_job_worker_claims_process_and_returns_warnings(directory):
    statement = "logging.getLogger('stcli.x').warning(stcli.process.is_own_process()); return FitReport()"
    result = run_job(make_spawning_job(statement), directory, 1, lambda: False)
    assert result.run_directory.parent == directory
    assert result.warnings == ("True",)
    assert_processes_end()


@pytest.mark.slow
def test_benchmark_in_script_without_main_guard_runs_script_once():
    write_table()
    Path("script.py").write_text(
        "import stcli\n"
        "print('started', file=open('starts.txt', 'a'), flush=True)\n"
        "assert stcli.benchmark(model='HM', data='counts.csv')['rmse'][0] > 0\n"
    )
    subprocess.run([sys.executable, "script.py"], check=True)
    assert Path("starts.txt").read_text() == "started\n"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="open files cannot be deleted")
@pytest.mark.parametrize("signal_name", ["SIGKILL", "SIGTERM"])
def test_benchmark_signaled_kills_workers_and_deletes_job_directory(signal_name):
    arguments = ["benchmark", "-m", write_spawning_plugin("child.wait()"), "-d", write_table()]
    with subprocess.Popen([sys.executable, "-m", "stcli", *arguments]) as parent:
        try:
            wait_until(STATE.exists)
        finally:
            parent.send_signal(getattr(signal, signal_name))
    assert_processes_end()
    assert wait_until(lambda: not list(Path("runs").iterdir()))
