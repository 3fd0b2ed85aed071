"""The task on event sequences: tie handling, folds by time or by sequence, and forecasts of the next event."""

import hashlib
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self, override

import numpy as np

from stcli.data.events import FIT, NO_UNIT, TEST, VALIDATION, EventSequences
from stcli.errors import InputError, StcliError, format_truncated_list
from stcli.files import read_arrays, write_arrays
from stcli.tasks.base import Forecast, Task, format_data_name
from stcli.tasks.distributions import InterEventDistribution, split_into_chunks
from stcli.tasks.histories import EventHistory, EventTrainingData
from stcli.tasks.settings import EventTaskSettings
from stcli.tasks.splitters import Fold, get_validation_start, make_folds
from stcli.tasks.timelines import EventTimeline

_CANDIDATE_COUNT = 30
"""The resolution is sought among the differences of this many most frequent inter-event times."""
_MAX_TICKS = 20
_PHASE_BINS = 25

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class EventForecast(Forecast):
    """Forecasts of the time to the next event, of shape (origin,). The point forecast is the median.

    `actual` is the recorded time. The density and the hazard are evaluated at the jittered one.
    """

    kind = "events"
    _STORED_NAMES: ClassVar = {
        "origins": "origins",
        "actual": "actual",
        "values": "median",
        "log_density": "log_density",
        "cumulative_hazard": "cumulative_hazard",
        "true_log_density": "true_log_density",
        "mean": "mean",
        "mark_log_probability": "mark_log_probability",
        "marks": "marks",
        "actual_marks": "actual_marks",
        "fold_indices": "folds",
    }

    origins: np.ndarray
    cumulative_hazard: np.ndarray
    fold_indices: np.ndarray | None = None
    """Set in a stored forecast."""

    @classmethod
    @override
    def load(cls, path: Path) -> Self:
        arrays = read_arrays(path)
        arrays.setdefault("folds", np.zeros(len(arrays["origins"]), int))
        return cls(**{name: arrays[key] for name, key in cls._STORED_NAMES.items() if key in arrays})

    def save(self, path: Path) -> None:
        """Write an npz file."""
        arrays = {key: getattr(self, name) for name, key in self._STORED_NAMES.items()}
        write_arrays(path, {key: array for key, array in arrays.items() if array is not None})


@dataclass(frozen=True)
class EventTask(Task[EventTrainingData, EventForecast]):
    """Forecast the time to each event of a fold's test split from the earlier events of its sequence."""

    kind = "events"
    forecast_type = EventForecast

    events: EventSequences
    history: EventHistory
    """Its times are positive, and jittered within the resolution. Models read these, and MNLL is computed on them."""
    order: np.ndarray
    """The event indices in the order to which the folds' ranges refer."""
    folds: list[Fold]
    settings: EventTaskSettings
    """With the inferred values filled in."""
    tie_count: int

    @classmethod
    def create(
        cls, events: EventSequences, settings: EventTaskSettings, seed: int, timezone: str | None = None
    ) -> Self:
        """Infer the null settings, resolve ties and split `events`. `seed` drives the jitter."""
        split_by = settings.split_by or ("time" if events.reference_time else "sequence")
        settings = settings.model_copy(update={"split_by": split_by})
        resolution = settings.resolution
        if resolution is None:  # a model can overfit only a grid that its training data shows
            order, folds = _split_events(events, settings, timezone)
            resolution = infer_resolution(events.take(np.sort(order[: folds[0].test.start]))) or 0.0
        ties = settings.ties or ("spread" if resolution else "merge")
        settings = settings.model_copy(update={"resolution": resolution, "ties": ties})
        tie_count = int((events.inter_event_times == 0).sum())
        events, inter_event_times = resolve_ties(events, settings, seed)
        history = EventHistory.from_events(events, inter_event_times, timezone)
        task = cls(events, history, *_split_events(events, settings, timezone), settings, tie_count)
        for fold in task.folds:
            if not (len(task.select_origins(fold.train)) and len(task.select_origins(fold.test))):
                raise InputError(
                    f"{events.name} has {len(events):,} event(s) in {len(events.ids):,} sequence(s), and the split "
                    "leaves no inter-event time to fit on, or none to test."
                )
        return task

    def __len__(self) -> int:
        return len(self.events)

    def select_origins(self, targets: range) -> np.ndarray:
        """Return the origins whose next event is in a range of `order`."""
        is_target = np.zeros(len(self), bool)
        is_target[self.order[targets.start : targets.stop]] = True
        return _find_origins(self.history.inter_event_times, is_target)

    def attach_targets(self, origins: np.ndarray, **arrays: Any) -> EventForecast:
        """Return the forecast with the fields `arrays`, beside the events that follow `origins`."""
        targets = self.events.take(origins + 1)
        if targets.marks is not None:  # a density of the time alone must not pass for that of time and mark
            arrays.setdefault("mark_log_probability", np.full(len(origins), np.nan))
        arrays.setdefault("true_log_density", targets.true_log_density)
        actual = self.events.inter_event_times[origins + 1]
        return EventForecast(actual=actual, actual_marks=targets.marks, origins=origins, **arrays)

    @override
    def get_training_data(self, fold: Fold) -> EventTrainingData:
        # The training events of a sequence are consecutive, so dropping the others joins no two intervals.
        split_ids = self._get_split_ids(fold)
        history = self.history[split_ids != TEST]
        times = history.inter_event_times
        times[np.diff(self.events.sequence[split_ids != TEST], prepend=-1) != 0] = np.nan  # at a window's start
        split_ids = split_ids[split_ids != TEST]
        return EventTrainingData(
            history, _find_origins(times, split_ids == FIT), _find_origins(times, split_ids == VALIDATION)
        )

    @override
    def get_origins(self, fold: Fold) -> np.ndarray:
        return self.select_origins(fold.test)

    @override
    def get_inputs(self, fold: Fold) -> EventHistory:
        return self.history

    @override
    def make_forecast(self, prediction: Iterable[InterEventDistribution], origins: np.ndarray) -> EventForecast:
        pairs = zip(prediction, split_into_chunks(origins + 1), strict=True)
        chunks = [_evaluate_distribution(distribution, self.history[targets]) for distribution, targets in pairs]
        arrays: dict[str, Any] = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
        if nonfinite_count := int((~np.isfinite(arrays["log_density"] + arrays.get("mark_log_probability", 0))).sum()):
            raise StcliError(f"{nonfinite_count:,} of the model's {len(origins):,} log-densities are not finite.")
        return self.attach_targets(origins, **arrays)

    @override
    def save_forecasts(self, path: Path, folds: Sequence[Fold], batches: Iterable[EventForecast]) -> None:
        forecast = EventForecast.concatenate(list(batches))
        ranks = np.argsort(self.order)[forecast.origins + 1]
        replace(forecast, fold_indices=self.get_fold_indices(ranks)).save(path)

    @override
    def describe_targets(self) -> dict[str, Any]:
        counts = {"sequences": len(self.events.ids), "events": len(self)}
        return {"fingerprint": self.fingerprint, "synthetic": self.events.synthetic, **counts}

    @override
    def log_summary(self, model_name: str) -> None:
        events = self.events
        first, last = events.span
        span = f"{first} to {last}" if events.reference_time else f"{first:.12g} to {last:.12g}"
        log.info(
            f"{model_name} on {format_data_name(events.name, events.synthetic)}: {len(events):,} events in "
            f"{len(events.ids):,} sequence(s), {span}; times in {events.unit or NO_UNIT}"
        )
        if self.settings.resolution:
            log.info(f"Timestamps have resolution:{self.settings.resolution:.6g}, so each is jittered within it.")
        if self.tie_count:
            log.info(f"{self.tie_count:,} event(s) tie with the previous one; ties:{self.settings.ties}")
        split_by = self.settings.split_by if events.split_ids is None else "the files"
        suffix = f", split by {split_by}" if len(events.ids) > 1 else ""
        for label, fold in self._label_outer_folds():
            counts = [len(self.select_origins(targets)) for targets in (fold.train, fold.validation, fold.test)]
            log.info(f"Targets{label}: {counts[0]:,} train, {counts[1]:,} validation, {counts[2]:,} test{suffix}")
        self._log_marks()

    def _log_marks(self) -> None:
        marks = self.events.marks
        names = self.events.mark_names
        if marks is None or names is None:
            return
        log.info(f"Marks ({len(names):,}): {format_truncated_list(names)}")
        is_unseen = ~np.isin(marks, marks[self._get_split_ids(self.folds[0]) == FIT])
        if is_unseen.any():
            log.warning(
                f"{is_unseen.sum():,} event(s) have a mark that the train split lacks, and will get a very low "
                f"probability: {format_truncated_list(names[np.unique(marks[is_unseen])])}"
            )

    def _get_split_ids(self, fold: Fold) -> np.ndarray:
        """Return FIT, VALIDATION or TEST for each event. Events outside `fold` count as TEST."""
        split_ids = np.full(len(self), TEST, np.int8)
        split_ids[self.order[fold.train.start : fold.train.stop]] = FIT
        split_ids[self.order[fold.validation.start : fold.validation.stop]] = VALIDATION
        return split_ids

    def _compute_fingerprint(self) -> str:
        events = self.events
        digest = hashlib.sha256(repr(events.unit).encode())
        for array in (events.inter_event_times, self.history.inter_event_times, *map(self._get_split_ids, self.folds)):
            digest.update(array.data)
        if events.marks is not None:
            digest.update(b"%d marks" % self.history.mark_count + events.marks.astype(np.int32).tobytes())
        if events.magnitudes is not None:
            digest.update(b"magnitudes" + events.magnitudes.tobytes())
        if self.folds[-1].test.stop < len(self):
            digest.update(str(self.folds[-1].test.stop).encode())
        return digest.hexdigest()[:16]


def _evaluate_distribution(distribution: InterEventDistribution, targets: EventHistory) -> dict[str, Any]:
    """Return the fields of an `EventForecast` that depend on the model."""
    rows = np.arange(len(targets))
    times = targets.inter_event_times
    arrays = {
        "values": distribution.compute_quantile(0.5),
        "log_density": distribution.log_density(rows, times),
        "cumulative_hazard": distribution.cumulative_hazard(rows, times),
    }
    if targets.marks is None:
        return arrays
    if distribution.mark_log_probabilities is None:
        raise StcliError("The events have marks, but the model's distribution has no mark_log_probabilities.")
    mean = distribution.compute_mean(arrays["values"])
    return arrays | {
        "mean": mean,
        "mark_log_probability": distribution.mark_log_probabilities(rows, times)[rows, targets.marks],
        "marks": distribution.mark_log_probabilities(rows, mean).argmax(1),
    }


def _find_origins(inter_event_times: np.ndarray, is_target: np.ndarray) -> np.ndarray:
    return np.flatnonzero(is_target & ~np.isnan(inter_event_times)) - 1


def _split_events(
    events: EventSequences, settings: EventTaskSettings, timezone: str | None
) -> tuple[np.ndarray, list[Fold]]:
    """Return the order of the events and its folds. Data that comes with a split keeps it."""
    if events.split_ids is None:
        order = np.argsort(events.times, kind="stable") if settings.split_by == "time" else np.arange(len(events))
        return order, make_folds(EventTimeline(events, order, timezone), settings)
    for key in ("test_start", "validation_start", "fold_count", "fold_length", "train_length"):
        if getattr(settings, key):
            raise InputError(f"{events.name} comes with its own split, which {key} cannot change.")
    validation_start = int((events.split_ids == FIT).sum())
    test_start = int((events.split_ids != TEST).sum())
    if validation_start == test_start:
        validation_start = get_validation_start(test_start, settings)
    return np.argsort(events.split_ids, kind="stable"), [
        Fold.from_boundaries("holdout", validation_start, test_start, len(events))
    ]


def resolve_ties(events: EventSequences, settings: EventTaskSettings, seed: int) -> tuple[EventSequences, np.ndarray]:
    """Return the events that the `ties` policy keeps, and their jittered inter-event times."""
    is_tied = events.inter_event_times == 0
    if settings.ties == "merge":
        events = events.take(~is_tied)
    elif is_tied.any() and (settings.ties == "refuse" or not settings.resolution):
        first = np.flatnonzero(is_tied)[:1]
        hint = "ties:spread" if settings.resolution else "ties:spread and a resolution"
        raise InputError(
            f"{events.name} has {is_tied.sum():,} event(s) at the time of the previous one, the first at "
            f"{events.get_timestamps(first)[0]} in sequence {events.ids[events.sequence[first]][0]}.\n"
            f"Train with ties:merge, or with {hint}."
        )
    return events, jitter_timestamps(events, settings.resolution, seed)


def jitter_timestamps(events: EventSequences, resolution: float | None, seed: int) -> np.ndarray:
    """Return the inter-event times after a uniform shift of each event within `resolution`.

    On rounded times, a flexible density could lower its MNLL without bound by peaking at the multiples.
    """
    if not resolution:
        return events.inter_event_times
    times = events.times - events.times.min() + resolution * np.random.default_rng(seed).random(len(events))
    jittered = replace(events, times=times[np.lexsort((times, events.sequence))])
    return np.maximum(jittered.inter_event_times, resolution * 1e-9)  # two draws can round to one float


def infer_resolution(events: EventSequences) -> float | None:
    """Return the largest step at whose multiples the inter-event times cluster, or None. It scales with the unit."""
    times = events.inter_event_times[~np.isnan(events.inter_event_times)]
    if not times.any():
        return None
    rounding_error = 16 * np.spacing(np.abs(events.times).max())
    _, indices, counts = np.unique(np.round(times / rounding_error), return_index=True, return_counts=True)
    most_frequent = times[indices[np.argsort(-counts, kind="stable")[:_CANDIDATE_COUNT]]]
    steps = np.unique(np.diff(np.sort(most_frequent), prepend=0))
    for step in steps[steps > 2 * rounding_error][::-1]:
        if resolution := _test_resolution(step, times, most_frequent[0], rounding_error):
            return resolution
    return None


def _test_resolution(step: float, times: np.ndarray, mode: float, rounding_error: float) -> float | None:
    """Return `step`, refined, if the other `times` cluster at whole steps from `mode`."""
    offsets = np.abs(times - mode)
    tolerance = step / (2 * _PHASE_BINS)
    other_offsets = offsets[offsets > tolerance]
    if 5 * np.sum(offsets <= rounding_error) < len(times) - len(other_offsets):
        return None  # a schedule with small delays; decimal printing splits a true multiple into at most 3 values
    near_offsets = other_offsets[other_offsets < (_MAX_TICKS + 0.5) * step]
    ticks = np.round(near_offsets / step)
    is_multiple = (ticks > 0) & (np.abs(near_offsets / step - ticks) < 0.25)
    if not is_multiple.any():
        return None
    step = float(np.median(near_offsets[is_multiple] / ticks[is_multiple]))  # few decimals make the candidate inexact
    phases = np.round(near_offsets / step * _PHASE_BINS).astype(int) % _PHASE_BINS
    on_grid_count, *off_grid_counts = np.bincount(phases, minlength=_PHASE_BINS)
    short_count = np.sum((times > 0) & (times < tolerance))  # the timestamps resolve these
    min_count = max(len(near_offsets) / 4, 3 * int(max(*off_grid_counts, short_count)), min(10, len(other_offsets)))
    mode_ticks = mode / step
    is_mode_on_grid = abs(mode_ticks - round(mode_ticks)) < (1 + mode_ticks) / (2 * _PHASE_BINS)
    return step if on_grid_count >= min_count and is_mode_on_grid else None
