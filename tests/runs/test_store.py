"""Finding runs, and rejecting unfinished, damaged or newer records."""

from pathlib import Path

import pytest

import stcli
from stcli.errors import InputError
from stcli.files import read_json, write_json
from stcli.models.baselines import WindowMean
from stcli.runs.outputs import check_output_path
from stcli.runs.store import list_runs
from tests.samples import (
    make_frame,
    make_traffic,
    make_uctb_dict,
    write_pickle,
    write_table,
)


@pytest.fixture
def run():
    return stcli.train("SeasonalNaive", make_frame(make_traffic()), target_length=2)


def test_load_run_finds_by_id_prefix_name_directory_model_or_data():
    older = stcli.train("HM", "demo_metro", name="nightly")
    newer = stcli.train("Naive", write_pickle(make_uctb_dict(make_traffic())), name="nightly")
    assert {stcli.load_run(reference).id for reference in (older.id, older.id[:-1], older.path)} == {older.id}
    assert stcli.load_run(model="hm.model.yml").id == stcli.load_run("nightly", data="DEMO_metro").id == older.id
    assert stcli.load_run().id == stcli.load_run("nightly").id == stcli.load_run(data="city.pkl").id == newer.id
    for reference, pattern in (("2", "Several runs"), ("weekly", "no run"), ("", "no run")):
        with pytest.raises(InputError, match=pattern):
            stcli.load_run(reference)


def test_commands_latest_run_interrupted_do_not_use_older_run(run, cli, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(WindowMean, "save", raise_interrupt)
    assert cli("train", "-m", "HM", "-d", "demo_metro").code == 130
    for command in ("evaluate", "predict"):
        result = cli(command)
        assert (result.code, result.out) == (2, "")
        assert "interrupted" in result.err
    assert stcli.compare()["run"].tolist() == [run.id]


def test_load_run_rejects_newer_format_and_skips_damaged_record(run, caplog):
    write_json(Path("newer/run.json"), read_json(run.path / "run.json") | {"format_version": 99})
    with pytest.raises(InputError, match="format_version 99"):
        stcli.load_run("newer")
    write_json(Path("runs/damaged/run.json"), [])
    assert stcli.load_run().id == run.id
    assert "damaged" in caplog.text


def assert_damaged(run, field):
    with pytest.raises(InputError, match=rf"run\.json is missing or damaged: .*{field}"):
        stcli.load_run(run.id)
    assert list_runs(None) == []


@pytest.mark.parametrize(
    "field",
    [
        "format_version",
        "run",
        "created",
        "status",
        "name",
        "model",
        "data",
        "kind",
        "seed",
        "config",
        "request",
        "metrics",
        "targets",
    ],
)
def test_load_run_missing_field_reports_damaged_record(run, field):
    record = read_json(run.path / "run.json")
    del record[field]
    write_json(run.path / "run.json", record)
    assert_damaged(run, field)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("run", 1),
        ("created", None),
        ("status", "done"),
        ("kind", "grid"),
        ("seed", "first"),
        ("config", []),
        ("request", {"model": "HM"}),
        ("metrics", {"rmse": "low"}),
        ("dependencies", {"modules": 1}),
    ],
)
def test_load_run_mistyped_field_reports_damaged_record(run, field, value):
    write_json(run.path / "run.json", read_json(run.path / "run.json") | {field: value})
    assert_damaged(run, field)


@pytest.mark.parametrize(
    ("format_version", "field"), [(2, "format_version"), (2, "model"), (1, "model"), (99, "model")]
)
def test_check_output_path_damaged_record_still_protects_data(format_version, field):
    path = stcli.train("Naive", write_table()).path / "run.json"
    record = read_json(path) | {"format_version": format_version}
    del record[field], record["request"]
    write_json(path, record)
    with pytest.raises(InputError, match=r"counts\.csv"):
        check_output_path(Path("counts.csv"), [], None)
