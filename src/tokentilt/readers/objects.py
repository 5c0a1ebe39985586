"""What a caller passes in Python as `texts`, as a sheet."""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tokentilt.core.errors import InputError
from tokentilt.core.slots import TEXT_SLOTS
from tokentilt.readers import layouts
from tokentilt.readers.cells import NO_KEY, as_id, normal, plain_value
from tokentilt.readers.messages import are_messages
from tokentilt.readers.names import looks_like_a_path
from tokentilt.readers.sheets import Sheet, from_frame
from tokentilt.readers.tables import Format, read_table

SOURCE = "`texts`"
_TABLE_FORMATS = ("pandas", "polars", "arrow")  # in which each item of a Hugging Face dataset is a table


def from_object(given: Any, known: Collection[str], lists_are_passages: bool) -> Sheet:
    """Return what a caller passed as `texts` as a sheet: a string, a path, a table, a mapping or a list.

    An item that is itself a list is read as a pair of texts, or with `lists_are_passages` as the passages of
    one text. `known` are the usual column names. Only a Hugging Face dataset has the attribute `features`.
    """
    if isinstance(given, os.PathLike):
        return read_table(Path(given), Format(), known)
    if isinstance(given, str):
        _refuse_a_path(given)
        given = [given]
    if hasattr(given, "to_pandas") and not hasattr(given, "features"):  # polars or pyarrow, but no Dataset
        given = given.to_pandas()
    if hasattr(given, "features") and getattr(given, "format", {}).get("type") in _TABLE_FORMATS:
        given = given.with_format(None, columns=given.format["columns"])
    if isinstance(given, pd.Series) and _is_a_row(given, known):
        _check_keys_are_clear(given.to_dict(), known)
        given = pd.DataFrame([given])
    are_rows = False
    if isinstance(given, pd.DataFrame):
        sheet = from_frame(SOURCE, given, known)
    elif isinstance(given, Mapping):
        sheet = _from_mapping(given, known, lists_are_passages)
    elif isinstance(given, Iterable) and not isinstance(given, bytes):
        items = list(given)
        sheet = _from_items(items, known, lists_are_passages)
        are_rows = any(map(_has_named_cells, items))
    else:
        raise InputError(f"{SOURCE} must be a list of strings or of pairs, not a {type(given).__name__}.")
    is_table = isinstance(given, pd.DataFrame | pd.Series | Mapping) or hasattr(given, "features")
    sheet.origin = "table" if is_table or are_rows else "list"
    if isinstance(given, pd.DataFrame | pd.Series):
        sheet.ids = [as_id(key) for key in given.index]
    return sheet


def class_names(given: Any, column: str) -> list[str] | None:
    """Return the class names of a Hugging Face dataset's label column, or None for any other input."""
    features = getattr(given, "features", None)
    return getattr(features.get(column), "names", None) if isinstance(features, Mapping) else None


def _refuse_a_path(given: str) -> None:
    """Raise an error if a lone string is a path that exists, or looks like one, as it may not be a text."""
    if os.path.exists(given) or looks_like_a_path(given):
        raise InputError(
            f"{SOURCE} is {given!r}, which may be a path or a text. Pass pathlib.Path({given!r}) to read it, "
            f"or [{given!r}] to explain those very characters."
        )


def _is_a_row(series: pd.Series, known: Collection[str]) -> bool:
    """Return whether a Series may be a row of a table: its index has a `known` name of a column."""
    return series.index.is_unique and any(
        isinstance(key, str) and normal(key) in known for key in series.index
    )


def _check_keys_are_clear(given: Mapping[Any, Any], known: Collection[str]) -> None:
    """Check that a mapping has no string that may be a text under its id, and would be left out.

    That is a string under an unknown key, where the mapping would be read as one record although it holds
    only strings, or as columns because it also has lists. A key `label` or `id` shows that it is a record.
    """
    names = {*known, *layouts.RECORD_KEYS}
    keys_of_strings = [key for key, value in given.items() if isinstance(value, str)]
    unknown = [key for key in keys_of_strings if normal(key) not in names]
    if not unknown or {"label", "id"} & set(map(normal, given)):
        return
    values = [plain_value(value) for value in given.values()]
    if len(unknown) < len(keys_of_strings):
        is_unclear = all(isinstance(value, str | None) for value in values)
    else:
        is_unclear = any(
            isinstance(value, list) and value and not isinstance(value[0], dict) for value in values
        )
    if is_unclear:
        raise InputError(
            f"{SOURCE} has the keys {', '.join(map(str, given)):.60}, which may be the columns of one record "
            'or the ids of several texts. Pass [texts] for the first, or [{"id": key, "text": value} for '
            "key, value in texts.items()] for the second."
        )


def _from_mapping(given: Mapping[Any, Any], known: Collection[str], lists_are_passages: bool) -> Sheet:
    """Return a mapping that was passed as `texts` as a sheet.

    {id: (first, second)} is read here, as pairs or, with `lists_are_passages`, as passages. A mapping of
    dataset splits is refused. So is one with several lists and no `known` column name, whose keys may be
    columns or ids. All other layouts are read as they are in a JSON file.
    """
    if any(hasattr(value, "features") or isinstance(value, pd.DataFrame) for value in given.values()):
        splits = ", ".join(map(str, given))
        raise InputError(f"{SOURCE} holds the splits {splits:.60}. Give one, as in texts[{[*given][-1]!r}].")
    if any(map(are_messages, given.values())):
        return layouts.from_mapping(SOURCE, given, known)
    names_a_column = any(normal(key) in known for key in given)
    are_pairs = all(isinstance(value, tuple) and len(value) == 2 for value in given.values())
    if given and are_pairs and not names_a_column:
        sheet = _from_items(given.values(), known, lists_are_passages)
        sheet.ids = [as_id(key) for key in given]
        return sheet
    lists = [key for key, value in given.items() if isinstance(value, list | tuple | np.ndarray)]
    if len(lists) > 1 and not names_a_column:
        raise InputError(
            f"{SOURCE} has lists under {', '.join(map(str, lists)):.60}, which may be columns or ids. Pass "
            'pd.DataFrame(texts), or one of the lists, or each text as {"id": ..., "text": [...]}.'
        )
    _check_keys_are_clear(given, known)
    return layouts.from_mapping(SOURCE, given, known)


def _from_items(items: Iterable[Any], known: Collection[str], lists_are_passages: bool) -> Sheet:
    """Return a sheet with a row for each item: a string, a mapping, a row, or a list of one or two texts.

    With `lists_are_passages`, a list of any length is instead kept whole, as the passages of one text.
    """
    records = []
    for index, item in enumerate(items):
        if isinstance(item, pd.DataFrame):
            raise InputError(f"Text {index} is a whole DataFrame. Pass it alone, or pd.concat(texts).")
        if _has_named_cells(item):
            records.append(_as_record(item))
        elif lists_are_passages or are_messages(item) or not isinstance(item, list | tuple | np.ndarray):
            records.append(item)
        elif len(item) in (1, 2):
            records.append(dict(zip(TEXT_SLOTS, item, strict=False)))
        else:
            raise InputError(
                f"Text {index} is {item!r:.60}. Give a string, or a pair of strings; or passages, as in "
                '{"text": ["One.", "Two."]}.'
            )
    return layouts.from_records(SOURCE, records, known, missing=NO_KEY)


def _has_named_cells(item: Any) -> bool:
    """Return whether an item is a row as pandas gives it: a Series, or a named tuple."""
    return isinstance(item, pd.Series) or (isinstance(item, tuple) and hasattr(item, "_asdict"))


def _as_record(row: Any) -> dict[Any, Any]:
    """Return a Series or a named tuple as a mapping. Its place in the table's index is its id by default."""
    if isinstance(row, pd.Series):
        record = row.to_dict()
        key = row.name
    else:
        record = row._asdict()
        key = record.pop("Index", None)
    has_id = "id" in map(normal, record)
    return record if has_id or key is None else {**record, "id": key}
