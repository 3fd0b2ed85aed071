"""The inference of the timestamps' resolution, and the jitter that undoes the rounding."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from stcli.data.catalog import PROCESSES
from stcli.data.synthetic import simulate_process
from stcli.tasks.events import infer_resolution, jitter_timestamps
from tests.samples import make_arrival_times, make_events


@pytest.mark.slow
@given(
    step=st.sampled_from([0.003, 0.1, 1, 7]),
    unit=st.sampled_from([1 / 3600, 1, 60]),
    start=st.sampled_from([0, 1.7e9]),
    seed=st.integers(0, 9),
)
def test_infer_resolution_with_any_unit_and_start_returns_step(step, unit, start, seed):
    times = (start + np.floor(make_arrival_times(3000, seed) / step) * step) * unit
    assert infer_resolution(make_events(times)) == pytest.approx(step * unit, rel=1e-3)


@pytest.mark.parametrize("process", PROCESSES)
@pytest.mark.parametrize("event_count", [10, 300, 20_000])
def test_infer_resolution_of_unrounded_times_returns_none(process, event_count):
    assert infer_resolution(simulate_process(process, 0, event_count)) is None


def test_infer_resolution_of_ties_or_constant_interval_returns_none():
    assert infer_resolution(make_events(np.repeat(make_arrival_times(500), 2))) is None
    assert infer_resolution(make_events(np.arange(500) * 0.1)) is None


def test_infer_resolution_of_minutes_as_decimal_hours_returns_minute():
    hours = np.round(np.floor(make_arrival_times(3000) * 3) / 60, 4)
    assert infer_resolution(make_events(hours)) == pytest.approx(1 / 60, rel=0.002)


def test_infer_resolution_of_mixed_resolutions_returns_coarser():
    seconds = np.floor(make_arrival_times(4000) * 100)
    seconds[2000:] = np.ceil(seconds[2000:] / 60) * 60
    assert infer_resolution(make_events(seconds)) == 60


def test_infer_resolution_ignores_period_of_schedule_and_bursts():
    rng = np.random.default_rng(0)
    scheduled_times = np.round(rng.normal(600 * np.flatnonzero(rng.random(3000) < 0.8), 3))
    burst_times = np.sort(3600 * rng.integers(0, 500, 2000) + rng.poisson(0.7, 2000))
    assert infer_resolution(make_events(scheduled_times)) == 1
    assert infer_resolution(make_events(burst_times)) == 1


def test_infer_resolution_tolerates_few_unrounded_times():
    times = np.floor(make_arrival_times(3000))
    times[::30] += np.random.default_rng(0).random(100)
    assert infer_resolution(make_events(np.sort(times))) == pytest.approx(1)


def test_jitter_of_rounded_poisson_times_is_exponential():
    inter_event_times = jitter_timestamps(make_events(np.floor(make_arrival_times(20_000))), 1, seed=5)
    assert stats.kstest(inter_event_times[1:], "expon").pvalue > 0.01


def test_jitter_keeps_sequence_boundaries():
    inter_event_times = jitter_timestamps(make_events([5, 5, 9], [0, 0, 0, 1]), 1, seed=0)
    assert np.flatnonzero(np.isnan(inter_event_times)).tolist() == [0, 3]
    assert len(inter_event_times) == 7
    assert np.nanmin(inter_event_times) > 0
