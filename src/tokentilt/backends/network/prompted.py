"""A language model asked by a prompt. A class's logit is its answer's summed log-probability."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput

from tokentilt.backends.base import LITTLE_ON_ANSWERS, ClassBackend, little_on_answers
from tokentilt.backends.network import continuations
from tokentilt.backends.network.batched import row_of
from tokentilt.backends.network.continuations import Continuation
from tokentilt.backends.network.language import LanguageModel
from tokentilt.config.request import Question
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.outputs import Head
from tokentilt.core.traits import Traits
from tokentilt.features.tokens import Tokens
from tokentilt.models.batches import Batch

_SAMPLED = 3  # texts on which that is measured


class Prompted(LanguageModel, ClassBackend):
    """What causal and sequence-to-sequence models share. `texts` are all that it will be asked about."""

    head: Head = "softmax"
    traits = Traits(is_prompted=True)

    def __init__(
        self, model: Any, tokenizer: Any, question: Question, texts: Sequence[Document] = (), **running: Any
    ) -> None:
        self.classes = classes = question.asked_classes()
        super().__init__(model, tokenizer, question, **running)
        self._shared, answers = self.prompt.answer_tokens(self.encoder, classes)
        self.answers = [answer.ids for answer in answers]
        if len(classes) < 2 or not all(self.answers) or len(set(self.answers)) < len(classes):
            raise InputError("`classes` must be two or more answers that this tokenizer tells apart.")
        self.chains = continuations.chains(self.answers, self.device)
        self.most_passes = len(self.chains)
        self.prepare()
        self.settle_on(texts, tuple(self.answers))

    def prepare(self) -> None:
        """Find what this kind of model needs to read the answers, before a route is tried."""

    def tokenize(self, texts: Sequence[Document]) -> list[Tokens]:
        reserved = max(map(len, self.answers)) - 1 if self.is_causal else 0
        return self.prompt.encode(self.encoder, texts, reserved, self._shared)

    def settings(self) -> dict[str, Any]:
        spelled = [[self.spelling(token) for token in answer] for answer in self.answers]
        return super().settings() | {"task": "prompted", "head": self.head, "class_tokens": spelled}

    def remarks(self, texts: Sequence[Document]) -> list[str]:
        sample = self.tokenize(texts[:_SAMPLED])
        logits = self.run_together([[row_of(text)] for text in sample])
        mass = float(np.median(np.exp(logits).sum(1)))
        if not mass < LITTLE_ON_ANSWERS:
            return super().remarks(texts)
        with self.working(), torch.no_grad():
            likeliest = self.plain_steps(self.batch(sample[:1]), self.chains[0].ids[:0])[0, 0].argmax()
        return [
            *super().remarks(texts),
            little_on_answers(mass, self.encoder.tokenizer.decode([int(likeliest)])),
        ]

    def reference(self, text: Tokens) -> Tensor:
        batch = self.batch([text])
        parts = [chain.log_probabilities(self.plain_steps(batch, chain.ids)) for chain in self.chains]
        return total(parts)[0]


class PromptedSeq2Seq(Prompted):
    """The encoder reads each row once for all answers. It sees both ways, so no prefix can be kept."""

    def logits(
        self, embedded: Tensor | None, batch: Batch, layer: str = "word", module: Any = None
    ) -> Tensor:
        def read(chain: Continuation, **encoded: Any) -> Any:
            decoder_ids = torch.cat([self.decoder_start, chain.ids]).repeat(len(batch.ids), 1)
            return self.forward(embedded, batch, layer, module, decoder_input_ids=decoder_ids, **encoded)

        first = read(self.chains[0])
        encoded = BaseModelOutput(last_hidden_state=first.encoder_last_hidden_state)
        outputs = [first, *(read(chain, encoder_outputs=encoded) for chain in self.chains[1:])]
        steps = (output.logits[:, len(self.decoder_start) - 1 :] for output in outputs)
        return total([chain.log_probabilities(own) for chain, own in zip(self.chains, steps, strict=True)])


def total(parts: list[Tensor]) -> Tensor:
    return torch.stack(parts).sum(0)
