import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import stcli
from stcli.benchmarking.jobs import BenchmarkJob
from stcli.config.experiment import ExperimentConfig
from tests.benchmarking.test_jobs import is_running
from tests.samples import make_frame, make_traffic, wait_until, write_noisy_plugin, write_plugin, write_table


def list_finished_runs():
    return {path.name for path in Path("runs").glob("2*") if '"finished"' in (path / "run.json").read_text()}


@pytest.mark.slow
def test_benchmark_repeated_skips_finished_jobs_and_matches_train(cli):
    model = write_noisy_plugin()
    data = [write_table(), write_table(make_traffic(seed=1), "other.csv")]
    command = ["benchmark", "-m", "HM", "-m", model, "-d", data[0], "-d", data[1], "--seeds"]
    first = cli(*command, 2)
    before = list_finished_runs()
    assert first.code == 0
    assert first.out.count(": step 1\n") == 2
    assert len(before) == 6
    assert cli(*command, 2).out == first.out
    assert list_finished_runs() == before
    rows = json.loads(cli(*command, 1, "--format", "json").out)
    assert list_finished_runs() == before
    assert [row["n"] for row in rows] == [1] * 4
    assert json.loads(cli(*command, 1, "--steps", 1, "--json").out)["rows"][0]["rmse_step_1"] == rows[0]["rmse"]
    assert rows[0]["rmse"] == stcli.train("HM", data[0]).metrics["rmse"]


@pytest.mark.slow
def test_benchmark_failed_or_killed_job_is_recorded_and_others_finish(cli):
    write_noisy_plugin()
    write_table()
    Path("s.yml").write_text(
        "{data: counts.csv, models: [{model: 'noisy.py:Last', vary: {offset: [13, 14, 0]}}, Poisson]}"
    )
    result = cli("benchmark", "s.yml")
    assert result.code == 1
    assert len(list_finished_runs()) == 1
    assert all(text in result.out for text in ("Failed jobs", "offset:13", "unlucky", "killed by signal 9", "Poisson"))
    assert cli("list", "runs").out.count("failed") == 3
    assert not list(Path("runs").glob(".*"))


@pytest.mark.slow
def test_benchmark_killed_leaves_no_process_and_resumes(cli, monkeypatch, tmp_path):
    write_noisy_plugin()
    write_table()
    Path("s.yml").write_text("{data: counts.csv, models: [HM, {model: 'noisy.py:Last', set: {offset: 15}}, Naive]}")
    waiting = tmp_path / "waiting"
    waiting.mkdir()
    monkeypatch.setenv("WAITING", str(waiting))
    with subprocess.Popen([Path(sys.executable).with_name("stcli"), "benchmark", "s.yml", "--jobs", "1"]) as process:
        try:
            worker_pid = int(wait_until(lambda: "".join(map(Path.read_text, waiting.iterdir()))))
        finally:
            process.kill()
    wait_until(lambda: not is_running(worker_pid))
    (before,) = list_finished_runs()
    (waiting / "go").touch()
    result = cli("benchmark", "s.yml")
    assert result.code == 0
    assert "1 finished already, 2 to run" in result.err
    assert before in result.out
    assert len(list(Path("runs").iterdir())) == 3


@pytest.mark.slow
def test_benchmark_job_has_separate_memory_and_thread_limit(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 6)
    parent_array = np.ones(60_000_000)
    model = write_plugin("0 * last + int(__import__('os').environ['OMP_NUM_THREADS'])")
    table = stcli.benchmark(model=model, data=make_frame(make_traffic()), seeds=2, jobs=2)
    assert set(stcli.load_run().predict(split="test")["forecast"]) == {3}
    assert table["peak_mb"][0] < parent_array.nbytes / 2**20


def compute_key(model="noisy.py:Last", data="counts.csv", seed=0, **keys):
    return BenchmarkJob.from_config(ExperimentConfig.read(model, data, keys), data, seed).key


def test_job_key_changes_only_with_config_data_code_or_seed(monkeypatch):
    write_noisy_plugin()
    Path("elsewhere").mkdir()
    Path("elsewhere/counts.csv").write_bytes(Path(write_table()).read_bytes())
    assert compute_key(data="elsewhere/counts.csv") == compute_key()
    assert compute_key("HM", seed=1) == compute_key("HM")
    keys = [
        compute_key(),
        compute_key(seed=1),
        compute_key(offset=1),
        compute_key(test_ratio=0.2),
        compute_key(missing_value=0),
    ]
    write_table(make_traffic(days=60, seed=1))
    keys.append(compute_key())
    write_plugin(path="noisy.py")
    keys.append(compute_key())
    monkeypatch.setattr("stcli.benchmarking.jobs.compute_source_hash", lambda modules: "newer")
    assert len({*keys, compute_key()}) == 8


def test_job_key_ignores_plugin_comments_and_unused_keys():
    write_table()
    Path("shift.py").write_text("SHIFT = 1")
    write_plugin("last + __import__('shift').SHIFT", "noisy.py")
    original_key = compute_key()
    for path in (Path("noisy.py"), Path("shift.py")):
        path.write_text(f"# A comment\n{path.read_text()}")
    assert compute_key() == original_key
    assert compute_key("ARIMA", max_ar=2) == compute_key("ARIMA")
    Path("shift.py").write_text("SHIFT = 2")
    assert compute_key() != original_key


@pytest.mark.slow
def test_benchmark_damaged_run_is_repeated():
    first = stcli.benchmark(model="HM", data=write_table())
    Path("runs", first["run"][0], "test_forecasts.npz").unlink()
    second = stcli.benchmark(model="HM", data="counts.csv")
    assert second["rmse"][0] == first["rmse"][0]
    assert second["run"][0] != first["run"][0]


@pytest.mark.parametrize("options", [["-m", "HN"], ["-p", "trend_len:x"], ["--metric", "mnll"], ["--jobs", "0"]])
def test_benchmark_invalid_option_exits_2_before_any_job(options, cli):
    assert cli("benchmark", "-m", "HM", "-d", write_table(), *options).code == 2
    assert not Path("runs").exists()
