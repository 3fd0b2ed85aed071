import numpy as np
import pytest

from stcli.data.time_index import TimeIndex
from stcli.models.neural.backend import ops
from stcli.models.neural.networks.settings import STIDSettings
from stcli.models.registry import make_forecaster
from stcli.process import ignore_progress
from stcli.tasks.series import TrainingData
from tests.models.neural.helpers import build_network, make_training_state
from tests.samples import make_series


def test_huber_loss_applies_delta_in_original_units():
    network, _ = build_network("STID", loss="huber", huber_delta=2)
    state = make_training_state(0)._replace(error_unit=10.0)
    error = ops.convert_to_tensor([1, -5, 99], "float32") / 10
    loss = network.training_loss(error, ops.convert_to_tensor([1.0, 1, 0]), state)
    assert 10 * float(loss) == pytest.approx((1 / 4 + (5 - 1)) / 2)


@pytest.mark.slow
def test_fit_without_scale_loss_reports_loss_in_original_units():
    data = make_series(np.random.default_rng(0).normal(0, 5000, (200, 8)))
    settings = STIDSettings(loss="mse", scale_loss=False, normalize="zscore-all", trend_len=0, max_epoch=1, num_layer=1)
    model = make_forecaster(settings, 1, TimeIndex("2024-01-01", 360, 4))
    report = model.fit(TrainingData(data, 190, 1), 0, ignore_progress)
    assert report.history[0]["loss"] == pytest.approx(5000**2, rel=0.3)
