import numpy as np
import pytest

from tests.models.neural.helpers import (
    are_different,
    build_network,
    get_dependency_mask,
    get_nonzero_indices,
    make_noise,
    replace_values,
)


@pytest.mark.slow
@pytest.mark.parametrize("if_node", [True, False])
def test_stid_on_equal_histories_differs_only_by_node_embedding(if_node):
    network, batch = build_network("STID", (3, 0, 0), if_node=if_node)
    forecast = network(replace_values(batch, "closeness", ..., make_noise(2, 3, 1, 1)))
    assert are_different(forecast[:, :, 0], forecast[:, :, 1]) == if_node


@pytest.mark.slow
@pytest.mark.parametrize(("field", "values"), [("slot_of_day", (3, 4)), ("weekday", np.eye(7)[:2])])
def test_stid_output_depends_on_slot_and_weekday_of_last_input(field, values):
    network, batch = build_network("STID", (3, 0, 0), with_calendar=False)
    is_changed = [
        are_different(*(network(replace_values(batch, field, np.s_[:, step], value)) for value in values))
        for step in range(4)
    ]
    assert is_changed == [False, False, True, False]


@pytest.mark.slow
def test_stid_forecast_is_independent_of_other_nodes():
    assert get_nonzero_indices(get_dependency_mask(*build_network("STID", (3, 0, 0)), node=4).any(0)) == [4]
