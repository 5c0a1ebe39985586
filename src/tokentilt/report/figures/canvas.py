"""What all figures share: a style that colour-blind readers can follow, and their files."""

import io
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from textwrap import wrap
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.transforms import Bbox

from tokentilt.store.files import digest

WIDTH = 3.8  # inches: legible both on a phone and in a paper's column
_TITLE_LETTERS = 12  # to an inch
BLUE = "#0072B2"
PALE = "#8fc1de"
VERMILION = "#D55E00"
GREEN = "#00805e"
GREY = "#dcdcdc"
INK = "#222222"
_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "font.sans-serif": ["DejaVu Sans", "Arial"],
    "text.parse_math": False,
    "svg.fonttype": "none",  # text stays text, which is small, and shows in any script
    "svg.hashsalt": "tokentilt",
    "legend.frameon": False,
    "legend.fontsize": 7.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@contextmanager
def _styled() -> Iterator[None]:
    """Apply our style to matplotlib within the block, and silence its warnings of missing glyphs."""
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()  # the same figure, whatever a user's own style is
        mpl.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


@dataclass
class Picture:
    kind: str
    key: tuple[str, ...]  # dataset and model first, where it has them
    title: str
    reading: str  # how to read it
    draw: Callable[[], Figure]
    # By method: the axis and the category of each place that it shows, so that a claim can link to it.
    places: dict[str, set[tuple[str, str]]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """The figure's file name, without a suffix. If it had to be made safe, a digest keeps it unique."""
        name = "_".join((self.kind, *self.key))
        safe = re.sub(r"[^\w.+-]", "-", name, flags=re.ASCII)[:150]
        return safe if safe == name else f"{safe}-{digest(name)[:6]}"

    @cached_property
    def figure(self) -> Figure:
        """The drawn figure, without a title."""
        with _styled():
            figure = self.draw()
            ConstrainedLayoutEngine().execute(figure)  # once, and not for each file that is saved
        figure.set_layout_engine("none")
        for legend in figure.legends:  # so that a title above the figure leaves it in place
            legend.set_bbox_to_anchor((0, 0, 1, 1), figure.transFigure)
        return figure

    @cached_property
    def svg(self) -> str:
        """The figure as SVG, for the page."""
        figure = self.figure
        buffer = io.StringIO()
        with _styled():
            figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
        return buffer.getvalue()

    def png(self) -> bytes:
        """Return the figure as PNG, with the title above it, so that the file can be passed on alone."""
        figure = self.figure
        buffer = io.BytesIO()
        width, height = figure.get_size_inches()
        lines = wrap(label(self.title, 200), int(_TITLE_LETTERS * width))
        with _styled():
            title = figure.text(0.5, 1, "\n".join(lines), ha="center", va="bottom", size=9)
            # The area to save, in inches: the figure, and room above it for the title's lines.
            whole = Bbox([[0, 0], [width, height + 0.16 * len(lines) + 0.08]])
            figure.savefig(buffer, format="png", dpi=150, bbox_inches=whole, pil_kwargs={"compress_level": 3})
        title.remove()  # the figure is cached, and its other uses have no title
        return buffer.getvalue()


def label(text: str, most: int = 26) -> str:
    """Return a text from the user as a printable label of at most `most` characters.

    It is shortened in the middle, since names often differ at their ends.
    """
    text = "".join(letter if letter.isprintable() else "�" for letter in " ".join(text.split()))
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


def new_figure(width: float, height: float) -> Figure:
    """Return an empty figure of this size in inches. matplotlib makes room for the labels within it."""
    return Figure((width, height), layout="constrained")


def add_legend(figure: Figure, handles: list[Any], columns: int) -> None:
    """Put a compact legend above a figure."""
    spacing: dict[str, Any] = {"columnspacing": 1, "handlelength": 1.4, "handletextpad": 0.4, "borderpad": 0}
    figure.legend(handles=handles, ncols=columns, loc="outside upper center", **spacing)
