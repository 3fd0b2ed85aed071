"""Train models under `preset:published`, all at once, and print each MAE beside the published one.

    python benchmarks/standard.py LOG_DIRECTORY KEY:VALUE,... MODEL/DATA[/KEY:VALUE,...]...
    python benchmarks/standard.py logs backend:jax,time_budget:8m STID/metr_la_12 MTGNN/pems08_12

The jobs share the device, so their times mean nothing. Each job's log, with its result, is written as it runs.
"""

import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import measure
import yaml

from stcli.config.layers import get_builtin_directory


def get_published_mae(model: str, data: str) -> float:
    """Return the first MAE of `model` that the data's YAML cites."""
    config = yaml.safe_load((get_builtin_directory("data") / f"{data}.data.yml").read_bytes())
    return config["published"][0]["scores"]["mae"][model]


def run_job(log_directory: Path, shared_overrides: str, job: str) -> None:
    """Train `job`, and print its row."""
    model, data, *overrides = job.split("/")
    command = [measure.STCLI, "train", "-m", model, "-d", data, "--json"]
    command += [argument for keys in ("preset:published", shared_overrides, *overrides) for argument in ("-p", keys)]
    log_path = log_directory / f"{job.replace('/', '-')}.log"
    with tempfile.TemporaryDirectory() as runs_directory, log_path.open("w") as log_file:
        command += ["--runs-dir", runs_directory]
        process = subprocess.run(command, stdout=subprocess.PIPE, stderr=log_file, text=True)
        log_file.write(process.stdout)
    if process.returncode:
        measure.print_row(model, data, f"failed: see {log_path}")
        return
    run = json.loads(process.stdout)
    mae = run["metrics"]["mae"]
    published = get_published_mae(model, data)
    scores = (f"{mae:.3f}", published, f"{mae / published - 1:+.1%}")
    measure.print_row(model, data, *scores, run["epochs"], run["stopped_by"], " ".join(overrides))


def main(log_directory: str, shared_overrides: str, *jobs: str) -> None:
    Path(log_directory).mkdir(parents=True, exist_ok=True)
    columns = ("Data", "MAE", "Published", "Difference", "Epochs", "Stopped by", "Keys")
    measure.print_header(f"preset:published with {shared_overrides}", "Model", *columns)
    with ThreadPoolExecutor(len(jobs)) as pool:
        list(pool.map(partial(run_job, Path(log_directory), shared_overrides), jobs))


if __name__ == "__main__":
    main(*sys.argv[1:])
