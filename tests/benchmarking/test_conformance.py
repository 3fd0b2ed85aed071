"""The conformance checks detect faulty models."""

import json
from pathlib import Path

import pytest

import stcli
from stcli.benchmarking.conformance import CHECKS
from tests.samples import write_plugin

CHECK_NAMES = [
    "each target is scored once",
    "the fit depends on the seed and the training part alone",
    "a moved run repeats its forecasts from past slots alone",
    "intervals hold the forecast and widen with the level",
    "gaps zeros and a constant sensor train normally",
    "a diverging network fails and stores no score",
]
# Both evade the leak check of training.
READS_BASE_ARRAY = "last + np.nansum(series.values if series.values.base is None else series.values.base) / 99"
RANDOM_AFTER_DATA_END = (
    "last + (series.clock.format_timestamp(origins[0]) > '2024-01-31') * np.random.default_rng().random()"
)


@pytest.mark.slow
def test_check_valid_model_passes(cli):
    result = cli("check", "-m", write_plugin(), "--json")
    assert result.code == 0
    assert result.err == ""
    assert json.loads(result.out) == [{"check": name, "result": "passed", "fault": None} for name in CHECK_NAMES]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("forecast", "check", "expected_text"),
    [
        ("last + np.nanmean(series.values) / 99", "a moved run", "leak check"),
        ("last + vars(self).setdefault('noise', np.random.default_rng().random())", "the fit", "two different fits"),
        (READS_BASE_ARRAY, "the fit", "reads the test split"),
        (READS_BASE_ARRAY, "a moved run", "reads later slots"),
        (RANDOM_AFTER_DATA_END, "intervals hold", "changes from one call to the next"),
        ("last + origins[:, None, None] / 99", "gaps zeros", "further back than its `memory`"),
        ("series.values[origins - 1]", "gaps zeros", "not finite"),
    ],
)
def test_check_faulty_model_reports_failure(forecast, check, expected_text):
    failures = stcli.check(write_plugin(forecast))
    assert expected_text in next(message for name, message in failures.items() if name.startswith(check))


@pytest.mark.slow
def test_check_failure_exits_1_and_stores_no_run(cli):
    result = cli("check", "-m", write_plugin("series.values[origins - 1]"))
    assert result.code == 1
    assert result.err == f"Error: 1 of {len(CHECKS)} checks failed.\n"
    assert not Path("runs").exists()
