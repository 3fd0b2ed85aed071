"""Check that training a run again would give its result: that its configs, data and code are equivalent."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from stcli import plugins
from stcli.config import layers
from stcli.config.defaults import adapt_defaults
from stcli.config.experiment import DataConfig, Request
from stcli.config.layers import AUXILIARY_FILE_KEYS, SECTIONS, ConfigLayer, LayerKind, list_paths, locate_choice
from stcli.data.files import list_files
from stcli.data.settings import COVARIATE_FILE_KEYS
from stcli.errors import InputError
from stcli.evaluation.loading import load_task
from stcli.files import compute_file_hash, expand_user_path
from stcli.models.registry import MODELS
from stcli.process import suppress_logging
from stcli.runs import provenance
from stcli.runs.record import RUN_ID_PATTERN, RunRecord, StoredModel
from stcli.runs.run import Run
from stcli.runs.store import get_runs_directory
from stcli.settings import RawConfig, format_value, get_values, split_commas, tag_with_source
from stcli.tasks.series import SeriesTask, TrainingData

_SCORING_KEYS = ("metric_threshold", "metric")
"""Keys of a task that change its scores and not its fingerprint."""
_FILE_KEYS = ("file", *AUXILIARY_FILE_KEYS)
_KEYS_BY_AUXILIARY_FILE = {
    "nodes_file": ("nodes_id_column", "lat_column", "lng_column"),
    "graph_file": ("graph_column", "graph_values"),
}


class _StaleError(Exception):
    """Its message is a clause that names the change."""


class _ModelVersions(NamedTuple):
    """A run's model or one of its members, with its merged keys at training time and now."""

    name: str
    stored: StoredModel
    old: RawConfig
    new: RawConfig

    def list_changed_keys(self, keys: Iterable[str]) -> set[str]:
        """List those of `keys` whose text, or whose status as an adaptable default, has changed."""

        def describe_key(raw: RawConfig, key: str) -> tuple[str, bool] | None:
            return (format_value(raw[key].value), raw[key].is_builtin) if key in raw else None

        return {key for key in keys if describe_key(self.old, key) != describe_key(self.new, key)}


def check_later_runs_are_readable(run: Run, runs_dir: str | Path | None) -> None:
    """Raise `InputError` if a run from the same second or later is damaged, since it may have replaced `run`."""
    for directory in sorted(get_runs_directory(runs_dir).glob(RUN_ID_PATTERN)):
        if directory.name[:15] >= run.id[:15]:
            try:
                RunRecord.read(directory)
            except InputError as error:
                raise InputError(f"Run {run.id} may be stale, as a later one cannot be read. {error}") from error


def check_run_is_current(run: Run, overrides: Mapping[str, Any] | None = None) -> None:
    """Raise `InputError` if an edit since training can change the result of `run`.

    `overrides` replace the recorded ones. A deleted file does not count, and no untrusted code is executed.
    """
    try:
        with suppress_logging():
            _check_run(run, overrides)
    except _StaleError as error:
        raise InputError(f"Run {run.id} is stale: {error}. Train again.") from error
    except InputError as error:
        raise InputError(f"Run {run.id} is stale: its config or data can no longer be read. {error}") from error


def _check_run(run: Run, overrides: Mapping[str, Any] | None) -> None:
    modules = run.record.dependencies.modules
    if modules and provenance.compute_source_hash(modules) != run.record.versions["stcli_source"]:
        raise _StaleError(f"the stcli code behind {run.record.model} has changed since")
    models = _reread_models(run, overrides)
    if not run.is_external:
        for model in models:
            _check_code(run, model)
    has_model_changes = any(model.list_changed_keys(model.stored.settings) for model in models)
    training = _check_data(run, models[0], must_read=has_model_changes)
    for model in models if modules else ():  # otherwise the run has no model, or no record of its YAMLs
        _check_settings(run, model, training)


def _check_equal(old: Mapping[str, Any], new: Mapping[str, Any], owner: str = "") -> None:
    """Raise `_StaleError` for the first key of `old` that has another value in `new`."""
    for key in sorted(old.keys() & new.keys()):
        if old[key] != new[key]:
            raise _StaleError(f"{key}{owner} has changed from {format_value(old[key])} to {format_value(new[key])}")


def _reread_models(run: Run, overrides: Mapping[str, Any] | None) -> list[_ModelVersions]:
    """Merge the keys of the model and of each member, both as recorded and as their configs are now."""
    old = run.record.request
    directory = Path(old.directory)
    new = replace(
        old,
        model=_reread_layer("model", old.model, directory),
        data=_reread_layer("data", old.data, directory),
        overrides=old.overrides if overrides is None else dict(overrides),
    )
    old = old.resolve_paths()
    new = new.resolve_paths()
    keys = run.config.settings
    models = [_ModelVersions(old.model.name, run.config, old.merge(None, keys), new.merge(None, keys))]
    if not old.members:
        return models
    choices: Iterable[str] = [str(member.choice) for member in old.members]
    if run.config.model in MODELS:
        choices = MODELS[run.config.model].from_raw(models[0].new).get_member_configs()
    new = replace(new, members=[_reread_member(old, choice) for choice in choices]).resolve_paths()
    _check_equal({"members": [layer.name for layer in old.members]}, {"members": [layer.name for layer in new.members]})
    for old_layer, new_layer in zip(old.members, new.members, strict=True):
        stored = run.config.members[old_layer.name]
        versions = (old.merge(old_layer, stored.settings), new.merge(new_layer, stored.settings))
        models.append(_ModelVersions(old_layer.name, stored, *versions))
    return models


def _reread_layer(kind: LayerKind, layer: ConfigLayer, directory: Path, choice: str | None = None) -> ConfigLayer:
    """Read what `choice`, by default that of `layer`, names now. Return `layer` if it has no file now."""
    if layer.choice is None:
        return layer
    choice = choice or layer.choice
    if layer.path and not Path(layer.path).exists() and not (directory / expand_user_path(choice)).is_file():
        return layer
    path = locate_choice(kind, choice, directory)
    if choice == layer.choice and not path:
        return ConfigLayer.read(kind, layer.path) if layer.path else layer
    return ConfigLayer.read(kind, path or choice)


def _reread_member(request: Request, choice: str) -> ConfigLayer:
    directory = Path(request.directory)
    name = plugins.get_short_name(choice) if plugins.is_file_reference(choice) else layers.get_config_name(choice)
    for member in request.members:
        if member.name.casefold() == name.casefold():
            return _reread_layer("model", member, directory, choice)
    return ConfigLayer.read("model", locate_choice("model", choice, directory) or choice)


def _check_code(run: Run, model: _ModelVersions) -> None:
    """Compare the model's class and graph functions with the recorded ones, without executing them."""
    old_reference = str(model.stored.model)
    new_reference = layers.get_model_reference(model.name, model.new)
    if old_reference in run.config.code:
        _check_plugin(run, old_reference, new_reference, "stcli.models")
    elif new_reference.casefold() != old_reference.casefold():
        raise _StaleError(f"model has changed from {old_reference} to {new_reference}")
    new_graphs = split_commas(get_values(model.new).get("custom_graphs") or [])
    graphs_by_name = {plugins.get_short_name(reference): reference for reference in new_graphs}
    for reference in run.config.code.keys() & model.stored.settings.get("custom_graphs", ()):
        _check_plugin(run, reference, graphs_by_name.get(plugins.get_short_name(reference), reference), "stcli.graphs")


def _check_plugin(run: Run, old_reference: str, new_reference: str, group: plugins.EntryPointGroup) -> None:
    try:
        source = plugins.read_source(new_reference, group)
    except InputError:
        source = None
    if source is None or plugins.get_short_name(old_reference) != plugins.get_short_name(new_reference):
        if Path(old_reference) != Path(new_reference):
            raise _StaleError(f"the plug-in {old_reference} has been replaced by {new_reference}")
    elif path := provenance.find_changed_file(source, run.config.code[old_reference], run.path):
        raise _StaleError(f"{path} has changed since")


def _check_settings(run: Run, model: _ModelVersions, training: TrainingData | None) -> None:
    """Compare the typed settings. Without `training`, defaults cannot be adapted, so only edited keys are compared."""
    stored = model.stored.settings
    changed_keys = model.list_changed_keys(stored)
    reference = str(model.stored.model)
    if not (changed_keys or (training and reference in MODELS)):
        return
    owner = f" of {model.name}"
    try:
        settings_type = provenance.load_settings_type(reference, run.config.code, run.path, run.trust_code)
    except InputError:  # without the plug-in's class, an edited key is unchanged only if it spells the stored value
        new_values = get_values(model.new)
        for key in changed_keys - {"custom_graphs"}:
            new_text = format_value(new_values.get(key, "its default")).removesuffix(".0")
            _check_equal({key: format_value(stored[key])}, {key: new_text}, owner)
        return
    settings = settings_type.from_raw(model.new)
    old_values = provenance.get_used_settings(settings_type(**stored))
    if training:
        settings = adapt_defaults(settings, model.new, training, model.name)
    else:
        old_values = {key: old_values[key] for key in old_values.keys() & changed_keys}
    _check_equal(old_values, provenance.get_used_settings(settings), owner)


def _check_data(run: Run, model: _ModelVersions, must_read: bool) -> TrainingData | None:
    """Raise `_StaleError` if the data differs. Return the training data if it was read with all its auxiliary files.

    Catalog data is read only if `must_read` is true, a key has changed, or it has auxiliary files.
    """
    old_values = _get_data_values(run, model.old)
    new_values = _get_data_values(run, model.new)
    _check_equal({key: old_values[key] for key in old_values.keys() & _SCORING_KEYS}, new_values)
    if not (must_read or model.list_changed_keys(old_values) or list_paths(get_values(model.new, _FILE_KEYS))):
        return None
    deleted_keys = {key for key in _FILE_KEYS if _has_deleted_file(model, key)}
    required_keys = {"file", *COVARIATE_FILE_KEYS}
    if any(map(new_values.get, ("grid", "nodes", "static_columns"))):
        required_keys.add("nodes_file")
    is_readable = not (run.record.request.reads_frame or deleted_keys & required_keys)
    task = _load_unchanged_task(run, model.new, deleted_keys) if is_readable else None
    dependencies = run.record.dependencies
    if deleted_keys or not is_readable:
        _check_equal(old_values, new_values)
        for path, file_hash in dependencies.auxiliary_files.items() if dependencies.inputs else ():
            if Path(path).is_file() and compute_file_hash(Path(path)) != file_hash:
                raise _StaleError(f"{path} has changed since")
        return None
    if not isinstance(task, SeriesTask):
        return None
    input_hash = dependencies.input_hash
    if input_hash and provenance.compute_input_hash(task.series, dependencies.inputs) != input_hash:
        paths = sorted(map(str, list_paths(get_values(model.new, AUXILIARY_FILE_KEYS))))
        hint = f" (see {', '.join(paths)})" if paths else ""
        raise _StaleError(f"its times, holidays, covariates, coordinates or graphs have changed since{hint}")
    return task.get_training_data(task.folds[0 if run.config.settings.get("fit_once") else -1])


def _get_data_values(run: Run, raw: RawConfig) -> dict[str, Any]:
    sections = [SECTIONS[run.kind][name].from_raw(raw) for name in ("source", "reading", "task")]
    return {key: value for section in sections for key, value in section.to_dict().items()}


def _has_deleted_file(model: _ModelVersions, key: str) -> bool:
    """Return whether `key` names a file that the run was trained with and that no longer exists."""
    for path in list_paths(get_values(model.old, [key])) & list_paths(get_values(model.new, [key])):
        try:
            list_files(path)
        except InputError:
            return True
    return False


def _load_unchanged_task(run: Run, raw: RawConfig, deleted_keys: set[str]) -> Any:
    """Load the task without the files of `deleted_keys`, and compare its fingerprint."""
    cleared_keys = [key for file_key in deleted_keys for key in (file_key, *_KEYS_BY_AUXILIARY_FILE.get(file_key, ()))]
    raw = raw | tag_with_source("the run", dict.fromkeys(cleared_keys) | {"kind": run.kind})
    task = load_task(DataConfig.resolve(run.record.data, raw, run.kind))
    if task.fingerprint != run.record.targets["fingerprint"]:
        location = next(iter(list_paths(get_values(raw, ["file"]))), run.record.data)
        raise _StaleError(f"the data in {location} has changed since, or a key that selects or splits it")
    return task
