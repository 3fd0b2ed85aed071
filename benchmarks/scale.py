"""Measure whole commands on large generated data, and check the scaling targets of docs/speed.md.

    python benchmarks/scale.py [PART...]

The parts are bike, wide, nodes, commands, models and networks; the default is all. It needs 4 GB of disk and 12 GB of
memory. Run nothing else meanwhile.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from cities import ensure_city
from measure import STCLI, Measurement, check_target, make_override_options, measure_command

MAX_GROWTH = 12
"""Of time and of memory, for ten times the data."""
AXES = ("slots", "nodes")
SPARSE_GRAPH_MODELS = ("STMeta_v1", "STMeta_v3", "ST_MGCN", "DCRNN", "STGCN")
GRAPHLESS_MODELS = ("LSTM", "STMeta_v0", "STID")
GRID_MODELS = ("DeepST", "ST_ResNet")


def train_model(directory: str, model: str, data: str, overrides: str = "") -> Measurement:
    """Measure `train --json`, which stores its run in `directory`/runs."""
    options = [*make_override_options(overrides), "--runs-dir", f"{directory}/runs", "--json"]
    return measure_command(STCLI, "train", "-m", model, "-d", data, *options)


def check_peak(directory: str, model: str, data: str, overrides: str, max_gb: float) -> bool:
    """Check the peak memory of training."""
    output, seconds, peak_gb = train_model(directory, model, data, overrides)
    rmse = json.loads(output)["metrics"]["rmse"]
    label = f"{model} {overrides} on {Path(data).stem}, RMSE {rmse:.3g}, {seconds:.0f} s; GB"
    return check_target(label, peak_gb, max_gb)


def check_long_series(directory: str) -> list[bool]:
    """Check a dataset of the size of UCTB's Bike_NYC."""
    data = ensure_city(directory, 446_976, 820, 5)
    return [
        check_peak(directory, "HM", data, "", max_gb=5),
        check_peak(directory, "STID", data, "time_budget:30s", max_gb=5),
        check_peak(directory, "STBoost", data, "", max_gb=8),
    ]


def check_wide_series(directory: str) -> list[bool]:
    """Check a series of 0.4 GB whose windows would take 10 GB."""
    data = ensure_city(directory, 50_000, 2000, 5)
    windows = "closeness_len:12,period_len:0,trend_len:0,target_length:12"
    return [
        check_peak(directory, "HM", data, windows, max_gb=1),
        check_peak(directory, "STID", data, f"{windows},time_budget:10s", max_gb=2.5),
    ]


def check_large_graph(directory: str) -> list[bool]:
    """Check a graph network on 8,600 nodes."""
    data = ensure_city(directory, 1680, 8600)
    return [check_peak(directory, "STMeta_v1", data, "graph:Distance-TopK,time_budget:60s", max_gb=12)]


def check_growth(
    name: str,
    measure: Callable[[int, int], Measurement],
    slot_count: int,
    node_count: int,
    axes: tuple[str, ...] = AXES,
) -> list[bool]:
    """Compare `measure(slot_count, node_count)` with its result at ten times the size along each of `axes`."""
    base = measure(slot_count, node_count)
    print(f"{name} at {slot_count:,} x {node_count:,}: {base.seconds:.1f} s, {base.peak_gb:.2f} GB")
    base_step_time = json.loads(base.output)["ms_per_sample"] if '"ms_per_sample"' in base.output else None
    results = []
    for axis in axes:
        large = measure(10 * slot_count, node_count) if axis == "slots" else measure(slot_count, 10 * node_count)
        results.append(check_target(f"  Ten times the {axis}: time", large.seconds / base.seconds, MAX_GROWTH))
        results.append(check_target(f"  Ten times the {axis}: memory", large.peak_gb / base.peak_gb, MAX_GROWTH))
        if base_step_time:
            print(f"  Its training step alone: {json.loads(large.output)['ms_per_sample'] / base_step_time:.3g}")
    return results


def measure_model(directory: str, model: str, overrides: str, *size: int, suffix: str = "pkl") -> Measurement:
    """Measure training on a dataset whose `size` is its slot count and node count."""
    return train_model(directory, model, ensure_city(directory, *size, suffix=suffix), overrides)


def check_commands(directory: str) -> list[bool]:
    """Check the growth of each command, with HM as the model."""

    def measure_on_data(arguments: list[str], *size: int) -> Measurement:
        return measure_command(STCLI, *arguments, "-d", ensure_city(directory, *size))

    def measure_on_run(arguments: list[str], slot_count: int, node_count: int) -> Measurement:
        output_directory = f"{directory}/{slot_count}x{node_count}"
        if not Path(output_directory).exists():
            train_model(output_directory, "HM", ensure_city(directory, slot_count, node_count))
        return measure_command(STCLI, *arguments, "--runs-dir", f"{output_directory}/runs")

    test_path = f"{directory}/test.parquet"
    measures = {
        "inspect": partial(measure_on_data, ["inspect"]),
        "train HM": partial(measure_model, directory, "HM", ""),
        "train HM from CSV": partial(measure_model, directory, "HM", "", suffix="csv"),
        "benchmark HM": partial(measure_on_data, ["benchmark", "-m", "HM", "--runs-dir", f"{directory}/jobs"]),
        "predict": partial(measure_on_run, ["predict", "--level", "90"]),
        "predict --split test": partial(measure_on_run, ["predict", "--split", "test", "-o", test_path]),
        "evaluate": partial(measure_on_run, ["evaluate"]),
        "compare": partial(measure_on_run, ["compare", "-p", "metric_threshold:0"]),
    }
    return [is_met for name, measure in measures.items() for is_met in check_growth(name, measure, 10_000, 500)]


def check_models(directory: str) -> list[bool]:
    """Check the growth of the classical models and of STID."""
    model_overrides = dict.fromkeys(("XGBoost", "ARIMA", "HMM", "STBoost"), "") | {"STID": "max_epoch:1"}
    results = []
    for model, overrides in model_overrides.items():
        results += check_growth(model, partial(measure_model, directory, model, overrides), 2000, 20)
    return results


def check_networks(directory: str) -> list[bool]:
    """Check the growth with the node count. Networks share their input pipeline, so STID covers the slot count."""
    common = "max_epoch:1,closeness_len:6,period_len:2,trend_len:0"
    model_overrides = dict.fromkeys(SPARSE_GRAPH_MODELS, f"{common},graph:TopK")
    model_overrides |= dict.fromkeys(GRAPHLESS_MODELS, common)
    model_overrides |= dict.fromkeys(GRID_MODELS, f"{common},prefer_grid:true")
    results = []
    for model, overrides in model_overrides.items():
        results += check_growth(model, partial(measure_model, directory, model, overrides), 168, 512, ("nodes",))
    return results


def main() -> bool:
    checks = {
        "bike": check_long_series,
        "wide": check_wide_series,
        "nodes": check_large_graph,
        "commands": check_commands,
        "models": check_models,
        "networks": check_networks,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checks", nargs="*", metavar="PART")
    results = []
    for name in parser.parse_args().checks or checks:
        with tempfile.TemporaryDirectory() as directory:
            results += checks[name](directory)
    return all(results)


if __name__ == "__main__":
    sys.exit(not main())
