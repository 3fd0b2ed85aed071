"""What all plots share: their file, their style and their labels."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from io import BytesIO
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.ticker import LogLocator, NullFormatter

from stcli.data.series import Nodes
from stcli.errors import InputError
from stcli.files import write_atomically

PlotTarget = Path | BytesIO
"""A stream receives a PNG."""

_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
_STYLE = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "date.converter": "concise"}


def check_plot_path(path: Path) -> None:
    """Raise unless the suffix of `path` is a supported image format."""
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"--plot {path} has an unsupported suffix. Use one of {', '.join(_SUFFIXES)}.")


@contextmanager
def create_figure(target: PlotTarget, width: float, height: float) -> Iterator[Figure]:
    """Yield a figure, then save it to `target`. Math text is off, so a dollar sign in a name stays literal."""
    if isinstance(target, Path):
        check_plot_path(target)
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure((width, height), dpi=110, layout="constrained")
        yield figure
        for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis) if axis.get_scale() == "log"):
            low, high = axis.get_view_interval()
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 200 * low else (1,)))
            axis.set_major_formatter("{x:g}")  # the default formatter needs math text
            axis.set_minor_formatter(NullFormatter())
        with write_atomically(target) if isinstance(target, Path) else nullcontext(target) as destination:
            figure.savefig(destination)


def select_renderable_label(candidates: Sequence[str], max_length: int = 24) -> str:
    """Return the first candidate for which the font has all glyphs, or else the last, truncated to `max_length`."""
    charmap = get_font(findfont(FontProperties())).get_charmap()
    label = next((text for text in candidates if all(ord(character) in charmap for character in text)), candidates[-1])
    return label if len(label) <= max_length else f"{label[: max_length - 1]}…"


def get_node_label(nodes: Nodes, index: int) -> str:
    """Return the name of a node, or else its id or its number, whichever the font can render."""
    return select_renderable_label([nodes.names[index], nodes.ids[index], f"node {index + 1}"])
