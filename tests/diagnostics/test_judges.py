"""What `swap` says of judges whose faults are planted."""

import numpy as np
import pandas as pd
import pytest
import serving
import tiny
from jobs import Jobs
from judging import as_model, gap, pairs_of
from planted import one
from scipy.special import expit

import tokentilt
from tokentilt import InputError
from tokentilt.report.text import as_text

QUICK = {"resamples": 100, "sanity": 0}


def audit(model, pairs, labels=None, **options):
    options = {"classes": ["A", "B"], "instances": 8, "swap": True, **options}
    return tokentilt.audit(model, pairs, ["occlusion"], labels=labels, analysis=QUICK, **options)


def statuses(result):
    return [one(result.diagnostics, kind=kind)["status"] for kind in ("order", "length")]


def said(result):
    return " ".join(as_text(result, brief=True).split())


@pytest.mark.usefixtures("no_figures")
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
    assert (
        judge["accuracy"].items()
        >= {"n": 80, "as_given": np.mean((gaps <= 1.5) == labels), "averaged": 1}.items()
    )
    page = result.save(tmp_path).read_text()
    assert "&lt;script&gt;x" in page[page.index("The clearest pairs") :] and "<script>x" not in page
    assert "favours the text that is shown second (“B”)" in said(result) == said(tokentilt.load(tmp_path))


@pytest.mark.slow
def test_a_fair_judge_has_no_finding_also_where_the_longer_text_deserves_to_win():
    pairs, labels = pairs_of(100, np.random.default_rng(0), longer_is_better=0.85)
    model = as_model(lambda pair: expit(gap(pair)))
    result = audit(model, pairs, labels)
    assert result.findings.empty and statuses(result) == ["ruled out", "ruled out"]
    assert one(result.diagnostics, kind="order")["limit"] == pytest.approx(1 - 0.025 ** (1 / 100))
    # Without labels, nothing tells such a judge from one that favours length.
    assert statuses(audit(model, pairs)) == ["ruled out", "undecided"]
    even_pairs, _ = pairs_of(100, np.random.default_rng(0), longer_is_better=0.5)
    assert statuses(audit(model, even_pairs)) == ["ruled out", "not run"]
    assert statuses(audit(model, pairs[:3]))[0] == "undecided"


@pytest.mark.usefixtures("no_word_search")
def test_a_verdict_that_follows_the_order_is_a_finding_also_where_no_side_is_favoured():
    pairs, _ = pairs_of(70, np.random.default_rng(0))
    result = audit(as_model(lambda pair: 0.9 if round(200 * gap(pair)) % 2 else 0.1), pairs)
    row = one(result.findings, kind="order")
    assert row[["subject", "value", "n"]].tolist() == ["the order", 1, 70]
    assert "Ask it in both orders" in row["detail"] and "Ask it in both orders" in said(result)


def test_a_verdict_that_changes_by_noise_alone_is_not_put_down_to_the_order():
    rng = np.random.default_rng(0)
    result = audit(as_model(lambda pair: expit(gap(pair) + rng.normal(0, 2))), pairs_of(100, rng)[0])
    assert set(result.findings["kind"]) == {"noisy", "inconsistency"}


@pytest.mark.usefixtures("no_word_search")
def test_a_judge_has_one_count_of_pairs_and_one_accuracy():
    pairs, labels = pairs_of(65, np.random.default_rng(0))
    repeated = [*pairs, *(pair[::-1] for pair in pairs[:5])]
    result = audit(as_model(lambda pair: expit(gap(pair) - 1)), repeated, [*labels, *(1 - labels[:5])])
    (judge,) = result.about["judges"]["data"].values()
    assert result.models[["n", "accuracy"]].iloc[0].tolist() == [65, judge["accuracy"]["as_given"]]
    assert one(result.diagnostics, kind="order")["n"] == 65 and "70 " not in said(result)


def test_a_judge_that_likes_length_is_named():
    pairs, labels = pairs_of(80, np.random.default_rng(0))
    result = audit(as_model(lambda pair: expit(gap(pair) + (len(pair[0]) - len(pair[1])) / 9)), pairs, labels)
    assert result.findings[["kind", "subject"]].to_numpy().tolist() == [
        ["length", "the longer text"],
        ["disagreement", "the labels"],
    ]


def test_a_tie_stays_a_tie_and_a_constant_judge_favours_its_side():
    pairs, _ = pairs_of(30, np.random.default_rng(0))

    def with_ties(pairs):
        return [np.array([expit(gap(pair)), expit(-gap(pair)), 0.7]) / 1.7 for pair in pairs]

    assert audit(with_ties, pairs, classes=["A", "B", "tie"]).findings.empty
    assert one(audit(as_model(lambda _: 0.9), pairs).findings, kind="order")["value"] == pytest.approx(0.9)


@pytest.mark.usefixtures("no_word_search")
def test_without_swap_no_claim_is_made_of_the_judge():
    pairs, _ = pairs_of(48, np.random.default_rng(0))
    summary = said(audit(as_model(lambda pair: expit(gap(pair))), pairs, swap=False, instances=48))
    assert "second text of a pair was not tested" in summary and "it favoured no position" not in summary


def test_swap_needs_pairs_and_two_classes():
    with pytest.raises(InputError, match="text 0 is no pair"):
        audit(lambda pairs: [[1, 0] for first, second in pairs], ["one text"])
    with pytest.raises(InputError, match="gives one number"):
        audit(lambda pairs: [1.0] * len(pairs), tiny.PAIRS, classes=None, score=True)


@pytest.mark.usefixtures("no_word_search")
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


@pytest.mark.usefixtures("no_word_search")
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
    jobs = Jobs(tmp_path, **changes).run("prepare", "train", "attribute", "faithfulness", "analyse")
    row = one(pd.read_csv(jobs.results / "tables/findings.csv"), kind="order")
    assert row[["subject", "n"]].tolist() == ["the second text", 20]
