"""The engine: from documents to features, and from masks over those to the numbers that are explained."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from tokentilt.backends.base import AnswerBackend, Backend, ClassBackend, Need
from tokentilt.config.request import ModelRequest
from tokentilt.core.documents import Document, Part
from tokentilt.core.grouping import in_groups
from tokentilt.core.traits import Traits
from tokentilt.core.units import LARGE
from tokentilt.engine.cache import OutputCache
from tokentilt.engine.evaluator import Evaluator
from tokentilt.engine.masks import Masked
from tokentilt.features.base import DELETED, Features
from tokentilt.features.units import Cutter
from tokentilt.features.windows import WindowPooling
from tokentilt.targets.base import Target
from tokentilt.targets.catalogue import open_target

if TYPE_CHECKING:
    from tokentilt.backends.network.base import Network

_MOST_TOKENS = 1_000_000  # of the documents whose features are kept, which takes about 100 MB


class Engine:
    """One backend, one target and one kind of unit. It serves many small requests from few large batches."""

    def __init__(
        self, backend: Backend, request: ModelRequest | None = None, evaluator: Evaluator | None = None
    ) -> None:
        """`request` says which unit and which target are meant. By default: tokens, and a class."""
        self.backend = backend
        self.request = request or ModelRequest(model=None)
        self.unit = self.request.chosen_unit
        self.evaluator = evaluator or Evaluator(backend)
        self.working = self.evaluator.working
        self.uncached = self.evaluator.uncached
        self._features: dict[tuple[Part, ...], Features] = {}
        self._tokens_kept = 0

    def with_options(self, **options: Any) -> Engine:
        """Return an engine with another `unit`, `windows` or `foil`, which shares this one's cache."""
        now = dict(self.request) | {"unit": self.unit}
        if all(now[name] == value for name, value in options.items()):
            return self
        return Engine(self.backend, self.request.model_copy(update=options), self.evaluator)

    def for_backend(self, backend: Backend) -> Engine:
        """Return an engine with the same options for another backend, with an empty cache."""
        return Engine(backend, self.request)

    @cached_property
    def by_token(self) -> Engine:
        """The engine for the tokens of single model inputs, which shares this one's cache."""
        return self.with_options(unit="token", windows=None)

    @cached_property
    def target(self) -> Target:
        """What is explained. It is made late, since a function's classes show only in its first outputs."""
        return open_target(self.backend, self.request)

    @property
    def cache(self) -> OutputCache:
        return self.evaluator.cache

    @cache.setter
    def cache(self, cache: OutputCache) -> None:
        self.evaluator.cache = cache

    @property
    def network(self) -> Network:
        """The backend, for a method whose needs show that it is a network."""
        return cast("Network", self.backend)

    @property
    def traits(self) -> Traits:
        return replace(self.backend.traits, has_answers=self.target.explains_answer)

    def settings(self) -> dict[str, Any]:
        """Return every choice beneath the methods that moves a score, but for the foil."""
        of_units = {
            "fixed": self.request.fixed,
            "unit": None if self.unit == "token" else self.unit,
            "windows": self.request.windows,
        }
        chosen = {name: value for name, value in of_units.items() if value}
        return self.backend.settings() | self.target.settings() | chosen

    def lacks(self, need: Need) -> str | None:
        """Return why the target or the backend cannot give what a method needs, or None if they can."""
        if need == "answer":
            return self.target.lacks(need)
        return self.target.lacks(need) or self.backend.lacks(need)

    # From documents to features

    @cached_property
    def _cutter(self) -> Cutter:
        pooling = None
        if self.request.windows and isinstance(self.backend, ClassBackend):
            pooling = WindowPooling(self.request.windows, self.backend.head)
        return Cutter(self.backend.tokenize, self.unit, pooling)

    def read(self, documents: Sequence[Document]) -> list[Features]:
        """Cut documents into units, without asking the model. Each distinct document is cut once."""
        if self._tokens_kept > _MOST_TOKENS:
            self._features = {}
            self._tokens_kept = 0
        documents = [self.request.as_asked(document) for document in documents]
        new: dict[tuple[Part, ...], Document] = {}
        for document in documents:
            if document.parts not in self._features:
                new.setdefault(document.parts, document)
        if new:
            for parts, features in zip(new, self._cutter.cut(list(new.values())), strict=True):
                self._features[parts] = features
                self._tokens_kept += features.token_count
        return [replace(self._features[document.parts], document=document) for document in documents]

    def encode(self, documents: Sequence[Document]) -> list[Features]:
        """Cut documents into units, and have the model write any answer that is to be explained."""
        return [self.answered(text) for text in self.read(documents)]

    def answered(self, text: Features) -> Features:
        """Return the text with the model's own answer, if that is explained. The cache keeps each answer."""
        if not self.target.generates or text.document.answer or text.is_empty:
            return text
        backend = cast(AnswerBackend, self.backend)
        (window,) = text.windows
        (prompt,) = window.tokens.whole_inputs()
        generation = self.cache.generation(backend.prompt_to_bytes(prompt), lambda: backend.generate(prompt))
        tokens = replace(window.tokens, document=text.document)
        return text.with_tokens(backend.with_generation(tokens, generation))

    def can_read(self, text: Features) -> bool:
        """Return whether the model's vocabulary spells most of a text, and of any answer to it."""
        return 2 * sum(self.backend.can_read(window.tokens) for window in text.windows) >= len(text.windows)

    def can_explain(self, text: Features) -> bool:
        """Return whether a text has any unit, and the model can read it."""
        return not text.is_empty and self.can_read(text)

    def whole_inputs(self, documents: Sequence[Document]) -> list[bytes]:
        """Return the bytes by which the cache knows these documents, with nothing hidden."""
        return [self.backend.to_bytes(one) for text in self.encode(documents) for one in text.whole_inputs()]

    # From masks to outputs

    def filler(self, name: str | None) -> int:
        """Return the id of a filler. By default, sentences and larger units are deleted, others masked."""
        name = name or ("delete" if self.unit in LARGE else "mask")
        return DELETED if name == "delete" else self.backend.filler(name)

    def mask(
        self, text: Features, keep: np.ndarray, filler: str | None, mask_special: bool = False
    ) -> Masked:
        """Return the request for copies of a text, one for each row of `keep` [rows, units]."""
        return Masked(text, keep, self.filler(filler), mask_special)

    def masked(
        self, text: Features, keep: np.ndarray, filler: str | None = None, scale: str = "probability"
    ) -> np.ndarray:
        """Return the explained number for each row of `keep` [rows, units]. Boundary tokens always stay."""
        request = self.mask(text, np.asarray(keep, dtype=bool).reshape(-1, len(text)), filler)
        return self.target.value(text, self.logits([request])[0], scale)

    def logits(self, requests: Sequence[Masked]) -> list[np.ndarray]:
        """Return the target's logits [rows, logits] for each request."""
        return [
            self.target.logits(request.text, outputs)
            if len(request)
            else np.empty((0, len(self.target.classes)))
            for request, outputs in zip(requests, self._outputs(requests), strict=True)
        ]

    def whole_logits(self, texts: Sequence[Features]) -> list[np.ndarray]:
        """Return the target's logits for each text, with nothing hidden."""
        return [logits[0] for logits in self.logits(_unmasked(texts))]

    def predict(self, texts: Sequence[Features]) -> np.ndarray:
        """Return the target's logits [texts, logits], of texts that all have the same number of them."""
        return np.array(self.whole_logits(texts)) if texts else np.empty((0, len(self.target.classes)))

    def backend_outputs(self, texts: Sequence[Features]) -> np.ndarray:
        """Return the backend's own outputs [texts, entries], before the target has read them."""
        return np.array([outputs[0] for outputs in self._outputs(_unmasked(texts))])

    def _outputs(self, requests: Sequence[Masked]) -> list[np.ndarray]:
        """Return the backend's outputs [rows, entries] for each request. All requests share their batches."""
        found: list[list[np.ndarray]] = [[] for _ in requests]
        parts = (
            (own, part) for own, request in zip(found, requests, strict=True) for part in request.parts()
        )
        for group in in_groups(parts, lambda item: item[1].keep.size, self.evaluator.tokens_at_once):
            renderings = [part.render() for _, part in group]
            outputs = self.evaluator.outputs(chain.from_iterable(one.inputs for one in renderings))
            for (own, _), rendering in zip(group, renderings, strict=True):
                own.append(rendering.by_mask(np.array(list(islice(outputs, rendering.input_count)))))
        return [np.concatenate(own) if own else np.empty(0) for own in found]


def _unmasked(texts: Sequence[Features]) -> list[Masked]:
    """Return a request for each text as it is."""
    return [Masked(text, np.ones((1, len(text)), dtype=bool), DELETED) for text in texts]
