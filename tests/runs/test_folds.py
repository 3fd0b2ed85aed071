"""Rolling back-tests: a run of several folds."""

import json

import numpy as np
import pandas as pd
import pytest

import stcli
from stcli.errors import StcliError
from stcli.evaluation.loop import Evaluator
from tests.samples import make_arrival_times, make_frame, make_hourly_counts, make_traffic, write_lines, write_table

WEEKS = {"fold_count": 4, "fold_length": "7d", "target_length": 2}
MODELS = {
    "HM": {},
    "XGBoost": {"n_estimators": 3},
    "Ensemble": {"members": "HM,STBoost", "n_estimators": 3},
    "STID": {"max_epoch": 1, "num_layer": 1},
}


def get_forecasts(run, **options):
    return run.predict(split="test", **options).drop(columns="fold", errors="ignore")


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_four_folds_equal_four_splits_by_date(model):
    frame = make_frame(make_traffic(days=60))
    run = stcli.train(model, frame, WEEKS, **MODELS[model])
    days = frame.index[::4]
    splits = [
        stcli.train(model, frame, MODELS[model], target_length=2, test_start=days[day], data_range=[0, day + 7])
        for day in (32, 39, 46, 53)
    ]
    assert get_forecasts(run).equals(pd.concat(map(get_forecasts, splits), ignore_index=True))
    rows = run.evaluate(by="fold", level=0)["by"]
    for row, split in zip(rows, splits, strict=True):
        assert {name: row[name] for name in split.metrics} == pytest.approx(split.metrics)
    assert run.metrics["mae"] == pytest.approx(np.mean([split.metrics["mae"] for split in splits]))
    assert run.predict(split="validation").equals(splits[0].predict(split="validation"))
    assert run.predict().equals(splits[-1].predict())


@pytest.mark.slow
@pytest.mark.parametrize("keys", [{}, {"fit_once": True}, {"train_length": "30d"}, {"origin_stride": "1d"}])
def test_changed_later_fold_changes_no_earlier_forecast_or_interval(keys):
    values = make_traffic(days=60)
    changed = np.concatenate([values[:-56], values[-56:] * 3 + 1])
    tables = [
        stcli.train("XGBoost", make_frame(data), WEEKS | keys, n_estimators=3).predict(split="test", level=80)
        for data in (values, changed)
    ]
    is_earlier = tables[0]["fold"] <= 2
    assert tables[0][is_earlier].equals(tables[1][is_earlier])
    assert (tables[0]["forecast"] != tables[1]["forecast"]).any()


@pytest.mark.slow
def test_sliding_fold_equals_split_of_its_window():
    frame = make_frame(make_traffic(days=60))
    run = stcli.train("XGBoost", frame, WEEKS, train_length="25d", n_estimators=3)
    split = stcli.train("XGBoost", frame[-128:], target_length=2, test_start=frame.index[-28], n_estimators=3)
    assert np.array_equal(run.load_forecast("test").values[-27:], split.load_forecast("test").values)


@pytest.mark.slow
def test_fit_once_forecasts_like_one_split_and_shares_the_task():
    frame = make_frame(make_traffic(days=60))
    keys = {"fold_count": 4, "fold_length": "7d", "n_estimators": 3}
    once = stcli.train("XGBoost", frame, keys, fit_once=True)
    split = stcli.train("XGBoost", frame, n_estimators=3, test_start=frame.index[-112])
    assert get_forecasts(once).equals(get_forecasts(split))
    assert stcli.compare([once, stcli.train("XGBoost", frame, keys)])["rank"].tolist() == [1, 2]


@pytest.mark.slow
def test_resume_fits_only_unfinished_folds(monkeypatch, cli):
    data = write_table()
    expected = stcli.train("HM", data, WEEKS, refit=True)
    fitted = []

    def fit_or_interrupt(self, model, fold, fit=Evaluator.fit):
        if model.settings.model == "HM":
            fitted.append(fold.name)
            if len(fitted) == 3:
                raise KeyboardInterrupt
        return fit(self, model, fold)

    monkeypatch.setattr(Evaluator, "fit", fit_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        stcli.train("HM", data, WEEKS, refit=True, name="rolling")
    run = stcli.resume("rolling")
    assert fitted == ["fold_1", "fold_2", "fold_3", "fold_3", "fold_4", "refit"]
    assert run.metrics == expected.metrics
    assert run.predict(level=90).equals(expected.predict(level=90))
    assert {path.name for path in run.path.iterdir()} == {path.name for path in expected.path.iterdir()}


@pytest.mark.slow
def test_folds_in_worker_processes_equal_folds_in_this_process(cli):
    data = write_table()
    expected = stcli.train("HM", data, fold_count=2)
    result = json.loads(cli("train", "-m", "HM", "-d", data, "-p", "fold_count:2", "--jobs", 2, "--json").out)
    assert result["metrics"] == expected.metrics
    assert stcli.load_run().predict(level=90).equals(expected.predict(level=90))


@pytest.mark.slow
def test_failed_worker_names_its_fold():
    with pytest.raises(StcliError, match=r"Fold \d failed: An ensemble"):
        stcli.train("Ensemble", write_table(), fold_count=2, validate_ratio=0, members="HM,Naive", jobs=2)


@pytest.mark.slow
def test_nightly_back_test_scores_each_day_and_keeps_its_coverage():
    frame = make_hourly_counts(days=90, node_count=10)
    run = stcli.train("HM", frame, fold_count=4, fold_length="7d", origin_stride="1d", target_length=24)
    table = run.predict(split="test")
    assert (table["time"].dt.hour + 1 == table["step"]).all()
    expected = (table["forecast"] - table["actual"]).abs().groupby(table["time"].dt.date.astype(str)).mean()
    result = run.evaluate(by="day")
    assert {row["day"]: row["mae"] for row in result["by"]} == pytest.approx(expected.to_dict())
    assert len(expected) == 28
    assert result["metrics"]["coverage"] == pytest.approx(0.9, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["Poisson", "Hawkes"])
def test_event_folds_use_the_model_of_each_fold(model):
    times = make_arrival_times(600)
    run = stcli.train(model, write_lines([times]), fold_count=3, fold_length=100)
    splits = [
        stcli.train(model, write_lines([times[:stop]], f"{stop}.txt"), test_start=times[stop - 100])
        for stop in (400, 500, 600)
    ]
    expected = pd.concat([get_forecasts(split, quantiles=[0.1, 0.9]) for split in splits], ignore_index=True)
    assert get_forecasts(run, quantiles=[0.1, 0.9]).equals(expected)
    assert [row["mnll"] for row in run.evaluate(by="fold")["by"]] == pytest.approx([s.metrics["mnll"] for s in splits])
    assert run.predict(split="validation", level=80).equals(splits[0].predict(split="validation", level=80))


def test_events_by_day_count_the_targets_of_each_date():
    times = pd.Timestamp("2025-09-01") + pd.to_timedelta(make_arrival_times(400), "h")
    rows = stcli.train("Poisson", pd.DataFrame({"time": times}), test_start="2025-09-12").evaluate(by="day")["by"]
    expected = pd.Series(times[times >= "2025-09-12"].strftime("%Y-%m-%d")).value_counts().to_dict()
    assert {row["day"]: row["scored"] for row in rows} == expected


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["wql", "bias"])
def test_tuning_with_folds_reads_no_test_fold(metric):
    values = make_traffic(days=100)
    changed = np.concatenate([values[:-112], values[-112:] * 2])
    keys = WEEKS | {"validate_ratio": 0.3, "n_estimators": 3}
    studies = [
        stcli.tune("XGBoost", make_frame(data), keys, trials=2, jobs=1, metric=metric) for data in (values, changed)
    ]
    assert studies[0].trials == studies[1].trials
    assert abs(studies[0].best["validation"]) == min(abs(trial["validation"]) for trial in studies[0].trials)
