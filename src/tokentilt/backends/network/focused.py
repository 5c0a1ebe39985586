"""A network with logits for each token, whose one output concerns a span of the text: its focus.

The focus is marked in each row's type ids. So it is found again wherever deletion has moved it, and two spans
of one text have different keys in the cache.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tokentilt.backends.base import FocusBackend
from tokentilt.backends.network.base import Network
from tokentilt.backends.network.protocol import Pooled
from tokentilt.backends.network.routes import Route, usual_routes
from tokentilt.core.documents import Document
from tokentilt.core.traits import Traits
from tokentilt.features.base import Features
from tokentilt.features.tokens import Tokens
from tokentilt.models.batches import Batch

NEVER = -1e9  # a logit that stands for a probability of 0, and keeps gradients finite
_TYPES = 4  # a marked type id is the model's own, plus this times one more than the token's tag


class Focused(Network, FocusBackend):
    """Its output is the log-odds of what the focus claims."""

    traits = Traits(has_head=True, has_focus=True)
    options = ()

    def __init__(self, model: Any, tokenizer: Any, **running: Any) -> None:
        super().__init__(model, tokenizer, **running)
        self.choose_route(self.task)

    @abstractmethod
    def logits_of(self, output: Any) -> Tensor:
        """Return the logits [rows, tokens, entries] from the model's raw output."""

    @abstractmethod
    def log_odds(self, logits: Tensor, tags: Tensor, is_token: Tensor) -> Tensor:
        """Return the output [rows]. `tags` [rows, tokens] are those of the focus, and elsewhere -1."""

    def routes(self) -> Iterator[Route]:
        """Yield the usual routes, without the one that computes only the first token in the last layer."""
        return usual_routes(replace(self.architecture, last_attention=None))

    def tokenize(self, documents: Sequence[Document]) -> list[Tokens]:
        """Return each document's tokens. Those of its focus are fixed, and carry their tags."""
        return [_with_marks(tokens) for tokens in self.encoder.encode(documents)]

    def token_logits(self, texts: Sequence[Features]) -> list[np.ndarray]:
        with self.working(), torch.no_grad():
            return self.map_batches(texts, lambda _, batch: self.logits_of(self.forward(None, batch)).float())

    def forward(
        self, embedded: Tensor | None, batch: Batch, layer: str = "word", module: Any = None, **more: Any
    ) -> Any:
        return super().forward(embedded, _without_marks(batch), layer, module, **more)

    def plain_arguments(self, batch: Batch) -> dict[str, Any]:
        return super().plain_arguments(_without_marks(batch))

    def plain_output(self, text: Tokens) -> Tensor:
        batch = self.batch([text])
        return self._output(self.forward_plain(batch), batch)[0]

    def logits(
        self, embedded: Tensor | None, batch: Batch, layer: str = "word", module: Any = None
    ) -> Tensor:
        return self._output(self.forward(embedded, batch, layer, module), batch)

    def _output(self, raw: Any, batch: Batch) -> Tensor:
        """Return the log-odds [rows, 1] from the model's raw output for a batch."""
        is_token = torch.ones_like(batch.ids) if batch.mask is None else batch.mask
        tags = batch.type_ids // _TYPES - 1
        return self.log_odds(self.logits_of(raw).float(), tags, is_token.bool())[:, None]

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"task": self.task, "head": self.head}

    def pooled_token(self) -> Pooled:
        """Return "mean": attention is read from all tokens of the focus."""
        return "mean"


def _with_marks(tokens: Tokens) -> Tokens:
    focus = tokens.document.focus
    if focus is None:
        return tokens
    in_focus = tokens.in_focus
    places = np.flatnonzero(in_focus)[: len(focus.tags)]
    type_ids = tokens.type_ids.copy()
    type_ids[places] += _TYPES * (np.array(focus.tags[: len(places)]) + 1)
    return replace(
        tokens, type_ids=type_ids, special=tokens.special | in_focus, fixed=tokens.fixed | in_focus
    )


def _without_marks(batch: Batch) -> Batch:
    return Batch(batch.ids, batch.type_ids % _TYPES, batch.mask)


def tagged_tokens(tags: Tensor, is_token: Tensor) -> Tensor:
    """Return which tokens have a tag. In a row without a focus, as in the check of routes, all count."""
    return torch.where((tags >= 0).any(1, keepdim=True), tags >= 0, is_token)


def chosen_and_rest(logits: Tensor, is_chosen: Tensor) -> tuple[Tensor, Tensor]:
    """Return the log-probabilities of the chosen entry and of the rest, in a softmax over the last axis."""
    total = logits.logsumexp(-1)
    chosen = logits.masked_fill(~is_chosen, NEVER).logsumexp(-1)
    rest = logits.masked_fill(is_chosen, NEVER).logsumexp(-1)
    return chosen - total, rest - total
