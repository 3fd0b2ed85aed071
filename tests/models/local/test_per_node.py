import json
import os
import shutil

import numpy as np
import pytest
from joblib import cpu_count
from threadpoolctl import threadpool_info

import stcli
from stcli.errors import StcliError
from stcli.models.base import Checkpoint, FitHooks
from stcli.models.local.hmm import HMM
from stcli.models.local.trees import NodeTrees
from stcli.models.settings import HMMSettings, XGBoostSettings
from stcli.process import ignore_progress, is_own_process
from stcli.tasks.series import TrainingData
from tests.samples import fit_model, make_frame, make_series, make_traffic, make_uctb_dict, write_pickle

KEYS = {"closeness_len": 2, "period_len": 1, "trend_len": 0, "n_estimators": 10}
VALIDATION_START = 97
TEST_START = 108


def make_values_with_late_node():
    values = make_traffic()
    values[:TEST_START, 3] = np.nan
    return values


@pytest.mark.slow
@pytest.mark.parametrize("model", ["ARIMA", "HMM", "GBRT"])
def test_failed_node_is_reported_by_every_command(model, cli):
    data = write_pickle(make_uctb_dict(make_values_with_late_node()))
    keys = "remove:false,closeness_len:2,trend_len:0" if model == "GBRT" else "remove:false"
    trained = cli("train", "-m", model, "-d", data, "-p", keys)
    assert "s3 (no observed training value)" in trained.out
    result = json.loads(cli("evaluate", "--json").out)
    assert list(result["failed_nodes"]) == ["s3"]
    assert result["scored"] == 12 * 5
    assert json.loads(cli("compare", "--format", "json").out)[0]["failed_nodes"] == 1
    assert "s3" in cli("predict").err

    table = stcli.load_run().predict(split="test")
    late = table[table["node"] == "s3"]
    others = table[table["node"] != "s3"]
    assert late["forecast"].tolist()[1:] == late["actual"].tolist()[:-1]
    assert result["without_failed"]["mae"] == pytest.approx((others["forecast"] - others["actual"]).abs().mean())


def test_library_error_fails_node_and_raises_if_all_fail(monkeypatch):
    fit_node = NodeTrees.fit_node
    max_mean = 100

    def fail_above_max_mean(self, values, filled):
        if values.mean() > max_mean:
            raise np.linalg.LinAlgError("Singular matrix")
        return fit_node(self, values, filled)

    monkeypatch.setattr(NodeTrees, "fit_node", fail_above_max_mean)
    run = stcli.train("XGBoost", make_frame(make_traffic()), KEYS)
    assert run.summarize()["failed_nodes"] == {"s4": "Singular matrix"}
    max_mean = 0
    with pytest.raises(StcliError, match="s0: Singular matrix"):
        stcli.train("XGBoost", make_frame(make_traffic()), KEYS)


def test_progress_counts_each_node_and_channel():
    calls = []
    values = np.stack([make_traffic(), 10 * make_traffic()], axis=-1)
    run = stcli.train("XGBoost", write_pickle(make_uctb_dict(values)), KEYS, progress=lambda *call: calls.append(call))
    assert calls == [("Fitting XGBoost", done, 10) for done in range(1, 11)]
    by_channel = run.predict().groupby("channel")["forecast"].sum()
    assert by_channel[1] == pytest.approx(10 * by_channel[0], rel=0.01)


@pytest.mark.slow
def test_validation_fit_is_lazy_and_runs_once_from_run_directory(caplog):
    caplog.set_level("INFO", "stcli")
    run = stcli.train("XGBoost", make_frame(make_traffic()), KEYS)
    run.predict()
    run.evaluate(level=0)
    stcli.compare([run], by="step")
    assert run.validation is None
    assert "without the validation split" not in caplog.text
    moved = shutil.move(run.path, "moved")
    first, second = (stcli.load_run(moved).predict(level=90) for _ in range(2))
    assert first.equals(second)
    assert caplog.text.count("without the validation split") == 1


@pytest.mark.slow
@pytest.mark.parametrize(("model", "keys"), [("XGBoost", KEYS), ("STBoost", {"n_estimators": 10})])
def test_validation_split_affects_test_fit_but_not_validation_fit(model, keys):
    changed = make_traffic()
    changed[VALIDATION_START:TEST_START] *= 3
    runs = [stcli.train(model, make_frame(values), keys) for values in (make_traffic(), changed)]
    first, second = (run.predict(split="validation")["forecast"][:5] for run in runs)
    assert first.equals(second)
    first, second = (run.predict(make_frame(make_traffic()))["forecast"] for run in runs)
    assert not first.equals(second)


def test_train_data_length_excludes_older_days():
    changed = make_traffic()
    changed[:60] *= 3
    runs = [
        stcli.train("XGBoost", make_frame(values), KEYS, train_data_length=10) for values in (make_traffic(), changed)
    ]
    assert runs[0].predict(split="test").equals(runs[1].predict(split="test"))


@pytest.mark.skipif(cpu_count() < 2, reason="one core needs no workers")
def test_worker_uses_one_thread_regardless_of_environment(monkeypatch):
    class ThreadCountingHMM(HMM):
        def fit_node(self, values, filled):
            return {"threads": np.array(max(pool["num_threads"] for pool in threadpool_info()))}

    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.setenv(variable, "2")
    model = ThreadCountingHMM(HMMSettings(), 1, 4)
    model.fit(TrainingData(make_series(make_traffic()), VALIDATION_START, 1), 0, ignore_progress)
    assert {int(parameters["threads"]) for parameters in model.parameters.values()} == {1}


@pytest.mark.parametrize("use_threads", [False, True])
def test_fit_claims_only_worker_processes(use_threads, monkeypatch):
    class ProcessRecordingHMM(HMM):
        uses_threads = use_threads

        def fit_node(self, values, filled):
            return {"pid": os.getpid(), "is_claimed": is_own_process()}

    monkeypatch.setattr("stcli.process._is_own_process", False)
    model = ProcessRecordingHMM(HMMSettings(), 1, 4)
    model.fit(TrainingData(make_series(make_traffic()), VALIDATION_START, 1), 0, ignore_progress)
    assert all(node["is_claimed"] == (node["pid"] != os.getpid()) for node in model.parameters.values())
    assert not is_own_process()


def test_interrupted_fit_resumes_from_checkpoint(tmp_path):
    def interrupt_after_three(label, done, total):
        if done == 3:
            raise KeyboardInterrupt

    values = make_traffic()
    values[:, 0] = np.nan
    series = make_series(values)
    training = TrainingData(series, VALIDATION_START, 1)
    model = NodeTrees(XGBoostSettings(**KEYS), 1, 4)
    model.hooks = FitHooks(Checkpoint(tmp_path))
    with pytest.raises(KeyboardInterrupt):
        model.fit(training, 0, interrupt_after_three)
    counts = []
    report = model.fit(training, 0, lambda label, done, total: counts.append(done))
    assert counts == [4, 5]
    assert list(report.failed_nodes) == ["0"]
    origins = np.array([len(series)])
    assert np.array_equal(model.predict(series, origins), fit_model("XGBoost", series, **KEYS).predict(series, origins))
