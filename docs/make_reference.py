"""Write docs/keys.md from the settings classes, and docs/api.md from the docstrings. Run `make docs`."""

import annotationlib
import inspect
import re
import textwrap
from pathlib import Path
from typing import Any

import stcli
from stcli.config.layers import Labels
from stcli.config.listings import describe_keys
from stcli.data.settings import EventReaderConfig, SeriesReaderConfig, SourceSettings, TableReaderConfig
from stcli.models.point_processes.settings import EventNetworkSettings
from stcli.models.registry import MODELS
from stcli.reporting.tables import format_markdown_table
from stcli.settings import format_value
from stcli.tasks.settings import EventTaskSettings, TaskSettings

LINE_WIDTH = 120
KEYS_INTRODUCTION = """# Keys

Generated from the settings by `make docs`. Model and data YAMLs override these defaults;
`stcli list keys MODEL` shows the values that a model starts from.
"""
API_INTRODUCTION = """# API reference

Generated from the docstrings by `make docs`. [Python and plug-ins](python.md) has examples."""
SHARED_SETTINGS = {
    "Data source": SourceSettings,
    "Table reader": TableReaderConfig,
    "Series reader": SeriesReaderConfig,
    "Series task": TaskSettings,
    "Event reader": EventReaderConfig,
    "Event task": EventTaskSettings,
    "Metadata": Labels,
    "Graphs": stcli.GraphSettings,
    "Series networks": stcli.NetworkSettings,
    "Event networks": EventNetworkSettings,
}
PUBLIC_MEMBERS = {
    "Run": ("metrics", "history", "evaluate", "predict", "simulate"),
    "CovariateEncoder": ("fit", "transform", "get_features", "save", "load"),
    "Forecaster": ("history", "fit", "predict", "save", "load"),
    "PointProcess": ("fit", "predict", "max_context_length", "save", "load"),
    "Network": ("prepare", "training_loss", "as_forecast"),
    "TorchNetwork": ("make_module",),
}
"""The members that users call or override, by class name."""
LIST_SECTIONS = ("Args", "Attributes", "Raises")
DOCSTRING_SECTION = re.compile(r"^([A-Z]\w+):\n((?:(?: .*)?\n)+)", re.MULTILINE)


def render_settings(title: str, settings_class: type, documented_bases: tuple[type, ...]) -> str:
    """Render a table of keys, without those inherited unchanged from `documented_bases`."""
    bases = [base for base in documented_bases if issubclass(settings_class, base)]
    inherited_rows = [row for base in bases for row in describe_keys(base())]
    rows = [
        row | {"default": format_value(row["default"])}
        for row in describe_keys(settings_class())
        if row not in inherited_rows
    ]
    return f"\n## {title}\n\n{format_markdown_table(rows)}" if rows else ""


def render_keys_page() -> str:
    sections = [KEYS_INTRODUCTION]
    for title, settings_class in SHARED_SETTINGS.items():
        bases = () if settings_class is TableReaderConfig else (TableReaderConfig,)
        sections.append(render_settings(title, settings_class, bases))
    for name, settings_class in MODELS.items():
        sections.append(render_settings(name, settings_class, tuple(SHARED_SETTINGS.values())))
    return "".join(sections)


def wrap_text(text: str, indent: str = "") -> str:
    return textwrap.fill(
        " ".join(text.split()), LINE_WIDTH, subsequent_indent=indent, break_on_hyphens=False, break_long_words=False
    )


def render_entries(text: str) -> str:
    """Render `name: description` entries with indented continuation lines as a Markdown list."""
    entries = (entry.partition(":") for entry in re.split(r"\n(?=\S)", text))
    return "\n".join(wrap_text(f"- `{name}`: {description}", "  ") for name, _, description in entries)


def render_docstring(docstring: str | None) -> list[str]:
    """Convert a Google-style docstring to Markdown blocks."""
    text = inspect.cleandoc(docstring or "") + "\n"
    blocks = []
    position = 0
    for section in DOCSTRING_SECTION.finditer(text):
        blocks.append(text[position : section.start()].strip())
        position = section.end()
        title = section[1]
        body = textwrap.dedent(section[2]).strip()
        if title in LIST_SECTIONS:
            blocks += [f"**{title}:**", render_entries(body)]
        elif title.startswith("Example"):
            blocks += [f"**{title}:**", f"```\n{body}\n```"]
        else:
            blocks.append(wrap_text(f"**{title}:** {body}"))
    blocks.append(text[position:].strip())
    return [block for block in blocks if block]


def render_signature(name: str, function: Any) -> str:
    signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)
    parameters = [parameter for parameter in signature.parameters.values() if parameter.name != "self"]
    text = signature.replace(parameters=parameters).format(
        max_width=LINE_WIDTH - len(name), quote_annotation_strings=False
    )
    # The repr of a function that is a default value contains its memory address.
    text = re.sub(r"<function (\S+) at \w+>", r"\1", text)
    return f"```python\n{name}{text}\n```"


def render_object(name: str, value: Any, heading_level: int = 2) -> list[str]:
    """Render a function, a property, or a class with its `PUBLIC_MEMBERS`."""
    blocks = [f"{'#' * heading_level} {name}"]
    if inspect.isroutine(value):
        blocks.append(render_signature(name, value))
    blocks += render_docstring(value.__doc__)
    if inspect.isclass(value):
        for member in PUBLIC_MEMBERS.get(value.__name__, ()):
            blocks += render_object(f"{value.__name__}.{member}", getattr(value, member), heading_level + 1)
    return blocks


def render_api_page() -> str:
    exports = {f"stcli.{name}": getattr(stcli, name) for name in stcli._MODULES}
    functions = {name: value for name, value in exports.items() if not inspect.isclass(value)}
    run_class = annotationlib.get_annotations(stcli.load_run, format=annotationlib.Format.FORWARDREF)["return"]
    blocks = [API_INTRODUCTION]
    # In a union, existing keys keep their position: functions, then Run, then the plug-in classes.
    for name, value in (functions | {"Run": run_class} | exports).items():
        blocks += render_object(name, value)
    return "\n\n".join(blocks) + "\n"


PAGE_RENDERERS = {"keys.md": render_keys_page, "api.md": render_api_page}

if __name__ == "__main__":
    for file_name, render_page in PAGE_RENDERERS.items():
        Path(__file__).with_name(file_name).write_text(render_page(), "utf-8")
