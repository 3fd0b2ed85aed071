"""Reference values on public data, computed independently in float64."""

import numpy as np
import pandas as pd
import pytest

import stcli
from stcli.benchmarking.suite import Suite
from stcli.errors import InputError

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("real_data")]


def skip_if_absent(path):
    if not path.is_file():
        pytest.skip(f"the mirror has no {path.name}")


def round_scores(result):
    """Return the RMSE and the MAE to three decimals, and the target count."""
    return round(result["metrics"]["rmse"], 3), round(result["metrics"]["mae"], 3), result["scored"]


def test_shanghai_values_and_graphs_match_reference():
    data = stcli.load_data("metro_shanghai", graph="Distance-Correlation-Line-TopK")
    assert (data.series.values.shape, data.series.values.sum(dtype=float)) == ((1368, 288, 1), 333_149_034)
    assert [graph.sum() for graph in data.graphs.values()] == [6_976, 43_740, 9_564, 8_484]


def test_hm_on_shanghai_matches_reference():
    run = stcli.train("HM", "metro_shanghai", closeness_len=0, period_len=0, trend_len=4)
    assert round_scores(run.evaluate()) == (196.938, 80.650, 39_456)
    assert round_scores(run.evaluate(metric_threshold=0))[::2] == (197.975, 39_044)
    assert run.predict()["time"].tolist() == [pd.Timestamp("2016-09-15 06:00")] * 288


def test_hm_on_melbourne_matches_reference():
    windows = {"closeness_len": 1, "period_len": 1, "trend_len": 2}
    run_with_sentinels = stcli.train("HM", "pedestrian_melbourne", windows, missing_value=None)
    assert round_scores(run_with_sentinels.evaluate()) == (145.619, 68.977, 88_330)
    assert stcli.train("HM", "pedestrian_melbourne", windows).evaluate()["scored"] == 88_330 - 797


def test_urban_ev_has_prices_of_each_zone(real_data):
    skip_if_absent(real_data / "urban_ev" / "e_price.csv")
    series = stcli.inspect("urban_ev").data
    prices = pd.read_csv(real_data / "urban_ev" / "e_price.csv")[series.nodes.ids]
    assert series.values.shape == (4344, 275, 1)
    assert series.weather.shape == (4344, 6)
    np.testing.assert_allclose(series.covariates["known/e_price"].values[..., 0], prices, rtol=1e-6)


def test_naive_on_los_loop_matches_reference_by_step(real_data):
    skip_if_absent(real_data / "los_speed.csv")
    result = stcli.train("Naive", "los_loop").evaluate(by="step")
    assert round_scores(result) == (8.418, 4.408, 393 * 12 * 207)
    assert [round(result["by"][step - 1]["mae"], 3) for step in (3, 6, 12)] == [3.562, 4.367, 5.765]


def test_hm_on_taxi_grid_matches_reference_and_rejects_conflicting_range(real_data):
    skip_if_absent(real_data / "NYC12_Taxi_M16x8_T60_InOut.h5")
    result = stcli.train("HM", "taxi_nyc_grid").summarize()
    assert (result["metrics"]["rmse"], result["scored"]) == (pytest.approx(57.73, abs=0.006), 219 * 16 * 8 * 2)
    with pytest.raises(InputError, match="48 times more than once"):
        stcli.train("HM", "taxi_nyc_grid", data_range="all")


def test_xgboost_on_shanghai_matches_uctb():
    run = stcli.train("XGBoost", "metro_shanghai", tree_method="exact", base_score=0.5)
    assert round(run.metrics["rmse"], 2) == 188.47


def test_uctb_names_select_file_and_resampling_hourly_data_warns(caplog):
    data = stcli.load_data("demo_metro", dataset="Pedestrian", city="Melbourne", MergeIndex=12)
    assert data.series.clock.slot_minutes == 720
    assert any(record.levelname == "WARNING" and "MergeIndex" in record.getMessage() for record in caplog.records)


@pytest.mark.parametrize(("kernel_count", "mnll"), [(0, -0.1744), (1, -0.216), (2, -0.237), (3, -0.243)])
def test_poisson_and_hawkes_on_quakes_match_reference(real_data, kernel_count, mnll):
    skip_if_absent(real_data / "Japan_catalog.csv")
    if kernel_count:
        run = stcli.train("Hawkes", "quakes_japan", kernels=kernel_count)
    else:
        run = stcli.train("Poisson", "quakes_japan")
    assert run.summarize()["scored"] == 7_517
    assert run.metrics["mnll"] == pytest.approx(mnll, abs=5e-4 if kernel_count else 5e-5)


def test_yelp_resolution_is_one_second(real_data):
    skip_if_absent(real_data / "yelp_toronto.npz")
    run = stcli.train("Poisson", "yelp_toronto")
    assert (run.record.targets["events"], len(run.predict())) == (215_146, 300)
    assert run.config.task["resolution"] == 1


def test_taobao_keeps_predefined_test_split(real_data):
    skip_if_absent(real_data / "taobao" / "train.pkl")
    result = stcli.train("Poisson", real_data / "taobao").summarize()
    assert (result["data"], result["scored"], result["ties"]) == ("taobao", 28_262, 47)


def test_jersey_city_trips_match_reference(real_data):
    skip_if_absent(real_data / "JC-201606-citibike-tripdata.csv")
    overrides = {"time_column": "Start Time", "node_column": "Start Station ID", "slot": "1h"}
    pattern = real_data / "JC-*.csv"
    summary = stcli.inspect(pattern, overrides, covariates_file=real_data / "newark_airport_2016.csv").facts
    expected = {"nodes": 35, "slots": 2_184, "total": 59_777, "missing": 0, "located": 35, "covariates": 9}
    assert {key: summary[key] for key in expected} == expected
    assert list(summary["edges"]) == ["Distance", "Correlation", "Interaction", "TopK"]
    assert stcli.inspect(pattern, overrides, kind="events").facts["ties"] == 750


def test_dcrnn_graph_and_locations_join_los_speed(real_data):
    skip_if_absent(real_data / "adj_mx.pkl")
    files = {"graph_file": real_data / "adj_mx.pkl", "nodes_file": real_data / "graph_sensor_locations.csv"}
    summary = stcli.inspect(real_data / "los_speed.csv", files, start="2012-03-01", slot="5m").facts
    assert (summary["located"], summary["edges"]["Neighbor"]) == (207, 1_722 - 207)


def test_taxi_grid_has_missing_september(real_data):
    path = real_data / "NYC12_Taxi_M16x8_T60_InOut.h5"
    skip_if_absent(path)
    series = stcli.inspect(path, combine="first").data
    missing_days = series.clock.get_days(np.flatnonzero(np.isnan(series.values).any((1, 2))))
    assert (str(missing_days[0]), str(missing_days[-1]), len(missing_days)) == ("2012-09-02", "2012-09-30", 29 * 24)


def test_melbourne_as_tables_gives_same_task_as_pickle():
    series = stcli.load_data("pedestrian_melbourne", missing_value=None).series
    wide = pd.DataFrame(series.values[..., 0].astype(int), series.clock.get_times(range(len(series))), series.nodes.ids)
    long = wide.rename_axis("time").reset_index().melt("time", var_name="sensor", value_name="count")
    wide.to_csv("wide.csv")
    long.sample(frac=1, random_state=0).to_csv("long.csv", index=False, sep=";")
    long.to_parquet("long.parquet")
    expected = stcli.train("HM", "pedestrian_melbourne").summarize()
    for path in ("wide.csv", "long.csv", "long.parquet"):
        result = stcli.train("HM", path, missing_value=-1).summarize()
        assert (result["metrics"], result["task"]) == (expected["metrics"], expected["task"])


def test_compare_on_shanghai_ranks_stboost_significantly_above_hm():
    runs = [
        stcli.train("HM", "metro_shanghai"),
        stcli.train("STBoost", "metro_shanghai", n_estimators=20, learning_rate=0.3),
    ]
    table = stcli.compare(runs, metric_threshold=0)
    assert table[["model", "verdict"]].values.tolist() == [["STBoost", "best"], ["HM", "worse"]]
    assert table["rmse"][1] == pytest.approx(table["published_rmse"][1], abs=0.01)


def test_uctb_suite_reproduces_published_hm_score_on_metr_la(real_data):
    skip_if_absent(real_data / "METR_LA.zip")
    suite = Suite.read("uctb").select_entries(["HM"], ["metr_la"], 1)
    (variant,) = suite.iter_variants({"closeness_len": 2, "period_len": 1, "trend_len": 4})
    assert round(stcli.train(variant.model, variant.data, variant.overrides).metrics["rmse"], 3) == 10.727


def test_dcrnn_graph_joins_metr_la_by_sensor_id(real_data):
    skip_if_absent(real_data / "METR_LA.zip")
    skip_if_absent(real_data / "adj_mx.pkl")
    inspection = stcli.inspect("metr_la", graph_file=real_data / "adj_mx.pkl")
    assert inspection.data.nodes.ids[0] == "773869"
    assert inspection.facts["edges"]["Neighbor"] == 1_515


@pytest.mark.parametrize(
    ("name", "file_name", "start", "slot_minutes", "node_count", "missing_count"),
    [
        ("metro_nyc", "Metro_NYC.zip", "2022-02-01", 60, 426, 154_062),
        ("bus_nyc", "Bus_NYC.zip", "2022-02-01", 60, 226, 0),
        ("bike_chicago", "Bike_Chicago.zip", "2013-07-01", 60, 585, 0),
        ("metr_la", "METR_LA.zip", "2012-03-01", 5, 207, 575_302),
        ("pedestrian_melbourne", "Pedestrian_Melbourne.zip", "2021-01-01", 60, 55, 12_393),
    ],
)
def test_config_matches_real_file(real_data, name, file_name, start, slot_minutes, node_count, missing_count):
    skip_if_absent(real_data / file_name)
    series = stcli.inspect(name, remove=False).data
    assert (series.clock.format_timestamp(0), series.clock.slot_minutes) == (f"{start} 00:00", slot_minutes)
    assert (len(series.nodes), np.isnan(series.values).sum()) == (node_count, missing_count)
    assert np.nanmin(series.values) >= 0
    assert np.ptp(series.nodes.coordinates, axis=0).max() < 1


@pytest.mark.parametrize("name", ["metro_shanghai", "pedestrian_melbourne", "los_loop"])
def test_hm_interval_coverage_matches_level(name):
    interval = stcli.train("HM", name).evaluate()["interval"]
    assert 0.87 <= interval["coverage"] <= 0.93
    assert interval["busiest_coverage"] >= 0.85
