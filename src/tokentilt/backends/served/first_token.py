"""A served model as a classifier. A class's probability is that of the first tokens that spell it."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tokentilt.backends.base import LITTLE_ON_ANSWERS, ClassBackend, Outputs
from tokentilt.backends.served.chatting import Chatting
from tokentilt.config.request import ModelRequest
from tokentilt.config.serving import same_beginning_message
from tokentilt.core.class_names import check_first_token_is_verdict, opening_class, read_whole_replies
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.notes import Note
from tokentilt.core.traits import Traits
from tokentilt.models.chat import Completion, Token
from tokentilt.store.request_counter import Event

_ROUNDING = 1e-6  # of the sum of the returned probabilities
_UNSURE_SHARE = 0.01  # of the classes' probability. A reply that leaves more in doubt counts as unsure
_TRIAL_TOKENS = 256  # of a whole reply
_TO_SPELL_A_NAME = 12  # tokens
_IMPOSSIBLE = -50  # a log-probability that no model gives its second likeliest token


class Reading(NamedTuple):
    """What one reply's likeliest first tokens say about the classes."""

    logits: np.ndarray  # each class's log-probability, or its upper bound
    missing: np.ndarray  # for each class, whether no returned token spells it
    shared: dict[bytes, float]  # the probability of each token that begins several classes
    is_blocked: bool = False

    @property
    def on_classes(self) -> float:
        """The probability of all classes together."""
        return float(np.exp(self.logits).sum())


def _folded(spelling: bytes) -> bytes:
    """Return a token or a name without outer spaces and letter case. Part of a character stays as it is."""
    return spelling.decode(errors="surrogateescape").strip().casefold().encode(errors="surrogateescape")


def classes_begun_by(spelling: bytes, classes: Sequence[str]) -> list[int]:
    """Return the indices of the classes whose names start with a token, ignoring case and outer spaces."""
    beginning = _folded(spelling)
    return [
        index
        for index, name in enumerate(classes)
        if beginning and _folded(name.encode()).startswith(beginning)
    ]


def read(tokens: Sequence[Token], classes: Sequence[str], greedy_reply: str | None = None) -> Reading:
    """Turn a server's likeliest first tokens into log-probabilities of classes.

    A class gets the summed probability of the tokens that are its name, or a prefix of only its name. A class
    with no such token gets an upper bound, and is marked as `missing`. A token that is no name, and a prefix
    of several, counts for none and is listed in `shared`.

    `greedy_reply` is how the likeliest token goes on. That token then counts only for the class that it
    spells.
    """
    names = [_folded(name.encode()) for name in classes]
    whole_names = [token.spelling.rstrip() for token in tokens if _folded(token.spelling) in names]
    likeliest = max(tokens, key=lambda token: token.logprob, default=None)
    logprobs_by_class: list[list[float]] = [[] for _ in classes]
    shared: dict[bytes, float] = {}
    for token in tokens:
        begun = classes_begun_by(token.spelling, classes)
        is_whole_name = _folded(token.spelling) in names
        if len(begun) > 1 and not is_whole_name and not _begins_one_of(token, whole_names):
            shared[token.spelling] = float(np.exp(token.logprob))
            continue
        if token is likeliest and greedy_reply is not None:
            begun = [index for index in begun if classes[index] == opening_class(greedy_reply, classes)]
        elif is_whole_name:
            begun = [names.index(_folded(token.spelling))]
        elif _begins_one_of(token, whole_names):
            begun = []
        if begun:
            logprobs_by_class[begun[0]].append(token.logprob)
    bound = _upper_bound(np.array([token.logprob for token in tokens]))
    logits = np.array([np.logaddexp.reduce(own) if own else bound for own in logprobs_by_class])
    return Reading(logits, np.array([not own for own in logprobs_by_class]), shared)


def _begins_one_of(token: Token, whole_names: Sequence[bytes]) -> bool:
    """Return whether "Y" was returned beside "Yes". A model that has the word does not write it in parts."""
    return any(name.startswith(token.spelling) for name in whole_names)


def _upper_bound(logprobs: np.ndarray) -> float:
    """Return the highest log-probability possible for a token that the server did not return.

    It is no likelier than the least likely of the returned `logprobs`, or than the probability left over.
    With no token at all, the model wrote nothing, and no class has any probability.
    """
    left_over = max(1 - np.exp(logprobs).sum(), _ROUNDING) if len(logprobs) else _ROUNDING
    return float(logprobs.min(initial=np.log(left_over)))


class FirstToken(Chatting, ClassBackend):
    """Each document is one request for the likeliest first tokens of the reply."""

    head = "softmax"
    options = ("classes", "prompt", "system")
    traits = Traits(is_prompted=True, is_served=True, is_opaque=True)

    def __init__(self, request: ModelRequest, documents: Sequence[Document]) -> None:
        super().__init__()
        self.classes = request.asked_classes()
        self.connect(request, documents)
        self._most_tokens = 1  # of a reply. The trial raises it if the model spells a class in parts
        self._temperature = 0  # the trial raises it if the server reports probabilities after the temperature

    def settings(self) -> dict[str, Any]:
        own = {"task": "served", "head": self.head, "top_logprobs": self.request.top_logprobs}
        return own | self.server_settings()

    def gives_nothing(self, outputs: np.ndarray) -> np.ndarray:
        """Return where the reply is unlikely to begin with any class, as a refusal or a blocked one does."""
        if self.request.windows:  # the outputs of several windows are pooled, and no log-probabilities
            return super().gives_nothing(outputs)
        return np.exp(outputs).sum(-1) < LITTLE_ON_ANSWERS  # type: ignore[no-any-return]

    def run(self, inputs: Sequence[Document]) -> Outputs:
        """Return the classes' log-probabilities for each document, in the order of `inputs`."""
        # The replies arrive one at a time, in any order.
        by_index = {index: output for (index,), (output,) in self.run_in_batches(inputs)}
        return [by_index[index] for index in range(len(inputs))]

    def run_in_batches(self, inputs: Sequence[Document]) -> Iterator[tuple[list[int], Outputs]]:
        """Ask about each document, concurrently. Yield ([index], [logits]) as the replies arrive."""
        for index, reading in self.server.concurrently(self._ask, inputs):
            self._count(reading)
            yield [index], [reading.logits]

    def _ask(self, document: Document) -> Reading:
        """Return what the first token says about the classes.

        Where the likeliest token may also begin another word, as "I" may begin "Incorrect" or "I cannot", the
        reply must show how it goes on. That takes another request, unless the server has written it already.
        """
        completion = self._first_tokens(document, self._most_tokens)
        greedy_reply = None
        if self._may_begin_another_word(completion):
            likeliest = max(completion.likeliest_first, key=lambda token: token.logprob)
            is_written = [one.spelling for one in completion.written[:1]] == [likeliest.spelling]
            if is_written and self._most_tokens > 1:
                greedy_reply = completion.reply.text
            else:
                greedy_reply = self.complete(document, _TO_SPELL_A_NAME, temperature=0).reply.text
        return self._read(completion, greedy_reply)

    def _first_tokens(self, document: Document, most_tokens: int) -> Completion:
        """Ask for a reply with its likeliest first tokens."""
        top = self.request.top_logprobs
        return self.complete(document, most_tokens, temperature=self._temperature, top_logprobs=top)

    def _read(self, completion: Completion, greedy_reply: str | None) -> Reading:
        reading = read(completion.likeliest_first, self.classes, greedy_reply)
        return reading._replace(is_blocked=completion.reply.is_blocked)

    def _may_begin_another_word(self, completion: Completion) -> bool:
        """Return whether the likeliest token begins a class that no returned token spells whole."""
        tokens = completion.likeliest_first
        if not tokens:
            return False
        spelled = {_folded(token.spelling) for token in tokens}
        likeliest = max(tokens, key=lambda token: token.logprob).spelling
        begun = [_folded(self.classes[index].encode()) for index in classes_begun_by(likeliest, self.classes)]
        return any(name not in spelled for name in begun)

    def _count(self, reading: Reading) -> None:
        """Add one reply to the server's statistics, from which the user is told of incomplete replies.

        It also counts as BOUNDED if some class was not among the returned tokens, and as UNSURE if too much
        probability cannot be assigned to a class.
        """
        counter = self.server.counter
        counter.add(Event.ANSWERED)
        if reading.is_blocked:
            counter.add(Event.BLOCKED)
            return
        # The upper bounds of the missing classes, plus the tokens that could start several classes.
        in_doubt = np.exp(reading.logits[reading.missing]).sum() + sum(reading.shared.values())
        if reading.missing.any():
            counter.add(Event.BOUNDED)
        if in_doubt / reading.on_classes > _UNSURE_SHARE:
            counter.add(Event.UNSURE)

    def trial(self, documents: Sequence[Document]) -> tuple[Outputs, list[Note]]:
        """Return the outputs for the first documents, after checking them against the whole replies.

        Raise an error if a reply goes on to another class than it opens with, or if none opens with a class.
        """
        self.check_reads_whole_prompts()
        # One at a time, so that an error wastes few requests.
        readings, replies = zip(*map(self._try_document, documents), strict=True)
        if all(reading.is_blocked for reading in readings):
            raise InputError("A content filter blocked all of your first texts. Put others first.")
        if not any(opening_class(reply, self.classes) for reply in replies):
            raise InputError(
                f"On your first texts, no reply begins with a class. One is {max(replies, key=bool)!r:.120}. "
                "Ask in the prompt for the class alone, and spell `classes` as the model does. "
                f"{read_whole_replies(self.classes)}"
            )
        return np.array([reading.logits for reading in readings]), []

    def _try_document(self, document: Document) -> tuple[Reading, str]:
        """Return one document's reading and its whole greedy reply. Raise an error if they disagree.

        A likely token that starts two class names is an error too, since we could not tell those apart.
        """
        most_tokens = self.request.max_new_tokens or _TRIAL_TOKENS
        completion = self.complete(
            document, most_tokens, temperature=0, top_logprobs=self.request.top_logprobs
        )
        reply = completion.reply.text
        # Some servers report the probabilities after the temperature, which at 0 makes them 1 and 0.
        if sum(token.logprob > _IMPOSSIBLE for token in completion.likeliest_first) == 1:
            self._temperature = 1
            completion = self._first_tokens(document, 1)
        is_in_doubt = self._may_begin_another_word(completion)
        reading = self._read(completion, reply if is_in_doubt else None)
        for spelling, probability in reading.shared.items():
            if probability / reading.on_classes > LITTLE_ON_ANSWERS:
                first, second, *_ = (self.classes[one] for one in classes_begun_by(spelling, self.classes))
                raise InputError(same_beginning_message(first, second, spelling.decode(errors="replace")))
        if first_class := opening_class(reply, self.classes):
            check_first_token_is_verdict(reply, first_class, self.classes)
            if is_in_doubt:
                self._most_tokens = _TO_SPELL_A_NAME
                self.output_length = "a few tokens of output each"
        self._count(reading)
        return reading, reply
