"""Run directories as released versions wrote them, beside their results. The fixtures are never regenerated."""

import json
import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest

import stcli
from stcli.runs.record import FORMAT_VERSION

RELEASED = Path(__file__).with_name("released")
DIRECTORIES = sorted(path.parent for path in RELEASED.glob("v*/*/run.json"))
ARCHIVES = sorted(RELEASED.glob("v*/*.tar.xz"))


def list_archived_runs():
    for archive in ARCHIVES:
        with tarfile.open(archive) as tar:
            names = [Path(name).parent.name for name in tar.getnames() if name.endswith("/run.json")]
        yield from (
            pytest.param(archive, name, id=f"{archive.parent.name}-{archive.name[:-7]}-{name}") for name in names
        )


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def assert_has_values(actual, expected):
    """Compare approximately. A mapping may have gained keys since the release."""
    assert ({key: actual[key] for key in expected} if isinstance(expected, dict) else actual) == pytest.approx(expected)


def test_every_format_version_has_an_archive():
    assert {archive.parent.name for archive in ARCHIVES} == {f"v{index + 1}" for index in range(FORMAT_VERSION)}


@pytest.mark.slow
@pytest.mark.parametrize(("archive", "name"), list(list_archived_runs()))
def test_archived_run_has_recorded_scores_history_and_forecast(archive, name):
    with tarfile.open(archive) as tar:
        tar.extractall(members=[entry for entry in tar if entry.name.startswith((f"./{name}/", f"./{name}.json"))])
    expected = json.loads(Path(f"{name}.json").read_text())
    files = read_files(Path(name))
    run = stcli.load_run(name, trust_code=True)
    if run.record.format_version == FORMAT_VERSION:  # a renamed field of the record would be dropped
        assert run.record.model_dump(mode="json", exclude_unset=True) == json.loads((run.path / "run.json").read_text())
    scores = run.evaluate(level=0)
    for field, value in expected["evaluate"].items():
        assert_has_values(scores[field], value)
    assert run.history.to_dict("records") == expected["history"]
    if "predict" in expected:
        rows = json.loads(run.predict().to_json(orient="records", date_format="iso"))
        assert [row.pop("forecast") for row in rows] == pytest.approx(
            [row.pop("forecast") for row in expected["predict"]], rel=1e-4
        )
        assert rows == expected["predict"]
    assert read_files(Path(name)) == files


@pytest.mark.parametrize("directory", DIRECTORIES, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_released_run_has_recorded_forecast_and_intervals(directory):
    run = stcli.load_run(shutil.copytree(directory, "moved"))
    expected = pd.read_csv(directory.with_suffix(".csv"), dtype=str)
    actual = run.predict()
    assert actual["forecast"].tolist() == pytest.approx(expected.pop("forecast").astype(float).tolist(), rel=1e-4)
    assert actual.drop(columns="forecast").to_csv(index=False) == expected.to_csv(index=False)
    assert_has_values(run.evaluate()["metrics"], json.loads((directory / "run.json").read_text())["metrics"])
    bounded = run.predict(split="test", level=90)
    assert (bounded["lower"] <= bounded["upper"]).all()
    assert len(stcli.compare("moved")) == 1


@pytest.mark.parametrize("command", [["predict"], ["evaluate"], ["train", "--resume"]])
@pytest.mark.parametrize("by_id", [False, True])
def test_run_with_newer_format_version_is_rejected(cli, command, by_id):
    record = json.loads((RELEASED / "v1/HM/run.json").read_text())
    directory = shutil.copytree(RELEASED / "v1/HM", Path("runs", record["run"]))
    (directory / "run.json").write_text(json.dumps(record | {"format_version": FORMAT_VERSION + 1}))
    result = cli(*command, record["run"] if by_id else directory)
    assert result.code == 2
    assert "format_version" in result.err.partition("Error: ")[2]
