"""Heatmaps whose cells spell out their numbers."""

import pandas as pd
from matplotlib.figure import Figure

from tokentilt.report.figures.canvas import GREY, WIDTH, label, new_figure

_COLUMN, _ROW, _FOR_LABELS = 0.5, 0.42, 1.7  # inches


def grid(cells: pd.DataFrame, palette: str, limits: tuple[float, float], measure: str) -> Figure:
    """`cells` has row, column, text, and shade, which is NaN for a grey cell."""
    import seaborn as sns  # it takes a while, and `explain` draws nothing

    shades, texts = (cells.pivot(index="row", columns="column", values=name) for name in ("shade", "text"))
    figure = new_figure(max(WIDTH, _FOR_LABELS + _COLUMN * shades.shape[1]), _FOR_LABELS + _ROW * len(shades))
    axes = figure.subplots()
    shared = {"ax": axes, "annot": texts.to_numpy(), "fmt": "", "annot_kws": {"size": 6.5}, "linewidths": 1}
    shared |= {"xticklabels": False, "yticklabels": False}
    if (is_grey := shades.isna() & texts.notna()).any(axis=None):
        sns.heatmap(is_grey.astype(float), mask=~is_grey, cmap=[GREY], cbar=False, **shared)
    key = {"label": measure, "location": "top", "shrink": 0.7, "aspect": 25}
    sns.heatmap(shades, vmin=limits[0], vmax=limits[1], cmap=palette, cbar_kws=key, **shared)
    rows, columns = ([label(name, 36) for name in names] for names in shades.axes)
    axes.set_yticks([index + 0.5 for index in range(len(rows))], rows, rotation=0)
    axes.set_xticks(
        [index + 0.5 for index in range(len(columns))],
        columns,
        rotation=35,
        ha="right",
        rotation_mode="anchor",
    )
    axes.set(xlabel="", ylabel="")
    axes.tick_params(length=0)
    return figure
