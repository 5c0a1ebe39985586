"""The answer of a causal model. Subsets of a context share their beginnings, and each is computed once."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache

from tokentilt.backends.network import prefix_tree, routes
from tokentilt.backends.network.answering import Answering, AnswerPlaces, log_probabilities
from tokentilt.backends.network.routes import Route
from tokentilt.features.base import TokenRow
from tokentilt.models.batches import Batch, to_device

_TOKENS_IN_A_PASS = {"cpu": 256, "cuda": 2048}  # each attends to all of its pass, if only to be masked


class AnsweringCausal(Answering):
    _is_settled = False

    def __init__(self, *arguments: Any, **running: Any) -> None:
        super().__init__(*arguments, **running)
        self._is_settled = True

    def routes(self) -> Iterator[Route]:
        yield Route(caches_prefix=True)
        yield Route(takes_embeddings=False, caches_prefix=True)
        yield from routes.usual(replace(self.architecture, last_attention=None))

    def follow(self, route: Route) -> None:
        super().follow(route)
        self.shares_prefixes = route.caches_prefix

    def runnable(self, row: TokenRow) -> TokenRow:
        """Return the row. Where all of its prompt is deleted, a start token stands in, as in `generate`."""
        if not row.type_ids[0]:
            return row
        start = self.encoder.role_ids["bos"]
        return TokenRow(
            np.insert(row.ids, 0, self.pad_id if start is None else start), np.insert(row.type_ids, 0, 0)
        )

    def logits(
        self, embedded: Tensor | None, batch: Batch, layer: str = "word", module: Any = None
    ) -> Tensor:
        answer = AnswerPlaces.of(batch)
        if self.shares_prefixes and embedded is None and module is None:
            return self._along_the_tree(batch, answer)
        places = (answer.first - 1)[:, None] + torch.arange(answer.ids.shape[1], device=self.device)
        steps = self.logits_at(places.clamp(max=batch.ids.shape[1] - 1), embedded, batch, module)
        return answer.log_probabilities(steps)

    @torch.no_grad()
    def _along_the_tree(self, batch: Batch, answer: AnswerPlaces) -> Tensor:
        """The log-probabilities [rows, steps] of the answers' tokens."""
        ids, before_answer = batch.ids.cpu().numpy(), answer.first.cpu().numpy() - 1
        fed = [row[: length - 1] for row, length in zip(ids, batch.lengths.tolist(), strict=True)]
        size = _TOKENS_IN_A_PASS[self.device.type]
        if not self._is_settled:  # even a short trial must show that the model reads its cache
            size = min(size, ids.shape[1] // 2)
        by_token, cache = torch.zeros(answer.ids.shape, device=self.device), DynamicCache()
        for one in prefix_tree.passes(fed, before_answer.tolist(), size):
            kept = to_device(one.kept, self.device)
            for layer in cache.layers:
                layer.keys, layer.values = layer.keys[..., kept, :], layer.values[..., kept, :]
            steps = one.places - before_answer[one.rows]
            read = np.flatnonzero(steps >= 0)
            tokens = to_device(ids[one.rows, one.places][None], self.device)
            logits = self.logits_at(
                to_device(np.append(read, 0)[None], self.device),  # a head may need one place at least
                None,
                Batch(tokens, torch.zeros_like(tokens), None),
                None,
                attention_mask=self._mask(one),
                position_ids=to_device(one.places[None], self.device),
                use_cache=True,
                **{self.cache_argument: cache},
            )
            where = to_device(one.rows[read], self.device), to_device(steps[read], self.device)
            by_token[where] = log_probabilities(logits[0, :-1], answer.ids[where])
        return by_token

    def _mask(self, one: prefix_tree.Pass) -> Tensor | dict[str, Tensor]:
        """Our mask takes the place of the model's, and so must have its sliding window too."""

        def additive(visible: np.ndarray) -> Tensor:
            return to_device(~visible, self.device)[None, None] * torch.finfo(torch.float32).min

        config = self.config.get_text_config()
        window, kinds = getattr(config, "sliding_window", None), getattr(config, "layer_types", None)
        if not window:
            return additive(one.visible)
        keys = np.concatenate([np.arange(len(one.kept)), one.places])
        sliding = additive(one.visible & (one.places[:, None] - keys < window))
        return {"full_attention": additive(one.visible), "sliding_attention": sliding} if kinds else sliding

    def answer_attention(self, row: Batch) -> Sequence[Tensor]:
        """The prompt is computed without maps, which would take memory by the square of its length."""
        first, more = int(AnswerPlaces.of(row).first[0]) - 1, dict[str, Any]()
        cached = first if self.shares_prefixes else 0
        if cached:
            more = {"use_cache": True, self.cache_argument: DynamicCache()}
            self.module.base_model(input_ids=row.ids[:, :cached], **more)
        rest = Batch(row.ids[:, cached:-1], row.type_ids[:, cached:-1], None)
        maps = self.forward(None, rest, module=self.eager(), output_attentions=True, **more).attentions
        if maps[0].shape[-1] != row.ids.shape[1] - 1:
            raise ValueError("its attention covers other places than the tokens, such as virtual tokens")
        return [layer[:, :, first - cached :] for layer in maps]
