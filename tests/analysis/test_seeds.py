"""A claim about a method holds across seeds, or says in how many it shows."""

import numpy as np
import pandas as pd
import pytest
from planted import one, rows_from
from validation.seeds import LENGTH, SEEDS, TEXTS, analysed, study

from tokentilt.store import evidence


def said(result):
    return " ".join(result.verdict.split())


@pytest.mark.parametrize("of_model", [0, 0.5], ids=["an even model", "a model that leans elsewhere"])
def test_a_bias_in_one_seed_is_told_and_is_no_reason_to_avoid_the_method(of_model):
    once = study([1], share=0.6, of_model=of_model)
    row = one(once.scorecard, method="mine")
    assert row["advice"] != "avoid" and row["in_some_seeds"].endswith("in 1 of 3 seeds")
    assert row["in_some_seeds"] in said(once)
    always = one(study(range(SEEDS), of_model=of_model).scorecard, method="mine")
    assert always["advice_code"] == "own_skew" and not always["in_some_seeds"]
    assert always["skew_place"] in always["position_detail"]  # one place is named throughout


def test_the_papers_metric_still_pools_the_seeds():
    pooled = one(study([1], share=0.6).bias, metric="agg", axis="first_token")
    assert pooled["q_value"] < 0.001


def test_a_liking_for_a_word_counts_only_across_seeds_and_beyond_the_models_own():
    rng = np.random.default_rng(0)
    tokens = rng.choice([".", ","], (TEXTS, LENGTH))
    is_comma = tokens == ","

    def judged(biased_seeds, of_model=0):
        truth = rng.random((SEEDS, TEXTS, LENGTH)) + of_model * is_comma
        scores = truth.copy()
        scores[biased_seeds] += is_comma
        rows = rows_from({"mine": scores}, list(tokens), design="artificial")
        reference = rows_from({"": truth}, list(tokens), dataset="data", model="model")
        reference = reference.rename(columns={"score": "value"}).assign(metric=evidence.REFERENCE)
        return one(analysed(rows, reference).scorecard, method="mine")

    assert judged([0, 1, 2])[["advice_code", "lexical_source"]].tolist() == ["word_bias", "method"]
    assert judged([2])[["advice", "in_some_seeds"]].tolist() == ["not judged", "favours “,” in 1 of 3 seeds"]
    exact = judged([], of_model=1)
    assert exact[["advice", "lexical", "lexical_source"]].tolist() == ["not judged", "biased", "model"]
    assert exact["lexical_detail"].endswith("100% by the model's own Shapley values")


@pytest.mark.parametrize(("tied_seeds", "advice"), [([0], "not judged"), ([0, 1, 2], "avoid")])
def test_a_check_counts_only_if_every_seed_fails_it(tied_seeds, advice):
    scores = np.random.default_rng(0).random((SEEDS, TEXTS, LENGTH))
    scores[tied_seeds] = 1
    row = one(analysed(rows_from({"mine": scores})).scorecard, method="mine")
    assert row["advice"] == advice
    assert row["in_some_seeds"] == ("" if advice == "avoid" else "fails the ties check in 1 of 3 seeds")


@pytest.mark.parametrize(
    ("gains", "code"),
    [([1, 1, -0.5], "some_seeds"), ([0.5, 0.5, 0.5], "behind"), ([1, 1, 0.5], "above_floor")],
)
def test_a_method_is_behind_only_if_it_is_so_in_every_seed(gains, code):
    rng = np.random.default_rng(0)
    of_methods = {"best": [1, 1, 1], "mine": gains}
    rows = rows_from({name: rng.random((SEEDS, TEXTS, LENGTH)) for name in of_methods})
    tests = pd.concat(
        pd.DataFrame(
            {"dataset": "data", "model": "model", "seed": seed, "method": name, "instance": range(TEXTS)}
        ).assign(metric="comprehensiveness", value=gain + rng.normal(0, 0.1, TEXTS), chance=0)
        for name, by_seed in of_methods.items()
        for seed, gain in enumerate(by_seed)
    )
    result = analysed(rows, tests)
    row = one(result.scorecard, method="mine")
    assert row["advice_code"] == code and list(result.recommended) == ["best"]
    assert row["in_some_seeds"] == ("" if code == "behind" else "ranks less faithfully in 1 of 3 seeds")


def test_the_orders_of_a_triple_count_once_and_questions_on_one_context_each_count():
    scores = {"mine": np.random.default_rng(0).random((1, 72, 6))}
    triples = analysed(rows_from(scores, group=np.arange(72) // 6))
    assert "12 independent texts" in said(triples) and "72 texts" not in said(triples)
    context = [list("abcdef")] * 72
    questions = rows_from(scores, context, surface="a", prompt_digest=[f"q{n % 20}" for n in range(72)])
    assert one(analysed(questions).scorecard, method="mine")["independent_n"] == 20
