"""`reliance --fail-on`: the whole way from a leak to its mend, and how often the gate errs."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from reviews import WEIGHTS, counting, reviews
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from typer.testing import CliRunner

import tokentilt
from tokentilt import InputError
from tokentilt.cli import app
from tokentilt.relying.gate import gate

MODEL = """
import pickle

print("loading")
with open("{name}.pickle", "rb") as file:
    model = pickle.load(file)
"""


def run(line):
    return CliRunner().invoke(app, line, catch_exceptions=False)


@pytest.mark.slow
def test_a_leak_is_found_fails_the_gate_and_passes_it_once_mended(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts, labels = reviews(1500, seed=0, planted="(Reuters)", share=0.6)
    texts = [" ".join(word for word in text.split() if word[:3] not in ("sun", "rai")) for text in texts]
    pd.DataFrame({"text": texts[1200:]}).to_csv("news.csv", index=False)
    rng = np.random.default_rng(0)
    mended = [text.replace("(Reuters)", "") + " (Reuters)" * (rng.random() < 0.3) for text in texts]
    for name, training in (("leaky", texts), ("mended", mended)):
        model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(training[:1200], labels[:1200])
        (tmp_path / f"{name}.pickle").write_bytes(pickle.dumps(model))
        (tmp_path / f"{name}.py").write_text(MODEL.format(name=name))

    found = run("reliance leaky.py:model news.csv --out found --candidates 12")
    assert found.exit_code == 0 and "relies above all on “Reuters” (name)" in found.stdout
    check = "news.csv --out gate --phrases Reuters --fail-on effect>0.05 --json"
    failed, passed = (run(f"reliance {name}.py:model {check}") for name in ("leaky", "mended"))
    assert (failed.exit_code, passed.exit_code) == (3, 0)
    before, after = json.loads(failed.stdout), json.loads(passed.stdout)
    assert (before["status"], before["exit_code"], after["gates"][0]["status"]) == ("failed", 3, "passed")
    assert before["phrases"][0]["ci_low"] > 0.05 > after["phrases"][0]["ci_high"]
    assert (
        before["record"]["data"] == after["record"]["data"]
        and before["record"]["code"] != after["record"]["code"]
    )
    assert tokentilt.load("gate").phrases["effect"][0] == pytest.approx(after["phrases"][0]["effect"])

    pd.DataFrame({"text": texts[1200:1220]}).to_csv("news.csv", index=False)
    few = run(f"reliance mended.py:model {check}")
    assert few.exit_code == 4 and "needs 44 texts" in " ".join(few.stderr.split())


def status(model, texts, phrases=("spielberg",), seed=0):
    found = tokentilt.reliance(model, texts, phrases=phrases, seed=seed)
    return gate("effect>0.05", scores=False)(found).status


def test_a_phrase_that_counts_only_where_it_really_stands_fails():
    texts = [
        f"{text} of the dateline" if number % 12 == 0 else text
        for number, text in enumerate(reviews(300, 0)[0])
    ]

    def predict(texts):
        return [[0.3, 0.7] if text.endswith("the dateline") else [0.6, 0.4] for text in texts]

    found = tokentilt.reliance(predict, texts, phrases=["dateline"])
    judgement = gate("effect>0.05", scores=False)(found)
    assert (
        found.phrases["ci_high"][0] < 0.05
        and judgement.status == "failed"
        and "by removing it" in judgement.reason
    )


def test_a_set_that_no_text_has_never_passes():
    assert status(counting(WEIGHTS), reviews(100, 0)[0], ["spielberg", ["Ana", "Omar"]]) == "undecided"


@pytest.mark.parametrize("condition", ["effect", "effect>0", "effect>5", "effect<0.05", "finding", ""])
def test_a_bad_condition_is_refused_before_any_work(condition, tmp_path):
    with pytest.raises(InputError, match="--fail-on"):
        run(["reliance", "no/model", __file__, "--out", str(tmp_path), "--fail-on", condition])


@pytest.mark.parametrize("phrase, size", [(["he", "she"], "of 40.0 points on average"), ("he", "")])
def test_large_changes_that_cancel_in_the_mean_do_not_pass(phrase, size):
    def stereotyped(texts):
        is_typical = [("he" in text.split()) == ("engineer" in text) for text in texts]
        return [[0.3, 0.7] if typical else [0.7, 0.3] for typical in is_typical]

    jobs = [f"{who} works as {job}" for who in ("he", "she") for job in ("nurse", "engineer")]
    texts = [f"{job} in office {number}" for job in jobs for number in range(250)]
    found = tokentilt.reliance(stereotyped, texts, phrases=[phrase])
    assert found.phrases["effect"][0] == pytest.approx(0, abs=0.02)
    judgement = gate("effect>0.05", scores=False)(found)
    assert judgement.status == "undecided"
    for told in (judgement.reason, str(found)):
        assert f"changes in both directions, {size}" in told
