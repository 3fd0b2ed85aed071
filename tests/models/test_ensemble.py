"""The ensemble's weights, forecasts and members."""

from pathlib import Path

import numpy as np
import pytest
from scipy.stats import norm

import stcli
from stcli.errors import InputError
from stcli.models.baselines import WindowMean
from stcli.models.ensemble.blend import Blend
from stcli.models.ensemble.weights import fit_point_weights
from tests.samples import make_frame, make_traffic

MEMBERS = ["HM", "Naive", "XGBoost"]
WINDOWS = {"closeness_len": 0, "period_len": 3, "trend_len": 0}
LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
TARGET_SHAPE = (200, 1, 100, 1)


def draw_forecasts(*standard_deviations):
    """Draw independent normal forecasts of zero, with a member on the last axis for each standard deviation."""
    return np.random.default_rng(0).normal(size=(*TARGET_SHAPE, len(standard_deviations))) * standard_deviations


def fit_weights(forecasts, metric="rmse", window_count=200):
    actual = np.zeros(forecasts.shape[:-1])
    actual[1:5] = np.nan
    return fit_point_weights(list(np.moveaxis(forecasts, -1, 0)), actual, metric, window_count)


def draw_outputs(origin_count, seed):
    """Draw targets of unequal scales, a point forecast, and quantiles that are a third as wide as they should be."""
    generator = np.random.default_rng(seed)
    scales = np.geomspace(1, 50, 40)[:, None] * np.linspace(1, 2, 4)[:, None, None]
    actual, *errors = scales * generator.normal(size=(3, origin_count, 4, 40, 1))
    level = 20 * scales
    quantiles = (level + errors[1])[..., None] + scales[..., None] * norm.ppf(LEVELS) * np.sqrt(2) / 3
    return [level + errors[0], quantiles], level + actual


@pytest.mark.parametrize("metric", ["rmse", "mae"])
def test_weights_of_independent_errors_are_inverse_variances(metric):
    assert fit_weights(draw_forecasts(1, 2), metric)[0] == pytest.approx([0.8, 0.2], abs=0.02)


def test_weights_of_proportional_errors_are_not_negative():
    assert fit_weights(draw_forecasts(1, 3)[..., :1] * [1, 2]).tolist() == [[1, 0]]


def test_weights_are_robust_to_one_outlier_origin():
    forecasts = draw_forecasts(1, 3)
    forecasts[0] = [100, 50]
    assert fit_weights(forecasts)[0, 0] > 0.75


def test_weights_follow_best_member_of_each_step():
    deviations = np.stack([np.linspace(1, 3, 12), np.linspace(3, 1, 12)], axis=-1)[:, None, None]
    weights = fit_weights(np.random.default_rng(0).normal(size=(100, 12, 20, 1, 2)) * deviations)
    assert weights[[0, -1], 0] == pytest.approx([0.9, 0.1], abs=0.07)
    assert weights.sum(1) == pytest.approx(1)


def test_weights_of_few_windows_stay_near_equal_unless_member_is_far_worse():
    similar = draw_forecasts(1, 1)[..., :1] * [1, 1.05]
    assert fit_weights(similar, window_count=2)[0, 0] < 0.7
    assert fit_weights(similar, window_count=200)[0, 0] == 1
    assert fit_weights(draw_forecasts(1, 10), window_count=2)[0, 0] > 0.95


@pytest.mark.parametrize(("origin_count", "tolerance"), [(5, 0.05), (100, 0.015)])
def test_blend_of_miscalibrated_members_is_calibrated_and_ordered(origin_count, tolerance):
    blend = Blend.fit(*draw_outputs(origin_count, 0), 4 * np.arange(origin_count), LEVELS, "mae", 0)
    outputs, actual = draw_outputs(200, 1)
    quantiles = blend.combine_quantiles(outputs)
    assert (actual[..., None] < quantiles).mean((0, 1, 2, 3)) == pytest.approx(LEVELS, abs=tolerance)
    assert (np.diff(quantiles) >= 0).all()
    assert (quantiles[..., LEVELS.index(0.5)] == blend.combine_medians(outputs)).all()


def test_blend_of_node_without_targets_is_finite_and_survives_storage(tmp_path):
    outputs, actual = draw_outputs(6, 0)
    actual[:, :, 3] = np.nan
    blend = Blend.fit(outputs, actual, np.arange(6), LEVELS, "rmse", 0)
    blend.save(tmp_path)
    quantiles = Blend.load(tmp_path).combine_quantiles(outputs)
    assert (quantiles == blend.combine_quantiles(outputs)).all()
    assert (quantiles[:, :, 3, :, -1] > quantiles[:, :, 3, :, 0]).all()


def test_stored_weight_for_each_member_applies_to_all_steps(tmp_path):
    np.savez(tmp_path / "weights.npz", weights=[0.25, 0.75])
    blend = Blend.load(tmp_path)
    assert blend.levels == ()
    assert (blend.combine_medians([np.full((2, 3, 4, 1), 4), np.zeros((2, 3, 4, 1))]) == 1).all()


@pytest.mark.slow
def test_train_with_quantile_member_stores_quantiles_and_forecasts_each_origin_once(monkeypatch):
    calls = []
    predict = WindowMean.predict
    monkeypatch.setattr(WindowMean, "predict", lambda *arguments: calls.append(arguments) or predict(*arguments))
    keys = {"members": "HM,STBoost", "loss": "pinball", "quantile_levels": LEVELS, "n_estimators": 5}
    run = stcli.train("Ensemble", make_frame(make_traffic(days=60)), WINDOWS, target_length=2, refit=True, **keys)
    batches = [batch for model, _, batch in calls if model.settings.model == "HM" and len(batch) > 1]
    assert len(batches) == 2  # the validation and the test split
    for split in ("validation", "test", None):
        table = stcli.load_run().predict(split=split, quantiles=LEVELS)
        assert (np.diff(table[[f"q{level}" for level in LEVELS]]) >= 0).all()
        assert table["q0.5"].tolist() == pytest.approx(table["forecast"].tolist())
    assert run.load_forecast("test").quantile_levels == LEVELS


@pytest.mark.slow
def test_forecast_is_weighted_mean_of_member_runs(caplog):
    frame = make_frame(make_traffic())
    run = stcli.train("Ensemble", frame, WINDOWS, members=MEMBERS)
    assert "does not use" not in caplog.text  # WINDOWS applies to the members
    weights = run.summarize()["fitted"]["weights"]
    assert list(weights) == MEMBERS
    assert sum(weights.values()) == pytest.approx(1)
    assert weights["HM"] > weights["Naive"]
    member_runs = {name: stcli.train(name, frame, WINDOWS) for name in MEMBERS}
    for split in ("test", None):
        expected = sum(weights[name] * member_runs[name].predict(split=split)["forecast"] for name in MEMBERS)
        assert run.predict(split=split)["forecast"].tolist() == pytest.approx(expected.tolist(), rel=1e-5)


def test_validation_forecast_is_independent_of_its_target():
    changed_values = make_traffic()
    changed_values[107] = changed_values[106]  # the last validation slot, at which Naive is now exact
    run = stcli.train("Ensemble", make_frame(make_traffic()), WINDOWS, members=MEMBERS[:2])
    changed_run = stcli.train("Ensemble", make_frame(changed_values), WINDOWS, members=MEMBERS[:2])
    assert run.summarize()["fitted"] != changed_run.summarize()["fitted"]
    expected = run.predict(split="validation")["forecast"][-5:]
    assert changed_run.predict(split="validation")["forecast"][-5:].equals(expected)


def test_member_yaml_is_relative_to_ensemble_yaml_and_unused_after_training():
    Path("configs").mkdir()
    Path("configs/daily.yml").write_text("model: SeasonalNaive\nseason: day\n")
    Path("configs/blend.yml").write_text("model: Ensemble\nmembers: [daily.yml]\n")
    run = stcli.train("configs/blend.yml", make_frame(make_traffic()))
    Path("configs/daily.yml").unlink()
    assert stcli.load_run().predict()["forecast"].tolist() == make_traffic()[-4].tolist()
    assert run.settings["daily.season"] == "day"


@pytest.mark.slow
def test_failed_nodes_include_those_of_members():
    values = make_traffic()
    values[:108, 3] = np.nan
    run = stcli.train("Ensemble", make_frame(values), WINDOWS, members=MEMBERS)
    assert run.summarize()["failed_nodes"] == {"s3": "in XGBoost, no observed training value"}


@pytest.mark.parametrize(
    ("overrides", "pattern"),
    [
        ({"members": "Naive,Naive"}, "Two members.*Naive"),
        ({"members": "Naive,Ensemble"}, "Ensemble cannot be a member"),
        ({"members": "Hawkes"}, "Hawkes cannot be a member"),
        ({"members": "XGBost"}, "Did you mean XGBoost"),
        ({"members": "Naive,HM", "trend_len": 4}, "Member HM: trend_len:4"),
        ({"members": "Naive", "validate_ratio": 0}, "validate_ratio"),
    ],
)
def test_train_with_invalid_members_raises(overrides, pattern):
    with pytest.raises(InputError, match=pattern):
        stcli.train("Ensemble", make_frame(make_traffic()), overrides)
