"""Refuse an output path that would overwrite an input of the command, or a file that a run owns or has read."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from stcli.config.layers import ConfigLayer, list_paths
from stcli.config.parsing import YAML_SUFFIXES
from stcli.data.files import is_glob, list_input_files
from stcli.data.settings import TableReaderConfig
from stcli.errors import InputError
from stcli.files import check_not_directory, expand_user_path, get_cache_directory, read_json
from stcli.runs import record as layout
from stcli.runs.store import list_run_directories

_SOURCE_SUFFIXES = (*YAML_SUFFIXES, ".py")
"""Configs, suites and plug-ins. No table or plot is written under these suffixes."""


def check_output_path(
    output: Path, inputs: Iterable[str | Path | None], runs_dir: str | Path | None, output_columns: Collection[str] = ()
) -> None:
    """Raise if writing `output` would overwrite a file that must be kept.

    `inputs` are the command's files, globs and run directories; names that are no path are ignored.
    `output_columns` identify a table that the same command wrote earlier. It may be overwritten even if a run has
    scored it as a forecast, or if the glob of a run's data happens to match it.
    """
    check_not_directory(output)
    input_paths = [expand_user_path(path) for path in inputs if path]
    named_runs = [path for path in input_paths if (path / layout.RECORD_FILE).is_file()]
    run_directories = [*named_runs, *list_run_directories(runs_dir)]
    if conflict := _find_conflict(output.resolve(), input_paths, run_directories, output_columns):
        raise InputError(f"Cannot write to {output}: it is {conflict}. Choose another path.")


def list_input_paths(overrides: Mapping[str, Any], data: Any = None, model: str | Path | None = None) -> list[Path]:
    """Return the files and globs that `-p`, `-d` and `-m` name, directly or in their YAMLs."""
    layers = [ConfigLayer.read("data", data).values, ConfigLayer.read("model", model).values]
    return [path for values in (overrides, *layers) for path in _list_paths(values)]


def _find_conflict(
    output: Path, inputs: list[Path], run_directories: list[Path], columns: Collection[str]
) -> str | None:
    """Describe the file that the resolved path `output` would overwrite; return None if there is none."""
    if run_directory := _find_owning_run(output, run_directories):
        return f"a file of the run in {run_directory}"
    if not output.is_file():
        return None
    if output.suffix.lower() in _SOURCE_SUFFIXES:
        return "a YAML or Python file"
    if any(_is_read_from(output, path) for path in dict.fromkeys(inputs)):
        return "an input of this command"

    data_paths, forecast_paths = _collect_recorded_paths(run_directories)
    for path, run_directory in data_paths.items():
        if _is_read_from(output, path) and not (is_glob(path) and _has_columns(output, columns)):
            return f"data of the run in {run_directory}"
    is_back_test = "actual" in columns
    for path, run_directory in forecast_paths.items():
        if _is_read_from(output, path) and not (is_back_test and _has_columns(output, columns)):
            return f"the forecast that the run in {run_directory} scores"
    return None


def _find_owning_run(output: Path, run_directories: list[Path]) -> Path | None:
    """Return the directory of the run that owns `output`. A user's own file in a run directory has no owner."""
    for entry in (output, *output.parents):
        if _is_run_entry(entry) and _is_run_directory(entry.parent):
            return entry.parent
    if output.is_file() and output.stat().st_nlink > 1:
        for run_directory in run_directories:
            if any(file.is_file() and file.samefile(output) for file in _iter_run_files(run_directory)):
                return run_directory
    return None


def _is_run_directory(path: Path) -> bool:
    """Return whether `path` holds a run. A `run.json` alone is no proof, as a user may give an output that name."""
    if fnmatch(path.name, layout.RUN_ID_PATTERN):
        return (path / layout.RECORD_FILE).is_file()
    with suppress(*layout.READ_ERRORS):
        return "format_version" in read_json(path / layout.RECORD_FILE)
    return False


def _is_run_entry(path: Path) -> bool:
    return any(fnmatch(path.name.lower(), pattern) for pattern in layout.ENTRY_PATTERNS)


def _iter_run_files(run_directory: Path) -> Iterator[Path]:
    for entry in filter(_is_run_entry, run_directory.glob("*")):
        yield from entry.rglob("*") if entry.is_dir() else [entry]


def _collect_recorded_paths(run_directories: list[Path]) -> tuple[dict[Path, Path], dict[Path, Path]]:
    """Return the data paths and the external forecasts that the runs have read, each mapped to a run's directory."""
    data_paths: dict[Path, Path] = {}
    forecast_paths: dict[Path, Path] = {}
    for run_directory in run_directories:
        with suppress(*layout.READ_ERRORS):  # as plain JSON, so that a damaged or newer record still protects its files
            config = read_json(run_directory / layout.RECORD_FILE)["config"]
            data_paths |= dict.fromkeys(_list_paths(config["source"] | config["reading"]), run_directory)
            if forecast_path := config.get("predictions_file", config.get("predictions")):  # the latter in format 1
                forecast_paths[expand_user_path(forecast_path)] = run_directory
    return data_paths, forecast_paths


def _list_paths(values: Mapping[str, Any]) -> list[Path]:
    """Return the paths among the values of config keys, and the downloaded files of their `source`."""
    paths = [expand_user_path(path) for path in list_paths(values)]
    if source := values.get("source"):
        paths.append(get_cache_directory() / str(source) / "*")
    return paths


def _is_read_from(file: Path, path: Path) -> bool:
    """Return whether `file` is, under any of its names, among those that are read for `path`."""
    try:
        return any(file.samefile(candidate) for candidate in list_input_files(path))
    except InputError:  # nothing exists at `path`
        return False


def _has_columns(path: Path, columns: Collection[str]) -> bool:
    """Return whether `path` is a table with all of `columns`; False if `columns` is empty."""
    from stcli.data.tables.table import Table  # on use: it needs pandas

    with suppress(InputError):
        return bool(columns) and set(columns) <= set(Table.open(path, TableReaderConfig()).headers)
    return False
