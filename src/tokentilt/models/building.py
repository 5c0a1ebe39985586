"""From a study's model settings to a model that is ready to train or to explain."""

import logging
from pathlib import Path
from typing import Any

import torch

from tokentilt.config.models import BiLSTM, Transformer
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.models import bilstm, variants
from tokentilt.models.checkpoints import is_adapter
from tokentilt.models.hub import read_json
from tokentilt.models.loading import load_model, load_tokenizer
from tokentilt.models.vectors import read_vectors

log = logging.getLogger(__name__)


def build_transformer(
    spec: Transformer, folder: Path, seed: int, blind: bool, classes: list[str] | None
) -> tuple[Any, Any, list[str]]:
    """Load the model in a folder. Return it, its tokenizer and the names of weights its checkpoint lacks.

    With `classes`, it gets a classification head for them. With `blind`, it is altered so that it cannot tell
    positions apart. If `spec` asks for uniform attention, it attends equally to all tokens.
    """
    if is_adapter(folder):
        raise InputError(
            f"{folder} is an adapter, which a study explains as it is. Set `train: false`, and no variant."
        )
    uniform = spec.attention == "uniform"
    tokenizer = load_tokenizer(folder, spec.trust_remote_code)
    config = read_json(folder / "config.json")
    overrides = variants.config_overrides(config, uniform, blind)
    if classes:
        overrides |= {**_head_config(classes), "ignore_mismatched_sizes": True}
    model, missing = load_model(folder, seed, spec.allow_pickle, spec.trust_remote_code, **overrides)
    if classes and model.config.pad_token_id is None:  # a decoder finds its last token by the pad id
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        model.config.pad_token_id = tokenizer.pad_token_id
    if uniform:
        variants.make_uniform(model)
    if blind:
        variants.make_blind(model)
    return model, tokenizer, missing


def build_bilstm(
    spec: BiLSTM, vectors_file: Path | None, seed: int, train: list[Document], classes: list[str]
) -> tuple[Any, Any]:
    """Return an untrained BiLSTM classifier, and a tokenizer whose vocabulary comes from `train`.

    If there is a `vectors_file`, its pretrained word vectors initialise the embeddings.
    """
    strings = (string for document in train for string in document.segments)
    tokenizer = bilstm.build_tokenizer(strings, spec.min_count)
    vocabulary = tokenizer.get_vocab()
    vectors = read_vectors(vectors_file, vocabulary) if vectors_file else {}
    torch.manual_seed(seed)
    model = bilstm.BiLSTMClassifier(
        bilstm.BiLSTMConfig(
            vocab_size=len(vocabulary),
            embedding_size=len(next(iter(vectors.values()))) if vectors else spec.embedding_size,
            hidden_size=spec.hidden_size,
            pairs=len(train[0].segments) == 2,
            uniform=spec.attention == "uniform",
            **_head_config(classes),
        )
    )
    if vectors:
        log.info("%s has vectors for %d of %d words", vectors_file, len(vectors), len(vocabulary))
    for word, vector in vectors.items():
        model.embeddings.weight.data[vocabulary[word]] = torch.from_numpy(vector)
    return model, tokenizer


def _head_config(classes: list[str]) -> dict[str, Any]:
    """Return the entries of a config that describe a single-label head for these classes."""
    return {
        "id2label": dict(enumerate(classes)),
        "label2id": {name: index for index, name in enumerate(classes)},
        "problem_type": "single_label_classification",
    }
