"""PatchSTG's layout: a k-d tree that groups nearby nodes into leaves of equal size."""

import logging
import math
from typing import NamedTuple

import numpy as np

from stcli.data.arrays import compute_nanmean
from stcli.data.series import TimeSeries
from stcli.errors import InputError

log = logging.getLogger(__name__)


class PatchShape(NamedTuple):
    """The sizes of a layout. Consecutive leaves form a patch."""

    depth: int
    leaf_size: int
    patch_count: int

    @property
    def token_count(self) -> int:
        """The number of nodes and copies."""
        return 2**self.depth * self.leaf_size


class PatchLayout(NamedTuple):
    """The mapping between nodes and tokens, which are in tree order."""

    node_indices: np.ndarray
    """(token,): the node that each token holds."""
    token_indices: np.ndarray
    """(node,): the token of each node that is not a copy."""


def choose_patch_shape(node_count: int, depth: int | None = None, patch_count: int | None = None) -> PatchShape:
    """Fill in the defaults: of the two deepest trees the one that pads less, and about sqrt(`node_count`) patches."""
    max_depth = node_count.bit_length() - 1
    if depth is None:
        depth = min(max_depth, max(0, max_depth - 1), key=lambda depth: -node_count % 2**depth)
    if depth > max_depth:
        raise InputError(
            f"tree_depth:{depth} gives more leaves than the {node_count:,} nodes. The limit is {max_depth}."
        )
    patch_count = patch_count or 2 ** min(depth, round(math.log2(node_count) / 2))
    if 2**depth % patch_count:
        raise InputError(
            f"patch_count:{patch_count} does not divide the {2**depth:,} leaves of tree_depth:{depth}. "
            "Use a power of 2 up to that number."
        )
    return PatchShape(depth, math.ceil(node_count / 2**depth), patch_count)


def build_patch_layout(series: TimeSeries, shape: PatchShape) -> PatchLayout:
    """Arrange the nodes of a train split. A short leaf gets a copy of the outside node most similar to a member."""
    profiles = _compute_unit_profiles(series)
    positions = series.nodes.coordinates
    if not series.is_located:
        log.warning(f"{series.name} lacks coordinates, so PatchSTG groups nodes by daily profile, unlike its paper.")
        positions = _compute_principal_components(profiles)
    node_indices: list[int] = []
    token_indices = np.empty(len(profiles), int)
    for leaf in split_into_leaves(positions, shape.depth):
        token_indices[leaf] = len(node_indices) + np.arange(len(leaf))
        node_indices.extend(leaf)
        if len(leaf) < shape.leaf_size:  # halving makes the sizes differ by at most 1
            similarities = (profiles[leaf] @ profiles.T).max(0)
            similarities[leaf] = -np.inf
            node_indices.append(similarities.argmax())
    return PatchLayout(np.array(node_indices), token_indices)


def split_into_leaves(positions: np.ndarray, depth: int) -> list[np.ndarray]:
    """Halve the nodes `depth` times, by the columns of `positions` in turn. The lower half is the smaller one."""
    leaves = [np.arange(len(positions))]
    for level in range(depth):
        keys = positions[:, level % positions.shape[1]]
        sorted_leaves = (leaf[np.argsort(keys[leaf], kind="stable")] for leaf in leaves)
        leaves = [half for leaf in sorted_leaves for half in np.split(leaf, [len(leaf) // 2])]
    return leaves


def _compute_unit_profiles(series: TimeSeries) -> np.ndarray:
    """Return each node's mean day, minus the mean of all nodes and slots, as a (node, feature) unit vector."""
    period = series.clock.slots_per_day
    means = np.stack(
        [compute_nanmean(series.values[slot::period], axis=0) for slot in range(min(period, len(series)))], 1
    )
    profiles = np.nan_to_num(means - compute_nanmean(means, axis=None)).reshape(len(means), -1).astype(np.float64)
    norms = np.linalg.norm(profiles, axis=1, keepdims=True)
    return profiles / np.where(norms > 0, norms, 1)


def _compute_principal_components(profiles: np.ndarray) -> np.ndarray:
    return np.linalg.svd(profiles - profiles.mean(0), full_matrices=False).U[:, :2]
