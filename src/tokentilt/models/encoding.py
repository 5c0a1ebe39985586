"""Tokenising once, with character offsets. Structure is known by position, never by spelling."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError, first_line
from tokentilt.features.base import Features
from tokentilt.features.tokens import Tokens
from tokentilt.models.architectures import architecture
from tokentilt.models.offsets import find_offsets

_ROLES = ("cls", "sep", "bos", "eos", "pad", "mask", "unk")
_LIMIT_NAMES = ("max_seq_len", "max_sequence_length", "seq_length")  # in configs with no table of positions
_LETTER = re.compile(r"[^\W_]")  # or digit
_SIGN = re.compile(r"\S")
_UNSTATED_LIMIT = 8192  # attention over many more tokens would not fit a usual machine's memory


class Encoder:
    """Gives a tokenizer's own ids, cut to the model's limit. Only `markers` in a text are read otherwise.

    Markers are the tokens that give an input its structure, such as `[SEP]`: within a text they are
    plain characters. The tokenizer is the caller's, and is left as it was.
    """

    def __init__(
        self,
        tokenizer: Any,
        config: Any,
        max_length: int | None = None,
        first_texts: Sequence[Document] = (),
        more_markers: Iterable[str] = (),
    ) -> None:
        if not hasattr(tokenizer, "convert_ids_to_tokens"):
            raise InputError(
                f"A {type(tokenizer).__name__} is no tokenizer of transformers'. Pass the model's."
            )
        self.tokenizer = tokenizer
        self.max_length = _limit(tokenizer, config, max_length)
        self.side = tokenizer.truncation_side
        self.uses_type_ids = (
            "token_type_ids" in tokenizer.model_input_names and architecture(config).takes_type_ids
        )
        self.role_ids = {role: getattr(tokenizer, f"{role}_token_id", None) for role in _ROLES}
        named = {str(token) for role in _ROLES if (token := getattr(tokenizer, f"{role}_token", None))}
        self._markers = named | set(more_markers)
        self._marker = _any_of(self._markers)
        self._own_special = _any_of(special_tokens(tokenizer) - self._markers)
        self._backend = getattr(tokenizer, "backend_tokenizer", None)
        if self._backend is not None and not all(map(self._backend_agrees, first_texts)):
            self._backend = None  # the tokenizer's class does more than its backend, so it is called itself

    def filler(self, name: str) -> int:
        """The id of the mask, pad or unk token, or of the nearest stand-in where there is none."""
        for role in (name, "pad", "unk", "eos", "mask"):
            if (token_id := self.role_ids[role]) is not None:
                return int(token_id)
        raise InputError(
            "The tokenizer has no mask, pad, unknown or end token to hide words with. "
            "Add one, or use `filler: delete` and `baseline: zero`."
        )

    def spelling(self, token_id: int) -> str:
        return str(self.tokenizer.convert_ids_to_tokens(token_id))

    def can_read(self, tokens: Features) -> bool:
        """Return whether no explained text has most of its letters in unknown tokens.

        Letters are counted, since one unknown token may stand for many. Of a text without any, all signs are.
        """
        is_unknown = (tokens.ids == self.role_ids["unk"]) & ~tokens.special
        for segment in set(tokens.segment[is_unknown].tolist()):
            string = tokens.document.segments[segment]
            read = string[slice(*tokens.read_span(segment))]
            spans = tokens.offsets[is_unknown & (tokens.segment == segment)]
            unknown = "".join(string[start:end] for start, end in np.unique(spans, axis=0))
            counts = _LETTER if _LETTER.search(read) else _SIGN
            if 2 * len(counts.findall(unknown)) > len(counts.findall(read)):
                return False
        return True

    def ordinary_ids(self) -> np.ndarray:
        return np.delete(np.arange(len(self.tokenizer)), self.tokenizer.all_special_ids)

    def markers_in(self, text: Document) -> list[str]:
        return [marker for segment in text.segments for marker in self._marker.findall(segment)]

    def encode(self, texts: Sequence[Document], cuts_fixed: bool = True, reserved: int = 0) -> list[Tokens]:
        """Return each text's tokens, cut so that `reserved` tokens of the model's limit stay free.

        With `cuts_fixed`, a pair is cut as its tokenizer cuts it, so a long fixed text loses tokens too.
        """
        encoded = []
        for text, tokens in zip(texts, self.read(texts), strict=True):
            if self.markers_in(text):
                if not any(map(self._own_special.search, text.segments)):
                    tokens = self.read([text], split_special=True)[0]
                tokens = self.spell_out_markers(tokens)
            if not cuts_fixed:
                tokens = tokens.with_fixed_parts()
            encoded.append(tokens.cut(self.max_length - reserved, self.side).with_fixed_parts())
        return encoded

    def read(
        self, texts: Sequence[Document], boundaries: bool = True, split_special: bool = False
    ) -> list[Tokens]:
        """Whole texts, as the tokenizer reads them."""
        try:
            with self._lent(split_special):
                if self._backend is None:
                    return [self._read_by_call(text, boundaries, split_special) for text in texts]
                inputs = [text.segments if len(text.segments) == 2 else text.segments[0] for text in texts]
                encodings = self._backend.encode_batch(inputs, add_special_tokens=boundaries)
        except Exception as error:  # tokenizers raises bare Exceptions
            raise InputError(
                f"The tokenizer cannot read these texts ({first_line(error)}). Pass the model's own."
            ) from error
        return [
            _tokens(text, found.ids, found.type_ids, found.sequence_ids, found.offsets, found.tokens)
            for text, found in zip(texts, encodings, strict=True)
        ]

    @contextmanager
    def _lent(self, split_special: bool = False) -> Iterator[None]:
        """A backend remembers how it last padded and cut. Set that aside, and put it back."""
        backend = getattr(self.tokenizer, "backend_tokenizer", None)
        if backend is None:
            yield
            return
        truncation, padding, splits = backend.truncation, backend.padding, backend.encode_special_tokens
        try:
            backend.no_truncation()
            backend.no_padding()
            backend.encode_special_tokens = split_special or bool(self.tokenizer.split_special_tokens)
            yield
        finally:
            backend.encode_special_tokens = splits
            if truncation:
                backend.enable_truncation(**truncation)
            if padding:
                backend.enable_padding(**padding)

    def _backend_agrees(self, text: Document) -> bool:
        ids = self.read([text])[0].ids.tolist()
        with self._lent():
            try:
                return bool(self.tokenizer(*text.segments, verbose=False)["input_ids"] == ids)
            except (ValueError, TypeError):  # it wants more than text, as the model then will
                return True

    def _read_by_call(self, text: Document, boundaries: bool, split_special: bool) -> Tokens:
        """For a tokenizer that gives no offsets."""
        options = {"verbose": False} | ({"split_special_tokens": True} if split_special else {})
        found = self.tokenizer(
            *text.segments,
            add_special_tokens=boundaries,
            return_special_tokens_mask=True,
            return_token_type_ids=True,
            **options,
        )
        spellings = self.tokenizer.convert_ids_to_tokens(found["input_ids"])
        places = np.flatnonzero(np.array(found["special_tokens_mask"]) == 0)
        in_first = len(self.tokenizer(text.segments[0], add_special_tokens=False, **options)["input_ids"])
        sequence, offsets = np.full(len(spellings), None), np.zeros((len(spellings), 2))
        for segment, (string, own) in enumerate(
            zip(text.segments, np.split(places, [in_first]), strict=False)
        ):
            sequence[own] = segment
            offsets[own] = find_offsets(string, [spellings[place] for place in own])
        type_ids = found["token_type_ids"] if self.uses_type_ids else [0] * len(spellings)
        return _tokens(text, found["input_ids"], type_ids, sequence, offsets, spellings)

    def spell_out_markers(self, text: Tokens) -> Tokens:
        """Replace each marker that was read within the text by the tokens of its characters."""
        marker_ids = self.tokenizer.convert_tokens_to_ids(sorted(self._markers))
        places, pieces = [], []  # for each new token: the old one's place, and its id, offsets and spelling
        for place, token_id in enumerate(text.ids):
            own = [(token_id, text.offsets[place], text.tokens[place])]
            if token_id in marker_ids and not text.special[place]:
                start, end = text.offsets[place]
                surface = text.document.segments[text.segment[place]][start:end]
                if surface.strip() in self._markers:  # and not a word that the vocabulary lacks
                    own = self._spelled(surface, start, marker_ids)
            places += [place] * len(own)
            pieces += own
        ids, offsets, spellings = zip(*pieces, strict=True)
        spread = text.take(np.array(places))
        return replace(spread, ids=np.array(ids), offsets=np.array(offsets), tokens=list(spellings))

    def _spelled(self, string: str, start: int, marker_ids: list[int]) -> list[Any]:
        plain = self.read([Document.of(string)], boundaries=False, split_special=True)[0]
        known = plain.ids[plain.ids != self.role_ids["unk"]]
        if (
            len(string) > 1 and np.isin(known, marker_ids).any()
        ):  # it is an ordinary piece of the vocabulary too
            return self._spelled(string[:1], start, marker_ids) + self._spelled(
                string[1:], start + 1, marker_ids
            )
        return list(zip(plain.ids, plain.offsets + start, plain.tokens, strict=True))


def special_tokens(tokenizer: Any) -> set[str]:
    added = getattr(tokenizer, "added_tokens_decoder", {}).values()
    return {*map(str, tokenizer.all_special_tokens), *(token.content for token in added if token.special)}


def _any_of(strings: set[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(strings - {""}))) or "(?!)")


def _tokens(
    text: Document, ids: Any, type_ids: Any, sequence_ids: Any, offsets: Any, spellings: list[str]
) -> Tokens:
    sequence = np.array([-1 if index is None else index for index in sequence_ids], dtype=np.int64)
    return Tokens(
        document=text,
        ids=np.array(ids, dtype=np.int64),
        type_ids=np.array(type_ids, dtype=np.int64),
        segment=np.maximum.accumulate(sequence.clip(0)),
        special=sequence < 0,
        fixed=np.zeros(len(sequence), dtype=bool),
        offsets=np.array(offsets, dtype=np.int64).reshape(-1, 2),
        tokens=spellings,
    )


def _limit(tokenizer: Any, config: Any, asked: int | None) -> int:
    config = config.get_text_config() if hasattr(config, "text_config") else config
    positions = getattr(config, "max_position_embeddings", None)
    if not isinstance(positions, int) or positions <= 0:  # no table of positions: any length can be asked for
        limits = [tokenizer.model_max_length, *(getattr(config, name, None) for name in _LIMIT_NAMES)]
        stated = [
            limit for limit in limits if limit and 0 < limit < 1e20
        ]  # transformers writes 1e30 for none
        return asked or int(min(stated, default=_UNSTATED_LIMIT))
    if architecture(config).positions_follow_pad_id:
        positions -= (config.pad_token_id or 0) + 1
    stated = [limit for limit in (tokenizer.model_max_length, asked) if limit and limit > 0]
    return int(min([positions, *stated]))
