"""AGCRN: Bai et al., "Adaptive Graph Convolutional Recurrent Network for Traffic Forecasting" (2020)."""

from collections.abc import Callable

from stcli.models.neural.backend import Tensor, keras, ops
from stcli.models.neural.layers.basic import Linear
from stcli.models.neural.layers.graph import (
    GraphOperator,
    PooledGRU,
    Recurrence,
    build_adaptive_adjacency,
    make_chebyshev_basis,
)
from stcli.models.neural.network import Batch, Context, Network
from stcli.models.neural.networks.settings import AGCRNSettings


class _NodeAdaptiveGRU(PooledGRU):
    """Its kernels start at the scale of a dense layer's, which suits a short training."""

    def make_initializer(self, gate: str, row_count: int) -> Callable[..., Tensor]:
        return keras.initializers.RandomNormal(0, row_count**-0.5)


class AGCRN(Network):
    """One node embedding defines both the graph and each node's GRU weights, as a mixture of shared weight pools."""

    def __init__(self, settings: AGCRNSettings, context: Context) -> None:
        super().__init__(settings, context)
        is_glorot = settings.initialization == "glorot"
        initializer = "glorot_uniform" if is_glorot else keras.initializers.RandomNormal(0, settings.embed_dim**-0.5)
        cell_type = PooledGRU if is_glorot else _NodeAdaptiveGRU
        self.embedding = self.add_weight((context.nodes, settings.embed_dim), initializer, name="embedding")
        self.cells = [cell_type(settings.rnn_units, settings.embed_dim) for _ in range(settings.num_layers)]
        self.head = Linear(context.outputs)

    def build_adjacency(self) -> GraphOperator:
        """Build the adaptive graph from the node embedding."""
        return build_adaptive_adjacency(self.embedding, self.embedding)

    def call(self, batch: Batch, training: bool = False) -> Tensor:
        """Forecast all steps from the last recurrent state."""
        basis = make_chebyshev_basis(self.build_adjacency(), self.settings.cheb_order - 1)
        encoder = Recurrence(self.cells, basis, query=ops.expand_dims(self.embedding, 1))
        x = self.get_time_major_inputs(batch, self.settings.with_time_of_day)
        return self.as_forecast(self.head(encoder.run_steps(x)))
