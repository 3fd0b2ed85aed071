"""`stcli inspect`."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Option

from stcli.cli.common import AsJson, Data, Overrides, show_progress
from stcli.files import to_json

log = logging.getLogger(__name__)


def inspect(
    data: Data,
    params: Overrides = None,
    plot: Annotated[Path | None, Option(help="Plot the dataset to a .png, .svg or .pdf.")] = None,
    save: Annotated[Path | None, Option(metavar="NAME.data.yml", help="Save the inferred data config.")] = None,
    as_json: AsJson = False,
) -> None:
    """Summarize a dataset and show how it is parsed."""
    from stcli.config.parsing import check_save_path, parse_overrides
    from stcli.reporting.summaries import format_inspection
    from stcli.runs import inspection
    from stcli.runs.outputs import check_output_path, list_input_paths

    overrides = parse_overrides(params)
    if plot:
        from stcli.reporting.figures import check_plot_path
        from stcli.reporting.plots import plot_data

        check_plot_path(plot)
        check_output_path(plot, list_input_paths(overrides, data), None)
    if save:
        check_save_path("data", save)
    with show_progress() as progress:
        result = inspection.inspect(data, overrides, progress=progress)
    if plot:
        plot_data(result, plot)
    if save:
        result.save(save)
        log.info(f"Saved. Use it as -d {save}")
    print((to_json if as_json else format_inspection)(result.facts), end="")
