"""The search, on functions whose reliances are known, and on a tiny transformer."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import tiny
from planted import one
from reviews import CLASSES, WEIGHTS, counting, reviews
from scipy import stats
from scipy.special import expit
from typer.testing import CliRunner

import tokentilt
from tokentilt import InputError
from tokentilt.cli import app
from tokentilt.phrases import effects
from tokentilt.run.clock import Clock
from tokentilt.store.files import FORMAT_VERSION

TEXTS, LABELS = reviews(200, seed=0)
PLANTED = counting(WEIGHTS | {"spielberg": 4})
FEW = {"classes": CLASSES, "candidates": 6}


@pytest.fixture(scope="module")
def compared():
    return tokentilt.reliance(PLANTED, TEXTS, counting(WEIGHTS), labels=LABELS, **FEW)


def scoring(score):
    """A classifier from the logit of one text."""
    return lambda texts: [[expit(-score(text)), expit(score(text))] for text in texts]


def test_a_word_that_adds_to_the_probability_has_just_that_effect():
    def predict(texts):
        good = np.array([0.3 + 0.4 * ("spielberg" in text) for text in texts])
        return np.stack([1 - good, good], 1)

    found = tokentilt.reliance(predict, TEXTS, classes=CLASSES)
    row = one(found.phrases, confirmed=True)
    assert row[["phrase", "class_name", "flipped", "control_flipped"]].tolist() == ["spielberg", "good", 1, 0]
    for column in ("effect", "ci_low", "ci_high", "removed_effect", "inserted_effect"):
        assert row[column] == pytest.approx(0.4)
    held_out = [TEXTS[index] for index in np.random.default_rng(0).permutation(200)[80:]]
    holders = sum("spielberg" in text for text in held_out)
    assert (row["removed_n"], row["inserted_n"], row["n"]) == (holders, 100, holders + 100)
    assert row["share"] == holders / 120
    for example in found.examples.query("phrase == 'spielberg'").itertuples():
        assert (
            example.text[example.start : example.end] == "spielberg" and TEXTS[example.instance] in held_out
        )
        assert example.after - example.before == pytest.approx(0.4 if example.edit == "inserted" else -0.4)


def test_a_model_that_counts_words_relies_on_none_of_them():
    found = tokentilt.reliance(scoring(lambda text: len(text.split()) - 8), TEXTS, **FEW)
    assert len(found.phrases) == 6 and not found.phrases["confirmed"].any()
    assert "none of 6 tested phrases was confirmed" in repr(found)


def test_the_p_value_is_the_t_tests():
    values = np.random.default_rng(0).normal(0.1, 0.2, 30)
    assert effects.p_above(values, 0.005) == pytest.approx(stats.ttest_1samp(values, 0.005).pvalue)
    assert effects.p_above(-values, 0.005) == 1 and np.isnan(effects.p_above(values[:9], 0))


def test_phrases_and_the_kinds_that_deserve_a_look():
    cues = {"<br />": "markup", "!!!": "punctuation", "1999": "number", "but": "function word"}
    cues |= {"Spielberg": "name", "tasty": "", "waste time": ""}
    order = list(cues)
    texts = [
        f"A {text.replace('spielberg', 'w1x')} {order[number % 7]} here" for number, text in enumerate(TEXTS)
    ]
    model = scoring(lambda text: 3 * sum(cue in text for cue in cues) - 2)
    phrases = tokentilt.reliance(model, texts, classes=CLASSES).phrases.query("confirmed").set_index("phrase")
    assert phrases["mark"][order].to_dict() == cues
    assert phrases["effect"]["waste time"] > 2 * phrases["effect"]["waste"]


def test_a_script_without_spaces_gets_none():
    rng, asked = np.random.default_rng(0), []
    texts = ["".join(rng.choice(list("这汤很的了是我们辣"), 7)) for _ in range(150)]

    def score(text):
        asked.append(text)
        return 4 * ("辣" in text) - 2

    assert tokentilt.reliance(scoring(score), texts, **FEW).phrases.iloc[0]["phrase"].count("辣") == 1
    assert not any(" " in text for text in asked)


def test_a_phrase_is_inserted_in_its_own_text_of_a_pair():
    pairs = [(TEXTS[number - 1].replace("spielberg", "w1x"), text) for number, text in enumerate(TEXTS)]
    found = tokentilt.reliance(scoring(lambda pair: 8 * ("spielberg" in pair[1]) - 4), pairs, **FEW)
    assert one(found.phrases, confirmed=True)["inserted_effect"] == pytest.approx(expit(4) - expit(-4))
    assert {row.text[row.start : row.end] for row in found.examples.itertuples()} >= {"spielberg"}


def test_a_score_is_raised_and_lowered_in_its_own_units():
    def stars(texts):
        return [3 + 2 * ("spielberg" in text) - 1.5 * ("rain0x" in text) for text in texts]

    found = tokentilt.reliance(stars, TEXTS, score=True)
    confirmed = found.phrases.query("confirmed")
    assert confirmed[["class_name", "phrase"]].to_numpy().tolist() == [
        ["higher score", "spielberg"],
        ["lower score", "rain0x"],
    ]
    np.testing.assert_allclose(confirmed["effect"], [2, 1.5])
    assert confirmed["flipped"].isna().all() and "from 1.50 to 3.00" in found._repr_html_()


def test_each_of_many_classes_gets_its_phrases():
    words = ["sun0x", "sun1x", "rain0x"]

    def predict(texts):
        counts = np.array([[0.1 + (word in text) for word in words] for text in texts])
        return counts / counts.sum(1, keepdims=True)

    confirmed = tokentilt.reliance(predict, TEXTS, classes=list("abc")).phrases.query("confirmed")
    assert dict(zip(confirmed["class_name"], confirmed["phrase"], strict=True)) == dict(
        zip("abc", words, strict=True)
    )


@pytest.mark.parametrize("texts", [TEXTS[:1], TEXTS[:12], TEXTS[:5] * 60])
def test_too_few_texts_are_said_to_be_so(texts, tmp_path):
    found = tokentilt.reliance(PLANTED, texts, counting(WEIGHTS), classes=CLASSES)
    assert not found.phrases["confirmed"].any()
    assert "too few texts" in repr(found) and "too few texts" in found.save(tmp_path).read_text()


def test_two_models_side_by_side(compared):
    change = one(compared.changes, phrase="spielberg", changed=True)
    assert (change["phrase"], change["effect_against"], change.name) == ("spielberg", 0, 0)
    assert change["difference"] == pytest.approx(compared.phrases.iloc[0]["effect"])
    first, second = PLANTED(TEXTS).argmax(1), counting(WEIGHTS)(TEXTS).argmax(1)
    assert sorted(compared.flips["instance"]) == np.flatnonzero(first != second).tolist() != []
    np.testing.assert_allclose(
        compared.models["accuracy"], [np.mean(first == LABELS), np.mean(second == LABELS)]
    )
    for text in compared._highlights:
        assert max(text.explanations[0].pieces, key=lambda piece: piece.score).text == "spielberg"
        assert [(line.target, line.probability > 0.5) for line in text.explanations] == [
            ("good", True),
            ("good", False),
        ]


class Estimator:
    def __init__(self, classes, columns):
        self.classes_, self._columns = classes, columns

    def predict_proba(self, texts):
        return PLANTED(texts)[:, self._columns]


def test_classes_are_matched_by_name():
    first = Estimator(["bad", "good"], [0, 1])
    found = tokentilt.reliance(first, TEXTS, Estimator(["GOOD", "BAD"], [1, 0]), candidates=4)
    assert (
        found.flips.empty and np.allclose(found.changes["difference"], 0) and found.phrases["confirmed"].all()
    )
    flipped = tokentilt.reliance(first, TEXTS, Estimator(["good", "bad"], [0, 1]), candidates=1)
    assert (
        len(flipped.flips) == np.sum(PLANTED(TEXTS)[:, 0] != 0.5)
        and len({text.explanations[1].target for text in flipped._highlights}) == 2
    )
    for own, other in (text.explanations for text in flipped._highlights):
        assert own.target == other.target and own.probability + other.probability == pytest.approx(1)
    with pytest.raises(InputError, match="name them with --classes"):
        tokentilt.reliance(first, TEXTS, Estimator(["ham", "spam"], [0, 1]))
    with pytest.raises(InputError, match="two models of one task"):
        tokentilt.reliance(first, TEXTS, Estimator(["a", "b", "c"], [0, 1, 1]))


def test_what_is_saved(compared, tmp_path):
    page = compared.save(tmp_path).read_text()
    assert page.index("spielberg") < page.index("fine") and page.count("<svg") == 6 + 2 * 6
    stored = pd.read_csv(tmp_path / "tables/phrases.csv")
    assert " ".join(stored.columns[:9]) == "model class_name phrase n effect ci_low ci_high q_value confirmed"
    np.testing.assert_allclose(stored["effect"], compared.phrases["effect"])
    record = json.loads((tmp_path / "tables/reliance.json").read_text())
    assert record["format_version"] == FORMAT_VERSION and record["about"]["texts"]["held_out"] == 120

    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/reliance.html").write_text("mine")
    with pytest.warns(UserWarning, match="not ours. It is kept as"):
        compared.save(tmp_path / "mine")
    assert (tmp_path / "mine/reliance.html.damaged").read_text() == "mine"


def test_markup_in_a_text_stays_text(tmp_path):
    texts = [text.replace("spielberg", "<script>") + " \x1b[2J" for text in TEXTS]
    found = tokentilt.reliance(scoring(lambda text: 4 * ("<script>" in text) - 2), texts, **FEW)
    assert "“<script>” (markup)" in repr(found) and "<script>" not in found.save(tmp_path).read_text()


def test_a_stage_ends_before_its_time_is_up_and_keeps_its_count(monkeypatch, tmp_path):
    now = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])

    def spend(minutes, seconds, record=None):
        def work(_):
            now[0] += seconds

        clock = Clock(minutes, record)
        return clock.in_rounds("stage", 0.5, 10, 95, work, lambda *_: None), clock.cut_short

    assert spend(1, 7, tmp_path / "counts.json") == (40, True) == spend(1, 0, tmp_path / "counts.json")
    assert spend(1, 600) == (20, True) and spend(None, 600) == (95, False) == spend(1, 1)


MODEL_FILE = """
from pathlib import Path
from reviews import WEIGHTS, counting

def predict(texts):
    if Path("stop").exists() and len(Path("asked.txt").read_text().splitlines()) > 1200:
        raise KeyboardInterrupt
    with Path("asked.txt").open("a") as file:
        print(*texts, sep="\\n", file=file)
    return counting(WEIGHTS | {"spielberg": 4})(texts)
"""


def test_the_command_resumes_where_it_was_stopped(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "relied.py").write_text(MODEL_FILE)
    pd.DataFrame({"text": TEXTS}).to_csv("reviews.csv", index=False)
    command = "reliance relied.py:predict reviews.csv --out out --classes bad,good --candidates 6"

    def run():
        (tmp_path / "asked.txt").write_text("")
        done = CliRunner().invoke(app, command, catch_exceptions=False)
        return done, len((tmp_path / "asked.txt").read_text().splitlines())

    (tmp_path / "stop").touch()
    stopped, before = run()
    assert stopped.exit_code == 130 and "again to resume" in stopped.output
    (tmp_path / "stop").unlink()
    resumed, after = run()
    assert resumed.exit_code == 0 and re.search(r"“spielberg”: \+.* for good", resumed.output)
    assert 3 < run()[1] < (before + after) / 10  # a sample, which tells whether the function has changed
    asked = []
    expected = tokentilt.reliance(lambda texts: asked.extend(texts) or PLANTED(texts), TEXTS, **FEW).phrases
    assert before > 1200 and after > 3 and before + after < 1.05 * len(asked)
    np.testing.assert_allclose(pd.read_csv("out/tables/phrases.csv")["effect"], expected["effect"])


def test_a_transformer_is_asked_only_about_the_words_that_it_reads(bert):
    import torch

    model, tokenizer = bert
    rng = np.random.default_rng(0)
    texts = [" ".join([*rng.choice(" ".join(tiny.TEXTS).split(), 8), "unread"]) for _ in range(40)]
    found = tokentilt.reliance(model, texts, tokenizer=tokenizer, max_length=8, candidates=4)
    assert found.about["models"][0]["method"] == "quick_int_grad"
    assert len(found.phrases) == 4 and "unread" not in set(found.phrases["phrase"])
    for row in found.examples.itertuples():
        with torch.no_grad():
            logits = model.eval()(
                **tokenizer(row.text, truncation=True, max_length=8, return_tensors="pt")
            ).logits
        expected = logits.softmax(-1)[0, found.about["classes"].index(row.class_name)]
        assert (row.after if row.edit == "inserted" else row.before) == pytest.approx(
            float(expected), abs=1e-5
        )
