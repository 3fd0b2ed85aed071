"""HimNet: Dong et al. (2024).

"Heterogeneity-Informed Meta-Parameter Learning for Spatiotemporal Time Series Forecasting".
"""

from stcli.models.neural.backend import Tensor, ops
from stcli.models.neural.layers.basic import append_features, make_uniform_linear
from stcli.models.neural.layers.calendar import CalendarEmbedding, compute_time_features
from stcli.models.neural.layers.graph import (
    CellState,
    GraphBasis,
    PooledGRU,
    Recurrence,
    build_adaptive_adjacency,
    make_chebyshev_basis,
)
from stcli.models.neural.network import Batch, Context
from stcli.models.neural.networks.autoregressive import AutoregressiveNetwork
from stcli.models.neural.networks.settings import HimNetSettings


def make_sample_basis(embedding: Tensor) -> GraphBasis:
    """Make the basis x, Ax with a graph A = softmax(relu(ZZᵀ)) for each sample of the (node, batch, feature) Z."""
    by_sample = ops.swapaxes(embedding, 0, 1)
    adjacency = ops.softmax(ops.relu(ops.matmul(by_sample, ops.swapaxes(by_sample, 1, 2))))
    return lambda x: [x, ops.swapaxes(ops.matmul(adjacency, ops.swapaxes(x, 0, 1)), 0, 1)]


class HimNet(AutoregressiveNetwork):
    """Graph GRUs whose weights are mixed from pools: by node and by time in two encoders, and by both in a decoder."""

    def __init__(self, settings: HimNetSettings, context: Context) -> None:
        super().__init__(settings, context)
        units = settings.hidden_dim
        shape = (context.nodes, settings.node_embedding_dim)
        self.node_embedding = self.add_weight(shape, "glorot_normal", name="node_embedding")
        self.calendar = CalendarEmbedding(context.slots_per_day, settings.tod_embedding_dim, settings.dow_embedding_dim)
        self.spatial_encoder = PooledGRU(units, settings.node_embedding_dim)
        self.temporal_encoder = PooledGRU(units, settings.tod_embedding_dim + settings.dow_embedding_dim)
        self.query_projection = make_uniform_linear(units, settings.st_embedding_dim)
        self.decoder = PooledGRU(units, settings.st_embedding_dim)
        self.head = make_uniform_linear(units, context.channels)

    def call(self, batch: Batch, training: bool = False) -> Tensor:
        """Decode autoregressively from the sum of the encoders' states, with scheduled sampling in training."""
        step_count = self.settings.sequence_length
        x = self.get_time_major_inputs(batch)
        times = compute_time_features(batch.slot_of_day, batch.weekday, self.context.slots_per_day)
        if self.settings.with_calendar:
            x = append_features(x, times[:step_count])
        time_query = self.calendar(batch.slot_of_day[:, step_count - 1], batch.weekday[:, step_count - 1])
        state = self._encode_inputs(x, time_query)
        query = self.query_projection(state)
        basis = make_sample_basis(query)
        decoder = Recurrence([self.decoder], basis, [CellState(basis(state))], query=query)

        def decode_step(step: int, previous: Tensor) -> Tensor:
            inputs = append_features(previous, times[step_count + step]) if self.settings.with_calendar else previous
            return self.head(decoder(inputs))

        return self.decode_steps(batch, decode_step)

    def _encode_inputs(self, x: Tensor, time_query: Tensor) -> Tensor:
        basis = make_chebyshev_basis(build_adaptive_adjacency(self.node_embedding, self.node_embedding), 1)
        spatial = Recurrence([self.spatial_encoder], basis, query=ops.expand_dims(self.node_embedding, 1))
        temporal = Recurrence([self.temporal_encoder], basis, query=ops.expand_dims(time_query, 0))
        return spatial.run_steps(x) + temporal.run_steps(x)
