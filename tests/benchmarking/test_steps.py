"""The table of `--steps`."""

import csv
import io
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt

import stcli
from stcli.errors import InputError
from tests.samples import make_arrival_times, make_frame, write_lines, write_table

DATA = make_frame(np.full((120, 2), 50.0))
STEPS = ("--steps", "3,1")


def score_step_errors(model, errors, seed=None):
    """Store a run whose absolute error at each of three steps is that of `errors`."""
    forecast = 50 + np.broadcast_to(np.reshape(errors, (3, 1)), (10, 3, 2))
    return stcli.score_predictions(forecast, DATA, model=model, seed=seed, target_length=3)


@pytest.fixture
def runs(monkeypatch):
    monkeypatch.setattr("stcli.reporting.leaderboard._render_data_url", lambda *_: "")
    for seed, errors in enumerate([[1, 2, 6], [3, 2, 7], [5, 2, 8]]):
        score_step_errors("late_error", errors, seed)
    score_step_errors("flat", [5, 5, 5])


def test_compare_steps_gives_means_and_deviations_over_seeds(runs):
    table = stcli.compare(steps=[1, 3]).set_index("model")
    expected = {"n": 3, "mae": 4, "mae_std": 1, "mae_step_1": 3, "mae_step_1_std": 2, "rmse_step_3": 7}
    expected |= {"mape_step_3": 0.14, "mape_step_3_std": 0.02}
    assert table.loc["late_error", list(expected)].to_dict() == pytest.approx(expected)
    assert np.isnan(table["mae_step_1_std"]["flat"])
    assert {*stcli.compare()} < {"model", *table}


def test_compare_steps_csv_and_json_have_row_per_model(runs, cli):
    csv_rows = list(csv.DictReader(io.StringIO(cli("compare", *STEPS, "--format", "csv").out)))
    json_rows = json.loads(cli("compare", *STEPS, "--json").out)["rows"]
    assert [float(row["mae_step_3"]) for row in csv_rows] == [row["mae_step_3"] for row in json_rows] == [7, 5]


def test_compare_steps_text_stacks_deviations_under_grouped_headers(runs, cli):
    lines = [line.split() for line in cli("compare", *STEPS).out.splitlines()]
    assert " ".join(lines[1]) == "Step 1 Step 3 Mean of 3 steps"
    assert lines[2] == ["model", "n", *["MAE", "RMSE", "MAPE"] * 3]
    assert lines[4][:5] == ["late_error", "3", "3.00", "3.00", "6.00%"]
    assert lines[5][:3] == ["±2.00", "±2.00", "±4.00"]


@pytest.mark.parametrize("output_format", ["markdown", "html", "latex"])
def test_compare_steps_bold_marks_best_of_each_column(runs, cli, output_format):
    text = cli("compare", *STEPS, "--metric", "mae", "--format", output_format).out
    if output_format == "markdown":
        text = MarkdownIt("commonmark").enable("table").render(text)
    assert re.findall(r"(?:<strong>|\\textbf\{)([\d.]+)", text) == ["3.00", "4.00", "5.00"]
    assert "RMSE" not in text


def test_compare_steps_small_scores_keep_three_digits(cli):
    score_step_errors("exact", [1 / 64] * 3)
    assert "0.0156" in cli("compare", *STEPS).out


@pytest.mark.parametrize("steps", ["4", "0", "-1", "1.5", "1,,2", "x", "", "²"])
def test_compare_steps_invalid_step_exits_2(runs, cli, steps):
    result = cli("compare", f"--steps={steps}")
    assert (result.code, result.out) == (2, "")
    assert ("target_length:3" if steps == "4" else "--steps") in result.err


def test_compare_steps_shorter_horizon_and_events_are_skipped_or_rejected(runs, cli):
    short = stcli.train("Naive", DATA)
    events = stcli.train("Poisson", write_lines([make_arrival_times()]))
    result = cli("compare", *STEPS)
    assert "Skipped 2 run(s)" in result.err
    assert "Naive" not in result.out
    assert cli("compare", short.id, "--steps", "1").out.count("MAE") == 1
    assert cli("compare", *STEPS, "--by", "step").code == 2
    with pytest.raises(InputError, match="holds events"):
        stcli.compare(events, steps=1)


def test_benchmark_step_beyond_horizon_exits_2_before_any_job(cli):
    result = cli("benchmark", "-m", "HM", "-d", write_table(), *STEPS)
    assert result.code == 2
    assert "target_length:1" in result.err
    assert not list(Path().glob("runs/*/run.json"))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize("class_option", ["onecolumn", "twocolumn"])
def test_compare_latex_compiles_and_fits_page(cli, class_option):
    for index in range(60):
        score_step_errors(rf"[{index // 2}] a_b & 5% $\x ± {{~}}", [index + 1000] * 3, seed=index % 2)
    tables = [cli("compare", *options, "--format", "latex").out for options in (STEPS, ["--by", "step", "--details"])]
    preamble = rf"\documentclass[{class_option}]{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}"
    Path("paper.tex").write_text("\n".join([preamble, *tables, r"\end{document}"]), "utf-8")
    log = subprocess.check_output(["pdflatex", "-interaction=nonstopmode", "paper.tex"], text=True)
    assert "Output written" in log
    assert not re.search("Overfull|too large", log)
