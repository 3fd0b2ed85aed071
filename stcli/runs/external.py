"""Score another tool's forecast, and store it as a run."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from stcli.config.experiment import DataConfig, Request
from stcli.config.layers import get_data_file_name, list_section_keys
from stcli.errors import InputError
from stcli.evaluation.external.events import read_event_forecast
from stcli.evaluation.external.series import read_series_forecast
from stcli.evaluation.loading import fill_inferred_settings, get_frame, load_task
from stcli.evaluation.loop import Evaluator
from stcli.files import expand_user_path, write_json
from stcli.process import ProgressCallback, ignore_progress
from stcli.runs import provenance, store
from stcli.runs import record as layout
from stcli.runs.record import StoredConfig
from stcli.runs.run import Run
from stcli.runs.training import check_seed, save_scores
from stcli.tasks.series import SeriesTask


def score_predictions(
    predictions: Any,
    data: Any,
    overrides: Mapping[str, Any] | None = None,
    *,
    model: str | None = None,
    name: str | None = None,
    seed: int | None = None,
    level: float | None = None,
    runs_dir: str | Path | None = None,
    progress: ProgressCallback = ignore_progress,
    **settings: Any,
) -> Run:
    """Score another tool's forecast on a task, and store it as a run.

    Args:
        predictions: A file, a frame or an array with a forecast of every test target, and optionally quantiles.
        data: A data name, a YAML path, a data file or a frame.
        overrides: Keys of the data and the task, as `-p` takes them.
        model: The forecast's label in tables. None: the name of its file.
        name: A label by which `load_run` finds the run.
        seed: The tool's seed. In `compare`, the seeds of one `model` share a row.
        level: The percentage of a series' interval that the forecast must have, and of columns `lower` and `upper`.
        runs_dir: The directory of runs. None: STCLI_RUNS, or ./runs.
        progress: Called with a label, the amount done and the total.
        **settings: More keys, which win over `overrides`.

    Returns:
        A run that has scores and no model.
    """
    if seed is not None:
        check_seed(seed)
    if level is not None and not 1 <= level < 100:
        raise InputError(f"level must be a percentage from 1 to below 100, got {level:g}.")
    request = Request.read(None, data, {**(overrides or {}), **settings})
    config = DataConfig.resolve(request.data.name, request.merge())
    for key in sorted(request.overrides.keys() - list_section_keys(config.kind)):
        raise InputError(f"{key} is no key of the data or the task, so it cannot change how a forecast is scored.")
    task = load_task(config, get_frame(data), progress)
    task.log_summary("An external forecast")
    batches: Any
    if isinstance(task, SeriesTask):
        task.check_targets()
        batches = read_series_forecast(predictions, task, config.reader, level)
    elif level:
        raise InputError(f"--level applies to a series, and {config.name} holds events.")
    else:
        batches = [read_event_forecast(predictions, task, config.reader)]
    sections = provenance.describe_data(fill_inferred_settings(config, task))
    stored_config = StoredConfig(
        None, {}, **sections, predictions="array" if isinstance(predictions, np.ndarray) else "frame"
    )
    if isinstance(predictions, str | Path):
        path = expand_user_path(predictions).absolute()
        stored_config = replace(stored_config, predictions=str(predictions), predictions_file=str(path))
    model = model or get_data_file_name(str(stored_config.predictions))
    fields: dict[str, Any] = {"name": name, "model": model, "data": config.name, "kind": config.kind, "seed": seed}
    fields |= {"config": stored_config, "request": request.to_plain()}
    run = store.create_run(store.get_runs_directory(runs_dir), **fields)

    def compute_results() -> dict[str, Any]:
        evaluator = Evaluator(task)
        scores = evaluator.score(batches, task.folds, run.directory / layout.FORECASTS_FILE.format(split="test"))
        write_json(run.directory / layout.HISTORY_FILE, [])
        results = {"baselines": evaluator.score_baselines(), "seconds": dict.fromkeys(("total", "fit", "predict"))}
        return save_scores(run.directory, task, scores) | results | {"validation": None}

    return store.complete_run(run, compute_results)
