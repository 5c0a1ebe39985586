"""The replies to one text once some of its sources are deleted, and what they show."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from tokentilt.analysis.rates import Rate
from tokentilt.backends.base import ReplyBackend, Sample
from tokentilt.citing.context import Context, Sources, masks_keeping
from tokentilt.core.conversations import outline_of
from tokentilt.core.documents import Document
from tokentilt.core.outcomes import TOOL, Value
from tokentilt.core.replies import Reply
from tokentilt.engine.core import Engine
from tokentilt.engine.sampling import ReplyEvaluator
from tokentilt.features.base import Features

FRESH = 1000  # the number of the first reply that no search has seen
_FOR_THE_CLAIM = 6  # replies, of which the most common value is traced
_MOST_IN_A_TEST = 24  # replies
_CONFIRMING = (10, 20, 30, 40)  # fresh replies on each side, at which a difference is tested
_CONFIRMED = 0.004  # the p-value of any one such test
_HOPELESS = 0.15  # a difference in rate, below which no more replies are asked for


class Removal(NamedTuple):
    """What is deleted: whole sources, and single sentences of others."""

    sources: Sources = frozenset()
    sentences: Sources = frozenset()


class Comparison(NamedTuple):
    """The outcome's rate before and after a removal."""

    before: Rate
    after: Rate
    first_number: int  # of the replies behind both
    is_confirmed: bool = False

    @property
    def drop(self) -> float:
        return self.before.value - self.after.value

    @property
    def numbers(self) -> range:
        return range(self.first_number, self.first_number + self.before.n)


class Replies(Context):
    """Asks the model. A reply is known by its number, and the same number gives the same stored reply."""

    def __init__(self, engine: Engine, text: Features) -> None:
        super().__init__(engine, text)
        self.outcome = cast(ReplyBackend, engine.backend).outcome
        outline = outline_of(text.document)
        self._logged = outline.logged if outline else None  # the explained turn of a conversation
        if self.outcome.rule == TOOL and self._logged and self._logged.tool_calls:
            self.outcome = replace(self.outcome, rule=TOOL + self._logged.tool_calls[0].name)
        self.is_exact = engine.backend.is_deterministic  # so one reply settles each question
        self._documents: dict[Removal, Document] = {}

    @cached_property
    def claim(self) -> Value:
        """What is traced: that a reply has the outcome, or else a logged turn's value, or the most common."""
        if self.outcome.is_a_match or self.outcome.tool is not None:
            return True
        logged = self.outcome.read(self._logged) if self._logged else None
        if logged is not None and logged is not False:
            return logged
        (replies,) = self.to([Removal()], range(1 if self.is_exact else _FOR_THE_CLAIM))
        values = Counter(value for value in map(self.outcome.read, replies) if value is not None)
        most_common = max(values, key=values.__getitem__, default=True)
        return True if most_common is False else most_common

    def to(self, removals: Sequence[Removal], numbers: range) -> list[list[Reply]]:
        """Return for each removal its replies with these numbers."""
        samples = [Sample(self._document(one), number) for one in removals for number in numbers]
        replies = iter(cast(ReplyEvaluator, self.engine.evaluator).replies(samples))
        return [[next(replies) for _ in numbers] for _ in removals]

    def has_claim(self, reply: Reply) -> bool:
        return self.outcome.read(reply) == self.claim

    def rates(self, removals: Sequence[Removal], numbers: range) -> list[Rate]:
        """Return for each removal the rate of the claim in its replies with these numbers."""
        return [Rate(sum(map(self.has_claim, own)), len(own)) for own in self.to(removals, numbers)]

    def survives(self, removal: Removal, high: float, low: float, evidence: float) -> bool:
        """Return whether the claim's rate after a removal is `high`, and not `low`.

        This is Wald's sequential test. It ends once the log of the likelihood ratio reaches `evidence`.
        """
        if self.is_exact:
            return bool(self.rates([removal], range(1))[0].hits)
        of_a_hit = math.log(high / low)
        of_a_miss = math.log((1 - low) / (1 - high))
        count = 0
        ratio = 0.0
        while abs(ratio) < evidence and count < _MOST_IN_A_TEST:
            # Ask side by side for as many replies as it must take to decide.
            count += math.ceil(min((evidence - ratio) / of_a_hit, (evidence + ratio) / of_a_miss))
            (rate,) = self.rates([removal], range(count))
            ratio = rate.hits * of_a_hit - (count - rate.hits) * of_a_miss
        return ratio > 0

    def confirm(self, before: Removal, after: Removal, fewest: int = 0) -> Comparison:
        """Test on fresh replies whether the claim is rarer `after` than `before`.

        The search chose these removals for the luck of its own replies too, so those would prove nothing.
        """
        if self.is_exact:
            return self._compare(before, after, range(1))
        for count in (count for count in _CONFIRMING if count >= fewest):
            comparison = self._compare(before, after, range(FRESH, FRESH + count))
            if comparison.is_confirmed or comparison.drop < _HOPELESS:
                break
        return comparison

    def _compare(self, before: Removal, after: Removal, numbers: range) -> Comparison:
        """Compare the replies with these numbers. An unreadable one is no sign that the claim is gone."""
        rates = []
        of_readable = []
        for replies in self.to([before, after], numbers):
            hits = sum(map(self.has_claim, replies))
            rates.append(Rate(hits, len(replies)))
            of_readable.append(Rate(hits, sum(self.outcome.read(reply) is not None for reply in replies)))
        first, second = of_readable
        if self.is_exact:
            is_confirmed = bool(first.hits and second.n and not second.hits)
        else:
            is_confirmed = bool(first.n and second.n) and first.p_above(second) <= _CONFIRMED
        return Comparison(rates[0], rates[1], numbers.start, is_confirmed)

    def _document(self, removal: Removal) -> Document:
        """Return what the model gets after a removal."""
        if removal not in self._documents:
            if removal.sentences:
                text = self.by_sentence
                gone = removal.sentences.union(*map(self.sentences_of, removal.sources))
                keep = masks_keeping(text, np.arange(len(text)), [set(range(len(text))) - gone])
            else:
                text = self.text
                keep = masks_keeping(text, self.places, [self.sources - removal.sources])
            (document,) = self.engine.mask(text, keep, "delete").render().inputs
            self._documents[removal] = cast(Document, document)
        return self._documents[removal]
