import numpy as np
import pytest
from hmmlearn.hmm import GaussianHMM

from stcli.models.local.hmm import load_hmm_class
from tests.samples import fit_model, make_series, make_traffic


def make_alternating_values(count=400):
    return np.tile([0, 10], count // 2) + np.random.default_rng(0).normal(0, 0.3, count)


def test_likelihood_with_zeros_missing_values_and_outliers_never_decreases():
    values = np.maximum(make_traffic(days=1000)[:, 0] - 20, 0)
    values[50:70] = np.nan
    values[[99, 999]] = [900, 1000]
    hmm = load_hmm_class()(8, n_iter=40).fit_values(values)
    assert len(hmm.monitor_.history) > 5
    assert (np.diff(hmm.monitor_.history) > -1e-6).all()
    assert hmm.stds.min() == pytest.approx(0.01 * np.nanstd(values))


def test_em_iteration_matches_hmmlearn_gaussian_hmm():
    values = make_traffic(days=100)[:, 0].astype(float)
    before, after = (load_hmm_class()(3, n_iter=count).fit_values(values) for count in (2, 3))
    reference = GaussianHMM(3, n_iter=1, init_params="", covars_prior=0)
    reference.startprob_ = before.startprob_
    reference.transmat_ = before.transmat_
    reference.means_ = before.means[:, None]
    reference.covars_ = before.stds[:, None] ** 2
    reference.fit(values[:, None])
    assert after.monitor_.history[-1] == pytest.approx(reference.monitor_.history[-1])
    assert after.transmat_ == pytest.approx(reference.transmat_, abs=1e-8)
    assert after.means == pytest.approx(reference.means_.ravel())
    assert after.stds**2 == pytest.approx(reference.covars_.ravel())


def test_hmm_forecast_follows_transitions_with_79_parameters():
    values = make_alternating_values()
    model = fit_model("HMM", values, horizon=3)
    forecast = model.predict(make_series(values), np.array([399, 400]))[..., 0, 0]
    assert forecast == pytest.approx(np.array([[10, 0, 10], [0, 10, 0]]), abs=0.5)
    assert np.array_equal(forecast, model.predict(make_series(values), np.array([399, 400]))[..., 0, 0])
    assert model.report.parameters == 79


def test_hmm_skips_missing_values_and_tolerates_outlier():
    values = 100 + make_alternating_values()
    values[100:200] = np.nan
    model = fit_model("HMM", values, num_components=2)
    assert sorted(model.parameters[0, 0]["means"]) == pytest.approx([100, 110], abs=0.1)
    values[-5] = 1e9
    assert model.predict(make_series(values), np.array([400])).item() == pytest.approx(100, abs=0.5)
