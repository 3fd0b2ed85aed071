"""Find pretrained weights in a directory or on the Hugging Face hub, and identify their revision."""

from pathlib import Path
from typing import NamedTuple

from stcli.errors import InputError, format_error
from stcli.files import compute_file_hash, compute_hash, read_json

_CONFIG_FILE = "config.json"
_TENSORS_FILE = "model.safetensors"


class Weights(NamedTuple):
    """A directory with the files of a model."""

    directory: Path
    revision: str
    """The hub's commit, or the hash of the files in a user's directory."""


def locate_weights(source: str, revision: str | None, pipeline_name: str) -> Weights:
    """Return the weights of `source`, an absolute directory or a name on the hub, or raise `InputError`."""
    if Path(source).is_absolute():
        return _read_directory(Path(source), revision, pipeline_name)
    config_path = _download_file(source, _CONFIG_FILE, revision)
    _check_pipeline(config_path, source, pipeline_name)
    commit = config_path.parent.name
    _download_file(source, _TENSORS_FILE, commit)
    return Weights(config_path.parent, commit)


def _read_directory(directory: Path, revision: str | None, pipeline_name: str) -> Weights:
    paths = [directory / _CONFIG_FILE, directory / _TENSORS_FILE]
    for path in paths:
        if not path.is_file():
            raise InputError(
                f"pretrained_weights:{directory} has no {path.name}.\n"
                f"It must be a directory with {_CONFIG_FILE} and {_TENSORS_FILE}, or a model's name on the hub."
            )
    _check_pipeline(paths[0], str(directory), pipeline_name)
    actual_revision = compute_hash(list(map(compute_file_hash, paths)))
    if revision not in (None, actual_revision):
        raise InputError(
            f"The files in pretrained_weights:{directory} have the revision {actual_revision}, not {revision}.\n"
            "Restore the files, or train again without weights_revision."
        )
    return Weights(directory, actual_revision)


def _download_file(model_name: str, file_name: str, revision: str | None) -> Path:
    """Return the file's path in the hub's cache. A cached file of a commit takes no request."""
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(model_name, file_name, revision=revision))
    except Exception as error:  # the hub's client raises the errors of its HTTP library too
        suffix = f" at weights_revision:{revision}" if revision else ""
        raise InputError(
            f"pretrained_weights:{model_name} is no directory, and its {file_name}{suffix} cannot be downloaded from "
            f"the Hugging Face hub ({format_error(error).splitlines()[0]}).\n"
            f"Check the name and the connection, or name a directory with {_CONFIG_FILE} and {_TENSORS_FILE}."
        ) from error


def _check_pipeline(config_path: Path, source: str, pipeline_name: str) -> None:
    try:
        actual_name = read_json(config_path)["chronos_pipeline_class"]
    except ValueError, KeyError, TypeError:
        actual_name = None
    if actual_name != pipeline_name:
        raise InputError(
            f"pretrained_weights:{source} must hold weights for {pipeline_name}, but its {_CONFIG_FILE} names "
            f"{actual_name or 'no Chronos model'}.\nChoose other weights, or the model that they are for."
        )
