"""No command overwrites a user's input, and each overwrites its own earlier output."""

import shutil
from pathlib import Path

import pytest

import stcli
from stcli.errors import InputError
from tests.samples import make_frame, make_traffic, write_noisy_plugin, write_table

BENCHMARK = ("benchmark", "-m", "HM", "--jobs", "1")


@pytest.fixture
def assert_rejected(cli):
    def read_files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    def assert_command_rejected(*arguments):
        before = read_files()
        result = cli(*arguments)
        assert result.code == 2
        assert "Cannot write to" in result.err or "Cannot save to" in result.err
        assert read_files() == before

    return assert_command_rejected


@pytest.mark.slow
def test_output_to_any_alias_of_training_data_is_rejected(assert_rejected):
    stcli.train("Naive", write_table())
    stcli.train("Naive", write_table(path="later.csv"))
    Path("directory").mkdir()
    Path("symbolic.csv").symlink_to("counts.csv")
    Path("hard.csv").hardlink_to("counts.csv")
    names = ["counts.csv", "directory/../counts.csv", "absent/../counts.csv", "symbolic.csv", "hard.csv"]
    for name in [*names, Path("counts.csv").absolute()]:
        for command in (["predict"], ["compare"], [*BENCHMARK, "-d", "later.csv"]):
            assert_rejected(*command, "-o", name)
    Path("link.png").symlink_to("counts.csv")
    assert_rejected("evaluate", "--plot", "link.png")
    assert_rejected("inspect", "-d", "later.csv", "--plot", "link.png")


@pytest.mark.slow
def test_output_to_command_input_is_rejected(assert_rejected, cli):
    stcli.train("Naive", write_table())
    write_table(path="new-1.csv")
    Path("off.csv").write_text("date\n2024-01-03\n")
    Path("scores.json").write_text(cli("evaluate", "--json").out)
    Path("city.data.yml").write_text("{file: new-*.csv, holidays: off.csv}")
    Path("s.suite.yml").write_text("{models: [HM], data: [city.data.yml]}")
    Path("link.png").symlink_to("new-1.csv")
    assert_rejected("predict", "--input", "new-*.csv", "-o", "new-1.csv")
    assert_rejected("predict", "--input", "new-1.csv", "-p", "holidays:off.csv", "-o", "off.csv")
    assert_rejected("compare", "--baseline", "scores.json", "-o", "scores.json")
    assert_rejected("evaluate", "--predictions", "new-1.csv", "-d", "counts.csv", "--plot", "link.png")
    assert_rejected("inspect", "-d", "city.data.yml", "--plot", "link.png")
    write_noisy_plugin()
    for output in ("new-1.csv", "off.csv", "city.data.yml", "s.suite.yml", "noisy.py", "runs"):
        assert_rejected("benchmark", "s.suite.yml", "-o", output)


@pytest.mark.slow
def test_output_to_glob_auxiliary_or_prediction_file_is_rejected(assert_rejected):
    Path("off.csv").write_text("date\n2024-01-03\n")
    write_table(path="part-1.csv")
    stcli.train("Naive", "part-*.csv", holidays="off.csv")
    stcli.score_predictions(write_table(path="theirs.csv"), "part-1.csv")
    shutil.copy("part-1.csv", "part-2.csv")
    for output in ("part-2.csv", "off.csv", "theirs.csv"):
        assert_rejected("predict", "-m", "Naive", "--split", "test", "-o", output)
        assert_rejected("compare", "-o", output)


@pytest.mark.slow
def test_output_to_run_file_is_rejected_after_move(assert_rejected):
    run = stcli.train("Naive", write_table())
    for name in ("run.json", "tail.json", "test_forecasts.npz", "model/state.npz"):
        assert_rejected("compare", "-o", run.path / name)
    Path("hard.json").hardlink_to(run.path / "history.json")
    assert_rejected("predict", "-o", "hard.json")
    shutil.move(run.path, "moved")
    for output in ("moved/run.json", "counts.csv"):
        assert_rejected("predict", "moved", "-o", output)
        assert_rejected("compare", "moved", "-o", output)


@pytest.mark.slow
def test_output_of_repeated_script_is_overwritten(cli):
    Path("data").mkdir()
    run = stcli.train("Naive", make_frame(make_traffic()))
    for day_count in (60, 61):
        write_table(make_traffic(days=day_count), "data/counts.csv")
        commands = [
            ["inspect", "-d", "data/counts.csv", "-p", f"missing_value:-{day_count}", "--save", "city.data.yml"],
            ["train", "-m", "HM", "-d", "city.data.yml"],
            ["predict", "-o", "run.json"],
            ["predict", "-o", run.path / "forecast.csv"],
            ["predict", "--split", "test", "-o", "back_test.csv"],
            ["evaluate", "--predictions", "back_test.csv", "-d", "city.data.yml"],
            ["compare", "-o", "table.csv"],
        ]
        for command in commands:
            result = cli(*command)
            assert result.code == 0, result.err
    assert "-61" in Path("city.data.yml").read_text()


def test_output_matching_run_glob_is_overwritten(cli):
    write_table()
    stcli.train("Naive", "*.csv")
    for _ in range(2):
        assert cli("predict", "-o", "tomorrow.csv").code == 0
        assert cli("compare", "-o", "table.csv").code == 0


@pytest.mark.parametrize("text", ["file: counts.csv\n", "file: counts.csv  # mine\n", "- [not yaml"])
def test_save_over_hand_written_yaml_is_rejected(text, assert_rejected):
    write_table()
    Path("own.yml").write_text(text)
    assert_rejected("inspect", "-d", "counts.csv", "--save", "own.yml")
    assert_rejected("tune", "-m", "HM", "-d", "counts.csv", "--save", "own.yml")
    assert not Path("runs").exists()


@pytest.mark.slow
def test_save_overwrites_saved_yaml_only_if_unedited():
    results = [stcli.inspect(write_table()), stcli.tune("HM", "counts.csv", trials=1, jobs=1)]
    for result, other in (results, results[::-1]):
        path = Path(f"{type(result).__name__}.yml")
        result.save(path)
        saved = path.read_text()
        path.write_text(saved, newline="\r\n")
        result.save(path)
        with pytest.raises(InputError, match="Cannot save"):
            other.save(path)
        for edited in (saved + "test_ratio: 0.3\n", "# A note\n" + saved):
            path.write_text(edited)
            with pytest.raises(InputError, match="Cannot save"):
                result.save(path)
            assert path.read_text() == edited


def test_save_accepts_identical_yaml_without_checksum(cli):
    command = ["inspect", "-d", write_table(), "--save", "city.data.yml"]
    cli(*command)
    saved = Path("city.data.yml").read_text()
    Path("city.data.yml").write_text(saved.partition("# Checksum")[0])
    assert cli(*command).code == 0
    assert Path("city.data.yml").read_text() == saved
