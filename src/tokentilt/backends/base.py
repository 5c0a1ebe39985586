"""The interfaces of backends. A backend runs model inputs, and knows its cost, its noise and its identity.

A new one subclasses `ClassBackend` or `AnswerBackend`, by what its outputs are. The defaults here suit a
model that takes strings. Nothing here imports torch.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from tokentilt.backends.batching import plan_batches
from tokentilt.core.documents import Answer, Document
from tokentilt.core.notes import Note
from tokentilt.core.outputs import Head, on_scale
from tokentilt.core.traits import Traits
from tokentilt.features.base import DELETED, Features
from tokentilt.features.words import Words
from tokentilt.models.server import Server

# What a method may need beyond hiding units, which every backend allows.
Need = Literal[
    "embeddings", "embedding block", "gradients", "paired activations", "attention", "transformer", "answer"
]
Outputs = Sequence[np.ndarray] | np.ndarray  # one vector for each input
Generation = str | list[int]  # what a model wrote, as it is cached: a string, or a network's token ids

# Reasons why a method is left out. A study's plan gives them too, before any model is loaded.
NO_LAYERS = "it needs a transformer's layers of self-attention"
UNIFORM = "uniform attention gives every token the same score"
PASS_FOR_EACH_CLASS = "each class has its own pass, so there is no one attention map"
A_FUNCTION = "a plain function"
A_SERVER = "a server"

FIRST_TEXTS = 3  # of the user's, on which a model is tried
LITTLE_ON_ANSWERS = 0.1  # of a prompted model's probability
_CHARACTERS_IN_A_WORD = 5


@dataclass
class Origin:
    """Where a model came from. With its settings, this tells it from other models."""

    name: str = "model"
    files: list[Path] = field(default_factory=list)  # the files and folders that it was loaded from
    code: Any = None  # the user's function, or the network that their file builds
    is_named: bool = True  # False for an object in memory, which no later process can recognise
    untrained: bool = False  # its head is known to have random weights
    looks_untrained: bool = False  # the weights of its head are spread as new ones are


class Backend(ABC):
    """A model that is ready to run."""

    called: ClassVar[str] = "this model"  # in a message
    traits: ClassVar[Traits] = Traits(is_opaque=True)
    takes_strings: ClassVar[bool] = True  # whether its inputs are documents, and not rows of token ids
    can_mask = False  # whether a token can be hidden in its place, and not only deleted
    is_deterministic = False  # whether it is known to give the same output each time, with no need to ask
    drift = 0.0  # how far a probability can move between two runs of the same model
    batch_tokens = 8192  # the size of a batch
    batches_at_once = 1  # that it can work on side by side
    shares_prefixes = False  # whether inputs that are run together are cheaper the more they begin alike
    device_type = "cpu"
    server: Server | None = None  # where each output is a request that is counted and limited

    def __init__(self, max_length: int | None = None) -> None:
        self.max_length = max_length
        self.origin = Origin()

    # Running

    @abstractmethod
    def run(self, inputs: Sequence[Any]) -> Outputs:
        """Return the output for each input of one batch. Those are documents, or a network's token rows."""

    def run_in_batches(self, inputs: Sequence[Any]) -> Iterator[tuple[list[int], Outputs]]:
        """Run any number of inputs. Yield their indices and their outputs, as soon as some are known."""
        for indices in plan_batches([self.length(one) for one in inputs], self.batch_tokens):
            yield indices, self.run([inputs[index] for index in indices])

    def working(self) -> AbstractContextManager[None]:
        """Return the state of the process in which the model must run."""
        return nullcontext()

    def check(  # noqa: B027
        self, texts: Sequence[Features], outputs_of: Callable[..., np.ndarray], explains_prediction: bool
    ) -> None:
        """Try the model on the user's first texts. Refuse it if its outputs differ from their own call's."""

    # Inputs

    def tokenize(self, documents: Sequence[Document]) -> Sequence[Features]:
        """Cut each document into the smallest units that can be hidden, up to the length limit."""
        return [Words.of(document, self.max_length) for document in documents]

    def can_read(self, tokens: Features) -> bool:
        """Return whether the model's vocabulary spells most of a text."""
        return True

    def filler(self, name: str) -> int:
        """Return the id of the mask, pad or unknown token, with which another token is hidden."""
        return DELETED

    def spelling(self, token_id: int) -> str:
        """Return how a filler is spelled, for the record."""
        return "(deleted)"

    def to_bytes(self, model_input: Any) -> bytes:
        """Return all that the model gets of an input. Inputs with the same bytes share one cached output."""
        answer = [model_input.answer.string] if model_input.answer else []
        return json.dumps([model_input.segments, model_input.fields, *answer]).encode()

    def from_bytes(self, stored: bytes) -> Any:
        """Return the input that `to_bytes` gave these bytes for."""
        segments, fields, *answer = json.loads(stored)
        document = Document.of(*segments).with_fields(fields)
        return document.with_answer(Answer(string=answer[0])) if answer else document

    def remarks(self, documents: Sequence[Document]) -> list[Note]:
        """Return what a user should know about how these documents are read."""
        return []

    def lacks(self, need: Need) -> str | None:
        """Return why it cannot give what a method needs, or None if it can."""
        return lacks_without_network(self.called, need)

    # Cost and noise

    def length(self, model_input: Any) -> int:
        """Return about how many tokens an input has."""
        return 1 + sum(len(part.string) for part in model_input.parts) // _CHARACTERS_IN_A_WORD

    def cost(self, text: Features) -> int:
        """Return the cost of one pass over a text, in what a run's clock counts: tokens, or requests."""
        return text.token_count

    def comparable(self, output: np.ndarray) -> np.ndarray:
        """Return an output on the scale on which two runs of the model are compared."""
        return output

    # Identity

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """Return every choice of the backend's that moves an output. It is stored with the scores."""

    @property
    def output_names(self) -> list[str]:
        """The name of each entry of an output, if all outputs have the same entries."""
        return []

    @property
    def may_change(self) -> bool:
        """Whether it can come to give other outputs, with no change that we can see."""
        return True

    def weights_digest(self) -> str | None:
        """Return a digest of the weights, if those are within reach."""
        return None

    def randomised(self, seed: int) -> "Backend | None":
        """Return the same backend with random weights, if those are within reach."""
        return None


class ClassBackend(Backend):
    """Its output has a logit for each class, or a score. It serves every target of `targets/classes.py`."""

    classes: list[str]
    head: Head

    @property
    def own_classes(self) -> list[str]:
        """The model's own names for its classes, where a user gave others."""
        return self.classes

    @property
    def output_names(self) -> list[str]:
        return self.classes

    def comparable(self, output: np.ndarray) -> np.ndarray:
        return on_scale(output, self.head)


class AnswerBackend(Backend):
    """Its output has the log-probability of each token of a document's answer. It serves `AnswerTarget`."""

    @abstractmethod
    def answer_starts(self, answer: Answer) -> np.ndarray:
        """Return where each of the tokens that are scored starts in the answer's string."""

    @abstractmethod
    def generate(self, prompt: Any) -> Generation:
        """Return the model's greedy answer to one input that has none."""

    def prompt_to_bytes(self, prompt: Any) -> bytes:
        """Return what the cache knows a prompt's generation by."""
        return self.to_bytes(prompt)

    def with_generation(self, prompt: Features, generation: Generation) -> Features:
        """Return the tokens of the input that scores what `generate` gave."""
        return replace(prompt, document=prompt.document.with_answer(Answer(string=str(generation))))


class ServedBackend(Backend):
    """A backend behind a server. Its requests may cost money, so the work is estimated before it starts."""

    called = A_SERVER
    drift = 0.02  # a server's cache and its batches move the rounding
    batches_at_once = 64
    server: Server

    @abstractmethod
    def trial(self, documents: Sequence[Document]) -> tuple[Outputs, list[Note]]:
        """Send the first requests, and return their outputs and any remarks. Refuse what cannot work."""

    @abstractmethod
    def prompt_tokens(self, document: Document) -> float:
        """Return about how many tokens the request for a document has. It is called after `trial`."""

    def cost(self, text: Features) -> int:
        return 1


def lacks_without_network(called: str, need: Need) -> str:
    """Return why a model that we cannot look into does not give what a method needs."""
    return f"{called} gives no {'attention' if need == 'transformer' else need}"
