"""The base class of networks that decode one step at a time, and train by scheduled sampling (Bengio et al., 2015)."""

import math
from collections.abc import Callable

from stcli.models.neural.backend import Tensor, keras, ops
from stcli.models.neural.network import Batch, Network, TrainingState

PUBLISHED_DECAY_STEPS = 2000
PUBLISHED_TOTAL_STEPS = 37_500
"""DCRNN's schedule on METR-LA, which is fitted to the length of training if `cl_decay_steps` is null."""


class AutoregressiveNetwork(Network):
    """A network whose settings have `cl_decay_steps`."""

    def compute_teacher_forcing_ratio(self, state: TrainingState) -> Tensor:
        """Compute k / (k + exp(i / k)), the probability that the decoder's input is the target after i updates."""
        k = self.settings.cl_decay_steps or PUBLISHED_DECAY_STEPS
        updates = state.updates if self.settings.cl_decay_steps else state.progress * PUBLISHED_TOTAL_STEPS
        return ops.sigmoid(math.log(k) - updates / k)

    def decode_steps(self, batch: Batch, decode_step: Callable[[int, Tensor], Tensor]) -> Tensor:
        """Forecast by `decode_step`, which maps a step's index and the previous (node, batch, channel) values."""
        context = self.context
        zeros = ops.zeros((context.nodes, batch.closeness.shape[0], context.channels), self.compute_dtype)
        outputs = [decode_step(0, zeros)]
        if batch.lesson:
            uniform = keras.random.uniform((context.horizon,), seed=self.seed_generator)
            is_forced = uniform < self.compute_teacher_forcing_ratio(batch.lesson)
            targets = ops.transpose(batch.lesson.target, (1, 2, 0, 3))
        for step in range(context.horizon - 1):
            previous = ops.where(is_forced[step], targets[step], outputs[-1]) if batch.lesson else outputs[-1]
            outputs.append(decode_step(step + 1, previous))
        return self.as_forecast(ops.concatenate(outputs, axis=-1))
