"""Names from users' files stay text in every format, and every kind of run can be plotted."""

import base64
import csv
import io
import json
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from matplotlib.figure import Figure
from matplotlib.image import imread

import stcli
from stcli.reporting.tables import escape_latex
from tests.samples import (
    make_arrival_times,
    make_frame,
    make_traffic,
    make_uctb_dict,
    write_lines,
    write_pickle,
    write_table,
)

NAME = r"=1+1 <script>x</script> |a| *b* [red]c $d_e$ \input{f} 5% & 莘庄"


class ParsedPage(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags = set()
        self.texts = []
        self.links = []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture
def render_comparison(cli):
    stcli.train("Naive", write_table(path="<i>&_%.csv"), name=NAME)

    def write_and_read(suffix):
        assert cli("compare", "--details", "-o", f"table{suffix}").code == 0
        return Path(f"table{suffix}").read_text("utf-8")

    return write_and_read


@pytest.mark.slow
def test_html_escapes_names_and_embeds_images(render_comparison):
    page = ParsedPage(render_comparison(".html"))
    assert NAME in page.texts
    assert page.tags & {"script", "i", "link"} == set()
    assert len(page.links) == 2
    assert any(text.startswith("<i>&_%, task") for text in page.texts)
    for link in page.links:
        assert imread(io.BytesIO(base64.b64decode(link.removeprefix("data:image/png;base64,")))).std() > 0.05


def test_markdown_escapes_names(render_comparison):
    page = ParsedPage(MarkdownIt("commonmark").enable("table").render(render_comparison(".md")))
    assert NAME in page.texts
    assert page.tags & {"script", "i", "em", "a"} == set()


def test_text_csv_and_json_preserve_names(render_comparison):
    assert NAME in render_comparison(".txt")
    assert next(csv.DictReader(io.StringIO(render_comparison(".csv"))))["name"] == f"'{NAME}"
    assert json.loads(render_comparison(".json"))[0]["name"] == NAME


def test_latex_escapes_names(render_comparison):
    table = render_comparison(".tex")
    assert escape_latex(r"a_b & 5% $\x{~}$ --") == r"a\_b \& 5\% \$\textbackslash{}x\{\textasciitilde{}\}\$ -{}-"
    assert escape_latex(NAME) in table
    assert r"\input" not in table
    assert r"\toprule" in table
    assert len({len(re.findall(r"(?<!\\)&", line)) for line in table.splitlines() if line.endswith(r"\\")}) == 1


BOLD_PATTERNS = {"markdown": r"\*\*(.*?)\*\*", "latex": r"\\textbf\{(.*?)\}", "html": r"<strong>(.*?)</strong>"}


@pytest.mark.parametrize("output_format", BOLD_PATTERNS)
def test_bold_marks_best_value_of_each_score_column(output_format, cli, monkeypatch):
    monkeypatch.setattr("stcli.reporting.leaderboard._render_data_url", lambda *_: "")
    data = make_frame(make_traffic())
    stcli.score_predictions(data + 2, data, model="steady")
    stcli.score_predictions(data + np.array([5, 0, 0, 0, 0]), data, model="spiky")
    stcli.score_predictions(data + 9, data, model="poor", name="poor")
    text = cli("compare", "--format", output_format, "--baseline", "poor").out.replace("\\%", "%")
    assert re.findall(BOLD_PATTERNS[output_format], text) == ["2.000", "77.8%", "1.000"]
    assert "font-weight" not in text


@pytest.mark.slow
def test_bold_marks_best_value_of_each_step(cli):
    table = stcli.train("Naive", make_frame(make_traffic()), target_length=2, runs_dir="other").predict(split="test")
    for model, errors in {"early": [1, 4], "late": [2, 3]}.items():
        forecast = table["actual"] + np.take(errors, table["step"] - 1)
        stcli.score_predictions(
            table.assign(forecast=forecast), make_frame(make_traffic()), model=model, target_length=2
        )
    text = cli("compare", "--format", "latex", "--by", "step", "--metric", "mae").out
    assert re.findall(BOLD_PATTERNS["latex"], text) == ["1.000", "3.000"]


@pytest.mark.parametrize("horizon", [1, 24])
def test_plot_actual_line_spans_every_target(horizon, cli, monkeypatch):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, path: (figures.append(figure), path.touch()))
    data = make_frame(make_traffic(days=15, slots_per_day=24), "h")
    stcli.train("Naive", data, target_length=horizon)
    assert cli("evaluate", "--plot", "run.png").code == 0
    actual, *forecasts = figures[0].axes[0].lines
    assert actual.get_ydata() == pytest.approx(data.mean(axis=1).tail(36).to_numpy())
    assert len(forecasts) == min(horizon, 2)
    assert all(np.isin(line.get_xdata(), actual.get_xdata()).all() for line in forecasts)


def write_chinese_stations():
    content = make_uctb_dict(make_traffic())
    for station in content["Node"]["StationInfo"]:
        station[-1] = "莘庄"
    return write_pickle(content)


RUN_FACTORIES = {
    "Worst node: s": lambda: stcli.train("Naive", write_chinese_stations()),
    "Error by step": lambda: stcli.train(
        "Naive", write_pickle(make_uctb_dict(make_traffic())), target_length=3, grid="2x1"
    ),
    "Nodes with the largest error": lambda: stcli.score_predictions(
        make_frame(make_traffic(seed=1)), make_frame(make_traffic())
    ),
    "Goodness of fit": lambda: stcli.train("Hawkes", write_lines([make_arrival_times()]), kernels=1),
    "Learning curve": lambda: stcli.train(
        "NeuralHazard", write_lines([make_arrival_times()]), max_epoch=2, time_step=2
    ),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("error:Glyph")
@pytest.mark.parametrize("title", RUN_FACTORIES)
def test_evaluate_plot_draws_each_kind_of_run(title, cli):
    RUN_FACTORIES[title]()
    result = cli("evaluate", "--plot", "run.svg")
    assert result.code == 0, result.err
    svg = Path("run.svg").read_text("utf-8")
    assert title in svg
    assert "mathdefault" not in svg


def test_text_table_shows_identifiers_only_with_details(cli):
    run = stcli.train("Naive", write_table())
    identifiers = (run.id, run.summarize()["task"], "seed", "peak_mb")
    assert not any(text in cli("compare").out for text in identifiers)
    assert all(text in cli("compare", "--details").out for text in identifiers)
    assert cli("compare", "--format", "csv").out == cli("compare", "--format", "csv", "--details").out


def test_text_table_identical_labels_get_distinguishing_column(cli):
    def get_header():
        return cli("compare", "--per-run").out.splitlines()[1].split()

    data = write_table()
    for seed in (0, 1):
        stcli.train("Naive", data, seed=seed)
    assert {"seed", "run"} & {*get_header()} == {"seed"}
    stcli.train("Naive", data, seed=1)
    assert "run" in get_header()


def test_compare_json_prints_object_and_still_writes_output(cli):
    stcli.train("Naive", write_table())
    result = json.loads(cli("compare", "--json", "-o", "table.md").out)
    rows = json.loads(cli("compare", "--format", "json").out)
    assert result == {"rows": rows, "overall": [], "failures": [], "gates": []}
    assert Path("table.md").read_text().startswith("### counts")
    assert cli("compare", "--json", "--format", "csv").code == 2
