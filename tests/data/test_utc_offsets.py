"""Auxiliary files and inputs are joined by instant, whatever UTC offset each is written in."""

import numpy as np
import pandas as pd
import pytest

import stcli
from stcli.errors import InputError
from tests.samples import make_hourly_counts, read_content

COUNTS = make_hourly_counts(days=10).rename_axis("time")
LOCAL_COUNTS = COUNTS.tz_localize("+01:00")
RAIN = pd.DataFrame({"rain": np.arange(len(COUNTS))}, LOCAL_COUNTS.index)


@pytest.mark.parametrize("zone", ["+01:00", "UTC", "-05:00", "+05:30"])
@pytest.mark.parametrize("keys", [{}, {"timezone": "Europe/Berlin"}])
def test_join_covariates_any_offset_gives_same_slots(zone, keys):
    RAIN.tz_convert(zone).to_csv("rain.csv")
    series = read_content(LOCAL_COUNTS.to_csv(), covariates_file="rain.csv", **keys)
    assert series.weather[:, 0].tolist() == RAIN["rain"].tolist()


@pytest.mark.parametrize(
    ("counts", "rain"),
    [
        (COUNTS, RAIN.tz_convert("UTC")),
        (LOCAL_COUNTS, RAIN.tz_localize(None)),
        (COUNTS, RAIN.set_axis(RAIN.index.as_unit("s").astype(int))),
    ],
    ids=["naive_data", "naive_covariates", "unix_covariates"],
)
def test_join_covariates_offset_on_one_side_requires_timezone(counts, rain):
    rain.to_csv("rain.csv")
    with pytest.raises(InputError, match="timezone"):
        read_content(counts.to_csv(), covariates_file="rain.csv")
    series = read_content(counts.to_csv(), covariates_file="rain.csv", timezone="Europe/Berlin")
    assert series.weather[:, 0].tolist() == RAIN["rain"].tolist()


@pytest.mark.parametrize("date", ["2024-01-03", "2024-01-03T00:00:00Z"])
def test_join_covariates_holiday_keeps_date_in_any_zone(date, tmp_path):
    (tmp_path / "holidays.csv").write_text(f"date\n{date}\n")
    series = read_content(COUNTS.to_csv(), holidays="holidays.csv", timezone="America/New_York")
    assert series.workday_overrides == {"2024-01-03": False}


@pytest.mark.parametrize(
    ("frequency", "first_known_date"), [("1D", "2024-01-01"), ("7D", "2024-01-07"), ("MS", "2024-01-31")]
)
def test_join_covariates_dated_row_is_known_at_period_end(frequency, first_known_date):
    pd.DataFrame({"rain": range(6)}, pd.date_range("2024-01-01", periods=6, freq=frequency, name="date")).to_csv(
        "r.csv"
    )
    series = read_content(make_hourly_counts().tz_localize("+01:00").to_csv(), covariates_file="r.csv")
    assert series.clock.format_timestamp(int(np.isnan(series.weather[:, 0]).argmin())) == f"{first_known_date} 23:00"


@pytest.mark.slow
def test_predict_other_offset_is_converted_or_rejected():
    LOCAL_COUNTS.to_csv("counts.csv")
    LOCAL_COUNTS.tz_convert("UTC").to_csv("utc.csv")
    run = stcli.train("Naive", "counts.csv")
    with pytest.raises(InputError, match="timezone"):
        run.predict("utc.csv")
    assert run.predict("utc.csv", timezone="Europe/Berlin").equals(run.predict(start="2024-01-10T23:00Z"))
    with pytest.raises(InputError, match="--start"):
        run.predict(start="2024-01-11T00:00Z")


def test_score_predictions_other_offset_matches_targets():
    LOCAL_COUNTS.to_csv("counts.csv")
    LOCAL_COUNTS.tz_convert("UTC").to_csv("forecast.csv")
    assert stcli.score_predictions("forecast.csv", "counts.csv").metrics["rmse"] == 0
