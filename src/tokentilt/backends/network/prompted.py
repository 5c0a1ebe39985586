"""A language model asked by a prompt. A class's logit is the log-probability of its name."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput

from tokentilt.backends.base import LITTLE_ON_ANSWERS, ClassBackend
from tokentilt.backends.network import continuations
from tokentilt.backends.network.batched import row_of
from tokentilt.backends.network.continuations import Continuation
from tokentilt.backends.network.language import LanguageModel
from tokentilt.config.request import Question
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.notes import Note
from tokentilt.core.outputs import Head
from tokentilt.core.traits import Traits
from tokentilt.features.tokens import Tokens
from tokentilt.models.batches import Batch

_DOCUMENTS_FOR_REMARK = 3  # on which we measure how much probability the classes get


class Prompted(LanguageModel, ClassBackend):
    """What causal and sequence-to-sequence models share."""

    head: Head = "softmax"
    traits = Traits(is_prompted=True)

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        question: Question,
        documents: Sequence[Document] = (),
        **running: Any,
    ) -> None:
        """Tokenise the classes' names and choose a route. `documents` are all that it will be asked about."""
        self.classes = question.asked_classes()
        super().__init__(model, tokenizer, question, **running)
        self._shared_characters, names = self.prompt.answer_tokens(self.encoder, self.classes)
        self.class_ids = [name.ids for name in names]
        are_distinct = len(set(self.class_ids)) == len(self.classes)
        if len(self.classes) < 2 or not all(self.class_ids) or not are_distinct:
            raise InputError("`classes` must be two or more answers that this tokenizer tells apart.")
        self.chains = continuations.chains(self.class_ids, self.device)
        self.most_passes = len(self.chains)
        self.prepare()
        self.choose_route_for(documents, tuple(self.class_ids))

    def prepare(self) -> None:
        """Set up what this kind of model needs to score the classes, before a route is tried."""

    def tokenize(self, documents: Sequence[Document]) -> list[Tokens]:
        """Return each document's prompt, cut so that the longest class name still has room after it."""
        reserved = max(map(len, self.class_ids)) - 1 if self.is_causal else 0
        return self.prompt.encode(self.encoder, documents, reserved, self._shared_characters)

    def settings(self) -> dict[str, Any]:
        spelled = [[self.spelling(token) for token in ids] for ids in self.class_ids]
        return super().settings() | {"task": "prompted", "head": self.head, "class_tokens": spelled}

    def remarks(self, documents: Sequence[Document]) -> list[Note]:
        """Add a remark if the model puts little probability on the classes' names."""
        remarks = super().remarks(documents)
        sample = self.tokenize(documents[:_DOCUMENTS_FOR_REMARK])
        logits = self.run_together([[row_of(text)] for text in sample])
        probability = float(np.median(np.exp(logits).sum(1)))
        if probability < LITTLE_ON_ANSWERS:
            likeliest = self._likeliest_token(sample[0])
            remarks.append(Note("unlikely_classes", probability=probability, likeliest=likeliest))
        return remarks

    def _likeliest_token(self, prompt: Tokens) -> str:
        """Return the token that the model would write first after a prompt."""
        with self.working():
            token_id = self.next_token_logits(self.batch([prompt]))[0].argmax()
        return str(self.encoder.tokenizer.decode([int(token_id)]))

    def plain_output(self, text: Tokens) -> Tensor:
        """Return each class's log-probability after one prompt, from a plain pass for each chain."""
        batch = self.batch([text])
        parts = [chain.log_probabilities(self.plain_steps(batch, chain.ids)) for chain in self.chains]
        return total(parts)[0]


class PromptedSeq2Seq(Prompted):
    """The encoder reads each row once for all classes. It sees both ways, so no prefix can be kept."""

    def logits(
        self, embedded: Tensor | None, batch: Batch, layer: str = "word", module: Any = None
    ) -> Tensor:
        """Return each class's log-probability [rows, classes], from a decoder pass for each chain."""

        def run_chain(chain: Continuation, **encoded: Any) -> Any:
            """Return the model's raw output, with the chain as the decoder's input."""
            decoder_ids = torch.cat([self.decoder_start, chain.ids]).repeat(len(batch.ids), 1)
            return self.forward(embedded, batch, layer, module, decoder_input_ids=decoder_ids, **encoded)

        first = run_chain(self.chains[0])
        encoded = BaseModelOutput(last_hidden_state=first.encoder_last_hidden_state)
        outputs = [first, *(run_chain(chain, encoder_outputs=encoded) for chain in self.chains[1:])]
        first_step = len(self.decoder_start) - 1
        parts = [
            chain.log_probabilities(output.logits[:, first_step:])
            for chain, output in zip(self.chains, outputs, strict=True)
        ]
        return total(parts)


def total(parts: list[Tensor]) -> Tensor:
    """Return the sum of the continuations' log-probabilities. Each class is scored in one of them."""
    return torch.stack(parts).sum(0)
