"""The simulation state of a recurrent network, in which an event costs one step instead of a pass over a segment."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from stcli.models.neural.backend import Tensor, ops
from stcli.models.point_processes.inference import apply_to_rows
from stcli.models.point_processes.networks.base import SequenceNetwork
from stcli.models.point_processes.segments import EventInputs
from stcli.tasks.distributions import InterEventDistribution
from stcli.tasks.histories import EventHistory


@dataclass(frozen=True)
class RecurrentState:
    """A `SimulationState` that follows both segments that hold a path's latest event, and so equals `predict`."""

    network: SequenceNetwork
    predictor: Callable[[np.ndarray], InterEventDistribution]
    history: EventHistory
    """The recorded events."""
    generator: np.random.Generator
    """Samples magnitudes, which no model forecasts."""
    recorded_ranges: np.ndarray
    """(path, 2): the first and the last index in `history` of each path's sequence."""
    positions: np.ndarray
    """(path,): the index of the latest event within its sequence."""
    week_times: np.ndarray | None
    """(path,): of the latest event."""
    outputs: np.ndarray
    """(path, output): of the earlier segment."""
    states: np.ndarray
    """(2, path, state): of the earlier and of the later segment."""

    def get_distribution(self) -> InterEventDistribution:
        """Return the distribution of the next event, with a row for each path."""
        return self.predictor(self.outputs)

    def advance(self, rows: np.ndarray, inter_event_times: np.ndarray, marks: np.ndarray | None) -> Self:
        """Append an event to each of `rows`. Its magnitude is that of a random recorded event of its sequence."""
        network = self.network
        ranges = self.recorded_ranges[rows]
        week_times = None
        if self.week_times is not None and self.history.days_per_unit:
            week_times = (self.week_times[rows] + inter_event_times * self.history.days_per_unit) % 7
        sampled = self.history[self.generator.integers(ranges[:, 0], ranges[:, 1], endpoint=True)]
        events = replace(sampled, inter_event_times=inter_event_times, marks=marks, week_times=week_times)

        positions = self.positions[rows] + 1
        states = self.states[:, rows]
        starts_segment = positions % (network.settings.segment_length // 2) == 0
        states[0, starts_segment] = states[1, starts_segment]
        states[1, starts_segment] = ops.convert_to_numpy(network.make_initial_state(1))

        def step(state: Tensor, *arrays: Tensor) -> Tensor:
            inputs = EventInputs(*(ops.expand_dims(array, 0) for array in arrays))
            return ops.concatenate(list(network.encode(inputs, state, False)), -1)[0]

        inputs = (np.concatenate([array, array]) for array in network.scaler.transform(events))
        results = apply_to_rows(step, np.concatenate(states), *inputs).reshape(2, len(rows), -1)
        outputs, states = np.split(results, [self.outputs.shape[1]], axis=2)
        return replace(
            self, recorded_ranges=ranges, positions=positions, week_times=week_times, outputs=outputs[0], states=states
        )
