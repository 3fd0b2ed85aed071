"""A write that fails for lack of space leaves no partial run and no partial output."""

import errno
import itertools
import os
from pathlib import Path

import pandas as pd
import pytest

import stcli
from stcli.runs.store import list_runs
from tests.samples import (
    fit_model,
    make_arrival_times,
    make_traffic,
    write_table,
)


@pytest.fixture
def set_disk_capacity(monkeypatch):
    """Return a function that lets `file_count` more writes succeed, or all of them if it is None."""

    def set_capacity(file_count):
        write_counter = itertools.count()

        def sync_file(descriptor):
            if file_count is not None and next(write_counter) >= file_count:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        monkeypatch.setattr(os, "fsync", sync_file)

    return set_capacity


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        pytest.param(["-m", "XGBoost", "-d", "counts.csv", "-p", "n_estimators:2"], marks=pytest.mark.slow),
        ["-m", "Poisson", "-d", "events.csv"],
    ],
)
def test_train_failure_at_each_write_leaves_resumable_run(cli, set_disk_capacity, arguments):
    write_table()
    pd.DataFrame({"time": make_arrival_times()}).to_csv("events.csv", index=False)
    cli("train", *arguments, "--refit")
    first = stcli.load_run()
    stored = read_files(first.path)
    resume_count = 0
    for file_count in itertools.count():
        set_disk_capacity(file_count)
        result = cli("train", *arguments, "--refit")
        if result.code == 0:
            break
        assert (result.code, result.out) == (1, "")
        assert "No space left on device" in result.err
        set_disk_capacity(None)
        latest = list_runs(None)[-1]
        if latest["status"] != "finished":
            assert "stcli train --resume" in result.err
            assert cli("predict").code == 2
            assert stcli.resume(latest["run"]).metrics == first.metrics
            resume_count += 1
        else:
            assert len(list(Path("runs").iterdir())) == 1 + resume_count
    assert resume_count == file_count - 2 > 4  # a run appears only with run.json and resume.json
    assert read_files(first.path) == stored
    assert not list(Path("runs").rglob(".*"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        *(["predict", "-o", f"out/old.{suffix}"] for suffix in ("csv", "json", "parquet")),
        ["compare", "-o", "out/old.md"],
        ["evaluate", "--plot", "out/old.png"],
        ["inspect", "-d", "counts.csv", "--save", "out/old.data.yml"],
    ],
)
def test_output_failed_write_keeps_old_file(cli, set_disk_capacity, command):
    stcli.train("HM", write_table())
    Path("out").mkdir()
    old = Path(command[-1])
    if "--save" in command:
        stcli.inspect("counts.csv", test_ratio=0.3).save(old)
    else:
        old.write_text("old")
    old_content = old.read_bytes()
    old.chmod(0o600)
    set_disk_capacity(0)
    assert cli(*command).code == 1
    assert read_files("out") == {old: old_content}
    set_disk_capacity(None)
    assert cli(*command).code == 0
    assert old.read_bytes() != old_content
    assert old.stat().st_mode & 0o777 == 0o600


@pytest.mark.slow
def test_save_weights_above_file_size_limit_raises_os_error():
    resource = pytest.importorskip("resource")
    model = fit_model("STID", make_traffic(), max_epoch=1, num_layer=1, trend_len=0)
    size_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, size_limits[1]))
    try:
        with pytest.raises(OSError) as raised:
            model.save(Path("model"))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, size_limits)
    assert raised.value.strerror == os.strerror(errno.EFBIG)
    assert [path.suffix for path in Path("model").iterdir()] == [".npz"] * 3  # no weights and no temporary file
