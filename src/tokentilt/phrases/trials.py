"""The experiment: a phrase taken out of a text or put into one, beside the same edit with idle words."""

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
    """One text in three forms: as it is, with the phrase edited, and with idle words edited instead."""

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
        """What turns a change in output into the effect of having the phrase."""
        return -1 if self.kind == "removed" else 1


class _InsertionPoint(NamedTuple):
    """Where a text takes an insertion, and the text with one, two or more idle words there."""

    gap: int
    controls: list[str]


def plan(
    chosen: Sequence[Candidate], held_out: Sequence[WordSequence], idle: Idle, count: int, seed: int
) -> list[list[Trial]]:
    """Return each phrase's trials: up to `count` insertions and half as many removals, each in its own text.

    All phrases meet the same texts, gaps and controls, which halves the cost and steadies their order.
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
    """Yield a trial that removes the phrase, for each text that has it and is not left empty."""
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
    """Choose what the control removes: as many other runs as the phrase has, of the same length.

    Idle runs are drawn at random. Where there are too few, the runs that matter least follow.
    """
    others = list(sequence.runs(len(runs[0])))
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
    """Return the segments of a text with these runs removed."""
    spans = [sequence.span(run) for run in runs]
    return tuple(
        edits.remove(string, [(start, end) for own, start, end in spans if own == segment])
        for segment, string in enumerate(sequence.text.segments)
    )


def _insertion_point(
    sequence: WordSequence, segment: int, idle: Idle, seed: int, longest: int
) -> _InsertionPoint | None:
    """Draw the gap of a segment at which phrases are inserted, and write its controls of each length.

    Return None if no word of the segment is read.
    """
    words = [word for word in sequence.words if word.segment == segment]
    if not words:
        return None
    string = sequence.text.segments[segment]
    bounds = {word.start for word in words}
    # The end of what is read is a gap only where the text ends there too.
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
    """Yield a trial that inserts the phrase, for each text that lacks it."""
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
