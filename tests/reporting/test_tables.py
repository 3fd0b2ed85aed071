from stcli.reporting.tables import (
    BestScore,
    format_csv_table,
    format_latex_table,
    format_markdown_table,
    format_text_table,
)


def test_csv_table_escapes_formulas_but_not_numbers():
    rows = [{"name": name, "score": -1.5} for name in ("=1+1", "@x", "-1", "007", "a,b")]
    assert format_csv_table(rows).splitlines()[1:] == ["'=1+1,-1.5", "'@x,-1.5", "-1,-1.5", "007,-1.5", '"a,b",-1.5']


def test_markdown_table_escapes_markup():
    table = format_markdown_table([{"name": "<b>a|b</b>\n_c_ STMeta_v1", "rmse": 2.0}])
    assert table.splitlines()[1:] == ["| --- | ---: |", r"| \<b\>a\|b\</b\> \_c\_ STMeta_v1 | 2.000 |"]


def test_text_table_aligns_wide_characters_and_drops_controls_and_empty_columns():
    table = format_text_table([{"node": "莘庄站", "none": None, "n": 1}, {"node": "\x1b[red]", "none": None, "n": 20}])
    assert table.splitlines() == ["node     n", "------  --", "莘庄站   1", " [red]  20"]


def test_table_header_is_escaped_in_every_format():
    rows = [{"=<b>_\x1b": 1}]
    assert format_text_table(rows).startswith("=<b>_\n")
    assert format_markdown_table(rows).startswith(r"| =\<b\>\_  |")
    assert format_csv_table(rows).startswith("'=<b>")
    assert r"=\textless{}b\textgreater{}\_  \\" in format_latex_table(rows, "")


def test_text_table_with_bold_keeps_alignment():
    table = format_text_table([{"rmse": BestScore("1.0")}, {"rmse": 10.0}], with_bold=True)
    assert table.splitlines()[2:] == ["   \x1b[1m1.0\x1b[0m", "10.000"]
