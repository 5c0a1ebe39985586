"""What a text may be explained by, and where each such unit lies in it."""

import re
from typing import Literal

import numpy as np

from tokentilt.core.conversations import Place, item_starts, line_starts, place_of
from tokentilt.core.documents import Document
from tokentilt.core.sentences import sentence_starts
from tokentilt.core.texts import word_spans

Unit = Literal["token", "word", "sentence", "paragraph", "passage"]
LARGE = ("sentence", "paragraph", "passage")  # the units that are deleted by default, and not masked
FEW = 10  # units of a text, up to which all their subsets can be evaluated
BLANK_LINE = "\n\n"

# Texts that were taken from web pages often keep their line breaks as tags.
_PARAGRAPH_BREAK = re.compile(r"(?:(?:\r\n|\n|\r(?!\n)|<br ?/?>)[^\S\r\n]*){2,}|\u2029", re.IGNORECASE)


def unit_spans(text: Document, segment: int, unit: Unit) -> np.ndarray:
    """Return the start and end [units, 2] of each word, sentence, paragraph or passage of one segment.

    Only white space lies between and around the spans. Bounds that came with the document are used where it
    has them. A sentence never crosses a passage's start, and a text with no passages is cut into paragraphs
    instead.
    """
    string = text.segments[segment]
    if unit == "word":
        return np.array(word_spans(string, ()), dtype=np.int64).reshape(-1, 2)
    passages = text.parts[segment].passages
    sentences = text.parts[segment].sentences
    if place := place_of(text, segment):
        starts = _starts_in_message(string, place, unit)
    elif unit == "sentence":
        starts = [*(sentences or sentence_starts(string)), *(passages or ())]
    elif unit == "passage" and passages:
        starts = list(passages)
    else:
        starts = [match.end() for match in _PARAGRAPH_BREAK.finditer(string)]
    bounds = sorted({0, *starts})
    spans = []
    for start, stop in zip(bounds, [*bounds[1:], len(string)], strict=True):
        part = string[start:stop].rstrip()
        if part:
            leading_space = len(part) - len(part.lstrip())
            spans.append((start + leading_space, start + len(part)))
    return np.array(spans, dtype=np.int64).reshape(-1, 2)


def _starts_in_message(string: str, place: Place, unit: Unit) -> list[int]:
    """Return where the units of a conversation's segment start.

    A passage is a whole message, or a line of the system prompt. A call's arguments are never cut.
    """
    if place.call:
        return []
    if unit == "sentence":
        return [*sentence_starts(string), *item_starts(string)]
    if place.message.role == "system":
        return line_starts(string)
    return [match.end() for match in _PARAGRAPH_BREAK.finditer(string)] if unit == "paragraph" else []


def statement_ends(answer: str) -> list[int]:
    """Return where each sentence of an answer ends, but for the last."""
    return list(unit_spans(Document.of(answer), 0, "sentence")[:-1, 1].tolist())


def worded(sentence: str, unit: str) -> str:
    """Return a message with "token" replaced by the name of the unit, such as "word".

    The message must not quote a user's text, which would be changed too.
    """
    return sentence.replace("token", unit)
