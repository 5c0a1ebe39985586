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
        """Set up an NLI model as a zero-shot classifier: tokenise each class's hypothesis, choose a route.

        `hypothesis` is a template such as "This text is about {label}." With `multi_label`, each class is
        judged independently of the others.
        """
        if not _SLOT.search(hypothesis):
            raise InputError("`hypothesis` needs {label} where the class goes: 'This text is about {label}.'")
        super().__init__(model, tokenizer, **running)
        self.encoder.check_spelling("hypothesis", [_SLOT.sub("", hypothesis)])
        self.encoder.check_spelling("classes", classes)
        allow_batches(self.config)
        self._hypothesis = hypothesis
        self.classes = classes
        self.most_passes = len(classes)
        # A gradient keeps the passes of all classes in memory at once, so batches must be smaller.
        self.batch_tokens = max(512, self.batch_tokens // len(classes))
        self._is_multi_label = multi_label or len(classes) == 1
        self.head = "sigmoid" if self._is_multi_label else "softmax"
        self._entailment_index = _entailment_index(self.config)
        # A tokenised text ends in the template with `{label}` unfilled. Each class's pass replaces those
        # tokens by that class's "tail": the tokens of its filled hypothesis.
        self._unfilled_length = len(self._tokens_after_text(hypothesis))
        tails = [self._tokens_after_text(name.join(_SLOT.split(hypothesis))) for name in classes]
        self._reserved = min(map(len, tails)) - self._unfilled_length  # extra room for the shortest tail
        self._tails = [
            (to_device(tail.ids, self.device), to_device(tail.type_ids, self.device)) for tail in tails
        ]
        if len({tail.ids.tobytes() for tail in tails}) < len(tails):
            raise InputError(
                "Two of `classes` are the same to this tokenizer. Give names that it tells apart."
            )
        self.choose_route((hypothesis, *classes, multi_label))

    def _tokens_after_text(self, hypothesis: str) -> Tokens:
        """Return the tokens that follow the text in a pair: the hypothesis and the separators around it."""
        (pair,) = self.encoder.read([Document.of("a", hypothesis)])  # "a" is a placeholder text
        last_of_text = pair.places_in(0)[-1]
        return pair.take(np.arange(len(pair)) > last_of_text)

    def tokenize(self, documents: Sequence[Document]) -> list[Tokens]:
        """Return each text's tokens, followed by those of the hypothesis template with `{label}` unfilled.

        The template's tokens are marked as fixed, so they are never hidden or scored. A pair is an error.
        """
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

    def trial_arguments(self) -> dict[str, Any]:
        batch = self.batch(self.trial_inputs[:1])
        return self.plain_arguments(batch.with_tail(self._unfilled_length, *self._tails[0], self.max_length))

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"task": "zero-shot", "head": self.head, "hypothesis": self._hypothesis}

    def remarks(self, documents: Sequence[Document]) -> list[Note]:
        """Return the usual notes, plus one if no class is named entailment, so that the last is assumed."""
        remarks = super().remarks(documents)
        if self._entailment_index == _LAST:
            remarks.append(Note("no_entailment_class"))
        return remarks

    def lacks(self, need: Need) -> str | None:
        """Return why the model cannot supply `need`, or None. With a pass per class, attention is refused."""
        if need in ("attention", "transformer"):
            return PASS_FOR_EACH_CLASS
        return super().lacks(need)

    def embed(self, batch: Batch, layer: str = "word") -> Tensor:
        """Return the embeddings [rows, tokens, dimensions], with zeros beyond the model's length limit.

        Each row ends in the hypothesis template, which may exceed the limit. Those zeros are never read,
        since each class's pass replaces the template by its own hypothesis.
        """
        limit = self.encoder.max_length
        mask = None if batch.mask is None else batch.mask[:, :limit]
        embedded = super().embed(Batch(batch.ids[:, :limit], batch.type_ids[:, :limit], mask), layer)
        return torch.nn.functional.pad(embedded, (0, 0, 0, batch.ids.shape[1] - embedded.shape[1]))

    def plain_output(self, text: Tokens) -> Tensor:
        """Return each class's logit for one text, from a pass of the plain model for each class."""
        batch = self.batch([text])

        def run_with_tail(tail: Tail) -> Tensor:
            """Return the plain model's NLI logits, with one class's hypothesis in place of the template."""
            pair = batch.with_tail(self._unfilled_length, *tail, self.encoder.max_length)
            return checked_logits(self.forward_plain(pair), self.plain)

        return self._class_logits(run_with_tail)[0]

    def logits(
        self, embedded: Tensor | None, batch: Batch, layer: str = "word", module: Any = None
    ) -> Tensor:
        """Return the logits [rows, classes], from one NLI pass with each class's hypothesis."""

        def run_with_tail(tail: Tail) -> Tensor:
            """Return the batch's NLI logits, with one class's hypothesis in place of the template."""
            limit = self.encoder.max_length
            pairs_embedded, pairs = self.with_tail(embedded, batch, layer, self._unfilled_length, tail, limit)
            return logits_of(self.forward(pairs_embedded, pairs, layer, module))

        return self._class_logits(run_with_tail)

    def _class_logits(self, run_with_tail: Callable[[Tail], Tensor]) -> Tensor:
        """Return each class's entailment logit [rows, classes], minus its contradiction logit if multi-label.

        `run_with_tail` gets the tokens of one class's hypothesis, and returns the NLI logits [rows, labels].
        """
        logits = torch.stack([run_with_tail(tail) for tail in self._tails], 1)
        entailment = logits[..., self._entailment_index]
        if not self._is_multi_label:
            return entailment
        # As in transformers' pipeline, contradiction is the first label, or the last if entailment is first.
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
    """Return the index of the label whose name starts with "entail", or `_LAST` (-1) if there is none."""
    if config.num_labels < 2:
        raise InputError("`hypothesis` needs an NLI model, and this one has a single output.")
    names = config.label2id or {name: index for index, name in config.id2label.items()}
    return next((int(index) for name, index in names.items() if name.lower().startswith("entail")), _LAST)
