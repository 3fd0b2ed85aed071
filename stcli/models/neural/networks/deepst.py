"""DeepST: Zhang et al., "DNN-Based Prediction Model for Spatio-Temporal Data" (2016)."""

from stcli.models.neural.backend import Tensor, ops
from stcli.models.neural.layers.basic import (
    EXTERNAL_UNITS,
    LayerSequence,
    Linear,
    append_externals,
    make_small_initializer,
)
from stcli.models.neural.network import Batch, Context, GridNetwork
from stcli.models.neural.networks.settings import DeepSTSettings


class DeepST(GridNetwork):
    """A convolution for each window, and three more on their concatenation."""

    splits_batch = True

    def __init__(self, settings: DeepSTSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.branches = [self.make_convolution(activation="relu") for _ in settings.window_lengths]
        self.trunk = LayerSequence(*(self.make_convolution(activation="relu") for _ in range(3)))
        self.external_embedding = Linear(EXTERNAL_UNITS)
        self.head = Linear(context.outputs, kernel_initializer=make_small_initializer())

    def call(self, batch: Batch, training: bool = False) -> Tensor:
        """Fuse the windows early, and the external features last."""
        images = map(self.convert_to_image, batch.windows)
        x = ops.concatenate([branch(image) for branch, image in zip(self.branches, images, strict=True)], axis=-1)
        x = append_externals(self.trunk(x), batch.externals[:, None, None], self.external_embedding)
        return self.convert_to_forecast(self.head(x))
