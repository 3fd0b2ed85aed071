"""Plug-ins that import modules from their own directory or package."""

import hashlib
import os
import shutil
import sys
from pathlib import Path

import pytest

import stcli
from stcli import plugins
from stcli.errors import InputError
from stcli.files import get_cache_directory, read_json, write_json, write_text
from stcli.runs.staleness import check_run_is_current
from tests.samples import PLUGIN, write_table

HELPER_SOURCE = "def get_shift():\n    return {}\n"


def write_files(directory, files):
    for path, source in files.items():
        write_text(Path(directory, path), source)


def make_model_source(statement, expression="get_shift()"):
    """Return a model that runs `statement` inside `predict` and adds `expression` to the last value."""
    return PLUGIN.replace('Path("it ran").touch()', statement).replace("FORECAST", f"0 * last + {expression}")


def get_forecast(run):
    (value,) = set(run.predict()["forecast"])
    return value


@pytest.mark.slow
@pytest.mark.parametrize(
    ("statement", "expression", "path", "other_files"),
    [
        ("from helper import get_shift", "get_shift()", "helper.py", {}),
        ("from . import helper", "helper.get_shift()", "helper.py", {}),
        ("import lib.inner.helper", "lib.inner.helper.get_shift()", "lib/inner/helper.py", {}),
        ("import lib.helper as helper", "helper.get_shift()", "lib/helper.py", {"lib/__init__.py": ""}),
        ("from lib import get_shift", "get_shift()", "lib/helper.py", {"lib/__init__.py": "from .helper import *"}),
        ("from first import get_shift", "get_shift()", "helper.py", {"first.py": "from helper import get_shift"}),
        ("import importlib", "importlib.import_module('helper').get_shift()", "helper.py", {}),
        ("from importlib import import_module", "import_module(f'lib.v{1}').get_shift()", "lib/v1.py", {}),
        ("from plugin.helper import get_shift", "get_shift()", "helper.py", {"__init__.py": "from .mine import Last"}),
    ],
)
def test_local_module_is_imported_hashed_and_stored(statement, expression, path, other_files):
    write_files(
        "plugin", {"mine.py": make_model_source(statement, expression), path: HELPER_SOURCE.format(1), **other_files}
    )
    first = stcli.train("plugin/mine.py:Last", write_table())
    assert get_forecast(first) == 1

    write_files("plugin", {path: HELPER_SOURCE.format(2)})
    second = stcli.train("plugin/mine.py:Last", "counts.csv")
    assert get_forecast(second) == 2
    assert first.config.code != second.config.code
    with pytest.raises(InputError, match="--trust-code"):
        stcli.load_run(first.id).predict()
    with pytest.raises(InputError, match=Path(path).name):
        check_run_is_current(first)

    shutil.rmtree("plugin")
    assert get_forecast(stcli.load_run(first.id, trust_code=True)) == 1


def test_local_modules_of_same_name_are_separate_per_plugin():
    source = "import helper\ndef get_values():\n    from helper import VALUE\n    return helper.VALUE, VALUE"
    functions = []
    for value in (1, 2):
        write_files(f"plugin{value}", {"mine.py": source, "helper.py": f"VALUE = {value}"})
        functions.append(plugins.load(f"plugin{value}/mine.py:get_values", "stcli.graphs"))
    assert [function() for function in functions] == [(1, 1), (2, 2)]
    assert "helper" not in sys.modules


@pytest.mark.parametrize("name", ["stcli", "numpy", "json"])
def test_local_module_does_not_shadow_library(name):
    write_files("plugin", {"mine.py": f"import {name} as module", f"{name}.py": "1 / 0"})
    assert plugins.load("plugin/mine.py:module", "stcli.graphs") is sys.modules[name]


def test_hash_ignores_unimported_files():
    write_files("plugin", {"mine.py": "import lib.used", "lib/used.py": ""})
    expected = plugins.PluginSource.read("plugin/mine.py:Last").hash
    write_files("plugin", {"other.py": "A = 1", "lib/unused.py": "A = 1"})
    assert plugins.PluginSource.read("plugin/mine.py:Last").hash == expected


def test_error_in_local_module_names_file_and_line():
    write_files("plugin", {"mine.py": "import helper", "helper.py": "\n1 / 0"})
    with pytest.raises(InputError, match=r"helper\.py failed at line 2"):
        stcli.train("plugin/mine.py:Last", "demo_metro")


def test_run_is_stale_after_edit_but_not_after_deletion_of_local_module():
    write_files(".", {"mine.py": make_model_source("import a, b", "0"), "a.py": "", "b.py": ""})
    run = stcli.train("mine.py:Last", write_table())
    Path("a.py").unlink()
    check_run_is_current(run)
    Path("b.py").write_text("A = 1")
    with pytest.raises(InputError, match=r"b\.py has changed"):
        check_run_is_current(run)


@pytest.mark.slow
def test_entry_point_hash_includes_imported_modules(monkeypatch, tmp_path):
    files = {
        "their_models/__init__.py": "from .model import Last",
        "their_models/model.py": make_model_source("from their_models.helper import get_shift"),
        "their_models/helper.py": HELPER_SOURCE.format(1),
        "theirs-1.dist-info/METADATA": "Name: theirs\nVersion: 1\n",
        "theirs-1.dist-info/entry_points.txt": "[stcli.models]\nTheirs = their_models:Last\n",
    }
    write_files("site", files)
    monkeypatch.syspath_prepend(tmp_path / "site")
    run = stcli.train("Theirs", write_table())
    write_files(
        "site", {"their_models/unused.py": "A = 1", "their_models/helper.py": HELPER_SOURCE.format("1  # a comment")}
    )
    check_run_is_current(run)
    write_files("site", {"their_models/helper.py": HELPER_SOURCE.format(20)})
    with pytest.raises(InputError, match=r"helper\.py has changed"):
        check_run_is_current(run)
    assert get_forecast(stcli.train("Theirs", "counts.csv")) == 20


def test_format_1_run_with_byte_hash_forecasts_and_detects_edits():
    source = make_model_source("pass", "3")
    write_files(".", {"mine.py": source})
    run = stcli.train("mine.py:Last", write_table())
    source_hash = hashlib.sha256(source.encode()).hexdigest()
    record = read_json(run.path / "run.json")
    record["format_version"] = 1
    record["config"]["code"] = {record["config"]["model"]: source_hash}
    write_json(run.path / "run.json", {key: record[key] for key in record.keys() - {"request", "dependencies"}})
    next((run.path / "code").iterdir()).rename(run.path / "code" / f"{source_hash[:12]}.py")
    shutil.rmtree(get_cache_directory())
    trust_marker = hashlib.sha256(os.fsencode(Path("mine.py").resolve()) + b"\0" + source.encode()).hexdigest()
    write_text(get_cache_directory() / "trusted_code" / trust_marker, "")

    assert get_forecast(stcli.load_run()) == 3
    write_files(".", {"mine.py": f"# A comment{source}"})
    check_run_is_current(stcli.load_run())
    write_files(".", {"mine.py": make_model_source("pass", "4")})
    with pytest.raises(InputError, match=r"mine\.py has changed"):
        check_run_is_current(stcli.load_run())
    assert get_forecast(stcli.load_run(trust_code=True)) == 3
