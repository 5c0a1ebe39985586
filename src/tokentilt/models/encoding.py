"""Tokenising once, with character offsets. Structure is known by position, never by spelling."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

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
_NO_LIMIT_FROM = 1e20  # transformers writes 1e30 where a tokenizer has no limit


class _Token(NamedTuple):
    id: int
    offsets: np.ndarray  # its start and end
    spelling: str


class Encoder:
    """It cuts texts into a tokenizer's own ids, up to the model's limit.

    Only markers are read otherwise. Those are the tokens that give an input its structure, such as `[SEP]`:
    within a text they are plain characters. The tokenizer is the caller's, and is left as it was.
    """

    def __init__(
        self,
        tokenizer: Any,
        config: Any,
        max_length: int | None = None,
        first_texts: Sequence[Document] = (),
        more_markers: Iterable[str] = (),
    ) -> None:
        """Wrap a tokenizer: find the model's length limit, its special tokens and the fastest way to encode.

        Markers are the special tokens that give an input its structure, such as `[SEP]`, plus `more_markers`.
        Within a user's text they are read as plain characters. The inner Rust tokenizer is called directly if
        it gives the same ids as `tokenizer` on `first_texts`.
        """
        if not hasattr(tokenizer, "convert_ids_to_tokens"):
            raise InputError(
                f"A {type(tokenizer).__name__} is no tokenizer of transformers'. Pass the model's."
            )
        self.tokenizer = tokenizer
        self.max_length = _length_limit(tokenizer, config, max_length)
        self.side = tokenizer.truncation_side
        self.uses_type_ids = (
            "token_type_ids" in tokenizer.model_input_names and architecture(config).takes_type_ids
        )
        self.role_ids = {role: getattr(tokenizer, f"{role}_token_id", None) for role in _ROLES}
        role_tokens = [getattr(tokenizer, f"{role}_token", None) for role in _ROLES]
        self._markers = {str(token) for token in role_tokens if token} | set(more_markers)
        self._marker_pattern = _any_of(self._markers)
        self._other_special_pattern = _any_of(special_tokens(tokenizer) - self._markers)
        self._fast_tokenizer = getattr(tokenizer, "backend_tokenizer", None)
        if self._fast_tokenizer is not None and not all(map(self._fast_tokenizer_agrees, first_texts)):
            self._fast_tokenizer = None  # the Python class changes the ids, so it must be called

    def filler(self, name: str) -> int:
        """Return the id of the token `name` ("mask", "pad" or "unk"), or of a substitute if it is missing."""
        for role in (name, "pad", "unk", "eos", "mask"):
            if (token_id := self.role_ids[role]) is not None:
                return int(token_id)
        raise InputError(
            "The tokenizer has no mask, pad, unknown or end token to hide words with. "
            "Add one, or use `filler: delete` and `baseline: zero`."
        )

    def spelling(self, token_id: int) -> str:
        """Return a token as the vocabulary spells it."""
        return str(self.tokenizer.convert_ids_to_tokens(token_id))

    def can_read(self, tokens: Features) -> bool:
        """Return False if more than half of the letters and digits of some text are in unknown tokens.

        Characters are counted, since one unknown token may stand for many. In a text with no letter or digit,
        all characters but white space are counted. Prompts and truncated parts are ignored.
        """
        is_unknown = (tokens.ids == self.role_ids["unk"]) & ~tokens.special
        for segment in set(tokens.segment[is_unknown].tolist()):
            string = tokens.document.segments[segment]
            read = string[slice(*tokens.read_span(segment))]
            spans = tokens.offsets[is_unknown & (tokens.segment == segment)]
            unknown = "".join(string[start:end] for start, end in np.unique(spans, axis=0))
            countable = _LETTER if _LETTER.search(read) else _SIGN
            if 2 * len(countable.findall(unknown)) > len(countable.findall(read)):
                return False
        return True

    def can_spell(self, string: str) -> bool:
        """Return whether at least half of a string's letters are in known tokens. True if it has none."""
        if self.role_ids["unk"] is None or not _LETTER.search(string):
            return True
        return self.can_read(self.read([Document.of(string)], boundaries=False)[0])

    def check_spelling(self, option: str, strings: Iterable[str]) -> None:
        """Refuse a prompt, a hypothesis or a class's name that is mostly unknown tokens."""
        for string in strings:
            if not self.can_spell(string):
                raise InputError(
                    f"The model cannot read {string!r:.60} in `{option}`: most of its letters are unknown to "
                    "its tokenizer. Write it in a language that the model knows, or choose another model."
                )

    def ordinary_ids(self) -> np.ndarray:
        """Return the ids of all the vocabulary's tokens that are not special."""
        return np.delete(np.arange(len(self.tokenizer)), self.tokenizer.all_special_ids)

    def markers_in(self, document: Document) -> list[str]:
        """Return each structural special token, such as `[SEP]`, that is written in a document's texts."""
        return [marker for segment in document.segments for marker in self._marker_pattern.findall(segment)]

    def encode(
        self, documents: Sequence[Document], cuts_fixed: bool = True, reserved: int = 0
    ) -> list[Tokens]:
        """Return each document's tokens, truncated so that `reserved` tokens of the length limit stay free.

        A token such as `[SEP]` that is written within a text is read as plain characters. A pair may have a
        fixed text, which is not explained. With `cuts_fixed`, that text can be truncated too, as the
        tokenizer would do. Otherwise it is kept whole.
        """
        encoded = []
        for document, tokens in zip(documents, self.read(documents), strict=True):
            if self.markers_in(document):
                # `split_special` reads all special tokens as text, so use it only if the text has none that
                # must stay special.
                has_other_special = any(map(self._other_special_pattern.search, document.segments))
                if not has_other_special:
                    (tokens,) = self.read([document], split_special=True)
                tokens = self.spell_out_markers(tokens)
            if not cuts_fixed:
                tokens = tokens.with_fixed_parts()
            encoded.append(tokens.cut(self.max_length - reserved, self.side).with_fixed_parts())
        return encoded

    def read(
        self, documents: Sequence[Document], boundaries: bool = True, split_special: bool = False
    ) -> list[Tokens]:
        """Tokenise each document, with no truncation or padding.

        `boundaries` adds tokens such as `[CLS]`. With `split_special`, special tokens are read as plain text.
        """
        try:
            with self._without_padding_or_truncation(split_special):
                if self._fast_tokenizer is None:
                    return [self._read_by_call(document, boundaries, split_special) for document in documents]
                inputs = [one.segments if len(one.segments) == 2 else one.segments[0] for one in documents]
                encodings = self._fast_tokenizer.encode_batch(inputs, add_special_tokens=boundaries)
        except Exception as error:  # tokenizers raises bare Exceptions
            raise InputError(
                f"The tokenizer cannot read these texts ({first_line(error)}). Pass the model's own."
            ) from error
        return [
            _make_tokens(document, found.ids, found.type_ids, found.sequence_ids, found.offsets, found.tokens)
            for document, found in zip(documents, encodings, strict=True)
        ]

    @contextmanager
    def _without_padding_or_truncation(self, split_special: bool = False) -> Iterator[None]:
        """Within this block, turn off a fast tokenizer's stored padding and truncation settings.

        With `split_special`, it also reads special tokens as plain text. All settings are restored
        afterwards.
        """
        fast = getattr(self.tokenizer, "backend_tokenizer", None)
        if fast is None:
            yield
            return
        truncation = fast.truncation
        padding = fast.padding
        splits_special = fast.encode_special_tokens
        try:
            fast.no_truncation()
            fast.no_padding()
            fast.encode_special_tokens = split_special or bool(self.tokenizer.split_special_tokens)
            yield
        finally:
            fast.encode_special_tokens = splits_special
            if truncation:
                fast.enable_truncation(**truncation)
            if padding:
                fast.enable_padding(**padding)

    def _fast_tokenizer_agrees(self, document: Document) -> bool:
        """Return whether the inner fast tokenizer gives the same ids as a call of the tokenizer itself."""
        ids = self.read([document])[0].ids.tolist()
        with self._without_padding_or_truncation():
            try:
                return bool(self.tokenizer(*document.segments, verbose=False)["input_ids"] == ids)
            # The tokenizer needs more than text. So will the model, which reports that later.
            except (ValueError, TypeError):
                return True

    def _read_by_call(self, document: Document, boundaries: bool, split_special: bool) -> Tokens:
        """Tokenise one document by calling the tokenizer itself, where its fast backend cannot be used.

        The character offsets are then found by matching each token's spelling against the text. `boundaries`
        adds tokens such as `[CLS]`. With `split_special`, special tokens are read as plain text.
        """
        options = {"verbose": False}
        if split_special:
            options["split_special_tokens"] = True
        found = self.tokenizer(
            *document.segments,
            add_special_tokens=boundaries,
            return_special_tokens_mask=True,
            return_token_type_ids=True,
            **options,
        )
        spellings = self.tokenizer.convert_ids_to_tokens(found["input_ids"])
        text_places = np.flatnonzero(np.array(found["special_tokens_mask"]) == 0)
        # Tokenise the first text alone, to find where the second text of a pair starts.
        first_text = self.tokenizer(document.segments[0], add_special_tokens=False, **options)
        places_by_segment = np.split(text_places, [len(first_text["input_ids"])])
        segment_ids = np.full(len(spellings), None)
        offsets = np.zeros((len(spellings), 2))
        for segment, (string, places) in enumerate(zip(document.segments, places_by_segment, strict=False)):
            segment_ids[places] = segment
            offsets[places] = find_offsets(string, [spellings[place] for place in places])
        type_ids = found["token_type_ids"] if self.uses_type_ids else [0] * len(spellings)
        return _make_tokens(document, found["input_ids"], type_ids, segment_ids, offsets, spellings)

    def spell_out_markers(self, text: Tokens) -> Tokens:
        """Return the tokens, with each one such as `[SEP]` that the user's text contains read as plain text.

        It is replaced by ordinary tokens that spell its characters. Tokens flagged as `special` are left
        alone.
        """
        marker_ids = self.tokenizer.convert_tokens_to_ids(sorted(self._markers))
        new_tokens: list[_Token] = []
        old_places = []  # for each new token, the index of the token that it comes from
        for place, token_id in enumerate(text.ids):
            replacement = [_Token(token_id, text.offsets[place], text.tokens[place])]
            if token_id in marker_ids and not text.special[place]:
                start, end = text.offsets[place]
                characters = text.document.segments[text.segment[place]][start:end]
                # An unknown word has the id of `[UNK]` too, and must stay.
                if characters.strip() in self._markers:
                    replacement = self._as_plain_text(characters, start, marker_ids)
            new_tokens += replacement
            old_places += [place] * len(replacement)
        ids, offsets, spellings = zip(*new_tokens, strict=True)
        repeated = text.take(np.array(old_places))
        return replace(repeated, ids=np.array(ids), offsets=np.array(offsets), tokens=list(spellings))

    def _as_plain_text(self, string: str, start: int, marker_ids: list[int]) -> list[_Token]:
        """Return ordinary tokens that spell a `string` such as "[SEP]", with none of the `marker_ids`.

        `start` is the string's offset in its text, and is added to the tokens' offsets.
        """
        (plain,) = self.read([Document.of(string)], boundaries=False, split_special=True)
        known_ids = plain.ids[plain.ids != self.role_ids["unk"]]
        if len(string) > 1 and np.isin(known_ids, marker_ids).any():
            # The tokenizer still gave the special token's id, so split off the first character and retry.
            first = self._as_plain_text(string[:1], start, marker_ids)
            return first + self._as_plain_text(string[1:], start + 1, marker_ids)
        return [_Token(*token) for token in zip(plain.ids, plain.offsets + start, plain.tokens, strict=True)]


def special_tokens(tokenizer: Any) -> set[str]:
    """Return the spellings of all of a tokenizer's special tokens, added ones included."""
    added = getattr(tokenizer, "added_tokens_decoder", {}).values()
    return {*map(str, tokenizer.all_special_tokens), *(token.content for token in added if token.special)}


def _any_of(strings: set[str]) -> re.Pattern[str]:
    """Return a pattern that matches any of the strings. With no strings, it matches nothing."""
    return re.compile("|".join(map(re.escape, sorted(strings - {""}))) or "(?!)")


def _make_tokens(
    document: Document, ids: Any, type_ids: Any, segment_ids: Any, offsets: Any, spellings: list[str]
) -> Tokens:
    """Build `Tokens` from the lists that a tokenizer returns for one document.

    `segment_ids` says which text of a pair each token is in. It is None for an added token such as `[SEP]`,
    which is marked as special and assigned to the text before it.
    """
    segments = np.array([-1 if index is None else index for index in segment_ids], dtype=np.int64)
    return Tokens(
        document=document,
        ids=np.array(ids, dtype=np.int64),
        type_ids=np.array(type_ids, dtype=np.int64),
        segment=np.maximum.accumulate(segments.clip(0)),
        special=segments < 0,
        fixed=np.zeros(len(segments), dtype=bool),
        offsets=np.array(offsets, dtype=np.int64).reshape(-1, 2),
        tokens=spellings,
    )


def _length_limit(tokenizer: Any, config: Any, asked: int | None) -> int:
    """Return the most tokens that an input may have. `asked` is the user's `max_length`, or None.

    With `max_position_embeddings`, it is `asked` or else the tokenizer's limit, up to that. Without, it is
    `asked`, or else the least limit that the tokenizer or the config states, or else a default.
    """
    if hasattr(config, "text_config"):
        config = config.get_text_config()
    positions = getattr(config, "max_position_embeddings", None)
    if not isinstance(positions, int) or positions <= 0:  # no table of positions: any length can be asked for
        limits = [tokenizer.model_max_length, *(getattr(config, name, None) for name in _LIMIT_NAMES)]
        stated = [limit for limit in limits if limit and 0 < limit < _NO_LIMIT_FROM]
        return asked or int(min(stated, default=_UNSTATED_LIMIT))
    if architecture(config).positions_follow_pad_id:  # as in RoBERTa, whose positions start after the pad id
        positions -= (config.pad_token_id or 0) + 1
    limit = asked or tokenizer.model_max_length
    return int(min(positions, limit) if limit and limit > 0 else positions)
