import numpy as np
import pytest
from scipy.optimize import approx_fprime

import stcli
from stcli.models.point_processes.hawkes import Hawkes, compute_mnll_and_gradient
from stcli.models.point_processes.settings import PoissonSettings
from stcli.process import ignore_progress
from stcli.tasks.histories import EventHistory, EventTrainingData
from tests.samples import make_arrival_times, make_events, write_lines

MU = 0.3
ALPHA = np.array([0.2, 0.5])
BETA = np.array([0.7, 9.0])
LOG_PARAMETERS = np.log([MU, *ALPHA, *BETA])
SEQUENCES = [make_arrival_times(30), make_arrival_times(20, seed=1)]


def evaluate_on_sample(log_parameters):
    inter_event_times = make_events(*SEQUENCES).inter_event_times
    return compute_mnll_and_gradient(
        log_parameters, inter_event_times, np.flatnonzero(~np.isnan(inter_event_times)) - 1
    )


def test_mnll_equals_double_sum_within_each_sequence():
    total = 0
    for times in SEQUENCES:
        for event in range(1, len(times)):
            total += np.log(MU + (ALPHA * BETA * np.exp(-BETA * (times[event] - times[:event, None]))).sum())
        total -= MU * (times[-1] - times[0]) + (ALPHA * (1 - np.exp(-BETA * (times[-1] - times[:, None])))).sum()
    assert evaluate_on_sample(LOG_PARAMETERS)[0] == pytest.approx(-total / 48)


def test_mnll_gradient_equals_finite_differences():
    assert evaluate_on_sample(LOG_PARAMETERS)[1] == pytest.approx(
        approx_fprime(LOG_PARAMETERS, lambda log_parameters: evaluate_on_sample(log_parameters)[0]), abs=1e-6
    )


@pytest.mark.slow
def test_hawkes_with_two_kernels_recovers_parameters_and_beats_one_kernel():
    one, two = (stcli.train("Hawkes", "hawkes2", kernels=kernels) for kernels in (1, 2))
    fitted = two.summarize()["fitted"]
    assert [fitted["mu"], *fitted["alpha"], *fitted["beta"]] == pytest.approx([0.2, 0.4, 0.4, 1, 20], rel=0.1)
    assert abs(two.metrics["gap_to_truth"]) < 0.003 < 0.05 < one.metrics["gap_to_truth"]
    assert one.evaluate()["fit_check"]["ks_p_value"] < 0.001 < two.evaluate()["fit_check"]["ks_p_value"]


def test_poisson_fits_on_validation_split_only_for_test_forecasts():
    times = make_arrival_times(100)
    run = stcli.train("Poisson", write_lines([times]))
    for split, train_count in (("validation", 64), ("test", 80)):
        mean = np.diff(times[:train_count]).mean()
        table = run.predict(split=split, level=50)
        assert table["forecast"].tolist() == pytest.approx([mean * np.log(2)] * len(table))
        assert table["upper"].tolist() == pytest.approx([mean * np.log(4)] * len(table))


@pytest.mark.slow
def test_hawkes_with_extra_kernel_stays_subcritical():
    assert sum(stcli.train("Hawkes", "hawkes1", num_events=2000).summarize()["fitted"]["alpha"]) < 1


def test_hawkes_with_supercritical_fit_logs_warning(caplog):
    stcli.train("Hawkes", write_lines([np.log1p(make_arrival_times(400))]), kernels=1)
    assert "explodes" in caplog.text


def test_hawkes_fit_includes_validation_split():
    inter_event_times = np.array([np.nan, 1, 1, 4, 4])
    training = EventTrainingData(EventHistory(inter_event_times), np.array([0, 1]), np.array([2, 3]))
    report = Hawkes(PoissonSettings()).fit(training, 0, ignore_progress)
    assert report.fitted["mu"] == pytest.approx(1 / 2.5)
