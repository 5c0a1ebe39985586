"""What a reader should know about the answers that were explained."""

import pandas as pd

from tokentilt.core.caveats import UNFINISHED, UNLIKELY, UNSURE
from tokentilt.core.notes import Note
from tokentilt.store.metadata import Caveat

OF_ONE_ANSWER = {
    UNLIKELY: "The model would hardly write this answer itself. The result is not about its author.",
    UNFINISHED: "This answer was cut off at its limit of tokens.",
    UNSURE: "The reader is very unsure of this answer. The context may hold none.",
}


def find_caveats(rows: pd.DataFrame) -> list[Caveat]:
    """Count the generated or given answers that have each caveat, such as being cut off.

    `rows` are attributions or citations. A caveat that no answer has is left out.
    """
    if "caveat" not in rows:
        return []
    counts = rows.groupby("caveat")["instance"].nunique()
    total = rows["instance"].nunique()
    return [Caveat(kind=kind, count=counts[kind], total=total) for kind in OF_ONE_ANSWER if kind in counts]


def as_note(caveat: Caveat) -> Note:
    """Return the note that tells a reader of a caveat."""
    if caveat.kind == UNLIKELY:
        return Note("unlikely_answers", count=caveat.count, total=caveat.total)
    if caveat.kind == UNSURE:
        return Note("unsure_spans", count=caveat.count, total=caveat.total)
    return Note("unfinished_answers", count=caveat.count, total=caveat.total)


def caveat_notes(rows: pd.DataFrame) -> list[Note]:
    """Return a note for each caveat that some of the answers in these rows have."""
    return [as_note(caveat) for caveat in find_caveats(rows)]
