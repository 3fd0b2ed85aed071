import numpy as np
import pytest

import stcli
from stcli.data.series import MAX_MAGNITUDE, MIN_PEAK_MAGNITUDE
from stcli.errors import InputError
from tests.samples import make_hourly_counts, read_content

COUNTS = make_hourly_counts(days=20)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (COUNTS * 1e20, "supported range"),
        (COUNTS * -1e20, "supported range"),
        (COUNTS * 1e-20, "supported range"),
        (COUNTS.cumsum() + 2e9, "range from 2e\\+09 to .* steps of 128"),
        (COUNTS / 100 + 2e9, "steps of 128"),
        (COUNTS / 100 + 1e6, "steps of 0.0625"),
    ],
)
def test_check_value_range_beyond_float32_raises(table, message):
    with pytest.raises(InputError, match=message):
        read_content(table)


@pytest.mark.parametrize("table", [COUNTS + 1e7, COUNTS * 1e8, COUNTS * 0 + 0.1, COUNTS.mask(COUNTS > 110, 2**32 - 1)])
def test_check_value_range_large_exact_values_passes(table):
    assert np.allclose(read_content(table).values[..., 0], table, rtol=1e-7, atol=0)


def test_read_series_declared_sentinel_beyond_range_is_masked():
    table = COUNTS.mask(COUNTS > 110, 2.0**64)
    with pytest.raises(InputError, match="missing_value"):
        read_content(table)
    assert np.isnan(read_content(table, missing_value=2.0**64).values).sum() == (COUNTS > 110).sum().sum()


@pytest.mark.slow
@pytest.mark.parametrize("factor", [MAX_MAGNITUDE / 200, MIN_PEAK_MAGNITUDE / 50])
@pytest.mark.parametrize(
    ("model", "keys"),
    [("STBoost", {"n_estimators": 20}), ("XGBoost", {}), ("HMM", {}), ("ARIMA", {}), ("STID", {"max_epoch": 2})],
)
def test_train_at_range_limits_keeps_relative_error(model, keys, factor):
    expected, actual = (stcli.train(model, table, keys).metrics["wape"] for table in (COUNTS, COUNTS * factor))
    assert actual == pytest.approx(expected, rel=0.1)
