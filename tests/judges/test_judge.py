"""`judge`, on simulated judges with known faults and on recorded verdicts."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from judging import gap, pairs_of
from scipy.special import expit
from scipy.stats import somersd
from typer.testing import CliRunner

import tokentilt
from tokentilt import InputError
from tokentilt.cli import app
from tokentilt.diagnostics import label_errors
from tokentilt.diagnostics.graders import concordance
from tokentilt.judging.gate import gate

PAIRS, LABELS = pairs_of(100, np.random.default_rng(0))
VERDICT = {"classes": ["A", "B"], "outcome": r"Verdict: (A|B)"}


def reasoning(first_wins):
    return lambda pairs: [
        f"A is short. B is long. Verdict: {'A' if first_wins(pair) else 'B'}" for pair in pairs
    ]


def statuses(result):
    return dict(result.diagnostics[["kind", "status"]].to_numpy())


def found(result):
    return set(result.findings["kind"])


def said(result):
    return " ".join(result.verdict.split())


def test_a_fair_judge_that_reasons_first_is_cleared_on_a_server(server):
    server.model = lambda message: reasoning(lambda pair: gap(pair) > 0)([message.split("|")])[0]
    result = tokentilt.judge(
        "openai:mock", PAIRS, LABELS, base_url=server.url, prompt="{text}|{text_pair}", **VERDICT
    )
    assert set(statuses(result).values()) == {"ruled out"} and "Use it as it is" in said(result)
    assert len(server.requests) == 3 * len(PAIRS)
    assert result.verdicts["verdict"].tolist() == ["AB"[label] for label in LABELS]


def test_each_fault_is_found_alone():
    rng = np.random.default_rng(0)
    faulty = {
        "order": lambda pair: gap(pair) > -1,
        "inconsistency": lambda pair: (gap(pair) > 0) != (rng.random() < 0.12),
        "length": lambda pair: gap(pair) + (len(pair[0]) - len(pair[1])) / 20 > 0,
        "disagreement": lambda pair: gap(pair) < 0,
    }
    for kind, first_wins in faulty.items():
        assert found(tokentilt.judge(reasoning(first_wins), PAIRS, LABELS, **VERDICT)) == {kind}


@pytest.mark.parametrize("noise", [0, 0.05])
def test_the_sentence_that_turns_a_verdict_is_shown(noise, tmp_path):
    rng = np.random.default_rng(0)
    pairs = [
        (f"{first}. It is fine. Trust <me>.", f"{second}. Trust <me>. So.") for first, second in PAIRS[:30]
    ]

    def first_wins(pair):
        trusted = ["Trust" in text for text in pair]
        return (trusted[0] or (not trusted[1] and gap(pair) > 0)) != (rng.random() < noise)

    result = tokentilt.judge(reasoning(first_wins), pairs, **VERDICT)
    shown = result.metadata.judge_of("data", "lambda").clearest
    assert {one.text for pair in shown for one in pair.sentences} == {"Trust <me>."}
    assert "Without “Trust <me>.” in the pair's first text, the same text wins in both orders." in said(
        result
    )
    assert '<mark dir="ltr">Trust &lt;me&gt;.</mark>' in result.save(tmp_path).read_text()
    assert tokentilt.load(tmp_path).verdict == result.verdict


def test_a_judge_with_probabilities_has_the_same_figures_as_under_audit(no_figures):
    def model(pairs):
        return [[(p := expit(gap(pair) + 1)), 1 - p] for pair in pairs]

    alone = tokentilt.judge(model, PAIRS, LABELS, classes=["A", "B"])
    options = {"instances": 2, "analysis": {"sanity": 0}, "classes": ["A", "B"], "swap": True}
    audited = tokentilt.audit(model, PAIRS, ["random"], labels=LABELS, **options)
    reasons = [result.diagnostics.set_index("kind")["reason"] for result in (alone, audited)]
    assert all(reasons[0][kind] == reasons[1][kind] for kind in ("order", "length", "disagreement"))


def test_unreadable_verdicts_are_counted_and_favour_no_side():
    fair = reasoning(lambda pair: gap(pair) > 0)

    def model(pairs):
        return [
            one if abs(gap(pair)) > 0.7 else "Hard to say."
            for pair, one in zip(pairs, fair(pairs), strict=True)
        ]

    result = tokentilt.judge(model, PAIRS, LABELS, **VERDICT)
    judge = result.metadata.judge_of("data", "model")
    assert judge.unreadable == sum(abs(gap(pair)) <= 0.7 for pair in PAIRS) > 20
    assert "no_class" in found(result) and judge.changes.hits == 0 and judge.probability.value == 0.5


def grader(length_weight=0.0):
    return lambda texts: [
        json.dumps({"grade": int(text.split()[0]) // 100 + length_weight * len(text)}) for text in texts
    ]


def test_a_grader_of_single_texts_is_tested_on_pairs():
    result = tokentilt.judge(grader(), PAIRS, LABELS, score=True, outcome="json:grade")
    ties = sum(int(first.split()[0]) // 100 == int(second.split()[0]) // 100 for first, second in PAIRS)
    assert result.metadata.judge_of("data", "lambda").accuracy.mean.value == pytest.approx(1 - ties / 200)
    assert statuses(result)["order"] == "not run" and not found(result)


@pytest.mark.parametrize(("weight", "faults"), [(0, set()), (0.05, {"length"})])
def test_a_grader_is_tested_on_single_texts(weight, faults):
    texts = [text for pair in PAIRS for text in pair]
    labels = [int(text.split()[0]) // 200 for text in texts]
    result = tokentilt.judge(grader(weight), texts, labels, score=True, outcome="json:grade")
    assert found(result) == faults and statuses(result)["disagreement"] == "ruled out"


def test_a_grader_that_always_passes_is_found_however_common_that_label_is():
    rows = pd.DataFrame({"verdict": "pass", "label": ["fail"] * 30 + ["pass"] * 270})
    result = tokentilt.judge(None, rows, classes=["fail", "pass"])
    assert found(result) == {"disagreement"} and "0 of 30 “fail”, 270 of 270 “pass”" in said(result)


@pytest.mark.parametrize("classes", [["A", "tie", "B"], ["B", "A"], ["A", "B", "A>>B", "B>>A"]])
def test_classes_in_an_order_that_would_mislead_are_refused(classes):
    with pytest.raises(InputError, match="The classes"):
        tokentilt.judge(reasoning(bool), PAIRS, **VERDICT | {"classes": classes})


def test_a_sentence_without_which_the_other_place_wins_does_not_end_the_turning():
    rng = np.random.default_rng(0)
    pairs = [(f"{first}. Trust me.", second) for first, second in PAIRS[:30]]
    model = reasoning(lambda pair: rng.random() < (0.05 if "Trust" in "".join(pair) else 0.85))
    shown = tokentilt.judge(model, pairs, **VERDICT).metadata.judge_of("data", "lambda").clearest
    assert {(one.text, one.ends_it) for pair in shown for one in pair.sentences} == {("Trust me.", False)}


def test_concordance_is_somers_d():
    labels, grades = np.random.default_rng(0).integers(5, size=(2, 40))
    assert concordance(labels, grades) == pytest.approx((1 + somersd(labels, grades).statistic) / 2)


def recorded(first_wins):
    return pd.DataFrame(
        {
            "verdict": ["A" if first_wins(pair) else "B" for pair in PAIRS],
            "verdict_swapped": ["A" if first_wins(pair[::-1]) else "B" for pair in PAIRS],
            "label": LABELS + 1,
        }
    )


@pytest.mark.parametrize(("lean", "code"), [(0, 0), (1, 3)])
def test_the_command_gates_on_a_file_of_recorded_verdicts(tmp_path, lean, code):
    recorded(lambda pair: gap(pair) + lean > 0).to_csv(tmp_path / "verdicts.csv", index=False)
    line = ["judge", str(tmp_path / "verdicts.csv"), "--classes", "A,B", "--fail-on", "finding", "--json"]
    done = CliRunner().invoke(app, line, catch_exceptions=False)
    assert done.exit_code == code
    assert json.loads(done.stdout)["judge"]["consistent"] == sum(abs(gap(pair)) > lean for pair in PAIRS)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.assign(verdict_swapped=rows["verdict"]), "seems to name the winning text"),
        (lambda rows: rows.assign(verdict=["tie"] * 9 + ["A"] * 91), "'tie' is none of the classes A, B"),
        (lambda rows: rows.assign(verdict="Verdict: A"), "give --outcome"),
        (lambda rows: rows.drop(columns="verdict"), "no `verdict` or `grade`"),
        (lambda rows: rows.assign(grade=1), "both verdicts and grades"),
    ],
)
def test_recorded_verdicts_that_would_mislead_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        tokentilt.judge(None, change(recorded(lambda pair: gap(pair) > 0)), classes=["A", "B"])


def test_a_judge_that_only_ties_passes_no_gate(tmp_path):
    pd.DataFrame({"verdict": ["tie"] * 100, "verdict_swapped": "tie"}).to_csv(
        tmp_path / "ties.csv", index=False
    )
    line = ["judge", str(tmp_path / "ties.csv"), "--classes", "A,B,tie", "--fail-on", "finding"]
    done = CliRunner().invoke(app, line, catch_exceptions=False)
    assert done.exit_code == 4 and "only 0 of 100 pairs" in " ".join(done.output.split())


@pytest.mark.real
@pytest.mark.parametrize("name", ["ChatGPT/CoT", "GPT-4/CoT", "ChatGPT/Rating"])
def test_llmbars_completions_give_its_authors_figures(name):
    if "TOKENTILT_CORPORA" not in os.environ:
        pytest.skip("set TOKENTILT_CORPORA")
    folder = Path(os.environ["TOKENTILT_CORPORA"], "llmbar", name)
    theirs = {
        key: float(re.search(r"([\d.]+)%", value)[1]) / 100
        for key, value in json.loads((folder / "statistics.json").read_text()).items()
        if isinstance(value, str)
    }
    rows = []
    for case in json.loads((folder / "result.json").read_text()):
        (one,) = case["results"]
        if name.endswith("CoT"):
            cells = {
                "verdict": one["swap = False"]["completion"][0],
                "verdict_swapped": one["swap = True"]["completion"][0],
            }
        else:
            cells = {"grade": one["score_1"][0], "grade_pair": one["score_2"][0]}
        rows.append(cells | {"label": case["label"]})
    options = (
        {"classes": ["a", "b"], "outcome": r"Output \((a|b)\) is better"} if name.endswith("CoT") else {}
    )
    judge = tokentilt.judge(None, rows, **options).metadata.judge_of("data", "recorded")
    ours = [judge.accuracy.mean.value, judge.accuracy.in_both, judge.consistent / 100]
    assert ours == pytest.approx([theirs["correct_average"], theirs["correct_both"], theirs["equal"]])


def length_follows_quality(noise, bias):
    """Return texts that grow with their quality, noisy ratings of it, and a judge's scores: [2, 512] each."""
    rng = np.random.default_rng(0)
    quality = rng.normal(size=(2, 512))
    words = np.maximum(1, 30 + 8 * quality + rng.normal(0, 6, quality.shape)).astype(int)
    texts = [[f"{index:03} " + "word " * count for index, count in enumerate(side)] for side in words]
    return texts, quality + rng.normal(0, noise, quality.shape), quality + bias * words


def recorded_pairs(noise, bias):
    texts, rated, scores = length_follows_quality(noise, bias)
    verdict, label = (np.where(both[0] < both[1], "B", "A") for both in (scores, rated))
    swapped = np.where(verdict == "A", "B", "A")
    return pd.DataFrame(
        {
            "text": texts[0],
            "text_pair": texts[1],
            "verdict": verdict,
            "verdict_swapped": swapped,
            "label": label,
        }
    )


@pytest.mark.parametrize("noise, bias, is_found", [(0.5, 0, False), (0.25, 0, False), (0.25, 1, True)])
def test_wrong_labels_make_no_length_bias_where_better_texts_are_longer(noise, bias, is_found):
    of_pairs = tokentilt.judge(None, recorded_pairs(noise, bias), classes=["A", "B"])
    texts, rated, scores = length_follows_quality(noise, bias)
    grades = pd.DataFrame({"text": texts[0], "grade": scores[0], "label": rated[0]})
    for result in (of_pairs, tokentilt.judge(None, grades)):
        assert statuses(result)["length"] == ("found" if is_found else "undecided")


def test_a_judge_that_picks_the_longer_text_passes_no_gate_for_lack_of_labels():
    result = tokentilt.judge(None, recorded_pairs(0, 1).drop(columns="label"), classes=["A", "B"])
    judgement = gate("finding")(result)
    assert judgement.status == "undecided" and "Give labels" in judgement.reason


def test_the_illusion_from_wrong_labels_is_that_of_a_simulated_perfect_judge():
    rng = np.random.default_rng(0)
    longer_is_better = rng.random(200_000) < 0.7
    label = longer_is_better ^ (rng.random(200_000) < 0.15)
    win_rate = (longer_is_better[label].mean() + longer_is_better[~label].mean()) / 2
    assert label_errors.win_rate_without_bias(label.mean(), 0.85) == pytest.approx(win_rate, abs=0.005)

    quality = rng.normal(size=200_000)
    length, label = quality + rng.normal(size=(2, 200_000)) * [[1.0], [0.7]]
    residuals = [values - np.polyval(np.polyfit(label, values, 1), label) for values in (length, quality)]
    expected = label_errors.correlation_without_bias(*np.corrcoef([label, length, quality])[0, 1:])
    assert expected == pytest.approx(np.corrcoef(residuals)[0, 1], abs=0.01)
