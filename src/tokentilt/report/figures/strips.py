"""Bar charts of shares, one strip for each method, on one scale."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from tokentilt.report.figures.canvas import (
    BLUE,
    GREY,
    INK,
    PALE,
    VERMILION,
    WIDTH,
    add_legend,
    label,
    new_figure,
)

_BARS, _HEADING, _LABELS = 0.46, 0.24, 0.55  # heights in inches
_BLAMED = "#f0b27a"
_DIAMOND: dict[str, Any] = {
    "marker": "D",
    "markersize": 4,
    "color": INK,
    "mec": "white",
    "mew": 0.5,
    "ls": "",
}


@dataclass(frozen=True)
class Strip:
    """`bars` has category, share and chance; perhaps a band (chance_low, chance_high), an interval (low,
    high), and the model's own lean (reference, blurred, and `blamed` where the method is said to outdo it).
    """

    method: str
    texts: int
    note: str
    bars: pd.DataFrame


def strips(shown: list[Strip], measure: str, across: str, whiskers: str = "") -> Figure:
    """`measure` names the bars, `across` their categories, and `whiskers` what low and high are."""
    shared = len({tuple(strip.bars["category"]) for strip in shown}) == 1
    pitch = _BARS + _HEADING + (0 if shared else _LABELS)
    bases = -pitch * np.arange(len(shown)) - _HEADING - _BARS
    bars = pd.concat(
        strip.bars.assign(base=base, **_columns(len(strip.bars)))
        for base, strip in zip(bases, shown, strict=True)
    )
    legend = _legend(bars, measure, whiskers)
    figure = new_figure(WIDTH, pitch * len(shown) + 0.08 * len(legend) + 0.4 + _LABELS * shared)
    axes = figure.subplots()  # one for all strips, which is several times quicker to draw than one for each
    axes.set(xlim=(0, 1), ylim=(-pitch * len(shown), 0), xlabel=across, xticks=[], frame_on=False)

    ceilings = _ceilings(shown)
    _draw_bars(axes, bars, np.repeat(ceilings, [len(strip.bars) for strip in shown]))
    for strip, base in zip(shown, bases, strict=True):
        axes.text(0, base + _BARS + 0.05, label(strip.method, 22), weight="bold", size=7.5)
        axes.text(1, base + _BARS + 0.05, f"{strip.note}n={strip.texts}", ha="right", size=7, color="#444444")
        if not shared:
            for x, name, style in _categories(strip.bars["category"]):
                axes.text(x, base - 0.03, name, {"ha": "center", "va": "top"} | style)
    if shared:
        places, names, styles = zip(*_categories(shown[0].bars["category"]), strict=True)
        axes.set_xticks(places, names)
        for text, style in zip(axes.get_xticklabels(), styles, strict=True):
            text.set(**style)
    axes.set_yticks(bases + _BARS, [f"{ceiling:.0%}" for ceiling in ceilings], size=7)
    axes.tick_params(length=0)
    add_legend(figure, legend, 2)
    return figure


def _ceilings(shown: list[Strip]) -> np.ndarray:
    """One scale for all; but a method with few texts gets a larger one, or it would flatten the others."""
    heights = ["share", "chance", "chance_high", "reference"]
    highest = np.array([strip.bars.filter(heights).max(axis=None) for strip in shown])
    texts = np.array([strip.texts for strip in shown])
    common = highest[texts >= texts.max() / 4].max()
    return (np.ceil(np.maximum(highest, common) * 22) / 20).clip(0.05, 1)


def _columns(count: int) -> dict[str, Any]:
    return {"x": (np.arange(count) + 0.5) / count, "half": 0.5 / count}


def _draw_bars(axes: Axes, bars: pd.DataFrame, ceiling: np.ndarray) -> None:
    x, half, base = (bars[name].to_numpy(float) for name in ("x", "half", "base"))

    def height(column: str) -> np.ndarray:
        return base + bars[column].to_numpy(float).clip(0, ceiling) / ceiling * _BARS

    def boxes(reach: np.ndarray, low: np.ndarray, high: np.ndarray, colours: Any) -> None:
        corners = np.array([(x - reach, low), (x + reach, low), (x + reach, high), (x - reach, high)])
        axes.add_collection(PolyCollection([*corners.transpose(2, 0, 1)], facecolors=colours, linewidths=0))

    def lines(starts: tuple[Any, Any], ends: tuple[Any, Any], colour: str, width: float) -> None:
        segments = [*np.array([starts, ends]).transpose(2, 0, 1)]
        axes.add_collection(LineCollection(segments, colors=colour, linewidths=width, clip_on=False))

    colours: Any = PALE
    if "chance_high" in bars:
        boxes(half, height("chance_low"), height("chance_high"), GREY)
        colours = np.where(bars["share"] > bars["chance_high"] + 1e-9, BLUE, PALE)
    if "blamed" in bars:
        colours = np.where(bars["blamed"], _BLAMED, PALE)
    boxes(0.62 * half, base, height("share"), colours)
    floors = np.unique(base)
    lines((0 * floors, floors), (0 * floors + 1, floors), "#777777", 0.6)
    lines((0 * floors, floors), (0 * floors, floors + _BARS), "#777777", 0.6)
    lines((x - half, height("chance")), (x + half, height("chance")), VERMILION, 1.2)
    if "high" in bars:
        lines((x, height("low")), (x, height("high")), BLUE, 1.2)
        is_cut = (bars["high"].to_numpy(float) > ceiling) & (ceiling < 1)
        axes.scatter(x[is_cut], height("high")[is_cut], s=12, marker="^", color=BLUE, clip_on=False)
    if "reference" in bars:
        beside = x + 0.3 * half
        lines((beside, height("reference")), (beside, height("blurred")), INK, 1.2)
        axes.plot(beside, height("reference"), clip_on=False, **_DIAMOND)


def _categories(categories: pd.Series) -> Iterator[tuple[float, str, dict[str, Any]]]:
    """The place, text and style of each label under a strip. Of many numbers, some are left out."""
    are_numbers = categories.str.isdigit().all()
    for index, name in list(enumerate(categories))[:: -(-len(categories) // 20) if are_numbers else 1]:
        style: dict[str, Any] = {"size": 7}
        if len(name) == 1 and not name.isalnum():  # in small type, a comma looks like a period
            style = {"size": 11, "weight": "bold"}
        elif not are_numbers:
            style |= {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
        yield (index + 0.5) / len(categories), label(name, 14), style


def _legend(bars: pd.DataFrame, measure: str, whiskers: str) -> list[Any]:
    handles: list[Any] = [Patch(color=PALE, label=measure), Line2D([], [], color=VERMILION, label="chance")]
    if "chance_high" in bars:
        handles.insert(1, Patch(color=BLUE, label="above the grey band"))
        handles.append(Patch(color=GREY, label="95% of random rankings"))
    if "reference" in bars:
        handles.insert(1, Line2D([], [], label="the model's Shapley values", **_DIAMOND))
    if "blamed" in bars and bars["blamed"].any():
        handles.append(Patch(color=_BLAMED, label="the method's excess bias"))
    if "high" in bars:
        handles.append(Line2D([], [], color=BLUE, marker="|", markersize=8, ls="", label=whiskers))
    return handles
