"""The answer of a sequence-to-sequence model. A prompt that it has just answered is not encoded again."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers.modeling_outputs import BaseModelOutput

from tokentilt.backends.network.answering import Answering, AnswerPlaces
from tokentilt.backends.network.kept_prompts import KeptPrompts
from tokentilt.backends.network.routes import Route
from tokentilt.features.base import TokenRow
from tokentilt.models.batches import Batch


class AnsweringSeq2Seq(Answering):
    """The encoder gets each row's prompt, and the decoder its answer."""

    has_cross_attention = True

    def use_route(self, route: Route) -> None:
        """Run the model by this route from now on."""
        super().use_route(route)
        self._kept_prompts: KeptPrompts[Tensor] = KeptPrompts()  # the encoder's output [tokens, dimensions]

    def inputs_to_generate_from(self, prompts: Sequence[TokenRow]) -> tuple[Tensor, dict[str, Any]]:
        """Return the padded ids of prompts, with their mask and the encoder's output, which is kept."""
        batch = Batch.pad(prompts, self.pad_id, self.device)
        encoded = []
        for index, prompt in enumerate(prompts):
            states = self._kept_prompts.states_of(prompt.ids)
            if states is None:
                states = self.module.get_encoder()(input_ids=batch.row(index).ids).last_hidden_state[0]
                self._kept_prompts.keep(prompt.ids, states)
            encoded.append(states)
        return batch.ids, {"attention_mask": batch.mask, "encoder_outputs": _as_output(encoded)}

    def _kept_output(self, prompts: Batch) -> dict[str, Any]:
        """Return the argument that spares the encoder, if its output is kept for all these prompts."""
        rows = zip(prompts.ids.cpu().numpy(), prompts.lengths.tolist(), strict=True)
        kept = [self._kept_prompts.states_of(ids[:length]) for ids, length in rows]
        encoded = [states for states in kept if states is not None]
        return {"encoder_outputs": _as_output(encoded)} if len(encoded) == len(kept) else {}

    def _forward_both(self, embedded: Tensor | None, batch: Batch, module: Any, **more: Any) -> Any:
        """Run the encoder on each row's prompt and the decoder on its answer. Return the raw output.

        `embedded` replaces the word embeddings, unless it is None. `module` is the copy of the model to run,
        or None for the usual one.
        """
        answer = AnswerPlaces.of(batch)
        width = int(answer.first.max())
        mask = (torch.arange(width, device=self.device) < answer.first[:, None]).long()
        prompts = Batch(batch.ids[:, :width], batch.type_ids[:, :width], mask)
        decoder_ids = torch.cat([self.decoder_start.expand(len(mask), -1), answer.ids[:, :-1]], 1)
        if embedded is not None:
            embedded = embedded[:, :width]
        elif module is None and self.writes_together:
            more |= self._kept_output(prompts)
        return self.forward(embedded, prompts, module=module, decoder_input_ids=decoder_ids, **more)

    def logits(
        self, embedded: Tensor | None, batch: Batch, layer: str = "word", module: Any = None
    ) -> Tensor:
        """Return the log-probabilities [rows, answer tokens], from `embedded` if given, or else the ids."""
        # The last of the decoder's start tokens predicts the answer's first token.
        steps = self._forward_both(embedded, batch, module).logits[:, len(self.decoder_start) - 1 :]
        return AnswerPlaces.of(batch).log_probabilities(steps)

    def answer_attention(self, row: Batch) -> Sequence[Tensor]:
        """Return each layer's cross-attention [1, heads, answer tokens, prompt tokens] for one row."""
        maps = self._forward_both(None, row, self.eager(), output_attentions=True).cross_attentions
        # The last of the decoder's start tokens predicts the answer's first token.
        return [layer[:, :, len(self.decoder_start) - 1 :] for layer in maps]


def _as_output(encoded: Sequence[Tensor]) -> BaseModelOutput:
    """Return the encoder's outputs for single prompts as its output for their padded batch."""
    return BaseModelOutput(last_hidden_state=pad_sequence(list(encoded), batch_first=True))
