"""The answer of a causal model. Subsets of a context share their beginnings, and each is computed once."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache

from tokentilt.backends.network import prefix_tree
from tokentilt.backends.network.answering import Answering, AnswerPlaces, log_probabilities
from tokentilt.backends.network.kept_prompts import MOST_KEPT_TOKENS, KeptPrompts, Layers, cache_of, stacked
from tokentilt.backends.network.routes import Route, usual_routes
from tokentilt.features.base import TokenRow
from tokentilt.models.batches import Batch, to_device

_TOKENS_IN_A_PASS = {"cpu": 256, "cuda": 2048}  # each attends to all of its pass, if only to be masked


class AnsweringCausal(Answering):
    """It scores an answer that follows the prompt in the same row."""

    _has_chosen_route = False

    def __init__(self, *arguments: Any, **running: Any) -> None:
        """Set up the model as the base class does, which includes testing routes and choosing one."""
        super().__init__(*arguments, **running)
        self._has_chosen_route = True  # until now, `_run_as_tree` made its passes small to test the cache

    def routes(self) -> Iterator[Route]:
        """Yield the routes that compute shared prefixes once, and then the usual ones."""
        if self.takes_own_masks:
            yield Route(caches_prefix=True)
            yield Route(takes_embeddings=False, caches_prefix=True)
        # `last_attention=None` leaves out the route that computes only the first token in the last layer.
        yield from usual_routes(replace(self.architecture, last_attention=None))

    def use_route(self, route: Route) -> None:
        """Run the model by this route from now on, and record whether it computes shared prefixes once."""
        super().use_route(route)
        self.shares_prefixes = route.caches_prefix
        self._kept_prompts: KeptPrompts[Layers] = KeptPrompts()

    @property
    def tokens_in_a_pass(self) -> int:
        most = _TOKENS_IN_A_PASS[self.device.type] if self.shares_prefixes else self.batch_tokens
        return min(most, self.batch_tokens)

    def runnable(self, row: TokenRow) -> TokenRow:
        """Return the row, with a start token put in front if its whole prompt was deleted.

        The answer's first token needs a token before it to be predicted from. transformers' `generate` does
        the same for an empty prompt.
        """
        has_prompt = 0 in row.type_ids[:1]  # type ids are 0 for the prompt and 1 for the answer
        if has_prompt:
            return row
        start_id = self.encoder.role_ids["bos"]
        if start_id is None:
            start_id = self.pad_id
        return TokenRow(np.insert(row.ids, 0, start_id), np.insert(row.type_ids, 0, 0))

    def logits(
        self, embedded: Tensor | None, batch: Batch, layer: str = "word", module: Any = None
    ) -> Tensor:
        """Return the log-probability of each token of each row's answer [rows, answer tokens].

        `embedded` replaces the word embeddings, and `module` the usual copy of the model. If both are None
        and the route allows it, a prefix that several rows share is computed once.
        """
        answer = AnswerPlaces.of(batch)
        if self.shares_prefixes and embedded is None and module is None:
            return self._run_as_tree(batch, answer)
        # Each answer token is predicted at the position before it.
        places = (answer.first - 1)[:, None] + torch.arange(answer.ids.shape[1], device=self.device)
        steps = self.logits_at(places.clamp(max=batch.ids.shape[1] - 1), embedded, batch, module)
        return answer.log_probabilities(steps)

    @torch.no_grad()
    def _run_as_tree(self, batch: Batch, answer: AnswerPlaces) -> Tensor:
        """Return the log-probabilities [rows, answer tokens], computing each prefix that rows share once.

        The rows are merged into a prefix tree, whose tokens are run in several passes with a key-value cache.
        """
        ids = batch.ids.cpu().numpy()
        before_answer = answer.first.cpu().numpy() - 1
        # A row's last token is only scored, and never fed to the model.
        fed = [row[: length - 1] for row, length in zip(ids, batch.lengths.tolist(), strict=True)]
        pass_size = self.tokens_in_a_pass
        # While routes are tested, split even a short input into passes, to check that the cache works.
        if not self._has_chosen_route:
            pass_size = min(pass_size, ids.shape[1] // 2)
        by_token = torch.zeros(answer.ids.shape, device=self.device)
        for tree in self._trees([row[:end] for row, end in zip(fed, before_answer, strict=True)]):
            cache = cache_of(*self._kept_prompts.nearest(fed[tree.start][: before_answer[tree.start]]))
            most_shared = before_answer[tree].tolist()
            for tree_pass in prefix_tree.passes(fed[tree], most_shared, pass_size, cache.get_seq_length()):
                owners = tree.start + tree_pass.rows
                # Which answer token each token predicts; negative for none.
                steps = tree_pass.places - before_answer[owners]
                predicting = np.flatnonzero(steps >= 0)  # indices within this pass
                logits = self._run_pass(tree_pass, ids[tree], predicting, cache)
                rows = to_device(owners[predicting], self.device)
                columns = to_device(steps[predicting], self.device)
                by_token[rows, columns] = log_probabilities(logits, answer.ids[rows, columns])
        return by_token

    def _trees(self, prompts: Sequence[np.ndarray]) -> list[slice]:
        """Split rows into trees. A new one starts where a kept prompt saves more than the row before."""
        starts = [0]
        for index, (before, prompt) in enumerate(pairwise(prompts), start=1):
            known_length, _ = self._kept_prompts.nearest(prompt)
            if known_length > prefix_tree.common_length(before, prompt):
                starts.append(index)
        return [slice(start, stop) for start, stop in pairwise([*starts, len(prompts)])]

    def inputs_to_generate_from(self, prompts: Sequence[TokenRow]) -> tuple[Tensor, dict[str, Any]]:
        """Return the ids of a batch of prompts, padded on the left, and the other inputs of `generate`.

        If the route allows it, those include a cache of all but each prompt's last token.
        """
        lengths = np.array([len(prompt.ids) for prompt in prompts])
        paddings = lengths.max() - lengths
        # The first token is the padding, since a penalty on repeated tokens would count any other as used.
        ids = [np.pad(one.ids, (padding, 0), "edge") for one, padding in zip(prompts, paddings, strict=True)]
        is_token = np.arange(lengths.max()) >= paddings[:, None]
        inputs = {"attention_mask": to_device(is_token.astype(np.int64), self.device)}
        if self.shares_prefixes and 1 < lengths.min() <= lengths.max() <= MOST_KEPT_TOKENS:
            inputs[self.cache_argument] = stacked([self._read(prompt.ids[:-1]) for prompt in prompts])
        return to_device(np.array(ids), self.device), inputs

    def _read(self, ids: np.ndarray) -> DynamicCache:
        """Return a cache of these ids, and keep it. Only what no kept prompt begins with is computed."""
        cache = cache_of(*self._kept_prompts.nearest(ids))
        known = cache.get_seq_length()
        if known < len(ids):
            for tree_pass in prefix_tree.passes([ids], [known], self.tokens_in_a_pass, known):
                self._run_pass(tree_pass, ids[None], np.empty(0, dtype=int), cache)
            self._kept_prompts.keep(ids, [(layer.keys, layer.values) for layer in cache.layers])
        return cache

    def _run_pass(
        self, tree_pass: prefix_tree.Pass, ids: np.ndarray, wanted: np.ndarray, cache: DynamicCache
    ) -> Tensor:
        """Run the model on one chunk of a prefix tree, and return the logits [wanted, vocabulary].

        `ids` are those of the whole batch, and `wanted` are indices among the chunk's tokens. `cache` is
        changed in place: it is cut down to the entries `tree_pass.kept`, and gains the chunk's tokens.
        """
        kept = to_device(tree_pass.kept, self.device)
        for layer in cache.layers:
            layer.keys = layer.keys[..., kept.to(layer.keys.device), :]
            layer.values = layer.values[..., kept.to(layer.keys.device), :]
        tokens = to_device(ids[tree_pass.rows, tree_pass.places][None], self.device)
        logits = self.logits_at(
            # A head may fail on no positions, so position 0 is added here and dropped from the result.
            to_device(np.append(wanted, 0)[None], self.device),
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
        """Return the additive attention mask under which each token of a prefix tree sees only its own row.

        The mask replaces the model's own, so it must apply any sliding window too. A model with both full and
        sliding layers gets a dictionary with a mask for each kind.
        """

        def additive(visible: np.ndarray) -> Tensor:
            """Return the mask that is added to attention scores: 0 where visible, else very negative."""
            return to_device(~visible, self.device)[None, None].to(self.dtype) * torch.finfo(self.dtype).min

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
        """Return each layer's attention [1, heads, answer tokens, keys], for a batch of one row.

        The queries are the positions that predict the answer's tokens.
        """
        before_answer = int(AnswerPlaces.of(row).first[0]) - 1
        # If the route allows, run the prompt without attention maps, which take memory quadratic in length.
        cached = before_answer if self.shares_prefixes else 0
        more: dict[str, Any] = {}
        if cached:
            more = {"use_cache": True, self.cache_argument: DynamicCache()}
            self.module.base_model(input_ids=row.ids[:, :cached], **more)  # fills the cache in `more`
        rest = Batch(row.ids[:, cached:-1], row.type_ids[:, cached:-1], None)
        maps = self.forward(None, rest, module=self.eager(), output_attentions=True, **more).attentions
        if maps[0].shape[-1] != row.ids.shape[1] - 1:
            raise ValueError("its attention covers other places than the tokens, such as virtual tokens")
        return [layer[:, :, before_answer - cached :] for layer in maps]
