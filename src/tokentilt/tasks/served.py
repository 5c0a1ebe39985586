"""A prompted model behind a server. A class's probability is that of the first tokens that spell it."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from tokentilt.config.request import ModelRequest
from tokentilt.config.serving import alike
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.slots import Template
from tokentilt.models.server import Conversation, Reply, Server
from tokentilt.models.tokens import Block, Tokens
from tokentilt.store.tally import Event
from tokentilt.tasks.base import LITTLE_ON_ANSWERS, little_on_answers
from tokentilt.tasks.words import OfStrings, Words

_FIELDS = 1 << 40  # from here on, an id stands for what fills a prompt's other slots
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


class Served(OfStrings):
    """Its tokens are words, as a function's are. `server` is asked once for each distinct message."""

    called = "a server"
    head = "softmax"
    batches_at_once = 64  # rows of all lengths go side by side
    server: Server

    def __init__(self, request: ModelRequest) -> None:
        self._request, self.classes = request, request.asked_classes()
        self._template, self._words = Template(str(request.prompt)), Words(request.max_length)
        self.server = Server(request.model, request)
        self._fields: list[tuple[tuple[str, str], ...]] = []
        self._ids_of_fields: dict[tuple[tuple[str, str], ...], int] = {}
        self._tried: list[tuple[Conversation, Reply]] = []

    def encode(self, texts: Sequence[Document]) -> list[Tokens]:
        return [self._with_fields(self._words.encode(self._template.checked(text))) for text in texts]

    def _with_fields(self, tokens: Tokens) -> Tokens:
        if not (fields := tokens.source.fields):
            return tokens
        if fields not in self._ids_of_fields:
            self._ids_of_fields[fields] = _FIELDS + len(self._fields)
            self._fields.append(fields)
        return tokens.with_fixed_tail([self._ids_of_fields[fields]], np.zeros(1, np.int64), ["[PROMPT]"])

    def _text_of(self, row: np.ndarray) -> Document:
        text = self._words.decode(row[row < _FIELDS])
        fields = self._fields[row[-1] - _FIELDS] if row[-1] >= _FIELDS else ()
        return Document.of(*((text,) if isinstance(text, str) else text)).with_fields(fields)

    def inputs(self, block: Block) -> Iterable[bytes]:
        return (json.dumps([text.segments, text.fields]).encode() for text in map(self._text_of, block[0]))

    def block_of(self, model_input: bytes) -> Block:
        segments, fields = json.loads(model_input)
        (tokens,) = self.encode([Document.of(*segments).with_fields(fields)])
        return tokens.ids[None], tokens.type_ids

    def settings(self) -> dict[str, Any]:
        asked = self._request.model_dump(
            include={"base_url", "prompt", "system", "top_logprobs", "max_length"}
        )
        return {"task": "served", "head": self.head, "served_model": self.server.name, **asked}

    def cost(self, text: Tokens) -> int:
        return 1

    def remarks(self, texts: Sequence[Document]) -> list[str]:
        marked = [
            text for text in texts if _MARKER.search(" ".join([*text.segments, *dict(text.fields).values()]))
        ]
        return [
            f"{len(marked)} of {len(texts)} texts, first of all text {text.instance}, hold a marker of chat "
            "templates, such as <|im_end|>. They are sent as they are, and a server may take it for a marker."
            for text in marked[:1]
        ]

    def _conversation(self, text: Document) -> Conversation:
        system = [] if self._request.system is None else [{"role": "system", "content": self._request.system}]
        return [*system, {"role": "user", "content": self._template.fill(text)[0]}]

    def evaluate(self, batches: Iterable[Sequence[Block]]) -> np.ndarray:
        parts = sorted(self.evaluate_in_parts(list(batches)), key=lambda part: part[0].start)
        return np.concatenate([logits for _, logits in parts])

    def evaluate_in_parts(self, batches: Sequence[Sequence[Block]]) -> Iterator[tuple[slice, np.ndarray]]:
        rows = (row for batch in batches for ids, _ in batch for row in ids)
        conversations = [self._conversation(self._text_of(row)) for row in rows]
        for index, reply in self.server.replies(conversations):
            yield slice(index, index + 1), self._counted(read(reply.tokens, self.classes))[None]

    def _counted(self, reading: Reading) -> np.ndarray:
        unknown = np.exp(reading.logits[reading.missing]).sum() + sum(reading.shared.values())
        self.server.tally.add(Event.ANSWERED)
        if reading.missing.any():
            self.server.tally.add(Event.BOUNDED)
        if reading.share_of(unknown) > _A_POINT:
            self.server.tally.add(Event.UNSURE)
        return reading.logits

    def trial(self, texts: Sequence[Tokens]) -> tuple[np.ndarray, list[str]]:
        """The logits of a few texts, and any remark. A question that the server cannot answer is refused."""
        logits, readings = [], []
        for text in texts:  # one by one, so that a refusal costs one request
            conversation = self._conversation(self._text_of(text.ids))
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

    def prompt_tokens(self, text: Document) -> float:
        """About how many tokens the request for a whole text has, by the server's count in the trial."""
        counted = [(_characters(asked), reply.prompt_tokens) for asked, reply in self._tried]
        characters, tokens = np.sum([(size, count or size / 4) for size, count in counted], axis=0)
        return float(_characters(self._conversation(text)) * tokens / characters)


def _characters(conversation: Conversation) -> int:
    return sum(len(turn["content"]) for turn in conversation)
