"""Splits by date, by window and into rolling folds."""

import itertools

import numpy as np
import pandas as pd
import pytest

import stcli
from stcli.config.experiment import DataConfig
from stcli.errors import InputError
from stcli.evaluation.loading import load_task
from stcli.tasks.splitters import FoldCountError
from tests.samples import make_frame, make_hourly_counts, make_traffic

START = "2025-09-01"


def make_task(frame=None, **keys):
    frame = make_frame(make_traffic(days=60), start=START) if frame is None else frame
    return load_task(DataConfig.read(frame, keys), frame)


def list_tests(task):
    return [(fold.test.start, fold.test.stop) for fold in task.folds]


def make_event_frame(days=40):
    seconds = np.sort(np.random.default_rng(0).uniform(0, days * 86400, 60 * days))
    return pd.DataFrame({"time": pd.Timestamp(START) + pd.to_timedelta(seconds, "s")})


@pytest.mark.parametrize("value", ["2025-10-20", "2025-10-20 00:00", pd.Timestamp("2025-10-20"), "20251020"])
def test_dates_set_split_boundaries(value):
    (fold,) = make_task(test_start=value, validation_start="2025-10-13T06:00").folds
    assert (fold.validation, fold.test) == (range(169, 196), range(196, 240))


@pytest.mark.parametrize(("last", "length"), [("2025-09-21", 80), ("2025-09-21T06:00", 78), ("2025-10-30", 236)])
def test_data_range_of_dates_includes_both_ends(last, length):
    series = make_task(data_range=["2025-09-02", last]).series
    assert (series.clock.format_timestamp(0), len(series)) == ("2025-09-02 00:00", length)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"fold_count": 2, "fold_length": "7d"}, [(184, 212), (212, 240)]),
        ({"fold_count": 2, "fold_length": "1w"}, [(184, 212), (212, 240)]),
        ({"fold_count": 2, "fold_length": 5}, [(230, 235), (235, 240)]),
        ({"fold_count": 3}, [(216, 224), (224, 232), (232, 240)]),
        ({"fold_length": "3d"}, [(216, 228), (228, 240)]),
        ({"fold_length": "4d", "test_start": "2025-10-20"}, [(196, 212), (212, 228)]),
        ({"fold_length": "4d", "test_start": "2025-10-20", "fold_count": 1}, [(196, 212)]),
    ],
)
def test_fold_keys_give_consecutive_test_ranges(keys, expected):
    assert list_tests(make_task(**keys)) == expected


def test_train_length_slides_the_window():
    task = make_task(fold_count=2, fold_length="7d", train_length="20d")
    assert [(fold.train.start, fold.test.start) for fold in task.folds] == [(104, 184), (132, 212)]
    assert task.make_refit_fold().train == range(160, 240)


def test_week_of_weekday_data_has_five_days():
    frame = make_frame(make_traffic(days=54), start=START)
    assert list_tests(make_task(frame[frame.index.day_of_week < 5], fold_count=2, fold_length="7d")) == [
        (120, 140),
        (140, 160),
    ]


def test_daily_stride_starts_each_day_although_data_starts_and_ends_at_midday():
    frame = make_hourly_counts()[13:-7]
    task = make_task(frame, fold_count=3, fold_length="1d", origin_stride="1d", target_length=24)
    times = task.series.clock.get_times(np.concatenate([task.get_origins(fold) for fold in task.folds]))
    assert times.tolist() == frame.index[frame.index.hour == 0][-4:-1].tolist()


def test_folds_and_stride_are_part_of_the_task():
    variants = [{}, {"fold_count": 2}, {"fold_count": 2, "train_length": "30d"}, {"origin_stride": "1d"}]
    assert len({make_task(**keys).fingerprint for keys in variants}) == len(variants)
    assert make_task(fold_count=1, fold_length="6d").fingerprint == make_task().fingerprint


def test_split_windows_rounds_window_counts():
    task = make_task(split_windows=12, target_length=12, test_ratio=0.2, validate_ratio=0.25)
    assert task.folds[0].validation.start == 12 + round(217 * 0.6)
    assert len(task.get_origins(task.folds[0])) == 217 - round(217 * 0.6) - round(217 * 0.2)


@pytest.mark.slow
def test_default_split_grows_for_week_ahead_intervals_and_a_given_ratio_does_not():
    frame = make_hourly_counts(days=60)
    table = stcli.train("HM", frame, target_length=168).predict(level=90)
    assert (table["lower"] < table["upper"]).all()
    with pytest.raises(InputError, match="target_length:168"):
        make_task(frame, target_length=168, test_ratio=0.1)


@pytest.mark.parametrize("keys", [{}, {"trend_len": 3}, {"test_start": "2025-10-01"}])
def test_too_many_folds_are_rejected_with_the_largest_count_that_trains(keys):
    frame = make_frame(make_traffic(days=60), start=START)
    with pytest.raises(FoldCountError, match="fold_count:30") as error:
        stcli.train("HM", frame, keys, fold_count=30, fold_length="7d")
    count = error.value.max_count
    assert f"fold_count:{count}." in str(error.value)
    with pytest.raises(FoldCountError):
        stcli.train("HM", frame, keys, fold_count=count + 1, fold_length="7d")
    assert stcli.train("HM", frame, keys, fold_count=count, fold_length="7d").metrics["mae"] > 0


@pytest.mark.parametrize(
    "keys",
    [
        {"test_start": "2026-01-01"},
        {"test_start": "10/20/2025"},
        {"test_start": "17.5"},
        {"validation_start": "2025-10-29"},
        {"validation_start": "2025-08-01"},
        {"data_range": "2025-08-01,2025-09-21"},
        {"data_range": "2025-09-21,2025-09-01"},
        {"data_range": "2025-09-01,2025-10-31"},
        {"fold_length": "5h"},
        {"fold_length": "0d"},
        {"fold_length": "week"},
        {"fold_length": "1d", "target_length": 8},
        {"fold_count": 25},
        {"origin_stride": "90m"},
        {"fold_count": 2, "split_windows": 3},
    ],
)
def test_invalid_split_key_is_named_in_the_error(keys):
    with pytest.raises(InputError, match=next(iter(keys))):
        make_task(**keys)


def test_event_folds_hold_the_events_of_their_weeks():
    frame = make_event_frame()
    task = make_task(frame, kind="events", test_start="2025-09-22", fold_length="7d")
    boundaries = frame["time"].searchsorted(pd.date_range("2025-09-22", periods=4, freq="7D")).tolist()
    assert list_tests(task) == list(itertools.pairwise(boundaries))


def test_sliding_event_window_joins_no_two_sequences():
    frame = make_event_frame().assign(sequence=lambda frame: np.array(["a", "b", "c"])[frame.index % 3])
    task = make_task(frame, kind="events", fold_count=2, fold_length=100, train_length=300)
    times = task.get_training_data(task.folds[0]).history.inter_event_times
    assert np.flatnonzero(np.isnan(times)).tolist() == [0, 100, 200]
