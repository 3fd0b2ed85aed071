"""The splits and the tie handling of an event task."""

from dataclasses import replace

import numpy as np
import pytest

from stcli.errors import InputError
from stcli.tasks.events import EventTask
from stcli.tasks.settings import EventTaskSettings
from tests.samples import make_arrival_times, make_events


def make_task(events, **settings):
    return EventTask.create(events, EventTaskSettings(**settings), seed=0)


def list_targets(task):
    """List the indices of the target events in the train, validation and test splits."""
    (fold,) = task.folds
    return [(task.select_origins(split) + 1).tolist() for split in (fold.train, fold.validation, fold.test)]


def make_interleaved_events():
    """Return five sequences of three events that overlap in time."""
    return make_events(*np.reshape(np.arange(15.0) ** 1.1, (3, 5)).T)


def test_split_of_one_sequence_is_by_time():
    assert list_targets(make_task(make_events(make_arrival_times(10)))) == [[1, 2, 3, 4, 5], [6, 7], [8, 9]]


def test_split_of_undated_sequences_is_by_sequence():
    assert list_targets(make_task(make_interleaved_events())) == [[1, 2, 4, 5, 7, 8], [10, 11], [13, 14]]


def test_split_of_dated_sequences_is_by_time():
    events = replace(make_interleaved_events(), reference_time="2024-01-01", unit="days")
    task = make_task(events)
    assert list_targets(task) == [[1, 4, 7, 10], [2, 5, 13], [8, 11, 14]]
    training = task.get_training_data(task.folds[0])
    validation_times = training.history.inter_event_times[training.validation_origins + 1]
    assert validation_times.tolist() == events.inter_event_times[[2, 5, 13]].tolist()
    assert len(training.history.inter_event_times) == 12


@pytest.mark.parametrize(
    ("split_ids", "expected"),
    [([0, 1, 2], [[1, 2, 3, 4], [6, 7, 8, 9], [11]]), ([0, 0, 2], [[1, 2, 3, 4, 6, 7], [8, 9], [11]])],
    ids=["with validation", "without validation"],
)
def test_predefined_split_is_kept_and_completed(split_ids, expected):
    events = make_events(make_arrival_times(5), make_arrival_times(5, 1), make_arrival_times(2, 2))
    assert list_targets(make_task(replace(events, split_ids=np.repeat(split_ids, [5, 5, 2])))) == expected


def test_ties_on_rounded_times_are_counted_and_jittered():
    task = make_task(make_events([0, 1, 1, 1, 2.5]))
    assert (task.tie_count, task.settings.ties, task.settings.resolution) == (2, "spread", 1)
    assert (task.history.inter_event_times[1:] > 0).all()
    assert np.abs(task.history.inter_event_times[1:] - [1, 0, 0, 1.5]).max() < 1


def test_resolution_is_inferred_without_test_split():
    times = np.floor(make_arrival_times(500) * 3)
    times[400:] *= 1000
    assert make_task(make_events(times)).settings.resolution == 1


def test_ties_without_resolution_are_merged():
    events = make_events(np.repeat(make_arrival_times(50), 2))
    task = make_task(events)
    assert (task.tie_count, task.settings.ties, len(task.events)) == (50, "merge", 50)
    with pytest.raises(InputError, match="resolution"):
        make_task(events, ties="spread")
    assert len(make_task(events, resolution=0.01).events) == 100


def test_optional_choice_is_case_insensitive():
    settings = EventTaskSettings(ties="Merge", split_by=None)
    assert (settings.ties, settings.split_by) == ("merge", None)


def test_ties_merge_still_jitters_remaining_events():
    task = make_task(make_events(np.floor(make_arrival_times(500))), ties="merge")
    assert len(np.unique(task.history.inter_event_times[1:])) == len(task.events) - 1 < 400


def test_ties_refuse_raises_with_count_and_first_tie():
    with pytest.raises(InputError, match=r"2 event.* 1\.0 in sequence 1"):
        make_task(make_events([0, 1, 1, 1, 2.5]), ties="refuse")


@pytest.mark.parametrize("times", [[1], [1, 2], [3, 3, 3, 3, 3]])
def test_create_with_too_few_events_raises(times):
    with pytest.raises(InputError, match="no inter-event time"):
        make_task(make_events(times))
