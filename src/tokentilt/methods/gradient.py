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
    """Reduce an attribution over the embedding's dimensions, to a tensor [texts, tokens, 7].

    The seven are the sum, L1 norm and L2 norm of the gradient; the same three of gradient × input; and the
    text's change in output, or NaN if the method has none. This is the order of the fields of `_SUMMARY`.
    """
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
        """Return the method's needs of a model: gradients, and an embedding block if `layer` is "block"."""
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
            # The key has the texts' content, since a wrapping method may ask about variants of one text.
            inputs = tuple(
                (text.ids.tobytes(), text.segment.tobytes(), text.special.tobytes(), text.target, text.foil)
                for text in texts
            )
            key = (type(self).attribute, work, inputs)  # a subclass may compute something else
            summaries = engine.evaluator.shared(key, lambda: self._summaries(engine, texts, rngs))
        return [self._scores(summary) for summary in summaries]

    def _scores(self, summary: np.ndarray) -> Scores:
        """Return one text's scores, by picking this method's field from the text's `summary`.

        `summary` has, for each token, the sum, L1 norm and L2 norm of the gradient and of gradient × input.
        Only the sum of gradient × input should add up to the change in output, so other choices get NaN for
        that.
        """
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
        """Compute the attributions in batches, and return a structured array [tokens] for each text.

        For each token it has the sum, L1 norm and L2 norm of the gradient and of gradient × input, and the
        text's change in output (see `_SUMMARY`). `rngs` are advanced by the numbers that were drawn.
        """
        from tokentilt.engine.gradients import Differentiable
        from tokentilt.models import devices

        module = self.module(engine)
        advanced_rngs: dict[int, np.random.Generator] = {}

        def summarise_batch(indices: list[int], batch: Batch) -> Tensor:
            """Compute the attributions of one batch, and reduce them over the embedding's dimensions.

            `indices` says which texts are in `batch`. The result is [texts, tokens, fields of `_SUMMARY`].
            """
            chosen = [texts[index] for index in indices]
            function = Differentiable(engine, chosen, batch, self.output, self.layer, module)
            # Use a copy, so that a retry after running out of memory draws the same numbers.
            # Only sampling methods use the generator, and their batches have a single text.
            rng = copy.deepcopy(rngs[indices[0]])
            advanced_rngs[indices[0]] = rng
            with devices.repeatable(batch.ids.device):
                return _summarise(self.attribute(function, rng))

        # A sampling method claims a whole batch for each text, so that its draws depend on no other text.
        # Other methods need a row for each gradient that they take, and a gradient is two passes.
        rows_per_text = engine.network.batch_tokens if self.sampling else max(1, int(self.passes(0)) // 2)
        summaries = engine.network.map_batches(texts, summarise_batch, rows_per_text)
        for index, rng in advanced_rngs.items():  # so that a second call gets new random numbers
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
        """Return the gradient at a batch's embeddings, and its product with those embeddings."""
        # `module` is a copy of the network whose first norm works in float64, and needs such inputs.
        inputs = function.inputs if function.module is None else function.inputs.double()
        gradient = _gradient(function, inputs, function.rows)
        return Attribution(gradient, gradient * inputs)

    def module(self, engine: Engine) -> Any:
        """Return a copy of the network whose first norm works in float64, or None if that is not needed.

        It can be needed only at the word embeddings, where gradient × input may otherwise be mostly rounding
        error.
        """
        from tokentilt.engine.gradients import with_precise_norm

        return with_precise_norm(engine.network) if self.layer == "word" else None

    def passes(self, tokens: int) -> float:
        return 2  # one forward pass and one backward pass

    def shared_work(self) -> Hashable | None:
        """Return a key of the settings that decide the gradient. Methods with equal keys compute it once."""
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
        return 2 * self.samples  # a forward and a backward pass for each noisy copy
