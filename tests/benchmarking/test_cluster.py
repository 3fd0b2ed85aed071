"""A scheduler and two workers on 127.0.0.1. Each worker has a separate working directory and cache."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from distributed import Client, LocalCluster

import stcli
from stcli.errors import InputError
from stcli.runs.staleness import check_run_is_current
from tests.samples import make_frame, make_traffic, wait_until, write_noisy_plugin, write_plugin, write_table

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    waiting = tmp_path_factory.mktemp("waiting")
    workers = {}
    cluster_options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with LocalCluster(n_workers=0, protocol="tcp", **cluster_options) as scheduler:
        options = "--nthreads 1 --host 127.0.0.1 --no-nanny --no-dashboard --dashboard-address 127.0.0.1:0"
        for directory in (tmp_path_factory.mktemp("worker") for _ in range(2)):
            command = [sys.executable, "-m", "dask", "worker", scheduler.scheduler_address, *options.split()]
            environment = os.environ | {
                "WAITING": str(waiting),
                "STCLI_CACHE": str(directory),
                "TMPDIR": str(directory),
            }
            worker = subprocess.Popen(command, cwd=directory, env=environment, stderr=subprocess.DEVNULL)
            workers[worker.pid] = worker
        try:
            with Client(scheduler, set_as_default=False) as client:
                client.wait_for_workers(2, timeout=120)
            yield SimpleNamespace(address=scheduler.scheduler_address, waiting=waiting, workers=workers)
        finally:
            for worker in workers.values():
                worker.kill()
                worker.wait()


@pytest.mark.slow
def test_cluster_without_shared_files_returns_complete_run(cluster, monkeypatch):
    table = make_frame(make_traffic(days=60))
    Path("data").mkdir()
    table[:100].to_csv("data/part1.csv")
    table[100:].to_csv("data/part2.csv")
    Path("data/places.csv").write_text("id,lat,lng\n" + "".join(f"s{node},0.0{node},0\n" for node in range(5)))
    Path("data/city.yml").write_text("{file: part*.csv, nodes_file: places.csv}")
    Path("blend.yml").write_text(f"{{model: Ensemble, members: [HM, '{write_noisy_plugin()}']}}")
    expected = stcli.train("blend.yml", "data/city.yml", runs_dir="local")

    def hide_files_and_submit(client, *arguments, submit=Client.submit, **options):
        Path("data").rename("hidden")
        Path("noisy.py").rename("hidden.py")
        return submit(client, *arguments, **options)

    monkeypatch.setattr(Client, "submit", hide_files_and_submit)
    result = stcli.benchmark(model="blend.yml", data="data/city.yml", scheduler=cluster.address)
    assert result["rmse"].tolist() == [expected.metrics["rmse"]]
    assert stcli.load_run().config == expected.config


@pytest.mark.slow
def test_cluster_worker_receives_plugin_imports(cluster):
    model = write_plugin("last + __import__('lib.shift').shift.SHIFT", "plugin/mine.py")
    Path("plugin/lib").mkdir()
    Path("plugin/lib/shift.py").write_text("SHIFT = 7")
    table = stcli.benchmark(model=model, data=write_table(), scheduler=cluster.address)
    worker_run = stcli.load_run()
    local_run = stcli.train(model, "counts.csv", runs_dir="local")
    assert table["rmse"].tolist() == [local_run.metrics["rmse"]]
    assert worker_run.config.code == local_run.config.code
    check_run_is_current(worker_run)
    Path("plugin/lib/shift.py").write_text("SHIFT = 8")
    with pytest.raises(InputError, match=r"shift\.py"):
        check_run_is_current(worker_run)


def test_cluster_worker_with_other_source_hash_fails_job(cluster, monkeypatch):
    monkeypatch.setattr("stcli.benchmarking.executors.compute_source_hash", lambda modules: "newer")
    (error,) = stcli.benchmark(model="HM", data="demo_metro", scheduler=cluster.address)["error"]
    assert "another version of stcli" in error


@pytest.mark.slow
def test_tune_on_cluster_finishes_trials(cluster):
    result = stcli.tune("HM", make_frame(make_traffic(days=90)), trials=2, scheduler=cluster.address)
    assert [trial["state"] for trial in result.trials] == ["finished"] * 2


@pytest.mark.slow
def test_cluster_worker_killed_scores_are_unchanged(cluster, monkeypatch):
    options = {"model": write_noisy_plugin(), "data": write_table(), "offset": 15}
    with ThreadPoolExecutor() as threads:
        future = threads.submit(stcli.benchmark, **options, seeds=3, scheduler=cluster.address)
        try:
            (pid_file, *_) = wait_until(lambda: list(cluster.waiting.iterdir()))
            worker = cluster.workers[int(pid_file.name)]
            worker.kill()
            worker.wait()
        finally:
            (cluster.waiting / "go").touch()
    monkeypatch.setenv("WAITING", str(cluster.waiting))
    for seed in range(3):
        stcli.train(**options, seed=seed, runs_dir="local")
    scores = ["n", "rmse", "rmse_ci", "mae"]
    assert future.result()[scores].values == pytest.approx(stcli.compare(runs_dir="local")[scores].values)


@pytest.mark.slow
def test_folds_on_cluster_equal_local_folds(cluster):
    expected = stcli.train("HM", write_table(), fold_count=2)
    run = stcli.train("HM", write_table(), fold_count=2, scheduler=cluster.address)
    assert run.metrics == expected.metrics
    assert run.predict(level=90).equals(expected.predict(level=90))
