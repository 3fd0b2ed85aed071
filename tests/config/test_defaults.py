"""Default windows, graphs and thresholds adapt to the data. User-specified values do not."""

from pathlib import Path

import numpy as np
import pytest

import stcli
from examples.make_trips import make_trips
from stcli.config.experiment import ExperimentConfig
from stcli.errors import InputError
from stcli.evaluation.loading import prepare_experiment
from stcli.process import ignore_progress
from tests.samples import (
    make_frame,
    make_traffic,
    make_uctb_dict,
    write_pickle,
    write_table,
)

THREE_WEEKS = make_frame(make_traffic(days=21))
NODE_COUNT = 12
PAIR_COUNT = NODE_COUNT * (NODE_COUNT - 1)


@pytest.fixture
def table_path():
    return write_table(make_traffic(days=60, node_count=NODE_COUNT))


def get_window_lengths(settings):
    return tuple(settings[f"{name}_len"] for name in ("closeness", "period", "trend"))


@pytest.mark.parametrize(
    ("model", "table", "expected"),
    [
        ("XGBoost", THREE_WEEKS, (6, 7, 1)),
        ("XGBoost", make_frame(make_traffic(days=14, slots_per_day=1), "D"), (5, 5, 0)),
        ("XGBoost", make_frame(make_traffic(days=70)), (6, 7, 4)),
        ("HM", THREE_WEEKS, (0, 0, 2)),
        ("HM", THREE_WEEKS[:20], (0, 4, 0)),
        ("HM", THREE_WEEKS[:4], (2, 0, 0)),
    ],
)
def test_default_windows_short_data_are_shortened(model, table, expected, caplog):
    caplog.set_level("INFO")
    run = stcli.train(model, table)
    assert get_window_lengths(run.settings) == expected
    assert ("_len:" in caplog.text) == (expected != (6, 7, 4))
    assert run.predict(table).equals(run.predict())


def test_default_windows_adapt_for_members_and_load_data():
    run = stcli.train("Ensemble", THREE_WEEKS[:28], members="HM,SeasonalNaive")
    assert (run.settings["HM.period_len"], run.settings["SeasonalNaive.season"]) == (5, "day")
    assert stcli.load_data(THREE_WEEKS).train.trend.shape[1] == 1


@pytest.mark.slow
def test_user_specified_keys_are_applied_or_rejected():
    assert get_window_lengths(stcli.train("XGBoost", THREE_WEEKS, trend_len=2).settings) == (6, 7, 2)
    Path("mine.model.yml").write_text("model: HM\ntrend_len: 4\n")
    for model, keys in (("HM", {"trend_len": 4}), ("mine.model.yml", {})):
        with pytest.raises(InputError, match="trend_len:4 needs 28 days"):
            stcli.train(model, THREE_WEEKS, keys)
    with pytest.raises(InputError, match="coordinates"):
        stcli.train("STBoost", THREE_WEEKS, graph="Distance")


@pytest.mark.slow
def test_default_graphs_are_available_graphs():
    THREE_WEEKS.to_csv("t.csv")
    assert list(stcli.load_data(THREE_WEEKS).graphs) == ["Correlation"]
    assert list(stcli.load_data("demo_metro", file="t.csv").graphs) == ["Correlation"]
    assert list(stcli.load_data(make_trips(), slot="1h").graphs) == ["Distance", "Correlation", "Interaction"]
    sparse = stcli.load_data(make_trips(per_day=24), slot="1h", threshold_distance=100)
    assert list(sparse.graphs) == ["Correlation"]


def test_default_remove_for_table_keeps_inactive_nodes():
    THREE_WEEKS.assign(s0=0).to_csv("t.csv")
    assert [stcli.inspect("t.csv", keys).facts["nodes"] for keys in ({}, {"remove": True})] == [5, 4]


@pytest.mark.parametrize("keys", [{}, {"graph": "Correlation"}])
def test_default_threshold_correlation_graph_is_incomplete(table_path, keys):
    assert 0.3 < stcli.load_data(table_path, keys).graphs["Correlation"].sum() / PAIR_COUNT < 0.7


def test_user_specified_threshold_is_kept(table_path):
    Path("city.data.yml").write_text(f"file: {table_path}\nthreshold_correlation: 0\n")
    for dataset in (stcli.load_data(table_path, threshold_correlation=0), stcli.load_data("city.data.yml")):
        assert dataset.graphs["Correlation"].sum() == PAIR_COUNT


def test_builtin_threshold_isolating_most_nodes_is_lowered():
    noise = np.random.default_rng(0).poisson(5, (240, NODE_COUNT))
    dataset = stcli.load_data("metro_nyc", file=write_pickle(make_uctb_dict(noise)))
    assert dataset.graph_settings.threshold_correlation < 0.7
    assert dataset.graphs["Correlation"].any(1).mean() > 0.75


@pytest.mark.slow
def test_adapted_threshold_is_recorded_and_logged(table_path, caplog):
    caplog.set_level("INFO")
    threshold = stcli.train("STBoost", table_path, n_estimators=2).settings["threshold_correlation"]
    assert threshold > 0
    assert f"threshold_correlation:{threshold}" in caplog.text


@pytest.mark.parametrize(("model", "is_adapted"), [("STMeta_v1", True), ("STMeta_v0", False), ("DCRNN", False)])
def test_default_threshold_adapts_only_if_model_reads_graph(model, is_adapted):
    path = write_pickle(make_uctb_dict(make_traffic(days=60, node_count=NODE_COUNT)))
    config = ExperimentConfig.read(model, path, {"graph": "Distance-Correlation"})
    experiment = prepare_experiment(config, None, ignore_progress)
    assert (experiment.model.settings.threshold_correlation > 0) == is_adapted


@pytest.mark.slow
@pytest.mark.parametrize(
    ("days", "overrides", "expected"),
    [(60, {}, (4, 10)), (300, {}, (None, 3)), (300, {"stretch": 4}, (4, 3)), (300, {"preset": "published"}, (4, 100))],
)
def test_stid_defaults_adapt_to_long_data(days, overrides, expected):
    frame = make_frame(make_traffic(days=days, slots_per_day=24), "1h")
    experiment = prepare_experiment(ExperimentConfig.read("STID", frame, overrides), frame, ignore_progress)
    assert (experiment.model.settings.stretch, experiment.model.settings.max_epoch) == expected
