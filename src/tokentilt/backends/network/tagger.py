"""A token classifier. Its output is an entity's score: the mean probability of the tags that make it."""

from typing import Any

import torch
from torch import Tensor

from tokentilt.backends.base import TaggingBackend
from tokentilt.backends.network.focused import NEVER, Focused, chosen_and_rest, tagged_tokens
from tokentilt.core.errors import InputError


class Tagger(Focused, TaggingBackend):
    called = "a token classifier"

    def __init__(
        self, model: Any, tokenizer: Any, aggregation: str | None, ignored: list[str] | None, **running: Any
    ) -> None:
        """`aggregation` and `ignored` are a pipeline's `aggregation_strategy` and `ignore_labels`, if any."""
        if any(len(document.segments) > 1 for document in running["first_texts"]):
            raise InputError(
                "A token classifier takes single texts, and these are pairs. Give only one text of each pair."
            )
        self.aggregation = aggregation or "first"
        self.ignored = ["O"] if ignored is None else ignored
        super().__init__(model, tokenizer, **running)
        self.tags = [str(self.config.id2label[index]) for index in range(self.config.num_labels)]
        inner = getattr(getattr(tokenizer, "backend_tokenizer", None), "model", None)
        self.piece_prefix = getattr(inner, "continuing_subword_prefix", None) or ""

    def logits_of(self, output: Any) -> Tensor:
        return output.logits  # type: ignore[no-any-return]

    def log_odds(self, logits: Tensor, tags: Tensor, is_token: Tensor) -> Tensor:
        is_scored = tagged_tokens(tags, is_token)
        is_tag = torch.arange(logits.shape[-1], device=logits.device) == tags.clamp(min=0)[..., None]
        of_tags, of_others = (
            by_token.masked_fill(~is_scored, NEVER).logsumexp(1)
            for by_token in chosen_and_rest(logits, is_tag)
        )
        return of_tags - of_others

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"aggregation": self.aggregation, "ignored_tags": self.ignored}
