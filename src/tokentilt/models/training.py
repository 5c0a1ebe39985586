"""Fine-tuning with length buckets and a fused optimiser. It resumes after any finished epoch."""

import logging
import math
import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from tokentilt.config.models import Training
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.progress import Progress
from tokentilt.features.base import TokenRow
from tokentilt.models import devices, fast_paths
from tokentilt.models.batches import Batch
from tokentilt.models.encoding import Encoder
from tokentilt.store.files import atomic

log = logging.getLogger(__name__)

_BUCKET = 50  # batches that are sorted by length together


class Example(NamedTuple):
    row: TokenRow
    label: int


def resolve(settings: Training, bilstm: bool, pairs: bool) -> Training:
    """Fill in the defaults that depend on the model and the dataset."""
    optimizer = settings.optimizer or ("amsgrad" if bilstm else "adamw")
    rate = (pairs and settings.pair_learning_rate) or settings.learning_rate or (1e-3 if bilstm else 2e-5)
    decay = (
        {"adamw": 0.01, "amsgrad": 1e-5}[optimizer]
        if settings.weight_decay is None
        else settings.weight_decay
    )
    return settings.model_copy(update={"optimizer": optimizer, "learning_rate": rate, "weight_decay": decay})


def fit(
    model: Any,
    encoder: Encoder,
    train: Sequence[Document],
    validation: Sequence[Document],
    settings: Training,
    seed: int,
    state_file: Path,
    progress: Progress,
) -> list[dict[str, float]]:
    """Train `model` in place, leave it at its best epoch, and return each epoch's validation scores."""
    if not hasattr(model, "score"):  # a decoder's layers would be stored transposed
        fast_paths.use_onednn(model)
    examples, held_out = _examples(encoder, train), _examples(encoder, validation)
    optimizer = _optimizer(model, settings)
    per_epoch = math.ceil(len(examples) / settings.batch_size)
    total = per_epoch * settings.epochs
    history, best = _resume(state_file, model, optimizer)

    while not _finished(history, settings):
        epoch = len(history)
        rng = np.random.default_rng([seed, epoch])  # nothing random carries over, so resuming is exact
        torch.manual_seed(int(rng.integers(2**63)))
        model.train()
        for step, batch in enumerate(_buckets(examples, settings.batch_size, rng), epoch * per_epoch):
            for group in optimizer.param_groups:
                group["lr"] = _rate(settings, step, total)
            with devices.repeatable(model.device):
                torch.nn.functional.cross_entropy(*_forward(model, encoder, batch)).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
            optimizer.step()
            optimizer.zero_grad()
            progress("training", step + 1, total)

        history.append(_validate(model, encoder, held_out, settings.batch_size))
        log.info("epoch %d: validation loss %.4f, accuracy %.3f", epoch + 1, *history[-1].values())
        if not math.isfinite(history[-1]["loss"]):
            raise InputError("Training diverged: the loss is not finite. Lower `train.learning_rate`.")
        if _best_epoch(history, settings) == epoch:
            best = {name: weight.to("cpu", copy=True) for name, weight in model.state_dict().items()}
        if not _finished(history, settings):
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            with atomic(state_file) as scratch, scratch.open("wb") as file:
                torch.save({**state, "history": history, "best": best}, file)

    model.load_state_dict(best)
    model.eval()
    return history


def _resume(state_file: Path, model: Any, optimizer: Any) -> tuple[list[dict[str, float]], dict[str, Any]]:
    if not state_file.exists():
        return [], {}
    try:
        state = torch.load(state_file, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, pickle.UnpicklingError):
        log.warning("%s is damaged, so training starts again.", state_file)
        return [], {}
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    log.info("resuming after epoch %d", len(state["history"]))
    return state["history"], state["best"]


def _examples(encoder: Encoder, texts: Sequence[Document]) -> list[Example]:
    return [
        Example(TokenRow(tokens.ids, tokens.type_ids), tokens.document.label or 0)
        for start in range(0, len(texts), 4096)
        for tokens in encoder.encode(texts[start : start + 4096])
        if len(tokens)
    ]


def _optimizer(model: Any, settings: Training) -> torch.optim.Optimizer:
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    decay = settings.weight_decay or 0.0
    if settings.optimizer == "amsgrad":
        return torch.optim.Adam(weights, weight_decay=decay, amsgrad=True, fused=True)
    groups = [
        {"params": [weight for weight in weights if weight.dim() > 1], "weight_decay": decay},
        {"params": [weight for weight in weights if weight.dim() <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, fused=True)


def _rate(settings: Training, step: int, total: int) -> float:
    """transformers' schedules warm up from a first step at rate 0, so they would train other weights."""
    peak, warmup = settings.learning_rate or 0.0, settings.warmup_steps
    if step < warmup:
        return peak * (step + 1) / warmup
    return peak * (total - step) / (total - warmup) if settings.schedule == "linear" else peak


def _buckets(examples: list[Example], size: int, rng: np.random.Generator) -> list[list[Example]]:
    shuffled = [examples[index] for index in rng.permutation(len(examples))]
    batches = []
    for start in range(0, len(shuffled), size * _BUCKET):
        bucket = sorted(shuffled[start : start + size * _BUCKET], key=lambda example: len(example.row.ids))
        batches += [bucket[first : first + size] for first in range(0, len(bucket), size)]
    return [batches[index] for index in rng.permutation(len(batches))]


def _forward(model: Any, encoder: Encoder, examples: list[Example]) -> tuple[torch.Tensor, torch.Tensor]:
    batch = Batch.pad([example.row for example in examples], encoder.filler("pad"), model.device)
    labels = torch.tensor([example.label for example in examples], device=model.device)
    return model(input_ids=batch.ids, **batch.arguments(encoder)).logits, labels


@torch.no_grad()
def _validate(model: Any, encoder: Encoder, examples: list[Example], size: int) -> dict[str, float]:
    model.eval()
    ordered = sorted(examples, key=lambda example: len(example.row.ids))
    parts = [
        _forward(model, encoder, ordered[start : start + size]) for start in range(0, len(ordered), size)
    ]
    logits, labels = (torch.cat(column) for column in zip(*parts, strict=True))
    loss = torch.nn.functional.cross_entropy(logits, labels)
    return {"loss": float(loss), "accuracy": float((logits.argmax(-1) == labels).float().mean())}


def _best_epoch(history: list[dict[str, float]], settings: Training) -> int:
    if settings.best_by == "last":
        return len(history) - 1
    sign = 1 if settings.best_by == "loss" else -1
    return int(np.argmin([sign * epoch[settings.best_by] for epoch in history]))


def _finished(history: list[dict[str, float]], settings: Training) -> bool:
    if not history:
        return False
    stalled = len(history) - 1 - _best_epoch(history, settings)
    return len(history) >= settings.epochs or stalled >= (settings.patience or math.inf)
