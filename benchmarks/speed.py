"""`tokentilt.explain` beside the usual loop: python benchmarks/speed.py [MODEL...]"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import common
import torch
from baseline import Baseline

import tokentilt

# Each model's texts, and the ratio that the six methods should reach together.
WORK: dict[str, tuple[Callable[[], list[str]], float]] = {
    "BERT-tiny": (lambda: common.words(32), 5),
    "BERT-base": (lambda: common.words(2), 1.8),
    "ModernBERT-base": (lambda: common.words(2), 1.8),
    "DistilBERT": (lambda: common.sentences(4), 1.5),
}


def peak_flops(device: torch.device) -> float:
    """The best float32 rate on one large product, by torch's default library or by oneDNN."""
    rows, weight = torch.randn(4096, 768, device=device), torch.randn(3072, 768, device=device)
    products = [lambda: (rows @ weight.T)[0, 0].item()]
    if device.type == "cpu" and torch.backends.mkldnn.is_available():
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, len(rows))
        products.append(lambda: torch.ops.mkldnn._linear_pointwise(rows, packed, None, "none", [], ""))
    return 2 * len(rows) * weight.numel() / min(common.seconds(one) for one in products for _ in range(8))


@contextmanager
def counting_flops(model: torch.nn.Module) -> Iterator[list[float]]:
    """Count what the linear layers really multiply. A pass that keeps gradients is run backwards too."""
    counts: list[float] = []

    def count(layer: Any, _: Any, output: torch.Tensor) -> None:
        counts.append(2 * layer.in_features * output.numel() * (1 + output.requires_grad))

    with ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, torch.nn.Linear):
                hooks.enter_context(layer.register_forward_hook(count))
        yield counts


def measure(name: str) -> str:
    make_texts, goal = WORK[name]
    texts, (model, tokenizer) = make_texts(), common.load(name)
    loop = Baseline(model, tokenizer)

    def explain(texts: list[str], methods: dict[str, Any]) -> Any:
        return tokentilt.explain(model, texts, methods, tokenizer)

    rows = explain(texts, {"random": {}})
    targets, lengths = rows.groupby("instance")["target"].first().tolist(), rows.groupby("instance").size()
    explain(["a b"], common.SIX_METHODS)  # neither side is timed on its imports and compilation
    peak, ours, flops = peak_flops(model.device), {}, {}
    choices = {method: {method: options} for method, options in common.SIX_METHODS.items()}
    # In one call, the gradient methods share work.
    gradients = {method: options for method, options in common.SIX_METHODS.items() if "grad" in method}
    for method, chosen in {**choices, "gradients": gradients}.items():
        with counting_flops(model) as counts:
            ours[method] = common.seconds(explain, texts, chosen)
        flops[method] = sum(counts)
    for amounts in (ours, flops):
        amounts["all six"] = amounts["partition_shap"] + amounts["lime"] + amounts.pop("gradients")
    memory = common.peak_gigabytes()

    usual = {}
    for method in choices:
        run = getattr(loop, method)
        run("a b", 0)
        usual[method] = sum(common.seconds(run, *pair) for pair in zip(texts, targets, strict=True))
        peak = max(peak, peak_flops(model.device))  # on a shared machine, one moment may be a slow one
    usual["all six"] = sum(usual.values())

    lines = [
        f"{name}: {len(texts)} texts of {lengths.min()} to {lengths.max()} tokens, on {model.device.type} "
        f"with {torch.get_num_threads()} threads",
        f"  {'seconds a text':18}{'usual loop':>12}{'tokentilt':>12}{'ratio':>8}{'of peak':>9}",
        *(
            f"  {method:18}{usual[method] / len(texts):12.4f}{ours[method] / len(texts):12.4f}"
            f"{usual[method] / ours[method]:7.1f}×{flops[method] / ours[method] / peak:9.0%}"
            for method in ours
        ),
        f"  Target {goal}×: {'met' if usual['all six'] >= goal * ours['all six'] else 'MISSED'}. "
        f"Matrix-multiply peak {peak / 1e9:.0f} GFLOPS. Peak memory {memory:.2f} GB.",
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    for name in sys.argv[1:] or WORK:
        print(common.in_new_process(measure, name), end="\n\n", flush=True)
