"""Train the networks on real data, and check their targets for score, time and memory.

    python benchmarks/networks.py [DATA]...

Run nothing else meanwhile.
"""

import argparse
import sys
from typing import NamedTuple

from measure import check_target, measure_training


class Targets(NamedTuple):
    metric: str
    max_seconds: float
    max_scores: dict[str, float]
    """By model."""
    overrides: str = ""


NODE_MODELS = ("DCRNN", "AGCRN", "GeoMAN", "STGCN", "GraphWaveNet", "ASTGCN", "GMAN", "STSGCN", "MTGNN", "STID")
TARGETS = {
    "metro_shanghai": Targets(
        "rmse", 480, {"LSTM": 198, "ST_MGCN": 181.55} | dict.fromkeys(NODE_MODELS, 185), "metric_threshold:0"
    ),
    "los_loop": Targets("mae", 600, dict.fromkeys(["DCRNN", "GraphWaveNet", "AGCRN", "STID"], 4.408)),
    "taxi_nyc_grid": Targets("rmse", 600, dict.fromkeys(["DeepST", "ST_ResNet"], 0.8 * 57.73)),
}
MAX_PEAK_MB = 4000


def check_dataset(data: str) -> list[bool]:
    """Train each model that has a target on `data`."""
    metric, max_seconds, max_scores, overrides = TARGETS[data]
    results = []
    for model, max_score in max_scores.items():
        run = measure_training(model, data, overrides)
        print(f"{model} on {data}: validation {run['validation'][metric]:.5g}, {run['parameters']:,} parameters")
        results += [
            check_target(f"  Test {metric}", run["metrics"][metric], max_score),
            check_target("  Seconds", run["wall"], max_seconds),
            check_target("  Peak memory, MB", run["peak_mb"], MAX_PEAK_MB),
        ]
    return results


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="*", metavar="DATA", choices=TARGETS)
    results = [is_met for data in parser.parse_args().data or TARGETS for is_met in check_dataset(data)]
    return all(results)


if __name__ == "__main__":
    sys.exit(not main())
