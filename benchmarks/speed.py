"""Time every command and every model, through the CLI and the Python API, on small and large generated data.

    python benchmarks/speed.py [NAME]... [--size small|large]

A NAME is a model, or `commands`; the default is all. It prints Markdown tables. Run nothing else meanwhile.
"""

import argparse
import json
import os
import shlex
import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

from cities import ensure_city
from measure import STCLI, Measurement, measure_command, print_header, print_row

SCRIPT_DIRECTORY = Path(__file__).resolve().parent
MIRROR = Path(os.environ.get("STCLI_MIRROR", "")).resolve()
PHASES = ("start-up", "reading", "graphs", "compiling", "training", "back-test", "predict", "report")
NETWORK_DAYS = 38
"""The length of a network's dataset: enough for the default windows and a few steps. Its cost is linear in this."""


class Size(NamedTuple):
    days: int
    node_count: int
    event_count: int


SIZES = {"small": Size(42, 32, 10_000), "large": Size(120, 400, 200_000)}
COMMANDS = {  # the arguments of `stcli`, and the equivalent Python call
    "--help": None,
    "list models": None,
    "inspect -d {table}": "inspect('{table}')",
    "inspect -d {city}": "inspect('{city}')",
    "train -m HM -d {table}": "train('HM', '{table}')",
    "list runs": None,
    "predict --level 90": "load_run().predict(level=90)",
    "predict --input {table}": "load_run().predict('{table}')",
    "predict --split test -o test.csv": "load_run().predict(split='test').to_csv('test.csv', index=False)",
    "evaluate --by hour": "load_run().evaluate(by='hour')",
    "evaluate --plot errors.png": None,
    "evaluate --predictions test.csv -d {table}": "score_predictions('test.csv', '{table}')",
    "benchmark -m Naive -m SeasonalNaive -d {table}": "benchmark(model=['Naive', 'SeasonalNaive'], data='{table}')",
    "compare": "compare()",
    "compare -o report.html": None,
    "tune -m HM -d {table} --trials 4": "tune('HM', '{table}', trials=4)",
    "check -m HM": "check('HM')",
}


def format_measurement(measurement: Measurement | None) -> tuple[str | None, str | None]:
    """Return the seconds and the peak memory in MB as table entries."""
    if measurement is None:
        return None, None
    return f"{measurement.seconds:.2f}", f"{1000 * measurement.peak_gb:.0f}"


def print_command_times(size: Size) -> None:
    """Measure `COMMANDS`. The CLI and the API have separate runs directories, so that neither reuses a run."""
    paths = {
        "city": ensure_city(".", 24 * size.days, size.node_count),
        "table": ensure_city(".", 24 * size.days, size.node_count, suffix="csv"),
    }
    title = f"Commands on {size.days} days of {size.node_count} nodes"
    print_header(title, "Command", "CLI, s", "MB", "Python, s", "MB")
    for command, call in COMMANDS.items():
        os.environ["STCLI_RUNS"] = "cli_runs"
        cli = measure_command(STCLI, *shlex.split(command.format(**paths)))
        os.environ["STCLI_RUNS"] = "python_runs"
        api = measure_command(sys.executable, "-c", f"import stcli; stcli.{call.format(**paths)}") if call else None
        label = command.format(city="CITY.pkl", table="CITY.csv")
        print_row(f"`{label}`", *format_measurement(cli), *format_measurement(api))
    archive = MIRROR / "Metro_Shanghai.zip"
    if archive.is_file():
        download = measure_command(STCLI, "download", "metro_shanghai", "--from", str(archive))
        print_row("`download --from`", *format_measurement(download), None, None)


def prepare_job(model: dict, size: Size) -> tuple[str, list[str]]:
    """Return the data and the overrides for a row of `list models`. A network trains one epoch at its default size."""
    keys = {row["key"] for row in json.loads(measure_command(STCLI, "list", "keys", model["name"], "--json").output)}
    is_network = "max_epoch" in keys
    overrides = ["max_epoch:1"] if is_network else []
    if model["kind"] == "events":
        return "hawkes2", [*overrides, f"num_events:{size.event_count}", "data_seed:7"]
    if "graph" in keys:
        overrides.append("graph:Distance-Correlation")
    if model["kind"] == "grid":
        overrides.append("prefer_grid:true")
    days = NETWORK_DAYS if is_network else size.days
    return ensure_city(".", 24 * days, size.node_count), overrides


def print_model_times(size: Size, models: list[dict], peak_flops: float) -> None:
    """Measure each model's commands and phases, and compare a network's training step with `peak_flops`."""
    title = (
        f"Models on {size.days} days ({NETWORK_DAYS} for a network) of {size.node_count} nodes, "
        f"or {size.event_count:,} events; in seconds"
    )
    print_header(title, "Model", "CLI train", "CLI predict", *PHASES, "MB", "Step, ms a sample", "Share of the limit")
    for model in models:
        name = model["name"]
        data, overrides = prepare_job(model, size)
        options = [argument for override in overrides for argument in ("-p", override)]
        training = measure_command(STCLI, "train", "-m", name, "-d", data, *options)
        prediction = measure_command(STCLI, "predict")
        script = str(SCRIPT_DIRECTORY / "phases.py")
        profile = json.loads(measure_command(sys.executable, script, name, data, *overrides).output)
        times = [training.seconds, prediction.seconds, *map(profile.get, PHASES)]
        step_columns = [None, None]
        if "operations" in profile:
            utilization = 1000 * profile["operations"] / peak_flops / profile["step"]
            step_columns = [f"{profile['step']:.3g}", f"{utilization:.0%}"]
        print_row(name, *(seconds and f"{seconds:.1f}" for seconds in times), profile["MB"], *step_columns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--size", choices=SIZES)
    arguments = parser.parse_args()
    builtin_models = json.loads(measure_command(STCLI, "list", "models", "--json").output)
    all_names = {"commands", *(model["name"] for model in builtin_models)}
    names = set(arguments.names or all_names)
    if unknown_names := names - all_names:
        parser.error(f"there is no model {unknown_names.pop()}")
    models = [model for model in builtin_models if model["name"] in names]
    peak_flops = float(measure_command(sys.executable, str(SCRIPT_DIRECTORY / "products.py")).output)
    print(f"The limit, a large matrix product: {peak_flops / 1e9:.0f} GFLOP/s")
    for size in [SIZES[arguments.size]] if arguments.size else SIZES.values():
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            os.environ["STCLI_CACHE"] = "cache"
            if "commands" in names:
                print_command_times(size)
            if models:
                print_model_times(size, models, peak_flops)


if __name__ == "__main__":
    main()
