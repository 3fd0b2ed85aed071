"""The LSTM of UCTB's tutorial."""

from stcli.models.neural.backend import Tensor, keras, ops
from stcli.models.neural.layers.basic import Linear, make_small_initializer
from stcli.models.neural.network import Batch, Context, Network
from stcli.models.neural.networks.settings import LSTMSettings


class LSTM(Network):
    """Stacked LSTMs on one sequence whose features are all the nodes."""

    def __init__(self, settings: LSTMSettings, context: Context) -> None:
        super().__init__(settings, context)
        units = settings.num_units
        self.stack = [keras.layers.LSTM(units, return_sequences=True, unroll=True) for _ in range(settings.num_layers)]
        self.head = Linear(context.nodes * context.outputs, kernel_initializer=make_small_initializer())

    def call(self, batch: Batch, training: bool = False) -> Tensor:
        """Forecast from the outputs of all input steps."""
        batch_size, step_count = batch.sequence.shape[:2]
        x = ops.reshape(batch.sequence, (batch_size, step_count, -1))
        for layer in self.stack:
            x = layer(x)
        x = self.head(ops.reshape(x, (batch_size, -1)))
        return ops.reshape(x, (batch_size, self.context.horizon, self.context.nodes, -1))
