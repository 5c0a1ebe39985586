"""How well a model classifies."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

from tokentilt.readers.rows import has


def classification_scores(gold: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """Return accuracy, macro F1, the accuracy of always naming the commonest class, and the balanced one."""
    gold = gold.astype(int)
    return {
        "accuracy": float(np.mean(gold == predicted)),
        "f1": float(f1_score(gold, predicted, average="macro")),
        "chance": float(np.bincount(gold).max() / len(gold)),
        "n": len(gold),
        **_balanced(gold, predicted),
    }


def _balanced(gold: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """Return the classes' mean recall, and by how many standard errors it beats shuffled predictions."""
    classes, counts = np.unique(gold, return_counts=True)
    recalls = np.array([np.mean(predicted[gold == one] == one) for one in classes])
    shares = np.array([np.mean(predicted == one) for one in classes])
    texts = len(gold)
    variance = (
        (np.sum(shares * (1 - shares) / counts) - (shares.sum() - shares.sum() ** 2) / texts)
        * texts
        / max(texts - 1, 1)
    )
    lead = recalls.sum() - shares.sum() - 0.5 / counts.min()
    return {
        "balanced_accuracy": float(recalls.mean()),
        "balanced_z": float(lead / np.sqrt(variance)) if variance > 1e-12 else 0.0,
    }


def scores_on_explained_texts(rows: pd.DataFrame) -> list[dict[str, Any]]:
    """Return rows of the `models` table from one model's attributions, for where no test set was scored."""
    if not (has(rows, "label") and has(rows, "predicted")):
        return []
    texts = rows.dropna(subset=["label", "predicted"]).drop_duplicates(["seed", "instance"])
    scores = []
    for (dataset, model, seed), own in texts.groupby(["dataset", "model", "seed"]):
        class_numbers, _ = pd.factorize(np.concatenate([own["label"], own["predicted"]]))
        labels, predictions = class_numbers.reshape(2, -1)
        scores.append(
            {"dataset": dataset, "model": model, "seed": seed} | classification_scores(labels, predictions)
        )
    return scores
