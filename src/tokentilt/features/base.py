"""The interface of features: one document, cut into the units that get scores."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tokentilt.core.documents import Document

DELETED = -1  # the filler that takes a unit out, so that those after it move up


class TokenRow(NamedTuple):
    """One input of a network."""

    ids: np.ndarray
    type_ids: np.ndarray


ModelInput = Document | TokenRow  # a backend that takes strings gets documents


class Rendering(NamedTuple):
    """The model inputs that some masks need. They are made one at a time, as the engine comes to them."""

    inputs: Iterable[ModelInput]
    input_count: int
    # Turns the outputs of these inputs into one row for each mask.
    by_mask: Callable[[np.ndarray], np.ndarray] = np.asarray


@dataclass(frozen=True, eq=False)
class Window:
    """The tokens of one model input, and the unit that each belongs to."""

    tokens: "Features"
    owners: np.ndarray  # each token's unit, counted within this window; or -1
    units: slice  # which of the text's units it holds

    def token_masks(self, keep: np.ndarray) -> np.ndarray:
        """Return masks [rows, tokens] from masks over this window's units. A token of no unit stays."""
        return keep[:, self.owners] | (self.owners < 0)


@dataclass(frozen=True, eq=False, kw_only=True)
class Features(ABC):
    """A document as tokens, words, sentences or passages. Every array has one entry for each unit."""

    document: Document
    ids: np.ndarray
    tokens: list[str]  # how each unit is spelled
    segment: np.ndarray  # which of the document's texts it is in. A boundary token belongs to the one before
    special: np.ndarray  # true for all that is not explained: boundary tokens, and those that are `fixed`
    fixed: np.ndarray  # true for a prompt, fixed text, answer or focus, which not even `mask_special` hides
    offsets: np.ndarray  # its start and end in its segment
    unread: int = 0  # how many tokens were cut off at the model's limit

    # The engine and the target fill these in.
    logits: np.ndarray = field(default_factory=lambda: np.empty(0))  # with nothing hidden
    target: int = 0  # which of the logits is explained
    foil: int | None = None  # the logit that it is set against

    def __len__(self) -> int:
        return len(self.ids)

    @abstractmethod
    def render(self, keep: np.ndarray, filler: int, mask_special: bool = False) -> Rendering:
        """Return the model inputs for masks [rows, units]. Where `keep` is false, `filler` hides the unit.

        Boundary tokens stay whatever the mask says, unless `mask_special` is set.
        """

    @property
    @abstractmethod
    def windows(self) -> Sequence[Window]:
        """The model inputs that hold the whole text. There is one, unless a long text is read in windows."""

    @abstractmethod
    def shuffled(self, rng: np.random.Generator) -> "Features":
        """Return the units of each text in random order, with a document that spells that order."""

    @abstractmethod
    def with_tokens(self, tokens: "Features") -> "Features":
        """Return the same units over new `tokens`: the text's present tokens, followed by an answer's."""

    def reordered(self, order: np.ndarray) -> "Features":
        """Return the units in this order. Only units that are larger than tokens can be moved freely."""
        raise NotImplementedError

    def window_weights(self, outputs_of: Callable[[list["Features"]], np.ndarray]) -> np.ndarray:
        """Return the weight of each window in the explained output. By default there is one, with weight 1.

        `outputs_of` runs windows through the model, for subclasses whose weights depend on the outputs.
        """
        return np.ones(1)

    def whole_inputs(self) -> list[ModelInput]:
        """Return the model inputs with nothing hidden."""
        return list(self.render(np.ones((1, len(self)), dtype=bool), DELETED).inputs)

    def places_in(self, segment: int) -> np.ndarray:
        """Return the indices of the units that are explained in one of the document's texts."""
        return np.flatnonzero((self.segment == segment) & ~self.special)

    @property
    def in_focus(self) -> np.ndarray:
        """For each unit, whether it lies within the document's focus. A token may begin with a space."""
        focus = self.document.focus
        if focus is None:
            return np.zeros(len(self), dtype=bool)
        string = self.document.segments[focus.segment]
        starts, ends = self.offsets.T
        first = len(string[: focus.start].rstrip())
        is_within = (starts >= first) & (ends > focus.start) & (ends <= focus.end)
        return is_within & (self.segment == focus.segment)  # type: ignore[no-any-return]

    @property
    def size(self) -> int:
        """The number of units that are not fixed: the text's own, and any boundary tokens.

        Methods choose their number of samples by it, so that a long prompt does not raise that number.
        """
        return int((~self.fixed).sum())

    @property
    def is_empty(self) -> bool:
        """Whether there is no unit to explain."""
        return bool(self.special.all())

    @property
    def predicted(self) -> int:
        """The index of the largest logit, or 0 before the model has been asked."""
        return int(self.logits.argmax()) if len(self.logits) else 0

    @property
    def truncated(self) -> bool:
        """Whether some tokens were cut off at the model's length limit."""
        return self.unread > 0

    @property
    def token_count(self) -> int:
        """How many tokens the model gets, fixed ones included."""
        return sum(len(window.tokens) for window in self.windows)

    @property
    def read_count(self) -> int:
        """How many explained tokens the model gets. Boundary, fixed and cut-off tokens do not count."""
        return sum(int((~window.tokens.special).sum()) for window in self.windows)

    @property
    def unread_share(self) -> float:
        """The share of the text's own tokens that lie past the model's limit."""
        return self.unread / (self.unread + self.read_count) if self.truncated else 0.0

    def read_span(self, segment: int) -> tuple[int, int]:
        """Return the start and end, in characters, of the part of a segment that the model reads.

        That is the whole segment, unless the text was cut at the model's length limit.
        """
        starts, ends = self.offsets.T
        in_segment = (self.segment == segment) & (ends > starts)  # boundary tokens have empty spans
        if not (self.truncated and in_segment.any()):
            return 0, len(self.document.segments[segment])
        return int(starts[in_segment].min()), int(ends[in_segment].max())


Tokenize = Callable[[Sequence[Document]], Sequence[Features]]  # a backend's way to cut documents
