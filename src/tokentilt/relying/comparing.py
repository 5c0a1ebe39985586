"""Models' predictions on the texts as they are: their accuracy, and where two of them differ."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from tokentilt.analysis.examples import surfaces
from tokentilt.core.documents import Document
from tokentilt.core.grouping import grouped
from tokentilt.methods import algorithm
from tokentilt.phrases.effects import predicted_classes
from tokentilt.phrases.models import ComparedModel
from tokentilt.report.shown import Explanation, ShownText, pieces, tells_sign, title_of
from tokentilt.report.templating import percent

SHOWN = 6  # flipped predictions that are highlighted

Row = dict[str, Any]


def model_rows(
    models: Sequence[ComparedModel], texts: Sequence[Document], outputs: list[np.ndarray]
) -> list[Row]:
    """Return a row for each model with its accuracy and a Wilson interval, on the texts that have a label.

    `outputs` has each model's outputs [texts, classes], which may cover only the first texts. Without labels
    there are no rows.
    """
    rows = []
    for one, own in zip(models, outputs, strict=True):
        predicted = zip(texts, predicted_classes(own), strict=False)
        right = [text.label == prediction for text, prediction in predicted if text.label is not None]
        if right:
            low, high = binomtest(int(sum(right)), len(right)).proportion_ci(method="wilson")
            rows.append(
                {
                    "model": one.name,
                    "n": len(right),
                    "accuracy": np.mean(right),
                    "ci_low": low,
                    "ci_high": high,
                }
            )
    return rows


def flip_rows(texts: Sequence[Document], outputs: list[np.ndarray], classes: Sequence[str]) -> list[Row]:
    """Return a row for each text on which two models predict different classes, the most confident first.

    `outputs` has both models' probabilities [texts, classes], which may cover only the first texts. Rows are
    sorted by the lower of the two probabilities. The columns that end in `_against` are the second model's.
    """
    rows = [
        {
            "instance": text.instance,
            "id": text.id,
            "text": " | ".join(text.segments),
            "label": "" if text.label is None else classes[text.label],
            "predicted": classes[first.argmax()],
            "probability": first.max(),
            "predicted_against": classes[second.argmax()],
            "probability_against": second.max(),
        }
        for text, first, second in zip(texts, *outputs, strict=False)
        if first.any() and second.any() and first.argmax() != second.argmax()
    ]
    return sorted(rows, key=lambda row: -min(row["probability"], row["probability_against"]))


def _to_show(flips: list[Row]) -> list[Row]:
    """Choose a few of the texts on which two models disagree, to be highlighted on the page.

    Each pair of predictions, such as (positive, negative) and (negative, positive), takes its turn, since
    each kind of disagreement may have its own cause.
    """
    directions = grouped(flips, lambda row: (row["predicted"], row["predicted_against"]))
    return [row for turn in zip_longest(*directions) for row in turn if row][:SHOWN]


def highlights(
    models: Sequence[ComparedModel], texts: Sequence[Document], flips: list[Row], classes: list[str]
) -> list[ShownText]:
    """Explain a few texts on which the two models disagree (`flips`), and return them coloured for the page.

    Both models explain the class that the first one predicts, so that a colour means the same for both.
    """
    shown = _to_show(flips)
    if not shown:
        return []
    by_instance = {text.instance: text for text in texts}
    scored = []
    for one in models:
        # Set each text's label to the class to explain, which `target="gold"` then selects.
        aimed = [
            replace(by_instance[row["instance"]], label=one.own_output(classes.index(row["predicted"])))
            for row in shown
        ]
        runner = one.runner(aimed, target="gold")
        # Compute the attributions, without reporting progress.
        runner.extend({one.method_name: len(aimed)}, lambda *_: None)
        scored.append(one.rows(runner, len(aimed)))
    return [_card(flip, models, scored, classes) for flip in shown]


def _card(
    flip: Row, models: Sequence[ComparedModel], scored: list[pd.DataFrame], classes: list[str]
) -> ShownText:
    """Return a text on which two models disagree, as shown on the page: coloured once for each model.

    `flip` is the text's row of the table `flips`, and `scored` has each model's token attributions. The two
    colourings share a scale, unless the models use different methods.
    """
    of_text = [rows[rows["instance"] == flip["instance"]] for rows in scored]
    is_shared = len({one.method_name for one in models}) == 1
    scale = max(rows["score"].abs().max() for rows in of_text) if is_shared else np.nan
    lines = []
    for one, rows, own, suffix in zip(models, scored, of_text, ("", "_against"), strict=True):
        signed = tells_sign(algorithm(one.method), one.method.options(), rows["score"])
        target = classes[own["target"].iloc[0]]
        probability = own["probability"].iloc[0]
        remark = f"predicted {flip['predicted' + suffix]} ({percent(flip['probability' + suffix])})"
        coloured = pieces(surfaces(own), own["score"], scale)
        lines.append(Explanation(one.name, "", signed, target, probability, coloured, remark=remark))
    title = f"{title_of(flip['instance'], flip['id'])} · both lines explain {lines[0].target}"
    return ShownText(title, "", flip["label"], lines)
