"""XGBoost and GBRT: boosted trees for each node."""

from typing import override

import numpy as np
import xgboost

from stcli.models.boosters import deserialize_booster, serialize_booster
from stcli.models.local.base import NodeParameters, PerNodeForecaster
from stcli.models.settings import EXACT_SAMPLES, TreeSettings
from stcli.preprocessing.windows import Windows, make_windows
from stcli.tasks.series import get_forecast_origins

_BYTES_PER_TREE = 150
_BYTES_PER_LEAF = 50
"""Compressed, including the split above the leaf."""


class NodeTrees(PerNodeForecaster[TreeSettings]):
    """Boosted trees on each node's windows, with one booster for each step of the horizon."""

    uses_threads = True

    @property
    @override
    def windows(self) -> Windows:
        return make_windows(self.settings, self.slots_per_day, self.days_per_week)

    @override
    def estimate_fit_bytes(self, slot_count: int) -> float:
        leaf_count = min(2 ** min(self.settings.max_depth, 64), slot_count)
        return self.horizon * self.settings.n_estimators * (_BYTES_PER_TREE + _BYTES_PER_LEAF * leaf_count)

    @override
    def fit_node(self, values: np.ndarray, filled: np.ndarray) -> NodeParameters:
        all_origins = get_forecast_origins(self.history, len(values), self.horizon)
        # XGBoost makes no split that gains less than 1e-6. A power of two enlarges small targets without rounding.
        scale = 2.0 ** max(0, -np.frexp(np.nanmax(np.abs(values)))[1])
        parameters = {"target_scale": np.array([scale], np.float32)}
        for step in range(self.horizon):
            origins = all_origins[~np.isnan(values[all_origins + step])]
            if not len(origins):
                raise ValueError("no observed target with complete windows before it")
            booster = self._fit_booster(self._build_features(filled, origins, step), values[origins + step], scale)
            parameters[f"step{step}"] = serialize_booster(booster)
        return parameters

    @override
    def predict_node(self, parameters: NodeParameters, filled: np.ndarray, origins: np.ndarray) -> np.ndarray:
        forecasts = []
        for step in range(self.horizon):
            booster = deserialize_booster(parameters[f"step{step}"], thread_count=1)
            forecasts.append(booster.inplace_predict(self._build_features(filled, origins, step)))
        return np.stack(forecasts, axis=1) / parameters["target_scale"]

    def _build_features(self, filled: np.ndarray, origins: np.ndarray, step: int) -> np.ndarray:
        lags = np.concatenate([window.lags - window.get_offset(step) for window in self.windows.values()])
        return filled[origins[:, None] - lags]

    def _fit_booster(self, features: np.ndarray, targets: np.ndarray, scale: float) -> xgboost.Booster:
        settings = self.settings
        # hist splits at a sample, not halfway between two, which costs accuracy if samples are few.
        auto_method = "exact" if len(targets) < EXACT_SAMPLES else "hist"
        options = {
            "tree_method": auto_method if settings.tree_method == "auto" else settings.tree_method,
            "base_score": scale * (targets.mean(dtype=float) if settings.base_score is None else settings.base_score),
            **settings.model_dump(include={"max_depth", "learning_rate", "reg_lambda"}),
            "nthread": 1,
        }
        matrix = xgboost.DMatrix(features, scale * targets, nthread=1)
        booster = xgboost.Booster(options, [matrix])
        for iteration in range(settings.n_estimators):
            booster.update(matrix, iteration)
        return booster
