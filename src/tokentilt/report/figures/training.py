"""Accuracy, faithfulness and bias against the training step, for models with `train.keep_steps`."""

from collections.abc import Iterator
from functools import partial
from itertools import cycle, product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from tokentilt.analysis.verdicts import PROBED
from tokentilt.report.figures.canvas import (
    BLUE,
    GREEN,
    INK,
    VERMILION,
    WIDTH,
    Picture,
    add_legend,
    label,
    new_figure,
)
from tokentilt.report.glossary import GAIN_INTERVAL
from tokentilt.report.naming import run_title
from tokentilt.store.results import Tables
from tokentilt.store.tables import of_ranks

_COLOURS = (BLUE, VERMILION, GREEN, "#CC79A7", "#E69F00", "#56B4E9", INK)
_MARKERS = "os^vDPX*"
_AXES = {"position": "position", "sentence": "sentence position", "lexical": "word"}
_GAIN_READING = (
    "Faithfulness is how much more the prediction depends on a method's top units than on random ones. It is "
    f"a change in probability, so it also grows as the model gets surer. A bar is a {GAIN_INTERVAL}."
)
_BIAS_READING = (
    "Bias-agg is how unevenly a method's top units fall, from 0 to 1, less what chance gives. The "
    "bias may be the method's or the model's. Where the texts leave room for real signal, it is called a "
    "preference. A bar is a 95% interval over texts, for these seeds."
)


def training_pictures(result: Tables) -> Iterator[Picture]:
    """Yield the figures of each model that has kept checkpoints, for each dataset and shuffled control."""
    metadata = result.metadata
    roles = metadata.roles
    gains = result.gains[result.gains["metric"] == "gain"]
    gains = gains.assign(ci_low=gains["excess_low"], ci_high=gains["excess_high"])
    biases = result.bias[(result.bias["metric"] == "agg") & (result.bias["subset"] == "all")]
    for model in dict.fromkeys(map(roles.trained_to_end, roles.steps)):
        for dataset, design in metadata.designs.items():
            ticks = _ticks(result, roles.source_of(dataset), model)
            title = f"{run_title(metadata, dataset, model)}, during training"
            if design != "artificial":  # with random labels, there is nothing to be faithful to
                key = (dataset, model, "gain")
                yield from _picture(
                    gains, key, ticks, f"{title}: faithfulness", "faithfulness", _GAIN_READING
                )
            for ranks, axis in product(metadata.analysis.rank_ranges, _AXES):
                rows = of_ranks(biases, ranks).query("axis == @axis")
                is_bias = design == "artificial" or axis in PROBED.get(design, ())
                measure = f"{'bias' if is_bias else 'preference'} of the {ranks.in_words(metadata.unit)}"
                words = (f"{title}: {measure}, by {_AXES[axis]}", "Bias-agg beyond chance", _BIAS_READING)
                yield from _picture(rows, (dataset, model, axis + ranks.suffix), ticks, *words)


def _ticks(result: Tables, dataset: str, model: str) -> dict[str, str]:
    """Return the axis label of a model and of each of its checkpoints, by name, in the order of training."""
    roles = result.metadata.roles
    kept = sorted((step, name) for name, step in roles.steps.items() if roles.trained_to_end(name) == model)
    steps = {name: f"{step:,}" for step, name in kept} | {model: "final"}
    accuracy = result.models[result.models["dataset"] == dataset].groupby("model")["accuracy"].mean()
    return {name: f"{step}\n{accuracy[name]:.0%}" for name, step in steps.items()}


def _picture(
    table: pd.DataFrame,
    key: tuple[str, str, str],
    ticks: dict[str, str],
    title: str,
    measure: str,
    reading: str,
) -> Iterator[Picture]:
    """Yield the figure of a table's `excess` for the dataset in `key`, unless it has no values."""
    rows = table[(table["dataset"] == key[0]) & table["model"].isin(ticks)].dropna(subset="excess")
    if len(rows):
        yield Picture("training", key, title, reading, partial(_lines, rows, ticks, measure))


def _lines(rows: pd.DataFrame, ticks: dict[str, str], measure: str) -> Figure:
    """Draw each method's `excess` with its interval, over the models in `ticks`."""
    methods = dict(list(rows.groupby("method")))
    figure = new_figure(WIDTH, 2.5 + 0.16 * np.ceil(len(methods) / 2))
    axes = figure.subplots()
    places = np.arange(len(ticks))
    # The methods stand side by side at each step, so that their bars do not cover each other.
    shifts = (np.arange(len(methods)) - (len(methods) - 1) / 2) * 0.4 / len(methods)
    handles = []
    for (method, own), shift, colour, marker in zip(
        methods.items(), shifts, cycle(_COLOURS), cycle(_MARKERS)
    ):
        points = own.set_index("model").reindex(ticks)
        axes.vlines(places + shift, points["ci_low"], points["ci_high"], colour, linewidth=0.7, alpha=0.6)
        style: dict[str, Any] = {"color": colour, "marker": marker, "markersize": 3.5, "linewidth": 1.1}
        handles += axes.plot(places + shift, points["excess"], label=label(method, 22), **style)
    axes.axhline(0, color="#777777", linewidth=0.8, linestyle="--")
    axes.set_xticks(places, list(ticks.values()))
    axes.set(xlabel="training step, and accuracy", ylabel=measure)
    add_legend(figure, handles, 2)
    return figure
