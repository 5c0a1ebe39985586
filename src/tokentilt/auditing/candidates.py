"""The methods that an audit compares where the user names none."""

from collections.abc import Collection
from typing import Any

from tokentilt import methods
from tokentilt.methods.base import Method
from tokentilt.methods.surrogate import Lime

_LIME_SAMPLES = 1000  # unless asked otherwise: at 5000, one long review costs as much as a whole audit
AUDIT_METHODS = (
    "greedy",
    "occlusion",
    "quick_shap",
    "quick_int_grad",
    "vanilla_grad",
    "grad_x_input",
    "random",
)
# A context is long and a language model large, so the methods with hundreds of passes must be asked for.
ANSWER_METHODS: dict[str, Any] = {
    **{
        name: {}
        for name in ("greedy", "occlusion", "lasso", "vanilla_grad", "grad_x_input", "word_overlap", "random")
    },
    "attention": {"layers": "all"},
}


def worth_running(names: Collection[str]) -> list[str]:
    """Return those of the default methods to run, given the `names` of all that the model can serve.

    `greedy` needs a rival that also finds redundant cues. `quick_int_grad` is one at a fifth of the cost of
    `quick_shap`, which therefore runs only on a model without gradients.
    """
    return [name for name in names if name != "quick_shap" or "quick_int_grad" not in names]


def default_candidates(served: dict[str, Method], unit: str, longest: int) -> dict[str, Method]:
    """Return an audit's candidates, from the default methods that the model can serve.

    For a unit larger than a token, `lasso` and `exact_shap` join them, if they take `longest` units.
    """
    chosen = {name: served[name] for name in worth_running(served)}
    added = methods.resolve(["lasso", "exact_shap"], str(next(iter(served.values())).target))
    return chosen | {
        name: one for name, one in added.items() if unit != "token" and not one.why_too_long(longest)
    }


def within_reach(chosen: dict[str, Method]) -> dict[str, Method]:
    """Return the methods, with LIME's samples limited unless the caller has set them."""
    return {
        name: method.model_copy(update={"max_samples": _LIME_SAMPLES})
        if isinstance(method, Lime) and "max_samples" not in method.model_fields_set
        else method
        for name, method in chosen.items()
    }
