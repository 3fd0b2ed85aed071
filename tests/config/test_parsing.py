"""The text forms of config values: `-p` and YAML files."""

from pathlib import Path

import pytest

from stcli.config.parsing import parse_overrides, read_yaml
from stcli.errors import InputError

EXPONENTIAL_ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(20))
NESTED_ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(40))
INVALID_VALUES = ("!!int abc", "!!set {b}", "!!bool []", r'"\0"', r'"\UFFFFFFFF"')


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["graph:Distance,MergeIndex:3"], {"graph": "Distance", "MergeIndex": "3"}),
        (["graph: Distance , lr : 1e-5,"], {"graph": "Distance", "lr": "1e-5"}),
        (["order:[6,0,1],day_start:06:00"], {"order": ["6", "0", "1"], "day_start": "06:00"}),
        (["nodes:007,NO,3"], {"nodes": "007,NO,3"}),
        (["nodes:[a,b:c],lr:1"], {"nodes": ["a", "b:c"], "lr": "1"}),
        (["missing_value:null", "mark:'null'"], {"missing_value": None, "mark": "null"}),
        (["lr:1", "lr:2"], {"lr": "2"}),
        ([r"file:C:\data\a b.pkl"], {"file": r"C:\data\a b.pkl"}),
    ],
)
def test_parse_overrides_valid_pairs_returns_strings(arguments, expected):
    assert parse_overrides(arguments) == expected


@pytest.mark.parametrize("argument", ["graph", "graph=Line", "graph:", ":3", "nodes:[1,2"])
def test_parse_overrides_malformed_pair_raises(argument):
    with pytest.raises(InputError, match="-p"):
        parse_overrides([argument])


def test_parse_overrides_comma_as_value_is_kept():
    assert parse_overrides(["decimal:,,ties:merge,"]) == parse_overrides(["decimal:,", "ties:merge"])
    assert parse_overrides(["decimal:,"]) == {"decimal": ","}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_read_yaml_any_encoding_keeps_scalars_as_strings(encoding):
    Path("a.yml").write_text("a: 06:00\r\nb: NO\r\nc: 007\r\nd: null\r\ne: [1, 莘庄]\r\n", encoding, newline="")
    assert read_yaml(Path("a.yml")) == {"a": "06:00", "b": "NO", "c": "007", "d": None, "e": ["1", "莘庄"]}


@pytest.mark.parametrize("text", ["", "lr:3", "- a", "a: [1", "a: !!python/object/apply:os.getcwd []"])
def test_read_yaml_without_plain_mapping_raises(text):
    Path("a.yml").write_text(text)
    with pytest.raises(InputError, match=r"a\.yml"):
        read_yaml(Path("a.yml"))


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ("a: b\n" + "#" * 10**6, "larger than 1 MB"),
        ("a: " + "[" * 5000, "more than 32 levels"),
        (NESTED_ALIASES, "more than 32 levels"),
        (EXPONENTIAL_ALIASES, "aliases.*1 MB"),
        ("a: &a [*a]", "line 1 has a value that contains itself"),
        *((f"a: {value}", "not valid YAML") for value in INVALID_VALUES),
    ],
    ids=lambda text: text[:20],
)
def test_read_yaml_exceeded_limit_or_invalid_value_raises(text, pattern):
    Path("a.yml").write_text(text)
    with pytest.raises(InputError, match=pattern):
        read_yaml(Path("a.yml"))


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_read_yaml_accepts_aliases_tagged_numbers_and_long_lines(newline):
    date_format = "%d" + " " * 200_000 + "%m"
    Path("a.yml").write_text(
        f"a: &a {{b: !!float 1e-3}}\nc: {{<<: *a}}\nd: {date_format}  # a format\n", newline=newline
    )
    assert read_yaml(Path("a.yml")) == {"a": {"b": "1e-3"}, "c": {"b": "1e-3"}, "d": date_format}
