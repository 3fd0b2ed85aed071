from pathlib import Path

import pytest

import stcli
from stcli.config.experiment import ExperimentConfig
from stcli.errors import InputError
from stcli.runs.staleness import check_run_is_current
from tests.samples import make_frame, make_traffic, write_table


def read_settings(model, data="demo_metro", **overrides):
    return ExperimentConfig.read(model, data, overrides).model.settings


def test_preset_is_off_by_default():
    settings = read_settings("STID", "pems08_12")
    assert (settings.normalize, settings.imputation, settings.lr_milestones) == ("seasonal", "forward", ())


def test_preset_sets_shared_and_model_keys():
    settings = read_settings("STID", preset="Published")
    assert (settings.window_lengths, settings.normalize, settings.imputation) == ([12], "zscore-all", "zero")
    assert (settings.lr, settings.lr_milestones, settings.weight_decay) == (0.002, (1, 50, 80), 1e-4)


def test_preset_ranks_between_data_yaml_and_overrides():
    Path("city.yml").write_text("source: pems08_12\nclosenesS_len: 3\n")
    config = ExperimentConfig.read("AGCRN", "city.yml", {"preset": "published", "max_epoch": 2})
    settings = config.model.settings
    assert (settings.closeness_len, settings.embed_dim, settings.max_epoch) == (12, 2, 2)
    assert config.model.raw["embed_dim"].source == "preset:published"
    assert read_settings("AGCRN", "pems04_12", preset="published").embed_dim == 10


def test_preset_in_own_yaml_comes_from_it_or_from_builtin_yaml():
    Path("mine.yml").write_text("model: stid\npreset: published\npresets: {small: {set: {Embed Dim: 4}}}\n")
    assert read_settings("mine.yml").batch_size == 64
    settings = read_settings("mine.yml", preset="small")
    assert (settings.embed_dim, settings.normalize) == (4, "seasonal")
    assert read_settings("mine.yml", preset=None).batch_size == 8


@pytest.mark.parametrize(
    ("model", "preset", "pattern"),
    [
        ("LSTM", "published", r"preset:published \(from -p\).*LSTM.*AGCRN, DCRNN"),
        ("Ensemble", "published", "not declared for Ensemble"),
        ("STID", "paper", "preset:paper.*Valid presets: published"),
    ],
)
def test_preset_that_model_lacks_raises(model, preset, pattern):
    with pytest.raises(InputError, match=pattern):
        read_settings(model, preset=preset)


@pytest.mark.parametrize(
    ("presets", "pattern"),
    [("{small: {set: {lrr: 1}}}", r"lrr \(from preset:small\)"), ("{small: {lr: 1}}", "small.lr")],
)
def test_preset_with_unknown_key_raises(presets, pattern):
    Path("mine.yml").write_text(f"model: STID\npresets: {presets}\n")
    with pytest.raises(InputError, match=pattern):
        read_settings("mine.yml", preset="small")


@pytest.mark.slow
def test_preset_run_reads_twelve_slots_and_is_current():
    run = stcli.train("STID", write_table(), preset="published", max_epoch=1)
    check_run_is_current(run)
    recent = make_frame(make_traffic(days=60)).tail(12)
    assert run.predict(recent)["forecast"].tolist() == pytest.approx(run.predict()["forecast"].tolist())
