"""Summarize models across tasks: mean rank, win rate and geometric-mean skill, with bootstrap intervals."""

from typing import NamedTuple

import numpy as np

from stcli.metrics.significance import LEVEL

RESAMPLE_COUNT = 2000
_BOOTSTRAP_SEED = 0
_MAX_LOSS_RATIO = 100
"""Ratios are clipped to this and its inverse, so that one task with a loss of 0 does not decide the mean."""


class ModelSummary(NamedTuple):
    """The scores of one model across tasks. The skill is None unless every task has a baseline."""

    mean_rank: float
    win_rate: float
    win_rate_lower: float
    win_rate_upper: float
    mean_skill: float | None
    mean_skill_lower: float | None
    mean_skill_upper: float | None


def compute_ranks(losses: np.ndarray) -> np.ndarray:
    """Rank the (model, task) `losses` as `scipy.stats.rankdata` does. Importing that would add 1.3 s to `compare`."""
    lower_counts = (losses[None] < losses[:, None]).sum(1)
    equal_counts = (losses[None] == losses[:, None]).sum(1)
    return lower_counts + (equal_counts + 1) / 2


def summarize_models(ranks: np.ndarray, skills: np.ndarray) -> list[ModelSummary]:
    """Summarize the (model, task) `ranks` and `skills`, in which NaN is unknown. The intervals resample the tasks."""
    model_count, task_count = ranks.shape
    resamples = np.random.default_rng(_BOOTSTRAP_SEED).integers(task_count, size=(RESAMPLE_COUNT, task_count))

    def estimate_mean(values: np.ndarray) -> np.ndarray:
        """Return the mean, and the lower and upper bound of its percentile interval."""
        return np.array([values.mean(), *np.quantile(values[resamples].mean(1), [LEVEL / 2, 1 - LEVEL / 2])])

    summaries = []
    for model_ranks, model_skills in zip(ranks, skills, strict=True):
        win_rate = estimate_mean((model_count - model_ranks) / (model_count - 1)).tolist()
        skill = [None] * 3
        if not np.isnan(model_skills).any():
            log_gains = -np.log(np.clip(1 - model_skills, 1 / _MAX_LOSS_RATIO, _MAX_LOSS_RATIO))
            skill = (1 - np.exp(-estimate_mean(log_gains))).tolist()
        summaries.append(ModelSummary(float(model_ranks.mean()), *win_rate, *skill))
    return summaries
