"""A model whose head gives a logit for each class, or a score: a classifier, a reranker, a regression."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from tokentilt.backends.base import ClassBackend
from tokentilt.backends.network import abilities
from tokentilt.backends.network.base import Network
from tokentilt.backends.network.prompts import Prompt
from tokentilt.backends.network.protocol import Pooled
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.outputs import Head
from tokentilt.core.traits import Traits
from tokentilt.features.tokens import Tokens
from tokentilt.models.batches import Batch


class Classifier(Network, ClassBackend):
    """A network whose own head gives the outputs."""

    traits = Traits(has_head=True)

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        head: Head | None = None,
        classes: list[str] | None = None,
        takes_pairs: bool = False,
        prompt: Prompt | None = None,
        **running: Any,
    ) -> None:
        """Set up a classifier: choose its route, and determine its head and the names of its classes.

        `head` and `classes` override what the model's config says. `takes_pairs` says that its inputs are
        pairs of texts. Each text is put into `prompt`, if there is one.
        """
        super().__init__(model, tokenizer, **running, more_markers=prompt.markers if prompt else ())
        self._prompt = prompt
        # `stand_in` is the placeholder document on which the model is tested if the user's texts are empty.
        if prompt:
            self.encoder.check_spelling("prompt", prompt.fixed_strings)
            self.stand_in = prompt.stand_in
        elif takes_pairs or getattr(self.config, "pairs", False):
            self.stand_in = Document.of(*(self.stand_in.segments * 2))
        allow_batches(self.config)
        self._stated_head = head or _stated_head(self.config)  # None if neither user nor config says
        self.choose_route(self._stated_head)
        self._output_count = self.measure_once("outputs", self._count_outputs)
        self.head = self._stated_head or ("sigmoid" if self._output_count == 1 else "softmax")
        own_classes = self.own_classes
        if classes and len(classes) != len(own_classes):
            raise InputError(
                f"`classes` has {len(classes)} names for the model's {len(own_classes)} outputs. Give one "
                "for each. To ask an NLI model about classes of your own, add --hypothesis."
            )
        self.classes = classes or own_classes

    @torch.no_grad()
    def _count_outputs(self) -> int:
        """Return how many logits the model gives. A custom head need not be as wide as the config says."""
        output = self.forward(None, self.batch(self.trial_inputs[:1]))
        return logits_of(output).shape[1]

    @property
    def own_classes(self) -> list[str]:
        """The class names in the model's config, with the index in place of a default such as "LABEL_0".

        A single output is the two classes "0" and "1" under a sigmoid, and otherwise by default "score".
        """
        if self._output_count == 1 and self.head == "sigmoid":
            return ["0", "1"]
        labels = self.config.id2label or {}
        if self._output_count == 1 and labels.get(0, "LABEL_0") == "LABEL_0":
            return ["score"]
        if len(labels) != self._output_count:  # the config describes another head than the model has
            labels = {}
        names = [str(labels.get(index, index)) for index in range(self._output_count)]
        return [str(index) if name == f"LABEL_{index}" else name for index, name in enumerate(names)]

    def tokenize(self, documents: Sequence[Document]) -> list[Tokens]:
        """Return each document's tokens, within the prompt if there is one, cut to the length limit."""
        if self._prompt:
            return self._prompt.encode(self.encoder, documents)
        return self.encoder.encode(documents)

    def settings(self) -> dict[str, Any]:
        of_prompt = self._prompt.settings() if self._prompt else {}
        return super().settings() | {"head": self.head} | of_prompt

    def plain_output(self, text: Tokens) -> Tensor:
        """Return the plain model's logits for one text, after checking that they are a classifier's."""
        logits = checked_logits(self.forward_plain(self.batch([text])), self.plain)
        if logits.shape[1] == 1 and self._stated_head == "softmax":
            raise InputError("The softmax of one logit is always 1. Use the sigmoid, or the score itself.")
        return self._per_class(logits)[0]

    def logits(
        self, embedded: Tensor | None, batch: Batch, layer: str = "word", module: Any = None
    ) -> Tensor:
        """Run a batch from `embedded` if given, or else from its ids, and return logits [rows, classes]."""
        return self._per_class(logits_of(self.forward(embedded, batch, layer, module)))

    def _per_class(self, logits: Tensor) -> Tensor:
        """Expand a binary classifier's single logit z to the two classes' (-z, z). Return others as is."""
        is_binary = logits.shape[1] == 1 and self._stated_head != "identity"
        return torch.cat([-logits, logits], -1) if is_binary else logits

    def pooled_token(self) -> Pooled | None:
        """Return which token's final hidden state the head reads, or None if unknown. It is cached."""
        return self.measure_once("pooled", lambda: abilities.pooled_token(self, logits_of))


def _stated_head(config: Any) -> Head | None:
    """Return "identity" or "sigmoid" if the model's config implies that head, and otherwise None.

    Regression models and rerankers give a plain score, and multi-label models take a sigmoid. A reranker is
    recognised by the activation that sentence-transformers stores in the config.
    """
    stored = getattr(config, "sentence_transformers", None) or {}
    activation = stored.get("activation_fn") or getattr(config, "sbert_ce_default_activation_function", None)
    is_reranker = config.num_labels == 1 and activation == "torch.nn.modules.linear.Identity"
    if is_reranker or config.problem_type == "regression":
        return "identity"
    return "sigmoid" if config.problem_type == "multi_label_classification" else None


def allow_batches(config: Any) -> None:
    """Give the config a pad id if it has none: -1, which matches no token.

    A decoder finds its last token by the pad id, and refuses batches without one.
    """
    for part in (config, getattr(config, "text_config", None)):
        if part is not None and getattr(part, "pad_token_id", None) is None:
            part.pad_token_id = -1


def logits_of(output: Any) -> Tensor:
    """Return the logits [rows, outputs], from any of the forms that a `forward` returns."""
    if isinstance(output, Mapping):
        output = output["logits"]
    logits = output[0] if isinstance(output, tuple | list) else getattr(output, "logits", output)
    if logits.dim() == 1:
        logits = logits[:, None]
    return logits.float()


def checked_logits(output: Any, model: Any) -> Tensor:
    """Return the logits [1, outputs] from a model's raw output for one text.

    Raise an error if they are missing, are given for each token, or are probabilities. `model` is only named
    in the message.
    """
    name = type(model).__name__
    if isinstance(output, Mapping) and "logits" not in output:
        raise InputError(f"A {name} gives no logits. Load it with AutoModelForSequenceClassification.")
    logits = logits_of(output)
    if logits.dim() != 2:
        raise InputError(f"A {name} gives logits for each token. Pass a sequence classifier.")
    if len(logits) != 1:
        raise InputError(
            f"This {name} does not give one row of logits for one text. Return [texts, classes]."
        )
    are_probabilities = logits.shape[1] > 1 and logits.min() >= 0 and (logits.sum() - 1).abs() < 1e-6
    if are_probabilities:
        raise InputError(
            f"This {name} returns probabilities in place of logits. Return the logits, "
            "or wrap it in a function from texts to probabilities."
        )
    return logits
