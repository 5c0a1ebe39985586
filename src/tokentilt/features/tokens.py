"""A document as a network's tokens. It is tokenised once, and masks then change its ids."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.features.base import DELETED, Features, ModelInput, Rendering, TokenRow, Window
from tokentilt.features.shuffling import shuffle_tokens

_ARRAYS = ("ids", "type_ids", "segment", "special", "fixed", "offsets")


@dataclass(frozen=True, eq=False, kw_only=True)
class Tokens(Features):
    """The smallest units that a backend reads."""

    type_ids: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Tokens"], document: Document) -> Self:
        """Return the tokens of several inputs in one row, as the features of `document`."""
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(one, name) for one in parts]) for name in _ARRAYS
        }
        spellings = [token for one in parts for token in one.tokens]
        return cls(document=document, tokens=spellings, unread=sum(one.unread for one in parts), **arrays)

    def render(self, keep: np.ndarray, filler: int, mask_special: bool = False) -> Rendering:
        """Return a model input for each mask [rows, tokens], in which `filler` hides the false tokens.

        Fixed tokens always stay. Boundary tokens stay too, unless `mask_special` is set.
        """
        staying = self.fixed if mask_special else self.special
        return Rendering(self._inputs(keep | staying, filler), len(keep))

    def _inputs(self, keep: np.ndarray, filler: int) -> Iterator[ModelInput]:
        """Yield the ids for each mask, with the hidden ones replaced or taken out."""
        if filler == DELETED:
            return (TokenRow(self.ids[kept], self.type_ids[kept]) for kept in keep)
        return (TokenRow(ids, self.type_ids) for ids in np.where(keep, self.ids, filler))

    @property
    def windows(self) -> Sequence[Window]:
        """A single window that holds all the tokens, each of which is its own unit."""
        return [Window(self, np.arange(len(self)), slice(0, len(self)))]

    def shuffled(self, rng: np.random.Generator) -> Features:
        order, document, offsets = shuffle_tokens(self, rng)
        return replace(self.take(order), document=document, offsets=offsets)

    def with_tokens(self, tokens: Features) -> Features:
        """Return the features of this text with an answer appended, which are `tokens` as given.

        Larger units must be mapped onto the new tokens. Here each unit is a token, so there is nothing to
        map.
        """
        return tokens

    def with_fixed_parts(self) -> Self:
        """Return a copy in which the tokens of each fixed text, such as a reranker's query, are marked.

        They become `fixed` and `special`, so they are never hidden and get no score.
        """
        segments = [segment for segment, part in enumerate(self.document.texts) if part.fixed]
        if not segments:
            return self
        in_fixed_text = np.isin(self.segment, segments) & ~self.special
        return replace(self, special=self.special | in_fixed_text, fixed=self.fixed | in_fixed_text)

    def take(self, places: np.ndarray) -> Self:
        """Return a copy with the tokens at these places, given as indices or as a mask."""
        places = np.arange(len(self))[places]
        arrays = {name: getattr(self, name)[places] for name in _ARRAYS}
        return replace(self, tokens=[self.tokens[place] for place in places], **arrays)

    def with_fixed_tail(self, ids: Sequence[int], type_id: int, tokens: list[str]) -> Self:
        """Return a copy with fixed tokens appended, such as an answer's, which are never hidden or scored.

        `ids` and `tokens` are their ids and spellings. All get the same `type_id`, and empty offsets.
        """
        count = len(tokens)
        return replace(
            self,
            ids=np.append(self.ids, np.array(ids, dtype=np.int64)),
            type_ids=np.append(self.type_ids, np.full(count, type_id)),
            segment=np.append(self.segment, np.full(count, self.segment[-1] if len(self) else 0)),
            special=np.append(self.special, np.ones(count, dtype=bool)),
            fixed=np.append(self.fixed, np.ones(count, dtype=bool)),
            offsets=np.concatenate([self.offsets, np.zeros((count, 2), dtype=np.int64)]),
            tokens=[*self.tokens, *tokens],
        )

    def cut(self, limit: int, side: str = "right") -> Self:
        """Return the features truncated to at most `limit` tokens, with the number dropped in `unread`.

        Boundary and fixed tokens all stay. Of a pair, the longer text loses tokens first. `side` is the end
        that is cut off: "right" or "left". It is an error if a text would keep no token.
        """
        if len(self) <= limit:
            return self
        room = limit - int(self.special.sum())
        places_by_text = [self.places_in(segment) for segment in (0, 1)]
        if room < sum(len(places) > 0 for places in places_by_text):
            raise InputError(
                f"Text {self.document.instance} has no room: its prompt, hypothesis or fixed text takes "
                f"{limit - room} of {limit} tokens. Shorten that, or raise `max_length`."
            )
        shorter, longer = sorted(places_by_text, key=len)
        room_for_shorter = min(len(shorter), room // 2)
        keep = self.special.copy()
        for places, count in ((shorter, room_for_shorter), (longer, room - room_for_shorter)):
            keep[places[:count] if side == "right" else places[len(places) - count :]] = True
        return replace(self.take(keep), unread=len(self) - int(keep.sum()))
