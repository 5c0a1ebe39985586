"""A document: all that a model is given for one example, as a list of parts."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

TEXT = "text"  # a text, or one text of a pair
FIELD = "field"  # a named value, such as what fills another slot of the prompt
ANSWER = "answer"  # the model's reply, where that is explained
FOCUS = "focus"  # a span of a text that the output is about, such as an entity

Span = tuple[int, int]  # a start and an end, in characters


@dataclass(frozen=True)
class Part:
    """One string of a document. The model gets every part, and those that are not fixed get scores."""

    role: str
    string: str
    fixed: bool = False
    name: str = ""  # of a field
    sentences: tuple[int, ...] | None = None  # where each sentence starts, if the dataset says so
    # Where each passage starts, if the text was given as a list. A blank one starts where the next does.
    passages: tuple[int, ...] | None = None
    rationale: tuple[Span, ...] = ()  # what the dataset marks as the reason for its label


@dataclass(frozen=True)
class Answer(Part):
    """A reply to the other parts, which the user gave or the model generated."""

    role: str = ANSWER
    string: str = ""
    fixed: bool = True
    token_ids: tuple[int, ...] = ()  # those that a network generated. Its string may tokenise otherwise
    is_cut_off: bool = False  # whether it stopped at the limit on new tokens


@dataclass(frozen=True)
class Focus(Part):
    """The span of a text that the output is about. It stays in place while the rest is hidden or shuffled.

    Its `string` names it, as in "Ana Roig: PER".
    """

    role: str = FOCUS
    string: str = ""
    fixed: bool = True
    segment: int = 0
    start: int = 0
    end: int = 0
    tags: tuple[int, ...] = ()  # for each of its tokens, the output that counts there; or -1
    text_instance: int | None = None  # the number of the user's text, where that has several instances

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Return the focus whose fields were stored as JSON, which has no tuples."""
        return cls(**{**stored, "tags": tuple(stored["tags"]), "rationale": ()})


class Shuffle(NamedTuple):
    """How a document of the shuffled control is reordered, once it is cut into units."""

    by: Literal["words", "sentences"]
    seed: int


@dataclass(frozen=True)
class Document:
    """The texts come first among the parts. Each is a segment, and they are numbered from 0."""

    parts: tuple[Part, ...]
    instance: int = 0
    label: int | None = None
    group: int | None = None  # shared by documents that are not independent, such as one triple's orderings
    shuffle: Shuffle | None = None
    id: str | None = field(default=None, repr=False)  # the user's own. Keys digest the repr, which omits it

    @classmethod
    def of(cls, *texts: str, instance: int = 0, label: int | None = None, group: int | None = None) -> Self:
        """Return the document of one text, or of a pair."""
        return cls(tuple(Part(TEXT, text) for text in texts), instance, label, group)

    @cached_property
    def texts(self) -> tuple[Part, ...]:
        """The parts that are segments: all but the fields, the answer and the focus."""
        return tuple(part for part in self.parts if part.role not in (FIELD, ANSWER, FOCUS))

    @cached_property
    def segments(self) -> tuple[str, ...]:
        """The string of each text."""
        return tuple(part.string for part in self.texts)

    @cached_property
    def fields(self) -> tuple[tuple[str, str], ...]:
        """The name and the value of each field."""
        return tuple((part.name, part.string) for part in self.parts if part.role == FIELD)

    @property
    def answer(self) -> Answer | None:
        """The model's reply that is explained, or None if the document has none."""
        return next((part for part in self.parts if isinstance(part, Answer)), None)

    @cached_property
    def focus(self) -> Focus | None:
        """The span that the output is about, or None if it is about the whole document."""
        return next((part for part in self.parts if isinstance(part, Focus)), None)

    @property
    def rationale(self) -> list[tuple[int, int, int]]:
        """The segment, start and end of each marked span."""
        return [(segment, *span) for segment, part in enumerate(self.texts) for span in part.rationale]

    def with_segments(self, segments: Iterable[str]) -> "Document":
        """Return a document whose texts are these strings, with the same fields, answer and instance.

        All else is dropped: the label, group, id and shuffle, and each text's rationale and bounds of
        sentences and passages. So is a focus in a text that changes.
        """
        texts = [
            Part(part.role, string, part.fixed) for part, string in zip(self.texts, segments, strict=True)
        ]
        document = Document((*texts, *self.parts[len(texts) :]), self.instance)
        if self.focus and document.segments[self.focus.segment] != self.segments[self.focus.segment]:
            return document.with_focus(None)
        return document

    def with_focus(self, focus: Focus | None) -> Self:
        """Return a copy with this focus in place of any present one."""
        others = tuple(part for part in self.parts if part.role != FOCUS)
        return replace(self, parts=(*others, focus) if focus else others)

    def with_replaced(self, segment: int, start: int, end: int, string: str) -> "Document":
        """Return `with_segments` for a stretch of one text that is replaced. Any focus within it stays."""
        segments = list(self.segments)
        old = segments[segment]
        focus = self.focus
        if focus and focus.segment == segment and start < focus.end:
            if focus.start < end:
                kept = old[focus.start : focus.end]
                string = f"{string} {kept}" if string else kept
                start, end = min(start, focus.start), max(end, focus.end)
                shift = start + len(string) - focus.end
            else:
                shift = start + len(string) - end
            focus = replace(focus, start=focus.start + shift, end=focus.end + shift)
        segments[segment] = old[:start] + string + old[end:]
        return self.with_segments(segments).with_focus(focus)

    def with_part(self, index: int, **changes: Any) -> Self:
        """Return a copy in which the part at `index` has new attribute values, such as `fixed=True`."""
        parts = list(self.parts)
        parts[index] = replace(parts[index], **changes)
        return replace(self, parts=tuple(parts))

    def with_rationale(self, spans: Sequence[Sequence[int]]) -> Self:
        """Return a copy whose rationale is replaced by these spans. Each is a segment, a start and an end."""
        marked = self
        for segment in range(len(self.texts)):
            own = tuple((start, end) for marked_segment, start, end in spans if marked_segment == segment)
            marked = marked.with_part(segment, rationale=own)
        return marked

    def with_fields(self, fields: Iterable[Sequence[str]]) -> Self:
        """Return a copy that also has these fields. Each is a name and a value."""
        added = (Part(FIELD, value, fixed=True, name=name) for name, value in fields)
        return replace(self, parts=(*self.parts, *added))

    def with_answer(self, answer: Answer) -> Self:
        """Return a copy that ends in this answer."""
        return replace(self, parts=(*self.parts, answer))


def independent(documents: Iterable[Document], in_any_order: bool = False) -> list[Document]:
    """Return the documents that are statistically independent of each other, in their order.

    Of documents with the same `group`, only the first is kept. Of documents with no group, duplicates (the
    same texts and fields) are dropped. With `in_any_order`, the pairs (a, b) and (b, a) are duplicates too.
    """
    first: dict[object, Document] = {}
    for document in documents:
        first.setdefault(family(document, in_any_order), document)
    return list(first.values())


def family(document: Document, in_any_order: bool = False) -> Hashable:
    """Return a key that a document shares with its duplicates, or with its `group` if it has one."""
    if document.group is not None:
        return document.group
    segments = frozenset(document.segments) if in_any_order else document.segments
    return segments, document.fields
