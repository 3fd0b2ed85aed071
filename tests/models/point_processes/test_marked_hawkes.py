import numpy as np
import pandas as pd
import pytest

import stcli
from stcli.metrics.registry import METRICS
from stcli.models.point_processes.hawkes import Hawkes, fit_marks
from stcli.models.point_processes.settings import HawkesSettings, PoissonSettings
from stcli.process import ignore_progress
from stcli.tasks.histories import EventHistory, EventTrainingData
from tests.samples import make_arrival_times, make_events

SEQUENCES = [make_arrival_times(30), make_arrival_times(20, seed=1)]
MARKS = np.random.default_rng(0).integers(3, size=50)
HISTORY = EventHistory(make_events(*SEQUENCES).inter_event_times, MARKS, 3)
ORIGINS = np.flatnonzero(~np.isnan(HISTORY.inter_event_times)) - 1
DECAYS = np.array([0.7, 9.0])


def compute_log_likelihood(fit):
    model = Hawkes(HawkesSettings())
    model.background_rates, model.branching_ratios, model.decays, _ = fit
    (distribution,) = model.predict(HISTORY, ORIGINS)
    rows = np.arange(len(ORIGINS))
    targets = HISTORY[ORIGINS + 1]
    mark_terms = distribution.mark_log_probabilities(rows, targets.inter_event_times)[rows, targets.marks]
    return (distribution.log_density(rows, targets.inter_event_times) + mark_terms).sum()


def make_calls():
    """Return calls at rate 1, of which 60% get a reply after a mean delay of 0.05."""
    generator = np.random.default_rng(0)
    calls = generator.uniform(0, 1000, 1000)
    replies = calls.repeat(generator.poisson(0.6, 1000))
    replies += generator.exponential(0.05, len(replies))
    kinds = ["call"] * len(calls) + ["reply"] * len(replies)
    return pd.DataFrame({"time": np.append(calls, replies), "kind": kinds}).sort_values("time")


def test_log_likelihood_of_fit_and_of_forecasts_equals_double_sum():
    fit = fit_marks(HISTORY, ORIGINS, DECAYS, ignore_progress)
    mu, alpha, beta, log_likelihood = fit
    expected = 0
    for times, marks in zip(SEQUENCES, np.split(MARKS, [30]), strict=True):
        for event in range(1, len(times)):
            kernels = beta[:, None] * np.exp(-np.outer(beta, times[event] - times[:event]))
            expected += np.log(mu[marks[event]] + (alpha[:, marks[event], marks[:event]] * kernels).sum())
        expected -= mu.sum() * np.ptp(times)
        expected += (alpha.sum(1)[:, marks] * np.expm1(-np.outer(beta, times[-1] - times))).sum()
    assert alpha.max() > 0.01
    assert log_likelihood == pytest.approx(expected, rel=1e-6)
    assert compute_log_likelihood(fit) == pytest.approx(expected)


def test_fit_marks_has_higher_likelihood_than_nearby_parameters():
    fit = fit_marks(HISTORY, ORIGINS, DECAYS, ignore_progress)
    generator = np.random.default_rng(0)
    for _ in range(20):
        ratios = np.abs(fit.branching_ratios + generator.normal(0, 0.003, fit.branching_ratios.shape))
        assert compute_log_likelihood(fit._replace(branching_ratios=ratios)) < fit.log_likelihood


def test_hawkes_with_one_mark_scores_as_without_marks():
    events = make_calls().assign(kind="call")
    marked, unmarked = (stcli.train("Hawkes", events, kernels=1, mark_column=column) for column in ("kind", None))
    assert marked.metrics["mark_mnll"] == 0
    assert marked.metrics["mnll"] == pytest.approx(unmarked.metrics["mnll"], abs=1e-3)


def test_hawkes_with_marks_recovers_direction_of_excitation():
    run = stcli.train("Hawkes", make_calls(), mark_column="kind")
    parameters = np.load(run.path / "model" / "parameters.npz")
    assert parameters["alpha"].sum(0)[1] == pytest.approx([0.6, 0], abs=0.08)
    assert parameters["mu"][1] < 0.02


def test_poisson_with_unseen_mark_gives_it_half_an_event():
    history = EventHistory(np.array([np.nan, 1, 1, 4, 4]), np.array([1, 0, 0, 0, 1]), 3)
    report = Hawkes(PoissonSettings()).fit(EventTrainingData(history, np.arange(4), np.arange(0)), 0, ignore_progress)
    assert report.fitted["mu"] == pytest.approx([0.3, 0.1, 0.05])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "target_count", "mnll", "time_rmse", "accuracy", "successor_accuracy"),
    [
        ("taxi_events", 14_420, 0.6269, 0.2978, 0.4435, 0.9053),
        ("taobao", 27_955, 0.8802, 0.2156, 0.4357, 0.6009),
        ("stackoverflow", 26_117, 2.7525, 1.0699, 0.4250, 0.4442),
    ],
)
def test_poisson_fitted_on_train_split_gives_training_free_scores(
    real_data, data, target_count, mnll, time_rmse, accuracy, successor_accuracy
):
    task = stcli.load_data(data).test.task
    (fold,) = task.folds
    training = task.get_training_data(fold)
    model = Hawkes(PoissonSettings())
    model.fit(EventTrainingData(training.history, training.origins, training.origins[:0]), 0, ignore_progress)
    origins = task.get_origins(fold)
    metrics = METRICS["events"].score(task.make_forecast(model.predict(task.history, origins), origins)).metrics
    transitions = np.zeros((task.history.mark_count,) * 2)
    np.add.at(transitions, (training.history.marks[training.origins], training.history.marks[training.origins + 1]), 1)
    marks = task.history.marks
    actual = [metrics[name] for name in ("mnll", "time_rmse", "mark_accuracy")]
    actual.append(np.mean(transitions.argmax(1)[marks[origins]] == marks[origins + 1]))
    assert len(origins) == target_count
    tolerance = 5e-4 if task.tie_count else 1e-4  # the expected scores count tied events, which the task merges
    assert actual == pytest.approx([mnll, time_rmse, accuracy, successor_accuracy], abs=tolerance)
