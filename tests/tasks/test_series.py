"""The selection, the splits and the fingerprint of a series task."""

import numpy as np
import pytest
from numpy import nan

from stcli.errors import InputError
from stcli.tasks.series import SeriesTask
from stcli.tasks.settings import TaskSettings
from tests.samples import make_series, make_traffic


def make_task(series, **settings):
    return SeriesTask.create(series, TaskSettings(**settings))


@pytest.mark.parametrize(
    ("aggregation", "expected"), [("sum", [6, nan, nan]), ("Average", [3, 5, nan]), ("MAX", [4, 5, nan])]
)
def test_resampling_aggregates_values_and_averages_covariates(aggregation, expected):
    series = make_series([2, 4, 5, nan, nan, nan] * 4, weather=np.arange(24, dtype=np.float32)[:, None])
    resampled = make_task(series, MergeIndex=2, MergeWay=aggregation).series
    assert np.array_equal(resampled.values[:3].ravel(), expected, equal_nan=True)
    assert resampled.weather[:2, 0].tolist() == [0.5, 2.5]
    assert (resampled.clock.slot_minutes, resampled.clock.slots_per_day) == (720, 2)


@pytest.mark.parametrize(
    ("data_range", "slot_count", "start"),
    [("All", 120, "2024-01-01"), ("0.51", 61, "2024-01-01"), (1, 120, "2024-01-01"), (["2", "12.5"], 42, "2024-01-03")],
)
def test_data_range_selects_fraction_or_days(data_range, slot_count, start):
    series = make_task(make_series(make_traffic()), data_range=data_range).series
    assert (len(series), series.clock.format_timestamp(0)[:10]) == (slot_count, start)


def test_default_split_of_metr_la_matches_uctb():
    task = make_task(make_series(np.full(34_272, 9), slots_per_day=288))
    (fold,) = task.folds
    assert (fold.test.start, len(task.get_origins(fold))) == (30_844, 3_428)


def test_origins_with_long_horizon_keep_targets_within_split():
    task = make_task(make_series(make_traffic(days=25)), target_length=3, test_ratio=0.2, validate_ratio=0.25)
    (fold,) = task.folds
    training = task.get_training_data(fold)
    assert task.get_origins(fold.make_validation_fold()).tolist() == list(range(60, 78))
    assert training.validation_origins.tolist() == list(range(60, 78))
    assert task.get_origins(fold).tolist() == list(range(80, 98))
    assert len(training.series) == 80


def test_remove_drops_nodes_inactive_in_training_and_their_edges():
    values = np.tile([0.25, 0.26, 0, nan, 9], (40, 1))  # the limit is 1 a day, which is 0.25 a slot
    values[36:] = 1000
    series = make_series(values, graphs={"Line": np.arange(25).reshape(5, 5)})
    selected = make_task(series).series
    assert selected.nodes.ids.tolist() == ["1", "4"]
    assert selected.graphs["Line"].tolist() == [[6, 9], [21, 24]]
    assert len(make_task(series, remove=False).series.nodes) == 5


def test_nodes_and_channel_select_subset():
    values = np.arange(240).reshape(40, 3, 2)
    assert np.array_equal(make_task(make_series(values), nodes="2,0", channel=1).series.values, values[:, [0, 2], 1:])


def test_fingerprint_depends_on_targets_and_ignores_equivalent_settings():
    series = make_series(make_traffic())
    fingerprint = make_task(series).fingerprint
    assert make_task(series, data_range=1, remove=False, MergeWay="max").fingerprint == fingerprint
    changed_values = make_traffic()
    changed_values[-1, 0] += 1
    assert make_task(make_series(changed_values)).fingerprint != fingerprint


@pytest.mark.parametrize(
    ("settings", "pattern"),
    [
        ({"MergeIndex": 3}, "MergeIndex:3.* 4 slots"),
        ({"MergeIndex": 4}, "MergeIndex:4.* 118 slots"),
        ({"data_range": [0, 31]}, r"data_range:.*31.* 29\.5 days"),
        ({"data_range": 0.001}, " 0 slots"),
        ({"target_length": 13}, " 12 slots.*target_length:13"),
        ({"nodes": "9"}, "no node 9"),
        ({"channel": 1}, "channel:1"),
    ],
)
def test_create_with_impossible_settings_raises(settings, pattern):
    with pytest.raises(InputError, match=pattern):
        make_task(make_series(make_traffic()[:118]), **settings)
