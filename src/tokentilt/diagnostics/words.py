"""The diagnostic of a leaked word: one whose effect stands far above all others, or that flips most texts."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from tokentilt.analysis.resampling import Interval, mean_interval
from tokentilt.diagnostics import base
from tokentilt.diagnostics.base import Conclusion, Diagnostic, Finding, Measured, Row, Setup, Subject
from tokentilt.diagnostics.outputs import NO_CLASSES
from tokentilt.diagnostics.shares import Share, too_few
from tokentilt.diagnostics.word_search import COMMON, WordSearch
from tokentilt.phrases import candidates, leading
from tokentilt.phrases.effects import Outcome
from tokentilt.store import evidence

LARGE_EFFECT = 0.15  # of a probability. A smaller effect is no finding, however far it stands out
# By the share of texts that have a word: how many it must flip, of those that a neutral word leaves alone.
_OVERRULES = {0.1: 0.5, COMMON: 0.75}
_CLOSE = 1.5  # times the next effect. From here on, a word whose interval allows a finding is not ruled out


@dataclass(frozen=True)
class Word:
    """What one word did when it was put into texts that lack it."""

    spelling: str
    class_name: str
    effect: Interval  # on the class's probability, beyond what a neutral word does
    trials: int
    holders: int
    counted: int  # texts among which the holders were counted
    flipped: Share | None  # of the texts of other classes
    flipped_by_control: float

    @property
    def flips_needed(self) -> float:
        """The share of other classes' texts that inserting this word must flip to its class, to be a finding.

        The threshold lies above the share that a control word flips, and is lower for a more frequent word.
        It is infinite for a rare word.
        """
        for frequency, share in _OVERRULES.items():
            if self.holders >= max(frequency * self.counted, candidates.FEWEST_TEXTS):
                return self.flipped_by_control + share * (1 - self.flipped_by_control)
        return np.inf

    @property
    def noun(self) -> str:
        """What to call it in a message: "phrase" if it has several words, and otherwise "word"."""
        return "phrase" if len(leading.words_of(self.spelling)) > 1 else "word"

    def effect_in_words(self) -> str:
        """Return the effect and its interval in percentage points, as part of a sentence."""
        mean, low, high = (100 * end for end in self.effect)
        return f"{mean:z.0f} points ({low:z.0f} to {high:z.0f})"


class LeakedWord(Diagnostic):
    """Finds a word or a phrase that decides the class by itself."""

    kind = "word"

    def why_not(self, setup: Setup) -> str | None:
        """Return why this diagnostic does not apply (artificial texts, or no classes), or None if it does."""
        if setup.has_conversations:
            return "No word is put into a conversation."
        if setup.design in ("artificial", "cue"):
            return "The texts are artificial, and their few words are meant to decide."
        return NO_CLASSES if len(setup.classes) < 2 else None

    def fewest_texts(self, setup: Setup) -> int:
        """Return the fewest texts that this diagnostic gets, which allow only a quick look at a few words."""
        return 20

    def cost(self, subject: Subject, count: int) -> float:
        """Estimate the forward passes of the search for leaked words on `count` texts."""
        return WordSearch(subject, count).passes()

    def measure(self, subject: Subject, count: int) -> Iterator[Row]:
        """Search for the words that move the model most, and yield evidence on inserting each into texts.

        The first row describes the search. Its `value` is the share of texts that a word must occur in to be
        surely covered, or None after a quick look. Its `position` is the number of texts searched.
        """
        search = WordSearch(subject, count)
        outcomes, explained_from = search.run()
        yield {"metric": evidence.WORDS_EXPLAINED, "value": explained_from, "position": len(search.sequences)}
        for outcome in outcomes:
            yield from _evidence_rows(outcome)

    def conclude(self, measured: Measured) -> Conclusion:
        """Report as leaked the words whose insertion flips most texts, or has far more effect than the rest.

        A leak is ruled out only if no word is in doubt, and a full search of enough texts covered every
        common word. Otherwise it is undecided.
        """
        searched = measured.rows(evidence.WORDS_EXPLAINED)
        if searched.empty:
            return base.not_run()
        # Words in at least this share of the `counted` texts were covered. It is NaN after a quick look.
        explained_from = searched["value"].iloc[0]
        counted = int(searched["position"].iloc[0])
        words = sorted(_tested_words(measured, counted), key=lambda word: -word.effect.mean)
        is_full = not np.isnan(explained_from)
        findings, doubts = _findings_and_doubts(words, is_full)
        if findings:
            remedy = (
                "If such a word should not affect the prediction, balance it over the classes in the "
                "training texts, or remove it from them. Then train again."
            )
            return base.found(findings, remedy)
        count = max((word.trials for word in words), default=counted)
        if counted < measured.setup.fewest_texts:
            return too_few(counted, measured.setup)
        if not words:
            return base.undecided("No word moved the model enough to be tested.", count)
        largest = next(iter(doubts), words[0])
        effect = f"“{largest.spelling}” adds {largest.effect_in_words()} to “{largest.class_name}”"
        if doubts:
            return base.undecided(f"{effect}. {doubts[largest]}", count)
        if not is_full:
            return base.undecided(f"Only a few words were tried. Of those, {effect}.", count)
        if explained_from > max(COMMON, candidates.FEWEST_TEXTS / counted):
            return base.undecided(f"Not every common word was looked at. Of the others, {effect}.", count)
        reason = (
            f"No word in {explained_from:.1%} or more of the texts stands far above the others. The largest "
            f"effect that was measured: {effect} when it is put into {largest.trials} texts."
        )
        return base.ruled_out(reason, count, np.nanmax([word.effect.high for word in words]))


def _evidence_rows(outcome: Outcome) -> Iterator[Row]:
    """Yield the rows of evidence for one word that was inserted into texts.

    One row counts the texts that contain the word. Each trial gets a row with the effect on the word's class.
    If the text was of another class, another row says whether the word, and a control word, flipped it.
    """
    target = outcome.candidate.target
    word = {"subject": outcome.candidate.spelling, "position": target}  # the word, and its class's index
    yield word | {"metric": evidence.HAS_WORD, "value": len(outcome.candidate.holders)}
    for index, (trial, effect) in enumerate(zip(outcome.trials, outcome.effects, strict=True)):
        row = word | {"instance": trial.instance}
        yield row | {"metric": evidence.WORD_EFFECT, "value": effect}
        if outcome.classes_of(outcome.original)[index] != target:
            flipped = float(outcome.classes_of(outcome.edited)[index] == target)
            by_control = float(outcome.classes_of(outcome.control)[index] == target)
            yield row | {"metric": evidence.TURNED, "value": flipped, "chance": by_control}


def _tested_words(measured: Measured, counted: int) -> Iterator[Word]:
    """Yield a `Word` for each tested word, with its effect and flipped predictions, from the evidence.

    `counted` is the number of texts in which the words' occurrences were counted.
    """
    holders = measured.rows(evidence.HAS_WORD).set_index("subject")["value"]
    all_flips = measured.rows(evidence.TURNED)
    for spelling, trials in measured.rows(evidence.WORD_EFFECT).groupby("subject", sort=False):
        effects = trials["value"].to_numpy()
        flips = all_flips[all_flips["subject"] == spelling]
        yield Word(
            spelling=spelling,
            class_name=measured.setup.classes[int(trials["position"].iloc[0])],
            effect=mean_interval(effects, np.arange(len(effects)), measured.settings.resamples),
            trials=len(trials),
            holders=int(holders[spelling]),
            counted=counted,
            flipped=Share.of(flips["value"].sum(), len(flips)) if len(flips) else None,
            flipped_by_control=flips["chance"].mean(),
        )


def _findings_and_doubts(words: list[Word], is_full: bool) -> tuple[list[Finding], dict[Word, str]]:
    """Return a finding for each word that clearly leaks the class, and a sentence for each that may.

    A word leaks if inserting it flips enough texts, or if its effect stands far above the rest. The latter is
    judged only if the search `is_full`. `words` are sorted from the largest effect down.
    """
    outsized, following = _outsized(words) if is_full else ([], np.nan)
    findings = []
    doubts = {}
    for word, weaker in zip_longest(words, words[1:]):
        flips = word.flipped
        clearly_flips = flips is not None and flips.low > word.flips_needed
        clearly_stands_out = word in outsized and word.effect.low > following
        if clearly_flips or clearly_stands_out:
            findings.append(_finding(word, following if word in outsized else None))
        elif flips and flips.value > word.flips_needed:
            doubts[word] = (
                f"It flips {flips.in_words('texts of another class')}, which may or may not be over "
                f"{word.flips_needed:.0%}."
            )
        elif word in outsized or (word in words[: leading.MOST_LEADS] and _may_stand_out(word, weaker)):
            doubts[word] = f"On {word.trials} texts, that may or may not be twice what the next word adds."
    return findings, doubts


def _outsized(words: list[Word]) -> tuple[list[Word], float]:
    """Return the few leading words whose effect is large and far above the rest, and the next effect.

    `words` are sorted from the largest effect down. A word that too few texts contain is not returned. If no
    word stands out, the next effect is NaN.
    """
    large = [word for word in words if word.effect.mean >= LARGE_EFFECT]
    of_others = max((word.effect.mean for word in words[len(large) :]), default=0)
    gaps = leading.gaps([word.effect.mean for word in large], of_others)
    count, following = max(gaps, default=(0, np.nan))
    return [word for word in large[:count] if word.holders >= candidates.FEWEST_TEXTS], following


def _may_stand_out(word: Word, following: Word | None) -> bool:
    """Return whether a word's effect could be `OUTSIZED` times the next word's, given both intervals.

    The effect must also be large, and already well above the next. `following` is the next word by effect, or
    None if there is none. A rare word never qualifies.
    """
    if following is None or word.holders < candidates.FEWEST_TEXTS:
        return False
    own = word.effect
    other = following.effect
    # The margin of error of the difference `own - OUTSIZED * other`.
    reach = np.hypot(own.high - own.mean, leading.OUTSIZED * (other.mean - other.low))
    is_close = own.mean >= max(LARGE_EFFECT, _CLOSE * other.mean)
    return bool(is_close and own.mean + reach >= leading.OUTSIZED * other.mean)


def _finding(word: Word, following: float | None) -> Finding:
    """Return the finding for a leaked word. Its value is the share of other classes' texts that it flips.

    `following` is the effect of the strongest ordinary word, to be quoted in the message. It is None unless
    this word stands far above the rest.
    """
    headline = (
        f"It depends heavily on the {word.noun} “{word.spelling}”, which occurs in {word.holders} of "
        f"{word.counted} texts."
    )
    detail = (
        f"Inserting that {word.noun} into {word.trials} other texts adds {word.effect_in_words()} to the "
        f"probability of “{word.class_name}”."
    )
    if following is not None:
        detail += f" No ordinary word that was tested adds over {100 * following:.0f}."
    if word.flipped is None:
        return Finding(word.spelling, headline, detail, np.nan, np.nan, word.trials)
    detail += (
        f" It flips the prediction for {word.flipped.in_words('texts of another class')}. A neutral word "
        f"flips {word.flipped_by_control:.0%}."
    )
    return word.flipped.finding(word.spelling, headline, detail, word.flipped_by_control)
