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
from tokentilt.readers.cells import NO_KEY, as_id, normal
from tokentilt.readers.sheets import Sheet, from_frame
from tokentilt.readers.tables import Format, looks_like_a_path, read_table

SOURCE = "`texts`"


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
    if isinstance(given, pd.DataFrame):
        sheet = from_frame(SOURCE, given, known)
    elif isinstance(given, Mapping):
        sheet = _from_mapping(given, known, lists_are_passages)
    elif isinstance(given, Iterable) and not isinstance(given, bytes):
        sheet = _from_items(given, known, lists_are_passages)
    else:
        raise InputError(f"{SOURCE} must be a list of strings or of pairs, not a {type(given).__name__}.")
    is_table = isinstance(given, pd.DataFrame | pd.Series | Mapping) or hasattr(given, "features")
    sheet.origin = "table" if is_table else "list"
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


def _from_mapping(given: Mapping[Any, Any], known: Collection[str], lists_are_passages: bool) -> Sheet:
    """Return a mapping that was passed as `texts` as a sheet.

    {id: (first, second)} is read here, as pairs or, with `lists_are_passages`, as passages. A mapping of
    dataset splits is refused. So is one with several lists and no `known` column name, whose keys may be
    columns or ids. All other layouts are read as they are in a JSON file.
    """
    if any(hasattr(value, "features") or isinstance(value, pd.DataFrame) for value in given.values()):
        splits = ", ".join(map(str, given))
        raise InputError(f"{SOURCE} holds the splits {splits:.60}. Give one, as in texts[{[*given][-1]!r}].")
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
    return layouts.from_mapping(SOURCE, given, known)


def _from_items(items: Iterable[Any], known: Collection[str], lists_are_passages: bool) -> Sheet:
    """Return a sheet with a row for each item: a string, a mapping, or a list of one or two texts.

    With `lists_are_passages`, a list of any length is instead kept whole, as the passages of one text.
    """
    records = []
    for index, item in enumerate(items):
        if lists_are_passages or not isinstance(item, list | tuple | np.ndarray):
            records.append(item)
        elif len(item) in (1, 2):
            records.append(dict(zip(TEXT_SLOTS, item, strict=False)))
        else:
            raise InputError(
                f"Text {index} is {item!r:.60}. Give a string, or a pair of strings; or passages, as in "
                '{"text": ["One.", "Two."]}.'
            )
    return layouts.from_records(SOURCE, records, known, missing=NO_KEY)
