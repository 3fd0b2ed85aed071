"""`stcli tune`."""

import logging
import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from stcli.cli.common import AsJson, Data, Jobs, Model, Overrides, RunsDir, Scheduler, show_progress
from stcli.files import to_json

log = logging.getLogger(__name__)


def tune(
    model: Model,
    data: Data,
    params: Overrides = None,
    trials: Annotated[int | None, Option(help="Total trials. Default: 20, or as many as --timeout allows.")] = None,
    timeout: Annotated[str | None, Option(metavar="10m", help="Start no trial after this duration.")] = None,
    save: Annotated[Path | None, Option(metavar="NAME.model.yml", help="Save the best trial's config.")] = None,
    metric: Annotated[str | None, Option(help="Validation metric to minimize. Default: the task's.")] = None,
    seed: Annotated[int, Option(help="Seed of the search and of each fit.")] = 0,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
    runs_dir: RunsDir = None,
) -> None:
    """Search hyperparameters by validation score. Repeat the command to resume the study."""
    from stcli.benchmarking import tuning
    from stcli.config.parsing import check_save_path, parse_overrides
    from stcli.reporting.summaries import format_trials

    if save:
        check_save_path("model", save)
    with show_progress() as progress:
        study = tuning.tune(
            model, data, parse_overrides(params), trials=trials, timeout=timeout, metric=metric, seed=seed, jobs=jobs,
            scheduler=scheduler, runs_dir=runs_dir, progress=progress,
        )  # fmt: skip
    result = {"metric": study.metric, "best": study.best, "trials": study.trials, "study": str(study.study)}
    print((to_json if as_json else format_trials)(result), end="")
    if save:
        study.save(save)
        overrides = [word for param in params or () for word in ("-p", param)]
        log.info(f"Saved. Score it with: {shlex.join(['stcli', 'train', '-m', str(save), '-d', data, *overrides])}")
