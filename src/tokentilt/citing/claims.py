"""The claims of an answer: what must be gone from a reply for the answer to count as changed."""

import re
from dataclasses import dataclass

import numpy as np

from tokentilt.citing.words import Kind, has_word_of_term, terms
from tokentilt.core.documents import Span
from tokentilt.core.units import statement_ends


@dataclass(frozen=True, eq=False)
class Claim:
    """One word of the answer, or what the user's `outcome` matches in it."""

    start: int
    end: int
    string: str
    statement: int
    tokens: np.ndarray  # a mask of the answer's tokens, whose log-probability is the claim's
    kind: Kind = Kind.CONTENT
    term: tuple[str, ...] = ()  # all words of its name or compound
    outcome: re.Pattern[str] | None = None

    def is_in(self, text: str) -> bool:
        """Return whether a text makes this claim too."""
        if self.outcome:
            return bool(self.outcome.search(text))
        return has_word_of_term(text, self.string, self.term)


class CutAnswer:
    """An answer's string, and where its statements and its tokens lie in that."""

    def __init__(self, string: str, token_starts: np.ndarray) -> None:
        self.string = string
        self.token_count = len(token_starts)
        self._statement_ends = statement_ends(string)
        self._token_starts = token_starts
        # A token that holds part of a character has no length, and belongs to that character.
        self._token_ends = np.maximum(np.append(token_starts[1:], len(string)), token_starts + 1)

    def tokens_in(self, start: int, end: int) -> np.ndarray:
        """Return a mask of the tokens that overlap some characters."""
        return (self._token_starts < end) & (self._token_ends > start)

    def statement_at(self, place: int) -> int:
        """Return the number of the statement that holds a character."""
        return int(np.searchsorted(self._statement_ends, place, "right"))

    def tokens_of(self, statement: int) -> np.ndarray:
        """Return a mask of the tokens that start in a statement."""
        return np.searchsorted(self._statement_ends, self._token_starts, "right") == statement

    def matching(self, outcome: re.Pattern[str]) -> list[Claim]:
        """Return the first match of `outcome` as the only claim, or no claim if there is no match."""
        match = outcome.search(self.string)
        if not match:
            return []
        start, end = _stripped(self.string, *(match.span() if match[0].strip() else (0, len(self.string))))
        tokens = self.tokens_in(start, end)
        return [Claim(start, end, self.string[start:end], self.statement_at(start), tokens, outcome=outcome)]

    def words(self) -> list[Claim]:
        """Return a claim for each word. The words of one name or number share all its tokens.

        That is because only the first of them needs a source: "Broncos" follows from "Denver".
        """
        claims = []
        for term in terms(self.string):
            tokens = self.tokens_in(term[0].start, term[-1].end)
            strings = tuple(word.string for word in term)
            for start, end, string, kind in term:
                claims.append(Claim(start, end, string, self.statement_at(start), tokens, kind, strings))
        return claims


def _stripped(string: str, start: int, end: int) -> Span:
    """Return a span of a string without the white space at its edges."""
    part = string[start:end]
    start += len(part) - len(part.lstrip())
    return start, start + len(part.strip())
