"""The check of `doctor` on a tiny language model, in bfloat16 and in float32."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, LlamaConfig

from tokentilt import methods
from tokentilt.config.request import ModelRequest
from tokentilt.core.documents import Answer, Document
from tokentilt.core.errors import InputError
from tokentilt.engine.core import Engine
from tokentilt.models.quieting import quiet
from tokentilt.run.explaining import explain_shard
from tokentilt.run.loading import open_model

_NEW_TOKENS = 4
_METHODS = ("occlusion", "grad_x_input")
_TOLERANCES = {torch.float32: 1e-3, torch.bfloat16: 0.4}  # of the largest score


def check_language_model(tokenizer: Any, documents: Sequence[Document], device: str) -> str:
    """Check that its explained answers are its own, and that their scores are those of the CPU in float32.

    Return a line for the report, or raise `InputError` with what went wrong.
    """
    model = _tiny_llama(tokenizer)
    documents = [document.with_segments(document.segments) for document in documents]  # without labels
    answered = [document.with_answer(Answer(string=document.segments[0])) for document in documents]
    expected = _scores(_engine(copy.deepcopy(model).float(), tokenizer, documents), answered)
    errors = []
    for dtype, tolerance in _TOLERANCES.items():
        name = str(dtype).removeprefix("torch.")
        engine = _engine(copy.deepcopy(model).to(device, dtype), tokenizer, documents)
        _check_answers(engine, documents, name)
        found = _scores(engine, answered)
        error = float((abs(found - expected).max(1) / abs(expected).max(1)).max())
        if not error <= tolerance:  # written so that NaN fails too
            raise InputError(f"scores in {name} are off by {error:.2%} of the largest")
        errors.append(f"{error:.4%} in {name}")
    return f"its own answers; the scores differ from the CPU's by at most {' and '.join(errors)}"


def _tiny_llama(tokenizer: Any) -> Any:
    """Return a model with seeded random weights in bfloat16, which writes no special token."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=len(tokenizer), initializer_range=0.1, eos_token_id=None, **sizes)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    model.generation_config.suppress_tokens = tokenizer.all_special_ids
    return model


def _engine(model: Any, tokenizer: Any, documents: Sequence[Document]) -> Engine:
    request = ModelRequest(model=model, tokenizer=tokenizer, generate=True, max_new_tokens=_NEW_TOKENS)
    return open_model(request, documents).engine


def _scores(engine: Engine, documents: Sequence[Document]) -> np.ndarray:
    """Return the scores [methods, tokens]."""
    tables, _ = explain_shard(engine, documents, methods.resolve(_METHODS), seed=0)
    return np.array([table["score"].to_numpy() for table in tables.values()])


def _check_answers(engine: Engine, documents: Sequence[Document], precision: str) -> None:
    model = engine.request.model
    for text in engine.encode(documents):
        prompt = torch.tensor(text.ids[None, :-_NEW_TOKENS], device=model.device)
        with quiet():
            own = model.generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=_NEW_TOKENS)
        if own[0].tolist() != text.ids.tolist():
            raise InputError(f"an explained answer in {precision} is not the model's own")
