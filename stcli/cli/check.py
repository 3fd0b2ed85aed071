"""`stcli check`."""

from stcli.cli.common import AsJson, Model, Overrides, show_progress
from stcli.errors import StcliError
from stcli.files import to_json


def check(model: Model, params: Overrides = None, as_json: AsJson = False) -> None:
    """Run the conformance checks on a model."""
    from stcli.benchmarking import conformance
    from stcli.config.parsing import parse_overrides
    from stcli.reporting.tables import format_text_table

    with show_progress() as progress:
        errors = conformance.check(model, parse_overrides(params), progress=progress)
    rows = [{"check": key, "result": "failed" if error else "passed", "fault": error} for key, error in errors.items()]
    print(to_json(rows) if as_json else format_text_table(rows), end="")
    if failure_count := sum(map(bool, errors.values())):
        raise StcliError(f"{failure_count} of {len(errors)} checks failed.")
