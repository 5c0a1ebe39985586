"""The interfaces of backends. A backend runs model inputs, and knows its cost, its noise and its identity.

A new one subclasses `ClassBackend`, `AnswerBackend` or `ReplyBackend`, by what its outputs are. The defaults
here suit a model that takes strings. Nothing here imports torch.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from tokentilt.backends.batching import plan_batches
from tokentilt.core.documents import Answer, Document
from tokentilt.core.notes import Note
from tokentilt.core.outcomes import Outcome
from tokentilt.core.outputs import Head, on_scale
from tokentilt.core.replies import Reply
from tokentilt.core.traits import Traits
from tokentilt.features.base import DELETED, Features
from tokentilt.features.words import Words
from tokentilt.models.server import Server
from tokentilt.store.records import RouteCheck
from tokentilt.store.request_counter import RequestCounter

# What a method may need beyond hiding units, which every backend allows.
Need = Literal[
    "embeddings", "embedding block", "gradients", "paired activations", "attention", "transformer", "answer"
]
Outputs = Sequence[np.ndarray] | np.ndarray  # one vector for each input
Generation = Any  # what a model wrote, as JSON can hold it: such as a string, or a network's token ids

# Reasons why a method is left out. A study's plan gives them too, before any model is loaded.
NO_LAYERS = "it needs a transformer's layers of self-attention"
UNIFORM = "uniform attention gives every token the same score"
PASS_FOR_EACH_CLASS = "each class has its own pass, so there is no one attention map"
PASS_FOR_EACH_TEXT = "each text of a pair has its own pass, so there is no one attention map"
A_FUNCTION = "a plain function"
A_SERVER = "a server"
A_CONVERSATION = "a conversation"
A_WRITER = "a reply that `outcome` reads"

FIRST_TEXTS = 3  # of the user's, on which a model is tried
FIRST_SAMPLES = 5  # replies to one input. If they agree, no more are asked for
LITTLE_ON_ANSWERS = 0.1  # of a prompted model's probability
_CHARACTERS_IN_A_WORD = 5


@dataclass
class Origin:
    """Where a model came from. With its settings, this tells it from other models."""

    name: str = ""
    files: list[Path] = field(default_factory=list)  # the files and folders that it was loaded from
    weight_files: list[Path] = field(default_factory=list)  # those that hold its weights, if we loaded it
    code: Any = None  # the user's function, or the network that their file builds
    is_named: bool = True  # False for an object in memory, which no later process can recognise
    is_large: bool = False  # a network whose weights take long to hash
    untrained: bool = False  # its head is known to have random weights
    looks_untrained: bool = False  # the weights of its head are spread as new ones are


class Backend(ABC):
    """A model that is ready to run."""

    called: ClassVar[str] = "this model"  # in a message
    options: ClassVar[Collection[str]] = ()  # those of a request that it acts on, such as `classes`
    traits: ClassVar[Traits] = Traits(is_opaque=True)
    takes_strings: ClassVar[bool] = True  # whether its inputs are documents, and not rows of token ids
    has_conversations = False  # whether the documents that it was opened for are conversations
    can_mask = False  # whether a token can be hidden in its place, and not only deleted
    is_deterministic = False  # whether it is known to give the same output each time, with no need to ask
    drift = 0.0  # how far a probability can move between two runs of the same model
    batch_tokens = 8192  # the size of a batch
    batches_at_once = 1  # that it can work on side by side
    shares_prefixes = False  # whether inputs that are run together are cheaper the more they begin alike
    device_type = "cpu"
    server: Server | None = None  # where each output is a request that is counted and limited
    route_check: RouteCheck | None = None  # how a network is run, and how near that is to the caller's model
    max_length: int | None = None  # the most tokens or words of a text that are read; None for no limit

    def __init__(self) -> None:
        self.origin = Origin()  # where the model came from; filled in when it is opened

    # Running

    @abstractmethod
    def run(self, inputs: Sequence[Any]) -> Outputs:
        """Run the model on one batch, and return an output vector for each input.

        The inputs are documents or, for a neural network, rows of token ids.
        """

    def run_in_batches(self, inputs: Sequence[Any]) -> Iterator[tuple[list[int], Outputs]]:
        """Run any number of inputs in batches of similar length. Yield each batch's indices and outputs."""
        for indices in self.batches_of(inputs):
            yield indices, self.run([inputs[index] for index in indices])

    def batches_of(self, inputs: Sequence[Any]) -> Iterable[list[int]]:
        """Return the indices of the inputs, in batches of similar length."""
        return plan_batches([self.length(one) for one in inputs], self.batch_tokens)

    def working(self) -> AbstractContextManager[None]:
        """Return a context manager to enter while the model runs. By default it does nothing.

        A neural network overrides this to set torch's precision and gradient mode.
        """
        return nullcontext()

    def release(self) -> None:  # noqa: B027
        """Free the memory that only makes the model faster. It can still be run afterwards."""

    def check(  # noqa: B027
        self, texts: Sequence[Features], outputs_of: Callable[..., np.ndarray], explains_prediction: bool
    ) -> None:
        """Raise an error if our outputs differ from those of calling the user's model directly.

        By default nothing is checked. `texts` are the user's first few texts, and `outputs_of` returns our
        outputs for them. `explains_prediction` is false if the user chose which class to explain.
        """

    @property
    def reading_settings(self) -> Collection[str]:
        """The names of the settings that only say how cached outputs are read, and so outdate none."""
        return ()

    def check_as_judge(self, documents: Sequence[Document]) -> None:  # noqa: B027
        """Raise an error if the outputs are not the verdicts that the model writes on these pairs."""

    def gives_nothing(self, outputs: np.ndarray) -> np.ndarray:
        """Return for each of the outputs [..., entries] whether the model gave no class or number.

        That happens where a reply cannot be read, or a content filter blocks it. By default it never does.
        """
        return np.zeros(outputs.shape[:-1], dtype=bool)

    @property
    def counter(self) -> RequestCounter | None:
        """The counts of the replies that could not be used, or None if every output can."""
        return self.server.counter if self.server else None

    # Inputs

    def tokenize(self, documents: Sequence[Document]) -> Sequence[Features]:
        """Split each document into the smallest units that can be hidden, by default its words.

        Units beyond `max_length` are cut off.
        """
        return [Words.of(document, self.max_length) for document in documents]

    def can_read(self, tokens: Features) -> bool:
        """Return whether most of a text is in the model's vocabulary. By default, every text is."""
        return True

    def filler(self, name: str) -> int:
        """Return the id of the token that replaces a hidden one. `name` is "mask", "pad" or "unk".

        By default there is no such token, and the id `DELETED` means that hidden tokens are removed.
        """
        return DELETED

    def spelling(self, token_id: int) -> str:
        """Return a filler token as a string, for the run's metadata. The default filler is deletion."""
        return "(deleted)"

    def to_bytes(self, model_input: Any) -> bytes:
        """Serialise a document's texts, fields and any answer, as the key of its cached output."""
        answer = [model_input.answer.string] if model_input.answer else []
        return json.dumps([model_input.segments, model_input.fields, *answer]).encode()

    def from_bytes(self, stored: bytes) -> Any:
        """Rebuild a model input from the bytes that `to_bytes` returned for it."""
        segments, fields, *answer = json.loads(stored)
        document = Document.of(*segments).with_fields(fields)
        return document.with_answer(Answer(string=answer[0])) if answer else document

    def remarks(self, documents: Sequence[Document]) -> list[Note]:
        """Return notes for the user on how the model reads these documents. By default there are none."""
        return []

    def lacks(self, need: Need) -> str | None:
        """Return why this model cannot supply `need`, such as gradients, or None if it can.

        By default the model is a black box, which supplies none of the needs.
        """
        return lacks_without_network(self.called, need)

    # Cost and noise

    def length(self, model_input: Any) -> int:
        """Estimate an input's number of tokens from its number of characters, to plan batches."""
        return 1 + sum(len(part.string) for part in model_input.parts) // _CHARACTERS_IN_A_WORD

    def cost(self, text: Features) -> int:
        """Return the cost of running the model once on a text, for estimates of time: its token count."""
        return text.token_count

    @property
    def rounds(self) -> bool:
        """Whether the model computes in half precision, whose rounding can be as large as a word's effect."""
        return False

    def jittered(self) -> Sequence["Backend"]:
        """Return copies of a backend that `rounds`, each of which rounds in another way."""
        return []

    def comparable(self, output: np.ndarray) -> np.ndarray:
        """Convert an output to the scale on which we test whether the model's outputs have changed.

        By default the output is returned as it is. A classifier converts its logits to probabilities.
        """
        return output

    # Identity

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """Return each setting that affects the outputs, by name. They are stored with the scores."""

    @property
    def output_names(self) -> list[str]:
        """The name of each entry of an output vector. Empty if the entries vary from input to input."""
        return []

    @property
    def may_change(self) -> bool:
        """Whether the model's outputs can change between runs while its files and options stay the same.

        That is so for a server or a user's function, whose cached outputs are rechecked before reuse.
        """
        return True

    def weights_digest(self) -> str | None:
        """Return a hash of the model's weights, or None if we have no access to them."""
        return None

    def randomised(self, seed: int) -> "Backend | None":
        """Return a copy of this backend with random weights, or None if we have no access to the weights."""
        return None


class ClassBackend(Backend):
    """Its output has a logit for each class, or a score. It serves every target of `targets/classes.py`."""

    classes: list[str]
    head: Head

    @property
    def own_classes(self) -> list[str]:
        """The class names that the model itself has. `classes` differs if the user renamed them."""
        return self.classes

    @property
    def output_names(self) -> list[str]:
        return self.classes

    def comparable(self, output: np.ndarray) -> np.ndarray:
        """Convert logits to probabilities, to compare two runs. A plain score is returned unchanged."""
        return on_scale(output, self.head)


class SimilarityBackend(ClassBackend):
    """Its one output compares the embeddings of a document's texts. It serves `SimilarityTarget`."""

    classes = ["similarity"]  # noqa: RUF012
    head: Head = "identity"


class FocusBackend(ClassBackend):
    """Its one output is the log-odds of a document's focus. It serves the subclasses of `FocusTarget`."""

    task: ClassVar[str]  # what a focus is
    head: Head = "sigmoid"

    @property
    def classes(self) -> list[str]:  # type: ignore[override]
        return [self.task]

    @abstractmethod
    def token_logits(self, texts: Sequence[Features]) -> list[np.ndarray]:
        """Return each text's logits [tokens, entries], from which a target chooses the focus."""


class TaggingBackend(FocusBackend):
    """Each token has a logit for each tag. It serves `EntityTarget`."""

    task = "entity"
    tags: list[str]
    aggregation: str  # how the tags of a word's tokens become one: "first", "max", or "simple" for not at all
    ignored: list[str]  # the kinds that are no entity
    piece_prefix: str  # of the later tokens of a word, such as "##"; or empty


class AnswerBackend(Backend):
    """Its output has the log-probability of each token of a document's answer. It serves `AnswerTarget`."""

    @abstractmethod
    def answer_starts(self, answer: Answer) -> np.ndarray:
        """Return the character offset, in the answer's string, at which each of its tokens starts."""

    @abstractmethod
    def generate(self, prompt: Any) -> Generation:
        """Generate an answer to one prompt by greedy decoding, and return it as a string or token ids."""

    def generate_many(self, prompts: Sequence[Any], stop_after: int | None = None) -> Iterator[Generation]:
        """Yield what `generate` returns for each prompt.

        A backend may write several in one batch, and may cut each off after `stop_after` tokens.
        """
        return map(self.generate, prompts)

    def generations(self, prompts: Sequence[Any], stop_after: int | None) -> Iterator[tuple[int, Generation]]:
        """Yield what `generate_many` does, each with its prompt's index. They may come in any order."""
        return enumerate(self.generate_many(prompts, stop_after))

    def prompt_to_bytes(self, prompt: Any) -> bytes:
        """Serialise a prompt, as the key under which its generated answer is cached."""
        return self.to_bytes(prompt)

    def generated_answer(self, prompt: Any, generated: Generation) -> Answer:
        """Return the answer that `generate` returned for a prompt."""
        return Answer(string=str(generated))

    def with_answer(self, prompt: Features, answer: Answer) -> Features:
        """Return the tokenised prompt with its generated answer attached, to be scored."""
        return replace(prompt, document=prompt.document.with_answer(answer))


class Sample(NamedTuple):
    """One of the replies to a document. Each number stands for another call of the model."""

    document: Document
    number: int  # from 0


class ReplyBackend(ClassBackend):
    """A model that only writes. Its inputs are `Sample`s, and it returns a `Reply` for each.

    The engine caches the replies, and makes an output of several: the rate of each class, or the mean score.
    """

    outcome: Outcome
    samples: int  # the most replies behind one output

    @abstractmethod
    def output_of(self, replies: Sequence[Reply]) -> np.ndarray:
        """Return the output that some replies to one document give."""


class ServedBackend(Backend):
    """A backend behind a server. Its requests may cost money, so the work is estimated before it starts."""

    called = A_SERVER
    drift = 0.02  # a server's cache and its batches move the rounding
    batches_at_once = 64
    server: Server
    output_length = "one token of output each"  # for the estimate

    @abstractmethod
    def trial(self, documents: Sequence[Document]) -> tuple[Outputs | Sequence[Reply], list[Note]]:
        """Test the server on a few documents, and return their outputs and any notes for the user.

        Raise an error if the replies show that the model cannot be explained with these options.
        """

    @abstractmethod
    def prompt_tokens(self, document: Document) -> float:
        """Return about how many tokens the request for a document has. It is called after `trial`."""

    def cost(self, text: Features) -> int:
        """Return 1: a server's cost is counted in requests, and a text of any length takes one."""
        return 1


def lacks_without_network(called: str, need: Need) -> str:
    """Return the reason why a black-box model cannot supply `need`: "a server gives no gradients".

    `called` is how the message refers to the model, here "a server".
    """
    return f"{called} gives no {'attention' if need == 'transformer' else need}"
