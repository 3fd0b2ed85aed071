"""Resolving a model YAML, a data YAML and overrides into typed settings."""

import logging
import re
from pathlib import Path

import pytest

import stcli
from stcli.config.experiment import ExperimentConfig
from stcli.config.layers import list_configs
from stcli.config.parsing import read_yaml
from stcli.data.catalog import get_source_kind
from stcli.errors import InputError
from stcli.models.neural.settings import TrainerSettings
from stcli.runs import provenance
from tests.samples import (
    make_arrival_times,
    make_frame,
    make_traffic,
    make_uctb_dict,
    write_lines,
    write_pickle,
)

# Every key of UCTB's files, in UCTB's spelling.
UCTB_MODEL = """
st_method: 'DCRNN'
temporal_merge: 'gal'
graph_merge: 'concat'
gcn_k: 2
gcn_layers: 1
gclstm_layers: 1
num_hidden_units: 48
num_filter_conv1x1: 32
build_transfer: False
graph_merge_gal_units: 64
graph_merge_gal_num_heads: 2
temporal_merge_gal_units: 64
temporal_merge_gal_num_heads: 2
temporal_gal_units: 32
temporal_gal_num_heads: 2
temporal_gal_layers: 4
model_version: 0
"""
UCTB_DATA = """
dataset: Metro
city: Shanghai
closeness_len: 5
period_len: 7
trend_len: 4
with_tpe: False
graph: Distance-Line
data_range: all
train_data_length: '365'
threshold_distance: 4000
threshold_correlation: 0.6
threshold_interaction: 30
threshold_neighbour: 23
normalize: True
train: True
lr: 1e-5
early_stop_length: 200
early_stop_patience: 0.1
max_epoch: 20000
batch_size: 64
test_ratio: 0.1
MergeIndex: 1
MergeWay: sum
group: Shanghai
mark: BM
"""


def resolve_config(model="STMeta_v1", data="demo_metro", **overrides):
    """Resolve, check and log a config as `train` does. Return it as a run stores it."""
    config = ExperimentConfig.read(model, data, overrides)
    config.check_kind()
    config.log_overrides()
    return provenance.describe_experiment(config)["config"]


def test_config_uctb_files_resolve_and_log_training_keys(caplog):
    Path("m.model.yml").write_text(UCTB_MODEL)
    Path("d.data.yml").write_text(UCTB_DATA)
    with caplog.at_level(logging.INFO):
        config = resolve_config("m.model.yml", "d.data.yml")
    expected = {"st_method": "DCRNN", "lr": 1e-5, "train_data_length": 365, "normalize": "minmax-all"}
    assert config.settings.items() >= expected.items()
    assert (config.model, config.source["source"]) == ("STMeta", "metro_shanghai")
    assert (config.reading["slot"], config.reading["day_start"]) == (60, "06:00:00")
    assert re.search(r"d\.data\.yml .*: normalize:True, lr:1e-5", caplog.text)


def test_log_overrides_unused_key_warns_only_if_overridden(caplog):
    Path("d.yml").write_text(UCTB_DATA)
    resolve_config("Naive", "d.yml")
    assert not caplog.records
    resolve_config("HM", graph="Line")
    resolve_config("STMeta_v0", graph="Line")
    assert [message.split()[0] for message in caplog.messages] == ["HM", "STMeta_v0"]
    assert all("graph:Line" in message for message in caplog.messages)


def test_config_precedence_is_overrides_then_data_then_model():
    Path("m.yml").write_text("model: xgboost\ncloseness_len: 1\nperiod_len: 1\ntrend_len: 1")
    Path("d.yml").write_text("source: demo_metro\nperiod_len: 2\ntrend_len: 2")
    config = resolve_config("m.yml", "d.yml", trend_len="3")
    keys = ("closeness_len", "period_len", "trend_len")
    assert [config.settings[key] for key in keys] == [1, 2, 3]
    assert [config.origins[key] for key in keys] == ["m.yml", "d.yml", "-p"]


def test_config_path_in_yaml_is_relative_to_yaml():
    Path("sub").mkdir()
    Path("sub/d.yml").write_text("file: city.pkl")
    assert resolve_config(data="sub/d.yml").source["file"] == str(Path("sub/city.pkl").resolve())


@pytest.mark.slow
def test_config_builtin_data_yamls_resolve_without_training_keys():
    for name, path in list_configs("data").items():
        model = "NeuralHazard" if get_source_kind(name) == "events" else "STMeta_v1"
        assert resolve_config(model, name).source["source"] == name
        assert not read_yaml(path).keys() & TrainerSettings.model_fields.keys()


@pytest.mark.parametrize(
    ("overrides", "pattern"),
    [
        ({"grpah": "Line"}, "Did you mean graph"),
        ({"mergeindex": "2"}, "Did you mean MergeIndex"),
        ({"graph": "Distance-Lien"}, "Did you mean Line"),
        ({"lr": "fast"}, r"lr:fast \(from -p\)"),
        ({"lr": "nan"}, "finite"),
        ({"gcn_layers": "2"}, "gcn_layers:2"),
        ({"time_budget": "soon"}, "duration"),
        ({"closeness_len": 0, "period_len": 0, "trend_len": 0}, "all 0"),
        ({"train": "False"}, "stcli evaluate"),
        ({"dataset": "DiDi", "city": "Xian"}, "file:PATH/DiDi_Xian.pkl"),
        ({"model": "STMeat"}, "Did you mean STMeta"),
    ],
)
def test_config_invalid_key_raises(overrides, pattern):
    with pytest.raises(InputError, match=pattern):
        resolve_config(**overrides)


def test_log_overrides_keys_of_other_kind_warn(caplog):
    stcli.train("Poisson", write_lines([make_arrival_times()]), graph="Distance", MergeIndex=2)
    assert len(caplog.messages) == 2
    assert "graph:Distance" in caplog.text
    assert "MergeIndex:2" in caplog.text


@pytest.mark.parametrize(
    ("model", "data"),
    [
        ("NeuralHazard", "demo_metro"),
        ("Hawkes", "metro_shanghai"),
        ("HM", "poisson"),
        ("STMeta_v1", "quakes_japan"),
        ("Poisson", "city.pkl"),
        ("Poisson", "counts.csv"),
        ("HM", "events.txt"),
        ("HM", "shop.pkl"),
    ],
)
def test_train_model_of_other_kind_exits_2_with_hint(cli, model, data):
    write_pickle(make_uctb_dict(make_traffic()))
    write_pickle({"dim_process": 1, "train": []}, "shop.pkl")
    make_frame(make_traffic()).to_csv("counts.csv", index_label="time")
    write_lines([make_arrival_times()])
    result = cli("train", "-m", model, "-d", data)
    assert result.code == 2
    assert all(word in result.err.lower() for word in ("series", "event", "try"))
