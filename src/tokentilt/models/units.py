"""A text as units that are larger than tokens, and the model's inputs that hold them."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.pieces import Pieces
from tokentilt.core.texts import word_spans
from tokentilt.core.units import Unit, unit_spans
from tokentilt.models.tokens import Tokens

Tokenise = Callable[[Sequence[Document]], list[Tokens]]
Spans = Mapping[int, np.ndarray]  # for each segment that is explained: its units' starts and ends


@dataclass(frozen=True, eq=False)
class Window:
    """One input of the model. A text has one, unless it is read in windows."""

    tokens: Tokens
    spans: Spans  # of the units that are read, in the strings of `tokens.source`
    first: int = 0  # the number of its first unit within the whole text
    origin: int = 0  # where its explained string starts within the whole text's

    @property
    def units(self) -> slice:
        return slice(self.first, self.first + sum(map(len, self.spans.values())))

    @cached_property
    def owners(self) -> np.ndarray:
        """Each token's unit within this window, or -1. White space belongs to the unit that follows it."""
        tokens, before = self.tokens, 0
        owners = np.full(len(tokens), -1)
        for segment, spans in self.spans.items():
            own = (tokens.segment == segment) & ~tokens.special
            following = np.searchsorted(spans[:, 1], tokens.offsets[own, 0], "right")
            owners[own] = before + following.clip(max=len(spans) - 1)
            before += len(spans)
        return owners

    def token_masks(self, keep: np.ndarray) -> np.ndarray:
        """[rows, tokens] from masks over this window's units."""
        return keep[:, self.owners] | self.tokens.special

    def remaining(self, keep: np.ndarray) -> Document:
        """What is left of the part that the model reads, once the units outside `keep` are deleted."""
        segments, before = [], 0
        for segment, (string, pieces) in enumerate(self._read_parts):
            count = len(self.spans.get(segment, ()))
            left = pieces.join(np.flatnonzero(keep[before : before + count])).rstrip()
            if left:  # the white space around the whole text is no unit's, and stays
                leading = "" if left[0].isspace() else string[: len(string) - len(string.lstrip())]
                left = leading + left + string[len(string.rstrip()) :]
            segments.append(left if count else string)
            before += count
        return self.tokens.source.with_segments(segments)

    @cached_property
    def _read_parts(self) -> list[tuple[str, Pieces]]:
        parts = []
        for segment, string in enumerate(self.tokens.source.segments):
            (start, end), pieces = self.tokens.read_span(segment), Pieces()
            if segment in self.spans:
                pieces.add(string[start:end], (self.spans[segment] - start).tolist())
            parts.append((string[start:end], pieces))
        return parts


@dataclass(frozen=True, eq=False)
class Units(Tokens):
    """A unit is a large token: every array has one entry for each unit, and none is special."""

    windows: tuple[Window, ...] = ()

    @property
    def token_count(self) -> int:
        return sum(len(window.tokens) for window in self.windows)

    @property
    def read(self) -> int:
        return sum(window.tokens.read for window in self.windows)


def as_units(whole: Tokens, unit: Unit, tokenise: Tokenise | None, spans: Spans | None = None) -> Units:
    """The units of a text as far as `whole` has them; or all, in windows that are read by `tokenise`."""
    source = whole.source
    explained = np.unique(whole.segment[~whole.special]).tolist()
    given = {one: unit_spans(source, one, unit) if spans is None else spans[one] for one in explained}
    parts = _in_windows(source, given, tokenise) if tokenise and whole.truncated else [(whole, given, 0)]
    windows, first = [], 0
    for tokens, own, origin in parts:
        read = {segment: _read_of(tokens, segment, one, unit) for segment, one in own.items()}
        if read := {segment: one for segment, one in read.items() if len(one)}:
            windows.append(Window(tokens, read, first, origin))
            first = windows[-1].units.stop
    places = [
        (segment, window.origin + start, window.origin + end)
        for window in windows
        for segment, own in window.spans.items()
        for start, end in own.tolist()
    ]
    segments, offsets = np.split(np.array(places, dtype=np.int64).reshape(-1, 3), [1], axis=1)
    return Units(
        source=source,
        ids=np.arange(first),
        type_ids=segments[:, 0],
        segment=segments[:, 0],
        special=np.zeros(first, dtype=bool),
        fixed=np.zeros(first, dtype=bool),
        offsets=offsets,
        tokens=[source.segments[segment][start:end] for segment, start, end in places],
        unread=sum(window.tokens.unread for window in windows),
        windows=tuple(windows),
    )


def _read_of(tokens: Tokens, segment: int, spans: np.ndarray, unit: Unit) -> np.ndarray:
    """A unit at the model's limit ends there. Words that share a token count as one."""
    if unit == "word":
        offsets = tokens.offsets[(tokens.segment == segment) & ~tokens.special].tolist()
        spans = np.array(word_spans(tokens.source.segments[segment], offsets), dtype=np.int64).reshape(-1, 2)
    spans = spans.clip(*tokens.read_span(segment))
    return spans[spans[:, 1] > spans[:, 0]]


def _in_windows(source: Document, spans: Spans, tokenise: Tokenise) -> Iterator[tuple[Tokens, Spans, int]]:
    """Each window takes as many of the next units as the model reads whole, and one at least."""
    if len(spans) > 1:
        raise InputError(
            f"Text {source.instance} is a pair that is too long, and `windows` can cut only one text. "
            "Keep the other whole with `fixed`."
        )
    ((segment, units),) = spans.items()

    def window(first: int, count: int) -> Tokens:
        string = source.segments[segment][units[first, 0] : units[first + count - 1, 1]]
        return tokenise([source.with_part(segment, string=string)])[0]

    def fitting(first: int) -> int:
        left, most = len(units) - first, 2
        while most < left and not window(first, most).truncated:
            most *= 2
        counts = range(most // 2 + 1, min(most, left) + 1)
        return most // 2 + bisect_left(counts, True, key=lambda count: window(first, count).truncated)

    first = 0
    while first < len(units):
        count, origin = fitting(first), int(units[first, 0])
        yield window(first, count), {segment: units[first : first + count] - origin}, origin
        first += count
