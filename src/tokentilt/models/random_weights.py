"""A copy of a model with random weights, which takes the memory of about one of its layers."""

import re
from collections import defaultdict
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from tokentilt.models.copies import frozen_copy

_SHIFT = 72  # numbers between the starts of two matrices. It keeps them aligned, and is no usual width


@torch.no_grad()
def with_random_weights(model: Any, seed: int) -> Any:
    """Return a copy whose weights are drawn anew, with the mean and spread of the trained ones.

    The matrices that have the same role in different layers are overlapping parts of one random sequence.
    """
    clone = frozen_copy(model)
    generator = torch.Generator().manual_seed(seed)
    by_role = defaultdict(list)
    for name, weight in clone.named_parameters():
        if weight.is_floating_point() and weight.numel() > 1:
            role = re.sub(r"\d+", "", name) if weight.dim() > 1 else name
            by_role[role, weight.shape, weight.dtype, weight.device].append(weight)
    for weights in by_role.values():
        _draw_anew(weights, generator)
    return clone


def _draw_anew(weights: list[Tensor], generator: torch.Generator) -> None:
    """Replace the values of tensors of one shape by random ones, which share their memory."""
    first = weights[0]
    mean = fmean(float(weight.mean()) for weight in weights)
    spread = fmean(float(weight.std()) for weight in weights)
    sequence = torch.empty(first.numel() + _SHIFT * len(weights), dtype=first.dtype)
    sequence = sequence.normal_(generator=generator).mul_(spread).add_(mean).to(first.device)
    for index, weight in enumerate(weights):
        weight.data = sequence[_SHIFT * index :][: weight.numel()].view(weight.shape)
