"""For a named phrase that no text has, the phrase in the texts that may have been meant."""

from collections.abc import Sequence
from difflib import get_close_matches

from tokentilt.phrases.word_sequences import WordSequence, key_of

_ALIKE = 0.8  # by difflib's measure


class Spellings:
    """The phrases of some texts. Those of each length are collected once, when first needed."""

    def __init__(self, sequences: Sequence[WordSequence]) -> None:
        self._sequences = sequences
        # A cache, by number of words: each phrase of the texts in lower case, and how it is written there.
        self._by_length: dict[int, dict[str, str]] = {}

    def nearest(self, phrase: str, members: Sequence[str]) -> str | None:
        """Return the phrase in the texts of which `phrase` may be a misspelling, or None if none is close.

        Common typos are tried first, and then string similarity. The `members` of the set that `phrase` was
        named in are never suggested, as "he" is no misspelling of "she".
        """
        own = {member.casefold() for member in members}
        wanted = phrase.casefold()
        for correction in _typo_corrections(wanted):
            if correction in own:
                continue
            known = self._of_length(len(key_of(correction)))
            if correction in known:
                return known[correction]
        known = self._of_length(len(key_of(phrase)))
        close = get_close_matches(wanted, known.keys() - own, 1, _ALIKE)
        return known[close[0]] if close else None

    def _of_length(self, length: int) -> dict[str, str]:
        """Return all phrases of `length` words in the texts, as {lower case: as written}, and cache them."""
        if length not in self._by_length:
            runs = (one.spelling(run) for one in self._sequences for run in one.runs(length))
            self._by_length[length] = {spelling.casefold(): spelling for spelling in runs}
        return self._by_length[length]


def _typo_corrections(phrase: str) -> list[str]:
    """Return the strings of which `phrase` may be a typo.

    They have two neighbouring letters swapped, a space added, a space or hyphen removed, or the quotes and
    commas around it stripped.
    """
    places = range(1, len(phrase))
    swapped = [
        phrase[: place - 1] + phrase[place] + phrase[place - 1] + phrase[place + 1 :] for place in places
    ]
    parted = [f"{phrase[:place]} {phrase[place:]}" for place in places]
    joined = [phrase[:place] + phrase[place + 1 :] for place in places if phrase[place] in " -"]
    bare = phrase.strip("\"'“”‘’,; ")
    return [correction for correction in (*swapped, *parted, *joined, bare) if correction]
