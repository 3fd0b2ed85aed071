"""Check that a model uses the covariates that it is given, and that known ones are present at its targets."""

import logging

import numpy as np

from stcli.config.experiment import ExperimentConfig
from stcli.data.series import TimeSeries
from stcli.errors import InputError, format_truncated_list
from stcli.tasks.series import SeriesTask

log = logging.getLogger(__name__)


def check_task_covariates(config: ExperimentConfig, task: SeriesTask) -> None:
    """Warn if no model of `config` uses the covariates. Otherwise, check the validation and test targets."""
    series = task.series
    names = [covariate.name for covariate in series.declared_covariates]
    names += series.weather_names if config.data.reader.covariates_file else ()
    if not names:
        return
    if not any(model.settings.uses_covariates for model in config.models):
        log.warning(
            f"{config.model.name} does not use covariates, so it ignores {format_truncated_list(names)}. "
            "STBoost and STMeta_v1, among others, use them unless with_weather is false."
        )
        return
    start = task.folds[0].validation.start
    is_target = ~np.isnan(series.values[start : task.folds[-1].test.stop]).all(2)
    hint = "Add those rows to future_covariates_file; or, if an absent row means 0, add -p covariate_absent_rows:zero."
    check_known_covariates(series, start, is_target, hint)


def check_known_covariates(series: TimeSeries, start: int, is_target: np.ndarray, hint: str) -> None:
    """Raise `InputError` if a known covariate is missing where the (slot, node) mask from the slot `start` is true."""
    for covariate in series.declared_covariates:
        if covariate.availability != "known":
            continue
        is_absent = np.isnan(covariate.take_slots(start + np.arange(len(is_target)))).reshape(len(is_target), -1)
        is_refused = is_absent & is_target
        if not is_refused.any():
            continue
        slots = start + np.flatnonzero(is_refused.any(1))
        times = series.clock.format_timestamp(slots[0])
        if len(slots) > 1:
            times = f"{len(slots):,} slots from {times} to {series.clock.format_timestamp(slots[-1])}"
        node_ids = series.nodes.ids[is_refused.any(0)]
        nodes = f", for the node(s) {format_truncated_list(node_ids, 5)}" if covariate.is_per_node else ""
        raise InputError(f"The known covariate {covariate.name} is absent for the targets at {times}{nodes}.\n{hint}")
