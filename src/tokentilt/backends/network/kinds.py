"""Which backend a loaded network gets."""

from collections.abc import Callable, Sequence
from typing import Any

from tokentilt.backends.base import FIRST_TEXTS
from tokentilt.backends.network.answering_causal import AnsweringCausal
from tokentilt.backends.network.answering_seq2seq import AnsweringSeq2Seq
from tokentilt.backends.network.base import Network
from tokentilt.backends.network.classifier import Classifier
from tokentilt.backends.network.embedder import Embedder
from tokentilt.backends.network.prompted import PromptedSeq2Seq
from tokentilt.backends.network.prompted_causal import PromptedCausal
from tokentilt.backends.network.prompts import Prompt
from tokentilt.backends.network.reader import Reader
from tokentilt.backends.network.tagger import Tagger
from tokentilt.backends.network.zero_shot import ZeroShot, require_entailment
from tokentilt.config.request import ModelRequest
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.outputs import Head
from tokentilt.models.loading import needs_prompt, refuse_other_task, span_head
from tokentilt.models.precision import can_generate
from tokentilt.models.wrappers import Unwrapped


def make_backend(
    loaded: Unwrapped, device: str | None, request: ModelRequest, documents: Sequence[Document]
) -> Network:
    """Return the backend for a model with its tokenizer, by its head and by what the request asks of it."""
    class_name = type(loaded.model).__name__
    running = {
        "max_length": request.max_length,
        "precision": request.precision,
        "device": device,
        "first_texts": documents[:FIRST_TEXTS],
    }
    if can_generate(loaded.model):
        return _language_backend(loaded, request, documents, running)
    if request.has_answers:
        raise InputError(
            f"An answer needs a language model, and this is a {class_name}. Load it with "
            "AutoModelForCausalLM or AutoModelForSeq2SeqLM."
        )
    if request.task == "similarity":
        if "parts" not in loaded.for_backend:
            raise InputError(
                f"A {class_name} does not say how its tokens are pooled. Pass a SentenceTransformer."
            )
        return Embedder(
            loaded.model, loaded.tokenizer, loaded.for_backend["parts"], bool(request.rival), **running
        )
    if span_head(class_name) == "TokenClassification":
        return Tagger(
            loaded.model,
            loaded.tokenizer,
            loaded.for_backend.get("aggregation"),
            loaded.for_backend.get("ignored"),
            **running,
        )
    if span_head(class_name):
        return Reader(loaded.model, loaded.tokenizer, list(documents), **running)
    refuse_other_task(class_name, f"A {class_name}")
    if request.rival:
        raise InputError("`rival` is for a similarity. Add --task similarity (`task`), or remove it.")
    if request.hypothesis:
        return _zero_shot_backend(loaded, request, running)
    return _classifier_backend(loaded, request, running)


def _language_backend(
    loaded: Unwrapped, request: ModelRequest, documents: Sequence[Document], running: dict[str, Any]
) -> Network:
    """Return the backend for a language model, which scores either an answer or the names of classes."""
    if not request.asked_prompt or request.score or request.multi_label:
        raise needs_prompt(f"A {type(loaded.model).__name__}")
    if (request.generate or request.outcome) and (lost := loaded.for_backend.get("generation")):
        raise InputError(
            f"This {loaded.name} sets `{lost[0]}`, which its answers would lose here. Set it on the model's "
            "`generation_config`, and not on the pipeline."
        )
    has_encoder = loaded.model.config.is_encoder_decoder
    backend_class: Callable[..., Network]
    if request.has_answers:
        backend_class = AnsweringSeq2Seq if has_encoder else AnsweringCausal
    else:
        backend_class = PromptedSeq2Seq if has_encoder else PromptedCausal
    return backend_class(loaded.model, loaded.tokenizer, request, documents, **running)


def _zero_shot_backend(loaded: Unwrapped, request: ModelRequest, running: dict[str, Any]) -> Network:
    """Return the backend that classifies zero-shot, by asking an NLI model about each class's hypothesis."""
    is_zero_shot_pipeline = "hypothesis" in loaded.options
    # A pipeline guesses the entailment class if none is named. We copy that, since the user relies on it.
    if not is_zero_shot_pipeline:
        require_entailment(loaded.model.config)
    hypothesis = str(request.hypothesis)
    classes = request.asked_classes()
    return ZeroShot(loaded.model, loaded.tokenizer, hypothesis, classes, request.multi_label, **running)


def _classifier_backend(loaded: Unwrapped, request: ModelRequest, running: dict[str, Any]) -> Network:
    """Return the backend for a model with a head for classes or for a score."""
    head: Head | None = loaded.head
    if request.score:
        head = "identity"
    elif request.multi_label:
        head = "sigmoid"
    prompt = Prompt(request, loaded.tokenizer, "classifier") if request.prompt else None
    takes_pairs = request.fixed is not None  # `fixed` names the text of a pair that is not explained
    return Classifier(loaded.model, loaded.tokenizer, head, request.classes, takes_pairs, prompt, **running)
