"""The built-in data configs and the suite `uctb`, on generated files in the layout of the real ones."""

import numpy as np
import pytest

import stcli
from stcli.benchmarking.suite import Suite
from stcli.config.layers import ConfigLayer, list_configs
from stcli.data.time_index import are_workdays
from tests.samples import make_traffic, make_uctb_dict, write_pickle

US_PREFIXES = ("bike_", "bus_nyc", "los_loop", "metr_la", "metro_nyc", "pems_bay", "taxi_")


@pytest.mark.parametrize(
    ("name", "marker"),
    [("metro_nyc", -1), ("flow_hamburg", -1), ("pedestrian_melbourne", -1), ("metr_la", 0), ("pems_bay", 0)],
)
def test_config_masks_missing_value_marker(name, marker):
    values = make_traffic()
    values[-3:, 0] = marker
    series = stcli.inspect(name, file=write_pickle(make_uctb_dict(values))).data
    assert np.array_equal(np.isnan(series.values[..., 0]), values == marker)


@pytest.mark.parametrize("name", ["metr_la", "pems_bay"])
def test_uctb_suite_tests_last_fifth_of_speeds_and_keeps_zeros(name):
    values = np.full((10 * 288, 3), 60.0)
    values[::12] = 0
    (variant,) = Suite.read("uctb").select_entries(["HM"], [name], 1).iter_variants({})
    dataset = stcli.load_data(
        variant.data, variant.overrides, file=write_pickle(make_uctb_dict(values, slots_per_day=288))
    )
    assert dataset.test.actual.shape[0] == 2 * 24
    assert (dataset.test.actual == 55).all()


@pytest.mark.parametrize(
    "name", [name for name in list_configs("data") if name.startswith(US_PREFIXES) and name != "taxi_events"]
)
def test_us_config_treats_state_holidays_as_workdays(name):
    region = ConfigLayer.read("data", name).values["holidays"]
    # Lincoln, Susan B. Anthony, Casimir Pulaski, Cesar Chavez, Emancipation and Election Day
    state_holidays = ["2016-02-12", "2017-02-15", "2016-03-07", "2017-03-31", "2017-04-17", "2016-11-08"]
    assert are_workdays(np.array(state_holidays, "datetime64[D]"), region).all()
    assert not are_workdays(np.array(["2016-07-04", "2016-11-24"], "datetime64[D]"), region).any()
