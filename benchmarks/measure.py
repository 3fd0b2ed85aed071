"""Run whole commands in subprocesses, measure them, and print the results."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

STCLI = str(Path(sys.executable).with_name("stcli"))
_MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


class Measurement(NamedTuple):
    """A command's stdout, its wall time, and the peak memory of its largest process."""

    output: str
    seconds: float
    peak_gb: float

    def parse_last_line(self):
        """Return the JSON value on the last line of `output`."""
        return json.loads(self.output.splitlines()[-1])

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.peak_gb:.1f} GB"


def measure_command(*command: str, expected_code: int = 0) -> Measurement:
    """Run `command`. If its exit code is not `expected_code`, exit with its stderr."""
    start_time = time.perf_counter()
    with (
        tempfile.TemporaryFile("w+") as stderr,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr) as process,
    ):
        output = process.stdout.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
        if os.waitstatus_to_exitcode(status) != expected_code:
            stderr.seek(0)
            sys.exit(f"{shlex.join(command)} did not exit with {expected_code}:\n{stderr.read()}")
    return Measurement(output, time.perf_counter() - start_time, usage.ru_maxrss * _MAXRSS_UNIT_BYTES / 1e9)


def measure_training(
    model: str,
    data: str,
    overrides: str = "",
    seed: int = 0,
    evaluate: bool = False,
    evaluate_options: tuple[str, ...] = (),
) -> dict:
    """Return the result of `train --json`, or of `evaluate --json`, with the wall time of training as `wall`."""
    with tempfile.TemporaryDirectory() as runs_directory:
        output_options = ["--runs-dir", runs_directory, "--json"]
        options = [*make_override_options(overrides), "--seed", str(seed), *output_options]
        output, seconds, _ = measure_command(STCLI, "train", "-m", model, "-d", data, *options)
        if evaluate:
            output = measure_command(STCLI, "evaluate", *evaluate_options, *output_options).output
    return json.loads(output) | {"wall": seconds}


def make_override_options(overrides: str) -> list[str]:
    """Return the `-p` option for `overrides`, which may be empty."""
    return ["-p", overrides] if overrides else []


def measure_peer_step(command: str) -> float:
    """Return `ms_per_sample` from the JSON that `command` prints on its last line."""
    return measure_command(*shlex.split(command)).parse_last_line()["ms_per_sample"]


def check_target(label: str, value: float, limit: float) -> bool:
    """Print and return whether `value` is at most `limit`."""
    is_met = value <= limit
    print(f"{label}: {value:.5g} (at most {limit:.5g}: {'met' if is_met else 'MISSED'})", flush=True)
    return is_met


def print_row(*values: object) -> None:
    """Print a row of a Markdown table. None is blank."""
    print("|", " | ".join("" if value is None else str(value) for value in values), "|", flush=True)


def print_header(title: str, *columns: str) -> None:
    """Print the title and the header of a Markdown table."""
    print(f"\n{title}\n")
    print_row(*columns)
    print("|---" + "|---:" * (len(columns) - 1) + "|")
