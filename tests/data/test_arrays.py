import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from stcli.data.arrays import compute_nanmedian, forward_fill

ARRAYS_WITH_NAN = arrays(
    np.float32, st.tuples(st.integers(1, 30), st.just(3)), elements=st.sampled_from([np.nan, 1, 2, 7])
)


@pytest.mark.slow
@given(ARRAYS_WITH_NAN)
def test_forward_fill_equals_pandas_with_limit(values):
    assert np.array_equal(forward_fill(values, 4, -1), pd.DataFrame(values).ffill(limit=7).fillna(-1))


@pytest.mark.slow
@given(ARRAYS_WITH_NAN)
def test_compute_nanmedian_equals_pandas(values):
    assert np.array_equal(compute_nanmedian(values), pd.DataFrame(values).median(), equal_nan=True)
