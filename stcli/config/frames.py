"""Store the frames that stand for auxiliary files, so that a request holds only plain values."""

import hashlib
from collections.abc import Mapping
from typing import Any

from stcli.data.settings import COVARIATE_FILE_KEYS, TableReaderConfig
from stcli.files import get_cache_directory, write_atomically
from stcli.settings import ensure_list

_FRAME_KEYS = ("nodes_file", "covariates_file", *COVARIATE_FILE_KEYS)


def store_frames(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Replace each frame by the path of a copy in the cache, which workers and resumed runs can read too."""
    result = dict(overrides)
    for key in result.keys() & _FRAME_KEYS:
        items = ensure_list(result[key])
        if any(map(_is_frame, items)):
            paths = [_store_frame(item, index) if _is_frame(item) else item for index, item in enumerate(items, 1)]
            result[key] = paths[0] if _is_frame(result[key]) else paths
    return result


def _is_frame(value: Any) -> bool:
    return hasattr(value, "columns")


def _store_frame(frame: Any, number: int) -> str:
    """Write `frame` to a directory that is named by its content, and return the file's path."""
    from stcli.data.tables.table import Table  # it imports pandas

    content = Table.open(frame, TableReaderConfig()).read().to_parquet(index=False)
    path = get_cache_directory() / "frames" / hashlib.sha256(content).hexdigest()[:16] / f"frame_{number}.parquet"
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
    return str(path)
