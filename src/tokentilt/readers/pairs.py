"""Whether two columns of a table that was passed in Python are the texts of a pair.

Python has no option that names a column. So a pair is taken where the names show one, and a table that only
may hold one is refused.
"""

import re
from statistics import mean

from tokentilt.core.errors import InputError
from tokentilt.core.texts import WORD
from tokentilt.readers.cells import filled, is_numeral, normal
from tokentilt.readers.names import LABEL_NAMES, NAMES_WITHIN_PAIRS, PARTNER_NAMES, TEXT_NAMES
from tokentilt.readers.sheets import Sheet

_SAMPLE = 500  # rows
_ID_NAME = re.compile(r"(?i)(.*[\W_])?id|idx|index|unnamed: \d+")
_NUMBERINGS = ("01", "12", "ab")  # the last characters of two names, as in `q1` and `q2`


def find_pair(sheet: Sheet, free: list[str]) -> list[str] | None:
    """Return the two of the `free` columns that are a pair, or None. Raise an error if that is unclear."""
    names = without_labels_and_ids(free)
    worded = [name for name in names if _holds_words(sheet, name)]
    phrased = [name for name in worded if holds_phrases(sheet, name)]
    if any(normal(name) == "text" for name in names):
        _check_text_stands_alone(sheet, worded, phrased)
        return None
    within_pairs = [name for name in worded if normal(name) in NAMES_WITHIN_PAIRS]
    if len(within_pairs) > 1:
        if len(within_pairs) == 2 and within_pairs == phrased:
            return within_pairs
        raise _unclear(sheet, within_pairs)
    if len(phrased) == 2 and _are_numbered(*phrased):
        return phrased
    if len(names) != 2 or len(worded) != 2:
        return None
    names_the_text = any(normal(name) in set(TEXT_NAMES) - set(NAMES_WITHIN_PAIRS) for name in names)
    if names_the_text and len(phrased) < 2:
        return None
    raise _unclear(sheet, names)


def without_labels_and_ids(names: list[str]) -> list[str]:
    """Return the columns whose names are not those of labels or ids."""
    return [name for name in names if normal(name) not in LABEL_NAMES and not _ID_NAME.fullmatch(name)]


def holds_phrases(sheet: Sheet, name: str) -> bool:
    """Return whether a column's cells have several words, and are neither codes nor a few short labels."""
    if not _holds_words(sheet, name):
        return False
    cells = filled(sheet.strings(name, _SAMPLE))
    words = mean(len(WORD.findall(cell)) if " " in cell or not cell.isascii() else 1 for cell in cells)
    are_repeated = len(set(cells)) <= len(cells) / 2
    return words >= (2.5 if are_repeated else 1.5)


def _holds_words(sheet: Sheet, name: str) -> bool:
    """Return whether a column holds strings, and not only numbers or dates."""
    are_strings = all(isinstance(value, str | None) for value in sheet.values(name, _SAMPLE))
    return are_strings and not all(map(is_numeral, filled(sheet.strings(name, _SAMPLE))))


def _check_text_stands_alone(sheet: Sheet, worded: list[str], phrased: list[str]) -> None:
    """Check that `text` has no partner: a column such as `hypothesis`, or a table's only other, of phrases.

    `worded` are the columns that hold words, and `phrased` those of them that hold phrases.
    """
    if sheet.origin == "table" and len(sheet.names) == len(phrased) == 2:
        raise _unclear(sheet, phrased)
    text = [name for name in worded if normal(name) == "text"]
    partners = [name for name in worded if normal(name) in PARTNER_NAMES]
    if text and partners:
        raise _unclear(sheet, [*text, *partners])


def _are_numbered(first: str, second: str) -> bool:
    """Return whether two names differ only in a last character that counts them, as `q1` and `q2` do."""
    first, second = normal(first), normal(second)
    return first[:-1] == second[:-1] and first[-1:] + second[-1:] in _NUMBERINGS


def _unclear(sheet: Sheet, names: list[str]) -> InputError:
    """Return the error for columns that may or may not be a pair."""
    return InputError(
        f"{sheet.source} has the columns {' and '.join(map(repr, names))}, which may be a pair, or a text "
        "and something else. For a pair, call them `text` and `text_pair`. Otherwise pass the texts alone."
    )
