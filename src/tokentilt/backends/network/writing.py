"""A language model that writes answers by greedy decoding, several in one batch where that changes none."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tokentilt.backends.network.kept_prompts import MOST_KEPT_TOKENS
from tokentilt.backends.network.language import LanguageModel
from tokentilt.backends.network.route_choice import FIRST, RESIZED, agree
from tokentilt.backends.network.thoughts import Thoughts
from tokentilt.features.base import TokenRow
from tokentilt.models import generation
from tokentilt.models.batches import Batch
from tokentilt.models.memory import TOO_LONG, told_if_out_of_memory

_CACHED_FOR_ONE_IN_A_PASS = 8  # tokens. It lets a batch of answers shrink with `batch_tokens`
_TRIAL_STEPS = 3
_TOLERANCE = 2e-3  # of a logit


class Writing(LanguageModel):
    """The part of a backend that generates. A prompt is a row of token ids."""

    max_new_tokens: int
    reserved: int  # tokens of the length limit that are kept free for a generated answer
    writes_together = False  # whether it has been found to give, in a batch, each prompt's own answer

    @cached_property
    def end_ids(self) -> set[int]:
        """The tokens that end an answer: the generation config's, the tokenizer's and the chat template's."""
        ends = {self.encoder.tokenizer.eos_token_id, self.prompt.end_of_turn}
        return generation.end_ids(self.plain) | {one for one in ends if one is not None}

    def most_new_tokens(self, prompt: TokenRow) -> int:
        """Return how many tokens the answer to a prompt may have."""
        return min(self.max_new_tokens, self.encoder.max_length - self._lead_length(len(prompt.ids)))

    def _lead_length(self, prompt_length: int) -> int:
        """Return how many tokens precede the answer in what `generate` returns."""
        return prompt_length if self.is_causal else len(self.decoder_start)

    def with_thought(self, row: TokenRow) -> TokenRow:
        """Return a row with the model's own thought after its prompt, or as it is if the model has none."""
        if not self.prompt.thinks:
            return row
        answer_length = int(np.count_nonzero(row.type_ids))
        room = self.encoder.max_length - len(row.ids) - max(0, self.reserved - answer_length)
        with self.working(), torch.no_grad(), told_if_out_of_memory(TOO_LONG):
            return self._thoughts.added_to(row, room)

    @cached_property
    def _thoughts(self) -> Thoughts:
        assert self.prompt.chat
        is_open = self.prompt.chat.opens_thought
        return Thoughts(self._generate_plainly, self.encoder.tokenizer, self.end_ids, is_open)

    def generate(self, prompt: TokenRow) -> list[int]:
        """Generate an answer to one prompt, and return the ids of the new tokens."""
        return next(self.generate_many([prompt]))

    def generate_many(
        self, prompts: Sequence[TokenRow], stop_after: int | None = None
    ) -> Iterator[list[int]]:
        """Yield the ids of the answer to each prompt, or only the first `stop_after` of them."""
        self.writes_together = self._can_write_together()
        pending = [self.runnable(self.with_thought(prompt)) for prompt in prompts]
        while pending:
            answers = self.within_memory(lambda: self._write(self._next_batch(pending), stop_after))
            del pending[: len(answers)]
            yield from (answer[:stop_after] for answer in answers)

    def _next_batch(self, prompts: Sequence[TokenRow]) -> Sequence[TokenRow]:
        """Return the first few prompts: those that fit into one batch, and have the same limit."""
        if not self.writes_together:
            return prompts[:1]
        budget = min(MOST_KEPT_TOKENS, _CACHED_FOR_ONE_IN_A_PASS * self.batch_tokens)
        limit = self.most_new_tokens(prompts[0])
        for count in range(2, len(prompts) + 1):
            longest = max(len(prompt.ids) for prompt in prompts[:count]) + limit
            if count * longest > budget or self.most_new_tokens(prompts[count - 1]) != limit:
                return prompts[: count - 1]
        return prompts

    def _write(self, prompts: Sequence[TokenRow], stop_after: int | None) -> list[list[int]]:
        """Generate one batch, and return each answer's ids, up to and with its end token."""
        most = self.most_new_tokens(prompts[0])
        if stop_after:
            most = min(most, stop_after + 1)  # a model may force its last token to be the end token
        with self.working(), torch.no_grad():
            generate = self._generate_together if self.writes_together else self._generate_plainly
            sequences = generate(prompts, most).sequences
        lead_length = self._lead_length(max(len(prompt.ids) for prompt in prompts))
        answers = []
        for sequence in sequences.tolist():
            # A decoder may write the end token in place of its usual second start token.
            is_empty = not self.is_causal and lead_length > 1 and sequence[1] in self.end_ids
            answers.append(generation.up_to_end(sequence[1 if is_empty else lead_length :], self.end_ids))
        return answers

    def _generate_plainly(self, prompts: Sequence[TokenRow], most: int, **more: Any) -> Any:
        """Call `generate` on the model as it was loaded, for a single prompt."""
        ids = Batch.pad(prompts, self.pad_id, self.device).ids
        with self.working(exact=True), torch.no_grad():
            return self._generate(self.writer, ids, most, **more)

    def _generate_together(self, prompts: Sequence[TokenRow], most: int, **more: Any) -> Any:
        """Call `generate` on the route's model, for a batch of prompts."""
        ids, inputs = self.inputs_to_generate_from(prompts)
        return self._generate(self.module, ids, most, **inputs, **more)

    @abstractmethod
    def inputs_to_generate_from(self, prompts: Sequence[TokenRow]) -> tuple[Tensor, dict[str, Any]]:
        """Return the padded ids of a batch of prompts, and the other inputs of `generate`."""

    def _generate(self, model: Any, ids: Tensor, most: int, **more: Any) -> Any:
        """Call a model's `generate`, until the end of its turn or `most` tokens of the answer."""
        # transformers counts a decoder's start tokens after the first as new tokens.
        steps = most if self.is_causal else most + len(self.decoder_start) - 1
        ends = sorted(self.end_ids) or None
        return generation.greedy(model, self.encoder.tokenizer, ids, steps, eos_token_id=ends, **more)

    def _can_write_together(self) -> bool:
        """Return whether a batch on the current route gives each prompt the plain model's answer."""
        # Lower precisions round differently in a batch.
        # After a stop string, padding could not be told from text.
        is_float32 = self.settings()["precision"] == "float32" and self.writer is self.plain
        if not is_float32 or generation.stop_strings(self.plain):
            return False
        return self.measure_once("writes together", self._gives_plain_logits_together)

    @torch.no_grad()
    def _gives_plain_logits_together(self) -> bool:
        """Return whether two prompts of different lengths get the same logits in one batch as alone."""
        trials = [self.trial_inputs[FIRST], self.trial_inputs[RESIZED]]
        prompts = [TokenRow(one.ids[one.type_ids == 0], one.type_ids[one.type_ids == 0]) for one in trials]
        options: dict[str, Any] = {
            "most": _TRIAL_STEPS,
            "min_new_tokens": _TRIAL_STEPS,
            "output_logits": True,
        }
        alone = [torch.stack(self._generate_plainly([prompt], **options).logits) for prompt in prompts]
        try:
            together = torch.stack(self._generate_together(prompts, **options).logits)
        except torch.OutOfMemoryError:
            raise  # it says nothing of the model, so it is not remembered
        except Exception:  # a model's code may raise anything
            return False
        return agree(together, torch.cat(alone, 1), _TOLERANCE)
