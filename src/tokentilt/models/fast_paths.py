"""Faster routes to the same logits. The backend checks them against the plain model, and falls back."""

import os
import platform
from collections import Counter
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from tokentilt.models.architectures import architecture
from tokentilt.models.precision import HALF, is_large

_SMALL = 128 * 128  # below this many weights, as in a head, a layer is left alone
_WORTH_PACKING = 512  # rows; for fewer, rearranging a matrix for oneDNN costs more than it saves
_WIDENED_AT_ONCE = 4096  # rows of a matrix
_WORTH_WIDENING = 4  # rows of input; for fewer, converting a matrix to float32 costs more than it saves


def _product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `rows @ weight.T + bias`, computed by oneDNN."""
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


def _packed(weight: Tensor) -> Tensor:
    """Return a weight matrix rearranged into the memory layout that oneDNN multiplies fastest."""
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 1024)


def _onednn_works() -> bool:
    """Return whether oneDNN is available on this CPU, and multiplies two small matrices correctly.

    We use two private torch operators, which another version of torch may lack or define differently.
    """
    if not torch.backends.mkldnn.is_available() or platform.machine() != "x86_64":
        return False
    rows = torch.arange(6.0, dtype=torch.float32).view(2, 3)
    weight = torch.ones(4, 3, dtype=torch.float32)
    try:
        return all(_product(rows, matrix).equal(rows @ weight.t()) for matrix in (weight, _packed(weight)))
    except (AttributeError, RuntimeError, TypeError):
        return False


class _OneDnnProduct(torch.autograd.Function):
    """A linear layer's product through oneDNN, with its gradients."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None, layer: "OneDnnLinear") -> Tensor:
        """Return the linear layer's output for the input `rows`, saving them only if the weights train."""
        ctx.layer = layer
        ctx.save_for_backward(rows if weight.requires_grad else None)
        return layer.multiply(rows, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        """Return the gradients for the input, the weight and the bias, with None for any not needed."""
        gradient = gradient.contiguous()
        flat = gradient.flatten(0, -2)
        (rows,) = ctx.saved_tensors
        to_rows, to_weight, to_bias, _ = ctx.needs_input_grad
        if to_weight:  # oneDNN is slow on a strided input, such as the slice of the pooled token
            rows = rows.flatten(0, -2).contiguous()
        return (
            ctx.layer.multiply(gradient, transposed=True) if to_rows else None,
            _product(flat.t().contiguous(), rows.t()) if to_weight else None,
            flat.sum(0) if to_bias else None,
            None,
        )


class OneDnnLinear(nn.Linear):
    """Multiplies in float32 through oneDNN. torch's default, MKL, is slower on AMD's cores."""

    packed: dict[bool, Tensor]
    rows_seen: Counter[bool]
    may_pack: bool  # a packed matrix is a second copy of it

    def multiply(self, rows: Tensor, bias: Tensor | None = None, transposed: bool = False) -> Tensor:
        """Return `rows @ weight.T + bias` or, if `transposed` (for the backward pass), `rows @ weight`.

        Frozen weights are packed into oneDNN's faster layout and cached, once enough rows have been
        multiplied to repay the packing. Until then, torch's default is used.
        """
        weight = self.weight.detach().t() if transposed else self.weight.detach()
        if self.weight.requires_grad or not self.may_pack:
            return _product(rows, weight, bias)
        if transposed not in self.packed:
            self.rows_seen[transposed] += rows.numel() // rows.shape[-1]
            if self.rows_seen[transposed] < _WORTH_PACKING:
                return nn.functional.linear(rows, weight, bias)
            self.packed[transposed] = _packed(weight)
        return _product(rows, self.packed[transposed], bias)

    def forward(self, input: Tensor) -> Tensor:
        """Apply the layer through oneDNN. Use torch's default for autocast, empty or non-float32 input."""
        if torch.is_autocast_enabled("cpu") or input.dtype != torch.float32 or not input.numel():
            return super().forward(input)
        if torch.is_grad_enabled():
            return _OneDnnProduct.apply(input, self.weight, self.bias, self)
        return self.multiply(input, self.bias)


class _WidenedProduct(torch.autograd.Function):
    """`rows @ weight.T` in float32, for a matrix in half precision. No converted part of it is kept."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(weight)
        return torch.cat([rows @ part.float().t() for part in weight.split(_WIDENED_AT_ONCE)], -1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        (weight,) = ctx.saved_tensors
        parts = zip(gradient.split(_WIDENED_AT_ONCE, -1), weight.split(_WIDENED_AT_ONCE), strict=True)
        return sum(of_part @ part.float() for of_part, part in parts), None


class WideningLinear(nn.Linear):
    """Keeps its matrix in half precision, and multiplies in float32, a part at a time."""

    def forward(self, input: Tensor) -> Tensor:
        """Apply the layer, and return float32."""
        return _WidenedProduct.apply(input.float(), self.weight) + (0 if self.bias is None else self.bias)


class EmulatedHalfLinear(WideningLinear):
    """Rounds its result to half precision. On a CPU that lacks that precision, torch is far slower."""

    def forward(self, input: Tensor) -> Tensor:
        """Apply the layer, and return the precision of its weights."""
        if input.numel() < _WORTH_WIDENING * self.in_features:
            return nn.functional.linear(input, self.weight, self.bias)
        return super().forward(input).to(self.weight.dtype)


class BFloat16Linear(nn.Linear):
    """Multiplies in bfloat16. Norms, sums and the head stay in float32, so logits do not tie."""

    def forward(self, input: Tensor) -> Tensor:
        """Apply the layer in bfloat16, and convert the result back to float32."""
        return super().forward(input.bfloat16()).float()


def is_large_product(layer: nn.Module) -> bool:
    """Return whether a layer is an ordinary linear layer, with enough weights to be worth speeding up."""
    if type(layer) not in (nn.Linear, WideningLinear, Conv1D) or type(layer.weight) is not nn.Parameter:
        return False
    # accelerate's hook calls the `forward` that the layer had when it was placed.
    return layer.weight.numel() >= _SMALL and "_hf_hook" not in vars(layer)


def large_layers(model: nn.Module) -> list[Any]:
    """Return a model's large linear layers, after converting any GPT-2 `Conv1D` to `nn.Linear` in place."""
    layers: list[Any] = [layer for layer in model.modules() if is_large_product(layer)]
    for layer in layers:
        if type(layer) is Conv1D:  # GPT-2's linear layer, with its matrix transposed
            layer.weight = nn.Parameter(layer.weight.t(), requires_grad=False)
            layer.__class__ = nn.Linear
            layer.out_features, layer.in_features = layer.weight.shape
    return layers


def limit_kernel_cache() -> None:
    """Limit how many compiled kernels oneDNN and torch cache, since each new batch shape adds one.

    Both read these environment variables at first use, so call this before the model runs.
    """
    for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(variable, "32")


def use_cpu_kernels(model: Any) -> None:
    """Make a model's large layers on the CPU multiply in the fastest way that keeps their precision."""
    if not _onednn_works():
        return
    may_pack = not is_large(model)
    for layer in large_layers(model):
        if layer.weight.device.type != "cpu":
            continue
        if layer.weight.dtype == torch.float32:
            layer.__class__ = OneDnnLinear
            layer.may_pack = may_pack
            layer.packed = {}  # weights in oneDNN's layout, keyed by whether they are transposed
            layer.rows_seen = Counter()  # input rows so far, to decide when packing pays
        elif type(layer) is nn.Linear and _is_emulated(layer.weight.dtype):
            layer.__class__ = EmulatedHalfLinear


def _is_emulated(dtype: torch.dtype) -> bool:
    """Return whether this is a half precision that oneDNN cannot multiply on this CPU."""
    if dtype == torch.bfloat16:
        return not torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return dtype in HALF and not torch.ops.mkldnn._is_mkldnn_fp16_supported()


def drop_packed(model: Any) -> None:
    """Free the packed copies of a model's matrices. They are made again once that pays."""
    for layer in model.modules():
        if isinstance(layer, OneDnnLinear):
            layer.packed.clear()
            layer.rows_seen.clear()


def without_packing(model: Any) -> None:
    """Keep a model's layers from making a second copy of their matrices for speed."""
    for layer in model.modules():
        if isinstance(layer, OneDnnLinear):
            layer.may_pack = False


def use_bfloat16(model: Any) -> None:
    """Make a model's large linear layers multiply in bfloat16, except a language model's output layer."""
    head = model.get_output_embeddings()  # None for a classifier
    for layer in large_layers(model):
        if layer is not head:
            layer.bfloat16().__class__ = BFloat16Linear


def _keep_first_token(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Cut a layer's inputs down to their first token. This is a hook that runs before the layer."""
    return tuple(states[:, :1] for states in inputs)


def _compute_first_query_only(attention: Any, heads: int, layers: list[Any], output: nn.Module) -> None:
    """Patch a self-attention module in place, so that it computes its output for the first token only.

    `layers` are its query, key and value projections, and `output` is applied to the result. With a single
    query, the key and value matrices can be applied once for each head, and not to every token.
    """
    plain = attention.forward
    query, key, value = layers

    def forward(states: Tensor, attention_mask: Tensor | None = None, **more: Any) -> Any:
        """Return the self-attention's output for the first token only, and None for the attention map."""
        if attention.config._attn_implementation != "sdpa":  # eager attention is used to get full maps
            return plain(states, attention_mask=attention_mask, **more)
        # In the einsums, r is the row, h the head, d a head's dimension and w the model's width.
        keys, values = (layer.weight.float().unflatten(0, (heads, -1)) for layer in (key, value))
        first_query = query(states[:, 0].contiguous()).unflatten(1, (heads, -1)) * attention.scaling
        # The key's bias adds the same to every score, so the softmax ignores it.
        scores = torch.einsum("rhd,hdw->rhw", first_query, keys) @ states.mT
        if attention_mask is not None:
            scores = scores.masked_fill(~attention_mask[:, :, 0], -torch.inf)
        mixed = torch.einsum("rhw,hdw->rhd", scores.softmax(-1) @ states, values)
        return output((mixed.flatten(1) + value.bias)[:, None]), None

    attention.forward = forward


def pool_early(model: Any) -> None:
    """Patch an encoder in place, so that its last layer computes only the first token, for speed.

    That token is all that the head reads. Raise a TypeError if the attention's projections are not plain
    linear layers.
    """
    parts = architecture(model.config).last_attention
    assert parts is not None
    last = model.base_model.get_submodule(parts.layers)[-1]
    attention = last.get_submodule(parts.attention)
    layers = [getattr(attention, name) for name in parts.query_key_value]
    if not all(isinstance(layer, nn.Linear) for layer in layers):
        raise TypeError("a matrix is not all that an adapted or quantised layer applies")
    output = getattr(attention, parts.output) if parts.output else nn.Identity()
    _compute_first_query_only(attention, getattr(attention, parts.heads), layers, output)
    last.get_submodule(parts.after).register_forward_pre_hook(_keep_first_token)
