"""Generated datasets, plug-ins and helpers that the tests share."""

import pickle
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from stcli.config.layers import ConfigLayer, get_builtin_directory, get_config_name, get_model_reference
from stcli.data.covariates import Covariate
from stcli.data.events import join_sequences
from stcli.data.loading import read_series
from stcli.data.series import Nodes, TimeSeries
from stcli.data.settings import SeriesReaderConfig
from stcli.data.time_index import TimeIndex
from stcli.models.registry import find_model, make_forecaster
from stcli.process import ignore_progress
from stcli.tasks.series import TrainingData

MONDAY = "2024-01-01"


def get_settings_type(model):
    """Return the settings class of a model name or YAML."""
    layer = ConfigLayer.read("model", model)
    return find_model(get_model_reference(layer.name, layer.raw))


def list_builtin_models(kind):
    """List the names of the built-in model YAMLs of `kind`."""
    names = sorted(map(get_config_name, get_builtin_directory("model").glob("*.yml")))
    return [name for name in names if get_settings_type(name).kind == kind]


def make_traffic(days=30, slots_per_day=4, node_count=5, seed=0):
    """Return (slot, node) Poisson counts with a daily period."""
    profile = 1.5 + np.sin(2 * np.pi * np.arange(days * slots_per_day) / slots_per_day)
    rates = np.outer(profile, 30 + 10 * np.arange(node_count))
    return np.random.default_rng(seed).poisson(rates).astype(np.float32)


def make_series(values, slots_per_day=4, start=MONDAY, weather=None, **fields):
    """Return a `TimeSeries` of `values`, whose node and channel axes are optional."""
    values = np.asarray(values, np.float32)
    if values.ndim < 3:
        values = values.reshape(len(values), -1, 1)
    fields.setdefault("nodes", Nodes.from_ids(np.arange(values.shape[1])))
    series = TimeSeries("sample", values, TimeIndex(start, 1440 // slots_per_day, slots_per_day), **fields)
    return series if weather is None else series.replace_weather(weather)


def fit_model(model, data, horizon=1, **settings):
    """Fit a forecaster on all of `data`, a `TimeSeries` or its values. Its `report` is the `FitReport`."""
    series = data if isinstance(data, TimeSeries) else make_series(data)
    forecaster = make_forecaster(find_model(model)(**settings), horizon, series.clock)
    forecaster.report = forecaster.fit(TrainingData(series, len(series), horizon), 0, ignore_progress)
    return forecaster


def make_hourly_counts(days=42, node_count=3, seed=0):
    """Return a frame of hourly Poisson counts with two daily peaks, between about 20 and 100."""
    hours = np.arange(24 * days) % 24
    rates = 20 + 80 * np.exp(-(((hours - 8) / 3) ** 2)) + 60 * np.exp(-(((hours - 17) / 3) ** 2))
    return make_frame(np.random.default_rng(seed).poisson(rates[:, None], (len(hours), node_count)).astype(float), "1h")


def make_frame(values, freq="6h", start=MONDAY):
    """Return (slot, node) `values` as a wide frame with the columns s0, s1 and so on."""
    frame = pd.DataFrame(values, pd.date_range(start, periods=len(values), freq=freq))
    return frame.rename(columns=lambda column: f"s{column}")


class StationEvents(NamedTuple):
    """Hourly counts with events of a known effect, as a series and as the two tables that give it."""

    series: TimeSeries
    """Its covariate known/event is 1 at a station during its event."""
    effect: np.ndarray
    """(slot, node): the expected count that the events add."""
    counts: pd.DataFrame
    events: pd.DataFrame
    """A row for each event, with `start`, `end` and `station`, for `future_covariates_file`."""


def make_station_events(days=70, node_count=6, effect=300, seed=0):
    """Return Poisson counts of 100 to 750 an hour. Each day, a three-hour event adds `effect` at one random station."""
    rng = np.random.default_rng(seed)
    starts = 24 * np.arange(days) + rng.integers(8, 21, days)
    nodes = rng.integers(node_count, size=days)
    is_event = np.zeros((24 * days, node_count), np.float32)
    is_event[starts[:, None] + np.arange(3), nodes[:, None]] = 1
    profile = 2 - np.cos(2 * np.pi * np.arange(24 * days) / 24)
    values = rng.poisson(np.outer(profile, np.linspace(100, 250, node_count)) + effect * is_event)
    counts = make_frame(values, "1h")
    events = pd.DataFrame(
        {"start": counts.index[starts], "end": counts.index[starts + 3], "station": counts.columns[nodes]}
    )
    covariate = Covariate(is_event[..., None], ("event",), ("time", "node", "feature"), "known", is_sparse=True)
    series = make_series(values, 24, nodes=Nodes.from_ids(counts.columns)).add_covariates([covariate])
    return StationEvents(series, effect * is_event, counts, events)


def make_uctb_dict(values, slots_per_day=4, start=MONDAY, **entries):
    """Return a UCTB dictionary with stations 556 m apart along a meridian. `entries` replace its top-level keys."""
    stations = [[f"s{node}", "2020-01-01", 0.005 * node, 0.0, f"Stop {node}"] for node in range(values.shape[1])]
    end = np.datetime64(start[:10]) + np.timedelta64(len(values) // slots_per_day, "D")
    return {
        "TimeRange": [start, str(end)],
        "TimeFitness": 1440 // slots_per_day,
        "Node": {"TrafficNode": values, "StationInfo": stations, "TrafficMonthlyInteraction": []},
        "Grid": {"TrafficGrid": [], "GridLatLng": []},
        "ExternalFeature": {"Weather": []},
    } | entries


def make_arrival_times(count=300, seed=0):
    """Return the event times of a Poisson process of rate 1."""
    return np.random.default_rng(seed).exponential(size=count).cumsum()


def make_events(*sequences):
    """Return the `EventSequences` of arrays of times."""
    return join_sequences("sample", sequences)


def write_lines(sequences, path="events.txt"):
    """Write a line of times for each sequence, and return the path."""
    Path(path).write_text("".join(" ".join(map(str, np.asarray(times).tolist())) + "\n" for times in sequences))
    return Path(path)


def write_pickle(content, path="city.pkl", protocol=None):
    """Pickle `content`, and return the path."""
    Path(path).write_bytes(pickle.dumps(content, protocol))
    return Path(path)


PLUGIN = """
from pathlib import Path

import numpy as np

from stcli import FitReport, Forecaster, ModelSettings, setting


class Last(Forecaster):
    class Settings(ModelSettings):
        offset: float = setting(0, "Added to the forecast.")

    history = 1

    def fit(self, training, seed, progress):
        return FitReport()

    def predict(self, series, origins):
        Path("it ran").touch()
        last = np.nan_to_num(series.values[origins - 1], nan=50)
        return np.repeat((FORECAST)[:, None], self.horizon, axis=1) + self.settings.offset

    def save(self, directory):
        (directory / "nothing").touch()

    def load(self, directory):
        pass
"""


def write_plugin(forecast="last", path="mine.py"):
    """Write a model that repeats the expression `forecast` over the horizon, and return its reference."""
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(PLUGIN.replace("FORECAST", forecast))
    return f"{path}:Last"


def read_content(content, name="t.csv", **reader_settings):
    """Read a series from a path, a frame, or the text or bytes of a file called `name`."""
    if isinstance(content, str | bytes):
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        content = Path(name)
    return read_series(content, SeriesReaderConfig(**reader_settings), "t")


def write_noisy_plugin(path="noisy.py"):
    """Write a model that adds its seed to the forecast, and return its reference.

    Its fit raises with `offset:13` and is killed with `offset:14`. With `offset:15` it writes its process id into the
    directory $WAITING, and blocks until the file `go` exists there.
    """
    fit = """assert self.settings.offset != 13, "unlucky"
        if self.settings.offset == 14:
            os.kill(os.getpid(), 9)
        if self.settings.offset == 15:
            Path(os.environ["WAITING"], str(os.getppid())).write_text(str(os.getpid()))
            while not Path(os.environ["WAITING"], "go").exists():
                time.sleep(0.05)
        self.shift = seed
        return FitReport()"""
    source = PLUGIN.replace("return FitReport()", fit).replace('Path("it ran").touch()', "")
    Path(path).write_text("import os, time" + source.replace("FORECAST", "last + self.shift"))
    return f"{path}:Last"


def write_table(values=None, path="counts.csv"):
    """Write `values`, by default 60 days of traffic, as a wide CSV file, and return `path`."""
    make_frame(make_traffic(days=60) if values is None else values).to_csv(path)
    return path


def wait_until(predicate, timeout=300):
    """Poll `predicate`, and return its first truthy result. `timeout`, in seconds, only ends a test that hangs."""
    deadline = time.monotonic() + timeout
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"{predicate} is still false after {timeout} s"
        time.sleep(0.05)
    return result
