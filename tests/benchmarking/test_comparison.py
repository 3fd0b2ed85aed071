import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import stcli
from stcli.config.experiment import DataConfig
from stcli.config.layers import list_configs
from tests.samples import (
    list_builtin_models,
    make_arrival_times,
    make_frame,
    make_traffic,
    make_uctb_dict,
    write_lines,
    write_noisy_plugin,
    write_pickle,
    write_table,
)

FORMATS = ("table", "markdown", "csv", "json", "latex", "html")


@pytest.fixture(autouse=True)
def disable_plots(monkeypatch):
    monkeypatch.setattr("stcli.reporting.leaderboard._render_data_url", lambda *_: "")


def format_comparison(cli, output_format, *options):
    return cli("compare", "--format", output_format, *options).out.replace(r"\_", "_")


def score_errors(name, errors):
    """Return a run whose forecasts have `errors`."""
    data = make_frame(make_traffic(days=300))
    return stcli.score_predictions(data + errors, data, model=name)


def make_noise(seed):
    return np.random.default_rng(seed).normal(size=(1200, 5))


def convert_to_format_1(record):
    del record["request"], record["dependencies"]
    record["format_version"] = 1


def edit_record(run, change):
    record = json.loads((run.path / "run.json").read_text())
    change(record)
    (run.path / "run.json").write_text(json.dumps(record))


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        {"test_ratio": 0.2},
        {"validate_ratio": 0.2},
        {"missing_value": 0},
        {"metric_threshold": 0},
        {"channel": 1},
        {"target_length": 12},
        {"MergeIndex": 2},
        {"data_range": 0.9},
        {"nodes": "s1"},
    ],
)
def test_compare_different_tasks_are_ranked_separately(change, cli):
    data = write_pickle(make_uctb_dict(np.stack([make_traffic(), make_traffic(seed=1)], axis=-1)))
    for keys in ({}, change):
        stcli.train("Naive", data, keys)
    table = stcli.compare()
    assert table["rank"].tolist() == [1, 1]
    assert table["task"].nunique() == 2
    for output_format in FORMATS:
        assert format_comparison(cli, output_format).count(f"{next(iter(change))}:") == 2


def test_compare_changed_values_under_same_name_is_another_task():
    runs = [stcli.train("Naive", make_frame(make_traffic(seed=seed))) for seed in (0, 1)]
    assert stcli.compare(runs)["task_differs"].tolist() == ["the data's values"] * 2


@pytest.mark.slow
def test_compare_model_settings_share_task_and_distinguish_rows():
    for weeks in (1, 3, 3):
        stcli.train("HM", make_frame(make_traffic(days=60)), trend_len=weeks)
    stcli.train("Naive", make_frame(make_traffic(days=60)))
    table = stcli.compare(metrics="MAE")
    assert table[["rank", "n", "settings"]].values.tolist() == [
        [1, 1, "trend_len:3"],
        [2, 1, "trend_len:1"],
        [3, 1, ""],
    ]
    assert table["trend_len"].fillna("").tolist() == ["3", "1", ""]
    assert table["mae"].is_monotonic_increasing
    assert stcli.compare(metrics="MAE", per_run=True)["rank"].tolist() == [1, 1, 3, 4]


@pytest.mark.parametrize("output_format", FORMATS)
def test_compare_step_and_horizon_mean_have_different_labels(output_format, cli):
    run = stcli.train("Naive", make_frame(make_traffic()), target_length=12)
    assert stcli.compare(run, by="step")["steps"].tolist() == [f"step {step}" for step in range(1, 13)]
    pooled = format_comparison(cli, output_format)
    by_step = format_comparison(cli, output_format, "--by", "step")
    assert "mean of 12 steps" in pooled
    assert "step 12" not in pooled
    assert "mean of 12 steps" not in by_step
    assert "step 12" in by_step


def test_compare_rescoring_merges_tasks_with_different_thresholds():
    for threshold in (None, 50):
        stcli.train("Naive", make_frame(make_traffic()), metric_threshold=threshold)
    table = stcli.compare(metric_threshold=0)
    assert table["task"].nunique() == 1
    assert table["rmse"].nunique() == 1


@pytest.mark.slow
def test_compare_averages_seeds_and_counts_repeated_seed_once(cli):
    model = write_noisy_plugin()
    data = write_table()
    scores = [stcli.train(model, data, seed=seed).metrics["rmse"] for seed in (0, 3, 9, 9)][:3]
    (row,) = stcli.compare().to_dict("records")
    assert row["n"] == 3
    assert row["rmse"] == pytest.approx(np.mean(scores))
    assert row["rmse_ci"] == pytest.approx(stats.t.interval(0.95, 2, scale=stats.sem(scores))[1])
    assert f"{row['rmse']:.3f} ± {row['rmse_ci']:.3f}" in cli("compare").out


@pytest.mark.slow
def test_compare_stochastic_model_with_one_seed_adds_note(cli):
    model = write_noisy_plugin()
    data = write_table()
    for name in ("HM", model):
        stcli.train(name, data)
    assert "with one seed: Last." in cli("compare").out
    stcli.train(model, data, seed=1)
    assert "one seed" not in cli("compare").out


def test_compare_different_code_or_covariates_are_not_grouped():
    model = write_noisy_plugin()
    values = make_traffic()
    stcli.train(model, write_pickle(make_uctb_dict(values)), seed=0)
    stcli.train(model, write_pickle(make_uctb_dict(values, ExternalFeature={"Weather": values[:, :1]})), seed=1)
    Path("noisy.py").write_text(Path("noisy.py").read_text() + "EDITED = True")
    stcli.train(model, write_pickle(make_uctb_dict(values)), seed=2)
    table = stcli.compare()
    assert table["n"].tolist() == [1, 1, 1]
    assert table["code"].nunique() == 2
    assert table["inputs"].nunique() == 2


def test_compare_marks_ties_and_corrects_p_values():
    runs = [
        score_errors("first", make_noise(0)),
        score_errors("second", 1.01 * make_noise(1)),
        score_errors("poor", 2 * make_noise(2)),
    ]
    table = stcli.compare(runs).set_index("model")
    assert table["verdict"].tolist() == ["tie", "tie", "worse"]
    pair = stcli.compare([table["run"].iloc[0], runs[2]])
    assert pair["verdict"].tolist() == ["best", "worse"]
    assert table["p_value"]["poor"] == pytest.approx(2 * pair["p_value"][1])


@pytest.mark.parametrize("metric", ["rmse", "mae", "mape", "wape"])
@pytest.mark.parametrize("test_ratio", [0.1, 0.005])
def test_compare_doubled_errors_are_worse(metric, test_ratio):
    data = make_frame(make_traffic(days=300))
    errors = make_noise(0) * np.exp(2 * make_noise(1)[:, :1])
    for factor in (1, 2):
        stcli.score_predictions(data + factor * errors, data, model=f"x{factor}", test_ratio=test_ratio)
    table = stcli.compare(metrics=metric)
    assert table[["model", "verdict"]].values.tolist() == [["x1", "best"], ["x2", "worse"]]


@pytest.mark.slow
def test_compare_equal_scores_tie_despite_different_losses():
    errors = np.zeros((2, 1200, 5))
    errors[0] = 1
    errors[1, ::4] = 2
    for first, second in (errors, errors[::-1]):
        table = stcli.compare([score_errors("first", first), score_errors("second", second)])
        assert table[["rank", "rmse", "verdict"]].values.tolist() == [[1, 1, "tie"]] * 2


@pytest.mark.slow
def test_compare_same_source_hash_groups_seeds_across_versions():
    model = write_noisy_plugin()
    runs = [stcli.train(model, write_table(), seed=seed) for seed in (0, 1)]
    edit_record(runs[0], lambda record: record["versions"].update(stcli="0.0.1"))
    assert stcli.compare()["n"].tolist() == [2]
    for run in runs:
        edit_record(run, convert_to_format_1)
        edit_record(run, lambda record: record["versions"].pop("stcli_source"))
    assert stcli.compare()["n"].tolist() == [1, 1]


def test_compare_model_better_in_most_slots_is_not_worse():
    spiky = make_noise(1) / 100
    spiky[-1] = 15
    table = stcli.compare([score_errors("steady", make_noise(0)), score_errors("spiky", spiky)])
    assert table[["model", "verdict"]].values.tolist() == [["steady", "tie"], ["spiky", "tie"]]


@pytest.mark.slow
def test_compare_skill_uses_naive_model_or_given_baseline(cli):
    data = write_table()
    mean, naive, seasonal = (stcli.train(model, data) for model in ("HM", "Naive", "SeasonalNaive"))
    Path("naive.json").write_text(cli("evaluate", naive.id, "--json").out)
    for baseline, run in ((None, seasonal), ("naive", naive), (naive.id, naive), (naive, naive), ("naive.json", naive)):
        skill = stcli.compare(mean, baseline=baseline)["skill"][0]
        assert skill == pytest.approx(1 - mean.metrics["rmse"] / run.metrics["rmse"])


@pytest.mark.slow
def test_compare_events_with_series_tests_likelihood():
    data = write_lines([np.cumsum(np.diff(make_arrival_times(3000)) * np.repeat(np.tile([1, 20], 50), 30)[1:])])
    poisson = stcli.train("Poisson", data)
    hawkes = stcli.train("Hawkes", data, kernels=1)
    stcli.train("Naive", write_table())
    table = stcli.compare().query("data == 'events'")
    assert table[["model", "verdict"]].values.tolist() == [["Hawkes", "best"], ["Poisson", "worse"]]
    assert table["skill"][0] == pytest.approx(1 - np.exp(hawkes.metrics["mnll"] - poisson.metrics["mnll"]))


@pytest.mark.slow
def test_compare_mean_rank_covers_models_on_all_datasets(cli):
    for name, order in {"a.csv": "xyzw", "b.csv": "yzx"}.items():
        data = make_frame(make_traffic(seed=len(order)))
        for error, model in enumerate(order, 1):
            stcli.score_predictions(data + error, write_table(data.values, name), model=model)
    ranks = stcli.compare().groupby("model")["mean_rank"].first()
    assert ranks.dropna().to_dict() == {"x": 2, "y": 1.5, "z": 2.5}
    assert "Ranks by rmse on 2 tasks" in cli("compare").out


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["mase", "wql", "winkler"])
def test_compare_scaled_or_quantile_metric_matches_evaluate(metric):
    data = make_frame(make_traffic(days=200))
    runs = [stcli.train(model, data, target_length=2) for model in ("HM", "SeasonalNaive", "Naive")]
    mean, seasonal, _ = (run.evaluate(by="step") for run in runs)
    table = stcli.compare(metrics=metric, steps=2).set_index("model")
    assert table[metric]["HM"] == pytest.approx(mean["metrics"][metric])
    assert table[f"{metric}_step_2"]["HM"] == pytest.approx(mean["by"][1][metric])
    assert table["skill"]["HM"] == pytest.approx(1 - mean["metrics"][metric] / seasonal["metrics"][metric])
    assert table["verdict"]["Naive"] == "worse"


PUBLISHED = """
file: counts.csv
published:
  - {source: A paper, protocol: Targets above 0., task: {metric_threshold: 0}, scores: {rmse: {Naive: 12.5, Other: 9}}}
"""


@pytest.mark.parametrize(
    ("keys", "is_shown"),
    [({}, True), ({"test_ratio": 0.2}, False), ({"missing_value": 0}, False), ({"nodes": "s1"}, False)],
)
def test_compare_shows_published_scores_only_on_their_task(keys, is_shown, cli):
    write_table()
    Path("city.data.yml").write_text(PUBLISHED)
    stcli.train("Naive", "city.data.yml", keys)
    as_trained = cli("compare")
    rescored = cli("compare", "-p", "metric_threshold:0").out
    assert "A paper" not in as_trained.out
    assert ("-p metric_threshold:0" in as_trained.err) == is_shown
    assert [text in rescored for text in ("published_rmse", "A paper. Targets above 0.", "Other 9")] == [is_shown] * 3


@pytest.mark.parametrize(
    ("model", "keys", "is_shown"),
    [
        ("HM", {}, True),
        ("HM", {"trend_len": 4, "metric": "mae", "lr": 0.1}, True),
        ("HM", {"closeness_len": 6}, False),
        ("HM", {"model": "Naive"}, False),
        ("own/HM.model.yml", {}, False),
        ("noisy.py:Last", {}, True),
        ("noisy.py:Last", {"offset": 1}, False),
    ],
)
def test_compare_redefined_model_hides_published_score(model, keys, is_shown):
    write_table()
    write_noisy_plugin()
    Path("own").mkdir()
    Path("own/HM.model.yml").write_text("{model: HM, closeness_len: 3, period_len: 0, trend_len: 4}")
    Path("city.data.yml").write_text(PUBLISHED.replace("Naive: 12.5", "HM: 12.5, Last: 12.5"))
    stcli.train(model, "city.data.yml", keys, metric_threshold=0)
    assert stcli.compare()["published_rmse"].tolist() == [12.5 if is_shown else None]


@pytest.mark.slow
def test_builtin_published_scores_match_builtin_models_and_task():
    configs = [DataConfig.read(name, {}) for name in list_configs("data")]
    pairs = [(scores.to_dict(), config) for config in configs for scores in config.labels.published]
    assert len(pairs) >= 4
    for published, config in pairs:
        task = config.task.to_dict()
        ranking_keys = {key: task[key] for key in ("metric", "metric_threshold") if key in task}
        assert type(config.task)(**published["task"] | ranking_keys).to_dict() == task
        models = {model for scores in published["scores"].values() for model in scores}
        assert models - {"AttNHP"} <= {*list_builtin_models(config.kind)}


CORRUPTIONS = {
    "truncated record": lambda run: (run.path / "run.json").write_text('{"format_'),
    "no record": lambda run: (run.path / "run.json").unlink(),
    "a list": lambda run: (run.path / "run.json").write_text("[]"),
    "no metrics": lambda run: edit_record(run, lambda record: record.pop("metrics")),
    "text as a score": lambda run: edit_record(run, lambda record: record["metrics"].update(rmse="low")),
    "NaN as a score": lambda run: edit_record(run, lambda record: record["metrics"].update(rmse=np.nan)),
    "truncated losses": lambda run: (run.path / "test_statistics.npy").write_bytes(b"\x93NUMPY"),
    "no config": lambda run: edit_record(run, lambda record: record.update(config=None)),
    "no forecasts": lambda run: (run.path / "test_forecasts.npz").unlink(),
    "truncated forecasts": lambda run: (run.path / "test_forecasts.npz").write_bytes(b"PK"),
}


@pytest.mark.slow
@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_compare_damaged_run_is_skipped_with_warning(corruption, cli):
    data = write_table()
    stcli.train("Naive", data)
    damaged = stcli.train("HM", data)
    CORRUPTIONS[corruption](damaged)
    result = cli("compare", "--format", "json")
    assert result.code == 0
    assert [row["model"] for row in json.loads(result.out)] == ["Naive"]
    assert damaged.id in result.err


@pytest.mark.slow
def test_compare_run_without_stored_losses_gets_same_p_value():
    runs = [stcli.train(model, write_table()) for model in ("HM", "Naive")]
    expected = stcli.compare()["p_value"][1]
    (runs[0].path / "test_statistics.npy").unlink()
    edit_record(runs[0], convert_to_format_1)
    edit_record(runs[0], lambda record: record["targets"].pop("inputs"))
    shutil.move(runs[0].path, "runs/renamed")
    assert stcli.compare()["p_value"][1] == pytest.approx(expected)


@pytest.mark.slow
def test_compare_non_utf8_locale_prints_utf8():
    stcli.train("Naive", write_table(), name="莘庄")
    command = [Path(sys.executable).with_name("stcli"), "compare"]
    assert "莘庄".encode() in subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})


@pytest.mark.slow
def test_compare_imports_no_framework():
    for model in ("HM", "Naive"):
        stcli.train(model, write_table())
    code = "import sys; from stcli.cli.app import main; main(['compare']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"tensorflow", "xgboost", "matplotlib", "optuna", "dask"} & set(loaded) == set()
    assert "worse" in loaded or "tie" in loaded
