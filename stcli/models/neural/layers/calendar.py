"""The slot of the day and the weekday of each step, as numbers and as embeddings."""

import numpy as np

from stcli.models.neural.backend import Tensor, keras, ops
from stcli.models.neural.layers.basic import project_features

WEEKDAY_COUNT = 7


class CalendarEmbedding(keras.layers.Layer):
    """A table for the slot of the day and one for the weekday. They start as N(0, 1) unless `glorot`."""

    def __init__(self, slots_per_day: int, slot_units: int, weekday_units: int, glorot: bool = False) -> None:
        super().__init__()

        def add_table(name: str, *shape: int) -> Tensor:
            initializer = "glorot_uniform" if glorot else keras.initializers.RandomNormal(stddev=1)
            return self.add_weight(shape, initializer, name=name)

        self.slot_table = add_table("slots", slots_per_day, slot_units)
        self.weekday_table = add_table("weekdays", WEEKDAY_COUNT, weekday_units)
        self.built = True

    def call(self, slot_of_day: Tensor, weekday: Tensor) -> Tensor:
        """Concatenate the embeddings of (...) slots and (..., 7) one-hot weekdays. A product has a dense gradient."""
        slot = ops.one_hot(slot_of_day, self.slot_table.shape[0], dtype=self.compute_dtype)
        return ops.concatenate([ops.matmul(slot, self.slot_table), ops.matmul(weekday, self.weekday_table)], axis=-1)


def compute_time_features(slot_of_day: Tensor, weekday: Tensor, slots_per_day: int, weekday_scale: float = 1) -> Tensor:
    """Return (time, 1, batch, 2): the fraction of the day, and the weekday's index times `weekday_scale`."""
    indices = weekday_scale * np.arange(WEEKDAY_COUNT, dtype=np.float32)[:, None]
    time_of_day = ops.expand_dims(ops.cast(slot_of_day, "float32") / slots_per_day, -1)
    features = ops.concatenate([time_of_day, project_features(ops.cast(weekday, "float32"), indices)], axis=-1)
    return ops.cast(ops.expand_dims(ops.swapaxes(features, 0, 1), 1), weekday.dtype)
