"""Measure the cost of rolling folds against one fit, and the memory of scoring a large back-test."""

import argparse
import sys
import tempfile

from measure import STCLI, Measurement, check_target, make_override_options, measure_command

MAX_MEMORY_RATIO = 1.2
MAX_EVALUATE_GB = 1


def train(runs_directory: str, model: str, data: str, overrides: str = "") -> Measurement:
    """Measure one `stcli train`."""
    options = [*make_override_options(overrides), "--runs-dir", runs_directory]
    return measure_command(STCLI, "train", "-m", model, "-d", data, *options)


def main() -> None:
    """Print each figure beside its target, and exit 1 if one is missed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["HM", "XGBoost", "STBoost", "STID"])
    parser.add_argument("--data", default="metro_shanghai")
    parser.add_argument("--fold-count", type=int, default=4)
    arguments = parser.parse_args()
    count = arguments.fold_count
    results = []
    with tempfile.TemporaryDirectory() as directory:
        for model in arguments.models:
            single = train(directory, model, arguments.data, "fold_count:1,fold_length:7d")
            rolling = train(directory, model, arguments.data, f"fold_count:{count},fold_length:7d")
            print(f"{model}: one fold {single}; {count} folds {rolling}")
            results.append(check_target("  time ratio", rolling.seconds / single.seconds, count))
            results.append(check_target("  memory ratio", rolling.peak_gb / single.peak_gb, MAX_MEMORY_RATIO))
        train(directory, "HM", "metr_la_12")
        scoring = measure_command(STCLI, "evaluate", "--runs-dir", directory)
        results.append(check_target(f"evaluate on metr_la_12 ({scoring}), GB", scoring.peak_gb, MAX_EVALUATE_GB))
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
