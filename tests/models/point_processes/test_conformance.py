"""The requirements on every built-in event model. A new model YAML is included automatically."""

import shutil

import numpy as np
import pytest

import stcli
from stcli.models.registry import MODELS, make_point_process
from stcli.tasks.histories import EventHistory
from tests.samples import get_settings_type, list_builtin_models, make_arrival_times, write_lines

BUILTIN_MODELS = list_builtin_models("events")
# Each model receives only the keys that it declares.
SMALL_KEYS = {"time_step": 3, "size_rnn": 8, "max_epoch": 2, "batch_size": 16, "num_layers": 1}
# Many short sequences, so that most histories are shorter than time_step. The last 20 are tested.
SEQUENCES = [make_arrival_times(4, seed) ** 2 for seed in range(100)]


def select_keys(model, **overrides):
    return {
        key: value for key, value in (SMALL_KEYS | overrides).items() if key in get_settings_type(model).model_fields
    }


@pytest.fixture(scope="module", params=BUILTIN_MODELS)
def model(request):
    return request.param


@pytest.fixture(scope="module")
def trained_run(model, tmp_path_factory):
    directory = tmp_path_factory.mktemp(model)
    data = write_lines(SEQUENCES, directory / "events.txt")
    run = stcli.train(model, data, select_keys(model), runs_dir=directory)
    data.unlink()
    return run


@pytest.fixture(scope="module")
def distribution(trained_run):
    """Return the distribution of the inter-event time after a long history, and after an empty one."""
    settings = MODELS[trained_run.config.model](**trained_run.config.settings)
    process = make_point_process(settings)
    process.load(trained_run.path / "model")
    return next(process.predict(EventHistory(np.array([np.nan, 0.1, 3, 0.5, 9, np.nan])), np.array([4, 5])))


@pytest.fixture
def skip_shared_training(model):
    if model in ("NHP", "THP", "S2P2"):
        pytest.skip("RMTPP covers the scaling and the training that these share")


def test_builtin_models_cover_registered_event_models():
    assert {get_settings_type(name) for name in BUILTIN_MODELS} == {
        model for model in MODELS.values() if model.kind == "events"
    }


@pytest.mark.slow
def test_model_scores_each_test_inter_event_time_once(trained_run):
    table = trained_run.predict(split="test")
    assert table["actual"].tolist() == np.diff(SEQUENCES[80:]).ravel().tolist()
    assert trained_run.summarize()["scored"] == 60
    assert trained_run.metrics["mae"] == pytest.approx((table["forecast"] - table["actual"]).abs().mean())
    assert trained_run.evaluate()["metrics"] == trained_run.metrics


@pytest.mark.slow
@pytest.mark.parametrize("row", [0, 1])
def test_density_integrates_to_one_and_matches_cumulative_hazard(distribution, row):
    times = np.exp(np.linspace(-25, 25, 40_001))
    rows = np.full(len(times), row)
    mass = np.exp(distribution.log_density(rows, times)) * times * 50 / 40_000
    assert mass.sum() == pytest.approx(1, abs=1e-3)
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(
            mass.cumsum() - mass / 2, -np.expm1(-distribution.cumulative_hazard(rows, times)), atol=1e-3
        )


@pytest.mark.slow
@pytest.mark.parametrize("level", [0.0005, 0.5, 0.9995])
def test_quantile_has_relative_error_below_1e_6(distribution, level):
    quantile = distribution.compute_quantile(level)
    rows = np.arange(2)
    below, above = (-np.expm1(-distribution.cumulative_hazard(rows, quantile * (1 + side))) for side in (-1e-6, 1e-6))
    assert (below < level).all()
    assert (level < above).all()


@pytest.mark.slow
@pytest.mark.usefixtures("skip_shared_training")
def test_fit_with_same_seed_is_independent_of_test_split(model, trained_run):
    other = stcli.train(model, write_lines([*SEQUENCES[:80], *np.multiply(SEQUENCES[80:], 10)]), select_keys(model))
    assert other.validation == trained_run.validation
    without_history = (run.predict(split="test")["forecast"][::3].tolist() for run in (trained_run, other))
    assert next(without_history) == next(without_history)


@pytest.mark.slow
@pytest.mark.usefixtures("skip_shared_training")
def test_scores_scale_with_time_unit(model, trained_run):
    scaled = stcli.train(model, write_lines(np.multiply(SEQUENCES, 3600)), select_keys(model))
    assert scaled.metrics["mnll"] == pytest.approx(trained_run.metrics["mnll"] + np.log(3600), abs=1e-5)
    assert scaled.metrics["mae"] == pytest.approx(trained_run.metrics["mae"] * 3600, rel=1e-5)


@pytest.mark.slow
def test_moved_run_reproduces_back_test_from_past_events(trained_run):
    moved = stcli.load_run(shutil.copytree(trained_run.path, "moved"))
    repeated = moved.predict(write_lines([SEQUENCES[-1][:count] for count in (1, 2, 3)]), level=80)
    last = trained_run.predict(split="test", level=80)[-3:]
    for column in ("time", "forecast", "lower", "upper"):
        assert repeated[column].tolist() == pytest.approx(last[column].tolist(), rel=1e-5)


@pytest.mark.slow
@pytest.mark.usefixtures("skip_shared_training")
def test_model_on_large_equal_inter_event_times_has_finite_scores(model):
    run = stcli.train(model, write_lines([np.arange(200) * 5000]), select_keys(model))
    assert np.isfinite([run.metrics["mnll"], run.metrics["mae"]]).all()
    assert run.metrics["mae"] < 5000


@pytest.mark.slow
def test_diverging_fit_fails_and_stores_no_score(cli):
    keys = (f"-p{key}:{value}" for key, value in select_keys("NeuralHazard", lr=1e9).items())
    result = cli("train", "-m", "NeuralHazard", "-d", write_lines(SEQUENCES), *keys)
    assert (result.code, result.out) == (1, "")
    assert "diverged" in result.err
    assert '"mnll": null' in cli("list", "runs", "--json").out
