"""Folds, and the splitters that divide a task's slots or events into them."""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile
from typing import Any, Self

from stcli.errors import InputError
from stcli.settings import format_overrides
from stcli.tasks.settings import SplitSettings, TaskSettings
from stcli.tasks.timelines import SlotTimeline, Timeline

MIN_GROWN_ORIGINS = 7
"""A split that grows to fit the horizon gets a day of origins, and at least this many."""
_MAX_GROWN_FRACTION = 2 / 3
"""Of the slots, for the validation and the test split together."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fold:
    """Three consecutive ranges of slots, or of events in the task's order. `validation` and `test` may be empty."""

    name: str
    """Unique within a task; it names the fold's checkpoint."""
    train: range
    validation: range
    test: range
    origin_stride: int = 1
    """The number of slots between the origins of `test`."""

    @classmethod
    def from_boundaries(cls, name: str, validation_start: int, test_start: int, stop: int, start: int = 0) -> Self:
        """Make a fold that trains from index `start`."""
        return cls(name, range(start, validation_start), range(validation_start, test_start), range(test_start, stop))

    def make_validation_fold(self) -> Fold:
        """Return the fold that trains on `train` alone and tests on every origin of `validation`."""
        return Fold(f"{self.name}_validation", self.train, self.validation[:0], self.validation)


class FoldCountError(InputError):
    """`fold_count` is above `max_count`, the most folds that fit."""

    def __init__(self, message: str, max_count: int = 0) -> None:
        super().__init__(message)
        self.max_count = max_count

    @classmethod
    def create(cls, settings: SplitSettings, reason: str, max_count: int) -> Self:
        """Make the error, whose `reason` completes "does not fit"."""
        keys = format_overrides(settings.model_dump(include={"fold_count", "fold_length"}, exclude_none=True))
        hint = f"The largest that fits is fold_count:{max_count}." if max_count else "Not even one such fold fits."
        return cls(f"{keys} does not fit {reason}.\n{hint}", max_count)


def split_holdout(timeline: Timeline, settings: SplitSettings) -> list[range]:
    """Test from `test_start`, or the last `test_ratio` of the indices."""
    if settings.test_start is None:
        return [range(int((1 - settings.test_ratio) * timeline.length), timeline.length)]
    start = timeline.locate(settings.test_start, "test_start")
    if not 0 < start < timeline.length:
        raise InputError(
            f"test_start:{settings.test_start} must lie within {timeline.name}: {timeline.format_range()}."
        )
    return [range(start, timeline.length)]


def split_windows(timeline: Timeline, settings: TaskSettings) -> list[range]:
    """Test the windows that remain after rounding the numbers of train and of validation windows."""
    return [range(sum(_count_windows(timeline, settings)), timeline.length)]


def split_evenly(timeline: Timeline, settings: SplitSettings) -> list[range]:
    """Divide the test split into `fold_count` folds of equal length, up to rounding."""
    (test,) = split_holdout(timeline, settings)
    fold_count = settings.fold_count or 1
    first = _align_down(timeline, test.start + timeline.alignment - 1)
    unit_count = (test.stop - first) // timeline.alignment
    horizon = timeline.horizon if isinstance(timeline, SlotTimeline) else 1
    max_count = max(0, unit_count) // -(-horizon // timeline.alignment)
    if fold_count > max_count:
        raise FoldCountError.create(settings, f"the {len(test):,} test {timeline.item_name}", max_count)
    starts = (first + index * unit_count // fold_count * timeline.alignment for index in range(fold_count + 1))
    return [range(*pair) for pair in pairwise(starts)]


def split_rolling(timeline: Timeline, settings: SplitSettings) -> list[range]:
    """Test consecutive folds of `fold_length`: from `test_start`, or else up to the end of the data."""
    (test,) = split_holdout(timeline, settings)
    length = str(settings.fold_length)
    counts = range(1, 1 + min(settings.fold_count or timeline.length, timeline.length))
    if settings.test_start:
        stops = (timeline.shift(settings.test_start, length, index, "fold_length") for index in counts)
        boundaries = [test.start, *takewhile(lambda stop: stop <= timeline.length, stops)]
    else:
        end = _align_down(timeline, timeline.length)
        starts = (timeline.shift(end, length, -index, "fold_length") for index in counts)
        boundaries = [end, *takewhile(lambda start: _leaves_train_split(timeline, settings, start), starts)]
    folds = [range(*pair) for pair in pairwise(sorted(boundaries))]
    if len(folds) < (settings.fold_count or 1):
        raise FoldCountError.create(settings, f"{timeline.name}, which spans {timeline.format_range()}", len(folds))
    if settings.fold_count:
        return folds
    return [fold for fold in folds if fold.start >= test.start] or folds[-1:]


SPLITTERS: dict[str, Callable[[Timeline, Any], list[range]]] = {
    "test_ratio": split_holdout,
    "split_windows": split_windows,
    "fold_count": split_evenly,
    "fold_length": split_rolling,
}
"""Each returns the test ranges in order of time. The last one whose key is not null applies."""


def make_folds(timeline: Timeline, settings: SplitSettings, default_keys: Collection[str] = ()) -> list[Fold]:
    """Split `timeline` as `settings` say. The ratios in `default_keys` grow if the horizon does not fit."""
    splitter = next(SPLITTERS[key] for key in reversed(SPLITTERS) if getattr(settings, key, None) is not None)
    tests = splitter(timeline, settings)
    if splitter is split_holdout and settings.test_start is None and "test_ratio" in default_keys:
        tests = [_grow_split(timeline, "test", tests[0], min_origin_count=timeline.alignment)]
    folds = []
    for index, test in enumerate(tests):
        start = 0
        if settings.train_length:
            start = max(0, timeline.shift(test.start, settings.train_length, -1, "train_length"))
        validation = range(_get_validation_start(timeline, settings, start, test.start, tests[0].start), test.start)
        if settings.validation_start is None and "validate_ratio" in default_keys:
            validation = _grow_split(timeline, "validation", validation, 2, range(start, test.stop), is_quiet=index > 0)
        name = f"fold_{index + 1}" if len(tests) > 1 else "holdout"
        fold = Fold.from_boundaries(name, validation.start, test.start, test.stop, start)
        folds.append(replace(fold, origin_stride=timeline.stride) if isinstance(timeline, SlotTimeline) else fold)
    return folds


def get_validation_start(test_start: int, settings: SplitSettings, start: int = 0) -> int:
    """Return the index at which the last `validate_ratio` of the indices from `start` to `test_start` begins."""
    return start + int((1 - settings.validate_ratio) * (test_start - start))


def _get_validation_start(timeline: Timeline, settings: Any, start: int, test_start: int, first_test_start: int) -> int:
    """Return where a fold's validation split begins. `validation_start` sets its length for every fold."""
    if getattr(settings, "split_windows", None):
        return max(start, _count_windows(timeline, settings)[0])
    if settings.validation_start is None:
        return get_validation_start(test_start, settings, start)
    length = first_test_start - timeline.locate(settings.validation_start, "validation_start")
    if not 0 <= length < test_start - start:
        raise InputError(
            f"validation_start:{settings.validation_start} must lie after the start of the training data, and not "
            f"after that of the test split. {timeline.name} spans {timeline.format_range()}."
        )
    return test_start - length


def _count_windows(timeline: Timeline, settings: TaskSettings) -> tuple[int, int]:
    """Return the first validation origin, and the number of validation windows."""
    input_length = settings.split_windows or 0
    window_count = timeline.length - input_length - settings.target_length + 1
    if window_count < 1:
        raise InputError(f"{timeline.name} is too short for split_windows:{input_length} and the horizon.")
    training_count = (1 - settings.test_ratio) * window_count
    return input_length + round(training_count * (1 - settings.validate_ratio)), round(
        training_count * settings.validate_ratio
    )


def _align_down(timeline: Timeline, index: int) -> int:
    return index - (index - timeline.phase) % timeline.alignment


def _leaves_train_split(timeline: Timeline, settings: SplitSettings, test_start: int) -> bool:
    return get_validation_start(test_start, settings) >= timeline.min_train_length


def _grow_split(
    timeline: Timeline,
    name: str,
    split: range,
    min_origin_count: int,
    fold: range | None = None,
    is_quiet: bool = False,
) -> range:
    """Move the start of a split that has under `min_origin_count` origins, if enough of `fold` remains to fit on."""
    if not isinstance(timeline, SlotTimeline) or len(split) - timeline.horizon + 1 >= min_origin_count:
        return split
    fold = fold or range(timeline.length)
    start = split.stop - timeline.horizon + 1 - max(timeline.clock.slots_per_day, MIN_GROWN_ORIGINS)
    if fold.stop - start > _MAX_GROWN_FRACTION * len(fold):
        return split
    if not is_quiet:
        log.info(f"The {name} split grows to {split.stop - start:,} slots, to fit target_length:{timeline.horizon}.")
    return range(start, split.stop)
