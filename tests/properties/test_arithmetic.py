"""Windows and metrics, compared with reference implementations in plain Python."""

import math
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import stcli
from stcli.metrics.registry import METRICS
from stcli.tasks.base import Forecast
from tests.samples import fit_model, make_frame, make_series

WINDOW_LENGTHS = st.fixed_dictionaries(
    {"closeness_len": st.integers(0, 9), "period_len": st.integers(0, 8), "trend_len": st.integers(0, 3)}
).filter(lambda lengths: any(lengths.values()))
SLOTS_PER_DAY = st.sampled_from([1, 2, 3, 6])
HORIZONS = st.integers(1, 5)
NUMBERS = st.just(0.0) | st.floats(-(2.0**100), 2.0**100, width=32)


def make_distinct_values(slots_per_day):
    """Return 60 days of two nodes, with no value repeated."""
    return np.random.default_rng(0).permutation(60 * slots_per_day * 2).reshape(-1, 2).astype(np.float32)


def get_strides(slots_per_day):
    return {"closeness": 1, "period": slots_per_day, "trend": 7 * slots_per_day}


def list_window_slots(target, origin, length, stride):
    """List the last `length` slots before `origin` that precede `target` by a multiple of `stride`, oldest first."""
    slots = [slot for slot in range(origin) if (target - slot) % stride == 0]
    assert len(slots) >= length
    return slots[len(slots) - length :]


@pytest.mark.slow
@given(WINDOW_LENGTHS, SLOTS_PER_DAY, HORIZONS, st.sampled_from(["train", "validation", "test"]))
def test_windows_match_reference(lengths, slots_per_day, horizon, split):
    values = make_distinct_values(slots_per_day)
    frame = make_frame(values, f"{24 // slots_per_day}h")
    samples = getattr(stcli.load_data(frame, normalize=False, target_length=horizon, **lengths), split)
    origins = samples.origins
    assert samples.actual[..., 0].tolist() == [values[origin : origin + horizon].tolist() for origin in origins]
    for name, stride in get_strides(slots_per_day).items():
        length = lengths[f"{name}_len"]
        expected = [values[list_window_slots(origin, origin, length, stride)].tolist() for origin in origins]
        assert getattr(samples, name)[..., 0].tolist() == expected


@given(
    lengths=WINDOW_LENGTHS,
    slots_per_day=SLOTS_PER_DAY,
    horizon=HORIZONS,
    day=st.integers(21, 59),
    missing_slots=st.sets(st.integers(0, 359), max_size=60),
    slot_offset=st.integers(0, 5),
)
def test_hm_forecasts_mean_of_observed_window_values(lengths, slots_per_day, horizon, day, missing_slots, slot_offset):
    values = make_distinct_values(slots_per_day)[:, 0]
    origin = day * slots_per_day + slot_offset % slots_per_day
    values[[slot for slot in missing_slots if slot < len(values) and slot != origin - 1]] = np.nan
    series = make_series(values, slots_per_day)
    forecast = fit_model("HM", series, horizon, **lengths).predict(series, np.array([origin]))
    for step in range(horizon):
        slots = []
        for name, stride in get_strides(slots_per_day).items():
            slots += list_window_slots(origin + step, origin, lengths[f"{name}_len"], stride)
        observed = [float(values[slot]) for slot in slots if not math.isnan(values[slot])]
        assert forecast[0, step].item() == pytest.approx(fmean(observed or [values[origin - 1]]))


@given(array_shapes(max_dims=4, max_side=3), st.none() | NUMBERS, st.data())
def test_metrics_match_reference(shape, threshold, data):
    predicted = data.draw(arrays(np.float32, shape, elements=NUMBERS))
    actual = data.draw(arrays(np.float32, shape, elements=NUMBERS | st.just(math.nan)))
    lower_bound = -math.inf if threshold is None else threshold
    all_pairs = zip(predicted.ravel().tolist(), actual.ravel().tolist(), strict=True)
    pairs = [(y_pred, y) for y_pred, y in all_pairs if y > lower_bound]
    nonzero_pairs = [(y_pred, y) for y_pred, y in pairs if y]
    expected = dict.fromkeys(("rmse", "mae", "mape", "smape", "wape", "mase", "bias"))
    if pairs:
        expected["rmse"] = math.sqrt(fmean((y_pred - y) ** 2 for y_pred, y in pairs))
        expected["mae"] = fmean(abs(y_pred - y) for y_pred, y in pairs)
        expected["bias"] = fmean(y_pred - y for y_pred, y in pairs)
    if nonzero_pairs:
        expected["mape"] = fmean(abs(y_pred - y) / abs(y) for y_pred, y in nonzero_pairs)
        expected["smape"] = fmean(2 * abs(y_pred - y) / (abs(y_pred) + abs(y)) for y_pred, y in nonzero_pairs)
        expected["wape"] = sum(abs(y_pred - y) for y_pred, y in pairs) / sum(abs(y) for _, y in pairs)
    scores = METRICS["series"].score(Forecast(predicted, actual), threshold)
    assert scores.counts == {"scored": len(pairs), "mape_scored": len(nonzero_pairs)}
    tolerance = 1e-9 + 1e-15 * (expected["mae"] or 0)  # the bias is a sum of errors that can cancel
    assert scores.point_metrics == {
        name: value if value is None else pytest.approx(value, rel=1e-12, abs=tolerance)
        for name, value in expected.items()
    }
