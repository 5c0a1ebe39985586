"""The search: halve the sources, with a sequential test at each step, and confirm on fresh replies."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tokentilt.analysis.rates import Rate
from tokentilt.citing.context import Sources
from tokentilt.citing.sampled.replies import Comparison, Removal, Replies
from tokentilt.citing.tables import Verdict
from tokentilt.core.documents import Span

_FIRST_LOOKS = (6, 12, 20, 30, 40)  # replies with all sources, and with none
_WORTH_A_SEARCH = 0.025  # the p-value of their difference
_SELDOM = 0.25  # a rate that is too low to trace
_FEWEST_FOR_SELDOM = 20  # replies
_SMALL_EFFECT = 0.3  # of the whole context on the rate. Once that is ruled out, no more replies are asked for
_LARGE_EFFECT = 0.4  # unless this is ruled out, it is not said that the claim needs no context
_EVIDENCE = (4.0, 6.5, 9.0)  # that a step needs, as a log-likelihood ratio, in the first search and the next
_HIGHEST, _LOWEST = 0.8, 0.15  # of the rates that a step assumes, as a few replies may flatter them
_PARTS = (2, 10)  # into which the sources are split, where the claim needs no context
_REPORTED = 20  # fresh replies on each side, at the least


class Cause(NamedTuple):
    """A cited source, as it was confirmed."""

    rivals: Sources  # that were removed meanwhile, since they could stand in for it
    drop: float  # of the claim's rate without it


class Finding(NamedTuple):
    verdict: Verdict
    removed: Sources  # the cited sources, or all if there is none
    comparison: Comparison  # of the whole context with that removal
    causes: dict[int, Cause]
    marked: dict[int, list[Span]]  # the parts of each cited source that mattered


def most_replies(sources: int) -> float:
    """Return about how many replies a hard search takes: for several causes, of a rate near a half."""
    return 250 + 40 * math.log2(max(1, sources))


class Search:
    """One search over the sources of one text."""

    def __init__(self, replies: Replies, scores: np.ndarray | None) -> None:
        """`scores` are a method's for the sources. Without them, those that state the outcome come first."""
        self._replies = replies
        self._all = replies.sources
        if scores is None:
            scores = np.array([replies.outcome.is_stated_in(one) for one in replies.strings], dtype=float)
        self._best_first: list[int] = np.argsort(-np.nan_to_num(scores), kind="stable").tolist()
        self._proposed = frozenset(np.flatnonzero(scores > np.nan_to_num(scores).max() / 2).tolist())
        self._high = _HIGHEST  # the claim's rate with its causes
        self._low = _LOWEST  # and without

    def run(self) -> Finding:
        """Return the sources that the claim rests on, or why there are none."""
        first = self._with_all_and_with_none()
        if self._is_seldom(first.before):
            return Finding(Verdict.SELDOM, self._all, first, {}, {})
        self._high = min(_smoothed(first.before), _HIGHEST)
        self._low = max(_smoothed(first.after) if first.is_confirmed else 0, _LOWEST * self._high / _HIGHEST)
        ending = self._all if first.is_confirmed else self._part_that_ends_it()
        for evidence in _EVIDENCE if ending else ():
            if finding := self._search_among(ending, evidence):
                return finding
        is_ruled_out = self._replies.is_exact or first.before.most_above(first.after) < _LARGE_EFFECT
        needs_none = is_ruled_out and not first.is_confirmed
        return Finding(Verdict.NO_CONTEXT if needs_none else Verdict.UNCONFIRMED, self._all, first, {}, {})

    def _with_all_and_with_none(self) -> Comparison:
        """Compare the whole context with an empty one, until it is clear whether a search is worth it."""
        if self._replies.is_exact:
            whole, empty = self._replies.rates([Removal(), Removal(self._all)], range(1))
            return Comparison(whole, empty, 0, whole.hits > empty.hits)
        for count in _FIRST_LOOKS:
            whole, empty = self._replies.rates([Removal(), Removal(self._all)], range(count))
            differ = whole.p_above(empty) <= _WORTH_A_SEARCH
            if (
                differ
                or self._is_seldom(whole)
                or (whole.most_above(empty) < _SMALL_EFFECT and count >= _REPORTED)
            ):
                break
        return Comparison(whole, empty, 0, differ)

    def _is_seldom(self, rate: Rate) -> bool:
        return rate.value < _SELDOM and (self._replies.is_exact or rate.n >= _FEWEST_FOR_SELDOM)

    def _part_that_ends_it(self) -> Sources:
        """Return some sources without which the claim is gone, though it is made with no context at all.

        That may be a lucky guess, which the other sources would overturn. Return none if no part does that.
        """
        splits = [np.array_split(self._best_first, count) for count in _PARTS]
        parts = [self._proposed, *(frozenset(part.tolist()) for split in splits for part in split)]
        proper = (part for part in parts if frozenset() < part < self._all)
        return next((part for part in proper if not self._survives(Removal(part))), frozenset())

    def _survives(self, removal: Removal, evidence: float = _EVIDENCE[0]) -> bool:
        return self._replies.survives(removal, self._high, self._low, evidence)

    def _search_among(self, among: Sources, evidence: float) -> Finding | None:
        """Search once, among sources whose removal ends the claim. Return None if nothing is confirmed."""
        first_causes = self._causes(frozenset(), among, evidence)
        causes = dict(first_causes)
        for source, cause in first_causes.items():
            causes = self._partners(source, cause.rivals) | causes
        for cited in (causes, first_causes) if causes else ():
            removed = frozenset(cited)
            comparison = self._replies.confirm(Removal(), Removal(removed), _REPORTED)
            if comparison.is_confirmed:
                marked = {source: self._marked(source, cause.rivals) for source, cause in cited.items()}
                return Finding(Verdict.CITED, removed, comparison, cited, marked)
        return None

    def _causes(self, rivals: Sources, among: Sources, evidence: float) -> dict[int, Cause]:
        """Return few sources `among` these that end the claim, once they and the `rivals` are removed.

        Each is confirmed by putting it back alone.
        """

        def end_it(sources: Sources) -> bool:
            return not self._survives(Removal(rivals | sources), evidence)

        proposed = among & self._proposed
        if frozenset() < proposed < among and end_it(proposed):
            among = proposed
        ending = _smallest_ending([one for one in self._best_first if one in among], end_it)
        causes = {}
        for source in sorted(ending):
            others = rivals | ending - {source}
            comparison = self._replies.confirm(Removal(others), Removal(rivals | ending))
            if comparison.is_confirmed:
                causes[source] = Cause(others, comparison.drop)
        return causes

    def _partners(self, source: int, rivals: Sources) -> dict[int, Cause]:
        """Return the sources that a cause needs beside it, to bring the claim about."""
        partners: dict[int, Cause] = {}
        while others := self._all - {source, *partners} - rivals:
            more = self._next_partners(rivals, others)
            if not more:
                break
            partners |= more
        return partners

    def _next_partners(self, rivals: Sources, others: Sources) -> dict[int, Cause]:
        """Return more causes among the `others`, or none if the claim survives without all of those."""
        for evidence in _EVIDENCE[:2]:
            if self._survives(Removal(rivals | others), evidence):
                break
            if causes := self._causes(rivals, others, evidence):
                return causes
        return {}

    def _marked(self, source: int, rivals: Sources) -> list[Span]:
        """Return the sentences of a source that the claim needs, or else all of the source."""
        sentences = self._replies.sentences_of(source)
        others = frozenset(sentences)
        while len(sentences) > 1 and (needed := self._needed_sentences(source, rivals, others)):
            others -= needed
            if not others or self._survives(Removal(rivals, others)):
                return _joined(sentences, sorted(sentences.keys() - others))
        return [(0, len(self._replies.strings[source]))]

    def _needed_sentences(self, source: int, rivals: Sources, among: Sources) -> Sources:
        """Return few sentences `among` these without which the claim is gone. None if unconfirmed."""
        string = self._replies.strings[source]
        spans = self._replies.sentences_of(source)
        stating = {one for one in among if self._replies.outcome.is_stated_in(string[slice(*spans[one])])}
        for evidence in _EVIDENCE[:2]:
            end_it = partial(self._sentences_end_it, rivals, evidence)
            ending = _smallest_ending(
                sorted(stating if stating and end_it(frozenset(stating)) else among), end_it
            )
            if self._replies.confirm(Removal(rivals), Removal(rivals, ending)).is_confirmed:
                return ending
        return frozenset()

    def _sentences_end_it(self, rivals: Sources, evidence: float, sentences: Sources) -> bool:
        return not self._survives(Removal(rivals, sentences), evidence)


def _smallest_ending(items: Sequence[int], end_it: Callable[[Sources], bool]) -> Sources:
    """Return few items whose removal ends the claim, as that of all does. Earlier items are preferred.

    Bisection finds the shortest run from the start that ends it, and the last of that run is needed. The
    search goes on among those before it, until the needed ones suffice.
    """
    needed: Sources = frozenset()
    while items:
        last = bisect_left(range(1, len(items)), True, key=lambda count: end_it(needed.union(items[:count])))
        needed |= {items[last]}
        items = () if not last or end_it(needed) else items[:last]
    return needed


def _joined(spans: dict[int, Span], numbers: Sequence[int]) -> list[Span]:
    """Return the spans of the sentences with these numbers. Neighbours are joined."""
    starts = [spans[one][0] for one in numbers if one - 1 not in numbers]
    ends = [spans[one][1] for one in numbers if one + 1 not in numbers]
    return list(zip(starts, ends, strict=True))


def _smoothed(rate: Rate) -> float:
    """Return a rate that is drawn towards a half by one more hit and one more miss."""
    return (rate.hits + 1) / (rate.n + 2)
