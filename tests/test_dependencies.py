"""The lower bounds in pyproject.toml. `make test-lowest` runs the tests with exactly those versions."""

import os
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]
REQUIREMENTS = {
    requirement.name: requirement
    for requirement in map(Requirement, [*PROJECT["dependencies"], *EXTRAS["cluster"], *EXTRAS["tune"]])
    if not requirement.marker or requirement.marker.evaluate({"sys_platform": "linux"})
}
WITHOUT_WHEEL = {
    "h5py": "3.14.0",
    "matplotlib": "3.10.3",
    "numpy": "2.3.1",
    "pyarrow": "21.0.0",
    "python-calamine": "0.4.0",
    "pyyaml": "6.0.2",
    "scipy": "1.16.0",
    "tensorflow": "2.21.0",
}
INCOMPATIBLE = {
    "holidays": "0.71",  # warns on import
    "joblib": "1.5.0",
    "pydantic": "2.12.2",  # ignores the defaults that `override_default` sets
    "requests": "2.32.5",  # warns on import beside chardet 7
    "statsmodels": "0.14.5",
    "typer": "0.18.0",
    "urllib3": "2.6.2",  # has no `retry_after_max`
    "xgboost-cpu": "3.0.0",  # gives wrong forecasts from the boosters of released runs
}


def get_lower_bound(name):
    (bound,) = (specifier.version for specifier in REQUIREMENTS[name].specifier if specifier.operator == ">=")
    return Version(bound)


@pytest.mark.parametrize(("name", "release"), (WITHOUT_WHEEL | INCOMPATIBLE).items())
def test_lower_bound_excludes_release_that_fails_on_python_3_14(name, release):
    assert get_lower_bound(name) > Version(release)


def test_constraints_pin_every_dependency_within_its_bounds():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    for name, requirement in REQUIREMENTS.items():
        assert pins[name] in requirement.specifier, name
        assert get_lower_bound(name) <= Version(pins[name]), name


@pytest.mark.skipif(not os.environ.get("STCLI_TEST_LOWEST"), reason="only under `make test-lowest`")
def test_installed_versions_equal_lower_bounds():
    """The resolver skips a bound that has no wheel or conflicts with another."""
    installed = {name: Version(version(name)) for name in REQUIREMENTS}
    assert installed == {name: get_lower_bound(name) for name in REQUIREMENTS}
