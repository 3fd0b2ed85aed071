"""Every built-in series model passes `stcli check`. A new model YAML is included automatically."""

import json
from pkgutil import resolve_name

import numpy as np
import pytest

from stcli.benchmarking.conformance import CHECKS, CheckFixture, make_check_counts
from stcli.config.experiment import ExperimentConfig
from stcli.models.registry import MODELS
from tests.samples import get_settings_type, list_builtin_models

BUILTIN_MODELS = list_builtin_models("series")
FAST_MODELS = ("HM", "Naive", "SeasonalNaive")
# Fewer layers of the same types, which take less time to trace.
SHALLOW = {"blocks": 1, "num_residual_unit": 1, "lstm_layers": 2, "num_layers": 2, "layers": 2, "num_units": 16}


def make_model_param(model):
    """Return `model` as a parameter whose tests share one xdist worker, and therefore one trained run."""
    marks = [pytest.mark.xdist_group(model)]
    if any(config.settings.is_pretrained for config in ExperimentConfig.read(model, None, {}).models):
        marks.append(pytest.mark.skip("tests/models/pretrained checks it with small weights"))
    if model not in FAST_MODELS:
        marks.append(pytest.mark.slow)
    return pytest.param(model, marks=marks)


@pytest.fixture(scope="module", params=list(map(make_model_param, BUILTIN_MODELS)))
def check_fixture(request, tmp_path_factory):
    model = request.param
    overrides = {key: value for key, value in SHALLOW.items() if key in get_settings_type(model).model_fields}
    return CheckFixture(model, overrides, tmp_path_factory.mktemp(model))


def test_builtin_yamls_cover_registered_models():
    expected = {settings_type for settings_type in MODELS.values() if settings_type.kind == "series"}
    assert set(map(get_settings_type, BUILTIN_MODELS)) == expected


@pytest.mark.slow
@pytest.mark.parametrize("check_name", CHECKS)
def test_builtin_model_passes_check(check_fixture, check_name):
    CHECKS[check_name](check_fixture)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", [make_model_param(model) for model in BUILTIN_MODELS if "lr" not in get_settings_type(model).model_fields]
)
def test_train_with_nonfinite_forecast_fails_without_score(model, cli, monkeypatch, tmp_path):
    def predict_nan(self, series, origins):
        return np.full((len(origins), self.horizon, *series.values.shape[1:]), np.nan)

    def predict_nan_quantiles(self, series, origins):
        return np.stack([predict_nan(self, series, origins)] * len(self.quantile_levels), axis=-1)

    forecaster = resolve_name(get_settings_type(model).forecaster)
    monkeypatch.setattr(forecaster, "predict", predict_nan)
    monkeypatch.setattr(forecaster, "predict_quantiles", predict_nan_quantiles)
    fixture = CheckFixture(model, {}, tmp_path)
    options = [f"-p{key}:{value}" for key, value in fixture.overrides.items()]
    result = cli("train", "-m", model, "-d", fixture.write_dataset(make_check_counts()), *options)
    assert (result.code, result.out) == (1, "")
    assert "not finite" in result.err
    (row,) = json.loads(cli("list", "runs", "--json").out)
    assert (row["status"], row["rmse"]) == ("failed", None)
