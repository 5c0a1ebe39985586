"""An extractive reader. Its output is a span's probability: that of its start, times that of its end."""

from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from tokentilt.backends.network.focused import NEVER, Focused, chosen_and_rest, tagged_tokens
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError


class Reader(Focused):
    called = "an extractive reader"
    task = "answer span"
    stand_in = Document.of("What is it for?", "A text of some length, to try the model on.")

    def __init__(self, model: Any, tokenizer: Any, documents: list[Document], **running: Any) -> None:
        _check_pairs(documents)
        super().__init__(model, tokenizer, **running)

    def logits_of(self, output: Any) -> Tensor:
        return torch.stack([output.start_logits, output.end_logits], -1)

    def log_odds(self, logits: Tensor, tags: Tensor, is_token: Tensor) -> Tensor:
        in_span = tagged_tokens(tags, is_token)
        so_far = in_span.cumsum(1)
        starts, ends = logits.masked_fill(~is_token[..., None], NEVER).unbind(-1)
        start, other_start = chosen_and_rest(starts, in_span & (so_far == 1))
        end, other_end = chosen_and_rest(ends, in_span & (so_far == so_far[:, -1:]))
        return start + end - torch.logaddexp(other_start, start + other_end)


def _check_pairs(documents: list[Document]) -> None:
    """Refuse documents that are not a question and then a context."""
    remedy = (
        "Give each as (question, context). In a file, name the question with --text, and the context with "
        "--text-pair (`text` and `text_pair` in a study or in a table)."
    )
    if any(len(document.segments) != 2 for document in documents):
        raise InputError(f"An extractive reader takes pairs, and these are single texts. {remedy}")
    first, second = (
        fmean(document.segments[place].rstrip().endswith("?") for document in documents) for place in (0, 1)
    )
    if second > 0.5 > first:
        raise InputError(f"The second text of each pair seems to be the question. {remedy}")
