"""A served model that scores a given answer, as vLLM and llama.cpp can."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from tokentilt.backends.base import AnswerBackend, Generation, Outputs
from tokentilt.backends.served.chatting import Chatting
from tokentilt.config.request import ModelRequest
from tokentilt.core.conversations import tools_of
from tokentilt.core.documents import Answer, Document
from tokentilt.core.errors import InputError
from tokentilt.core.notes import Note
from tokentilt.core.traits import Traits
from tokentilt.models.scorers import Scorer, find_scorer
from tokentilt.store.request_counter import Event


class ServedAnswers(Chatting, AnswerBackend):
    """It writes an answer through the chat API, at temperature 0, and scores it through the server's own."""

    options = ("prompt", "system", "outcome")
    traits = Traits(is_served=True, is_opaque=True)
    output_length = "mostly one token of output each"

    def __init__(self, request: ModelRequest, documents: Sequence[Document]) -> None:
        super().__init__()
        self.connect(request, documents)

    @cached_property
    def _scorer(self) -> Scorer:
        """The server's way to score an answer. It is found and checked on first use."""
        scorer = find_scorer(self.client)
        if scorer is None:
            remedy = (
                "Explain the given answers on a local model, or on one of those servers."
                if self.request.answer
                else "Say what counts in a reply with --outcome (`outcome` in a study or in Python), such as "
                '"24 episodes". That needs no log-probabilities.'
            )
            raise InputError(
                f"The server at {self.server.address} does not tell how likely a given answer is, as vLLM "
                f"and llama.cpp do. {remedy}"
            )
        return scorer

    def trial(self, documents: Sequence[Document]) -> tuple[Outputs, list[Note]]:
        """Score the answers of the first documents, and record how many requests such an answer takes."""
        outputs = self.run(documents)
        requests = [self._scorer.requests_for(len(output)) for output in outputs]
        self.server.fewest_per_output = min(requests)
        self.server.most_per_output = max(requests)
        return outputs, []

    def generate(self, prompt: Document, stop_after: int | None = None) -> Generation:
        """Return the text of the model's greedy reply, and whether it was cut off."""
        reply = self.complete(prompt, stop_after or self.request.most_new_tokens, temperature=0).reply
        self.server.counter.add(Event.ANSWERED)
        return [reply.shown, reply.is_cut_off]

    def generations(
        self, prompts: Sequence[Document], stop_after: int | None
    ) -> Iterator[tuple[int, Generation]]:
        _ = self._scorer  # so that no text goes to a server that could not score the answer
        return self.server.concurrently(partial(self.generate, stop_after=stop_after), prompts)

    def generated_answer(self, prompt: Document, generated: Generation) -> Answer:
        text, is_cut_off = generated
        return Answer(string=text, is_cut_off=is_cut_off)

    def answer_starts(self, answer: Answer) -> np.ndarray:
        """Return where each of the answer's tokens starts. An empty answer counts as one certain token."""
        return self._scorer.starts(answer.string) if answer.string else np.zeros(1, dtype=int)

    def run(self, inputs: Sequence[Document]) -> Outputs:
        by_index = {index: output for (index,), (output,) in self.run_in_batches(inputs)}
        return [by_index[index] for index in range(len(inputs))]

    def run_in_batches(self, inputs: Sequence[Document]) -> Iterator[tuple[list[int], Outputs]]:
        """Score each document's answer, several at once. Yield ([index], [log-probabilities]) for each."""
        scorer = self._scorer

        def score(document: Document) -> list[float]:
            answer = cast(Answer, document.answer).string
            return scorer.score(self.conversation(document), answer, tools_of(document)) if answer else [0.0]

        for index, logprobs in self.server.concurrently(score, inputs):
            self.server.counter.add(Event.ANSWERED)
            yield [index], [np.array(logprobs)]

    def comparable(self, output: np.ndarray) -> np.ndarray:
        """Return probabilities, as the log-probability of an unlikely token moves much with rounding."""
        return np.exp(output)

    def settings(self) -> dict[str, Any]:
        return self.server_settings()
