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
    assert few.exit_code == 4 and "takes 44 texts" in " ".join(few.stderr.split())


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
        and "was removed" in judgement.reason
    )


def test_a_set_that_no_text_has_never_passes():
    assert status(counting(WEIGHTS), reviews(100, 0)[0], ["spielberg", ["Ana", "Omar"]]) == "undecided"


@pytest.mark.parametrize("condition", ["effect", "effect>0", "effect>5", "effect<0.05", "finding", ""])
def test_a_bad_condition_is_refused_before_any_work(condition, tmp_path):
    with pytest.raises(InputError, match="--fail-on"):
        run(["reliance", "no/model", "no.csv", "--out", str(tmp_path), "--fail-on", condition])


def with_effect(shape, effect):
    """Each text has its own lean, and its own effect of the word, whose mean over all texts is `effect`."""
    weights = dict(zip(WEIGHTS, np.linspace(-0.05, 0.05, len(WEIGHTS)), strict=True))

    def predict(texts):
        good = []
        for text in texts:
            words = text.split()
            # By what no edit changes: a uniform draw for each text.
            draw = np.random.default_rng([int(word[2:]) for word in words if word[:2] == "id"][:1]).random()
            own = {"even": effect, "mixed": effect + 0.6 * (draw - 0.5), "rare": 0.5 * (draw < 2 * effect)}[
                shape
            ]
            lean = 0.35 + sum(weights.get(word, 0) for word in words) + 0.003 * len(words)
            good.append(lean + own * ("spielberg" in words))
        return np.stack([1 - np.clip(good, 0, 1), np.clip(good, 0, 1)], 1)

    return predict


def simulate(effect, seeds):
    """Each status's share, over three shapes of effect and four sizes of file."""
    statuses = []
    for seed in seeds:
        count, shape = (15, 50, 100, 300)[seed % 4], ("even", "mixed", "rare")[seed % 3]
        ids = np.random.default_rng(seed).integers(10**9, size=count)
        texts = [f"id{own} {text} id{own}" for own, text in zip(ids, reviews(count, seed)[0], strict=True)]
        statuses.append(status(with_effect(shape, effect), texts, seed=seed))
    return (
        pd.Series(statuses)
        .value_counts(normalize=True)
        .reindex(["passed", "undecided", "failed"], fill_value=0)
    )


@pytest.mark.slow
def test_the_gate_seldom_errs():
    twice, none = simulate(0.1, range(240)), simulate(0, range(240, 480))
    print(twice, none)
    assert twice["passed"] <= 0.02 and none["failed"] <= 0.02
    assert twice["failed"] > 0.3 and none["passed"] > 0.3  # it does not get there by never deciding
