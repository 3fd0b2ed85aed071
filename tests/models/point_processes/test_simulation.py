"""Both simulators, by generation and one event at a time, against closed forms."""

from functools import partial

import numpy as np
import pytest
from scipy import stats
from scipy.linalg import expm

from stcli.errors import StcliError
from stcli.models.base import PointProcess
from stcli.models.point_processes.etas import ETAS
from stcli.models.point_processes.hawkes import Hawkes
from stcli.models.point_processes.history_state import HistoryState
from stcli.models.point_processes.settings import ETASSettings, HawkesSettings
from stcli.models.point_processes.simulation import SamplePaths
from stcli.process import ignore_progress
from stcli.tasks.distributions import InterEventDistribution
from stcli.tasks.histories import EventHistory, EventTrainingData

PATH_COUNT = 4000
HISTORY = EventHistory(np.array([np.nan, 0.5]))


@pytest.fixture(params=["by generation", "sequential"])
def simulate(request):
    def simulate_paths(model, history, horizon, quiet_time=0.0, path_count=PATH_COUNT, limits=(1000, 0)):
        make_simulator = partial(PointProcess.make_simulator, model)
        if request.param == "by generation":
            make_simulator = model.make_simulator
        quiet_times = np.full(path_count, quiet_time)
        paths = SamplePaths(np.zeros(path_count, int), quiet_times, horizon, history.mark_count or 1, *limits)
        make_simulator(history, np.array([len(history) - 1]))(paths, np.random.default_rng(0))
        return paths

    return simulate_paths


def make_hawkes(background_rates, branching_ratios, decays):
    model = Hawkes(HawkesSettings())
    model.background_rates = np.array(background_rates, float)
    model.decays = np.array(decays, float)
    model.branching_ratios = np.reshape(branching_ratios, (len(decays), *[len(background_rates)] * 2))
    return model


def compute_expected_counts(mu, alpha, beta, offspring, horizon):
    """Solve x' = α (μ + β x) - β x and n' = μ + Σ β x, for the expected offspring x (kernel, mark) and counts n."""
    size = offspring.size
    intensity = np.column_stack([np.kron(beta, np.eye(len(mu))), mu])
    matrix = np.zeros((size + 1 + len(mu),) * 2)
    matrix[:size, : size + 1] = alpha.reshape(size, len(mu)) @ intensity
    matrix[:size, :size] -= np.diag(beta.repeat(len(mu)))
    matrix[size + 1 :, : size + 1] = intensity
    return (expm(matrix * horizon) @ np.r_[offspring.ravel(), 1, np.zeros(len(mu))])[size + 1 :]


def assert_mean_is(counts, expected):
    assert (np.abs(counts.mean(0) - expected) < 4 * stats.sem(counts)).all()


def test_poisson_counts_have_poisson_distribution_and_uniform_times(simulate):
    history = EventHistory(np.array([np.nan]), np.array([0]), 2)
    paths = simulate(make_hawkes([0.5, 1.5], [], []), history, 3, quiet_time=10.0)
    for counts, mean in zip((*paths.mark_counts.T, paths.mark_counts.sum(1)), (1.5, 4.5, 6), strict=True):
        last = int(stats.poisson.ppf(0.99, mean))
        probabilities = np.append(stats.poisson.pmf(np.arange(last), mean), stats.poisson.sf(last - 1, mean))
        assert stats.chisquare(np.bincount(np.minimum(counts, last)), PATH_COUNT * probabilities).pvalue > 0.001
    assert stats.chisquare(paths.bin_counts.sum(0)).pvalue > 0.001


@pytest.mark.parametrize("quiet_time", [0.0, 1.0])
def test_hawkes_counts_have_known_mean(simulate, quiet_time):
    mu, alpha, beta = 0.4, 0.6, 2.0
    stationary_rate = mu / (1 - alpha)
    initial_rate = mu + alpha * beta * (1 + np.exp(-beta * 0.5)) * np.exp(-beta * quiet_time)
    relaxation = beta * (1 - alpha)
    expected = stationary_rate * 4 - (initial_rate - stationary_rate) * np.expm1(-relaxation * 4) / relaxation
    assert_mean_is(simulate(make_hawkes([mu], [alpha], [beta]), HISTORY, 4, quiet_time).mark_counts, expected)


def test_marked_hawkes_counts_have_known_means(simulate):
    model = make_hawkes([0.5, 0.1], [[[0, 0.1], [0.6, 0]], [[0.2, 0], [0, 0.3]]], [4, 0.5])
    alpha = model.branching_ratios
    offspring = alpha[:, :, 0] + alpha[:, :, 1] * np.exp(-0.5 * model.decays)[:, None]
    expected = compute_expected_counts(model.background_rates, alpha, model.decays, offspring, 4)
    assert_mean_is(simulate(model, EventHistory(np.array([np.nan, 0.5]), np.array([1, 0]), 2), 4).mark_counts, expected)


def test_etas_counts_have_known_mean():
    history = EventHistory(np.array([np.nan, 1e6, 1e6]), magnitudes=np.array([3.0, 3, 5]))
    model = ETAS(ETASSettings(parameters=(0.5, 0.02, 1, 0.05, 1.1, 30)))
    model.fit(EventTrainingData(history, np.arange(2), np.arange(0)), 0, ignore_progress)
    paths = SamplePaths(np.zeros(PATH_COUNT, int), np.zeros(PATH_COUNT), 5, 1, 1000, 0)
    model.make_simulator(history, np.array([2]))(paths, np.random.default_rng(0))
    alpha = model.branching_ratios
    offspring = alpha[:, 0] * np.exp(2)
    expected = compute_expected_counts(model.background_rates, alpha * (2 + np.exp(2)) / 3, model.decays, offspring, 5)
    assert_mean_is(paths.mark_counts, expected)


def test_supercritical_process_raises(simulate):
    with pytest.raises(StcliError, match="explodes"):
        simulate(make_hawkes([1], [3], [5]), HISTORY, 100, path_count=10, limits=(50, 0))


def test_truncated_paths_count_as_limit(simulate):
    paths = simulate(make_hawkes([0.01], [1.2], [5]), HISTORY, 10, path_count=100, limits=(30, 100))
    assert 0 < paths.is_truncated.sum() < 100
    assert paths.mark_counts[paths.is_truncated].ravel().tolist() == [30] * paths.is_truncated.sum()
    assert paths.mark_counts.max() == 30
    assert paths.bin_counts.sum(1).tolist() == paths.mark_counts.sum(1).tolist()


class ConstantRate(Hawkes):
    """A Poisson process that counts the calls of `predict`."""

    call_count = 0

    def __init__(self, rate):
        self.rate = rate

    def predict(self, history, origins):
        self.call_count += 1
        yield InterEventDistribution(len(origins), 1, None, lambda rows, times: self.rate * times)


@pytest.mark.parametrize(("rate", "message"), [(1e30, "explodes"), (np.nan, "NaN")])
def test_sequential_simulation_of_degenerate_hazard_fails_long_before_limit(rate, message):
    model = ConstantRate(rate)
    paths = SamplePaths(np.zeros(2, int), np.zeros(2), 1, 1, 100_000, 0)
    with pytest.raises(StcliError, match=message):
        PointProcess.make_simulator(model, HISTORY, np.array([1]))(paths, np.random.default_rng(0))
    assert model.call_count <= 200


def test_history_state_advance_appends_event_to_context_of_own_sequence():
    times = np.array([np.nan, 1, 2, 3, np.nan, 9])
    history = EventHistory(times, np.arange(6), 9, np.array([1.0, 1, 1, 1, 2, 7]), np.full(6, 6.5), 0.5)
    state = HistoryState(None, 3, history, np.array([3, 4]), np.random.default_rng(0))
    advanced = state.advance(np.array([1, 0, 0]), np.array([2.0, 4, 6]), np.array([6, 7, 8]))
    assert advanced.origins.tolist() == [1, 4, 7]
    np.testing.assert_array_equal(advanced.history.inter_event_times, [np.nan, 2, np.nan, 3, 4, np.nan, 3, 6])
    assert advanced.history.marks.tolist() == [4, 6, 2, 3, 7, 2, 3, 8]
    assert advanced.history.magnitudes[advanced.origins].tolist() == [2, 1, 1]
    assert advanced.history.week_times[advanced.origins].tolist() == [0.5, 1.5, 2.5]
    assert history.marks.tolist() == list(range(6))
