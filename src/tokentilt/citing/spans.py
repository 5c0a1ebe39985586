"""Which words of an answer come from which source, and from which sentence of it."""

import re
from itertools import compress
from typing import NamedTuple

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


def _spans_of(finding: Finding, source: int) -> list[Span]:
    """Return a source's claims, widened to the phrases that they quote, and joined where they form one."""
    answer = finding.answer
    claims = finding.support.claims
    gives = finding.removal.gives
    of_others = list(compress(claims, gives.any(0) & ~gives[source]))
    quoted = finding.ablations.strings[source].casefold()

    def is_quotation(start: int, end: int) -> bool:
        """Return whether the source has this part of one statement, and no other source gives any of it."""
        return (
            answer.statement_at(start) == answer.statement_at(end - 1)
            and not any(start <= claim.start < end for claim in of_others)
            and answer.string[start:end].casefold() in quoted
        )

    # Some words of a phrase follow from the others, and so are no claims: "oblongata" after "medulla".
    words = [word for word in answer.words() if word.kind is not Kind.FUNCTION]
    spans: list[Span] = []
    for claim in compress(claims, gives[source]):
        start, end = claim.start, claim.end
        for word in reversed([word for word in words if word.end <= claim.start]):
            if word.is_in(finding.ablations.asked) or not is_quotation(word.start, end):
                break
            start = word.start
        for word in words:
            if answer.string[end : word.start] == " " and is_quotation(start, word.end):
                end = word.end
        while spans and (
            start <= spans[-1][1]
            or _WITHIN_A_PHRASE.fullmatch(answer.string, spans[-1][1], start)
            or is_quotation(spans[-1][0], end)
        ):
            earlier_start, earlier_end = spans.pop()
            start, end = min(start, earlier_start), max(end, earlier_end)
        spans.append((start, end))
    return spans


def _sentence_behind(finding: Finding, source: int, start: int, end: int) -> Span:
    """Return the sentence of a source that, as the whole context, makes a span of the answer likeliest.

    The sentences that have the span's words are tried first, and the others only if none of those will do.
    """
    ablations = finding.ablations
    string = ablations.strings[source]
    sentences = ablations.sentences_of(source)
    tokens = finding.answer.tokens_in(start, end)
    (base,) = finding.baseline.without_context(tokens[None])
    gain = finding.baseline.alone[source] @ tokens - base
    if len(sentences) < 2 or gain <= 0:
        return 0, len(string)
    words = finding.answer.string[start:end].casefold()
    quoting = [number for number, span in sentences.items() if words in string[slice(*span)].casefold()]
    for numbers in filter(None, [quoting, list(sentences)]):
        gains = ablations.with_only_sentence(numbers) @ tokens - base
        if gains.max() >= _OF_ITS_SOURCE * gain:
            return sentences[numbers[gains.argmax()]]
    return 0, len(string)
