"""Plug-ins: references to a user's code (FILE.py:NAME or an entry point), its hash, its trust and its execution."""

import hashlib
import json
import os
import traceback
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib import invalidate_caches
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, Self

from stcli.errors import InputError, suggest_closest_match
from stcli.files import expand_user_path, get_cache_directory, write_text
from stcli.imports import ModuleSearch, SourceImporter, list_module_paths, normalize_source, unload_package

EntryPointGroup = Literal["stcli.models", "stcli.graphs"]


def is_file_reference(reference: str) -> bool:
    """Return whether `reference` has the form FILE.py:NAME."""
    return reference.rpartition(":")[0].lower().endswith(".py")


def split_reference(reference: str) -> tuple[Path, str]:
    """Split FILE.py:NAME into its path and its name."""
    file, _, name = reference.rpartition(":")
    return expand_user_path(file), name


def get_short_name(reference: str) -> str:
    """Return the NAME of FILE.py:NAME, or an entry point's name."""
    return reference.rpartition(":")[2]


def resolve_reference(reference: str, directory: Path = Path()) -> str:
    """Make the path in `reference`, if it has one, absolute against `directory`."""
    if not is_file_reference(reference):
        return reference
    path, name = split_reference(reference)
    return f"{(directory / path).absolute()}:{name}"


def list_entry_points(group: EntryPointGroup) -> dict[str, Any]:
    """List the installed entry points of `group` by name."""
    from importlib.metadata import entry_points  # on use: a slow import

    return {entry_point.name: entry_point for entry_point in entry_points(group=group)}


@dataclass(frozen=True)
class PluginSource:
    """A plug-in's file and the local modules that it imports. They are read once, so what is checked is what runs."""

    root: Path
    main: str
    """The path of the file that defines `name`, relative to `root`."""
    name: str
    files: tuple[tuple[str, bytes], ...]
    """The relative path and the content of each file, including `main`."""

    @classmethod
    def read(cls, reference: str) -> Self:
        """Read the plug-in that FILE.py:NAME names."""
        path, name = split_reference(reference)
        if not path.is_file():
            raise InputError(f"There is no file at {path}, which should define {name}.")
        path = path.resolve()
        packages = list(takewhile(_is_package, path.parents))
        return cls.read_under(path.parents[len(packages)], path, name, imports_parents=False)

    @classmethod
    def read_under(cls, root: Path, path: Path, name: str, imports_parents: bool) -> Self:
        """Read the file `path`, whose imports are relative to `root`."""
        main = path.relative_to(root).as_posix()
        return cls(root, main, name, tuple(sorted(cls._read_sources(root, main, imports_parents).items())))

    @staticmethod
    def _read_sources(root: Path, main: str, imports_parents: bool) -> dict[str, bytes]:
        return ModuleSearch(root, main).read_sources((root / main).read_bytes(), imports_parents)

    @property
    def path(self) -> Path:
        """The main file."""
        return self.root / self.main

    @property
    def sources(self) -> dict[str, bytes]:
        """`files` as a dictionary."""
        return dict(self.files)

    @property
    def hash(self) -> str:
        """The SHA-256 of the files, which comments, docstrings and formatting do not change."""
        return hashlib.sha256(self._hashed_content).hexdigest()

    def load(self) -> Any:
        """Execute the files, and return the object `name`."""
        defined = vars(self._execute())
        if self.name not in defined:
            raise InputError(f"{self.path} defines no {self.name}.{suggest_closest_match(self.name, defined)}")
        return defined[self.name]

    def mark_trusted(self) -> None:
        """Record, outside any run directory, that this user chose to run this code from this path."""
        with suppress(OSError):  # a cache that cannot be written to costs only a --trust-code
            write_text(self._trust_marker, f"{self.path}\n")

    @property
    def is_trusted(self) -> bool:
        """Whether `mark_trusted` was called for this code at this path."""
        return self._trust_marker.is_file()

    @property
    def _trust_marker(self) -> Path:
        return get_cache_directory() / "trusted_code" / self._identity

    @cached_property
    def _hashed_content(self) -> bytes:
        texts = {"" if path == self.main else path: normalize_source(source) for path, source in self.files}
        return json.dumps(texts, sort_keys=True).encode()

    @property
    def _identity(self) -> str:
        return hashlib.sha256(os.fsencode(self.path) + b"\0" + self._hashed_content).hexdigest()

    def _execute(self) -> ModuleType:
        name = f"stcli_plugin_{self._identity[:12]}"
        if name in _loaded_files and _loaded_files[name][0] == self.files:
            return _loaded_files[name][1]
        local_modules = ModuleSearch(self.root, self.main).map_local_modules(self.sources)
        try:
            module = SourceImporter(f"{name}_local", self.root, self.sources, local_modules).run_main(name, self.main)
        except Exception as error:
            raise InputError(f"{self._locate_error(error)}: {type(error).__name__}: {error}") from error
        _loaded_files[name] = (self.files, module)
        return module

    def _locate_error(self, error: Exception) -> str:
        paths = {str(self.root / path) for path in self.sources}
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in paths]
        return f"{frames[-1].filename} failed at line {frames[-1].lineno}" if frames else f"{self.path} failed"


class VerbatimSource(PluginSource):
    """A plug-in as early format 1 runs record it: one file, hashed and trusted byte for byte."""

    @staticmethod
    def _read_sources(root: Path, main: str, imports_parents: bool) -> dict[str, bytes]:
        return {main: (root / main).read_bytes()}

    @cached_property
    def _hashed_content(self) -> bytes:
        return self.sources[self.main]


_loaded_files: dict[str, tuple[tuple[tuple[str, bytes], ...], ModuleType]] = {}
"""By module name: the files that were executed last, and the resulting module."""
_loaded_entry_points: dict[str, PluginSource] = {}
"""By module name: the source at its latest import."""


def read_source(reference: str, group: EntryPointGroup) -> PluginSource:
    """Read the source of a file or of an entry point, without executing it."""
    if is_file_reference(reference):
        return PluginSource.read(reference)
    entry_point = _find_entry_point(reference, group)
    spec = find_spec(entry_point.module.partition(".")[0])
    locations = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    for root in (Path(location).parent for location in locations):
        for path in (root / path for path in list_module_paths(entry_point.module)[-2:]):
            if path.is_file():
                return PluginSource.read_under(root, path, entry_point.attr, imports_parents=True)
    raise InputError(f"The entry point {reference} names the module {entry_point.module}, which has no source file.")


def load(reference: str, group: EntryPointGroup) -> Any:
    """Return the object that `reference` names. Its source is executed again if it has changed."""
    source = read_source(reference, group)
    if is_file_reference(reference):
        return source.load()
    entry_point = _find_entry_point(reference, group)
    if _loaded_entry_points.get(entry_point.module, source).files != source.files:
        for package in {path.removesuffix(".py").partition("/")[0] for path in source.sources} - {"stcli"}:
            unload_package(package)
        invalidate_caches()
    _loaded_entry_points[entry_point.module] = source
    return entry_point.load()


def _find_entry_point(name: str, group: EntryPointGroup) -> Any:
    entry_points = list_entry_points(group)
    if name not in entry_points:
        raise InputError(f"{name} is neither FILE.py:NAME nor an installed entry point of {group}.")
    return entry_points[name]


def _is_package(directory: Path) -> bool:
    return directory.name.isidentifier() and (directory / "__init__.py").is_file()
