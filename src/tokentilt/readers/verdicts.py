"""A table of recorded verdicts or grades, with any texts, labels and ids beside them."""

from dataclasses import replace
from typing import NamedTuple

from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.readers.cells import as_id, cell_text
from tokentilt.readers.columns import Wanted
from tokentilt.readers.sheets import Sheet
from tokentilt.readers.texts import Texts

# `verdict` names the winning place of a pair, or a single text's class. `grade` is a number.
RECORDED = (
    "verdict",
    "verdict_swapped",
    "verdict_again",
    "grade",
    "grade_pair",
    "grade_again",
    "grade_pair_again",
)
HEADERS = Wanted(fields=dict.fromkeys(RECORDED, "")).headers


class Recorded(NamedTuple):
    texts: Texts  # a document for each row. Its strings are empty where the table has no texts
    cells: dict[str, list[str]]  # of each column of `RECORDED` that the table has
    source: str  # for messages

    @property
    def has_pairs(self) -> bool:
        return bool(self.cells.keys() & {"verdict_swapped", "grade_pair"})


def read_recorded(sheet: Sheet, wanted: Wanted) -> Recorded:
    """Return the recorded verdicts of a table. `wanted` may name its other columns."""
    columns = {name: column for name in RECORDED if (column := sheet.lookup(name)) is not None}
    _check_columns(sheet, set(columns))
    cells = {name: [cell_text(value) for value in sheet.values(column)] for name, column in columns.items()}

    def column_of(name: str) -> str | None:
        given = getattr(wanted, name)
        return sheet.find(given, f"--{name.replace('_', '-')}") if given else sheet.lookup(name)

    recorded = Recorded(Texts([], set(), sheet.places, None, []), cells, sheet.source)
    text_columns = [column_of("text"), column_of("text_pair")]
    if text_columns[1] and not recorded.has_pairs:
        raise InputError(
            f"{sheet.source} has pairs, and no column `verdict_swapped` or `grade_pair`. Add the verdicts "
            "with the two texts exchanged, or the grades of the second texts."
        )
    text_columns = text_columns[: 2 if recorded.has_pairs else 1]
    count = len(sheet.places)
    strings = [
        sheet.strings(column) if column and all(text_columns) else [""] * count for column in text_columns
    ]
    id_column, label_column = column_of("id"), column_of("label")
    ids = [as_id(value) for value in sheet.values(id_column)] if id_column else sheet.ids or [None] * count
    documents = [
        replace(Document.of(*segments, instance=instance), id=ids[instance])
        for instance, segments in enumerate(zip(*strings, strict=True))
    ]
    labels = sheet.values(label_column) if label_column else None
    texts = Texts(documents, set(range(count)), sheet.places, labels, list(sheet.notes), index=sheet.ids)
    return recorded._replace(texts=texts)


def _check_columns(sheet: Sheet, present: set[str]) -> None:
    """Check that a table has verdicts or grades, and not both."""
    kinds = {name.partition("_")[0] for name in present}
    if len(kinds) == 1 and kinds <= present and len(sheet.places):
        return
    problem = "both verdicts and grades" if len(kinds) > 1 else "no `verdict` or `grade`"
    raise InputError(
        f"With no model, the verdicts must be recorded, and {sheet.source} has {problem}. For pairs, give "
        "the columns `verdict` and `verdict_swapped`, which name the winning place in each order, or `grade` "
        "and `grade_pair`. For single texts, give `verdict` or `grade`."
    )
