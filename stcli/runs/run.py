"""A finished run: its scores, its stored forecasts and its models."""

import hashlib
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from datetime import datetime, tzinfo
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from stcli import plugins
from stcli.config.frames import store_frames
from stcli.config.layers import SECTIONS
from stcli.data.settings import Kind
from stcli.data.time_index import convert_to_local
from stcli.errors import InputError, suggest_closest_match
from stcli.evaluation.loop import SplitScores
from stcli.evaluation.quantiles import name_quantile_columns
from stcli.files import read_json
from stcli.metrics.base import Scores
from stcli.metrics.registry import METRICS
from stcli.models.base import Model
from stcli.models.neural import hardware
from stcli.models.registry import MODELS
from stcli.models.settings import ModelSettings
from stcli.process import ProgressCallback, ignore_progress
from stcli.runs import record as layout
from stcli.runs.migrations import migrate_model
from stcli.runs.provenance import load_settings_type
from stcli.runs.record import Metrics, RunRecord, StoredConfig, StoredModel, format_resume_command
from stcli.settings import OVERRIDE, RawConfig, ensure_list, tag_with_source
from stcli.tasks.base import SPLITS, Forecast, Split, Task
from stcli.tasks.settings import DEFAULT_LEVEL, ScoreSettings

if TYPE_CHECKING:
    import pandas as pd

    from stcli.runs.count_forecast import CountForecast

_FIT_FIELDS = ("parameters", "fitted", "failed_nodes", "epochs", "stopped_by", "ms_per_sample", "seconds", "peak_mb")
_HARDWARE_FIELDS = ("backend", "device", "device_name", "precision")
_FILE_SPECIFIC_KEYS = ("start", "end", "nodes_file", "graph_file", "lat_column", "lng_column", "destination_column")
"""Reader keys that do not carry over to new input."""


class NewInput(NamedTuple):
    """The argument of `predict --input`, and the keys to read it with."""

    data: Any
    name: str
    raw: RawConfig


class Run(ABC):
    """A finished run, as `train` and `load_run` return it.

    Attributes:
        path: Its directory.
        trust_code: Whether the directory's own copy of a plug-in may execute.
    """

    kind: ClassVar[Kind]
    _task_type: ClassVar[type[Task[Any, Any]]]
    _count_fields: ClassVar[tuple[str, ...]]
    """The fields of the record that a summary shows beside the metrics."""

    def __init__(self, path: Path, record: RunRecord) -> None:
        self.path = path.resolve()
        self.record = record
        self.trust_code = False
        self.progress: ProgressCallback = ignore_progress  # for a lazy validation fit
        self._models: dict[str, Model[Any, Any]] = {}
        if record.status != "finished":
            message = f"Run {self.id} did not finish. Its status is {record.status}"
            message += f": {record.error}" if record.error else "."
            if record.status != "failed" and (self.path / layout.RESUME_FILE).is_file():
                message += f"\nTry: {format_resume_command(self.path)}"
            raise InputError(message)

    def __repr__(self) -> str:
        return f"<Run {self.id}: {self.record.model} on {self.record.data}>"

    @property
    def id(self) -> str:
        """The run's id, which begins with its date and time."""
        return self.record.id

    @property
    def config(self) -> StoredConfig:
        """All its settings."""
        return self.record.config

    @property
    def is_external(self) -> bool:
        """Whether it holds another tool's forecast, and no model."""
        return self.config.predictions is not None

    @property
    def is_stochastic(self) -> bool:
        """Whether another seed may score differently. A plug-in counts as stochastic, so that none is executed."""
        names = [str(stored.model) for stored in (self.config, *self.config.members.values())]
        return not self.is_external and any(MODELS.get(name, ModelSettings).is_stochastic for name in names)

    @property
    def is_pretrained(self) -> bool:
        """Whether the model or a member has weights from other data, which may include this run's test data."""
        models = (self.config, *self.config.members.values())
        return any(MODELS.get(str(stored.model), ModelSettings).is_pretrained for stored in models)

    @property
    def settings(self) -> dict[str, Any]:
        """The model's settings, and those of an ensemble's members as `member.key`."""
        members = self.config.members.items()
        member_settings = {f"{name}.{key}": value for name, member in members for key, value in member.settings.items()}
        return self.config.settings | member_settings

    @property
    def metrics(self) -> Metrics:
        """The test metrics by name. None where a metric has no target."""
        return self.record.metrics

    @property
    def validation(self) -> Metrics | None:
        """The validation metrics, if training computed them."""
        return self.record.validation

    @property
    def history(self) -> pd.DataFrame:
        """A row for each epoch: `epoch`, `loss`, `validation` and `seconds`."""
        import pandas as pd

        return pd.DataFrame(read_json(self.path / layout.HISTORY_FILE))

    def summarize(self) -> dict[str, Any]:
        """Return the scores that training stored, as `train --json` prints them."""
        fields = ("metrics", *self._count_fields, "validation", "baselines")
        return self._describe(self.get_threshold({}), "test", {name: getattr(self.record, name) for name in fields})

    def evaluate(
        self,
        overrides: Mapping[str, Any] | None = None,
        *,
        split: Split = "test",
        by: str | None = None,
        level: float | None = None,
        group_by: str | None = None,
        resample: str | None = None,
        horizon: str | float | None = None,
        samples: int | None = None,
        **settings: Any,
    ) -> dict[str, Any]:
        """Score the stored forecasts again.

        Args:
            overrides: Keys to change. Only `metric_threshold` can change after training.
            split: `test` or `validation`.
            by: Also break the scores down by `fold` or `day`; or for a series by `step`, `node` or `hour`.
            level: For a series or counts, the percentage of the intervals to score. None: 90. 0: no intervals.
            group_by: Score the totals of groups of nodes, as in `predict`.
            resample: Score the totals of periods, as in `predict`.
            horizon: For events, also back-test the simulated counts of windows of this length.
            samples: The number of simulated paths for each window. None: 200.
            **settings: More keys, which win over `overrides`.

        Returns:
            The dictionary that `evaluate --json` prints.
        """
        check_level(level or None)
        run, overrides = self.select_totals(group_by, resample, {**(overrides or {}), **settings})
        threshold = self.get_threshold(overrides)
        has_counts = horizon is not None or samples is not None
        self._check_options(threshold, by, None if has_counts else level)
        _check_split(split)
        counts = self._evaluate_counts(split, horizon, samples, level) if has_counts else None
        scores = run._evaluate_split(split, threshold, by, level)
        if counts:
            scores |= {"counts": counts, "metrics": scores["metrics"] | {"coverage": counts["coverage"]}}
        scores["validation"] = None
        if self.validation or run._has_validation_forecasts():  # a postponed fit may have run just now
            batch_scores = [METRICS[self.kind].score(batch, threshold) for batch in run._iter_batches("validation")]
            scores["validation"] = Scores.concatenate(batch_scores).point_metrics if batch_scores else None
        return self._describe(threshold, split, scores)

    def score_test(
        self, overrides: Mapping[str, Any], by_step: bool, with_quantiles: bool = False
    ) -> tuple[dict[str, Any], list[Scores]]:
        """Return the summary under `overrides`, and the test scores of the whole horizon or of each step."""
        threshold = self.get_threshold(overrides)
        self._check_options(threshold, "step" if by_step else None, None)
        if not zipfile.is_zipfile(self._get_forecasts_path("test")):
            raise OSError("its test forecasts are missing or truncated")
        metric_set = METRICS[self.kind]
        is_as_trained = threshold == self.get_threshold({}) and not by_step
        summary = self.summarize() if is_as_trained else self._describe(threshold, "test", {"baselines": {}})
        if (
            is_as_trained
            and not with_quantiles
            and (scores := metric_set.load_scores(self.path / layout.STATISTICS_FILE))
        ):
            return summary, [scores]
        batches = self._iter_scored_batches() if with_quantiles else self._iter_batches("test")
        scores = Scores.concatenate(metric_set.score(batch, threshold, 1 if by_step else None) for batch in batches)
        _check_targets(scores, threshold, "test")
        if not by_step:
            return summary, [scores]
        return summary, [scores.select(np.s_[:, step]) for step in range(self.config.task["target_length"])]

    def predict(
        self,
        input: str | Path | pd.DataFrame | None = None,
        overrides: Mapping[str, Any] | None = None,
        *,
        group_by: str | None = None,
        resample: str | None = None,
        split: Split | None = None,
        start: Any = None,
        level: float | Sequence[float] | None = None,
        quantiles: float | Sequence[float] = (),
        horizon: str | float | None = None,
        samples: int | None = None,
        future_covariates: str | Path | pd.DataFrame | Sequence[str | Path | pd.DataFrame] | None = None,
        **settings: Any,
    ) -> pd.DataFrame:
        """Forecast what follows the run's data or `input`.

        Args:
            input: A file or a frame with newer data, which is read with the run's keys. It may begin where the run's
                data ends.
            overrides: Reader keys for `input` that differ from the run's.
            group_by: Sum the nodes by this column of `nodes_file` or of the data; `all` gives one total.
            resample: Sum the slots of each whole period of this length, such as `1d`.
            split: Return the stored back-test of `test` or `validation` instead.
            start: Raise `InputError` unless the forecast begins at this time. For events, assume none before it.
            level: Add a `lower` and an `upper` bound of this percentage. Several give `lower_80`, `upper_80`, ...
            quantiles: Add a column such as `q0.1` for each of these levels.
            horizon: For events, return the `table` of `simulate` instead.
            samples: As in `simulate`.
            future_covariates: Files or frames with known covariates for the targets, which override the run's.
            **settings: More reader keys, which win over `overrides`.

        Returns:
            For a series, a row for each time, node, step and channel. For events, a row for each sequence or, with
            `split`, for each event.
        """
        if split and input is not None:
            raise InputError("--split gives the stored back-test, so it cannot be combined with --input.")
        future_tables = ensure_list(() if future_covariates is None else future_covariates)
        if future_tables and (split or self.kind != "series"):
            raise InputError("--future-covariates applies only to a new forecast of a series, without --split.")
        if horizon is not None or samples is not None:
            if split or resample:
                raise InputError("--horizon takes no --split or --resample. evaluate --horizon back-tests the counts.")
            settings |= {"group_by": group_by, "start": start, "level": level, "quantiles": quantiles}
            return self.simulate(input, overrides, horizon=horizon, samples=samples, **settings).table
        columns = get_quantile_columns(level, quantiles)
        if self.is_external and not split:
            raise InputError(f"Run {self.id} holds another tool's forecast and no model. --split test shows it.")
        run, overrides = self.select_totals(group_by, resample, {**(overrides or {}), **settings})
        return run._predict(self.make_input(input, overrides), split, start, columns, future_tables)

    def simulate(
        self,
        input: str | Path | pd.DataFrame | None = None,
        overrides: Mapping[str, Any] | None = None,
        *,
        horizon: str | float | None,
        samples: int | None = None,
        group_by: str | None = None,
        start: Any = None,
        level: float | Sequence[float] | None = None,
        quantiles: float | Sequence[float] = (),
        **settings: Any,
    ) -> CountForecast:
        """Simulate the events that follow the data of a run on events, or `input`, and count them.

        Args:
            input: As in `predict`.
            overrides: As in `predict`.
            horizon: A duration such as `7d`, or a number in the unit of the events.
            samples: The number of simulated paths for each sequence. None: 1000.
            group_by: `sequence` sums the marks, `mark` sums the sequences, and `all` sums both.
            start: The time at which the horizon begins, with no event since the last. None: at the last event.
            level: As in `predict`. Without it and `quantiles`, 90.
            quantiles: As in `predict`.
            **settings: More reader keys, which win over `overrides`.

        Returns:
            The `table` that `predict` returns, and the samples of the total counts.
        """
        columns = get_quantile_columns(level, quantiles) or get_quantile_columns(DEFAULT_LEVEL, ())
        new_input = self.make_input(input, {**(overrides or {}), **settings})
        return self._simulate(new_input, horizon, samples, start, group_by, columns)

    def make_input(self, input: Any, overrides: Mapping[str, Any]) -> NewInput | None:
        """Pair `input` with the run's reader keys and `overrides`. Raise `InputError` for any other key."""
        reader_keys = SECTIONS[self.kind]["reading"].model_fields.keys()
        for key in overrides if input is None else overrides.keys() - reader_keys:
            hint = suggest_closest_match(key, reader_keys - {key})
            raise InputError(f"{key} cannot change a finished run: keys only say how to read --input.{hint}")
        if input is None:
            return None
        stored = {key: value for key, value in self.config.reading.items() if key not in _FILE_SPECIFIC_KEYS}
        if "missing_value" not in self.config.origins:  # only an explicit null accepts a sentinel value
            stored.pop("missing_value", None)
        raw = tag_with_source("the run", stored) | tag_with_source(OVERRIDE, store_frames(overrides))
        name = Path(input).name if isinstance(input, str | Path) else "The input"
        return NewInput(input, name, raw)

    def select_totals(
        self, group_by: str | None, resample: str | None, overrides: Mapping[str, Any]
    ) -> tuple[Self, Mapping[str, Any]]:
        """Return a view whose forecasts are totals, or `self` if none is requested; and the unused `overrides`."""
        if group_by is not None or resample is not None:
            raise InputError(f"--group-by and --resample are for a series, but run {self.id} is on events.")
        return self, overrides

    def load_forecast(self, split: Split) -> Any:
        """Return the stored back-test of `split` as a `Forecast`."""
        _check_split(split)
        return self._task_type.forecast_type.load(self._locate_forecasts(split))

    @abstractmethod
    def _make_model(self) -> Model[Any, Any]:
        """Make the run's model, unfitted."""

    @abstractmethod
    def _predict(
        self,
        input: NewInput | None,
        split: Split | None,
        start: Any,
        columns: dict[str, float],
        future_tables: list[Any],
    ) -> pd.DataFrame:
        """Return the table of `predict`, with the quantile `columns`. The arguments have been validated."""

    @abstractmethod
    def _evaluate_split(
        self, split: Split, threshold: float | None, by: str | None, level: float | None
    ) -> dict[str, Any]:
        """Return the metrics, counts and diagnostics of `evaluate`."""

    @abstractmethod
    def _describe_task(self, threshold: float | None) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the values that identify the task beside its fingerprint, and the task's settings."""

    def _simulate(
        self, input: NewInput | None, horizon: Any, samples: Any, start: Any, group_by: Any, columns: dict[str, float]
    ) -> CountForecast:
        raise self._make_count_error()

    def _evaluate_counts(self, split: Split, horizon: Any, samples: Any, level: float | None) -> dict[str, Any]:
        raise self._make_count_error()

    def _make_count_error(self) -> InputError:
        return InputError(
            f"--horizon and --samples are for events, but run {self.id} is on a series. Train with target_length."
        )

    def _check_options(self, threshold: float | None, by: Any, level: float | None) -> None:  # noqa: B027
        """Raise `InputError` for a scoring option that this kind of run does not take."""

    def _score_batches(self, batches: Iterable[Forecast], split: Split, threshold: float | None) -> dict[str, Any]:
        scores = SplitScores.concatenate(
            SplitScores.compute(batch, threshold, self.record.failed_nodes) for batch in batches
        )
        _check_targets(scores.all_nodes, threshold, split)
        return scores.to_dict()

    def _iter_batches(self, split: Split) -> Iterator[Any]:
        return self._task_type.forecast_type.iter_stored(self._locate_forecasts(split))

    def _iter_scored_batches(self) -> Iterator[Any]:
        """Yield the test forecasts with the quantiles that the metrics need, if the run can provide them."""
        return self._iter_batches("test")

    def _has_validation_forecasts(self) -> bool:
        return self._get_forecasts_path("validation").is_file()

    def _locate_forecasts(self, split: Split) -> Path:
        """Return the file of `split`. Raise `InputError` if the run has no validation forecasts."""
        if split == "test" or self._has_validation_forecasts():
            return self._get_forecasts_path(split)
        cause = "that split, or the history before it, is too short"
        if self.is_external:
            cause = "it holds a test forecast only"
        raise InputError(f"Run {self.id} has no validation forecasts: {cause}.")

    @cached_property
    def _temporary_directory(self) -> TemporaryDirectory[str]:
        """Holds migrated files, and those that the run directory cannot take, for the lifetime of this object."""
        return TemporaryDirectory(prefix="stcli-")

    def _get_forecasts_path(self, split: Split) -> Path:
        return self.path / layout.FORECASTS_FILE.format(split=split)

    def _load_settings(self, stored: StoredModel) -> ModelSettings:
        values = dict(stored.settings)
        if "custom_graphs" in values:  # the graphs are stored, and without their paths nothing can execute those files
            values["custom_graphs"] = list(map(plugins.get_short_name, values["custom_graphs"]))
        portable_values = hardware.relax_stored_hardware(values)
        hardware.request_hardware(portable_values)  # a plug-in imports Keras when it is executed
        settings_type = load_settings_type(str(stored.model), self.config.code, self.path, self.trust_code)
        has_hardware_keys = settings_type.is_pretrained or issubclass(settings_type, hardware.HardwareSettings)
        return settings_type(**portable_values if has_hardware_keys else values)

    def _load_model(self, name: str | None = None) -> Any:
        """Load the model in the subdirectory `name`; by default, the one that forecasts beyond the data."""
        name = name or (layout.REFIT_MODEL_DIRECTORY if self.record.refit else layout.MODEL_DIRECTORY)
        if name not in self._models:
            model = self._make_model()
            directory = self.path / name
            if self.record.format_version == 1:
                directory = Path(self._temporary_directory.name, name)
                members = {member_name: member.model for member_name, member in self.config.members.items()}
                migrate_model(self.path / name, directory, self.config.model, members)
            model.load(directory)
            self._models[name] = model
        return self._models[name]

    def get_threshold(self, overrides: Mapping[str, Any]) -> float | None:
        """Return `metric_threshold` under `overrides`. Raise `InputError` for any other key."""
        if not overrides:
            return self.config.task.get("metric_threshold")
        for key in overrides.keys() - ScoreSettings.model_fields.keys():
            hint = suggest_closest_match(key, ScoreSettings.model_fields)
            raise InputError(f"Stored forecasts can be rescored with metric_threshold alone, not with {key}.{hint}")
        return ScoreSettings.from_raw(tag_with_source(OVERRIDE, overrides)).metric_threshold

    def _describe(self, threshold: float | None, split: Split, scores: dict[str, Any]) -> dict[str, Any]:
        record = self.record
        identity, task_settings = self._describe_task(threshold)
        return {
            "run": self.id,
            "path": str(self.path),
            **{name: getattr(record, name) for name in ("name", "model", "data", "seed", "kind")},
            "synthetic": record.targets["synthetic"],
            "pretrained": self.is_pretrained,
            "task": hashlib.sha256(repr((record.targets["fingerprint"], *identity)).encode()).hexdigest()[:8],
            "task_settings": task_settings,
            "split": split,
            **scores,
            **{name: getattr(record, name) for name in _FIT_FIELDS + _HARDWARE_FIELDS},
            "refit": record.refit and asdict(record.refit),
        }


def check_start(first_time: np.datetime64 | np.float64, start: Any, zone: tzinfo | None) -> None:
    """Raise `InputError` unless a forecast's `first_time` is `start`, so that stale input cannot pass."""
    is_date = isinstance(first_time, np.datetime64)
    try:
        expected = convert_to_local(datetime.fromisoformat(str(start)), zone) if is_date else float(start)
    except ValueError as error:
        example = "2016-09-15T06:00" if is_date else first_time.item()
        raise InputError(f"--start takes a time such as {example}, not {start}.") from error
    if first_time.item() != expected:
        raise InputError(f"The forecast begins at {first_time.item()}, not at --start {expected}.")


def get_quantile_columns(level: float | Sequence[float] | None, quantiles: float | Sequence[float]) -> dict[str, float]:
    """Validate `level` and `quantiles`, and return the quantile level of each column that they add."""
    levels = [] if level is None else ensure_list(level)
    for item in levels:
        check_level(item)
    return name_quantile_columns(levels, ensure_list(quantiles))


def check_level(level: float | None) -> None:
    """Raise `InputError` unless `level` is None or the percentage of an interval."""
    if level is not None and not 1 <= level < 100:
        raise InputError(f"--level takes a percentage from 1 to below 100, such as 90, not {level:g}.")


def _check_split(split: Split) -> None:
    if split not in SPLITS:
        raise InputError(f"split must be test or validation, got {split}.")


def _check_targets(scores: Scores, threshold: float | None, split: Split) -> None:
    if not scores.counts["scored"]:
        raise InputError(f"There is nothing to score: no {split} value lies above metric_threshold:{threshold}.")
