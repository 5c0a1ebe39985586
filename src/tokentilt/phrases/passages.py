"""A text as the words that a model reads in it, and the phrases that they make."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from tokentilt.core.documents import Document
from tokentilt.core.texts import WORD
from tokentilt.features.base import Features

LONGEST = 3  # words in a phrase
Key = tuple[str, ...]  # a phrase's words, without letter case

# A tag, an entity, an address, a handle or a hashtag.
MARKUP = re.compile(r"</?[A-Za-z][^<>]{0,60}>|&#?\w+;|https?://[^\s<>]+|(?<!\w)[@#]\w+")
# These would fall apart into marks and fragments, none of which is what a reader would look for.
_WHOLE = re.compile(rf"{MARKUP.pattern}|([^\w\s])\1+|(?<!\S)['’](?:s|re|ve|ll|d|m)\b")
_BEFORE_A_CAPITAL = set(".!?:…\"'`“‘-—")


class Word(NamedTuple):
    key: str
    segment: int
    start: int
    end: int


@dataclass(frozen=True, eq=False)
class Passage:
    """`words` leaves out what a model never reads or what is fixed: a cut end, or a reranker's query."""

    text: Document
    words: list[Word]

    def runs(self, length: int) -> Iterator[range]:
        """The places of each stretch of this many words within one segment."""
        for first in range(len(self.words) - length + 1):
            if self.words[first].segment == self.words[first + length - 1].segment:
                yield range(first, first + length)

    def key(self, run: range) -> Key:
        return tuple(self.words[place].key for place in run)

    @cached_property
    def phrases(self) -> dict[Key, list[range]]:
        """Where each phrase occurs. Occurrences of one phrase do not overlap."""
        found: dict[Key, list[range]] = {}
        for length in range(1, LONGEST + 1):
            for run in self.runs(length):
                earlier = found.setdefault(self.key(run), [])
                if not earlier or earlier[-1].stop <= run.start:
                    earlier.append(run)
        return found

    @cached_property
    def _keys(self) -> set[str]:
        return {word.key for word in self.words}

    def find(self, phrase: str) -> list[range]:
        """Where a named phrase occurs. A capital in it counts where the text has any: “Will” is no “will”."""
        key, found = key_of(phrase), list[range]()
        if not self._keys.issuperset(key):
            return found
        needs_capital = phrase != phrase.lower() and not " ".join(self.text.segments).islower()
        for run in self.runs(len(key)):
            if (
                self.words[run.start].key != key[0]
                or self.key(run) != key
                or (found and found[-1].stop > run.start)
            ):
                continue
            if not (needs_capital and self.spelling(run).islower()):
                found.append(run)
        return found

    def sides(self, runs: list[range]) -> tuple[int, ...]:
        """Return the segments in which these stretches stand."""
        return tuple(sorted({self.words[run.start].segment for run in runs}))

    def span(self, run: range) -> tuple[int, int, int]:
        """The segment, start and end."""
        first = self.words[run[0]]
        return first.segment, first.start, self.words[run[-1]].end

    def spelling(self, run: range) -> str:
        segment, start, end = self.span(run)
        return self.text.segments[segment][start:end]

    def opens_a_sentence(self, run: range) -> bool:
        """Whether any word might have a capital here. A bracket leaves that as it was."""
        segment = self.words[run.start].segment
        earlier = (word for word in reversed(self.words[: run.start]) if word.key not in "([")
        if (before := next(earlier, None)) is None or before.segment != segment:
            return True
        return before.key[-1] in _BEFORE_A_CAPITAL or MARKUP.fullmatch(before.key) is not None


@lru_cache(maxsize=65_536)
def key_of(phrase: str) -> Key:
    return tuple(phrase[start:end].casefold() for start, end in _spans(phrase))


Holders = dict[Passage, list[range]]  # the texts that have a phrase, and where


def passage(encodings: Sequence[Features]) -> Passage:
    """From one text as each of the models encodes it: the words that all of them read."""
    text, words = encodings[0].document, []
    for segment, string in enumerate(text.segments):
        read = [tokens.offsets[(tokens.segment == segment) & ~tokens.special] for tokens in encodings]
        if all(len(offsets) for offsets in read):
            first, last = max(o[:, 0].min() for o in read), min(o[:, 1].max() for o in read)
            words += [
                Word(string[start:end].casefold(), segment, start, end)
                for start, end in _spans(string)
                if first <= start and end <= last
            ]
    return Passage(text, words)


def whole(text: Document) -> Passage:
    """Return a text with all its words, whether a model reads them or not."""
    words = [
        Word(string[start:end].casefold(), segment, start, end)
        for segment, string in enumerate(text.segments)
        for start, end in _spans(string)
    ]
    return Passage(text, words)


def _spans(string: str) -> Iterator[tuple[int, int]]:
    done = 0
    for unbroken in _WHOLE.finditer(string):
        yield from (word.span() for word in WORD.finditer(string, done, unbroken.start()))
        yield unbroken.span()
        done = unbroken.end()
    yield from (word.span() for word in WORD.finditer(string, done))
