"""How well a model classifies."""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

from tokentilt.readers.rows import has


def classification_scores(
    gold: np.ndarray, predicted: np.ndarray, families: Iterable[Hashable]
) -> dict[str, float]:
    """Return the accuracy, macro F1 and balanced accuracy of predicted class numbers. -1 is no class.

    `chance` is the accuracy of always predicting the most common class, and `n` the number of texts.
    `families` has a key for each text, which it shares with its copies. `independent_n` is how many
    independent texts all of them are worth: Kish's effective sample size.
    """
    gold = gold.astype(int)
    classes = np.union1d(gold, predicted)
    family_sizes = np.array(list(Counter(families).values()))
    independent_n = round(len(gold) ** 2 / np.sum(family_sizes**2))
    return {
        "accuracy": float(np.mean(gold == predicted)),
        "f1": float(f1_score(gold, predicted, labels=classes[classes >= 0], average="macro")),
        "chance": float(np.bincount(gold).max() / len(gold)),
        "n": len(gold),
        "independent_n": independent_n,
        **_balanced_accuracy(gold, predicted, copies=len(gold) / independent_n),
    }


def _balanced_accuracy(gold: np.ndarray, predicted: np.ndarray, copies: float) -> dict[str, float]:
    """Return the balanced accuracy, which is the mean recall of the classes, and its z-score.

    The z-score says by how many standard errors the predictions beat the same predictions in random order. It
    is 0 where shuffling changes nothing, as when only one class is predicted. `copies` is the number of
    rows for each independent text.
    """
    classes, counts = np.unique(gold, return_counts=True)
    recalls = np.array([np.mean(predicted[gold == one] == one) for one in classes])
    # A class's share of the predictions is also its expected recall after shuffling.
    shares = np.array([np.mean(predicted == one) for one in classes])
    texts = len(gold)
    # The variance of the sum of the recalls, over all ways to shuffle the predictions.
    variance = (
        (np.sum(shares * (1 - shares) / counts) - (shares.sum() - shares.sum() ** 2) / texts)
        * texts
        / max(texts - 1, 1)
    )
    # The last term is a continuity correction: half an independent text of the smallest class.
    lead = recalls.sum() - shares.sum() - 0.5 * copies / counts.min()
    return {
        "balanced_accuracy": float(recalls.mean()),
        "balanced_z": float(lead / np.sqrt(variance)) if variance > 1e-12 else 0.0,
    }


def scores_on_explained_texts(rows: pd.DataFrame, families: pd.Series) -> list[dict[str, Any]]:
    """Score one model's predictions on the texts that were explained, for use where it has no test scores.

    `rows` are its attributions, and `families` has by instance a key that a text shares with its copies. The
    result has a row of the `models` table for each seed, and is empty without labels or predictions.
    """
    if not (has(rows, "label") and has(rows, "predicted")):
        return []
    texts = rows.dropna(subset=["label", "predicted"]).drop_duplicates(["seed", "instance"])
    scores = []
    for (dataset, model, seed), own in texts.groupby(["dataset", "model", "seed"]):
        class_numbers, _ = pd.factorize(np.concatenate([own["label"], own["predicted"]]))
        labels, predictions = class_numbers.reshape(2, -1)
        row = {"dataset": dataset, "model": model, "seed": seed}
        scores.append(row | classification_scores(labels, predictions, own["instance"].map(families)))
    return scores
