"""The checks before a fit: the kind of the data, and the memory estimate."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import stcli
from stcli import limits
from tests.samples import (
    make_frame,
    make_traffic,
    write_table,
)

BENCHMARKS_DIRECTORY = Path(__file__).parents[2] / "benchmarks"
SMALL_NETWORK = {"max_epoch": 1, "num_layer": 1, "trend_len": 1}


def test_load_events_evenly_spaced_rows_with_kind_events_are_accepted():
    assert stcli.train("Poisson", make_frame(make_traffic()), kind="events").summarize()["scored"] == 24


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "keys"),
    [
        ("HM", "target_length:24"),
        ("XGBoost", "n_estimators:2"),
        ("STBoost", "n_estimators:2,metric:mae"),
        ("AGCRN", "max_epoch:1,batch_size:64,closeness_len:4,period_len:0,trend_len:0,data_range:[0,6]"),
    ],
)
def test_memory_estimate_covers_peak_within_factor(monkeypatch, model, keys):
    monkeypatch.syspath_prepend(BENCHMARKS_DIRECTORY)
    from memory import measure_job

    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "2")
    np.save("city.npy", make_traffic(days=40, slots_per_day=24, node_count=200))
    estimate, peak = measure_job(model, "city.npy", f"start:2024-01-01,slot:1h,{keys}")
    assert peak <= estimate < 1.7 * peak


@pytest.mark.slow
def test_memory_check_limit_below_peak_of_loading_exits_2(monkeypatch):
    command = [sys.executable, "-m", "stcli", "train", "-m", "HM", "-d", write_table(), "--json"]
    peak_bytes = json.loads(subprocess.check_output(command))["peak_mb"] * 2**20
    monkeypatch.setenv("STCLI_MEMORY_GB", str(0.95 * peak_bytes / limits.GB))
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2
    assert "needs about" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "keys", "hint"),
    [
        ("STID", "embed_dim:1000000", "smaller layers"),
        ("GMAN", "batch_size:5000", "batch_size"),
        ("STBoost", "max_samples:1000000000,target_length:48", "max_samples"),
    ],
)
def test_memory_check_large_series_model_exits_2_with_hint(cli, monkeypatch, model, keys, hint):
    for module in ("stcli.evaluation.loading", "stcli.models.neural.memory"):  # earlier tests have grown this process
        monkeypatch.setattr(f"{module}.measure_resident_bytes", lambda: limits.GB)
    monkeypatch.setattr("stcli.evaluation.loading.measure_peak_bytes", lambda: limits.GB)
    monkeypatch.setenv("STCLI_MEMORY_GB", "2")
    np.save("big.npy", make_traffic(days=100, slots_per_day=24, node_count=100))
    result = cli("train", "-m", model, "-d", "big.npy", "-p", f"start:2024-01-01,slot:1h,{keys}")
    assert result.code == 2
    assert "2.0 GB" in result.err
    assert hint in result.err
    monkeypatch.delenv("STCLI_MEMORY_GB")
    # The rejected network leaves no state behind.
    assert stcli.train("STID", make_frame(make_traffic()), SMALL_NETWORK).metrics["rmse"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("keys", ["size_rnn:1000000", "size_nn:1000000", "time_step:100000000"])
def test_memory_check_large_event_network_exits_2(cli, monkeypatch, keys):
    monkeypatch.setenv("STCLI_MEMORY_GB", "2")
    result = cli("train", "-m", "NeuralHazard", "-d", "poisson", "-p", f"num_events:500,{keys}")
    assert result.code == 2
    assert re.search(r"NeuralHazard.*2\.0 GB", result.err)


def test_memory_limit_includes_ancestor_cgroups(tmp_path):
    cgroup_path = tmp_path / "cgroup"
    cgroup_path.write_text("0::/slurm/job\n4:memory:/old\n3:cpu:/old\n")
    files = {"slurm/job/memory.max": "max", "slurm/memory.max": "8000", "memory/old/memory.limit_in_bytes": "9000"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert list(limits._iter_cgroup_limits(cgroup_path, tmp_path)) == [8000, 9000]
