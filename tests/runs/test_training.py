"""Resuming an interrupted run."""

import json
import logging
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stcli
from stcli.errors import InputError
from stcli.files import write_text
from stcli.models.local.trees import NodeTrees
from stcli.runs.staleness import check_run_is_current
from stcli.runs.store import list_runs, lock_run_directory
from tests.samples import (
    make_arrival_times,
    make_frame,
    make_traffic,
    write_plugin,
    write_table,
)

SMALL_NETWORK = {"max_epoch": 3, "period_len": 1, "trend_len": 0, "num_layer": 1}


def make_interrupter(label, fraction, fit_number=1):
    """Return a progress callback that interrupts the `fit_number`th fit with `label` at `fraction` of its total."""
    done_by_fit = []

    def report_progress(current_label, done, total):
        if current_label.startswith(label):
            if not done_by_fit or done < done_by_fit[-1]:
                done_by_fit.append(done)
            done_by_fit[-1] = done
            if len(done_by_fit) == fit_number and done >= fraction * total:
                raise KeyboardInterrupt

    return report_progress


def train_until_interrupt(model, data, progress=None, **keys):
    """Return the directory of an interrupted run with the name `partial`."""
    with pytest.raises(KeyboardInterrupt):
        stcli.train(model, data, progress=progress or make_interrupter("Fitting", 0.5), name="partial", **keys)
    latest = list_runs(None)[-1]
    assert latest["status"] == "interrupted"
    return Path(latest["path"]).resolve()


def write_interruptible_plugin(forecast="last"):
    """Write mine.py, with a `fit` that reports progress. Return its source."""
    write_plugin(forecast)
    source = Path("mine.py").read_text().replace("return FitReport()", "progress('Fitting', 1, 1); return FitReport()")
    Path("mine.py").write_text(source)
    return source


def assert_runs_equal(resumed, uninterrupted):
    assert (resumed.metrics, resumed.validation) == (uninterrupted.metrics, uninterrupted.validation)
    assert resumed.config == uninterrupted.config
    pd.testing.assert_frame_equal(resumed.predict(), uninterrupted.predict(), check_exact=True)
    histories = (run.history.drop(columns="seconds", errors="ignore") for run in (resumed, uninterrupted))
    pd.testing.assert_frame_equal(*histories, check_exact=True)
    files = ({path.relative_to(run.path) for path in run.path.rglob("*")} for run in (resumed, uninterrupted))
    assert next(files) == next(files)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "keys", "fit_number", "resumed_epochs"),
    [
        ("STID", SMALL_NETWORK, 1, [1]),  # with dropout, scale augmentation and averaged weights
        ("Ensemble", SMALL_NETWORK | {"members": ["XGBoost", "STID"], "n_estimators": 3, "refit": True}, 2, [3]),
        ("NeuralHazard", {"max_epoch": 3, "time_step": [2, 3], "size_rnn": 4, "size_nn": 4}, 2, [3, 1]),
    ],
)
def test_resume_network_equals_uninterrupted_run(model, keys, fit_number, resumed_epochs, caplog):
    data = (
        pd.DataFrame({"time": make_arrival_times()}) if model == "NeuralHazard" else make_frame(make_traffic(days=40))
    )
    train_until_interrupt(model, data, make_interrupter("Training", 0.5, fit_number), seed=3, **keys)
    with caplog.at_level(logging.INFO, "stcli"):
        resumed = stcli.resume("partial", data)
    logged_epochs = list(map(int, re.findall(r"after epoch (\d+)\.", caplog.text)))
    assert logged_epochs[: len(resumed_epochs)] == resumed_epochs
    assert_runs_equal(resumed, stcli.train(model, data, seed=3, **keys))


@pytest.mark.slow
def test_resume_skips_finished_and_failed_nodes(monkeypatch):
    values = make_traffic(days=60, node_count=6)
    values[:-10, 0] = np.nan
    uninterrupted = stcli.train("XGBoost", write_table(values), n_estimators=3)
    train_until_interrupt("XGBoost", "counts.csv", n_estimators=3)
    calls = []
    fit_node = NodeTrees.fit_node
    monkeypatch.setattr(NodeTrees, "fit_node", lambda *arguments: calls.append(1) or fit_node(*arguments))
    resumed = stcli.resume("partial")
    assert len(calls) == 3
    assert resumed.record.failed_nodes == uninterrupted.record.failed_nodes == {"s0": "no observed training value"}
    assert_runs_equal(resumed, uninterrupted)


@pytest.mark.slow
def test_resume_ensemble_members_and_refit_have_separate_checkpoints():
    for depth in (1, 4):
        Path(f"depth{depth}.model.yml").write_text(f"model: XGBoost\nn_estimators: 3\nmax_depth: {depth}")
    keys = {"members": ["depth1.model.yml", "depth4.model.yml"], "refit": True}
    fit_count = 6  # for each member: the back-test's fit, the validation fit and the refit
    path = write_table()
    run_directory = train_until_interrupt("Ensemble", path, make_interrupter("Fitting", 0.5, fit_count), **keys)
    checkpoints = {file.parent for file in (run_directory / "checkpoint").rglob("*.npz")}
    assert len(checkpoints) == fit_count
    assert sum("depth1" in checkpoint.parts for checkpoint in checkpoints) == fit_count // 2
    assert_runs_equal(stcli.resume("partial"), stcli.train("Ensemble", path, **keys))


@pytest.mark.slow
def test_resume_logged_command_is_idempotent_in_any_directory(cli, monkeypatch, caplog):
    Path("days.csv").write_text("date\n2024-01-15\n")
    with caplog.at_level(logging.INFO, "stcli"):
        run_directory = train_until_interrupt(
            "XGBoost", write_table(), holidays="days.csv", nodes=np.array(["s1", "s2", "s3"])
        )
    assert caplog.messages[-1].endswith(f": stcli train --resume {run_directory}")
    assert f"Try: stcli train --resume {run_directory}" in cli("predict").err
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    first, second = (cli("train", "--resume", run_directory, "--json") for _ in range(2))
    assert (first.code, second.code, second.out) == (0, 0, first.out)
    assert json.loads(first.out)["run"] == run_directory.name
    assert "finished already" in second.err


@pytest.mark.slow
def test_resume_keeps_plugin_key_that_is_also_a_label():
    source = write_interruptible_plugin("last + len(self.settings.group)")
    Path("mine.py").write_text(
        source.replace("offset: float", "group: str = setting('', 'A key.')\n        offset: float")
    )
    Path("m.model.yml").write_text("model: mine.py:Last\ngroup: north")
    train_until_interrupt("m.model.yml", write_table())
    assert_runs_equal(stcli.resume("partial"), stcli.train("m.model.yml", "counts.csv"))


@pytest.mark.slow
def test_resume_relative_paths_refer_to_training_directory(monkeypatch):
    write_interruptible_plugin()
    write_text(Path("configs/city.data.yml"), "holidays: ../days.csv")
    write_text(Path("days.csv"), "date\n2024-01-15\n")
    make_frame(make_traffic(days=60, node_count=1)).to_csv("weather.csv")
    keys = {"file": write_table(), "covariates_file": "weather.csv", "members": ["mine.py:Last", "Naive"]}
    uninterrupted = stcli.train("Ensemble", "configs/city.data.yml", keys)
    run_directory = train_until_interrupt("Ensemble", "configs/city.data.yml", **keys)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    for name in ("mine.py", "counts.csv", "weather.csv", "days.csv"):
        Path(name).write_text("another file of the same name")
    resumed = stcli.resume(run_directory)
    assert_runs_equal(resumed, uninterrupted)
    check_run_is_current(resumed)


@pytest.mark.slow
@pytest.mark.parametrize("row", [5, -1])
def test_resume_changed_data_raises_and_keeps_checkpoint(row):
    values = make_traffic(days=60)
    train_until_interrupt("XGBoost", write_table(values), n_estimators=3)
    changed = values.copy()
    changed[row, 0] += 1
    write_table(changed)
    with pytest.raises(InputError, match="counts has changed"):
        stcli.resume("partial")
    write_table(values)
    assert stcli.resume("partial").record.resume_count == 1


def test_resume_unmet_precondition_exits_2(cli, monkeypatch):
    run_directory = train_until_interrupt("XGBoost", make_frame(make_traffic(days=60)), n_estimators=3)

    def get_resume_error(*options):
        result = cli("train", "--resume", "partial", *options)
        assert result.code == 2
        return result.err

    assert "stcli.resume(run, frame)" in get_resume_error()
    assert "takes no -m" in get_resume_error("--seed", 0)
    with pytest.raises(KeyboardInterrupt), lock_run_directory(run_directory):
        assert "Another process is still training" in get_resume_error()
        raise KeyboardInterrupt
    monkeypatch.setattr("stcli.runs.provenance.compute_source_hash", lambda modules: "another")
    assert "stcli has changed" in get_resume_error()
    shutil.rmtree(run_directory / "checkpoint")
    assert "no checkpoint" in get_resume_error()
    assert "needs -m MODEL and -d DATA" in cli("train", "-m", "HM").err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "keys"), [("mine.py:Last", {}), ("Ensemble", {"members": ["mine.py:Last", "Naive"]})]
)
def test_resume_executes_only_unchanged_trusted_plugin(cli, model, keys):
    source = "open('imported', 'w').close()" + write_interruptible_plugin()
    Path("mine.py").write_text(source)
    train_until_interrupt(model, write_table(), **keys)
    Path("imported").unlink()
    Path("mine.py").write_text(source + "EDITED = True")
    assert "mine.py has changed" in cli("train", "--resume", "partial").err
    Path("mine.py").write_text(source + "# The loaded module does not have this comment.")
    shutil.rmtree("cache")
    assert "--trust-code" in cli("train", "--resume", "partial").err
    assert not Path("imported").exists()
    assert cli("train", "--resume", "partial", "--trust-code").code == 0
    assert Path("imported").exists()


def test_resume_accepts_comments_and_rejects_edited_local_module(cli):
    source = write_interruptible_plugin("last + shift.SHIFT")
    Path("mine.py").write_text(f"import shift{source}")
    Path("shift.py").write_text("SHIFT = 1")
    train_until_interrupt("mine.py:Last", write_table())
    Path("shift.py").write_text("SHIFT = 2")
    assert cli("train", "--resume", "partial").code == 2
    Path("shift.py").write_text("SHIFT = (1)  # a comment")
    Path("mine.py").write_text(f"'A docstring.'\nimport shift{source}")
    assert cli("train", "--resume", "partial").code == 0
