"""Train one model through the Python API, and print the seconds of each phase as a JSON line.

    python benchmarks/phases.py MODEL DATA [KEY:VALUE]...

Compiling lasts until a network's first step has run. Training includes the validation of each epoch.
"""

import json
import sys
import tempfile
import time
from contextlib import contextmanager, nullcontext
from importlib import import_module
from pkgutil import resolve_name
from unittest.mock import patch

import stcli
from stcli.config.experiment import ExperimentConfig

NETWORKS = "stcli.models.neural"
seconds: dict[str, float] = {}


@contextmanager
def time_phase(name: str):
    start_time = time.perf_counter()
    yield
    seconds[name] = seconds.get(name, 0) + time.perf_counter() - start_time


def time_function(name: str, module: str, function: str):
    """Patch `function` so that its time counts toward the phase `name`."""
    return patch(f"{module}.{function}", time_phase(name)(getattr(import_module(module), function)))


def measure_phases(model: str, data: str, overrides: list[str], runs: str) -> dict:
    with time_phase("start-up"):
        from stcli.config.parsing import parse_overrides
        from stcli.models.neural.settings import TrainerSettings

        train = stcli.train
        keys = parse_overrides(overrides)
        settings = ExperimentConfig.read(model, data, keys).model.settings
        resolve_name(settings.forecaster)
    is_network = isinstance(settings, TrainerSettings)
    first_step = []
    products = import_module("products") if is_network else None

    def record_first_step(label: str, *_) -> None:
        if label == "Training" and not first_step:
            first_step.append(time.perf_counter())

    with (
        time_function("reading", "stcli.benchmarking.training", "prepare_experiment"),
        time_function("graphs", f"{NETWORKS}.forecaster", "build_graphs") if is_network else nullcontext(),
        products.collect_objectives() if is_network else nullcontext() as objectives,
    ):
        start_time = time.perf_counter()
        run = train(model, data, keys, runs_dir=runs, progress=record_first_step)
    record = run.summarize()
    before_training = seconds.get("graphs", 0)
    if is_network:
        before_training = first_step[0] - start_time - seconds["reading"]
        seconds["compiling"] = before_training - seconds.get("graphs", 0)
    seconds["training"] = record["seconds"]["fit"] - before_training
    seconds["back-test"] = record["seconds"]["predict"]
    with time_phase("predict"):
        stcli.load_run(run.path).predict()
    with time_phase("report"):
        run.evaluate(level=0)
        stcli.compare([run])

    result = seconds | {"MB": record["peak_mb"], "step": record["ms_per_sample"]}
    if is_network:
        result["operations"] = products.count_operations_per_sample(*objectives[0])
    return result


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        print(json.dumps(measure_phases(*sys.argv[1:3], sys.argv[3:], directory)))
