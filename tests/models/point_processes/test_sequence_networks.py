"""The networks over whole sequences, against plain loops over their equations and against their own forecasts."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import erf, expit

import stcli
from stcli.errors import InputError
from stcli.models.neural.backend import keras, ops
from stcli.models.point_processes.likelihood import SegmentLikelihood
from stcli.models.point_processes.segments import EventScaler, find_segment_starts
from stcli.models.point_processes.sequential import SequencePointProcess
from stcli.models.registry import MODELS
from stcli.tasks.histories import EventHistory, EventTrainingData

NETWORKS = ("NeuralHazard", "LogNormMix", "RMTPP", "NHP", "THP", "S2P2")
SMALL_KEYS = {"size_rnn": 4, "size_nn": 6, "size_state": 2, "components": 2, "num_layers": 2, "num_heads": 2}


def make_history():
    """Return dated sequences of 11 and 3 events with three marks."""
    generator = np.random.default_rng(0)
    times = generator.exponential(2, 14)
    week_times = times.cumsum() % 7
    times[[0, 11]] = np.nan
    return EventHistory(times, generator.integers(3, size=14), 3, week_times=week_times, days_per_unit=1)


HISTORY = make_history()
ORIGINS = np.flatnonzero(~np.isnan(HISTORY.inter_event_times)) - 1


def make_process(model, history=HISTORY, **keys):
    """Return a process with random weights, none of which is 0."""
    keras.utils.set_random_seed(0)
    fields = MODELS[model].model_fields
    settings = MODELS[model](**{key: value for key, value in (SMALL_KEYS | keys).items() if key in fields})
    process = SequencePointProcess(settings)
    process._create_network(EventScaler.fit(EventTrainingData(history, ORIGINS, ORIGINS[:0]), "both", True))
    generator = np.random.default_rng(0)
    for weight in process.network.weights:
        weight.assign(weight.numpy() + generator.normal(0, 0.2, weight.shape))
    return process


def evaluate_distribution(distribution, time=1.5):
    """Return (row, mark): the joint log density at `time`."""
    rows = np.arange(distribution.size)
    times = np.full(len(rows), time)
    return distribution.log_density(rows, times)[:, None] + distribution.mark_log_probabilities(rows, times)


def compute_intensities(network, event_count, time):
    """Return the intensities at `time` after the first events of HISTORY, and those events."""
    inputs = network.scaler.transform(HISTORY[:event_count])
    tensors = type(inputs)(*(ops.convert_to_tensor(array[:, None]) for array in inputs))
    outputs, _ = network.encode(tensors, network.make_initial_state(1), False)
    return np.array(network.compute_intensities(outputs[-1], ops.full((1, 1), time), False))[0, 0], inputs


def apply_output(network, hidden):
    sharpness = np.exp(network.softplus.log_sharpness.numpy())
    return np.logaddexp(0, sharpness * apply_dense(network.output_projection, hidden)) / sharpness


def apply_dense(layer, x):
    return x @ layer.kernel.numpy() + (layer.bias.numpy() if layer.use_bias else 0)


def test_find_segment_starts_reads_over_half_a_segment_within_the_sequence():
    earlier, later = find_segment_starts(HISTORY.inter_event_times, np.arange(14), 4)
    assert earlier.tolist() == [0, 0, 0, 0, 2, 2, 4, 4, 6, 6, 8, 11, 11, 11]
    assert later.tolist() == [0, 0, 2, 2, 4, 4, 6, 6, 8, 8, 10, 11, 11, 13]


# EasyTPP also counts an embedding for padding, and biases that are added to another bias.
@pytest.mark.parametrize(
    ("model", "count"), [("RMTPP", 35_998 - 128 - 138), ("NHP", 232_980 - 128), ("THP", 52_264 - 128 - 10)]
)
def test_network_at_published_taxi_size_has_published_parameter_count(model, count):
    process = make_process(model, replace(HISTORY, mark_count=10), size_rnn=128, num_layers=1, num_heads=4)
    assert process.network.count_params() == count


def test_nhp_equals_loop_over_its_equations():
    network = make_process("NHP").network
    actual, inputs = compute_intensities(network, 5, 0.7)
    cell, target, rate, output = np.zeros((4, 4))
    for time, mark in zip(inputs.times, inputs.marks, strict=True):
        cell = target + (cell - target) * np.exp(-rate * time)
        logits = apply_dense(network.mark_projection, network.embedding.numpy()[mark])
        logits = (logits + output * np.tanh(cell) @ network.recurrent_kernel.numpy()).reshape(7, 4)
        write, write_target, forget, forget_target, output = expit(logits[:5])
        cell = forget * cell + write * np.tanh(logits[5])
        target = forget_target * target + write_target * np.tanh(logits[5])
        rate = np.logaddexp(0, logits[6])
    hidden = output * np.tanh(target + (cell - target) * np.exp(-rate * 0.7))
    np.testing.assert_allclose(actual, apply_output(network, hidden), rtol=1e-4)


def test_s2p2_equals_complex_loop_over_its_equations():
    network = make_process("S2P2", num_layers=3).network
    actual, inputs = compute_intensities(network, 4, 0.7)

    def to_complex(pairs):
        return pairs[:2] + 1j * pairs[2:]

    def mix(layer, value, x):
        y = apply_dense(layer.output_projection, np.append(value.real, value.imag))
        y = y if x is None else y + layer.input_gain.numpy() * x
        y = y * (1 + erf(y / 2**0.5)) / 2 + (0 if x is None else x)
        return (y - y.mean()) / np.sqrt(y.var() + 1e-5) * layer.norm.gamma.numpy() + layer.norm.beta.numpy()

    values = [to_complex(layer.initial_value.numpy()) for layer in network.stack]
    scales = [1, 1, 1]
    for time, mark in zip([*inputs.times, 0.7], [*inputs.marks, 0], strict=True):
        before = None
        after = None
        for index, layer in enumerate(network.stack):
            transition = np.exp(scales[index] * time * (1j * layer.frequency.numpy() - np.exp(layer.log_decay.numpy())))
            value = transition * values[index]
            if index:
                value += (transition - 1) * to_complex(apply_dense(layer.input_projection, before))
                scales[index] = np.logaddexp(0, apply_dense(layer.time_scale, after))
            values[index] = value + to_complex(apply_dense(layer.jump_projection, network.embedding.numpy()[mark]))
            before = mix(layer, value, before)
            after = mix(layer, values[index], after)
    np.testing.assert_allclose(actual, apply_output(network, before), rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("model", NETWORKS)
def test_validation_likelihood_equals_scored_likelihood(model):
    process = make_process(model, segment_length=4, integral_points=100)
    actual = SegmentLikelihood(process.network, HISTORY, ORIGINS).compute_mnll(100)
    origins = ORIGINS[::-1]  # any order is allowed
    (distribution,) = process.predict(HISTORY, origins)
    rows = np.arange(len(origins))
    targets = HISTORY[origins + 1]
    expected = distribution.log_density(rows, targets.inter_event_times)
    expected += distribution.mark_log_probabilities(rows, targets.inter_event_times)[rows, targets.marks]
    assert actual == pytest.approx(-expected.mean(), abs=0.005)


@pytest.mark.slow
@pytest.mark.parametrize("model", NETWORKS)
def test_simulation_state_across_segments_equals_predict(model):
    is_recurrent = model != "THP"  # the default state slides a window, so it is exact only within the first segment
    process = make_process(model, segment_length=4 if is_recurrent else 16)
    (distribution,) = process.predict(HISTORY, np.arange(len(HISTORY)))
    expected = evaluate_distribution(distribution)
    origins = np.array([0, 3, 4])
    state = process.start_simulation(HISTORY, origins)
    for rows in ([2, 0, 1, 1], [0, 1, 3], [0, 1], [0, 1]):
        origins = origins[rows] + 1
        state = state.advance(np.array(rows), HISTORY.inter_event_times[origins], HISTORY.marks[origins])
        np.testing.assert_allclose(evaluate_distribution(state.get_distribution()), expected[origins], atol=1e-3)


def test_neural_hazard_with_marks_has_density_that_matches_cumulative_hazard():
    (distribution,) = make_process("NeuralHazard").predict(HISTORY, ORIGINS[3:4])
    times = np.geomspace(1e-12, 1e4, 4001)
    rows = np.zeros(len(times), int)
    masses = np.exp(distribution.log_density(rows, times)) * times * np.log(times[1] / times[0])
    probabilities = -np.expm1(-distribution.cumulative_hazard(rows, times))
    np.testing.assert_allclose(masses.cumsum() - masses / 2, probabilities, atol=1e-4)
    assert probabilities[-1] == 1


@pytest.mark.slow
def test_neural_hazard_learns_marks_from_time_calendar_and_magnitude():
    generator = np.random.default_rng(0)
    hours = generator.exponential(1, 3000)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(hours.cumsum(), "h")
    magnitudes = generator.normal(size=len(hours))
    marks = (hours > 0.7) + 2 * np.roll(times.hour < 12, 1) + 4 * np.roll(magnitudes > 0, 1)
    frame = pd.DataFrame({"time": times, "type": marks, "size": magnitudes})
    keys = {"with_marks": True, "magnitude_column": "size", "with_calendar": True, "time_unit": "hours"}
    run = stcli.train("NeuralHazard", frame, keys, segment_length=4, size_rnn=16, size_nn=16, max_epoch=10, lr=0.02)
    assert run.metrics["mark_mnll"] < 0.5  # ignoring any one of the three would cost ln 2
    assert 0.9 < run.metrics["mnll"] < 1 + np.log(2)  # the entropy is 1
    last = run.predict(split="test")["forecast"].iloc[-1]
    assert stcli.load_run(run.path).predict(frame[:-1])["forecast"][0] == pytest.approx(last, rel=1e-3)


@pytest.mark.parametrize(
    ("model", "keys", "message"),
    [
        ("NeuralHazard", {"with_marks": True, "encoder": "window"}, "encoder:window"),
        ("NeuralHazard", {"with_marks": True, "density": "published"}, "density:published"),
        ("NeuralHazard", {"with_calendar": True}, "with_calendar"),
        ("ConstantHazard", {"with_marks": True}, "with_marks:false"),
        ("THP", {"num_heads": 5}, "num_heads"),
        ("NHP", {"segment_length": 5}, "segment_length"),
        ("NHP", {"size_rnn": 1_000_000}, "smaller layers"),
    ],
)
def test_train_with_unusable_keys_raises(model, keys, message):
    frame = pd.DataFrame({"time": np.random.default_rng(0).random(40).cumsum(), "mark": ["a", "b"] * 20})
    with pytest.raises(InputError, match=message):
        stcli.train(model, frame, keys)
