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
    if not target.instance_name:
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
            f"The model finds no {target.instance_name} in these texts, so there is nothing to explain. "
            "Check the text column, and that the model knows their language."
        )
    if without := sum(not of_document for of_document in found):
        show_note(Note("no_instance", name=target.instance_name, count=without, total=len(found)))
    return found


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
