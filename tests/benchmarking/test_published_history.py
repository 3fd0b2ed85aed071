"""The history of each row of a comparison, and the published scores that it admits."""

from pathlib import Path

import numpy as np
import pytest

import stcli
from tests.samples import write_table

DATA = """
file: counts.csv
target_length: 12
test_ratio: 0.2
closeness_len: 12
period_len: 0
trend_len: 0
graph: Correlation
threshold_correlation: 0
published:
  - source: A paper
    protocol: One hour.
    task: {target_length: 12, test_ratio: 0.2}
    history: 12
    scores: {mae: {HistoricalInertia: 6.5, STGCN: 3.25}}
"""


@pytest.fixture
def data():
    write_table()
    Path("city.data.yml").write_text(DATA)
    return "city.data.yml"


def test_compare_shows_history_and_published_score_only_where_it_matches(data, cli):
    stcli.train("HistoricalInertia", data)
    assert "Try -p preset:published" not in cli("compare").out
    stcli.train("HistoricalInertia", data, imputation="forward")
    table = stcli.compare().set_index("imputation")
    assert table["history"].to_dict() == {"zero": 12, "forward": 12 + 7}
    assert table["published_mae"].dropna().to_dict() == {"zero": 6.5}
    assert "only for history 12" in cli("compare").out
    assert "history" in cli("compare", "--steps", "3").out


def test_compare_external_forecast_has_no_history_and_no_published_score(data, cli):
    samples = stcli.load_data(data).test
    np.save("STGCN.npy", samples.actual)
    assert cli("evaluate", "--predictions", "STGCN.npy", "-d", data).code == 0
    (row,) = stcli.compare().to_dict("records")
    assert (row["model"], row["history"], row["published_mae"]) == ("STGCN", None, None)


@pytest.mark.slow
def test_compare_names_preset_and_shows_its_published_score(data):
    stcli.train("STGCN", data, max_epoch=1, direct_head=True, name="default")
    stcli.train("STGCN", data, max_epoch=1, preset="published", name="preset")
    stcli.train("STGCN", data, max_epoch=1, preset="published", ks=2, name="changed")
    table = stcli.compare().set_index("name")
    assert table["published_mae"].dropna().to_dict() == {"preset": 3.25}
    assert table["settings"]["preset"] == "preset:published, ks:3"
    assert table["history"]["default"] > table["history"]["changed"] == 12
