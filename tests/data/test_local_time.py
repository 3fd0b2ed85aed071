"""Daylight saving, and service hours."""

import re

import numpy as np
import pandas as pd
import pytest

import stcli
from stcli.errors import InputError
from tests.samples import make_frame, read_content

ZONE = "Europe/Berlin"
SPRING = "2024-03-26"
AUTUMN = "2024-10-22"


def make_local_hours(start, hours=24 * 6 - 3):
    times = pd.date_range(start, periods=hours, freq="h", tz=ZONE)
    return pd.DataFrame({"a": 10.0 + times.hour}, times)


TIME_FORMATS = {
    "local": lambda table: (table.tz_localize(None), {"timezone": ZONE.lower()}),
    "offsets": lambda table: (table.set_axis(table.index.astype(str).rename("time")), {"timezone": ZONE}),
    "UTC": lambda table: (table.tz_convert("UTC"), {"timezone": ZONE}),
    "zoned": lambda table: (table, {}),
}


@pytest.mark.parametrize("start", [SPRING, AUTUMN])
@pytest.mark.parametrize("time_format", TIME_FORMATS)
def test_timezone_across_daylight_saving_keeps_local_hours_without_missing_values(start, time_format):
    table, keys = TIME_FORMATS[time_format](make_local_hours(start))
    assert stcli.inspect(table, keys).facts["missing"] == 0
    back_test = stcli.train("SeasonalNaive", table, keys, season="day", test_ratio=0.3).predict(split="test")
    assert (back_test["forecast"] == 10 + back_test["time"].dt.hour).all()
    assert back_test["actual"].equals(back_test["forecast"].astype(np.float32))


def test_daylight_saving_without_timezone_names_key(caplog):
    with pytest.raises(InputError, match=r"(?s)2024-10-27 02:00.*daylight saving, set timezone"):
        read_content(make_local_hours(AUTUMN).cumsum().tz_localize(None))
    with pytest.raises(InputError, match=r"daylight saving\. Set timezone"):
        read_content(make_local_hours(SPRING).to_csv())
    read_content(make_local_hours(SPRING).tz_localize(None))
    assert "2024-03-31 02:00, which counts as missing. If daylight saving" in caplog.text


def test_daylight_saving_repeated_hour_is_averaged_and_skipped_hour_not_forecast():
    table = make_local_hours(AUTUMN).assign(a=np.arange(141.0))
    assert read_content(table).values[121:124].ravel().tolist() == [121, 122.5, 124]
    forecast = stcli.train("Naive", make_local_hours(SPRING, 120), target_length=4).predict(start="2024-03-31")
    assert forecast["time"].dt.hour.tolist() == [0, 1, 3]


def test_daylight_saving_short_day_sum_is_complete():
    table = make_local_hours(SPRING, 24 * 7 - 1).assign(a=1)
    for keys in ({"MergeIndex": 24}, {"slot": "1d", "combine": "sum"}):
        assert stcli.inspect(table, keys).data.values.ravel().tolist() == [24] * 5 + [23, 24]


def test_events_across_daylight_saving_use_elapsed_time():
    times = pd.DataFrame({"time": pd.date_range("2024-03-31", periods=30, freq="h", tz=ZONE).tz_localize(None)})
    run = stcli.train("Poisson", times, timezone=ZONE, time_unit="h")
    assert set(stcli.inspect(times, kind="events", timezone=ZONE, time_unit="h").data.inter_event_times[1:]) == {1}
    assert run.predict()["time"].tolist() == times["time"][-1:].tolist()


def test_service_hours_are_inferred_and_reused_in_predict(caplog):
    full_days = make_frame(np.arange(24.0 * 8)[:, None], "h", "2024-01-01 05:00")
    table = full_days[~full_days.index.hour.isin([1, 2, 3, 4])]
    clock = read_content(table).clock
    assert (clock.slots_per_day, clock.format_timestamp(19), clock.format_timestamp(20)) == (
        20,
        "2024-01-02 00:00",
        "2024-01-02 05:00",
    )
    assert np.isnan(read_content(table, slots_per_day=24).values).sum() == 7 * 4
    run = stcli.train("SeasonalNaive", table, season="day")
    assert run.predict(table[-25:]).equals(run.predict())
    assert run.predict(full_days).equals(run.predict())
    assert re.search(r"\b32 .*no slot", caplog.text)
    with pytest.raises(InputError, match=r"row 1.*outside the 18 slots a day from 06:00"):
        read_content(table, slots_per_day=18, day_start="6:00")


def test_read_series_offset_inside_date_is_applied():
    text = "time,a\nWed Oct 10 20:00:00 +0100 2018,1\nWed Oct 10 21:00:00 +0100 2018,2\n"
    assert (
        read_content(text, timezone=ZONE, date_format="%a %b %d %H:%M:%S %z %Y").clock.format_timestamp(0)
        == "2018-10-10 21:00"
    )
