from dataclasses import replace

import numpy as np
import pytest

from stcli.data.covariates import Covariate
from tests.samples import fit_model, make_series, make_station_events

KEYS = {"STBoost": {"n_estimators": 30, "recent_days": 7, "max_samples": 40_000}, "STMixer": {"hidden_units": 32}}
HORIZON = 6

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("model_name", KEYS)]


def test_known_event_moves_only_its_station_by_its_effect(model_name):
    series, effect, _, _ = make_station_events()
    split = 56 * 24
    model = fit_model(model_name, series.slice_time(0, split), HORIZON, **KEYS[model_name])
    events = series.covariates["known/event"]
    without_events = series.add_covariates([replace(events, values=0 * events.values)])
    origins = np.arange(split, len(series) - HORIZON)
    origins = origins[~effect[origins - 1].any(1)]
    change = (model.predict(series, origins) - model.predict(without_events, origins))[..., 0]
    expected = effect[origins[:, None] + np.arange(HORIZON)]
    for node in np.flatnonzero(expected.any((0, 1))):
        is_event = expected[..., node] > 0
        assert change[..., node][is_event].mean() == pytest.approx(effect.max(), rel=0.1)
    is_other_station = np.broadcast_to(~expected.any(1, keepdims=True), change.shape)
    assert not change[is_other_station].any()


def test_past_covariate_is_read_before_origin_only(model_name):
    rng = np.random.default_rng(0)
    inflow = rng.normal(size=(1200, 3, 1)).astype(np.float32)
    values = 100 + 10 * np.roll(inflow, 1, axis=0)[..., 0] + rng.normal(size=(1200, 3))
    covariate = Covariate(inflow, ("inflow",), ("time", "node", "feature"), "past")
    series = make_series(values, 24).add_covariates([covariate])
    model = fit_model(model_name, series.slice_time(0, 1000), **KEYS[model_name])
    origins = np.arange(1000, 1200)
    forecast = model.predict(series, origins)
    assert np.abs(forecast[:, 0] - series.values[origins]).mean() < 4  # 8 without the covariate
    changed = inflow.copy()
    changed[1100:] += 5
    changed_forecast = model.predict(series.add_covariates([replace(covariate, values=changed)]), origins)
    assert np.array_equal(changed_forecast[origins <= 1100], forecast[origins <= 1100])
