"""The evidence under an explanation, against the model's own call; and colours that follow the effect."""

import re

import numpy as np
import pandas as pd
import pytest
import running
import torch
from scipy.special import expit

import tokentilt

WEIGHTS = {"wonderful": 4, "fine": 1, "thin": -2, "good": 9, "<b>": 3}
CLASSES = ["bad", "nice"]


def predict(texts):
    return expit([[sum(WEIGHTS.get(word, 0) for word in text.replace(".", " ").split())] for text in texts])


def told(text, methods=("greedy",), model=predict, **options):
    options = {"classes": CLASSES, "evidence": True} | options
    return " ".join(str(tokentilt.show(tokentilt.explain(model, [text], methods, **options))).split())


@pytest.mark.parametrize("method", ["greedy", "occlusion", "lime"])
def test_the_fewest_top_words_that_change_the_prediction_are_named(method):
    assert f"Without “wonderful” it says bad ({expit(1):.1%})." in told(
        "thin but wonderful and fine", [method]
    )


def test_where_no_few_words_change_the_prediction_that_is_said():
    said = told("good " * 7)
    assert "Removing its top 5 words does not change the prediction" in said
    assert "it still says nice (>99.9%)." in said


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("thin wonderful so wonderful", "every “wonderful”"),
        ("thin thin wonderful fine fine", "“wonderful”"),
        ("thin fine fine fine", "the"),
    ],
)
def test_a_repeated_word_is_told_apart_from_its_copies(text, names):
    assert f"Without {names}" in told(text)


def test_only_words_that_speak_for_the_class_are_removed():
    assert "top word does not change the prediction: without “thin” it" in told("it is a thin film to see")


def test_where_nothing_speaks_for_the_class_nothing_is_removed():
    assert "No word has a score above 0, so none was removed." in told("fine and wonderful", target="bad")


def test_another_class_than_the_predicted_one_gets_its_own_figures():
    said = told("thin but wonderful", target="bad")
    assert f"without “thin” it still says nice ({expit(4):.1%}), and bad goes from 11.9% to 1.8%." in said


def test_sentences_go_by_their_numbers():
    said = told("It is thin. It is wonderful. It is long. It is wonderful.", unit="sentence")
    assert "Without sentences 2 and 4 it says bad (88.1%)." in said


def test_a_score_says_how_far_it_falls():
    def count(texts):
        return [10.0 * text.count("good") + 1 for text in texts]

    assert "Without “good” the output goes from 11.00 to 1.00." in told(
        "a good soup", model=count, classes=None, score=True
    )


def test_a_token_is_removed_with_its_word_and_the_figure_is_the_models_own(bert):
    model, tokenizer = bert
    rows = tokentilt.explain(
        model, ["the soups were unlovely today"], ["grad_x_input"], tokenizer, evidence=True
    )
    words = rows[~rows["special"]].groupby("word").agg(text=("word_text", "first"), gone=("removed", set))
    assert words["gone"].map(len).max() == 1 and len(words) < (~rows["special"]).sum()
    shortened = " ".join(words.loc[words["gone"] == {False}, "text"])
    with torch.no_grad():
        own = model(**tokenizer(shortened, return_tensors="pt")).logits.softmax(-1)[0]
    assert rows["probability_without"].iloc[0] == pytest.approx(own[rows["target"].iloc[0]].item(), abs=1e-5)
    assert str(tokentilt.show(rows)).count("“" + words.loc[words["gone"] == {True}, "text"].iloc[0] + "”")


def test_python_adds_the_evidence_unasked_only_for_greedy():
    columns = [set(tokentilt.explain(predict, ["fine soup"], [name])) for name in ("occlusion", "greedy")]
    assert columns[1] - columns[0] == {
        "removed",
        "probability_without",
        "predicted_without",
        "predicted_probability_without",
    }


def test_the_command_explains_by_greedy_and_every_output_has_the_evidence(tmp_path):
    (tmp_path / "model.py").write_text(
        "def predict(texts):\n    return [[0.9 if 'soup' in text else 0.2] for text in texts]\n"
    )
    (tmp_path / "texts.txt").write_text("a hot soup\na cold tea\n")
    command = ["explain", "model.py:predict", "--classes", "drink,<b>food"]
    printed = running.tokentilt(*command, "a hot soup", "--by-word", "sum", cwd=tmp_path).stdout
    assert "greedy" in printed and "Without “soup” it says drink (80.0%)." in printed
    running.tokentilt(*command, "texts.txt", "--methods", "occlusion", "--out", "page.html", cwd=tmp_path)
    page = (tmp_path / "page.html").read_text()
    assert "Without <bdi>“soup”</bdi> it says drink (80.0%)." in page and "<b>food" not in page
    running.tokentilt(*command, "texts.txt", "--out", "rows.csv", cwd=tmp_path)
    assert pd.read_csv(tmp_path / "rows.csv").query("removed")["token"].tolist()[:1] == ["soup"]


def strongest_colour(text, method, **options):
    page = tokentilt.show(tokentilt.explain(predict, [text], [method], **options)).html
    return max(map(float, re.findall(r"rgba\(var\(--\w+\),([\d.]+)\)", page)))


def test_colour_follows_the_size_of_the_effect():
    assert strongest_colour("good good soup", "occlusion") == 0  # each moves the probability by 0.0001
    assert strongest_colour("fine soup", "occlusion") == 1
    expected = (expit(5) - expit(1)) / 0.1, (expit(8) - expit(4)) / 0.1
    assert strongest_colour("wonderful fine", "occlusion") == min(expected[0], 1)
    assert strongest_colour("wonderful wonderful", "occlusion") == np.round(expected[1], 2)
    assert strongest_colour("good good soup", "greedy") == 1  # its logit does not saturate


def test_a_method_without_a_scale_is_as_strong_as_its_removal():
    assert strongest_colour("good " * 9, "random", evidence=True) == 0
    assert strongest_colour("good " * 9, "random") > 0.99
