"""A document as a network's tokens. It is tokenised once, and masks then change its ids."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tokentilt.core.errors import InputError
from tokentilt.features.base import DELETED, Features, ModelInput, Rendering, TokenRow, Window
from tokentilt.features.shuffling import shuffle_tokens

_ARRAYS = ("ids", "type_ids", "segment", "special", "fixed", "offsets")


@dataclass(frozen=True, eq=False, kw_only=True)
class Tokens(Features):
    """The smallest units that a backend reads."""

    type_ids: np.ndarray

    def render(self, keep: np.ndarray, filler: int, mask_special: bool = False) -> Rendering:
        staying = self.fixed if mask_special else self.special
        return Rendering(self._inputs(keep | staying, filler), len(keep))

    def _inputs(self, keep: np.ndarray, filler: int) -> Iterator[ModelInput]:
        """Yield the ids for each mask, with the hidden ones replaced or taken out."""
        if filler == DELETED:
            return (TokenRow(self.ids[kept], self.type_ids[kept]) for kept in keep)
        return (TokenRow(ids, self.type_ids) for ids in np.where(keep, self.ids, filler))

    @property
    def windows(self) -> Sequence[Window]:
        return [Window(self, np.arange(len(self)), slice(0, len(self)))]

    def shuffled(self, rng: np.random.Generator) -> Features:
        return shuffle_tokens(self, rng)

    def with_tokens(self, tokens: Features) -> Features:
        return tokens

    def with_fixed_parts(self) -> Self:
        """Return a copy in which the tokens of the document's fixed texts are fixed."""
        segments = [segment for segment, part in enumerate(self.document.texts) if part.fixed]
        if not segments:
            return self
        own = np.isin(self.segment, segments) & ~self.special
        return replace(self, special=self.special | own, fixed=self.fixed | own)

    def take(self, places: np.ndarray) -> Self:
        """Return a copy with the tokens at these places, given as indices or as a mask."""
        places = np.arange(len(self))[places]
        arrays = {name: getattr(self, name)[places] for name in _ARRAYS}
        return replace(self, tokens=[self.tokens[place] for place in places], **arrays)

    def with_fixed_tail(self, ids: Sequence[int], type_id: int, tokens: list[str]) -> Self:
        """Return a copy that ends in these tokens, which are no part of the text."""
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
        """Return at most `limit` tokens. Only the text loses any: of a pair, the longer one first."""
        if len(self) <= limit:
            return self
        room = limit - int(self.special.sum())
        members = [self.places_in(segment) for segment in (0, 1)]
        if room < sum(len(places) > 0 for places in members):
            raise InputError(
                f"Text {self.document.instance} has no room: its prompt, hypothesis or fixed text takes "
                f"{limit - room} of {limit} tokens. Shorten that, or raise `max_length`."
            )
        shorter, longer = sorted(members, key=len)
        share = min(len(shorter), room // 2)
        keep = self.special.copy()
        for places, count in ((shorter, share), (longer, room - share)):
            keep[places[:count] if side == "right" else places[len(places) - count :]] = True
        return replace(self.take(keep), unread=len(self) - int(keep.sum()))
