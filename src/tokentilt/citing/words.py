"""The words of an answer: which are numbers or names, and whether another text has them."""

import re
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import regex

from tokentilt.analysis.words import is_content
from tokentilt.core.texts import WORD

_WORD = regex.compile(rf"(?:{WORD.pattern})(?:(?<=\p{{L}})[+#]+(?!\w))?", WORD.flags)  # C++ is not C#
_NEGATIONS = ("no", "not")  # function words, which may yet be the answer
_NEGATION = re.compile(r"\b(?:no|not|never|cannot)\b|n['’]t\b", re.IGNORECASE)
_WITHIN_A_TERM = re.compile("[-–:/]")  # as in 19–10
_ENDS_A_SENTENCE = re.compile(r"[.!?\n]")
_POSSESSIVE = re.compile(r"['’]s\Z")


class Kind(Enum):
    NUMBER = auto()
    NAME = auto()
    CONTENT = auto()  # any other content word, or what `outcome` matches
    FUNCTION = auto()


PARTICULAR = (Kind.NUMBER, Kind.NAME)


class Word(NamedTuple):
    start: int
    end: int
    string: str
    kind: Kind


def words_of(text: str) -> list[Word]:
    """Return a text's words, without punctuation. A capital marks a name, unless it only opens a sentence."""
    matches = [match for match in _WORD.finditer(text) if match[0][0].isalnum()]
    words = []
    for index, match in enumerate(matches):
        string = match[0]
        opens_sentence = not index or _ENDS_A_SENTENCE.search(text, matches[index - 1].end(), match.start())
        is_content_word = is_content(string.lower()) or string.lower() in _NEGATIONS
        following = text[match.end() : match.end() + 2]
        opens_name = is_content_word and following[:1] == " " and following[1:].isupper()
        if string[0].isdigit():
            kind = Kind.NUMBER
        elif string[0].isupper() and string != "I" and (opens_name or not opens_sentence):
            kind = Kind.NAME
        else:
            kind = Kind.CONTENT if is_content_word else Kind.FUNCTION
        words.append(Word(match.start(), match.end(), string, kind))
    return words


def terms(text: str) -> Iterator[list[Word]]:
    """Yield the words of each term: a name such as Denver Broncos, a compound, or else one word."""
    words = words_of(text)
    term = words[:1]
    for before, word in pairwise(words):
        gap = text[before.end : word.start]
        is_one_name = gap == " " and before.kind is word.kind is Kind.NAME
        if not (is_one_name or _WITHIN_A_TERM.fullmatch(gap)):
            yield term
            term = []
        term.append(word)
    if term:
        yield term


def has_word(text: str, word: str) -> bool:
    """Return whether a text has a word, ignoring case, a possessive ending, and a number's commas."""
    return _normalised(word) in _vocabulary(text)


def has_word_of_term(text: str, word: str, term: Sequence[str]) -> bool:
    """Return whether a text has one word of a term, other than in a rival term: "Ana Puig" for "Ana Roig"."""
    if len(term) < 2 or not has_word(text, word):
        return has_word(text, word)
    own = set(map(_normalised, term))
    others = [{_normalised(one.string) for one in other} for other in terms(text)]
    return any(_normalised(word) in other and (len(other) != len(own) or other == own) for other in others)


def is_negated(text: str) -> bool:
    """Return whether a text has an English negation."""
    return bool(_NEGATION.search(text))


def _normalised(word: str) -> str:
    return _POSSESSIVE.sub("", word.casefold()).replace(",", "")


@lru_cache(1024)
def _vocabulary(text: str) -> frozenset[str]:
    return frozenset(map(_normalised, _WORD.findall(text)))
