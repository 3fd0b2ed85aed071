import json
import os
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from stcli.data.loading import read_events
from stcli.data.settings import EventReaderConfig
from stcli.errors import InputError
from tests.samples import write_pickle

SEQUENCES = {"1": [0.5, 1.25, 4.0], "2": [2.0, 3.0]}


def read_event_content(content, name="events.csv", encoding="utf-8", **keys):
    if isinstance(content, str):
        Path(name).write_bytes(content.encode(encoding))
        content = Path(name)
    return read_events(content, EventReaderConfig(**keys), name)


def group_times_by_id(events):
    return {
        sequence_id: events.times[events.sequence == index].tolist()
        for index, sequence_id in enumerate(events.ids.tolist())
    }


def make_records(times):
    intervals = np.diff(times, prepend=times[0])
    return [
        {"time_since_start": time, "time_since_last_event": interval, "type_event": 0}
        for time, interval in zip(times, intervals.tolist(), strict=True)
    ]


@pytest.mark.parametrize(
    "text",
    [
        "sequence,time\n1,0.5\n1,1.25\n1,4\n2,2\n2,3\n",
        "\ufeffTime ;Sequence ID;note\r\n3;2;a\r\n0,5;1;b\r\n;;\r\n\r\n4;1;\r\n2;2;\r\n1,25;1;c",
        "Visits, exported\n\nseq\ttimestamp\tx\ty\n1\t5e-1\t\t\n1\t1.25\t\t\n1\t 4 \t\t\n2\t2\t\t\n2\t3\t\t\n",
        'sequence,time\n"1","0,5"\n"1","1,25"\n"1","4"\n"2","2"\n"2","3"\n',
    ],
)
def test_read_events_any_csv_dialect_gives_same_sequences(text):
    assert group_times_by_id(read_event_content(text)) == SEQUENCES


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_read_events_ids_stay_text_in_natural_order(encoding):
    events = read_event_content(
        "stop,time\n10,1\n007,2\n9,3\nNA,4\n人民广场,5\n", encoding=encoding, sequence_column="Stop"
    )
    assert events.ids.tolist() == ["9", "10", "NA", "007", "人民广场"]


@pytest.mark.parametrize(
    ("cells", "keys"),
    [
        (["2024-01-02 03:00:00", "2024-01-13 03:00:00.5"], {}),
        (["2024-01-02T04:00:00+01:00", "2024-01-13T03:00:00.5Z"], {}),
        (["02/01/2024 03:00:00", "13/01/2024 03:00:00.5"], {}),
        (["1/2/2024 3:00:00", "1/13/2024 3:00:00.5"], {}),
        (["1/2/2024 3:00:00 AM", "1/13/2024 3:00:00.5 AM"], {}),
        (["2024/01/02 03:00:00", "2024/01/13 03:00:00.5"], {}),
        (["02|01|24 03.00.00.0", "13|01|24 03.00.00.5"], {"date_format": "%d|%m|%y %H.%M.%S.%f"}),
    ],
)
def test_read_events_any_date_format_counts_from_first(cells, keys):
    events = read_event_content(pd.DataFrame({"when": cells}), time_unit="min", **keys)
    assert events.times.tolist() == pytest.approx([0, 11 * 1440 + 0.5 / 60], rel=1e-14)
    assert events.get_timestamps(np.arange(2)).astype(str).tolist() == [
        "2024-01-02T03:00:00.000000",
        "2024-01-13T03:00:00.500000",
    ]


def test_read_events_merges_unicode_forms_and_logs_case_variants(caplog):
    events = read_event_content("sequence,time\nCafé,1\nCafe\u0301,2\nMië Tätö-Feçfâbâ,3\nEast,4\nEAST,5\n")
    assert events.ids.tolist() == ["Café", "EAST", "East", "Mië Tätö-Feçfâbâ"]
    assert "kept apart: EAST, East" in caplog.text


def test_read_events_decimal_key_resolves_ambiguous_numbers():
    assert read_event_content("time\n1,234\n2,345\n", decimal=",").times.tolist() == [1.234, 2.345]
    assert read_event_content("time;x\n1,234;a\n2,345;b\n", decimal=".").times.tolist() == [1234, 2345]
    assert read_event_content("time;x\n1 234,5;a\n2\u00a0345;b\n").times.tolist() == [1234.5, 2345]
    assert read_event_content('time,x\n"1,234.5",a\n"2,345",b\n').times.tolist() == [1234.5, 2345]


@pytest.mark.parametrize("first", ["12:30 AM", "1:30 AM", "12:30 PM", "1:30 PM"])
def test_read_events_twelve_hour_times_are_parsed(first):
    cells = [f"1/13/2024 {first}", "1/14/2024 12:15 AM", "1/14/2024 2:00 PM", f"1/15/2024 {first}"]
    expected = pd.to_datetime(cells, format="%m/%d/%Y %I:%M %p")
    assert read_event_content(pd.DataFrame({"time": cells})).get_timestamps(np.arange(4)).tolist() == expected.tolist()


def test_read_events_short_rows_are_padded():
    assert read_event_content("time,a,b\n1,x,y\n2\n3,x\n4,x,y\n5\n6,x\n").times.tolist() == [1, 2, 3, 4, 5, 6]


def test_read_events_compact_dates_and_split_columns_are_parsed():
    assert read_event_content("date\n20240131\n20240201\n", time_unit="d").times.tolist() == [0, 1]
    assert read_event_content(
        "Date,Time\n2024-01-31,23:00\n2024-02-01,1:00\n", time_column="date,time"
    ).times.tolist() == [0, 7200]


def test_read_events_unsorted_unix_times_keep_milliseconds_and_warn(caplog):
    events = read_event_content("1700000000.003\n1700000000.001\n1700000000.004\n")
    assert events.inter_event_times[1:] == pytest.approx([0.002, 0.001], abs=1e-6)
    assert "has been sorted" in caplog.text


def test_read_events_frame_and_parquet_equal_table():
    frame = pd.DataFrame({"sequence": [1, 1, 1, 2, 2], "time": [*SEQUENCES["1"], *SEQUENCES["2"]]})
    frame.to_parquet("events.parquet")
    assert (
        group_times_by_id(read_event_content(frame))
        == group_times_by_id(read_event_content(Path("events.parquet")))
        == SEQUENCES
    )
    zoned = pd.DataFrame(index=pd.date_range("2024-03-31 01:00", periods=3, freq="h", tz="Europe/Berlin"))
    assert read_event_content(zoned, time_unit="h").times.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "text",
    ["0.5 1.25 4\n2 3", "# times\r\n0.5,1.25,4\r\n\r\n2, 3,\r\n", "0,5;1,25;4\n2;3\n", "[0.5, 1.25, 4]\n[2, 3]\n"],
)
def test_read_events_text_lines_are_sequences(text):
    assert group_times_by_id(read_event_content(text, "events.txt")) == SEQUENCES


def test_read_events_one_time_per_line_is_one_sequence():
    assert (
        group_times_by_id(read_event_content("1\n2.5\n4\n", "events.txt"))
        == group_times_by_id(read_event_content("time\n1\n2.5\n4\n", "events.txt"))
        == {"1": [1, 2.5, 4]}
    )


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("time\n01/02/2024\n03/04/2024\n", "e.csv", "line 2.*date_format"),
        ("time\n2024-01-01\n\n2024-13-01\n", "e.csv", "line 4: '2024-13-01' is no time"),
        ("time\n09:00\n10:00\n", "e.csv", "line 2: '09:00' is no time"),
        ("time,x\n1,a\n2,b\n,c\n", "e.csv", "line 4: '' is not a finite number"),
        ("time,x\n1,a\n2,b\ninf,c\n", "e.csv", "line 4: 'inf' is not a finite number"),
        ("time;x\n1,234;a\n2,345;b\n", "e.csv", "1,234.*decimal:"),
        ("time;x\n1,5;a\n2.5;b\n", "e.csv", "line 3: '2.5' has the other decimal mark"),
        ("sequence,time\n1,1\n,2\n", "e.csv", "line 3.*names no sequence"),
        ("Start Time,Stop Time\n1,2\n", "e.csv", "time_column:NAME.*Start Time, Stop Time"),
        ("time,x\n", "e.csv", "no row"),
        ("", "e.csv", "empty"),
        ("1 2\n3 x\n", "e.txt", "line 2: 'x'"),
        ("1,5\n2,5\n", "e.txt", "comma.*decimal:"),
        ("{", "e.json", "not valid JSON"),
        ("[1]", "e.json", "EasyTPP"),
        ("x", "e.npz", "cannot be read"),
        ("x", "e.parquet", "cannot be read"),
        ("x", "e.xyz", "no reader"),
    ],
)
def test_read_events_invalid_or_ambiguous_file_raises(text, name, message):
    with pytest.raises(InputError, match=message):
        read_event_content(text, name)


def test_read_events_npz_accepts_ragged_and_regular_arrays():
    np.savez("ragged.npz", arrival_times=np.array([SEQUENCES["1"], SEQUENCES["2"], []], object))
    np.savez_compressed("even.npz", arrival_times=[[1, 2], [3, 5]])
    assert group_times_by_id(read_event_content(Path("ragged.npz"))) == SEQUENCES
    assert group_times_by_id(read_event_content(Path("even.npz"))) == {"1": [1, 2], "2": [3, 5]}


def test_read_events_npz_with_global_raises_without_running_it():
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, ("made",)

    np.savez("code.npz", arrival_times=np.array([DirectoryCreator()], object))
    with pytest.raises(InputError, match=r"os\.mkdir"):
        read_event_content(Path("code.npz"))
    assert not Path("made").exists()


@pytest.mark.parametrize("file_format", ["pickle", "json", "json lines"])
def test_read_easytpp_keeps_splits(file_format):
    Path("shop").mkdir()
    suffix = ".pkl" if file_format == "pickle" else ".json"
    for split, sequences in {"test": [[7, 9]], "train": SEQUENCES.values(), "dev": [[1, 5]]}.items():
        rows = [pd.DataFrame(make_records(times)).to_dict("list") for times in sequences]
        content = {
            "pickle": pickle.dumps(
                {"dim_process": 1, "train": [], "dev": [], split: list(map(make_records, sequences))}
            ),
            "json": json.dumps(rows, indent=1).encode(),
            "json lines": "\n".join(map(json.dumps, rows)).encode(),
        }
        Path("shop", split + suffix).write_bytes(content[file_format])
    for path in (Path("shop"), Path("shop", "train" + suffix)):
        events = read_event_content(path)
        assert group_times_by_id(events) == {
            "train-1": SEQUENCES["1"],
            "train-2": SEQUENCES["2"],
            "dev-1": [1, 5],
            "test-1": [7, 9],
        }
        assert events.split_ids.tolist() == [0] * 5 + [1] * 2 + [2] * 2
    assert group_times_by_id(read_event_content(Path("shop", "test" + suffix))) == {"test-1": [7, 9]}


def test_read_easytpp_disagreeing_fields_uses_inter_event_times(caplog):
    sequence = make_records([1, 2, 50])
    sequence[2]["time_since_last_event"] = 1.5
    assert read_event_content(write_pickle({"train": [sequence]})).times.tolist() == [1, 2, 3.5]
    assert "disagree" in caplog.text


@pytest.mark.parametrize("times", [("01:30:00-05:00", "03:30:00-04:00"), ("01:30+01:00", "03:30+02:00")])
def test_read_events_offset_in_time_column_is_applied(times):
    frame = pd.DataFrame({"Date": "2024-03-10", "Time": times})
    assert read_event_content(frame, time_column="Date,Time", time_unit="h").times.tolist() == [0, 1]
