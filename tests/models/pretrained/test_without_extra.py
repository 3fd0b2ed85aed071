"""What needs no extra: quantile levels, finding weights, the error without the extra, and the mark in tables."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import norm

import stcli
from stcli.config.experiment import ExperimentConfig
from stcli.errors import InputError
from stcli.models.baselines import WindowMean
from stcli.models.pretrained.levels import resample_quantiles
from stcli.models.pretrained.weights import locate_weights
from stcli.models.settings import NaiveSettings
from stcli.tasks.settings import DECILES
from tests.samples import make_frame, make_hourly_counts, make_traffic

PIPELINE = "Chronos2Pipeline"


def write_weights(directory):
    directory.mkdir(parents=True)
    (directory / "config.json").write_text(json.dumps({"chronos_pipeline_class": PIPELINE}))
    (directory / "model.safetensors").write_bytes(b"tensors")
    return directory.resolve()


def test_resample_quantiles_of_normal_distribution_is_exact_beyond_levels():
    levels = (0.001, 0.05, 0.25, 0.5, 0.9, 0.975)
    shuffled = np.random.default_rng(0).permutation(norm.ppf(DECILES, 10, 3))
    assert resample_quantiles(shuffled, DECILES, levels) == pytest.approx(norm.ppf(levels, 10, 3), abs=1e-5)


def test_locate_weights_with_changed_directory_rejects_recorded_revision():
    directory = write_weights(Path("weights"))
    weights = locate_weights(str(directory), None, PIPELINE)
    assert locate_weights(str(directory), weights.revision, PIPELINE) == weights
    (directory / "model.safetensors").write_bytes(b"other tensors")
    with pytest.raises(InputError, match=f"not {weights.revision}"):
        locate_weights(str(directory), weights.revision, PIPELINE)


@pytest.mark.parametrize(
    ("file_name", "content", "pattern"),
    [
        ("model.safetensors", None, "has no model.safetensors"),
        ("config.json", "[]", "no Chronos model"),
        ("config.json", "{", "no Chronos model"),
        ("config.json", '{"chronos_pipeline_class": "ChronosBoltPipeline"}', "names ChronosBoltPipeline"),
    ],
)
def test_locate_weights_with_unsuitable_directory_raises(file_name, content, pattern):
    path = write_weights(Path("weights")) / file_name
    path.unlink()
    if content:
        path.write_text(content)
    with pytest.raises(InputError, match=pattern):
        locate_weights(str(path.parent), None, PIPELINE)


def test_locate_weights_in_hub_cache_keeps_revision_after_branch_moves(monkeypatch, tmp_path):
    constants = pytest.importorskip("huggingface_hub.constants")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    repository = tmp_path / "models--owner--model"
    (repository / "refs").mkdir(parents=True)
    for commit in ("a" * 40, "b" * 40):
        write_weights(repository / "snapshots" / commit)
        (repository / "refs/main").write_text(commit)
        assert locate_weights("owner/model", None, PIPELINE).revision == commit
    assert locate_weights("owner/model", "a" * 40, PIPELINE).directory.name == "a" * 40
    for source in ("owner/other", "./no/such/directory"):
        with pytest.raises(InputError, match=f"pretrained_weights:{source} is no directory"):
            locate_weights(source, None, PIPELINE)


def test_weights_directory_in_yaml_is_relative_to_yaml():
    directory = write_weights(Path("configs/weights"))
    Path("configs/local.yml").write_text("model: Chronos2\npretrained_weights: weights\n")
    assert ExperimentConfig.read("configs/local.yml", None, {}).model.settings.pretrained_weights == str(directory)


@pytest.mark.parametrize("model", ["Chronos2", "ChronosBolt", "Ensemble_pretrained"])
def test_train_without_extra_names_extra(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "chronos", None)
    monkeypatch.delitem(sys.modules, "stcli.models.pretrained.chronos", raising=False)
    with pytest.raises(InputError, match=r"pip install '\.\[pretrained\]'"):
        stcli.train(model, make_frame(make_traffic()))


def test_ensemble_with_pretrained_member_forecasts_few_aligned_validation_origins(monkeypatch):
    batches = []
    predict = WindowMean.predict

    def record_origins(model, series, origins):
        batches.append(series.clock.slots_of_day(origins))
        return predict(model, series, origins)

    monkeypatch.setattr(NaiveSettings, "is_pretrained", True)
    monkeypatch.setattr(WindowMean, "predict", record_origins)
    keys = {"members": "Naive", "target_length": 3, "origin_stride": "2d", "validate_ratio": 0.3}
    run = stcli.train("Ensemble", make_hourly_counts(), keys, pretrained_origin_count=5)
    assert batches[0].tolist() == [0] * 5
    assert max(map(len, batches)) == 5
    assert run.validation is None
    assert run.evaluate(split="validation")["metrics"]["mae"] > 0


@pytest.mark.slow
def test_tables_mark_pretrained_models_and_their_ensembles(cli, monkeypatch):
    monkeypatch.setattr(NaiveSettings, "is_pretrained", True)
    for seed in (0, 1):
        make_frame(make_traffic(seed=seed)).to_csv(f"city{seed}.csv")
        stcli.train("HM", f"city{seed}.csv")
        stcli.train("Ensemble", f"city{seed}.csv", members="HM,Naive")
    assert stcli.compare().groupby("model")["pretrained"].all().to_dict() == {"Ensemble": True, "HM": False}
    for arguments, count in ((["compare"], 3), (["compare", "--steps", 1], 3), (["evaluate"], 1)):
        output = cli(*arguments).out
        assert output.count("Ensemble (pretrained)") >= count == output.count("public test data")
        assert "HM (pretrained)" not in output
