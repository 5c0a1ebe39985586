"""Files with one text on each line: plain ones, fastText's and the Stanford Sentiment Treebank's."""

import re
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import pandas as pd

from tokentilt.core.errors import InputError
from tokentilt.readers.cells import Row, cell_text
from tokentilt.readers.sheets import Sheet

TREE = re.compile(r"\([0-4] .*\)")
FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__([^\s,]+),?(?: ,(?= ))?")
SEPARATOR_FLAG = "--separator (`separator` in a study)"

_TREE_ESCAPES = {"-LRB-": "(", "-RRB-": ")", "\\/": "/", "\\*": "*"}
_LABEL_AT_AN_END = re.compile(
    r"^(-?\d+[.):]?|(?i:pos|neg|positive|negative|neutral|ham|spam)|[A-Z]+:\w+)(?P<space> )"
    r"|^[\w.-]+(?P<after>[,;|])\S|(?P<before>[,;|]|(?<=[ .!?])@)[\w.-]+\"?$|\s-?\d$"
)
_KEY = re.compile(r"(?a)[\w/-]+(:|$)")  # `stars:` at the start of a line, or a line of one word
_ENDS_A_SENTENCE = re.compile(r"[.!?:][\"'”’)]*$")


def numbered_lines(text: str) -> list[Row]:
    """Return each line as a row of one cell: (its number from 1, [the line])."""
    return [(number, [line]) for number, line in enumerate(text.split("\n"), 1)]


def read_labelled(path: Path, text: str, parse: Callable[[str, str], tuple[str, str]]) -> Sheet:
    """Return a sheet with the columns `text` and `label`, and a row for each line that is not blank.

    `parse` takes a line and its location for error messages, and returns the line's text and label.
    """
    lines = {number: line.strip() for number, (line,) in numbered_lines(text) if line.strip()}
    rows = [parse(line, f"{path}, line {number}") for number, line in lines.items()]
    return Sheet(str(path), pd.DataFrame(rows, list(lines), ["text", "label"], object), has_types=False)


def parse_tree(line: str, where: str) -> tuple[str, str]:
    """Return the sentence and the label of one line of the Stanford Sentiment Treebank.

    The line is a bracketed tree, such as "(4 (2 A) (4 gem))". Its root's rating from 0 to 4 becomes
    `negative` or `positive`, or the empty string if it is neutral. `where` names the line in an error
    message.
    """
    if not TREE.fullmatch(line) or line.count("(") != line.count(")"):
        raise InputError(f"{where}: not a whole bracketed tree. Correct or remove it.")
    sentence = " ".join(re.findall(r"\([0-4] ([^()]+)\)", line))
    for escape, character in _TREE_ESCAPES.items():
        sentence = sentence.replace(escape, character)
    return sentence, ("negative", "negative", "", "positive", "positive")[int(line[1])]


def parse_fasttext(line: str, where: str) -> tuple[str, str]:
    """Return the text and the label of a line in fastText's format, such as "__label__spam Buy now".

    Several labels are returned as a JSON list. `where` is unused, and is there to match `parse_tree`.
    """
    labels = FASTTEXT_LABEL.findall(line)
    return FASTTEXT_LABEL.sub("", line), cell_text(labels) if len(labels) > 1 else "".join(labels)


def check_only_texts(path: Path, lines: list[str]) -> None:
    """Check that each line is just a text, with no label or other value that would be read as part of it."""
    if (
        cause := _describe_multiline_records(lines)
        or _describe_stray_cells(lines)
        or _describe_labels_at_an_end(lines)
        or _describe_label_prefixes(lines)
    ):
        raise InputError(
            f"{path} seems to hold {cause}, or set {SEPARATOR_FLAG} to `lines` if each line is one text."
        )


def check_not_wrapped(path: Path, lines: list[str]) -> None:
    """Check that these lines are separate texts, and not one document that was wrapped at a fixed width.

    A line looks wrapped if it is nearly as long as the longest, does not end a sentence, and is followed by a
    line that starts in lower case.
    """
    width = max(map(len, lines), default=0)
    wrapped = [
        above
        for above, below in pairwise(lines)
        if len(above) > 0.7 * width and not _ENDS_A_SENTENCE.search(above) and below[0].islower()
    ]
    has_sentences = any(_ENDS_A_SENTENCE.search(line) for line in lines)
    if 30 <= width <= 140 and has_sentences and len(wrapped) > (len(lines) - 1) / 4:
        raise InputError(
            f"{path} seems to be one document whose lines are wrapped, as after {wrapped[0][-40:]!r}. "
            f"Set {SEPARATOR_FLAG} to `document` if it is one text, or to `lines` if each line is one."
        )


def _keys(lines: list[str]) -> list[str]:
    """Return each line's leading `name:`, or the whole line if it is one word, or else the empty string."""
    return [found[0] if (found := _KEY.match(line)) else "" for line in lines]


def _describe_multiline_records(lines: list[str]) -> str | None:
    """Return a problem and its remedy if the lines seem to be records of several lines each, or else None.

    The sign is that every n-th line, for an n from 2 to 8, is one of a few words or starts with one of a few
    prefixes such as `stars:`, which the other lines rarely do.
    """
    keys = _keys(lines)
    for period in range(2, 9):
        for start in range(period):
            periodic = keys[start::period]
            elsewhere = sum(key in periodic for place, key in enumerate(keys) if place % period != start)
            if (
                all(periodic)
                and 0 < len(set(periodic)) <= len(periodic) / 3
                and elsewhere < len(periodic) / 2
            ):
                return "records of several lines. Save them as a table with one row for each"
    return None


def _describe_stray_cells(lines: list[str]) -> str | None:
    """Return a problem and its remedy if over a quarter of the lines have a tab, or else None.

    The caller has found no regular table in these lines, so the tabs suggest rows with missing cells.
    """
    if sum("\t" in line for line in lines) > max(1, len(lines) / 4):
        return "cells on some lines only. Give each row the same cells"
    return None


def _describe_labels_at_an_end(lines: list[str]) -> str | None:
    """Return a problem and its remedy if nearly every line starts or ends with a label or number, or None."""
    ends = [found for found in map(_LABEL_AT_AN_END.search, lines) if found]
    if len(ends) <= max(1, 0.9 * (len(lines) - 1)):
        return None
    example = ends[-1]
    if example["space"]:
        remedy = "Part them with --separator space"
    elif mark := example["after"] or example["before"]:
        remedy = f"Part them with --separator {mark!r}"
    else:
        remedy = "Put it in a column of its own"
    return f"a label or number beside each text, as in {example.string[:60]!r}. {remedy}"


def _describe_label_prefixes(lines: list[str]) -> str | None:
    """Return a problem and its remedy if each line starts with a label such as `spam:`, or else None."""
    keys = _keys(lines)
    if not all(key.endswith(":") for key in keys) or not 1 < len(set(keys)) <= len(keys) / 3:
        return None
    mark = "space" if all(line.partition(":")[2].startswith(" ") for line in lines) else "':'"
    return (
        f"a label before each text, as in {lines[-1][:60]!r}. Part them with --separator {mark}, "
        "give --separator document if it is one conversation"
    )
