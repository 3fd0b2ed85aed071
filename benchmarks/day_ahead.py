"""Score models a day ahead from the same few origins, and compare their WQL with that of Chronos2.

    python benchmarks/day_ahead.py [--models Ensemble STBoost,max_depth:6] [--data bus_nyc] [--validation]

Keys may follow a model or a data set after a comma. Each result is appended to --output, and a job that has a result
there is skipped unless --rerun is given. Chronos2 needs the extra `pretrained`, and about 0.25 s a node and origin.
"""

import argparse
import csv
import math
from pathlib import Path
from statistics import geometric_mean

from measure import measure_training, print_header, print_row

from stcli.config.experiment import DataConfig
from stcli.config.parsing import parse_overrides
from stcli.evaluation.loading import load_task

MODELS = ("Ensemble", "Ensemble_pretrained")
DATASETS = ("pedestrian_melbourne", "bus_nyc", "metro_nyc", "bike_chicago")
JOB_COLUMNS = ("model", "data", "split", "max_origins")
SCORE_COLUMNS = ("wql", "mae", "seconds")


def make_task_overrides(data: str, split: str, max_origins: int) -> str:
    """Return the keys of a task with at most `max_origins` origins, each at the start of a day of `split`."""
    name, _, overrides = data.partition(",")
    task = load_task(DataConfig.read(name, parse_overrides([overrides] if overrides else [])))
    clock = task.series.clock
    slots = getattr(task.folds[0], split)
    day_count = len(slots) // clock.slots_per_day
    stride_days = max(1, math.ceil(day_count / max_origins))
    stride_days += stride_days % clock.days_per_week == 0  # or every origin would be on the same weekday
    first, start, last = (clock.get_times(slot) for slot in (0, slots.start, slots.stop - 1))
    keys = [overrides, f"target_length:{clock.slots_per_day},origin_stride:{stride_days}d,metric:mae"]
    if split == "validation":  # it becomes the test split of data that ends with it
        keys.append(f"data_range:['{first}','{last}'],test_start:'{start}'")
    return ",".join(filter(None, keys))


def score_model(model: str, data: str, task_overrides: str) -> list[float]:
    """Train, and return the values of `SCORE_COLUMNS`."""
    name, _, overrides = model.partition(",")
    all_overrides = ",".join(filter(None, [task_overrides, overrides]))
    result = measure_training(name, data.partition(",")[0], all_overrides, evaluate=True)
    return [result["metrics"]["wql"], result["metrics"]["mae"], round(result["wall"], 1)]


def read_results(path: Path) -> dict[tuple[str, ...], list[float]]:
    """Return the latest scores of each job."""
    rows = csv.DictReader(path.read_text("utf-8").splitlines()) if path.exists() else ()
    return {tuple(map(row.get, JOB_COLUMNS)): [float(row[column]) for column in SCORE_COLUMNS] for row in rows}


def append_result(path: Path, job: tuple[str, ...], scores: list[float]) -> None:
    with path.open("a", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        if not stream.tell():
            writer.writerow([*JOB_COLUMNS, *SCORE_COLUMNS])
        writer.writerow([*job, *scores])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--data", nargs="+", default=DATASETS)
    parser.add_argument("--reference", default="Chronos2", help="the model whose WQL divides the others'")
    parser.add_argument("--origins", type=int, default=8, help="the maximum number of origins")
    parser.add_argument("--validation", action="store_true", help="score the validation split, without the test data")
    parser.add_argument("--output", type=Path, default=Path("day_ahead.csv"))
    parser.add_argument("--rerun", action="store_true", help="run --models even if they have a result")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    split = "validation" if arguments.validation else "test"
    results = read_results(arguments.output)
    ratios = {model: [] for model in [arguments.reference, *arguments.models]}
    title = f"A day ahead from at most {arguments.origins} origins of the {split} split"
    print_header(title, "Data", "Model", "WQL", "MAE", "Seconds", f"WQL / {arguments.reference}")
    for data in arguments.data:
        task_overrides = make_task_overrides(data, split, arguments.origins)
        jobs = {model: (model, data, split, str(arguments.origins)) for model in ratios}
        for model, job in jobs.items():
            if job not in results or (arguments.rerun and model in arguments.models):
                results[job] = score_model(model, data, task_overrides)
                append_result(arguments.output, job, results[job])
            wql, mae, seconds = results[job]
            ratios[model].append(wql / results[jobs[arguments.reference]][0])
            print_row(data, model, f"{wql:.4f}", f"{mae:.4g}", f"{seconds:.0f}", f"{ratios[model][-1]:.3f}")
    for model, values in ratios.items():
        print_row("Geometric mean", model, None, None, None, f"{geometric_mean(values):.3f}")


if __name__ == "__main__":
    main()
