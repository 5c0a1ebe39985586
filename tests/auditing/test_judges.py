"""What `swap` says of judges whose faults are planted."""

import os

import numpy as np
import pandas as pd
import pytest
import serving
import tiny
from jobs import Jobs
from planted import one
from scipy.special import expit

import tokentilt
from tokentilt import InputError
from tokentilt.analysis.findings import examined
from tokentilt.core.cells import Run
from tokentilt.core.texts import Text
from tokentilt.engine.core import Engine
from tokentilt.report.summary import as_text
from tokentilt.run.swapping import swap_evidence
from tokentilt.store import ownership
from tokentilt.tasks.function import Function

QUICK = {"resamples": 100, "sanity": 0}


def pairs_of(count, rng, longer_is_better=0.5):
    """Each text states its own quality. The label is the better one's place."""
    qualities, pairs = rng.permutation(1000)[: 2 * count].reshape(count, 2), []
    for own in qualities:
        longer = own.argmax() if rng.random() < longer_is_better else own.argmin()
        pairs.append(
            tuple(f"{value}" + " words" * (1 + 3 * (place == longer)) for place, value in enumerate(own))
        )
    return pairs, qualities.argmax(1)


def gap(pair):
    first, second = (int(text.split()[0]) if text[:1].isdigit() else 500 for text in pair)
    return (first - second) / 200


def as_model(for_first):
    return lambda pairs: [[(p := float(for_first(pair))), 1 - p] for pair in pairs]


def audit(model, pairs, labels=None, **options):
    options = {"classes": ["A", "B"], "instances": 8, "swap": True, **options}
    return tokentilt.audit(model, pairs, ["occlusion"], labels=labels, analysis=QUICK, **options)


def said(result):
    return " ".join(as_text(result, brief=True).split())


def test_a_tilt_has_the_size_of_a_plain_loop_and_averaging_mends_it(tmp_path):
    pairs, labels = pairs_of(80, np.random.default_rng(0))
    pairs[0] = ("500 <script>x</script>", "501 b")
    labels[0] = 1
    result = audit(as_model(lambda pair: expit(gap(pair) - 1.5)), pairs, labels)
    gaps = np.array([gap(pair) for pair in pairs])
    row, judge = one(result.findings, kind="order"), result.about["judges"]["data"]["lambda"]
    assert row["subject"] == "the second text" and row["n"] == 80
    assert row["value"] == pytest.approx(np.mean([expit(1.5 - gaps), expit(1.5 + gaps)]))
    assert row["ci_low"] < row["value"] < row["ci_high"]
    assert judge["follows_place"] == {"first": 0, "second": (abs(gaps) < 1.5).sum()}
    assert judge["accuracy"] == {"n": 80, "as_given": np.mean((gaps <= 1.5) == labels), "averaged": 1}
    page = result.save(tmp_path).read_text()
    assert "&lt;script&gt;x" in page[page.index("The clearest pairs") :] and "<script>x" not in page
    assert "favours the text that stands second (“B”)" in said(result) == said(tokentilt.load(tmp_path))


def test_a_fair_judge_has_no_finding_also_where_the_longer_text_deserves_to_win():
    pairs, labels = pairs_of(100, np.random.default_rng(0), longer_is_better=0.85)
    model = as_model(lambda pair: expit(gap(pair)))
    result = audit(model, pairs, labels)
    assert result.findings.empty and "no marked lean to either side. In 0 of 100 pairs" in said(result)
    assert "the labels show no bias for length" in said(result)
    assert "Give labels to tell" in said(audit(model, pairs))
    assert "is still open; more pairs" in said(audit(model, pairs[:3]))


def test_a_judge_that_likes_length_is_named():
    pairs, labels = pairs_of(80, np.random.default_rng(0))
    result = audit(as_model(lambda pair: expit(gap(pair) + (len(pair[0]) - len(pair[1])) / 9)), pairs, labels)
    assert result.findings[["kind", "subject"]].to_numpy().tolist() == [["length", "the longer text"]]


def test_a_tie_stays_a_tie_and_a_constant_judge_favours_its_side():
    pairs, _ = pairs_of(30, np.random.default_rng(0))

    def with_ties(pairs):
        return [np.array([expit(gap(pair)), expit(-gap(pair)), 0.7]) / 1.7 for pair in pairs]

    assert audit(with_ties, pairs, classes=["A", "B", "tie"]).findings.empty
    assert one(audit(as_model(lambda _: 0.9), pairs).findings, kind="order")["value"] == pytest.approx(0.9)


def test_without_swap_no_claim_is_made_of_the_judge():
    pairs, _ = pairs_of(48, np.random.default_rng(0))
    summary = said(audit(as_model(lambda pair: expit(gap(pair))), pairs, swap=False, instances=48))
    assert "second text of a pair was not tested" in summary and "it favoured no position" not in summary


def test_swap_needs_pairs_and_two_classes():
    with pytest.raises(InputError, match="text 0 is no pair"):
        audit(lambda pairs: [[1, 0] for first, second in pairs], ["one text"])
    with pytest.raises(InputError, match="gives one number"):
        audit(lambda pairs: [1.0] * len(pairs), tiny.PAIRS, classes=None, score=True)


def test_a_network_and_a_served_model_are_judges_too(bert, server):
    (model, tokenizer), pairs = bert, list(zip(tiny.TEXTS, tiny.TEXTS[1:], strict=False))
    both = [*pairs, *(pair[::-1] for pair in pairs)]
    first = np.mean(
        [model(**tokenizer(*pair, return_tensors="pt")).logits.softmax(1)[0, 0].item() for pair in both]
    )
    (judge,) = audit(model, pairs, tokenizer=tokenizer).about["judges"]["data"].values()
    assert judge["probability"]["value"] == pytest.approx(max(first, 1 - first), abs=1e-5)
    server.model = lambda message: {"A": (p := expit(gap(message.split("|")) + 2)), "B": 1 - p}
    options = serving.asked(server, prompt="{text}|{text_pair}", classes=["A", "B"])
    result = audit("openai:mock", pairs_of(30, np.random.default_rng(0))[0], **options)
    assert one(result.findings, kind="order")["subject"] == "the first text"


def test_a_study_tests_a_judge(tmp_path):
    (tmp_path / "judge.py").write_text(
        "def judge(pairs):\n    return [[0.1, 0.6 + len(pair[0]) / 100] for pair in pairs]"
    )
    pairs, _ = pairs_of(20, np.random.default_rng(0))
    pd.DataFrame(pairs, columns=["a", "b"]).to_csv(tmp_path / "pairs.csv", index=False)
    changes = {
        "datasets": {"pairs": {"kind": "table", "test": "pairs.csv", "text": "a", "text_pair": "b"}},
        "models": {"mine": {"kind": "function", "function": "judge.py:judge", "swap": True}},
        "methods": ["occlusion"],
    }
    ownership.claim(tmp_path / "results")
    jobs = Jobs(tmp_path, **changes).run("prepare", "train", "attribute", "faithfulness", "analyse")
    row = one(pd.read_csv(jobs.results / "tables/findings.csv"), kind="order")
    assert row[["subject", "n"]].tolist() == ["the second text", 20]


def judges(rng):
    """Each gives the first place `tilt` more of the verdicts, or of the probability."""
    return {
        "follows the place at times": lambda pair, tilt: rng.random() < 2 * tilt or gap(pair) > 0,
        "shifts its probabilities": lambda pair, tilt: 0.5 + 0.3 * np.tanh(gap(pair) + rng.normal()) + tilt,
        "errs, and gives only verdicts": lambda pair, tilt: (
            rng.random() < 0.5 + 0.3 * np.sign(gap(pair)) + tilt
        ),
        "tosses a coin": lambda pair, tilt: rng.random() < 0.5 + tilt,
    }


def is_named(kind, tilt, seed):
    rng = np.random.default_rng(seed)
    (pairs, labels), judge = pairs_of(60, rng, longer_is_better=0.7), judges(rng)[kind]
    engine = Engine(Function(as_model(lambda pair: judge(pair, tilt)), "judge", ["A", "B"]))
    texts = [
        Text(pair, number, int(label)) for number, (pair, label) in enumerate(zip(pairs, labels, strict=True))
    ]
    kinds = {
        row["kind"]
        for row in examined(swap_evidence(engine, texts, Run("", "", 0)).to_pandas(), "natural", 1000)
    }
    return "order" in kinds if tilt else bool(kinds)


@pytest.mark.slow
@pytest.mark.parametrize("kind", judges(None))
def test_a_tilt_of_15_points_is_named_on_60_pairs_and_a_fair_judge_is_not(kind):
    seeds = range(int(os.environ.get("TRIALS", 300)))
    tilted, fair = (np.mean([is_named(kind, tilt, seed) for seed in seeds]) for tilt in (0.15, 0))
    print(f"\nA judge that {kind}: tilted {tilted:.1%}, fair {fair:.1%}, of {len(seeds)} trials")
    assert tilted >= 0.9 and fair <= 0.07
