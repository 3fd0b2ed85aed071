"""Finding YAMLs, and merging their keys."""

import shutil
from pathlib import Path

import pytest

import stcli
from stcli.config.layers import find_config, get_builtin_directory, get_config_name, is_builtin
from stcli.errors import InputError
from tests.samples import (
    make_frame,
    make_traffic,
)


def get_window_lengths(settings):
    return tuple(settings[f"{name}_len"] for name in ("closeness", "period", "trend"))


@pytest.mark.parametrize("name", ["STMeta_v1", "stmeta_V1", "STMeta_v1.model.yml", "STMeta_v1.yml", "STMeta_v1.model"])
def test_find_config_builtin_name_ignores_case_and_suffix(name):
    assert find_config("model", name).name == "STMeta_v1.model.yml"


def test_find_config_working_directory_shadows_builtin():
    Path("model_configs").mkdir()
    Path("model_configs/hm.yaml").write_text("model: Naive")
    assert find_config("model", "HM") == Path("model_configs/hm.yaml")


def test_find_config_missing_path_does_not_use_builtin():
    with pytest.raises(InputError, match="elsewhere/HM"):
        find_config("model", "elsewhere/HM.model.yml")


def test_find_config_misspelled_name_suggests_match():
    with pytest.raises(InputError, match="metro_shanghai"):
        find_config("data", "metro_shangai")


@pytest.mark.parametrize("kind", ["model", "data", "suite"])
def test_builtin_list_names_every_yaml_of_its_directory(kind):
    directory = get_builtin_directory(kind)
    paths = list(directory.glob("*.y*ml"))
    assert paths
    assert sorted((directory / "builtin.txt").read_text().split()) == sorted(map(get_config_name, paths))
    assert all(is_builtin(kind, path) for path in paths)


def test_is_builtin_user_yaml_in_builtin_directory_is_false(monkeypatch, tmp_path):
    directory = shutil.copytree(get_builtin_directory("model"), tmp_path / "clone/model_configs")
    shutil.copy(directory / "HM.model.yml", directory / "mine.model.yml")
    monkeypatch.setattr("stcli.config.layers._PACKAGE_DIRECTORY", tmp_path / "clone/stcli")
    assert is_builtin("model", directory / "HM.model.yml")
    assert not is_builtin("model", directory / "mine.model.yml")
    table = make_frame(make_traffic(days=21))
    assert stcli.train("HM", table).settings["trend_len"] == 2
    with pytest.raises(InputError, match="trend_len:4"):
        stcli.train("mine", table)


def test_is_builtin_copy_in_other_directory_is_false():
    shutil.copytree(get_builtin_directory("model"), "model_configs")
    assert not is_builtin("model", find_config("model", "HM"))


@pytest.mark.slow
def test_merge_layers_data_yaml_does_not_redefine_baseline():
    make_frame(make_traffic(days=70)).to_csv("t.csv")
    Path("d.data.yml").write_text("file: t.csv\ncloseness_len: 3\nperiod_len: 2\ntrend_len: 1\nseason: day")
    Path("m.model.yml").write_text("model: HM\ncloseness_len: 1\nperiod_len: 1\ntrend_len: 2")
    assert stcli.train("HM", "d.data.yml").metrics == stcli.train("HM", "t.csv").metrics
    assert stcli.train("SeasonalNaive", "d.data.yml").settings["season"] == "week"
    assert get_window_lengths(stcli.train("HM", "d.data.yml", period_len=5).settings) == (0, 5, 4)
    assert get_window_lengths(stcli.train("m.model.yml", "d.data.yml").settings) == (1, 1, 2)
    ensemble = stcli.train("Ensemble", "d.data.yml", members="HM,XGBoost", n_estimators=2)
    members = ensemble.config.members.values()
    assert [get_window_lengths(member.settings) for member in members] == [(0, 0, 4), (3, 2, 1)]


def test_merge_layers_builtin_data_yaml_leaves_hm_windows_adaptable():
    make_frame(make_traffic(days=7)).to_csv("t.csv")
    run = stcli.train("HM", "los_loop", file="t.csv", slot=None, start=None, target_length=1)
    assert get_window_lengths(run.settings) == (0, 4, 0)
