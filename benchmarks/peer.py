"""Time each network's training step beside UCTB's, and say which targets they meet.

    python benchmarks/peer.py COMMAND [MODEL]... [--rounds N]

`COMMAND MODEL BATCH` times a step of UCTB's network and prints JSON with `ms_per_sample` on its last line. The two
alternate, so that a drift in the machine's speed affects both. Each keeps its best round. Run nothing else meanwhile.
"""

import argparse
import json
import sys
from pathlib import Path

from measure import measure_command, measure_peer_step, print_header, print_row

SPEED_UPS = {"STMeta_v1": 5} | dict.fromkeys(
    ("ST_MGCN", "DCRNN", "GraphWaveNet", "AGCRN", "ASTGCN", "ST_ResNet", "DeepST"), 3
)
MAX_LIMIT_RATIO = 1.5
"""A step within this factor of the matrix-product limit also meets the target, except for STMeta."""


def compare_with_peer(model: str, command: str, rounds: int) -> bool:
    peer_times = []
    results = []
    for _ in range(rounds):
        peer_times += [measure_peer_step(f"{command} {model.removesuffix('_v1')} {batch}") for batch in (8, 32)]
        results.append(json.loads(measure_command(sys.executable, str(Path(__file__).with_name("step.py")), model)[0]))
    step, at_limit = (min(result[key] for result in results) for key in ("ms_per_sample", "ms_at_limit"))
    is_met = min(peer_times) / step >= SPEED_UPS[model] or (model != "STMeta_v1" and step <= MAX_LIMIT_RATIO * at_limit)
    figures = (f"{value:.3g}" for value in (step, min(peer_times), min(peer_times) / step, at_limit, step / at_limit))
    print_row(model, *figures, "met" if is_met else "missed")
    return is_met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", metavar="COMMAND")
    parser.add_argument("models", nargs="*", metavar="MODEL", choices=SPEED_UPS)
    parser.add_argument("--rounds", type=int, default=1)
    arguments = parser.parse_args()
    columns = ("Model", "stcli", "UCTB", "Times as fast", "At the limit", "Times the limit", "Target")
    print_header("Milliseconds a sample", *columns)
    are_met = [compare_with_peer(model, arguments.command, arguments.rounds) for model in arguments.models or SPEED_UPS]
    sys.exit(not all(are_met))
