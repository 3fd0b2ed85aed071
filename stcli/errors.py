"""The errors that users see, each with its exit code, and helpers for their messages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class StcliError(Exception):
    """A command failed."""

    exit_code = 1


class InputError(StcliError):
    """An argument, a setting or a file is invalid."""

    exit_code = 2


class LeakError(StcliError):
    """A forecast depends on data at or after its origin."""


class GateError(StcliError):
    """A score exceeds the limit that a gate sets."""

    exit_code = 3


@contextmanager
def require_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import in the block into an `InputError` that names the `extra` to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f"{purpose} needs {error.name}. In stcli's clone, run: pip install '.[{extra}]'") from error


def format_error(error: Exception) -> str:
    """Return the message of `error`, prefixed with its type unless it is a `StcliError` or `OSError`."""
    return str(error) if isinstance(error, StcliError | OSError) else f"{type(error).__name__}: {error}"


def suggest_closest_match(word: str, choices: Iterable[str]) -> str:
    """Return " Did you mean X?" for the choice closest to `word`, or "" if none is close."""
    by_casefold = {choice.casefold(): choice for choice in choices}
    matches = get_close_matches(word.casefold(), by_casefold, n=1)
    return f" Did you mean {by_casefold[matches[0]]}?" if matches else ""


def format_truncated_list(names: Iterable[str], max_count: int = 10) -> str:
    """Join the first `max_count` of `names`, and count the rest."""
    items = list(names)
    suffix = f" and {len(items) - max_count} more" if len(items) > max_count else ""
    return ", ".join(items[:max_count]) + suffix
