"""Settings that select built-in and plug-in graphs."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import BeforeValidator, ValidationInfo, field_validator, model_validator

from stcli import plugins
from stcli.errors import suggest_closest_match
from stcli.settings import Settings, setting, split_commas

GRAPH_NAMES = ("Distance", "Correlation", "Interaction", "Line", "Neighbor", "Transfer", "TopK")
_BUILT_IN = {name.casefold(): name for name in GRAPH_NAMES} | {"neighbour": "Neighbor"}


class GraphSettings(Settings):
    """The graphs that a model reads, and their thresholds. A plug-in's settings class inherits it to get graphs."""

    custom_graphs: Annotated[tuple[str, ...], BeforeValidator(split_commas)] = setting(
        (), "Custom graph functions, each as FILE.py:NAME. `graph` then accepts NAME."
    )
    graph: str = setting("Correlation", f"Graphs, joined by hyphens: {', '.join(GRAPH_NAMES)}, or a custom graph.")
    weighted_graphs: bool = setting(False, "Keep the weights and self-loops of given and custom graphs, as floats.")
    symmetric_graphs: bool = setting(False, "Add the reverse of each edge. The larger weight of a pair applies.")
    threshold_distance: float = setting(1000, "Distance links nodes at most this many meters apart.", ge=0)
    threshold_correlation: float = setting(0, "Correlation links nodes with at least this Pearson r.", ge=-1, le=1)
    threshold_interaction: float = setting(500, "Interaction links nodes with at least this many trips.", ge=0)
    threshold_neighbour: int = setting(23, "TopK links each node to this many nearest neighbors.", ge=1)

    @property
    def plugin_graphs(self) -> dict[str, str]:
        """The plug-in reference of each name in `graph` that is not built in."""
        references = {plugins.get_short_name(reference): reference for reference in self.custom_graphs}
        return {name: references[name] for name in self.graph.split("-") if name in references}

    @model_validator(mode="before")
    @classmethod
    def _add_entry_points(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Add requested entry points to `custom_graphs`, so that a stored run opens where they are not installed."""
        requested = {name.casefold() for name in _split_names(values.get("graph", []))} - _BUILT_IN.keys()
        references = split_commas(values.get("custom_graphs") or [])
        if isinstance(references, list | tuple) and (missing := requested - _index_names(references).keys()):
            installed = plugins.list_entry_points("stcli.graphs")
            references = [*references, *(name for name in installed if name.casefold() in missing)]
        return values | {"custom_graphs": references} if references or "custom_graphs" in values else values

    @field_validator("custom_graphs")
    @classmethod
    def _resolve_references(cls, references: tuple[str, ...]) -> tuple[str, ...]:
        names = _index_names(references)
        if len(names) < len(references) or names.keys() & _BUILT_IN.keys():
            raise ValueError(f"each function needs a unique name, other than {', '.join(GRAPH_NAMES)}")
        if any(reference.lower().endswith(".py") for reference in references):
            raise ValueError("each entry should name a function too, as in my_graph.py:Similar")
        return tuple(map(plugins.resolve_reference, references))

    @field_validator("graph", mode="before")
    @classmethod
    def _normalize_names(cls, value: Any, info: ValidationInfo) -> str:
        known = _BUILT_IN | _index_names(info.data.get("custom_graphs", ()))
        names = _split_names(value)
        for name in names or [""]:
            if name.casefold() not in known:
                hint = suggest_closest_match(name, known.values())
                choices = ", ".join(dict.fromkeys(known.values()))
                raise ValueError(f"{name!r} is not a known graph.{hint} Join any of {choices} with hyphens")
        return "-".join(dict.fromkeys(known[name.casefold()] for name in names))


def _split_names(value: Any) -> list[str]:
    return [str(name).strip() for name in (value if isinstance(value, list | tuple) else str(value).split("-"))]


def _index_names(references: Iterable[Any]) -> dict[str, str]:
    """Return the function names of `references`, keyed by their case-folded form."""
    return {name.casefold(): name for name in map(plugins.get_short_name, map(str, references))}
