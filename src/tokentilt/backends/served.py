"""A prompted model behind a server. A class's probability is that of the first tokens that spell it."""

import re
from collections.abc import Iterator, Sequence
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from tokentilt.backends.base import LITTLE_ON_ANSWERS, ClassBackend, Outputs, ServedBackend, little_on_answers
from tokentilt.config.request import ModelRequest
from tokentilt.config.serving import alike, is_served
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.slots import Template
from tokentilt.core.traits import Traits
from tokentilt.features.base import Features
from tokentilt.models.server import Conversation, Reply, Server
from tokentilt.store.tally import Event

_ROUNDING = 1e-6  # of the sum of the returned probabilities
_A_POINT = 0.01
_MARKER = re.compile(r"<\|[^|<>\s]+\|>|</?s>|\[/?INST]|<(start|end)_of_turn>")


class Reading(NamedTuple):
    logits: np.ndarray  # each class's log-probability, or its upper bound
    missing: np.ndarray  # for each class, whether no returned token spells it
    shared: dict[str, float]  # the probability of each token that begins several classes

    def share_of(self, probability: float) -> float:
        return probability / float(np.exp(self.logits).sum())


def classes_begun_by(token: str, classes: Sequence[str]) -> list[int]:
    spelled = token.strip().casefold()
    return [
        index for index, name in enumerate(classes) if spelled and name.strip().casefold().startswith(spelled)
    ]


def read(tokens: Sequence[tuple[str, float]], classes: Sequence[str]) -> Reading:
    """A token spells a class if it is its name or begins only that name, in any case and after any space.

    Beside "Yes", the token "Y" is no spelling: a model that has the whole word does not write it in parts.
    """
    names = {name.strip().casefold() for name in classes}
    whole = [token.rstrip() for token, _ in tokens if token.strip().casefold() in names]
    spellings, shared = [list[float]() for _ in classes], dict[str, float]()
    for token, logprob in tokens:
        if token.rstrip() not in whole and any(word.startswith(token) for word in whole):
            continue
        if len(begun := classes_begun_by(token, classes)) > 1:
            shared[token] = float(np.exp(logprob))
        elif begun:
            spellings[begun[0]].append(logprob)
    logprobs = np.array([logprob for _, logprob in tokens])
    bound = min(logprobs.min(), np.log(max(1 - np.exp(logprobs).sum(), _ROUNDING)))
    logits = np.array([logsumexp(own) if own else bound for own in spellings])
    return Reading(logits, np.array([not own for own in spellings]), shared)


def open_served(request: ModelRequest, documents: Sequence[Document]) -> "Served | None":
    """Return the backend for a model that is named `openai:NAME`, or else None. Nothing is sent yet."""
    return Served(request) if is_served(request.model) else None


class Served(ServedBackend, ClassBackend):
    """Each document fills the prompt, and is one request for the likeliest first tokens of the reply."""

    head = "softmax"
    traits = Traits(is_prompted=True, is_served=True, is_opaque=True)

    def __init__(self, request: ModelRequest) -> None:
        super().__init__(request.max_length)
        self._request = request
        self._template = Template(str(request.prompt), request.system)
        self._tried: list[tuple[Conversation, Reply]] = []
        self.classes = request.asked_classes()
        self.server = Server(request.model, request)
        self.origin.name = self.server.name

    def tokenize(self, documents: Sequence[Document]) -> Sequence[Features]:
        for document in documents:
            self._template.check(document)
        return super().tokenize(documents)

    def settings(self) -> dict[str, Any]:
        asked = self._request.model_dump(
            include={"base_url", "prompt", "system", "top_logprobs", "max_length"}
        )
        return {"task": "served", "head": self.head, "served_model": self.server.name, **asked}

    def remarks(self, texts: Sequence[Document]) -> list[str]:
        marked = [
            text for text in texts if _MARKER.search(" ".join([*text.segments, *dict(text.fields).values()]))
        ]
        return [
            f"{len(marked)} of {len(texts)} texts, first of all text {text.instance}, hold a marker of chat "
            "templates, such as <|im_end|>. They are sent as they are, and a server may take it for a marker."
            for text in marked[:1]
        ]

    def _conversation(self, document: Document) -> Conversation:
        """Return the messages of the request for a document."""
        system, user = self._template.fill(document)
        opening = [] if system is None else [{"role": "system", "content": system.string}]
        return [*opening, {"role": "user", "content": user.string}]

    def run(self, inputs: Sequence[Document]) -> Outputs:
        by_index = {index: output for (index,), (output,) in self.run_in_batches(inputs)}
        return [by_index[index] for index in range(len(inputs))]

    def run_in_batches(self, inputs: Sequence[Document]) -> Iterator[tuple[list[int], Outputs]]:
        """Send the requests side by side, and yield each output as its reply arrives."""
        for index, reply in self.server.replies([self._conversation(document) for document in inputs]):
            yield [index], [self._counted(read(reply.tokens, self.classes))]

    def _counted(self, reading: Reading) -> np.ndarray:
        unknown = np.exp(reading.logits[reading.missing]).sum() + sum(reading.shared.values())
        self.server.tally.add(Event.ANSWERED)
        if reading.missing.any():
            self.server.tally.add(Event.BOUNDED)
        if reading.share_of(unknown) > _A_POINT:
            self.server.tally.add(Event.UNSURE)
        return reading.logits

    def trial(self, documents: Sequence[Document]) -> tuple[Outputs, list[str]]:
        logits, readings = [], []
        for document in documents:  # one by one, so that a refusal costs one request
            conversation = self._conversation(document)
            ((_, reply),) = self.server.replies([conversation])
            readings.append(reading := read(reply.tokens, self.classes))
            for token, probability in reading.shared.items():
                if reading.share_of(probability) > LITTLE_ON_ANSWERS:
                    first, second, *_ = classes_begun_by(token, self.classes)
                    raise InputError(alike(self.classes[first], self.classes[second], token))
            logits.append(self._counted(reading))
            self._tried.append((conversation, reply))
        likeliest = max(self._tried[0][1].tokens, key=lambda token: token[1])[0]
        if all(reading.missing.all() for reading in readings):
            raise InputError(
                f"On your first texts, none of the model's likeliest first tokens begins a class. It would "
                f"rather say {likeliest!r}. Spell `classes` as the model does, or name them in the prompt. "
                "If the model thinks before it answers, turn that off on the server."
            )
        mass = median(float(np.exp(reading.logits[~reading.missing]).sum()) for reading in readings)
        return np.array(logits), [little_on_answers(mass, likeliest)] if mass < LITTLE_ON_ANSWERS else []

    def prompt_tokens(self, document: Document) -> float:
        """Return about how many tokens a document's request has, by the server's count in the trial."""
        counted = [(_characters(asked), reply.prompt_tokens) for asked, reply in self._tried]
        characters, tokens = np.sum([(size, count or size / 4) for size, count in counted], axis=0)
        return float(_characters(self._conversation(document)) * tokens / characters)


def _characters(conversation: Conversation) -> int:
    return sum(len(turn["content"]) for turn in conversation)
