"""Methods, checks and kinds of dataset, in words that need neither paper."""

from collections.abc import Mapping
from typing import Any

from tokentilt.analysis.gains import DECISIVE
from tokentilt.core.units import worded
from tokentilt.methods import METHODS
from tokentilt.methods.base import OfTokens

GAIN_INTERVAL = f"{1 - DECISIVE:.0%} interval"

_METHODS = {
    "partition_shap": "hides nested groups of tokens, and shares the output out among them",
    "lime": "hides random sets of tokens, and fits a line to the outputs",
    "vanilla_grad": "the size of the gradient at each token",
    "grad_x_input": "the gradient at each token, times its embedding",
    "int_grad": "the size of the gradients, averaged on the way from a blank text",
    "int_grad_x_input": "Integrated Gradients, which adds up gradients on the way from a blank text",
    "deeplift": "passes the difference from a blank text back through the layers",
    "grad_shap": "averages gradients on the way from random blank texts",
    "deep_shap": "DeepLIFT, averaged over random blank texts",
    "occlusion": "hides one token at a time, and measures the fall in output",
    "attention": "the attention that the model pays to each token",
    "attention_rollout": "attention, multiplied through all layers",
    "attention_flow": "the most attention that can flow from each token to the output",
    "kernel_shap": "estimates each token's fair share of the output by regression",
    "smooth_grad": "the size of the gradient, averaged over added noise",
    "quick_shap": "estimates each token's share of the output from a few masks",
    "quick_int_grad": "adds up a few gradients on the way from a masked text",
    "exact_shap": "each token's fair share of the output, from all subsets",
    "lasso": "hides random halves of the tokens, and fits a sparse line to the outputs",
    "greedy": "searches for the tokens that are sufficient and necessary for the prediction",
    "word_overlap": "the words that each token has in common with the answer; it asks no model",
    "random": "random scores, as a yardstick",
}
_NORMS = {"vanilla_grad", "int_grad", "smooth_grad"}  # unless their `reduce` is sum
_UNSIGNED = {"attention", "attention_rollout", "attention_flow", "word_overlap", "random"}

CHECKS = {
    "non_finite": "Are all scores finite numbers?",
    "numerical_noise": "Are the scores more than rounding error?",
    "completeness": "Do the scores add up to the change in output, as the method promises?",
    "ties": "Does one token score highest?",
    "stability": "Does a second run rank the tokens alike?",
    "learned": "Does the model beat guessing the commonest class?",
    "trained_head": "Was the model's last layer trained?",
    "class_sensitivity": "Do the scores change with the explained class?",
    "weight_sensitivity": "Do the scores change when the model's weights are randomised?",
}
DESIGNS = {
    "natural": "Texts as they are. They test whether a method finds the tokens that the model relies on.",
    "artificial": "Made-up strings with random labels. There is nothing to learn, so they test bias alone: "
    "no place or word deserves to be favoured.",
    "cue": "Made-up strings in which one planted token decides the label. They test whether a method finds "
    "that token wherever it stands.",
    "triples": "Sets of three sentences (triples), each in all six orders. They test whether a method finds "
    "the sentence that decides the label, or favours a place.",
    "shuffled_words": "Each text's tokens in random order. Place then says nothing about a token, so "
    "they test whether a method favours a place.",
    "shuffled_sentences": "The sentences of each text in random order. Place then says nothing about a "
    "sentence, so they test whether a method favours a place.",
    "shuffled_in_turns": "The conversations, with the parts of each message in random order. The turns keep "
    "their order, so these cannot tell whether a method favours a place.",
}
DESIGNS["shuffled_units"] = DESIGNS["shuffled_words"]
_OF_TOKENS = {name for name, kind in METHODS.items() if issubclass(kind, OfTokens)}


def about_method(algorithm: str, unit: str = "token") -> str:
    """What a method does, or nothing for one that is not ours."""
    if unit != "token" and algorithm in _OF_TOKENS:
        return f"{_METHODS[algorithm]}, pooled over each {unit}"
    return worded(_METHODS.get(algorithm, ""), unit)


def is_signed(algorithm: str, settings: Mapping[str, Any]) -> bool | None:
    """Whether scores tell for from against. None for a method that is not ours."""
    if algorithm not in _METHODS:
        return None
    if "reduce" in settings:
        return bool(settings["reduce"] == "sum")
    return algorithm not in _NORMS | _UNSIGNED
