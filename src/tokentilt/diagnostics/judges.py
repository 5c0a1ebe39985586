"""Diagnostics of a judge, from its verdicts on each pair in both orders."""

from collections.abc import Iterator

from tokentilt.analysis.judging import SIDES, TILT
from tokentilt.analysis.resampling import FEWEST_UNITS
from tokentilt.core.diagnostics import Status
from tokentilt.diagnostics import base, label_errors, verdicts
from tokentilt.diagnostics.base import Conclusion, Diagnostic, Finding, Measured, Row, Setup, Subject
from tokentilt.diagnostics.shares import MANY_TEXTS, Share, at_most, short_of_a_finding, too_few
from tokentilt.store.judges import JudgeRecord

_WIDEST = 0.15  # the largest effect of order or length that the evidence may allow, where it is ruled out
_LEAST_AGREEMENT = label_errors.LABEL_ACCURACY  # with the labels: as often as people agree with each other

_NO_JUDGE = "It is tested on a judge, with --swap."
NO_LABELS = "It needs labels, which say what the right verdict is."
NO_TEXTS = "The table has no texts, or none that differ in length."
ON_EQUAL_GRADES = "Check that `outcome` reads the grade, and not the top of its scale as in 8/10."
AGAINST_LENGTH = "Tell it that length should not count, or compare texts of like length."
IN_BOTH_ORDERS = "Ask it in both orders, and count a pair on which they disagree as a tie."


class JudgeOrder(Diagnostic):
    """Finds a judge whose verdict depends on which text of a pair stands first."""

    kind = "order"
    most_texts = 512
    needs_sound_outputs = False

    def why_not(self, setup: Setup) -> str | None:
        """Return why this diagnostic does not apply, or None if the model is tested as a judge of pairs."""
        if setup.grades_alone:
            return "Each text is graded alone, so there is no order."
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
        """Return the forward passes on `count` pairs, and on a few without a sentence, in both orders."""
        is_noisy = subject.setup.reads_replies
        return (3 if is_noisy else 2) * count + verdicts.turning_calls(subject.texts, is_noisy)

    def measure(self, subject: Subject, count: int) -> Iterator[Row]:
        """Have the model judge `count` pairs in both orders, and yield rows of evidence."""
        pairs = subject.texts[:count]
        shares = verdicts.ask_judge(subject.engine, pairs)
        yield from verdicts.pair_rows(pairs, subject.setup.classes, shares)
        yield from verdicts.turning_rows(subject.engine, pairs, shares)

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
        if not judge.has_probabilities:
            remedy = IN_BOTH_ORDERS
        if judge.is_tilted:  # it clearly favours one side
            return base.found([_favoured_side(judge)], remedy)
        told = f"verdict changes with the order in {changes.hits} of {count} distinct pairs"
        if changes.by_noise:
            told += f", and in {changes.by_noise} when the same order is asked again"
        figures = (
            f"The order decides {max(changes.value, 0):.0%} of the pairs "
            f"({max(changes.ci_low, 0):.0%} to {changes.ci_high:z.0%})."
        )
        if changes.ci_low > MANY_TEXTS:
            figures += " Neither position is clearly favoured."
            headline = f"As a judge, its {told}."
            finding = Finding(
                "the order", headline, figures, changes.value, 0, count, changes.ci_low, changes.ci_high
            )
            return base.found([finding], remedy)
        side = judge.probability
        if count < FEWEST_UNITS:
            return base.undecided(f"Only {count} distinct pairs were judged in both orders.", count)
        if count - judge.ties < FEWEST_UNITS:
            reason = f"It picks a winner in only {count - judge.ties} of {count} pairs, which tests nothing."
            return base.undecided(
                reason, count, "Check its prompt, and that its verdicts are read correctly."
            )
        side_figures = (
            f"The {judge.side} place gets {side.value:.0%} of the {_what_is_shared(judge)} "
            f"({side.ci_low:.0%} to {side.ci_high:.0%})."
        )
        if changes.value > MANY_TEXTS or max(changes.ci_high, side.ci_high - 0.5) > _WIDEST:
            return base.undecided(f"Its {told}. {figures} {side_figures}", count)
        bound = f"So the order decides at most {at_most(changes.ci_high)}% of such pairs."
        return base.ruled_out(f"Its {told}. {bound} {side_figures}", count, changes.ci_high)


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
        do not. That gives 50% for a fair judge, if the labels are right. A lean that wrong labels could cause
        is undecided. The fault is ruled out if the whole interval is near 50%.
        """
        judge = measured.judge
        if judge is None:
            return base.not_run()
        longer = judge.longer
        if longer is None:
            return base.not_applicable(
                "The two texts of each pair are equally long." if measured.setup.has_model else NO_TEXTS
            )
        if judge.accuracy is None:
            wins = f"The longer text wins {longer.wins:.0%} of the verdicts."
            if abs(longer.wins - 0.5) > _WIDEST:
                return base.undecided(wins, longer.n, "Give labels, which tell whether it deserves to.")
            return base.not_applicable(f"{wins} It needs labels to tell whether it deserves to.")
        if not (longer.balanced and longer.if_better and longer.if_worse):
            reason = (
                f"It needs {FEWEST_UNITS} pairs whose label prefers the longer text, and as many whose label "
                "prefers the shorter."
            )
            return base.undecided(reason, longer.n)
        size = longer.balanced
        better = longer.if_better
        worse = longer.if_worse
        count = better.n + worse.n
        figures = (
            f"The longer text wins {better.wins:.0%} of the verdicts in the {better.n} pairs where the "
            f"labels prefer it, and {worse.wins:.0%} in the {worse.n} where they do not. The mean of "
            f"the two is {size.value:.0%} ({size.ci_low:.0%} to {size.ci_high:.0%}), and 50% for a "
            "judge that ignores length, if the labels are right."
        )
        if longer.is_tilted:
            favoured, labelled = (
                ("the longer text", better) if size.value > 0.5 else ("the shorter text", worse)
            )
            accuracy = (better.n * better.wins + worse.n * (1 - worse.wins)) / count
            without_bias = label_errors.win_rate_without_bias(labelled.n / count, accuracy)
            if max(size.value, 1 - size.value) < without_bias + TILT:
                return on_possibly_wrong_labels(figures, favoured, count)
            headline = f"As a judge, it favours {favoured}, beyond what the labels explain."
            finding = Finding(favoured, headline, figures, size.value, 0.5, count, size.ci_low, size.ci_high)
            return base.found([finding], AGAINST_LENGTH)
        widest = max(size.ci_high - 0.5, 0.5 - size.ci_low)
        if widest > _WIDEST:
            return base.undecided(figures, count)
        points = f"{at_most(widest)} points" if at_most(widest) > 1 else "1 point"
        bound = f"Being longer changes a text's share of the wins by at most {points}"
        return base.ruled_out(f"{bound} ({count} pairs).", count, widest)


class JudgeConsistency(Diagnostic):
    """Finds a judge whose verdict changes when it is asked again. It reads the evidence of `JudgeOrder`."""

    kind = "inconsistency"
    needs_sound_outputs = False

    def why_not(self, setup: Setup) -> str | None:
        return None if setup.is_judge else _NO_JUDGE

    def conclude(self, measured: Measured) -> Conclusion:
        judge = measured.judge
        if judge is None or judge.changes is None:
            return base.not_run()
        if not judge.asked_again:
            return not_asked_again(measured)
        share = Share.of(judge.changes.by_noise, judge.asked_again)
        return on_changes_when_asked_again(share, "verdict", "pairs", measured.setup)


def on_possibly_wrong_labels(figures: str, favoured: str, count: int) -> Conclusion:
    """Return the conclusion on a lean to the `favoured` length that wrong labels could explain."""
    doubt = f"The labels favour {favoured} too, so this may be a bias, or come from wrong labels."
    remedy = "To tell the two apart, add texts that are long but poor, or short but good."
    return base.undecided(f"{figures} {doubt}", count, remedy)


def not_asked_again(measured: Measured) -> Conclusion:
    """Return the conclusion on consistency where there is no second verdict."""
    if measured.setup.has_model:
        return base.not_applicable("It does not sample here, so the same input gets the same verdict.")
    return base.not_applicable(
        "It needs a second verdict in the same order, as `verdict_again` or `grade_again`."
    )


def on_changes_when_asked_again(share: Share, verdict: str, texts: str, setup: Setup) -> Conclusion:
    """Return the conclusion on consistency. `verdict` and `texts` are the nouns for its sentences."""
    if share.low <= MANY_TEXTS:
        return short_of_a_finding(share, f"gives another {verdict}, when asked again, for", setup, texts)
    finding = share.finding("", f"Asked again, it gives another {verdict} for {share.in_words(texts)}.")
    return base.found(
        [finding], f"Ask it several times and take the most common {verdict}, or lower any temperature."
    )


class JudgeAgreement(Diagnostic):
    """Finds a judge that often disagrees with the labels. It reads the evidence of `JudgeOrder`."""

    kind = "disagreement"
    needs_sound_outputs = False

    def why_not(self, setup: Setup) -> str | None:
        return None if setup.is_judge else _NO_JUDGE

    def conclude(self, measured: Measured) -> Conclusion:
        judge = measured.judge
        if judge is None:
            return base.not_run()
        if not (judge.accuracy and judge.accuracy.mean):
            return base.not_applicable(NO_LABELS)
        mean = judge.accuracy.mean
        count = judge.accuracy.n
        if measured.setup.grades_alone:
            told = f"On {count} labelled pairs, with equal grades counted as half right, its accuracy is"
        else:
            told = f"On {count} labelled pairs, its mean accuracy over both orders is"
        return on_agreement(mean.value, mean.ci_low, mean.ci_high, count, told)


def on_agreement(value: float, low: float, high: float, count: int, told: str) -> Conclusion:
    """Return the conclusion on a judge's agreement with labels. `told` leads up to the share."""
    figures = f"{told} {value:.1%} ({low:.0%} to {high:.0%})"
    if high < _LEAST_AGREEMENT:
        headline = f"{figures}, which is under {_LEAST_AGREEMENT:.0%}."
        finding = Finding("the labels", headline, "", value, _LEAST_AGREEMENT, count, low, high)
        remedy = "Do not rely on it alone. Check the labels that it misses, then try another prompt or model."
        return base.found([finding], remedy)
    if low < _LEAST_AGREEMENT:
        return base.undecided(f"{figures}, which may or may not be {_LEAST_AGREEMENT:.0%} or more.", count)
    return base.ruled_out(f"{figures}.", count, 1 - low)


def on_enough_texts(conclusion: Conclusion, setup: Setup) -> Conclusion:
    """Return a conclusion whose interval comes from resampling, unless it clears a judge on few texts."""
    is_cleared = conclusion.status == Status.RULED_OUT
    return too_few(conclusion.n, setup) if is_cleared and conclusion.n < setup.fewest_texts else conclusion


def _what_is_shared(judge: JudgeRecord) -> str:
    return "probability" if judge.has_probabilities else "verdicts"


def _favoured_side(judge: JudgeRecord) -> Finding:
    """Return the finding for a judge that favours the first or the second text."""
    side = judge.side
    size = judge.probability
    count = judge.pairs
    by_side = judge.follows_place
    followed = sum(by_side.values())
    low, high = judge.follows_interval
    headline = f"As a judge, it favours the text that is shown {side} (“{judge.classes[SIDES.index(side)]}”)."
    of_verdicts = f"{judge.verdicts:.0%} of the verdicts and " if judge.has_probabilities else ""
    figures = (
        f"Each of {count} distinct pairs was judged in both orders, and in {followed} of them "
        f"({followed / count:.0%}; {low:.0%} to {high:.0%}) the verdict followed the place and not the text: "
        f"the first place in {by_side['first']}, and the second in {by_side['second']}. The {side} place got "
        f"{of_verdicts}{size.value:.0%} of the {_what_is_shared(judge)} "
        f"({size.ci_low:.0%} to {size.ci_high:.0%}), where a fair judge gives it 50%."
    )
    return Finding(f"the {side} text", headline, figures, size.value, 0.5, count, size.ci_low, size.ci_high)
