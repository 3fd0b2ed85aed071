"""The output heads of the neural point processes, and the scaling of their inter-event times.

The hazard heads are from Omi, Ueda and Aihara (2019), "Fully Neural Network based Model for General Temporal Point
Processes". LogNormMix is from Shchur, Biloš and Günnemann (2020), "Intensity-Free Learning of Temporal Point
Processes".
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self, override

import numpy as np

from stcli.models.neural.backend import Tensor, keras, ops

_MIN_STD = 0.01
"""Equal inter-event times have a standard deviation of 0."""
_TRANSFORMS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "log": np.log,
    "soft": lambda times: np.log1p(times / 4),  # nearly linear, since rates are sums of times, but without outliers
    "raw": np.asarray,
}
_TIME_SHIFT = 1e-6
"""NeuralHazard adds this fraction of the geometric mean time before the logarithm, so that G(0) exists."""
_MIN_TRAINING_HAZARD = 1e-10
"""Added to NeuralHazard's published hazard, which float32 can round to 0. Scores are computed without it."""
_LOG_SCALE_BOUNDS = (-5, 3)


@dataclass(frozen=True)
class InterEventScaler:
    """The statistics of the training inter-event times. Scaling by the mean makes a fit independent of the unit."""

    mean: float
    maximum: float
    """In units of `mean`."""
    moments: dict[str, tuple[float, float]]
    """The mean and standard deviation of each transform of the times, which are in units of `mean`."""

    @classmethod
    def fit(cls, inter_event_times: np.ndarray) -> Self:
        """Compute the statistics of `inter_event_times`."""
        scaled = inter_event_times / inter_event_times.mean()
        transformed = {name: transform(scaled) for name, transform in _TRANSFORMS.items()}
        moments = {name: (float(x.mean()), max(float(x.std()), _MIN_STD)) for name, x in transformed.items()}
        return cls(float(inter_event_times.mean()), float(scaled.max()), moments)

    @property
    def geometric_mean(self) -> float:
        """In units of `mean`."""
        return math.exp(self.moments["log"][0])

    def compute_features(self, inter_event_times: np.ndarray, gap_inputs: str) -> np.ndarray:
        """Compute (event, feature): the standardized transforms, and a 1. All are 0 for a sequence's first event."""
        features = []
        for name in ("log", "soft") if gap_inputs == "both" else (gap_inputs,):
            mean, std = self.moments[name]
            features.append((_TRANSFORMS[name](inter_event_times / self.mean) - mean) / std)
        return np.nan_to_num(np.stack([*features, ~np.isnan(inter_event_times)], axis=-1)).astype(np.float32)


class Head(keras.Model):
    """The distribution of the next event. A head trains in float32, and forecasts in float64."""

    def __init__(self, settings: Any, scaler: InterEventScaler, dtype: str, mark_count: int = 0) -> None:
        super().__init__(dtype=dtype)
        self.settings = settings
        self.scaler = scaler
        self.mark_count = mark_count
        self.is_training_copy = dtype == "float32"
        self._create_layers()
        self.built = True

    def compute_parameters(self, state: Tensor) -> Tensor:
        """Map the encoder's state to (batch, parameter): all that is independent of the time, for reuse."""
        raise NotImplementedError

    def log_density(self, parameters: Tensor, time: Tensor) -> Tensor:
        """Compute the (batch, 1) log density at the (batch, 1) `time`, which is in units of `scaler.mean`."""
        raise NotImplementedError

    def cumulative_hazard(self, parameters: Tensor, time: Tensor) -> Tensor:
        """Compute the (batch, 1) cumulative hazard at `time`."""
        raise NotImplementedError

    def mark_log_probabilities(self, parameters: Tensor, time: Tensor) -> Tensor:
        """Compute the (batch, mark) log probabilities, given `time`. A head without marks need not."""
        raise NotImplementedError

    def log_likelihood(self, parameters: Tensor, time: Tensor, marks: Tensor) -> Tensor:
        """Compute the (batch, 1) joint log density of `time` and the one-hot `marks`."""
        log_density = self.log_density(parameters, time)
        if not self.mark_count:
            return log_density
        return log_density + ops.sum(self.mark_log_probabilities(parameters, time) * marks, 1, keepdims=True)

    def _create_layers(self) -> None:
        raise NotImplementedError

    def _make_dense(self, input_size: int, units: int, **options: Any) -> keras.layers.Dense:
        layer = keras.layers.Dense(units, dtype=self.dtype, **options)
        layer.build((None, input_size))
        return layer


class ConstantHazard(Head):
    """The hazard φ = exp(v)."""

    def _create_layers(self) -> None:
        self.log_rate = self._make_dense(self.settings.size_rnn, 1)

    @override
    def compute_parameters(self, state: Tensor) -> Tensor:
        return self.log_rate(state)

    @override
    def log_density(self, parameters: Tensor, time: Tensor) -> Tensor:
        return parameters - self.cumulative_hazard(parameters, time)

    @override
    def cumulative_hazard(self, parameters: Tensor, time: Tensor) -> Tensor:
        return ops.exp(parameters) * time


class ExponentialHazard(ConstantHazard):
    """The hazard φ = exp(v - aτ), whose distribution is defective for a > 0.

    The proper form is equal up to the maximum training time. From there it is constant, and at least 1 / that time.
    """

    def _create_layers(self) -> None:
        super()._create_layers()
        self.decay = self.add_weight((), "ones")
        self.tail_start = self.scaler.maximum * 1.001 if self.settings.density == "proper" else math.inf

    @override
    def log_density(self, parameters: Tensor, time: Tensor) -> Tensor:
        is_tail = time > self.tail_start
        log_hazard = ops.where(is_tail, self._compute_log_tail(parameters, time), parameters - self.decay * time)
        return log_hazard - self.cumulative_hazard(parameters, time)

    @override
    def cumulative_hazard(self, parameters: Tensor, time: Tensor) -> Tensor:
        clipped_time = ops.minimum(time, self.tail_start)
        exponent = self.decay * clipped_time
        magnitude = ops.maximum(ops.abs(exponent), 1e-6)
        # The logarithm of the mean of exp(-a t) up to the time, in a form that neither overflows nor divides 0 by 0.
        exact = ops.relu(-exponent) + ops.log(-ops.expm1(-magnitude) / magnitude)
        log_mean_decay = ops.where(magnitude > 1e-6, exact, -exponent / 2)
        before_tail = self._compute_safe_exp(parameters + log_mean_decay) * clipped_time
        return before_tail + self._compute_safe_exp(self._compute_log_tail(parameters, time)) * (time - clipped_time)

    def _compute_safe_exp(self, x: Tensor) -> Tensor:
        """Extend exp linearly above a limit: in training, one long time under a rising hazard would overflow."""
        limit = 8 if self.is_training_copy else 300
        return ops.exp(ops.minimum(x, limit)) * (1 + ops.relu(x - limit))

    def _compute_log_tail(self, parameters: Tensor, time: Tensor) -> Tensor:
        return ops.maximum(parameters - self.decay * ops.minimum(time, self.tail_start), -math.log(self.scaler.maximum))


class PiecewiseHazard(Head):
    """A hazard that is constant on equal bins up to the maximum training time. The last bin is unbounded."""

    def _create_layers(self) -> None:
        bin_count = self.settings.size_div
        self.rates = self._make_dense(self.settings.size_rnn, bin_count, activation="softplus")
        edges = np.append(np.arange(bin_count) * 1.001 * self.scaler.maximum / bin_count, np.inf).astype(self.dtype)
        self.bin_starts = edges[:-1]
        self.bin_ends = edges[1:]

    @override
    def compute_parameters(self, state: Tensor) -> Tensor:
        return self.rates(state)

    @override
    def log_density(self, parameters: Tensor, time: Tensor) -> Tensor:
        is_in_bin = ops.logical_and(ops.greater_equal(time, self.bin_starts), ops.less(time, self.bin_ends))
        hazard = ops.sum(ops.where(is_in_bin, parameters, 0.0), 1, keepdims=True)
        return ops.log(hazard) - self.cumulative_hazard(parameters, time)

    @override
    def cumulative_hazard(self, parameters: Tensor, time: Tensor) -> Tensor:
        durations = ops.relu(ops.subtract(ops.minimum(time, self.bin_ends), self.bin_starts))
        return ops.sum(parameters * durations, 1, keepdims=True)


class NeuralHazard(Head):
    """A cumulative hazard H from a network G that has no negative weight on the path of the time τ.

    As published, H = G, which is bounded and positive at 0. The proper form is H(τ) = G(τ) - G(0) + rate · τ.
    """

    def _create_layers(self) -> None:
        settings = self.settings
        width = settings.size_nn
        monotone = {"kernel_initializer": _sample_absolute_glorot, "kernel_constraint": keras.constraints.NonNeg()}
        self.is_proper = settings.density == "proper"
        self.state_projection = self._make_dense(settings.size_rnn, width)
        self.time_projection = self._make_dense(1, width, use_bias=False, **monotone)
        self.hidden_layers = [self._make_dense(width, width, **monotone) for _ in range(settings.size_layer - 1)]
        self.output_layer = self._make_dense(width, 1, **monotone)
        if self.is_proper:
            initializer = keras.initializers.Constant(-2)
            self.rate = self._make_dense(settings.size_rnn, 1, activation="softplus", bias_initializer=initializer)

    def compute_parameters(self, state: Tensor) -> Tensor:
        """Concatenate the first layer's bias, the rate and G(0)."""
        bias = self.state_projection(state)
        zero = ops.zeros_like(state[:, :1])
        if self.is_proper:
            return ops.concatenate([bias, self.rate(state), self._apply_network(bias, zero)[0]], axis=1)
        return ops.concatenate([bias, zero + (_MIN_TRAINING_HAZARD if self.is_training_copy else 0), zero], axis=1)

    @override
    def log_density(self, parameters: Tensor, time: Tensor) -> Tensor:
        bias, rate, value_at_zero = ops.split(parameters, [self.settings.size_nn, self.settings.size_nn + 1], axis=1)
        value, slope = self._apply_network(bias, time, with_slope=True)
        return ops.log(slope + rate) - (value - value_at_zero + rate * time)

    @override
    def cumulative_hazard(self, parameters: Tensor, time: Tensor) -> Tensor:
        bias, rate, value_at_zero = ops.split(parameters, [self.settings.size_nn, self.settings.size_nn + 1], axis=1)
        return self._apply_network(bias, time)[0] - value_at_zero + rate * time

    def _apply_network(self, bias: Tensor, time: Tensor, with_slope: bool = False) -> tuple[Tensor, Tensor]:
        """Compute G and its derivative by `time`, in forward mode, which avoids a nested gradient."""
        mean, std = self.scaler.moments["log"]
        shifted = time + _TIME_SHIFT * math.exp(mean) * self.is_proper
        hidden = ops.tanh(bias + (ops.log(shifted) - mean) / std * self.time_projection.kernel)
        slope = (1 - hidden * hidden) * self.time_projection.kernel if with_slope else None
        for layer in self.hidden_layers:
            hidden = ops.tanh(layer(hidden))
            slope = (1 - hidden * hidden) * (slope @ layer.kernel) if with_slope else None
        output = self.output_layer(hidden)
        slope = ops.sigmoid(output) * (slope @ self.output_layer.kernel) / (std * shifted) if with_slope else None
        return ops.softplus(output), slope


def _sample_absolute_glorot(shape: Any, dtype: str) -> Tensor:
    return ops.abs(keras.initializers.GlorotUniform()(shape, dtype))


class LogNormMix(Head):
    """A mixture of log-normal distributions. Given the state, the mark is independent of the time."""

    def _create_layers(self) -> None:
        self.mixture = self._make_dense(self.settings.size_rnn, 3 * self.settings.components)
        if self.mark_count:
            self.mark_projection = self._make_dense(self.settings.size_rnn, self.mark_count)

    def compute_parameters(self, state: Tensor) -> Tensor:
        """Concatenate the locations and log scales of ln(time), the log weights, and the marks' log probabilities."""
        location, log_scale, logits = ops.split(self.mixture(state), 3, axis=1)
        log_scale = log_scale + ops.stop_gradient(ops.clip(log_scale, *_LOG_SCALE_BOUNDS) - log_scale)
        mean, std = self.scaler.moments["log"]
        marks = [ops.log_softmax(self.mark_projection(state))] if self.mark_count else []
        return ops.concatenate([mean + std * location, log_scale + math.log(std), ops.log_softmax(logits), *marks], 1)

    @override
    def log_density(self, parameters: Tensor, time: Tensor) -> Tensor:
        location, log_scale, log_weight, _ = self._split_parameters(parameters)
        terms = log_weight - log_scale - ops.square((ops.log(time) - location) * ops.exp(-log_scale)) / 2
        return ops.logsumexp(terms, 1, keepdims=True) - math.log(2 * math.pi) / 2 - ops.log(time)

    @override
    def cumulative_hazard(self, parameters: Tensor, time: Tensor) -> Tensor:
        location, log_scale, log_weight, _ = self._split_parameters(parameters)
        survival = ops.erfc((ops.log(time) - location) * ops.exp(-log_scale) / math.sqrt(2)) / 2
        return -ops.log(ops.sum(ops.exp(log_weight) * survival, 1, keepdims=True))

    @override
    def mark_log_probabilities(self, parameters: Tensor, time: Tensor) -> Tensor:
        return self._split_parameters(parameters)[3]

    def _split_parameters(self, parameters: Tensor) -> list[Tensor]:
        count = self.settings.components
        return ops.split(parameters, [count, 2 * count, 3 * count], axis=1)
