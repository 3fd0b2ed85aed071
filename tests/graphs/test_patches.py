from dataclasses import replace

import numpy as np
import pytest

from stcli.errors import InputError
from stcli.graphs.patches import build_patch_layout, choose_patch_shape, split_into_leaves
from tests.samples import make_series, make_traffic


def add_coordinates(series, coordinates):
    return replace(series, nodes=replace(series.nodes, coordinates=np.array(coordinates, float)))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [((8600,), (12, 3, 128)), ((716,), (8, 3, 32)), ((716, 9, 16), (9, 2, 16)), ((1,), (0, 1, 1))],
)
def test_patch_shape_has_expected_depth_leaf_size_and_patch_count(arguments, expected):
    assert choose_patch_shape(*arguments) == expected


@pytest.mark.parametrize(("arguments", "key"), [((9, 4), "tree_depth:4"), ((9, 3, 3), "patch_count:3")])
def test_patch_shape_that_does_not_fit_raises(arguments, key):
    with pytest.raises(InputError, match=key):
        choose_patch_shape(*arguments)


def test_leaves_are_split_by_latitude_and_then_longitude():
    positions = np.array([[3, 0], [0, 9], [4, 5], [1, 2], [2, 7]])
    assert [leaf.tolist() for leaf in split_into_leaves(positions, 2)] == [[3], [1], [0], [2, 4]]


@pytest.mark.parametrize("node_count", [1, 2, 3, 11, 100])
@pytest.mark.parametrize("is_located", [True, False])
def test_layout_gives_each_node_one_token_of_its_own(node_count, is_located, caplog):
    values = make_traffic(node_count=node_count)
    values[:, -1] = np.nan
    series = make_series(values)
    coordinates = np.random.default_rng(0).random((node_count, 2)) * (1 if is_located else np.nan)
    shape = choose_patch_shape(node_count)
    layout = build_patch_layout(add_coordinates(series, coordinates), shape)
    assert len(layout.node_indices) == shape.token_count
    assert layout.node_indices[layout.token_indices].tolist() == list(range(node_count))
    assert all(len(set(leaf)) == shape.leaf_size for leaf in layout.node_indices.reshape(-1, shape.leaf_size))
    assert ("lacks coordinates" in caplog.text) != is_located


def test_short_leaf_is_padded_with_most_similar_profile():
    day = np.array([[9, 0, 8], [0, 9, 1], [0, 9, 0], [9, 0, 9]], np.float32)
    series = add_coordinates(make_series(np.tile(day, (5, 1))), [[0, 0], [1, 0], [2, 0]])
    assert build_patch_layout(series, choose_patch_shape(3, 1)).node_indices.tolist() == [0, 2, 1, 2]
