"""The migration from run format 1. It converts in memory or into a copy, and never modifies a run directory.

Format 1 has optional fields, since it grew over several releases. Forecast files and history.json are the same in both
formats. A network's weights are converted when it is built, by `stcli.models.neural.weights`.
"""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from stcli.files import compute_hash, read_arrays, read_json, write_arrays, write_json
from stcli.models.registry import MODELS

_SERIES_DEFAULTS: dict[str, Any] = {
    "grid": None,
    "special_days": {},
    "weather_names": [],
    "counted": False,
    "read_as": {},
    "header_hash": None,
}
_WEATHER_KEYS = {"weather_centre": "weather_center", "weather_spread": "weather_scale"}
_SPARSE_KEYS = {
    old + suffix: new + suffix
    for old, new in (("neighbours", "neighbor_weights"), ("leaders", "predictor_weights"))
    for suffix in ("", "_data", "_indices", "_indptr")
}
_MODEL_FILES: dict[str, tuple[str, dict[str, str]]] = {
    "scaler.npz": (
        "preprocessor.npz",
        {"centre": "center", "spread": "scale", "usual": "fill_values", "usual_weather": "weather_fill_values"}
        | {"weekdays": "seen_weekdays", **_WEATHER_KEYS},
    ),
    "levels.npz": (
        "state.npz",
        {"usual": "fill_values", "floor": "lower_bound", "limit": "clip_thresholds", "warm_up": "min_context_length"},
    ),
    "floor.npz": ("state.npz", {"floor": "lower_bound"}),
    "traits.npz": (
        "node_statistics.npz",
        {"size": "magnitude", "spread": "residual_rms"} | _WEATHER_KEYS | _SPARSE_KEYS,
    ),
    "learner.npz": ("regressor.npz", {}),
    "nodes.npz": ("node_parameters.npz", {"shares": "occupancy", "spreads": "stds"}),
}
"""By format 1 file name: the new name, and the keys that change."""


def migrate_record(record: dict[str, Any]) -> dict[str, Any]:
    """Return the content of run.json with the fields of format 2. `format_version` still describes the files."""
    if record["format_version"] != 1:
        return record
    record = {"kind": "series", **record}
    config = record["config"]
    if "metric" in config["settings"]:
        config["task"].setdefault("metric", config["settings"]["metric"])
    if config.get("predictions", "frame") != "frame":
        config.setdefault("predictions_file", config["predictions"])
    if "versions" in record:
        record["versions"].setdefault("stcli_source", record["versions"]["stcli"])
    if request := record.get("request"):
        for layer in (request["model"], request["data"], *request["members"]):
            layer.update(source=layer.pop("origin") or "", is_builtin=layer.pop("is_shipped"))
        record.setdefault("dependencies", {})["auxiliary_files"] = request.pop("side_files")
    else:
        record["request"] = _reconstruct_request(record)
        record["dependencies"] = _reconstruct_dependencies(record)
    if record["kind"] == "series" and "targets" in record:
        record["targets"].setdefault("inputs", compute_hash(config["reading"]))
    return record


def _reconstruct_request(record: Mapping[str, Any]) -> dict[str, Any]:
    """Make layers from the stored settings. They name no YAML, so a gate takes their values as unchanged."""
    config = record["config"]

    def make_model_layer(name: str, stored: Mapping[str, Any]) -> dict[str, Any]:
        return {"name": name, "source": "the run", "values": {"model": stored["model"], **stored["settings"]}}

    values = config["source"] | config["reading"] | config["task"]
    data = {key: value for key, value in values.items() if key in config["origins"]}
    return {
        "directory": ".",
        "model": make_model_layer(record["model"], config),
        "data": {"name": record["data"], "source": "the run", "values": data},
        "members": [make_model_layer(name, member) for name, member in config.get("members", {}).items()],
        "overrides": {},
    }


def _reconstruct_dependencies(record: Mapping[str, Any]) -> dict[str, Any]:
    """Make a model with auxiliary files depend on all auxiliary inputs, whose hash the record has."""
    reader = record["config"]["reading"]
    has_tables = any(map(reader.get, ("nodes_file", "graph_file", "covariates_file")))
    has_holidays_file = Path(str(reader.get("holidays"))).suffix
    if not (has_tables or has_holidays_file) or "predictions" in record["config"]:
        return {}
    return {"inputs": ["all"], "input_hash": record.get("targets", {}).get("inputs")}


def migrate_series(stem: Path, output_stem: Path) -> None:
    """Convert the two files of a stored series."""
    write_json(output_stem.with_suffix(".json"), _SERIES_DEFAULTS | read_json(stem.with_suffix(".json")))
    shutil.copyfile(stem.with_suffix(".npz"), output_stem.with_suffix(".npz"))


def migrate_model(directory: Path, destination: Path, model: str | None, members: Mapping[str, str | None]) -> None:
    """Convert the directory of `model`, and those of an ensemble's `members`, by name."""
    if model not in MODELS and not (directory / "network.weights.h5").is_file():  # a plug-in's own format
        shutil.copytree(directory, destination, copy_function=shutil.copyfile, dirs_exist_ok=True)
        return
    destination.mkdir(exist_ok=True)
    for path in directory.iterdir():
        if path.name in members:
            migrate_model(path, destination / path.name, members[path.name], {})
        elif path.name in _MODEL_FILES:
            file_name, new_keys = _MODEL_FILES[path.name]
            arrays = {}
            for key, array in _read_with_defaults(path, model).items():
                prefix, slash, name = key.rpartition("/")  # a local model's keys are NODE/CHANNEL/NAME
                arrays[prefix + slash + new_keys.get(name, name)] = array
            write_arrays(destination / file_name, arrays)
        elif path.is_file():
            shutil.copyfile(path, destination / path.name)


def _read_with_defaults(path: Path, model: str | None) -> dict[str, Any]:
    """Read an npz file, with the values that the code used before a key existed."""
    arrays = read_arrays(path)
    if path.name == "scaler.npz":
        return {"weekdays": np.ones((2, 7), bool), "usual_weather": 0.5} | arrays
    if path.name == "nodes.npz" and model in ("XGBoost", "GBRT"):
        return {f"{key.rpartition('/')[0]}/target_scale": np.ones(1, np.float32) for key in arrays} | arrays
    return arrays
