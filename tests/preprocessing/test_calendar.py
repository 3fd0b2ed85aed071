import numpy as np
import pytest

from stcli.data.time_index import are_workdays
from stcli.errors import InputError
from stcli.preprocessing.seasonality import (
    compute_calendar_features,
    encode_weekdays,
    find_seen_weekdays,
    get_day_types,
)
from tests.samples import make_series


@pytest.mark.parametrize(
    ("region", "day", "expected"),
    [
        ("CN", "2016-09-15", False),  # Mid-Autumn Festival, a Thursday
        ("CN", "2016-09-18", True),  # the Sunday that makes up for it
        ("au-vic", "2021-11-02", False),  # Melbourne Cup
        ("AU-NSW", "2021-11-02", True),
        ("IL", "2024-01-07", True),  # a Sunday
        ("NO", "2024-05-17", False),
        (None, "2024-12-25", True),
        (None, "2024-12-28", False),
    ],
)
def test_are_workdays_follows_region_calendar(region, day, expected):
    assert are_workdays(np.array([day], "datetime64[D]"), region).tolist() == [expected]


def test_are_workdays_with_unknown_region_raises():
    with pytest.raises(InputError, match="holidays:US-XX"):
        are_workdays(np.array(["2024-01-01"], "datetime64[D]"), "US-XX")


def test_day_types_treat_holiday_as_off_and_make_up_day_as_midweek():
    series = make_series(np.zeros(1), slots_per_day=1, start="2016-09-05", holidays="CN")
    assert get_day_types(series, np.arange(15)).tolist() == [0, 1, 1, 1, 2, 3, 4, 0, 1, 1, 3, 3, 4, 1, 0]


def test_calendar_features_have_minute_resolution():
    friday_0030 = compute_calendar_features(make_series(np.zeros(1), slots_per_day=48), np.array([4 * 48 + 1]))[0]
    assert friday_0030[[0, 3, 4]].tolist() == pytest.approx([1 / 48, 1, 0])


def test_encode_weekdays_unseen_weekday_is_mean_of_same_status():
    series = make_series(
        np.zeros(30), slots_per_day=1, start="2024-06-27", holidays="US"
    )  # a Thursday, a week before the 4th
    seen = find_seen_weekdays(series, np.arange(5))
    thursday, tuesday, holiday = encode_weekdays(series, np.array([14, 5, 7]), seen)
    assert thursday.tolist() == [0, 0, 0, 1, 0, 0, 0]
    assert tuesday == pytest.approx(np.array([1, 0, 0, 1, 1, 0, 0]) / 3)
    assert holiday.tolist() == [0, 0, 0, 0, 0, 0.5, 0.5]
    assert encode_weekdays(series, np.array([2]), find_seen_weekdays(series, np.arange(1))).argmax() == 3
