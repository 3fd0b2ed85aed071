import numpy as np
import pytest

from stcli.models.neural.backend import keras, ops
from stcli.models.neural.settings import TrainerSettings
from stcli.models.neural.trainer import FlatAdam

SHAPES = [(3, 2), (), (0, 4), (5,), (2,)]


def make_weights():
    rng = np.random.default_rng(0)
    return [keras.Variable(rng.normal(size=shape), dtype="float32") for shape in SHAPES]


@pytest.mark.slow
@pytest.mark.parametrize(("clip_norm", "momentum"), [(None, None), (1, 0.9)])
def test_flat_adam_matches_keras_adam(clip_norm, momentum):
    weights = make_weights()
    reference_weights = make_weights()
    rng = np.random.default_rng(1)
    optimizer = FlatAdam(
        weights, TrainerSettings(lr=0.1, lr_schedule="constant", clip_norm=clip_norm, weight_averaging=momentum), 4
    )
    adam = keras.optimizers.Adam(0.1, global_clipnorm=clip_norm, use_ema=bool(momentum), ema_momentum=momentum or 0)
    for _ in range(4):
        gradients = [*(ops.convert_to_tensor(rng.normal(size=shape), "float32") for shape in SHAPES[:-1]), None]
        optimizer.apply(gradients, weights)
        adam.apply(gradients, reference_weights)
    optimizer.finalize_variable_values(weights)
    adam.finalize_variable_values(reference_weights)
    for weight, expected in zip(weights, reference_weights, strict=True):
        assert np.allclose(weight.numpy(), expected.numpy(), atol=1e-5)
    assert not np.allclose(weights[0].numpy(), make_weights()[0].numpy(), atol=0.01)


@pytest.mark.slow
def test_flat_adam_applies_constraint_to_weight_and_average():
    weight = keras.Variable([0.05, 5], dtype="float32")
    weight.constraint = keras.constraints.NonNeg()
    optimizer = FlatAdam([weight], TrainerSettings(lr=0.1, lr_schedule="constant"), 2)
    for _ in range(2):
        optimizer.apply([ops.ones(2)], [weight])
    assert weight.numpy() == pytest.approx([0, 4.8], abs=1e-3)
    optimizer.finalize_variable_values()
    assert weight.numpy() == pytest.approx([0, 4.898], abs=1e-3)


def take_steps(gradients, **keys):
    """Return a scalar weight after each of `gradients`, from an initial value of 1."""
    weight = keras.Variable([1], dtype="float32")
    settings = TrainerSettings(**{"lr": 0.1, "lr_schedule": "constant", "weight_averaging": None} | keys)
    optimizer = FlatAdam([weight], settings, len(gradients))
    values = []
    for gradient in gradients:
        optimizer.apply([ops.full((1,), gradient, "float32")], [weight])
        values.append(weight.numpy().item())
    return values


@pytest.mark.slow
def test_flat_adam_with_weight_decay_adds_penalty_to_clipped_gradient():
    # The clipped gradient is -1 and the penalty's is 3, so the step is lr * 2 / (2 + epsilon / sqrt(1 - beta_2)).
    assert take_steps([-50], clip_norm=1, weight_decay=3, adam_epsilon=2 * 0.001**0.5) == pytest.approx([0.95], 1e-4)


@pytest.mark.slow
def test_flat_adam_with_milestones_decays_rate_after_each_epoch():
    values = take_steps([1] * 6, max_epoch=3, lr_milestones=[1, 2], lr_decay=0.5)
    assert -np.diff([1, *values]) == pytest.approx([0.1, 0.1, 0.05, 0.05, 0.025, 0.025], 1e-3)
