"""The clipping of outliers, such as a counter's overflow."""

from dataclasses import replace

import numpy as np

from stcli.data.series import TimeSeries

_PEAK_QUANTILE = 0.99
_MAX_PEAK_RATIO = 5


def compute_clip_thresholds(values: np.ndarray) -> np.ndarray:
    """Return (node, channel): `_MAX_PEAK_RATIO` times each peak magnitude, or times the mean peak if that is higher."""
    peaks = np.zeros(values.shape[1:], np.float32)
    for node, channel in np.ndindex(peaks.shape):
        magnitudes = np.abs(values[:, node, channel])
        magnitudes = magnitudes[magnitudes > 0]
        if magnitudes.size:
            peaks[node, channel] = np.quantile(magnitudes, _PEAK_QUANTILE, method="lower")
    return _MAX_PEAK_RATIO * np.maximum(peaks, peaks.mean() or np.inf)


def clip_outliers(series: TimeSeries, thresholds: np.ndarray) -> TimeSeries:
    """Clip to ±`thresholds`, so that a counter overflow corrupts neither the fit nor the features of later days."""
    is_exceeded = (np.fmin.reduce(series.values) < -thresholds) | (np.fmax.reduce(series.values) > thresholds)
    return replace(series, values=series.values.clip(-thresholds, thresholds)) if is_exceeded.any() else series
