"""The task's `metric` ranks and gates, whichever model or tool made the forecast."""

import json
from pathlib import Path

import numpy as np
import pytest

import stcli
from tests.samples import make_frame, make_traffic, write_table

ERRORS = {"steady": np.full(5, 2), "spiky": np.array([5, 0, 0, 0, 0])}
"""By node. `steady` has the lower RMSE, and `spiky` the lower MAE."""


def score_model(model, data="counts.csv", **keys):
    write_table()
    return stcli.score_predictions(
        make_frame(make_traffic(days=60)) + ERRORS[model], data, keys, model=model, name=model
    )


def run_gate(cli, candidate, baseline, *options):
    return cli("compare", candidate, "--baseline", baseline, "--fail-if-worse", "2%", *options).code


def remove_stored_metric(run):
    """Make the record a format 1 one that has `metric` only in the model's settings."""
    record = json.loads((run.path / "run.json").read_text())
    del record["config"]["task"]["metric"], record["request"]
    record.pop("dependencies", None)
    (run.path / "run.json").write_text(json.dumps(record | {"format_version": 1}))


@pytest.mark.slow
@pytest.mark.parametrize(("data", "keys"), [("city.data.yml", {}), ("counts.csv", {"metric": "mae"})])
def test_task_metric_ranks_and_gates(data, keys, cli):
    Path("city.data.yml").write_text("{file: counts.csv, metric: mae}")
    for model in ERRORS:
        score_model(model, data, **keys)
    table = stcli.compare(baseline="steady")
    assert table[["model", "skill"]].values.tolist() == [["spiky", 0.5], ["steady", 0]]
    assert run_gate(cli, "steady", "spiky") == 3
    assert run_gate(cli, "spiky", "steady") == 0
    assert run_gate(cli, "spiky", "steady", "--metric", "rmse") == 3


@pytest.mark.slow
def test_task_metric_on_model_without_objective_keeps_task_id(cli):
    default_task = stcli.train("HM", write_table()).summarize()["task"]
    result = cli("train", "-m", "HM", "-d", "counts.csv", "-p", "metric:mae", "--json")
    summary = json.loads(result.out)
    assert summary["task"] == default_task
    assert summary["task_settings"]["metric"] == "mae"
    assert "ignored" not in result.err
    rows = json.loads(cli("list", "runs", "--json").out)
    assert [row["metric"] for row in rows] == ["rmse", "mae"]
    assert rows[1]["mae"] == summary["metrics"]["mae"]
    assert cli("evaluate", "--plot", "run.svg").code == 0
    assert Path("run.svg").read_text("utf-8").count("<!-- MAE -->") == 2  # the legend, and the errors by node


@pytest.mark.slow
def test_task_metric_appears_in_benchmark_log_and_once_in_keys(cli):
    assert "HM on counts: mae " in cli("benchmark", "-m", "HM", "-d", write_table(), "-p", "metric:mae").err
    assert [row["key"] for row in json.loads(cli("list", "keys", "STBoost", "--json").out)].count("metric") == 1


def test_compare_run_without_task_metric_uses_that_of_others(cli):
    score_model("spiky", metric="mae")
    score_model("steady")
    assert stcli.compare()["model"].tolist() == ["spiky", "steady"]
    assert "Warning" not in cli("compare").err


@pytest.mark.slow
def test_conflicting_task_metrics_rank_by_latest_and_gate_by_both(cli):
    score_model("spiky", metric="mae")
    Path("spiky.json").write_text(cli("evaluate", "--json").out)
    score_model("steady", metric="rmse")
    assert stcli.compare()["model"].tolist() == ["steady", "spiky"]
    assert "differ in metric" in cli("compare").err
    assert run_gate(cli, "steady", "spiky") == 3
    assert run_gate(cli, "steady", "spiky.json") == 3
    assert run_gate(cli, "spiky", "steady") == 3


def test_model_yaml_metric_does_not_rank():
    Path("own.model.yml").write_text("{model: HM, metric: mae}")
    assert stcli.train("own.model.yml", write_table()).record.ranking_metric == "rmse"


def test_ranking_metric_of_old_record_comes_from_model_settings():
    run = stcli.train("Ensemble", write_table(), members=["HM", "Naive"], metric="mae")
    remove_stored_metric(run)
    assert stcli.load_run().record.ranking_metric == "mae"


@pytest.mark.slow
def test_gate_old_record_with_unknown_metric_checks_both(cli):
    for model in ERRORS:
        remove_stored_metric(score_model(model, metric="mae"))
    assert run_gate(cli, "steady", "spiky") == 3
    assert run_gate(cli, "spiky", "steady") == 3


@pytest.mark.slow
def test_mean_rank_uses_metric_of_each_task():
    other = write_table(make_traffic(days=60, seed=1), "other.csv")
    for model, errors in ERRORS.items():
        score_model(model, metric="mae")
        stcli.score_predictions(make_frame(make_traffic(days=60, seed=1)) + errors, other, model=model)
    assert stcli.compare()["mean_rank"].tolist() == [1.5] * 4
