"""The stored form of an XGBoost booster."""

import zlib

import numpy as np
import xgboost


def serialize_booster(booster: xgboost.Booster) -> np.ndarray:
    """Return the compressed bytes of `booster` in XGBoost's UBJSON format, which its later versions can read."""
    return np.frombuffer(zlib.compress(booster.save_raw("ubj"), level=1), np.uint8)


def deserialize_booster(data: np.ndarray, thread_count: int = 0) -> xgboost.Booster:
    """Load the result of `serialize_booster`. A `thread_count` of 0 uses all cores."""
    booster = xgboost.Booster({"nthread": thread_count})
    booster.load_model(bytearray(zlib.decompress(data.tobytes())))
    return booster
