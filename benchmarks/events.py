"""Measure the event models as whole commands, and check their targets.

    python benchmarks/events.py [PART]... [--peer 'COMMAND']

The parts are processes, sequences, quakes, taxi_events, stackoverflow, step, epoch and scale; the default is all.
COMMAND times a step of Omi et al.'s model at batch 256 and time_step 20, and prints JSON with `ms_per_sample` on its
last line. The part epoch needs the packages easy-tpp and torch. Run nothing else meanwhile.
"""

import argparse
import shlex
import sys
from functools import partial
from pathlib import Path
from statistics import mean, median

from measure import check_target, measure_peer_step, measure_training

from stcli.config.layers import read_builtin_config
from stcli.data.catalog import PROCESSES

SIMPLE_HAZARDS = ("ConstantHazard", "ExponentialHazard", "PiecewiseHazard")
MODELS = ("NeuralHazard", "LogNormMix", *SIMPLE_HAZARDS, "Hawkes", "Poisson")
MARKED_MODELS = ("RMTPP", "THP", "LogNormMix", "NHP", "S2P2")
MAX_PUBLISHED_EXCESS = {"taxi_events": 0.02, "stackoverflow": 0.05}


def train_and_print(model: str, data: str, overrides: str = "") -> dict:
    """Print and return the result of `measure_training`."""
    run = measure_training(model, data, overrides)
    scores = ", ".join(f"{name} {value:.4f}" for name, value in run["metrics"].items() if value is not None)
    print(f"{model} on {data} {overrides}: {scores}; {run['wall']:.1f} s, {run['peak_mb']} MB", flush=True)
    return run


def check_processes() -> list[bool]:
    """Check the excess MNLL (`gap_to_truth`) on the synthetic processes."""
    runs = {(model, data): train_and_print(model, data) for model in MODELS for data in PROCESSES}
    excess_mnll = {key: run["metrics"]["gap_to_truth"] for key, run in runs.items()}
    neural_excess = [excess_mnll["NeuralHazard", data] for data in PROCESSES]
    min_simple_excess = min(excess_mnll[model, "renewal"] for model in SIMPLE_HAZARDS)
    max_hawkes_excess = max(abs(excess_mnll["Hawkes", data]) for data in ("hawkes1", "hawkes2"))
    return [
        check_target("NeuralHazard's gap on poisson", abs(excess_mnll["NeuralHazard", "poisson"]), 0.003),
        check_target("Its largest gap", max(neural_excess), 0.02),
        check_target("Its mean gap", mean(neural_excess), 0.01),
        check_target("Its longest run, s", max(runs["NeuralHazard", data]["wall"] for data in PROCESSES), 30),
        check_target("Minus the simpler hazards' least gap on renewal", -min_simple_excess, -0.25),
        check_target("Hawkes' gap on its own processes", max_hawkes_excess, 0.003),
    ]


def check_sequence_encoder() -> list[bool]:
    """Check NeuralHazard's excess MNLL on the synthetic processes, with the encoder that marks would select."""
    runs = [train_and_print("NeuralHazard", data, "encoder:sequence") for data in PROCESSES]
    return [
        check_target("The mean gap of encoder:sequence", mean(run["metrics"]["gap_to_truth"] for run in runs), 0.01)
    ]


def check_published(data: str) -> list[bool]:
    """Check each published model against its own score, and NeuralHazard against the best."""
    published = read_builtin_config("data", data)["published"].value[0]["scores"]["mnll"]
    published = {model: float(score) for model, score in published.items()}
    results = []
    for model in MARKED_MODELS:
        excess = train_and_print(model, data)["metrics"]["mnll"] - published[model]
        results.append(check_target("  MNLL above the published", excess, MAX_PUBLISHED_EXCESS[data]))
    run = train_and_print("NeuralHazard", data)
    results.append(check_target("  MNLL", run["metrics"]["mnll"], min(published.values())))
    return [*results, check_target("  seconds", run["wall"], 300)]


def check_epoch_time() -> list[bool]:
    """Time training on taxi_events beside EasyTPP's, alternately, at equal sizes and batches."""
    results = []
    for model in ("NHP", "THP"):
        peer_command = shlex.join([sys.executable, str(Path(__file__).with_name("easytpp_step.py")), model])
        ratios = [
            measure_training(model, "taxi_events", "batch_size:256,max_epoch:6")["ms_per_sample"]
            / measure_peer_step(peer_command)
            for _ in range(3)
        ]
        results.append(check_target(f"{model}'s epoch as a fraction of EasyTPP's", median(ratios), 0.5))
    return results


def check_quakes() -> list[bool]:
    """Check that NeuralHazard has a lower MNLL than Hawkes on real data."""
    mnll = {model: train_and_print(model, "quakes_japan")["metrics"]["mnll"] for model in MODELS}
    return [check_target("NeuralHazard's MNLL less Hawkes'", mnll["NeuralHazard"] - mnll["Hawkes"], -0.02)]


def check_step_time(peer_command: str | None) -> list[bool]:
    """Time a training step. Alternate with the peer, so that a drift in the machine's speed affects both."""
    step_times = []
    peer_step_times = []
    for _ in range(3):
        if peer_command:
            peer_step_times.append(measure_peer_step(peer_command))
        step_times.append(measure_training("NeuralHazard", "poisson", "time_step:20,batch_size:256")["ms_per_sample"])
    peer_text = f", the peer {median(peer_step_times):.4f}" if peer_command else ""
    print(f"ms per sample: stcli {median(step_times):.4f}{peer_text}")
    if not peer_command:
        return []
    return [check_target("The step as a share of the peer's", median(step_times) / median(peer_step_times), 0.5)]


def check_scaling() -> list[bool]:
    """Check that time and memory grow at most linearly with the event count."""
    results = []
    for model, keys in (("NeuralHazard", ""), ("NeuralHazard", ",encoder:sequence"), ("Hawkes", "")):
        small = train_and_print(model, "hawkes2", f"num_events:100000{keys}")
        large = train_and_print(model, "hawkes2", f"num_events:1000000{keys}")
        results.append(check_target(f"{model}'s peak_mb", large["peak_mb"], 2000))
        for key in ("wall", "peak_mb"):
            results.append(check_target(f"{model}'s growth in {key}", large[key] / small[key], 10))
    return results


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checks", nargs="*", metavar="PART")
    parser.add_argument("--peer", metavar="COMMAND")
    arguments = parser.parse_args()
    checks = {
        "processes": check_processes,
        "sequences": check_sequence_encoder,
        "quakes": check_quakes,
        **{data: partial(check_published, data) for data in MAX_PUBLISHED_EXCESS},
        "epoch": check_epoch_time,
        "step": partial(check_step_time, arguments.peer),
        "scale": check_scaling,
    }
    results = [is_met for name in arguments.checks or checks for is_met in checks[name]()]
    return all(results)


if __name__ == "__main__":
    sys.exit(not main())
