"""Presets: named groups of keys, which a model YAML declares and the key `preset` selects."""

from functools import cache
from pathlib import Path
from typing import Any

from pydantic import Field

from stcli.config.parsing import read_yaml
from stcli.settings import Settings, setting, split_commas

PUBLISHED_PRESET = "published"


class Preset(Settings):
    """An entry of a model YAML's `presets`."""

    set: dict[str, Any] = Field(default_factory=dict)
    sources: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Further keys by catalog source, or by several that are joined by commas. Later entries win."""

    def get_values(self, source: str | None) -> dict[str, Any]:
        """Return the keys for the data whose `source` is given."""
        values = dict(self.set)
        for names, source_values in self.sources.items():
            if source in split_commas(names):
                values |= source_values
        return values


class PresetSettings(Settings):
    """The keys that declare and select a preset."""

    preset: str | None = setting(
        None, "published: the inputs, sizes and training behind a model's published scores. -p wins over it."
    )
    presets: dict[str, Preset] | None = setting(None, "In a model YAML: the keys of each preset, by name.")


@cache
def read_shared_presets() -> dict[str, dict[str, Any]]:
    """Read the keys that each built-in preset sets for every model."""
    return read_yaml(Path(__file__).with_suffix(".yml"))
