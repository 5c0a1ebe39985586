"""ContextCite and TracLLM, each giving its five highest passages."""

import copy
from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from random import Random
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from citing.plain import MAX_NEW_TOKENS, PROMPT, PlainModel

TOP = 5
_PERMUTATIONS = 5
_WEIGHT_OF_LEAVE_ONE_OUT = 2

Group = tuple[int, ...]  # of passages
Value = Callable[[Sequence[Group]], float]  # the answer's log-probability with only these groups


def context_cite(model: PlainModel, question: str, passages: list[str]) -> list[int]:
    """Run the package `context-cite`, with its 64 ablations, on whole passages."""
    with patch("nltk.download"):  # importing it would fetch a sentence splitter, which is not used here
        from context_cite import ContextCiter
        from context_cite.context_partitioner import BaseContextPartitioner

    class Passages(BaseContextPartitioner):
        num_sources = len(passages)

        def split_context(self) -> None:
            pass

        def get_source(self, index: int) -> str:
            return passages[index]

        def get_context(self, mask: Any = None) -> str:
            return "\n\n".join(passages if mask is None else np.array(passages)[mask])

    context = "\n\n".join(passages)
    citer = ContextCiter(
        model.model,
        copy.copy(model.tokenizer),
        context,
        question,
        generate_kwargs={"max_new_tokens": MAX_NEW_TOKENS, "do_sample": False},
        prompt_template=PROMPT.format(text="{context}", question="{query}"),
        partitioner=Passages(context),
    )
    return list(np.argsort(-citer.get_attributions(verbose=False), kind="stable")[:TOP].tolist())


def trac_llm(model: PlainModel, question: str, passages: list[str]) -> list[int]:
    """Run a plain version of the tree search of Wang et al. (2025), with their package's default settings.

    The package needs flash-attn, and so a GPU. Unlike it, this version scores a repeated subset only once.
    """
    answer = model.tokenizer(model.reply(question, passages), add_special_tokens=False)["input_ids"]

    @cache
    @torch.no_grad()
    def log_probability(kept: Group) -> float:
        ids = model.prompt_ids(question, [passages[one] for one in kept]) + answer[:-1]
        logits = model.model(torch.tensor([ids]), logits_to_keep=len(answer), use_cache=False).logits[0]
        return float(logits.log_softmax(-1)[range(len(answer)), answer].sum())

    def value(groups: Sequence[Group]) -> float:
        return log_probability(tuple(sorted(one for group in groups for one in group)))

    best: dict[int, float] = {}
    for scorer in (_alone, _left_out, _largest_marginal):
        for passage, score in _tree_search(len(passages), value, scorer).items():
            best[passage] = max(score, best.get(passage, score))
    return sorted(best, key=lambda passage: -best[passage])[:TOP]


def _tree_search(
    count: int, value: Value, scorer: Callable[[list[Group], Value], list[float]]
) -> dict[int, float]:
    """Halve the groups, and keep the best five, until each is one passage. Return the scores of those."""
    scores: dict[Group, float] = {tuple(range(count)): 0.0}
    while any(len(group) > 1 for group in scores):
        halves = [
            half for group in scores for half in (group[: len(group) // 2], group[len(group) // 2 :]) if half
        ]
        scored = scorer(halves, value) if len(halves) > TOP else [0.0] * len(halves)
        scores = dict(sorted(zip(halves, scored, strict=True), key=lambda pair: -pair[1])[:TOP])
    return {passage: score for (passage,), score in scores.items()}


def _alone(groups: list[Group], value: Value) -> list[float]:
    return [value([group]) - value([]) for group in groups]


def _left_out(groups: list[Group], value: Value) -> list[float]:
    falls = (value(groups) - value([other for other in groups if other != group]) for group in groups)
    return [_WEIGHT_OF_LEAVE_ONE_OUT * fall for fall in falls]


def _largest_marginal(groups: list[Group], value: Value) -> list[float]:
    """Return the denoised Shapley values: the mean of the largest fifth of five marginal gains."""
    rng = Random(0)
    gains: dict[Group, list[float]] = {group: [] for group in groups}
    for _ in range(_PERMUTATIONS):
        order = rng.sample(groups, len(groups))
        values = [value(order[:end]) for end in range(len(order) + 1)]
        for group, (before, after) in zip(order, pairwise(values), strict=True):
            gains[group].append(after - before)
    return [max(gains[group]) for group in groups]
