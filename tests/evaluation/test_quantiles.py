"""Quantile forecasts and their metrics, from training to the tables."""

import json
from io import StringIO

import numpy as np
import pandas as pd
import pytest

import stcli
from stcli.errors import InputError
from stcli.models.conformal import ConformalCalibrator
from stcli.tasks.settings import DECILES
from tests.samples import make_hourly_counts


@pytest.fixture
def run():
    return stcli.train("HM", make_hourly_counts(), target_length=2)


def test_several_levels_and_quantiles_give_named_ordered_columns(run, cli):
    result = cli("predict", "--level", 95, "--level", 80, "--quantiles", "0.9,0.1,0.5")
    table = pd.read_csv(StringIO(result.out))
    assert list(table)[3:] == ["forecast", "lower_80", "upper_80", "lower_95", "upper_95", "q0.1", "q0.5", "q0.9"]
    assert (np.diff(table[["lower_95", "lower_80", "q0.5", "upper_80", "upper_95"]]) > 0).all()
    assert table["q0.1"].equals(table["lower_80"])
    assert table["lower_80"].tolist() == pytest.approx(run.predict(level=80)["lower"].tolist())
    assert run.id in result.err


def test_predict_json_names_the_run_and_holds_the_rows(run, cli):
    result = json.loads(cli("predict", "--json").out)
    assert result["run"] == run.id
    assert [row["forecast"] for row in result["forecast"]] == pytest.approx(run.predict()["forecast"].tolist())


@pytest.mark.parametrize("value", ["10,90", "0", "nan", "low"])
def test_invalid_quantiles_are_rejected(run, cli, value):
    result = cli("predict", "--quantiles", value)
    assert result.code == 2
    assert "--quantiles" in result.err


@pytest.mark.parametrize("node_count", [3, 40])
def test_conformal_quantiles_never_cross(node_count):
    frame = make_hourly_counts(days=15, node_count=node_count) // 40
    table = stcli.train("Naive", frame).predict(split="test", quantiles=np.arange(1, 100) / 100)
    assert (np.diff(table.filter(like="q0")) >= 0).all()


def test_conformal_quantiles_do_not_depend_on_batches(run):
    calibrator = ConformalCalibrator.calibrate(run.load_forecast("validation"))
    test = run.load_forecast("test")
    predictor = calibrator.make_predictor(DECILES)
    batches = [predictor.predict(test.slice_origins(rows)) for rows in (np.s_[:1], np.s_[1:30], np.s_[30:])]
    assert np.array_equal(np.concatenate(batches), calibrator.make_predictor(DECILES).predict(test))


def test_winkler_score_and_coverage_follow_from_the_bounds(run):
    table = run.predict(split="test", level=80)
    misses = (table["lower"] - table["actual"]).clip(lower=0) + (table["actual"] - table["upper"]).clip(lower=0)
    metrics = run.evaluate(level=80)["metrics"]
    assert metrics["winkler"] == pytest.approx((table["upper"] - table["lower"] + 10 * misses).mean())
    assert metrics["coverage"] == pytest.approx((misses == 0).mean())


@pytest.mark.slow
def test_mase_and_wql_match_fev():
    fev_metrics = pytest.importorskip("fev.metrics")
    frame = make_hourly_counts(node_count=4) * [1, 10, 100, 0]
    frame.iloc[::17, 1] = np.nan
    run = stcli.train("HM", frame, target_length=24, fold_count=3, fold_length="1d")
    table = run.predict(split="test", quantiles=DECILES).sort_values(["fold", "node", "step"])
    for row, (fold, window) in zip(run.evaluate(by="fold")["by"], table.groupby("fold"), strict=True):
        past = frame[: 24 * (fold - 4)].to_numpy()
        arrays = {
            "y_true": window["actual"].to_numpy().reshape(4, 24, 1),
            "y_pred": window["forecast"].to_numpy().reshape(4, 24, 1),
            "q_pred": window.filter(like="q0").to_numpy().reshape(4, 24, 1, 9),
            "y_past": past.T.reshape(-1, 1),
            "y_past_lengths": np.full(4, len(past)),
        }
        for name, metric in (("mase", fev_metrics.MASE()), ("wql", fev_metrics.WQL())):
            with np.errstate(invalid="ignore"):  # the node of zeros
                expected = metric.compute(**arrays, seasonality=24, quantile_levels=list(DECILES))
            assert row[name] == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_stboost_with_pinball_loss_forecasts_its_own_calibrated_quantiles():
    run = stcli.train(
        "STBoost", make_hourly_counts(days=70, node_count=8), loss="pinball", n_estimators=20, fold_count=2
    )
    table = stcli.load_run().predict(split="test", quantiles=[0.025, 0.33, 0.5, 0.9])
    assert (np.diff(table.filter(like="q0")) >= 0).all()
    assert table["q0.5"].equals(table["forecast"])
    assert (table["actual"] <= table["q0.9"]).mean() == pytest.approx(0.9, abs=0.03)
    assert run.evaluate()["metrics"]["coverage"] == pytest.approx(0.9, abs=0.03)
    assert (np.diff(stcli.load_run().predict(level=90)[["lower", "forecast", "upper"]]) > 0).all()
    with pytest.raises(InputError, match="quantile_levels"):
        run.predict(level=99)


def test_external_interval_of_another_level_is_not_scored_as_the_default(run):
    table = run.predict(split="test", level=95)
    external = stcli.score_predictions(table, make_hourly_counts(), target_length=2, level=95)
    assert external.evaluate()["metrics"]["coverage"] is None
    assert external.evaluate(level=95)["metrics"]["coverage"] == run.evaluate(level=95)["metrics"]["coverage"]
