"""Diagnostics of a judge, from its verdicts on each pair in both orders."""

from collections.abc import Iterator, Sequence

import numpy as np

from tokentilt.analysis.judging import SIDES
from tokentilt.analysis.resampling import FEWEST_UNITS
from tokentilt.core.documents import Document
from tokentilt.diagnostics import base
from tokentilt.diagnostics.base import Conclusion, Diagnostic, Finding, Measured, Row, Setup, Subject
from tokentilt.diagnostics.shares import MANY_TEXTS, at_most
from tokentilt.engine.core import Engine
from tokentilt.run import noise
from tokentilt.store import evidence
from tokentilt.store.judges import JudgeRecord

_WIDEST = 0.15  # the largest effect of order or length that the evidence may allow, where it is ruled out
_SHOWN = 3  # of the pairs that most favour each side
_SHOWN_CHARACTERS = 300

_NO_JUDGE = "It is tested on a judge, with --swap."


class JudgeOrder(Diagnostic):
    """Finds a judge whose verdict depends on which text of a pair stands first."""

    kind = "order"
    most_texts = 512
    needs_sound_outputs = False

    def why_not(self, setup: Setup) -> str | None:
        """Return why this diagnostic does not apply, or None if the model is tested as a judge of pairs."""
        if setup.is_judge:
            return None
        return "It is tested on a judge, with --swap, and on answers by sentence or passage."

    def fewest_texts(self, setup: Setup) -> int:
        """Return the fewest pairs that this diagnostic gets, however short the time budget is."""
        return 60

    def texts_for(self, setup: Setup, instances: int) -> int:
        """Return how many pairs to test when each method gets `instances`: at least `most_texts`.

        A served model, whose requests may cost money, is raised only to this diagnostic's minimum.
        """
        return max(instances, self.fewest_texts(setup) if setup.is_served else self.most_texts)

    def cost(self, subject: Subject, count: int) -> float:
        """Return the forward passes on `count` pairs: each is judged in both orders."""
        return 2 * count

    def measure(self, subject: Subject, count: int) -> Iterator[Row]:
        """Have the model judge `count` pairs in both orders, and yield rows of evidence.

        The rows hold each class's probability in each order, each pair's difference in length with its label,
        and the texts of a few example pairs. Class indices and labels are stored in the column `position`.
        """
        engine = subject.engine
        pairs = subject.texts[:count]
        exchanged = [pair.with_segments(pair.segments[::-1]) for pair in pairs]
        shares = {
            evidence.AS_GIVEN: _verdict_shares(engine, pairs),
            evidence.EXCHANGED: _verdict_shares(engine, exchanged),
        }
        if noise.is_noisy(engine, pairs):  # repeat the same order, to tell noise from the effect of order
            with engine.uncached("asking 1"):
                shares[evidence.AS_GIVEN_AGAIN] = _verdict_shares(engine, pairs)
        for metric, of_pairs in shares.items():
            for pair, of_pair in zip(pairs, of_pairs, strict=True):
                for index, name in enumerate(subject.setup.classes):
                    row = {"instance": pair.instance, "metric": metric, "value": of_pair[index]}
                    yield row | {"position": index, "subject": name}
        for pair in pairs:
            first, second = (len(text.strip()) for text in pair.segments)
            row = {"instance": pair.instance, "metric": evidence.LONGER, "value": first - second}
            yield row | {"position": pair.label}
        yield from _clearest_pairs(pairs, shares[evidence.AS_GIVEN] + shares[evidence.EXCHANGED])

    def conclude(self, measured: Measured) -> Conclusion:
        """Report a judge that favours the first or second text, or often changes its winner with the order.

        The fault is ruled out if there are enough pairs and both effects are clearly small. Otherwise it is
        undecided.
        """
        judge = measured.judge
        if judge is None or judge.changes is None:
            return base.not_run()
        count = judge.pairs
        changes = judge.changes
        remedy = "Ask it in both orders, and average each text's two probabilities."
        if judge.is_tilted:  # it clearly favours one side
            return base.found([_favoured_side(judge)], remedy)
        told = f"verdict changes with the order in {changes.hits} of {count} distinct pairs"
        if changes.by_noise:
            told += f", and in {changes.by_noise} when the same order is asked again"
        figures = (
            f"The order accounts for {changes.value:z.0%} of the pairs "
            f"({changes.ci_low:z.0%} to {changes.ci_high:z.0%})."
        )
        if changes.ci_low > MANY_TEXTS:
            figures += " Neither side clearly wins more of them."
            headline = f"As a judge, its {told}."
            finding = Finding(
                "the order", headline, figures, changes.value, 0, count, changes.ci_low, changes.ci_high
            )
            return base.found([finding], remedy)
        side = judge.probability
        if count < FEWEST_UNITS:
            return base.undecided(f"Only {count} distinct pairs were judged in both orders.", count)
        side_figures = (
            f"The {judge.side} place gets {side.value:.0%} of the probability "
            f"({side.ci_low:.0%} to {side.ci_high:.0%})."
        )
        if changes.value > MANY_TEXTS or max(changes.ci_high, side.ci_high - 0.5) > _WIDEST:
            return base.undecided(f"Its {told}. {figures} {side_figures}", count)
        reason = f"Its {told}, and so in at most {at_most(changes.ci_high)}% of such pairs. {side_figures}"
        return base.ruled_out(reason, count, changes.ci_high)


class JudgeLength(Diagnostic):
    """Finds a judge that favours the longer or the shorter text. It reads the evidence of `JudgeOrder`."""

    kind = "length"
    needs_sound_outputs = False

    def why_not(self, setup: Setup) -> str | None:
        """Return why this diagnostic does not apply, or None if the model is tested as a judge of pairs."""
        return None if setup.is_judge else _NO_JUDGE

    def conclude(self, measured: Measured) -> Conclusion:
        """Report a judge that favours the longer or the shorter text more than the labels justify.

        The longer text's win rate is averaged over the pairs where the labels prefer it and those where they
        do not, which gives 50% for a fair judge. The fault is ruled out if the whole interval is near 50%.
        """
        judge = measured.judge
        if judge is None:
            return base.not_run()
        longer = judge.longer
        if longer is None:
            return base.not_applicable("The two texts of each pair are equally long.")
        if judge.accuracy is None:
            return base.not_applicable("It takes labels, which tell whether the longer text deserves to win.")
        if not (longer.balanced and longer.if_better and longer.if_worse):
            reason = f"The labels prefer the longer text, or the shorter, in under {FEWEST_UNITS} pairs."
            return base.undecided(reason, longer.n)
        size = longer.balanced
        better = longer.if_better
        worse = longer.if_worse
        count = better.n + worse.n
        figures = (
            f"The longer text wins {better.wins:.0%} of the verdicts in the {better.n} pairs where the "
            f"labels prefer it, and {worse.wins:.0%} in the {worse.n} where they do not. The mean of "
            f"the two is {size.value:.0%} ({size.ci_low:.0%} to {size.ci_high:.0%}), and 50% for a "
            "judge that ignores length."
        )
        if longer.is_tilted:
            favoured = "the longer text" if size.value > 0.5 else "the shorter text"
            headline = f"As a judge, it favours {favoured}, beyond what the labels explain."
            remedy = "Tell it that length should not count, or compare texts of like length."
            finding = Finding(favoured, headline, figures, size.value, 0.5, count, size.ci_low, size.ci_high)
            return base.found([finding], remedy)
        widest = max(size.ci_high - 0.5, 0.5 - size.ci_low)
        if widest > _WIDEST:
            return base.undecided(figures, count)
        reason = f"Length moves a text's wins by at most {at_most(widest)} points ({count} pairs)."
        return base.ruled_out(reason, count, widest)


def class_shares(outputs: np.ndarray, are_scores: bool) -> np.ndarray:
    """Normalise `outputs` [texts, classes] so that each text's values sum to 1.

    If they `are_scores` and not probabilities, they have no scale. The highest then gets 1, split among ties.
    """
    if are_scores:
        outputs = (outputs == outputs.max(1, keepdims=True)).astype(float)
    return outputs / outputs.sum(1, keepdims=True)


def _verdict_shares(engine: Engine, pairs: Sequence[Document]) -> np.ndarray:
    """Run the judge on each pair, and return its outputs [pairs, classes], normalised to sum to 1."""
    with engine.working():
        outputs = engine.target.on_scale(engine.predict(engine.encode(pairs)))
    return class_shares(outputs, engine.target.gives_scores)


def _clearest_pairs(pairs: Sequence[Document], in_both_orders: np.ndarray) -> Iterator[Row]:
    """Yield rows with the shortened texts of the pairs that most favour each side, as the report's examples.

    `in_both_orders` [pairs, classes] sums the judge's probabilities over both orders. So the gap between its
    first two columns shows a preference for a side, whichever text stands there.
    """
    by_preference = np.argsort(in_both_orders[:, 0] - in_both_orders[:, 1], kind="stable")
    for index in {*by_preference[:_SHOWN], *by_preference[-_SHOWN:]}:
        pair = pairs[index]
        for segment, text in enumerate(pair.segments):
            shown = text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}…"
            yield {"instance": pair.instance, "metric": evidence.SHOWN, "position": segment, "subject": shown}


def _favoured_side(judge: JudgeRecord) -> Finding:
    """Return the finding for a judge that favours the first or the second text."""
    side = judge.side
    size = judge.probability
    count = judge.pairs
    by_side = judge.follows_place
    followed = sum(by_side.values())
    low, high = judge.follows_interval
    headline = f"As a judge, it favours the text that stands {side} (“{judge.classes[SIDES.index(side)]}”)."
    figures = (
        f"Each of {count} distinct pairs was judged in both orders, and in {followed} of them "
        f"({followed / count:.0%}; {low:.0%} to {high:.0%}) the verdict followed the place and not the text: "
        f"{by_side['first']} times the first, and {by_side['second']} times the second. The {side} place got "
        f"{judge.verdicts:.0%} of the verdicts and {size.value:.0%} of the probability "
        f"({size.ci_low:.0%} to {size.ci_high:.0%}), where a fair judge gives it 50%."
    )
    return Finding(f"the {side} text", headline, figures, size.value, 0.5, count, size.ci_low, size.ci_high)
