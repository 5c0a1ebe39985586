"""Diagnostics of how a model reads: the whole text, its context at all, and every place of it alike."""

import math
from collections.abc import Iterator
from itertools import permutations

import numpy as np
import pandas as pd

from tokentilt.analysis import resampling as rs
from tokentilt.core.units import LARGE
from tokentilt.datasets.shuffle import shuffle
from tokentilt.diagnostics import base
from tokentilt.diagnostics.base import Conclusion, Diagnostic, Finding, Measured, Row, Setup, Subject, row_of
from tokentilt.diagnostics.shares import MANY_TEXTS, Share, short_of_a_finding, too_few
from tokentilt.engine.core import Engine
from tokentilt.features.base import Features
from tokentilt.run import explaining
from tokentilt.run.lengths import lengths
from tokentilt.store import evidence

# Shares of what a source adds to an answer in its best place.
USED_LESS = 0.05  # a smaller gap between two places is no finding
_WIDEST_GAP = 0.25  # that the evidence may still allow, where the fault is called ruled out
_MOST_PLACES = 5  # of a longer text, so many are spread evenly


class Unread(Diagnostic):
    """Finds texts that are cut at the model's length limit. A cut is certain, so one text is enough."""

    kind = "unread"
    needs_sound_outputs = False

    def measure(self, subject: Subject, count: int) -> Iterator[Row]:
        """Yield the share of each text that lies past the model's limit.

        That takes no pass through the model, so all texts are measured, whatever `count` is.
        """
        # The evidence table has fixed columns. Here they store the length limit and the `windows` option.
        limit = {"position": subject.engine.backend.max_length, "subject": subject.engine.request.windows}
        for length in lengths(subject.engine, subject.texts):
            yield {
                "instance": length.document.instance,
                "metric": evidence.UNREAD,
                "value": length.unread,
                **limit,
            }

    def conclude(self, measured: Measured) -> Conclusion:
        """Report a fault if any text is cut at the model's length limit, and otherwise rule it out.

        Where a function or a server may cut texts without our seeing it, the test does not apply.
        """
        texts = measured.rows(evidence.UNREAD)
        if texts.empty:
            return base.not_run()
        cut = texts[texts["value"] > 0]
        share = Share.of(len(cut), len(texts))
        if cut.empty and measured.setup.is_opaque:
            return base.not_applicable("We cannot see whether a function or a server cuts long texts.")
        if cut.empty:
            return base.ruled_out(f"None of {share.n} texts is cut at a length limit.", share.n, share.high)
        limit = f"{cut['position'].iloc[0]:,.0f} tokens"
        figures = (
            f"It stops after {limit}, which cuts {share.in_words()}. "
            f"On average, {cut['value'].mean():.0%} of such a text goes unread."
        )
        if cut["subject"].notna().any():  # the texts are already read in windows
            remedy = "Some sentences are longer than that. To read them in windows too, add --unit word."
        elif measured.setup.has_answers or measured.setup.has_focus:
            remedy = "Give it shorter contexts, or a model that reads longer ones."
        else:
            remedy = "If that part matters, read whole texts in windows of sentences: add --windows mean."
        return base.found([share.finding(limit, "It does not read every text whole.", figures)], remedy)


class IgnoresContext(Diagnostic):
    """Finds a model whose answers are as likely without their context."""

    kind = "ignores_context"

    def why_not(self, setup: Setup) -> str | None:
        """Return why this diagnostic does not apply, or None if the model's answers are explained."""
        return None if setup.has_answers else "The model writes no answer from a context."

    def cost(self, subject: Subject, count: int) -> float:
        """Return the forward passes on `count` texts: one for each, with its context deleted."""
        return count

    def measure(self, subject: Subject, count: int) -> Iterator[Row]:
        """Yield, for each text, how far the answer's log-probability falls once all context is deleted."""
        texts = subject.predicted(count)
        with subject.engine.working():
            for text in texts:
                (without,) = subject.engine.masked(text, np.zeros(len(text), dtype=bool), "delete")
                yield row_of(text, evidence.CONTEXT_FALL, value=text.logits[0] - without)

    def conclude(self, measured: Measured) -> Conclusion:
        """Report a fault if many answers stay about as likely once their whole context is deleted.

        The interval of their share must lie above `MANY_TEXTS`. Otherwise the fault is undecided or ruled
        out.
        """
        ignored = measured.rows(evidence.CONTEXT_FALL)["value"] < evidence.LEAST_FALL
        if ignored.empty:
            return base.not_run()
        share = Share.of(ignored.sum(), len(ignored))
        if share.low <= MANY_TEXTS:
            return short_of_a_finding(share, "ignores the context of", measured.setup)
        headline = f"It ignores its context for {share.in_words('answers')}."
        meaning = "With no context at all, it is still about as likely to write them, or more."
        remedy = "Those come from its memory or from the prompt; `tokentilt cite` shows which."
        return base.found([share.finding("", headline, meaning)], remedy)


class SourceOrder(Diagnostic):
    """Finds a model that uses a source more in one place than in another.

    The deciding source is moved through the places, as in Liu et al. (2024), while the answer stays.
    """

    kind = "order"

    def why_not(self, setup: Setup) -> str | None:
        """Return why this diagnostic does not apply, or None for answers explained by sentence or passage."""
        if setup.has_conversations:
            return base.TURNS_KEEP_THEIR_ORDER
        if setup.has_answers and setup.unit in LARGE:
            return None
        return "It is tested on answers whose sources are sentences or passages."

    def cost(self, subject: Subject, count: int) -> float:
        """Estimate the forward passes on `count` texts: one for each position tried, and about three more."""
        return (_MOST_PLACES + 3) * count

    def measure(self, subject: Subject, count: int) -> Iterator[Row]:
        """Yield how much each context's most important unit supports the answer at the start, middle and end.

        An answer suits the order of the context that it was written for. So the context is shuffled before
        the answer is generated, and no position is favoured.
        """
        engine = subject.engine
        shuffled, _ = shuffle(subject.texts[:count], "words", subject.run.seed)
        with engine.working():
            for text in explaining.model_inputs(engine, shuffled):
                if len(text) > 1 and not text.segment.any():  # several units, all in the first segment
                    yield from _added_by_place(engine, text)

    def conclude(self, measured: Measured) -> Conclusion:
        """Report a fault if the same passage supports the answer clearly more at one position than another.

        Of several such gaps, the most certain is reported. The fault is ruled out if there are enough texts,
        and the largest gap that they allow is small beside what the passage adds at its best position.
        """
        added = measured.rows(evidence.PLACED).pivot(index="instance", columns="subject", values="value")
        if added.empty:
            return base.not_run("No text that was tested has two sources.")
        findings, widest = _compare_places(added, measured.settings.resamples)
        if findings:
            surest = max(findings, key=lambda finding: finding.ci_low)
            return base.found(
                [surest], "Put the likeliest sources where it uses them most, or give it fewer."
            )
        count = len(added)
        if count < measured.setup.fewest_texts:
            return too_few(count, measured.setup)
        best = added.mean().max()
        reason = (
            f"The deciding source adds {best:.2f} to the log-probability of each token of the answer, and "
            f"its place changes that by at most {widest:.2f} ({count} texts)."
        )
        if widest > _WIDEST_GAP * abs(best):
            return base.undecided(reason, count)
        return base.ruled_out(reason, count, widest)


def _compare_places(added: pd.DataFrame, resamples: int) -> tuple[list[Finding], float]:
    """Compare what a passage adds to the answer at each two positions: first, in the middle and last.

    `added` has a row for each text and a column for each position. Return a finding for each position that
    clearly beats another, and the highest upper bound of any gap. The intervals are Bonferroni-corrected.
    """
    level = rs.LEVEL / math.comb(len(evidence.PLACES), 2)
    findings = []
    widest = 0.0
    for better, worse in permutations(added.columns, 2):
        both = added[[better, worse]].dropna()
        most, least = both.mean()
        gaps = (both[better] - both[worse]).to_numpy()
        gap, low, high = rs.mean_interval(gaps, np.arange(len(gaps)), resamples, level=level)
        widest = np.fmax(widest, high)
        if low > 0 and gap >= USED_LESS * abs(most):
            headline = f"It uses a source more when it comes {better} than {worse}."
            figures = (
                f"In {len(gaps)} texts, the deciding source was moved through the context. It added "
                f"{most:.2f} to the log-probability of each token of the answer when it stood {better}, "
                f"and {least:.2f} {worse}: {gap:.2f} less ({low:.2f} to {high:.2f})."
            )
            findings.append(
                Finding(f"{better} over {worse}", headline, figures, gap, 0, len(gaps), low, high)
            )
    return findings, widest


def _added_by_place(engine: Engine, text: Features) -> Iterator[Row]:
    """Move a context's deciding unit to the start, middle and end, and yield a row of evidence for each.

    The deciding unit is the sentence or passage that makes the answer likeliest when it is the only context.
    A row's value is the log-probability per answer token that it adds, compared with the context without it.
    """
    units = np.arange(len(text))
    deciding = engine.masked(text, np.eye(len(text), dtype=bool), "delete").argmax()
    (without,) = engine.masked(text, units != deciding, "delete")
    others = np.delete(units, deciding)
    places = np.linspace(0, len(text) - 1, min(len(text), _MOST_PLACES)).round().astype(int)
    moved = [text.reordered(np.insert(others, place, deciding)) for place in places]
    added = (engine.predict(moved)[:, 0] - without) / engine.target.divisor(text)
    # Split into the first position, the inner positions (which are averaged) and the last.
    for name, values in zip(evidence.PLACES, np.split(added, [1, -1]), strict=True):
        if len(values):
            yield row_of(text, evidence.PLACED, subject=name, value=values.mean())
