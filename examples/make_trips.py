"""Write a synthetic bike-share log, and daily weather, into the working directory. See docs/forecasting.md."""

import numpy as np
import pandas as pd


def make_trips(days: int = 21, stations: int = 4, per_day: int = 240, seed: int = 0) -> pd.DataFrame:
    """Generate trips from 1 January 2024, with rush hours, between stations 556 m apart."""
    random, count = np.random.default_rng(seed), days * per_day
    hours = (random.choice([8, 17], count) + 4 * random.normal(size=count)) % 24 + 24 * random.integers(0, days, count)
    starts = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.sort(3600 * hours).astype(int), "s")
    numbers = pd.Series(range(stations)).astype(str)
    facts = {"ID": numbers.str.zfill(3), "Name": "Stop " + numbers}
    places = pd.DataFrame(facts).assign(Latitude=40 + 0.005 * np.arange(stations), Longitude=-74.0)
    ends = (
        places.take(chosen).add_prefix(f"{side} Station ").reset_index(drop=True)
        for side, chosen in zip(("Start", "End"), random.integers(0, stations, (2, count)), strict=True)
    )
    log = pd.DataFrame({"Trip Duration": random.integers(60, 900, count), "Start Time": starts})
    return pd.concat([log, *ends], axis=1)


if __name__ == "__main__":
    log = make_trips(days=38, stations=8, per_day=900)
    log[log["Start Time"] < "2024-02-01"].to_csv("trips-january.csv", index=False)
    log[log["Start Time"] >= "2024-01-18"].to_csv("latest.csv", index=False)
    days = pd.date_range("2023-12-31", "2024-02-07", name="date")
    rain = np.random.default_rng(0).exponential(2, len(days)).round(1)
    pd.DataFrame({"rain": rain}, days).to_csv("weather.csv")
