"""Event plug-ins train and simulate, and the conformance checks detect faulty ones."""

import json
from pathlib import Path

import pytest

import stcli
from stcli.benchmarking.event_conformance import EVENT_CHECKS
from tests.samples import make_arrival_times, write_lines

EXAMPLE = Path(__file__).parents[2] / "examples" / "my_process.py"
SCALE = "        shape, scale = self.parameters\n"


def write_variant(old, new):
    source = EXAMPLE.read_text()
    assert old in source
    Path("variant.py").write_text(source.replace(old, new))
    return "variant.py:MyWeibull"


def test_plugin_trains_and_simulates_after_reload():
    run = stcli.train(f"{EXAMPLE}:MyWeibull", write_lines([make_arrival_times(1000)]))
    assert run.metrics["mnll"] == pytest.approx(run.record.baselines["Poisson"]["mnll"], abs=0.02)
    assert stcli.load_run(run.path).predict(horizon=5)["count"][0] == pytest.approx(5, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("model", [f"{EXAMPLE}:MyWeibull", "Poisson", "Hawkes", "ETAS"])
def test_check_valid_model_passes(cli, model):
    result = cli("check", "-m", model, "--json")
    assert json.loads(result.out) == [{"check": name, "result": "passed", "fault": None} for name in EVENT_CHECKS]
    assert result.code == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "check", "expected_text"),
    [
        ("in split_into_chunks(origins)", "in [origins]", "each target", "each chunk"),
        ("[shape, scale])", "[shape, scale + np.random.default_rng().random()])", "the fit", "two different fits"),
        (SCALE, f"{SCALE}        scale += len(history) / 1e5\n", "a moved run", "reads later events"),
        ("scale=scale),", "scale=scale) + 0.1,", "the density", "integrates to 1.1"),
        ("** shape,", "** 3,", "the density", "cumulative_hazard"),
        (
            "    max_context_length = 1",
            "    def make_simulator(self, history, origins):\n        return lambda paths, generator: None",
            "a simulation",
            "0% of the simulated paths",
        ),
    ],
)
def test_check_faulty_model_reports_failure(old, new, check, expected_text):
    failures = stcli.check(write_variant(old, new))
    assert expected_text in next(message for name, message in failures.items() if name.startswith(check))
