"""Self-attention along one of the two leading axes, initialized as in PyTorch."""

from stcli.models.neural.backend import Tensor, keras, ops
from stcli.models.neural.layers.basic import make_uniform_linear


class AxialAttention(keras.layers.Layer):
    """Multi-head attention along `axis`, 0 or 1, of a (row, column, batch, feature) array."""

    def __init__(self, width: int, head_count: int, axis: int, weight_dropout: float = 0) -> None:
        super().__init__()
        self.head_count = head_count
        self.axis_order = (1 - axis, 2, 3, axis, 4)
        self.input_projections = [make_uniform_linear(width, width) for _ in ("query", "key", "value")]
        self.dropout = keras.layers.Dropout(weight_dropout)
        self.output_projection = make_uniform_linear(width, width)
        self.built = True

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        """Return an array of the shape of `x`."""
        queries, keys, values = (self._split_heads(projection(x)) for projection in self.input_projections)
        scores = ops.matmul(queries * queries.shape[-1] ** -0.5, ops.swapaxes(keys, -1, -2))
        heads = ops.matmul(self.dropout(ops.softmax(scores)), values)
        inverse_order = [self.axis_order.index(axis) for axis in range(len(self.axis_order))]
        return self.output_projection(ops.reshape(ops.transpose(heads, inverse_order), x.shape))

    def _split_heads(self, x: Tensor) -> Tensor:
        return ops.transpose(ops.reshape(x, (*x.shape[:3], self.head_count, -1)), self.axis_order)


def make_layer_norm() -> keras.layers.Layer:
    """Make a normalization over the last axis, with PyTorch's epsilon."""
    return keras.layers.LayerNormalization(epsilon=1e-5)
