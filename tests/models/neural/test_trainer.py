import re

import numpy as np
import pytest
from scipy.stats import ttest_ind

from stcli.errors import InputError, StcliError
from stcli.models.base import FitHooks
from stcli.models.neural.backend import keras, ops
from stcli.models.neural.settings import TrainerSettings
from stcli.models.neural.trainer import iter_shuffled_epochs, should_stop_early, train_network
from stcli.process import ignore_progress
from stcli.settings import tag_with_source


def train_one_weight(validation_losses, **keys):
    """Train one weight toward 10. Return the report, the weight after each epoch, and the final weight."""
    network = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False)])
    validated_weights = []

    def validate():
        validated_weights.append(network.get_weights()[0].item())
        return validation_losses[len(validated_weights) - 1]

    def compute_loss(samples, *_):
        return ops.mean(ops.abs(network(ops.ones_like(samples, "float32")[:, None]) - 10))

    settings = TrainerSettings(
        **{"max_epoch": len(validation_losses), "batch_size": 2, "lr": 0.1, "weight_averaging": None} | keys
    )
    report = train_network(
        network, compute_loss, np.arange(8), validate, "rmse", settings, 0, ignore_progress, FitHooks()
    )
    return report, validated_weights, network.get_weights()[0].item()


def get_stopping_epoch(losses, **keys):
    return next(
        (end for end in range(1, len(losses) + 1) if should_stop_early(losses[:end], TrainerSettings(**keys))), None
    )


@pytest.mark.slow
def test_train_network_after_early_stop_restores_best_weights():
    report, validated_weights, final_weight = train_one_weight([3, 1, 2, 2, 0, 0], early_stop_patience=1)
    assert (report.epochs, report.stopped_by) == (4, "early_stop")
    assert validated_weights[0] < final_weight == validated_weights[1] < validated_weights[-1]


@pytest.mark.slow
def test_train_network_without_validation_keeps_last_weights():
    report, validated_weights, final_weight = train_one_weight([None] * 3)
    assert (report.epochs, final_weight) == (3, validated_weights[-1])


@pytest.mark.slow
def test_lr_schedule_decays_only_if_cosine():
    cosine, constant = (np.diff(train_one_weight([4, 3, 2, 1], lr_schedule=name)[1]) for name in ("cosine", "constant"))
    assert cosine[-1] < cosine[0] / 4
    assert constant == pytest.approx([0.4] * 3, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("losses", [[3, 2, 1], [None] * 3])
def test_train_network_with_weight_averaging_validates_and_keeps_average(losses):
    _, validated_weights, final_weight = train_one_weight(losses, weight_averaging=0.5, lr_schedule="constant")
    # The weight rises by 0.1 per step, and its average converges to a lag of one step.
    assert np.diff(validated_weights) == pytest.approx([0.4 - 0.1 * (0.5**3 - 0.5**7), 0.4], abs=0.002)
    assert final_weight == pytest.approx(validated_weights[-1])


@pytest.mark.slow
def test_train_network_over_time_budget_stops_within_epoch_and_validates():
    report, validated_weights, final_weight = train_one_weight([1] * 50, time_budget="0.001s")
    assert (report.epochs, report.stopped_by, [final_weight]) == (1, "time_budget", validated_weights)


@pytest.mark.slow
def test_train_network_with_nan_validation_loss_raises():
    with pytest.raises(StcliError, match="diverged"):
        train_one_weight([1, float("nan")])


def test_shuffled_epochs_depend_on_seed_and_epoch_without_repeats():
    def list_epochs(seed):
        shuffled = iter_shuffled_epochs(np.arange(21), 4, 5, seed)
        return [next(shuffled).ravel().tolist() for _ in range(2)]

    first, second = list_epochs(0)
    assert len(set(first)) == len(set(second)) == 20
    assert first != second
    assert list_epochs(0) == [first, second] != list_epochs(1)


def test_naive_stopping_resets_only_on_strictly_lower_loss():
    assert get_stopping_epoch([5, 4, 4, 4, 3, 3, 3, 3, 1], early_stop_patience=2) == 8


@pytest.mark.parametrize(
    ("losses", "epoch"), [([1] * 9, 6), (range(9), 6), (range(9, 0, -1), None), ([2] * 3 + [1] * 3, None)]
)
def test_t_test_stopping_on_flat_or_rising_losses_stops_after_two_windows(losses, epoch):
    assert get_stopping_epoch(list(losses), early_stop_length=3) == epoch


def test_t_test_stopping_matches_welch_p_value():
    losses = [9, 5, 8, 6.5, 6.4, 6.3]
    p_value = ttest_ind(losses[:3], losses[3:], equal_var=False).pvalue
    assert get_stopping_epoch(losses, early_stop_length=3, early_stop_patience=p_value - 0.001) == 6
    assert get_stopping_epoch(losses, early_stop_length=3, early_stop_patience=p_value + 0.001) is None


@pytest.mark.parametrize(("method", "threshold"), [("naive", 0.1), ("t-test", 5), ("auto", 2.5)])
def test_trainer_settings_with_threshold_invalid_for_method_raises(method, threshold):
    with pytest.raises(InputError, match="early_stop_patience"):
        TrainerSettings.from_raw(tag_with_source("-p", {"early_stop_method": method, "early_stop_patience": threshold}))


@pytest.mark.slow
@pytest.mark.parametrize(("loss", "fields"), [(110.96, "  val_rmse 110.96"), (None, "")])
def test_train_network_logs_epoch_with_metric_name(caplog, loss, fields):
    caplog.set_level("INFO")
    report = train_one_weight([loss])[0]
    assert list(report.history[0]) == ["epoch", "loss", "validation", "seconds"]
    assert re.fullmatch(rf"Epoch 1/1  train_loss \d+\.\d{{4}}{fields}  \d+ s", caplog.messages[-1])
