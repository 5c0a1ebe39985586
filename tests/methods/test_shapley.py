"""Partition SHAP's tree against shap's, and the quick methods against exact values."""

from types import SimpleNamespace

import numpy as np
import pytest
import shap
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import TEXTS, assert_close, scores

import tokentilt
from tokentilt import methods
from tokentilt.analysis.agreement import relation
from tokentilt.methods import partition

PIECES = [
    *"().,?!'ts",
    "",
    " ",
    "and",
    "but ",
    "or",
    "ab",
    "cd ",
    " e",
    "é",
    "[",
    "]",
    "[x]",
    "##y",
    "a\n",
    "1",
]


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(PIECES), min_size=2, max_size=40))
def test_the_tree_is_shaps(pieces):
    masker = SimpleNamespace(tokenizer=None, _segments_s=pieces, _update_s_cache=lambda _: None)
    expected, tree = shap.maskers.Text.clustering(masker, ""), partition.Tree(pieces)
    assert np.array_equal(tree.linkage(), expected)
    members = np.eye(2 * len(pieces) - 1, len(pieces))
    for node, children in enumerate(expected[:, :2].astype(int), len(pieces)):
        members[node] = members[children].sum(0)
    assert all((tree[node, :] == row).all() for node, row in enumerate(members))
    credit = np.random.default_rng(0).normal(size=(len(members), 2))
    assert np.allclose(tree.spread(credit), (members / members.sum(1, keepdims=True)).T @ credit)


def test_the_tree_scores_each_token_a_few_times(monkeypatch):
    calls, score = [], shap.maskers._text.merge_score
    monkeypatch.setattr(shap.maskers._text, "merge_score", lambda *pair: calls.append(1) or score(*pair))
    partition.Tree(PIECES * 200)
    assert len(calls) < 3 * len(PIECES) * 200


@pytest.mark.parametrize(
    "change",
    [
        lambda patch: patch.delattr(shap.maskers._text, "merge_score"),
        lambda patch: patch.setattr(shap.PartitionExplainer, "owen", lambda self, game: None),
    ],
)
def test_a_shap_with_other_insides_is_named(bert, monkeypatch, change):
    change(monkeypatch)
    partition._text_rules.cache_clear()
    with pytest.raises(tokentilt.InputError, match="pip install shap=="):
        tokentilt.explain(bert[0], TEXTS[:1], ["partition_shap"], bert[1])


class Planted:
    """An engine whose output has known Shapley values: a weight for each token, and one pair's product."""

    target = SimpleNamespace(value=lambda text, logits, scale: logits[..., 0], magnitude=lambda *_: 1)

    def __init__(self, players):
        self.weights = np.random.default_rng(players).normal(size=players + 2)
        self.weights[[0, -1]] = 0
        self.batches, self.asked = [], set()

    def mask(self, text, keep, filler):
        return keep.astype(int), None

    def logits(self, blocks):
        rows = {(text, row.tobytes()) for text, (keep, _) in enumerate(blocks) for row in keep}
        new = rows - self.asked  # the engine's memory answers the others
        self.asked |= new
        self.batches += [len(new)] if new else []
        return [(keep @ self.weights + keep[:, 1] * keep[:, -2])[:, None] for keep, _ in blocks]


class Words:
    target = 0

    def __init__(self, players):
        self.special = np.array([True, *[False] * players, True])
        self.size = players + 2

    def __len__(self):
        return len(self.special)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("players", [1, 2, 3, 7, 16, 40, 499])
def test_quick_shap_is_exact_up_to_pairwise_effects_in_two_batches(players):
    engine, method = Planted(players), methods.METHODS["quick_shap"]()
    texts, rngs = [Words(players)] * 2, np.random.default_rng(0).spawn(2)
    exact = engine.weights.copy()
    np.add.at(exact, [1, -2], 0.5)
    for found in method.explain_many(engine, texts, rngs):
        # Of an even number of tokens, shap draws masks that hide half without their complements.
        assert np.allclose(found.values, exact, atol=1e-8 if players % 2 or players < 7 else 0.2)
        assert found.values.sum() == pytest.approx(found.output_change)
    assert len(engine.batches) <= 2
    assert sum(engine.batches) / 2 == min(2**players, max(64, 4 * players) + 2) <= method.passes(players + 2)


def test_the_quick_methods_are_the_slow_ones_with_other_defaults(bert):
    chosen = {
        "quick_shap": {},
        "kernel_shap": {"output": "contrast"},
        "quick_int_grad": {},
        "int_grad_x_input": {"steps": 8, "baseline": "mask"},
    }
    rows = tokentilt.explain(bert[0], ["a dull novel ."], chosen, bert[1])
    for quick, slow in (("quick_shap", "kernel_shap"), ("quick_int_grad", "int_grad_x_input")):
        assert_close(scores(rows, quick), scores(rows, slow))
        assert relation(quick, slow) == "related"
