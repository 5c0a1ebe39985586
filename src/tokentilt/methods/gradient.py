"""What all gradient methods share, and those that need no baseline. captum computes them."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.lib.recfunctions import unstructured_to_structured
from pydantic import NonNegativeFloat, PositiveInt

from tokentilt.backends.base import Need
from tokentilt.core.outputs import Scale
from tokentilt.methods.base import Layer, OfTokens
from tokentilt.methods.scores import Scores

if TYPE_CHECKING:
    from torch import Tensor

    from tokentilt.engine.core import Engine
    from tokentilt.engine.gradients import Differentiable
    from tokentilt.features.base import Features
    from tokentilt.models.batches import Batch

Reduce = Literal["sum", "l1", "l2"]


class Attribution(NamedTuple):
    """What a method computes for a batch. The first two are [texts, tokens, dimensions]."""

    gradient: Tensor
    times_input: Tensor
    output_change: Tensor | None = None  # [texts]: what `times_input` should add up to


# One token's share of an `Attribution`, reduced in every way that the methods which share it can ask for.
_REDUCTIONS = np.dtype([("sum", float), ("l1", float), ("l2", float)])
_SUMMARY = np.dtype([("gradient", _REDUCTIONS), ("times_input", _REDUCTIONS), ("output_change", float)])


def _reductions(values: Tensor) -> Tensor:
    """Return the sum, the L1 norm and the L2 norm over each token's dimensions, as [texts, tokens, 3]."""
    import torch

    total = values.sum(-1).double()
    l1_norm = values.abs().sum(-1).double()
    l2_norm = values.double().norm(dim=-1)
    return torch.stack([total, l1_norm, l2_norm], -1)


def _summarise(attribution: Attribution) -> Tensor:
    """Return an attribution reduced to [texts, tokens, fields], with the fields of `_SUMMARY`."""
    import torch

    gradient = _reductions(attribution.gradient)
    times_input = _reductions(attribution.times_input)
    change = torch.full_like(gradient[..., :1], torch.nan)
    if attribution.output_change is not None:
        change[:] = attribution.output_change[:, None, None]
    return torch.cat([gradient, times_input, change], -1)


class Gradient(OfTokens):
    """A method with one value for each dimension of each token's embedding."""

    output: Scale = "logit"
    """What is explained."""
    layer: Layer = "word"
    """The word embedding, or the embedding block's output (after positions and LayerNorm)."""
    reduce: Reduce = "sum"
    """How a token's dimensions become one score."""

    sampling: ClassVar[bool] = False
    needs: ClassVar[Need | None] = "gradients"
    times_input: ClassVar[bool] = True
    _library: ClassVar[str] = "captum.attr"

    def requirements(self) -> list[Need]:
        needs = super().requirements()
        return [*needs, "embedding block"] if self.layer == "block" else needs

    def attribute(self, function: Differentiable, rng: np.random.Generator) -> Attribution:
        """Return the attribution of one batch, with a value for each dimension of each token."""
        raise NotImplementedError

    def module(self, engine: Engine) -> Any:
        """Return an altered copy of the network to differentiate, or None for the network as it is."""
        return None

    def explain_tokens(
        self, engine: Engine, texts: Sequence[Features], rngs: Sequence[np.random.Generator]
    ) -> list[Scores]:
        """Return each text's scores. Methods with the same `shared_work` compute their attributions once."""
        work = self.shared_work()
        if work is None:
            summaries = self._summaries(engine, texts, rngs)
        else:
            # By content: a wrapper may ask about several variants of one text.
            inputs = tuple(
                (text.ids.tobytes(), text.segment.tobytes(), text.special.tobytes(), text.target, text.foil)
                for text in texts
            )
            key = (type(self).attribute, work, inputs)  # a subclass may compute something else
            summaries = engine.evaluator.shared(key, lambda: self._summaries(engine, texts, rngs))
        return [self._scores(summary) for summary in summaries]

    def _scores(self, summary: np.ndarray) -> Scores:
        """Return the scores that this method takes from a text's summary."""
        reductions = summary["times_input" if self.times_input else "gradient"].copy()
        is_complete = self.times_input and self.reduce == "sum"
        return Scores(
            values=reductions[self.reduce],
            magnitude=reductions["l1"].copy(),
            output_change=summary["output_change"][0] if is_complete else np.nan,
        )

    def _summaries(
        self, engine: Engine, texts: Sequence[Features], rngs: Sequence[np.random.Generator]
    ) -> list[np.ndarray]:
        """Compute the attributions in batches, and return for each text a `_SUMMARY` of each token."""
        from tokentilt.engine.gradients import Differentiable
        from tokentilt.models import devices

        module = self.module(engine)
        advanced_rngs: dict[int, np.random.Generator] = {}

        def summarise_batch(indices: list[int], batch: Batch) -> Tensor:
            """Return the summaries of the texts with these indices."""
            chosen = [texts[index] for index in indices]
            function = Differentiable(engine, chosen, batch, self.output, self.layer, module)
            # A copy, so that a second attempt with smaller batches draws the same numbers.
            rng = copy.deepcopy(rngs[indices[0]])
            advanced_rngs[indices[0]] = rng
            with devices.repeatable(batch.ids.device):
                return _summarise(self.attribute(function, rng))

        # A sampling method takes each text alone, so that its draws depend on no other text.
        rows_per_text = engine.network.batch_tokens if self.sampling else max(1, int(self.passes(0)) // 2)
        summaries = engine.network.map_batches(texts, summarise_batch, rows_per_text)
        for index, rng in advanced_rngs.items():  # a wrapper that asks again gets new draws
            rngs[index].bit_generator.state = rng.bit_generator.state
        return [unstructured_to_structured(summary, _SUMMARY) for summary in summaries]


def captum_algorithm(name: str, function: Differentiable, **options: Any) -> Any:
    """Return captum's algorithm of this name, set to take its gradients in batches that fit."""
    import captum.attr

    algorithm = getattr(captum.attr, name)(function, **options)
    algorithm.gradient_func = function.gradients
    return algorithm


def _gradient(function: Differentiable, inputs: Tensor, rows: Tensor) -> Any:
    """Return the signed gradient at each row of `inputs`. `rows` says which text each belongs to."""
    inputs = inputs.detach().requires_grad_()
    return captum_algorithm("Saliency", function).attribute(
        inputs, abs=False, additional_forward_args=(rows,)
    )


class GradXInput(Gradient):
    """The gradient times the embedding (Shrikumar et al. 2017)."""

    shard: ClassVar[int] = 128

    def attribute(self, function: Differentiable, rng: np.random.Generator) -> Attribution:
        inputs = function.inputs if function.module is None else function.inputs.double()
        gradient = _gradient(function, inputs, function.rows)
        return Attribution(gradient, gradient * inputs)

    def module(self, engine: Engine) -> Any:
        from tokentilt.engine.gradients import with_precise_norm

        return with_precise_norm(engine.network) if self.layer == "word" else None

    def passes(self, tokens: int) -> float:
        return 2

    def shared_work(self) -> Hashable | None:
        return ("gradient", self.target, self.output, self.layer)


class VanillaGrad(GradXInput):
    """The size of the gradient (Simonyan et al. 2014)."""

    reduce: Reduce = "l1"
    """How a token's dimensions become one score."""

    times_input: ClassVar[bool] = False


class SmoothGrad(Gradient):
    """The mean gradient over noisy copies of the embeddings (Smilkov et al. 2017)."""

    reduce: Reduce = "l1"
    """How a token's dimensions become one score."""
    samples: PositiveInt = 25
    """Noisy copies."""
    noise: NonNegativeFloat = 0.15
    """The noise's standard deviation, as a share of that of the text's embeddings."""

    sampling: ClassVar[bool] = True
    times_input: ClassVar[bool] = False

    def attribute(self, function: Differentiable, rng: np.random.Generator) -> Attribution:
        """Return the mean gradient over noisy copies, taken as many at a time as fit a batch."""
        import torch

        inputs = function.inputs
        spread = inputs[~function.fixed].std()
        total = torch.zeros_like(inputs)
        size = function.network.rows_that_fit(inputs.shape[1])
        for start in range(0, self.samples, size):
            count = min(size, self.samples - start)
            noise = torch.from_numpy(rng.standard_normal((count, *inputs.shape[1:]))).to(inputs)
            noisy = inputs + self.noise * spread * noise
            total += _gradient(function, noisy, function.rows.repeat(count)).sum(0)
        mean = total / self.samples
        return Attribution(mean, mean * inputs)

    def passes(self, tokens: int) -> float:
        return 2 * self.samples
