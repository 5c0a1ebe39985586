"""How much time, memory and disk a step takes, estimated before anything is downloaded."""

import json
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from tokentilt.config.datasets import Artificial, Cue, Hub, Triples
from tokentilt.config.models import BiLSTM, Function, Served
from tokentilt.methods.reference import reference_method
from tokentilt.study.plan import Plan
from tokentilt.study.steps import Step

# Floating-point operations a second, on the slow side: of one core, and of a GPU at small batches.
_SPEED = {"core": 1.5e10, "gpu": 1e12}


class Size(NamedTuple):
    weights: float
    active: float  # the weights that each token passes through: all but the embeddings


_KNOWN = {  # by a part of the checkpoint's name, for sizes before anything is downloaded
    "l-2_h-128": Size(4.4e6, 0.4e6),
    "modernbert-base": Size(150e6, 110e6),
    "distil": Size(67e6, 43e6),
    "roberta-base": Size(125e6, 85e6),
    "large": Size(360e6, 310e6),
    "": Size(110e6, 85e6),
}


def model_size(plan: Plan, model: str) -> Size:
    spec = plan.model(model)
    if isinstance(spec, BiLSTM):
        active = 8 * spec.hidden_size * (spec.embedding_size + spec.hidden_size)
        return Size(active + 40_000 * spec.embedding_size, active)
    if isinstance(spec, Function | Served):  # nothing is known of it, and a job that times out is resumed
        return _KNOWN["l-2_h-128"]
    return _checkpoint_size(spec.checkpoint)


@cache
def _checkpoint_size(checkpoint: Path | str) -> Size:
    if isinstance(checkpoint, Path):
        try:
            config = json.loads((checkpoint / "config.json").read_text(encoding="utf-8"))
            width = next(config[key] for key in ("hidden_size", "dim", "n_embd") if key in config)
            depth = next(config[key] for key in ("num_hidden_layers", "n_layers", "n_layer") if key in config)
            return Size(12 * depth * width**2 + config["vocab_size"] * width, 12 * depth * width**2)
        except (OSError, ValueError, KeyError, StopIteration):
            return _KNOWN[""]  # the job itself says what is wrong with the folder
    return next(size for part, size in _KNOWN.items() if part in checkpoint.lower())


def checkpoint_bytes(plan: Plan) -> float:
    return sum(
        4 * model_size(plan, run.model).weights for run in plan.trainings if plan.model(run.model).train
    )


def threads(plan: Plan, model: str) -> int:
    return plan.study.compute.threads or (1 if model_size(plan, model).active < 1e7 else 4)


def memory_mb(plan: Plan, step: Step) -> int:
    """Imports and data, copies of the weights (in training: gradients, moments, best epoch), activations."""
    if step.run is None:
        texts = max(map(plan.instances, plan.cells))
        return 2000 + texts * len(plan.study.seeds) * len(plan.methods) // 20
    size = model_size(plan, step.run.model)
    copies, activations = (6, 60) if step.rule == "train" else (4, 20)
    return int(2000 + copies * 4 * size.weights / 1e6 + activations * size.active / 1e6)


def seconds(plan: Plan, step: Step, gpu: bool, least_active: float = 0) -> float:
    """The time of the step's own work, without that of starting."""
    if step.run is None:
        return 40 + len(plan.cells) if step.rule in ("analyse", "report") else 2
    speed = _SPEED["gpu"] if gpu else _SPEED["core"] * threads(plan, step.run.model)
    training_texts, tokens = _dataset_size(plan.dataset(step.run.dataset))
    active = max(model_size(plan, step.run.model).active, least_active)
    return 2 * active * passes(plan, step, training_texts, tokens) * tokens / speed


def effort(plan: Plan, step: Step, gpu: bool) -> float:
    """The step's share of a run, for the progress bar. A job that trains also pays for starting."""
    return 1 + seconds(plan, step, gpu) + (100 if step.rule == "train" else 0)


def minutes_to_ask(plan: Plan, step: Step, gpu: bool) -> int:
    """A time limit, with room to start. In a very small model, overhead outweighs arithmetic."""
    if step.run is None:
        return 15 + len(plan.cells) // 10
    return int(10 + seconds(plan, step, gpu, least_active=2e6) / 60)


def passes(plan: Plan, step: Step, training_texts: float, tokens: int) -> float:
    """Forward passes of one text each."""
    if step.rule == "train":
        training = plan.model(step.subject.model).train
        return 3 * training_texts * training.epochs if training else training_texts / 10
    if step.rule == "attribute":
        return plan.instances(step.subject) * plan.methods[step.subject.method].passes(tokens)
    if step.rule == "reliance" and (search := plan.study.reliance):
        finding = max(method.passes(tokens) for method in plan.finders.values())
        return search.explained * finding + search.candidates * search.trials * 2.5  # a removal takes three
    settings = plan.study.analysis.faithfulness
    tests = len(plan.methods) * 3 * (len(settings.cutoffs) + 1)
    return plan.referenced(step.subject)[1] * (tests + reference_method(None).passes(tokens))


def _dataset_size(spec: Any) -> tuple[float, int]:
    """Training texts, and tokens in a text."""
    if isinstance(spec, Artificial | Cue):
        return spec.sizes.train or 8000, spec.length + 2
    if isinstance(spec, Triples):
        return spec.sizes.train or 5400, 90
    tokens = min(spec.max_words or 64, 512)
    if isinstance(spec.train, Path):  # a token takes about four bytes
        return spec.sizes.train or spec.train.stat().st_size / 4 / tokens, tokens
    return spec.sizes.train or (400_000 if isinstance(spec, Hub) else 20_000), tokens
