"""A document as words, sentences, paragraphs or passages, each of which holds some of a backend's tokens."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.pieces import Pieces
from tokentilt.core.texts import join, word_spans
from tokentilt.core.units import BLANK_LINE, LARGE, Unit, unit_spans
from tokentilt.features.base import DELETED, Features, ModelInput, Rendering, Tokenize, Window
from tokentilt.features.windows import DistinctMasks, WindowPooling, fill_windows
from tokentilt.features.words import Words

Spans = Mapping[int, np.ndarray]  # for each segment that is explained: its units' starts and ends


@dataclass(frozen=True, eq=False)
class UnitWindow(Window):
    spans: Spans  # of the units that are read, in the strings of this window's own document
    origin: int  # where its explained string starts within the whole text's

    @classmethod
    def of(cls, tokens: Features, spans: Spans, first: int, origin: int) -> "UnitWindow":
        """Give each token to its unit. White space belongs to the unit that follows it."""
        owners = np.full(len(tokens), -1)
        count = 0
        for segment, own in spans.items():
            places = tokens.places_in(segment)
            following = np.searchsorted(own[:, 1], tokens.offsets[places, 0], "right")
            owners[places] = count + following.clip(max=len(own) - 1)
            count += len(own)
        return cls(tokens, owners, slice(first, first + count), spans, origin)

    def remaining(self, keep: np.ndarray) -> Document:
        """Return what the model reads of the document, without the units for which `keep` is false."""
        segments = []
        first = 0
        for segment, (string, pieces) in enumerate(self._read_strings):
            count = len(self.spans.get(segment, ()))
            left = pieces.join(np.flatnonzero(keep[first : first + count])).rstrip()
            if left:  # the white space around the whole text is no unit's, and stays
                leading = "" if left[0].isspace() else string[: len(string) - len(string.lstrip())]
                left = leading + left + string[len(string.rstrip()) :]
            segments.append(left if count else string)
            first += count
        return self.tokens.document.with_segments(segments)

    @cached_property
    def _read_strings(self) -> list[tuple[str, Pieces]]:
        """For each segment: the string that the model reads, and its units."""
        strings = []
        for segment, string in enumerate(self.tokens.document.segments):
            start, end = self.tokens.read_span(segment)
            pieces = Pieces()
            if segment in self.spans:
                pieces.add(string[start:end], (self.spans[segment] - start).tolist())
            strings.append((string[start:end], pieces))
        return strings


@dataclass(frozen=True)
class Cutter:
    """Cuts documents into one kind of unit. With `pooling`, a long text is read whole, in windows."""

    tokenize: Tokenize
    unit: Unit
    pooling: WindowPooling | None = None

    def cut(self, documents: Sequence[Document]) -> Sequence[Features]:
        """Return the features of each document."""
        tokenized = self.tokenize(documents)
        return tokenized if self.unit == "token" else [self.units_of(tokens) for tokens in tokenized]

    def units_of(self, tokens: Features, spans: Spans | None = None) -> "Units":
        """Group a document's tokens into units. `spans` gives their bounds, where those are known."""
        document = tokens.document
        if spans is None:
            explained = np.unique(tokens.segment[~tokens.special]).tolist()
            spans = {segment: unit_spans(document, segment, self.unit) for segment in explained}
        windows = self._windows(tokens, spans)
        places = [
            (segment, window.origin + start, window.origin + end)
            for window in windows
            for segment, own in window.spans.items()
            for start, end in own.tolist()
        ]
        table = np.array(places, dtype=np.int64).reshape(-1, 3)
        return Units(
            document=document,
            ids=np.arange(len(places)),
            tokens=[document.segments[segment][start:end] for segment, start, end in places],
            segment=table[:, 0],
            special=np.zeros(len(places), dtype=bool),
            fixed=np.zeros(len(places), dtype=bool),
            offsets=table[:, 1:],
            unread=sum(window.tokens.unread for window in windows),
            cutter=self,
            unit_windows=tuple(windows),
        )

    def _windows(self, whole: Features, spans: Spans) -> list[UnitWindow]:
        """Return the model inputs that hold any unit, each with the units as far as it has them."""
        windows: list[UnitWindow] = []
        for tokens, own, origin in self._model_inputs(whole, spans):
            read = {segment: self._as_read(tokens, segment, one) for segment, one in own.items()}
            if read := {segment: one for segment, one in read.items() if len(one)}:
                first = windows[-1].units.stop if windows else 0
                windows.append(UnitWindow.of(tokens, read, first, origin))
        return windows

    def _model_inputs(self, whole: Features, spans: Spans) -> Iterator[tuple[Features, Spans, int]]:
        """Yield the tokens of each model input, the spans of its units, and where it starts in the text."""
        if not (self.pooling and whole.truncated):
            yield whole, spans, 0
            return
        if len(spans) > 1:
            raise InputError(
                f"Text {whole.document.instance} is a pair that is too long, and `windows` can cut only one "
                "text. Keep the other whole with `fixed`."
            )
        ((segment, all_spans),) = spans.items()
        for tokens, own in fill_windows(whole.document, segment, all_spans, self.tokenize):
            origin = int(own[0, 0])
            yield tokens, {segment: own - origin}, origin

    def _as_read(self, tokens: Features, segment: int, spans: np.ndarray) -> np.ndarray:
        """Return the spans that the model reads. One at its limit ends there."""
        if self.unit == "word":  # words that share a token count as one
            offsets = tokens.offsets[tokens.places_in(segment)].tolist()
            words = word_spans(tokens.document.segments[segment], offsets)
            spans = np.array(words, dtype=np.int64).reshape(-1, 2)
        spans = spans.clip(*tokens.read_span(segment))
        return spans[spans[:, 1] > spans[:, 0]]


@dataclass(frozen=True, eq=False, kw_only=True)
class Units(Features):
    """Units that are larger than tokens. None is special, and their ids count them from 0."""

    cutter: Cutter
    unit_windows: tuple[UnitWindow, ...]

    @property
    def windows(self) -> Sequence[Window]:
        return self.unit_windows

    def render(self, keep: np.ndarray, filler: int, mask_special: bool = False) -> Rendering:
        """Return the model inputs for these masks. Each window gets one for each of its distinct masks."""
        masks = DistinctMasks([keep[:, window.units] for window in self.windows], filler == DELETED)
        inputs = (
            self._input(window, row, filler)
            for window, distinct in zip(self.unit_windows, masks.by_window, strict=True)
            for row in distinct
        )

        def by_mask(outputs: np.ndarray) -> np.ndarray:
            """Return one output for each mask, pooled over the text's windows."""
            by_window = outputs[masks.needed]
            pooling = self.cutter.pooling
            return pooling.pool(by_window, masks.counted) if pooling else by_window[0]

        return Rendering(inputs, masks.count, by_mask)

    def _input(self, window: UnitWindow, keep: np.ndarray, filler: int) -> ModelInput:
        """Return one window's model input under one mask.

        A network's text that has lost a sentence or more is tokenised anew, as the user's own call would
        do it. Words need not be, since deleting them already gives a string.
        """
        loses_large_unit = filler == DELETED and self.cutter.unit in LARGE and not keep.all()
        if loses_large_unit and not isinstance(window.tokens, Words):
            (model_input,) = self.cutter.tokenize([window.remaining(keep)])[0].whole_inputs()
        else:
            (model_input,) = window.tokens.render(window.token_masks(keep[None]), filler).inputs
        return model_input

    def with_tokens(self, tokens: Features) -> Features:
        """Return the same units over other tokens. Any added tokens, such as an answer's, are in no unit."""
        (window,) = self.unit_windows
        owners = np.pad(window.owners, (0, len(tokens) - len(window.owners)), constant_values=-1)
        window = replace(window, tokens=tokens, owners=owners)
        return replace(self, document=tokens.document, unit_windows=(window,))

    def window_weights(self, outputs_of: Callable[[list[Features]], np.ndarray]) -> np.ndarray:
        """Return each window's share in the pooled output: equal under `mean`, and else by which decides."""
        pooling = self.cutter.pooling
        if pooling is None or pooling.rule == "mean":
            return np.full(len(self.windows), 1 / len(self.windows))
        classes = [self.target] if self.foil is None else [self.target, self.foil]
        return pooling.deciding_shares(outputs_of([window.tokens for window in self.windows]), classes)

    def shuffled(self, rng: np.random.Generator) -> Features:
        """Return the text with the units of each segment in random order."""
        by_segment = [rng.permutation(self.places_in(segment)) for segment in np.unique(self.segment)]
        return self.reordered(np.concatenate(by_segment))

    def reordered(self, order: np.ndarray) -> Features:
        """Return the units in this order. They move as strings, and keep their bounds in any company."""
        between = " " if self.cutter.unit in ("word", "sentence") else BLANK_LINE
        lead = " " if between == " " and self._spells_first_word_otherwise() else ""
        segments = list(self.document.segments)
        spans = {}
        for segment in np.unique(self.segment).tolist():
            strings = [self.tokens[place] for place in order if self.segment[place] == segment]
            joined, starts = join(strings, between)
            segments[segment] = lead + joined
            ends = np.add(starts, [len(string) for string in strings])
            spans[segment] = len(lead) + np.column_stack([starts, ends])
        document = replace(self.document, parts=self.document.with_segments(segments).parts, shuffle=None)
        moved = self.cutter.units_of(self.cutter.tokenize([document])[0], spans)
        return replace(moved, unread=moved.unread + self.unread)

    def _spells_first_word_otherwise(self) -> bool:
        """Return whether a word needs a space before it, to get the same tokens in every place."""
        (twice,) = self.cutter.tokenize([self.document.with_segments(["a a"] * len(self.document.texts))])
        return len({twice.tokens[place] for place in np.flatnonzero(~twice.special)[:2]}) > 1
