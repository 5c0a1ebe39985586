"""Rows of token ids, stacked for a model."""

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
    # Only CUDA has read a temporary by the time that an asynchronous copy returns.
    return torch.from_numpy(values).to(device, non_blocking=device.type == "cuda")


def usual_batch_tokens(model: Any, device: torch.device) -> int:
    """Return a batch size: on a GPU as many tokens as it can hold, and on a CPU those that fit its cache."""
    if device.type == "cuda":
        return 32768
    return int(np.clip(2**19 // embeddings.width(model), 1024, 4096))


@dataclass(frozen=True)
class Batch:
    """Right-padded rows of token ids, on the model's device."""

    ids: Tensor
    type_ids: Tensor
    mask: Tensor | None  # None where no row is padded

    @classmethod
    def pad(cls, rows: Sequence[TokenRow], pad_id: int, device: Any) -> "Batch":
        """Stack rows of any lengths, and move them to the device in one copy."""
        lengths = np.array([len(row.ids) for row in rows])
        is_token = np.arange(lengths.max()) < lengths[:, None]
        planes = np.zeros((3, *is_token.shape), dtype=np.int64)
        planes[0] = pad_id
        planes[0][is_token] = np.concatenate([row.ids for row in rows])
        planes[1][is_token] = np.concatenate([row.type_ids for row in rows])
        planes[2] = is_token
        ids, type_ids, mask = to_device(planes, device)
        return cls(ids, type_ids, None if is_token.all() else mask)

    def take(self, rows: Tensor) -> "Batch":
        return Batch(self.ids[rows], self.type_ids[rows], None if self.mask is None else self.mask[rows])

    def row(self, index: int) -> "Batch":
        """One row, without its padding."""
        length = int(self.lengths[index])
        return Batch(self.ids[None, index, :length], self.type_ids[None, index, :length], None)

    @property
    def lengths(self) -> Tensor:
        return torch.full_like(self.ids[:, 0], self.ids.shape[1]) if self.mask is None else self.mask.sum(1)

    def with_tail(self, dropped: int, ids: Tensor, type_ids: Tensor, limit: int | None = None) -> "Batch":
        """Each row with these tokens in place of its last `dropped`, and of more if it would pass `limit`."""
        rows, width = self.ids.shape
        room = width - dropped if limit is None else min(width - dropped, limit - len(ids))
        places = torch.arange(room + len(ids), device=ids.device)
        in_tail = places - (self.lengths - dropped).clamp(max=room)[:, None]
        # Past the tail comes padding. A row that needs any had some in its last place.
        source = torch.where(in_tail < 0, places, width - 1)
        source = torch.where((in_tail >= 0) & (in_tail < len(ids)), width + in_tail, source)
        new_ids, new_types = (
            torch.cat([own, tail.expand(rows, -1)], 1).gather(1, source)
            for own, tail in ((self.ids, ids), (self.type_ids, type_ids))
        )
        return Batch(new_ids, new_types, None if self.mask is None else (in_tail < len(ids)).long())

    def arguments(self, encoder: Encoder) -> dict[str, Tensor | None]:
        types = {"token_type_ids": self.type_ids} if encoder.uses_type_ids else {}
        return {"attention_mask": self.mask, **types}
