"""The interface of targets. A target turns a backend's output into the number that is explained.

It does so in two steps. `logits` gives one number for each thing that could be explained, such as each class.
`value` then picks the one that is explained of a text, on the scale that a method asks for.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from tokentilt.backends.base import Backend, Need
from tokentilt.config.request import KINDS_OF_TARGET, RUNNER_UP, ModelRequest
from tokentilt.core.documents import Document, Focus
from tokentilt.core.errors import InputError, suggest
from tokentilt.core.outputs import Head, on_scale
from tokentilt.features.base import Features
from tokentilt.readers import labels

# Reasons why a method is left out. A study's plan gives them too, before any model is loaded.
NO_ANSWER = "it needs an answer in words, which `generate` or `answer` gives"
SEVERAL_QUERIES = "it follows attention from one token, and an answer has several"


class Target(ABC):
    """What is explained in one run. The defaults suit a target of one or more plain scores."""

    options: ClassVar[Collection[str]] = ()  # those of a request that it acts on
    explains_answer: ClassVar[bool] = False
    classes: Sequence[str] = ("score",)  # the name of each logit
    head: Head = "identity"  # how the model's logits become probabilities
    takes_labels = True  # whether a document's label can name what is explained
    takes_windows = True  # whether the outputs for parts of a long text can be pooled
    hides_sides_in_turn = False  # whether a mask is applied to the query and to the other texts separately
    instance_name = ""  # such as "entity", where a document may have several instances
    generates = False  # whether the model first writes an answer to each document

    def __init__(self, backend: Backend, request: ModelRequest) -> None:
        self.backend = backend
        self.request = request

    @classmethod
    @abstractmethod
    def is_asked_for(cls, backend: Backend, request: ModelRequest) -> bool:
        """Return whether the request means this target, and the backend's outputs can serve it."""

    # From documents to what is explained in them

    def instances(self, documents: Iterable[Document]) -> Iterator[list[Focus]]:
        """Yield for each document the focus of each of its instances. It needs an `instance_name`."""
        raise NotImplementedError

    def focused(self, documents: Sequence[Document]) -> list[Document]:
        """Return the documents, each with the focus that the model chooses in it, where it chooses one."""
        return list(documents)

    # From an output to the explained number

    @abstractmethod
    def logits(self, text: Features, outputs: np.ndarray) -> np.ndarray:
        """Return [rows, logits] from the backend's outputs [rows, entries] for masked copies of a text."""

    def on_scale(self, logits: np.ndarray, scale: str = "probability") -> np.ndarray:
        """Return logits [..., logits] as probabilities, as contrasts, or unchanged."""
        return on_scale(logits, self.head, scale)

    def value(self, text: Features, logits: np.ndarray, scale: str = "probability") -> np.ndarray:
        """Return the explained number for each row of logits: the entry `text.target`, on `scale`."""
        return self.on_scale(logits, scale)[..., text.target]

    def all_values(self, text: Features, logits: np.ndarray, scale: str) -> tuple[np.ndarray, int]:
        """Return the values [rows, columns] of all outputs, and the column that is explained.

        Partition SHAP uses the other columns to guide its search. By default there are none, and `value` is
        the only column.
        """
        return self.value(text, logits, scale)[:, None], 0

    def magnitude(self, text: Features, logits: np.ndarray, scale: str) -> float:
        """Return the size of the numbers from which `value` is computed: by default, the largest |logit|.

        The rounding error of `value` is proportional to it, so checks use it to tell scores from rounding
        noise.
        """
        return float(np.abs(logits).max())

    def divisor(self, text: Features) -> int:
        """Return what a text's values are divided by, before they are averaged with those of other texts."""
        return 1

    @property
    def gives_scores(self) -> bool:
        """Whether the outputs are plain numbers, and no probabilities."""
        return self.head == "identity"

    # Choosing and naming

    def check(self, choice: str | None) -> None:
        """Check the options `target` (given as `choice`) and `foil`, before any long work.

        `choice` must be None, "predicted", "gold" or a class. Any foil is refused here; a target that
        supports one overrides this.
        """
        if choice not in (None, *KINDS_OF_TARGET):
            self.index_of(str(choice))  # raises an error if there is no such class
        if self.request.foil:
            raise InputError(
                "`foil` sets one class against another, and this model has one output. Remove it."
            )

    def choose(self, text: Features, choice: str | None) -> Features:
        """Return a copy of the text whose `target` is the index of the logit to explain.

        `choice` is "predicted" (or None) for the largest logit, "gold" for the text's label, or a class's
        name.
        """
        if choice in (None, "predicted"):
            return replace(text, target=text.predicted)
        if choice != "gold":
            return replace(text, target=self.index_of(str(choice)))
        if text.document.label is None:
            raise InputError(
                f"Text {text.document.instance} has no label, which `target: gold` needs. Give labels."
            )
        return replace(text, target=text.document.label)

    def index_of(self, name: str, option: str = "target") -> int:
        """Return the index of the class called `name`, or raise an error that suggests valid names.

        `option` is the option that gave the name, "target" or "foil", for that error.
        """
        # A model's only output may be called by any of these names.
        if len(self.classes) == 1 and name in ("0", "1", "score"):
            return 0
        try:
            index = labels.match([name], list(self.classes), set(), [option])[0]
        except InputError:
            index = None
        if index is None:
            others = KINDS_OF_TARGET if option == "target" else [RUNNER_UP]
            raise InputError(f"{option}: '{name}' is not valid; {suggest(name, [*others, *self.classes])}")
        return index

    def name(self, text: Features, index: int) -> str:
        """Return the name of the logit at `index`: by default, its class's name."""
        return self.classes[index]

    @property
    def own_classes(self) -> Sequence[str]:
        """The model's original names for its classes. They differ from `classes` if the user renamed them."""
        return self.classes

    def caveat(self, text: Features) -> str | None:
        """Return the code of a warning about this text's output, such as a cut-off answer; or None."""
        return None

    def settings(self) -> dict[str, Any]:
        """Return every choice of the target's that moves a score. It is stored with the scores."""
        return {}

    # For methods that look into a network

    def lacks(self, need: Need) -> str | None:
        """Return why a method with this need cannot explain this target, or None if it can."""
        if need == "answer":
            return NO_ANSWER
        # A target has gradients only if its class overrides `differentiable`.
        if need == "gradients" and type(self).differentiable is Target.differentiable:
            return "what is explained has no gradient"
        return None

    def differentiable(self, texts: Sequence[Features], scale: str, device: Any) -> Any:
        """Return a torch module that computes the explained number from the network's outputs.

        It does for a batch of `texts` what `logits` and `value` do in numpy. A subclass defines it to allow
        gradient methods; see `targets/gradients.py`.
        """
        raise NotImplementedError

    def query_weights(self, text: Features) -> np.ndarray | None:
        """Return the weights with which attention methods average the rows (queries) of an attention map.

        None, the default, means to use the rows that the network's classification head reads.
        """
        return None


def runner_up(text: Features, beside: int) -> int:
    """Return the index of the text's largest logit other than the one at index `beside`."""
    return next(int(index) for index in np.argsort(-text.logits, kind="stable") if index != beside)
