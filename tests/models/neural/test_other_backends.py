"""JAX and PyTorch, which `make test-backends` installs. A process has one backend, so each test starts its own."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stcli
from tests.samples import make_frame, make_traffic

EXAMPLES = Path(__file__).parents[3] / "examples"
STATEFUL_PLUGIN = """
import torch
from stcli import TorchNetwork

class Module(torch.nn.Module):
    def __init__(self, time_length):
        super().__init__()
        self.layers = torch.nn.Sequential(
            torch.nn.BatchNorm2d(time_length), torch.nn.Dropout(0.5), torch.nn.Conv2d(time_length, 1, (1, 3))
        )
        self.register_buffer("offset", torch.zeros(()))

    def forward(self, x):
        assert 0 <= x[..., 1:].min() and x[..., 1:].max() < 1
        if self.training:
            self.offset = self.offset + 0.01
        return self.layers(x) + self.offset

class Stateful(TorchNetwork):
    def make_module(self, time_length, feature_count):
        return Module(time_length)
"""
RESUME_SCRIPT = """
import pathlib, stcli, stcli.process
stcli.process.claim_process()

def interrupt(label, done, total):
    if label == "Training" and done > total * 0.7:
        raise KeyboardInterrupt

arguments = ("stateful.py:Stateful", "counts.csv", {"max_epoch": 2, "trend_len": 0})
expected = stcli.train(*arguments)
assert stcli.load_run(expected.path).predict().equals(expected.predict())
try:
    stcli.train(*arguments, runs_dir="interrupted", progress=interrupt)
except KeyboardInterrupt:
    (directory,) = pathlib.Path("interrupted").glob("2*")
assert stcli.resume(directory).metrics == expected.metrics
print(expected.path)
"""

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (find_spec("jax") and find_spec("torch")), reason="needs the extras jax and torch"),
]


def run_python(*arguments, **variables):
    process = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, env=os.environ | variables)
    assert process.returncode == 0, (process.stdout + process.stderr).decode()
    assert b"leaked" not in process.stderr
    return process.stdout.decode()


def run_command(*arguments, **variables):
    return run_python("-m", "stcli", *arguments, **variables)


@pytest.mark.parametrize(
    ("model", "overrides"),
    [
        ("STID", "backend:jax,num_layer:1"),
        ("GraphWaveNet", "backend:torch,nhid:4,precision:bfloat16"),
        ("examples/my_lstm.py:MyLSTM", "backend:torch"),
        ("examples/my_torch.py:MyGRU", "thread_count:1"),
        ("examples/my_forecaster.py:MyLinear", "step_count:20"),
    ],
)
def test_check_on_other_backend_passes(model, overrides):
    shutil.copytree(EXAMPLES, "examples")
    run_command("check", "-m", model, "-p", overrides)


@pytest.mark.parametrize(
    ("model", "data", "overrides", "backend"),
    [
        ("DCRNN", "demo_metro", "num_rnn_units:4,closeness_len:2,period_len:0,trend_len:0,data_range:0.2", "jax"),
        ("MTGNN", "demo_metro", "layers:1,loss:pinball,period_len:0,trend_len:0,data_range:0.2", "torch"),
        ("NeuralHazard", "hawkes1", "num_events:1000,time_step:3", "jax"),
        ("LogNormMix", "hawkes1", "num_events:1000,time_step:3", "torch"),
        ("NHP", "hawkes1", "num_events:200,segment_length:8,size_rnn:4", "torch"),
    ],
)
def test_run_of_other_backend_gives_same_forecast_on_tensorflow(model, data, overrides, backend):
    keys = f"{overrides},max_epoch:1,backend:{backend},device:cpu"
    summary = json.loads(run_command("train", "-m", model, "-d", data, "-p", keys, "--json"))
    assert (summary["backend"], summary["device"]) == (backend, "cpu")
    run_command("predict", "--output", "expected.csv")
    run_command("predict", "--output", "actual.csv", KERAS_BACKEND="tensorflow")
    assert np.allclose(pd.read_csv("actual.csv")["forecast"], pd.read_csv("expected.csv")["forecast"], 1e-4, 1e-3)


def test_torch_network_stores_buffers_and_resumes_exactly():
    Path("stateful.py").write_text(STATEFUL_PLUGIN)
    make_frame(make_traffic()).to_csv("counts.csv", index_label="time")
    run = stcli.load_run(run_python("-c", RESUME_SCRIPT).strip())
    assert run.summarize()["backend"] == "torch"
    with np.load(run.path / "model" / "weights.npz") as weights:
        scalars = [weight.item() for weight in weights.values() if weight.ndim == 0]
    offset, batch_count = sorted(scalars)
    assert batch_count > 0
    assert offset == pytest.approx(0.01 * batch_count)


def test_torch_network_with_other_backend_is_input_error():
    command = [sys.executable, "-m", "stcli", "train", "-m", f"{EXAMPLES}/my_torch.py:MyGRU", "-d", "demo_metro"]
    process = subprocess.run([*command, "-p", "backend:jax"], capture_output=True, text=True)
    assert process.returncode == 2
    assert "backend:torch" in process.stderr
