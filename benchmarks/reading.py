"""Time `stcli inspect` on large generated tables, and the equivalent pandas code.

    python benchmarks/reading.py

It writes about 2 GB to a temporary directory. Run nothing else meanwhile. Linux only, for the peak memory.
"""

import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as arrow
import pyarrow.csv as arrow_csv
import pyarrow.parquet as parquet
from measure import STCLI, check_target, measure_command

ROW_COUNT = 10_000_000
MAX_SECONDS = 15
MAX_GB = 2
PANDAS_SCRIPT = """
import sys, pandas as pd
log = pd.read_csv(sys.argv[1], usecols=["Start Time", "Start Station ID"], parse_dates=["Start Time"])
log.groupby([log["Start Time"].dt.floor("h"), "Start Station ID"]).size().unstack(fill_value=0)
"""


def write_tables() -> None:
    """Write the tables into the working directory."""
    make_trips = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "make_trips.py"))["make_trips"]
    log = pa.Table.from_pandas(make_trips(days=400, stations=800, per_day=ROW_COUNT // 400))
    times = log["Start Time"].cast(pa.timestamp("s"))
    parquet.write_table(log, "trips.parquet")
    arrow_csv.write_csv(log.set_column(1, "Start Time", times), "trips.csv")
    arrow_csv.write_csv(log.set_column(1, "Start Time", arrow.strftime(times, "%m/%d/%Y %H:%M:%S")), "us_dates.csv")
    sample = log[:50_000].to_pandas()
    sample.loc[777, "Start Time"] += pd.DateOffset(years=100)
    sample.to_csv("wrong_year.csv", index=False)
    speeds = np.random.default_rng(0).uniform(5, 70, (35_000, 200)).round(3)
    index = pd.date_range("2024-01-01", periods=len(speeds), freq="5min")
    pd.DataFrame(speeds, index).add_prefix("s").to_csv("wide.csv")


def check_tables() -> bool:
    """Measure reading each table, and return whether all targets are met."""
    results = []
    for path in ("trips.csv", "us_dates.csv", "trips.parquet"):
        _, seconds, peak_gb = measure_command(STCLI, "inspect", "-d", path, "-p", "slot:1h")
        results.append(check_target(f"{path}, seconds", seconds, MAX_SECONDS))
        results.append(check_target(f"{path}, GB", peak_gb, MAX_GB))
        if path.endswith(".csv"):
            print("  pandas by hand:", measure_command(sys.executable, "-c", PANDAS_SCRIPT, path))
    print("wide.csv:", measure_command(STCLI, "inspect", "-d", "wide.csv"))
    rejection = measure_command(STCLI, "inspect", "-d", "wrong_year.csv", "-p", "slot:1m", expected_code=2)
    results.append(check_target("wrong_year.csv refused, seconds", rejection.seconds, 3))
    return all(results)


if __name__ == "__main__":
    if sys.argv[1:] == ["--write"]:  # in a separate process, since children inherit a parent's peak memory
        sys.exit(write_tables())
    script = str(Path(__file__).resolve())
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        subprocess.run([sys.executable, script, "--write"], check=True)
        sys.exit(not check_tables())
