"""A prompted model behind a server. A class's probability is that of the first tokens that spell it."""

import re
from collections.abc import Iterator, Sequence
from statistics import median
from typing import Any, NamedTuple

import numpy as np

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
        """Return `probability` divided by the total probability of all classes."""
        return probability / float(np.exp(self.logits).sum())  # the logits are log-probabilities


def classes_begun_by(token: str, classes: Sequence[str]) -> list[int]:
    """Return the indices of the classes whose names start with `token`, ignoring case and outer spaces."""
    beginning = token.strip().casefold()
    if not beginning:
        return []
    return [index for index, name in enumerate(classes) if name.strip().casefold().startswith(beginning)]


def read(tokens: Sequence[tuple[str, float]], classes: Sequence[str]) -> Reading:
    """Turn a server's top first tokens, as (token, log-probability), into log-probabilities of classes.

    A class gets the summed probability of the tokens that are its name or a prefix of only its name, ignoring
    case and outer spaces. A class with no such token gets an upper bound, and is marked as `missing`. A token
    that is a prefix of several names counts for none, and is listed in `shared`.
    """
    names = {name.strip().casefold() for name in classes}
    whole_names = [token.rstrip() for token, _ in tokens if token.strip().casefold() in names]
    logprobs_by_class: list[list[float]] = [[] for _ in classes]
    shared: dict[str, float] = {}
    for token, logprob in tokens:
        is_whole_name = token.rstrip() in whole_names
        # Ignore "Y" if "Yes" was returned too: a model that has the whole word does not write it in parts.
        if not is_whole_name and any(name.startswith(token) for name in whole_names):
            continue
        begun = classes_begun_by(token, classes)
        if len(begun) > 1:
            shared[token] = float(np.exp(logprob))
        elif begun:
            logprobs_by_class[begun[0]].append(logprob)
    bound = _upper_bound(np.array([logprob for _, logprob in tokens]))
    logits = np.array(
        [np.logaddexp.reduce(logprobs) if logprobs else bound for logprobs in logprobs_by_class]
    )
    missing = np.array([not logprobs for logprobs in logprobs_by_class])
    return Reading(logits, missing, shared)


def _upper_bound(logprobs: np.ndarray) -> float:
    """Return the highest log-probability possible for a token that the server did not return.

    It is no likelier than the least likely of the returned `logprobs`, or than the probability left over.
    """
    left_over = max(1 - np.exp(logprobs).sum(), _ROUNDING)
    return float(min(logprobs.min(), np.log(left_over)))


def open_served(request: ModelRequest, documents: Sequence[Document]) -> "Served | None":
    """Return the backend for a model that is named `openai:NAME`, or else None. Nothing is sent yet."""
    return Served(request) if is_served(request.model) else None


class Served(ServedBackend, ClassBackend):
    """Each document fills the prompt, and is one request for the likeliest first tokens of the reply."""

    head = "softmax"
    options = ("classes", "prompt", "system")
    traits = Traits(is_prompted=True, is_served=True, is_opaque=True)

    def __init__(self, request: ModelRequest) -> None:
        """Set up the prompt and the client for a model behind a server. No request is sent yet."""
        super().__init__()
        self._request = request
        self._template = Template(str(request.prompt), request.system)
        # Kept by `trial`, to estimate token counts.
        self._trial_replies: list[tuple[Conversation, Reply]] = []
        self.classes = request.asked_classes()
        self.server = Server(request.model, request)
        self.origin.name = self.server.name

    def tokenize(self, documents: Sequence[Document]) -> Sequence[Features]:
        """Check that each document can fill the prompt's slots, and split its texts into words."""
        for document in documents:
            self._template.check(document)
        return super().tokenize(documents)

    def settings(self) -> dict[str, Any]:
        asked = self._request.model_dump(
            include={"base_url", "prompt", "system", "top_logprobs", "max_length"}
        )
        return {"task": "served", "head": self.head, "served_model": self.server.name, **asked}

    def remarks(self, documents: Sequence[Document]) -> list[Note]:
        """Return a note if documents contain a chat template's control token, such as `<|im_end|>`.

        A server may read such a string as structure, and not as text.
        """
        marked = [document for document in documents if _has_marker(document)]
        if not marked:
            return []
        return [Note("chat_markers", count=len(marked), total=len(documents), first=marked[0].instance)]

    def _conversation(self, document: Document) -> Conversation:
        """Return the chat messages for a document: any system message, and then the filled prompt."""
        system, user = self._template.fill(document)
        opening = [] if system is None else [{"role": "system", "content": system.string}]
        return [*opening, {"role": "user", "content": user.string}]

    def run(self, inputs: Sequence[Document]) -> Outputs:
        """Return the classes' log-probabilities for each document, in the order of `inputs`."""
        # The replies arrive one at a time, in any order.
        by_index = {index: output for (index,), (output,) in self.run_in_batches(inputs)}
        return [by_index[index] for index in range(len(inputs))]

    def run_in_batches(self, inputs: Sequence[Document]) -> Iterator[tuple[list[int], Outputs]]:
        """Send one request for each document, concurrently. Yield ([index], [logits]) as replies arrive."""
        for index, reply in self.server.replies([self._conversation(document) for document in inputs]):
            reading = read(reply.tokens, self.classes)
            self._record_reply(reading)
            yield [index], [reading.logits]

    def _record_reply(self, reading: Reading) -> None:
        """Add one reply to the server's statistics, from which the user is told of incomplete replies.

        It also counts as BOUNDED if some class was not among the returned tokens, and as UNSURE if too much
        probability cannot be assigned to a class.
        """
        # The upper bounds of the missing classes, plus the tokens that could start several classes.
        in_doubt = np.exp(reading.logits[reading.missing]).sum() + sum(reading.shared.values())
        self.server.counter.add(Event.ANSWERED)
        if reading.missing.any():
            self.server.counter.add(Event.BOUNDED)
        if reading.share_of(in_doubt) > _UNSURE_SHARE:
            self.server.counter.add(Event.UNSURE)

    def trial(self, documents: Sequence[Document]) -> tuple[Outputs, list[Note]]:
        """Test the server on a few documents. Return the classes' log-probabilities and any notes.

        Raise an error if no reply has a token that starts a class name. Add a note if the class names get
        little of the model's probability.
        """
        # One at a time, so that an error wastes only one request.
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
        """Send a test request for one document, record the reply, and return its class log-probabilities.

        Raise an error if a likely token starts two class names, since we could not tell those classes apart.
        """
        conversation = self._conversation(document)
        ((_, reply),) = self.server.replies([conversation])
        reading = read(reply.tokens, self.classes)
        for token, probability in reading.shared.items():
            if reading.share_of(probability) > LITTLE_ON_ANSWERS:
                first, second, *_ = classes_begun_by(token, self.classes)
                raise InputError(same_beginning_message(self.classes[first], self.classes[second], token))
        self._record_reply(reading)
        self._trial_replies.append((conversation, reply))
        return reading

    def prompt_tokens(self, document: Document) -> float:
        """Estimate the number of tokens in a document's request, from its number of characters.

        The tokens per character are those that the server reported for the test requests of `trial`.
        """
        characters = 0
        tokens = 0.0
        for conversation, reply in self._trial_replies:
            size = _character_count(conversation)
            characters += size
            tokens += reply.prompt_tokens or size / _CHARACTERS_IN_A_TOKEN
        return _character_count(self._conversation(document)) * tokens / characters


def _has_marker(document: Document) -> bool:
    """Return whether a document's texts or fields contain a chat control token, such as `<|im_end|>`."""
    strings = [*document.segments, *dict(document.fields).values()]
    return bool(_MARKER.search(" ".join(strings)))


def _character_count(conversation: Conversation) -> int:
    return sum(len(turn["content"]) for turn in conversation)
