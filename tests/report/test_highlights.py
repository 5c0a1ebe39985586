"""`show` and `tokentilt explain`."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from running import ROOT
from typer.testing import CliRunner

import tokentilt
from tokentilt import InputError
from tokentilt.cli import app
from tokentilt.methods import METHODS
from tokentilt.report import glossary
from tokentilt.report.shown import pieces
from tokentilt.report.templating import number, percent
from tokentilt.report.terminal import inert

SCORES = ROOT / "tests/stored/version-1-study/scores.parquet"


def text_rows(scores, surfaces=("Dull", " but", " fun"), **columns):
    frames = [
        pd.DataFrame({"method": method, "score": values, "token": surfaces, "surface": surfaces})
        for method, values in scores.items()
    ]
    return pd.concat(frames).rename_axis("position").reset_index().assign(instance=0, **columns)


def colours(page):
    found = re.findall(r'rgba\(var\(--(\w+)\),([\d.]+)\)">([^<]*)<', page)
    return [(html.unescape(text), colour, float(strength)) for colour, strength, text in found]


def words(page):
    return " ".join(html.unescape(re.sub(r"<style>.*?</style>|<[^>]+>", "", page, flags=re.DOTALL)).split())


def test_colour_follows_sign_and_size_and_an_unsigned_method_has_its_own():
    shown = tokentilt.show(text_rows({"occlusion": [-0.2, 0.1, 0.4], "vanilla_grad": [3, 0, 6]}))
    assert colours(shown.html) == [
        *(("Dull", "against", 0.5), ("but", "for", 0.25), ("fun", "for", 1)),
        *(("Dull", "unsigned", 0.5), ("but", "unsigned", 0), ("fun", "unsigned", 1)),
    ]
    for output in (words(shown.html), words(shown._repr_html_()), " ".join(repr(shown).split())):
        assert "Orange supports the explained class" in output and "Purple is unsigned" in output
    assert "for: “fun” +0.40, “but” +0.10; against: “Dull” -0.20" in repr(shown)


def test_a_signed_method_stays_signed_on_a_text_without_a_negative_score():
    shown = tokentilt.show(text_rows({"occlusion": [1, 2, 3]}))
    assert {colour for _, colour, _ in colours(shown.html)} == {"for"} and "Purple" not in shown.html


def test_every_method_is_described_and_its_sign_is_what_its_scores_show():
    assert all(glossary.about_method(name) for name in METHODS)
    for method, scores in pd.read_parquet(SCORES).groupby("method")["score"]:
        assert glossary.is_signed(method, METHODS[method]().options()) == (scores < 0).any(), method


def test_the_prediction_the_label_and_another_explained_class_are_named():
    classes = {"predicted": 1, "predicted_name": "good", "label": 0, "class_name": "bad", "algorithm": "own"}
    rows = pd.concat(
        text_rows({method: [1, -1, 2]}, target=target, target_name=name, probability=probability, **classes)
        for method, target, name, probability in (("a", 0, "bad", 0.25), ("b", 1, "good", 0.75))
    )
    page = words(tokentilt.show(rows).html)
    assert "predicted good (probability 75.0%) · label bad wrong prediction" in page
    assert "a explains bad (probability 25.0%)" in page
    assert "predicted good (probability 75.0%), label bad" in repr(tokentilt.show(rows))


def test_a_regression_s_output_is_not_called_a_probability():
    rows = text_rows({"m": [1, -1, 2]}, target=0, predicted=0, predicted_name="score", probability=0.3)
    rows.attrs["tokentilt"] = {"methods": {"m": {"settings": {"head": "identity"}}}}
    assert "predicted score (output 0.30)" in repr(tokentilt.show(rows))


def test_fixed_tokens_take_no_colour_and_do_not_set_the_scale():
    rows = text_rows({"lime": [90, -1, 2]}, ["Review:", "so", " good"], special=[True, False, False])
    assert colours(tokentilt.show(rows).html) == [("so", "against", 0.5), ("good", "for", 1)]


def test_version_1_rows_of_pairs_and_words_are_shown():
    rows = pd.read_parquet(SCORES).query("method == 'lime'")
    for shown in (tokentilt.show(rows), tokentilt.show(tokentilt.by_word(rows))):
        assert "predicted positive lime a cat naps. | the cat runs." in words(shown.html)


def test_markup_and_terminal_commands_stay_text(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.delenv("NO_COLOR", raising=False)
    surfaces = ["<script>", " \x1b]0;title\x07", " [red]x[/red] :smile:"]
    shown = tokentilt.show(text_rows({"<i>\x1b[2J": [1, -1, 2]}, surfaces, predicted="<u>\x9b"))
    assert not re.search("<script|<i>|<u>", shown.html + shown._repr_html_())
    plain, codes = re.subn(r"\x1b\[[\d;]*m", "", repr(shown))
    assert codes and plain.replace("\n", "").isprintable()
    assert r"<script> \x1b]0;title\x07 [red]x[/red] :smile:" in plain


def test_a_method_s_name_cannot_command_the_terminal_through_the_verdict():
    verdict = tokentilt.analyse(text_rows({"\x1b[2J": [1, -1, 2]}), resamples=100).verdict
    assert "\x1b" not in verdict and r"\x1b[2J" in verdict


def test_a_notebook_shows_twenty_texts_and_a_page_all(tmp_path):
    shown = tokentilt.show(pd.concat(text_rows({"m": [1, 2, np.nan]}).assign(instance=n) for n in range(23)))
    assert "Not shown: 3 more texts" in shown._repr_html_() and "Not shown: 3 more texts" in repr(shown)
    assert len(colours(shown.save(tmp_path / "page.html").read_text())) == 2 * 23


def test_rows_that_would_be_muddled_are_refused():
    with pytest.raises(InputError, match="two scores for one token"):
        tokentilt.show(pd.concat([text_rows({"m": [1, 2, 3]})] * 2))


@given(st.lists(st.tuples(st.sampled_from(["", "a", " b", "好"]), st.floats(-9, 9)), min_size=1), st.text())
def test_pieces_spell_the_text_and_no_text_keeps_a_control_character(tokens, text):
    found = pieces(*zip(*tokens, strict=True))
    assert "".join(piece.space + piece.text for piece in found) == "".join(token for token, _ in tokens)
    assert max(abs(piece.score) for piece in found) == max(abs(score) for _, score in tokens)
    assert all(0 <= piece.strength <= 1 for piece in found)
    assert not re.search(r"[\x00-\x1f\x7f-\x9f]", inert(text))


@given(st.floats(1e-12, 1e6))
def test_a_number_keeps_two_digits_and_a_probability_is_not_rounded_to_certainty(value):
    assert float(number(value)) == pytest.approx(value, rel=0.05)
    assert percent(1 - min(value, 0.5)) != "100.0%"


def explain(*arguments):
    return CliRunner().invoke(app, ["explain", *map(str, arguments)], catch_exceptions=False).stdout


def test_the_command_shows_one_text_by_greedy_with_the_plain_model_s_probability(bert_folder):
    from transformers import pipeline

    (plain,) = pipeline("text-classification", str(bert_folder), device="cpu")("a dull novel")
    output = explain(bert_folder, "a dull novel", "--label", "negative")
    assert f"predicted {plain['label']} (probability {plain['score']:.1%}), label negative" in output
    assert "  greedy\n    a dull novel\n" in output


def test_a_file_of_texts_is_written_in_each_format(bert_folder, tmp_path):
    table = tmp_path / "reviews.csv"
    table.write_text("text,mood\na dull novel,negative\nlovely soup,positive\n")
    expected = tokentilt.explain(bert_folder, ["a dull novel", "lovely soup"], ["greedy"])["score"]
    for name in ("s.parquet", "s.parquet", "s.csv", "s.html"):  # an earlier export may be replaced
        explain(bert_folder, table, "--label", "mood", "--out", tmp_path / name)
    np.testing.assert_allclose(pd.read_parquet(tmp_path / "s.parquet")["score"], expected, atol=1e-6)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "s.csv")["score"], expected, atol=1e-6)
    assert "label positive" in words((tmp_path / "s.html").read_text())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["reviews.csv", "--out", "reviews.csv"], "did not write it"),
        (["good", "--out", "scores.xlsx"], "ends in .parquet, .csv or .html"),
        (["good", "--out", "reviews.csv/a.csv"], "is a file, not a folder"),
        (["reveiws.csv"], "There is no file reveiws.csv"),
        (["good", "--like", "."], "finished study, audit or analysis"),
    ],
)
def test_a_mistake_is_refused_before_the_model_is_looked_for(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "reviews.csv").write_text("text\ngood\n")
    with pytest.raises(InputError, match=re.escape(message)):
        explain("./no-model", *arguments)
    assert (tmp_path / "reviews.csv").read_text() == "text\ngood\n"
