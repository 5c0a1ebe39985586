"""The named fields of a text: what fills a prompt's other slots, its answer, and what supports that."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError, suggest
from tokentilt.core.units import unit_spans
from tokentilt.readers.cells import Nested, cell_text, normal
from tokentilt.readers.columns import check_text
from tokentilt.readers.tables import Sheet

Names = Mapping[str, str]  # each field's name, and the option that asks for it

_KEPT = ("id", "label")  # they fill no slot, so that a label cannot slip into a prompt
_PLAIN_BRACES = "If those braces are plain text, write the text's own slot as {{text}}."


def with_fields(text: Document, given: Any, names: Names, where: str) -> Document:
    """The text with its fields and its id, from the mapping that it came in."""
    fields = []
    for name, option in names.items():
        if option == "prompt" and name in _KEPT:
            raise InputError(
                f"`prompt` has {{{name}}}, and `{name}` fills no slot. Rename both. {_PLAIN_BRACES}"
            )
        if not isinstance(given, Mapping) or name not in given:
            example = f"{{'text': ..., {name!r}: ...}}"
            raise InputError(
                f"{where} has no `{name}`, which `{option}` needs. Give a table with that column, or "
                f"each text as {example}.{f' {_PLAIN_BRACES}' * (option == 'prompt')}"
            )
        value = _as_string(given[name])
        if option == "answer" and not value.strip():
            raise InputError(f"{where} has an empty `{name}`. Give its answer, or leave the text out.")
        if option != "support" and _is_listed(given[name]):
            raise InputError(f"{where}: `{name}` is {value:.60}. Give it as one string.")
        fields.append((name, value.strip() if option == "answer" else value))
    check_text(("", *(value for _, value in fields)), where)
    text = replace(
        text.with_fields(fields), id=as_id(given.get("id")) if isinstance(given, Mapping) else None
    )
    for name in (name for name, option in names.items() if option == "support"):
        text = _with_support(text, name, where)
    return text


def as_id(value: Any) -> str | None:
    """A row of an index with several levels has its parts joined by slashes."""
    parts = value if isinstance(value, tuple) else [value]
    return "/".join(_as_string(part).strip() for part in parts) or None


def _is_listed(value: Any) -> bool:
    return isinstance(value, Nested) or pd.api.types.is_list_like(value)


def _as_string(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is pd.NA else cell_text(_plain(value))


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def from_sheet(
    sheet: Sheet, names: Names, id_column: str | None = None
) -> tuple[Sheet, list[dict[str, str]]]:
    """The sheet without the fields' columns, and each row's fields. The column of ids comes with them."""
    present, found = {normal(column): column for column in sheet.columns}, {}
    for name, option in names.items():
        if option == "prompt" and name not in sheet.columns and normal(name) not in present:
            raise InputError(
                f"{sheet.source} has no column for the prompt's {{{name}}}; {suggest(name, sheet.columns)}"
                f"\n{_PLAIN_BRACES}"
            )
        found[name] = sheet.find(name, f"--{option} (`{option}`)")
    if id_column:
        found["id"] = sheet.find(id_column, "--id")
    elif names and "id" in present:
        found.setdefault("id", present["id"])
    rest = {column: cells for column, cells in sheet.columns.items() if column not in found.values()}
    if not rest:
        raise InputError(f"{sheet.source} has no column left for the texts. Add one called `text`.")
    rows = [
        {name: sheet.columns[column][row] for name, column in found.items()} for row in range(len(sheet.rows))
    ]
    return replace(sheet, columns=rest), rows


def _with_support(text: Document, name: str, where: str) -> Document:
    """The text with its supporting parts marked. They are given as quotes, or as numbers of passages."""
    cell = dict(text.fields)[name].strip()
    try:
        marks = (
            json.loads(cell)
            if re.fullmatch(r"\[.*\]" + r"|\d" * bool(text.parts[0].passages), cell, re.S)
            else cell
        )
    except ValueError:
        raise InputError(
            f'{where}: `{name}` is {cell!r:.60}. Save a list as JSON, such as ["One."].'
        ) from None
    marks = marks if isinstance(marks, list) else [marks]
    spans = [
        (0, *span) for mark in marks if mark != "" for span in _spans_of(mark, text, f"{where}: `{name}`")
    ]
    return text.with_rationale(spans)


def _spans_of(mark: Any, text: Document, where: str) -> list[tuple[int, int]]:
    if isinstance(mark, str):
        if spans := [match.span() for match in re.finditer(re.escape(mark.strip()), text.segments[0])]:
            return spans
        raise InputError(f"{where} quotes {mark!r:.60}, which the text does not have. Copy it exactly.")
    passages = unit_spans(text, 0, "passage").tolist() if text.parts[0].passages else []
    if type(mark) is not int or not 0 <= mark < len(passages):
        raise InputError(
            f"{where} has {mark!r:.60}, and the text has {len(passages)} passages. Count them from 0, or "
            "give quotes."
        )
    return [tuple(passages[mark])]
