import io
import json
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from typer.main import get_command

from stcli.cli.app import app
from tests.samples import make_traffic, make_uctb_dict, write_pickle

TRAIN_HM = ("train", "-m", "HM", "-d", "demo_metro")
FIELDS = "run path model data task seed scored metrics validation parameters epochs ms_per_sample seconds peak_mb"


def run_python(code, *arguments):
    return subprocess.run([sys.executable, *code, *arguments], capture_output=True, text=True, check=True)


def test_train_logs_task_and_prints_scores_with_baseline(cli):
    result = cli(*TRAIN_HM, "-p", "MergeIndex:2")
    assert all(text in result.err for text in ("synthetic", "25 nodes", "120 minutes", "2024-04-15", "MergeIndex:2"))
    assert [line.split()[:2] for line in result.out.splitlines()[3:5]] == [["HM", "test"], ["Naive", "test"]]


@pytest.mark.slow
def test_evaluate_json_matches_train_json(cli):
    trained = json.loads(cli(*TRAIN_HM, "--json").out)
    evaluated = json.loads(cli("evaluate", "--json").out)
    assert all(evaluated["metrics"].pop(name) > 0 for name in ("wql", "winkler", "coverage"))
    assert {key: evaluated[key] for key in FIELDS.split()} == {key: trained[key] for key in FIELDS.split()}
    assert list(trained["metrics"]) == ["rmse", "mae", "mape", "smape", "wape", "mase", "bias"]
    validation = json.loads(cli("evaluate", "--json", "--split", "validation").out)["metrics"]
    assert validation == trained["validation"] | dict.fromkeys(("wql", "winkler", "coverage"))


@pytest.mark.slow
def test_predict_writes_same_table_in_every_format(cli):
    cli(*TRAIN_HM, "-p", "target_length:2")
    printed = pd.read_csv(io.StringIO(cli("predict").out))
    assert list(printed) == ["time", "node", "step", "forecast"]
    assert printed["time"].unique().tolist() == ["2024-07-08 06:00:00", "2024-07-08 07:00:00"]
    for name, read in (("f.csv", pd.read_csv), ("f.json", pd.read_json), ("new/f.parquet", pd.read_parquet)):
        assert cli("predict", "-o", name).out == ""
        assert read(name).astype(str).equals(printed.astype(str))


def test_predict_csv_keeps_node_id_as_text(cli):
    content = make_uctb_dict(make_traffic(node_count=2))
    content["Node"]["StationInfo"][0][0] = "=A1"
    content["Node"]["StationInfo"][1][0] = "007"
    cli("train", "-m", "Naive", "-d", write_pickle(content))
    assert [line.split(",")[1] for line in cli("predict").out.splitlines()] == ["node", "'=A1", "007"]


def test_compare_infers_format_from_output_suffix(cli):
    cli(*TRAIN_HM)
    assert cli("compare", "-o", "table.md").out == ""
    assert Path("table.md").read_text() == cli("compare", "--format", "markdown").out


def test_runs_directory_comes_from_option_or_environment(cli, monkeypatch):
    monkeypatch.setenv("STCLI_RUNS", "by_environment")
    cli(*TRAIN_HM)
    cli(*TRAIN_HM, "--runs-dir", "by_option")
    assert sorted(path.parts[0] for path in Path().glob("*/*/run.json")) == ["by_environment", "by_option"]


def test_list_describes_models_data_runs_and_keys(cli):
    def list_rows(*arguments):
        return json.loads(cli("list", *arguments, "--json").out)

    assert {(row["name"], row["kind"]) for row in list_rows("models")} >= {("HM", "series"), ("STMeta_v3", "series")}
    assert {row["name"]: row["status"] for row in list_rows("data")}["demo_metro"] == "generated"
    assert {row["key"]: row["default"] for row in list_rows("keys", "STMeta_v2")}["temporal_merge"] == "concat"
    assert list_rows("runs") == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((*TRAIN_HM, "-p", "MergeIndex:12"), "12 does not divide the 18 slots a day"),
        ((*TRAIN_HM, "-p", "grpah:Line"), "Did you mean graph?"),
        ((*TRAIN_HM, "-p", "trend_len:12"), "needs 84 days"),
        ((*TRAIN_HM, "-p", "metric_threshold:1e9"), "nothing to score"),
        ((*TRAIN_HM, "--seed", "-1"), "seed"),
        ((*TRAIN_HM, "--fast"), "--fast"),
        (("train", "-m", "HM", "-d", "absent/city.pkl"), "no data file"),
        (("evaluate",), "no runs"),
        (("compare",), "no finished runs"),
        (("predict", "-o", "f.xlsx"), ".parquet"),
        (("download",), "--all"),
        (("download", "metro_shangai"), "Did you mean metro_shanghai?"),
    ],
)
def test_main_bad_input_exits_2_with_cause(cli, arguments, cause):
    result = cli(*arguments)
    assert result.code == 2
    assert result.out == ""
    assert cause in result.err


def test_main_unexpected_error_shows_traceback_only_with_debug(cli, monkeypatch):
    monkeypatch.setattr("stcli.benchmarking.training.train", lambda *args, **kwargs: 1 / 0)
    result = cli(*TRAIN_HM)
    assert result.code == 1
    assert result.err.splitlines()[0] == "Error: ZeroDivisionError: division by zero"
    with pytest.raises(ZeroDivisionError):
        cli(*TRAIN_HM, "--debug")


@pytest.mark.slow
def test_train_network_piped_prints_no_framework_output():
    keys = "max_epoch:2,closeness_len:2,period_len:1,trend_len:0,graph:Line,data_range:0.2"
    result = run_python(["-m", "stcli"], "train", "-m", "STMeta_v1", "-d", "demo_metro", "-p", keys, "--json")
    assert json.loads(result.stdout)["epochs"] == 2
    first_words = [line.split()[0] for line in result.stderr.splitlines()]
    assert first_words == ["Overridden:", "STMeta_v1", "Slots:", "Graph", "Backend", "Epoch", "Epoch"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "forbidden_module"),
    [(["--help"], "numpy"), (["list", "models"], "numpy"), (["compare"], "keras"), (TRAIN_HM, "keras")],
)
def test_light_command_imports_no_heavy_module(cli, arguments, forbidden_module):
    cli(*TRAIN_HM)
    code = "import sys; from stcli.cli.app import main; assert main() == 0; print(*sys.modules)"
    assert not {forbidden_module, "tensorflow", "pandas"} & set(run_python(["-c", code], *arguments).stdout.split())


ROOT_COMMAND = get_command(app)
COMMAND_PATHS = [*ROOT_COMMAND.commands, *(f"list {name}" for name in ROOT_COMMAND.commands["list"].commands)]


@pytest.mark.parametrize("path", [[], ["list"]])
def test_help_at_80_columns_truncates_no_summary(path, cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    group = ROOT_COMMAND.commands["list"] if path else ROOT_COMMAND
    lines = cli(*path, "--help").out.splitlines()
    assert max(map(len, lines)) <= 80
    for name, command in group.commands.items():
        summary = command.help.partition(". ")[0].removesuffix(".")
        assert [name, f"{summary}."] in [line.split(maxsplit=1) for line in lines]


@pytest.mark.parametrize("path", COMMAND_PATHS)
def test_help_of_command_has_one_line_example_that_parses(path, cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    example = cli(*path.split(), "--help").out.partition("Example: ")[2].strip()
    assert example.startswith(f"stcli {path}")
    assert "\n" not in example
    command = ROOT_COMMAND
    arguments = shlex.split(example)[1:]
    while hasattr(command, "commands"):
        command = command.commands[arguments.pop(0)]
    command.make_context(path, arguments)  # raises on an unknown or missing option
