import json
from pathlib import Path

import numpy as np
import pytest

import stcli
from examples.make_trips import make_trips
from tests.samples import make_frame, make_traffic


def test_inspect_reports_summary(cli):
    table = make_frame(make_traffic(days=10)).assign(s0=0, s1=7, s2=np.nan).astype(float)
    table.iloc[:8, 3] = np.nan
    table.to_csv("t.csv")
    summary = json.loads(cli("inspect", "-d", "t.csv", "--json").out)
    expected = {
        "kind": "series", "nodes": 5, "slots": 40, "slot_minutes": 360, "start": "2024-01-01T00:00:00",
        "end": "2024-01-10T18:00:00", "missing": pytest.approx(48 / 200), "total": table.sum().sum(),
        "dead": ["s0", "s2"], "constant": ["s1"], "open_late": ["s3"], "close_early": [], "edges": {"Correlation": 2},
    }  # fmt: skip
    assert {key: summary[key] for key in expected} == expected
    assert "Inactive (all zero or missing)  s0, s2" in cli("inspect", "-d", "t.csv").out


@pytest.mark.slow
def test_inspect_saved_yaml_reads_same_data_after_move(cli):
    Path("project").mkdir()
    make_trips().to_csv("project/trips-1.csv.gz", index=False)
    Path("project/off.txt").write_text("2024-01-03\n")
    keys = "slot:2h,day_start:00:00,holidays:project/off.txt,nodes:[000,001]"
    saved = cli("inspect", "-d", "project/trips-*.gz", "-p", keys, "--save", "project/configs/city.data.yml", "--json")
    Path("project").rename("moved")
    reloaded = stcli.inspect("moved/configs/city.data.yml")
    assert reloaded.facts | {"data": "trips-*"} == json.loads(saved.out)
    assert reloaded.data.workday_overrides == {"2024-01-03": False}
    assert "node_column: Start Station ID" in Path("moved/configs/city.data.yml").read_text()
    assert cli("train", "-m", "Poisson", "-d", "moved/configs/city.data.yml").code == 0


def test_inspect_save_and_plot_do_not_overwrite_data(cli):
    make_frame(make_traffic()).to_csv("t.csv")
    before = Path("t.csv").read_bytes()
    assert [cli("inspect", "-d", "t.csv", option, "t.csv").code for option in ("--save", "--plot")] == [2, 2]
    assert Path("t.csv").read_bytes() == before


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("data", ["demo_metro", "odd.csv", "hawkes1"])
def test_inspect_plot_accepts_any_node_name(cli, data):
    table = make_frame(make_traffic(days=2, node_count=3)).set_axis(["人民广场", r"$\frac$", "x"], axis=1)
    table.assign(x=np.nan).to_csv("odd.csv")
    assert cli("inspect", "-d", data, "-p", "num_events:200", "--plot", "p.svg").code == 0
    titles = ["Inter-event times"] if data == "hawkes1" else ["Nodes", "Values by time and node", "Weekly profile"]
    assert all(f"<!-- {title}" in Path("p.svg").read_text("utf-8") for title in titles)


def test_inspect_reads_hand_written_yaml_in_any_encoding():
    Path("zählung.csv").write_text("Zeit;Süd\n01/02/2024;1,250\n02/02/2024;2\n", "utf-8")
    text = "File: *.csv\r\nTime Column: Zeit\r\ndate_format: %d/%m/%Y  # Zählung\r\ndecimal: ,\r\nnodes: [Süd]\r\n"
    for encoding in ("utf-8-sig", "utf-16", "cp1252"):
        Path("c.yml").write_bytes(text.encode(encoding))
        summary = stcli.inspect("c.yml").facts
        assert summary["total"] == 3.25
        assert summary["end"] == "2024-02-02T00:00:00"
