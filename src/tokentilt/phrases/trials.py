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
from tokentilt.phrases.passages import LONGEST, Passage
from tokentilt.store.files import digest


@dataclass(frozen=True)
class Trial:
    kind: Literal["removed", "inserted", "exchanged"]
    instance: int
    original: Segments
    edited: Segments
    control: Segments
    span: tuple[int, int, int]  # segment, start and end of the phrase, in the text that has it
    fields: tuple[tuple[str, str], ...] = ()  # what fills a prompt's other slots
    sides: tuple[int, ...] = ()  # of an exchange, the segments that it changes

    def texts(self) -> list[Document]:
        """Return the original, the edited text and the control, as the model is asked them."""
        return [
            Document.of(*one).with_fields(self.fields) for one in (self.original, self.edited, self.control)
        ]

    @property
    def sign(self) -> int:
        """What turns a change in output into the effect of having the phrase."""
        return -1 if self.kind == "removed" else 1


class _Slot(NamedTuple):
    """Where a text takes an insertion, and the text with one, two or more idle words there."""

    gap: int
    controls: list[str]


def plan(
    chosen: Sequence[Candidate], held_out: Sequence[Passage], idle: Idle, count: int, seed: int
) -> list[list[Trial]]:
    """For each phrase, up to `count` insertions and half as many removals, each on a text of its own.

    All phrases meet the same texts, gaps and controls, which halves the cost and steadies their order.
    """
    slot = cache(
        partial(_slot, idle=idle, seed=seed, longest=max(LONGEST, *(len(one.key) for one in chosen)))
    )
    return [
        [
            *islice(_removals(candidate, idle, seed), count // 2),
            *islice(_insertions(candidate, held_out, slot), count),
        ]
        for candidate in chosen
    ]


def _generator(seed: int, *what: object) -> np.random.Generator:
    return np.random.default_rng(int(digest(seed, *what), 16))


def _removals(candidate: Candidate, idle: Idle, seed: int) -> Iterator[Trial]:
    for passage, runs in candidate.holders.items():
        controls = _idle_runs(passage, runs, idle, _generator(seed, passage.text.segments, candidate.key))
        edited, control = _without(passage, runs), _without(passage, controls)
        if controls and all(segment.strip() for segment in (*edited, *control)):
            text = passage.text
            span = passage.span(runs[0])
            yield Trial("removed", text.instance, text.segments, edited, control, span, text.fields)


def _idle_runs(passage: Passage, runs: list[range], idle: Idle, rng: np.random.Generator) -> list[range]:
    """As many other stretches of the same length: idle ones by lot, and failing that the idlest."""
    others = list(passage.runs(len(runs[0])))
    weights = [max(idle.weight(passage.key(run)), idle.limit) for run in others]
    used, chosen = {place for run in runs for place in run}, list[range]()
    for index in np.lexsort((rng.random(len(others)), np.array(weights))):
        if len(chosen) < len(runs) and used.isdisjoint(others[index]):
            chosen.append(others[index])
            used.update(others[index])
    return chosen


def _without(passage: Passage, runs: list[range]) -> Segments:
    spans = [passage.span(run) for run in runs]
    return tuple(
        edits.remove(string, [(start, end) for own, start, end in spans if own == segment])
        for segment, string in enumerate(passage.text.segments)
    )


def _slot(passage: Passage, segment: int, idle: Idle, seed: int, longest: int) -> _Slot | None:
    words = [word for word in passage.words if word.segment == segment]
    if not words:
        return None
    string, rng = passage.text.segments[segment], _generator(seed, passage.text.segments)
    # The end of what is read is a gap only where the text ends there too.
    bounds = {word.start for word in words} | ({words[-1].end} & {len(string.rstrip())})
    gaps = [gap for gap in edits.gaps(string) if gap in bounds] or [words[0].start]
    gap, controls = gaps[rng.integers(len(gaps))], []
    for index in rng.integers(len(idle.spellings), size=longest):
        string, _ = edits.insert(string, gap, idle.spellings[index])
        controls.append(string)
    return _Slot(gap, controls)


def _insertions(
    candidate: Candidate, held_out: Sequence[Passage], slot_of: Callable[[Passage, int], _Slot | None]
) -> Iterator[Trial]:
    segment = candidate.segment
    for passage in held_out:
        if passage not in candidate.holders and (slot := slot_of(passage, segment)):
            text = passage.text.segments
            edited, start = edits.insert(text[segment], slot.gap, candidate.spelling)
            yield Trial(
                "inserted",
                passage.text.instance,
                text,
                (*text[:segment], edited, *text[segment + 1 :]),
                (*text[:segment], slot.controls[len(candidate.key) - 1], *text[segment + 1 :]),
                (segment, start, start + len(candidate.spelling)),
                passage.text.fields,
            )
