"""Diagnostics of a judge that grades single texts. Their evidence is the rows of `grade_rows`."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy.stats import norm, rankdata, spearmanr

from tokentilt.analysis.judging import LENGTH_LEVEL
from tokentilt.analysis.rates import Rate
from tokentilt.analysis.resampling import LEVEL
from tokentilt.core.documents import Document
from tokentilt.diagnostics import base, judges, label_errors
from tokentilt.diagnostics.base import Conclusion, Diagnostic, Finding, Measured, Row
from tokentilt.diagnostics.shares import Share
from tokentilt.store import evidence

_FEWEST = 12  # labelled texts, for a correlation
_FEW_LEVELS = 10  # of a label, up to which each is a group of its own
_LEAST_CORRELATION = 0.1  # of length and grade, that makes a finding
_WIDEST_CORRELATION = 0.3  # that the evidence may allow, where it is ruled out
_RESAMPLES = 400
_MOST_RESAMPLED = 1000  # texts


def grade_rows(
    texts: Sequence[Document], labels: np.ndarray, grades: np.ndarray, again: np.ndarray | None
) -> Iterator[Row]:
    """Yield each text's grade with its label, any second grade, and its length. NaN is a missing number.

    A class counts as its index.
    """
    for index, text in enumerate(texts):
        of_text = {"instance": text.instance}
        yield of_text | {"metric": evidence.GRADED, "value": grades[index], "chance": labels[index]}
        if again is not None:
            yield of_text | {"metric": evidence.GRADED_AGAIN, "value": again[index], "chance": grades[index]}
        length = sum(len(part.string.strip()) for part in text.texts if not part.fixed)
        yield of_text | {"metric": evidence.LENGTH, "value": length}


def _labelled(measured: Measured) -> pd.DataFrame:
    """Return the `grade`, the `label` and the `length` of each text that has a label."""
    graded = measured.rows(evidence.GRADED)
    columns = {
        "grade": graded["value"],
        "label": graded["chance"],
        "length": measured.rows(evidence.LENGTH)["value"],
    }
    return pd.DataFrame({name: column.to_numpy(float) for name, column in columns.items()}).dropna(
        subset="label"
    )


class GraderConsistency(Diagnostic):
    """Finds a judge that gives one text another grade when it is asked again."""

    kind = "inconsistency"

    def conclude(self, measured: Measured) -> Conclusion:
        again = measured.rows(evidence.GRADED_AGAIN).dropna(subset=["value", "chance"])
        if again.empty:
            return judges.not_asked_again(measured)
        share = Share.of((again["value"] != again["chance"]).sum(), len(again))
        return judges.on_changes_when_asked_again(share, "grade", "texts", measured.setup)


class GraderAgreement(Diagnostic):
    """Finds a judge whose classes are not the labels, or whose grades order the texts otherwise."""

    kind = "disagreement"

    def conclude(self, measured: Measured) -> Conclusion:
        texts = _labelled(measured)
        if texts.empty:
            return base.not_applicable(judges.NO_LABELS)
        if len(measured.setup.classes) > 1:
            return _on_classes(texts, measured.setup.classes)
        texts = texts.dropna()[:_MOST_RESAMPLED]
        if len(texts) < _FEWEST or texts["label"].nunique() < 2:
            return base.undecided(f"It needs {_FEWEST} graded texts, with labels that differ.", len(texts))
        if texts["grade"].nunique() == 1:
            headline = f"It gives all {len(texts)} texts the grade {texts['grade'].iloc[0]:g}."
            finding = Finding("the labels", headline, "", 0.5, 0.5, len(texts))
            return base.found([finding], judges.ON_EQUAL_GRADES)
        labels, grades = texts["label"].to_numpy(), texts["grade"].to_numpy()
        draws = np.random.default_rng(0).integers(len(texts), size=(_RESAMPLES, len(texts)))
        resampled = [concordance(labels[draw], grades[draw]) for draw in draws]
        low, high = np.nanquantile(resampled, [LEVEL / 2, 1 - LEVEL / 2])
        told = f"Among {len(texts)} texts, the share of pairs that its grades order as the labels do is"
        conclusion = judges.on_agreement(concordance(labels, grades), low, high, len(texts), told)
        return judges.on_enough_texts(conclusion, measured.setup)


def _on_classes(texts: pd.DataFrame, classes: Sequence[str]) -> Conclusion:
    """Judge the balanced accuracy, so that always naming the most common class does not pass."""
    recalls = {
        classes[int(label)]: Rate(int((own["grade"] == label).sum()), len(own))
        for label, own in texts.groupby("label")
    }
    if len(recalls) < 2:
        return base.undecided(
            "All labels have one class.", len(texts), "Label texts of the other classes too."
        )
    values = np.array([rate.value for rate in recalls.values()])
    # The classes' errors are independent, so their margins add up as squares.
    below, above = np.linalg.norm(
        [np.subtract(rate.interval, rate.value) for rate in recalls.values()], axis=0
    ) / len(values)
    counts = ", ".join(f"{rate.hits} of {rate.n} “{name}”" for name, rate in recalls.items())
    told = f"It matches these labels: {counts}. The mean over the classes is"
    return judges.on_agreement(values.mean(), values.mean() - below, values.mean() + above, len(texts), told)


def concordance(labels: np.ndarray, grades: np.ndarray) -> float:
    """Return the share of the pairs with different labels that the grades order alike. A tie counts half."""
    by_label = np.sign(labels[:, None] - labels)
    pairs = np.abs(by_label).sum()
    return float(0.5 + (by_label * np.sign(grades[:, None] - grades)).sum() / pairs / 2) if pairs else np.nan


class GraderLength(Diagnostic):
    """Finds a judge whose grades follow a text's length, among texts with the same label."""

    kind = "length"

    def conclude(self, measured: Measured) -> Conclusion:
        """Test the partial rank correlation of length and grade, given the label."""
        texts = _labelled(measured).dropna()
        classes = measured.setup.classes
        if len(classes) > 2:
            return base.not_applicable("Its classes have no order. If they are numbers, give `score`.")
        if not measured.rows(evidence.LENGTH)["value"].any():
            return base.not_applicable(judges.NO_TEXTS)
        if texts.empty:
            return base.not_applicable(
                "It needs labels, which tell whether a longer text deserves its grade."
            )
        grade, length = (
            _beyond_labels(texts[name].to_numpy(), texts["label"].to_numpy()) for name in ("grade", "length")
        )
        count = len(texts)
        freedom = count - 2 - min(texts["label"].nunique(), _FEW_LEVELS)
        if freedom < _FEWEST or np.allclose(length, 0):
            return base.undecided("Too few texts with the same label differ in length.", count)
        correlation = 0.0 if np.allclose(grade, 0) else float(np.corrcoef(grade, length)[0, 1])
        margin = norm.isf(LENGTH_LEVEL / 2) / np.sqrt(freedom)  # on Fisher's scale
        low, high = np.tanh(np.arctanh(np.clip(correlation, -0.999, 0.999)) + np.array([-margin, margin]))
        figures = (
            f"Among {count} texts, and for equal labels, length and grade have a rank correlation of "
            f"{correlation:z.2f} ({low:z.2f} to {high:z.2f})."
        )
        if (low > 0 or high < 0) and abs(correlation) >= _LEAST_CORRELATION:
            favoured = "longer texts" if correlation > 0 else "shorter texts"
            if abs(correlation) < _from_wrong_labels(texts, np.sign(correlation)) + _LEAST_CORRELATION:
                return judges.on_possibly_wrong_labels(figures, favoured, count)
            gives = f"the class “{classes[1]}” more often" if len(classes) == 2 else "higher grades"
            headline = f"It gives {favoured} {gives}, beyond what the labels explain."
            finding = Finding(favoured, headline, figures, correlation, 0, count, low, high)
            return base.found([finding], judges.AGAINST_LENGTH)
        widest = max(-low, high)
        if widest > _WIDEST_CORRELATION:
            return base.undecided(figures, count)
        return base.ruled_out(figures, count, widest)


def _from_wrong_labels(texts: pd.DataFrame, sign: float) -> float:
    """Return the correlation of length and grade, in the direction `sign`, that wrong labels can cause."""
    if texts["label"].nunique() < 2:
        return 0.0
    with_length, with_grade = (
        spearmanr(texts["label"], texts[name]).statistic for name in ("length", "grade")
    )
    return max(0.0, sign * label_errors.correlation_without_bias(with_length, with_grade))


def _beyond_labels(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the ranks of some values, less what the labels predict of them."""
    levels = np.unique(labels)
    if len(levels) <= _FEW_LEVELS:
        predictors = (labels[:, None] == levels).astype(float)
    else:
        predictors = np.vander(rankdata(labels) / len(labels), 4)
    ranks = rankdata(values)
    return ranks - predictors @ np.linalg.lstsq(predictors, ranks)[0]  # type: ignore[no-any-return]
