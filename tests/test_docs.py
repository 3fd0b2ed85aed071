import re
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stcli
from stcli.benchmarking.suite import Suite

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
SHORT_TRAINING = "max_epoch:1,data_range:0.2,closeness_len:2,period_len:1,trend_len:1"
TRAIN_OVERRIDES = {
    "getting-started.md": SHORT_TRAINING,
    "configuration.md": SHORT_TRAINING,
    "models.md": SHORT_TRAINING,
    "python.md": f"{SHORT_TRAINING},n_estimators:5",
    "backtesting.md": "n_estimators:5",
    "events.md": "max_epoch:1,num_events:2000,time_step:5",
}
"""By page: keys appended to each `train` command to keep it fast."""


def read_code_blocks(page, language):
    """Return the blocks of `language`. Blocks without a language need a download or a cluster, and are not run."""
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


def run_commands(cli, page):
    shutil.copytree(ROOT / "examples", "examples")
    lines = "".join(read_code_blocks(page, "sh")).splitlines()
    assert lines
    for program, *arguments in map(shlex.split, lines):
        if program == "python":
            runpy.run_path(*arguments, run_name="__main__")
            continue
        if arguments[0] == "train" and page in TRAIN_OVERRIDES:
            arguments += ["-p", TRAIN_OVERRIDES[page]]
        result = cli(*arguments)
        assert result.code == 0, result.err


def list_anchors(page):
    text = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def is_valid_link(path, anchor):
    return path.exists() and (not anchor or anchor in list_anchors(path))


@pytest.fixture(scope="module")
def generator():
    return runpy.run_path(str(DOCS / "make_reference.py"))


@pytest.mark.parametrize("page", ["keys.md", "api.md"])
def test_reference_page_matches_generator(generator, page):
    assert (DOCS / page).read_text("utf-8") == generator["PAGE_RENDERERS"][page](), "Run `make docs`."


def test_render_docstring_google_sections_become_markdown(generator):
    docstring = """Fit a model.

    Args:
        data: A name, such as:
            demo_metro.
        **settings: Keys.

    Returns:
        The run.
    """
    assert generator["render_docstring"](docstring) == [
        "Fit a model.",
        "**Args:**",
        "- `data`: A name, such as: demo_metro.\n- `**settings`: Keys.",
        "**Returns:** The run.",
    ]


def test_shell_blocks_are_all_on_tested_pages():
    pages = {page.name for page in DOCS.glob("*.md") if read_code_blocks(page.name, "sh")}
    assert pages - {"development.md"} == {*TRAIN_OVERRIDES, "forecasting.md", "comparing.md"}


@pytest.mark.slow
@pytest.mark.parametrize("page", TRAIN_OVERRIDES)
def test_page_commands_succeed(cli, page):
    run_commands(cli, page)


@pytest.mark.slow
def test_forecasting_commands_write_next_day_forecast(cli):
    run_commands(cli, "forecasting.md")
    forecast = pd.read_csv("tomorrow.csv", dtype={"node": str})
    assert len(forecast) == 24 * 8
    assert forecast["node"][0] == "000"
    assert forecast["time"].max() == "2024-02-08 23:00:00"
    assert forecast["forecast"].sum() == pytest.approx(900, rel=0.1)


@pytest.mark.slow
def test_comparing_commands_write_html_report_and_paper_tables(cli):
    run_commands(cli, "comparing.md")
    assert r"\multicolumn{3}{c}{Step 12}" in Path("table.tex").read_text("utf-8")
    assert "| Step 3 MAE | Step 3 RMSE | Step 3 MAPE |" in Path("table.md").read_text("utf-8")
    assert "<table>" in Path("report.html").read_text("utf-8")


def test_example_suite_expands_to_ten_variants():
    Path("suite.yml").write_text(read_code_blocks("benchmarks.md", "yaml")[0])
    assert len(list(Suite.read("suite.yml").iter_variants({}))) == 10


@pytest.mark.slow
def test_python_examples_produce_scores():
    namespace = {}
    for example in read_code_blocks("python.md", "python"):
        exec(example, namespace)
    assert len(namespace["table"]) == 2
    assert namespace["scores"]["rmse"] < namespace["run"].metrics["rmse"]


def test_sample_arrays_match_documented_axes_and_scaling():
    samples = stcli.load_data("demo_metro", closeness_len=6, period_len=7, trend_len=4, normalize=True).test
    assert samples.closeness.shape == (152, 6, 25, 1)
    assert samples.period.shape == (152, 7, 25, 1)
    assert samples.trend.shape == (152, 4, 25, 1)
    assert np.allclose(samples.unscale(samples.target), samples.actual, atol=0.01)
    rmse = samples.score(samples.unscale(samples.closeness[:, -1]))["rmse"]
    assert rmse == pytest.approx(stcli.train("Naive", "demo_metro").metrics["rmse"])


def test_markdown_links_resolve():
    broken_links = []
    for page in (*DOCS.glob("*.md"), *ROOT.glob("*.md")):
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            if not is_valid_link(page.parent / file if file else page, anchor):
                broken_links.append(f"{page.name}: {file}#{anchor}")
    assert not broken_links


def test_source_references_to_docs_resolve():
    broken_references = []
    for pattern in ("stcli/**/*.py", "benchmarks/*.py", "examples/*.*", "*_configs/*.yml"):
        for source in ROOT.glob(pattern):
            for file, anchor in re.findall(r"docs/([\w-]+\.md)#?([\w-]*)", source.read_text("utf-8")):
                if not is_valid_link(DOCS / file, anchor):
                    broken_references.append(f"{source.relative_to(ROOT)}: {file}#{anchor}")
    assert not broken_references
