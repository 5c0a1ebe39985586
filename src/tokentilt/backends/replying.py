"""Models whose whole replies are read by the user's `outcome`: a function, or a language model."""

import json
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np

from tokentilt.backends.base import A_FUNCTION, A_WRITER, AnswerBackend, Origin, ReplyBackend, Sample
from tokentilt.backends.function import as_input, call
from tokentilt.backends.network.loading import open_for_documents
from tokentilt.config.request import ModelRequest
from tokentilt.core.conversations import chat_messages, is_conversation, tools_of
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError, ModelError
from tokentilt.core.notes import Note
from tokentilt.core.outcomes import rule_name
from tokentilt.core.replies import Reply
from tokentilt.core.slots import Template
from tokentilt.core.traits import Traits
from tokentilt.features.base import Features
from tokentilt.models import functions
from tokentilt.store.files import digest
from tokentilt.store.request_counter import Event, RequestCounter

USUAL_SAMPLES = 10
_YES_OR_NO = ["no", "yes"]
_TRIAL_ROUNDS = 3  # of replies to the first texts, before a model is refused as unreadable


def open_replying(request: ModelRequest, documents: Sequence[Document]) -> "Replying | None":
    """Return the backend that reads the replies of a function or of a network, or None if none is asked for.

    `cite` scores a network's answer instead, if `outcome` is a plain regular expression and the text is no
    conversation.
    """
    is_function = functions.predictor(request.model) is not None
    if is_function and (request.answer or (request.generate and not request.outcome)):
        raise InputError(
            f"{functions.name_of(request.model)} is a function, which tells no log-probabilities, so only "
            "what it writes anew can be explained. Say what counts in its replies with --outcome (`outcome` "
            'in Python), such as "24 episodes" or tool:NAME.'
        )
    if not request.outcome:
        return None
    if is_function:
        return FunctionReplies(request)
    if request.has_answers and request.reading.is_a_match and not any(map(is_conversation, documents)):
        return None
    return NetworkReplies(request, documents)


class Replying(ReplyBackend):
    """What all models that only write share. A subclass defines `write`."""

    options = ("outcome", "samples", "classes", "score", "prompt", "system", "generate")
    traits = Traits(is_prompted=True, reads_replies=True, is_opaque=True)

    def __init__(self, request: ModelRequest) -> None:
        super().__init__()
        if request.answer:
            raise InputError("With a given `answer`, `outcome` must be a plain regular expression. Give one.")
        self.request = request
        self.outcome = request.reading
        self.classes = request.classes or (["score"] if request.score else _YES_OR_NO)
        self.head = "identity" if request.score else "rate"
        is_greedy = self.is_deterministic or request.request.get("temperature") == 0
        self.samples = request.samples or (1 if is_greedy else USUAL_SAMPLES)
        self._own_counter = RequestCounter()

    @abstractmethod
    def write(self, documents: Sequence[Document]) -> Iterator[tuple[list[int], list[Reply]]]:
        """Have the model reply to each document. Yield the indices and the replies of each finished batch."""

    @property
    def counter(self) -> RequestCounter:
        return self.server.counter if self.server else self._own_counter

    def run(self, inputs: Sequence[Sample]) -> Any:
        """Return a reply for each sample."""
        by_index = {
            index: reply
            for indices, replies in self.run_in_batches(inputs)
            for index, reply in zip(indices, replies, strict=True)
        }
        return [by_index[index] for index in range(len(inputs))]

    def run_in_batches(self, inputs: Sequence[Sample]) -> Iterator[tuple[list[int], Any]]:
        """Yield the replies as they are written, and count those that cannot be read."""
        for indices, replies in self.write([sample.document for sample in inputs]):
            yield indices, replies  # first, so that they are stored even if the user's `outcome` fails
            for reply in replies:
                self.counter.add(Event.ANSWERED)
                if self.outcome.read(reply) is None:
                    self.counter.add(Event.BLOCKED if reply.is_blocked else Event.UNREADABLE)

    def output_of(self, replies: Sequence[Reply]) -> np.ndarray:
        """Return each class's share of the replies, or the mean of their scores.

        A reply that cannot be read has no class, so the shares may add up to less than 1. With no score at
        all, the mean is NaN.
        """
        values = [self.outcome.read(reply) for reply in replies]
        if self.outcome.is_score:
            scores = [float(value) for value in values if value is not None]
            return np.array([np.mean(scores) if scores else np.nan])
        return np.array([values.count(one) for one in self.outcome.classes or (False, True)]) / len(values)

    def gives_nothing(self, outputs: np.ndarray) -> np.ndarray:
        return np.isnan(outputs[..., 0]) if self.outcome.is_score else outputs.sum(-1) == 0

    def check(
        self, texts: Sequence[Features], outputs_of: Callable[..., np.ndarray], explains_prediction: bool
    ) -> None:
        """Check that `outcome` can read a reply to the first texts. A server is tried later, by `trial`."""
        if not self.server and self.gives_nothing(outputs_of(texts)).all():
            self.readable_replies([text.whole_inputs()[0] for text in texts])

    def readable_replies(self, documents: Sequence[Any]) -> list[Reply]:
        """Return a reply to each document. Raise an error if none can be read, also on a few more tries."""
        rounds: list[list[Reply]] = []
        for number in range(1 if self.is_deterministic else _TRIAL_ROUNDS):
            rounds.append(self.run([Sample(document, number) for document in documents]))
            if any(self.outcome.read(reply) is not None for reply in rounds[-1]):
                return rounds[0]
        raise InputError(
            f"No reply to your first texts can be read. Here is why, for the first. "
            f"{self.outcome.why_unread(rounds[0][0])}"
        )

    @property
    def reading_settings(self) -> Collection[str]:
        return ("outcome", "outcome_code", "samples")

    def remarks_on_tools(self, documents: Sequence[Document]) -> list[Note]:
        """Return a note if the outcome is a tool call, and the model is told of no tools."""
        if self.outcome.tool is None or "tools" in self.request.request:
            return []
        lacking = [one for one in documents if not tools_of(one)]
        return [Note("no_tools", count=len(lacking), total=len(documents))] if lacking else []

    def to_bytes(self, model_input: Document | Sample) -> bytes:
        """Serialise a sample. A document stands for its first."""
        document, number = model_input if isinstance(model_input, Sample) else (model_input, 0)
        return json.dumps([number, document.segments, document.fields]).encode()

    def from_bytes(self, stored: bytes) -> Document:
        """Rebuild the document of a sample."""
        _, segments, fields = json.loads(stored)
        return Document.of(*segments).with_fields(fields)

    def settings(self) -> dict[str, Any]:
        rule = self.outcome.rule
        code = {"outcome_code": digest(functions.source_of(rule))} if callable(rule) else {}
        asked = self.request.model_dump(include={"prompt", "system", "max_new_tokens"}, exclude_none=True)
        own = {"task": "outcome", "head": self.head, "outcome": rule_name(rule), "samples": self.samples}
        return own | code | asked


class FunctionReplies(Replying):
    """A function that returns a reply for each input. With a prompt, the inputs are conversations."""

    called = A_FUNCTION

    def __init__(self, request: ModelRequest) -> None:
        super().__init__(request)
        self.origin = Origin(functions.name_of(request.model), code=request.model)
        self._template = Template(request.prompt, request.system) if request.prompt else None

    def write(self, documents: Sequence[Document]) -> Iterator[tuple[list[int], list[Reply]]]:
        for indices in self.batches_of(documents):
            inputs = [self._as_input(documents[index]) for index in indices]
            returned = call(self.request.model, inputs, self.origin.name)
            is_a_list = hasattr(returned, "__iter__") and not isinstance(returned, str | Mapping)
            replies = list(returned) if is_a_list else []
            if len(replies) != len(inputs):
                raise ModelError(
                    f"{self.origin.name} returned {returned!r:.80} for a list of {len(inputs)} inputs. "
                    "Return a list with a reply for each."
                )
            yield indices, [self._as_reply(one) for one in replies]

    def _as_input(self, document: Document) -> Any:
        if is_conversation(document):
            return chat_messages(document)
        return self._template.conversation(document) if self._template else as_input(document)

    def _as_reply(self, returned: Any) -> Reply:
        """Return what the function gave for one input as a reply. None stands for a blocked one."""
        if returned is None:
            return Reply(is_blocked=True)
        message = returned.model_dump() if hasattr(returned, "model_dump") else returned
        if isinstance(message, str) or (
            isinstance(message, Mapping) and message.keys() & {"content", "tool_calls"}
        ):
            return Reply.of(message)
        raise ModelError(
            f"{self.origin.name} returned {returned!r:.80} as a reply. With `outcome`, return a string or an "
            "assistant's message for each input."
        )


class NetworkReplies(Replying):
    """A language model in this process. It decodes greedily, so one reply settles an input."""

    called = A_WRITER
    is_deterministic = True

    def __init__(self, request: ModelRequest, documents: Sequence[Document]) -> None:
        super().__init__(request)
        for_answers = {"generate": True, "outcome": None, "samples": None, "classes": None, "score": False}
        self._network = cast(
            AnswerBackend, open_for_documents(request.model_copy(update=for_answers), documents)
        )
        self.origin = self._network.origin
        self.device_type = self._network.device_type
        self.route_check = self._network.route_check
        self.working = self._network.working  # type: ignore[method-assign]
        self.release = self._network.release  # type: ignore[method-assign]
        self.weights_digest = self._network.weights_digest  # type: ignore[method-assign]
        for document, prompt in zip(documents, self._network.tokenize(documents), strict=True):
            if prompt.truncated:
                raise InputError(
                    f"Text {document.instance} does not fit the model's limit of "
                    f"{self._network.max_length:,} tokens, with the prompt and the reply. Shorten it, or "
                    "choose a model that reads more."
                )

    def write(self, documents: Sequence[Document]) -> Iterator[tuple[list[int], list[Reply]]]:
        prompts = [tokens.whole_inputs()[0] for tokens in self._network.tokenize(documents)]
        for index, generated in self._network.generations(prompts, None):
            answer = self._network.generated_answer(prompts[index], generated)
            yield [index], [Reply.of_local_model(answer.string, answer.is_cut_off)]

    def remarks(self, documents: Sequence[Document]) -> list[Note]:
        return [*self._network.remarks(documents), *self.remarks_on_tools(documents)]

    def settings(self) -> dict[str, Any]:
        return (
            self._network.settings() | super().settings() | {"max_new_tokens": self.request.most_new_tokens}
        )

    @property
    def may_change(self) -> bool:
        return False
