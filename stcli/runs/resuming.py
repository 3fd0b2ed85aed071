"""Reopen an interrupted run, after checking that its code and its data are unchanged."""

import shutil
from typing import Any

from stcli import plugins
from stcli.config.experiment import ExperimentConfig
from stcli.errors import InputError
from stcli.evaluation.loading import Experiment, prepare_experiment
from stcli.files import TEMPORARY_PATTERN, read_json
from stcli.process import ProgressCallback
from stcli.runs import provenance
from stcli.runs import record as layout
from stcli.runs.store import StoredRun
from stcli.runs.training import hash_data


def reopen_run(
    run: StoredRun, frame: Any, trust_code: bool, progress: ProgressCallback
) -> tuple[StoredRun, Experiment, bool]:
    """Mark the locked `run` unfinished and delete its partial results. Return it, its experiment and its `refit`."""
    experiment, refit = _restore_run(run, frame, trust_code, progress)
    for name in layout.RESULT_DIRECTORIES:
        shutil.rmtree(run.directory / name, ignore_errors=True)
    for path in run.directory.glob(TEMPORARY_PATTERN):
        path.unlink()
    record = run.record.update(status="unfinished", error=None, resume_count=run.record.resume_count + 1)
    record.write(run.directory)
    return StoredRun(run.directory, record), experiment, refit


def _restore_run(run: StoredRun, frame: Any, trust_code: bool, progress: ProgressCallback) -> tuple[Experiment, bool]:
    """Return the experiment of `run` and its `refit`. Raise `InputError` if its code or its data has changed."""
    record = run.record
    prefix = f"Run {record.id} cannot be resumed"
    is_same_code = False
    try:
        if record.format_version == layout.FORMAT_VERSION:
            state = read_json(run.directory / layout.RESUME_FILE)
            is_same_code = state["source_hash"] == provenance.compute_source_hash(record.dependencies.modules)
    except layout.READ_ERRORS as error:
        raise InputError(f"{run.directory} has no checkpoint that can be read: {error}. Train again.") from error
    if not is_same_code:
        raise InputError(f"{prefix}: stcli has changed since it began. Use that version, or train again.")
    request = record.request.resolve_paths()
    if request.reads_frame and frame is None:
        raise InputError(f"{prefix}: it reads a frame. In Python, call stcli.resume(run, frame).")
    if frame is not None and not request.reads_frame:
        raise InputError(f"{prefix}: it reads its files, not a frame.")

    def check_plugin(reference: str, source: plugins.PluginSource) -> None:
        if source.hash not in record.config.code.values():
            raise InputError(
                f"{prefix}: {source.path} has changed since it began, or a module that it imports. "
                f"{layout.CODE_DIRECTORY}/ has the old ones."
            )
        if plugins.is_file_reference(reference) and not (trust_code or source.is_trusted):
            raise InputError(f"{prefix}: {source.path} was not trained with here. If you trust it, add --trust-code.")

    # A run directory may come from anyone, so each model's file is checked before resolving executes it.
    references = [(request.model.values | request.data.values | request.overrides).get("model")]
    references += [member.values.get("model") for member in request.members]
    for reference in filter(plugins.is_file_reference, map(str, references)):
        check_plugin(reference, plugins.PluginSource.read(reference))
    config = ExperimentConfig.resolve(request)
    for reference, source in config.plugin_sources.items():
        check_plugin(reference, source)
    experiment = prepare_experiment(config, frame, progress)
    if hash_data(experiment) != state["data_hash"]:
        raise InputError(f"{prefix}: {record.data} has changed since it began. Restore the data, or train again.")
    return experiment, state["refit"]
