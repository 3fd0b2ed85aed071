"""The task and the scores of marked events."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import lognorm

import stcli
from stcli.errors import InputError
from stcli.tasks.distributions import InterEventDistribution


def make_marked_frame():
    generator = np.random.default_rng(0)
    marks = generator.choice(["bus", "taxi", "tram"], 200, p=[0.2, 0.7, 0.1])
    return pd.DataFrame(
        {"time": generator.exponential(size=200).cumsum(), "mark": marks, "size": generator.random(200)}
    )


def test_poisson_scores_equal_closed_form():
    frame = make_marked_frame()
    run = stcli.train("Poisson", frame, with_marks=True)
    mean = np.diff(frame["time"][:160]).mean()
    times = np.diff(frame["time"][159:])
    time_mnll = np.log(mean) + times.mean() / mean
    mark_mnll = -np.log(frame["mark"][160:].map(frame["mark"][1:160].value_counts(normalize=True))).mean()
    assert run.metrics["time_mnll"] == pytest.approx(time_mnll, abs=0.01)
    assert run.metrics["mark_mnll"] == pytest.approx(mark_mnll, abs=0.01)
    assert run.metrics["mnll"] == pytest.approx(run.metrics["time_mnll"] + run.metrics["mark_mnll"])
    assert run.metrics["mark_accuracy"] == (frame["mark"][160:] == "taxi").mean()
    assert run.metrics["time_rmse"] == pytest.approx(np.sqrt(np.mean((times - mean) ** 2)), abs=1e-3)
    assert stcli.load_run(run.path).evaluate()["metrics"] == run.metrics


def test_unmarked_run_has_no_mark_metrics():
    metrics = stcli.train("Poisson", make_marked_frame()).metrics
    assert {metrics[name] for name in ("time_mnll", "mark_mnll", "mark_accuracy", "time_rmse")} == {None}


def test_fingerprint_depends_on_marks_and_magnitudes_only_if_read():
    frame = make_marked_frame()
    other = frame.assign(mark=frame["mark"][::-1].to_numpy(), size=1 - frame["size"])
    fingerprints = [
        stcli.load_data(data, keys, kind="events").test.task.fingerprint
        for keys in ({}, {"with_marks": True}, {"magnitude_column": "size"})
        for data in (frame, other)
    ]
    assert fingerprints[0] == fingerprints[1]
    assert len(set(fingerprints)) == 5


def test_train_with_mark_only_in_test_split_warns_and_scores_it(caplog):
    frame = make_marked_frame()
    frame.loc[199, "mark"] = "ferry"
    assert np.isfinite(stcli.train("Poisson", frame, with_marks=True).metrics["mnll"])
    assert any(record.levelname == "WARNING" and "ferry" in record.message for record in caplog.records)


def test_predict_input_maps_marks_by_name_and_rejects_new_ones():
    frame = make_marked_frame()
    run = stcli.train("Poisson", frame, with_marks=True)
    assert run.predict(frame[frame["mark"] == "tram"])["mark"].tolist() == ["taxi"]
    with pytest.raises(InputError, match="ferry"):
        run.predict(frame.replace("bus", "ferry"))
    with pytest.raises(InputError, match="mark_column"):
        run.predict(frame, with_marks=False)


def test_score_of_time_density_on_marked_task_has_no_joint_mnll():
    samples = stcli.load_data(make_marked_frame(), kind="events", with_marks=True).test
    metrics = samples.score(-samples.target, np.ones(len(samples)))
    assert metrics["mnll"] is None
    assert metrics["time_mnll"] == pytest.approx(samples.target.mean())


def test_gate_on_mark_accuracy_fails_below_limit(cli):
    run = stcli.train("Poisson", make_marked_frame(), with_marks=True)
    assert cli("evaluate", run.path, "--fail-below", "mark_accuracy:50%").code == 0
    assert cli("evaluate", run.path, "--fail-below", "mark_accuracy:99%").code != 0


def test_compute_mean_of_narrow_and_wide_distributions_is_accurate():
    sigmas = np.array([0.05, 1, 2.5])
    distribution = InterEventDistribution(3, 1.0, None, lambda rows, times: -lognorm.logsf(times, sigmas[rows]))
    np.testing.assert_allclose(distribution.compute_mean(np.ones(3)), np.exp(sigmas**2 / 2), rtol=2e-3)
