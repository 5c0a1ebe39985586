"""Gradient methods that explain the change in output from a baseline, computed by captum."""

from __future__ import annotations

import warnings
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveInt

from tokentilt.backends.base import Need
from tokentilt.methods.gradient import Attribution, Gradient, Reduce, captum_algorithm

if TYPE_CHECKING:
    from torch import Tensor

    from tokentilt.engine.core import Engine
    from tokentilt.engine.gradients import Differentiable

Baseline = Literal["pad", "mask", "unk", "zero"]


class FromBaseline(Gradient):
    """A method that explains the change in output from a baseline."""

    baseline: Baseline = "pad"
    """What replaces the tokens in the baseline."""
    mask_special: bool = False
    """Replace boundary tokens too."""


class IntGradXInput(FromBaseline):
    """Integrated Gradients (Sundararajan et al. 2017), with Gauss-Legendre steps."""

    steps: int = Field(50, ge=2)
    """Points on the path."""

    def attribute(self, function: Differentiable, rng: np.random.Generator) -> Attribution:
        """Return the gradient's integral along the straight path from the baseline to the input.

        The result also has that integral times (input - baseline), which is Integrated Gradients proper, and
        the change in output that this product should add up to.
        """
        inputs = function.inputs
        baseline = function.baseline(self.baseline, self.mask_special)
        integral = captum_algorithm("IntegratedGradients", function, multiply_by_inputs=False).attribute(
            inputs,
            baseline,
            additional_forward_args=(function.rows,),
            n_steps=self.steps,
            internal_batch_size=max(len(inputs), function.network.rows_that_fit(inputs.shape[1])),
        )
        return Attribution(integral, integral * (inputs - baseline), function.change_from(baseline[None]))

    def passes(self, tokens: int) -> float:
        """Return a text's cost in passes: a forward and a backward pass for each step."""
        return 2 * self.steps

    def shared_work(self) -> Hashable | None:
        """Return a key of the settings behind the path integral. Methods with equal keys compute it once."""
        return ("path", self.target, self.output, self.layer, self.baseline, self.mask_special, self.steps)


class IntGrad(IntGradXInput):
    """The path integral of Integrated Gradients, not multiplied by the input."""

    reduce: Reduce = "l2"
    """How a token's dimensions become one score. Before a LayerNorm, `sum` is rounding noise."""

    times_input: ClassVar[bool] = False


class QuickIntGrad(IntGradXInput):
    """Integrated Gradients in few steps, from the mask token."""

    baseline: Baseline = "mask"
    """What replaces the tokens in the baseline."""
    steps: int = Field(8, ge=2)
    """Points on the path."""

    shard: ClassVar[int] = 32

    def passes(self, tokens: int) -> float:
        """Return a text's cost in passes: two for each step, and one for each end of the path."""
        return 2 * self.steps + 2  # the parent class leaves out the ends, which matter little at 50 steps


class GradShap(FromBaseline):
    """Expected gradients at random points between baseline and input (Lundberg and Lee 2017)."""

    samples: PositiveInt = 5
    """Points on the path."""

    sampling: ClassVar[bool] = True

    def attribute(self, function: Differentiable, rng: np.random.Generator) -> Attribution:
        """Return the mean of gradient × (input - baseline), over random points between baseline and input.

        captum has already multiplied by the input, so the same values fill both fields of the result.
        """
        from tokentilt.engine.coroutines import global_random

        baseline = function.baseline(self.baseline, self.mask_special)
        with global_random(rng), _keeping_torch_generator(function.inputs):
            values = captum_algorithm("GradientShap", function).attribute(
                function.inputs, baseline, n_samples=self.samples, additional_forward_args=(function.rows,)
            )
        return Attribution(values, values, function.change_from(baseline[None]))

    def passes(self, tokens: int) -> float:
        """Return a text's cost in passes: two for each sample, and one each for input and baseline."""
        return 2 * self.samples + 2


def _keeping_torch_generator(inputs: Tensor) -> Any:
    """Return a context manager that restores torch's random state on exit, for the device of `inputs`.

    captum draws noise even where its scale is zero, which would otherwise change the caller's random state.
    """
    import torch

    return torch.random.fork_rng([inputs.device] if inputs.is_cuda else [])


class DeepLift(FromBaseline):
    """DeepLIFT (Shrikumar et al. 2017), with the Rescale rule on every elementwise nonlinearity."""

    shard: ClassVar[int] = 64

    def requirements(self) -> list[Need]:
        """Return the needs of a gradient method, and "paired activations".

        That means that each activation keeps a text's rows apart from its baseline's, so that DeepLIFT can
        compare them.
        """
        return [*super().requirements(), "paired activations"]

    def module(self, engine: Engine) -> Any:
        """Return a copy of the network with its activations wrapped, so that DeepLIFT can hook them."""
        from tokentilt.engine.gradients import with_rescale_rules

        return with_rescale_rules(engine.network)

    def attribute(self, function: Differentiable, rng: np.random.Generator) -> Attribution:
        """Return DeepLIFT's attributions for a batch, and the change in output from the baseline.

        captum has already multiplied by (input - baseline), so the same values fill both fields of the
        result.
        """
        baseline = function.baseline(self.baseline, self.mask_special)
        values = _deeplift("DeepLift", function, baseline)
        return Attribution(values, values, function.change_from(baseline[None]))

    def passes(self, tokens: int) -> float:
        return 6


class DeepShap(DeepLift):
    """DeepLIFT, averaged over baselines of random vocabulary tokens (Lundberg and Lee 2017)."""

    baseline: Literal["random"] = "random"  # type: ignore[assignment]
    """What replaces the tokens in the baselines. With one fixed baseline, this would be DeepLIFT."""
    samples: int = Field(10, ge=2)
    """Baselines."""

    sampling: ClassVar[bool] = True
    shard: ClassVar[int] = 16

    def attribute(self, function: Differentiable, rng: np.random.Generator) -> Attribution:
        """Return the mean of DeepLIFT over random baselines, taken as many at a time as fit a batch."""
        import torch

        baselines = torch.cat(
            [function.baseline("random", self.mask_special, rng) for _ in range(self.samples)]
        )
        total = torch.zeros_like(function.inputs)
        # Each baseline runs beside a copy of the text, so it takes twice the text's tokens.
        for part in baselines.split(function.network.rows_that_fit(2 * baselines.shape[1])):
            name = "DeepLiftShap" if len(part) > 1 else "DeepLift"  # DeepLiftShap needs two baselines
            total += len(part) * _deeplift(name, function, part)
        mean = total / self.samples
        return Attribution(mean, mean, function.change_from(baselines[:, None]))

    def passes(self, tokens: int) -> float:
        return 5 * self.samples


def _deeplift(name: str, function: Differentiable, baselines: Tensor) -> Any:
    """Return the attributions [texts, tokens, dimensions] of captum's `DeepLift` or `DeepLiftShap`."""
    import captum.attr

    inputs = function.inputs.detach().requires_grad_()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Setting forward, backward hooks")
        algorithm = getattr(captum.attr, name)(function)
        return algorithm.attribute(inputs, baselines, additional_forward_args=(function.rows,)).detach()
