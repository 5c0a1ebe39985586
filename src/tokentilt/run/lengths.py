"""What the lengths of the texts mean for a run. It is told, or refused, before any long work."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, median
from typing import NamedTuple

from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.notes import Note, ShowNote
from tokentilt.core.units import LARGE, Unit
from tokentilt.engine.core import Engine
from tokentilt.methods.base import Method

_AT_ONCE = 256  # texts
_LEAST_RANKABLE = 0.25  # the share of an audit's texts that must have several units
_ASCENDING: tuple[Unit, ...] = ("token", "word", "sentence", "paragraph")


class Length(NamedTuple):
    text: Document
    units: int  # that the model reads
    unread: float  # the share of the text's tokens that lie past the model's limit


def lengths(engine: Engine, texts: Sequence[Document]) -> Iterator[Length]:
    for start in range(0, len(texts), _AT_ONCE):
        for text in engine.read(texts[start : start + _AT_ONCE]):
            yield Length(text.document, int((~text.special).sum()), text.unread_share)


def check_readable(engine: Engine, texts: Sequence[Document], note: ShowNote) -> None:
    """Count the texts that are mostly unknown tokens, which are skipped. Refuse to go on if most are."""
    unreadable = [
        text.document
        for start in range(0, len(texts), _AT_ONCE)
        for text in engine.read(texts[start : start + _AT_ONCE])
        if not engine.can_read(text)
    ]
    if not unreadable:
        return
    first = unreadable[0].instance
    if 2 * len(unreadable) > len(texts):
        raise InputError(
            f"The model cannot read {len(unreadable):,} of {len(texts):,} texts, first of all text {first}: "
            "most of their letters, or of their answers', are unknown to its tokenizer. Choose a model for "
            "their language, or leave them out."
        )
    note(Note("unknown_letters", count=len(unreadable), total=len(texts), first=first))


def check_lengths(
    engine: Engine, texts: Sequence[Document], methods: Mapping[str, Method], note: ShowNote
) -> None:
    """Refuse texts that the model cannot read or a method cannot take, and say how much goes unread."""
    check_readable(engine, texts, note)
    measured = list(lengths(engine, texts))
    unit = engine.unit
    for name, method in methods.items():
        longest = max(measured[: method.instances], key=lambda length: length.units)
        if reason := method.why_too_long(longest.units):
            raise InputError(
                f"Text {longest.text.instance} has {longest.units:,} {unit}s, which is too many for {name}: "
                f"{reason}. {_remedy(engine, longest.text, method)}"
            )
    if shares := [length.unread for length in measured if length.unread]:
        note(_note_on_unread(engine, len(shares), len(measured), fmean(shares)))
    if unit in LARGE and median(length.units for length in measured) < 2:
        note(Note("single_unit", unit=unit))


def check_rankable(engine: Engine, texts: Sequence[Document]) -> None:
    """Refuse to compare methods on texts of one unit each, where none can do better than chance."""
    if engine.unit not in LARGE:
        return
    rankable = sum(length.units > 1 for length in lengths(engine, texts))
    if rankable < _LEAST_RANKABLE * len(texts):
        raise InputError(
            f"{rankable:,} of {len(texts):,} texts have more than one {engine.unit}, so the methods have "
            "nothing to rank. Choose a smaller unit, such as --unit word (`unit` in Python)."
        )


def _note_on_unread(engine: Engine, count: int, total: int, share: float) -> Note:
    """Return the note on the `count` texts that pass the length limit, and lose `share` on average."""
    limit = engine.backend.max_length
    if engine.request.windows:
        return Note("units_too_long", count=count, total=total, share=share, limit=limit, unit=engine.unit)
    windows_apply = not engine.target.explains_answer
    return Note(
        "texts_too_long", count=count, total=total, share=share, limit=limit, windows_apply=windows_apply
    )


def _remedy(engine: Engine, text: Document, method: Method) -> str:
    larger = _ASCENDING[_ASCENDING.index(engine.unit) + 1 :] if engine.unit in _ASCENDING else ()
    for unit in larger:
        (length,) = lengths(engine.with_options(unit=unit), [text])
        if length.units > 1 and not method.why_too_long(length.units):
            return (
                f"With --unit {unit} (`unit` in a study or in Python) it has {length.units:,}, which will do."
            )
    return "Choose another method, such as lasso, or give the text as a list of fewer passages."
