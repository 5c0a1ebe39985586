"""A prompted model behind a server. A class's probability is that of the first tokens that spell it."""

import re
from collections.abc import Iterator, Sequence
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from tokentilt.backends.base import LITTLE_ON_ANSWERS, ClassBackend, Outputs, ServedBackend
from tokentilt.config.request import ModelRequest
from tokentilt.config.serving import is_served, same_beginning_message
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.notes import Note
from tokentilt.core.slots import Template
from tokentilt.core.traits import Traits
from tokentilt.features.base import Features
from tokentilt.models.server import Conversation, Reply, Server
from tokentilt.store.request_counter import Event

_ROUNDING = 1e-6  # of the sum of the returned probabilities
_UNSURE_SHARE = 0.01  # of the classes' probability. A reply that leaves more in doubt counts as unsure
_CHARACTERS_IN_A_TOKEN = 4  # where a server does not count
_MARKER = re.compile(r"<\|[^|<>\s]+\|>|</?s>|\[/?INST]|<(start|end)_of_turn>")


class Reading(NamedTuple):
    """What one reply's likeliest first tokens say about the classes."""

    logits: np.ndarray  # each class's log-probability, or its upper bound
    missing: np.ndarray  # for each class, whether no returned token spells it
    shared: dict[str, float]  # the probability of each token that begins several classes

    def share_of(self, probability: float) -> float:
        """Return a probability as a share of that of all classes together."""
        return probability / float(np.exp(self.logits).sum())


def classes_begun_by(token: str, classes: Sequence[str]) -> list[int]:
    """Return the indices of the classes whose names begin with a token, in any case and after any space."""
    beginning = token.strip().casefold()
    if not beginning:
        return []
    return [index for index, name in enumerate(classes) if name.strip().casefold().startswith(beginning)]


def read(tokens: Sequence[tuple[str, float]], classes: Sequence[str]) -> Reading:
    """Return each class's log-probability, from a reply's likeliest first tokens and theirs.

    A token spells a class if it is its name or begins only that name, in any case and after any space.
    Beside "Yes", the token "Y" is no spelling: a model that has the whole word does not write it in parts.
    """
    names = {name.strip().casefold() for name in classes}
    whole_names = [token.rstrip() for token, _ in tokens if token.strip().casefold() in names]
    logprobs_by_class: list[list[float]] = [[] for _ in classes]
    shared: dict[str, float] = {}
    for token, logprob in tokens:
        is_whole_name = token.rstrip() in whole_names
        if not is_whole_name and any(name.startswith(token) for name in whole_names):
            continue
        begun = classes_begun_by(token, classes)
        if len(begun) > 1:
            shared[token] = float(np.exp(logprob))
        elif begun:
            logprobs_by_class[begun[0]].append(logprob)
    bound = _upper_bound(np.array([logprob for _, logprob in tokens]))
    logits = np.array([logsumexp(logprobs) if logprobs else bound for logprobs in logprobs_by_class])
    missing = np.array([not logprobs for logprobs in logprobs_by_class])
    return Reading(logits, missing, shared)


def _upper_bound(logprobs: np.ndarray) -> float:
    """Return the highest log-probability that a token can have if it is not among those returned."""
    left_over = max(1 - np.exp(logprobs).sum(), _ROUNDING)
    return float(min(logprobs.min(), np.log(left_over)))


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
        self._trial_replies: list[tuple[Conversation, Reply]] = []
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

    def remarks(self, documents: Sequence[Document]) -> list[Note]:
        """Return a remark if any document has what a server may take for a chat template's marker."""
        marked = [document for document in documents if _has_marker(document)]
        if not marked:
            return []
        return [Note("chat_markers", count=len(marked), total=len(documents), first=marked[0].instance)]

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
            reading = read(reply.tokens, self.classes)
            self._count(reading)
            yield [index], [reading.logits]

    def _count(self, reading: Reading) -> None:
        """Count a reply in the server's counter, and whether it left a class out or much in doubt."""
        in_doubt = np.exp(reading.logits[reading.missing]).sum() + sum(reading.shared.values())
        self.server.counter.add(Event.ANSWERED)
        if reading.missing.any():
            self.server.counter.add(Event.BOUNDED)
        if reading.share_of(in_doubt) > _UNSURE_SHARE:
            self.server.counter.add(Event.UNSURE)

    def trial(self, documents: Sequence[Document]) -> tuple[Outputs, list[Note]]:
        """Send the first requests, and return their logits and remarks. Refuse replies with no class."""
        # One by one, so that a refusal costs one request.
        readings = [self._try_document(document) for document in documents]
        _, first_reply = self._trial_replies[0]
        likeliest, _ = max(first_reply.tokens, key=lambda token: token[1])
        if all(reading.missing.all() for reading in readings):
            raise InputError(
                f"On your first texts, none of the model's likeliest first tokens begins a class. It would "
                f"rather say {likeliest!r}. Spell `classes` as the model does, or name them in the prompt. "
                "If the model thinks before it answers, turn that off on the server."
            )
        on_classes = median(float(np.exp(reading.logits[~reading.missing]).sum()) for reading in readings)
        remarks = []
        if on_classes < LITTLE_ON_ANSWERS:
            remarks.append(Note("unlikely_classes", probability=on_classes, likeliest=likeliest))
        return np.array([reading.logits for reading in readings]), remarks

    def _try_document(self, document: Document) -> Reading:
        """Send one request, and return its reading. Refuse classes that begin with the same likely token."""
        conversation = self._conversation(document)
        ((_, reply),) = self.server.replies([conversation])
        reading = read(reply.tokens, self.classes)
        for token, probability in reading.shared.items():
            if reading.share_of(probability) > LITTLE_ON_ANSWERS:
                first, second, *_ = classes_begun_by(token, self.classes)
                raise InputError(same_beginning_message(self.classes[first], self.classes[second], token))
        self._count(reading)
        self._trial_replies.append((conversation, reply))
        return reading

    def prompt_tokens(self, document: Document) -> float:
        """Return about how many tokens a document's request has, by the server's count in the trial."""
        characters = 0
        tokens = 0.0
        for conversation, reply in self._trial_replies:
            size = _character_count(conversation)
            characters += size
            tokens += reply.prompt_tokens or size / _CHARACTERS_IN_A_TOKEN
        return _character_count(self._conversation(document)) * tokens / characters


def _has_marker(document: Document) -> bool:
    """Return whether a text or a field holds what looks like a marker of a chat template."""
    strings = [*document.segments, *dict(document.fields).values()]
    return bool(_MARKER.search(" ".join(strings)))


def _character_count(conversation: Conversation) -> int:
    return sum(len(turn["content"]) for turn in conversation)
