"""From documents to the instances that are explained. A tagged text has one for each entity."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from tokentilt.core.documents import Document, Focus
from tokentilt.core.errors import InputError
from tokentilt.core.notes import Note, ShowNote
from tokentilt.targets.base import Target


def find_instances(
    target: Target, documents: Sequence[Document], show_note: ShowNote, enough: int | None = None
) -> list[list[Focus]] | None:
    """Return the focus of each instance, for each document; or None where a document is its own instance.

    The search ends with the document that brings the count to `enough`.
    """
    name = target.instance_name
    if not name:
        return None
    found = []
    count = 0
    for of_document in target.instances(documents):
        found.append(of_document)
        count += len(of_document)
        if enough and count >= enough:
            break
    if not count:
        raise InputError(
            f"The model finds no {name} in these texts, so there is nothing to explain. "
            "Check the text column, and that the model knows their language."
        )
    searched = list(zip(documents, found, strict=False))
    if without := [document for document, of_document in searched if not of_document]:
        show_note(Note("no_instance", name=name, count=len(without), total=len(found)))
        if cut := sum(text.truncated for text in target.backend.tokenize(without)):
            show_note(Note("cut_without_instance", name=name, count=cut))
    in_context = [[one for one in own if _has_context(document, one)] for document, own in searched]
    if not any(in_context):
        raise InputError(
            f"Each {name} is its whole text, so there is no context to score. Give whole sentences."
        )
    if alone := count - sum(map(len, in_context)):
        show_note(Note("only_instance", name=name, count=alone))
    return in_context


def _has_context(document: Document, focus: Focus) -> bool:
    """Return whether a text has anything beside the focus."""
    string = document.segments[focus.segment]
    return bool((string[: focus.start] + string[focus.end :]).strip())


def with_each_focus(documents: Sequence[Document], found: Iterable[Sequence[Focus]] | None) -> list[Document]:
    """Return a document for each focus, numbered from 0. Those of one text and its copies form a group."""
    if found is None:
        return list(documents)
    instances: list[Document] = []
    first_copies: dict[tuple[str, ...], int] = {}
    for document, of_document in zip(documents, found, strict=False):
        group = first_copies.setdefault(document.segments, document.instance)
        if document.group is not None:
            group = document.group
        for focus in of_document:
            focused = document.with_focus(replace(focus, text_instance=document.instance))
            instances.append(replace(focused, instance=len(instances), group=group))
    return instances
