"""Measure STMeta on Shanghai and the latency of short commands, and check their targets.

    python benchmarks/stmeta_shanghai.py COMMAND

COMMAND is as for peer.py. Run nothing else meanwhile.
"""

import os
import shlex
import sys
import tempfile
from statistics import mean, median

from measure import STCLI, check_target, measure_command, measure_peer_step, measure_training

MODEL = "STMeta_v1"
DATA = "metro_shanghai"
OVERRIDES = "graph:Distance-Correlation-Line-TopK"
UCTB_SAMPLES_PER_EPOCH = 654
"""UCTB's epoch time is estimated from its training steps alone, without validation."""
MAX_COMMAND_SECONDS = {
    "--help": 0.5,
    "list models": 0.5,
    "train -m HM -d metro_shanghai": 1.5,
    "predict -m STMeta_v1": 8,
    "predict -m STBoost": 3,
}


def check_command_latency() -> list[bool]:
    """Check the median time of each command in `MAX_COMMAND_SECONDS`."""
    measure_command(STCLI, "train", "-m", MODEL, "-d", DATA, "-p", f"{OVERRIDES},max_epoch:1")
    measure_command(STCLI, "train", "-m", "STBoost", "-d", DATA)
    results = []
    for command, max_seconds in MAX_COMMAND_SECONDS.items():
        seconds = median(measure_command(STCLI, *shlex.split(command)).seconds for _ in range(5))
        results.append(check_target(f"{command}, s", seconds, max_seconds))
    return results


def check_training(peer_command: str) -> list[bool]:
    """Train three seeds, alternating with the peer's step."""
    runs = []
    peer_step_times = []
    for seed in range(3):
        peer_step_times.append(measure_peer_step(f"{peer_command} STMeta 8"))
        run = measure_training(MODEL, DATA, OVERRIDES, seed)
        runs.append(run)
        scores = f"test RMSE {run['metrics']['rmse']:.2f}, MAE {run['metrics']['mae']:.2f}"
        cost = f"{run['wall']:.0f} s, {run['peak_mb']} MB, {run['ms_per_sample']:.1f} ms per sample"
        print(f"Seed {seed}: {scores}, validation RMSE {run['validation']['rmse']:.2f}, {cost}", flush=True)
    max_run_seconds = max(run["wall"] for run in runs)
    peer_epoch_seconds = UCTB_SAMPLES_PER_EPOCH * min(peer_step_times) / 1000
    return [
        check_target("Mean test RMSE", mean(run["metrics"]["rmse"] for run in runs), 140),
        check_target("Longest run, against four of UCTB's epochs, s", max_run_seconds, 4 * peer_epoch_seconds),
        check_target("Peak memory, MB", max(run["peak_mb"] for run in runs), 2500),
    ]


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as runs_directory:
        os.environ["STCLI_RUNS"] = runs_directory
        sys.exit(not all([*check_training(sys.argv[1]), *check_command_latency()]))
