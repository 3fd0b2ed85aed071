"""Generated datasets of any size. No default setting was tuned on them."""

import pickle
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

STATION_SPACING_METERS = 400
METERS_PER_DEGREE = 111_000
SLOT_CHUNK_SIZE = 2000
GRID_ROW_COUNT = 16


def write_city(path: Path, slot_count: int, node_count: int, slot_minutes: int) -> None:
    """Write counts with a daily and a weekly period, as CSV or as a UCTB pickle. The station density is constant."""
    rng = np.random.default_rng(0)
    slots_per_day = 1440 // slot_minutes
    start = np.datetime64("2020-01-06T00:00")
    node_scales = rng.lognormal(2, 0.7, node_count)
    values = np.empty((slot_count, node_count), np.float32)
    for slots in np.array_split(np.arange(slot_count), 1 + slot_count // SLOT_CHUNK_SIZE):
        is_workday = slots // slots_per_day % 7 < 5
        profile = (1.2 + np.sin(2 * np.pi * slots / slots_per_day)) * np.where(is_workday, 1, 0.6)
        values[slots] = rng.poisson(np.outer(profile, node_scales))
    if path.suffix == ".csv":
        import pandas as pd

        pd.DataFrame(values.astype(int), start + slot_minutes * np.arange(slot_count)).add_prefix("s").to_csv(path)
        return
    coordinates = rng.uniform(0, STATION_SPACING_METERS * node_count**0.5 / METERS_PER_DEGREE, (node_count, 2))
    stations = [[node, "", *position] for node, position in enumerate(coordinates.tolist())]
    content = {
        "TimeRange": [str(start), str(start + slot_minutes * slot_count)],
        "TimeFitness": slot_minutes,
        "Node": {"TrafficNode": values, "StationInfo": stations},
    }
    if node_count % GRID_ROW_COUNT == 0:
        content["Grid"] = {"TrafficGrid": values.reshape(slot_count, GRID_ROW_COUNT, -1)}
    with path.open("wb") as stream:
        pickle.dump(content, stream)


def ensure_city(directory: str, slot_count: int, node_count: int, slot_minutes: int = 60, suffix: str = "pkl") -> str:
    """Return the path of a dataset in `directory`, which is written if it does not exist."""
    path = Path(directory, f"{slot_count}x{node_count}.{suffix}")
    if not path.exists():
        with ProcessPoolExecutor(1) as executor:  # a measured command inherits the peak memory of this process
            executor.submit(write_city, path, slot_count, node_count, slot_minutes).result()
    return str(path)
