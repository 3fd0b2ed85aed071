"""A `Request`, which is what the user wrote as plain values, and the typed `ExperimentConfig` that it resolves to."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from stcli import plugins
from stcli.config import layers, uctb
from stcli.config.frames import store_frames
from stcli.config.layers import SECTIONS, ConfigLayer, Labels, PathMapper, get_model_reference, merge_layers
from stcli.data.catalog import get_source_kind
from stcli.data.settings import Kind, SourceSettings
from stcli.errors import InputError
from stcli.models.neural.settings import TrainerSettings
from stcli.models.registry import find_model
from stcli.models.settings import ModelSettings
from stcli.settings import (
    OVERRIDE,
    RawConfig,
    Settings,
    format_overrides,
    get_values,
    list_specified_keys,
    to_plain_values,
)

_KIND_PHRASES = {"series": "a series (values by slot and node)", "events": "events (their times)"}
_EXAMPLES = {"series": ("STMeta_v1", "demo_metro"), "events": ("NeuralHazard", "hawkes1")}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    """The layers of an experiment. A run's record stores these fields, and a worker process receives them."""

    directory: str
    """The working directory, to which names and relative paths refer."""
    model: ConfigLayer
    data: ConfigLayer
    overrides: dict[str, Any]
    members: list[ConfigLayer] = field(default_factory=list)
    suite: dict[str, Any] | None = None
    """For a benchmark's job: the `path` of the suite YAML, and the caller's `overrides`."""

    @classmethod
    def read(cls, model: str | Path | None, data: Any, overrides: Mapping[str, Any]) -> Self:
        """Read the layers that `-m` and `-d` name, and those of an ensemble's members."""
        model_layer = ConfigLayer("") if model is None else ConfigLayer.read("model", model)
        request = cls(str(Path.cwd()), model_layer, ConfigLayer.read("data", data), store_frames(overrides))
        if model is None:
            return request
        raw = request.merge()
        uctb.check_train_switch(raw)
        choices = ModelConfig.resolve(model_layer.name, raw).settings.get_member_configs()
        return replace(request, members=[ConfigLayer.read("model", choice) for choice in choices])

    @property
    def reads_frame(self) -> bool:
        """Whether the data was a frame, which no layer can name."""
        return self.data.choice is None and not self.data.values.keys() & {"file", "source"}

    def merge(self, member: ConfigLayer | None = None, plugin_keys: Collection[str] | None = None) -> RawConfig:
        """Merge the keys of the model, or of `member`. The other layers win over a member's, except for `model`."""
        if member is None:
            return merge_layers(self.model.raw, self.data.raw, self.overrides, plugin_keys)

        def omit_model[V](values: Mapping[str, V]) -> dict[str, V]:
            return {key: value for key, value in values.items() if key != "model"}

        model = member.raw | omit_model(self.model.raw)
        return merge_layers(model, omit_model(self.data.raw), omit_model(self.overrides), plugin_keys)

    def map_paths(self, mapper: PathMapper) -> Self:
        """Return a copy with `mapper` applied to the path of each data file and plug-in."""
        return replace(
            self,
            model=self.model.map_paths(mapper),
            data=self.data.map_paths(mapper),
            overrides=layers.map_paths(self.overrides, mapper),
            members=[member.map_paths(mapper) for member in self.members],
        )

    def to_plain(self) -> Self:
        """Return a copy for a run's record: with JSON values only, and without the long labels."""
        labels = ("description", "published", "search")

        def convert_layer(layer: ConfigLayer) -> ConfigLayer:
            values = {key: value for key, value in layer.values.items() if key not in labels}
            return replace(layer, values=to_plain_values(values))

        model, data, *members = map(convert_layer, (self.model, self.data, *self.members))
        return replace(self, model=model, data=data, members=members, overrides=to_plain_values(self.overrides))

    def resolve_paths(self) -> Self:
        """Return a copy with absolute paths, which means the same in any working directory."""
        return self.map_paths(layers.make_resolver(Path(self.directory)))


@dataclass(frozen=True)
class DataConfig:
    """The typed settings that find, read and split the data."""

    name: str
    kind: Kind
    source: SourceSettings
    reader: Any
    """A `SeriesReaderConfig` or an `EventReaderConfig`."""
    task: Any
    """A `TaskSettings` or an `EventTaskSettings`."""
    labels: Labels
    raw: RawConfig
    """The merged keys, which say where each value came from."""

    @classmethod
    def resolve(cls, name: str, raw: RawConfig, kind: Kind | None = None) -> Self:
        """Validate the sections of `kind`, which defaults to the kind that the data declares, or else to a series."""
        kind = kind or get_declared_kind(name, raw) or "series"
        sections: dict[str, Any] = {key: section.from_raw(raw) for key, section in SECTIONS[kind].items()}
        return cls(name, kind, sections["source"], sections["reading"], sections["task"], sections["labels"], raw)

    @classmethod
    def read(cls, data: Any, overrides: Mapping[str, Any]) -> Self:
        """Resolve the argument of `-d`, without a model."""
        request = Request.read(None, data, overrides)
        return cls.resolve(request.data.name, request.merge())

    @property
    def default_keys(self) -> set[str]:
        """The keys of the task that the user did not set."""
        return type(self.task).model_fields.keys() - list_specified_keys(self.raw)

    @property
    def sections(self) -> dict[str, Settings]:
        """The settings by their name in a run's record."""
        return {"source": self.source, "reading": self.reader, "task": self.task, "labels": self.labels}


def get_declared_kind(name: str, raw: RawConfig) -> Kind | None:
    """Return the kind that the catalog or the key `kind` gives. A user's file or frame may declare none."""
    source = SourceSettings.from_raw(raw)
    kind = get_source_kind(source.source) if source.source and not source.file else None
    if kind and source.kind not in (None, kind):
        raise InputError(f"kind:{source.kind} (from {raw['kind'].source}) does not fit {name}, whose kind is {kind}.")
    return kind or source.kind


@dataclass(frozen=True)
class ModelConfig:
    """The typed settings of a model or of an ensemble's member."""

    name: str
    settings: ModelSettings
    raw: RawConfig

    @classmethod
    def resolve(cls, name: str, raw: RawConfig) -> Self:
        """Validate the keys of the model that `raw` names. This executes a plug-in."""
        return cls(name, find_model(get_model_reference(name, raw)).from_raw(raw), raw)


@dataclass(frozen=True)
class ExperimentConfig:
    """All settings of one model on one data set."""

    request: Request
    data: DataConfig
    model: ModelConfig
    members: list[ModelConfig]

    @classmethod
    def read(cls, model: str | Path, data: Any, overrides: Mapping[str, Any]) -> Self:
        """Resolve the arguments of `-m`, `-d` and `-p`."""
        return cls.resolve(Request.read(model, data, overrides))

    @classmethod
    def resolve(cls, request: Request) -> Self:
        """Merge and validate the layers of `request`."""
        model = ModelConfig.resolve(request.model.name, request.merge())
        members: list[ModelConfig] = []
        for layer in request.members:
            if layer.name.casefold() in (member.name.casefold() for member in members):
                raise InputError(f"Two members are named {layer.name}.")
            member = ModelConfig.resolve(layer.name, request.merge(layer))
            if member.settings.kind != model.settings.kind or member.settings.get_member_configs():
                raise InputError(f"{layer.name} cannot be a member: a member is a series model that is no ensemble.")
            members.append(member)
        return cls(request, DataConfig.resolve(request.data.name, model.raw, model.settings.kind), model, members)

    @property
    def models(self) -> list[ModelConfig]:
        """The model and its members."""
        return [self.model, *self.members]

    @property
    def is_stochastic(self) -> bool:
        """Whether the seed can change the forecasts."""
        return any(model.settings.is_stochastic for model in self.models)

    @cached_property
    def plugin_sources(self) -> dict[str, plugins.PluginSource]:
        """The source of each plug-in model and graph, by reference."""
        sources = {}
        for settings in (model.settings for model in self.models):
            if settings.plugin_source:
                sources[settings.model] = settings.plugin_source
            if graph_settings := settings.get_graph_settings():
                for reference in graph_settings.plugin_graphs.values():
                    sources[reference] = plugins.read_source(reference, "stcli.graphs")
        return sources

    def list_paths(self) -> set[Path]:
        """List the data files and plug-ins that the merged keys name."""
        return {path for model in self.models for path in layers.list_paths(get_values(model.raw))}

    def check_kind(self) -> None:
        """Raise `InputError` if the data is not of the kind that the model forecasts."""
        data_kind = get_declared_kind(self.data.name, self.data.raw)
        model_kind = self.model.settings.kind
        if data_kind and data_kind != model_kind:
            raise InputError(
                f"{self.model.name} forecasts {_KIND_PHRASES[model_kind]}, but {self.data.name} holds "
                f"{_KIND_PHRASES[data_kind]}.\nTry -m {_EXAMPLES[data_kind][0]} on this data, or "
                f"-d {_EXAMPLES[model_kind][1]} with this model. `stcli list models` shows each model's kind."
            )

    def log_overrides(self) -> None:
        """Log the training keys that the data YAML sets and the overrides. Warn of overrides without effect."""
        used_keys = layers.list_section_keys(self.data.kind)
        training_keys = set(TrainerSettings.model_fields)
        for model in self.models:
            used_keys |= type(model.settings).model_fields.keys() - model.settings.get_unused_keys()
            training_keys.update(model.settings.training_keys)
        training_keys &= used_keys
        source = self.request.data.source
        items = self.model.raw.items()
        from_data = {key: item.value for key, item in items if key in training_keys and item.source == source}
        if from_data:
            log.info(f"{source} overrides the training settings: {format_overrides(from_data)}")
        overrides = {key: item.value for key, item in items if item.source == OVERRIDE}
        if used_overrides := {key: value for key, value in overrides.items() if key in used_keys}:
            log.info(f"Overridden: {format_overrides(used_overrides)}")
        for key in sorted(overrides.keys() - used_keys):
            log.warning(f"{self.model.name} does not use {format_overrides({key: overrides[key]})}, so it is ignored.")
