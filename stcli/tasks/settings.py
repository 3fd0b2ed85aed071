"""The keys that define a task, and those that select a model's inputs."""

import re
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, PositiveFloat, PositiveInt, field_validator, model_validator

from stcli.settings import AllAsNone, Names, Settings, parse_duration, setting

if TYPE_CHECKING:
    from stcli.data.series import TimeSeries

DECILES = tuple(decile / 10 for decile in range(1, 10))
DEFAULT_LEVEL = 90
"""The percentage of the interval that is scored."""


def _parse_normalizer(value: Any) -> str:
    text = str(value).lower()
    return {"true": "minmax-all", "false": "none"}.get(text, text)


Normalizer = Annotated[
    Literal["seasonal", "minmax-all", "minmax-column", "zscore-all", "zscore-column", "none"],
    BeforeValidator(_parse_normalizer),
]
Imputation = Literal["forward", "zero"]
IMPUTATION = "A missing input is the node's last observation (forward), or zero in original units."
NORMALIZE = (
    "seasonal (the residual of each node's seasonal profile), minmax-all (or true), minmax-column, "
    "zscore-all, zscore-column, or none (or false)."
)


def is_date(time: str) -> bool:
    """Return whether the ISO text `time` has no time of day."""
    return len(time) <= len("YYYY-MM-DD")


def _parse_time(value: Any) -> str:
    """Validate an ISO date or time, or the number that undated events take."""
    text = str(value).strip()
    try:
        if not re.fullmatch(r"-?\d+(\.\d*)?([eE][-+]?\d{1,2})?", text) and datetime.fromisoformat(text).year > 9000:
            raise ValueError
    except ValueError:
        raise ValueError("expected a date such as 2025-09-01, or a time such as 2025-09-01T06:00") from None
    return text


def parse_length(value: Any) -> str:
    """Validate a count or a duration, and return it in lower case without spaces."""
    text = re.sub(r"\s", "", str(value).lower())
    if not re.fullmatch(r"\d{1,12}|[\d.]+[a-z]+", text) or parse_duration(text, "s") < 1:
        raise ValueError("expected a positive count, or a duration such as 6h, 7d or 4w")
    return text


Time = Annotated[str, BeforeValidator(_parse_time)]
Length = Annotated[str, BeforeValidator(parse_length)]
"""A number of slots or events, or a duration."""


class SplitSettings(Settings):
    """The keys that select and configure a splitter."""

    test_ratio: float = setting(0.1, "Fraction of the slots, at the end, in the test split.", gt=0, lt=1)
    validate_ratio: float = setting(0.1, "Fraction of the training slots, at their end, that validates.", ge=0, lt=1)
    test_start: Time | None = setting(None, "The date or time at which the test split begins, in place of test_ratio.")
    validation_start: Time | None = setting(
        None, "The date or time at which the validation split begins, in place of validate_ratio."
    )
    fold_count: int | None = setting(
        None, "Test this many consecutive folds, each with a model fitted on what precedes it.", ge=1
    )
    fold_length: Length | None = setting(
        None, "The length of a fold: a duration such as 7d, or a count. Null: an equal part of the test split."
    )
    train_length: Length | None = setting(
        None, "A sliding window: fit on only this duration or count before each fold. Null: an expanding window."
    )


class ScoreSettings(Settings):
    """The key of a task that can change after training."""

    metric_threshold: float | None = setting(None, "Score only targets above this. UCTB's tables use 0.")


class MetricSettings(Settings):
    """The key that a task shares with the models that can minimize either metric."""

    metric: Literal["rmse", "mae"] = setting("rmse", "The metric that ranks the runs, and that models minimize.")


class TaskSettings(SplitSettings, MetricSettings, ScoreSettings):
    """The keys of a task on a series."""

    MergeIndex: int = setting(1, "Aggregate this many consecutive slots into one.", ge=1)
    MergeWay: Literal["sum", "average", "max"] = setting("sum", "The aggregation of slots, and of a cell's nodes.")
    data_range: float | tuple[float, float] | tuple[str, str] | None = setting(
        None, "all, a fraction to keep from the start, [first,end] in days, or [first,last] as dates or times."
    )
    target_length: int = setting(1, "The horizon: the number of slots that one forecast covers.", ge=1)
    origin_stride: Length | None = setting(
        None, "The distance between test origins, such as 1d for one at the start of each day. Null: every slot."
    )
    split_windows: int | None = setting(
        None, "Apply the ratios to the windows of this many input slots and the horizon, not to the slots.", ge=1
    )
    remove: bool = setting(
        True, "Drop nodes that average at most 1 a day in training. Off for tables, arrays and grids."
    )
    nodes: Names | None = setting(None, "Keep only these nodes, by id or name.")
    channel: int | None = setting(None, "Keep only this channel, counted from 0.", ge=0)
    grid: str | None = setting(None, "Bin nodes by their coordinates into rows x columns of cells, such as 16x16.")

    def should_remove(self, series: TimeSeries) -> bool:
        """Return whether inactive nodes are dropped: as `remove` says if it is set, and otherwise by the format."""
        return self.remove and (not series.keeps_idle_nodes or "remove" in self.model_fields_set)

    @model_validator(mode="after")
    def _check_window_split(self) -> Self:
        for key in ("test_start", "validation_start", "fold_count", "fold_length"):
            if self.split_windows and getattr(self, key):
                raise ValueError(f"{key} cannot be combined with split_windows. Add -p split_windows:null")
        return self

    @field_validator("grid", mode="before")
    @classmethod
    def _parse_grid(cls, value: Any) -> str | None:
        if value is None:
            return None
        text = "x".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        match = re.fullmatch(r"\s*([1-9]\d{0,17})\s*[xX*\u00d7]\s*([1-9]\d{0,17})\s*", text)
        if not match:
            raise ValueError("expected rows x columns, such as 16x16")
        return "x".join(match.groups())

    @field_validator("data_range", mode="before")
    @classmethod
    def _parse_range(cls, value: Any) -> Any:
        if value is None or str(value).lower() == "all":
            return None
        items = value if isinstance(value, list | tuple) else str(value).split(",")
        if len(items) == 2 and all(re.match(r"\s*\d{4}-\d", str(item)) for item in items):
            return tuple(map(_parse_time, items))
        try:
            numbers = [float(item) for item in items]
        except TypeError, ValueError:
            numbers = []
        if len(numbers) == 1 and 0 < numbers[0] <= 1:
            return numbers[0]
        if len(numbers) == 2 and 0 <= numbers[0] < numbers[1]:
            return numbers
        raise ValueError("expected all, a fraction up to 1, two increasing day numbers such as [0,30], or two dates")


class EventTaskSettings(SplitSettings):
    """The keys of a task on events."""

    test_ratio: float = setting(0.2, "Fraction of the events, at the end, in the test split.", gt=0, lt=1)
    validate_ratio: float = setting(0.2, "Fraction of the training events, at their end, that validates.", ge=0, lt=1)
    split_by: Literal["time", "sequence"] | None = setting(
        None, "Split several sequences by time or by sequence. Null: by time if they have dates."
    )
    resolution: float | None = setting(
        None, "The step to which timestamps are rounded, in time_unit. 0: not rounded. Null: inferred.", ge=0
    )
    ties: Literal["spread", "merge", "refuse"] | None = setting(
        None, "Simultaneous events: spread (jitter within resolution), merge or refuse. Null: spread if rounded."
    )


class TrainingRangeSettings(Settings):
    """The key that limits the training data to its end."""

    train_data_length: Annotated[PositiveFloat | None, AllAsNone] = setting(
        None, "Fit on only this many days before the test split, or all."
    )


class WindowSettings(Settings):
    """The lengths of the three input windows."""

    closeness_len: int = setting(6, "Latest slots to read.", ge=0)
    period_len: int = setting(7, "Days to read at the target's time of day.", ge=0)
    trend_len: int = setting(4, "Weeks to read at the target's time of week.", ge=0)

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if not (self.closeness_len or self.period_len or self.trend_len):
            raise ValueError("closeness_len, period_len and trend_len are all 0; at least one must be above 0")
        return self


class InputSettings(WindowSettings, TrainingRangeSettings):
    """The keys of scaled windows and covariates."""

    normalize: Normalizer = setting("minmax-all", NORMALIZE)
    profile_days: PositiveInt | None = setting(
        8, "seasonal: the profile is the median of this many recent days of a type. Null: of all training days."
    )
    profile_by: Literal["kind", "weekday"] = setting(
        "kind", "seasonal: group days by day type (kind), which pools Tuesday to Thursday, or by weekday."
    )
    shared_spread: bool = setting(False, "seasonal: divide all nodes by one scale, so that small nodes stay small.")
    level_power: float = setting(
        0, "seasonal: the scale follows the slot's profile to this power. 0: constant.", ge=0, le=1
    )
    imputation: Imputation = setting("forward", IMPUTATION)
    with_holidays: bool = setting(True, "Apply holidays to the calendar features, weekdays and seasonal profile.")
    with_tpe: bool = setting(False, "Add a channel that holds each window entry's lag.")
    with_calendar: bool = setting(True, "Give the model the target's time of day and day type.")
    with_weather: bool = setting(True, "Give the model all covariates: weather and other past, known and static ones.")
