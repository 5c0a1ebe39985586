"""A document as words, sentences, paragraphs or passages, each of which holds some of a backend's tokens."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tokentilt.core.documents import Document, Focus
from tokentilt.core.errors import InputError
from tokentilt.core.pieces import Pieces
from tokentilt.core.texts import join, word_spans
from tokentilt.core.units import BLANK_LINE, LARGE, Unit, unit_spans
from tokentilt.features.base import DELETED, Features, ModelInput, Rendering, Tokenize, Window
from tokentilt.features.shuffling import permutation
from tokentilt.features.windows import DistinctMasks, WindowPooling, fill_windows
from tokentilt.features.words import Words

Spans = Mapping[int, np.ndarray]  # for each segment that is explained: its units' starts and ends
_MASKS_AT_ONCE = 32  # whose texts go to the tokenizer in one call


@dataclass(frozen=True, eq=False)
class UnitWindow(Window):
    spans: Spans  # of the units that are read, in the strings of this window's own document
    origin: int  # where its explained string starts within the whole text's

    @classmethod
    def of(cls, tokens: Features, spans: Spans, first: int, origin: int) -> "UnitWindow":
        """Build a window from the tokens of one model input, by finding the unit that each token is in.

        `spans` has the units' starts and ends in this window's own strings, by segment. `first` is the index
        of the window's first unit in the whole text. Only one text is ever cut into windows, and `origin` is
        the character at which this one starts in it. Tokens such as [CLS], or a prompt's, get the unit -1.
        """
        owners = np.full(len(tokens), -1)
        count = 0
        for segment, unit_bounds in spans.items():
            places = tokens.places_in(segment)
            # A token is in the first unit that ends after the token's start, so white space joins the next.
            units = np.searchsorted(unit_bounds[:, 1], tokens.offsets[places, 0], "right")
            owners[places] = count + units.clip(max=len(unit_bounds) - 1)
            count += len(unit_bounds)
        return cls(tokens, owners, slice(first, first + count), spans, origin)

    def remaining(self, keep: np.ndarray) -> Document:
        """Return this window's document, with the units deleted for which `keep` [units] is false.

        Text past the model's length limit is left out too. A segment with no units, such as a fixed text,
        loses nothing else.
        """
        segments = []
        first = 0
        for segment, (string, pieces) in enumerate(self._read_strings):
            count = len(self.spans.get(segment, ()))
            kept_text = pieces.join(np.flatnonzero(keep[first : first + count])).rstrip()
            if kept_text:  # the white space around the whole text is no unit's, and stays
                leading = "" if kept_text[0].isspace() else string[: len(string) - len(string.lstrip())]
                kept_text = leading + kept_text + string[len(string.rstrip()) :]
            segments.append(kept_text if count else string)
            first += count
        return self.tokens.document.with_segments(segments)

    @cached_property
    def _read_strings(self) -> list[tuple[str, Pieces]]:
        """For each segment: the part of its string that the model reads, and that part's units as `Pieces`.

        The `Pieces` can rebuild the string with some units deleted. They are empty if the segment is not
        explained.
        """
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
        """Group a tokenised document into this cutter's unit, such as words or sentences.

        `spans` gives the units' starts and ends, by segment. If it is None, they are found in the text. Units
        past the model's length limit are left out, unless the text is read in windows.
        """
        document = tokens.document
        if spans is None:
            explained = np.unique(tokens.segment[~tokens.special]).tolist()
            spans = {segment: unit_spans(document, segment, self.unit) for segment in explained}
        windows = self._windows(tokens, spans)
        places = [
            (segment, window.origin + start, window.origin + end)
            for window in windows
            for segment, window_spans in window.spans.items()
            for start, end in window_spans.tolist()
        ]
        table = np.array(places, dtype=np.int64).reshape(-1, 3)
        units = Units(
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
        return replace(units, special=units.in_focus, fixed=units.in_focus)

    def _windows(self, whole: Features, spans: Spans) -> list[UnitWindow]:
        """Return the windows in which the model reads a text, each with the units that it holds.

        `whole` is the tokenised document, and `spans` has its units' starts and ends, by segment. A unit is
        clipped to the characters that the model reads, and a window with no unit is left out.
        """
        windows: list[UnitWindow] = []
        for tokens, window_spans, origin in self._model_inputs(whole, spans):
            read = {
                segment: self._as_read(tokens, segment, bounds) for segment, bounds in window_spans.items()
            }
            if read := {segment: bounds for segment, bounds in read.items() if len(bounds)}:
                first = windows[-1].units.stop if windows else 0
                windows.append(UnitWindow.of(tokens, read, first, origin))
        return windows

    def _model_inputs(self, whole: Features, spans: Spans) -> Iterator[tuple[Features, Spans, int]]:
        """Yield for each window its tokens, its units' spans within it, and its start offset in the text.

        The `whole` tokenised document is the only window, unless it is too long for the model and `pooling`
        is set. Then its one explained segment is split into windows of whole units.
        """
        if not (self.pooling and whole.truncated):
            yield whole, spans, 0
            return
        if len(spans) > 1:
            raise InputError(
                f"Text {whole.document.instance} is a pair that is too long, and `windows` can cut only one "
                "text. Keep the other whole with `fixed`."
            )
        ((segment, all_spans),) = spans.items()
        for tokens, window_spans in fill_windows(whole.document, segment, all_spans, self.tokenize):
            origin = int(window_spans[0, 0])
            yield tokens, {segment: window_spans - origin}, origin

    def _as_read(self, tokens: Features, segment: int, spans: np.ndarray) -> np.ndarray:
        """Return a segment's unit spans [units, 2], clipped to the characters that the model reads.

        A unit that crosses the length limit is shortened, and those past it are dropped. For words, `spans`
        is ignored and found anew, so that words which share a token become one unit.
        """
        if self.unit == "word":
            offsets = tokens.offsets[tokens.places_in(segment)].tolist()
            words = word_spans(tokens.document.segments[segment], offsets)
            spans = np.array(words, dtype=np.int64).reshape(-1, 2)
        spans = spans.clip(*tokens.read_span(segment))
        return spans[spans[:, 1] > spans[:, 0]]


@dataclass(frozen=True, eq=False, kw_only=True)
class Units(Features):
    """Units that are larger than tokens. Their ids count them from 0. Only those of a focus are special."""

    cutter: Cutter
    unit_windows: tuple[UnitWindow, ...]

    @property
    def windows(self) -> Sequence[Window]:
        return self.unit_windows

    def render(self, keep: np.ndarray, filler: int, mask_special: bool = False) -> Rendering:
        """Return the model inputs for masks [rows, units], and a function from their outputs to the rows.

        A window gets one input for each distinct mask over its own units, so rows that agree there share an
        input. `mask_special` has no effect, since no unit is a boundary token.
        """
        masks = DistinctMasks([keep[:, window.units] for window in self.windows], filler == DELETED)
        inputs = (
            model_input
            for window, distinct in zip(self.unit_windows, masks.by_window, strict=True)
            for start in range(0, len(distinct), _MASKS_AT_ONCE)
            for model_input in self._inputs(window, distinct[start : start + _MASKS_AT_ONCE], filler)
        )

        def by_mask(outputs: np.ndarray) -> np.ndarray:
            """Turn the outputs of all windows' inputs into one output for each mask, by pooling windows."""
            by_window = outputs[masks.needed]  # [windows, masks, entries]
            pooling = self.cutter.pooling
            return pooling.pool(by_window, masks.counted) if pooling else by_window[0]  # the only window

        return Rendering(inputs, masks.count, by_mask)

    def _inputs(self, window: UnitWindow, keep: np.ndarray, filler: int) -> Iterable[ModelInput]:
        """Return one window's model input for each of the masks `keep` [rows, units].

        Usually the hidden units' tokens are replaced or dropped. But where a sentence or a larger unit is
        deleted, the remaining text is tokenised anew, as the user's own call would do. A backend that takes
        strings (whose tokens are `Words`) does not need that, since it gets the remaining string anyway.
        Around a focus the ids are kept, as it must keep its own.
        """
        deletes_large_units = filler == DELETED and self.cutter.unit in LARGE and not self.document.focus
        if not deletes_large_units or isinstance(window.tokens, Words):
            return window.tokens.render(window.token_masks(keep), filler).inputs
        shortened = [window.remaining(row) for row in keep if not row.all()]
        tokenized = iter(self.cutter.tokenize(shortened) if shortened else ())
        return [(window.tokens if row.all() else next(tokenized)).whole_inputs()[0] for row in keep]

    def with_tokens(self, tokens: Features) -> Features:
        """Return the same units over other tokens. Any added tokens, such as an answer's, are in no unit."""
        (window,) = self.unit_windows
        owners = np.pad(window.owners, (0, len(tokens) - len(window.owners)), constant_values=-1)
        window = replace(window, tokens=tokens, owners=owners)
        return replace(self, document=tokens.document, unit_windows=(window,))

    def window_weights(self, outputs_of: Callable[[list[Features]], np.ndarray]) -> np.ndarray:
        """Return the weight of each window in the text's pooled output.

        Under `mean` pooling, or with none, the weights are equal. Under `max`, the weight goes to the window
        with the largest output for the target; if there is a foil, half goes to the foil's such window.
        `outputs_of` runs the windows through the model.
        """
        pooling = self.cutter.pooling
        if pooling is None or pooling.rule == "mean":
            return np.full(len(self.windows), 1 / len(self.windows))
        classes = [self.target] if self.foil is None else [self.target, self.foil]
        return pooling.deciding_shares(outputs_of([window.tokens for window in self.windows]), classes)

    def shuffled(self, rng: np.random.Generator) -> Features:
        """Return the text with the units of each segment in random order."""
        by_segment = []
        for segment in np.unique(self.segment):
            places = np.flatnonzero(self.segment == segment)
            by_segment.append(places[permutation(len(places), np.flatnonzero(self.special[places]), rng)])
        return self.reordered(np.concatenate(by_segment))

    def reordered(self, order: np.ndarray) -> Features:
        """Return the features of a new text, made of these units in the given `order` of their indices.

        The units' strings are joined and tokenised anew. Their bounds are carried over and not detected
        again, so each stays one unit whatever its new neighbours are.
        """
        between = " " if self.cutter.unit in ("word", "sentence") else BLANK_LINE
        # Start with a space if the tokenizer would otherwise give the first word different tokens.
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
        if self.document.focus:
            document = document.with_focus(self._moved_focus(self.document.focus, order, spans))
        moved = self.cutter.units_of(self.cutter.tokenize([document])[0], spans)
        return replace(moved, unread=moved.unread + self.unread)

    def _moved_focus(self, focus: Focus, order: np.ndarray, spans: Spans) -> Focus:
        """Return the focus in a text whose units have this `order`, and these new `spans`.

        A focus that reaches over two units, which have been parted, is cut down to the first.
        """
        if focus.segment not in spans:
            return focus
        old = self.offsets[order[self.segment[order] == focus.segment]]
        new = spans[focus.segment]
        holding = np.flatnonzero((old[:, 0] < focus.end) & (old[:, 1] > focus.start))
        first = last = holding[old[holding, 0].argmin()]
        while last + 1 in holding and old[last + 1, 0] > old[last, 0]:
            last += 1
        start = new[first, 0] + max(0, focus.start - old[first, 0])
        end = new[last, 1] - max(0, old[last, 1] - focus.end)
        return replace(focus, start=int(start), end=int(end))

    def _spells_first_word_otherwise(self) -> bool:
        """Return whether the tokenizer gives a word other tokens at a text's start than after a space.

        GPT-2's does, for example. It is tested by tokenising "a a" and comparing the first two tokens.
        """
        (twice,) = self.cutter.tokenize([self.document.with_segments(["a a"] * len(self.document.texts))])
        return len({twice.tokens[place] for place in np.flatnonzero(~twice.special)[:2]}) > 1
