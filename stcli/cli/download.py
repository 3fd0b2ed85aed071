"""`stcli download`."""

import logging
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from stcli.cli.common import AsJson, print_to_stderr, show_progress
from stcli.errors import InputError, StcliError
from stcli.files import to_json

log = logging.getLogger(__name__)


def download(
    names: Annotated[list[str] | None, Argument(metavar="NAME...", help="Names from `list data`.")] = None,
    download_all: Annotated[bool, Option("--all", help="Download the whole catalog.")] = False,
    source: Annotated[Path | None, Option("--from", help="Import a local file or directory instead.")] = None,
    as_json: AsJson = False,
) -> None:
    """Download public datasets to the cache and print their paths."""
    from stcli.data.catalog import GENERATED, fetch_entry, find_entry, import_local_file, load_catalog

    if not names and not download_all:
        raise InputError("download needs a NAME or --all. `stcli list data` shows the names.")
    entries = list(load_catalog().values()) if download_all else []
    for name in names or ():
        if name.casefold() in GENERATED:
            log.info(f"{name} is generated, so there is nothing to download.")
        else:
            entries.append(find_entry(name))
    if source and len(entries) > 1:
        raise InputError(f"--from takes one NAME, got {len(entries)}.")

    results: list[dict[str, Any]] = []
    try:
        for entry in entries:
            try:
                with show_progress() as progress:
                    paths = import_local_file(entry, source) if source else fetch_entry(entry, progress)
            except StcliError as error:
                results.append({"name": entry.name, "paths": [], "error": str(error)})
                if len(entries) == 1:
                    raise
                print_to_stderr(f"Error: {error}")
            else:
                results.append({"name": entry.name, "paths": list(map(str, paths)), "error": None})
                if not as_json:
                    print(*paths, sep="\n")
    finally:
        if as_json:
            print(to_json(results), end="")
    if failed_names := [result["name"] for result in results if result["error"]]:
        raise StcliError(f"Not downloaded: {', '.join(failed_names)}.")
