import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import stcli
from stcli.errors import InputError
from tests.samples import (
    make_arrival_times,
    make_frame,
    make_traffic,
    write_lines,
    write_noisy_plugin,
    write_plugin,
    write_table,
)

GATES = (("evaluate", "--fail-above", "rmse:1000"), ("compare", "--baseline", "scores.json", "--fail-if-worse", "2%"))


@pytest.fixture
def run(cli):
    run = stcli.train(write_noisy_plugin(), write_table(), name="nightly")
    Path("scores.json").write_text(cli("evaluate", "--json").out)
    assert [cli(*gate).code for gate in GATES] == [0, 0]
    return run


@pytest.mark.slow
def test_fail_above_exceeded_exits_3_after_table(run, cli):
    rmse = run.metrics["rmse"]
    assert cli("evaluate", "--fail-above", f"RMSE:{rmse},mape:900%").code == 0
    result = cli("evaluate", "--fail-above", "mae:1000", "--fail-above", f"rmse:{rmse - 0.01}")
    assert result.code == 3
    assert "rmse" in result.out
    assert f"rmse is {rmse:.6g}, above" in result.err
    assert "mae is" not in result.err


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["rmse", "rmse:nan", "rmse:inf", "rmse:1,5", "mnll:3", "rsme:3", "rmse:90000%", ""])
def test_fail_above_invalid_limit_exits_2(run, cli, limit):
    assert cli("evaluate", "--fail-above", limit).code == 2


@pytest.mark.parametrize("metric", ["mape", "smape", "wape"])
def test_fail_above_fraction_over_1_requires_percent_sign(metric, cli):
    data = make_frame(make_traffic())
    stcli.score_predictions(1.15 * data, data)
    expected_codes = {"10": 2, "1.5": 2, "10%": 3, "0.1": 3, "20%": 0, "0.2": 0, "1": 0, "150%": 0}
    results = {limit: cli("evaluate", "--fail-above", f"{metric}:{limit}") for limit in expected_codes}
    assert {limit: result.code for limit, result in results.items()} == expected_codes
    assert f"{metric}:10%" in results["10"].err
    assert "above 10%" in results["0.1"].err


@pytest.mark.parametrize(("error", "code"), [(9, 0), (10.2, 0), (10.21, 3)])
def test_fail_if_worse_tolerance_is_relative_to_baseline(error, code, cli):
    data = make_frame(make_traffic())
    stcli.score_predictions(data + 10, data, name="before")
    stcli.score_predictions(data + error, data, name="after")
    result = cli("compare", "after", "--baseline", "before", "--fail-if-worse", "2%")
    assert result.code == code
    assert ("2.1% worse than 10 of before" in result.err) == bool(code)


@pytest.mark.slow
def test_fail_if_worse_negative_mnll_keeps_direction(cli):
    data = write_lines([make_arrival_times() / 100])
    before = stcli.train("Poisson", data, name="before")
    table = before.predict(split="test")
    mnll = before.metrics["mnll"]
    assert mnll < 0
    for loss, code in ((-0.5, 0), (0.01, 0), (0.03, 3)):
        stcli.score_predictions(table.assign(log_density=-mnll - loss), data, kind="events", name="x")
        assert cli("compare", "x", "--baseline", "before", "--fail-if-worse", "2%").code == code


def train_failing_run():
    with pytest.raises(AssertionError):
        stcli.train("noisy.py:Last", "counts.csv", offset=13, name="nightly")


STALENESS_CAUSES = {
    "did not finish": train_failing_run,
    "counts.csv has changed": lambda: write_table(make_traffic(days=61)),
    "noisy.py has changed": lambda: write_plugin(path="noisy.py"),
    "can no longer be read": lambda: Path("counts.csv").write_text(""),
    "a later one cannot be read": lambda: (stcli.train("Naive", "counts.csv").path / "run.json").write_text(""),
}


@pytest.mark.slow
@pytest.mark.parametrize("cause", STALENESS_CAUSES)
def test_gate_stale_run_exits_2(run, cli, cause):
    STALENESS_CAUSES[cause]()
    for command, *gate in GATES:
        for selection in ([], ["nightly"], ["-m", "Last"]):
            result = cli(command, *selection, *gate)
            assert result.code == 2, result.err
            assert cause in result.err, result.err


@pytest.mark.slow
def test_fail_if_worse_checks_latest_run_not_seed_mean(run, cli):
    stcli.train("noisy.py:Last", "counts.csv", seed=20)
    assert cli(*GATES[1]).code == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        ["--baseline", "nightly"],
        ["--baseline", "HM"],
        ["--baseline", "missing.json"],
        ["--baseline", "counts.csv"],
        ["--baseline", "scores.json", "-p", "metric_threshold:50"],
        ["--baseline", "scores.json", "-m", "Last", "-m", "HM"],
        ["--baseline", "scores.json", "--runs-dir", "elsewhere"],
        ["--baseline", "scores.json", "--by", "step"],
        [],
    ],
    ids=" ".join,
)
def test_fail_if_worse_nothing_to_compare_exits_2(run, cli, options):
    assert cli("compare", *options, "--fail-if-worse", "2%").code == 2


@pytest.mark.slow
@pytest.mark.parametrize("score", ["NaN", "Infinity", "null"])
def test_fail_if_worse_non_finite_baseline_exits_2(run, cli, score):
    Path("scores.json").write_text(Path("scores.json").read_text().replace(str(run.metrics["rmse"]), score))
    assert cli(*GATES[1]).code == 2


@pytest.mark.slow
def test_compare_validation_baseline_raises(run, cli):
    Path("scores.json").write_text(cli("evaluate", "--split", "validation", "--json").out)
    with pytest.raises(InputError, match=r"scores\.json.*validation"):
        stcli.compare(baseline="scores.json")


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_fail_if_worse_reads_powershell_encodings(run, cli, encoding):
    Path("scores.json").write_text(Path("scores.json").read_text(), encoding, newline="\r\n")
    assert cli(*GATES[1]).code == 0


@pytest.mark.slow
@pytest.mark.parametrize(("keys", "code"), [("offset:0", 0), ("offset:30", 3), ("offset:13", 1), ("test_ratio:0.2", 2)])
def test_example_gate_script_returns_exit_code(run, keys, code):
    script = Path(__file__).parents[2] / "examples" / "gate.sh"
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    command = ["sh", script, "noisy.py:Last", "counts.csv", "scores.json", "-p", keys]
    assert subprocess.run(command, env=os.environ | path, check=False).returncode == code


def score_interval(name, error=1, covered_count=54):
    """Store a run with a constant `error`, whose 90% intervals cover `covered_count` of the 60 test targets."""
    data = make_frame(make_traffic())
    table = data[-12:].melt(var_name="node", value_name="y", ignore_index=False).rename_axis("time").reset_index()
    lower = table["y"] + np.where(table.index < covered_count, -1, 1)
    table = table.assign(forecast=table["y"] + error, lower_90=lower, upper_90=table["y"] + 2)
    return stcli.score_predictions(table, data, model=name, name=name)


def test_evaluate_json_reports_passed_and_failed_limits(cli):
    score_interval("model", covered_count=48)
    result = cli("evaluate", "--fail-above", "mae:2", "--fail-below", "coverage:85%,coverage:0.8", "--json")
    outcomes = [
        (gate["gate"], gate["metric"], gate["limit"], gate["passed"]) for gate in json.loads(result.out)["gates"]
    ]
    assert outcomes == [
        ("fail-above", "mae", 2, True),
        ("fail-below", "coverage", 0.85, False),
        ("fail-below", "coverage", 0.8, True),
    ]
    assert result.code == 3
    assert "coverage is 80%, below 85%" in result.err


@pytest.mark.parametrize(
    ("option", "limit", "code"),
    [
        ("--fail-above", "mase:100", 0),
        ("--fail-above", "winkler:1", 3),
        ("--fail-above", "wql:1", 2),
        ("--fail-above", "bias:0.5", 0),
        ("--fail-below", "bias:-0.5", 3),
        ("--fail-below", "coverage:85", 2),
        ("--fail-below", "rmse:1", 2),
    ],
)
def test_limit_on_scaled_signed_or_quantile_metric_returns_exit_code(cli, option, limit, code):
    score_interval("model", error=-1)
    assert cli("evaluate", option, limit).code == code


@pytest.mark.parametrize(
    ("metric", "keys", "excess"),
    [
        ("coverage", {"covered_count": 55}, 1 / 60),
        ("coverage", {"covered_count": 51}, 0.05),
        ("coverage", {"covered_count": 60}, 0.1),
        ("bias", {"error": -1}, 0),
        ("bias", {"error": -1.5}, 0.5),
        ("mase", {"error": 1.5}, 0.5),
        ("winkler", {"covered_count": 60}, -0.375),
    ],
)
def test_fail_if_worse_json_reports_excess_over_baseline(cli, metric, keys, excess):
    score_interval("before")
    score_interval("after", **keys)
    result = cli("compare", "after", "--baseline", "before", "--metric", metric, "--fail-if-worse", "2%", "--json")
    (outcome,) = json.loads(result.out)["gates"]
    assert outcome["excess"] == pytest.approx(excess, abs=1e-4)
    assert (outcome["passed"], result.code) == ((True, 0) if excess < 0.02 else (False, 3))


def test_fail_if_worse_baseline_file_of_another_level_exits_2(cli):
    score_interval("model")
    for level, code in ((90, 0), (80, 2)):
        Path("scores.json").write_text(cli("evaluate", "--level", level, "--json").out)
        assert cli("compare", "--baseline", "scores.json", "--metric", "winkler", "--fail-if-worse", "0").code == code


def test_fail_if_worse_perfect_baseline_has_null_excess(cli):
    score_interval("before", error=0)
    score_interval("after")
    result = cli("compare", "after", "--baseline", "before", "--fail-if-worse", "2%", "--json")
    assert (result.code, json.loads(result.out)["gates"][0]["excess"]) == (3, None)


def test_compare_metric_with_ideal_ranks_by_distance(cli):
    for name, error, covered_count in (("low", -3, 30), ("near", 1, 53), ("high", 2, 60)):
        score_interval(name, error, covered_count)
    for metric in ("bias", "coverage"):
        table = stcli.compare(metrics=metric)
        assert table["model"].tolist() == ["near", "high", "low"]
        assert table[["skill", "verdict"]].isna().all(axis=None)
        assert "**" in cli("compare", "--metric", metric, "--format", "markdown").out.splitlines()[4]
