"""Zero-shot classification by natural language inference, as transformers' pipeline does it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tokentilt.backends.base import PASS_FOR_EACH_CLASS, ClassBackend, Need
from tokentilt.backends.network.base import Network
from tokentilt.backends.network.classifier import allow_batches, checked_logits, logits_of
from tokentilt.core.documents import TEXT, Document, Part
from tokentilt.core.errors import InputError
from tokentilt.core.traits import Traits
from tokentilt.features.tokens import Tokens
from tokentilt.models.batches import Batch, to_device

_SLOT = re.compile(r"\{(?:label|0)?\}")


class ZeroShot(Network, ClassBackend):
    """A text's tokens end in the hypothesis with its slot unfilled. Each class's pass puts its own there.

    They hold as much of the text as the shortest hypothesis leaves room for. A longer one cuts it further.
    """

    traits = Traits(has_head=True)

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        hypothesis: str,
        classes: list[str],
        multi_label: bool = False,
        **running: Any,
    ) -> None:
        if not _SLOT.search(hypothesis):
            raise InputError("`hypothesis` needs {label} where the class goes: 'This text is about {label}.'")
        super().__init__(model, tokenizer, **running)
        allow_batches(self.config)
        self._hypothesis = hypothesis
        self.classes = classes
        self.most_passes = len(classes)
        self.batch_tokens = max(
            512, self.batch_tokens // len(classes)
        )  # a gradient keeps all passes in memory
        self._independent = multi_label or len(classes) == 1
        self.head = "sigmoid" if self._independent else "softmax"
        self._entailment = _entailment(self.config)
        self._unfilled = len(self._tail(hypothesis))
        tails = [self._tail(name.join(_SLOT.split(hypothesis))) for name in classes]
        self._reserved = min(map(len, tails)) - self._unfilled
        self._tails = [
            (to_device(tail.ids, self.device), to_device(tail.type_ids, self.device)) for tail in tails
        ]
        if len({tail.ids.tobytes() for tail in tails}) < len(tails):
            raise InputError(
                "Two of `classes` are the same to this tokenizer. Give names that it tells apart."
            )
        self.settle((hypothesis, *classes, multi_label))

    def _tail(self, hypothesis: str) -> Tokens:
        pair = self.encoder.read([Document.of("a", hypothesis)])[0]
        return pair.take(_after_text(pair))

    def tokenize(self, texts: Sequence[Document]) -> list[Tokens]:
        if pairs := [text for text in texts if len(text.segments) > 1]:
            raise InputError(
                f"Text {pairs[0].instance} is a pair, and so has no room for `hypothesis`. Drop one."
            )
        asked = [
            replace(text, parts=(text.parts[0], Part(TEXT, self._hypothesis, fixed=True))) for text in texts
        ]
        return [
            replace(pair, document=text, fixed=np.arange(len(pair)) >= len(pair) - self._unfilled)
            for text, pair in zip(texts, self.encoder.encode(asked, False, self._reserved), strict=True)
        ]

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"task": "zero-shot", "head": self.head, "hypothesis": self._hypothesis}

    def remarks(self, texts: Sequence[Document]) -> list[str]:
        unnamed = (
            "No class of this model is named entailment, so its last is taken for it, as the pipeline does."
        )
        return super().remarks(texts) + ([unnamed] if self._entailment == -1 else [])

    def lacks(self, need: Need) -> str | None:
        if need in ("attention", "transformer"):
            return PASS_FOR_EACH_CLASS
        return super().lacks(need)

    def embed(self, batch: Batch, layer: str = "word") -> Tensor:
        """The unfilled hypothesis may reach past the model's last position. No pass reads that part."""
        limit = self.encoder.max_length
        mask = None if batch.mask is None else batch.mask[:, :limit]
        embedded = super().embed(Batch(batch.ids[:, :limit], batch.type_ids[:, :limit], mask), layer)
        return torch.nn.functional.pad(embedded, (0, 0, 0, batch.ids.shape[1] - embedded.shape[1]))

    def reference(self, text: Tokens) -> Tensor:
        batch = self.batch([text])

        def plain(tail: tuple[Tensor, Tensor]) -> Tensor:
            asked = batch.with_tail(self._unfilled, *tail, self.encoder.max_length)
            return checked_logits(self.forward_plain(asked), self.plain)

        return self._per_class(plain)[0]

    def logits(
        self, embedded: Tensor | None, batch: Batch, layer: str = "word", module: Any = None
    ) -> Tensor:
        def routed(tail: tuple[Tensor, Tensor]) -> Tensor:
            asked = self.with_tail(embedded, batch, layer, self._unfilled, tail, self.encoder.max_length)
            return logits_of(self.forward(*asked, layer, module))

        return self._per_class(routed)

    def _per_class(self, infer: Callable[[tuple[Tensor, Tensor]], Tensor]) -> Tensor:
        logits = torch.stack([infer(tail) for tail in self._tails], 1)
        contradiction = logits[..., -1 if self._entailment == 0 else 0]
        return logits[..., self._entailment] - (contradiction if self._independent else 0)


def _after_text(pair: Tokens) -> np.ndarray:
    return np.arange(len(pair)) > np.flatnonzero(~pair.special & (pair.segment == 0))[-1]


def require_entailment(config: Any) -> None:
    """Refuse a model that does not say which of its outputs means entailment."""
    if _entailment(config) == -1:
        raise InputError(
            "`hypothesis` needs an NLI model, and no class of this one is named entailment: it has "
            f"{', '.join(config.label2id or config.id2label.values()):.80}. Name that class in `label2id` of "
            "its config. Or pass a zero-shot pipeline in Python, which takes the last class for it."
        )


def _entailment(config: Any) -> int:
    if config.num_labels < 2:
        raise InputError("`hypothesis` needs an NLI model, and this one has a single output.")
    names = config.label2id or {name: index for index, name in config.id2label.items()}
    return next((int(index) for name, index in names.items() if name.lower().startswith("entail")), -1)
