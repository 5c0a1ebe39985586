"""What captum differentiates: the explained output as a function of embeddings."""

from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tokentilt.backends.network import abilities
from tokentilt.backends.network.base import Network
from tokentilt.core.errors import InputError
from tokentilt.engine.core import Engine
from tokentilt.features.base import Features
from tokentilt.models.batches import Batch, to_device


class Differentiable(nn.Module):
    """The explained number of one batch of texts, as a module whose input is their embeddings."""

    def __init__(
        self,
        engine: Engine,
        texts: Sequence[Features],
        batch: Batch,
        scale: str,
        layer: str,
        module: Any = None,
    ) -> None:
        """Embed a batch of texts, and keep what `forward` needs to compute their explained numbers.

        `batch` holds the padded ids of `texts`. `layer` is "word" for the word embeddings, or "block" for the
        embedding block's output. `module` is an altered copy of the network to run in its place, or None.
        """
        super().__init__()
        self.network = engine.network
        self.texts = texts
        self.batch = batch
        self.layer = layer
        self.module = module
        # A torch module from the network's outputs to the explained number, on `scale`.
        self.value = engine.target.differentiable(texts, scale, batch.ids.device)
        self.rows = torch.arange(len(texts), device=batch.ids.device)  # the index of each text
        # [texts, tokens]: true for tokens that get no score and never change, such as a prompt's.
        self.fixed = self._padded_flags([text.fixed for text in texts], padding=False)
        self._any_fixed = any(text.fixed.any() for text in texts)
        self.inputs = self.network.embed(batch, layer)  # [texts, tokens, dimensions]

    def _padded_flags(self, flags: list[np.ndarray], padding: bool) -> Tensor:
        """Return each text's flags as one tensor [texts, tokens], with `padding` past a text's end."""
        padded = np.full(self.batch.ids.shape, padding)
        for row, own in zip(padded, flags, strict=True):
            row[: len(own)] = own
        return to_device(padded, self.batch.ids.device)

    def forward(self, embedded: Tensor, rows: Tensor) -> Tensor:
        """Return the explained number for each row of embeddings. `rows` says which text each belongs to."""
        # Fixed tokens, such as a prompt's, keep their real embeddings whatever noise or baseline is passed
        # in. So they get no gradient, and no score.
        if self._any_fixed:
            embedded = torch.where(self.fixed[rows, :, None], self.inputs[rows], embedded)
        logits = self.network.logits(embedded, self.batch.take(rows), self.layer, self.module)
        return self.value(logits, rows)

    def baseline(self, name: str, mask_special: bool, rng: np.random.Generator | None = None) -> Tensor:
        """Return the baseline embeddings [texts, tokens, dimensions], with the explained tokens replaced.

        `name` says by what: "zero" for zero vectors, "random" for vocabulary tokens drawn with `rng`, or a
        filler token ("pad", "mask" or "unk"). With `mask_special`, boundary tokens are replaced too. Fixed
        tokens, such as a prompt's, always stay.
        """
        ids = self.batch.ids
        kept_by_text = [text.fixed if mask_special else text.special for text in self.texts]
        kept = self._padded_flags(kept_by_text, padding=True)
        if name == "zero":
            return self.inputs * kept[..., None]
        if name == "random" and rng is not None:
            random_ids = rng.choice(self.network.encoder.ordinary_ids(), ids.shape)
            filler: Any = to_device(random_ids, ids.device)
        else:
            filler = self.network.encoder.filler(name)
        replaced = Batch(torch.where(kept, ids, filler), self.batch.type_ids, self.batch.mask)
        return self.network.embed(replaced, self.layer)

    @torch.no_grad()
    def change_from(self, baselines: Tensor) -> Tensor:
        """Return each text's explained number, less the mean of that number at the text's baselines.

        `baselines` is [copies, texts, tokens, dimensions]. The scores of a method that promises completeness
        should add up to this change.
        """
        at_baselines = torch.stack([self(baseline, self.rows) for baseline in baselines])
        return self(self.inputs, self.rows) - at_baselines.mean(0)

    @torch.enable_grad()
    def gradients(
        self,
        forward_fn: Callable[..., Tensor],
        inputs: tuple[Tensor, ...],
        target_ind: None = None,
        additional_forward_args: Any = None,
    ) -> tuple[Tensor, ...]:
        """Return the gradient of `forward_fn` at each row of embeddings, in batches that fit memory.

        It replaces captum's `gradient_func`, and so has that signature. `inputs[0]` is [rows, tokens,
        dimensions], `additional_forward_args[0]` says which text each row belongs to, and `target_ind` is
        unused. The result is a tuple of one tensor, shaped like `inputs[0]`.
        """
        size = self.network.rows_that_fit(inputs[0].shape[1])
        rows = additional_forward_args[0]
        parts = []
        for embedded, owners in zip(inputs[0].split(size), rows.split(size), strict=True):
            embedded = embedded.detach().requires_grad_()
            parts.append(torch.autograd.grad(forward_fn(embedded, owners).sum(), embedded)[0])
        return (torch.cat(parts),)


def gradients_at(engine: Engine, text: Features, at: np.ndarray | None, output: str) -> np.ndarray:
    """Return the gradient of one text's explained number with respect to its word embeddings.

    `at` [..., tokens, dimensions] gives the embeddings at which to take it, and None means the text's own.
    The result has the same shape. `output` is the scale, such as "logit". Plug-ins get their gradients from
    here.
    """
    module = with_precise_norm(engine.network)
    batch = engine.network.batch([text])
    function = Differentiable(engine, [text], batch, output, "word", module)
    # A copy of the model with a float64 norm needs float64 inputs.
    embeddings = function.inputs[0] if module is None else function.inputs[0].double()
    points = embeddings if at is None else torch.tensor(np.array(at)).to(embeddings)
    if points.shape[-2:] != embeddings.shape:
        raise InputError(
            f"A method asked for gradients at the shape {tuple(points.shape)}. End it in "
            f"{tuple(embeddings.shape)}, as `engine.embeddings(text)` does."
        )
    flat = points.reshape(-1, *embeddings.shape)
    rows = function.rows.repeat(len(flat))
    (gradients,) = function.gradients(function, (flat,), additional_forward_args=[rows])
    return gradients.reshape(points.shape).cpu().double().numpy()


def with_precise_norm(network: Network) -> nn.Module | None:
    """Return a copy of the model whose first normalisation layer works in float64, or None if not needed.

    It is needed if that layer gets the word embedding with nothing added. Gradient × Input is then a sum that
    cancels to a ten-thousandth of its terms, or less. In float32, what remains would depend on the batch.
    """
    name = network.measure_once("embedding norm", lambda: abilities.embedding_norm_name(network))
    if name is None:
        return None
    model = network.module_copy()
    norm = model.get_submodule(name).double()
    dtype = network.dtype  # which the later layers keep
    norm.register_forward_hook(lambda _, __, output: output.to(dtype))
    return model


class _Rescaled(nn.Module):
    """An activation to which captum applies the Rescale rule.

    captum hooks a module only if its exact type is on a short list, which lacks GELU, and then applies
    the same rule whatever the module computes. It allows each module one call in a pass, so `calls` of them
    take turns. The rule divides two small differences, hence float64.
    """

    def __init__(self, activation: nn.Module, calls: int) -> None:
        """Wrap an activation that is called up to `calls` times in a pass, so that DeepLIFT can hook it.

        captum hooks only modules of certain types, and allows each one call in a pass. So make one `Softplus`
        for each call, as captum knows that type, and have it compute `activation` in float64 instead.
        """
        super().__init__()
        self.listed = nn.ModuleList(nn.Softplus() for _ in range(calls))
        for listed in self.listed:
            listed.forward = activation.double().forward
        self._turns = cycle(self.listed)

    def forward(self, states: Tensor) -> Tensor:
        """Apply the activation in float64, and return the result in the input's dtype.

        Each call goes through the next of the wrapper modules, as captum allows each one call in a pass.
        """
        return next(self._turns)(states.double()).to(states.dtype)


def with_rescale_rules(network: Network) -> nn.Module:
    """Return a copy of the model in which captum's DeepLIFT finds every elementwise nonlinearity.

    Attention, LayerNorm, gating and LSTM cells have no rule, and keep their gradients.
    """
    model = network.module_copy()
    _wrap_activation_modules(network, model)
    _wrap_inline_activation(network, model)
    return model


def _wrap_activation_modules(network: Network, model: nn.Module) -> None:
    """Replace each activation in `model`, a copy of the network, by a wrapper that DeepLIFT can hook.

    A wrapper is told how often its activation is called for one batch. That is more than once where layers
    are shared, or where a batch takes several passes.
    """
    calls = abilities.activation_calls(network)
    rescaled = {
        layer: _Rescaled(layer, max(calls[name], 1) * network.most_passes)
        for name, layer in model.named_modules()
        if abilities.is_activation(layer)
    }
    for parent in list(model.modules()):
        for name, child in list(parent._modules.items()):
            if child in rescaled:
                setattr(parent, name, rescaled[child])


def _wrap_inline_activation(network: Network, model: nn.Module) -> None:
    """Let DeepLIFT see an activation that the classification head calls as a function, not as a module.

    `model` is a copy of the network, and is changed in place. Hooks take the output of the layer before the
    activation, pass it through a `_Rescaled` module, and feed that to the layer after. The head's own call is
    thereby ignored. Nothing is done if the architecture has no such activation.
    """
    inline = network.architecture.inline_activation
    ends = abilities.inline_activation_ends(network, model)
    if not inline or not ends:
        return
    before, after = ends
    activation = _Rescaled(nn.ReLU() if inline.function == "relu" else nn.Tanh(), network.most_passes)
    model.add_module("head_activation", activation)
    outputs: list[Tensor] = []
    before.register_forward_hook(lambda _, __, output: outputs.append(output))
    after.register_forward_pre_hook(lambda *_: (activation(outputs.pop()),))
