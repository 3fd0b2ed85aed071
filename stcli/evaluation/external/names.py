"""The names that other tools give to the columns or arrays of a forecast."""

import logging
import re
from collections.abc import Iterable

from stcli.errors import InputError
from stcli.evaluation.quantiles import get_interval_levels

FORECAST_NAMES = "forecasts?|predict(?:ions?|ed)|y?preds?|yhat"
"""A pattern for `filter_names`, as is `ACTUAL_NAMES`."""
ACTUAL_NAMES = "actual|(?:ground)?truth|y|ytrue"
MEDIAN = 0.5
_QUANTILE = re.compile(r"q?(0?\.\d+)", re.IGNORECASE)
_BOUND = re.compile(r"(?:(lower|upper)|.+-(lo|hi))(?:[ _-]?(\d+(?:\.\d+)?))?", re.IGNORECASE)

log = logging.getLogger(__name__)


def find_quantile_names(names: Iterable[str], source_name: str, interval_level: float | None) -> dict[float, str]:
    """Return, by ascending level, the `names` of the forms `q0.1`, `0.1`, `lower_80` and `Model-lo-80`.

    `lower` and `upper` have the percentage `interval_level`. Of a bound and a quantile at one level, the quantile
    counts, since `predict` can write both.
    """
    quantiles: dict[float, str] = {}
    bounds: dict[float, str] = {}
    for name in names:
        if match := _QUANTILE.fullmatch(name):
            names_by_level = quantiles
            level = float(match[1])
        elif match := _BOUND.fullmatch(name):
            percent = float(match[3]) if match[3] else interval_level
            if percent is None:
                log.info(f"{name} in {source_name} is not scored. State its percentage with --level.")
                continue
            if percent < 1:
                raise InputError(f"{source_name}: the level in {name} must be a percentage, as in lower_80.")
            names_by_level = bounds
            lower, upper = get_interval_levels(percent)
            level = lower if (match[1] or match[2]).lower().startswith("lo") else upper
        else:
            continue
        if not 0 < level < 1:
            raise InputError(f"{source_name}: {name} is the quantile {level:g}, which must lie between 0 and 1.")
        if level in names_by_level:
            raise InputError(
                f"{source_name}: {names_by_level[level]} and {name} are both the quantile {level:g}. "
                "Keep the forecasts of one model."
            )
        names_by_level[level] = name
    return dict(sorted((bounds | quantiles).items()))
