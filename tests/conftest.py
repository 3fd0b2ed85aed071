"""The fixtures and the Hypothesis profile that the tests share."""

import os
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

from stcli.cli.app import main

# The tests' workers share the cores, and OpenMP's idle threads would spin on them.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")

MIRROR = Path(os.environ.get("STCLI_MIRROR") or "no mirror").resolve()


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Give each test its own working directory, runs and cache, and fail it if it resolves any host but 127.0.0.1."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STCLI_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "*")
    for name in ("STCLI_RUNS", "STCLI_MIRROR"):
        monkeypatch.delenv(name, raising=False)
    original_getaddrinfo = socket.getaddrinfo

    def resolve_loopback_only(host, *args, **kwargs):
        if host != "127.0.0.1":
            pytest.fail(f"A test tried to reach {host}")
        return original_getaddrinfo(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback_only)


@pytest.fixture
def real_data(isolated, monkeypatch):
    """Set STCLI_MIRROR and return its directory. Skip the test if the datasets are absent."""
    if not all((MIRROR / name).is_file() for name in ("Metro_Shanghai.zip", "Pedestrian_Melbourne.zip")):
        pytest.skip("STCLI_MIRROR names no directory with the real data")
    monkeypatch.setenv("STCLI_MIRROR", str(MIRROR))
    return MIRROR


@pytest.fixture
def cli(capsys):
    """Return a function that runs a command line in this process, and returns its `code`, `out` and `err`."""

    def run_command(*arguments):
        capsys.readouterr()
        code = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(code=code, out=out, err=err)

    return run_command
