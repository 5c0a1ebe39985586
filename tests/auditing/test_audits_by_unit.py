"""Audits, studies and reports by sentence, on models whose true explanation is known."""

import json
import re
from itertools import permutations

import additive
import documents
import numpy as np
import pandas as pd
import pytest
import running
import tiny
from planted import one, rows_from
from typer.testing import CliRunner

import tokentilt
from tokentilt.backends.network.classifier import Classifier
from tokentilt.cli import app
from tokentilt.config.study import Analysis
from tokentilt.core.documents import Document
from tokentilt.datasets.shuffle import shuffle
from tokentilt.engine.core import Engine
from tokentilt.methods.best import best_ranking
from tokentilt.run import explaining
from tokentilt.study.plan import Plan

QUICK = {"resamples": 200}


class First(tokentilt.Method):
    def explain(self, engine, text, rng):
        return rng.random(len(text)) + (np.arange(len(text)) == 0)


def audit(methods, texts=None, recency=0.0, **options):
    tokenizer = tiny.wordpiece()
    options = {"unit": "sentence", "analysis": QUICK, **options}
    return tokentilt.audit(
        additive.build(tokenizer, recency), texts or documents.reviews(64), methods, tokenizer, **options
    )


@pytest.fixture(scope="module")
def result():
    chosen = {name: {} for name in ("occlusion", "exact_shap", "vanilla_grad", "random")}
    return audit(chosen | {"first": First()}, instances=64)


def test_an_audit_by_sentence_advises_and_blames(result):
    card = result.scorecard.set_index("method")
    assert card.loc["occlusion", ["advice", "position"]].tolist() == ["use", "no bias found"]
    assert card.loc["first", ["skew_source", "skew_place"]].tolist() in (
        ["method", "the first sentence"],
        ["method", "the first third of a text"],
    )
    assert result.findings.empty and result.about["designs"]["data-shuffled"] == "shuffled_units"
    assert set(result.bias["metric"]) == {"agg", "cons", "attr"} and "lexical" not in set(result.bias["axis"])
    assert not result.gains["metric"].str.startswith("masked").any()


def test_each_gain_is_a_share_of_the_best_that_any_ranking_reaches(result):
    card = result.scorecard.set_index("method")
    assert card.loc["occlusion", "of_possible"] > 0.97 and card.loc["random", "of_possible"] < 0.3
    assert set(card["of_possible_n"]) == {64} and "(best ranking)" not in set(result.gains["method"])


def test_the_length_axis_shows_a_sum_that_favours_long_sentences(result):
    """Each token of the additive model has the same gradient."""
    card = result.scorecard.set_index("method")
    assert "the longest third of a text's sentences" in card.loc["vanilla_grad", "lexical_detail"]
    assert card.loc["random", "lexical"] in ("no bias found", "inconclusive")


def test_the_summary_and_the_page_speak_of_sentences(result, tmp_path):
    assert "token" not in result.verdict.replace("tokentilt", "") and "unit='sentence'" in result.verdict
    page = result.save(tmp_path).read_text()
    words = re.sub(r"<style>.*?</style>|<[^>]*>", " ", page, flags=re.DOTALL)
    assert "top token" not in words and "Beside the best possible ranking" in words
    assert tokentilt.load(tmp_path).verdict == result.verdict


@pytest.mark.usefixtures("no_word_search")
@pytest.mark.slow
def test_a_lean_of_the_model_is_a_finding_and_counts_against_no_method():
    result = audit(["exact_shap", "random"], documents.reviews(96), recency=4.0, instances=96)
    assert "last" in one(result.findings, kind="position")["subject"]
    assert one(result.scorecard, method="exact_shap")["skew_source"] == "model"


@pytest.mark.parametrize("cutoffs", [[0.01, 0.2, 0.5, 0.7], []])
def test_no_order_has_more_gain_than_the_best_ranking(cutoffs):
    named, call = documents.classifier("function")
    sentences = [*documents.SENTENCES, "Ok!"]
    method = best_ranking("1", Analysis.parse({"faithfulness": {"cutoffs": cutoffs}, "top_k": 2}))
    rows = tokentilt.explain(texts=[" ".join(sentences)], methods={"best": method}, unit="sentence", **named)

    def gain(order):
        tops = [np.isin(range(5), order[:size]) for size in ([1, 1, 3, 4] if cutoffs else [2])]
        return sum(
            sign * call(" ".join(np.array(sentences)[top == (sign > 0)]))[1]
            for top in tops
            for sign in (1, -1)
        )

    assert gain(np.argsort(-rows["score"].to_numpy())) == pytest.approx(
        max(map(gain, permutations(range(5))))
    )


@pytest.mark.parametrize("kind", documents.KINDS[:3])
@pytest.mark.parametrize("unit", ["word", "sentence"])
def test_a_shuffled_unit_has_the_same_tokens_in_every_place(kind, unit):
    engine = Engine(Classifier(*tiny.build(kind, positions=128))).with_options(unit=unit)
    seen, orders = set(), set()
    for seed in range(12):
        (text,) = explaining.encode(engine, shuffle([Document.of(documents.TEXT)], "words", seed)[0])
        (window,) = text.windows
        seen |= {(name, *window.tokens.ids[window.owners == place]) for place, name in enumerate(text.tokens)}
        orders.add(tuple(text.tokens))
    assert len(seen) == len(set(text.tokens)) and len(orders) > 6 and len({*map(frozenset, orders)}) == 1


def test_chance_allows_for_texts_with_different_numbers_of_units():
    rng = np.random.default_rng(0)
    rows = rows_from({"theirs": [[rng.random(2 + 6 * (index % 2)) for index in range(200)]]}, unit="sentence")
    result = tokentilt.analyse(rows, **QUICK)
    first = one(result.distributions, axis="first_token", category="first")
    assert first["chance"] == pytest.approx((1 / 2 + 1 / 8) / 2) and result.about["unit"] == "sentence"
    with pytest.raises(tokentilt.InputError, match="different units"):
        tokentilt.analyse(pd.concat([rows, rows.assign(unit="word", method="other")]))
    with pytest.raises(tokentilt.InputError, match="no scores by word"):
        tokentilt.by_word(rows)


@pytest.mark.parametrize("unit", ["token", "sentence"])
def test_cut_texts_are_told_at_the_start_and_are_a_finding(unit, capsys):
    texts = [f"Good {word}. Bad cat." + " The soup was good." * 6 * (word < "d") for word in tiny.WORDS[:20]]
    result = audit(["occlusion"], texts, unit=unit, max_length=20, instances=6)
    cut = sum(word < "d" for word in tiny.WORDS[:20])
    assert f"{cut} of 20 texts are longer than the 20 tokens" in capsys.readouterr().err.splitlines()[0]
    finding = one(result.findings, kind="unread")
    assert (finding["value"], finding["n"]) == (cut / 20, 20) and "50% of such a text" in finding["detail"]
    assert audit(["occlusion"], texts, max_length=20, instances=6, windows="mean").findings.empty


@pytest.mark.usefixtures("no_word_search")
@pytest.mark.slow
def test_an_audit_by_token_says_at_once_that_sentences_are_quicker(slow_machine, capsys):
    result = audit(["lime", "occlusion", "grad_x_input"], documents.reviews(16), unit="token", minutes=1)
    told = capsys.readouterr().err
    minutes = re.match(r"These texts are long.* will probably not do for lime\..* --minutes (\d+)\.", told)[1]
    assert one(result.scorecard, method="lime")["gain_n"] == 0 and "--unit sentence" in result.verdict
    again = audit(["lime", "occlusion", "grad_x_input"], documents.reviews(16), minutes=int(minutes))
    assert one(again.scorecard, method="lime")["gain_n"] >= 8 and "These texts" not in capsys.readouterr().err


@pytest.mark.parametrize(("sentences", "has_exact"), [((3, 5), True), ((11, 12), False)])
@pytest.mark.usefixtures("no_word_search")
def test_exact_shap_is_a_candidate_only_if_it_takes_every_text(sentences, has_exact):
    texts = documents.reviews(2, sentences=sentences)
    result = tokentilt.audit(documents.spelling_counts, texts, unit="sentence", instances=2, analysis=QUICK)
    assert {"lasso", "exact_shap"} & set(result.scorecard["method"]) == {"lasso", *["exact_shap"] * has_exact}


def test_a_long_text_opens_on_its_strongest_units():
    sentences = [f"This is line number w{number} of a rather long text." for number in range(40)]

    def score(texts):
        return [2 * ("w31" in text) - ("w12" in text) for text in texts]

    for unit, name in (("sentence", "sentence 32"), ("token", "“w31”")):
        shown = tokentilt.show(
            tokentilt.explain(score, [" ".join(sentences)], ["occlusion"], score=True, unit=unit)
        )
        assert f"+2.00 {name}: " in repr(shown).splitlines()[2]
        assert (
            shown.html.index("w31")
            < shown.html.index("w12")
            < shown.html.index("The whole text")
            < shown.html.index("w0")
        )


def command(*words):
    done = CliRunner().invoke(app, [*map(str, words)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


@pytest.mark.usefixtures("no_figures")
def test_like_takes_the_audits_unit(result, bert_folder, tmp_path):
    result.save(tmp_path / "audit")
    told = command(
        "explain", bert_folder, documents.TEXT, "--like", tmp_path / "audit", "--out", tmp_path / "a.csv"
    )
    assert "Using occlusion with --unit sentence" in told
    assert pd.read_csv(tmp_path / "a.csv")["token"].tolist() == documents.SENTENCES


CASES = [
    {"text": re.findall(r"\w[^!]*!", text), "label": index % 2}
    for index, text in enumerate(documents.reviews(12))
]


@pytest.mark.parametrize("name", ["cases.jsonl", "cases.parquet", "cases.csv"])
def test_a_file_gives_passages(name, bert_folder, tmp_path):
    table, file = pd.DataFrame(CASES), tmp_path / name
    table.to_json(tmp_path / "cases.jsonl", orient="records", lines=True)
    table.to_parquet(tmp_path / "cases.parquet")
    table.assign(text=table["text"].map(json.dumps)).to_csv(tmp_path / "cases.csv", index=False)
    command("explain", bert_folder, file, "--unit", "passage", "--out", tmp_path / "rows.parquet")
    assert pd.read_parquet(tmp_path / "rows.parquet")["token"].tolist() == table["text"].sum()


def study(**explain):
    return {
        "seeds": [0],
        "datasets": {"cases": {"kind": "table", "test": "cases.jsonl", "shuffle": "words"}},
        "models": {"mine": {"checkpoint": "mine", "train": False, "max_length": 16}},
        "methods": ["occlusion", "grad_x_input"],
        "explain": explain,
        "analysis": {"resamples": 100, "sanity": 2},
    }


@pytest.fixture
def folder(tmp_path):
    tiny.save(tmp_path / "mine")
    pd.DataFrame(CASES).to_json(tmp_path / "cases.jsonl", orient="records", lines=True)
    return tmp_path


def test_the_unit_and_windows_are_in_the_keys_of_scores_and_not_of_training(folder):
    changes = [{}, {"unit": "token"}, {"unit": "word"}, {"unit": "sentence"}, {"windows": "max"}]
    plans = [Plan(study(**explain), folder / "study.yaml") for explain in changes]
    keys = [plan.recipes.attribution(plan.cells[0]).key for plan in plans]
    assert keys[0] == keys[1] and len(set(keys)) == 4
    assert len({plan.recipes.training(plan.trainings[0]).key for plan in plans}) == 1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_study_by_passage_gives_the_scores_of_explain(folder):
    running.tokentilt("run", running.write_study(folder, study(unit="passage", windows="mean")))
    result = tokentilt.load(folder / "results")
    expected = tokentilt.explain(folder / "mine", CASES, ["occlusion"], windows="mean", max_length=16)
    stored = result.attributions.query("dataset == 'cases' and method == 'occlusion'")
    tiny.assert_close(stored["score"].to_numpy(), expected["score"].to_numpy())
    assert result.about["designs"]["cases-shuffled"] == "shuffled_units"
    assert set(result.scorecard["of_possible_n"]) == {12} and set(result.scorecard["unit"]) == {"passage"}
