"""Taggers, readers and models of embeddings under every method, in audits and in studies."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import span_models
import transformers as hf
import yaml
from running import ENVIRONMENT
from span_models import QUESTIONS, TEXTS

import tokentilt
from tokentilt import InputError
from tokentilt.methods import METHODS

ALL_METHODS = sorted(set(METHODS) - {"word_overlap", "exact_shap"})


pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(params=["tagger", "reader", "embedder"])
def subject(request, tmp_path):
    """A model, some texts for it, and its tokenizer."""
    rng = np.random.default_rng(0)
    sentences = [" ".join(rng.choice(span_models.tiny.WORDS[:30], 4)) + "." for _ in range(96)]
    texts = [" ".join(sentences[start : start + 3]) for start in range(0, 96, 3)]
    pairs = [(f"{sentence[:-1]}?", text) for sentence, text in zip(sentences[::-1], texts, strict=False)]
    if request.param == "embedder":
        return span_models.embedder(tmp_path), pairs, None
    model, tokenizer = getattr(span_models, request.param)()
    return model, texts if request.param == "tagger" else pairs, tokenizer


@pytest.mark.parametrize("unit", ["token", "word"])
def test_every_method_runs_and_integrated_gradients_add_up(subject, unit):
    model, texts, tokenizer = subject
    methods = {name: {"instances": 2} for name in ALL_METHODS} | {"lime": {"samples": 50, "instances": 2}}
    methods["int_grad_x_input"] |= {"steps": 200}
    rows = tokentilt.explain(model, texts[:1], methods, tokenizer, unit=unit)
    left_out = {name for name in ALL_METHODS if "attention" in name} if tokenizer is None else set()
    assert set(rows["method"]) == set(ALL_METHODS) - left_out
    assert np.isfinite(rows["score"]).all()
    path = rows[rows["method"] == "int_grad_x_input"]
    assert (path["completeness_gap"].abs() < 0.02 * path["output_change"].abs() + 1e-3).all()


@pytest.mark.parametrize("unit", ["token", "word", "sentence"])
def test_an_audit_runs_by_any_unit_and_the_control_keeps_the_span(subject, unit, tmp_path):
    model, texts, tokenizer = subject
    result = tokentilt.audit(model, texts, ["occlusion", "grad_x_input"], tokenizer, instances=16, unit=unit)
    assert result.scorecard["gain_n"].min() >= 12
    assert "focus" in result.save(tmp_path / "audit").read_text()
    if tokenizer is None:
        return
    position = result.diagnostics.set_index("kind").loc["position"]
    assert position["status"] == "not run" and "span" in position["reason"]
    assert ("distance" in set(result.bias["axis"])) == (unit != "sentence")
    rows = result.attributions.query("method == 'occlusion' and special and distance == 0")
    spans = rows.groupby(["instance", "dataset"])[["token", "position"]].agg(tuple).unstack().dropna()
    for column in ("token", "position") if unit != "sentence" else ():
        natural, shuffled = spans[column].to_numpy().T
        assert len(natural) >= 12 and (natural == shuffled).all()


def test_windows_are_advised_only_where_they_work(subject):
    model, texts, tokenizer = subject
    options = {"tokenizer": tokenizer, "max_length": 14}
    result = tokentilt.audit(model, texts, ["occlusion"], instances=2, **options)
    remedy = result.diagnostics.set_index("kind").loc["unread", "remedy"]
    assert ("--windows" in remedy) == (tokenizer is None)
    if tokenizer is None:
        rows = tokentilt.explain(model, texts[:1], ["occlusion"], windows="mean", fixed="first", **options)
        assert not rows["truncated"].any()


@pytest.mark.slow
def test_all_three_work_in_a_study(tmp_path):
    for name in ("tagger", "reader"):
        for part in getattr(span_models, name)():
            part.save_pretrained(tmp_path / name)
    span_models.embedder(tmp_path).save(str(tmp_path / "embedder"))
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(span_models.tiny.WORDS[:30], 8)) for _ in range(24)]
    pd.DataFrame({"question": [f"{text[:9]}?" for text in texts[::-1]], "context": texts}).to_csv(
        tmp_path / "qa.csv"
    )
    dataset = {"kind": "table", "test": "qa.csv", "label": None, "shuffle": "words"}
    studies = {
        "texts": ({"text": "context"}, {"tagger": {"train": False}}),
        "pairs": (
            {"text": "question", "text_pair": "context"},
            {"reader": {"train": False}, "embedder": {"task": "similarity"}},
        ),
    }
    for name, (columns, models) in studies.items():
        study = {
            "results": name,
            "seeds": [0],
            "datasets": {"qa": dataset | columns},
            "models": {model: {"checkpoint": model, **options} for model, options in models.items()},
            "methods": {"occlusion": {}, "attention": {}},
            "explain": {"instances": 16},
        }
        (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump(study))
        command = [sys.executable, "-m", "tokentilt", "run", tmp_path / f"{name}.yaml"]
        done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
        result = tokentilt.load(tmp_path / name)
        for model, options in models.items():
            rows = result.attributions.query("model == @model and dataset == 'qa' and method == 'occlusion'")
            own = (
                texts
                if name == "texts"
                else [(f"{q[:9]}?", c) for q, c in zip(texts[::-1], texts, strict=True)]
            )
            expected = tokentilt.explain(tmp_path / model, own, ["occlusion"], task=options.get("task"))
            assert (
                len(rows)
                and np.abs(rows["score"].to_numpy()[:, None] - expected["score"].to_numpy()).min(1).max()
                < 1e-5
            )
            assert result.scorecard.query("model == @model")["gain_n"].min() >= 8


def test_mistakes_are_refused_with_their_remedy(tmp_path):
    tagger, reader = span_models.tagger(), span_models.reader()
    body = span_models.with_head(hf.AutoModel)
    embedder = (span_models.embedder(tmp_path), None)
    for (model, tokenizer), texts, options, message in [
        (tagger, QUESTIONS, {}, "takes single texts"),
        (tagger, TEXTS, {"target": "PER"}, "`target` is not for a token classifier"),
        (tagger, TEXTS, {"windows": "mean"}, "`windows` is not for"),
        (tagger, TEXTS, {"classes": ["a", "b"]}, "`classes` is not for"),
        (reader, TEXTS, {}, "takes pairs"),
        (reader, [pair[::-1] for pair in QUESTIONS], {}, "seems to be the question"),
        (body, QUESTIONS, {"task": "similarity"}, "Pass a SentenceTransformer"),
        (embedder, TEXTS, {}, "needs pairs"),
        (embedder, QUESTIONS, {"foil": "other"}, "--rival"),
        ((tmp_path / "body", None), QUESTIONS, {"task": "similarity"}, "no sentence-transformers model"),
    ]:
        with pytest.raises(InputError, match=message):
            tokentilt.explain(model, texts, ["occlusion"], tokenizer, **options)
    with pytest.raises(InputError, match="Use `audit`"):
        tokentilt.reliance(tagger[0], TEXTS * 20, tokenizer=tagger[1])
    tagger[0].classifier.bias.data[0] = 100
    with pytest.raises(InputError, match="finds no entity"):
        tokentilt.explain(tagger[0], TEXTS, ["occlusion"], tagger[1])
