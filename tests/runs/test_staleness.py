"""An edit makes a run stale if, and only if, it can change the run's result."""

import shutil
from pathlib import Path

import pytest

import stcli
from stcli.benchmarking.suite import check_suite_run_is_current
from stcli.errors import InputError
from stcli.files import read_json, write_json, write_text
from stcli.runs.staleness import check_run_is_current
from tests.samples import (
    make_arrival_times,
    make_frame,
    make_traffic,
    write_lines,
    write_plugin,
    write_table,
)

MODEL = "model: HM\ntrend_len: 2\n"
DATA = "file: counts.csv\n"
BOOSTING = "model: STBoost\nn_estimators: 2\n"
AUXILIARY_FILES = {
    "holidays": "date\n2024-01-15\n",
    "nodes_file": "id,lat,lng\n" + "".join(f"s{node},1.1{node},5\n" for node in range(5)),
    "graph_file": "from,to\ns0,s1\ns2,s3\n",
    "covariates_file": make_frame(make_traffic(days=60, node_count=1, seed=4)).rename(columns={"s0": "rain"}).to_csv(),
}
EDITED_AUXILIARY_FILES = {
    "holidays": "date\n2024-01-16\n",
    "nodes_file": AUXILIARY_FILES["nodes_file"].replace("1.10", "1.17"),
    "graph_file": "from,to\ns0,s4\ns2,s3\n",
    "covariates_file": make_frame(make_traffic(days=60, node_count=1, seed=5)).rename(columns={"s0": "rain"}).to_csv(),
}


def write_files(files):
    for path, text in files.items():
        write_text(Path(path), text)


def train_from_yamls(model=MODEL, data=DATA, **overrides):
    write_table()
    write_files({"m.model.yml": model, "d.data.yml": data})
    run = stcli.train("m.model.yml", "d.data.yml", overrides)
    check_run_is_current(run)
    return run


def train_with_auxiliary_files(model=BOOSTING):
    write_files({f"{key}.csv": text for key, text in AUXILIARY_FILES.items()})
    return train_from_yamls(model, DATA + "".join(f"{key}: {key}.csv\n" for key in AUXILIARY_FILES))


def convert_to_format_1(run):
    """Rewrite the record of `run` as format 1 without a request, and load it."""
    record = read_json(run.path / "run.json")
    del record["request"], record["dependencies"]
    del record["config"]["predictions"], record["config"]["predictions_file"]
    write_json(run.path / "run.json", record | {"format_version": 1})
    return stcli.load_run(run.path)


def is_stale(run, check=check_run_is_current):
    """Check `run` from another working directory."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(run.path)
        try:
            check(run)
        except InputError as error:
            assert "is stale" in str(error)
            return True
    return False


def assert_staleness(run, path, is_stale_by_text, check=check_run_is_current):
    """Write each text of `is_stale_by_text` to `path`, and compare whether `run` is stale."""
    actual = {}
    for text in is_stale_by_text:
        write_files({path: text})
        actual[text] = is_stale(run, check)
    assert actual == is_stale_by_text


@pytest.mark.slow
def test_gates_after_model_yaml_edit_exit_2(cli):
    train_from_yamls()
    Path("scores.json").write_text(cli("evaluate", "--json").out)
    gates = [
        ["evaluate", "--fail-above", "rmse:1000"],
        ["compare", "--baseline", "scores.json", "--fail-if-worse", "0"],
    ]
    assert [cli(*gate).code for gate in gates] == [0, 0]
    write_files({"m.model.yml": "model: HM\ntrend_len: 3"})
    results = [cli(*gate) for gate in gates]
    assert [(result.code, "trend_len" in result.err) for result in results] == [(2, True)] * 2


@pytest.mark.slow
def test_model_yaml_edit_is_stale_if_used_value_changes():
    is_stale_by_text = {
        "# A comment\nTrend Len: '2'\ndescription: New\nmodel: hm": False,
        MODEL + "closeness_len: 6\ntest_ratio: 0.10": False,
        MODEL + "lr: 0.5\nsearch: {trend_len: [1, 2]}": False,
        "model: HM\ntrend_len: 3": True,
        "model: HM": True,
        "model: Naive\ntrend_len: 2": True,
        MODEL + "target_length: 2": True,
        MODEL + "trend_lenn: 3": True,
        "model: [": True,
    }
    assert_staleness(train_from_yamls(), "m.model.yml", is_stale_by_text)


@pytest.mark.slow
def test_data_yaml_edit_is_stale_if_task_changes():
    run = train_from_yamls()
    shutil.copy("counts.csv", "copy.csv")
    write_table(make_traffic(days=60, seed=1), "other.csv")
    is_stale_by_text = {
        "file: ./copy.csv  # the same values": False,
        DATA + "description: New\nMergeIndex: 1\nMergeWay: max\nmissing_value: -1": False,
        DATA + "graph: Distance\nholidays: DE\ntrend_len: 1": False,
        "file: other.csv": True,
        "file: missing.csv": True,
        "source: demo_metro": True,
        DATA + "validate_ratio: 0.2": True,
        DATA + "metric_threshold: 30": True,
        DATA + "nodes: [s1]": True,
    }
    assert_staleness(run, "d.data.yml", is_stale_by_text)


@pytest.mark.slow
def test_overridden_key_edit_is_current():
    assert_staleness(train_from_yamls(trend_len=1), "m.model.yml", {"model: HM\ntrend_len: 3": False})


@pytest.mark.slow
def test_restated_default_is_stale_only_if_it_was_adapted():
    run = train_from_yamls("model: HM", DATA + "data_range: [0, 21]")
    is_stale_by_text = {f"model: HM\ntrend_len: {length}": length != run.settings["trend_len"] for length in (2, 4)}
    assert_staleness(run, "m.model.yml", is_stale_by_text)
    assert sorted(is_stale_by_text.values()) == [False, True]


@pytest.mark.slow
def test_threshold_edit_of_unused_graph_is_current():
    is_stale_by_text = {BOOSTING + "threshold_neighbour: 2": False, BOOSTING + "threshold_correlation: 0.5": True}
    assert_staleness(train_from_yamls(BOOSTING), "m.model.yml", is_stale_by_text)


@pytest.mark.slow
def test_member_yaml_edit_is_stale_if_used_value_changes():
    write_files({"a.model.yml": MODEL})
    run = train_from_yamls("model: Ensemble\nmembers: [a.model.yml, Naive]")
    assert_staleness(run, "a.model.yml", {"model: HM\ntrend_len: 1": True, MODEL + "period_len: 7": False})
    Path("a.model.yml").unlink()
    is_stale_by_text = {f"model: Ensemble\nmembers: [a.model.yml, {name}]": name != "naive" for name in ("naive", "HM")}
    assert_staleness(run, "m.model.yml", is_stale_by_text)


def test_yaml_shadowing_builtin_is_compared():
    run = stcli.train("SeasonalNaive", "demo_metro")
    is_stale_by_text = {f"model: SeasonalNaive\nseason: {season}": season == "day" for season in ("week", "day")}
    assert_staleness(run, "model_configs/SeasonalNaive.model.yml", is_stale_by_text)


@pytest.mark.slow
def test_auxiliary_file_edit_is_stale_if_values_change():
    run = train_with_auxiliary_files()
    for key, text in AUXILIARY_FILES.items():
        assert_staleness(run, f"{key}.csv", {EDITED_AUXILIARY_FILES[key]: True, text.replace("\n", "\r\n"): False})


@pytest.mark.slow
def test_auxiliary_file_edit_is_current_if_model_reads_none():
    run = train_with_auxiliary_files(MODEL)
    write_files({f"{key}.csv": text for key, text in EDITED_AUXILIARY_FILES.items()})
    assert not is_stale(run)
    assert stcli.train("m.model.yml", "d.data.yml").metrics == run.metrics


@pytest.mark.slow
def test_deleted_file_is_current_and_hides_no_edit():
    run = train_with_auxiliary_files()
    for path in ("nodes_file.csv", "covariates_file.csv", "counts.csv", "d.data.yml"):
        Path(path).unlink()
        assert_staleness(
            run, "holidays.csv", {EDITED_AUXILIARY_FILES["holidays"]: True, AUXILIARY_FILES["holidays"]: False}
        )
        assert_staleness(run, "m.model.yml", {BOOSTING + "max_depth: 2": True, BOOSTING + "max_depth: 8": False})
    Path("m.model.yml").unlink()
    assert not is_stale(run)


@pytest.mark.slow
def test_new_file_matching_glob_is_stale():
    table = make_frame(make_traffic(days=60))
    table[:200].to_csv("part1.csv")
    run = train_from_yamls(data="file: part*.csv")
    table[200:].to_csv("part2.csv")
    assert is_stale(run)


@pytest.mark.slow
def test_relative_override_paths_refer_to_training_directory():
    write_files({"days.csv": AUXILIARY_FILES["holidays"]})
    run = stcli.train("STBoost", "demo_metro", file=write_table(), holidays="days.csv", n_estimators=2)
    assert_staleness(run, "days.csv", {AUXILIARY_FILES["holidays"]: False, EDITED_AUXILIARY_FILES["holidays"]: True})


def test_yaml_is_compared_after_training_directory_is_deleted(monkeypatch, tmp_path):
    write_files({"m.model.yml": MODEL})
    Path("build").mkdir()
    monkeypatch.chdir("build")
    run = stcli.train("../m.model.yml", "demo_metro", runs_dir="../runs")
    monkeypatch.chdir(tmp_path)
    Path("build").rmdir()
    assert_staleness(run, "m.model.yml", {MODEL: False, "model: HM": True})


def test_model_yaml_is_compared_for_run_on_frame():
    write_files({"m.model.yml": MODEL})
    run = stcli.train("m.model.yml", make_frame(make_traffic(days=60)))
    assert_staleness(run, "m.model.yml", {MODEL + "period_len: 7": False, MODEL + "period_len: 1": True})


def test_event_data_yaml_edit_is_stale_if_split_changes():
    data = f"file: {write_lines([make_arrival_times()])}\n"
    run = train_from_yamls("model: Poisson", data)
    assert_staleness(run, "d.data.yml", {data + "test_ratio: 0.2": False, data + "test_ratio: 0.3": True})


@pytest.mark.slow
def test_custom_graph_edit_is_stale_if_code_changes():
    source = "import numpy as np\ndef Chain(series):\n    return np.eye(len(series.nodes), k=1)\n"
    write_files({"graph.py": source, "other.py": source.replace("k=1", "k=2")})
    model = BOOSTING + "graph: Chain\ncustom_graphs: graph.py:Chain"
    run = train_from_yamls(model)
    assert_staleness(run, "graph.py", {source.replace("k=1", "k=2"): True, f"# A comment\n{source}": False})
    assert_staleness(run, "m.model.yml", {model.replace("graph.py", "other.py"): True})


@pytest.mark.slow
@pytest.mark.parametrize("is_trusted", [True, False])
def test_plugin_yaml_edit_executes_no_untrusted_code(is_trusted, tmp_path):
    write_plugin()
    marker = tmp_path / "imported"
    source = f"open({str(marker)!r}, 'w').close()" + Path("mine.py").read_text()
    write_files({"mine.py": source, "other.py": source + "A = 1"})
    run = train_from_yamls("model: mine.py:Last")
    write_files({"mine.py": f"{source}# The loaded module does not have this comment."})
    marker.unlink()
    is_stale_by_text = {"model: other.py:Last": True, "model: mine.py:Other": True, "model: HM": True}
    assert_staleness(run, "m.model.yml", is_stale_by_text)
    assert not marker.exists()
    if not is_trusted:
        shutil.rmtree("cache")
    is_stale_by_text = {
        f"model: mine.py:Last\n{line}": line == "offset: 1" for line in ("offset: 0.0", "lr: 1", "offset: 1")
    }
    assert_staleness(run, "m.model.yml", is_stale_by_text)
    assert marker.exists() == is_trusted


@pytest.mark.slow
def test_benchmark_run_is_compared_with_model_yaml_and_suite():
    write_table()
    suite = "data: counts.csv\nmodels: [{model: m.model.yml, set: {period_len: 1}}]\n"
    write_files({"m.model.yml": MODEL, "s.suite.yml": suite})
    stcli.benchmark("s.suite.yml", closeness_len=2)
    run = stcli.load_run()
    assert_staleness(run, "m.model.yml", {"model: HM": True, MODEL: False})
    is_stale_by_text = {
        suite + "seeds: 3\nset: {closeness_len: 4, test_ratio: 0.1}": False,
        suite.replace("set: {period_len: 1}", "vary: {period_len: [2, 01, 3]}"): False,
        suite.replace("period_len: 1", "period_len: 2"): True,
        suite + "set: {test_ratio: 0.2}": True,
    }
    assert_staleness(run, "s.suite.yml", is_stale_by_text, check_suite_run_is_current)
    Path("s.suite.yml").unlink()
    assert not is_stale(run, check_suite_run_is_current)


@pytest.mark.slow
def test_format_1_record_is_compared_with_data_files():
    run = convert_to_format_1(train_with_auxiliary_files())
    assert_staleness(
        run, "holidays.csv", {EDITED_AUXILIARY_FILES["holidays"]: True, AUXILIARY_FILES["holidays"]: False}
    )
    Path("nodes_file.csv").unlink()
    assert not is_stale(run)
    write_table(make_traffic(days=60, seed=1))
    assert is_stale(run)


@pytest.mark.slow
def test_format_1_ensemble_whose_member_has_other_metric_is_current():
    write_files({"a.model.yml": BOOSTING + "metric: mae"})
    run = train_from_yamls("model: Ensemble\nmembers: [a.model.yml, Naive]")
    assert run.settings["metric"] != run.settings["a.metric"]
    assert not is_stale(convert_to_format_1(run))


@pytest.mark.parametrize("model", ["HM", "Ensemble", "STBoost", "Hawkes"])
def test_released_run_on_frame_is_current(model):
    assert not is_stale(stcli.load_run(Path(__file__).parents[1] / "released/v1" / model))
