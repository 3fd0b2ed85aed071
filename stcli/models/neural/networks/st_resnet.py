"""ST-ResNet: Zhang et al., "Deep Spatio-Temporal Residual Networks for Citywide Crowd Flows Prediction" (2017)."""

import math

from stcli.models.neural.backend import Tensor, keras, ops
from stcli.models.neural.layers.basic import EXTERNAL_UNITS, LayerSequence, Linear, make_small_initializer
from stcli.models.neural.network import Batch, Context, GridNetwork
from stcli.models.neural.networks.settings import STResNetSettings


class _ResidualUnit(keras.layers.Layer):
    def __init__(self, first: keras.layers.Layer, second: keras.layers.Layer) -> None:
        super().__init__()
        self.first = first
        self.second = second
        self.built = True

    def call(self, x: Tensor) -> Tensor:
        return x + self.second(self.first(ops.relu(x)))


class STResNet(GridNetwork):
    """A residual network for each window."""

    splits_batch = True

    def __init__(self, settings: STResNetSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.branches = [self._make_branch() for _ in settings.window_lengths]
        shape = (self.grid.rows, self.grid.columns, context.outputs)
        initializer = keras.initializers.Constant(1 / len(self.branches))
        self.fusion = self.add_weight((len(self.branches), 1, *shape), initializer, name="fusion")
        hidden_layer = Linear(EXTERNAL_UNITS, "relu")
        output_layer = Linear(math.prod(shape), "relu", kernel_initializer=make_small_initializer())
        self.external_embedding = LayerSequence(hidden_layer, output_layer)

    def _make_branch(self) -> LayerSequence:
        residual_units = [
            _ResidualUnit(self.make_convolution(activation="relu"), self.make_convolution())
            for _ in range(self.settings.num_residual_unit)
        ]
        input_layer = self.make_convolution()
        output_layer = self.make_convolution(self.context.outputs, kernel_initializer=make_small_initializer())
        return LayerSequence(input_layer, *residual_units, keras.layers.ReLU(), output_layer)

    def call(self, batch: Batch, training: bool = False) -> Tensor:
        """Fuse the branches with separate weights for each cell, and add the embedding of the external features."""
        images = map(self.convert_to_image, batch.windows)
        # Not ops.stack: oneDNN's graph rewrite would assign each branch's bias gradient to a random branch.
        outputs = [ops.expand_dims(branch(image), 0) for branch, image in zip(self.branches, images, strict=True)]
        x = ops.sum(self.fusion * ops.concatenate(outputs), axis=0)
        if batch.externals.shape[-1]:
            x = x + ops.reshape(self.external_embedding(batch.externals), x.shape)
        return self.convert_to_forecast(x)
