"""A language model asked by a prompt. A class's logit is its answer's summed log-probability."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput

from tokentilt.core.errors import InputError
from tokentilt.core.texts import Text
from tokentilt.models.batches import Batch
from tokentilt.models.tokens import Tokens
from tokentilt.tasks import answers
from tokentilt.tasks.answers import Continuation
from tokentilt.tasks.base import DELETED, Head, Need
from tokentilt.tasks.neural import NeuralTask
from tokentilt.tasks.prompts import Prompt

_LITTLE = 0.1  # of the probability, on all the answers together
_SAMPLED = 3  # texts on which that is measured


class Prompted(NeuralTask):
    """What causal and sequence-to-sequence models share."""

    head: Head = "softmax"
    continues: bool  # whether an answer follows the prompt in one sequence

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        prompt: str,
        classes: list[str],
        chat_template: bool = True,
        **running: Any,
    ) -> None:
        self.prompt, self._asked = Prompt(prompt, tokenizer, chat_template), prompt
        super().__init__(model, tokenizer, **running, more_markers=self.prompt.markers)
        self.classes, self.stand_in_segments = classes, self.prompt.segments
        self.can_mask = self.encoder.role_ids["mask"] is not None
        self.encoder.uses_type_ids = False
        self.answers = [self.prompt.answer_ids(self.encoder, name, self.continues) for name in classes]
        if len(classes) < 2 or not all(self.answers) or len(set(self.answers)) < len(classes):
            raise InputError("`classes` must be two or more answers that this tokenizer tells apart.")
        self.chains = answers.chains(self.answers, self.device)
        self.most_passes = len(self.chains)
        self.prepare()
        self.settle((self.prompt.whole, *self.answers))

    @abstractmethod
    def prepare(self) -> None:
        """Find what this kind of model needs to read the answers, before a route is tried."""

    def encode(self, texts: Sequence[Text]) -> list[Tokens]:
        reserved = max(map(len, self.answers)) - 1 if self.continues else 0
        return self.prompt.encode(self.encoder, texts, reserved)

    def filler(self, name: str) -> int:
        """An end-of-text token in the middle of a prompt would be no neutral stand-in for a mask."""
        return DELETED if name == "mask" and not self.can_mask else super().filler(name)

    def settings(self) -> dict[str, Any]:
        chat = {"templated_prompt": self.prompt.whole} if self.prompt.is_chat else {}
        return super().settings() | {"task": "prompted", "prompt": self._asked, **chat}

    def lacks(self, need: Need) -> str | None:
        return "under a prompt, use `layer: word`" if need == "embedding block" else super().lacks(need)

    def checked_probes(self) -> list[int]:
        """A plain pass over a long prompt is dear: only the shorter of two texts, which is the padded one."""
        return [0 if len(self.probes[0]) < len(self.probes[2]) else 2]

    def remarks(self, texts: Sequence[Text]) -> list[str]:
        sample = self.encode(texts[:_SAMPLED])
        logits = self.evaluate([[(text.ids[None], text.type_ids)] for text in sample])
        mass = float(np.median(np.exp(logits).sum(1)))
        if not mass < _LITTLE:
            return super().remarks(texts)
        with self.working(), torch.no_grad():
            likeliest = self.plain_logits(self.batch(sample[:1]), self.chains[0].ids[:0])[0, 0].argmax()
        return [
            *super().remarks(texts),
            f"The model puts little probability on the answers ({mass:.1%} in all), and would rather "
            f"say {self.encoder.tokenizer.decode([int(likeliest)])!r}. Scores explain only which answer is "
            "the least unlikely. Name the answers in the prompt, or spell `classes` as the model does.",
        ]

    @abstractmethod
    def plain_logits(self, batch: Batch, ids: Tensor) -> Tensor:
        """The plain model's logits [1, steps, vocabulary] for what follows the prompt and each of `ids`."""

    def reference(self, text: Tokens) -> Tensor:
        batch = self.batch([text])
        return total([chain.log_probabilities(self.plain_logits(batch, chain.ids)) for chain in self.chains])[
            0
        ]


class PromptedSeq2Seq(Prompted):
    """The encoder reads each row once for all answers. It sees both ways, so no prefix can be kept."""

    continues = False

    def prepare(self) -> None:
        generation = getattr(self.plain, "generation_config", None)
        starts = (getattr(owner, "decoder_start_token_id", None) for owner in (generation, self.config))
        start = next((token_id for token_id in starts if token_id is not None), None)
        if start is None:
            raise InputError("This model's config has no decoder_start_token_id. Set it.")
        forced = getattr(generation, "forced_bos_token_id", None)
        self._start = torch.tensor([start] if forced is None else [start, forced], device=self.device)

    def _decoder_ids(self, rows: int, ids: Tensor) -> Tensor:
        return torch.cat([self._start, ids]).repeat(rows, 1)

    def plain_logits(self, batch: Batch, ids: Tensor) -> Tensor:
        return self.run_plain(batch, decoder_input_ids=self._decoder_ids(1, ids)).logits[
            :, len(self._start) - 1 :
        ]

    def logits(
        self, embedded: Tensor | None, batch: Batch, layer: str = "word", module: Any = None
    ) -> Tensor:
        def read(chain: Continuation, **encoded: Any) -> Any:
            decoder_ids = self._decoder_ids(len(batch.ids), chain.ids)
            return self.run(embedded, batch, layer, module, decoder_input_ids=decoder_ids, **encoded)

        first = read(self.chains[0])
        encoded = BaseModelOutput(last_hidden_state=first.encoder_last_hidden_state)
        outputs = [first, *(read(chain, encoder_outputs=encoded) for chain in self.chains[1:])]
        steps = (output.logits[:, len(self._start) - 1 :] for output in outputs)
        return total([chain.log_probabilities(own) for chain, own in zip(self.chains, steps, strict=True)])


def total(parts: list[Tensor]) -> Tensor:
    return torch.stack(parts).sum(0)
