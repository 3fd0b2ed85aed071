"""The hash of stcli's source changes only with code that the model uses."""

from pathlib import Path

import pytest

import stcli
from stcli.config.experiment import ExperimentConfig
from stcli.errors import InputError
from stcli.imports import normalize_source
from stcli.runs import provenance
from stcli.runs.staleness import check_run_is_current
from tests.samples import (
    write_plugin,
)

MODELS = ("HM", "XGBoost", "Ensemble", "DCRNN", "STID", "Hawkes")


@pytest.fixture
def package(monkeypatch):
    """Return an editable copy of the source, which the hash reads instead of the files."""
    sources = dict(provenance._read_package())
    monkeypatch.setattr(provenance, "_read_package", lambda: sources)
    monkeypatch.setattr(provenance, "_hash_package_bytes", provenance._hash_package_bytes.__wrapped__)
    return sources


def compute_hashes(models=MODELS):
    configs = {model: ExperimentConfig.read(model, "demo_metro", {}) for model in models}
    return {model: provenance.compute_source_hash(provenance.list_entry_modules(configs[model])) for model in models}


def list_changed_models(original_hashes):
    return {model for model, digest in compute_hashes(original_hashes).items() if digest != original_hashes[model]}


def test_normalize_source_removes_documentation_and_formatting():
    plain = b"class A:\n    x = setting(1, 'a')\n    def f(self): pass\ny = ['b', 2]"
    documented = (
        b'"Doc."\r\nclass A:  # c\r\n  "Doc."\r\n  x = setting(1, "z")\r\n  "Doc."\r\n  def f(self):\r\n   "Doc."\r\n'
    )
    assert normalize_source(documented + b'y = [\r\n"b",\r\n2,\r\n]') == normalize_source(plain)
    assert normalize_source(plain.replace(b"'b'", b"'c'")) != normalize_source(plain)


@pytest.mark.slow
def test_source_hash_ignores_comments_and_docstrings(package):
    hashes = compute_hashes(["HM"])
    for path, source in package.items():
        package[path] = b'"""A docstring."""\n\n' + source + b"\n# A comment\n"
    assert list_changed_models(hashes) == set()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("models/baselines.py", {"HM"}),
        ("models/local/base.py", {"XGBoost"}),
        ("models/stboost/features.py", {"Ensemble"}),
        ("models/neural/networks/dcrnn.py", {"DCRNN"}),
        ("models/neural/trainer.py", {"DCRNN", "Ensemble", "STID"}),
        ("models/point_processes/hawkes.py", {"Hawkes"}),
        ("config/defaults.py", set(MODELS)),
        ("data/tables/timestamps.py", set(MODELS)),
        ("runs/training.py", set(MODELS)),
        ("reporting/tables.py", set()),
        ("benchmarking/comparison.py", set()),
        ("config/listings.py", set()),
    ],
)
def test_source_hash_code_edit_changes_only_dependent_models(package, path, expected):
    hashes = compute_hashes()
    package[f"stcli/{path}"] += b"\nEDITED = True\n"
    assert list_changed_models(hashes) == expected


@pytest.mark.slow
@pytest.mark.parametrize(("name", "expected"), [("XGBoost", {"XGBoost"}), ("DCRNN", {"DCRNN"}), ("ARIMA", set())])
def test_source_hash_settings_edit_changes_only_that_model(package, name, expected):
    hashes = compute_hashes()
    declaration = f'    model = "{name}"\n'.encode()
    (path,) = (path for path, source in package.items() if declaration in source)
    package[path] = package[path].replace(declaration, declaration + b"    edited = True\n")
    assert list_changed_models(hashes) == expected


def test_source_hash_plugin_covers_imported_stcli_modules(package):
    model = write_plugin()
    other = write_plugin(path="other.py")
    Path("mine.py").write_text("from stcli.models import baselines" + Path("mine.py").read_text())
    hashes = compute_hashes([model, other])
    package["stcli/models/baselines.py"] += b"\nEDITED = True\n"
    assert list_changed_models(hashes) == {model}


def test_gate_rejects_run_only_after_edit_of_its_model(package):
    run = stcli.train("HM", "demo_metro")
    assert run.record.versions["stcli_source"] == compute_hashes(["HM"])["HM"]
    package["stcli/models/ensemble/blend.py"] += b"\nEDITED = True\n"
    check_run_is_current(run)
    package["stcli/models/baselines.py"] += b"\nEDITED = True\n"
    with pytest.raises(InputError, match="stcli code"):
        check_run_is_current(run)
