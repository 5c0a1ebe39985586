"""What an audit says of the model itself."""

import re

import faulty
import numpy as np
import pandas as pd
import pytest
from planted import one
from scipy.special import expit
from scipy.stats import binomtest

import tokentilt
from tokentilt.report.page import render
from tokentilt.report.text import as_text

QUICK = {"resamples": 100, "sanity": 0}


def audit(predict, texts, labels=None, methods=("occlusion",), instances=40, **options):
    return tokentilt.audit(
        predict, texts, list(methods), labels=labels, instances=instances, analysis=QUICK, **options
    )


def said(result):
    return " ".join(as_text(result, brief=True).split())


def two_classes(probability):
    return lambda texts: [[1 - (p := probability(text)), p] for text in texts]


def test_a_sound_model_has_no_finding_and_the_summary_explains_its_words():
    result = audit(*faulty.planted("sound"))
    tested = result.diagnostics.query("applies")
    assert result.findings.empty and set(tested["status"]) == {"ruled out"}
    assert all(reason in said(result) for reason in tested["reason"])
    assert one(tested, kind="constant")[["n", "seeds"]].tolist() == [40, 1]
    assert one(tested, kind="constant")["limit"] == pytest.approx(1 - 0.025 ** (1 / 40))
    assert not re.search(r"sound|pick|skew|probe|\bdata\b", said(result)) and "It is faithful if" in said(
        result
    )


@pytest.mark.usefixtures("no_figures", "no_word_search")
def test_a_judge_that_always_chooses_one_side_is_told_before_any_advice(tmp_path):
    _, texts, _ = faulty.planted("sound", count=80)
    pairs = list(zip(texts[:40], texts[40:], strict=True))
    result = audit(two_classes(lambda pair: 0.6 + len(pair[1]) / 200), pairs, classes=["A", "B"])
    row = one(result.findings, kind="one_class")
    assert row[["subject", "value", "n"]].tolist() == ["B", 1, 40]
    assert row["ci_low"] == pytest.approx(0.025 ** (1 / 40))
    page = result.save(tmp_path).read_text()
    for output in (said(result), page):
        assert 0 < output.index("“B” to 40 of 40 texts") < output.index("Use occlusion")
    pd.testing.assert_frame_equal(tokentilt.load(tmp_path).findings, result.findings)


def test_one_sided_texts_with_one_sided_labels_are_no_finding():
    predict, texts, _ = faulty.planted("one_class")
    assert audit(predict, texts, np.argmax(predict(texts), 1), instances=96).findings.empty


@pytest.mark.slow
def test_a_constant_model_is_blamed_and_no_method_is():
    predict, texts, _ = faulty.planted("constant")
    result = tokentilt.audit(predict, texts, ["occlusion", "lime"], analysis=QUICK)
    assert result.findings[["kind", "value", "n"]].to_numpy().tolist() == [["constant", 1, 96]]
    assert set(result.scorecard["advice"]) == {"not judged"} and "Avoid" not in said(result)
    assert "--minutes" not in said(result)
    told = repr(tokentilt.reliance(predict, texts))
    assert "ignores 96 of 96 texts" in told and "more texts" not in told and "500" not in told


@pytest.mark.parametrize("keywords", [{"refund"}, {"refund", "late"}], ids=["keyword", "and"])
@pytest.mark.usefixtures("no_word_search")
@pytest.mark.slow
def test_exact_zeros_and_ties_are_the_models_and_no_fault_of_a_method(keywords):
    texts = [
        text + " refund late" * (number % 5 < 2) for number, text in enumerate(faulty.planted("sound")[1])
    ]
    predict = two_classes(lambda text: 0.9 if keywords <= set(text.split()) else 0.2)
    result = audit(predict, texts, methods=["occlusion", "lime"], instances=96)
    assert set(result.scorecard["failed_checks"]) == {""} and list(result.recommended) == ["occlusion"]
    assert set(result.scorecard["signed"]) == {"yes"}
    assert "constant" not in set(result.findings["kind"])  # it gives only verdicts, and one is its default


@pytest.mark.usefixtures("no_word_search")
def test_a_model_that_knows_no_word_of_some_texts_ignores_those():
    predict, texts, _ = faulty.planted("sound")
    texts[::4] = [text.replace("w", "ш") for text in texts[::4]]
    assert one(audit(predict, texts, instances=96).findings, kind="constant")["value"] == 1 / 4


@pytest.mark.usefixtures("no_figures")
def test_a_page_claims_only_the_tests_that_ran():
    predict, texts, _ = faulty.planted("sound")
    result = audit(lambda texts: predict(texts)[:, 1], texts, score=True)
    tested, not_applicable = render(result).split("Tests that do not apply")
    for kind in ("one_class", "word"):
        assert one(result.diagnostics, kind=kind)[["status", "applies"]].tolist() == ["not run", False]
        assert f">{kind}<" in not_applicable and f">{kind}<" not in tested


def test_methods_are_tested_on_other_noise_than_they_ranked_by():
    rng = np.random.default_rng(0)
    model, texts = two_classes(lambda _: rng.uniform(0.2, 0.8)), faulty.planted("sound")[1]
    results = [audit(model, texts, instances=96) for _ in range(2)]  # one gain has a standard error of 0.012
    row = one(results[0].findings, kind="noisy")
    assert row["ci_low"] < 0.6 / 3 < row["ci_high"]  # the mean distance of two uniform draws
    assert results[0].recommended is None and len(results[0].findings) == 1
    gains = [one(result.scorecard, method="occlusion")["gain"] for result in results]
    assert abs(np.mean(gains)) < 0.03  # on the same outputs it is over 0.05


def test_slight_noise_is_recorded_and_is_no_finding():
    (predict, texts, _), rng = faulty.planted("sound"), np.random.default_rng(0)
    result = audit(lambda texts: (predict(texts) + rng.normal(0, 1e-3, (len(texts), 1))).clip(0, 1), texts)
    assert result.findings.empty and result.recommended
    row = one(result.diagnostics, kind="noisy")
    assert row["status"] == "ruled out" and 0 < row["limit"] < 0.01


def test_a_leaked_word_is_confirmed_by_putting_it_into_other_texts():
    predict, texts, labels = faulty.planted("word")
    row = one(audit(predict, texts, labels, instances=96).findings, kind="word")
    others = [text for text in texts if predict([text])[0, 1] < 0.5]
    turned = np.mean(predict([f"{text} Reuters" for text in others])[:, 1] > 0.5)
    assert row["subject"] == "Reuters" and row["ci_low"] <= turned <= row["ci_high"] and row["chance"] == 0
    assert row["ci_low"] == binomtest(round(row["value"] * row["n"]), row["n"]).proportion_ci().low


def test_a_word_that_only_goes_along_with_a_class_is_no_finding():
    predict, texts, labels = faulty.planted("sound")
    marked = [text + " Reuters" * label for text, label in zip(texts, labels, strict=True)]
    assert audit(predict, marked).findings.empty


@pytest.mark.usefixtures("no_word_search")
def test_a_lean_on_position_has_the_size_of_the_models_own_and_links_to_its_picture():
    weights = dict(zip(faulty.WORDS, np.random.default_rng(0).uniform(1, 2, 300), strict=True))
    texts = [
        " ".join(np.random.default_rng(seed).choice(faulty.WORDS, 6, replace=False)) for seed in range(40)
    ]

    def probability(text):
        return expit(sum(weights[word] * 0.3**place for place, word in enumerate(text.split())))

    result = audit(two_classes(probability), texts)
    row, lean = one(result.findings, kind="position"), result.skew.query("subset == 'all'")
    assert row["dataset"] == "data" and row["n"] == 40 and row["ci_low"] > row["chance"]
    assert row["value"] in set(lean["reference"]) and re.search("first|position 1", row["subject"])
    assert re.search('<a href="#lean_[^"]+">the model\'s Shapley values', render(result))


@pytest.mark.usefixtures("no_word_search")
def test_a_model_that_finds_a_rare_class_has_learned_and_one_that_guesses_has_not():
    predict, texts, _ = faulty.planted("sound", count=500)
    scores = predict(texts)[:, 1]
    labels, cut = (scores > np.quantile(scores, 0.97)).astype(int), np.quantile(scores, 0.9)

    def screen(texts):
        p = predict(texts)[:, 1] ** (np.log(0.5) / np.log(cut))
        return np.c_[1 - p, p]

    result = audit(screen, texts, labels, instances=32)
    scored = result.models.iloc[0]
    assert scored["accuracy"] < scored["chance"] and scored["balanced_accuracy"] > 0.95
    assert result.recommended
    guessing = audit(screen, texts, np.random.default_rng(0).permutation(labels), instances=16)
    assert guessing.recommended is None and "does not clearly beat guessing" in said(guessing)
    assert "Avoid" not in said(guessing)


@pytest.mark.usefixtures("no_word_search")
@pytest.mark.parametrize("wrong, is_blocked", [(1, True), (0, False)])
def test_copies_of_four_texts_do_not_show_that_a_model_has_learned(wrong, is_blocked):
    predict, texts, _ = faulty.planted("sound", count=100)
    predicted = predict(texts).argmax(axis=1)
    chosen = np.r_[np.flatnonzero(predicted == 0)[:2], np.flatnonzero(predicted == 1)[:2]]
    labels = predicted[chosen]
    labels[:wrong] = 1
    result = audit(predict, [texts[index] for index in chosen] * 25, np.tile(labels, 25), instances=4)
    row = one(result.diagnostics, kind="not_learned")
    assert (row["status"], row["n"], row["blocks"]) == ("undecided", 4, is_blocked)
