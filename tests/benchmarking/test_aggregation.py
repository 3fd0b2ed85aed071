import json

import numpy as np
import pytest
from scipy import stats

import stcli
from stcli.benchmarking.aggregation import compute_ranks, summarize_models
from tests.samples import make_frame, make_traffic, write_table


def test_compute_ranks_with_ties_matches_scipy():
    losses = np.random.default_rng(0).integers(4, size=(6, 9))
    assert compute_ranks(losses).tolist() == stats.rankdata(losses, axis=0).tolist()


def test_summarize_models_matches_pairwise_wins_and_scipy_bootstrap():
    ratios = np.random.default_rng(0).lognormal(-0.2, 0.3, size=(4, 30)).round(1)
    summaries = summarize_models(compute_ranks(ratios), 1 - ratios)
    assert summaries == summarize_models(compute_ranks(ratios), 1 - ratios)
    for index, summary in enumerate(summaries):
        others = np.delete(ratios, index, axis=0)
        wins = ((ratios[index] < others) + (ratios[index] == others) / 2).mean(0)
        win_interval = stats.bootstrap([wins], np.mean, method="percentile", rng=1).confidence_interval
        ratio_interval = stats.bootstrap([ratios[index]], stats.gmean, method="percentile", rng=1).confidence_interval
        assert (summary.win_rate, summary.mean_skill) == pytest.approx((wins.mean(), 1 - stats.gmean(ratios[index])))
        assert (summary.win_rate_lower, summary.win_rate_upper) == pytest.approx(win_interval, abs=0.015)
        assert (1 - summary.mean_skill_upper, 1 - summary.mean_skill_lower) == pytest.approx(ratio_interval, abs=0.015)


def test_summarize_models_zero_loss_is_clipped_and_unknown_skill_is_none():
    perfect, unknown = summarize_models(np.array([[1, 1], [2, 2]]), np.array([[1, 0], [0.5, np.nan]]))
    assert perfect.mean_skill == pytest.approx(0.9)
    assert (unknown.win_rate, unknown.mean_skill, unknown.mean_skill_lower) == (0, None, None)


def test_compare_several_datasets_reports_win_rate_and_skill(cli):
    for seed, errors in enumerate([{"base": 8, "new": 1}, {"base": 2, "new": 4}]):
        data = make_frame(make_traffic(seed=seed))
        for model, error in errors.items():
            stcli.score_predictions(data + error, write_table(data.values, f"{seed}.csv"), model=model)
    result = json.loads(cli("compare", "--baseline", "base", "--json").out)
    overall = next(row for row in result["overall"] if row["model"] == "new")
    expected = {"win_rate": 0.5, "mean_skill": 0.5, "mean_skill_lower": -1, "mean_skill_upper": 0.875}
    for row in (overall, result["rows"][0]):
        assert {column: row[column] for column in expected} == pytest.approx(expected, abs=1e-5)
    assert "50.0% [-100.0, 87.5]" in cli("compare", "--baseline", "base").out
