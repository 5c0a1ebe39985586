"""What a text may be explained by, and where each such unit lies in it."""

import re
from typing import Literal

import numpy as np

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
    """Return the start and end of each unit [units, 2]. Only white space lies between and around them."""
    string = text.segments[segment]
    if unit == "word":
        return np.array(word_spans(string, ()), dtype=np.int64).reshape(-1, 2)
    passages = text.parts[segment].passages
    sentences = text.parts[segment].sentences
    if unit == "sentence":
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


def worded(sentence: str, unit: str) -> str:
    """Reword one of our own sentences about tokens for another unit. It must hold no text of a user's."""
    return sentence.replace("token", unit)
