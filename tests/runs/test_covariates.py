"""Training with covariates, and their values at the targets of a new forecast."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stcli
from stcli.errors import InputError, LeakError
from tests.samples import make_frame, make_traffic, write_plugin

COUNTS = make_frame(make_traffic(days=44, node_count=3))
HISTORY = COUNTS[:160]
"""It ends before 2024-02-10."""
PRICES = make_frame(np.arange(176.0)[:, None] + [0, 0.25, 0.5]).rename_axis("time")
EVENTS = "time,station,size\n2024-01-05 06:00,s0,4\n2024-01-09 06:00,s1,6\n2024-02-10 06:00,s2,8\n"


def train_on_covariate(key, index="origins + 1", data=HISTORY, **settings):
    """Train a plug-in that forecasts the covariate `key` at `index`: by default, at the second target."""
    model = write_plugin(f"0 * last + series.covariates[{key!r}].take_slots({index}).reshape(len(origins), -1, 1)")
    return stcli.train(model, data, target_length=2, **settings)


def predict_values(run, *arguments, **keywords):
    table = run.predict(*arguments, **keywords)
    return table["forecast"][table["step"] == 1].tolist()


@pytest.fixture
def event_run():
    Path("events.csv").write_text(EVENTS)
    return train_on_covariate("known/size", future_covariates_file="events.csv")


def test_predict_rereads_event_list_or_uses_stored_one(event_run, caplog):
    assert predict_values(event_run) == [0, 0, 8]
    Path("events.csv").write_text(EVENTS.replace("s2,8", "s1,9"))
    assert predict_values(event_run) == [0, 9, 0]
    Path("events.csv").unlink()
    assert predict_values(event_run) == [0, 0, 8]
    assert predict_values(event_run, COUNTS) == [0, 0, 0]
    assert "stored covariates apply" in caplog.text


@pytest.mark.parametrize(("rows", "expected"), [("2024-02-10,s0,5", [5, 0, 0]), ("", [0, 0, 0])])
def test_predict_future_covariates_replace_planned_events(event_run, cli, rows, expected):
    Path("tomorrow.csv").write_text(f"date,station,size\n{rows}")
    assert cli("predict", "--future-covariates", "tomorrow.csv", "-o", "out.csv").code == 0
    assert pd.read_csv("out.csv").query("step == 1")["forecast"].tolist() == expected


def test_predict_invalid_future_covariates_raise(event_run):
    event = pd.DataFrame({"date": ["2024-02-10"], "station": "s0", "size": 5})
    with pytest.raises(InputError, match="none of the run's known covariates, which are size"):
        event_run.predict(future_covariates=event.rename(columns={"size": "crowd"}))
    with pytest.raises(InputError, match="holds no node"):
        event_run.predict(future_covariates=event.assign(station="s9"))
    with pytest.raises(InputError, match=r"size is absent .* 2024-02-10 00:00.* s0"):
        event_run.predict(future_covariates=event.assign(size=np.nan))
    with pytest.raises(InputError, match="--split"):
        event_run.predict(future_covariates=event, split="test")


def test_predict_table_sets_indicator_of_list_with_its_columns():
    Path("closures.csv").write_text("date\n2024-01-03")
    Path("events.csv").write_text(EVENTS + "2024-01-20 06:00,s0,")
    run = train_on_covariate("known/events event", future_covariates_file=["closures.csv", "events.csv"])
    event = pd.DataFrame({"date": ["2024-02-10"], "station": "s0", "size": np.nan})
    assert predict_values(run, future_covariates=event) == [1, 0, 0]
    assert predict_values(run, future_covariates=event[["date"]]) == [0, 0, 1]


def test_predict_absent_known_covariate_is_refused_by_name_and_time():
    PRICES[:161].to_csv("price.csv")
    run = train_on_covariate("known/price", future_covariates_file="price.csv")
    with pytest.raises(InputError, match=r"price is absent .* at 2024-02-10 06:00"):
        run.predict()
    with pytest.raises(InputError, match=r"price is absent .* node\(s\) s2"):
        run.predict(future_covariates=PRICES[["s0", "s1"]])
    assert predict_values(run, future_covariates=PRICES[161:162]) == [161, 161.25, 161.5]
    assert predict_values(run, COUNTS[:170][["s2", "s0"]], future_covariates=PRICES) == [171, 171.5]


def test_train_absent_known_covariate_is_refused_only_if_model_uses_it(caplog):
    prices = PRICES.drop(PRICES.index[158])
    with pytest.raises(InputError, match=r"frame_1 is absent .* at 2024-02-09 12:00"):
        train_on_covariate("known/frame_1", future_covariates_file=prices)
    run = stcli.train("Naive", HISTORY, future_covariates_file=prices)
    assert "Naive does not use covariates, so it ignores frame_1" in caplog.text
    run.predict(future_covariates=PRICES)
    assert "--future-covariates is ignored" in caplog.text


def test_predict_resamples_and_bins_future_covariates():
    stations = pd.DataFrame({"id": ["s0", "s1", "s2"], "lat": 1, "lon": [1, 1.1, 2]})
    keys = {"nodes_file": stations, "grid": "1x2", "MergeIndex": 2}
    run = train_on_covariate("known/frame_1", future_covariates_file=PRICES[:160], **keys)
    assert predict_values(run, future_covariates=PRICES) == [162.625, 163]


def test_predict_new_category_is_appended_with_warning(caplog):
    events = pd.DataFrame({"date": ["2024-01-05", "2024-01-09"], "type": ["match", "parade"]})
    run = train_on_covariate("known/type", future_covariates_file=events)
    assert predict_values(run, future_covariates=events[1:].assign(date="2024-02-10")) == [2, 2, 2]
    assert predict_values(run, future_covariates=events[1:].assign(date="2024-02-10", type="ballet")) == [3, 3, 3]
    assert "New values of type" in caplog.text
    with pytest.raises(InputError, match="type by node"):
        run.predict(future_covariates=events.assign(station="s0"))


def test_predict_input_takes_past_covariates_by_key_and_static_ones_from_run(caplog):
    stations = pd.DataFrame({"id": ["s0", "s1", "s2"], "capacity": [10, 20, 30]})
    past = "np.nan_to_num(series.covariates['past/frame_1'].values[origins - 1])"
    model = write_plugin(f"{past} + series.covariates['static/capacity'].values")
    run = stcli.train(model, HISTORY, past_covariates_file=PRICES[:160], nodes_file=stations, static_columns="capacity")
    assert predict_values(run, COUNTS, past_covariates_file=PRICES) == [185, 195.25, 205.5]
    assert predict_values(run, COUNTS) == [10, 20, 30]
    assert "values of frame_1 are missing" in caplog.text
    with pytest.raises(InputError, match="without future_covariates_file"):
        run.predict(future_covariates=PRICES)


@pytest.mark.parametrize("value", [5, "crash"])
def test_leak_check_reading_rare_past_event_at_origin_raises(value):
    incidents = pd.DataFrame({"time": HISTORY.index[[20, 153]], "station": "s1", "incident": value})
    assert train_on_covariate("past/incident", "origins - 1", past_covariates_file=incidents).metrics["rmse"] > 0
    with pytest.raises(LeakError):
        train_on_covariate("past/incident", "origins", past_covariates_file=incidents)
