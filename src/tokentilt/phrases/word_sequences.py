"""A text as the words that a model reads in it, and the phrases that they make."""

import re
from collections.abc import Iterable, Iterator, Sequence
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
_UNBROKEN = re.compile(rf"{MARKUP.pattern}|([^\w\s])\1+|(?<!\S)['’](?:s|re|ve|ll|d|m)\b")
_BEFORE_A_CAPITAL = set(".!?:…\"'`“‘-—")


class Word(NamedTuple):
    """One word of a document. Its `key` is its spelling without letter case."""

    key: str
    segment: int
    start: int
    end: int


@dataclass(frozen=True, eq=False)
class WordSequence:
    """A document as a list of words. A run is a stretch of them, given as a range of their indices.

    `words` leaves out what a model never reads or what is fixed: a cut end, or a reranker's query.
    """

    text: Document
    words: list[Word]

    def runs(self, length: int) -> Iterator[range]:
        """Yield the index range of every `length` consecutive words that lie within one segment."""
        for first in range(len(self.words) - length + 1):
            if self.words[first].segment == self.words[first + length - 1].segment:
                yield range(first, first + length)

    def key(self, run: range) -> Key:
        """Return the words at the indices `run`, in lower case."""
        return tuple(self.words[place].key for place in run)

    @cached_property
    def phrases(self) -> dict[Key, list[range]]:
        """Each phrase of up to `LONGEST` words, in lower case, with the word index ranges where it occurs.

        The occurrences of one phrase do not overlap.
        """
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
        """Return the ranges of word indices at which `phrase` occurs, without overlaps.

        Letter case is ignored, except that a phrase with a capital does not match words in lower case: “Will”
        does not find “will”. That exception is dropped if the whole text is in lower case.
        """
        key = key_of(phrase)
        if not self._keys.issuperset(key):
            return []
        needs_capital = phrase != phrase.lower() and not " ".join(self.text.segments).islower()
        found: list[range] = []
        for run in self.runs(len(key)):
            # The first word is compared first, since that is faster.
            if self.words[run.start].key != key[0] or self.key(run) != key:
                continue
            overlaps = bool(found) and found[-1].stop > run.start
            lacks_capital = needs_capital and self.spelling(run).islower()
            if not overlaps and not lacks_capital:
                found.append(run)
        return found

    def sides(self, runs: list[range]) -> tuple[int, ...]:
        """Return the indices of the segments that contain these ranges of words: (0,), (1,) or (0, 1)."""
        return tuple(sorted({self.words[run.start].segment for run in runs}))

    def span(self, run: range) -> tuple[int, int, int]:
        """Return (segment, start, end), in characters, of the words at the indices `run`."""
        first = self.words[run[0]]
        return first.segment, first.start, self.words[run[-1]].end

    def spelling(self, run: range) -> str:
        """Return the words at the indices `run` exactly as the text writes them."""
        segment, start, end = self.span(run)
        return self.text.segments[segment][start:end]

    def opens_a_sentence(self, run: range) -> bool:
        """Return whether the words at the indices `run` start a sentence, where any word may have a capital.

        That is at the start of a segment, or after markup or punctuation such as a full stop, a quote or a
        dash. Opening brackets are skipped.
        """
        earlier = (word for word in reversed(self.words[: run.start]) if word.key not in "([")
        previous = next(earlier, None)
        if previous is None or previous.segment != self.words[run.start].segment:
            return True
        return previous.key[-1] in _BEFORE_A_CAPITAL or MARKUP.fullmatch(previous.key) is not None


@lru_cache(maxsize=65_536)
def key_of(phrase: str) -> Key:
    """Return the words of a phrase, without letter case."""
    return tuple(phrase[start:end].casefold() for start, end in _word_spans(phrase))


Holders = dict[WordSequence, list[range]]  # the texts that have a phrase, and where


def words_read(encodings: Sequence[Features]) -> WordSequence:
    """Return a text as a list of the words that every model reads and explains.

    `encodings` has the same text as tokenised for each model. Words that any model cuts off are left out, and
    so are those of a fixed segment.
    """
    text = encodings[0].document
    words = []
    for segment, string in enumerate(text.segments):
        by_model = [tokens.offsets[(tokens.segment == segment) & ~tokens.special] for tokens in encodings]
        if not all(len(offsets) for offsets in by_model):
            continue
        read_from = max(offsets[:, 0].min() for offsets in by_model)
        read_to = min(offsets[:, 1].max() for offsets in by_model)
        words += [
            Word(string[start:end].casefold(), segment, start, end)
            for start, end in _word_spans(string)
            if read_from <= start and end <= read_to
        ]
    return WordSequence(text, words)


def readable(texts: Iterable[Sequence[Features]]) -> list[WordSequence]:
    """Return each text as a list of the words that every model reads, skipping a text that has none.

    Each item of `texts` is one text, as tokenised for each model.
    """
    sequences = map(words_read, texts)
    return [sequence for sequence in sequences if sequence.words]


def all_words(text: Document) -> WordSequence:
    """Return a text with all its words, whether a model reads them or not."""
    words = [
        Word(string[start:end].casefold(), segment, start, end)
        for segment, string in enumerate(text.segments)
        for start, end in _word_spans(string)
    ]
    return WordSequence(text, words)


def _word_spans(string: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each word or punctuation mark in a string.

    Markup such as <br>, repeated punctuation such as "...", and a detached ending such as 's each count as
    one word.
    """
    done = 0
    for unbroken in _UNBROKEN.finditer(string):
        yield from (word.span() for word in WORD.finditer(string, done, unbroken.start()))
        yield unbroken.span()
        done = unbroken.end()
    yield from (word.span() for word in WORD.finditer(string, done))
