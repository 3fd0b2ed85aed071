"""Adapt default windows, batch sizes, graphs and thresholds to the data. A value that a user set never changes."""

import logging
from typing import Any

from stcli.data.series import TimeSeries
from stcli.graphs.builders import adapt_thresholds, links_most_nodes, list_available_graphs
from stcli.graphs.settings import GraphSettings
from stcli.models.neural.networks.settings import PatchSTGSettings, STIDSettings
from stcli.models.settings import ModelSettings, SeasonalNaiveSettings, WindowMeanSettings
from stcli.models.stmixer.settings import STMixerSettings
from stcli.preprocessing.windows import make_windows
from stcli.settings import RawConfig, Settings, format_overrides, list_specified_keys
from stcli.tasks.series import TrainingData
from stcli.tasks.settings import TrainingRangeSettings, WindowSettings

MIN_LONG_SLOTS = 5000
LONG_DATA_DEFAULTS = {"stretch": None, "max_epoch": 3}
"""STID's, on a longer train split. It has enough large residuals, whose asymmetry `stretch` would hide."""

log = logging.getLogger(__name__)


def adapt_defaults[S: Settings](settings: S, raw: RawConfig, training: TrainingData, name: str) -> S:
    """Return `settings` with the defaults that do not suit `training` replaced. Log each change under `name`."""
    specified_keys = list_specified_keys(raw)
    unused_keys = settings.get_unused_keys() if isinstance(settings, ModelSettings) else set()
    default_keys = type(settings).model_fields.keys() - specified_keys - unused_keys
    changes = _shorten_windows(settings, default_keys, training)
    if changes:
        days = training.validation_start / training.series.clock.slots_per_day
        log.info(f"With {days:.3g} days to fit on, {name} shortens its windows: {format_overrides(changes)}")
    if isinstance(settings, PatchSTGSettings | STMixerSettings) and "batch_size" in default_keys:
        changes |= _limit_batch_size(settings, len(training.series.nodes), name)
    if isinstance(settings, STIDSettings) and training.validation_start > MIN_LONG_SLOTS:
        changes |= _adapt_to_long_data(default_keys, training, name)
    if isinstance(settings, GraphSettings):
        has_graph_file = "graph_file" in specified_keys
        if "graph" in default_keys:
            changes |= _select_graphs(settings, training.series, has_graph_file, name)
        elif has_graph_file and "Neighbor" not in settings.graph:
            log.warning(f"graph_file gives the Neighbor graph, which graph:{settings.graph} does not include.")
        adapted: Any = settings.model_copy(update=changes)
        graph_settings = (adapted.get_graph_settings() if isinstance(adapted, ModelSettings) else None) or adapted
        train_split = training.series.slice_time(0, training.validation_start)
        changes |= adapt_thresholds(train_split, graph_settings, default_keys)
    return settings.model_copy(update=changes)


def _shorten_windows(settings: Settings, default_keys: set[str], training: TrainingData) -> dict[str, Any]:
    """Return the window lengths that change. A model that learns keeps half of the train split as targets."""
    clock = training.series.clock
    max_lag = training.validation_start
    if isinstance(settings, SeasonalNaiveSettings):
        is_short = settings.season == "week" and max_lag < clock.days_per_week * clock.slots_per_day
        return {"season": "day"} if is_short and "season" in default_keys else {}
    if isinstance(settings, TrainingRangeSettings) and settings.train_data_length:
        slot_count = int(settings.train_data_length * clock.slots_per_day)
        validation_length = len(training.series) - training.validation_start
        max_lag = min(max_lag, max(slot_count - validation_length, slot_count // 2))
    if not isinstance(settings, WindowMeanSettings):
        max_lag = (max_lag - training.horizon + 1) // 2
    windows = make_windows(WindowSettings(), clock.slots_per_day, clock.days_per_week)
    default_windows = {f"{name}_len": window for name, window in windows.items()}
    lengths = {key: getattr(settings, key) for key in default_windows if hasattr(settings, key)}
    max_lengths = {key: max(0, max_lag) // default_windows[key].stride for key in lengths if key in default_keys}
    new_lengths = lengths | {key: min(lengths[key], max_length) for key, max_length in max_lengths.items()}
    for key, min_length in (("period_len", 0), ("closeness_len", 1)):  # replaces a longer window that is now empty
        if key in max_lengths and not any(new_lengths.values()):
            new_lengths[key] = min(default_windows[key].length, max(max_lengths[key], min_length))
    if not any(new_lengths.values()):
        return {}
    return {key: length for key, length in new_lengths.items() if length != lengths[key]}


def _adapt_to_long_data(default_keys: set[str], training: TrainingData, name: str) -> dict[str, Any]:
    """Return the `LONG_DATA_DEFAULTS` that the user has not set."""
    changes = {key: value for key, value in LONG_DATA_DEFAULTS.items() if key in default_keys}
    if changes:
        log.info(f"With {training.validation_start:,} slots to fit on, {name} takes {format_overrides(changes)}.")
    return changes


def _limit_batch_size(settings: PatchSTGSettings | STMixerSettings, node_count: int, name: str) -> dict[str, int]:
    """Return the new value of `batch_size`, if it changes."""
    limit = max(1, settings.max_batch_nodes // node_count)
    if settings.batch_size <= limit:
        return {}
    log.info(f"With {node_count:,} nodes, {name} takes batch_size:{limit}.")
    return {"batch_size": limit}


def _select_graphs(settings: GraphSettings, series: TimeSeries, has_graph_file: bool, name: str) -> dict[str, str]:
    """Return the new value of `graph`, if it changes."""
    available = list_available_graphs(series)
    is_set_by_yaml = "graph" in settings.model_fields_set
    if "Neighbor" in series.graphs and (has_graph_file or (series.from_table and not is_set_by_yaml)):
        selected = ["Neighbor"]
        reason = "the graph that was given"
    elif is_set_by_yaml or not series.from_table:
        selected = [graph for graph in settings.graph.split("-") if graph in available] or ["Correlation"]
        if "-".join(selected) == settings.graph:
            return {}
        reason = "as the data lacks its other default graphs"
    else:
        candidates = [graph for graph in ("Distance", "Correlation", "Interaction") if graph in available]
        selected = [kind for kind in candidates if kind == "Correlation" or links_most_nodes(series, kind, settings)]
        reason = "those that link most nodes" if series.is_located else "as not every node has coordinates"
    log.info(f"{name} takes graph:{'-'.join(selected)}, {reason}.")
    return {"graph": "-".join(selected)}
