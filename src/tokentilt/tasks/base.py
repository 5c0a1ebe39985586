"""What every kind of task tells the layers above it. Nothing here imports torch."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal

import numpy as np
from scipy import special

from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.models.server import Server
from tokentilt.models.tokens import Block, Tokens

Head = Literal["softmax", "sigmoid", "identity"]
Output = Literal["logit", "probability", "contrast"]
# What a method may need beyond hiding tokens, which every task allows.
Need = Literal[
    "embeddings", "embedding block", "gradients", "paired activations", "attention", "transformer", "answer"
]
DELETED = -1  # in place of a token's id: the token is taken out, and those after it move up

# Reasons that a study's plan gives too, before any model is loaded.
NO_LAYERS = "it needs a transformer's layers of self-attention"
UNIFORM = "uniform attention gives every token the same score"
NO_ANSWER = "it needs an answer in words, which `generate` or `answer` gives"
SEVERAL_QUERIES = "it follows attention from one token, and an answer has several"
PASS_FOR_EACH_CLASS = "each class has its own pass, so there is no one attention map"

LITTLE_ON_ANSWERS = 0.1  # of a prompted model's probability


class Task(ABC):
    """A model, and what it is asked.

    The tokens that are not `special` are the text. Whichever of them are hidden, deleted or put in
    another order within their segment, the ids must remain an input that the task can answer.
    """

    classes: list[str]
    head: Head  # how logits become outputs
    can_mask = True  # whether a token can be hidden in its place, and not only deleted
    deletes_from_string = False  # whether deleting ids gives the very string that a user would be left with
    can_pad = True  # whether rows of different lengths can share a batch
    can_batch = True  # whether a row's logits are the same whatever shares its batch
    batches_at_once = 1  # how many are evaluated before their answers are fetched and kept
    pad_id = 0
    free_tokens = 0  # how many tokens at the start of every row are computed once for all rows
    shares_beginnings = False  # whether rows in a batch are cheaper the more they begin alike
    has_answers = False  # whether each text has an answer of its own, whose log-probability is the output
    generates = False  # whether the model writes that answer
    memory_errors: tuple[type[Exception], ...] = ()  # those after which a smaller batch is tried
    server: Server | None = None  # where each answer is a request

    @property
    def own_classes(self) -> list[str]:
        """The model's own names, where a user gave others."""
        return self.classes

    @abstractmethod
    def encode(self, texts: Sequence[Document]) -> list[Tokens]:
        """Each text as the model gets it in use."""

    @abstractmethod
    def evaluate(self, batches: Iterable[Sequence[Block]]) -> np.ndarray:
        """The logits [rows, classes] of all the batches' rows, in float64."""

    @abstractmethod
    def lacks(self, need: Need) -> str | None:
        """Why the task cannot give what a method needs, if it cannot."""

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """Every choice of the task's that moves a score. It is stored with the scores."""

    def evaluate_in_parts(self, batches: Sequence[Sequence[Block]]) -> Iterator[tuple[slice, np.ndarray]]:
        """The same, as soon as any are known: which of the rows, and their logits."""
        yield slice(None), self.evaluate(batches)

    def cost(self, text: Tokens) -> int:
        """Of one pass over the text, in what a run's clock counts: tokens, or a server's requests."""
        return text.token_count - self.free_tokens

    def output_name(self, text: Document, index: int) -> str:
        """What one of the outputs stands for, for this text."""
        return self.classes[index]

    def output_scale(self, text: Document) -> int:
        """What an output is divided by, before it is averaged with those of other texts."""
        return 1

    def caveat(self, text: Tokens) -> str | None:
        """A word for what makes this text's output a poor thing to explain, if anything does."""
        return None

    def generate(self, prompt: Tokens) -> tuple[int, ...]:
        """The ids that the model writes, for a task that `generates`."""
        raise NotImplementedError

    def with_answer(self, prompt: Tokens, answer_ids: tuple[int, ...]) -> Tokens:
        """The input that scores what `generate` gave."""
        raise NotImplementedError

    def inputs(self, block: Block) -> Iterable[bytes]:
        """What the model gets for each row. Rows with the same input share one answer."""
        ids, type_ids = (np.asarray(part, dtype=np.int64) for part in block)
        return (row.tobytes() + type_ids.tobytes() for row in ids)

    def block_of(self, model_input: bytes) -> Block:
        """One of `inputs`, as a row again."""
        ids, type_ids = np.frombuffer(model_input, np.int64).reshape(2, -1)
        return ids[None], type_ids

    def filler(self, name: str) -> int:
        """The id that hides a token."""
        return DELETED

    def spelling(self, token_id: int) -> str:
        """A filler's token, for the record."""
        return "(deleted)"

    def remarks(self, texts: Sequence[Document]) -> list[str]:
        """What a user should know about how these texts are read."""
        return []

    @property
    def device_type(self) -> str:
        return "cpu"

    @property
    def batch_tokens(self) -> int:
        """The default size of a batch."""
        return 8192

    def working(self) -> AbstractContextManager[None]:
        """The state of the process in which the task must run."""
        return nullcontext()

    def free_memory(self) -> None:  # noqa: B027
        """Called after one of `memory_errors`."""

    def weights_digest(self) -> str | None:
        """Where the weights are within reach. It is the same for a loaded model and for its folder."""
        return None

    def randomised(self, seed: int) -> "Task | None":
        """The same task on random weights, where the weights are within reach."""
        return None

    def outputs(self, logits: Any, output: str = "probability", functions: Any = special) -> Any:
        """From logits to what is explained. `functions` has `softmax` and `expit` for such arrays."""
        if output == "contrast" and self.head == "softmax":  # without what all the classes share
            return logits - logits.mean(-1)[..., None]
        if output != "probability" or self.head == "identity":
            return logits
        return functions.softmax(logits, -1) if self.head == "softmax" else functions.expit(logits)


def log_odds(logits: Any, foil_logits: Any, head: Head, log_expit: Any = special.log_expit) -> Any:
    """The logarithm of one class's probability over another's. Of two scores, their difference."""
    return log_expit(logits) - log_expit(foil_logits) if head == "sigmoid" else logits - foil_logits


def require_pairs(texts: Sequence[Document]) -> None:
    if single := [text.instance for text in texts if len(text.segments) < 2]:
        raise InputError(f"`fixed` keeps one text of a pair, and text {single[0]} is no pair. Give pairs.")


def little_on_answers(probability: float, likeliest: str) -> str:
    return (
        f"The model puts little probability on the answers ({probability:.1%} in all), and would rather "
        f"say {likeliest!r}. Scores explain only which answer is the least unlikely. Name the answers in "
        "the prompt, or spell `classes` as the model does."
    )
