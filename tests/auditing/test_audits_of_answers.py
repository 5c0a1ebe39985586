"""Audits of answers: findings on the use of the context, and the measures that only answers have."""

import chats
import numpy as np
import pandas as pd
import pytest
import readers_of_context as readers
from planted import one
from running import tokentilt as command
from running import write_study
from scipy.stats import spearmanr

import tokentilt
from tokentilt.backends.network.answering import Answering
from tokentilt.run import deletion


def audit(model, count=48, seed=0, methods=("exact_shap", "word_overlap", "random")):
    options = {
        "instances": count,
        "seed": seed,
        "generate": True,
        "analysis": {"resamples": 200, "sanity": 0},
    }
    return tokentilt.audit(model, readers.cases(count, seed), methods, **options)


@pytest.fixture
def simulated(monkeypatch):
    readers.install(monkeypatch)


@pytest.mark.slow
def test_a_reader_that_prefers_the_ends_is_blamed_and_an_exact_method_is_not(simulated):
    result = audit(readers.reader(in_the_middle=0.5))
    finding = one(result.findings, kind="order")
    assert finding["subject"].endswith("over in the middle") and finding["ci_low"] < 3 < finding["ci_high"]
    assert one(result.scorecard, method="exact_shap")["skew_source"] != "method"
    assert "order: found. It uses a source more when it comes" in result.verdict


def test_a_fair_reader_has_no_finding_and_its_exact_scores_predict_other_subsets(simulated):
    result = audit(readers.reader())
    assert result.findings.empty
    exact, random = (one(result.faithfulness, metric="lds", method=name) for name in ("exact_shap", "random"))
    assert (
        exact["value"] > 0.85
        and exact["excess_low"] > 0.2
        and random["excess_low"] < 0 < random["excess_high"]
    )


def test_a_reader_that_ignores_its_context_is_told_so(simulated):
    finding = one(audit(readers.reader(ignores=True), 16).findings, kind="ignores_context")
    assert finding["value"] > 0.5 and finding["n"] == 16


def test_the_datamodeling_score_is_a_rank_correlation_on_the_subsets_that_were_asked(simulated, monkeypatch):
    masked, asked = deletion.Engine.masked, []
    monkeypatch.setattr(
        deletion.Engine, "masked", lambda *call: asked.append((call[2], masked(*call))) or asked[-1][1]
    )
    result = audit(readers.reader(), 1, methods=["occlusion"])
    keep, outputs = next(pair for pair in asked if pair[0].shape == (16, 5))
    scores = result.attributions.query("dataset == 'data'")["score"].to_numpy()
    assert one(result.faithfulness, metric="lds")["value"] == pytest.approx(
        spearmanr(keep @ scores, outputs)[0]
    )


def language_cases(count):
    rng = np.random.default_rng(0)
    return [
        chats.CASE
        | {"id": f"q{number}", "text": rng.permutation(chats.PASSAGES).tolist(), "marks": "cat runs"}
        for number in range(count)
    ]


@pytest.mark.filterwarnings("ignore:The model")
@pytest.mark.usefixtures("no_figures")
@pytest.mark.slow
def test_faithfulness_is_for_each_token_of_the_answer_and_support_is_counted(tmp_path):
    model, tokenizer = chats.build("llama")
    options = {"prompt": chats.PROMPT, "answer": "reply"}
    result = tokentilt.audit(
        model, language_cases(8), None, tokenizer, instances=8, support="marks", **options
    )
    rows = result.attributions.query("dataset == 'data' and method == 'occlusion'")
    by_token = rows.groupby("instance")["score"].max().mean() / len(
        chats.ids_of(tokenizer, chats.CASE["reply"])
    )
    measured = one(result.faithfulness, method="occlusion", metric="comprehensiveness")
    assert measured["value"] == pytest.approx(by_token, rel=1e-3)
    verdict = " ".join(result.verdict.split())
    assert (
        "where chance is 25%" in verdict
        and "word_overlap 8 of 8" in verdict
        and "8 of 8 given answers" in verdict
    )
    assert tokentilt.load(result.save(tmp_path).parent).verdict == result.verdict


@pytest.mark.filterwarnings("ignore:The model")
@pytest.mark.slow
def test_an_audit_writes_each_answer_once_also_when_it_is_resumed(tmp_path, monkeypatch):
    for part in chats.build("llama"):
        part.save_pretrained(tmp_path / "llm")
    generate_many, prompts = Answering.generate_many, []

    def recording(backend, batch, stop_after):
        prompts.extend(one.ids.tobytes() for one in batch)
        return generate_many(backend, batch, stop_after)

    monkeypatch.setattr(Answering, "generate_many", recording)
    cases = [case | {"question": case["id"]} for case in language_cases(8)]
    options = {
        "prompt": chats.PROMPT,
        "generate": True,
        "max_new_tokens": 3,
        "work_folder": tmp_path / "work",
    }
    first, second = (
        tokentilt.audit(tmp_path / "llm", cases, ["lasso", "occlusion"], **options) for _ in range(2)
    )
    assert 8 < len(prompts) == len(set(prompts)) <= 16  # a shuffled copy has its own, unless its order stayed
    pd.testing.assert_frame_equal(first.attributions, second.attributions)


@pytest.mark.slow
def test_a_study_explains_the_answers_that_explain_does(tmp_path):
    model, tokenizer = chats.build("qwen2")
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "llm")
    pd.DataFrame(cases := language_cases(6)).to_json(tmp_path / "cases.jsonl", orient="records", lines=True)
    asked = {"prompt": chats.PROMPT, "generate": True, "max_new_tokens": 5, "support": "marks"}
    study = {
        "seeds": [0],
        "datasets": {"qa": {"kind": "table", "test": "cases.jsonl", "shuffle": "words"}},
        "models": {"llm": {"checkpoint": "llm", **asked}},
        "methods": {"occlusion": {}, "word_overlap": {}},
        "explain": {"unit": "passage"},
        "analysis": {"resamples": 100},
    }
    command("run", write_study(tmp_path, study))
    result = tokentilt.load(tmp_path / "results")
    stored = result.attributions.query("dataset == 'qa' and method == 'occlusion'")
    with pytest.warns(UserWarning, match="not finished"):
        direct = tokentilt.explain(tmp_path / "llm", cases, ["occlusion"], **asked)
    assert stored[["id", "target_name"]].values.tolist() == direct[["id", "target_name"]].values.tolist()
    assert stored["score"].tolist() == pytest.approx(direct["score"].tolist(), abs=1e-4)
    assert {"lds", "top_is_marked"} <= set(result.faithfulness["metric"])
