"""A text as a model sees it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError

Block = tuple[np.ndarray, np.ndarray]  # ids [rows, tokens], and the type ids that the rows share
_ARRAYS = ("ids", "type_ids", "segment", "special", "fixed", "offsets")


@dataclass(frozen=True, eq=False)
class Tokens:
    """One text as the model sees it. Every array has one entry for each token."""

    source: Document
    ids: np.ndarray
    type_ids: np.ndarray
    segment: np.ndarray  # 0 or 1; a boundary token belongs to the text before it
    special: np.ndarray  # true for all that is not the text: boundary tokens, and those that are `fixed`
    fixed: np.ndarray  # true for a prompt, a hypothesis or a fixed query, which not even `mask_special` hides
    offsets: np.ndarray  # start and end in the token's segment
    tokens: list[str]
    unread: int = 0  # how many tokens were cut off at the model's limit
    predicted: int = 0
    target: int = 0  # the class to explain
    foil: int | None = None  # where given, the log-odds of the target against this class are explained
    logits: np.ndarray = field(default_factory=lambda: np.empty(0))  # one for each class, once classified

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def size(self) -> int:
        """How many tokens a method may hide. It sets the number of samples, whatever the prompt's length."""
        return int((~self.fixed).sum())

    @property
    def truncated(self) -> bool:
        return self.unread > 0

    @property
    def token_count(self) -> int:
        """How many tokens the model gets, fixed ones included."""
        return len(self)

    @property
    def read(self) -> int:
        """How many of the text's own tokens the model gets."""
        return int((~self.special).sum())

    def read_span(self, segment: int) -> tuple[int, int]:
        """The stretch of a segment's characters that the model gets."""
        starts, ends = self.offsets.T
        own = (self.segment == segment) & (ends > starts)
        if not (self.truncated and own.any()):
            return 0, len(self.source.segments[segment])
        return int(starts[own].min()), int(ends[own].max())

    def fixing(self, segment: int | None) -> Self:
        """A copy in which this segment is not explained."""
        if segment is None:
            return self
        own = (self.segment == segment) & ~self.special
        return replace(self, special=self.special | own, fixed=own)

    def take(self, places: np.ndarray | slice) -> Self:
        """A copy of the tokens at these places, given as indices, a slice or a mask."""
        places = np.arange(len(self))[places]
        arrays = {name: getattr(self, name)[places] for name in _ARRAYS}
        return replace(self, tokens=[self.tokens[place] for place in places], **arrays)

    def with_fixed_tail(self, ids: Sequence[int], type_ids: np.ndarray, tokens: list[str]) -> Self:
        """A copy that ends in these tokens, which are no part of the text."""
        count = len(tokens)
        return replace(
            self,
            ids=np.append(self.ids, np.array(ids, dtype=np.int64)),
            type_ids=np.append(self.type_ids, type_ids),
            segment=np.append(self.segment, np.full(count, self.segment[-1] if len(self) else 0)),
            special=np.append(self.special, np.ones(count, dtype=bool)),
            fixed=np.append(self.fixed, np.ones(count, dtype=bool)),
            offsets=np.concatenate([self.offsets, np.zeros((count, 2), dtype=np.int64)]),
            tokens=[*self.tokens, *tokens],
        )

    def cut(self, limit: int, side: str = "right") -> Self:
        """At most `limit` tokens. Only the text loses any; of a pair, as in tokenizers, the longer first."""
        if len(self) <= limit:
            return self
        room = limit - int(self.special.sum())
        members = [np.flatnonzero(~self.special & (self.segment == segment)) for segment in (0, 1)]
        if room < sum(len(places) > 0 for places in members):
            raise InputError(
                f"Text {self.source.instance} has no room: its prompt, hypothesis or fixed text takes "
                f"{limit - room} of {limit} tokens. Shorten that, or raise `max_length`."
            )
        shorter, longer = sorted(members, key=len)
        share = min(len(shorter), room // 2)
        keep = self.special.copy()
        for places, count in ((shorter, share), (longer, room - share)):
            keep[places[:count] if side == "right" else places[len(places) - count :]] = True
        return replace(self.take(keep), unread=len(self) - int(keep.sum()))
