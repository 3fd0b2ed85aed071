"""Atomic writes."""

from pathlib import Path

import numpy as np
import pytest

from stcli.files import iter_array_chunks, write_arrays, write_atomically


def test_write_atomically_on_error_keeps_old_file_and_deletes_temporary_file():
    path = Path("table.csv")
    path.write_text("old")
    with pytest.raises(OSError, match="full"), write_atomically(path) as temporary_path:
        temporary_path.write_text("partial")
        raise OSError("the disk is full")
    assert list(Path().iterdir()) == [path]
    assert path.read_text() == "old"


@pytest.mark.parametrize("order", ["C", "F"])
def test_iter_array_chunks_yields_consecutive_rows(order):
    array = np.arange(30.0).reshape(5, 3, 2).copy(order)
    write_arrays(Path("a.npz"), {"values": array})
    chunks = iter_array_chunks(Path("a.npz"), "values", [2, 3])
    assert [chunk.tolist() for chunk in chunks] == [array[:2].tolist(), array[2:].tolist()]
