"""The layers of a config (a model YAML, a data YAML and overrides): how each is found, read and merged."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, PositiveInt

from stcli import plugins
from stcli.config import uctb
from stcli.config.parsing import YAML_SUFFIXES, ConfigKind, read_yaml
from stcli.config.presets import Preset, PresetSettings, read_shared_presets
from stcli.data.files import is_glob, list_parquet_parts, list_split_files
from stcli.data.settings import COVARIATE_FILE_KEYS, EventReaderConfig, Kind, SeriesReaderConfig, SourceSettings
from stcli.errors import InputError, suggest_closest_match
from stcli.files import expand_user_path
from stcli.models.neural.hardware import request_hardware
from stcli.models.registry import MODELS, find_model, is_plugin
from stcli.models.settings import WindowMeanSettings
from stcli.settings import OVERRIDE, RawConfig, Settings, setting, split_commas, tag_with_source
from stcli.tasks.settings import EventTaskSettings, TaskSettings

LayerKind = Literal["model", "data"]
PathMapper = Callable[[str | Path], Path]


class PublishedScores(Settings):
    """Scores from the literature, which a data YAML cites."""

    source: str
    protocol: str
    task: dict[str, Any] = Field(default_factory=dict)
    """The keys of their task that differ from the defaults."""
    history: PositiveInt | None = None
    """The number of slots before its origin that each of their forecasts read, if it is known."""
    scores: dict[str, dict[str, float]]
    """By metric and model."""

    def matches_history(self, history: int | None) -> bool:
        """Return whether a forecast that may read `history` slots is comparable. Any is, if no history is stated."""
        return self.history in (None, history)


class Labels(uctb.UctbSettings, PresetSettings):
    """The keys that name and describe a run."""

    model: str | None = setting(
        None, "The model that a YAML configures, or your own as FILE.py:CLASS. A YAML with st_method means STMeta."
    )
    description: str | None = setting(None, "A line for `stcli list`.")
    published: tuple[PublishedScores, ...] = setting((), "In a data YAML: published scores, for `compare` to show.")
    search: dict[str, Any] | None = setting(None, "In a model YAML: the values that `tune` tries, by key.")


SECTIONS: dict[Kind, dict[str, type[Settings]]] = {
    "series": {"source": SourceSettings, "reading": SeriesReaderConfig, "task": TaskSettings, "labels": Labels},
    "events": {"source": SourceSettings, "reading": EventReaderConfig, "task": EventTaskSettings, "labels": Labels},
}
"""The settings that every model of a kind takes, by their name in a run's record."""
AUXILIARY_FILE_KEYS = (
    "nodes_file",
    "graph_file",
    "graph_ids_file",
    "covariates_file",
    "holidays",
    *COVARIATE_FILE_KEYS,
)

_PACKAGE_DIRECTORY = Path(__file__).parents[1]


def get_builtin_directory(kind: ConfigKind) -> Path:
    """Return the directory of the built-in YAMLs: inside the package in a wheel, and beside it in a clone."""
    directory = _PACKAGE_DIRECTORY / f"{kind}_configs"
    return directory if directory.is_dir() else _PACKAGE_DIRECTORY.parent / directory.name


def is_builtin(kind: ConfigKind, path: Path) -> bool:
    """Return whether `builtin.txt` lists the YAML. In a clone, users keep their own YAMLs in the same directory."""
    directory = get_builtin_directory(kind)
    is_inside = path.resolve().parent == directory.resolve()
    return is_inside and get_config_name(path) in (directory / "builtin.txt").read_text("utf-8").split()


def get_config_name(path: str | Path) -> str:
    """Return the file name without its suffixes: STMeta_v1 for STMeta_v1.model.yml."""
    return re.sub(r"(\.model|\.data|\.suite)?(\.ya?ml)?$", "", Path(path).name, flags=re.IGNORECASE)


def get_data_file_name(path: str | Path) -> str:
    """Return the name of a data file without its suffixes, or of the directory if it is one of several splits."""
    split_files = list_split_files(Path(path))
    if len(split_files) > 1:
        return split_files[0].absolute().parent.name
    return re.sub(r"(\.tar|\.[ct]sv|\.txt)?\.[a-z]\w*$", "", Path(path).name, flags=re.IGNORECASE)


def list_run_names(choice: str | Path) -> set[str]:
    """List the case-folded names that a run can record for the argument `choice` of `-m` or `-d`."""
    names = (get_config_name(choice), get_data_file_name(choice), plugins.get_short_name(str(choice)))
    return {name.casefold() for name in names}


def list_configs(kind: ConfigKind, working_directory: Path = Path()) -> dict[str, Path]:
    """List the YAMLs by case-folded name. Those under `working_directory` shadow the built-in ones."""
    directories = (get_builtin_directory(kind), working_directory / f"{kind}_configs")
    paths = [path for directory in directories for path in sorted(directory.glob("*"))]
    return {get_config_name(path).casefold(): path for path in paths if path.suffix.lower() in YAML_SUFFIXES}


def find_config(kind: ConfigKind, name: str | Path) -> Path:
    """Return the YAML that `name` gives as a path or by name."""
    path = expand_user_path(name)
    if path.is_file() and path.suffix.lower() in YAML_SUFFIXES:
        return path
    if path.name != str(name) or path.suffix.lower() in (".csv", ".tsv", ".xlsx", ".parquet"):
        raise InputError(f"There is no {kind} file at {name}.")
    configs = list_configs(kind)
    if config_path := configs.get(get_config_name(name).casefold()):
        return config_path
    hint = suggest_closest_match(get_config_name(name), map(get_config_name, configs.values()))
    listing = "data" if kind == "data" else f"{kind}s"
    raise InputError(f"No {kind} config or file is named {name}.{hint} `stcli list {listing}` shows the names.")


def locate_choice(kind: LayerKind, choice: str, directory: Path) -> Path | None:
    """Return the file or directory that `-m` or `-d` would read for `choice` in the working `directory`."""
    path = directory / expand_user_path(choice)
    if path.is_file() and (kind == "data" or path.suffix.lower() in YAML_SUFFIXES):
        return path
    config_path = list_configs(kind, directory).get(get_config_name(choice).casefold())
    if config_path and Path(choice).name == choice:
        return config_path
    return path if kind == "data" and path.is_dir() else None


@dataclass(frozen=True)
class ConfigLayer:
    """The keys that one `-m`, `-d` or ensemble member gives. A run's record stores these fields."""

    name: str
    values: dict[str, Any] = field(default_factory=dict)
    source: str = ""
    """The name of the YAML, or the option, that messages cite for these values."""
    is_builtin: bool = False
    choice: str | None = None
    """The argument as it was written; None for a frame."""
    path: str | None = None
    """The YAML, data file or directory behind `choice`; None for a plug-in, a glob or a frame."""

    @classmethod
    def read(cls, kind: LayerKind, choice: Any) -> Self:
        """Read a YAML by name or path, a plug-in, a data file, a directory of splits or Parquet parts, or a frame."""
        if not isinstance(choice, str | Path):
            return cls("frame")
        layer = cls._read_model(str(choice)) if kind == "model" else cls._read_data(str(choice))
        path = locate_choice(kind, str(choice), Path.cwd())
        return replace(layer, choice=str(choice), path=os.path.normpath(path) if path else None)

    @property
    def raw(self) -> RawConfig:
        """The values, tagged with their source."""
        return tag_with_source(self.source, self.values, self.is_builtin)

    def map_paths(self, mapper: PathMapper) -> Self:
        """Return a copy with `mapper` applied to each path among the values."""
        return replace(self, values=map_paths(self.values, mapper))

    @classmethod
    def _read_model(cls, choice: str) -> Self:
        if get_config_name(choice).casefold() not in list_configs("model") and is_plugin(choice):
            return cls(plugins.get_short_name(choice), {"model": choice}, "-m")
        if Path(choice).suffix.lower() == ".py":
            raise InputError(f"-m needs the class in that file too, as in {choice}:MyNetwork.")
        return cls._read_yaml("model", choice)

    @classmethod
    def _read_data(cls, choice: str) -> Self:
        path = expand_user_path(choice)
        is_directory = path.is_dir() and choice.casefold() not in list_configs("data")
        is_data_directory = is_directory and (list_split_files(path) or list_parquet_parts(path))
        is_data_file = (path.is_file() or is_glob(path)) and path.suffix.lower() not in YAML_SUFFIXES
        if is_data_directory or is_data_file:
            return cls(get_data_file_name(path), {"file": path.resolve()}, "-d")
        return cls._read_yaml("data", path)

    @classmethod
    def _read_yaml(cls, kind: LayerKind, choice: str | Path) -> Self:
        """Read a YAML, and resolve its paths against its directory."""
        path = find_config(kind, choice)
        values = map_paths(normalize_key_names(read_yaml(path)), make_resolver(path.parent))
        members = split_commas(values.get("members"))
        if isinstance(members, list):
            files = {plugins.resolve_reference(name, path.parent): path.parent / name for name in map(str, members)}
            values["members"] = [str(file.resolve()) if file.is_file() else name for name, file in files.items()]
        if (
            isinstance(weights := values.get("pretrained_weights"), str)
            and weights
            and (path.parent / weights).is_dir()
        ):
            values["pretrained_weights"] = str((path.parent / weights).resolve())
        return cls(get_config_name(path), values, path.name, is_builtin(kind, path))


@cache
def read_builtin_config(kind: LayerKind, name: str) -> RawConfig:
    """Return the keys of the built-in YAML of that name; empty if there is none."""
    path = get_builtin_directory(kind) / f"{name}.{kind}.yml"
    return ConfigLayer.read(kind, path).raw if path.is_file() else {}


@cache
def list_known_keys() -> frozenset[str]:
    """List the keys of all sections and built-in models."""
    classes = [*MODELS.values(), *(section for sections in SECTIONS.values() for section in sections.values())]
    return frozenset(key for settings in classes for key in settings.model_fields)


def list_section_keys(kind: Kind) -> set[str]:
    """List the keys that every model of `kind` takes."""
    return {key for section in SECTIONS[kind].values() for key in section.model_fields}


def normalize_key_names(values: dict[str, Any]) -> dict[str, Any]:
    """Respell known keys: `Time Column` and `time-column` become `time_column`."""
    known_keys = list_known_keys()
    spellings = {key.casefold(): key for key in known_keys}
    return {
        key if key in known_keys else spellings.get(re.sub(r"[\s-]+", "_", key.strip()).casefold(), key): value
        for key, value in values.items()
    }


def merge_layers(
    model: RawConfig, data: RawConfig, overrides: Mapping[str, Any], plugin_keys: Collection[str] | None = None
) -> RawConfig:
    """Merge the layers, of which a later one wins, and reject unknown keys. A preset ranks just below `overrides`.

    A plug-in is executed to list its keys, unless they are passed as `plugin_keys`.
    """
    override_layer = tag_with_source(OVERRIDE, overrides)
    reference = (model | data | override_layer).get("model")
    baseline_keys = _list_baseline_keys(str(reference.value)) if reference else ()
    raw = model | {key: item for key, item in data.items() if key not in baseline_keys} | override_layer
    raw |= _read_preset(raw) | override_layer
    request_hardware({key: item.value for key, item in raw.items()})  # executing a plug-in imports Keras
    known_keys = list_known_keys().union(plugin_keys or ())
    if plugin_keys is None and raw.keys() - known_keys and (model_name := Labels.from_raw(raw).model):
        known_keys = known_keys.union(find_model(model_name).model_fields)
    for key, item in raw.items():
        if key not in known_keys:
            hint = suggest_closest_match(key, known_keys)
            raise InputError(f"Unknown key {key} (from {item.source}).{hint} `stcli list keys MODEL` shows all keys.")
    return uctb.translate_source(raw, lambda name: read_builtin_config("data", name))


def _read_preset(raw: RawConfig) -> RawConfig:
    """Return the keys of the preset that `raw` selects. They count as specified, so they are not adapted."""
    settings = PresetSettings.from_raw(raw)
    if settings.preset is None:
        return {}
    name = settings.preset.casefold()
    model_name = Labels.from_raw(raw).model or uctb.infer_model_name(raw)
    presets = _read_builtin_presets(model_name or "") | (settings.presets or {})
    preset = {key.casefold(): value for key, value in presets.items()}.get(name)
    if preset is None and (model_name or name not in read_shared_presets()):
        models = [model for model in MODELS if name in _read_builtin_presets(model)]
        hint = f"The models that have it are {', '.join(sorted(models))}."
        if not models:
            hint = f"Valid presets: {', '.join(sorted({*read_shared_presets(), *presets}))}."
        raise InputError(
            f"preset:{settings.preset} (from {raw['preset'].source}) is not declared for {model_name or 'any model'}. "
            f"{hint}\nRemove the key, or declare the preset under `presets` in a model YAML."
        )
    values = (preset or Preset()).get_values(SourceSettings.from_raw(raw).source)
    return tag_with_source(f"preset:{name}", read_shared_presets().get(name, {}) | normalize_key_names(values))


def _read_builtin_presets(model_name: str) -> dict[str, Preset]:
    """Return the presets in the built-in YAML that is named after the model."""
    name = next((name for name in MODELS if name.casefold() == model_name.casefold()), None)
    return (PresetSettings.from_raw(read_builtin_config("model", name)).presets or {}) if name else {}


def _list_baseline_keys(model_name: str) -> Collection[str]:
    """List the keys that define a fixed baseline such as HM, which a data YAML therefore does not set."""
    for name, settings in MODELS.items():
        if name.casefold() == model_name.casefold() and issubclass(settings, WindowMeanSettings):
            return settings.model_fields
    return ()


def get_model_reference(name: str, raw: RawConfig) -> str:
    """Return the model name or plug-in reference that the config `name` configures."""
    reference = Labels.from_raw(raw).model or uctb.infer_model_name(raw)
    if not reference:
        raise InputError(f"{name} names no model. Add a line such as 'model: HM'. The models are {', '.join(MODELS)}.")
    return reference


def make_resolver(directory: Path) -> PathMapper:
    """Return a function that resolves a path against `directory`."""
    return lambda path: (directory / expand_user_path(path)).resolve()


def map_paths(values: Mapping[str, Any], mapper: PathMapper) -> dict[str, Any]:
    """Return `values` with `mapper` applied to the path of each data file and plug-in."""

    def map_file(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(map_file, value))
        return mapper(value).as_posix() if isinstance(value, str | Path) else value

    def map_reference(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(map_reference, value))
        if not plugins.is_file_reference(str(value)):
            return value
        path, name = plugins.split_reference(value)
        return f"{mapper(path).as_posix()}:{name}"

    result = dict(values)
    for key, value in values.items():
        is_region = key == "holidays" and not Path(str(value)).suffix
        if key in ("file", *AUXILIARY_FILE_KEYS) and not is_region:
            result[key] = map_file(value)
        elif key in ("model", "custom_graphs"):
            result[key] = map_reference(value if key == "model" else split_commas(value))
    return result


def list_paths(values: Mapping[str, Any]) -> set[Path]:
    """List the paths of data files and plug-ins among `values`."""
    paths: set[Path] = set()

    def collect_path(path: str | Path) -> Path:
        paths.add(Path(path))
        return Path(path)

    map_paths(values, collect_path)
    return paths
