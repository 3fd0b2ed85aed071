"""Synthetic data: a metro network, and the seven test processes of Omi, Ueda and Aihara (2019)."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator

from stcli.data.covariates import WEATHER, Covariate
from stcli.data.events import EventSequences
from stcli.data.series import Nodes, TimeSeries
from stcli.data.time_index import TimeIndex, are_workdays
from stcli.limits import check_memory

Simulation = tuple[np.ndarray, np.ndarray]
"""Event times, and the log density of the inter-event time that ends at each."""

_LINE_COUNT = 3
_STOPS_PER_BRANCH = 4
_WEEK_COUNT = 12
_TIME_INDEX = TimeIndex("2024-04-15", slot_minutes=60, slots_per_day=18, day_start=6 * 60)
_HOLIDAYS = "CN"
_KM_PER_DEGREE = 111.2
_BYTES_PER_EVENT = 250
"""The processes that are simulated in a loop hold Python lists."""
_AMPLITUDE = 0.99
_ANGULAR_FREQUENCY = 2 * np.pi / 20_000


def generate_demo_metro(seed: int) -> TimeSeries:
    """Generate demo_metro: a city with three lines, rush hours, trips, rain and holidays."""
    rng = np.random.default_rng(seed)
    # Station 0 is the interchange of all lines; each line runs straight through it.
    lines = np.repeat(np.arange(_LINE_COUNT), 2 * _STOPS_PER_BRANCH)
    stops = np.tile(np.delete(np.arange(-_STOPS_PER_BRANCH, _STOPS_PER_BRANCH + 1), _STOPS_PER_BRANCH), _LINE_COUNT)
    names = np.array(["Central", *(f"{'ABC'[line]}{stop:+d}" for line, stop in zip(lines, stops, strict=True))])
    on_line = np.vstack([np.ones(_LINE_COUNT), np.eye(_LINE_COUNT)[lines]])  # (node, line)
    points = np.append(0, 1.2 * stops * np.exp(1j * np.pi * lines / _LINE_COUNT))  # km, as complex numbers
    distances = np.abs(points[:, None] - points)
    same_line = on_line @ on_line.T > 0

    slots = np.arange(_WEEK_COUNT * 7 * _TIME_INDEX.slots_per_day)
    rain = np.maximum(_sample_ar1(rng, len(slots), 1, 0.9) - 0.8, 0)
    temperature_noise = _sample_ar1(rng, len(slots), 1, 0.97)[:, 0]
    temperature = 18 + 10 * slots / len(slots) + 4 * _compute_peak(slots, 15, 4) + temperature_noise
    line_noise = _sample_ar1(rng, len(slots), _LINE_COUNT, 0.92) @ (on_line / on_line.sum(1, keepdims=True)).T
    sizes = rng.uniform(300, 900, len(points)) * (1 + 2 * (distances[0] == 0))
    profile = _compute_daily_profile(slots, distances[0] / distances[0].max())
    entries = rng.poisson(sizes * profile * np.exp(0.12 * line_noise - 0.15 * rain))

    attraction = sizes * np.exp(-distances / 3) * (distances > 0)
    destinations = attraction / attraction.sum(1, keepdims=True)
    months = _TIME_INDEX.get_days(slots).astype("datetime64[M]")
    trips = {month: rng.multinomial(entries[months == month].sum(0), destinations) for month in np.unique(months)}
    return TimeSeries(
        "demo_metro",
        entries[..., None].astype(np.float32),
        _TIME_INDEX,
        Nodes(np.arange(len(names)).astype(str), names, np.stack([points.imag, points.real], 1) / _KM_PER_DEGREE),
        {WEATHER: Covariate(np.column_stack([temperature, rain]).astype(np.float32))},
        graphs={"Line": same_line, "Neighbor": same_line & (distances < 1.3), "Transfer": ~same_line},
        od_matrices=trips,
        holidays=_HOLIDAYS,
        synthetic=True,
    )


def _compute_daily_profile(slots: np.ndarray, relative_distances: np.ndarray) -> np.ndarray:
    """Return (time, node) factors. On workdays, the suburbs board in the morning and the center in the evening."""
    morning = np.outer(_compute_peak(slots, 8, 1), 0.5 + 2 * relative_distances)
    evening = np.outer(_compute_peak(slots, 18, 1.3), 2.2 - 1.7 * relative_distances)
    leisure = _compute_peak(slots, 14, 4)[:, None]
    is_workday = are_workdays(_TIME_INDEX.get_days(slots), _HOLIDAYS)[:, None]
    return 0.05 + np.where(is_workday, morning + evening + 0.4 * leisure, 0.8 * leisure)


def _compute_peak(slots: np.ndarray, hour: float, width: float) -> np.ndarray:
    hours = _TIME_INDEX.day_start / 60 + _TIME_INDEX.slots_of_day(slots)
    return np.exp(-0.5 * ((hours - hour) / width) ** 2)


def _sample_ar1(rng: Generator, length: int, width: int, coefficient: float) -> np.ndarray:
    """Sample (length, width) first-order autoregressive noise of unit variance."""
    noise = rng.normal(size=(length, width))
    for slot in range(1, length):
        noise[slot] = coefficient * noise[slot - 1] + np.sqrt(1 - coefficient**2) * noise[slot]
    return noise


def _simulate_poisson(rng: Generator, count: int) -> Simulation:
    intervals = rng.exponential(size=count)
    return intervals.cumsum(), -intervals


def _simulate_lognormal_renewal(rng: Generator, count: int) -> Simulation:
    """Sample inter-event times of mean 1 and standard deviation 6."""
    variance = math.log(37)
    normal = rng.normal(size=count)
    log_intervals = math.sqrt(variance) * normal - variance / 2
    return np.exp(log_intervals).cumsum(), -log_intervals - (math.log(2 * np.pi * variance) + normal**2) / 2


def _simulate_gamma_renewal(rng: Generator, count: int) -> Simulation:
    """Sample inter-event times of mean 1 and standard deviation 0.5."""
    intervals = rng.gamma(4, 1 / 4, size=count)
    return intervals.cumsum(), np.log(256 / 6 * intervals**3) - 4 * intervals


def _simulate_nonstationary(simulate: Callable[[Generator, int], Simulation], rng: Generator, count: int) -> Simulation:
    """Rescale the time of a stationary process to the rate 1 + 0.99 sin(2πt / 20000)."""

    def compute_rate(times: np.ndarray) -> np.ndarray:
        return 1 + _AMPLITUDE * np.sin(_ANGULAR_FREQUENCY * times)

    def integrate_rate(times: np.ndarray) -> np.ndarray:
        return times + _AMPLITUDE / _ANGULAR_FREQUENCY * (1 - np.cos(_ANGULAR_FREQUENCY * times))

    stationary_times, log_density = simulate(rng, count)
    grid = np.arange(stationary_times[-1] + 2)  # it suffices, since integrate_rate(t) >= t
    times = np.interp(stationary_times, integrate_rate(grid), grid)
    for _ in range(2):  # Newton's method
        times -= (integrate_rate(times) - stationary_times) / compute_rate(times)
    return times, log_density + np.log(compute_rate(times))


def _simulate_self_correcting(rng: Generator, count: int) -> Simulation:
    """Sample the process whose intensity is exp(t - the number of earlier events)."""
    log_intensity = 0.0
    samples = []
    for exposure in rng.exponential(size=count).tolist():
        interval = math.log1p(exposure * math.exp(-log_intensity))
        samples.append((interval, log_intensity + interval - exposure))
        log_intensity += interval - 1
    intervals, log_density = np.transpose(samples)
    return intervals.cumsum(), log_density


def _simulate_hawkes(
    background: float, branching: list[float], decays: list[float], rng: Generator, count: int
) -> Simulation:
    """Sample exactly: the background and each kernel propose a next event, and the earliest one occurs."""
    offspring = [0.0] * len(decays)  # the expected number that each kernel has yet to trigger
    samples = []
    for background_exposure, *exposures in rng.exponential(size=(count, 1 + len(decays))).tolist():
        interval = background_exposure / background
        for exposure, expected, decay in zip(exposures, offspring, decays, strict=True):
            if exposure < expected:
                interval = min(interval, -math.log1p(-exposure / expected) / decay)
        hazard = background
        cumulative_hazard = background * interval
        for kernel, decay in enumerate(decays):
            remaining = offspring[kernel] * math.exp(-decay * interval)
            hazard += decay * remaining
            cumulative_hazard += offspring[kernel] - remaining
            offspring[kernel] = remaining + branching[kernel]
        samples.append((interval, math.log(hazard) - cumulative_hazard))
    intervals, log_density = np.transpose(samples)
    return intervals.cumsum(), log_density


_SIMULATORS: dict[str, Callable[[Generator, int], Simulation]] = {
    "poisson": _simulate_poisson,
    "poisson_nonstationary": partial(_simulate_nonstationary, _simulate_poisson),
    "renewal": _simulate_lognormal_renewal,
    "renewal_nonstationary": partial(_simulate_nonstationary, _simulate_gamma_renewal),
    "self_correcting": _simulate_self_correcting,
    "hawkes1": partial(_simulate_hawkes, 0.2, [0.8], [1]),
    "hawkes2": partial(_simulate_hawkes, 0.2, [0.4, 0.4], [1, 20]),
}


def simulate_process(name: str, seed: int, count: int) -> EventSequences:
    """Simulate `count` events of a test process, with their true log density. Every process has a mean rate of 1."""
    check_memory(count * _BYTES_PER_EVENT, f"{name}, with num_events:{count},", "fewer events")
    times, log_density = _SIMULATORS[name](np.random.default_rng(seed), count)
    return EventSequences(name, times, np.zeros(count, np.int32), np.array(["1"]), true_log_density=log_density)
