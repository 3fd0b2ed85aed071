from pathlib import Path

import numpy as np
import pytest

import stcli
from stcli.data.loading import read_series
from stcli.data.settings import SeriesReaderConfig
from stcli.errors import InputError

TIMING = {"start": "2012-03-01 06:00", "slot": "5m"}


def read_matrix_text(text, encoding="utf-8", **keys):
    Path("speeds.csv").write_bytes(text.encode(encoding))
    return read_series("speeds.csv", SeriesReaderConfig(**TIMING | keys), "speeds")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("007,Süd\n1.5,2\n3,\n5,6\n", "utf-8"),
        ("007;Süd\r\n1,5;2\r\n3;NaN\r\n5;6\r\n;\r\n", "utf-8-sig"),
        ("007\tSüd\n\n1.5\t2\n\n3\tNA\n5\t6", "utf-16"),
        ("Speeds\n007, Süd,\n1.5, 2,\n3, ,\n5, 6,\n", "utf-8"),
    ],
)
def test_read_matrix_any_csv_dialect_gives_same_series(text, encoding):
    series = read_matrix_text(text, encoding)
    np.testing.assert_equal(series.values[..., 0], [[1.5, 2], [3, np.nan], [5, 6]])
    assert (series.nodes.ids.tolist(), series.clock.format_timestamp(2)) == (["007", "Süd"], "2012-03-01 06:10")


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("a,b\n1,2\n", {"start": None}, "start:"),
        ("a,b\n1,2\n3,x\n", {}, "line 3: 'x'"),
        ("a,b\n1,2\n,\n3,4\n", {}, "line 3 is empty"),
        ("a,a\n1,2\n", {}, "column a more than once"),
        ("a,,b\n1,2.5,3\n", {}, "header"),
        ("a,b\n", {}, "no row"),
    ],
)
def test_read_matrix_ambiguous_table_raises(text, keys, message):
    with pytest.raises(InputError, match=message):
        read_matrix_text(text, **keys)


def test_predict_matrix_without_start_raises():
    Path("speeds.csv").write_text("a,b\n" + "1,2\n" * 30)
    with pytest.raises(InputError, match="without times"):
        stcli.train("Naive", "speeds.csv", TIMING).predict("speeds.csv")


def test_read_matrix_time_like_header_is_node():
    assert read_matrix_text("Times Square,b\n1,2\n3,4\n").nodes.ids.tolist() == ["Times Square", "b"]


def test_read_matrix_applies_missing_value_and_rejects_lone_day_start():
    assert np.isnan(read_matrix_text("a,b\n1,2\n", missing_value=2).values).ravel().tolist() == [False, True]
    with pytest.raises(InputError, match="day_start needs slots_per_day"):
        read_matrix_text("a,b\n1,2\n", day_start="06:00")


def test_predict_matrix_uses_service_hours_of_run():
    run = stcli.train("SeasonalNaive", "demo_metro", season="day")
    series = stcli.load_data("demo_metro").series
    np.save("latest.npy", series.values[-36:])
    start = series.clock.format_timestamp(len(series) - 36)
    assert run.predict("latest.npy", {"start": start, "slot": "1h"}).equals(run.predict())
