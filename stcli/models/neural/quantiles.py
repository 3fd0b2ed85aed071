"""The head that turns any series network into a quantile forecaster, and the pinball loss that trains it."""

from collections.abc import Iterable, Sequence
from statistics import NormalDist

import numpy as np

from stcli.limits import BYTES_PER_VALUE
from stcli.models.neural.backend import Tensor, keras, ops
from stcli.models.neural.layers.basic import make_built_linear, project_features
from stcli.models.neural.network import TIME_FEATURE_COUNT, Batch, Context, encode_target_times

HIDDEN_UNITS = 32
STATISTICS_SLOTS = 2000
"""The number of latest training slots that give each node's center and scale."""
_MIN_RELATIVE_SCALE = 0.01
"""The lower bound of a node's scale, as a fraction of the mean of all nodes."""
_MAX_LOG_FACTOR = 10


def compute_pinball_losses(error: Tensor, levels: Sequence[float]) -> Tensor:
    """Compute twice the pinball loss of (..., level) forecast minus target, which is `abs(error)` at level 0.5."""
    slopes = 1 - 2 * np.array(levels, np.float32)
    return abs(error) + error * (slopes if isinstance(error, np.ndarray) else ops.convert_to_tensor(slopes))


def compute_mean_pinball_loss(
    batches: Iterable[tuple[np.ndarray, np.ndarray]], levels: Sequence[float]
) -> float | None:
    """Average `compute_pinball_losses` over pairs of quantiles and actual values. None if all of those are missing."""
    total = 0.0
    count = 0
    for quantiles, actual in batches:
        losses = compute_pinball_losses((quantiles - actual[..., None])[~np.isnan(actual)], levels)
        total += float(losses.sum(dtype=np.float64))
        count += losses.size
    return total / count if count else None


class QuantileNetwork(keras.Model):
    """A network whose forecast is the median, and a small head that gives the gaps between adjacent quantiles.

    The gaps are positive, so quantiles never cross. They depend on the node, the step, the target's time, the median
    and the latest volatility. The head passes no gradient to the network, which its own loss trains for the median.
    """

    def __init__(self, network: keras.Model, context: Context, levels: Sequence[float]) -> None:
        super().__init__(dtype="float32")
        self.jit_compile = network.jit_compile
        self.network = network
        self.head = _GapHead(context, levels)
        self.built = True

    def call(self, batch: Batch, training: bool = False) -> Tensor:
        """Forecast (batch, step, node, channel, level) scaled quantiles."""
        median = self.network(batch, training=training)
        step_count = median.shape[1]
        if step_count < self.head.context.horizon:  # the network trains on its first steps, and the head on all
            rollout = self.network(batch._replace(lesson=None), training=False)
            median = ops.concatenate([median, ops.stop_gradient(rollout[:, step_count:])], axis=1)
        constant_median = ops.stop_gradient(median)
        quantiles = constant_median[..., None] + self.head(batch, constant_median)
        return ops.where(self.head.is_median, median[..., None], quantiles)


class _GapHead(keras.layers.Layer):
    """Gives each quantile's offset from the median. Initially they are those of a normal distribution."""

    def __init__(self, context: Context, levels: Sequence[float]) -> None:
        super().__init__(dtype="float32", autocast=False)
        self.context = context
        self.is_median = np.equal(levels, 0.5)
        gaps = np.diff([NormalDist().inv_cdf(level) for level in levels])
        is_below = np.arange(len(gaps))[:, None] < np.arange(len(levels))
        # Row i adds gap i to each level above it, or subtracts it from each level below it.
        self.gaps_to_offsets = (gaps[:, None] * (1.0 * is_below - is_below[:, self.is_median])).astype(np.float32)
        node_shape = (context.nodes, context.channels)
        self.center = self.add_weight(node_shape, "zeros", trainable=False, name="center")
        self.scale = self.add_weight(node_shape, "ones", trainable=False, name="scale")
        self.node_table = self.add_weight((context.nodes, HIDDEN_UNITS), "random_normal", name="nodes")
        self.step_table = self.add_weight((context.horizon, 1, HIDDEN_UNITS), "random_normal", name="steps")
        self.history_projection = make_built_linear(3 * context.channels, HIDDEN_UNITS)
        self.median_projection = make_built_linear(2 * context.channels, HIDDEN_UNITS)
        self.time_projection = make_built_linear(TIME_FEATURE_COUNT, HIDDEN_UNITS)
        self.output_projection = make_built_linear(HIDDEN_UNITS, context.channels * len(gaps), "zeros")
        self.built = True

    def fit_statistics(self, values: np.ndarray) -> None:
        """Set each node's center, and its scale, the mean absolute change, from scaled (time, node, channel) values."""
        values = values[-STATISTICS_SLOTS:]
        scale = np.abs(np.diff(values, axis=0)).sum(0) / len(values)
        self.center.assign(values.mean(0))
        self.scale.assign(np.maximum(scale, _MIN_RELATIVE_SCALE * (scale.mean() or 1)))

    def estimate_bytes(self, batch_size: int) -> int:
        """Estimate the activations and gradients of a training step."""
        context = self.context
        width = 6 * HIDDEN_UNITS + 12 * context.channels * len(self.is_median)
        return BYTES_PER_VALUE * batch_size * context.horizon * context.nodes * width

    def call(self, batch: Batch, median: Tensor) -> Tensor:
        """Map the (batch, step, node, channel) `median` to (batch, step, node, channel, level) offsets."""
        context = self.context
        window = (batch.windows[0][..., : context.channels] - self.center) / self.scale
        median = (median - self.center) / self.scale
        latest = window[:, -1:]
        changes = ops.abs(window[:, 1:] - window[:, :-1]) if window.shape[1] > 1 else ops.abs(window)
        volatility = ops.log1p(ops.mean(changes, axis=1, keepdims=True))
        mean_volatility = ops.broadcast_to(ops.mean(volatility, axis=2, keepdims=True), volatility.shape)
        magnitude = ops.log1p(ops.mean(ops.abs(window), axis=1, keepdims=True))
        history_features = ops.concatenate([volatility, mean_volatility, magnitude], axis=-1)
        median_features = ops.concatenate([ops.arcsinh(median), ops.log1p(ops.abs(median - latest))], axis=-1)
        time_features = encode_target_times(batch, context)
        hidden = self.history_projection(history_features) + self.node_table + self.median_projection(median_features)
        hidden = ops.relu(hidden + (self.time_projection(time_features)[:, :, None] + self.step_table))
        log_factors = ops.reshape(self.output_projection(hidden), (*median.shape, -1))
        factors = ops.exp(ops.clip(log_factors, -_MAX_LOG_FACTOR, _MAX_LOG_FACTOR))
        return project_features(factors, self.gaps_to_offsets) * ops.expand_dims(self.scale, -1)
