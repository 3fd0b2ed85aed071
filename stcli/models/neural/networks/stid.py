"""STID: Shao et al. (2022).

"Spatial-Temporal Identity: A Simple yet Effective Baseline for Multivariate Time Series Forecasting".
"""

import numpy as np

from stcli.models.neural.backend import Tensor, keras, ops
from stcli.models.neural.layers.basic import (
    LayerSequence,
    Linear,
    append_features,
    flatten_time,
    make_small_initializer,
    project_features,
)
from stcli.models.neural.network import Batch, Context, Network
from stcli.models.neural.networks.settings import STIDSettings


class STID(Network):
    """A residual MLP on each node's history and on embeddings of the node, the slot of the day and the weekday."""

    splits_batch = True

    def __init__(self, settings: STIDSettings, context: Context) -> None:
        super().__init__(settings, context)

        def add_table(name: str, row_count: int, units: int) -> Tensor:
            return self.add_weight((row_count, units), "glorot_uniform", name=name)

        self.history_embedding = Linear(settings.embed_dim)
        self.node_table = add_table("nodes", context.nodes, settings.node_dim * settings.if_node)
        self.slot_table = add_table("slots", context.slots_per_day, settings.temp_dim_tid * settings.if_T_i_D)
        self.weekday_table = add_table("weekdays", 7, settings.temp_dim_diw * settings.if_D_i_W)
        tables = (self.node_table, self.slot_table, self.weekday_table)
        width = settings.embed_dim + sum(table.shape[1] for table in tables)
        self.residuals = [
            LayerSequence(Linear(width, "relu"), keras.layers.Dropout(settings.dropout), Linear(width))
            for _ in range(settings.num_layer)
        ]
        self.head = Linear(context.outputs, kernel_initializer=make_small_initializer())

    def call(self, batch: Batch, training: bool = False) -> Tensor:
        """Forecast each node independently. The time embeddings are those of the last input step."""
        history = self.get_time_major_inputs(batch, self.settings.with_calendar)
        last_step = history.shape[0] - 1
        if self.settings.with_calendar:
            weekday = project_features(batch.weekday[:, : last_step + 1], np.arange(7, dtype=np.float32)[:, None] / 7)
            history = append_features(history, ops.swapaxes(weekday, 0, 1)[:, None])
        slot = ops.matmul(ops.one_hot(batch.slot_of_day[:, last_step], self.context.slots_per_day), self.slot_table)
        time_embedding = ops.concatenate([slot, ops.matmul(batch.weekday[:, last_step], self.weekday_table)], axis=-1)
        x = append_features(self.history_embedding(flatten_time(history)), self.node_table[:, None])
        x = append_features(x, time_embedding)
        for residual in self.residuals:
            x = x + residual(x)
        return self.as_forecast(self.head(x))
