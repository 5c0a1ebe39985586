"""What counts as a word or a sentence in a text."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from typing import Literal

import regex

# What order means in a dataset. In all but "natural" some position carries no information by
# construction, so that a preference for it is bias and cannot be signal.
Design = Literal[
    "natural",
    "artificial",
    "cue",
    "triples",
    "shuffled_words",
    "shuffled_sentences",
    "shuffled_units",
    "shuffled_in_turns",
]
SHUFFLED = ("shuffled_words", "shuffled_sentences", "shuffled_units", "shuffled_in_turns")

PROBE = "-shuffled"  # what the name of a shuffled control ends with
TWIN = "-blind"  # the same, for an order-blind control
STEP = "-step"  # with a number after it, for a checkpoint that was kept during a training
MAX_CHARACTERS = 1_000_000

# Words follow Unicode's annex 29, but a point or a colon between letters parts them, as in "end.Next".
# Scripts without spaces would need a dictionary, so there each character, with its marks, is a word.
_UNSPACED = r"\p{Ideographic}\p{Han}\p{Hiragana}\p{Line_Break=Complex_Context}"
_KATAKANA = r"\p{Word_Break=Katakana}"
_MARKS = r"[\p{Word_Break=Extend}\p{Word_Break=Format}\p{Word_Break=ZWJ}]*+"  # vowel marks, joiners
_LETTERS = rf"(?:[[\p{{L}}\p{{N}}_׳]--[{_UNSPACED}{_KATAKANA}]]{_MARKS})++"
_WITHIN_WORD = r"""['’]|(?<=\d)[.,٫٬](?=\d)|(?<=\p{Hebrew})["״](?=\p{Hebrew})|(?<=[lL])·(?=[lL])"""
_CHARACTER = (
    r"(?![\s\x1c-\x1f])(?:\p{Grapheme_Cluster_Break=Prepend}|\X)"  # \X keeps an emoji or a flag whole
)
WORD = regex.compile(
    rf"{_LETTERS}(?:(?:{_WITHIN_WORD}){_LETTERS})*|(?:{_KATAKANA}{_MARKS})+|{_CHARACTER}{_MARKS}", regex.V1
)
_SENTENCE_END = regex.compile(r"\p{Sentence_Terminal}[\"'”’)]*\s+(?=\S)|[。！？](?=\S)")

Segments = tuple[str, ...]  # one string, or the two of a pair


def counted_texts(texts: float, independent: float) -> str:
    """Return the size of a sample in words, such as "40 texts" or "12 independent texts".

    `independent` is the number of texts when duplicates, and texts of one group, count once. That number is
    shown, with the word "independent" if it is less than the total, `texts`.
    """
    count = int(independent)
    noun = "independent text" if count < texts else "text"
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def word_spans(text: str, tokens: Iterable[Sequence[int]]) -> list[tuple[int, int]]:
    """Return the start and end of each word in a text.

    `tokens` holds the start and end of each of a model's tokens, and may be empty. Words that one token
    overlaps are merged into one span, since they cannot be hidden separately.
    """
    words = [match.span() for match in WORD.finditer(text)]
    starts = [start for start, _ in words]
    ends = [end for _, end in words]
    joined_to_previous: set[int] = set()
    for start, end in tokens:
        joined_to_previous.update(range(bisect_right(ends, start) + 1, bisect_left(starts, end)))
    spans: list[tuple[int, int]] = []
    for index, (start, end) in enumerate(words):
        if index in joined_to_previous:
            start, _ = spans.pop()
        spans.append((start, end))
    return spans


def sentence_starts(text: str) -> tuple[int, ...]:
    """Return the offset at which each sentence starts, judged only by punctuation such as ". " or "? ".

    Only `shuffle: sentences` uses this simple rule, since its stored scores depend on these bounds. All else
    uses the better splitter in `core/sentences.py`.
    """
    return (0, *(match.end() for match in _SENTENCE_END.finditer(text)))


def split_at(text: str, starts: tuple[int, ...]) -> list[str]:
    """Cut a text at these offsets, and return its parts without the white space around them."""
    return [text[start:end].strip() for start, end in zip(starts, (*starts[1:], len(text)), strict=True)]


def join(parts: Sequence[str], between: str = " ") -> tuple[str, tuple[int, ...]]:
    """Return the parts as one string, and the offset at which each starts."""
    starts = [0]
    for part in parts[:-1]:
        starts.append(starts[-1] + len(part) + len(between))
    return between.join(parts), tuple(starts)
