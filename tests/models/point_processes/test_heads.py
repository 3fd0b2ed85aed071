"""The published architectures, and the behavior that distinguishes them."""

import math
from pkgutil import resolve_name

import numpy as np
import pytest

import stcli
from stcli.errors import InputError
from stcli.models.neural.backend import keras, ops
from stcli.models.point_processes.heads import InterEventScaler
from stcli.models.point_processes.neural import HistoryEncoder
from stcli.models.registry import MODELS, make_point_process
from stcli.tasks.distributions import InterEventDistribution
from tests.samples import make_arrival_times, write_lines

SCALER = InterEventScaler.fit(np.diff(make_arrival_times()))
SMALL_KEYS = {"time_step": 2, "size_rnn": 16, "num_events": 12_000}


def make_head(model, **keys):
    keras.utils.set_random_seed(0)
    settings = MODELS[model](**keys)
    return resolve_name(settings.head)(settings, SCALER, "float64")


def evaluate_head(head, times):
    """Return the density and the cumulative hazard at `times`, for one fixed state."""
    parameters = head.compute_parameters(ops.convert_to_tensor(np.tile(np.linspace(-1, 1, 64), (len(times), 1))))
    times = ops.convert_to_tensor(np.reshape(times, (-1, 1)), "float64")
    return np.exp(head.log_density(parameters, times))[:, 0], np.array(head.cumulative_hazard(parameters, times))[:, 0]


def load_process(run):
    process = make_point_process(MODELS[run.config.model](**run.config.settings))
    process.load(run.path / "model")
    return getattr(process, "process", process)


@pytest.mark.parametrize(
    ("model", "keys", "count"),
    [
        ("ConstantHazard", {}, 4_289),
        ("ExponentialHazard", {}, 4_290),
        ("PiecewiseHazard", {}, 12_544),
        ("NeuralHazard", {"density": "published"}, 12_673),
        ("NeuralHazard", {}, 12_673 + 65),
        ("LogNormMix", {}, 16_704),
    ],
)
def test_network_has_published_parameter_count(model, keys, count):
    encoder = HistoryEncoder(SCALER.compute_features(np.ones(1), "log").shape[1], 64)
    assert encoder.count_params() + make_head(model, **keys).count_params() == count


def test_history_encoder_on_padded_history_equals_simple_rnn():
    encoder = HistoryEncoder(3, 5)
    reference = keras.layers.SimpleRNN(5)
    encoder.set_weights([np.random.default_rng(0).normal(size=weight.shape) for weight in encoder.weights])
    features = SCALER.compute_features(np.array([np.nan, np.nan, 0.5, 2, 1]), "both")[None]
    reference.build((1, 3, 2))
    kernel, recurrent = map(np.array, encoder.compute_kernels())
    reference.set_weights([kernel[:2], recurrent, kernel[2]])
    np.testing.assert_allclose(encoder(features), reference(features[:, 2:, :2]), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("density", ["proper", "published"])
def test_neural_hazard_is_derivative_of_cumulative_hazard(density):
    head = make_head("NeuralHazard", density=density, size_layer=3, size_nn=8)
    times = np.geomspace(0.05, 5, 9)
    value, cumulative = evaluate_head(head, times)
    difference = (evaluate_head(head, times + 1e-6)[1] - evaluate_head(head, times - 1e-6)[1]) / 2e-6
    np.testing.assert_allclose(value * np.exp(cumulative), difference, rtol=1e-5)


@pytest.mark.slow
def test_cumulative_hazard_starts_at_zero_and_is_unbounded_only_if_proper():
    proper, published = (
        evaluate_head(make_head("NeuralHazard", density=form), [1e-300, 1e30, 1e60])[1]
        for form in ("proper", "published")
    )
    assert (proper[0], proper[2] / proper[1]) == pytest.approx((0, 1e30))
    assert 0 < published[0] < published[1] == pytest.approx(published[2], rel=1e-4)


@pytest.mark.slow
def test_neural_hazard_log_hazard_has_gradient_by_time_kernel():
    import tensorflow as tf

    head = make_head("NeuralHazard")
    state = ops.zeros((1, 64), "float64")
    time = ops.ones((1, 1), "float64")
    with tf.GradientTape() as tape:
        parameters = head.compute_parameters(state)
        log_hazard = head.log_density(parameters, time) + head.cumulative_hazard(parameters, time)
    assert np.abs(tape.gradient(log_hazard, head.time_projection.kernel)).min() > 0


@pytest.mark.parametrize("decay", [0, 1e-9, -0.5, 2])
def test_exponential_hazard_matches_formula_including_zero_decay(decay):
    head = make_head("ExponentialHazard")
    times = np.array([0.1, 2.0])
    head.set_weights([np.array(decay), np.zeros((64, 1)), np.array([0.3])])
    expected = math.exp(0.3) * (-np.expm1(-decay * times) / decay if decay else times)
    np.testing.assert_allclose(evaluate_head(head, times)[1], expected)


def test_quantile_of_defective_distribution_is_nan():
    limits = np.array([0.5, 1.0])
    distribution = InterEventDistribution(2, 1.0, None, lambda rows, times: limits[rows] * -np.expm1(-times))
    np.testing.assert_allclose(distribution.compute_quantile(0.5), [np.nan, -math.log(1 - math.log(2))])


@pytest.mark.slow
def test_renewal_process_is_fitted_only_by_neural_hazard_and_mixture():
    runs = {"NeuralHazard": {}, "LogNormMix": {"components": 1}}
    runs |= {simpler: {} for simpler in ("ConstantHazard", "ExponentialHazard", "PiecewiseHazard")}
    runs = {model: stcli.train(model, "renewal", SMALL_KEYS | keys) for model, keys in runs.items()}
    excess_mnll = [run.metrics["gap_to_truth"] for run in runs.values()]
    assert max(excess_mnll[:2]) < 0.03
    assert min(excess_mnll[2:]) > 0.2
    head = load_process(runs["NeuralHazard"]).network.head
    assert (
        min(np.min(layer.kernel) for layer in (head.time_projection, *head.hidden_layers, head.output_layer)) >= 0
    )  # so H never falls


@pytest.mark.slow
def test_exponential_hazard_on_self_correcting_process_learns_negative_decay():
    run = stcli.train("ExponentialHazard", "self_correcting", SMALL_KEYS)
    assert float(load_process(run).network.head.decay) < 0


@pytest.mark.slow
def test_exponential_hazard_with_outlier_times_does_not_overflow():
    times = np.random.default_rng(0).gamma(9, 1 / 9, 6000)
    times[np.arange(6000) % 1500 > 1497] *= 400
    run = stcli.train("ExponentialHazard", write_lines([times.cumsum()]), time_step=2, size_rnn=16)
    assert run.metrics["mnll"] < run.summarize()["baselines"]["Poisson"]["mnll"]


@pytest.mark.slow
def test_lognormmix_on_bimodal_times_selects_time_step_and_predicts_both_modes():
    rng = np.random.default_rng(0)
    times = np.tile([1, 1, 1, 10], 500) * rng.lognormal(0, 0.1, 2000)
    run = stcli.train("LogNormMix", write_lines([times.cumsum()]), time_step=[1, 3], size_rnn=16, components=4)
    assert run.summarize()["fitted"] == {"time_step": 3}
    assert run.predict(split="test")["forecast"][:4].tolist() == pytest.approx([1, 1, 1, 10], rel=0.1)


def test_time_step_selection_without_validation_raises():
    with pytest.raises(InputError, match="time_step"):
        stcli.train("NeuralHazard", "poisson", time_step="auto", validate_ratio=0, num_events=100)


@pytest.mark.slow
def test_lognormmix_on_rounded_times_cannot_beat_entropy_with_jitter():
    # There are no ties, so only the time grid reveals the rounding.
    data = write_lines([np.unique(np.floor(make_arrival_times(6000)))])
    keys = {"time_step": 1, "size_rnn": 8}
    spiking, jittered = (stcli.train("LogNormMix", data, keys, **overrides) for overrides in ({"resolution": 0}, {}))
    # A density on whole ticks can be no better than the entropy of the geometric distribution of their differences.
    probability = 1 - math.exp(-1)
    entropy = -math.log(probability) + (1 - probability) / probability
    assert spiking.metrics["mnll"] < entropy - 1
    assert jittered.metrics["mnll"] > entropy
