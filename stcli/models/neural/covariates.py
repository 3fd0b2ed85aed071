"""The head that adds the effect of past, known and static covariates to the forecast of any series network."""

from stcli.limits import BYTES_PER_VALUE
from stcli.models.neural.backend import Tensor, keras, ops
from stcli.models.neural.layers.basic import make_built_linear
from stcli.models.neural.network import TIME_FEATURE_COUNT, Batch, Context, encode_target_times
from stcli.preprocessing.covariates import CovariateEncoder

HIDDEN_UNITS = 32
_ACTIVATION_COPIES = 8


class CovariateNetwork(keras.Model):
    """A network, and a head that is trained with it. A node's covariates change only that node's forecast."""

    def __init__(self, network: keras.Model, context: Context, encoder: CovariateEncoder) -> None:
        super().__init__(dtype="float32")
        self.jit_compile = network.jit_compile
        self.network = network
        self.head = _EffectHead(context, encoder)
        self.built = True

    def call(self, batch: Batch, training: bool = False) -> Tensor:
        """Forecast (batch, step, node, channel). In training, the network may return only the first steps."""
        forecast = self.network(batch, training=training)
        return forecast + self.head(batch)[:, : forecast.shape[1]]


class _EffectHead(keras.layers.Layer):
    """A hidden layer on the covariates, gated by the node, the step and the target's time. It starts at 0."""

    def __init__(self, context: Context, encoder: CovariateEncoder) -> None:
        super().__init__(dtype="float32", autocast=False)
        self.context = context
        known_count = len(encoder.get_features("known"))
        sizes = (known_count, known_count, len(encoder.get_features("past")), len(encoder.get_features("static")))
        self.projections = [make_built_linear(size, HIDDEN_UNITS) for size in sizes if size]
        self.node_table = self.add_weight((context.nodes, HIDDEN_UNITS), "zeros", name="nodes")
        self.step_table = self.add_weight((context.horizon, 1, HIDDEN_UNITS), "zeros", name="steps")
        self.time_projection = make_built_linear(TIME_FEATURE_COUNT, HIDDEN_UNITS, "zeros")
        self.output_projection = make_built_linear(HIDDEN_UNITS, context.channels, "zeros")
        self.built = True

    def call(self, batch: Batch) -> Tensor:
        """Return the (batch, step, node, channel) effect in scaled units."""
        covariates = (
            batch.known_covariates,
            ops.expand_dims(batch.last_known_covariates, 1),  # the windows hold their effect
            ops.expand_dims(batch.past_covariates, 1),
            batch.static_covariates,
        )
        inputs = [tensor for tensor in covariates if tensor.shape[-1]]
        hidden = ops.relu(sum(project(tensor) for project, tensor in zip(self.projections, inputs, strict=True)))
        times = ops.expand_dims(self.time_projection(encode_target_times(batch, self.context)), 2)
        return self.output_projection(hidden * (1 + times + self.step_table + self.node_table))


def estimate_covariate_head_bytes(context: Context, batch_size: int) -> int:
    """Estimate the head's activations and gradients in a training step."""
    return BYTES_PER_VALUE * batch_size * context.horizon * context.nodes * HIDDEN_UNITS * _ACTIVATION_COPIES
