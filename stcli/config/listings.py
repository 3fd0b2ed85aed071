"""The rows of `stcli list` for models, data, suites and keys."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from stcli import plugins
from stcli.config.experiment import DataConfig, ModelConfig, get_declared_kind
from stcli.config.layers import ConfigLayer, Labels, get_config_name, get_model_reference, list_configs, merge_layers
from stcli.config.parsing import ConfigKind, read_yaml
from stcli.data.catalog import GENERATED, load_catalog
from stcli.data.settings import SourceSettings
from stcli.errors import InputError
from stcli.models.registry import find_model, is_plugin
from stcli.settings import Settings, get_choices

log = logging.getLogger(__name__)


def list_models() -> list[dict[str, Any]]:
    """List the model YAMLs and the installed entry points, without executing a plug-in."""

    def describe_model(path: Path) -> dict[str, Any]:
        layer = ConfigLayer.read("model", path)
        labels = Labels.from_raw(layer.raw)
        kind = "series"
        if not is_plugin(labels.model or ""):
            settings = find_model(get_model_reference(layer.name, layer.raw))
            kind = "grid" if settings.needs_grid else settings.kind
        return {"name": layer.name, "kind": kind, "description": labels.description}

    rows = _describe_configs("model", describe_model)
    for name, entry_point in plugins.list_entry_points("stcli.models").items():
        rows.append({"name": name, "kind": "series", "description": f"Installed: {entry_point.value}"})
    return rows


def list_data() -> list[dict[str, Any]]:
    """List the data YAMLs, with their download status."""

    def describe_data(path: Path) -> dict[str, Any]:
        layer = ConfigLayer.read("data", path)
        raw = merge_layers({}, layer.raw, {})
        kind = get_declared_kind(layer.name, raw)
        status = _get_status(SourceSettings.from_raw(raw))
        return {"name": layer.name, "kind": kind, "status": status, "description": Labels.from_raw(raw).description}

    return _describe_configs("data", describe_data)


def list_suites() -> list[dict[str, Any]]:
    """List the suite YAMLs."""
    return _describe_configs(
        "suite", lambda path: {"name": get_config_name(path), "description": read_yaml(path).get("description")}
    )


def list_keys(model: str) -> list[dict[str, Any]]:
    """List the keys that `model` uses, with the values of its YAML as defaults."""
    layer = ConfigLayer.read("model", model)
    settings = ModelConfig.resolve(layer.name, layer.raw).settings
    sections = DataConfig.resolve(layer.name, layer.raw, settings.kind).sections.values()
    rows = {row["key"]: row for section in (settings, *sections) for row in describe_keys(section)}
    return [row for key, row in rows.items() if key not in settings.get_unused_keys()]


def describe_keys(settings: Settings) -> list[dict[str, Any]]:
    """Return each key of `settings` with its value and description."""
    values = settings.to_dict()
    rows = []
    for key, field in type(settings).model_fields.items():
        description = str(field.description)
        choices = get_choices(field.annotation)
        if any(choice not in description for choice in choices):
            description += f" One of: {', '.join(choices)}."
        rows.append({"key": key, "default": values[key], "description": description})
    return rows


def _describe_configs(kind: ConfigKind, describe: Callable[[Path], dict[str, Any]]) -> list[dict[str, Any]]:
    rows = []
    for _, path in sorted(list_configs(kind).items()):
        try:
            rows.append(describe(path))
        except InputError as error:
            log.warning(f"Skipped {path}: {error}")
    return rows


def _get_status(source: SourceSettings) -> str:
    if source.file:
        return "own file"
    if source.source in GENERATED:
        return "generated"
    entry = load_catalog().get(source.source or "")
    return "downloaded" if entry and all(file.cache_path.is_file() for file in entry.files) else "not downloaded"
