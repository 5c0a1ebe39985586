"""Each method's faithfulness, and beside it its cost."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tokentilt.report.figures.canvas import BLUE, GREEN, VERMILION, add_legend, label, new_figure
from tokentilt.report.templating import seconds

_MARKS: dict[str, dict[str, Any]] = {
    "use": {"color": GREEN, "marker": "*", "markersize": 12},
    "fine": {"color": BLUE, "marker": "o", "markersize": 5.5},
    "avoid": {"color": VERMILION, "marker": "X", "markersize": 6.5},
    "not judged": {"color": "#666666", "marker": "o", "markersize": 5.5, "markerfacecolor": "white"},
}
_WIDTH, _LINE = 4.2, 0.26  # inches


def faithfulness_and_cost(points: pd.DataFrame, measure: str, bars: Sequence[float]) -> Figure:
    """`points` has method, advice, seconds_per_text, texts, value, low and high.

    With `bars`, which the advice holds intervals against, the values are shares of the best gain.
    """
    points = points.sort_values("value").reset_index(drop=True)
    figure = new_figure(_WIDTH, 1.15 + _LINE * len(points))
    axes = figure.subplots()
    axes.hlines(
        points.index, points["low"], points["high"], [_MARKS[name]["color"] for name in points["advice"]]
    )
    for place, point in points.iterrows():
        axes.plot(point["value"], place, zorder=3, **_MARKS[point["advice"]])
    handles = [
        Line2D([], [], ls="", label=name, **_MARKS[name]) for name in _MARKS if name in set(points["advice"])
    ]
    handles.append(axes.axvline(0, color="#777777", linewidth=0.8, linestyle="--", label="random"))
    for bar, colour in zip(bars, (VERMILION, GREEN), strict=False):
        handles.append(axes.axvline(bar, color=colour, linewidth=0.8, linestyle=":", label=f"{bar:.0%}"))
    if bars:
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2.5, 5, 10]))
    axes.set(xlabel=measure, ylim=(-0.6, len(points) - 0.4))
    axes.set_yticks(np.arange(len(points)), [label(name, 22) for name in points["method"]])
    costs = [f"{seconds(point.seconds_per_text)}, n={point.texts:.0f}" for point in points.itertuples()]
    beside = axes.secondary_yaxis("right")
    beside.set_yticks(np.arange(len(points)), costs, size=7)
    beside.spines["right"].set_visible(False)
    beside.tick_params(length=0)
    add_legend(figure, handles, 3)
    return figure
