"""STMixer's architecture. Tensors are (column, batch, feature), and every cost is linear in the columns."""

import numpy as np

from stcli.models.neural.backend import Tensor, keras, ops
from stcli.models.neural.layers.basic import LayerSequence, Linear, make_small_initializer, project_features
from stcli.models.neural.quantiles import make_gap_matrix
from stcli.models.stmixer.batches import MixerBatch
from stcli.models.stmixer.inputs import InputStatistics
from stcli.models.stmixer.settings import STMixerSettings

MESSAGE_UNITS = 16
HEAD_COUNT = 4
GROUP_COUNT = 16
_FAST_GAIN = 4.0
"""Adam moves a weight by at most `lr` a step, which is too slow for logits and for the effects of covariates."""
_GATE_GAIN = 0.2
_STEP_DECAY = 0.7
"""Each estimate has a constant gate, and one that decays as the step to this negative power."""
_COVARIATE_UNITS = 32
_MAX_LOG_GAP = 6


class ExchangeBlock(keras.layers.Layer):
    """A residual perceptron on a node's state, its neighbors' messages, and those of learned groups of nodes."""

    def __init__(self, settings: STMixerSettings, neighbors: np.ndarray) -> None:
        super().__init__()
        column_count, neighbor_count = neighbors.shape
        self.neighbors = neighbors.astype(np.int32)
        ranks = np.arange(neighbor_count, dtype=np.float32)
        self.rank_prior = -ranks / 3.0 ** np.arange(HEAD_COUNT, dtype=np.float32)[:, None] * 2
        self.edge_logits = self.add_weight((column_count, HEAD_COUNT, neighbor_count), "zeros", name="edges")
        self.write_logits = self.add_weight((GROUP_COUNT, column_count), "random_normal", name="writes")
        self.read_logits = self.add_weight((column_count, GROUP_COUNT), "random_normal", name="reads")
        self.message_projection = Linear(MESSAGE_UNITS)
        self.perceptron = _make_perceptron(settings, settings.hidden_units)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        """Return the new state."""
        column_count, batch_size, _ = x.shape
        messages = ops.reshape(self.message_projection(x), (column_count, -1))
        edge_weights = ops.softmax(ops.add(_FAST_GAIN * self.edge_logits, self.rank_prior))
        from_neighbors = ops.matmul(edge_weights, ops.take(messages, self.neighbors, axis=0))
        groups = ops.matmul(ops.softmax(_FAST_GAIN * self.write_logits), messages)
        from_groups = ops.matmul(ops.softmax(_FAST_GAIN * self.read_logits), groups)
        received = ops.concatenate([from_neighbors, from_groups[:, None]], axis=1)
        received = ops.swapaxes(ops.reshape(received, (column_count, -1, batch_size, MESSAGE_UNITS)), 1, 2)
        inputs = ops.concatenate([x, ops.reshape(received, (column_count, batch_size, -1))], -1)
        return x + self.perceptron(inputs, training=training)


class MixerNetwork(keras.Model):
    """Forecasts the median as a gated sum of the batch's estimates plus an offset, and the gaps between quantiles.

    Covariates enter after the last exchange, so those of one node cannot move the forecast of another.
    """

    def __init__(self, settings: STMixerSettings, statistics: InputStatistics, sample: MixerBatch) -> None:
        """Create the layers for batches with the shapes of `sample`."""
        super().__init__()
        column_count, _, estimate_count, horizon = sample.estimates.shape
        known_count = sample.known_covariates.shape[-1]
        units = settings.hidden_units
        self.residual_scale = statistics.residual_scale
        self.mean_level = float(statistics.scales.mean_level)
        self.gaps_to_offsets = make_gap_matrix(settings.quantile_levels)
        self.step_weights = np.stack([np.ones(horizon), (1 + np.arange(horizon)) ** -_STEP_DECAY]).astype(np.float32)
        self.node_table = self.add_weight((column_count, 1, units), "random_normal", name="nodes")
        self.feature_projection = Linear(units)
        self.calendar_projection = Linear(units, use_bias=False)
        self.blocks = [ExchangeBlock(settings, statistics.neighbors) for _ in range(settings.block_count)]
        self.covariate_block = _make_perceptron(settings, _COVARIATE_UNITS) if sample.covariates.shape[-1] else None
        self.effect_table: Tensor = self.add_weight((known_count, 2), "zeros", name="effects") if known_count else None
        self.gate_head = Linear(2 * estimate_count, kernel_initializer=make_small_initializer())
        self.offset_head = Linear(horizon, kernel_initializer=make_small_initializer())
        self.gap_head = Linear(horizon * len(self.gaps_to_offsets), kernel_initializer=make_small_initializer())
        self.built = True

    def call(self, batch: MixerBatch, training: bool = False) -> Tensor:
        """Forecast the (column, batch, step, level) quantiles of the root over the level."""
        x = self.feature_projection(batch.features) + self.node_table + self.calendar_projection(batch.calendar)
        for block in self.blocks:
            x = block(x, training=training)
        if self.covariate_block:
            x = x + self.covariate_block(ops.concatenate([x, batch.covariates], -1), training=training)
        gates = ops.reshape(_GATE_GAIN * self.gate_head(x), (*x.shape[:2], 2, -1))
        residuals = ops.sum(ops.multiply(ops.matmul(gates, batch.estimates), self.step_weights), axis=2)
        median = batch.baseline + self.residual_scale * (residuals + self.offset_head(x))
        if self.effect_table is not None:
            median = median + self._compute_effects(batch)
        logits = ops.reshape(self.gap_head(x), (*median.shape, -1))
        gaps = ops.exp(ops.minimum(0.5 * logits, _MAX_LOG_GAP))
        return median[..., None] + project_features(gaps, self.gaps_to_offsets * self.residual_scale)

    def _compute_effects(self, batch: MixerBatch) -> Tensor:
        """Return the change of the root by the known covariates, whose effects are constant or proportional."""
        constant, proportional = ops.unstack(
            project_features(batch.known_covariates, _FAST_GAIN * self.effect_table), axis=-1
        )
        baseline = batch.baseline * ops.abs(batch.baseline)
        shifted = baseline + constant * self.mean_level / ops.square(batch.levels) + proportional * baseline
        return _compute_smooth_root(shifted) - _compute_smooth_root(baseline)


def _make_perceptron(settings: STMixerSettings, hidden_units: int) -> keras.layers.Layer:
    output = Linear(settings.hidden_units, kernel_initializer=keras.initializers.VarianceScaling(0.1))
    return LayerSequence(Linear(hidden_units, "relu"), keras.layers.Dropout(settings.dropout), output)


def _compute_smooth_root(x: Tensor) -> Tensor:
    """Approximate the signed square root by a function with a finite slope at 0."""
    return x * ops.rsqrt(ops.abs(x) + 0.05)
