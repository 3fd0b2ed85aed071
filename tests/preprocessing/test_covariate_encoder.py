"""The scaling, categories and storage of encoded covariates."""

import numpy as np

from stcli.data.covariates import Covariate
from stcli.data.series import TimeSeries
from stcli.preprocessing.covariates import MAX_CATEGORIES, CovariateEncoder
from tests.samples import make_series, make_station_events


def make_area_series(values, availability="known", length=None, **fields):
    covariate = Covariate(np.float32(values)[:, None], ("x",), availability=availability, **fields)
    return make_series(np.ones((length or len(values), 2))).add_covariates([covariate])


def test_transform_each_availability_has_its_shape():
    series = make_station_events(days=3).series.replace_weather(np.arange(72, dtype=np.float32)[:, None])
    size = Covariate(np.arange(6, dtype=np.float32)[:, None], ("size",), ("node", "feature"), "static")
    series = series.add_covariates([size])
    encoded = CovariateEncoder.fit(series).transform(series, 5)
    assert [array.shape for array in encoded] == [(72, 1, 1), (77, 6, 1), (6, 1)]
    assert {array.dtype for array in encoded} == {np.dtype(np.float32)}
    np.testing.assert_array_equal(encoded.known[:72], series.covariates["known/event"].values)
    assert not CovariateEncoder.fit(series, include_weather=False).get_features("past")


def test_transform_without_covariates_has_no_features():
    series = make_series(np.ones((8, 2)))
    encoded = CovariateEncoder.fit(series).transform(series, 2)
    assert [array.shape for array in encoded] == [(8, 1, 0), (10, 1, 0), (2, 0)]


def test_fit_known_covariate_ignores_slots_after_training():
    series = make_area_series([1, 3, 1, 3, 7, 900], length=4)
    encoded = CovariateEncoder.fit(series).transform(series, 3)
    assert encoded.known.ravel().tolist() == [-1, 1, -1, 1, 5, 10, 0]


def test_fit_mostly_zero_covariate_keeps_zero():
    series = make_area_series([0, 0, 500, 0, 0])
    assert CovariateEncoder.fit(series).transform(series, 0).known.ravel().tolist() == [0, 0, 1, 0, 0]


def test_fit_constant_covariate_is_dropped_with_warning(caplog):
    assert not CovariateEncoder.fit(make_area_series([0, 0, 0, 1], length=3)).features
    assert "constant in training: x" in caplog.text


def test_transform_missing_past_value_is_forward_filled():
    series = make_area_series([np.nan, 1, 3, np.nan], "past")
    assert CovariateEncoder.fit(series).transform(series, 1).past.ravel().tolist() == [0, -1, 1, 1]


def test_transform_unseen_category_is_zero():
    series = make_area_series([0, 1, 1, 2], length=3, categories=("sun", "rain", "snow"))
    encoder = CovariateEncoder.fit(series)
    assert [feature.name for feature in encoder.features] == ["x=rain", "x=sun"]
    assert encoder.transform(series, 1).known[:, 0].tolist() == [[0, 1], [1, 0], [1, 0], [0, 0]]


def test_transform_rare_or_unseen_event_category_counts_as_any_event():
    categories = ("", "match", "parade", "concert")
    series = make_area_series([1, 0, 1, 2, 2, 3], length=5, categories=categories, is_sparse=True)
    encoder = CovariateEncoder.fit(series)
    assert [feature.name for feature in encoder.features] == ["x", "x=match"]
    assert encoder.transform(series, 2).known[2:, 0].tolist() == [[1, 1], [1, 0], [1, 0], [1, 0], [0, 0]]


def test_fit_many_categories_keeps_most_frequent():
    series = make_area_series([*range(40), 39], categories=tuple(map(str, range(40))))
    features = CovariateEncoder.fit(series).features
    assert len(features) == MAX_CATEGORIES
    assert features[0].category == "39"


def test_load_saved_encoder_and_series_give_same_features(tmp_path):
    series = make_area_series([0, 1, 1, 0, 1], length=3, categories=("sun", "rain"))
    encoder = CovariateEncoder.fit(series)
    assert CovariateEncoder.load(tmp_path) == CovariateEncoder()
    encoder.save(tmp_path)
    series.save(tmp_path / "series")
    restored = CovariateEncoder.load(tmp_path).transform(TimeSeries.load(tmp_path / "series"), 2)
    np.testing.assert_array_equal(restored.known, encoder.transform(series, 2).known)
