"""The effect of covariates on a network's forecast."""

import numpy as np
import pandas as pd
import pytest

import stcli
from tests.samples import make_station_events

pytestmark = pytest.mark.slow


def test_network_event_moves_only_its_station_by_true_effect():
    data = make_station_events()
    run = stcli.train("STMeta_v0", data.counts, future_covariates_file=data.events, period_len=0, trend_len=0)
    effects = []
    for origin in 24 * 68 + np.array([10, 13, 16, 19]):
        event = pd.DataFrame({"time": [data.counts.index[origin]], "station": "s2"})
        with_event = run.predict(data.counts[:origin], future_covariates=event)
        without_event = run.predict(data.counts[:origin], future_covariates=event[:0])
        effects.append(with_event["forecast"] - without_event["forecast"])
    np.testing.assert_allclose(np.mean(effects, axis=0), [0, 0, 300, 0, 0, 0], rtol=0.1)


def test_network_reads_past_covariate_only_before_origin():
    counts = make_station_events(days=12).counts
    past = counts.rename_axis("time") % 7
    stations = pd.DataFrame({"id": counts.columns, "lat": 1, "lon": range(6), "line": list("aabbcc")})
    keys = {"nodes_file": stations, "static_columns": "line", "grid": "1x3", "loss": "pinball", "conv_filters": 2}
    run = stcli.train("DeepST", counts, past_covariates_file=past, max_epoch=1, target_length=2, **keys)

    def predict_with_change(first_slot):
        changed = past.add(5 * (np.arange(len(past)) >= first_slot), axis=0)
        return run.predict(counts[:250], past_covariates_file=changed)["forecast"].to_numpy()

    expected = predict_with_change(len(past))
    np.testing.assert_array_equal(predict_with_change(250), expected)
    assert (predict_with_change(249) != expected).all()
