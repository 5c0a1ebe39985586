"""The names of the built-in methods. They stand apart so that a typo is refused before any slow import."""

import re

from tokentilt.core.errors import InputError, suggest

# Each method's module in `tokentilt.methods`, and its class.
BUILT_IN = {
    "partition_shap": "shapley:PartitionShap",
    "lime": "surrogate:Lime",
    "vanilla_grad": "gradient:VanillaGrad",
    "grad_x_input": "gradient:GradXInput",
    "int_grad": "from_baseline:IntGrad",
    "int_grad_x_input": "from_baseline:IntGradXInput",
    "deeplift": "from_baseline:DeepLift",
    "grad_shap": "from_baseline:GradShap",
    "deep_shap": "from_baseline:DeepShap",
    "occlusion": "simple:Occlusion",
    "attention": "attention:Attention",
    "attention_rollout": "attention:AttentionRollout",
    "attention_flow": "attention:AttentionFlow",
    "kernel_shap": "shapley:KernelShap",
    "smooth_grad": "gradient:SmoothGrad",
    "quick_shap": "shapley:QuickShap",
    "quick_int_grad": "from_baseline:QuickIntGrad",
    "exact_shap": "shapley:ExactShap",
    "lasso": "surrogate:Lasso",
    "greedy": "greedy:Greedy",
    "word_overlap": "simple:WordOverlap",
    "random": "simple:Random",
}


def check_name(name: str) -> None:
    """Refuse a name that is neither a built-in method's nor an import path, such as `file.py:Class`."""
    if name not in BUILT_IN and not re.search("[:.]", name):
        raise InputError(f"unknown method '{name}'; {suggest(name, BUILT_IN)}")
