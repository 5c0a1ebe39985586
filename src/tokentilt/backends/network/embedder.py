"""A sentence-transformers model. Its output is the cosine of a query and a passage.

A row holds the tokens of the query, of the passage and of any rival passage, one after the other. The type id
of a token says which of these sides it is on, and each side is encoded on its own.
"""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tokentilt.backends.base import PASS_FOR_EACH_TEXT, Need, SimilarityBackend
from tokentilt.backends.network.base import Network
from tokentilt.backends.network.batched import row_of
from tokentilt.backends.network.routes import STAND_IN, Route
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.features.base import Features, TokenRow
from tokentilt.features.tokens import Tokens
from tokentilt.models.batches import Batch
from tokentilt.models.copies import frozen_copy
from tokentilt.models.sentence_encoders import SentenceParts

_SIDES = 3  # a fixed side has this added to its type id
_MOST_KEPT = 4096  # vectors of sides


class Embedder(Network, SimilarityBackend):
    called = "a model of embeddings"
    options = ("task", "rival")

    def __init__(
        self, model: Any, tokenizer: Any, parts: SentenceParts, has_rival: bool, **running: Any
    ) -> None:
        """`parts` has all that the model does around its transformer, which is `model`."""
        self._side_count = 3 if has_rival else 2
        if any(len(document.segments) != self._side_count for document in running["first_texts"]):
            raise InputError(
                "A similarity needs pairs, and these are single texts. Give each as (query, passage), or "
                "name the two columns with --text and --text-pair."
            )
        super().__init__(model, tokenizer, **running)
        self.stand_in = Document.of(*[STAND_IN] * self._side_count)
        self._prompts = [parts.query_prompt, parts.passage_prompt, parts.passage_prompt]
        self._prompt_lengths = [self._prompt_length(prompt) for prompt in self._prompts]
        self._after = frozen_copy(parts.after, self.device).to(self.dtype)  # pooling, and any layers after it
        self.choose_route((*self._prompts, repr(parts.after)))

    def _prompt_length(self, prompt: str) -> int:
        """Return how many tokens begin a side before its text, which a pooling may leave out."""
        if not prompt:
            return 0
        (tokens,) = self.encoder.read([Document.of(prompt)])
        return len(tokens) - int(tokens.special[-1])

    def routes(self) -> Iterator[Route]:
        """Yield the routes to try. The sides of equally long rows differ in length, so a batch is padded."""
        yield Route()
        yield Route(takes_embeddings=False)
        yield Route(takes_embeddings=False, pads=False, batches=False, fast_paths=())

    def use_route(self, route: Route) -> None:
        super().use_route(route)
        self._vectors: OrderedDict[tuple[int, bytes], Tensor] = OrderedDict()  # by side and ids

    # Inputs

    def tokenize(self, documents: Sequence[Document]) -> list[Tokens]:
        """Return each document's sides in one row. Each side has its prompt, and is cut on its own."""
        return [
            Tokens.joined([self._side(document, side) for side in range(len(document.texts))], document)
            for document in documents
        ]

    def _side(self, document: Document, side: int) -> Tokens:
        """Return the tokens of one text after its prompt, with offsets into the text itself."""
        part = document.texts[side]
        prompt = self._prompts[side]
        (tokens,) = self.encoder.encode([Document.of(prompt + part.string)])
        is_fixed = ((tokens.offsets[:, 1] <= len(prompt)) & ~tokens.special & bool(prompt)) | part.fixed
        return replace(
            tokens,
            type_ids=np.full(len(tokens), side + _SIDES * part.fixed),
            segment=np.full(len(tokens), side),
            special=tokens.special | is_fixed,
            fixed=is_fixed,
            offsets=(tokens.offsets - len(prompt)).clip(0),
        )

    def cost(self, text: Features) -> int:
        """Return the tokens of the sides that are not fixed. A fixed side is encoded only once."""
        rows = (row_of(window.tokens) for window in text.windows)
        return int(sum(np.count_nonzero(row.type_ids < _SIDES) for row in rows))

    def _side_of(self, batch: Batch, side: int) -> tuple[Batch, Tensor]:
        """Return one side of each row as a batch of its own, and its tokens' places in the rows."""
        is_own = batch.type_ids % _SIDES == side
        if batch.mask is not None:
            is_own &= batch.mask.bool()
        counts = is_own.sum(1)
        steps = torch.arange(max(1, int(counts.max())), device=self.device)
        places = (is_own.long().argmax(1)[:, None] + steps).clamp(max=batch.ids.shape[1] - 1)
        ids = torch.where(steps < counts[:, None], batch.ids.gather(1, places), self.pad_id)
        mask = steps < counts.clamp(min=1)[:, None]  # a side that was deleted whole gets one pad token
        return Batch(ids, torch.zeros_like(ids), mask.long()), places

    def trial_arguments(self) -> dict[str, Any]:
        return self.plain_arguments(self._side_of(self.batch(self.trial_inputs[:1]), 0)[0])

    # Outputs

    def plain_output(self, text: Tokens) -> Tensor:
        sides = (self._side_of(self.batch([text]), side)[0] for side in range(self._side_count))
        return _similarity(
            [self._pooled(self.forward_plain(one), one, side) for side, one in enumerate(sides)]
        )[0]

    def logits(
        self, embedded: Tensor | None, batch: Batch, layer: str = "word", module: Any = None
    ) -> Tensor:
        """Return the cosine [rows, 1] of query and passage, less that of query and any rival.

        With `embedded`, the query and the other texts take those embeddings in turn, and the two changes are
        added up. engine/sides.py does the same for masks, and gives the reason.
        """
        sides = [self._side_of(batch, side) for side in range(self._side_count)]
        whole = [self._kept_vectors(own, side) for side, (own, _) in enumerate(sides)]
        if embedded is None:
            return _similarity(whole)
        changed = list(whole)
        for side, (own, places) in enumerate(sides):
            is_fixed = bool((batch.type_ids[0] == side + _SIDES).any())
            if not is_fixed:
                of_side = embedded.gather(1, places[..., None].expand(-1, -1, embedded.shape[-1]))
                changed[side] = self._pooled(self.forward(of_side, own, module=module), own, side)
        query_changed = _similarity([changed[0], *whole[1:]])
        others_changed = _similarity([whole[0], *changed[1:]])
        return query_changed + (others_changed - _similarity(whole))

    @torch.no_grad()
    def _kept_vectors(self, batch: Batch, side: int) -> Tensor:
        """Return the vector of each row of one side. Only ids that were not seen lately are encoded."""
        rows = [
            ids[:length] for ids, length in zip(batch.ids.cpu().numpy(), batch.lengths.tolist(), strict=True)
        ]
        keys = [(side, ids.tobytes()) for ids in rows]
        missing = {key: ids for key, ids in zip(keys, rows, strict=True) if key not in self._vectors}
        if missing:
            new = Batch.pad(
                [TokenRow(ids, np.zeros_like(ids)) for ids in missing.values()], self.pad_id, self.device
            )
            self._vectors.update(zip(missing, self._pooled(self.forward(None, new), new, side), strict=True))
        vectors = torch.stack([self._vectors[key] for key in keys])
        for key in keys:
            self._vectors.move_to_end(key)
        while len(self._vectors) > _MOST_KEPT:
            self._vectors.popitem(last=False)
        return vectors

    def _pooled(self, output: Any, batch: Batch, side: int) -> Tensor:
        """Return the vectors [rows, dimensions] that the model's own pooling makes of a raw output."""
        features: dict[str, Any] = {"token_embeddings": output[0], "input_ids": batch.ids}
        features["attention_mask"] = torch.ones_like(batch.ids) if batch.mask is None else batch.mask
        if self._prompt_lengths[side]:
            features["prompt_length"] = self._prompt_lengths[side]
        return self._after(features)["sentence_embedding"].float()  # type: ignore[no-any-return]

    def lacks(self, need: Need) -> str | None:
        if need in ("attention", "transformer"):
            return PASS_FOR_EACH_TEXT
        return "for a similarity, use `layer: word`" if need == "embedding block" else super().lacks(need)

    def settings(self) -> dict[str, Any]:
        own = {"task": "similarity", "head": self.head, "prompts": self._prompts[:2]}
        return super().settings() | own


def _similarity(vectors: Sequence[Tensor]) -> Tensor:
    query, passage, *rivals = vectors
    cosines = [torch.cosine_similarity(query, other) for other in (passage, *rivals)]
    return (cosines[0] - sum(cosines[1:]))[:, None]
