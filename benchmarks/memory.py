"""Compare the memory estimate by which a job is refused with the process's peak, one process for each job.

    python benchmarks/memory.py [PART...]

The parts are shanghai and generated; the default is both. It exits with 1 if an estimate is below its peak.
"""

import argparse
import sys
import tempfile

from cities import ensure_city
from measure import make_override_options, measure_command, print_header, print_row

TRAINING_SCRIPT = """
import json, logging, sys, tempfile
from stcli.cli.app import main
from stcli.limits import measure_peak_bytes

estimates = []
logger = logging.getLogger("stcli.limits")
logger.setLevel(logging.DEBUG)
logger.addFilter(lambda record: estimates.append(record.estimated_bytes))
with tempfile.TemporaryDirectory() as runs_directory:
    code = main(["train", *sys.argv[1:], "--runs-dir", runs_directory])
print(json.dumps([max(estimates), measure_peak_bytes()]))
sys.exit(code)
"""
TIME_BUDGET = "time_budget:3s"
CLASSICAL_MODELS = ("HM", "ARIMA", "HMM", "XGBoost", "STBoost", "Ensemble")
NETWORKS = (
    *("AGCRN", "ASTGCN", "DCRNN", "GeoMAN", "GMAN", "GraphWaveNet", "LSTM", "MTGNN", "ST_MGCN", "STGCN", "STID"),
    *("STMeta_v0", "STMeta_v1", "STMeta_v2", "STMeta_v3", "STSGCN"),
)
TWELVE_STEPS = "closeness_len:12,period_len:0,trend_len:0,target_length:12"

Job = tuple[str, str, str]
"""A model, its data and its overrides."""


def list_shanghai_jobs(directory: str) -> list[Job]:
    """List each model with its defaults on real data."""
    overrides = dict.fromkeys(CLASSICAL_MODELS, "") | dict.fromkeys(NETWORKS, TIME_BUDGET)
    overrides |= dict.fromkeys(("DeepST", "ST_ResNet"), f"{TIME_BUDGET},grid:16x16")
    return [(model, "metro_shanghai", overrides[model]) for model in overrides]


def list_generated_jobs(directory: str) -> list[Job]:
    """List jobs of extreme sizes, and write their data into `directory`."""
    long_city = ensure_city(directory, 20_000, 1000, 5)
    small_city = ensure_city(directory, 240, 100)
    closeness = f"{TIME_BUDGET},period_len:0,trend_len:0"
    return [
        ("HM", long_city, TWELVE_STEPS),
        *((model, ensure_city(directory, 500, 40), "") for model in ("ARIMA", "HMM")),
        ("STBoost", long_city, "n_estimators:5"),
        ("STID", long_city, TIME_BUDGET),
        ("AGCRN", ensure_city(directory, 100, 1200), f"{closeness},closeness_len:8,batch_size:6"),
        ("STGCN", ensure_city(directory, 120, 3000), f"{closeness},graph:Correlation,batch_size:4"),
        ("LSTM", small_city, f"{TIME_BUDGET},num_units:1500,trend_len:0"),
        ("GMAN", small_city, f"{TIME_BUDGET},{TWELVE_STEPS},batch_size:24,graph:TopK"),
    ]


def measure_job(model: str, data: str, overrides: str) -> list[float]:
    """Train in a new process, and return its highest estimate and its peak, in bytes."""
    options = make_override_options(overrides)
    return measure_command(sys.executable, "-c", TRAINING_SCRIPT, "-m", model, "-d", data, *options).parse_last_line()


def compare_estimate(model: str, data: str, overrides: str) -> bool:
    """Print a row for the job, and return whether its estimate covers its peak."""
    estimate, peak = measure_job(model, data, overrides)
    values = (estimate / 1e9, peak / 1e9, estimate / peak)
    print_row(model, data.rpartition("/")[2], overrides, *(f"{value:.2f}" for value in values))
    return estimate >= peak


def main() -> bool:
    job_lists = {"shanghai": list_shanghai_jobs, "generated": list_generated_jobs}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="PART")
    names = parser.parse_args().names or job_lists
    print_header("Memory", "Model", "Data", "Keys", "Estimate GB", "Peak GB", "Ratio")
    with tempfile.TemporaryDirectory() as directory:
        jobs = [job for name in names for job in job_lists[name](directory)]
        results = [compare_estimate(*job) for job in jobs]
    return all(results)


if __name__ == "__main__":
    sys.exit(not main())
