"""What a run's results depend on: its settings, its auxiliary inputs, stcli's source and its plug-ins' source."""

import hashlib
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import Any

from stcli import files, plugins
from stcli.config.experiment import DataConfig, ExperimentConfig
from stcli.config.layers import AUXILIARY_FILE_KEYS, list_paths
from stcli.data.readers import READERS
from stcli.data.series import Nodes, TimeSeries
from stcli.errors import InputError
from stcli.evaluation.loading import Experiment
from stcli.graphs.settings import GraphSettings
from stcli.imports import Sources, collect_sources, list_module_paths, normalize_source, parse_source
from stcli.models.registry import MODELS, find_model, load_plugin_model
from stcli.models.settings import ModelSettings
from stcli.runs.record import CODE_DIRECTORY, Dependencies, StoredConfig, StoredModel
from stcli.settings import get_values
from stcli.tasks.series import SeriesTask
from stcli.tasks.settings import InputSettings

_ALL_INPUTS = "all"
_GRAPH_BY_THRESHOLD = {
    "threshold_distance": "Distance",
    "threshold_correlation": "Correlation",
    "threshold_interaction": "Interaction",
    "threshold_neighbour": "TopK",
}
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_SHARED_ENTRY_MODULES = ("stcli.evaluation.loading", "stcli.evaluation.loop")
_TRAINING_PATH = "stcli/runs/training.py"
"""Hashed without its imports, which include the code for finished runs."""
_MODEL_FAMILY = re.compile(r"stcli/models/\w+/")
_WITHOUT_EFFECT = re.compile(
    r"stcli/((__init__|errors|limits|process|data/download)\.py|(cli|reporting|benchmarking|runs)/)"
)


def describe_data(config: DataConfig) -> dict[str, Any]:
    """Return the fields of a `StoredConfig` that do not depend on the model."""
    sections = {name: settings.to_dict() for name, settings in config.sections.items()}
    return sections | {"origins": {key: item.source for key, item in config.raw.items()}}


def describe_experiment(config: ExperimentConfig) -> dict[str, Any]:
    """Return the fields of a `RunRecord` that follow from `config`."""
    settings = config.model.settings
    members = {member.name: StoredModel(member.settings.model, member.settings.to_dict()) for member in config.members}
    code = {reference: source.hash for reference, source in config.plugin_sources.items()}
    stored = StoredConfig(settings.model, settings.to_dict(), members=members, code=code, **describe_data(config.data))
    names = {"model": config.model.name, "data": config.data.name, "kind": config.data.kind}
    return names | {"config": stored, "request": config.request.to_plain()}


def describe_dependencies(experiment: Experiment) -> Dependencies:
    """Return what a gate checks again, beside the settings and the task's fingerprint."""
    config = experiment.config
    modules = list_entry_modules(config)
    if not isinstance(experiment.task, SeriesTask):
        return Dependencies(modules)
    inputs = list_auxiliary_inputs(config)
    values = get_values(config.data.raw, AUXILIARY_FILE_KEYS)
    paths = [files.expand_user_path(path).resolve() for path in list_paths(values)]
    file_hashes = {str(path): files.compute_file_hash(path) for path in paths if path.is_file()}
    return Dependencies(modules, inputs, compute_input_hash(experiment.task.series, inputs), file_hashes)


def get_used_settings(settings: ModelSettings) -> dict[str, Any]:
    """Return the values that can alter a model's results, without the paths of members and graph functions."""
    values = settings.to_dict()
    unused_keys = settings.get_unused_keys() | {"custom_graphs"}
    if settings.get_member_configs():
        unused_keys.add("members")
    graph_settings = settings.get_graph_settings()
    if graph_settings and settings.plugin_source is None:
        values["graph"] = graph_settings.graph
        unused_keys |= {key for key, name in _GRAPH_BY_THRESHOLD.items() if name not in graph_settings.graph.split("-")}
    return {key: value for key, value in values.items() if key not in unused_keys}


def list_auxiliary_inputs(config: ExperimentConfig) -> list[str]:
    """List what the models read beside the values and the time index.

    The names are `calendar`, `coordinates`, `covariates` and those of graphs; or `all`, as a plug-in may read anything.
    """
    if config.plugin_sources:
        return [_ALL_INPUTS]
    names: set[str] = set()
    for model in config.models:
        used = get_used_settings(model.settings)
        if isinstance(model.settings, InputSettings | GraphSettings):
            names.update(["calendar", "coordinates"])
        if used.get("with_weather"):
            names.add("covariates")
        if "graph" in used:
            names.update(used["graph"].split("-"))
    return sorted(names)


def compute_input_hash(series: TimeSeries, names: Collection[str]) -> str:
    """Hash the time index of `series` and its auxiliary inputs that are in `names`."""
    if _ALL_INPUTS in names:
        return series.compute_auxiliary_hash()
    empty_fields: dict[str, dict[str, Any]] = {
        "calendar": {"holidays": None, "workday_overrides": {}},
        "coordinates": {"nodes": Nodes.from_ids(series.nodes.ids)},
        "covariates": {"covariates": {}},
        "Interaction": {"od_matrices": {}},
    }
    for name in empty_fields.keys() - set(names):
        series = replace(series, **empty_fields[name])
    graphs = {name: graph for name, graph in series.graphs.items() if name in names}
    return replace(series, graphs=graphs).compute_auxiliary_hash()


def list_entry_modules(config: ExperimentConfig) -> list[str]:
    """List the stcli code that training enters, each as `module` or `module:Class`."""
    entries = {*_SHARED_ENTRY_MODULES, *(reader.function for reader in READERS if reader.kind == config.data.kind)}
    for model in config.models:
        settings_type = type(model.settings)
        entries.update(map(_get_class_reference, settings_type.__mro__))
        class_variables = settings_type.__class_vars__ - {"plugin_source"}
        entries.update(str(getattr(settings_type, name, "")) for name in class_variables)
    for source in config.plugin_sources.values():
        entries.update(name for content in source.sources.values() for name in parse_source(content).imports)
    return sorted(entry for entry in entries if entry.startswith("stcli."))


def compute_source_hash(entry_modules: list[str]) -> str:
    """Hash the normalized source of `entry_modules` and their imports.

    Parsing is slow, so the result is cached on disk under a hash of the package's bytes.
    """
    cache_key = files.compute_hash([_hash_package_bytes(), entry_modules])
    cache_path = files.get_cache_directory() / "source_hashes" / cache_key
    with suppress(OSError):
        return cache_path.read_text("ascii")
    source_hash = _hash_normalized_source(entry_modules)
    with suppress(OSError):
        files.write_text(cache_path, source_hash)
    return source_hash


@cache
def _read_package() -> Sources:
    """Read the source once a process, since a later edit does not change the modules that are loaded."""
    prefix_length = len(_PACKAGE_DIRECTORY.as_posix())
    return {f"stcli{path.as_posix()[prefix_length:]}": path.read_bytes() for path in _PACKAGE_DIRECTORY.rglob("*.py")}


@cache
def _hash_package_bytes() -> str:
    digest = hashlib.sha256()
    for path, content in sorted(_read_package().items()):
        digest.update(b"%s\0%s\0" % (path.encode(), content))
    return digest.hexdigest()


def _hash_normalized_source(entry_modules: list[str]) -> str:
    sources = {_TRAINING_PATH: _read_package()[_TRAINING_PATH]}
    for entry in entry_modules:
        sources |= _collect_imports(entry.partition(":")[0])
    # The settings classes of several models share a module.
    classes = {base for settings in MODELS.values() for base in settings.__mro__ if issubclass(base, ModelSettings)}
    unused_classes = set(map(_get_class_reference, classes)) - set(entry_modules)
    texts = {}
    for path, content in sources.items():
        prefix = path.removesuffix(".py").replace("/", ".") + ":"
        excluded = [reference.removeprefix(prefix) for reference in unused_classes if reference.startswith(prefix)]
        texts[path] = normalize_source(content, excluded)
    return files.compute_hash({path: text for path, text in texts.items() if text})[:8]


def _collect_imports(entry_module: str) -> Sources:
    """Follow the imports of a module. Shared code imports the settings of every model family, which are skipped."""
    package = _read_package()
    is_model_code = entry_module.startswith("stcli.models.")

    def find_sources(module: str, is_relative: bool = False) -> Sources:
        paths = [path for path in list_module_paths(module) if path in package and not _WITHOUT_EFFECT.match(path)]
        return {path: package[path] for path in paths if is_model_code or not _MODEL_FAMILY.match(path)}

    return collect_sources(find_sources(entry_module), find_sources)


def _get_class_reference(settings_type: type) -> str:
    return f"{settings_type.__module__}:{settings_type.__name__}"


def save_plugin_sources(sources: Iterable[plugins.PluginSource], directory: Path) -> None:
    """Copy a plug-in of one file to `code/HASH.py`, and one of several to `code/HASH/`. Mark each as trusted."""
    for source in sources:
        stem = _get_copy_stem(directory, source.hash)
        for path, content in source.files:
            copy_path = stem / path if len(source.files) > 1 else stem.with_suffix(".py")
            with files.write_atomically(copy_path) as temporary_path:
                temporary_path.write_bytes(content)
        source.mark_trusted()


def load_settings_type(name: str, hashes: Mapping[str, str], directory: Path, trust_code: bool) -> type[ModelSettings]:
    """Return the settings class of the stored model `name`.

    A run may come from anyone, so without `trust_code` only a file that this user has trained with is executed.
    """
    if not plugins.is_file_reference(name):
        return find_model(name)
    path, class_name = plugins.split_reference(name)
    copy = _find_main_copy(_get_copy_stem(directory, hashes.get(name, "")), name)
    if trust_code:
        return load_plugin_model(plugins.PluginSource.read(f"{copy}:{class_name}"))
    for source_type in (plugins.PluginSource, plugins.VerbatimSource) if path.is_file() else ():
        source = source_type.read(name)
        if source.hash == hashes.get(name) and source.is_trusted:
            return load_plugin_model(source)
    raise InputError(
        f"This run's model is code from {path}, which is gone, has changed, or was not trained with here.\n"
        f"Read the run's own copy, {copy}, with the modules that it imports, and if you trust it, add --trust-code."
    )


def find_changed_file(source: plugins.PluginSource, stored_hash: str, directory: Path) -> Path | None:
    """Return a file of `source` that is new or differs from the run's copy. A deleted file is no difference."""
    if stored_hash in (source.hash, *map(_hash_bytes, source.sources.values())):
        return None
    stem = _get_copy_stem(directory, stored_hash)
    texts = {path: normalize_source(content) for path, content in source.files}
    copies = {path.relative_to(stem).as_posix(): path.read_bytes() for path in stem.rglob("*.py")}
    if stem.with_suffix(".py").is_file():
        copies = {source.main: stem.with_suffix(".py").read_bytes()}
        is_verbatim = _hash_bytes(copies[source.main]) == stored_hash  # see VerbatimSource: no other file was recorded
        if is_verbatim and normalize_source(copies[source.main]) in texts.values():
            return None
    for path in (source.main, *texts):
        if path not in copies or normalize_source(copies[path]) != texts[path]:
            return source.root / path
    return None


def _hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _get_copy_stem(directory: Path, source_hash: str) -> Path:
    return directory / CODE_DIRECTORY / source_hash[:12]


def _find_main_copy(stem: Path, reference: str) -> Path:
    """Return the copy of the main file. In a copy of several files, its path is the end of the original one."""
    parts = PureWindowsPath(reference.rpartition(":")[0]).parts  # splits at both kinds of slash
    candidates = (stem.joinpath(*parts[-count:]) for count in range(1, len(parts)))
    return next((path for path in candidates if path.is_file()), stem.with_suffix(".py"))
