"""STMixer's batches, gathered by index from the arrays of `inputs.py` and divided by each origin's recent level."""

from typing import NamedTuple

import numpy as np

from stcli.models.neural import backend
from stcli.models.neural.backend import Tensor, ops
from stcli.models.stmixer.inputs import InputStatistics, SlotArrays
from stcli.preprocessing.covariates import EncodedCovariates

LEAD_SLOTS = 3
"""An earlier day's window starts this many slots before the origin's time of day, to show how similar the day is."""
MASK_SLOTS = 4
MAX_ROOT = 30
"""Of a value over its level, which is near 0 while a node is idle."""


class MixerBatch(NamedTuple):
    """The input of the network. All but `calendar` are (column, batch, ...)."""

    features: Tensor
    estimates: Tensor
    """(column, batch, estimate, step): estimates of the targets' residuals, in units of `residual_scale`."""
    calendar: Tensor
    baseline: Tensor
    """(column, batch, step): the root of the targets' baseline over the level."""
    levels: Tensor
    """(column, batch, 1): the root of the level."""
    covariates: Tensor
    """The known covariates of the targets and of the last slot, the past ones of that slot, and the static ones."""
    known_covariates: Tensor
    """(column, batch, step, feature)"""


class MixerBatchBuilder:
    """Holds the arrays of a series as tensors."""

    def __init__(
        self,
        arrays: SlotArrays,
        covariates: EncodedCovariates,
        statistics: InputStatistics,
        recent_slots: int,
        lags: np.ndarray,
        horizon: int,
    ) -> None:
        tensors = [*map(backend.to_tensor_without_copy, arrays[:5]), *map(ops.convert_to_tensor, arrays[5:])]
        self.arrays = SlotArrays(*tensors)
        self.covariates = EncodedCovariates(*map(ops.convert_to_tensor, covariates))
        self.statistics = statistics
        self.steps = np.arange(horizon, dtype=np.int32)
        self.recent_offsets = np.arange(-recent_slots, 0, dtype=np.int32)
        self.seasonal_offsets = (np.arange(-LEAD_SLOTS, horizon) - lags[:, None]).astype(np.int32)

    def build_batch(self, origins: Tensor) -> MixerBatch:
        """Build the batch of a vector of int32 forecast origins."""
        arrays = self.arrays
        statistics = self.statistics
        scale = statistics.residual_scale
        levels = ops.transpose(ops.take(arrays.day_levels, ops.take(arrays.days, origins), axis=0))[..., None]

        def gather_scaled(array: Tensor, offsets: np.ndarray) -> Tensor:
            return ops.clip(gather_windows(array, origins, offsets) / levels, -MAX_ROOT, MAX_ROOT)

        baseline = gather_scaled(arrays.baseline, self.steps)
        recent_baseline = gather_scaled(arrays.baseline, self.recent_offsets)
        recent_residuals = gather_scaled(arrays.residuals, self.recent_offsets)
        recent = recent_baseline + recent_residuals
        last = recent[..., -1:]
        seasonal = gather_scaled(arrays.residuals, self.seasonal_offsets.ravel())
        estimates = [
            gather_scaled(arrays.status_mean, self.steps),
            last - baseline,
            ops.broadcast_to(recent_residuals[..., -1:], baseline.shape),
            scale * baseline,
        ]
        deviations = [recent_residuals, recent - last, seasonal, *estimates[:2]]
        deviations.append(gather_scaled(arrays.status_deviation, self.steps))
        features = [
            _compress(ops.concatenate(deviations, -1) / (2 * scale)),
            (ops.concatenate([baseline, last], -1) - statistics.baseline_center) / statistics.baseline_scale,
            1 - gather_windows(arrays.observed, origins, self.recent_offsets[-MASK_SLOTS:]),
            ops.log(levels / float(np.sqrt(statistics.scales.mean_level))),
        ]
        seasonal = ops.reshape(seasonal, (*seasonal.shape[:2], *self.seasonal_offsets.shape))[..., LEAD_SLOTS:]
        estimates = ops.concatenate([seasonal, ops.stack(estimates, axis=2)], axis=2) / scale
        calendar = ops.take(arrays.calendar, origins, axis=0)
        covariates = self._gather_covariates(origins)
        return MixerBatch(ops.concatenate(features, -1), estimates, calendar, baseline, levels, *covariates)

    def _gather_covariates(self, origins: Tensor) -> tuple[Tensor, Tensor]:
        """Return the batch's `covariates` and `known_covariates`."""
        past, known, static = self.covariates
        node_count, channel_count = self.statistics.scales.means.shape
        rows = (node_count * channel_count, origins.shape[0])

        def expand_to_columns(features: Tensor) -> Tensor:
            """Convert (batch, node or 1, feature) to (column, batch, feature)."""
            shape = (node_count, channel_count, rows[1], features.shape[-1])
            return ops.reshape(ops.broadcast_to(ops.swapaxes(features, 0, 1)[:, None], shape), (*rows, shape[-1]))

        at_targets = ops.swapaxes(ops.take(known, origins[:, None] + self.steps, axis=0), 1, 2)
        flat_shape = (*at_targets.shape[:2], len(self.steps) * known.shape[-1])
        parts = [
            ops.reshape(at_targets, flat_shape),
            *(ops.take(x, origins - 1, axis=0) for x in (known, past)),
            static[None],
        ]
        columns = [*map(expand_to_columns, parts)]
        return ops.concatenate(columns, -1), ops.reshape(columns[0], (*rows, len(self.steps), known.shape[-1]))

    def build_targets(self, origins: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (column, batch, step) roots of the targets, and the mask of those that are observed."""
        baseline, residuals, observed = (
            gather_windows(array, origins, self.steps)
            for array in (self.arrays.baseline, self.arrays.residuals, self.arrays.observed)
        )
        return baseline + residuals, observed


def gather_windows(array: Tensor, origins: Tensor, offsets: np.ndarray) -> Tensor:
    """Return the (column, batch, offset) values of a (time, column) `array`. Slots before the first are 0."""
    slots = origins[:, None] + offsets
    windows = ops.cast(ops.take(array, ops.maximum(slots, 0), axis=0), "float32")
    return ops.transpose(windows * ops.cast(slots >= 0, "float32")[..., None], (2, 0, 1))


def _compress(x: Tensor) -> Tensor:
    """Shrink large magnitudes to about their square root."""
    return x * ops.rsqrt(1 + ops.abs(x))
