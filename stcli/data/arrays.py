"""NaN-aware statistics and filling. Large arrays are processed in row chunks, to keep temporaries small."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

CHUNK_SIZE = 1 << 22
_ALIGNMENT = 64
_MAX_EXCHANGE_SORT_ROWS = 10

Axes = int | tuple[int, ...] | None


def iter_chunk_slices(row_count: int, row_size: int, chunk_size: int | None = None) -> Iterator[slice]:
    """Yield row slices of about `chunk_size` values. Yield one empty slice if `row_count` is 0."""
    step = max(1, (chunk_size or CHUNK_SIZE) // max(1, row_size))
    return (slice(start, min(start + step, row_count)) for start in range(0, max(1, row_count), step))


def iter_chunks(array: np.ndarray) -> Iterator[np.ndarray]:
    """Yield views of consecutive rows with about CHUNK_SIZE values."""
    return (array[rows] for rows in iter_chunk_slices(len(array), array[:1].size))


def allocate_aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Allocate an empty array whose alignment lets a framework read it without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    return raw[-raw.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(shape)


def compute_nanmean(values: np.ndarray, axis: Axes, dtype: Any = np.float32) -> np.ndarray:
    """Return the mean of the observed values; NaN, without a warning, where there are none."""
    reduces_rows = values.ndim and (axis is None or 0 in np.atleast_1d(axis))
    return compute_chunked_nanmean(iter_chunks(values) if reduces_rows else [values], axis, dtype)


def compute_chunked_nanmean(chunks: Iterable[np.ndarray], axis: Axes, dtype: Any = np.float32) -> np.ndarray:
    """Return the mean of the observed values of an array that is given as row chunks."""
    total: Any = 0
    count: Any = 0
    for chunk in chunks:
        is_observed = ~np.isnan(chunk)
        total = total + chunk.sum(axis, np.float64, where=bool(is_observed.all()) or is_observed)
        count = count + is_observed.sum(axis)
    with np.errstate(invalid="ignore"):
        return np.asarray(total / count, dtype)


def compute_nanmedian(values: np.ndarray) -> np.ndarray:
    """Return the median over axis 0; NaN where nothing is observed. On short axes it outperforms `np.nanmedian`."""
    if not len(values):
        return np.full(values.shape[1:], np.nan, values.dtype)
    ordered = _sort_rows(values)
    if not has_missing_values(ordered[-1]):
        return (ordered[(len(values) - 1) // 2] + ordered[len(values) // 2]) / 2
    count = (~np.isnan(values)).sum(0, keepdims=True)
    return (np.take_along_axis(ordered, (count - 1) // 2, 0) + np.take_along_axis(ordered, count // 2, 0))[0] / 2


def _sort_rows(values: np.ndarray) -> np.ndarray:
    """Sort along axis 0, NaN last. For a few rows, exchanging whole rows is faster than sorting each column."""
    if len(values) > _MAX_EXCHANGE_SORT_ROWS or values.ndim < 2:
        return np.sort(values, axis=0)
    rows = list(values)
    for last in range(1, len(rows)):
        for upper in range(last, 0, -1):
            pair = rows[upper - 1 : upper + 1]
            rows[upper - 1 : upper + 1] = np.fmin(*pair), np.maximum(*pair)
    return np.stack(rows)


def compute_signed_root(values: np.ndarray) -> np.ndarray:
    """Return the square root of the magnitude, with the sign of `values`."""
    return np.copysign(np.sqrt(np.abs(values)), values)


def coalesce(*choices: Any) -> np.ndarray:
    """Return, for each element, the first of `choices` that is not NaN."""
    result = choices[0]
    for choice in choices[1:]:
        result = np.where(np.isnan(result), choice, result)
    return result


def compute_node_means(values: np.ndarray, scale: Callable[[np.ndarray], np.ndarray] = np.asarray) -> np.ndarray:
    """Return the (node, channel) means of `scale(values)`. A node without observations gets the mean of all nodes."""
    node_means = compute_chunked_nanmean(map(scale, iter_chunks(values)), axis=0)
    if not has_missing_values(node_means):
        return node_means
    return coalesce(node_means, compute_chunked_nanmean(map(scale, iter_chunks(values)), axis=(0, 1)), 0)


def has_missing_values(values: np.ndarray) -> bool:
    """Return whether any value is NaN."""
    return bool(np.isnan(values.min(initial=0)))


def is_all_missing(values: np.ndarray) -> bool:
    """Return whether every value is NaN."""
    return all(np.isnan(chunk).all() for chunk in iter_chunks(values))


def compute_lower_bound(values: np.ndarray) -> float:
    """Return 0 if no value is negative, so that no count or speed is forecast below it; otherwise -inf."""
    return -np.inf if np.fmin.reduce(values, None, initial=0) < 0 else 0.0


def get_fill_limit(slots_per_day: int) -> int:
    """Return the number of missing slots that one observation may fill: a day, and at least 7."""
    return max(slots_per_day, 7)


def forward_fill(
    values: np.ndarray, slots_per_day: int, fallback: np.ndarray | float, in_place: bool = False
) -> np.ndarray:
    """Fill NaN by the last observation, up to the fill limit. Use `fallback` beyond it, and before the first one."""
    if not has_missing_values(values):
        return values
    filled = values if in_place else values.copy()
    limit = get_fill_limit(slots_per_day)
    age = np.zeros(values.shape[1:], np.int32)  # slots since the last observation
    previous = -1
    for slot in np.flatnonzero(np.isnan(values.min(tuple(range(1, values.ndim))))).tolist():
        is_missing = np.isnan(filled[slot])
        age = (age * (slot == previous + 1) + 1) * is_missing
        fill_values = np.where((age <= limit) & (age <= slot), filled[slot - 1], fallback)
        np.copyto(filled[slot], fill_values, where=is_missing)
        previous = slot
    return filled
