"""A judge's recorded verdicts, which need no model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tokentilt.analysis.judging import SIDES
from tokentilt.config.request import ModelRequest
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.notes import Note
from tokentilt.core.outcomes import Outcome
from tokentilt.core.replies import Reply
from tokentilt.diagnostics.base import Setup
from tokentilt.judging import observed
from tokentilt.judging.observed import Observed
from tokentilt.readers.verdicts import Recorded
from tokentilt.run.labelling import Classes, numeric_labels, with_labels
from tokentilt.run.swapping import check_order_of_classes
from tokentilt.store import evidence

_METRICS = {
    "verdict": evidence.AS_GIVEN,
    "verdict_swapped": evidence.EXCHANGED,
    "verdict_again": evidence.AS_GIVEN_AGAIN,
}
_NEARLY_ALL = 0.7  # of the pairs
_MANY = 0.2
_FEWEST = 12  # pairs, from which the columns' meaning can be doubted


def observe(recorded: Recorded, request: ModelRequest, labels: Any, notes: list[Note]) -> Observed:
    """Return what the judge said. A cell is a class's name, a number, or a reply that `outcome` reads."""
    if stray := request.scoring_options().keys() - {"classes", "outcome", "score"}:
        raise InputError(f"`{min(stray)}` is for a model, and these verdicts are recorded. Remove it.")
    has_grades = "grade" in recorded.cells
    if has_grades == bool(request.classes):
        raise InputError(
            "A recorded grade is a number. Remove `classes`, or call its column `verdict`."
            if has_grades
            else "Recorded verdicts need --classes (`classes` in Python), such as A,B. For pairs, the first "
            "class says that the text in the first place wins."
        )
    outcome = Outcome(request.outcome or str.strip, tuple(request.classes or ()), is_score=has_grades)
    numbers = {name: _numbers(recorded, name, outcome, request.outcome is None) for name in recorded.cells}
    read = recorded.texts
    notes += read.notes
    classes = request.classes or (SIDES if recorded.has_pairs else ["score"])
    if recorded.has_pairs:
        check_order_of_classes(classes)
    setup = Setup(
        classes=classes,
        is_prompted=True,
        reads_replies=True,
        has_model=False,
        is_judge=recorded.has_pairs,
        grades_alone=has_grades or not recorded.has_pairs,
    )
    if has_grades and not recorded.has_pairs:
        return observed.of_single_texts(
            setup, read.documents, numeric_labels(read, labels), numbers["grade"], numbers.get("grade_again")
        )
    texts = with_labels(read, labels, Classes(classes), notes, are_places=has_grades)
    if has_grades:
        grades = np.column_stack([numbers["grade"], numbers["grade_pair"]])
        again = [numbers[name] for name in ("grade_again", "grade_pair_again") if name in numbers]
        return observed.of_graded_pairs(
            setup, texts, grades, np.column_stack(again) if len(again) == 2 else None
        )
    if not recorded.has_pairs:
        gold = np.array([text.label for text in texts], dtype=float)
        return observed.of_single_texts(setup, texts, gold, numbers["verdict"], numbers.get("verdict_again"))
    _check_names_places(recorded, texts, numbers["verdict"], numbers["verdict_swapped"], notes)
    shares = {
        _METRICS[name]: (own[:, None] == np.arange(len(classes))) * 1.0 for name, own in numbers.items()
    }
    return observed.of_pairs(setup, texts, shares)


def _numbers(recorded: Recorded, column: str, outcome: Outcome, is_plain: bool) -> np.ndarray:
    """Return a column's grades, or the indices of its classes. NaN where a cell is empty or unreadable.

    Raise an error if most cells are unreadable. If the column `is_plain`, with no `outcome` to read it, the
    same value in many unreadable cells is an error too: it is a class that the user did not name.
    """
    cells = recorded.cells[column]
    values = [outcome.read(Reply.of(cell)) for cell in cells]
    unread = [index for index, value in enumerate(values) if value is None and cells[index].strip()]
    is_repeated = is_plain and len(unread) > 1 and len({cells[index] for index in unread}) == 1
    if all(value is None for value in values) and not unread:
        raise InputError(f"{recorded.source}: the column `{column}` is empty. Fill it in, or remove it.")
    if len(unread) > len(cells) / 2 or (is_repeated and outcome.classes):
        cell = cells[unread[0]]
        if is_plain:
            wanted = f"none of the classes {', '.join(outcome.classes)}" if outcome.classes else "no number"
            if outcome.classes:
                wanted += ". Add any that is missing, such as a tie"
            why = (
                f"{cell!r:.80} is {wanted}. "
                "Leave a cell empty where there is no verdict. To read whole replies, give --outcome "
                "(`outcome` in Python)."
            )
        else:
            why = outcome.why_unread(Reply.of(cell))
        place = recorded.texts.places[unread[0]]
        raise InputError(
            f"{len(unread):,} cells of `{column}` cannot be read. The first is at {place}: {why}"
        )
    if outcome.classes:
        return np.array([None if one is None else outcome.classes.index(one) for one in values], dtype=float)
    return np.array(values, dtype=float)


def _check_names_places(
    recorded: Recorded, pairs: Sequence[Document], given: np.ndarray, swapped: np.ndarray, notes: list[Note]
) -> None:
    """Refuse a `verdict_swapped` that seems to name the winning text, and not its place.

    A sound judge then seems to follow the place nearly always, each about as often. Labels show that it is
    sound, and without them there is a note.
    """
    repeats = np.array([np.mean((given == side) & (swapped == side)) for side in (0, 1)])
    if len(pairs) < _FEWEST or repeats.sum() < _NEARLY_ALL or repeats.min() < _MANY:
        return
    right = [
        pair.label == verdict for pair, verdict in zip(pairs, given, strict=True) if pair.label is not None
    ]
    if len(right) < _FEWEST:
        notes.append(Note("swapped_names_text", share=float(repeats.sum())))
    elif np.mean(right) >= _NEARLY_ALL:
        raise InputError(
            f"{recorded.source}: `verdict_swapped` repeats `verdict` in {repeats.sum():.0%} of the pairs, "
            "and those mostly match the labels. So it seems to name the winning text. It must name the "
            "winning place, which is the other class when the same text wins. In that column, turn each A "
            "into B and each B into A, or whatever your classes are called."
        )
