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
from tokentilt.core.notes import Note
from tokentilt.core.traits import Traits
from tokentilt.features.tokens import Tokens
from tokentilt.models.batches import Batch, to_device

_SLOT = re.compile(r"\{(?:label|0)?\}")
_LAST = -1  # the index of the entailment class where the config names none, as in the pipeline

Tail = tuple[Tensor, Tensor]  # the ids and the type ids of all that follows the text


class ZeroShot(Network, ClassBackend):
    """An NLI model that is asked, in one pass for each class, whether a text entails a hypothesis.

    A text's tokens end in the hypothesis with its slot unfilled, and each class's pass puts its own there.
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
        """Tokenise the hypothesis for each class, and choose a route."""
        if not _SLOT.search(hypothesis):
            raise InputError("`hypothesis` needs {label} where the class goes: 'This text is about {label}.'")
        super().__init__(model, tokenizer, **running)
        allow_batches(self.config)
        self._hypothesis = hypothesis
        self.classes = classes
        self.most_passes = len(classes)
        # A gradient keeps all passes in memory.
        self.batch_tokens = max(512, self.batch_tokens // len(classes))
        self._is_multi_label = multi_label or len(classes) == 1
        self.head = "sigmoid" if self._is_multi_label else "softmax"
        self._entailment_index = _entailment_index(self.config)
        self._unfilled_length = len(self._tokens_after_text(hypothesis))
        tails = [self._tokens_after_text(name.join(_SLOT.split(hypothesis))) for name in classes]
        self._reserved = min(map(len, tails)) - self._unfilled_length
        self._tails = [
            (to_device(tail.ids, self.device), to_device(tail.type_ids, self.device)) for tail in tails
        ]
        if len({tail.ids.tobytes() for tail in tails}) < len(tails):
            raise InputError(
                "Two of `classes` are the same to this tokenizer. Give names that it tells apart."
            )
        self.choose_route((hypothesis, *classes, multi_label))

    def _tokens_after_text(self, hypothesis: str) -> Tokens:
        """Return all tokens that follow the text in a pair: the hypothesis and the boundaries around it."""
        (pair,) = self.encoder.read([Document.of("a", hypothesis)])
        last_of_text = pair.places_in(0)[-1]
        return pair.take(np.arange(len(pair)) > last_of_text)

    def tokenize(self, documents: Sequence[Document]) -> list[Tokens]:
        """Return each text's tokens, followed by those of the unfilled hypothesis, which are fixed."""
        for document in documents:
            if len(document.segments) > 1:
                raise InputError(
                    f"Text {document.instance} is a pair, and so has no room for `hypothesis`. Drop one."
                )
        hypothesis = Part(TEXT, self._hypothesis, fixed=True)
        pairs = [replace(document, parts=(document.parts[0], hypothesis)) for document in documents]
        encoded = self.encoder.encode(pairs, cuts_fixed=False, reserved=self._reserved)
        texts = []
        for document, tokens in zip(documents, encoded, strict=True):
            is_after_text = np.arange(len(tokens)) >= len(tokens) - self._unfilled_length
            texts.append(replace(tokens, document=document, fixed=is_after_text))
        return texts

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"task": "zero-shot", "head": self.head, "hypothesis": self._hypothesis}

    def remarks(self, documents: Sequence[Document]) -> list[Note]:
        """Add a remark if we had to guess which class means entailment."""
        remarks = super().remarks(documents)
        if self._entailment_index == _LAST:
            remarks.append(Note("no_entailment_class"))
        return remarks

    def lacks(self, need: Need) -> str | None:
        if need in ("attention", "transformer"):
            return PASS_FOR_EACH_CLASS
        return super().lacks(need)

    def embed(self, batch: Batch, layer: str = "word") -> Tensor:
        """Return the embeddings, with zeros past the model's last position.

        The unfilled hypothesis may reach that far. No pass reads that part.
        """
        limit = self.encoder.max_length
        mask = None if batch.mask is None else batch.mask[:, :limit]
        embedded = super().embed(Batch(batch.ids[:, :limit], batch.type_ids[:, :limit], mask), layer)
        return torch.nn.functional.pad(embedded, (0, 0, 0, batch.ids.shape[1] - embedded.shape[1]))

    def plain_output(self, text: Tokens) -> Tensor:
        """Return each class's logit for one text, from a pass of the plain model for each class."""
        batch = self.batch([text])

        def run_with_tail(tail: Tail) -> Tensor:
            pair = batch.with_tail(self._unfilled_length, *tail, self.encoder.max_length)
            return checked_logits(self.forward_plain(pair), self.plain)

        return self._class_logits(run_with_tail)[0]

    def logits(
        self, embedded: Tensor | None, batch: Batch, layer: str = "word", module: Any = None
    ) -> Tensor:
        """Return the logits [rows, classes], from a pass for each class with its hypothesis."""

        def run_with_tail(tail: Tail) -> Tensor:
            limit = self.encoder.max_length
            pairs_embedded, pairs = self.with_tail(embedded, batch, layer, self._unfilled_length, tail, limit)
            return logits_of(self.forward(pairs_embedded, pairs, layer, module))

        return self._class_logits(run_with_tail)

    def _class_logits(self, run_with_tail: Callable[[Tail], Tensor]) -> Tensor:
        """Return each class's logit of entailment [rows, classes]; if multi-label, less contradiction's."""
        logits = torch.stack([run_with_tail(tail) for tail in self._tails], 1)
        entailment = logits[..., self._entailment_index]
        if not self._is_multi_label:
            return entailment
        contradiction = logits[..., -1 if self._entailment_index == 0 else 0]
        return entailment - contradiction


def require_entailment(config: Any) -> None:
    """Refuse a model that does not say which of its outputs means entailment."""
    if _entailment_index(config) == _LAST:
        raise InputError(
            "`hypothesis` needs an NLI model, and no class of this one is named entailment: it has "
            f"{', '.join(config.label2id or config.id2label.values()):.80}. Name that class in `label2id` of "
            "its config. Or pass a zero-shot pipeline in Python, which takes the last class for it."
        )


def _entailment_index(config: Any) -> int:
    """Return the index of the class that is named entailment, or `_LAST` if none is."""
    if config.num_labels < 2:
        raise InputError("`hypothesis` needs an NLI model, and this one has a single output.")
    names = config.label2id or {name: index for index, name in config.id2label.items()}
    return next((int(index) for name, index in names.items() if name.lower().startswith("entail")), _LAST)
