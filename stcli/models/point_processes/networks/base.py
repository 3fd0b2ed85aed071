"""The interface of a network over whole sequences, and its two forms: a head in closed form, or intensities."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, override

import numpy as np

from stcli.models.neural import backend
from stcli.models.neural.backend import Tensor, keras, ops
from stcli.models.neural.layers.basic import Linear
from stcli.models.point_processes.heads import Head
from stcli.models.point_processes.inference import make_head_distribution, make_tabulated_distribution
from stcli.models.point_processes.segments import EventInputs, EventScaler
from stcli.tasks.distributions import InterEventDistribution

_MIN_INTENSITY = 1e-7
"""Added to each mark's intensity, which float32 can round to 0."""
_VALIDATION_POINT_FACTOR = 2


class SequenceNetwork(keras.Model):
    """An encoder of events, and the distribution of the next event given its output. Times are in mean units."""

    state_size = 0
    """0 unless the network is recurrent."""

    def __init__(self, settings: Any, scaler: EventScaler) -> None:
        super().__init__()
        self.settings = settings
        self.scaler = scaler
        self.mark_count = max(scaler.mark_count, 1)
        self._create_layers()
        self.built = True

    def make_initial_state(self, batch_size: int) -> Tensor:
        """Return the (batch, state) before the first event."""
        return ops.zeros((batch_size, self.state_size))

    def encode(self, events: EventInputs, state: Tensor, training: bool) -> tuple[Tensor, Tensor]:
        """Continue from the (batch, state) `state`. Return the (time, batch, ...) output and state after each event."""
        raise NotImplementedError

    def compute_log_likelihood(self, outputs: Tensor, times: Tensor, marks: Tensor, training: bool) -> Tensor:
        """Compute the (row, 1) log density of the next events, given their (row, 1) times and one-hot marks."""
        raise NotImplementedError

    def make_predictor(self) -> Callable[[np.ndarray], InterEventDistribution]:
        """Return a function from (row, output) to the next events' distribution, under the current weights."""
        raise NotImplementedError

    def _create_layers(self) -> None:
        raise NotImplementedError

    def _make_embedding(self, width: int) -> Tensor:
        return self.add_weight((self.mark_count, width), keras.initializers.RandomNormal(stddev=1))


class HeadNetwork(SequenceNetwork):
    """A network whose likelihood is that of a `Head`, in closed form."""

    head_type: ClassVar[type[Head]]

    def __init__(self, settings: Any, scaler: EventScaler) -> None:
        super().__init__(settings, scaler)
        self.head = self._make_head("float32")

    @override
    def compute_log_likelihood(self, outputs: Tensor, times: Tensor, marks: Tensor, training: bool) -> Tensor:
        return self.head.log_likelihood(self.head.compute_parameters(outputs), times, marks)

    @override
    @backend.enable_float64()
    def make_predictor(self) -> Callable[[np.ndarray], InterEventDistribution]:
        head = self._make_head("float64")
        head.set_weights(self.head.get_weights())
        return partial(make_head_distribution, head)

    def _make_head(self, dtype: str) -> Head:
        return self.head_type(self.settings, self.scaler.times, dtype, self.scaler.mark_count)


class IntensityNetwork(SequenceNetwork):
    """A network that gives each mark's intensity at any time after an event, and whose integral is numerical."""

    def __init__(self, settings: Any, scaler: EventScaler) -> None:
        super().__init__(settings, scaler)
        self.seed_generator = keras.random.SeedGenerator()

    def compute_intensities(self, outputs: Tensor, times: Tensor, training: bool) -> Tensor:
        """Map (row, output) and the (row, point) times since the event to (row, point, mark)."""
        raise NotImplementedError

    def compute_log_likelihood(self, outputs: Tensor, times: Tensor, marks: Tensor, training: bool) -> Tensor:
        """Integrate on equal strata of the interval.

        Training takes a random point in each, since a network can exploit fixed ones. Validation takes midpoints.
        """
        count = self.settings.integral_points * (1 if training else _VALIDATION_POINT_FACTOR)
        offsets = keras.random.uniform(times.shape, seed=self.seed_generator) if training else 0.5
        points = times * (ops.arange(count, dtype="float32") + offsets) / count
        intensities = self._compute_positive_intensities(outputs, ops.concatenate([points, times], 1), training)
        before, at_event = ops.split(intensities, [count], axis=1)
        integral = times / count * ops.sum(ops.reshape(before, (times.shape[0], -1)), 1, keepdims=True)
        return ops.log(ops.sum(ops.squeeze(at_event, 1) * marks, 1, keepdims=True)) - integral

    @override
    def make_predictor(self) -> Callable[[np.ndarray], InterEventDistribution]:
        function = partial(self._compute_positive_intensities, training=False)
        scaler = self.scaler
        return partial(make_tabulated_distribution, function, scaler=scaler.times, is_marked=scaler.mark_count > 0)

    def _compute_positive_intensities(self, outputs: Tensor, times: Tensor, training: bool) -> Tensor:
        return self.compute_intensities(outputs, times, training) + _MIN_INTENSITY


class ScaledSoftplus(keras.layers.Layer):
    """The function ln(1 + exp(β x)) / β, with a trained β for each mark."""

    def __init__(self, mark_count: int) -> None:
        super().__init__()
        self.log_sharpness = self.add_weight((mark_count,), "zeros")
        self.built = True

    def call(self, x: Tensor) -> Tensor:
        """Apply it along the last axis."""
        return ops.softplus(x * ops.exp(self.log_sharpness)) * ops.exp(-self.log_sharpness)


def make_linear(input_size: int, units: int, **options: Any) -> Linear:
    """Make a dense layer with its weights."""
    layer = Linear(units, **options)
    layer.build((None, input_size))
    return layer


def apply_rnn(layer: keras.layers.RNN, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    """Return the result of `encode` for a Keras layer whose output is its state."""
    states = ops.swapaxes(layer(ops.swapaxes(inputs, 0, 1), initial_state=state), 0, 1)
    return states, states
