import numpy as np
import pytest
from scipy import stats

from stcli.data.catalog import PROCESSES
from stcli.data.synthetic import simulate_process


def compute_periodic_rate(times):
    """Return the rate at each event but the first, and its integral since the previous event."""
    integral = times - 0.99 * 20_000 / (2 * np.pi) * np.cos(2 * np.pi * times / 20_000)
    return 1 + 0.99 * np.sin(2 * np.pi * times[1:] / 20_000), np.diff(integral)


def evaluate_renewal(distribution, intervals, rate=1):
    return distribution.logpdf(intervals) + np.log(rate), -distribution.logsf(intervals)


def evaluate_hawkes(times, branching, decays):
    """Return the log density and the compensator by direct summation. Only the last 400 events contribute."""
    hazard = np.full(len(times) - 1, 0.2)
    cumulative = 0.2 * np.diff(times)
    for lag in range(1, 400):
        elapsed = times[lag:] - times[:-lag]
        previous_elapsed = times[lag - 1 : -1] - times[:-lag]
        for alpha, beta in zip(branching, decays, strict=True):
            hazard[lag - 1 :] += alpha * beta * np.exp(-beta * elapsed)
            cumulative[lag - 1 :] += alpha * (np.exp(-beta * previous_elapsed) - np.exp(-beta * elapsed))
    return np.log(hazard) - cumulative, cumulative


def evaluate_self_correcting(times):
    earlier = np.arange(1, len(times))
    cumulative = np.exp(times[1:] - earlier) - np.exp(times[:-1] - earlier)
    return times[1:] - earlier - cumulative, cumulative


DEFINITIONS = {
    "poisson": lambda times: evaluate_renewal(stats.expon, np.diff(times)),
    "poisson_nonstationary": lambda times: evaluate_renewal(stats.expon, *compute_periodic_rate(times)[::-1]),
    "renewal": lambda times: evaluate_renewal(stats.lognorm(np.log(37) ** 0.5, scale=37**-0.5), np.diff(times)),
    "renewal_nonstationary": lambda times: evaluate_renewal(
        stats.gamma(4, scale=0.25), *compute_periodic_rate(times)[::-1]
    ),
    "self_correcting": evaluate_self_correcting,
    "hawkes1": lambda times: evaluate_hawkes(times, [0.8], [1]),
    "hawkes2": lambda times: evaluate_hawkes(times, [0.4, 0.4], [1, 20]),
}


@pytest.mark.parametrize("name", PROCESSES)
def test_simulate_process_matches_definition_and_log_density(name):
    events = simulate_process(name, 0, 20_000)
    log_density, rescaled = DEFINITIONS[name](events.times)
    np.testing.assert_allclose(events.true_log_density[1:], log_density, atol=1e-5)
    assert stats.kstest(rescaled, "expon").pvalue > 0.01
    assert abs(np.corrcoef(rescaled[1:], rescaled[:-1])[0, 1]) < 0.03


@pytest.mark.parametrize("name", PROCESSES)
def test_simulate_process_depends_only_on_seed(name):
    first, repeated, other = (simulate_process(name, seed, 50).times.tolist() for seed in (1, 1, 2))
    assert first == repeated != other
