"""Marks and magnitudes from tables and from EasyTPP's files."""

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stcli
from stcli.errors import InputError
from tests.data.test_event_readers import make_records, read_event_content

TABLE = "sequence,time,type,size\nb,3,fire,2.5\na,2,flood,4\na,1,fire,3\nc,1,storm,1\n"


def list_marks(events):
    return events.mark_names[events.marks].tolist()


@pytest.mark.parametrize("keys", [{"with_marks": True}, {"mark_column": "Type"}])
def test_read_events_unordered_table_keeps_marks_and_magnitudes_with_their_times(keys):
    events = read_event_content(TABLE, magnitude_column="size", **keys)
    assert list_marks(events) == ["fire", "flood", "fire", "storm"]
    assert events.magnitudes.tolist() == [3, 4, 2.5, 1]


@pytest.mark.parametrize("keys", [{}, {"mark_column": "type", "with_marks": False}])
def test_read_events_without_request_reads_no_marks(keys):
    assert read_event_content(TABLE, **keys).marks is None


def test_read_events_min_magnitude_drops_events_and_their_names():
    events = read_event_content(TABLE, with_marks=True, magnitude_column="size", min_magnitude=2.5)
    assert events.ids.tolist() == ["a", "b"]
    assert events.mark_names.tolist() == ["fire", "flood"]
    assert events.times.tolist() == [1, 2, 3]


def test_read_events_same_id_and_time_with_other_mark_is_no_duplicate():
    rows = ["1,2024-01-01 08:00,a", "1,2024-01-01 08:00,b", "1,2024-01-01 08:00,b", "2,2024-01-01 09:10,a"]
    assert list_marks(read_event_content("\n".join(["id,time,mark", *rows]), with_marks=True)) == ["a", "b", "a"]


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        (TABLE.replace("flood", ""), {"with_marks": True}, "line 3.*names no mark"),
        (TABLE.replace("type", "what"), {"with_marks": True}, "mark_column"),
        (TABLE, {"mark_column": "absent"}, "mark_column"),
        *(
            (TABLE.replace(",4", f",{cell}"), {"magnitude_column": "size"}, "line 3.*magnitude_column")
            for cell in ("", "large", "NaN", "inf")
        ),
        (TABLE, {"min_magnitude": 2}, "magnitude_column"),
        (TABLE, {"magnitude_column": "size", "min_magnitude": 5}, "min_magnitude"),
    ],
)
def test_read_events_invalid_mark_or_magnitude_raises(content, keys, message):
    with pytest.raises(InputError, match=message):
        read_event_content(content, **keys)


def test_read_events_too_many_marks_raises():
    with pytest.raises(InputError, match="1,001 distinct marks"):
        read_event_content(pd.DataFrame({"time": np.arange(1001.0) ** 2, "mark": np.arange(1001)}), with_marks=True)


@pytest.mark.parametrize("keys", [{"with_marks": True}, {"magnitude_column": "size"}])
def test_inspect_format_without_columns_raises(keys):
    with pytest.raises(InputError, match=next(iter(keys))):
        stcli.inspect("poisson", keys, num_events=10)


def test_inspect_counts_marks_and_bounds_magnitudes(cli):
    Path("events.csv").write_text(TABLE)
    output = cli("inspect", "-d", "events.csv", "-p", "kind:events,with_marks:true,magnitude_column:size").out
    assert "fire (2)" in output
    assert "1 to 4" in output


def test_read_easytpp_json_has_marks_in_numeric_order():
    sequence = {"time_since_start": [0, 1, 3], "type_event": [10, 2, 10], "size": [1.5, 2, 3]}
    events = read_event_content(json.dumps([sequence]), "a.json", with_marks=True, magnitude_column="size")
    assert events.mark_names.tolist() == ["2", "10"]
    assert events.marks.tolist() == [1, 0, 1]
    assert events.magnitudes.tolist() == [1.5, 2, 3]


@pytest.mark.parametrize("marks", [None, [0], [0, None], [0, "a"], [0, [1]], [0, float("nan")]])
def test_read_easytpp_invalid_marks_raises(marks):
    with pytest.raises(InputError, match="type_event"):
        read_event_content(json.dumps([{"time_since_start": [0, 1], "type_event": marks}]), "a.json", with_marks=True)


def test_read_easytpp_archive_directory_selects_its_splits():
    with zipfile.ZipFile("data.zip", "w") as archive:
        for member, times in {"a/train": [0, 1], "a/test": [0, 2], "b/train": [0, 3], "a/._test": [0, 4]}.items():
            archive.writestr(f"data/{member}.pkl", pickle.dumps({member[2:]: [make_records(times)]}))
    events = read_event_content(Path("data.zip"), archive_directory="data/a/", with_marks=True)
    assert events.times.tolist() == [0, 1, 0, 2]
    assert events.ids.tolist() == ["train-1", "test-1"]
    with pytest.raises(InputError, match="archive_directory"):
        read_event_content(Path("data.zip"), archive_directory="data")
