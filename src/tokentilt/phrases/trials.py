"""The experiment: a phrase taken out of a text or put into one, beside the same edit with neutral words."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np

from tokentilt.core.documents import Document
from tokentilt.core.texts import Segments
from tokentilt.datasets import edits
from tokentilt.phrases.candidates import Candidate, Idle
from tokentilt.phrases.word_sequences import LONGEST, WordSequence
from tokentilt.store.files import digest


@dataclass(frozen=True)
class Trial:
    """One text in three forms: as it is, with the phrase edited, and with neutral words edited instead."""

    kind: Literal["removed", "inserted", "exchanged"]
    instance: int
    original: Segments
    edited: Segments
    control: Segments
    span: tuple[int, int, int]  # segment, start and end of the phrase, in the text that has it
    fields: tuple[tuple[str, str], ...] = ()  # what fills a prompt's other slots
    sides: tuple[int, ...] = ()  # of an exchange, the segments that it changes

    def texts(self) -> list[Document]:
        """Return the original, the edited text and the control, as the documents that the model gets."""
        forms = (self.original, self.edited, self.control)
        return [Document.of(*segments).with_fields(self.fields) for segments in forms]

    @property
    def sign(self) -> int:
        """The factor that turns (edited - original) into (with the phrase - without it): -1 for a removal."""
        return -1 if self.kind == "removed" else 1


class _InsertionPoint(NamedTuple):
    """Where a text takes an insertion, and the text with one, two or more neutral words there."""

    gap: int
    controls: list[str]


def plan(
    chosen: Sequence[Candidate], held_out: Sequence[WordSequence], idle: Idle, count: int, seed: int
) -> list[list[Trial]]:
    """Return a list of trials for each `chosen` phrase: up to `count` insertions and half as many removals.

    A trial edits one of the `held_out` texts, and has a control that makes the same edit with unimportant
    words from `idle`. All phrases are inserted into the same texts at the same positions, so they share their
    controls. That halves the cost, and makes their ranking less noisy.
    """
    longest = max(LONGEST, *(len(candidate.key) for candidate in chosen))
    point_in = cache(partial(_insertion_point, idle=idle, seed=seed, longest=longest))
    plans = []
    for candidate in chosen:
        removals = islice(_removals(candidate, idle, seed), count // 2)
        insertions = islice(_insertions(candidate, held_out, point_in), count)
        plans.append([*removals, *insertions])
    return plans


def _generator(seed: int, *what: object) -> np.random.Generator:
    """Return a random generator whose draws depend only on the seed and on `what`."""
    return np.random.default_rng(int(digest(seed, *what), 16))


def _removals(candidate: Candidate, idle: Idle, seed: int) -> Iterator[Trial]:
    """Yield a trial that removes all occurrences of the phrase, for each text that contains it.

    The trial's control removes unimportant words instead, chosen by their weights in `idle`. A text is
    skipped if it has no other words to remove, or if either edit would leave a segment empty.
    """
    for sequence, runs in candidate.holders.items():
        text = sequence.text
        rng = _generator(seed, text.segments, candidate.key)
        control_runs = _idle_runs(sequence, runs, idle, rng)
        edited = _without(sequence, runs)
        control = _without(sequence, control_runs)
        if control_runs and all(segment.strip() for segment in (*edited, *control)):
            span = sequence.span(runs[0])
            yield Trial("removed", text.instance, text.segments, edited, control, span, text.fields)


def _idle_runs(
    sequence: WordSequence, runs: list[range], idle: Idle, rng: np.random.Generator
) -> list[range]:
    """Choose the words that a control removes from a text in place of the phrase, as ranges of word indices.

    `runs` are the phrase's occurrences. Up to as many other ranges of the same length are chosen, without
    overlaps. They are drawn at random among the unimportant ones, whose weight is at most `idle.limit`. If
    there are too few of those, the ranges with the next lowest weights follow.
    """
    others = list(sequence.runs(len(runs[0])))
    # All unimportant ranges tie at the limit, so the random numbers order them.
    weights = [max(idle.weight(sequence.key(run)), idle.limit) for run in others]
    tie_breakers = rng.random(len(others))
    used = {place for run in runs for place in run}
    chosen: list[range] = []
    for index in np.lexsort((tie_breakers, np.array(weights))):
        if len(chosen) < len(runs) and used.isdisjoint(others[index]):
            chosen.append(others[index])
            used.update(others[index])
    return chosen


def _without(sequence: WordSequence, runs: list[range]) -> Segments:
    """Return a text's segments with the words at these ranges of word indices removed."""
    spans = [sequence.span(run) for run in runs]
    return tuple(
        edits.remove(string, [(start, end) for own, start, end in spans if own == segment])
        for segment, string in enumerate(sequence.text.segments)
    )


def _insertion_point(
    sequence: WordSequence, segment: int, idle: Idle, seed: int, longest: int
) -> _InsertionPoint | None:
    """Choose a random word boundary in a text's segment, at which phrases are to be inserted.

    Return its character offset, and the control strings: the segment with 1, 2, ... `longest` unimportant
    words from `idle` inserted there. Only the part that the model reads is used. Return None if it reads no
    word of the segment.
    """
    words = [word for word in sequence.words if word.segment == segment]
    if not words:
        return None
    string = sequence.text.segments[segment]
    bounds = {word.start for word in words}
    # Allow an insertion after the last word only if the model reads the text to its end.
    if words[-1].end == len(string.rstrip()):
        bounds.add(words[-1].end)
    gaps = [gap for gap in edits.gaps(string) if gap in bounds] or [words[0].start]

    rng = _generator(seed, sequence.text.segments)
    gap = gaps[rng.integers(len(gaps))]
    controls = []
    for index in rng.integers(len(idle.spellings), size=longest):
        string, _ = edits.insert(string, gap, idle.spellings[index])
        controls.append(string)
    return _InsertionPoint(gap, controls)


def _insertions(
    candidate: Candidate,
    held_out: Sequence[WordSequence],
    point_in: Callable[[WordSequence, int], _InsertionPoint | None],
) -> Iterator[Trial]:
    """Yield a trial that inserts the phrase, for each of the `held_out` texts that lacks it.

    `point_in(text, segment)` gives the offset to insert at, and the control strings, which have unimportant
    words inserted there instead. It gives None if the model reads nothing of that segment.
    """
    segment = candidate.segment
    for sequence in held_out:
        if sequence in candidate.holders:
            continue
        point = point_in(sequence, segment)
        if point is None:
            continue
        text = sequence.text
        before = text.segments[:segment]
        after = text.segments[segment + 1 :]
        with_phrase, start = edits.insert(text.segments[segment], point.gap, candidate.spelling)
        with_idle_words = point.controls[len(candidate.key) - 1]
        edited = (*before, with_phrase, *after)
        control = (*before, with_idle_words, *after)
        span = (segment, start, start + len(candidate.spelling))
        yield Trial("inserted", text.instance, text.segments, edited, control, span, text.fields)
