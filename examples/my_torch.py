"""A PyTorch module on stcli's trainer. Train it with `stcli train -m examples/my_torch.py:MyGRU -d demo_metro`."""

from torch import nn

from stcli import TorchNetwork


class NodeGRU(nn.Module):
    def __init__(self, feature_count, horizon, channel_count):
        super().__init__()
        self.gru = nn.GRU(feature_count, 32, batch_first=True)
        self.head = nn.Sequential(nn.Linear(32, horizon * channel_count), nn.Unflatten(-1, (horizon, channel_count)))

    def forward(self, x):  # (batch, time, node, feature) to (batch, step, node, channel)
        _, state = self.gru(x.transpose(1, 2).flatten(0, 1))
        return self.head(state[0].unflatten(0, (len(x), -1))).transpose(1, 2)


class MyGRU(TorchNetwork):
    def make_module(self, time_length, feature_count):
        return NodeGRU(feature_count, self.context.horizon, self.context.channels)
