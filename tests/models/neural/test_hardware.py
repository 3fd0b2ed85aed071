"""The choice of the backend and the device. These tests need no extra and no GPU."""

import sys
import threading

import pytest

import stcli
from stcli.benchmarking import executors
from stcli.config.experiment import ExperimentConfig
from stcli.errors import InputError
from stcli.models.neural import backend, hardware
from stcli.models.neural.forecaster import grow_batch_size
from stcli.models.neural.hardware import GpuPool, HardwareSettings
from tests.samples import make_frame, make_traffic

SMALL_KEYS = {"num_layer": 1, "trend_len": 0, "max_epoch": 1}

pytestmark = pytest.mark.skipif(bool(backend.GPU_NAME), reason="simulates GPUs on a machine without a usable one")


@pytest.fixture
def two_gpus(monkeypatch):
    monkeypatch.setattr(hardware, "_query_gpu_ids", lambda: ("GPU-a", "GPU-b"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.mark.parametrize(("visible", "expected"), [("1", ["1"]), ("0, 1", ["0", "1"]), ("", []), ("-1", [])])
def test_list_gpus_follows_visible_devices(two_gpus, monkeypatch, visible, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert hardware.list_gpus() == expected


def test_gpu_pool_reserves_gpu_with_fewest_jobs(two_gpus):
    pool = GpuPool()
    with pool.reserve_gpu() as first:
        with pool.reserve_gpu() as second:
            assert [first, second] == [{"CUDA_VISIBLE_DEVICES": "GPU-a"}, {"CUDA_VISIBLE_DEVICES": "GPU-b"}]
        with pool.reserve_gpu() as third:
            assert third == second


def test_benchmark_with_two_gpus_gives_each_job_one(two_gpus, monkeypatch):
    barrier = threading.Barrier(2, timeout=60)
    assigned = []

    def record_job(*arguments):
        assigned.append(arguments[-1]["CUDA_VISIBLE_DEVICES"])
        barrier.wait()
        return executors.JobResult(error="not run")

    monkeypatch.setattr(executors, "run_job", record_job)
    stcli.benchmark(model=["HM", "Naive"], data="demo_metro", jobs=2)
    assert sorted(assigned) == ["GPU-a", "GPU-b"]


@pytest.mark.parametrize(
    "overrides", [{"device": "gpu"}, {"backend": "jax"}, {"thread_count": 999}, {"precision": "bfloat16"}]
)
def test_train_with_unavailable_hardware_raises_before_creating_run(overrides, tmp_path):
    ((key, value),) = overrides.items()
    with pytest.raises(InputError, match=f"{key}:{value}"):
        stcli.train("STID", make_frame(make_traffic()), overrides)
    assert not (tmp_path / "runs").exists()


def test_unusable_gpu_is_warning_on_auto_and_error_on_gpu(two_gpus, caplog):
    backend.describe_hardware(HardwareSettings(device="cpu"))
    assert not caplog.messages
    backend.describe_hardware(HardwareSettings())
    assert ".[gpu]" in caplog.text
    with pytest.raises(InputError, match=r"\.\[gpu\]"):
        backend.check_hardware(HardwareSettings(device="gpu"))


def test_select_backend_that_is_not_installed_names_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "keras")
    monkeypatch.setattr(hardware, "find_spec", lambda name: name == "tensorflow")
    with pytest.raises(InputError, match=r"\.\[jax\]"):
        hardware.select_backend("jax")
    stored = {"backend": "jax", "device": "gpu", "thread_count": 64, "precision": "tf32"}
    assert hardware.relax_stored_hardware(stored) == {"precision": "tf32"}


@pytest.mark.parametrize(
    ("overrides", "sample_count", "node_count", "expected"),
    [
        ({}, 1_000, 200, 8),
        ({}, 10_000, 200, 32),
        ({}, 100_000, 200, 64),
        ({}, 100_000, 8_600, 8),
        ({"batch_size": 8}, 100_000, 200, 8),
        ({"gpu_batch_size": None}, 100_000, 200, 8),
    ],
)
def test_grow_batch_size_changes_only_default_on_long_data(overrides, sample_count, node_count, expected):
    settings = ExperimentConfig.read("STID", "demo_metro", overrides).model.settings
    assert grow_batch_size(settings, sample_count, node_count).batch_size == expected


@pytest.mark.slow
def test_train_logs_and_records_hardware(caplog):
    caplog.set_level("INFO")
    run = stcli.train("STID", make_frame(make_traffic()), SMALL_KEYS, precision="tf32")
    summary = stcli.load_run(run.path).summarize()
    assert [summary[key] for key in ("backend", "device", "precision")] == ["tensorflow", "cpu", "float32"]
    assert "Backend tensorflow on the CPU, in float32" in caplog.messages
