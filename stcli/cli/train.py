"""`stcli train`."""

from typing import Annotated, Any

from typer import Option

from stcli.cli.common import DATA_OPTION, MODEL_OPTION, AsJson, Overrides, RunsDir, Scheduler, show_progress
from stcli.errors import InputError
from stcli.files import to_json


def train(
    model: Annotated[str | None, MODEL_OPTION] = None,
    data: Annotated[str | None, DATA_OPTION] = None,
    params: Overrides = None,
    seed: Annotated[int | None, Option(help="Seed of the weights and the order of samples. Default: 0.")] = None,
    name: Annotated[str | None, Option(help="A name for selecting the run later.")] = None,
    refit: Annotated[bool, Option("--refit", help="After scoring, refit on all the data for predict.")] = False,
    resume: Annotated[str | None, Option(metavar="RUN", help="Resume an interrupted run.")] = None,
    trust_code: Annotated[bool, Option("--trust-code", help="With --resume: execute an untrusted plug-in.")] = False,
    jobs: Annotated[int | None, Option(help="Folds to fit at once, in worker processes. Default: 1.")] = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
    runs_dir: RunsDir = None,
) -> None:
    """Train a model and score it on the test split."""
    if resume is None and (model is None or data is None):
        raise InputError("train needs -m MODEL and -d DATA, or --resume RUN.")
    if resume is not None and (refit or any(option is not None for option in (model, data, params, seed, name))):
        raise InputError("--resume uses the run's stored options, and takes no -m, -d, -p, --seed, --name or --refit.")
    from stcli.benchmarking import training
    from stcli.config.parsing import parse_overrides
    from stcli.reporting.summaries import format_scores

    with show_progress() as progress:
        options: dict[str, Any] = {"jobs": jobs, "scheduler": scheduler, "runs_dir": runs_dir, "progress": progress}
        if resume is not None:
            run = training.resume(resume, trust_code=trust_code, **options)
        else:
            keys = parse_overrides(params)
            run = training.train(model or "", data, keys, seed=seed or 0, name=name, refit=refit, **options)
    print((to_json if as_json else format_scores)(run.summarize()), end="")
