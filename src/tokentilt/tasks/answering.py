"""A language model's answer as what is explained. The output is its summed log-probability.

A row of ids is the prompt and then the answer. Its type ids are 0 for the prompt, and for each of the
answer's tokens the number of its statement, from 1. Each statement has an output, so one pass serves all.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tokentilt.config.request import ModelRequest
from tokentilt.core import documents
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.units import unit_spans
from tokentilt.models import generation
from tokentilt.models.batches import Batch
from tokentilt.models.tokens import Tokens
from tokentilt.store.attributions import UNFINISHED, UNLIKELY, UNLIKELY_BELOW
from tokentilt.tasks.abilities import Pooled
from tokentilt.tasks.base import SEVERAL_QUERIES, Head, Need
from tokentilt.tasks.language import LanguageTask, shortened

_FOR_THE_ANSWER = 0.25  # of the model's limit: the most that a long text gives up for a generated answer
_STAND_IN = "It is so."


@dataclass(frozen=True, eq=False)
class Answer:
    statements: list[str]
    ids: tuple[int, ...]
    numbers: np.ndarray  # of each token's statement, from 1
    shared: int = 0  # characters at the prompt's end that its first token holds


class AnswerPlaces(NamedTuple):
    """Where each row of a batch has its answer. Past an answer's end, `numbers` is 0."""

    first: Tensor  # [rows]
    ids: Tensor  # [rows, steps]
    numbers: Tensor  # [rows, steps]

    @classmethod
    def of(cls, batch: Batch) -> "AnswerPlaces":
        counts = (batch.type_ids > 0).sum(1)
        first, steps = batch.lengths - counts, torch.arange(int(counts.max()), device=counts.device)
        places = (first[:, None] + steps).clamp(max=batch.ids.shape[1] - 1)
        numbers = batch.type_ids.gather(1, places) * (steps < counts[:, None])
        return cls(first, batch.ids.gather(1, places), numbers)


def log_probabilities(logits: Tensor, ids: Tensor) -> Tensor:
    logits = logits.float()
    return logits.gather(-1, ids[..., None])[..., 0] - logits.logsumexp(-1)


class Answering(LanguageTask):
    """What causal and sequence-to-sequence models share. `texts` are all that it will be asked about."""

    head: Head = "identity"
    has_answers = True

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        request: ModelRequest,
        texts: Sequence[Document] = (),
        **running: Any,
    ) -> None:
        super().__init__(model, tokenizer, request, **running)
        self.generates, self._key, self._most = request.generate, request.answer, request.max_new_tokens
        self.classes = ["answer", *(f"statement {number}" for number in range(2, request.statements + 1))]
        self._given, self._generated = (
            lru_cache(4096)(self._read_given),
            lru_cache(4096)(self._read_generated),
        )
        self._reserved = min(self._most, int(_FOR_THE_ANSWER * self.encoder.max_length))
        self.settle_on(texts, len(self.classes))

    # Answers

    def _answer_to(self, text: Document) -> Answer | None:
        """None where the model has yet to write it."""
        if self._key:
            return self._given(dict(text.fields)[self._key])
        return None if text.answer is None else self._generated(text.answer.token_ids)

    def _known_answer(self, text: Document) -> Answer:
        answer = self._answer_to(text)
        assert answer is not None
        return answer

    def _read_given(self, string: str) -> Answer:
        shared, ((ids, starts),) = self.prompt.answer_tokens(self.encoder, [string])
        if not 0 < len(ids) < self.encoder.max_length:
            raise InputError(
                f"The answer {string!r:.60} has {len(ids)} tokens, and the model takes 1 to "
                f"{self.encoder.max_length - 1}. Give another."
            )
        return replace(self._in_statements(string, ids, starts), shared=shared)

    def _read_generated(self, written: tuple[int, ...]) -> Answer:
        """The token that ends it is scored only where the model wrote nothing else."""
        ids = written[:-1] if len(written) > 1 and self._is_finished(written) else written
        beginnings = self.encoder.tokenizer.batch_decode(
            [list(ids[:end]) for end in range(1, len(ids) + 1)],
            skip_special_tokens=True,
            clean_up_tokenization_spaces=False,
        )
        return self._in_statements(beginnings[-1], ids, np.array([0, *map(len, beginnings[:-1])]))

    def _is_finished(self, written: tuple[int, ...]) -> bool:
        return written[-1] in generation.end_ids(self.plain)

    def _in_statements(self, string: str, ids: tuple[int, ...], starts: np.ndarray) -> Answer:
        """The last statement that has an output takes all the rest."""
        sentences = unit_spans(Document.of(string), 0, "sentence").tolist() if len(self.classes) > 1 else []
        ends = [*(end for _, end in sentences[:-1][: len(self.classes) - 1]), len(string)]
        statements = [string[start:end].strip() for start, end in zip([0, *ends], ends, strict=False)]
        return Answer(statements, ids, 1 + np.searchsorted(ends[:-1], starts, "right"))

    def generate(self, prompt: Tokens) -> tuple[int, ...]:
        before = len(prompt) if self.is_causal else len(self.decoder_start)
        most = min(self._most, self.encoder.max_length - before)
        with self.working():
            # `generate` counts the tokens of a decoder's start as new, but for the first.
            steps = most if self.is_causal else most + before - 1
            (sequence,) = generation.greedy(self.plain, self.batch([prompt]).ids, steps).sequences
        if len(sequence) <= before:  # it ended in place of the start token that it usually writes
            return (int(sequence[-1]),)
        return tuple(sequence[before:].tolist())

    def output_name(self, text: Document, index: int) -> str:
        return "".join(self._known_answer(text).statements[index : index + 1])

    def statement_count(self, text: Document) -> int:
        return len(self._known_answer(text).statements)

    def output_scale(self, text: Document) -> int:
        return len(self._known_answer(text).ids)

    def caveat(self, text: Tokens) -> str | None:
        if written := text.source.answer and text.source.answer.token_ids:
            return None if self._is_finished(written) else UNFINISHED
        return (
            UNLIKELY
            if text.logits.sum() / self.output_scale(text.source) < math.log(UNLIKELY_BELOW)
            else None
        )

    # Inputs

    def encode(self, texts: Sequence[Document]) -> list[Tokens]:
        """A text that has no answer yet is its prompt alone. It is cut as it will be with one."""
        encoded = []
        for text in texts:
            answer = self._answer_to(text)
            reserved = len(answer.ids) if answer and not self.generates else self._reserved
            shared = answer.shared if answer else 0
            (prompt,) = self.prompt.encode(self.encoder, [text], reserved * self.is_causal, shared)
            encoded.append(self._followed_by(prompt, answer) if answer else prompt)
        return encoded

    def with_answer(self, prompt: Tokens, answer_ids: tuple[int, ...]) -> Tokens:
        answered = replace(prompt, source=prompt.source.with_answer(documents.Answer(token_ids=answer_ids)))
        return self._followed_by(answered, self._generated(answer_ids))

    def _followed_by(self, prompt: Tokens, answer: Answer) -> Tokens:
        spellings = self.encoder.tokenizer.convert_ids_to_tokens(list(answer.ids))
        prompt = replace(prompt, type_ids=np.zeros_like(prompt.ids))
        return prompt.with_fixed_tail(answer.ids, answer.numbers, [str(one) for one in spellings])

    def _with_stand_in(self, prompt: Tokens, length: int = 0) -> Tokens:
        """An answer for the last output, which is the one that the trials look at."""
        ids = self._given(_STAND_IN).ids
        ids = tuple(np.resize(ids, length or min(len(ids), self._reserved)).tolist())
        return self._followed_by(prompt, Answer([], ids, np.full(len(ids), len(self.classes))))

    def trial(self, texts: Sequence[Document]) -> list[Tokens]:
        return [
            self._with_stand_in(shortened(text.take(~text.fixed | (text.type_ids == 0))))
            for text in self.encode(texts)
        ]

    def longest_inputs(self, texts: Sequence[Document]) -> list[Tokens]:
        encoded = self.encode(texts)
        return (
            [self._with_stand_in(prompt, self._reserved) for prompt in encoded] if self.generates else encoded
        )

    def settings(self) -> dict[str, Any]:
        source = {"max_new_tokens": self._most} if self.generates else {"answer": self._key}
        return super().settings() | {"task": "answer", **source}

    def lacks(self, need: Need) -> str | None:
        return SEVERAL_QUERIES if need == "transformer" else super().lacks(need)

    # Outputs

    def by_statement(self, by_token: Tensor, numbers: Tensor) -> Tensor:
        """The sums [rows, statements] of values [rows, steps]."""
        sums = by_token.new_zeros(len(by_token), len(self.classes) + 1)
        return sums.scatter_add(1, numbers, by_token)[:, 1:]

    def reference(self, text: Tokens) -> Tensor:
        answer = AnswerPlaces.of(self.batch([text]))
        steps = self.plain_steps(self.batch([text.take(text.type_ids == 0)]), answer.ids[0, :-1])
        return self.by_statement(log_probabilities(steps, answer.ids), answer.numbers)[0]

    @abstractmethod
    def answer_attention(self, row: Batch) -> Sequence[Tensor]:
        """For each layer [1, heads, steps, keys]: the attention of the places that predict the answer."""

    @torch.no_grad()
    def attention(self, batch: Batch) -> Tensor:
        """Each statement is one query: the mean over its tokens."""
        by_row = []
        for index in range(len(batch.ids)):
            row = batch.row(index)
            maps = torch.cat([layer.mean(1) for layer in self.answer_attention(row)]).float()
            members = torch.nn.functional.one_hot(AnswerPlaces.of(row).numbers[0] - 1, len(self.classes))
            pooled = torch.einsum("lsk,sq->klq", maps, members / members.sum(0).clamp(min=1))
            by_row.append(torch.nn.functional.pad(pooled, (0, 0, 0, 0, 0, batch.ids.shape[1] - len(pooled))))
        return torch.stack(by_row)

    def pooled_token(self) -> Pooled:
        return "mean"

    def pooling(self, queries: int, target: int) -> np.ndarray:
        return np.eye(queries)[target]


class AnsweringSeq2Seq(Answering):
    """The encoder gets each row's prompt, and the decoder its answer."""

    def _run(self, embedded: Tensor | None, batch: Batch, module: Any, **more: Any) -> Any:
        answer = AnswerPlaces.of(batch)
        width = int(answer.first.max())
        mask = (torch.arange(width, device=self.device) < answer.first[:, None]).long()
        prompts = Batch(batch.ids[:, :width], batch.type_ids[:, :width], mask)
        decoder_ids = torch.cat([self.decoder_start.expand(len(mask), -1), answer.ids[:, :-1]], 1)
        embedded = None if embedded is None else embedded[:, :width]
        return self.run(embedded, prompts, module=module, decoder_input_ids=decoder_ids, **more)

    def logits(
        self, embedded: Tensor | None, batch: Batch, layer: str = "word", module: Any = None
    ) -> Tensor:
        answer = AnswerPlaces.of(batch)
        steps = self._run(embedded, batch, module).logits[:, len(self.decoder_start) - 1 :]
        return self.by_statement(log_probabilities(steps, answer.ids), answer.numbers)

    def answer_attention(self, row: Batch) -> Sequence[Tensor]:
        maps = self._run(None, row, self.eager(), output_attentions=True).cross_attentions
        return [layer[:, :, len(self.decoder_start) - 1 :] for layer in maps]
