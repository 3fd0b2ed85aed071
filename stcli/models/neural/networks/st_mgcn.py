"""ST-MGCN: Geng et al., "Spatiotemporal Multi-Graph Convolution Network for Ride-Hailing Demand Forecasting" (2019)."""

from stcli.graphs.operators import compute_scaled_laplacian
from stcli.models.neural.backend import Tensor, keras, ops
from stcli.models.neural.layers.basic import (
    EXTERNAL_UNITS,
    LayerSequence,
    Linear,
    append_externals,
    append_features,
    flatten_time,
)
from stcli.models.neural.layers.graph import GraphLSTM, GraphOperator, Recurrence, convolve_graph, make_chebyshev_basis
from stcli.models.neural.network import Batch, Context, Network
from stcli.models.neural.networks.settings import STMGCNSettings


class _ContextGate(keras.layers.Layer):
    """Maps (time, node, batch, feature) to a (time, 1, batch, 1) weight per step, by pooling over all nodes."""

    def __init__(self, operator: GraphOperator, step_count: int) -> None:
        super().__init__()
        self.basis = make_chebyshev_basis(operator, 1)
        self.graph_projection = Linear(1, "tanh")
        hidden_layer = Linear(4, "relu", use_bias=False)
        self.excitation = LayerSequence(hidden_layer, Linear(step_count, "sigmoid", use_bias=False))
        self.built = True

    def call(self, x: Tensor) -> Tensor:
        pooled = ops.mean(append_features(x, convolve_graph(x, self.basis, self.graph_projection)), axis=1)
        return ops.transpose(self.excitation(flatten_time(pooled)))[:, None, :, None]


class STMGCN(Network):
    """For each graph, a contextual gate on the steps and an LSTM that all nodes share."""

    def __init__(self, settings: STMGCNSettings, context: Context) -> None:
        super().__init__(settings, context)
        laplacians = map(compute_scaled_laplacian, context.graphs.values())
        operators = [GraphOperator(laplacian, settings.jit_compile) for laplacian in laplacians]
        self.bases = [make_chebyshev_basis(operator, settings.gcl_k) for operator in operators]
        self.gates = [_ContextGate(operator, settings.sequence_length) for operator in operators]
        self.encoders = [[GraphLSTM(settings.lstm_units) for _ in range(settings.lstm_layers)] for _ in operators]
        self.convolutions = [[Linear(settings.lstm_units) for _ in operators] for _ in range(settings.gcl_l)]
        self.dropout = keras.layers.Dropout(settings.dropout)
        self.external_embedding = Linear(EXTERNAL_UNITS)
        self.head = Linear(context.outputs)

    def call(self, batch: Batch, training: bool = False) -> Tensor:
        """Fuse the LSTMs' last states by multi-graph convolutions."""
        x = self.get_time_major_inputs(batch)
        dropout = self.dropout if training and self.dropout.rate else None
        states = [
            Recurrence(cells, dropout=dropout).run_steps(gate(x) * x)
            for gate, cells in zip(self.gates, self.encoders, strict=True)
        ]
        for projections in self.convolutions:
            states = [ops.relu(sum(map(convolve_graph, states, self.bases, projections, strict=True)))] * len(states)
        return self.as_forecast(self.head(append_externals(states[0], batch.externals, self.external_embedding)))
