"""The fitted state of an ensemble, which combines its members' outputs.

An output is a member's point forecast as (origin, step, node, channel), or its quantiles with a last axis of levels.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from stcli.data.arrays import coalesce, compute_nanmean, iter_chunk_slices
from stcli.files import read_arrays, write_arrays
from stcli.models.ensemble.weights import fit_offset_weights, fit_point_weights
from stcli.models.error_scale import ErrorScale, compute_quantiles
from stcli.models.half_widths import flatten_columns

_CHUNK_SIZE = 1 << 16
_WEIGHTS_FILE = "weights.npz"
_CONFORMAL_FILE = "conformal_{index}.npz"


@dataclass(frozen=True)
class ConformalOffsets:
    """Split-conformal quantiles of a point forecaster, as offsets from its forecast. They do not adapt online."""

    scale: ErrorScale
    multipliers: np.ndarray
    """(level,): the quantiles of the signed validation errors, in units of `scale`."""

    @classmethod
    def fit(cls, values: np.ndarray, actual: np.ndarray, levels: Sequence[float]) -> Self:
        """Fit on validation forecasts. A column without a target takes the mean scale of the others."""
        scale = ErrorScale.fit(flatten_columns(values), flatten_columns(actual), actual.shape[3])
        factors = coalesce(scale.column_factors, compute_nanmean(scale.column_factors, None), 0)
        scale = replace(scale, column_factors=factors.astype(np.float32))
        expected_errors = cls(scale, np.ones(1)).predict(values)[..., 0]
        scores = (actual - values) / np.where(expected_errors > 0, expected_errors, np.nan)
        multipliers = compute_quantiles(scores.reshape(-1, 1), np.array(levels))[:, 0]
        return cls(scale, np.nan_to_num(multipliers).astype(np.float32))

    def predict(self, values: np.ndarray) -> np.ndarray:
        """Return the offsets of the point forecasts `values`, with a last axis of levels."""
        expected_errors = self.scale.predict(flatten_columns(values))[0] * self.scale.column_factors
        return expected_errors.reshape(*values.shape, 1) * self.multipliers

    def save(self, path: Path) -> None:
        """Write an npz file."""
        scale = self.scale
        arrays = {"pools": scale.pools, "peaks": scale.peaks, "bin_edges": scale.bin_edges}
        arrays |= {"column_factors": scale.column_factors, "multipliers": self.multipliers}
        arrays["tables"] = np.stack([np.concatenate(scale.factors), np.concatenate(scale.skews)])
        write_arrays(path, arrays | {"table_starts": np.cumsum([len(table) for table in scale.factors[:-1]])})

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read what `save` wrote."""
        arrays = read_arrays(path)
        factors, skews = (np.split(tables, arrays["table_starts"]) for tables in arrays["tables"])
        columns = (arrays["pools"], arrays["peaks"], arrays["bin_edges"])
        return cls(ErrorScale(*columns, factors, skews, arrays["column_factors"]), arrays["multipliers"])


@dataclass(frozen=True)
class Blend:
    """The median is a weighted mean of the members' medians. A quantile adds a weighted sum of their offsets."""

    weights: np.ndarray
    """(step, member), or (1, member) for all steps."""
    levels: tuple[float, ...] = ()
    """Empty for a blend of point forecasts, which uses no later field."""
    offset_weights: np.ndarray = field(default_factory=lambda: np.empty(0))
    """(step, member, level)"""
    conformal_offsets: dict[int, ConformalOffsets] = field(default_factory=dict)
    """By the index of each member without quantiles."""
    lower_bound: float = -np.inf

    @classmethod
    def fit(
        cls,
        outputs: Sequence[np.ndarray],
        actual: np.ndarray,
        origins: np.ndarray,
        levels: tuple[float, ...],
        metric: str,
        lower_bound: float,
    ) -> Self:
        """Fit on the members' `outputs` from the ascending validation `origins`."""
        horizon = actual.shape[1]
        window_count = 1 + np.minimum(np.diff(origins), horizon).sum() / horizon  # overlapping targets count once
        medians = _get_medians(outputs, levels)
        blend = cls(fit_point_weights(medians, actual, metric, window_count), levels, lower_bound=lower_bound)
        if not levels:
            return blend
        point_members = (index for index, output in enumerate(outputs) if output.ndim == actual.ndim)
        conformal_offsets = {index: ConformalOffsets.fit(outputs[index], actual, levels) for index in point_members}
        blend = replace(blend, conformal_offsets=conformal_offsets)
        residuals = actual - blend.combine_medians(outputs)
        offsets = blend._compute_offsets(outputs)
        offset_weights = np.zeros((*blend.weights.shape, len(levels)), np.float32)
        for index, level in enumerate(levels):
            if level != 0.5:
                features = [member_offsets[..., index] for member_offsets in offsets]
                offset_weights[..., index] = fit_offset_weights(features, residuals, level, blend.weights, window_count)
        return replace(blend, offset_weights=offset_weights)

    def combine_medians(self, outputs: Sequence[np.ndarray]) -> np.ndarray:
        """Return the (origin, step, node, channel) point forecast."""
        pairs = zip(self.weights.T, _get_medians(outputs, self.levels), strict=True)
        values = np.sum([weights[:, None, None] * median for weights, median in pairs], axis=0)
        return values.astype(np.float32) if self.levels else values

    def combine_quantiles(self, outputs: Sequence[np.ndarray]) -> np.ndarray:
        """Return (origin, step, node, channel, level). Quantiles never cross, and level 0.5 is the point forecast."""
        quantiles = np.empty((*outputs[0].shape[:4], len(self.levels)), np.float32)
        for chunk in iter_chunk_slices(len(quantiles), quantiles[:1, ..., 0].size, _CHUNK_SIZE):
            chunk_outputs = [output[chunk] for output in outputs]
            pairs = zip(self.offset_weights.swapaxes(0, 1), self._compute_offsets(chunk_outputs), strict=True)
            offsets = sum(weights[:, None, None] * member_offsets for weights, member_offsets in pairs)
            median = self.combine_medians(chunk_outputs)[..., None]
            quantiles[chunk] = np.sort(np.maximum(median + offsets, np.minimum(median, self.lower_bound)))
        return quantiles

    def save(self, directory: Path) -> None:
        """Write the files that `load` reads."""
        arrays = {"weights": self.weights, "quantile_levels": self.levels, "offset_weights": self.offset_weights}
        arrays |= {"conformal_members": list(self.conformal_offsets), "lower_bound": self.lower_bound}
        write_arrays(directory / _WEIGHTS_FILE, arrays)
        for index, offsets in self.conformal_offsets.items():
            offsets.save(directory / _CONFORMAL_FILE.format(index=index))

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read what `save` wrote, or a file that has only one weight for each member."""
        arrays = read_arrays(directory / _WEIGHTS_FILE)
        weights = np.atleast_2d(arrays["weights"])
        if not (levels := tuple(map(float, arrays.get("quantile_levels", ())))):
            return cls(weights)
        paths = {int(index): directory / _CONFORMAL_FILE.format(index=index) for index in arrays["conformal_members"]}
        conformal_offsets = {index: ConformalOffsets.load(path) for index, path in paths.items()}
        return cls(weights, levels, arrays["offset_weights"], conformal_offsets, float(arrays["lower_bound"]))

    def _compute_offsets(self, outputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return each member's quantiles minus its median: at most 0 below level 0.5, and at least 0 above it."""
        is_upper = np.greater(self.levels, 0.5)
        offsets = []
        for index, (output, median) in enumerate(zip(outputs, _get_medians(outputs, self.levels), strict=True)):
            median = median[..., None]
            conformal = self.conformal_offsets.get(index)
            differences = conformal.predict(output) if conformal else output - median
            differences = np.maximum(differences, self.lower_bound - median)
            offsets.append(np.where((differences > 0) == is_upper, differences, 0).astype(np.float32, copy=False))
        return offsets


def _get_medians(outputs: Sequence[np.ndarray], levels: tuple[float, ...]) -> list[np.ndarray]:
    return [output[..., levels.index(0.5)] if output.ndim == 5 else output for output in outputs]
