"""Deciding which columns hold the texts and the labels."""

import re
from pathlib import Path
from statistics import mean

from tokentilt.core.errors import InputError
from tokentilt.core.texts import MAX_CHARACTERS
from tokentilt.readers import passages
from tokentilt.readers.cells import Nested, are_labels, filled, is_number, normal
from tokentilt.readers.header import TEXT_NAMES
from tokentilt.readers.tables import Sheet

PAIR_NAMES = (("text", "textpair"), ("premise", "hypothesis"), ("sentence1", "sentence2"),
              ("question1", "question2"), ("text1", "text2"), ("texta", "textb"))  # fmt: skip
LABEL_NAMES = ("label", "labels", "goldlabel", "isduplicate", "class", "sentiment", "target", "category")
KNOWN_NAMES = (*TEXT_NAMES, *(name for pair in PAIR_NAMES for name in pair), *LABEL_NAMES)
_PYTHON_VALUE = re.compile(r"\['[^']*', '.*'\]|\{'\w+': .*\}|b'.*'")  # as pandas writes one into a CSV file


def text_columns(sheet: Sheet, text: str | None, text_pair: str | None) -> list[str]:
    """The column of the text, and for a pair that of the second text."""
    second = [sheet.find(text_pair, "--text-pair (`text_pair`)")] if text_pair else []
    if text:
        return [sheet.find(text, "--text (`text`)"), *second]
    by_name = {normal(name): name for name in sheet.columns if name not in second}
    for pair in PAIR_NAMES:
        if not second and set(pair) <= set(by_name):
            return [by_name[name] for name in pair]
    samples = {name: filled(sheet.columns[name][:500]) for name in by_name.values()}
    worded = [name for name, cells in samples.items() if not all(map(is_number, cells))]
    prose = [name for name in worded if mean(len(cell.split()) for cell in samples[name]) >= 2.5]
    named = [name for name in worded if normal(name) in TEXT_NAMES]
    if named and all(re.fullmatch(r"(?a)[\w.-]+", cell) for name in named for cell in samples[name]):
        named += prose  # `question` may hold ids, and `review` a verdict
    varied = [name for name in worded if not are_labels(samples[name])]
    unlabelled = [name for name in varied if normal(name) not in LABEL_NAMES]
    exact = [name for key, name in by_name.items() if key == "text"]
    if not (candidates := exact or named or prose or unlabelled):
        raise InputError(f"{sheet.source} seems to hold only labels and numbers. Name the texts with --text.")
    if len(candidates) != 1:
        raise InputError(
            f"{sheet.source}: the text may be in any of {', '.join(map(repr, candidates[:20]))}. "
            "Choose with --text, and for a pair --text-pair (`text` and `text_pair` in a study)."
        )
    return [candidates[0], *second]


def label_column(sheet: Sheet, label: str | None, texts: list[str]) -> str | None:
    """None where the table has nothing but texts."""
    if label:
        if (column := sheet.find(label, "--label (`label`)")) in texts:
            raise InputError(f"{sheet.source}: {column!r} cannot be both text and label. Check --text.")
        return column
    others = [name for name in sheet.columns if name not in texts]
    named = [name for name in others if normal(name) in LABEL_NAMES]
    few = [name for name in others if len(set(sheet.columns[name])) <= max(3, len(sheet.rows) / 2)]
    candidates = [name for name in named if normal(name) == "label"] or named or few
    if len(candidates) > 1:
        raise InputError(
            f"{sheet.source}: the label may be in any of {', '.join(map(repr, candidates))}. "
            "Choose with `label`."
        )
    return candidates[0] if candidates else None


def segments(sheet: Sheet, columns: list[str], lists: bool = False) -> list[tuple[str, ...]]:
    """With `lists`, the first of the columns holds each text's passages."""
    rows = list(zip(*(sheet.columns[name] for name in columns), strict=True))
    printed = sum(any(map(_PYTHON_VALUE.fullmatch, row[lists:])) for row in rows[:100]) > len(rows[:100]) / 2
    found = []
    for number, row in zip(sheet.rows, rows, strict=True):
        where, plain = f"{sheet.source}, row {number}", row[lists:]
        if printed or any(isinstance(cell, Nested) for cell in plain):
            raise InputError(
                f"{where}: {' '.join(plain)[:60]!r} is a list, an object or bytes. Save each text as one "
                "string, or choose another column with --text (`text` in a study). If it is a list of "
                "passages, add --unit passage."
            )
        listed = [passages.from_cell(row[0], where)] if lists else []
        found.append((*listed, *(cell.strip() for cell in plain)))
        check_text(found[-1], where)
    return found


def describe(sheet: Sheet, columns: list[str]) -> str:
    """What was read, so that a wrong guess shows before any long work. `repr` escapes control codes."""
    kind = "pairs from the columns" if len(columns) == 2 else "texts from the column"
    first = [sheet.columns[name][0].strip() for name in columns]
    shown = " and ".join(repr(text[:80] + "…" if len(text) > 80 else text) for text in first)
    read = f"Read {len(sheet.rows)} {kind} {' and '.join(map(repr, columns))} of {Path(sheet.source).name}."
    return " ".join([read, f"The first is {shown}.", *sheet.notes])


def check_text(parts: tuple[str, ...], where: str) -> None:
    if max(map(len, parts)) > MAX_CHARACTERS:
        raise InputError(
            f"{where}: a text of more than {MAX_CHARACTERS:,} characters. "
            "Shorten it, or look for an open quote."
        )
    if any(not part.isascii() and re.search("[\ud800-\udfff]", part) for part in parts):
        raise InputError(f"{where}: the text has half of a surrogate pair, which is not Unicode. Remove it.")
