from pathlib import Path

import pytest

from stcli.benchmarking.suite import Suite
from stcli.config.experiment import ExperimentConfig
from stcli.config.layers import list_configs
from stcli.errors import InputError
from tests.samples import write_table

SUITE = """
data: [demo_metro, {data: counts.csv, set: {test_ratio: 0.2}}]
seeds: 2
set: {test_ratio: 0.3}
models:
  - HM
  - {model: STMeta_v1, label: no trend, set: {trend_len: 0}, data: counts, seeds: [7]}
  - {model: STMeta_v1, vary: {graph: [Distance, TopK], lr: [0.1, 0.2]}, data: demo_metro}
"""


def read_suite(text):
    Path("study").mkdir()
    write_table(path="study/counts.csv")
    Path("study/s.yml").write_text(text)
    return Suite.read("study/s.yml")


def test_iter_variants_expands_data_settings_and_seeds_with_resolved_paths():
    variants = list(read_suite(SUITE).iter_variants({}))
    assert [(variant.model, Path(variant.data).name, list(variant.seeds)) for variant in variants] == [
        ("HM", "demo_metro", [0, 1]),
        *[("STMeta_v1", "demo_metro", [0, 1])] * 4,
        ("HM", "counts.csv", [0, 1]),
        ("STMeta_v1", "counts.csv", [7]),
    ]
    assert variants[2].overrides == {"test_ratio": "0.3", "graph": "Distance", "lr": "0.2"}
    assert variants[-1][1:4] == (
        str(Path("study/counts.csv").resolve()),
        {"test_ratio": "0.2", "trend_len": "0"},
        "no trend",
    )


def test_select_entries_keeps_entry_settings():
    (variant,) = read_suite(SUITE).select_entries(["stmeta_v1"], ["counts"], 3).iter_variants({"max_epoch": 1})
    assert variant.overrides == {"test_ratio": "0.2", "trend_len": "0", "max_epoch": 1}
    assert list(variant.seeds) == [0, 1, 2]


def test_select_entries_other_file_with_same_name_creates_entry():
    variants = read_suite(SUITE).select_entries(["HM"], [write_table(), "study/counts.csv"], None).iter_variants({})
    assert [(variant.data == "counts.csv", variant.overrides["test_ratio"]) for variant in variants] == [
        (True, "0.3"),
        (False, "0.2"),
    ]


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ("modles: [HM]", "Did you mean models"),
        ("seeds: 0", "seeds"),
        ("models: [{model: HM, sett: {}}]", "sett"),
        ("models: [{label: x}]", "model"),
        ("models: [{model: HM, vary: {trend_len: []}}]", "trend_len"),
        ("{data: demo_metro, models: [Naive, {model: HM, data: demo_mtero}]}", "demo_mtero"),
    ],
)
def test_read_invalid_suite_names_key(text, expected_text):
    with pytest.raises(InputError, match=expected_text):
        read_suite(text)


@pytest.mark.slow
@pytest.mark.parametrize("name", list_configs("suite"))
def test_builtin_suite_resolves_every_variant(name):
    variants = list(Suite.read(name).iter_variants({}))
    assert len(variants) >= 5
    for variant in variants:
        ExperimentConfig.read(*variant[:3]).check_kind()


def test_results_suite_covers_every_builtin_model_that_needs_no_extra():
    variants = Suite.read("results").iter_variants({})
    models = {variant.model.casefold() for variant in variants if variant.data in ("metro_shanghai", "quakes_japan")}
    assert models == set(list_configs("model")) - {"chronos2", "chronosbolt", "ensemble_pretrained"}
