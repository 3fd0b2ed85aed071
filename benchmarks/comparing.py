"""Time `compare` over 1,000 runs, and a benchmark's overhead for each job; or simulate the paired test.

    python benchmarks/comparing.py [significance]

Run nothing else meanwhile.
"""

import sys
import tempfile
from itertools import product
from pathlib import Path
from runpy import run_path
from statistics import median

from measure import STCLI, check_target, measure_command

import stcli

RUN_COUNT = 1000
MAX_COMPARE_SECONDS = 3
JOB_COUNT = 10
SIMULATED_PAIR_COUNT = 2000


def check_compare_time(runs_directory: str) -> bool:
    """Time `compare` on five tasks, each with 40 configs of five seeds."""
    for horizon, closeness, period, seed in product(range(1, 6), range(5), range(8), range(5)):
        overrides = {"target_length": horizon, "closeness_len": closeness, "period_len": period}
        stcli.train("HM", "demo_metro", overrides, seed=seed, runs_dir=runs_directory)
    assert stcli.compare(runs_dir=runs_directory)["n"].sum() == RUN_COUNT
    command = [STCLI, "compare", "--runs-dir", runs_directory]
    seconds = median(measure_command(*command).seconds for _ in range(5))
    print(f"Rescored: {measure_command(*command, '-p', 'metric_threshold:0').seconds:.1f} s")
    return check_target(f"compare over {RUN_COUNT:,} runs, seconds", seconds, MAX_COMPARE_SECONDS)


def print_job_overhead(runs_directory: str) -> None:
    """Time a benchmark of one HM job, whose fit time is negligible, and its repetition."""
    new_seconds = []
    finished_seconds = []
    for period in range(JOB_COUNT):
        options = ["-p", f"period_len:{period}", "--runs-dir", runs_directory]
        command = [STCLI, "benchmark", "-m", "HM", "-d", "demo_metro", *options]
        new_seconds.append(measure_command(*command).seconds)
        finished_seconds.append(measure_command(*command).seconds)
    times = f"{median(new_seconds):.2f} s, and {median(finished_seconds):.2f} s once it has finished"
    print(f"A benchmark of one job: {times}")


def print_rejection_rates() -> None:
    """Print the level and the power of the paired test as a Markdown table."""
    simulation = run_path(str(Path(__file__).parents[1] / "tests/metrics/test_significance.py"))
    measure_rate = simulation["measure_rejection_rate"]
    print("| Origins | Autocorrelation | Level | Power |\n|---:|---:|---:|---:|")
    for origin_count, autocorrelation in [*product((12, 24, 48, 137, 1000), (0, 0.8)), (137, 0.95)]:
        levels = []
        powers = []
        for kind, is_correlated in product(simulation["ERROR_KINDS"], (False, True)):
            first, second = simulation["draw_error_pairs"](
                origin_count, autocorrelation, kind, is_correlated, pair_count=SIMULATED_PAIR_COUNT
            )
            for metric in ("rmse", "mae"):
                levels.append(measure_rate(first, second, metric))
                if not is_correlated:
                    powers.append(measure_rate(first, 1.5 * second, metric))
        level_range = f"{min(levels):.1%} to {max(levels):.1%}"
        power_range = f"{min(powers):.0%} to {max(powers):.0%}"
        print(f"| {origin_count:,} | {autocorrelation} | {level_range} | {power_range} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:] == ["significance"]:
        print_rejection_rates()
        sys.exit()
    with tempfile.TemporaryDirectory() as directory:
        print_job_overhead(f"{directory}/jobs")
        sys.exit(not check_compare_time(f"{directory}/runs"))
