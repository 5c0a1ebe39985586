"""What a judge said, whether it was asked just now or its verdicts were recorded."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tokentilt.analysis.judging import verdicts
from tokentilt.core.documents import Document
from tokentilt.diagnostics.base import Row, Setup
from tokentilt.diagnostics.graders import grade_rows
from tokentilt.diagnostics.verdicts import Shares, class_shares, pair_rows
from tokentilt.store import evidence

TIE = "tie"
_COLUMNS = {
    evidence.AS_GIVEN: "verdict",
    evidence.EXCHANGED: "verdict_swapped",
    evidence.AS_GIVEN_AGAIN: "verdict_again",
}


class Observed(NamedTuple):
    setup: Setup
    evidence: list[Row]
    verdicts: list[Row]  # of the table of that name


def of_pairs(setup: Setup, pairs: Sequence[Document], shares: Shares) -> Observed:
    """Return what a judge of pairs said, from its probabilities in each order."""
    classes = setup.classes
    is_read = (shares[evidence.AS_GIVEN].sum(1) > 0) & (shares[evidence.EXCHANGED].sum(1) > 0)
    rows = [*pair_rows(pairs, classes, shares), *_readable_rows(pairs, is_read)]
    table = [
        _of_text(pair, "" if pair.label is None else classes[pair.label])
        | {_COLUMNS[metric]: _named(own[index], classes) for metric, own in shares.items()}
        for index, pair in enumerate(pairs)
    ]
    return Observed(setup, rows, table)


def of_graded_pairs(
    setup: Setup, pairs: Sequence[Document], grades: np.ndarray, again: np.ndarray | None
) -> Observed:
    """Return what a judge said that grades each text of a pair alone. `grades` are [pairs, 2], or NaN.

    The higher grade wins, wherever its text stands.
    """

    def shares_of(own: np.ndarray) -> np.ndarray:
        return np.where(
            np.isnan(own).any(1, keepdims=True), 0, class_shares(np.nan_to_num(own), are_scores=True)
        )

    given = shares_of(grades)
    shares = {evidence.AS_GIVEN: given, evidence.EXCHANGED: given[:, ::-1]}
    if again is not None:
        shares[evidence.AS_GIVEN_AGAIN] = shares_of(again)
    return of_pairs(setup, pairs, shares)


def of_single_texts(
    setup: Setup, texts: Sequence[Document], labels: np.ndarray, grades: np.ndarray, again: np.ndarray | None
) -> Observed:
    """Return what a judge of single texts said. A class is given as its index, and NaN is no grade."""

    def shown(number: float) -> str:
        if np.isnan(number):
            return ""
        return setup.classes[int(number)] if len(setup.classes) > 1 else f"{number:g}"

    table = [
        _of_text(text, shown(labels[index]))
        | {"verdict": shown(grades[index]), "verdict_again": "" if again is None else shown(again[index])}
        for index, text in enumerate(texts)
    ]
    rows = [*grade_rows(texts, labels, grades, again), *_readable_rows(texts, ~np.isnan(grades))]
    return Observed(setup, rows, table)


def _of_text(text: Document, label: str) -> Row:
    return {"instance": text.instance, "id": text.id, "label": label}


def _named(shares: np.ndarray, classes: Sequence[str]) -> str:
    """Return the class that one verdict names, "tie" for several, or "" if it could not be read."""
    winners = np.flatnonzero(verdicts(shares)).tolist()
    return TIE if len(winners) > 1 else "".join(classes[one] for one in winners)


def _readable_rows(texts: Sequence[Document], is_read: np.ndarray) -> list[Row]:
    """Return the evidence of the diagnostic `no_class`."""
    return [
        {"instance": text.instance, "metric": evidence.ON_CLASSES, "value": float(value)}
        for text, value in zip(texts, is_read, strict=True)
    ]
