"""The layout of a run directory, and its typed record. A run is finished once run.json, written last, says so."""

import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self
from zipfile import BadZipFile

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from stcli.config.experiment import Request
from stcli.data.settings import Kind
from stcli.errors import InputError
from stcli.files import read_json, write_json
from stcli.metrics.registry import METRICS
from stcli.runs.migrations import migrate_record
from stcli.settings import OVERRIDE

FORMAT_VERSION = 2
RUN_ID_PATTERN = "[0-9]" * 8 + "-??????-??????"

RECORD_FILE = "run.json"
HISTORY_FILE = "history.json"
FORECASTS_FILE = "{split}_forecasts.npz"
STATISTICS_FILE = "test_statistics.npy"
CONTEXT_STEM = "tail"
"""The end of the series, from which `predict` forecasts."""
EVENTS_STEM = "events"
MODEL_DIRECTORY = "model"
REFIT_MODEL_DIRECTORY = "refitted_model"
VALIDATION_MODEL_DIRECTORY = "validating_model"
FOLD_MODELS_DIRECTORY = "fold_models"
"""The event models of the folds before the last, by index."""
TRAINING_DATA_DIRECTORY = "deferred_validation"
"""The training data of a model that validates lazily."""
CODE_DIRECTORY = "code"
CHECKPOINT_DIRECTORY = "checkpoint"
RESUME_FILE = f"{CHECKPOINT_DIRECTORY}/resume.json"

RESULT_DIRECTORIES = (
    MODEL_DIRECTORY,
    REFIT_MODEL_DIRECTORY,
    VALIDATION_MODEL_DIRECTORY,
    FOLD_MODELS_DIRECTORY,
    TRAINING_DATA_DIRECTORY,
)
_FILE_PATTERNS = (RECORD_FILE, HISTORY_FILE, "test_*.npy", "*.npz", f"{CONTEXT_STEM}.json", f"{EVENTS_STEM}.json")
ENTRY_PATTERNS = (*_FILE_PATTERNS, *RESULT_DIRECTORIES, CODE_DIRECTORY, CHECKPOINT_DIRECTORY)
"""All that a run owns in its directory."""
READ_ERRORS = (OSError, EOFError, BadZipFile, ValueError, LookupError, TypeError, AttributeError)
"""What reading a run raises if a file is absent or truncated."""

Metrics = dict[str, float | None]


@dataclass(frozen=True)
class StoredModel:
    """A model's name or plug-in reference, and all its settings. `model` is None for an external forecast."""

    model: str | None
    settings: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class StoredConfig(StoredModel):
    """Every setting, with defaults and inferred values. Reading it executes no plug-in."""

    members: dict[str, StoredModel] = field(default_factory=dict)
    code: dict[str, str] = field(default_factory=dict)
    """The hash of each plug-in, by reference."""
    source: dict[str, Any]
    reading: dict[str, Any]
    task: dict[str, Any]
    labels: dict[str, Any]
    origins: dict[str, str]
    """The YAML or option that set each key that is not at its default."""
    predictions: str | None = None
    """The external forecast, as it was named."""
    predictions_file: str | None = None
    """Its absolute path, unless it was a frame."""


@dataclass(frozen=True)
class Dependencies:
    """What the results depend on beside the settings and the target values."""

    modules: list[str] = field(default_factory=list)
    """The argument of `compute_source_hash`; empty if stcli's code is not checked."""
    inputs: list[str] = field(default_factory=list)
    """The result of `list_auxiliary_inputs`."""
    input_hash: str | None = None
    auxiliary_files: dict[str, str] = field(default_factory=dict)
    """The hash of each file's bytes, by path."""


@dataclass(frozen=True)
class RefitRecord:
    """The fit on all the data."""

    epochs: int | None
    failed_nodes: dict[str, str] | None
    seconds: float


class RunRecord(BaseModel):
    """The content of run.json. The fields from `metrics` on are set when the run finishes."""

    model_config = ConfigDict(defer_build=True, validate_by_name=True, serialize_by_alias=True)

    format_version: int = FORMAT_VERSION
    """The version in which the directory's files are stored."""
    id: str = Field(alias="run")
    created: str
    status: Literal["unfinished", "interrupted", "failed", "finished"]
    error: str | None = None
    resume_count: int = Field(0, alias="resumed")
    job_key: str | None = Field(None, alias="cell")
    """The hash by which a benchmark recognizes a finished job."""
    name: str | None
    model: str
    data: str
    kind: Kind
    seed: int | None
    config: StoredConfig
    request: Request
    dependencies: Dependencies = Dependencies()

    metrics: Metrics = {}
    scored: int | None = None
    mape_scored: int | None = None
    no_median: int | None = None
    ties: int | None = None
    without_failed: Metrics | None = None
    validation: Metrics | None = None
    baselines: dict[str, Metrics] = {}
    targets: dict[str, Any] = {}
    """The result of `Task.describe_targets`."""
    max_context_length: int | None = None
    """The slots before its origin that a forecast may read. None for events, external forecasts and earlier runs."""
    parameters: int | None = None
    epochs: int | None = None
    ms_per_sample: float | None = None
    stopped_by: str | None = None
    backend: str | None = None
    device: str | None = None
    device_name: str | None = None
    precision: str | None = None
    fitted: dict[str, Any] | None = None
    failed_nodes: dict[str, str] | None = None
    refit: RefitRecord | None = None
    versions: dict[str, str] = {}
    peak_mb: int | None = None
    seconds: dict[str, float | None] = {}

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Read and migrate the record in `directory`. Raise `InputError` if it is damaged or too new."""
        try:
            content = read_json(directory / RECORD_FILE)
            if content["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"The run in {directory} was made by a newer stcli: it has format_version "
                    f"{content['format_version']}, and this one reads up to {FORMAT_VERSION}. Upgrade to open it."
                )
            return cls.model_validate(migrate_record(content))
        except READ_ERRORS as error:
            cause = str(error)
            if isinstance(error, ValidationError):
                cause = "{}: {}".format(".".join(map(str, error.errors()[0]["loc"])), error.errors()[0]["msg"])
            raise InputError(f"{directory / RECORD_FILE} is missing or damaged: {cause}.") from error

    def write(self, directory: Path) -> None:
        """Write the fields that have been set."""
        content = {"format_version": self.format_version} | self.model_dump(exclude_unset=True)
        write_json(directory / RECORD_FILE, content)

    def update(self, **values: Any) -> Self:
        """Return a validated copy with `values` set."""
        return type(self)(**{name: getattr(self, name) for name in self.model_fields_set} | values)

    @property
    def has_task_metric(self) -> bool:
        """Whether the data YAML or `-p` set `metric`. In a model YAML it is only that model's objective."""
        sources = self.config.origins
        if self.kind != "series" or "metric" not in sources:
            return False
        return sources["metric"] == OVERRIDE or sources["metric"] != sources.get("model")

    @property
    def task_metric(self) -> str | None:
        """The `metric` that the task specifies; None if it specifies none, or if a migrated record lacks its value."""
        return self.config.task.get("metric") if self.has_task_metric else None

    @property
    def ranking_metric(self) -> str:
        """The task's metric, or else the first of its kind."""
        return self.task_metric or next(iter(METRICS[self.kind].metrics))

    @model_validator(mode="after")
    def _check_results(self) -> Self:
        if self.status == "finished" and not (self.metrics and {"fingerprint", "synthetic"} <= self.targets.keys()):
            raise ValueError("a finished run needs metrics and targets")
        return self


def format_resume_command(directory: Path) -> str:
    """Return the shell command that resumes the run in `directory`."""
    return f"stcli train --resume {shlex.quote(str(directory))}"
