"""Which words of an answer come from which source, and from which sentence of it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tokentilt.citing.claims import Claim
from tokentilt.citing.finding import Finding
from tokentilt.citing.words import Kind
from tokentilt.core.documents import Span

_WITHIN_A_PHRASE = re.compile(r"[ ,:/–-]*")
_OF_ITS_SOURCE = 0.5  # of a source's gain, that one of its sentences must give alone


class SourcedSpan(NamedTuple):
    statement: int
    start: int
    end: int
    source: int
    sentence: Span  # within the source's string. The whole of it, if no one sentence gives the words


def sourced_spans(finding: Finding) -> list[SourcedSpan]:
    """Return the spans of the answer that each cited source gives, in the answer's order."""
    spans = []
    for source in sorted(finding.removal.sources):
        for start, end in _spans_of(finding, source):
            sentence = _sentence_behind(finding, source, start, end)
            spans.append(SourcedSpan(finding.answer.statement_at(start), start, end, source, sentence))
    return sorted(spans)


def _spans_of(finding: Finding, source: int) -> Iterator[Span]:
    """Yield a source's claims, joined where they form one phrase or stand together in the source too."""
    answer = finding.answer
    quoted = finding.ablations.strings[source].casefold()
    claims = finding.support.claims
    gives = finding.removal.gives
    of_others = [
        claim for claim, givers in zip(claims, gives.T, strict=True) if givers.any() and not givers[source]
    ]

    def can_join(start: int, end: int, following: Claim) -> bool:
        """Return whether a span may grow up to the end of a later word."""
        if following.statement != answer.statement_at(start):
            return False
        if any(end <= claim.start < following.end for claim in of_others):
            return False
        return answer.string[start : following.end].casefold() in quoted

    spans: list[Span] = []
    for claim in (claims[index] for index in np.flatnonzero(gives[source])):
        start, end = spans[-1] if spans else (0, 0)
        is_adjacent = _WITHIN_A_PHRASE.fullmatch(answer.string, end, claim.start)
        if spans and (is_adjacent or can_join(start, end, claim)):
            spans[-1] = (start, claim.end)
        else:
            spans.append((claim.start, claim.end))
    # The rest of a phrase follows from its first word, and so is no claim: "oblongata" after "medulla".
    words = [word for word in answer.words() if word.kind is not Kind.FUNCTION]
    for (start, end), limit in zip(
        spans, [*(start for start, _ in spans[1:]), len(answer.string)], strict=False
    ):
        for word in words:
            if answer.string[end : word.start] == " " and word.end <= limit and can_join(start, end, word):
                end = word.end
        yield start, end


def _sentence_behind(finding: Finding, source: int, start: int, end: int) -> Span:
    """Return the sentence of a source that, as the whole context, makes a span of the answer likeliest.

    The sentences that have the span's words are tried first, and the others only if none of those will do.
    """
    ablations = finding.ablations
    string = ablations.strings[source]
    sentences = ablations.sentences_of(source)
    tokens = finding.answer.tokens_in(start, end)
    (base,) = finding.baseline.without_context(tokens[None])
    gain = finding.support.alone[source] @ tokens - base
    if len(sentences) < 2 or gain <= 0:
        return 0, len(string)
    words = finding.answer.string[start:end].casefold()
    quoting = [number for number, span in sentences.items() if words in string[slice(*span)].casefold()]
    for numbers in filter(None, [quoting, list(sentences)]):
        gains = ablations.with_only_sentence(numbers) @ tokens - base
        if gains.max() >= _OF_ITS_SOURCE * gain:
            return sentences[numbers[gains.argmax()]]
    return 0, len(string)
