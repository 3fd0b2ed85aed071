"""Run the suite `results`, and write docs/results.md and the README's plot from it.

    python benchmarks/results.py 'HARDWARE'

HARDWARE is a description of the machine. Jobs that have finished are not run again. Run nothing else meanwhile.
"""

import subprocess
import sys
import textwrap
from pathlib import Path

from measure import STCLI

from stcli.benchmarking.suite import Suite, run_suite
from stcli.data.catalog import load_catalog
from stcli.process import ignore_progress
from stcli.reporting.plots import plot_ranking

DOCS = Path(__file__).resolve().parents[1] / "docs"
ARGUMENTS = ("benchmark", "results", "--jobs", "1", "--details", "--format", "markdown")
MIN_PLOTTED_SKILL = -1
"""Models with twice the baseline's error would compress the axis for the others."""
INTRODUCTION = """
# Results

`python benchmarks/results.py HARDWARE` writes this page. Its tables are the output of `stcli {command}`, with stcli
{stcli} and TensorFlow {tensorflow} in float32, on {hardware}.

Every model uses its built-in YAML. Seeds count from 0, and `seconds` runs from reading the data to storing the run.
[Comparing](comparing.md#columns) explains the columns, and [Speed](speed.md) compares times with other tools.

Shanghai's test split has only 137 slots, and is much harder than its validation split. A network's seeds can differ
there by a tenth of the RMSE, so the ranks of rows with one seed are approximate.

Omi et al.'s notebook reports an excess MNLL (`gap_to_truth`) of up to 0.035 for their model. An event network reads the
last 40 inter-event times and no absolute time, so it cannot reach the true MNLL on the non-stationary and
self-correcting processes.

## Coverage

No GPU has been tested, nor any system but Linux. The suite omits these [catalog](data.md#catalog) datasets:
{omitted}.

## Tables
"""


def write_results(hardware: str) -> None:
    """Run the suite, and write the page and the plot."""
    tables = subprocess.run([STCLI, *ARGUMENTS], stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout
    suite = Suite.read("results")
    rankings = run_suite(suite, {}, (), concurrency=1, scheduler=None, runs_dir=None, progress=ignore_progress).rankings
    records = [row.group.latest.run.record for ranking in rankings for row in ranking.rows]
    versions = {
        package: " and ".join(sorted({record.versions[package] for record in records if package in record.versions}))
        for package in ("stcli", "tensorflow")
    }
    omitted_datasets = sorted(load_catalog().keys() - {entry.data for entry in suite.data})
    omitted = ", ".join(f"`{name}`" for name in omitted_datasets)
    text = INTRODUCTION.format(command=" ".join(ARGUMENTS), hardware=hardware, omitted=omitted, **versions)
    paragraphs = [textwrap.fill(paragraph, 120, break_on_hyphens=False) for paragraph in text.strip().split("\n\n")]
    (DOCS / "results.md").write_text("\n\n".join([*paragraphs, tables]), "utf-8")
    plotted_rows = [row for row in rankings[0].rows if row.values["skill"] > MIN_PLOTTED_SKILL]
    plot_ranking(DOCS / "shanghai.png", rankings[0], plotted_rows)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    write_results(sys.argv[1])
