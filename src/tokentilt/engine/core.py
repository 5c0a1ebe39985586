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
from tokentilt.core.documents import Answer, Document, Part
from tokentilt.core.grouping import in_groups
from tokentilt.core.traits import Traits
from tokentilt.core.units import LARGE
from tokentilt.engine import sides
from tokentilt.engine.cache import OutputCache
from tokentilt.engine.evaluator import Evaluator
from tokentilt.engine.masks import Masked
from tokentilt.engine.sampling import evaluator_for
from tokentilt.features.base import DELETED, Features, ModelInput
from tokentilt.features.units import Cutter
from tokentilt.features.windows import WindowPooling
from tokentilt.targets.base import Target
from tokentilt.targets.catalogue import open_target

if TYPE_CHECKING:
    from tokentilt.backends.network.base import Network

_MOST_TOKENS = 1_000_000  # of the documents whose features are kept, which takes about 100 MB
_RANGES_OF_ROUNDING = 2  # the range of a few roundings, times this, covers those of a whole text's masks


class Engine:
    """One backend, one target and one kind of unit. It serves many small requests from few large batches."""

    def __init__(
        self, backend: Backend, request: ModelRequest | None = None, evaluator: Evaluator | None = None
    ) -> None:
        """Set up an engine that runs masked texts through `backend`.

        `request` chooses the unit and the target; None means tokens and a class. Pass another engine's
        `evaluator` to share its cache of outputs; None starts an empty cache.
        """
        self.backend = backend
        self.request = request or ModelRequest(model=None)
        self.unit = self.request.chosen_unit
        self.evaluator = evaluator or evaluator_for(backend)
        # Shortcuts to the evaluator's two context managers.
        self.working = self.evaluator.working
        self.uncached = self.evaluator.uncached
        # `read` keeps each document's features here, and counts their tokens to limit the memory used.
        self._features: dict[tuple[Part, ...], Features] = {}
        self._tokens_kept = 0

    def with_options(self, **options: Any) -> Engine:
        """Return an engine with another `unit`, `windows` or `foil`, which shares this one's cache."""
        current = dict(self.request) | {"unit": self.unit}
        if all(current[name] == value for name, value in options.items()):
            return self
        return Engine(self.backend, self.request.model_copy(update=options), self.evaluator)

    def for_backend(self, backend: Backend) -> Engine:
        """Return an engine with the same options for another backend, with an empty cache."""
        return Engine(backend, self.request)

    @cached_property
    def by_token(self) -> Engine:
        """The same engine with tokens as its unit and with no windows. It shares this engine's cache."""
        return self.with_options(unit="token", windows=None)

    @cached_property
    def target(self) -> Target:
        """The target, which turns the backend's output into the number that is explained.

        It is made on first use, since the classes of a model that is a plain function are known only once it
        has been called.
        """
        return open_target(self.backend, self.request)

    @property
    def cache(self) -> OutputCache:
        return self.evaluator.cache

    @cache.setter
    def cache(self, cache: OutputCache) -> None:
        self.evaluator.cache = cache

    @property
    def network(self) -> Network:
        """The backend, typed as a `Network`. This is not checked: use it only where a network is certain."""
        return cast("Network", self.backend)

    @property
    def traits(self) -> Traits:
        """The backend's traits, with `has_answers` set to whether the target explains an answer."""
        return replace(
            self.backend.traits,
            has_answers=self.target.explains_answer,
            has_conversations=self.backend.has_conversations,
        )

    def settings(self) -> dict[str, Any]:
        """Return the settings of the backend, the target and the units that affect scores.

        The foil and the methods' own options are not included. Nor are `fixed`, `unit` and `windows` where
        they have their defaults.
        """
        unit_options = {
            "fixed": self.request.fixed,
            "turn": self.request.turn,
            "unit": None if self.unit == "token" else self.unit,
            "windows": self.request.windows,
        }
        chosen = {name: value for name, value in unit_options.items() if value is not None}
        return (
            {"max_length": self.backend.max_length}
            | self.backend.settings()
            | self.target.settings()
            | chosen
        )

    def lacks(self, need: Need) -> str | None:
        """Return why the target or the backend cannot give what a method needs, or None if they can."""
        # Whether there is an answer depends on the target alone.
        if need == "answer":
            return self.target.lacks(need)
        return self.target.lacks(need) or self.backend.lacks(need)

    # From documents to features

    @cached_property
    def _cutter(self) -> Cutter:
        """The object that cuts documents into this engine's unit, and long texts into windows if asked."""
        pooling = None
        if self.request.windows and isinstance(self.backend, ClassBackend):
            pooling = WindowPooling(self.request.windows, self.backend.head)
        return Cutter(self.backend.tokenize, self.unit, pooling)

    def read(self, documents: Sequence[Document]) -> list[Features]:
        """Return each document cut into units, without running the model.

        The request's `fixed` and `answer` options are applied first. The features are cached by the
        document's content, so a repeated document is not cut again.
        """
        if self._tokens_kept > _MOST_TOKENS:  # empty the cache, to limit its memory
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
        # Documents with the same content may differ in instance or label, so each gets its own back.
        known = (self._features[document.parts] for document in documents)
        return [
            features if features.document is document else replace(features, document=document)
            for features, document in zip(known, documents, strict=True)
        ]

    def encode(self, documents: Sequence[Document]) -> list[Features]:
        """Cut documents into units, and have the model choose any focus or write any answer."""
        return [self.answered(text) for text in self.read(self.target.focused(documents))]

    def answered(self, text: Features) -> Features:
        """Return the text with the model's generated answer appended. The answer is cached by its prompt.

        The text is returned unchanged if the target explains no generated answer, or if the text has an
        answer already or is empty.
        """
        if not self.target.generates or text.document.answer or text.is_empty:
            return text
        (window,) = text.windows
        (answer,) = self._answers(window.tokens.whole_inputs())
        # The window's tokens may be shared with a duplicate document, so give them this text's own.
        tokens = replace(window.tokens, document=text.document)
        return text.with_tokens(cast(AnswerBackend, self.backend).with_answer(tokens, answer))

    def replies(self, request: Masked, stop_after: int | None = None) -> list[Answer]:
        """Have the model answer each masked copy of a text, which must have no answer itself.

        The answers may be cut off after `stop_after` tokens.
        """
        is_limit = stop_after is not None and stop_after < self.request.most_new_tokens
        return self._answers(list(request.render().inputs), stop_after if is_limit else None)

    def _answers(self, prompts: Sequence[ModelInput], stop_after: int | None = None) -> list[Answer]:
        """Return the model's answer to each prompt, from the cache if it is there."""
        backend = cast(AnswerBackend, self.backend)
        limit = f"\0stop after {stop_after}".encode() if stop_after else b""
        generated = self.cache.generations(
            [backend.prompt_to_bytes(prompt) + limit for prompt in prompts],
            lambda missing: backend.generations([prompts[index] for index in missing], stop_after),
        )
        return [backend.generated_answer(*pair) for pair in zip(prompts, generated, strict=True)]

    def can_read(self, text: Features) -> bool:
        """Return whether the model's vocabulary spells most of a text, and of any answer to it.

        A text of several windows is readable if at least half of its windows are.
        """
        return 2 * sum(self.backend.can_read(window.tokens) for window in text.windows) >= len(text.windows)

    def can_explain(self, text: Features) -> bool:
        """Return whether a text has any unit, and the model can read it."""
        return not text.is_empty and self.can_read(text)

    def whole_inputs(self, documents: Sequence[Document]) -> list[bytes]:
        """Return the documents' unmasked model inputs, serialised as the cache takes them.

        A document that is read in windows gives one input for each window.
        """
        return [self.backend.to_bytes(one) for text in self.encode(documents) for one in text.whole_inputs()]

    # From masks to outputs

    def filler(self, name: str | None) -> int:
        """Return the id of the "mask", "pad" or "unk" token that hides a unit, or `DELETED` for "delete".

        None means "delete" for sentences and larger units, and "mask" for tokens and words. A backend that
        cannot mask gives `DELETED` for every name.
        """
        name = name or ("delete" if self.unit in LARGE else "mask")
        return DELETED if name == "delete" else self.backend.filler(name)

    def mask(
        self, text: Features, keep: np.ndarray, filler: str | None, mask_special: bool = False
    ) -> Masked:
        """Describe masked copies of a text, to be passed to `logits`. The model is not run here.

        Each row of `keep` [rows, units] is one copy, in which `filler` hides the units that are false. With
        `mask_special`, boundary tokens such as [CLS] can be hidden too.
        """
        return Masked(text, keep, self.filler(filler), mask_special)

    def masked(
        self, text: Features, keep: np.ndarray, filler: str | None = None, scale: str = "probability"
    ) -> np.ndarray:
        """Run the model on masked copies of a text, and return the explained number of each, on `scale`.

        Each row of `keep` [rows, units] is one copy, in which `filler` hides the units that are false. None
        means the unit's default filler. Boundary tokens such as [CLS] are never hidden.
        """
        request = self.mask(text, np.asarray(keep, dtype=bool).reshape(-1, len(text)), filler)
        return self.target.value(text, self.logits([request])[0], scale)

    def logits(self, requests: Sequence[Masked]) -> list[np.ndarray]:
        """Run the model on masked copies of texts, and return the logits that methods explain.

        Each of `requests` is one text with its masks, and gives one array [masks, logits].
        """
        if not self.target.hides_sides_in_turn:
            return self.plain_logits(requests)
        return [sides.added_up(logits) for logits in self.plain_logits(list(map(sides.in_turn, requests)))]

    def plain_logits(self, requests: Sequence[Masked]) -> list[np.ndarray]:
        """Return the target's logits as `logits` does, but always with all of a mask applied at once."""
        return [
            self.target.logits(request.text, outputs)
            if len(request)
            else np.empty((0, len(self.target.classes)))
            for request, outputs in zip(requests, self.outputs(requests), strict=True)
        ]

    def whole_logits(self, texts: Sequence[Features]) -> list[np.ndarray]:
        """Return the target's logits for each text, with nothing hidden."""
        return [logits[0] for logits in self.plain_logits(_unmasked(texts))]

    def predict(self, texts: Sequence[Features]) -> np.ndarray:
        """Return the target's logits [texts, logits] for the unmasked texts.

        Every text must have the same number of logits. Where that may not hold, use `whole_logits`.
        """
        return np.array(self.whole_logits(texts)) if texts else np.empty((0, len(self.target.classes)))

    def predicted_classes(self, texts: Sequence[Features]) -> np.ndarray:
        """Return the index of each text's predicted class, or -1 where the model gives none."""
        logits = self.predict(texts)
        return np.where(self.backend.gives_nothing(logits), -1, logits.argmax(1))

    def asked_again(self, texts: Sequence[Features], times: int) -> list[list[np.ndarray]]:
        """Return `whole_logits` several `times`, past the cache, to show whether the model is noisy.

        Each time has the same batches, and so the same rounding.
        """
        askings = []
        for number in range(1, times + 1):
            with self.uncached(f"asking {number}"):
                askings.append(self.whole_logits(texts))
        return askings

    @cached_property
    def jittered(self) -> list[Engine]:
        """Engines whose models each round in another way than this one's. In float32 there are none."""
        return [self.for_backend(backend) for backend in self.backend.jittered()]

    def rounding(self, text: Features, scale: str) -> float:
        """Return how far rounding in half precision may move a text's explained number; 0 in float32."""
        if not self.jittered:
            return 0
        logits = np.array([engine.whole_logits([text])[0] for engine in (self, *self.jittered)])
        return _RANGES_OF_ROUNDING * float(np.ptp(self.target.value(text, logits, scale)))

    def backend_outputs(self, texts: Sequence[Features]) -> np.ndarray:
        """Return the backend's raw outputs [texts, entries] for the unmasked texts, without the target."""
        return np.array([outputs[0] for outputs in self.outputs(_unmasked(texts))])

    def outputs(self, requests: Sequence[Masked]) -> list[np.ndarray]:
        """Return the backend's outputs [masks, entries] for each of `requests`, a text with its masks.

        The masks are turned into model inputs a limited number at a time, to bound memory. Inputs of
        different texts share batches.
        """
        outputs_by_request: list[list[np.ndarray]] = [[] for _ in requests]
        # Pair each part of a request with the list that collects that request's outputs.
        parts = (
            (collected, part)
            for collected, request in zip(outputs_by_request, requests, strict=True)
            for part in request.parts()
        )
        for group in in_groups(parts, lambda item: item[1].keep.size, self.evaluator.tokens_at_once):
            renderings = [part.render() for _, part in group]
            outputs = self.evaluator.outputs(chain.from_iterable(one.inputs for one in renderings))
            for (collected, _), rendering in zip(group, renderings, strict=True):
                collected.append(rendering.by_mask(np.array(list(islice(outputs, rendering.input_count)))))
        return [np.concatenate(collected) if collected else np.empty(0) for collected in outputs_by_request]


def _unmasked(texts: Sequence[Features]) -> list[Masked]:
    """Return for each text a `Masked` with a single mask that keeps every unit, so its filler is unused."""
    return [Masked(text, np.ones((1, len(text)), dtype=bool), DELETED) for text in texts]
