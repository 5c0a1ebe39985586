"""What the lengths of the texts mean for a run. It is told, or refused, before any long work."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, median
from typing import NamedTuple

from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.notes import Note, ShowNote
from tokentilt.core.units import LARGE, Unit
from tokentilt.engine.core import Engine
from tokentilt.features.base import Features
from tokentilt.methods.base import Method

_AT_ONCE = 256  # texts
_LEAST_RANKABLE = 0.25  # the share of an audit's texts that must have several units
_ASCENDING: tuple[Unit, ...] = ("token", "word", "sentence", "paragraph")


class Length(NamedTuple):
    document: Document
    units: int  # that the model reads
    unread: float  # the share of the text's tokens that lie past the model's limit


def lengths(engine: Engine, documents: Sequence[Document]) -> Iterator[Length]:
    """Yield each document with its number of units that the model reads, and the share that is cut off."""
    for text in _read(engine, documents):
        yield Length(text.document, int((~text.special).sum()), text.unread_share)


def _read(engine: Engine, documents: Sequence[Document]) -> Iterator[Features]:
    """Yield each document's features. They are made a few at a time, as all may not fit into memory."""
    for start in range(0, len(documents), _AT_ONCE):
        yield from engine.read(documents[start : start + _AT_ONCE])


def check_readable(engine: Engine, documents: Sequence[Document], show_note: ShowNote) -> None:
    """Check that the tokenizer can read the documents: that they are not mostly unknown tokens.

    Raise an error if more than half are unreadable. If fewer are, show a note; they are skipped later.
    """
    unreadable = [text.document for text in _read(engine, documents) if not engine.can_read(text)]
    if not unreadable:
        return
    first = unreadable[0].instance
    if 2 * len(unreadable) > len(documents):
        raise InputError(
            f"The model cannot read {len(unreadable):,} of {len(documents):,} texts, first of all text "
            f"{first}: most letters of the text, or of a passage, field or answer, are unknown to its "
            "tokenizer. Choose a model for their language, or leave them out."
        )
    show_note(Note("unknown_letters", count=len(unreadable), total=len(documents), first=first))


def check_lengths(
    engine: Engine, documents: Sequence[Document], methods: Mapping[str, Method], show_note: ShowNote
) -> None:
    """Check before a run that the model can read the texts, and that none is too long for a method.

    The context of an answer must fit the model, unless the user set a limit.
    Show a note if other texts are cut at the model's length limit, or if a typical text is only a single
    sentence, paragraph or passage.
    """
    check_readable(engine, documents, show_note)
    measured = list(lengths(engine, documents))
    unit = engine.unit
    for name, method in methods.items():
        # A method may be limited to the first `instances` texts.
        longest = max(measured[: method.instances], key=lambda length: length.units)
        if reason := method.why_too_long(longest.units):
            raise InputError(
                f"Text {longest.document.instance} has {longest.units:,} {unit}s, which is too many for "
                f"{name}: {reason}. {_advice_on_too_long(engine, longest.document, method)}"
            )
    shares = [length.unread for length in measured if length.unread]
    if shares and engine.target.explains_answer and not engine.request.max_length:
        raise InputError(_why_no_answer_from_a_part(engine, measured))
    if shares:
        show_note(_note_on_unread(engine, len(shares), len(measured), fmean(shares)))
    if unit in LARGE and median(length.units for length in measured) < 2:
        show_note(Note("single_unit", unit=unit))


def check_rankable(engine: Engine, documents: Sequence[Document]) -> None:
    """Raise an error if too few texts have several units, as methods then have nothing to rank.

    This is checked only where the units are sentences or larger.
    """
    if engine.unit not in LARGE:
        return
    rankable = sum(length.units > 1 for length in lengths(engine, documents))
    if rankable < _LEAST_RANKABLE * len(documents):
        raise InputError(
            f"{rankable:,} of {len(documents):,} texts have more than one {engine.unit}, so the methods "
            "have nothing to rank. Choose a smaller unit, such as --unit word (`unit` in Python)."
        )


def _why_no_answer_from_a_part(engine: Engine, measured: Sequence[Length]) -> str:
    """Return the message that refuses contexts which the model's own limit would cut."""
    cut = [length for length in measured if length.unread]
    limit = engine.backend.max_length
    return (
        f"{len(cut):,} of {len(measured):,} texts do not fit the model's limit of {limit:,} tokens, with the "
        f"prompt and the answer. Text {cut[0].document.instance} would lose {cut[0].unread:.0%}, so the "
        "model would answer from only a part of it. Shorten the texts, or set --max-length (`max_length` in "
        f"a study or in Python). Setting it to {limit} accepts the cut. T5, and other models without a table "
        "of positions, can take more."
    )


def _note_on_unread(engine: Engine, count: int, total: int, share: float) -> Note:
    """Return the note that `count` of `total` texts are cut at the model's length limit.

    `share` is the mean share of such a text that goes unread.
    """
    limit = engine.backend.max_length
    if engine.request.windows:  # long texts are read in windows, so only an overlong unit is cut
        return Note("units_too_long", count=count, total=total, share=share, limit=limit, unit=engine.unit)
    windows_apply = engine.target.takes_windows
    return Note(
        "texts_too_long", count=count, total=total, share=share, limit=limit, windows_apply=windows_apply
    )


def _advice_on_too_long(engine: Engine, document: Document, method: Method) -> str:
    """Return a sentence of advice for a document that has too many units for `method`.

    It names the smallest larger unit, such as sentence, that leaves few enough units but more than one. If
    there is none, it suggests another method.
    """
    larger_units = _ASCENDING[_ASCENDING.index(engine.unit) + 1 :] if engine.unit in _ASCENDING else ()
    for unit in larger_units:
        (length,) = lengths(engine.with_options(unit=unit), [document])
        if length.units > 1 and not method.why_too_long(length.units):
            return (
                f"With --unit {unit} (`unit` in a study or in Python) it has {length.units:,}, which will do."
            )
    return "Choose another method, such as lasso, or give the text as a list of fewer passages."
