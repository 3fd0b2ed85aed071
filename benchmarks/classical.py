"""Measure the per-node models, STBoost, Ensemble and the intervals, and check their targets.

    python benchmarks/classical.py [--peer 'COMMAND']
    python benchmarks/classical.py --totals MODEL [MODEL ...]

COMMAND runs UCTB's quick start of {model} on the catalog's {file}, and prints JSON with `rmse` and `seconds` on its
last line. --totals checks only the intervals of daily network totals. Run nothing else meanwhile.
"""

import argparse
import shlex
import sys
from typing import NamedTuple

from measure import check_target, measure_command, measure_training


class ScoreTarget(NamedTuple):
    model: str
    data: str
    metric: str
    max_score: float
    max_seconds: float | None = None
    overrides: str = ""


DATA_FILES = {"pedestrian_melbourne": "Pedestrian_Melbourne.zip", "metro_shanghai": "Metro_Shanghai.zip"}
MIN_SPEEDUPS = {
    ("XGBoost", "pedestrian_melbourne"): 5,
    ("HMM", "pedestrian_melbourne"): 10,
    ("ARIMA", "pedestrian_melbourne"): 12,
    ("XGBoost", "metro_shanghai"): 3,
}
SCORE_TARGETS = [
    ScoreTarget("STBoost", "metro_shanghai", "rmse", 125, max_seconds=15, overrides="metric_threshold:0"),
    ScoreTarget("STBoost", "pedestrian_melbourne", "rmse", 92),
    ScoreTarget("STBoost", "los_loop", "mae", 3.35),
    ScoreTarget("STBoost", "taxi_nyc_grid", "rmse", 41.5),
    ScoreTarget("Ensemble", "metro_shanghai", "rmse", 120, max_seconds=360, overrides="metric_threshold:0"),
]
INTERVAL_DATASETS = ("metro_shanghai", "pedestrian_melbourne", "los_loop")
TOTALS_DATASETS = ("pedestrian_melbourne", "bus_nyc", "metro_nyc", "bike_chicago")


def compare_with_peer(peer_command: str) -> list[bool]:
    """Check each per-node model's time and RMSE against UCTB's."""
    results = []
    for (model, data), min_speedup in MIN_SPEEDUPS.items():
        peer = measure_command(*shlex.split(peer_command.format(model=model, file=DATA_FILES[data]))).parse_last_line()
        run = measure_training(model, data, "missing_value:null")
        print(f"{model} on {data}: UCTB {peer['seconds']:.1f} s, RMSE {peer['rmse']:.2f}")
        speedup = peer["seconds"] / run["wall"]
        results += [
            check_target(f"  {speedup:.1f} times as fast; seconds", run["wall"], peer["seconds"] / min_speedup),
            check_target("  RMSE", run["metrics"]["rmse"], 1.02 * peer["rmse"]),
        ]
    return results


def check_exact_xgboost() -> bool:
    """Check that XGBoost with UCTB's settings reproduces UCTB's RMSE."""
    rmse = measure_training("XGBoost", "metro_shanghai", "tree_method:exact,base_score:0.5")["metrics"]["rmse"]
    return check_target(f"XGBoost with exact splits gives {rmse:.3f}; from 188.47", abs(rmse - 188.47), 0.005)


def check_scores() -> list[bool]:
    """Check `SCORE_TARGETS`, and the intervals of those runs."""
    results = []
    for model, data, metric, max_score, max_seconds, overrides in SCORE_TARGETS:
        run = measure_training(model, data, overrides, evaluate=True)
        interval = run["interval"]
        print(f"{model} on {data}: {run['wall']:.1f} s, {run['peak_mb']} MB, {run['metrics']}, {interval}")
        results.append(check_target(f"  {metric}", run["metrics"][metric], max_score))
        if max_seconds:
            results.append(check_target("  seconds", run["wall"], max_seconds))
        if data in INTERVAL_DATASETS:
            results += [
                check_target("  coverage, from 0.9", abs(interval["coverage"] - 0.9), 0.03),
                check_target("  missed in the busiest tenth", 1 - interval["busiest_coverage"], 0.15),
                check_target("  width", interval["width"], interval["unscaled_width"]),
            ]
    return results


def check_totals(model: str) -> list[bool]:
    """Check that the 90% intervals of daily network totals, forecast at midnight, cover 85% to 95%."""
    results = []
    for data in TOTALS_DATASETS:
        options = ("--group-by", "all", "--resample", "1d", "--level", "90")
        overrides = "target_length:24,origin_stride:1d"
        run = measure_training(model, data, overrides, evaluate=True, evaluate_options=options)
        interval = run["interval"]
        print(f"{model} on {data}: {run['scored']} days, WAPE {run['metrics']['wape']:.1%}, {interval}")
        results.append(check_target("  coverage, from 0.9", abs(interval["coverage"] - 0.9), 0.05))
    return results


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", metavar="COMMAND")
    parser.add_argument("--totals", nargs="+", metavar="MODEL")
    arguments = parser.parse_args()
    if arguments.totals:
        results = [result for model in arguments.totals for result in check_totals(model)]
        return all(results)
    results = [*check_scores(), check_exact_xgboost()]
    if arguments.peer:
        results += compare_with_peer(arguments.peer)
    return all(results)


if __name__ == "__main__":
    sys.exit(not main())
