"""How much time, memory and disk a step takes, estimated before it runs."""

from pathlib import Path
from typing import Any

from tokentilt.config.datasets import Artificial, Cue, Hub, Triples
from tokentilt.study.plan import Plan
from tokentilt.study.sizes import model_size
from tokentilt.study.steps import Step

# Floating-point operations a second, on the slow side: of one core, and of a GPU at small batches.
_SPEED = {"core": 1.5e10, "gpu": 1e12}
_WIDEST = 5e8  # active weights. Activations grow far more slowly beyond this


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
    given, name = plan.study.compute.memory_mb, plan.models[step.run.model]
    if asked := given.get(name) if isinstance(given, dict) else given:
        return asked
    size, trains = model_size(plan, name), step.rule == "train" and plan.model(name).train
    # As loaded and in float32; and for the test with random weights, once more.
    copies, activations = (6, 60) if trains else (2 + bool(plan.study.analysis.sanity), 20)
    return int(2000 + copies * 4 * size.weights / 1e6 + activations * min(size.active, _WIDEST) / 1e6)


def seconds(plan: Plan, step: Step, gpu: bool, least_active: float = 0) -> float:
    """The time of the step's own work, without that of starting."""
    if step.run is None:
        return 40 + len(plan.cells) if step.is_reduction else 2
    speed = _SPEED["gpu"] if gpu else _SPEED["core"] * threads(plan, step.run.model)
    training_texts, tokens = _dataset_size(plan.dataset(step.run.dataset))
    active = max(model_size(plan, step.run.model).active, least_active)
    return 2 * active * step.passes(plan, training_texts, tokens) * tokens / speed


def effort(plan: Plan, step: Step, gpu: bool) -> float:
    """Return the step's share of a run, for the progress bar, with an allowance for starting the job."""
    return seconds(plan, step, gpu) + (60 if step.rule == "train" else 20)


def minutes_to_ask(plan: Plan, step: Step, gpu: bool) -> int:
    """A time limit, with room to start. In a very small model, overhead outweighs arithmetic."""
    if step.run is None:
        return 15 + len(plan.cells) // 10
    return int(10 + seconds(plan, step, gpu, least_active=2e6) / 60)


def _dataset_size(spec: Any) -> tuple[float, int]:
    """Training texts, and tokens in a text."""
    if isinstance(spec, Artificial | Cue):
        return spec.sizes.train or 8000, spec.length + 2
    if isinstance(spec, Triples):
        return spec.sizes.train or 5400, 90
    tokens = min(spec.max_words or 64, 512)
    if isinstance(spec.train, Path) and spec.train.exists():  # a token takes about four bytes
        return spec.sizes.train or spec.train.stat().st_size / 4 / tokens, tokens
    return spec.sizes.train or (400_000 if isinstance(spec, Hub) else 20_000), tokens
