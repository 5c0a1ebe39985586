"""Scores by word, sentence, paragraph and passage, against plain loops and captum."""

from functools import cache
from itertools import permutations

import asking
import documents
import numpy as np
import pandas as pd
import pytest
import tiny
import torch
import transformers as hf
from captum.attr import FeatureAblation, ShapleyValues
from documents import KINDS, SENTENCES, TEXT, classifier, falls
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Lasso
from tiny import assert_close, scores

import tokentilt
from tokentilt.methods import METHODS


def by_sentence(named, methods, texts=(TEXT,), **options):
    return tokentilt.explain(texts=list(texts), methods=methods, **{"unit": "sentence", **named, **options})


@pytest.mark.parametrize("kind", KINDS)
def test_occlusion_deletes_each_sentence_from_the_string(kind):
    named, call = classifier(kind)
    rows = by_sentence(named, ["occlusion"])
    assert rows["token"].tolist() == SENTENCES and rows["position"].tolist() == [0, 1, 2, 3]
    assert set(rows["unit"]) == {"sentence"}
    assert_close(scores(rows), falls(lambda text: call(text)[rows["target"][0]], SENTENCES))
    settings = rows.attrs["tokentilt"]["methods"]["occlusion"]["settings"]
    assert (settings["unit"], settings["filler"]) == ("sentence", "delete")


@pytest.mark.parametrize("kind", KINDS)
def test_exact_shap_is_the_mean_over_all_orders(kind):
    named, call = classifier(kind)
    rows, expected = by_sentence(named, ["exact_shap", "kernel_shap"]), np.zeros(4)

    def output(kept):
        return call(" ".join(SENTENCES[index] for index in sorted(kept)))[rows["target"][0]]

    for order in permutations(range(4)):
        for step, index in enumerate(order):
            expected[index] += (output(order[: step + 1]) - output(order[:step])) / 24
    assert_close(scores(rows, "exact_shap"), expected)
    assert_close(scores(rows, "kernel_shap"), expected)


@pytest.mark.parametrize("kind", KINDS[:3])
@pytest.mark.parametrize("unit", ["sentence", "word"])
def test_masked_units_are_captums_feature_mask(kind, unit):
    named, _ = classifier(kind)
    (model, tokenizer), text = named.values(), TEXT if unit == "sentence" else "unputdownable and Lovely soup"
    filler = {"filler": "mask"} if unit == "sentence" else {}  # a word is masked by default
    rows = by_sentence(named, {"occlusion": filler, "exact_shap": filler}, [text], unit=unit)
    ids, units = torch.tensor([tokenizer(text)["input_ids"]]), rows["token"][:4].tolist()
    counts = [len(tokenizer.tokenize(" ".join(units[: index + 1]))) for index in range(4)]
    groups = torch.tensor([[4, *np.searchsorted(counts, range(counts[-1]), "right"), 4]])
    hidden = torch.where(groups < 4, tokenizer.mask_token_id, ids)

    @cache  # captum goes through 120 orders, which share 32 inputs
    @torch.no_grad()
    def probabilities(*ids):
        return model(input_ids=torch.tensor([ids])).logits.softmax(-1)

    for name, algorithm in (("occlusion", FeatureAblation), ("exact_shap", ShapleyValues)):
        explainer = algorithm(lambda ids: probabilities(*ids[0].tolist()).clone())
        expected = explainer.attribute(ids, hidden, int(rows["target"][0]), feature_mask=groups)
        assert_close(scores(rows, name), expected[0, counts].numpy(), 1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_lasso_is_scikit_learns_on_the_strings(kind):
    named, call = classifier(kind)
    rows = by_sentence(named, {"lasso": {"output": "probability", "alpha": 0.1}})
    masks = np.array(list(np.ndindex(2, 2, 2, 2)))
    outputs = np.array([call(" ".join(np.array(SENTENCES)[mask == 1]))[rows["target"][0]] for mask in masks])
    assert_close(scores(rows), 2 * Lasso(0.1 * outputs.std()).fit(2 * masks - 1, outputs).coef_, 1e-3)


def test_lasso_finds_a_few_deciding_sentences_among_more_than_it_has_masks():
    sentences = [f"Line w{number}!" for number in range(100)]

    def score(texts):
        return [3 * ("w7!" in text) - 2 * ("w61!" in text) for text in texts]

    found = scores(by_sentence({"model": score}, ["lasso"], [" ".join(sentences)], score=True))
    assert np.allclose(found, 3 * np.eye(100)[7] - 2 * np.eye(100)[61], atol=0.1)


@pytest.mark.parametrize("kind", KINDS[:3])
@pytest.mark.parametrize("pooling", ["sum", "mean", "max"])
def test_gradients_and_attention_are_pooled_by_the_stored_rule(kind, pooling):
    named, _ = classifier(kind)
    chosen = {name: {"pooling": pooling} for name in ("grad_x_input", "quick_int_grad", "attention")}
    tokens, rows = by_sentence(named, chosen, unit="token").query("not special"), by_sentence(named, chosen)
    ends = np.cumsum([len(sentence) + 1 for sentence in SENTENCES]) - 1
    for name, own in tokens.groupby("method"):
        expected = (
            own["score"].groupby(np.searchsorted(ends, own["start"].to_numpy(int), "right")).agg(pooling)
        )
        assert_close(scores(rows, name), expected.to_numpy())
        assert rows.attrs["tokentilt"]["methods"][name]["settings"]["pooling"] == pooling
    promised = rows.query("method == 'quick_int_grad'")["output_change"]
    assert promised.notna().all() == (pooling == "sum")


class Alone(tokentilt.Method):
    """A plug-in that knows nothing of units, around a gradient."""

    inner: tokentilt.Method = "vanilla_grad"

    def explain(self, engine, text, rng):
        return engine.masked(text, np.eye(len(text))) * self.inner.token_scores(engine, text, rng)


def test_a_plug_in_works_on_sentences_unchanged():
    named, call = classifier("roberta")
    rows = by_sentence(named, [Alone, "vanilla_grad"])
    alone = np.array([call(sentence)[rows["target"][0]] for sentence in SENTENCES])
    assert_close(scores(rows, "Alone"), alone * scores(rows, "vanilla_grad"))


@pytest.mark.parametrize("options", [{"unit": "word"}, {}, {"windows": "mean"}, {"windows": "max"}])
def test_every_method_scores_every_unit_whatever_shares_its_batch(options):
    named, _ = classifier("bert", positions=16 if "windows" in options else 64)
    texts = ["Good soup. Bad cat!", "Fine."] if "unit" in options else [TEXT, "Fine."]
    chosen = {name: {} for name in METHODS if name != "word_overlap"} | {
        "near": {"method": "lime", "kernel": "embedding"}
    }
    chosen |= {name: {"steps": 8} for name in ("int_grad", "int_grad_x_input")}
    chosen |= {name: {"samples": 3} for name in ("deep_shap", "smooth_grad")}
    together = by_sentence(named, chosen, texts, **options)
    apart = by_sentence(named, chosen, texts[::-1], batch_tokens=1, **options)
    for name in chosen:
        assert len(scores(together, name)) == (6 if "unit" in options else 4)
        assert_close(scores(apart, name, 1), scores(together, name), 1e-3)
    assert np.isfinite(together["score"]).all()


@pytest.mark.filterwarnings("ignore:The model puts little")
@pytest.mark.parametrize("architecture", ["llama", "t5"])
def test_under_a_prompt_the_sentence_is_deleted_from_the_rendered_string(architecture):
    model, tokenizer = asking.language_model(architecture)
    asked = {"prompt": "it: {text}\ntype:", "classes": ["good", "bad"], "target": "good"}
    rows = by_sentence({"model": model, "tokenizer": tokenizer}, ["occlusion"], **asked)
    answers = [tokenizer(" " * (architecture != "t5") + name)["input_ids"] for name in asked["classes"]]

    @torch.no_grad()
    def output(text):
        embedded = model.get_input_embeddings()(
            tokenizer(f"it: {text}\ntype:", return_tensors="pt")["input_ids"]
        )
        return asking.answer_log_probabilities(model, embedded, answers).softmax(-1)[0, 0].item()

    assert_close(scores(rows), falls(output, SENTENCES), 1e-3)


def test_a_zero_shot_pipeline_gets_the_text_without_the_sentence():
    model, tokenizer = tiny.build("bert", id2label={0: "contradiction", 1: "entailment"})
    model.config.label2id = {"contradiction": 0, "entailment": 1}
    pipeline = hf.pipeline("zero-shot-classification", model=model, tokenizer=tokenizer)
    rows = by_sentence({"model": pipeline}, ["occlusion"], classes=["soup", "cat"], target="soup")

    def output(text):
        answer = pipeline(text, ["soup", "cat"])
        return answer["scores"][answer["labels"].index("soup")]

    assert_close(scores(rows), falls(output, SENTENCES), 1e-3)


@pytest.mark.parametrize("fixed", [None, "first"])
def test_each_text_of_a_pair_has_its_own_units(fixed):
    named, call = classifier("bert")
    query = ["A cat naps.", "It runs."]
    rows = by_sentence(named, ["occlusion"], [(" ".join(query), TEXT)], fixed=fixed, target="1")
    second = falls(lambda text: call(" ".join(query), text)[1], SENTENCES)
    first = [] if fixed else falls(lambda text: call(text, TEXT)[1], query)
    assert_close(scores(rows), np.concatenate([first, second]))
    assert rows["segment"].tolist() == [0] * len(first) + [1] * 4


@pytest.mark.parametrize("kind", ["roberta", "function"])
def test_a_list_is_its_own_passages(kind):
    named, call = classifier(kind)
    passages = ["Good soup. Bad cat.", "One.\n\nStill one.", "Fine"]
    cases = [{"text": passages, "label": 1, "source": "unused"}]
    for given_as in (cases, pd.DataFrame(cases)):
        rows = tokentilt.explain(texts=given_as, methods=["occlusion"], target="gold", **named)
        assert rows["token"].tolist() == passages and set(rows["unit"]) == {"passage"}
        assert_close(scores(rows), falls(lambda text: call(text)[1], passages, "\n\n"))
    sentences = by_sentence(named, ["random"], cases)["token"].tolist()
    assert sentences == ["Good soup.", "Bad cat.", "One.", "Still one.", "Fine"]


BYTE_LEVEL, _ = classifier("roberta", positions=24)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(
    st.lists(st.sampled_from(["Good", "bad", ". ", "! ", "\n\n", " ", "。", "雨", "😀", "é"]), max_size=30),
    st.sampled_from(["word", "sentence", "paragraph"]),
    st.sampled_from([None, "mean"]),
)
def test_the_rows_spell_the_text_with_what_is_unread(parts, unit, windows):
    text = f" A{''.join(parts)}"
    rows = by_sentence(BYTE_LEVEL, ["occlusion"], [text], unit=unit, windows=windows)
    assert "".join(rows["surface"] + rows["unread_after"].fillna("")) == text
    assert rows["token"].tolist() == [
        text[start:end] for start, end in zip(rows["start"], rows["end"], strict=True)
    ]


def test_all_methods_together_ask_about_no_subset_twice():
    asked = []

    def predict(texts):
        asked.extend(texts)
        return documents.spelling_counts(texts)

    rows = by_sentence({"model": predict}, ["occlusion", "lasso", "exact_shap", "lime", "partition_shap"])
    assert len(asked) == len(set(asked)) == 2**4
    passes = {name: record["passes"] for name, record in rows.attrs["tokentilt"]["methods"].items()}
    assert (passes["occlusion"], passes["lasso"], passes["exact_shap"]) == (4, 16, 16)


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ([TEXT], {"methods": {"exact_shap": {"max_units": 3}}}, "Text 0 has 4 sentences.*`max_units` is 3"),
        (
            [TEXT],
            {"methods": ["exact_shap"], "unit": "token"},
            "With --unit sentence .* it has 4, which will do",
        ),
        ([TEXT], {"unit": "sentences"}, "did you mean 'sentence'"),
        ([TEXT], {"unit": "token", "windows": "max"}, "`windows` needs a larger `unit`"),
        ([{"text": ["A.", "B."]}, TEXT], {"unit": None}, "Text 1 is no list of passages"),
        ([{"text": ["A.", 3]}], {}, "Text 0: passage 2 is 3"),
    ],
)
def test_bad_units_are_named(texts, options, message):
    with pytest.raises(tokentilt.InputError, match=message):
        by_sentence(
            {"model": documents.spelling_counts}, **{"methods": ["occlusion"], "texts": texts, **options}
        )
