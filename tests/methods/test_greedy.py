"""The method `greedy`, on models whose true explanation is known."""

import numpy as np
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import tokentilt
from tokentilt.methods import top_sets

WORDS = [f"w{number}" for number in range(400)]
WEIGHTS = dict(zip(WORDS, np.random.default_rng(0).normal(size=len(WORDS)), strict=True))
CUES = ["zinc", "iron", "tin", "lead"]
FORMULAS = {  # the number of cues, and how strongly those that are present speak for the class
    "redundant": (3, any),
    "joint": (3, all),
    "negation": (2, lambda present: present[0] * (2 * present[1] - 1)),
    "two of four": (4, lambda present: sum(present) >= 2),
}


def model_of(logit, only_verdicts=False):
    def predict(texts):
        logits = np.array([logit(text.split()) for text in texts], dtype=float)
        return (logits[:, None] > 0).astype(float) if only_verdicts else expit(logits)[:, None]

    return predict


def texts_with(cues, length=14, count=12):
    rng = np.random.default_rng(1)
    return [" ".join(rng.permutation([*cues, *rng.choice(WORDS, length, False)])) for _ in range(count)]


def background(words):
    return sum(WEIGHTS.get(word, 0) for word in words)


def precision(model, texts, cues, **options):
    rows = tokentilt.explain(model, texts, ["greedy"], target="1", evidence=False, **options)
    top = rows.sample(frac=1, random_state=0).sort_values("score").groupby("instance").tail(len(cues))
    return top["token"].isin(cues).mean()


@given(st.integers(0, 10_000), st.integers(1, 60))
def test_where_effects_add_up_each_unit_gets_its_own_within_the_stated_passes(seed, count):
    weights, asked = np.random.default_rng(seed).normal(size=count), set()

    def game(masks):
        asked.update(mask.tobytes() for mask in masks)
        return top_sets.Outputs(masks @ weights, expit(masks @ weights))

    scores = top_sets.search(game, count, 0, 1e-9, np.random.default_rng(0))
    np.testing.assert_allclose(scores, weights, atol=1e-7)
    assert len(asked) <= top_sets.passes(count) + 2


@pytest.mark.parametrize("only_verdicts", [False, True])
@pytest.mark.parametrize("kind", FORMULAS)
def test_the_deciding_words_come_first(kind, only_verdicts):
    count, formula = FORMULAS[kind]
    cues = CUES[:count]
    model = model_of(
        lambda words: 5 * formula([cue in words for cue in cues]) - 2.5 + background(words) / 8, only_verdicts
    )
    assert precision(model, texts_with(cues), cues) >= 0.9


@pytest.mark.parametrize("only_verdicts", [False, True])
@pytest.mark.parametrize("cues", [[], CUES[:1], CUES[:2]], ids=len)
def test_words_that_the_model_never_reads_get_exactly_zero(cues, only_verdicts):
    model = model_of(lambda words: 0.5 * any(cue in words for cue in CUES) - 0.2, only_verdicts)
    rows = tokentilt.explain(model, texts_with(cues, count=3), ["greedy"], evidence=False)
    assert ((rows["score"] != 0) == rows["token"].isin(cues)).all()
    if len(cues) == 1 and not only_verdicts:
        np.testing.assert_allclose(rows["score"].max(), 0.5, atol=1e-5)


def test_texts_that_the_model_ignores_fail_no_method(no_word_search):
    model = model_of(lambda words: 3 * ("zinc" in words) - 1)
    texts = texts_with(["zinc"], count=3) + texts_with([], count=9)
    result = tokentilt.audit(model, texts, ["greedy", "lime"], instances=12, analysis={"resamples": 100})
    assert result.checks.query("check == 'numerical_noise'")["passed"].all()


def test_joint_cues_that_silence_the_other_words_come_first():
    def logit(words):
        return 9 if {*CUES[:3]} <= {*words} else 1.5 * np.tanh(background(words) * 2) * 3

    assert precision(model_of(logit), texts_with(CUES[:3]), CUES[:3]) == 1


def test_noise_as_large_as_a_cue_is_averaged_out():
    rng = np.random.default_rng(0)
    model = model_of(lambda words: 3 * ("zinc" in words) + 3 * rng.normal())
    assert precision(model, texts_with(["zinc"]), ["zinc"]) == 1
    assert tokentilt.explain(model, texts_with(["zinc"]), ["occlusion"], target="1").pipe(top_is_cue) < 0.6


def top_is_cue(rows):
    return rows.loc[rows.groupby("instance")["score"].idxmax(), "token"].isin(CUES).mean()


def test_a_long_text_costs_passes_in_proportion_to_its_length():
    asked = []
    model = model_of(
        lambda words: asked.append(1) or 6 * ("zinc" in words or "iron" in words) + background(words) / 20
    )
    assert precision(model, texts_with(CUES[:2], length=300, count=1), CUES[:2]) == 1
    assert len(asked) < 4 * 300


def test_redundant_sentences_are_all_found():
    sentences = [f"This is about {word} again." for word in [*WORDS[:5], "zinc", *WORDS[5:8], "iron"]]
    model = model_of(lambda words: 8 * ("zinc" in words or "iron" in words) - 2 + background(words) / 10)
    rows = tokentilt.explain(model, [" ".join(sentences)], ["greedy"], unit="sentence")
    assert set(rows.nlargest(2, "score")["position"]) == {5, 9}


@pytest.mark.parametrize("only_verdicts", [False, True])
def test_ties_favour_no_position(only_verdicts):
    model = model_of(lambda words: 4 * ("zinc" in words) - 2, only_verdicts)
    texts = [f"zinc {one} zinc {other} zinc" for one, other in zip(WORDS[:150], WORDS[150:], strict=False)]
    rows = tokentilt.explain(model, texts, ["greedy"], evidence=False)
    tops = rows[rows["score"] == rows.groupby("instance")["score"].transform("max")]
    shares = tops["position"].value_counts(normalize=True)
    assert set(shares.index) == {0, 2, 4} and shares.between(0.23, 0.44).all()


def test_the_texts_of_a_call_share_their_steps():
    calls = []

    def predict(texts):
        calls.append(len(texts))
        return model_of(background)(texts)

    tokentilt.explain(predict, texts_with([], count=1), ["greedy"], evidence=False)
    for_one = len(calls)
    calls.clear()
    tokentilt.explain(predict, texts_with([], count=20), ["greedy"], evidence=False, batch_tokens=10**6)
    assert len(calls) < 2 * for_one


def test_the_other_class_turns_the_signs_and_boundary_tokens_get_nothing(bert):
    rows = tokentilt.explain(
        bert[0], tiny.TEXTS[1:2], {name: {"method": "greedy", "target": name} for name in "01"}, bert[1]
    )
    first, second = (own["score"].to_numpy() for _, own in rows.groupby("method"))
    assert not rows.loc[rows["special"], "score"].any() and first @ second < 0
