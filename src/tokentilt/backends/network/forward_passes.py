"""One forward pass of a network, from token ids or from embeddings."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tokentilt.backends.network.batched import Batched
from tokentilt.backends.network.routes import Route
from tokentilt.core.errors import InputError, first_line
from tokentilt.models import embeddings
from tokentilt.models.batches import Batch
from tokentilt.models.encoding import Encoder


class ForwardPasses(Batched):
    """The part of a network that runs one batch. `Network` makes the copies and chooses the route."""

    config: Any
    dtype: torch.dtype  # in which the model computes
    encoder: Encoder
    route: Route
    plain: Any  # the copy with no fast paths, whose outputs every route must match
    module: Any  # the copy that runs, with the route's fast paths

    @abstractmethod
    def logits(
        self, embedded: Tensor | None, batch: Batch, layer: str = "word", module: Any = None
    ) -> Tensor:
        """Run a batch on the current route, and return the outputs [rows, entries].

        Unless it is None, `embedded` replaces the embeddings at `layer`: "word", or "block" for the whole
        embedding block. `module` is the copy of the model to run, or None for the usual one.
        """

    def outputs(self, batch: Batch) -> Tensor:
        """Return a batch's outputs [rows, entries]. A failure of the model becomes an `InputError`."""
        try:
            return self.logits(None, batch)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            raise InputError(
                f"This {self.config.model_type} model failed on a text of {batch.ids.shape[1]} tokens, some "
                f"perhaps hidden ({first_line(error)}). Try a lower `max_length`, or another `filler`."
            ) from error

    def embed(self, batch: Batch, layer: str = "word") -> Tensor:
        """Return the word embeddings or, for the layer "block", the whole embedding block's output.

        They are in float32, so that a method's own arithmetic adds no rounding.
        """
        block = embeddings.block(self.module) if layer == "block" else None
        if block is None:
            return self.module.get_input_embeddings()(batch.ids).float()
        return embeddings.output_of(block, lambda: self.forward(None, batch)).float()

    def with_tail(
        self,
        embedded: Tensor | None,
        batch: Batch,
        layer: str,
        dropped: int,
        tail: tuple[Tensor, Tensor],
        limit: int | None = None,
    ) -> tuple[Tensor | None, Batch]:
        """Replace each row's last `dropped` tokens by `tail`, and return the new embeddings and batch.

        `tail` holds ids and type ids, such as a hypothesis's. Tokens before it keep their vectors in
        `embedded`, and None stays None. A row that would exceed `limit` loses more of its own tokens.
        """
        longer = batch.with_tail(dropped, *tail, limit)
        if embedded is None:
            return None, longer
        from_ids = self.embed(longer, layer)
        width = longer.ids.shape[1] - len(tail[0])
        is_before_tail = torch.arange(width, device=self.device) < (batch.lengths - dropped)[:, None]
        start = torch.where(is_before_tail[..., None], embedded[:, :width], from_ids[:, :width])
        return torch.cat([start, from_ids[:, width:]], 1), longer

    def forward(
        self, embedded: Tensor | None, batch: Batch, layer: str = "word", module: Any = None, **more: Any
    ) -> Any:
        """Run the model on the current route, and return its raw output. `more` goes to the model.

        Unless it is None, `embedded` replaces the embeddings at `layer` ("word" or "block"). `module` is the
        copy of the model to run, or None for the usual one.
        """
        module = self.module if module is None else module
        arguments = {**batch.arguments(self.encoder), **more}
        if embedded is not None and embedded.dtype == torch.float32:  # float64 is for `with_precise_norm`
            embedded = embedded.to(self.dtype)
        with ExitStack() as hooks:
            block = embeddings.block(module) if layer == "block" else None
            if embedded is not None and block is not None:
                hooks.enter_context(embeddings.output_replaced(block, embedded))
                embedded = None
            if self.route.takes_embeddings:
                # Embeddings are passed even for plain ids, so that positions do not depend on pad ids.
                words = module.get_input_embeddings()(batch.ids) if embedded is None else embedded
                return module(inputs_embeds=words, **arguments)
            if embedded is not None:
                # The model needs ids, so a hook swaps in the embeddings.
                hooks.enter_context(embeddings.looked_up_as(module, batch.ids, embedded))
            if arguments["attention_mask"] is None and not arguments.get("use_cache"):
                arguments["attention_mask"] = torch.ones_like(batch.ids)
            return module(input_ids=batch.ids, **arguments)

    def forward_plain(self, batch: Batch, **more: Any) -> Any:
        """Run the plain model as a user calls it on a tokenizer's output, and return its raw output."""
        return self.plain(**self.plain_arguments(batch), **more)

    def plain_arguments(self, batch: Batch) -> dict[str, Any]:
        """Return the arguments that a tokenizer gives for a batch without padding."""
        mask = torch.ones_like(batch.ids)
        return {"input_ids": batch.ids, **batch.arguments(self.encoder), "attention_mask": mask}

    def embeddings_of(self, rows: Sequence[Any], layer: str = "word") -> np.ndarray:
        """Return the embeddings [rows, tokens, dimensions] of rows that have the same length."""
        batch = Batch.pad(rows, self.pad_id, self.device)
        return self.embed(batch, layer).detach().cpu().double().numpy()
