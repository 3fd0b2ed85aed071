"""Plug-in models and graphs: references, entry points, trust and errors."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import stcli
from stcli.errors import InputError
from stcli.files import read_arrays, read_json, write_json
from tests.samples import make_frame, make_traffic, write_plugin

EXAMPLES = Path(__file__).parents[1] / "examples"
LSTM_MODEL = f"{EXAMPLES}/my_lstm.py:MyLSTM"
RHYTHM_GRAPH = f"{EXAMPLES}/my_graph.py:Rhythm"
FAST_SETTINGS = {"max_epoch": 1, "closeness_len": 2, "period_len": 0, "trend_len": 0, "data_range": 0.3}


@pytest.fixture
def uninstall_distribution(tmp_path, monkeypatch):
    """Install a distribution with a model and a graph as entry points, and yield a function that uninstalls it."""
    write_plugin(path="site/their_package.py")
    with Path("site/their_package.py").open("a") as file:
        file.write("\ndef chain(series):\n    return np.eye(len(series.nodes), k=1)\n")
    dist_info = tmp_path / "site" / "theirs-1.dist-info"
    dist_info.mkdir()
    (dist_info / "METADATA").write_text("Name: theirs\nVersion: 1\n")
    entry_points = "[stcli.models]\nTheirs = their_package:Last\n[stcli.graphs]\nChain = their_package:chain\n"
    (dist_info / "entry_points.txt").write_text(entry_points)
    monkeypatch.syspath_prepend(tmp_path / "site")
    yield lambda: shutil.rmtree(dist_info)
    sys.modules.pop("their_package", None)


@pytest.mark.slow
def test_example_network_is_trained_stored_and_compared(cli):
    config_path = EXAMPLES / "MyLSTM.model.yml"
    summary = json.loads(cli("train", "-m", config_path, "-d", "demo_metro", "-p", "units:8,max_epoch:2", "--json").out)
    assert (summary["model"], summary["parameters"]) == ("MyLSTM", 4 * 8 * (1 + 8 + 1) + 9)
    assert summary["metrics"]["rmse"] < summary["baselines"]["SeasonalNaive"]["rmse"]
    assert len(cli("predict", "--level", 90).out.splitlines()) == 1 + 25
    cli("train", "-m", "Naive", "-d", "demo_metro")
    assert stcli.compare()["model"].tolist() == ["MyLSTM", "Naive"]
    assert "Width of the state" in cli("list", "keys", config_path).out


@pytest.mark.slow
def test_example_network_passes_checks():
    assert not any(stcli.check(LSTM_MODEL).values())


@pytest.mark.slow
def test_example_graph_is_selected_by_name_and_stored_in_run():
    shutil.copy(EXAMPLES / "my_graph.py", "graph.py")
    run = stcli.train(
        "STMeta_v1", "demo_metro", FAST_SETTINGS, custom_graphs="graph.py:Rhythm", graph="Distance-rhythm"
    )
    graphs = read_arrays(run.path / "model" / "graphs.npz")
    assert list(graphs) == ["Distance", "Rhythm"]
    assert graphs["Rhythm"].sum(1).min() == 3
    Path("graph.py").unlink()
    assert len(stcli.load_run().predict()) == 25


def test_graph_function_receives_copy_of_training_data():
    Path("g.py").write_text("def Spy(series):\n    series.values[:] = 0\n    return [[0, len(series) == 108], [0, 0]]")
    data = stcli.load_data(make_frame(make_traffic(node_count=2)), trend_len=0, custom_graphs="g.py:Spy", graph="Spy")
    assert data.graphs["Spy"].tolist() == [[False, True], [False, False]]
    assert data.series.values.all()


@pytest.mark.slow
def test_plugin_paths_in_yaml_are_relative_to_yaml():
    write_plugin(path="models/mine.py")
    shutil.copy(EXAMPLES / "my_graph.py", "models/my-graph.py")
    Path("models/a.yml").write_text("model: mine.py:Last\noffset: 1000")
    Path("models/b.yml").write_text("model: Ensemble\nmembers: [a.yml, mine.py:Last, Naive]")
    Path("models/c.yml").write_text("source: demo_metro\ncustom_graphs: [my-graph.py:Rhythm]\ngraph: Rhythm")
    assert stcli.train("models/b.yml", "demo_metro").record.fitted["weights"]["a"] < 0.01
    assert len(stcli.load_run().predict()) == 25
    assert list(stcli.load_data("models/c.yml").graphs) == ["Rhythm"]


@pytest.mark.slow
def test_entry_points_are_selected_by_name(cli, uninstall_distribution):
    assert "Theirs" in cli("list", "models").out
    forecast = stcli.train("Theirs", "demo_metro").predict()["forecast"]
    assert forecast.tolist() == stcli.train("Naive", "demo_metro").predict()["forecast"].tolist()
    run = stcli.train("STBoost", "demo_metro", graph="chain", n_estimators=2)
    assert list(run.config.code) == ["Chain"]
    uninstall_distribution()
    assert cli("predict").code == 0
    assert "model:Theirs is not known" in cli("predict", "-m", "Theirs").err


def test_load_run_selects_by_plugin_reference():
    run = stcli.train(write_plugin(), "demo_metro")
    assert stcli.load_run(model="mine.py:Last").id == stcli.load_run(model="last").id == run.id


def test_list_models_executes_no_plugin(cli):
    Path("model_configs").mkdir()
    Path("model_configs/mine.py").write_text("open('it ran', 'w')")
    Path("model_configs/Mine.model.yml").write_text("model: mine.py:Last")
    assert "Mine" in cli("list", "models").out
    assert not Path("it ran").exists()


@pytest.mark.slow
@pytest.mark.parametrize("change", ["deleted", "edited", "another user", "record names stored copy"])
def test_untrusted_plugin_executes_only_with_trust_code(cli, monkeypatch, change):
    run = stcli.train(write_plugin(), "demo_metro")
    expected = cli("predict").out
    (stored_copy,) = (run.path / "code").iterdir()
    if change == "deleted":
        Path("mine.py").unlink()
    elif change == "edited":
        write_plugin("2 * last")
    elif change == "another user":
        monkeypatch.setenv("STCLI_CACHE", "other_cache")
    else:
        record = read_json(run.path / "run.json")
        reference = f"{stored_copy}:Last"
        record["config"] |= {"model": reference, "code": {reference: run.config.code[run.config.model]}}
        write_json(run.path / "run.json", record)
    Path("it ran").unlink()

    for command in (["evaluate"], ["compare"], ["predict", "--split", "test"]):
        assert cli(*command).code == 0
    result = cli("predict")
    assert result.code == 2
    assert "--trust-code" in result.err
    assert not Path("it ran").exists()
    assert cli("predict", "--trust-code").out == expected


@pytest.mark.slow
def test_lazy_validation_fit_executes_no_graph_function_from_record(cli):
    run = stcli.train("ARIMA", make_frame(make_traffic()), order=[1, 0, 0])
    (run.path / "graph.py").write_text("open('it ran', 'w')")
    record = read_json(run.path / "run.json")
    settings = {"custom_graphs": [f"{run.path}/graph.py:G"], "graph": "G"}
    record["config"] |= {"model": "STBoost", "settings": settings}
    write_json(run.path / "run.json", record)
    result = cli("evaluate", "--split", "validation")
    assert result.code == 2
    assert not Path("it ran").exists()
    assert "G is neither" in result.err


def test_predict_imports_no_module_named_in_record(cli):
    run = stcli.train("Naive", "demo_metro")
    record = read_json(run.path / "run.json")
    record["config"]["model"] = "this:s"
    write_json(run.path / "run.json", record)
    assert cli("predict").code == 2
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    ("source", "model", "overrides", "pattern"),
    [
        ("", "absent.py:A", {}, "no file at absent.py"),
        ("", "mine.py", {}, "mine.py:MyNetwork"),
        ("Mine = 1", "mine.py:Mien", {}, "defines no Mien. Did you mean Mine?"),
        ("Mine = 1", "mine.py:Mine", {}, "subclass of stcli.Network, stcli.Forecaster"),
        ("\n1 / 0", "mine.py:Mine", {}, "failed at line 2: ZeroDivisionError"),
        ("def", "mine.py:Mine", {}, "SyntaxError"),
        pytest.param("", LSTM_MODEL, {"unit": 3}, "Did you mean units?", marks=pytest.mark.slow),
        pytest.param("", LSTM_MODEL, {"units": 0}, "units:0 .* is not valid", marks=pytest.mark.slow),
        pytest.param(
            "import stcli\nclass A(stcli.Network):\n def call(self, b): return b.closeness",
            "mine.py:A",
            {},
            r"\(8, 1, 25, 1\).*\(8, 6",
            marks=pytest.mark.slow,
        ),
        ("", "DCRNN", {"custom_graphs": RHYTHM_GRAPH, "graph": "Rythm"}, "Did you mean Rhythm?"),
        ("", "DCRNN", {"custom_graphs": "mine.py:distance"}, "a unique name"),
        ("", "DCRNN", {"custom_graphs": "mine.py"}, "name a function too"),
        ("def G(series): return [1]", "DCRNN", {"custom_graphs": "mine.py:G", "graph": "G"}, r"shape \(25, 25\)"),
    ],
)
def test_train_with_invalid_plugin_raises(source, model, overrides, pattern):
    Path("mine.py").write_text(source)
    with pytest.raises(InputError, match=pattern):
        stcli.train(model, "demo_metro", overrides)


def test_train_with_broadcastable_forecast_shape_fails(cli):
    result = cli("train", "-m", write_plugin("last[:, :1]"), "-d", "demo_metro")
    assert result.code == 1
    assert "(origin, step, node, channel)" in result.err


@pytest.mark.slow
def test_network_regularizer_is_added_to_loss():
    source = (EXAMPLES / "my_lstm.py").read_text()
    source = source.replace("channels)", "channels, kernel_regularizer=keras.regularizers.L2(50))")
    Path("regularized.py").write_text(source)
    assert stcli.train("regularized.py:MyLSTM", "demo_metro", FAST_SETTINGS).history["loss"][0] > 5
