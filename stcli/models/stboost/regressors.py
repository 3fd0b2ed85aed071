"""STBoost's learners: one for the point forecast, and one for the quantiles around it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import xgboost

from stcli.errors import InputError
from stcli.models.settings import STBoostSettings
from stcli.models.stboost.features import FeatureTable
from stcli.process import ProgressCallback

_RIDGE_PENALTY = 0.05
_WEATHER_RIDGE_PENALTY = 1.0
"""All nodes share the weather, so its effective sample size is much smaller."""
_COVARIATE_RIDGE_PENALTY = 0.01
_HUBER_DELTA = 0.25
"""MAE is minimized as a pseudo-Huber loss, which has a nonzero curvature."""
_BIN_COUNT = 64
_MAX_BINNING_SAMPLES = 30_000
_BOOSTER_OPTIONS = {"min_child_weight": 100, "colsample_bynode": 0.35, "max_bin": _BIN_COUNT, "base_score": 0}
_QUANTILE_OPTIONS = {
    "objective": "reg:quantileerror",
    "max_depth": 4,
    "learning_rate": 0.15,
    "min_child_weight": 200,
    "colsample_bynode": 0.35,
    "max_bin": _BIN_COUNT,
}
_QUANTILE_TREE_COUNT = 40
_HELD_OUT_FRACTION = 0.3
_MAX_QUANTILE_SAMPLES = 100_000


@dataclass(frozen=True)
class ResidualRegressor:
    """A ridge regression plus boosted trees. Only the ridge extrapolates beyond the residuals seen in training."""

    coefficients: np.ndarray
    booster: xgboost.Booster

    @classmethod
    def fit(
        cls, table: FeatureTable, actual: np.ndarray, settings: STBoostSettings, seed: int, progress: ProgressCallback
    ) -> Self:
        """Fit to the (sample,) `actual` values, minimizing `settings.objective`."""
        is_mae = settings.objective == "mae"
        weights = table.scale / table.scale.mean()
        target = (actual - table.baseline) / table.scale
        coefficients, linear_forecast = _fit_ridge(table, target, weights, is_mae)
        tree_target = target - linear_forecast
        inputs = _get_tree_inputs(table, linear_forecast)
        rows = np.random.default_rng(seed).choice(len(inputs), min(len(inputs), _MAX_BINNING_SAMPLES), replace=False)
        bins = xgboost.QuantileDMatrix(inputs[rows], max_bin=_BIN_COUNT)
        matrix = xgboost.QuantileDMatrix(inputs, max_bin=_BIN_COUNT, ref=bins)
        del inputs

        def compute_gradient_and_hessian(forecast: np.ndarray, _: xgboost.DMatrix) -> tuple[np.ndarray, np.ndarray]:
            error = forecast - tree_target
            hessian = _reweight_for_mae(weights, error) if is_mae else weights
            return hessian * error, hessian

        options = _BOOSTER_OPTIONS | settings.model_dump(include={"max_depth", "learning_rate"}) | {"seed": seed}
        booster = xgboost.Booster(options, [matrix])
        for iteration in range(settings.n_estimators):
            booster.update(matrix, iteration, compute_gradient_and_hessian)
            progress("Fitting STBoost", iteration + 1, settings.n_estimators)
        return cls(coefficients, booster.reset())

    def predict(self, table: FeatureTable) -> np.ndarray:
        """Return the (sample,) forecasts in original units."""
        linear_forecast = _get_linear_inputs(table) @ self.coefficients
        tree_forecast = self.booster.inplace_predict(_get_tree_inputs(table, linear_forecast))
        return table.baseline + table.scale * (linear_forecast + tree_forecast)


@dataclass(frozen=True)
class QuantileRegressor:
    """Shallow boosted trees, trained by the pinball loss, for the distance of each quantile from the median."""

    booster: xgboost.Booster

    @classmethod
    def fit(
        cls, table: FeatureTable, actual: np.ndarray, settings: STBoostSettings, seed: int, progress: ProgressCallback
    ) -> Self:
        """Fit to the latest rows' errors under a regressor that has not seen them: in-sample ones are too small."""
        is_held_out = np.arange(len(actual)) >= int((1 - _HELD_OUT_FRACTION) * len(actual))
        if is_held_out.all():
            raise InputError("loss:pinball needs at least 2 training targets.")
        regressor = ResidualRegressor.fit(
            table.select_rows(~is_held_out), actual[~is_held_out], settings, seed, progress
        )
        table = table.select_rows(is_held_out)
        median = regressor.predict(table)
        rows = np.random.default_rng(seed).permutation(len(median))[:_MAX_QUANTILE_SAMPLES]
        inputs = _get_quantile_inputs(table, median)[rows]
        errors = ((actual[is_held_out] - median) / table.scale)[rows]
        matrix = xgboost.QuantileDMatrix(inputs, errors, max_bin=_BIN_COUNT)
        options = _QUANTILE_OPTIONS | {"quantile_alpha": np.array(settings.quantile_levels), "seed": seed}
        return cls(xgboost.train(options, matrix, _QUANTILE_TREE_COUNT))

    def predict(self, table: FeatureTable, median: np.ndarray, levels: Sequence[float]) -> np.ndarray:
        """Return ascending (sample, level) offsets in original units, with 0 at level 0.5."""
        offsets = np.sort(self.booster.inplace_predict(_get_quantile_inputs(table, median)))
        return (offsets - offsets[:, levels.index(0.5), None]) * table.scale[:, None]


def _get_quantile_inputs(table: FeatureTable, median: np.ndarray) -> np.ndarray:
    levels = np.column_stack([median / table.scale, (median - table.baseline) / table.scale])
    return np.hstack([np.abs(table.residual_features), table.context_features, levels])


def _get_linear_inputs(table: FeatureTable) -> np.ndarray:
    """Return the residual features, a copy of them that decays with the step, the weather and the covariates."""
    decayed = table.residual_features / np.sqrt(1 + table.context_features[:, :1])
    return np.hstack([table.residual_features, decayed, table.weather_features, table.covariate_features])


def _get_tree_inputs(table: FeatureTable, linear_forecast: np.ndarray) -> np.ndarray:
    return np.hstack([table.residual_features, table.context_features, linear_forecast[:, None]])


def _fit_ridge(table: FeatureTable, target: np.ndarray, weights: np.ndarray, is_mae: bool) -> tuple[np.ndarray, ...]:
    """Return the coefficients and the fitted values. MAE is minimized by iteratively reweighted least squares."""
    inputs = _get_linear_inputs(table)
    counts = [2 * table.residual_features.shape[1], table.weather_features.shape[1], table.covariate_features.shape[1]]
    penalties = np.repeat([_RIDGE_PENALTY, _WEATHER_RIDGE_PENALTY, _COVARIATE_RIDGE_PENALTY], counts)
    current_weights = weights
    for _ in range(3 if is_mae else 1):
        weighted = inputs.T * current_weights
        gram = (weighted @ inputs).astype(np.float64)
        regularizer = np.diag(penalties * gram.diagonal() + 1e-6)
        coefficients = np.linalg.solve(gram + regularizer, weighted @ target).astype(np.float32)
        fitted_values = inputs @ coefficients
        current_weights = _reweight_for_mae(weights, fitted_values - target)
    return coefficients, fitted_values


def _reweight_for_mae(weights: np.ndarray, error: np.ndarray) -> np.ndarray:
    """Return the weights under which a least-squares step lowers the pseudo-Huber loss."""
    return weights / np.sqrt(1 + (error / _HUBER_DELTA) ** 2)
