"""The answer of a causal model. Subsets of a context share their beginnings, and each is computed once."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache

from tokentilt.backends.network import prefix_tree
from tokentilt.backends.network.answering import Answering, AnswerPlaces, log_probabilities
from tokentilt.backends.network.routes import Route, usual_routes
from tokentilt.features.base import TokenRow
from tokentilt.models.batches import Batch, to_device

_TOKENS_IN_A_PASS = {"cpu": 256, "cuda": 2048}  # each attends to all of its pass, if only to be masked


class AnsweringCausal(Answering):
    """It scores an answer that follows the prompt in the same row."""

    _has_chosen_route = False

    def __init__(self, *arguments: Any, **running: Any) -> None:
        super().__init__(*arguments, **running)
        self._has_chosen_route = True

    def routes(self) -> Iterator[Route]:
        """Yield the routes that compute shared prefixes once, and then the usual ones."""
        yield Route(caches_prefix=True)
        yield Route(takes_embeddings=False, caches_prefix=True)
        yield from usual_routes(replace(self.architecture, last_attention=None))

    def use_route(self, route: Route) -> None:
        super().use_route(route)
        self.shares_prefixes = route.caches_prefix

    def runnable(self, row: TokenRow) -> TokenRow:
        """Return the row. Where all of its prompt is deleted, a start token stands in, as in `generate`."""
        has_prompt = row.type_ids[0] == 0
        if has_prompt:
            return row
        start_id = self.encoder.role_ids["bos"]
        if start_id is None:
            start_id = self.pad_id
        return TokenRow(np.insert(row.ids, 0, start_id), np.insert(row.type_ids, 0, 0))

    def logits(
        self, embedded: Tensor | None, batch: Batch, layer: str = "word", module: Any = None
    ) -> Tensor:
        """Return the log-probabilities [rows, steps] of each row's answer tokens."""
        answer = AnswerPlaces.of(batch)
        if self.shares_prefixes and embedded is None and module is None:
            return self._run_as_tree(batch, answer)
        places = (answer.first - 1)[:, None] + torch.arange(answer.ids.shape[1], device=self.device)
        steps = self.logits_at(places.clamp(max=batch.ids.shape[1] - 1), embedded, batch, module)
        return answer.log_probabilities(steps)

    @torch.no_grad()
    def _run_as_tree(self, batch: Batch, answer: AnswerPlaces) -> Tensor:
        """Return the log-probabilities [rows, steps] of the answers' tokens. A shared prefix is run once."""
        ids = batch.ids.cpu().numpy()
        before_answer = answer.first.cpu().numpy() - 1
        # A row's last token is only scored, and never fed to the model.
        fed = [row[: length - 1] for row, length in zip(ids, batch.lengths.tolist(), strict=True)]
        pass_size = _TOKENS_IN_A_PASS[self.device.type]
        if not self._has_chosen_route:  # even a short trial must show that the model reads its cache
            pass_size = min(pass_size, ids.shape[1] // 2)
        by_token = torch.zeros(answer.ids.shape, device=self.device)
        cache = DynamicCache()
        for tree_pass in prefix_tree.passes(fed, before_answer.tolist(), pass_size):
            steps = tree_pass.places - before_answer[tree_pass.rows]
            predicting = np.flatnonzero(steps >= 0)  # the tokens of this pass that predict an answer's
            logits = self._run_pass(tree_pass, ids, predicting, cache)
            rows = to_device(tree_pass.rows[predicting], self.device)
            columns = to_device(steps[predicting], self.device)
            by_token[rows, columns] = log_probabilities(logits, answer.ids[rows, columns])
        return by_token

    def _run_pass(
        self, tree_pass: prefix_tree.Pass, ids: np.ndarray, wanted: np.ndarray, cache: DynamicCache
    ) -> Tensor:
        """Run one pass, and return the logits [wanted, vocabulary] at its `wanted` tokens.

        The cache loses the keys that the pass does not keep, and gains those of its tokens.
        """
        kept = to_device(tree_pass.kept, self.device)
        for layer in cache.layers:
            layer.keys = layer.keys[..., kept, :]
            layer.values = layer.values[..., kept, :]
        tokens = to_device(ids[tree_pass.rows, tree_pass.places][None], self.device)
        logits = self.logits_at(
            to_device(np.append(wanted, 0)[None], self.device),  # a head may need one place at least
            None,
            Batch(tokens, torch.zeros_like(tokens), None),
            None,
            attention_mask=self._attention_mask(tree_pass),
            position_ids=to_device(tree_pass.places[None], self.device),
            use_cache=True,
            **{self.cache_argument: cache},
        )
        return logits[0, :-1]

    def _attention_mask(self, tree_pass: prefix_tree.Pass) -> Tensor | dict[str, Tensor]:
        """Return the attention mask of a pass, or one for each kind of layer if the model has several.

        It takes the place of the model's own, and so must have its sliding window too.
        """

        def additive(visible: np.ndarray) -> Tensor:
            """Return the mask that is added to attention scores: 0 where visible, else very negative."""
            return to_device(~visible, self.device)[None, None] * torch.finfo(torch.float32).min

        config = self.config.get_text_config()
        window = getattr(config, "sliding_window", None)
        if not window:
            return additive(tree_pass.visible)
        key_places = np.concatenate([np.arange(len(tree_pass.kept)), tree_pass.places])
        is_in_window = tree_pass.places[:, None] - key_places < window
        sliding = additive(tree_pass.visible & is_in_window)
        if getattr(config, "layer_types", None):
            return {"full_attention": additive(tree_pass.visible), "sliding_attention": sliding}
        return sliding

    def answer_attention(self, row: Batch) -> Sequence[Tensor]:
        """Return each layer's attention [1, heads, steps, keys] from the places that predict the answer."""
        before_answer = int(AnswerPlaces.of(row).first[0]) - 1
        # The prompt is computed without maps, which would take memory by the square of its length.
        cached = before_answer if self.shares_prefixes else 0
        more: dict[str, Any] = {}
        if cached:
            more = {"use_cache": True, self.cache_argument: DynamicCache()}
            self.module.base_model(input_ids=row.ids[:, :cached], **more)
        rest = Batch(row.ids[:, cached:-1], row.type_ids[:, cached:-1], None)
        maps = self.forward(None, rest, module=self.eager(), output_attentions=True, **more).attentions
        if maps[0].shape[-1] != row.ids.shape[1] - 1:
            raise ValueError("its attention covers other places than the tokens, such as virtual tokens")
        return [layer[:, :, before_answer - cached :] for layer in maps]
