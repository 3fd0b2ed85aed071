"""Wide and long tables: the same values in any format."""

import gzip
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from stcli.errors import InputError
from tests.samples import make_frame, make_traffic, read_content

IDS = ["007", "Süd", "人民广场"]
VALUES = 30.5 * make_traffic(days=14, node_count=3)
WIDE = make_frame(VALUES).set_axis(IDS, axis=1).rename_axis("time").reset_index()
LONG = WIDE.melt("time", var_name="station", value_name="count")


def equals_sample(series):
    actual = dict(zip(series.nodes.ids, series.values[..., 0].T.tolist(), strict=True))
    timing = series.clock.format_timestamp(0), series.clock.slot_minutes
    return (actual, timing) == (dict(zip(IDS, VALUES.T.tolist(), strict=True)), ("2024-01-01 00:00", 360))


def format_csv(table, **options):
    return table.to_csv(**{"index": False} | options)


DIALECTS = {
    "clean": format_csv,
    "semicolons and decimal commas": lambda table: format_csv(table, sep=";", decimal=","),
    "tabs": lambda table: format_csv(table, sep="\t"),
    "quotes": lambda table: format_csv(table, quoting=1),
    "spaces before quotes": lambda table: format_csv(table, quoting=1).replace('","', '", "'),
    "row numbers": lambda table: format_csv(table, index=True),
    "shuffled": lambda table: format_csv(table.sample(frac=1, random_state=0).iloc[:, ::-1]),
    "headers in capitals": lambda table: format_csv(table.rename(columns={"time": " TIME ", "station": "Station ID"})),
    "unknown headers": lambda table: format_csv(
        table.rename(columns={"time": "Zeit", "station": "Ort", "count": "Zahl"})
    ),
    "a column of notes": lambda table: format_csv(table.assign(note="checked")),
    "title and details": lambda table: "Counts\nExported,2024-02-01\n\n" + format_csv(table),
    "empty rows": lambda table: format_csv(table).replace("\n", "\n\n  \n,,\n", 3) + ",,\n",
    "trailing separators": lambda table: format_csv(table).replace("\n", ",\n"),
    "Windows": lambda table: ("\ufeff" + format_csv(table, lineterminator="\r\n")).encode(),
    "old Mac": lambda table: format_csv(table, lineterminator="\r"),
    "UTF-16": lambda table: format_csv(table, sep="\t").encode("utf-16"),
    "GB18030": lambda table: format_csv(table).encode("gb18030"),
    "day first": lambda table: format_csv(table, date_format="%d.%m.%Y %H:%M"),
    "month first": lambda table: format_csv(table, date_format="%m/%d/%Y %I:%M:%S %p"),
    "month names": lambda table: format_csv(table, date_format="%B %d, %Y %H:%M"),
    "time inside": lambda table: format_csv(table, date_format="%a %b %d %H:%M:%S %Y"),
    "compact": lambda table: format_csv(table, date_format="%Y%m%d%H%M"),
    "one offset": lambda table: format_csv(table, date_format="%Y-%m-%dT%H:%M:%S+08:00"),
    "Unix seconds": lambda table: format_csv(table.assign(time=table["time"].dt.as_unit("s").astype(int))),
    "date and hour": lambda table: format_csv(table.assign(time=table["time"].dt.date, Hour=table["time"].dt.hour)),
    "date and time": lambda table: format_csv(table.assign(date=table["time"].dt.date, time=table["time"].dt.time)),
    "hours as spans": lambda table: format_csv(
        table.assign(time=table["time"].dt.date, hour=table["time"].dt.strftime("%H:00-%H:59"))
    ),
    "overlapping exports": lambda table: format_csv(pd.concat([table, table[:9]])),
}


@pytest.mark.parametrize("table", [WIDE, LONG], ids=["wide", "long"])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_read_series_any_csv_dialect_gives_same_series(table, dialect):
    assert equals_sample(read_content(DIALECTS[dialect](table)))


@pytest.mark.slow
@pytest.mark.parametrize("table", [WIDE, LONG], ids=["wide", "long"])
def test_read_series_any_container_gives_same_series(table):
    table.to_parquet("t.parquet")
    table.set_index("time").to_parquet("indexed.parquet")
    table.to_excel("t.xlsx", index=False, startrow=2)
    Path("t.xlsx").rename("t.XLSX")
    Path("t.tsv.gz").write_bytes(gzip.compress(format_csv(table, sep="\t").encode()))
    Path("in [2]").mkdir()
    with zipfile.ZipFile("t.zip", "w") as archive:
        archive.writestr("README.txt", "Counts")
        archive.writestr("__MACOSX/._0.csv", "\0")
        for number, chunk in enumerate([table[:20], table[20:].iloc[:, ::-1].rename(columns={"time": "Time"})]):
            archive.writestr(f"{number}.csv", format_csv(chunk))
            Path(f"in [2]/{number}.csv").write_text(format_csv(chunk), "utf-8")
    files = ["t.parquet", "indexed.parquet", "t.XLSX", "t.tsv.gz", "t.zip", "in [2]/*.csv"]
    for data in (*map(Path, files), table, table.set_index("time")):
        assert equals_sample(read_content(data)), data


def test_read_series_late_non_ascii_text_is_decoded():
    rows = pd.DataFrame({"time": pd.date_range("2024-01-01", periods=9000, freq="h"), "node": "Nord", "count": 1})
    rows.loc[8999, "node"] = "Süd"
    assert read_content(format_csv(rows).encode("cp1252")).nodes.ids.tolist() == ["Süd", "Nord"]
    cyrillic = format_csv(WIDE[:3].set_axis(["time", *"ЖЯФ"], axis=1)).encode("cp1251")
    assert read_content(cyrillic, encoding="cp1251").nodes.ids[0] == "Ж"


def test_read_series_shuffled_rows_and_nodes_file_align_by_id():
    rows = LONG[LONG["time"] != "2024-01-02 06:00"].sample(frac=1, random_state=0)
    Path("nodes.csv").write_text("id,lat,lon\n人民广场,3,30\n007,1,10\nSüd,2,20\n", "utf-8")
    result = read_content(format_csv(rows), nodes_file="nodes.csv")
    expected = VALUES.copy()
    expected[5] = np.nan
    np.testing.assert_equal(result.values[..., 0], expected)
    assert (result.clock.slot_minutes, result.nodes.coordinates.tolist()) == (360, [[1, 10], [2, 20], [3, 30]])


DUPLICATE_ROWS = "time,node,count\n2024-01-01 08:00,a,1\n2024-01-01 09:00,a,5\n\n2024-01-01 08:00,a,3\n"


def test_read_series_conflicting_duplicates_require_combine():
    with pytest.raises(InputError, match=r"(?s)line 2 and t.csv, line 5 both give a at 2024-01-01 08:00.*combine:"):
        read_content(DUPLICATE_ROWS)
    combined = {
        method: read_content(DUPLICATE_ROWS, combine=method).values[0, 0, 0]
        for method in ("sum", "average", "max", "first", "last")
    }
    assert combined == {"sum": 4, "average": 2, "max": 3, "first": 1, "last": 3}


def test_read_series_combine_excludes_missing_value():
    assert read_content(DUPLICATE_ROWS, combine="sum", missing_value=3).values[0, 0, 0] == 1
    assert read_content(DUPLICATE_ROWS, combine="sum", missing_value=4).values[0, 0, 0] == 4
    assert read_content(DUPLICATE_ROWS, missing_value=1).values[0, 0, 0] == 3


def test_read_series_finer_step_requires_combine_and_masks_partial_sum():
    table = make_frame(np.ones((10, 1)), "15min")
    with pytest.raises(InputError, match=r"(?s)in the slot of.*combine:"):
        read_content(table, slot="1h")
    np.testing.assert_equal(read_content(table, slot="1h", combine="sum").values.ravel(), [4, 4, np.nan])
    assert read_content(table, slot="1h", combine="average").values.ravel().tolist() == [1, 1, 1]


def test_read_series_delayed_observations_are_not_records():
    late = LONG["time"] + pd.to_timedelta(np.random.default_rng(0).integers(0, 50, len(LONG)), "s")
    assert equals_sample(read_content(LONG.assign(time=late).rename(columns={"count": "Zahl"}), slot="6h"))


def test_read_series_nodes_absent_from_one_file_are_missing():
    Path("1.csv").write_text("time,a,b\n2024-01-01,1,2\n2024-01-02,3,closed\n")
    Path("2.csv").write_text("time,c,A\n03.01.2024,4,5\n13.01.2024,6,7\n")
    result = read_content(Path("?.csv"), missing_text="closed", slot="1d")
    assert (result.nodes.ids.tolist(), len(result)) == (["a", "b", "c"], 13)
    np.testing.assert_equal(result.values[:3, :, 0], [[1, 2, np.nan], [3, np.nan, np.nan], [5, np.nan, 4]])


def test_read_series_four_time_columns_and_hours_from_1_start_at_midnight():
    rows = "".join(f"2024,1,31,{hour},{hour}\n" for hour in range(1, 25))
    result = read_content("y,m,d,h,a\n" + rows, time_column="y,m,d,h")
    assert (result.clock.format_timestamp(0), result.values[0, 0, 0], len(result)) == ("2024-01-31 00:00", 1, 24)


def test_read_series_value_and_node_columns_set_shape():
    table = LONG.assign(speed=1).rename(columns={"count": "flow"})
    assert read_content(table, value_column="speed,flow").values[0, 0].tolist() == [1, VALUES[0, 0]]
    assert read_content(WIDE.set_axis(["time", "Station", "Airport", "T"], axis=1)).values.shape == (56, 3, 1)
    assert read_content(LONG.assign(station=np.repeat([1, 2, 3], 56))).nodes.ids.tolist() == ["1", "2", "3"]


def test_read_series_workbook_selects_only_large_sheet():
    with pd.ExcelWriter("t.xlsx") as book:
        pd.DataFrame({"About": ["counts"]}).to_excel(book, sheet_name="Notes")
        WIDE.to_excel(book, sheet_name="January", index=False)
    assert equals_sample(read_content(Path("t.xlsx")))
    with pd.ExcelWriter("t.xlsx", mode="a") as book:
        WIDE[:30].to_excel(book, sheet_name="Copy", index=False)
    with pytest.raises(InputError, match="sheet:NAME"):
        read_content(Path("t.xlsx"))
    assert len(read_content(Path("t.xlsx"), sheet="Copy")) == 30


DAYS = "time,a\n" + "".join(f"2024-01-0{day},{day}\n" for day in range(1, 7))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,a\n01/02/2024,1\n02/02/2024,2\n", "line 2.*date_format"),
        ("time,a\n01/02/24,1\n02/02/24,2\n", "line 2.*Set date_format"),
        ("time,a\n25292,1\n25293,2\n", "date_format, such as excel"),
        (DAYS + "2024-02-30,1\n", "line 8: '2024-02-30' is no time"),
        (DAYS + "2024-01-07 25:00,1\n", "line 8: '25:00' is no time of day"),
        (DAYS + "2024-01-07 00:07,1\n", "line 8.*off the 1440-minute steps"),
        (DAYS + "2124-01-07,1\n", "(?s)line 8.*-p end:"),
        (DAYS.replace("2024-01-01", "today"), "line 2: 'today'"),
        (DAYS + "2024-01-07,-\n", "line 8: '-'.*missing_text"),
        (DAYS + "2024-01-07,1,5\n", "line 8 has more cells"),
        (DAYS + "2024-01-07,1e99\n", "infinite value at node a"),
        (DAYS.replace(",", ";") + "2024-01-07;1.234\n", "line 8.*decimal:"),
        ("time,a\n2024-01-01,1\n2024-01-08,1\n", "7 days.*weekly"),
        ("time,a,a\n2024-01-01,1,2\n", "column a more than once"),
        ("sent,seen,a\n2024-01-01,2024-01-02,1\n", "time_column:NAME.*sent, seen"),
        ("time,x,y,v\n" + "2024-01-01,a,b,1\n" * 2, "node_column:NAME.*x, y"),
        ("time,node,in,out\n2024-01-01,a,1,2\n", "value_column:NAME.*in, out"),
        (
            "Tag,Stunde,a\n" + "".join(f"2024-01-01,{hour},5\n" for hour in range(24)),
            "time_column:.*node_column:Stunde",
        ),
        ("time,a\n", "no row"),
    ],
)
def test_read_series_invalid_or_ambiguous_table_raises(text, message):
    with pytest.raises(InputError, match=message):
        read_content(text)


def test_read_series_format_keys_resolve_ambiguity():
    day_first = read_content("time,a\n01/02/24,1\n02/02/24,2\n", date_format="%d/%m/%y")
    assert day_first.clock.format_timestamp(1) == "2024-02-02 00:00"
    serial = read_content("time,a\n45292,1\n45292.25,2\n", date_format="excel")
    assert serial.clock.format_timestamp(1) == "2024-01-01 06:00"
    grouped = read_content(DAYS.replace(",", ";") + "2024-01-07;\u22121.234\n", decimal=",", missing_value=None)
    assert grouped.values[-1] == -1234


@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx", "t.csv.gz", "t.csv.xz", "t.h5", "t.npz", "t.npy", "t.zip"])
def test_read_series_corrupt_file_error_names_file(name):
    with pytest.raises(InputError, match=name):
        read_content("time,a\n" * 9, name, start="2024-01-01", slot="1h")
