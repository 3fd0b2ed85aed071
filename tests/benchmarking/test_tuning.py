import json
import sqlite3
from pathlib import Path

import pytest

import stcli
from stcli.benchmarking.tuning import build_search_space
from stcli.config.experiment import ExperimentConfig
from stcli.errors import InputError
from tests.samples import (
    PLUGIN,
    list_builtin_models,
    make_arrival_times,
    make_traffic,
    write_lines,
    write_noisy_plugin,
    write_table,
)


def write_model(search, model="noisy.py:Last"):
    write_noisy_plugin()
    Path("m.yml").write_text(f"{{model: '{model}', search: {search}}}")
    return "m.yml"


@pytest.mark.slow
def test_tune_saved_model_reproduces_best_validation_score(cli):
    command = ["tune", "-m", "HM", "-d", write_table(), "--jobs", 1, "--json", "--trials"]
    first = json.loads(cli(*command, 2).out)["trials"]
    result = json.loads(cli(*command, 3, "--save", "tuned.model.yml").out)
    assert result["trials"][:2] == first
    assert len(result["trials"]) == 3
    assert result["trials"][2]["settings"] != first[1]["settings"]
    assert [path.name for path in Path("runs").iterdir()] == ["studies"]
    assert stcli.train("HM", "counts.csv").validation["rmse"] == first[0]["validation"]
    best = min(trial["validation"] for trial in result["trials"])
    assert stcli.train("tuned.model.yml", "counts.csv").validation["rmse"] == result["best"]["validation"] == best


@pytest.mark.slow
@pytest.mark.parametrize("runs_dir", ["what?", "100%25 #1?mode=ro"])
def test_tune_special_characters_in_runs_dir_resumes_study(runs_dir):
    arguments = ("HM", write_table())
    first = stcli.tune(*arguments, trials=1, jobs=1, runs_dir=runs_dir)
    assert stcli.tune(*arguments, trials=1, jobs=1, runs_dir=runs_dir) == first
    assert first.study.stat().st_size > 0
    assert {path.name for path in Path().iterdir()} - {"cache"} == {"counts.csv", runs_dir}


@pytest.mark.slow
def test_tune_changed_test_split_gives_same_trials():
    values = make_traffic(days=60)
    model = write_model("{offset: {low: -9, high: 9}}")
    first = stcli.tune(model, write_table(values), trials=2, jobs=1)
    values[216:] *= 1000
    second = stcli.tune(model, write_table(values), trials=2, jobs=1)
    assert second.trials == first.trials
    assert second.study != first.study


@pytest.mark.slow
def test_tune_failed_trial_is_listed_and_others_count(cli):
    result = cli("tune", "-m", write_model("{offset: [13]}"), "-d", write_table(), "--trials", 2)
    assert result.code == 0
    assert "unlucky" in result.out
    assert "Trial 0 is the best of 2" in result.out


@pytest.mark.slow
def test_tune_loss_above_median_prunes_trial(monkeypatch):
    monkeypatch.setattr("stcli.benchmarking.tuning.MIN_TRIALS_BEFORE_PRUNING", 1)
    fit = """for epoch in range(20 if self.settings.offset else 4):
            self.hooks.report_validation_loss(self.settings.offset)
        if self.settings.offset:
            time.sleep(300)  # until it is pruned
        return FitReport()"""
    source = PLUGIN.replace("FORECAST", "last").replace("return FitReport()", fit)
    Path("slow.py").write_text(f"import time{source}")
    result = stcli.tune(write_model("{offset: [5]}", "slow.py:Last"), write_table(), trials=2, jobs=1)
    assert [trial["state"] for trial in result.trials] == ["finished", "pruned"]


@pytest.mark.slow
def test_tune_events_with_expired_timeout_runs_first_trial_by_mnll():
    result = stcli.tune("Hawkes", write_lines([make_arrival_times()]), timeout=0.001)
    assert result.metric == "mnll"
    assert len(result.trials) == 1
    assert result.best["validation"] == pytest.approx(stcli.train("Hawkes", "events.txt").validation["mnll"])


def test_search_space_excludes_overridden_key():
    assert list(build_search_space(ExperimentConfig.read("HM", "demo_metro", {"period_len": 1}))) == [
        "closeness_len",
        "trend_len",
    ]


@pytest.mark.parametrize(
    ("search", "expected_text"),
    [
        ("{test_ratio: [0.1]}", "test_ratio.* HM"),
        ("{trend_len: [x]}", "trend_len"),
        ("{trend_len: {low: 3, high: 1}}", "trend_len.*low <= high"),
        ("{trend_len: {low: 0.5, high: 2}}", "trend_len"),
        ("{trend_len: 3}", "trend_len.*got 3"),
        ("null", "empty search space"),
    ],
)
def test_tune_invalid_search_space_names_key(search, expected_text):
    with pytest.raises(InputError, match=expected_text):
        stcli.tune(write_model(search, "HM"), "demo_metro")


@pytest.mark.slow
def test_search_space_of_builtin_model_has_only_used_keys():
    models = {*list_builtin_models("series"), *list_builtin_models("events")}
    for model in models - {"Naive", "SeasonalNaive", "HistoricalInertia", "Poisson", "Ensemble", "Ensemble_pretrained"}:
        experiment = ExperimentConfig.read(model, None, {})
        assert build_search_space(experiment).keys().isdisjoint(experiment.model.settings.get_unused_keys()), model


@pytest.mark.slow
def test_tune_closes_every_database_connection(monkeypatch):
    connections = []
    connect = sqlite3.connect

    def record_connection(*arguments, **options):
        connections.append(connect(*arguments, **options))
        return connections[-1]

    monkeypatch.setattr(sqlite3, "connect", record_connection)
    stcli.tune("HM", write_table(), trials=1, jobs=1)
    assert connections
    for connection in connections:
        with pytest.raises(sqlite3.ProgrammingError, match="closed"):
            connection.execute("select 1")
