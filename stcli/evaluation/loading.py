"""Load the data of a config, and prepare its task and its unfitted model."""

import logging
import operator
from dataclasses import dataclass, replace
from itertools import dropwhile
from pathlib import Path
from typing import Any, cast

from stcli.config import uctb
from stcli.config.defaults import adapt_defaults
from stcli.config.experiment import DataConfig, ExperimentConfig, ModelConfig
from stcli.data.events import EventSequences
from stcli.data.loading import open_events, open_source, read_events, read_series
from stcli.data.series import TimeSeries
from stcli.errors import InputError
from stcli.evaluation.covariate_checks import check_task_covariates
from stcli.limits import check_memory, measure_peak_bytes, measure_resident_bytes
from stcli.models.base import Forecaster, Model, estimate_job_bytes
from stcli.models.registry import make_forecaster, make_point_process
from stcli.models.settings import WindowMeanSettings
from stcli.process import ProgressCallback, ignore_progress, suppress_logging
from stcli.settings import OVERRIDE
from stcli.tasks.base import Task
from stcli.tasks.events import EventTask
from stcli.tasks.series import SeriesTask
from stcli.tasks.splitters import Fold, FoldCountError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Experiment:
    """A task, its unfitted models, and their config with the values that the data decided."""

    config: ExperimentConfig
    task: Task[Any, Any]
    models: list[Model[Any, Any]]
    """One for each fold, with the defaults that suit its training data; only the first under `fit_once`."""

    @property
    def model(self) -> Model[Any, Any]:
        """The last of `models`, which a run stores and `config` describes."""
        return self.models[-1]


def get_frame(data: Any) -> Any:
    """Return `data` if it is a frame, and None if it is a name or a path."""
    return None if isinstance(data, str | Path) else data


def load_series(config: DataConfig, frame: Any, progress: ProgressCallback) -> TimeSeries:
    """Read `frame`; or, if it is None, fetch and read the series that `config` names."""
    if frame is not None:
        return read_series(frame, config.reader, config.name)
    series = open_source(config.name, config.source, config.reader, progress)
    uctb.warn_of_merge_index(config.source, config.task.MergeIndex, series.clock.slot_minutes)
    return series


def load_events(config: DataConfig, frame: Any, progress: ProgressCallback) -> EventSequences:
    """Read `frame`; or, if it is None, fetch and read the events that `config` names."""
    if frame is None:
        events = open_events(config.name, config.source, config.reader, progress)
    else:
        events = read_events(frame, config.reader, config.name)
    if events.resembles_series and not (config.source.kind or config.source.source or config.reader.time_column):
        raise InputError(
            f"{config.name} looks like a series, as its times are evenly spaced and it has other columns, but this is "
            "an event model.\nTry a series model such as STMeta_v1; or, if each row is an event, add -p kind:events."
        )
    return events


def load_task(
    config: DataConfig, frame: Any = None, progress: ProgressCallback = ignore_progress
) -> SeriesTask | EventTask:
    """Load the data, and split it into folds."""
    if config.kind == "series":
        return SeriesTask.create(load_series(config, frame, progress), config.task, config.default_keys)
    events = load_events(config, frame, progress)
    for key in ("test_ratio", "split_by"):
        if events.split_ids is not None and key in config.raw and config.raw[key].source == OVERRIDE:
            log.warning(f"{config.name} comes with its own split, so {key} is ignored.")
    return EventTask.create(events, config.task, config.source.data_seed, config.reader.timezone)


def fill_inferred_settings(config: DataConfig, task: SeriesTask | EventTask) -> DataConfig:
    """Return `config` with the values that the reader and `task` inferred, so that new input is read alike."""
    if isinstance(task, EventTask):
        inferred = {"time_unit": task.events.unit}
    else:
        path = config.reader.holidays_file
        inferred = {"holidays": str(path.absolute()) if path else task.series.holidays}
    return replace(config, reader=config.reader.model_copy(update=inferred), task=task.settings)


def prepare_experiment(config: ExperimentConfig, frame: Any, progress: ProgressCallback) -> Experiment:
    """Load the task, adapt the model's defaults to it, and check that the model can run on it."""
    config.check_kind()
    config.log_overrides()
    earlier_peak_bytes = measure_peak_bytes()
    try:
        task = load_task(config.data, frame, progress)
    except FoldCountError as error:
        _check_model_fold_count(config, frame, error.max_count)
        raise
    task.log_summary(config.model.name)
    config = replace(config, data=fill_inferred_settings(config.data, task))
    folds = task.folds[:1] if config.model.settings.fit_once else task.folds
    if isinstance(task, EventTask):
        if task.history.mark_count and not config.model.settings.supports_marks:
            raise InputError(
                f"{config.model.name} does not forecast marks, but {task.events.name} has them.\n"
                "Add -p with_marks:false, or try a model such as NeuralHazard."
            )
        return Experiment(config, task, [make_point_process(config.model.settings)] * len(folds))
    task.check_targets()
    check_task_covariates(config, task)
    for model_config in config.models:
        _check_grid(model_config, task.series)
    with suppress_logging():
        earlier_models = [_adapt_model(config, task, fold)[1] for fold in folds[:-1]]
    adapted, model = _adapt_model(config, task, folds[-1])
    models = [*earlier_models, model]
    if not _has_history(models[0], folds[0]):
        _check_fold_count(config, task)
    _check_memory(config.model.name, task, model, earlier_peak_bytes)
    return Experiment(adapted, task, [*models])


def _adapt_model(config: ExperimentConfig, task: SeriesTask, fold: Fold) -> tuple[ExperimentConfig, Forecaster[Any]]:
    """Return `config` with the defaults that suit the training data of `fold`, and its model."""
    training = task.get_training_data(fold)
    adapted, *members = (
        replace(model, settings=adapt_defaults(model.settings, model.raw, training, model.name))
        for model in config.models
    )
    member_settings = {member.name: member.settings for member in members}
    model = make_forecaster(adapted.settings, task.horizon, task.series.clock, member_settings)
    return replace(config, model=adapted, members=members), model


def _has_history(model: Forecaster[Any], fold: Fold) -> bool:
    """Return whether the training data of `fold` holds the model's history, and a sample if the model learns."""
    training_length = fold.test.start - fold.train.start
    if isinstance(model.settings, WindowMeanSettings):
        return model.history <= training_length
    return model.history + model.horizon <= (training_length if model.trains_on_validation_split else len(fold.train))


def _check_fold_count(config: ExperimentConfig, task: SeriesTask) -> None:
    """Raise `FoldCountError` if the model lacks history in the earliest folds, and a lower count would drop them."""
    settings = config.data.task
    if not (settings.fold_count and settings.fold_length) or settings.test_start:
        return
    with suppress_logging():
        has_history = (_has_history(_adapt_model(config, task, fold)[1], fold) for fold in task.folds)
        max_count = len(list(dropwhile(operator.not_, has_history)))
    if 0 < max_count < len(task.folds):
        raise FoldCountError.create(settings, f"the history that {config.model.name} reads", max_count)


def _check_model_fold_count(config: ExperimentConfig, frame: Any, max_count: int) -> None:
    """Raise `FoldCountError` if the model allows even fewer folds than the `max_count` that the data does."""
    if max_count and config.data.kind == "series":
        data = replace(config.data, task=config.data.task.model_copy(update={"fold_count": max_count}))
        with suppress_logging():
            task = load_task(data, frame)
        _check_fold_count(config, cast(SeriesTask, task))


def _check_grid(model: ModelConfig, series: TimeSeries) -> None:
    if series.grid or not model.settings.needs_grid:
        return
    problem = f"{model.name} forecasts a grid of cells, but {series.name} is a series of nodes"
    hint = "-p grid:16x16 to bin them into cells"
    if not series.is_located:
        problem += ", without the coordinates to bin them by"
        hint = "-p nodes_file:FILE,grid:16x16, -d taxi_nyc_grid with this model"
    raise InputError(f"{problem}.\nTry {hint}, or a node model such as STID.")


def _check_memory(name: str, task: SeriesTask, model: Forecaster[Any], earlier_peak_bytes: int) -> None:
    """Raise `InputError` unless what the process holds, the model and the back-test fit in memory together.

    The process's peak counts too if reading the data raised it above `earlier_peak_bytes`.
    """
    fold = task.folds[-1]
    estimate = model.estimate_memory(task.get_training_data(fold))
    slot_count = max(len(fold.validation), len(fold.test))
    size = measure_resident_bytes() + estimate.size + estimate_job_bytes(task.series, slot_count, task.horizon)
    peak_bytes = measure_peak_bytes()
    if peak_bytes > earlier_peak_bytes:
        size = max(size, peak_bytes)
    hints = [*estimate.hints, "a shorter target_length or data_range", "a higher MergeIndex", "or fewer nodes"]
    check_memory(size, f"{name} on {task.series.name}", ", ".join(hints))
