"""A language model as a backend that scores answers.

A row of ids is the prompt and then the answer. Its type ids are 0 for the prompt, and 1 for the answer.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from os.path import commonprefix
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from tokentilt.backends.base import AnswerBackend, Generation, Need, Outputs
from tokentilt.backends.network import thoughts
from tokentilt.backends.network.language import shortened
from tokentilt.backends.network.protocol import Pooled
from tokentilt.backends.network.writing import Writing
from tokentilt.config.question import Question
from tokentilt.core.documents import Answer, Document
from tokentilt.core.errors import InputError
from tokentilt.features.base import Features, TokenRow
from tokentilt.features.tokens import Tokens
from tokentilt.models import generation
from tokentilt.models.batches import Batch

_PROMPT, _ANSWER = 0, 1  # type ids
_FOR_THE_ANSWER = 0.25  # of the model's limit: the most that a long text gives up for a generated answer
_STAND_IN = Answer(string="It is so.")


class ScoredTokens(NamedTuple):
    """The tokens of an answer whose log-probabilities are the output."""

    ids: tuple[int, ...]
    starts: np.ndarray  # of each, in the answer's string
    shared: int = 0  # characters at the prompt's end that the first of them holds


class AnswerPlaces(NamedTuple):
    """Where each row of a batch has its answer. A step is a token of an answer."""

    first: Tensor  # [rows]
    ids: Tensor  # [rows, steps]
    is_within: Tensor  # [rows, steps]: false past the end of a shorter answer

    @classmethod
    def of(cls, batch: Batch) -> "AnswerPlaces":
        """Locate the answer at the end of each row: its first position and its ids, padded to one length."""
        counts = (batch.type_ids == _ANSWER).sum(1)
        first = batch.lengths - counts
        steps = torch.arange(int(counts.max()), device=counts.device)
        places = (first[:, None] + steps).clamp(max=batch.ids.shape[1] - 1)
        return cls(first, batch.ids.gather(1, places), steps < counts[:, None])

    def log_probabilities(self, logits: Tensor) -> Tensor:
        """Return the log-probability of each answer token [rows, steps], with 0 past an answer's end.

        `logits` [rows, steps, vocabulary] are the model's predictions for those tokens.
        """
        return torch.where(self.is_within, log_probabilities(logits, self.ids), 0)


def log_probabilities(logits: Tensor, ids: Tensor) -> Tensor:
    """Return the log-probability of each id, from logits [..., vocabulary]."""
    logits = logits.float()
    return logits.gather(-1, ids[..., None])[..., 0] - logits.logsumexp(-1)


class Answering(Writing, AnswerBackend):
    """What causal and sequence-to-sequence models share."""

    options = (*Writing.options, "outcome")  # which `cite` looks for in the answer
    is_deterministic = True  # the check of its route has asked twice, and a long context is expensive

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        question: Question,
        documents: Sequence[Document] = (),
        **running: Any,
    ) -> None:
        """Set up a language model to score answers, and choose a route for it.

        `documents` are all those that it will be run on: the route is checked on the longest.
        """
        super().__init__(model, tokenizer, question, **running)
        self.max_new_tokens = question.most_new_tokens
        self.reserved = min(self.max_new_tokens, int(_FOR_THE_ANSWER * self.encoder.max_length))
        # Cached, since the same answer is scored under many masks of its prompt.
        self.scored_tokens = lru_cache(4096)(self._tokenize_answer)
        self._decoded = lru_cache(4096)(self._decode)
        self.choose_route_for(documents, "answer")

    def settings(self) -> dict[str, Any]:
        return super().settings() | ({"thinking": True} if self.prompt.thinks else {})

    def lacks(self, need: Need) -> str | None:
        """Return why the model cannot supply `need`, or None."""
        if self.prompt.thinks:
            return (
                "a thinking model writes its thought anew for each text; to skip it, set `thinking` to false"
            )
        return super().lacks(need)

    # Answers

    def _tokenize_answer(self, answer: Answer) -> ScoredTokens:
        """Return the ids and character offsets of an answer's tokens.

        A generated answer keeps the ids that the model wrote. An answer that the user gave is tokenised as a
        continuation of the prompt, and is refused if it is empty or too long for the model.
        """
        if answer.token_ids:
            return self._decoded(answer.token_ids)[1]
        shared, ((ids, starts),) = self.prompt.answer_tokens(self.encoder, [answer.string])
        if not 0 < len(ids) < self.encoder.max_length:
            raise InputError(
                f"The answer {answer.string!r:.60} has {len(ids)} tokens, and the model takes 1 to "
                f"{self.encoder.max_length - 1}. Give another."
            )
        return ScoredTokens(ids, starts, shared)

    def _decode(self, written: tuple[int, ...]) -> tuple[Answer, ScoredTokens]:
        """Decode generated token ids. Return the answer, and the ids and offsets of the tokens to score.

        A final end-of-sequence token is not scored, unless it is the only token.
        """
        has_end_token = written[-1] in self.end_ids
        ids = written[:-1] if len(written) > 1 and has_end_token else written
        *prefixes, string = self.encoder.tokenizer.batch_decode(
            [list(ids[:end]) for end in range(1, len(ids) + 1)],
            skip_special_tokens=True,
            clean_up_tokenization_spaces=False,
        )
        if has_end_token and len(written) == 1:
            string = ""
        # A token starts where the tokens before it end. The bytes of an unfinished character are decoded as
        # other characters, so only what agrees with the whole string is counted.
        shared = [len(commonprefix([one, string])) for one in prefixes]  # noqa: RUF071  # they are no paths
        starts = np.maximum.accumulate([0, *shared])
        is_finished = has_end_token or any(stop in string for stop in generation.stop_strings(self.plain))
        return Answer(string=string, token_ids=written, is_cut_off=not is_finished), ScoredTokens(ids, starts)

    def answer_starts(self, answer: Answer) -> np.ndarray:
        """Return the character offset, in the answer's string, at which each of its tokens starts."""
        return self.scored_tokens(answer).starts

    def prompt_to_bytes(self, prompt: TokenRow) -> bytes:
        """Serialise a prompt's ids, as the key under which its generated answer is cached."""
        return prompt.ids.tobytes()

    def generated_answer(self, prompt: TokenRow, generated: Generation) -> Answer:
        """Return the answer whose token ids `generate` returned for a prompt."""
        written = generation.up_to_end(cast(list[int], generated), self.end_ids)
        forces_end = self.plain.generation_config.forced_eos_token_id is not None
        if forces_end and len(written) >= max(2, self.most_new_tokens(prompt)):
            written.pop()  # the model did not choose to end here
        return self._decoded(tuple(written))[0]

    def with_answer(self, prompt: Features, answer: Answer) -> Features:
        """Return the prompt's tokens followed by those of the answer that was generated for it."""
        assert isinstance(prompt, Tokens)
        answered = replace(prompt, document=prompt.document.with_answer(answer))
        return self._followed_by(answered, self.scored_tokens(answer).ids)

    # Inputs

    def tokenize(self, documents: Sequence[Document]) -> list[Tokens]:
        """Return the tokens of each document's filled prompt, followed by those of any answer."""
        return [self._tokenize(document) for document in documents]

    def _tokenize(self, document: Document) -> Tokens:
        """Return the tokens of one document's filled prompt, followed by those of its answer if it has one.

        For a causal model, the text is truncated to leave room for the answer. A generated answer gets a
        fixed amount of room, so that the text is cut the same way before and after generation. So does a
        thought.
        """
        answer = document.answer
        scored = self.scored_tokens(answer) if answer else ScoredTokens((), np.empty(0))
        is_given = answer is not None and not answer.token_ids  # by the user, and not generated
        room = len(scored.ids) if is_given else self.reserved
        if self.prompt.thinks:
            room += min(thoughts.MOST_TOKENS, int(_FOR_THE_ANSWER * self.encoder.max_length))
        (prompt,) = self.prompt.encode(self.encoder, [document], room if self.is_causal else 0, scored.shared)
        return self._followed_by(prompt, scored.ids)

    def _followed_by(self, prompt: Tokens, answer_ids: Sequence[int]) -> Tokens:
        """Return the prompt's tokens with the answer's appended. Type ids tell the two parts apart."""
        spellings = self.encoder.tokenizer.convert_ids_to_tokens(list(answer_ids))
        prompt = replace(prompt, type_ids=np.full(len(prompt), _PROMPT))
        return prompt.with_fixed_tail(answer_ids, _ANSWER, [str(one) for one in spellings])

    def _with_stand_in(self, prompt: Tokens, length: int = 0) -> Tokens:
        """Return the prompt followed by a placeholder answer, to test the model before any is generated.

        The placeholder is repeated or cut to `length` tokens. With 0, it is one short sentence.
        """
        ids = self.scored_tokens(_STAND_IN).ids
        return self._followed_by(prompt, np.resize(ids, length or min(len(ids), self.reserved)).tolist())

    def tokenize_for_trial(self, documents: Sequence[Document]) -> list[Tokens]:
        """Return short inputs to test the model on: each prompt, truncated, with a placeholder answer."""
        prompts = (tokens.take(tokens.type_ids == _PROMPT) for tokens in self.tokenize(documents))
        return [self._with_stand_in(shortened(prompt)) for prompt in prompts]

    def longest_inputs(self, documents: Sequence[Document]) -> list[Tokens]:
        """Tokenise the documents. One with no answer yet gets a placeholder that fills the reserved room."""
        return [
            tokens if tokens.document.answer else self._with_stand_in(tokens, self.reserved)
            for tokens in self.tokenize(documents)
        ]

    # Outputs

    def run(self, inputs: Sequence[TokenRow]) -> Outputs:
        return super().run([self.with_thought(row) for row in inputs])

    def run_in_batches(self, inputs: Sequence[TokenRow]) -> Iterator[tuple[list[int], Outputs]]:
        return super().run_in_batches([self.with_thought(row) for row in inputs])

    def run_together(self, batches: Sequence[Sequence[TokenRow]]) -> list[np.ndarray]:
        """Run the batches, and return the log-probabilities of each row's answer tokens, without padding."""
        rows = (row for batch in batches for row in batch)
        padded = super().run_together(batches)
        return [output[: self.query_count(row)] for row, output in zip(rows, padded, strict=True)]

    def plain_output(self, text: Tokens) -> Tensor:
        """Return the log-probability of each answer token of one text, from the plain model."""
        answer = AnswerPlaces.of(self.batch([text]))
        steps = self.plain_steps(self.batch([text.take(text.type_ids == _PROMPT)]), answer.ids[0, :-1])
        return answer.log_probabilities(steps)[0]

    @abstractmethod
    def answer_attention(self, row: Batch) -> Sequence[Tensor]:
        """Return each layer's attention [1, heads, answer tokens, keys], for a batch of one row.

        The queries are the positions that predict the answer's tokens.
        """

    @torch.no_grad()
    def attention(self, batch: Batch) -> Tensor:
        """Return the attention [rows, keys, layers, queries], averaged over heads and padded with zeros.

        There is one query for each token of a row's answer.
        """
        most_steps = AnswerPlaces.of(batch).ids.shape[1]
        by_row = []
        for index in range(len(batch.ids)):
            layers = self.answer_attention(batch.row(index))
            maps = torch.cat([layer.float().mean(1) for layer in layers]).permute(2, 0, 1)
            padding = (0, most_steps - maps.shape[2], 0, 0, 0, batch.ids.shape[1] - len(maps))
            by_row.append(torch.nn.functional.pad(maps, padding))
        return torch.stack(by_row)

    def query_count(self, row: TokenRow) -> int:
        """Return the number of the row's answer tokens, each of which is a query in `attention`."""
        return int(np.count_nonzero(row.type_ids))  # the prompt's type id is 0

    def pooled_token(self) -> Pooled:
        """Return "mean": the attention from every answer token has the same weight."""
        return "mean"
