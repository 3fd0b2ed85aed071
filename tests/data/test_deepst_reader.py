from pathlib import Path

import h5py
import numpy as np
import pytest

import stcli
from stcli.data.loading import read_series
from stcli.data.settings import SeriesReaderConfig
from stcli.errors import InputError


def write_grid(slots, first=0, grids=None):
    """Write four slots a day. A cell holds 100 times its slot, plus its flat index."""
    timestamps = [f"201201{1 + slot // 4:02}{first + slot % 4:02}" for slot in slots]
    with h5py.File("grid.h5", "w") as file:
        file["date"] = np.array(timestamps, "S10")
        file["data"] = np.add.outer(100 * np.array(grids or slots), np.arange(12).reshape(2, 3, 2))
    return "grid.h5"


@pytest.mark.parametrize("first", [0, 1])
def test_read_hdf5_grid_gives_cells_and_missing_slots(first):
    series = read_series(write_grid([1, 2, 3, 4, 7, 6, 6], first), SeriesReaderConfig(), "grid")
    assert series.clock.format_timestamp(0) == "2012-01-01 06:00"
    assert (series.values.shape, len(series.conflicts)) == ((7, 6, 2), 0)
    assert (series.nodes.ids[3], series.values[0, 3].tolist()) == ("r1c1", [103, 109])
    np.testing.assert_equal(series.values[:, 0, 0], [100, 200, 300, 400, np.nan, 600, 700])


def test_train_conflicting_timestamp_in_range_raises():
    path = write_grid([*range(40), 33], grids=[*range(40), 0])
    with pytest.raises(InputError, match=r"1 times more than once.*\n.*combine:.*\n.*begin 8 days"):
        stcli.train("Naive", path)
    run = stcli.train("Naive", path, data_range=[0, 8])
    assert run.metrics["mae"] == 100
    with pytest.raises(InputError, match="more than once"):
        run.predict(path)


def test_train_start_contradicting_file_raises():
    with pytest.raises(InputError, match="begins at 2012-01-01 00:00"):
        stcli.train("Naive", write_grid(range(40)), start="2024-01-01")


def test_read_hdf5_other_content_raises():
    Path("text.h5").write_text("no grid")
    h5py.File("empty.h5", "w").close()
    for name in ("text.h5", "empty.h5"):
        with pytest.raises(InputError, match="not a DeepST grid"):
            stcli.train("Naive", name)
