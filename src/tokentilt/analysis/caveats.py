"""What a reader should know about the answers that were explained."""

import pandas as pd

from tokentilt.store.attributions import UNFINISHED, UNLIKELY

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


def caveat_notes(rows: pd.DataFrame) -> list[str]:
    """From rows of attributions or of citations."""
    if "caveat" not in rows:
        return []
    counts, total = rows.groupby("caveat")["instance"].nunique(), rows["instance"].nunique()
    return [
        note.format(f"{counts[kind]} of {total}") for kind, note in _OF_SOME_ANSWERS.items() if kind in counts
    ]


def is_caveat(note: str) -> bool:
    return note.startswith(tuple(sentence.partition("{}")[0] for sentence in _OF_SOME_ANSWERS.values()))
