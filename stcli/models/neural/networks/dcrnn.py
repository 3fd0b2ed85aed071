"""DCRNN: Li et al., "Diffusion Convolutional Recurrent Neural Network: Data-Driven Traffic Forecasting" (2018)."""

from stcli.models.neural.backend import Tensor
from stcli.models.neural.layers.basic import Linear
from stcli.models.neural.layers.graph import GraphGRU, Recurrence, build_transition_operators, make_diffusion_basis
from stcli.models.neural.network import Batch, Context
from stcli.models.neural.networks.autoregressive import AutoregressiveNetwork
from stcli.models.neural.networks.settings import DCRNNSettings


class DCRNN(AutoregressiveNetwork):
    """An encoder and a decoder of GRUs whose gates are diffusion convolutions."""

    def __init__(self, settings: DCRNNSettings, context: Context) -> None:
        super().__init__(settings, context)
        direction_count = 2 if settings.filter_type == "dual_random_walk" else 1
        operators = build_transition_operators(context.graph, settings.jit_compile)[:direction_count]
        self.basis = make_diffusion_basis(operators, settings.max_diffusion_step)
        self.encoder = [GraphGRU(settings.num_rnn_units) for _ in range(settings.num_rnn_layers)]
        self.decoder = [GraphGRU(settings.num_rnn_units) for _ in range(settings.num_rnn_layers)]
        self.head = Linear(context.channels, use_bias=False)

    def call(self, batch: Batch, training: bool = False) -> Tensor:
        """Decode autoregressively, with scheduled sampling in training."""
        x = self.get_time_major_inputs(batch, self.settings.with_calendar)
        encoder = Recurrence(self.encoder, self.basis)
        encoder.run_steps(x)
        decoder = Recurrence(self.decoder, self.basis, encoder.states)
        return self.decode_steps(batch, lambda _, previous: self.head(decoder(previous)))
