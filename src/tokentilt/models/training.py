"""Fine-tuning with length buckets and a fused optimiser. It resumes after any finished epoch."""

import logging
import math
import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.optim import Optimizer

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

_BATCHES_IN_A_BUCKET = 50  # whose examples are sorted by length together
_DOCUMENTS_AT_ONCE = 4096  # that are tokenised
_DEFAULT_DECAY = {"adamw": 0.01, "amsgrad": 1e-5}

History = list[dict[str, float]]  # each finished epoch's validation loss and accuracy
Weights = dict[str, torch.Tensor]


class Example(NamedTuple):
    row: TokenRow
    label: int


def resolve(settings: Training, bilstm: bool, pairs: bool) -> Training:
    """Return the training settings with a default optimiser, learning rate and weight decay filled in.

    `bilstm` says that the model is a BiLSTM and not a transformer, and `pairs` that its inputs are pairs.
    """
    optimizer = settings.optimizer or ("amsgrad" if bilstm else "adamw")
    rate = settings.learning_rate or (1e-3 if bilstm else 2e-5)
    if pairs and settings.pair_learning_rate:
        rate = settings.pair_learning_rate
    decay = _DEFAULT_DECAY[optimizer] if settings.weight_decay is None else settings.weight_decay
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
    keep: Callable[[int], None] = lambda step: None,
) -> History:
    """Train `model` in place, leave it at its best epoch, and return each epoch's validation scores.

    The state is saved to `state_file` between epochs, and training resumes from that file if it exists.
    `keep` is called with each of `settings.keep_steps`, while the model has taken that many steps.
    """
    # Not for a decoder (its head is named `score`): GPT-2's weights would be transposed, and saved so.
    if not hasattr(model, "score"):
        fast_paths.use_cpu_kernels(model)
    examples = _encode_examples(encoder, train)
    held_out = _encode_examples(encoder, validation)
    optimizer = _make_optimizer(model, settings)
    steps_per_epoch = math.ceil(len(examples) / settings.batch_size)
    total_steps = steps_per_epoch * settings.epochs
    _check_kept_steps(settings, steps_per_epoch)
    history, best_weights = _resume(state_file, model, optimizer)
    if not history and 0 in settings.keep_steps:
        keep(0)

    while not _is_finished(history, settings):
        epoch = len(history)
        rng = np.random.default_rng([seed, epoch])  # nothing random carries over, so resuming is exact
        torch.manual_seed(int(rng.integers(2**63)))
        model.train()
        batches = _shuffled_batches(examples, settings.batch_size, rng)
        for step, batch in enumerate(batches, epoch * steps_per_epoch):
            _train_step(model, encoder, optimizer, batch, _learning_rate(settings, step, total_steps))
            progress("training", step + 1, total_steps)
            if step + 1 in settings.keep_steps:
                keep(step + 1)

        scores = _validate(model, encoder, held_out, settings.batch_size)
        history.append(scores)
        log.info("epoch %d: validation loss %.4f, accuracy %.3f", epoch + 1, *scores.values())
        if not math.isfinite(scores["loss"]):
            raise InputError("Training diverged: the loss is not finite. Lower `train.learning_rate`.")
        if _best_epoch(history, settings) == epoch:
            best_weights = {name: weight.to("cpu", copy=True) for name, weight in model.state_dict().items()}
        if not _is_finished(history, settings):
            _save_state(state_file, model, optimizer, history, best_weights)

    model.load_state_dict(best_weights)
    model.eval()
    return history


def _check_kept_steps(settings: Training, steps_per_epoch: int) -> None:
    """Raise an error if the training may end before it reaches one of its `keep_steps`."""
    sure_epochs = min(settings.epochs, 1 + (settings.patience or settings.epochs))
    last = sure_epochs * steps_per_epoch
    if late := [step for step in settings.keep_steps if step > last]:
        limit, ends = (
            ("epochs", "ends") if sure_epochs == settings.epochs else ("patience", "may stop early,")
        )
        raise InputError(
            f"`train.keep_steps` has {late[0]}, but this training {ends} after {last} steps "
            f"({steps_per_epoch} in an epoch). Remove that step, or raise `train.{limit}`."
        )


def _train_step(
    model: Any, encoder: Encoder, optimizer: Optimizer, batch: list[Example], learning_rate: float
) -> None:
    """Update the weights on one batch, with the gradient clipped to a norm of 1."""
    for group in optimizer.param_groups:
        group["lr"] = learning_rate
    with devices.repeatable(model.device):
        logits, labels = _logits_and_labels(model, encoder, batch)
        torch.nn.functional.cross_entropy(logits, labels).backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
    optimizer.step()
    optimizer.zero_grad()


def _save_state(state_file: Path, model: Any, optimizer: Optimizer, history: History, best: Weights) -> None:
    """Write the weights, optimiser state, validation history and best weights, so training can resume."""
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    with atomic(state_file) as scratch, scratch.open("wb") as file:
        torch.save({**state, "history": history, "best": best}, file)


def _resume(state_file: Path, model: Any, optimizer: Optimizer) -> tuple[History, Weights]:
    """Load a saved training state into the model and optimiser. Return the history and the best weights.

    Both are empty if the file is missing or damaged, and training then starts from the beginning.
    """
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


def _encode_examples(encoder: Encoder, documents: Sequence[Document]) -> list[Example]:
    """Return each document's token ids and label, leaving out documents that have no tokens."""
    examples = []
    for start in range(0, len(documents), _DOCUMENTS_AT_ONCE):
        for tokens in encoder.encode(documents[start : start + _DOCUMENTS_AT_ONCE]):
            if len(tokens):
                examples.append(Example(TokenRow(tokens.ids, tokens.type_ids), tokens.document.label or 0))
    return examples


def _make_optimizer(model: Any, settings: Training) -> Optimizer:
    """Return AMSGrad, or else AdamW with no weight decay on biases and norms."""
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    decay = settings.weight_decay or 0.0
    if settings.optimizer == "amsgrad":
        return torch.optim.Adam(weights, weight_decay=decay, amsgrad=True, fused=True)
    groups = [
        {"params": [weight for weight in weights if weight.dim() > 1], "weight_decay": decay},
        {"params": [weight for weight in weights if weight.dim() <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, fused=True)


def _learning_rate(settings: Training, step: int, total_steps: int) -> float:
    """Return the learning rate of a step: a linear warm-up, and then a constant rate or a linear decay.

    transformers' schedulers are not used, since their first step has rate 0, which would change the results.
    """
    peak = settings.learning_rate or 0.0
    warmup = settings.warmup_steps
    if step < warmup:
        return peak * (step + 1) / warmup
    if settings.schedule == "linear":
        return peak * (total_steps - step) / (total_steps - warmup)
    return peak


def _shuffled_batches(examples: list[Example], size: int, rng: np.random.Generator) -> list[list[Example]]:
    """Return one epoch's batches in random order. The examples of a batch have similar lengths."""
    shuffled = [examples[index] for index in rng.permutation(len(examples))]
    batches = []
    for start in range(0, len(shuffled), size * _BATCHES_IN_A_BUCKET):
        bucket = shuffled[start : start + size * _BATCHES_IN_A_BUCKET]
        batches += _batches_by_length(bucket, size)
    return [batches[index] for index in rng.permutation(len(batches))]


def _batches_by_length(examples: list[Example], size: int) -> list[list[Example]]:
    """Return the examples in batches of `size`, shortest first."""
    ordered = sorted(examples, key=lambda example: len(example.row.ids))
    return [ordered[start : start + size] for start in range(0, len(ordered), size)]


def _logits_and_labels(
    model: Any, encoder: Encoder, examples: list[Example]
) -> tuple[torch.Tensor, torch.Tensor]:
    """Run the model on one batch, and return its logits and the true labels."""
    batch = Batch.pad([example.row for example in examples], encoder.filler("pad"), model.device)
    labels = torch.tensor([example.label for example in examples], device=model.device)
    return model(input_ids=batch.ids, **batch.arguments(encoder)).logits, labels


@torch.no_grad()
def _validate(model: Any, encoder: Encoder, examples: list[Example], size: int) -> dict[str, float]:
    """Return the model's loss and accuracy on the examples, which it gets in batches of `size`."""
    model.eval()
    by_batch = [_logits_and_labels(model, encoder, batch) for batch in _batches_by_length(examples, size)]
    logits = torch.cat([logits for logits, _ in by_batch])
    labels = torch.cat([labels for _, labels in by_batch])
    loss = torch.nn.functional.cross_entropy(logits, labels)
    accuracy = (logits.argmax(-1) == labels).float().mean()
    return {"loss": float(loss), "accuracy": float(accuracy)}


def _best_epoch(history: History, settings: Training) -> int:
    """Return the index of the earliest best epoch by `settings.best_by`: loss, accuracy or "last"."""
    if settings.best_by == "last":
        return len(history) - 1
    scores = [epoch[settings.best_by] for epoch in history]
    return int(np.argmin(scores) if settings.best_by == "loss" else np.argmax(scores))


def _is_finished(history: History, settings: Training) -> bool:
    """Return whether all epochs are done, or `patience` of them have passed since the best."""
    if not history:
        return False
    epochs_since_best = len(history) - 1 - _best_epoch(history, settings)
    return len(history) >= settings.epochs or epochs_since_best >= (settings.patience or math.inf)
