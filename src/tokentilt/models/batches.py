"""Rows of token ids, stacked for a model."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tokentilt.features.base import TokenRow
from tokentilt.models import embeddings
from tokentilt.models.encoding import Encoder


def to_device(values: np.ndarray, device: torch.device) -> Tensor:
    """Return an array as a tensor on the device."""
    # An asynchronous copy is safe only on CUDA. Another device may read the array after it is freed.
    return torch.from_numpy(values).to(device, non_blocking=device.type == "cuda")


def usual_batch_tokens(model: Any, device: torch.device) -> int:
    """Return the default number of tokens in a batch: many on a GPU, and what fits the cache on a CPU."""
    if device.type == "cuda":
        return 32768
    return int(np.clip(2**19 // embeddings.width(model), 1024, 4096))


def accepts_type_ids(model: Any) -> bool:
    """Return whether the model's `forward` can be given `token_type_ids`."""
    arguments = inspect.signature(type(model).forward).parameters
    takes_any_keyword = any(argument.kind is argument.VAR_KEYWORD for argument in arguments.values())
    return takes_any_keyword or "token_type_ids" in arguments


@dataclass(frozen=True)
class Batch:
    """Right-padded rows of token ids, on the model's device."""

    ids: Tensor
    type_ids: Tensor
    mask: Tensor | None  # None where no row is padded

    @classmethod
    def pad(cls, rows: Sequence[TokenRow], pad_id: int, device: Any) -> "Batch":
        """Return rows of token ids as a right-padded batch on the device."""
        lengths = np.array([len(row.ids) for row in rows])
        is_token = np.arange(lengths.max()) < lengths[:, None]
        # Ids, type ids and mask, to be moved in one copy.
        planes = np.zeros((3, *is_token.shape), dtype=np.int64)
        planes[0] = pad_id
        planes[0][is_token] = np.concatenate([row.ids for row in rows])
        planes[1][is_token] = np.concatenate([row.type_ids for row in rows])
        planes[2] = is_token
        ids, type_ids, mask = to_device(planes, device)
        return cls(ids, type_ids, None if is_token.all() else mask)

    def take(self, rows: Tensor) -> "Batch":
        """Return a batch of the rows with these indices, which may repeat."""
        return Batch(self.ids[rows], self.type_ids[rows], None if self.mask is None else self.mask[rows])

    def row(self, index: int) -> "Batch":
        """Return a batch of one row, without its padding."""
        length = int(self.lengths[index])
        return Batch(self.ids[None, index, :length], self.type_ids[None, index, :length], None)

    @property
    def lengths(self) -> Tensor:
        """The number of tokens in each row, without its padding."""
        if self.mask is None:
            return torch.full_like(self.ids[:, 0], self.ids.shape[1])
        return self.mask.sum(1)

    def with_tail(self, dropped: int, ids: Tensor, type_ids: Tensor, limit: int | None = None) -> "Batch":
        """Return a batch in which the tokens `ids` (the tail) replace each row's last `dropped` tokens.

        A row that would then be longer than `limit` loses more tokens before the tail. None means no limit.
        """
        row_count, width = self.ids.shape
        most_kept = width - dropped if limit is None else min(width - dropped, limit - len(ids))
        tail_starts = (self.lengths - dropped).clamp(max=most_kept)
        places = torch.arange(most_kept + len(ids), device=ids.device)
        place_in_tail = places - tail_starts[:, None]
        is_token = place_in_tail < len(ids)
        # Append the tail to the old rows, and gather each new position from a column of the result. Padding
        # after the tail is copied from the old last column, which is padding in any row that needs some.
        columns = torch.where(place_in_tail < 0, places, width - 1)
        columns = torch.where((place_in_tail >= 0) & is_token, width + place_in_tail, columns)
        new_ids = torch.cat([self.ids, ids.expand(row_count, -1)], 1).gather(1, columns)
        new_type_ids = torch.cat([self.type_ids, type_ids.expand(row_count, -1)], 1).gather(1, columns)
        return Batch(new_ids, new_type_ids, None if self.mask is None else is_token.long())

    def arguments(self, encoder: Encoder) -> dict[str, Tensor | None]:
        """Return the model's keyword arguments beside the ids: the mask, and type ids if it uses them."""
        types = {"token_type_ids": self.type_ids} if encoder.uses_type_ids else {}
        return {"attention_mask": self.mask, **types}
