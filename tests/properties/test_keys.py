"""Any argument of -p and any YAML file gives either valid settings or a `StcliError`."""

import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stcli.config.experiment import ExperimentConfig
from stcli.config.layers import list_section_keys
from stcli.config.parsing import parse_overrides, read_yaml
from stcli.errors import StcliError
from stcli.runs.provenance import describe_experiment
from tests.samples import get_settings_type, list_builtin_models

SETTINGS_TYPES = {
    model: get_settings_type(model) for kind in ("series", "events") for model in list_builtin_models(kind)
}
EDGE_CASES = (
    "0 -1 1 2 0.5 1e308 1e999 nan inf -inf null true all auto ~old ~old.csv a:b a.py:B 3x3 1h 0s 6:00 HM zlib ''"
)
SCALARS = st.one_of(
    st.sampled_from([*EDGE_CASES.split(), "9" * 30, "9" * 400, "9" * 5000]),
    st.integers().map(str),
    st.floats().map(str),
    st.text(st.characters(codec="utf-8", min_codepoint=1, exclude_characters="/"), max_size=8),
)
VALUES = st.recursive(
    SCALARS,
    lambda children: st.lists(children | children.map("{{a: {}}}".format), max_size=4).map(",".join).map("[{}]".format),
)
TOKENS = [*"[]{},:'\"&*!?|>%#-\n \\a1", ": ", "!!int ", "!!set ", "!!timestamp ", "&a ", "*a", "<<: ", "\\U", "FFFF"]
YAML_LIKE = st.lists(st.sampled_from(TOKENS)).map("".join)


@given(st.text() | YAML_LIKE | YAML_LIKE.map("key:[{}]".format))
def test_parse_overrides_returns_json_values_or_raises_stcli_error(argument):
    with suppress(StcliError):
        assert json.dumps(parse_overrides([argument])).startswith('{"')


@pytest.mark.slow
@given(st.dictionaries(st.from_regex(r"[a-z_]{1,5}", fullmatch=True), st.text("abc019.:-", min_size=1), min_size=1))
def test_parse_overrides_round_trips_pairs(pairs):
    assert parse_overrides([",".join(f"{key}:{value}" for key, value in pairs.items())]) == pairs


@given(st.binary() | YAML_LIKE.map(lambda text: f"key: {text}".encode()))
def test_read_yaml_returns_json_values_or_raises_stcli_error(content):
    Path("any.yml").write_bytes(content)
    with suppress(StcliError):
        assert json.dumps(read_yaml(Path("any.yml"))).startswith("{")


@pytest.mark.slow
@given(st.sampled_from(list(SETTINGS_TYPES)), st.data())
def test_experiment_config_has_finite_settings_or_raises_stcli_error(model, data):
    model_keys = SETTINGS_TYPES[model].model_fields
    kind = SETTINGS_TYPES[model].kind
    all_keys = sorted(list_section_keys(kind) | set(model_keys))
    keys = st.sampled_from(all_keys) | st.sampled_from([*model_keys, "unknown"])
    pairs = data.draw(st.dictionaries(keys, VALUES, min_size=1, max_size=2))
    with suppress(StcliError):
        overrides = parse_overrides(f"{key}:{value}" for key, value in pairs.items())
        config = ExperimentConfig.read(model, "demo_metro" if kind == "series" else "hawkes1", overrides)
        stored_json = json.dumps(asdict(describe_experiment(config)["config"]), allow_nan=False)
        assert json.loads(stored_json)["origins"].keys() >= overrides.keys()
