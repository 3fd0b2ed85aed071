"""Describe data as stcli reads it, and save a data YAML that reads it so."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from stcli.config.experiment import DataConfig
from stcli.config.layers import map_paths
from stcli.config.parsing import format_yaml, save_yaml
from stcli.data.events import EventSequences
from stcli.data.series import TimeSeries
from stcli.errors import InputError
from stcli.evaluation.loading import get_frame, load_events, load_series
from stcli.files import expand_user_path
from stcli.graphs.builders import adapt_thresholds, count_isolated_nodes, list_available_graphs, make_graph
from stcli.graphs.settings import GraphSettings
from stcli.process import ProgressCallback, ignore_progress
from stcli.settings import RawConfig, get_values, list_specified_keys
from stcli.tasks.selection import select_series

_MAX_LISTED_PERIODS = 100


@dataclass(frozen=True)
class Inspection:
    """The result of `inspect`.

    Attributes:
        facts: The dictionary that `inspect --json` prints.
    """

    data: TimeSeries | EventSequences
    facts: dict[str, Any]
    graphs: dict[str, np.ndarray]
    """Those that `graph` names come first."""
    raw: RawConfig

    def save(self, path: str | Path) -> None:
        """Write a data YAML with the specified and the inferred keys, and with paths relative to it.

        Args:
            path: The YAML file. One that a user has written or edited is not overwritten.
        """
        if not self.raw.keys() & {"file", "source"}:
            raise InputError("A frame has no file that a data YAML could name.")
        specified = get_values(self.raw)
        directory = expand_user_path(path).resolve().parent
        values = map_paths(
            specified | self.facts["read_as"] | specified,
            lambda file: Path(os.path.relpath(expand_user_path(file).resolve(), directory)),
        )
        save_yaml("data", path, format_yaml(json.loads(json.dumps(values, default=str))))


def inspect(
    data: Any,
    overrides: Mapping[str, Any] | None = None,
    *,
    progress: ProgressCallback = ignore_progress,
    **settings: Any,
) -> Inspection:
    """Read data as `train` would, and describe it.

    Args:
        data: A data name, a YAML path, a data file or a frame.
        overrides: Keys, as `-p` takes them.
        progress: Called with a label, the amount done and the total.
        **settings: More keys, which win over `overrides`.

    Returns:
        Its `facts`, and a `save` method that writes a data YAML.
    """
    config = DataConfig.read(data, {**(overrides or {}), **settings})
    raw = config.raw
    if config.kind == "events":
        events = load_events(config, get_frame(data), progress)
        return Inspection(events, _describe_events(events), {}, raw)

    series, folds = select_series(load_series(config, get_frame(data), progress), config.task, config.default_keys)
    series.are_workdays(series.clock.get_days([0]))  # rejects an unknown holidays region, as training would
    graph_settings = GraphSettings.from_raw(raw)
    default_keys = GraphSettings.model_fields.keys() - list_specified_keys(raw)
    thresholds = adapt_thresholds(series.slice_time(0, folds[0].validation.start), graph_settings, default_keys)
    graph_settings = graph_settings.model_copy(update=thresholds)
    training = series.slice_time(0, folds[0].test.start)
    available = list_available_graphs(training)
    requested = graph_settings.graph.split("-") if "graph" in raw else []
    requested = [name for name in requested if name in available or "graph" not in default_keys]
    graphs = {name: make_graph(training, name, graph_settings) for name in dict.fromkeys(requested + available)}
    return Inspection(series, _describe_series(series, graphs), graphs, raw)


def _describe_series(series: TimeSeries, graphs: dict[str, np.ndarray]) -> dict[str, Any]:
    values = series.values
    clock = series.clock
    ids = series.nodes.ids
    is_observed = ~np.isnan(values)
    has_observation = is_observed.any(2)
    slot_exists = has_observation.any(1) | ~clock.is_skipped(np.arange(len(series)))
    minimum = np.fmin.reduce(values)
    maximum = np.fmax.reduce(values)
    is_inactive = ~(np.fmax(-minimum, maximum) > 0).any(1)
    day_length = max(clock.slots_per_day, 2)
    return {
        "data": series.name,
        "kind": "series",
        "synthetic": series.synthetic,
        "nodes": len(ids),
        "channels": values.shape[2],
        "grid": series.grid and series.grid.shape,
        "slots": len(series),
        "slot_minutes": clock.slot_minutes,
        "slots_per_day": clock.slots_per_day,
        "start": str(clock.get_times(0)),
        "end": str(clock.get_times(len(series) - 1)),
        "timezone": clock.timezone,
        "missing": float(1 - is_observed.sum() / (slot_exists.sum() * values[0].size)),
        "zeros": float((values == 0).sum() / max(1, is_observed.sum())),
        "total": float(values.sum(dtype=np.float64, where=is_observed)),
        "dead": ids[is_inactive].tolist(),
        "constant": ids[~is_inactive & ~(maximum > minimum).any(1)].tolist(),
        "open_late": ids[has_observation.any(0) & ~has_observation[:day_length].any(0)].tolist(),
        "close_early": ids[has_observation.any(0) & ~has_observation[-day_length:].any(0)].tolist(),
        "gaps": _list_missing_periods(series, has_observation),
        "located": int((~np.isnan(series.nodes.coordinates).any(1)).sum()),
        "covariates": series.weather.shape[1] + len(series.declared_covariates),
        "edges": {name: int(graph.sum()) for name, graph in graphs.items()},
        "isolated": {name: count_isolated_nodes(graph) for name, graph in graphs.items()},
        "read_as": series.read_as,
    }


def _list_missing_periods(series: TimeSeries, is_observed: np.ndarray) -> list[dict[str, Any]]:
    """List the longest periods of a day or more between observations. `node` is None if all nodes are missing."""
    clock = series.clock
    columns = {None: is_observed.any(1), **dict(zip(series.nodes.ids.tolist(), is_observed.T, strict=True))}
    periods: dict[tuple[Any, int, int], None] = {}
    for node, column in columns.items():
        slots = np.flatnonzero(column)
        for index in np.flatnonzero(np.diff(slots) > max(clock.slots_per_day, 2)):
            first = int(slots[index]) + 1
            last = int(slots[index + 1]) - 1
            if (None, first, last) not in periods:
                periods[node, first, last] = None
    longest = sorted(periods, key=lambda period: (period[0] is not None, period[1] - period[2]))[:_MAX_LISTED_PERIODS]
    rows = []
    for node, first, last in longest:
        start, end = clock.get_times([first, last])
        rows.append({"node": node, "start": str(start), "end": str(end), "slots": last - first + 1})
    return rows


def _count_marks(events: EventSequences) -> dict[str, int] | None:
    if events.marks is None or events.mark_names is None:
        return None
    return dict(zip(events.mark_names.tolist(), np.bincount(events.marks).tolist(), strict=True))


def _describe_events(events: EventSequences) -> dict[str, Any]:
    start, end = events.span
    magnitudes = events.magnitudes
    times = events.inter_event_times[~np.isnan(events.inter_event_times)]
    return {
        "data": events.name,
        "kind": "events",
        "synthetic": events.synthetic,
        "sequences": len(events.ids),
        "events": len(events),
        "marks": _count_marks(events),
        "magnitudes": None if magnitudes is None else [float(magnitudes.min()), float(magnitudes.max())],
        "ties": int((times == 0).sum()),
        "start": start.isoformat() if events.reference_time else start,
        "end": end.isoformat() if events.reference_time else end,
        "time_unit": events.unit,
        "median_gap": float(np.median(times)) if len(times) else None,
        "read_as": {},
    }
