"""The text forms of config values: YAML files, `-p key:value`, and the YAML that `--save` writes."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

import yaml

from stcli.errors import InputError
from stcli.files import check_not_directory, compute_hash, detect_encoding, expand_user_path, write_text
from stcli.limits import MAX_YAML_BYTES, MAX_YAML_DEPTH

ConfigKind = Literal["model", "data", "suite"]
YAML_SUFFIXES = (".yml", ".yaml")

_TAG = "tag:yaml.org,2002:"
_INVALID_CHARACTER = re.compile("[\0\ud800-\udfff]")
"""A YAML escape can produce these, and no path or output accepts them."""
_NEEDS_QUOTES = re.compile(r"(?<![^\r\n])(\ufeff?\w+: +)([%,](?: *+[^'#\r\n ])*+|\*[^'#\s]*\.\w+)(?= *(?:[#\r\n]|$))")
"""A date format, a decimal comma or a glob, which YAML does not accept unquoted."""
_PAIRS = re.compile(r"(?:^|,)((?:\[[^\[\]]*+\]|[^,]|,(?!\s*[A-Za-z_]\w*\s*:))*)")
"""A comma starts a new pair only before `key:` and outside brackets."""
_TRAILING_COMMA = re.compile(r"(?<!:),$")  # in `decimal:,` the comma is the value
_PAIR = re.compile(r"(\w+)\s*:\s*(\S.*)", re.DOTALL)


def parse_overrides(arguments: Iterable[str] | None) -> dict[str, Any]:
    """Parse the arguments of `-p` into strings, lists of strings and None, by key. A later pair wins."""
    overrides = {}
    for argument in arguments or ():
        for pair in _PAIRS.findall(_TRAILING_COMMA.sub("", argument.strip())):
            match = _PAIR.fullmatch(pair.strip())
            if not match:
                raise InputError(f"-p takes KEY:VALUE, such as graph:Distance, but got {pair!r}.")
            key, text = match.groups()
            is_yaml = text.startswith(("[", "'", '"')) or text.lower() == "null"
            overrides[key] = parse_yaml(text, f"-p {pair}") if is_yaml else text
    return overrides


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML file that holds a mapping."""
    with path.open("rb") as stream:
        content = stream.read(MAX_YAML_BYTES + 1)
    _check_size(len(content), str(path))
    text = content.decode(detect_encoding(content), "replace").replace(":\u00a0", ": ")  # as copied from a web page
    mapping = parse_yaml(_NEEDS_QUOTES.sub(r"\1'\2'", text), str(path))
    if not isinstance(mapping, dict):
        raise InputError(f"{path} must hold lines of the form 'key: value', with a space after the colon.")
    return {str(key): value for key, value in mapping.items()}


def parse_yaml(text: str, location: str) -> Any:
    """Parse YAML, leaving each scalar except null as a string. `location` names the text in errors."""
    _check_size(len(text), location)
    try:
        return _StringLoader(text, location).get_single_data()
    except (yaml.YAMLError, ValueError, OverflowError) as error:  # the last two come from escapes and numbers
        raise InputError(f"{location} is not valid YAML: {error}") from error


def _check_size(size: int, subject: str) -> None:
    if size > MAX_YAML_BYTES:
        raise InputError(f"{subject} is larger than {MAX_YAML_BYTES / 1e6:g} MB, the limit for YAML.")


class _Extent(NamedTuple):
    """The size and the nesting depth of a node with its aliases expanded."""

    size: int
    depth: int


def _construct_number_string(loader: yaml.SafeLoader, node: yaml.ScalarNode) -> str:
    text = loader.construct_scalar(node)
    float(text)  # raises for an explicit !!int or !!float that is no number
    return text


class _StringLoader(yaml.SafeLoader):
    """Keeps 06:00, NO and 007 as written for the typed settings, and bounds the expansion of aliases."""

    yaml_implicit_resolvers: ClassVar = {  # type: ignore[misc]
        first_character: [resolver for resolver in resolvers if resolver[0].endswith((":null", ":merge"))]
        for first_character, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }
    yaml_constructors: ClassVar = {
        None: yaml.SafeLoader.construct_undefined,
        **{_TAG + name: yaml.SafeLoader.yaml_constructors[_TAG + name] for name in ("null", "str", "seq", "map")},
        **dict.fromkeys((_TAG + "int", _TAG + "float"), _construct_number_string),
        **dict.fromkeys((_TAG + "bool", _TAG + "timestamp"), yaml.SafeLoader.construct_scalar),
    }

    def __init__(self, text: str, location: str) -> None:
        super().__init__(text)
        self._location = location
        self._depth = 0
        self._extents: dict[yaml.Node, _Extent] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._check_depth(self._depth)
        is_alias = self.check_event(yaml.AliasEvent)
        self._depth += 1
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if not is_alias:
            extent = self._extents[node] = self._measure_node(node)
            self._check_depth(extent.depth)
            _check_size(extent.size, f"{self._location}, with its aliases expanded,")
        elif node not in self._extents:
            raise InputError(f"{self._location}, line {node.start_mark.line + 1} has a value that contains itself.")
        return node

    def _measure_node(self, node: yaml.Node) -> _Extent:
        if isinstance(node, yaml.ScalarNode):
            if match := _INVALID_CHARACTER.search(node.value):
                raise ValueError(f"{match[0]!r} is not a valid character")
            return _Extent(len(node.value) or 1, 0)
        is_mapping = isinstance(node, yaml.MappingNode)
        children = [child for pair in node.value for child in pair] if is_mapping else node.value
        extents = [self._extents[child] for child in children]
        depth = max((extent.depth for extent in extents), default=0)
        return _Extent(1 + sum(extent.size for extent in extents), 1 + depth)

    def _check_depth(self, depth: int) -> None:
        if depth > MAX_YAML_DEPTH:
            raise InputError(f"{self._location} is nested more than {MAX_YAML_DEPTH} levels deep, the limit for YAML.")


def format_yaml(values: Mapping[str, Any]) -> str:
    """Return `values` as YAML text, in their order."""
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)


def save_yaml(kind: ConfigKind, path: str | Path, text: str) -> None:
    """Write `text` with a checksum, which distinguishes the file from one that a user has written or edited."""
    check_save_path(kind, path, text)
    write_text(expand_user_path(path), text + _format_checksum(kind, text))


def check_save_path(kind: ConfigKind, path: str | Path, new_text: str | None = None) -> None:
    """Raise `InputError` if writing a YAML at `path` would lose a user's text.

    An existing file can be overwritten if it is empty, has a valid checksum, or already holds `new_text`.
    """
    path = expand_user_path(path)
    if path.suffix.lower() not in YAML_SUFFIXES:
        raise InputError(f"--save writes a {kind} YAML, such as {path.stem}.{kind}.yml, not {path.name}.")
    check_not_directory(path)
    if not path.is_file():
        return
    text = path.read_text("utf-8", "replace")
    lines = text.splitlines(keepends=True)
    if not lines or text == new_text or lines[-1] == _format_checksum(kind, "".join(lines[:-1])):
        return
    if new_text is None and kind == "data" and _is_formatted(path, text):
        return  # The file may equal the new text, which is known only after the data is read.
    raise InputError(
        f"Cannot save to {path}: it exists, and is not an unedited {kind} YAML from --save. "
        "Choose another path, or delete the file."
    )


def _is_formatted(path: Path, text: str) -> bool:
    """Return whether `text` is exactly as `format_yaml` would write the file's keys."""
    try:
        return text == format_yaml(read_yaml(path))
    except InputError:
        return False


def _format_checksum(kind: ConfigKind, text: str) -> str:
    return f"# Checksum {compute_hash([kind, text])}: --save overwrites this file only while it is unedited.\n"
