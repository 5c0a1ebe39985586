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
from tokentilt.config.question import USUAL_NEW_TOKENS, Question
from tokentilt.core.class_names import check_first_token_is_verdict, opening_class
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.notes import Note
from tokentilt.core.outputs import Head
from tokentilt.core.traits import Traits
from tokentilt.features.tokens import Tokens
from tokentilt.models import generation
from tokentilt.models.batches import Batch
from tokentilt.models.memory import TOO_LONG, told_if_out_of_memory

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
        """Set up a language model as a classifier: tokenise the class names, and choose a route.

        `documents` are all those that it will be run on: the route is checked on the longest.
        """
        self.classes = question.asked_classes()
        super().__init__(model, tokenizer, question, **running)
        self.encoder.check_spelling("classes", self.classes)
        # The prompt's last few characters may merge into the first token of a class name.
        self._shared_characters, names = self.prompt.answer_tokens(self.encoder, self.classes)
        self.class_ids = [name.ids for name in names]
        are_distinct = len(set(self.class_ids)) == len(self.classes)
        if len(self.classes) < 2 or not all(self.class_ids) or not are_distinct:
            raise InputError("`classes` must be two or more answers that this tokenizer tells apart.")
        # The token sequences to put after the prompt, one pass each, so that every class name is scored.
        self.chains = continuations.chains(self.class_ids, self.device)
        self.most_passes = len(self.chains)
        self.prepare()
        self.choose_route_for(documents, tuple(self.class_ids))

    def prepare(self) -> None:
        """Let a subclass set up what it needs before routes are tested. By default this does nothing."""

    def tokenize(self, documents: Sequence[Document]) -> list[Tokens]:
        """Return each document's prompt, cut so that the longest class name still has room after it."""
        # A name's last token is only predicted, and an encoder-decoder reads names in its decoder.
        reserved = max(map(len, self.class_ids)) - 1 if self.is_causal else 0
        return self.prompt.encode(self.encoder, documents, reserved, self._shared_characters)

    def settings(self) -> dict[str, Any]:
        spelled = [[self.spelling(token) for token in ids] for ids in self.class_ids]
        return super().settings() | {"task": "prompted", "head": self.head, "class_tokens": spelled}

    def remarks(self, documents: Sequence[Document]) -> list[Note]:
        """Return the usual notes, plus one if the class names get little probability on the first texts."""
        remarks = super().remarks(documents)
        sample = self.tokenize(documents[:_DOCUMENTS_FOR_REMARK])
        logits = self.run_together([[row_of(text)] for text in sample])
        probability = float(np.median(np.exp(logits).sum(1)))  # the logits are log-probabilities
        if probability < LITTLE_ON_ANSWERS:
            likeliest = self._likeliest_token(sample[0])
            remarks.append(Note("unlikely_classes", probability=probability, likeliest=likeliest))
        return remarks

    def check_as_judge(self, documents: Sequence[Document]) -> None:
        """Refuse a judge whose whole reply opens with one class, and goes on to another."""
        tokenizer = self.encoder.tokenizer
        for prompt in self.tokenize(documents):
            ids = self.batch([prompt]).ids
            room = self.encoder.max_length - ids.shape[1] if self.is_causal else self.encoder.max_length
            if room < 1:
                continue
            with self.working(exact=True), told_if_out_of_memory(TOO_LONG):
                (sequence,) = generation.greedy(
                    self.writer, tokenizer, ids, min(room, USUAL_NEW_TOKENS)
                ).sequences
            written = sequence[ids.shape[1] if self.is_causal else 1 :].tolist()
            written = generation.up_to_end(
                written, [one for one in [self.prompt.end_of_turn] if one is not None]
            )
            reply = tokenizer.decode(written, skip_special_tokens=True)
            if first := opening_class(reply, self.classes):
                check_first_token_is_verdict(reply, first, self.classes)

    def _likeliest_token(self, prompt: Tokens) -> str:
        """Return the token that the model would write first after a prompt."""
        with self.working(), told_if_out_of_memory(TOO_LONG):
            token_id = self.next_token_logits(self.batch([prompt]))[0].argmax()
        return str(self.encoder.tokenizer.decode([int(token_id)]))

    def plain_output(self, text: Tokens) -> Tensor:
        """Return each class name's log-probability after one prompt, from the plain model.

        Each of `chains` is a token sequence that follows the prompt and scores some of the names in one pass.
        """
        batch = self.batch([text])
        parts = [chain.log_probabilities(self.plain_steps(batch, chain.ids)) for chain in self.chains]
        return total(parts)[0]


class PromptedSeq2Seq(Prompted):
    """The encoder reads each row once for all classes. It sees both ways, so no prefix can be kept."""

    def logits(
        self, embedded: Tensor | None, batch: Batch, layer: str = "word", module: Any = None
    ) -> Tensor:
        """Return each class name's log-probability [rows, classes], running the encoder only once.

        The decoder runs once for each of `chains`, a token sequence that scores some of the names.
        """

        def run_chain(chain: Continuation, **encoded: Any) -> Any:
            """Return the model's raw output when the decoder gets its start tokens and then `chain.ids`."""
            decoder_ids = torch.cat([self.decoder_start, chain.ids]).repeat(len(batch.ids), 1)
            return self.forward(embedded, batch, layer, module, decoder_input_ids=decoder_ids, **encoded)

        first = run_chain(self.chains[0])
        encoded = BaseModelOutput(last_hidden_state=first.encoder_last_hidden_state)
        outputs = [first, *(run_chain(chain, encoder_outputs=encoded) for chain in self.chains[1:])]
        first_step = len(self.decoder_start) - 1  # the last start token predicts a name's first token
        parts = [
            chain.log_probabilities(output.logits[:, first_step:])
            for chain, output in zip(self.chains, outputs, strict=True)
        ]
        return total(parts)


def total(parts: list[Tensor]) -> Tensor:
    """Merge log-probabilities [rows, classes] from several passes, by adding them.

    Each class is scored in exactly one of the `parts`, and is 0 in the others.
    """
    return torch.stack(parts).sum(0)
