"""The Chronos models, which `make test-backends` installs. Chronos2 has small random weights."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import stcli
from stcli.errors import InputError
from stcli.tasks.settings import DECILES
from tests.samples import fit_model, make_frame, make_hourly_counts, make_series, make_station_events, make_traffic

BOLT_WEIGHTS = "amazon/chronos-bolt-tiny"

pytestmark = [
    pytest.mark.slow,
    pytest.mark.xdist_group("pretrained"),
    pytest.mark.skipif(not find_spec("chronos"), reason="needs the extra pretrained"),
]


@pytest.fixture(autouse=True)
def use_cached_weights(monkeypatch):
    """Read `BOLT_WEIGHTS` from the cache that `hf download` fills."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@pytest.fixture(scope="module")
def random_weights(tmp_path_factory):
    import torch
    from chronos.chronos2 import Chronos2CoreConfig, Chronos2Model

    patches = {"input_patch_size": 4, "input_patch_stride": 4, "output_patch_size": 4, "max_output_patches": 2}
    forecasting = {"context_length": 512, "quantiles": list(DECILES), "use_reg_token": True, "use_arcsinh": True}
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2, "initializer_factor": 0.7}
    config = Chronos2CoreConfig(
        **sizes, chronos_config=forecasting | patches, chronos_pipeline_class="Chronos2Pipeline"
    )
    torch.manual_seed(0)
    directory = tmp_path_factory.mktemp("weights")
    model = Chronos2Model(config)
    for parameter in model.output_patch_embedding.parameters():
        parameter.data *= 0.1  # keeps the forecasts near the context's mean
    model.save_pretrained(directory)
    return str(directory)


@pytest.fixture(params=["Chronos2", "ChronosBolt"])
def model_and_weights(request, random_weights):
    return request.param, random_weights if request.param == "Chronos2" else BOLT_WEIGHTS


def test_model_passes_conformance_checks(model_and_weights):
    model, weights = model_and_weights
    keys = {"with_past_covariates": True} if model == "Chronos2" else {}
    assert not any(stcli.check(model, keys, pretrained_weights=weights).values())


def test_quantiles_equal_those_of_library_beyond_its_horizon(model_and_weights):
    import torch
    from chronos import BaseChronosPipeline

    model, weights = model_and_weights
    values = make_traffic(node_count=2) - 50
    values[-9:-5, 0] = np.nan
    forecaster = fit_model(model, values, 70, pretrained_weights=weights, context_length=48, quantile_levels=DECILES)
    actual = forecaster.predict_quantiles(make_series(values), np.array([len(values)]))[0, :, :, 0]
    with pytest.warns(UserWarning, match="prediction length"):
        expected, _ = BaseChronosPipeline.from_pretrained(weights).predict_quantiles(
            list(torch.tensor(values[-48:].T)), 70, list(DECILES)
        )
    assert actual == pytest.approx(np.sort(np.stack([node.reshape(70, -1) for node in expected], axis=1)), abs=1e-3)


def test_bolt_beats_last_value_and_records_revision():
    keys = {"target_length": 24, "origin_stride": "1d", "thread_count": 1}
    run = stcli.train("ChronosBolt", make_hourly_counts(), keys, pretrained_weights=BOLT_WEIGHTS)
    result = run.evaluate()
    assert result["metrics"]["mae"] < 0.4 * run.record.baselines["Naive"]["mae"]
    assert 0.75 < result["metrics"]["coverage"] < 0.99  # of 90% intervals, beyond the model's levels
    assert len(result["fitted"]["weights_revision"]) == 40
    assert (result["pretrained"], result["backend"], result["validation"]) == (True, "torch", None)


def test_node_without_observed_context_is_forecast_as_its_mean():
    values = make_traffic()
    values[-40:, 1] = np.nan
    forecaster = fit_model("ChronosBolt", values, pretrained_weights=BOLT_WEIGHTS, context_length=32)
    forecast = forecaster.predict(make_series(values), np.array([len(values)]))
    assert forecast[0, 0, 1, 0] == pytest.approx(np.nanmean(values[:, 1]), rel=1e-3)


def test_chronos2_known_covariate_moves_only_its_node(random_weights):
    series = make_station_events(days=20, node_count=3).series
    covariate = series.covariates["known/event"]
    origin = len(series) - 4
    values = covariate.values.copy()
    values[origin:, 1] = 1 - values[origin:, 1]
    changed_series = series.add_covariates([replace(covariate, values=values)])
    for with_weather in (True, False):
        forecaster = fit_model("Chronos2", series, 4, pretrained_weights=random_weights, with_weather=with_weather)
        before, after = (forecaster.predict(data, np.array([origin])) for data in (series, changed_series))
        assert (before != after).any((0, 1, 3)).tolist() == [False, with_weather, False]


def test_stored_run_rejects_changed_weights(random_weights, tmp_path):
    directory = Path(random_weights).copy(tmp_path / "weights")
    stcli.train("Chronos2", make_frame(make_traffic()), pretrained_weights="weights")
    (directory / "model.safetensors").write_bytes(b"truncated")
    for split in (None, "validation"):
        with pytest.raises(InputError, match="have the revision"):
            stcli.load_run().predict(split=split)
    with pytest.raises(InputError, match="Cannot load pretrained_weights"):
        stcli.train("Chronos2", make_frame(make_traffic()), pretrained_weights="weights")


@pytest.mark.parametrize(("key", "value"), [("context_length", 513), ("device", "gpu")])
def test_fit_with_unattainable_setting_names_key(key, value, random_weights, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(InputError, match=f"{key}:{value}"):
        fit_model("Chronos2", make_traffic(), pretrained_weights=random_weights, **{key: value})


def test_ensemble_pretrained_blends_quantiles_and_repeats_after_loading(random_weights):
    frame = make_frame(make_traffic(days=60))
    keys = {"pretrained_weights": random_weights, "n_estimators": 5, "max_epoch": 1, "target_length": 4}
    run = stcli.train("Ensemble_pretrained", frame, keys, origin_stride="1d")
    fitted = run.record.fitted
    assert fitted["weights"]["Chronos2"] < 0.2
    assert fitted["Chronos2"]["weights_revision"]
    columns = ["forecast", "lower", "upper"]
    expected = run.predict(split="test", level=90)[columns][-20:]
    assert stcli.load_run().predict(frame[:-4], level=90)[columns].values == pytest.approx(expected.values, rel=1e-4)
