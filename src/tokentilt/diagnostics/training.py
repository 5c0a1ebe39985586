"""Diagnostics of a model's training: was its head trained, and did it learn its task?"""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from tokentilt.analysis.checks import HIGH_F1, UNFINISHED, beats_guessing
from tokentilt.diagnostics import base
from tokentilt.diagnostics.base import Conclusion, Diagnostic, Finding, Measured, Row, Setup, Subject
from tokentilt.diagnostics.shares import Share
from tokentilt.store import evidence

_FINE_TUNE = "Use a fine-tuned checkpoint."
_MORE_LABELS = "Give it more texts with labels."


class Untrained(Diagnostic):
    """Finds a classification head that was never trained."""

    kind = "untrained"
    needs_sound_outputs = False

    def why_not(self, setup: Setup) -> str | None:
        """Return why this diagnostic does not apply, or None if the model has a classification head."""
        if setup.is_unfinished:
            return UNFINISHED
        return None if setup.has_head else "The model has no classification head that we can see."

    def measure(self, subject: Subject, count: int) -> Iterator[Row]:
        """Yield one row: 1 if the classification head's weights look randomly initialised, else 0."""
        yield {"metric": evidence.LOOKS_UNTRAINED, "value": float(subject.model.origin.looks_untrained)}

    def conclude(self, measured: Measured) -> Conclusion:
        """Report a fault if the checkpoint has no weights for the classification head.

        If it has weights that look randomly initialised, the fault is undecided. In both cases no other
        result on this model can be trusted.
        """
        if measured.scores.get("untrained_head"):
            detail = "Its classification head was never trained: the checkpoint has no weights for it."
            return base.found([Finding("", detail, "", 1, 0, 0)], _FINE_TUNE, blocks=True)
        looks_untrained = measured.rows(evidence.LOOKS_UNTRAINED)["value"]
        if looks_untrained.empty:
            return base.not_run("Its weights were not looked at.")
        if looks_untrained.any():
            reason = "The weights of its classification head look randomly initialised."
            return replace(base.undecided(reason, 0, _FINE_TUNE), blocks=True)
        return base.ruled_out("Its head looks trained.", 0, 0)


class NotLearned(Diagnostic):
    """Finds a model that does not beat guessing. It reads the accuracy, which is measured anyway."""

    kind = "not_learned"
    needs_model = False
    needs_sound_outputs = False

    def why_not(self, setup: Setup) -> str | None:
        """Return why this diagnostic does not apply, as on random labels, or None if it does."""
        if setup.design == "artificial":
            return "The labels are random, so there is nothing to learn."
        return UNFINISHED if setup.is_unfinished else None

    def conclude(self, measured: Measured) -> Conclusion:
        """Report a fault if the accuracy is not clearly above that of always predicting the commonest label.

        With few labelled texts that is only "undecided". In both cases no other result can be trusted.
        """
        scores = measured.scores
        if pd.isna(scores.get("accuracy")) or scores["chance"] == 1:
            return base.not_applicable("It needs labels of two classes or more.")
        right = _right_predictions(measured)
        figures = _accuracy_in_words(right, measured)
        if beats_guessing(scores):
            if right.low <= scores["chance"]:
                balanced = scores["balanced_accuracy"]
                figures += f" With the classes weighed equally, its accuracy is {balanced:.0%}."
            return base.ruled_out(figures, right.n, 1 - right.low)
        if scores["f1"] >= HIGH_F1:
            return base.undecided(f"{figures} On so few texts, that could be luck.", right.n, _MORE_LABELS)
        headline = "It does not clearly beat guessing."
        finding = right.finding("", headline, figures, scores["chance"])
        if right.n < base.FEWEST_TEXTS:
            remedy = "Train it for longer, or give it more test texts." if measured.is_study else _MORE_LABELS
            return replace(base.undecided(finding.detail, right.n, remedy), blocks=True)
        remedy = "Check its labels and its training."
        if right.high * len(measured.setup.classes) < 1:
            remedy = (
                "That is worse than guessing. Check that the classes are named in the order of its outputs."
            )
        return base.found([finding], remedy, blocks=True)


def _right_predictions(measured: Measured) -> Share:
    """Return the model's accuracy as a `Share`: correct predictions among independent texts.

    For a judge of pairs, it comes from the pairs that were tested in both orders, in their given order.
    """
    accuracy = measured.judge.accuracy if measured.judge else None
    if accuracy:
        return Share.of(round(accuracy.as_given * accuracy.n), accuracy.n)
    count = int(measured.scores["independent_n"])
    return Share.of(round(measured.scores["accuracy"] * count), count)


def _accuracy_in_words(right: Share, measured: Measured) -> str:
    """Return sentences that set the `right` predictions beside those of guessing."""
    scores = measured.scores
    share = right.in_words()
    if not measured.judge and right.n < scores["n"]:
        interval = f"{right.low:.0%} to {right.high:.0%}, since related texts and copies count once"
        share = f"{scores['accuracy']:.0%} of {scores['n']:.0f} texts ({interval})"
    return f"It is right on {share}, where always naming the commonest label gets {scores['chance']:.0%}."
