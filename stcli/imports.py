"""The imports of Python source: list and normalize it without executing it, and execute a plug-in's from memory."""

import ast
import builtins
import importlib
import re
import site
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any, NamedTuple

Sources = Mapping[str, bytes]
"""File contents by POSIX path, relative to an import root."""


class Statement(NamedTuple):
    """A top-level statement, with its name if it defines a class."""

    class_name: str | None
    text: str


class ParsedSource(NamedTuple):
    """The result of `parse_source`."""

    statements: tuple[Statement, ...]
    """The top-level statements, without comments, documentation or formatting."""
    imports: frozenset[str]
    """Dotted names. A relative name begins with a dot, and `*` stands for a part that is computed at run time."""


@cache
def parse_source(source: bytes) -> ParsedSource:
    """Normalize `source` and list its imports. Source with a syntax error is kept verbatim, with no imports."""
    normalizer = _Normalizer()
    try:
        nodes = normalizer.visit(ast.parse(source)).body
        statements = [Statement(node.name if type(node) is ast.ClassDef else None, ast.unparse(node)) for node in nodes]
    except SyntaxError, ValueError, RecursionError:
        return ParsedSource((Statement(None, source.hex()),), frozenset())
    return ParsedSource(tuple(statements), frozenset(normalizer.imports))


def normalize_source(source: bytes, excluded_classes: Iterable[str] = ()) -> str:
    """Return a text that is equal for sources that differ only in comments, documentation or formatting."""
    excluded = set(excluded_classes)
    return "\n".join(text for class_name, text in parse_source(source).statements if class_name not in excluded)


def list_module_paths(module: str) -> list[str]:
    """List the relative paths that an import of `module` may execute, including those of its parent packages."""
    parts = module.split(".")
    stems = ["/".join(parts[:count]) for count in range(1, len(parts) + 1)]
    return [f"{stem}{suffix}" for stem in stems for suffix in ("/__init__.py", ".py")]


def collect_sources(initial: Sources, find_sources: Callable[[str, bool], Sources]) -> dict[str, bytes]:
    """Return `initial` and its transitive imports.

    `find_sources(module, is_relative)` returns the files to follow for one import. A relative import is passed as a
    dotted name from the import root.
    """
    sources = dict(initial)
    pending = list(sources)
    while pending:
        path = pending.pop()
        for module, is_relative in _resolve_imports(path, sources[path]):
            imported = find_sources(module, is_relative)
            pending.extend(imported.keys() - sources.keys())
            sources = {**imported, **sources}
    return sources


def _resolve_imports(path: str, source: bytes) -> Iterator[tuple[str, bool]]:
    parts = PurePosixPath(path).parts
    for name in parse_source(source).imports:
        module = name.lstrip(".")
        level = len(name) - len(module)
        if level <= len(parts):
            yield ".".join([*parts[:-level], module]), level > 0


class _Normalizer(ast.NodeTransformer):
    """Remove the nodes that have no effect at run time, and collect the imports of the others."""

    def __init__(self) -> None:
        self.imports: set[str] = set()

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else self.generic_visit(node)

    def visit_Pass(self, node: ast.Pass) -> None:
        return None

    def visit_If(self, node: ast.If) -> ast.AST | None:
        is_typing_only = _get_last_name(node.test) == "TYPE_CHECKING" and not node.orelse
        return None if is_typing_only else self.generic_visit(node)

    def visit_Import(self, node: ast.Import) -> ast.AST:
        self.imports.update(alias.name for alias in node.names)
        return node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST:
        prefix = "." * node.level + (f"{node.module}." if node.module else "")
        self.imports.update(prefix + alias.name for alias in node.names)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        function = _get_last_name(node.func)
        if function in ("import_module", "__import__") and node.args:
            pattern = re.sub(r"\*+", "*", _get_name_pattern(node.args[0]))
            if re.fullmatch(r"\.*[\w*]+(\.[\w*]+)*", pattern):
                self.imports.add(pattern)
        if function == "setting" and len(node.args) == 2 and _is_text(node.args[1]):
            del node.args[1]  # the description in stcli.setting(default, description)
        return self.generic_visit(node)


def _get_last_name(node: ast.expr) -> str | None:
    """Return `name` for the expressions `name` and `module.name`."""
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", None)


def _is_text(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _get_name_pattern(node: ast.expr) -> str:
    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.JoinedStr(values=parts):
            return "".join(map(_get_name_pattern, parts))
        case ast.BinOp(left=left, op=ast.Add(), right=right):
            return _get_name_pattern(left) + _get_name_pattern(right)
    return "*"


@dataclass(frozen=True)
class ModuleSearch:
    """Finds the modules that a plug-in imports from its own directory or package."""

    root: Path
    """The directory that holds the plug-in's top-level package, or its file if it is in no package."""
    main: str
    """The path of the plug-in's file, relative to `root`."""

    def read_sources(self, main_source: bytes, imports_parents: bool) -> dict[str, bytes]:
        """Return the main file and the local modules that it imports, directly or not.

        Its parent packages count if `imports_parents` is true, or if it imports any local module.
        """
        sources = collect_sources({self.main: main_source}, self._find_sources)
        if self._package_parts and (imports_parents or len(sources) > 1):
            parents = self._read_module(".".join(self._package_parts))
            return collect_sources({**parents, **sources}, self._find_sources)
        return sources

    def map_local_modules(self, sources: Sources) -> dict[str, str]:
        """Map each top-level name that imports one of `sources` to its dotted name from `root`."""
        modules = {}
        for base in self._bases:
            for path in sources:
                name = self._get_local_name(path, base)
                if name:
                    modules[name] = ".".join([*base, name])
        return modules

    @property
    def _package_parts(self) -> tuple[str, ...]:
        return PurePosixPath(self.main).parent.parts

    @property
    def _bases(self) -> tuple[tuple[str, ...], ...]:
        """The directories of absolute imports, relative to `root`. The later one wins."""
        return (), self._package_parts

    def _find_sources(self, module: str, is_relative: bool) -> Sources:
        if is_relative:
            return self._read_module(module)
        for base in reversed(self._bases):
            sources = self._read_module(".".join([*base, module]))
            local_sources = {path: source for path, source in sources.items() if self._get_local_name(path, base)}
            if local_sources:
                return local_sources
        return {}

    def _read_module(self, module: str) -> Sources:
        patterns = list_module_paths(module)
        files = [file for pattern in patterns for file in self.root.glob(pattern, case_sensitive=True)]
        return {file.relative_to(self.root).as_posix(): file.read_bytes() for file in files if file.is_file()}

    def _get_local_name(self, path: str, base: tuple[str, ...]) -> str | None:
        """Return the top-level name that imports `path` from `base`, unless a library has that name."""
        parts = PurePosixPath(path.removesuffix(".py")).parts
        if parts[: len(base)] != base or parts[len(base) :] in ((), ("__init__",)):
            return None
        name = parts[len(base)]
        is_own_package = not base and (name,) == self._package_parts[:1]
        if name == "stcli" or (_is_library(name) and not is_own_package):
            return None
        return name


def _is_library(name: str) -> bool:
    spec = PathFinder.find_spec(name, [*site.getsitepackages(), site.getusersitepackages()])
    return name in sys.stdlib_module_names or (spec is not None and spec.has_location)


def unload_package(package: str) -> None:
    """Remove `package` and its submodules from `sys.modules`."""
    for name in [name for name in sys.modules if name.partition(".")[0] == package]:
        del sys.modules[name]


class SourceImporter:
    """The finder and loader of `sources`, which it imports as submodules of `package`.

    Each module gets an `__import__` that redirects the top-level names in `local_modules` to `package`. Two plug-ins
    can therefore import different modules of one name, also inside functions, and `sys.path` is left unchanged.
    """

    def __init__(self, package: str, root: Path, sources: Sources, local_modules: Mapping[str, str]) -> None:
        self._package = package
        self._root = root
        self._sources = sources
        self._local_modules = local_modules
        self._builtins = vars(builtins) | {"__import__": self._import}
        self._importlib = ModuleType("importlib")
        vars(self._importlib).update(import_module=self._import_module, __getattr__=importlib.__getattribute__)

    def run_main(self, name: str, path: str) -> ModuleType:
        """Execute the file at `path` as the module `name`. As under `python -m`, its relative imports work."""
        unload_package(self._package)
        sys.meta_path.insert(0, self)
        module = module_from_spec(
            self._make_spec(".".join([self._package, *PurePosixPath(path).parent.parts, "__main__"]), path)
        )
        module.__name__ = name
        sys.modules[name] = module
        self._execute(module, path)
        return module

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """Return the spec of a submodule of the package, as `sys.meta_path` requires."""
        package, *parts = name.split(".")
        if package != self._package:
            return None
        stem = "/".join(parts)
        for candidate in (f"{stem}/__init__.py", f"{stem}.py"):
            if candidate in self._sources:
                return self._make_spec(name, candidate, is_package=candidate.startswith(f"{stem}/"))
        is_directory = not parts or any(candidate.startswith(f"{stem}/") for candidate in self._sources)
        return ModuleSpec(name, None, is_package=True) if is_directory else None

    def create_module(self, spec: ModuleSpec) -> None:
        """Leave the creation of the module to the import system."""

    def exec_module(self, module: Any) -> None:
        """Execute the module's source."""
        self._execute(module, module.__spec__.loader_state)

    def _make_spec(self, name: str, path: str, is_package: bool = False) -> ModuleSpec:
        loader: Any = self
        spec = ModuleSpec(name, loader, origin=str(self._root / path), loader_state=path, is_package=is_package)
        spec.has_location = True
        return spec

    def _execute(self, module: ModuleType, path: str) -> None:
        vars(module)["__builtins__"] = self._builtins
        exec(compile(self._sources[path], self._root / path, "exec"), vars(module))

    def _redirect_name(self, name: str) -> str:
        top_level, dot, rest = name.partition(".")
        if top_level not in self._local_modules:
            return name
        return f"{self._package}.{self._local_modules[top_level]}{dot}{rest}"

    def _import_module(self, name: str, package: str | None = None) -> ModuleType:
        return importlib.import_module(self._redirect_name(name), package and self._redirect_name(package))

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        redirected = name if level else self._redirect_name(name)
        module = builtins.__import__(redirected, globals, locals, fromlist, level)
        if redirected != name and not fromlist:
            return sys.modules[self._redirect_name(name.partition(".")[0])]
        return self._importlib if module is importlib else module
