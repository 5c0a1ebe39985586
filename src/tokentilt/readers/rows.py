"""Checking attribution rows, ours or anyone's, and filling in the optional columns."""

from collections.abc import Sequence
from typing import get_args

import pandas as pd
from pandas.api.types import infer_dtype, is_numeric_dtype

from tokentilt.core.errors import InputError
from tokentilt.core.notes import Note
from tokentilt.core.texts import Design
from tokentilt.core.units import Unit
from tokentilt.readers import labels
from tokentilt.readers.cells import ABSENT, cell_text
from tokentilt.store.attributions import CELL, REQUIRED, SCHEMA

_CLASSES = ("label", "predicted", "target")
_MAY_BE_NAMES = ("instance", "seed", "group", "segment", *_CLASSES)
_TRUTH = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_CHOICES = {"design": get_args(Design), "unit": get_args(Unit)}
_EXPECTED = {name: f"none of {', '.join(choices)}" for name, choices in _CHOICES.items()}
_EXPECTED |= {"bool": "not true or false", "double": "not a number", "int32": "no whole number from 0"}
_AS_WRITTEN = ("token", "surface", "word_text", "unread_before", "unread_after", "fixed_text")
_DEFAULTS = {"dataset": "data", "model": "model", "seed": 0}
_FIRST = ("[CLS]", "<s>", "<bos>")
_LAST = ("[SEP]", "</s>", "<eos>")


def complete(rows: pd.DataFrame, notes: list[Note], lines: Sequence[int] | None = None) -> pd.DataFrame:
    """Check a table of attributions, and return a copy with the stored format's types and defaults.

    `dataset`, `model` and `seed` get defaults if they are missing. Where `special` is missing, tokens such as
    [CLS] are recognised by their spelling, and a note on that is appended to `notes`. `lines` are the rows'
    numbers in the file that they were read from as strings, for error messages; None means that the rows came
    with types.
    """
    if not isinstance(rows, pd.DataFrame):
        raise InputError(f"Expected a DataFrame of attributions, not a {type(rows).__name__}.")
    if missing := [name for name in REQUIRED if name not in rows]:
        raise InputError(
            f"The attributions lack the column {', '.join(missing)}. They need {', '.join(REQUIRED)}."
        )
    if rows.empty:
        raise InputError("The attributions have no rows. Explain at least one text.")
    rows = rows.reset_index(drop=True)
    rows.attrs = {}
    if rows.columns.has_duplicates:
        raise InputError(f"Two columns are named {rows.columns[rows.columns.duplicated()][0]}. Rename one.")
    rows = rows.assign(**{name: default for name, default in _DEFAULTS.items() if not has(rows, name)})
    if has(rows, "unit") and not rows["unit"].isin(get_args(Unit)).any():  # someone's own column of that name
        rows = rows.drop(columns="unit")
    for name in rows.columns.intersection(SCHEMA.names):
        rows[name] = _checked_column(name, rows[name], lines)
    rows["position"] = rows["position"].astype("int64")
    rows["token"] = rows["token"].fillna("")
    if has(rows, "completeness_gap") and "output_change" not in rows:
        raise InputError("`completeness_gap` is judged against `output_change`. Add that column too.")
    # A row with no token, and with a "method" that no other row has, looks like a spreadsheet's total.
    is_total = (rows["token"] == "") & ~rows["method"].duplicated(keep=False)
    if is_total.any():
        raise InputError(f"The row of {describe(rows[is_total].iloc[0])} seems to be a total. Remove it.")
    special = rows.get("special", pd.Series(None, rows.index))
    if special.isna().any():
        special = special.astype(float).fillna(_guess_boundaries(rows, notes).astype(float))
    rows = _with_lost_spaces(rows) if lines else rows
    return _spell_classes_alike(rows.assign(special=special.astype(bool)))


def _with_lost_spaces(rows: pd.DataFrame) -> pd.DataFrame:
    """Return rows with the space before each `surface` that has lost it, as a CSV file's cells do."""
    if not all(has(rows, name) for name in ("surface", "start", "end")):
        return rows
    previous_end = rows.sort_values("position").groupby([*CELL, "instance"])["end"].shift()
    is_short = (rows["surface"].str.len() < (rows["end"] - previous_end).reindex(rows.index)).fillna(False)
    return rows.assign(surface=rows["surface"].mask(is_short, " " + rows["surface"]))


def _checked_column(name: str, cells: pd.Series, lines: Sequence[int] | None) -> pd.Series:
    """Return an attribution column in its stored type, or raise an error that names its first bad cell.

    `lines` are the rows' numbers in the file that they were read from as strings, or None if the rows came
    with types.
    """
    values, bad = _typed(name, cells, untyped=lines is not None)
    # These columns identify a row, so none may be missing.
    if name in (*CELL, "instance", "position"):
        bad |= values.isna()
    if bad.any():
        first_bad = bad.argmax()
        line = lines[first_bad] if lines else first_bad + 1
        cell = cell_text(cells.tolist()[first_bad])
        expected = _EXPECTED.get(name) or _EXPECTED.get(str(SCHEMA.field(name).type), "missing")
        remedy = "Correct it" if name in REQUIRED else "Correct it, or drop the column"
        raise InputError(f"In row {line}: the {name} {cell[:60]!r} is {expected}. {remedy}.")
    return values


def _typed(name: str, cells: pd.Series, untyped: bool) -> tuple[pd.Series, pd.Series]:
    """Convert one column of imported attributions to its stored type. Return the values, and which are bad.

    A missing value is not bad. Columns such as `label` and `instance` may hold numbers or names. `untyped`
    means that every cell was read as a string, as from a CSV file, so "1" there is taken as a number.
    """
    kind = str(SCHEMA.field(name).type)
    if kind == "string" or (name in _MAY_BE_NAMES and not untyped and infer_dtype(cells) == "string"):
        return _as_strings(name, cells)
    values = cells
    is_given = cells.notna()
    if is_given.any() and not is_numeric_dtype(cells):
        cells = cells.astype("str").str.strip()
        is_given &= ~cells.str.lower().str.replace("−", "-").isin(ABSENT)
        values = _parse_numbers(cells, allows_yes_and_no=kind == "bool" or name == "rationale")
    numbers = values.astype(float)
    is_no_number = is_given & numbers.isna()
    if name in _MAY_BE_NAMES:
        none_is_bad = pd.Series(False, cells.index)
        return (cells.replace("", None) if is_no_number.any() else values), none_is_bad
    if kind == "bool":
        return numbers.map({0: False, 1: True}), is_given & ~numbers.isin([0, 1])
    if kind == "double":
        return numbers, is_no_number
    if name == "rationale":  # it may be a fraction
        return values, is_no_number
    lowest = 0 if name == "position" else -100  # -1 or -100 may stand for "none"
    is_whole_number = (numbers % 1 == 0) & numbers.between(lowest, 2**31)
    return values, is_given & ~is_whole_number


def _as_strings(name: str, cells: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Return a column as strings, and which of them are not among the column's allowed values."""
    values = cells.astype("str")
    if name not in _AS_WRITTEN:  # a token keeps its white space
        values = values.str.strip().replace("", None)
    if name not in _CHOICES:
        return values, pd.Series(False, cells.index)
    return values, values.notna() & ~values.isin(_CHOICES[name])


def _parse_numbers(cells: pd.Series, allows_yes_and_no: bool) -> pd.Series:
    """Parse strings as numbers, with NaN where that fails. Yes and true can be 1, and no and false 0."""
    written = cells.str.lower().str.replace("−", "-")
    # A comma is a decimal comma only if no cell of the column has a decimal point.
    if not written.str.contains(".", regex=False).any():
        written = written.str.replace(",", ".")
    if allows_yes_and_no:
        written = written.replace(_TRUTH)
    return pd.to_numeric(written, errors="coerce")


def _spell_classes_alike(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows with one spelling for each class in the columns `label`, `predicted` and `target`.

    For example, `Positive` and `positive` both become whichever comes first. Values that mean "no label",
    such as -1, become missing. An error is raised if `label` and `predicted` seem to use different names for
    the classes. `rows` is changed in place.
    """
    found = {name: rows.get(name, pd.Series()).dropna().unique().tolist() for name in _CLASSES}
    keys = {cell: labels.class_key(cell_text(cell)) for cells in found.values() for cell in cells}
    gold, predicted = ({keys[cell] for cell in found[name]} for name in ("label", "predicted"))
    unlabelled = labels.unlabelled_values(gold, None, list(predicted))
    classes = set(keys.values()) - unlabelled
    labels.check_count(classes)
    gold -= unlabelled
    # Among few texts, a class may be absent by chance, so a mismatch proves little. tokentilt's own
    # rows have the column `algorithm`, and their labels were already matched to the classes.
    suspect = rows["instance"].nunique() >= 5 * len(classes) or (len(gold) > 1 and not gold & predicted)
    if gold - predicted and predicted - gold and suspect and not has(rows, "algorithm"):
        raise InputError(
            f"No text is predicted as {min(gold - predicted)!r}, and none has the label "
            f"{min(predicted - gold)!r}. Name the classes alike in `label` and `predicted`, or drop one."
        )
    named = any(isinstance(cell, str) for cell in keys)
    # Each class's first spelling: in reverse order, an earlier spelling overwrites a later one.
    first = {
        key: cell_text(cell) if named else cell for cell, key in reversed(keys.items()) if key in classes
    }
    for name, cells in found.items():
        if any(first.get(keys[cell]) != cell for cell in cells):
            rows[name] = rows[name].map({cell: first.get(keys[cell]) for cell in cells})
    return rows


def _guess_boundaries(rows: pd.DataFrame, notes: list[Note]) -> pd.Series:
    """Return a mask of the rows that seem to be special tokens, such as [CLS] and [SEP].

    They are recognised by their spelling, at the start or the end of a text. One inside a text counts only if
    every text has one, as pairs do. If any is found, a note is appended to `notes`.
    """
    positions = rows.groupby([*CELL, "instance"], sort=False)["position"]
    first = (rows["position"] == positions.transform("min")) & rows["token"].isin(_FIRST)
    last = (rows["position"] == positions.transform("max")) & rows["token"].isin(_LAST)
    inner = rows["token"].isin(_LAST) & ~last
    if not inner.groupby(positions.ngroup()).any().all():  # a separator in every text makes them pairs
        inner[:] = False
    special = first | last | inner
    note = Note("boundary_tokens_guessed")
    if special.any() and note not in notes:
        notes.append(note)
    return special


def unit_of(rows: pd.DataFrame) -> str:
    """Return the unit that the rows score, such as "token". Where they are mixed, return "unit"."""
    units = rows["unit"].fillna("token").unique() if "unit" in rows else ["token"]
    return str(units[0]) if len(units) == 1 else "unit"


def has(rows: pd.DataFrame, column: str) -> bool:
    """Return whether the rows have this column, with a value in any row."""
    return column in rows and bool(rows[column].notna().any())


def describe(row: pd.Series) -> str:
    """Return the words by which a message names a row."""
    return f"method {row['method']}, instance {row['instance']}, position {row['position']}"
