"""Generated tables for the tests of layouts and checks."""

from pathlib import Path

import numpy as np
import pandas as pd


def make_wide(days=21, mean=30, freq="h", start="2024-01-01"):
    """Make Poisson counts with a daily cycle for the nodes A, B and C."""
    times = pd.date_range(start, pd.Timestamp(start) + pd.Timedelta(days=days), freq=freq, inclusive="left")
    cycle = 1 - 0.6 * np.cos(2 * np.pi * times.hour.to_numpy() / 24)
    counts = np.random.default_rng(0).poisson(mean * cycle[:, None] * [1, 0.7, 1.4])
    return pd.DataFrame(counts, times.rename("time"), list("ABC"))


def to_long(wide):
    return wide.reset_index().melt("time", var_name="station", value_name="count")


def make_log(wide):
    """Make a row for each count of an hourly table, at a random second of its hour."""
    rows = to_long(wide)
    rows = rows.loc[rows.index.repeat(rows["count"]), ["time", "station"]]
    rows["time"] += pd.to_timedelta(np.random.default_rng(0).integers(0, 3600, len(rows)), "s")
    return rows.sort_values("time", ignore_index=True)


def write_csv(frame, name="data.csv", **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    frame.to_csv(name, **{"index": frame.index.name is not None} | options)
    return name


def assert_series_equal(series, expected):
    """Assert that `series` has the times, nodes and values of the wide frame `expected`."""
    assert series.nodes.ids.tolist() == list(expected)
    np.testing.assert_array_equal(series.clock.get_times(np.arange(len(series))), expected.index.to_numpy())
    np.testing.assert_array_equal(series.values[..., 0], expected.to_numpy(np.float32))
