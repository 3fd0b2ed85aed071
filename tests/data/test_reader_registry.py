"""A new format needs one module and one entry of `READERS`."""

from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest

import stcli
from stcli.config.experiment import ExperimentConfig
from stcli.data import readers
from stcli.data.events import join_sequences
from stcli.data.readers import READERS, Reader
from stcli.data.series import Nodes, TimeSeries
from stcli.data.time_index import TimeIndex
from stcli.errors import InputError
from stcli.runs.provenance import list_entry_modules
from tests.samples import make_arrival_times, make_traffic, write_lines


def read_hourly(path, config, name, trained):
    values = np.loadtxt(path, np.float32, ndmin=2)[..., None]
    clock = TimeIndex.from_frequency(np.datetime64("2024-01-01"), 60)
    return TimeSeries.from_values(name, values, clock, Nodes.from_ids(np.arange(values.shape[1])))


def read_arrivals(path, config, name):
    return join_sequences(name, [np.fromfile(path)])


@pytest.fixture
def registered_readers(monkeypatch):
    series_reader = Reader("series", f"{__name__}:read_hourly", (".hourly",))
    event_reader = Reader("events", f"{__name__}:read_arrivals", (".arrivals",))
    monkeypatch.setattr(readers, "READERS", [*READERS, series_reader, event_reader])


def test_registered_series_reader_trains_and_applies_missing_value(registered_readers):
    values = make_traffic(slots_per_day=24)
    values[0, 0] = -1
    np.savetxt("city.HOURLY", values)
    assert np.isnan(stcli.load_data("city.HOURLY", missing_value=-1).series.values).sum() == 1
    run = stcli.train("Naive", "city.HOURLY", missing_value=-1)
    assert run.predict("city.HOURLY")["forecast"].tolist() == values[-1].tolist()


def test_registered_event_reader_trains(registered_readers):
    times = make_arrival_times()
    times.tofile("calls.arrivals")
    expected = stcli.train("Poisson", write_lines([times])).metrics["mnll"]
    assert stcli.train("Poisson", "calls.arrivals").metrics["mnll"] == expected


def test_find_reader_unknown_suffix_error_lists_registered_suffixes(registered_readers):
    Path("city.unknown").touch()
    with pytest.raises(InputError, match=r"city\.unknown.*\.hourly"):
        readers.find_reader("series", "city.unknown")


@pytest.mark.parametrize("reader", READERS, ids=lambda reader: reader.function)
def test_reader_reference_resolves_and_enters_source_hash(reader):
    assert callable(resolve_name(reader.function))
    config = ExperimentConfig.read("Naive" if reader.kind == "series" else "Poisson", None, {})
    assert reader.function in list_entry_modules(config)
