"""A paired test of two models' losses that allows for heavy tails, autocorrelation and seeds.

It is a Diebold-Mariano test of the relative loss difference. The variance over time is the equal-weighted cosine
estimate, read against Student's t (Lazarus, Lewis, Stock and Watson, 2018).

The tests here use scipy.special, whose import takes 0.4 s. scipy.stats (`kstest`) takes 0.9 s and statsmodels
(`multipletests`) 1.3 s, more than the rest of `evaluate` or `compare`.
"""

from collections.abc import Sequence

import numpy as np

LEVEL = 0.05
MIN_ORIGINS = 4
_MAX_COSINE_TERMS = 10


def compute_p_value(losses: np.ndarray, reference: np.ndarray, is_relative: bool = True) -> float | None:
    """Return the two-sided p-value that `losses` exceed `reference`. Both have the shape (seed, origin).

    Return 1 if the estimated difference is not positive, and None for fewer than `MIN_ORIGINS` origins.
    `is_relative` is False for losses that can be negative, such as negative log densities.
    """
    from scipy.special import stdtr  # on use: a slow import

    origin_count = losses.shape[1]
    if origin_count < MIN_ORIGINS:
        return None
    # Seeds are paired one by one: averaging first would shrink one side's noise and bias the relative difference.
    by_seed = (_estimate_difference(seed_losses, reference, is_relative) for seed_losses in losses)
    estimates, residuals, effective_counts = map(np.array, zip(*by_seed, strict=True))
    if estimates.mean() <= 0:
        return 1.0

    components = [_estimate_time_variance(residuals.mean(0))]
    for seed_means in (estimates.mean(0), estimates.mean(1)):
        if len(seed_means) > 1:
            components.append((seed_means.var(ddof=1) / len(seed_means), len(seed_means) - 1))
    variances, degrees_of_freedom = np.transpose(components)
    variance = variances.sum()
    p_value = 0.0
    if variance > 0:
        welch_degrees = 1 / np.sum((variances / variance) ** 2 / degrees_of_freedom)
        p_value = 2 * stdtr(welch_degrees, -estimates.mean() / np.sqrt(variance))

    # If a few origins hold all the loss, their variance is unreliable. The sign test then bounds the p-value.
    effective_count = effective_counts.mean()
    if effective_count < origin_count / 3:
        p_value = max(p_value, 0.5 ** max(effective_count - 1, 0))
    return float(p_value)


def _estimate_difference(
    losses: np.ndarray, reference: np.ndarray, is_relative: bool
) -> tuple[np.ndarray, np.ndarray, float]:
    """Compare one seed's `losses` (origin) with each seed of `reference` (seed, origin).

    Return the weighted mean difference for each seed, each origin's jackknife residual, and the effective origin
    count. A relative difference is (a - b) / (a + b), with the weight a + b capped at its mean: the cap bounds the
    influence of an outlier, and the weight that of an origin with negligible losses.
    """
    differences = losses - reference
    weights = np.ones_like(differences)
    if is_relative:
        totals = losses + reference
        differences = _divide(differences, totals)
        weights = np.minimum(totals, totals.mean(1, keepdims=True))
    weights = _divide(weights, weights.sum(1, keepdims=True))
    estimates = (weights * differences).sum(1)
    residuals = _divide(weights * (differences - estimates[:, None]), 1 - weights)
    effective_counts = _divide(np.ones_like(estimates), (weights**2).sum(1))
    return estimates, residuals.mean(0), effective_counts.mean()


def _estimate_time_variance(residuals: np.ndarray) -> tuple[float, int]:
    """Return the variance of the sum of `residuals`, and its degrees of freedom: the number of cosine terms.

    Only terms that are slower than the autocorrelation estimate that variance, so short or persistent series get fewer.
    """
    origin_count = len(residuals)
    energy = residuals @ residuals
    autocorrelation = residuals[1:] @ residuals[:-1] / energy if energy else 0
    length_limit = max(origin_count // 16, min(origin_count // 12, 2))
    persistence_limit = int(origin_count * (1 - autocorrelation) / 7)
    term_count = max(1, min(length_limit, persistence_limit, _MAX_COSINE_TERMS))
    phases = np.pi * np.outer(np.arange(1, 1 + term_count), np.arange(origin_count) + 0.5) / origin_count
    return 2 * np.mean((np.cos(phases) @ residuals) ** 2), term_count


def _divide(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Return the quotient, or 0 where `denominator` is 0."""
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator != 0)


def adjust_holm(p_values: Sequence[float]) -> list[float]:
    """Return the Holm-adjusted `p_values`."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)[np.argsort(order)].tolist()


def compute_half_width(values: Sequence[float]) -> float | None:
    """Return the half-width of the 95% confidence interval of the mean; None for fewer than 2 values."""
    if len(values) < 2:
        return None
    from scipy.special import stdtrit

    deviation = np.subtract(values, values[0]).std(ddof=1)  # exactly 0 for equal values
    return float(stdtrit(len(values) - 1, 1 - LEVEL / 2) * deviation / np.sqrt(len(values)))


def compute_goodness_of_fit(cumulative_hazard: np.ndarray) -> dict[str, float]:
    """Run the Kolmogorov-Smirnov test that `cumulative_hazard` is Exp(1), as it is under the true process."""
    from scipy.special import kolmogorov

    count = len(cumulative_hazard)
    probabilities = np.sort(-np.expm1(-cumulative_hazard))
    empirical = np.arange(count + 1) / count
    statistic = max((empirical[1:] - probabilities).max(), (probabilities - empirical[:-1]).max())
    corrected = statistic * (count**0.5 + 0.12 + 0.11 / count**0.5)  # Stephens' finite-sample correction
    return {"ks_statistic": float(statistic), "ks_p_value": float(kolmogorov(corrected))}
