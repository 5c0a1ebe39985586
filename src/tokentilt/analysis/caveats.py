"""What a reader should know about the answers that were explained."""

import pandas as pd

from tokentilt.core.caveats import UNFINISHED, UNLIKELY
from tokentilt.store.metadata import Caveat

OF_ONE_ANSWER = {
    UNLIKELY: "The model would hardly write this answer itself, so it is a stand-in that is explained.",
    UNFINISHED: "This answer was cut off at its limit of tokens.",
}
_OF_SOME_ANSWERS = {
    UNLIKELY: "The model finds {} given answers unlikely, and would hardly write them. For those, the scores "
    "explain a stand-in, and not whoever wrote the answer.",
    UNFINISHED: "The model had not finished {} answers at their limit of tokens. Raise --max-new-tokens "
    "(`max_new_tokens` in a study or in Python) to explain them whole.",
}


def find_caveats(rows: pd.DataFrame) -> list[Caveat]:
    """Count the answers that have each caveat, in rows of attributions or of citations."""
    if "caveat" not in rows:
        return []
    counts = rows.groupby("caveat")["instance"].nunique()
    total = rows["instance"].nunique()
    return [Caveat(kind=kind, count=counts[kind], total=total) for kind in _OF_SOME_ANSWERS if kind in counts]


def in_words(caveat: Caveat) -> str:
    return _OF_SOME_ANSWERS[caveat.kind].format(f"{caveat.count} of {caveat.total}")


def caveat_notes(rows: pd.DataFrame) -> list[str]:
    """Return a note for each caveat that some of the answers in these rows have."""
    return [in_words(caveat) for caveat in find_caveats(rows)]
